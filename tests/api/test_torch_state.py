"""The caller's global torch state changes no result, and is restored afterwards."""

from contextlib import contextmanager, nullcontext
from functools import cache
from tempfile import TemporaryDirectory

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import socialrec
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from tests.specs import FAST_SETTINGS

RATINGS, LINKS = generate_demo_data(DemoConfig(users=60, items=50, ratings=900, links=240))
NEW_RATINGS = pl.DataFrame({"user": ["zoe", "zoe", "u1"], "item": ["i1", "i2", "i3"], "rating": 2})
NEW_LINKS = pl.DataFrame({"truster": ["zoe"], "trustee": ["u2"]})
PAIRS = pl.DataFrame({"user": ["u1", "u2", "zoe"], "item": ["i4", "i5", "i6"]})


@contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def get_torch_state():
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()


def query_model(model):
    users = PAIRS["user"]
    lists = model.recommend(users), model.recommend(users, exhaustive=True)
    return [model.predict(PAIRS), *lists, model.explain("u1", "i4"), model.explain("zoe", "i6")]


@cache
def call_every_method(name, context):
    settings = {f"model.{key}": value for key, value in FAST_SETTINGS[name].items()}
    settings |= {"model.name": name, "train.epochs": 2, "train.device": "cpu"}
    with TemporaryDirectory() as directory:
        with context():
            state = get_torch_state()
            fitted = socialrec.fit(RATINGS, LINKS, settings=settings)
            fitted.save(f"{directory}/model")
            loaded = socialrec.load(f"{directory}/model")
            models = fitted, loaded, loaded.with_users(NEW_RATINGS, NEW_LINKS)
            tables = [table for model in models for table in query_model(model)]
            assert get_torch_state() == state
        # Tensors that were cached inside the context must also work outside it.
        return tables + [table for model in models for table in query_model(model)]


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, use_float64])
@pytest.mark.parametrize("name", ["sr-bs", "sr-bs-plus"])
def test_results_do_not_depend_on_torch_state(name, context):
    tables = call_every_method(name, context), call_every_method(name, nullcontext)
    for actual, expected in zip(*tables, strict=True):
        assert_frame_equal(actual, expected, check_exact=True)
