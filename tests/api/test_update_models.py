"""`update` on every built-in model: the saved ones of format 1, and those that rank."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import socialrec
from socialrec import SocialrecError
from socialrec.core.config import ModelConfig
from socialrec.core.protocols import FitResult
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.models.registry import DEFAULT_MODEL, MODELS, RANKING_VARIANTS
from socialrec.persistence.storage import read_model

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "saved" / "format-1"
SAVED_NAMES = [name for name in MODELS if (FORMAT_1_DIRECTORY / name).exists()]
RANKING_NAMES = [
    *(name for name in MODELS if name not in SAVED_NAMES),
    *RANKING_VARIANTS,
    DEFAULT_MODEL,
]
ITEMS = [f"i{n}" for n in range(1, 30)]
NEW_ROWS = pl.DataFrame(
    {"user": ["zoe", "zoe", "zoe", "u1"], "item": ["i1", "i2", "fresh", "fresh"], "rating": 2.0}
)
NEW_LINKS = pl.DataFrame({"truster": ["zoe", "u3"], "trustee": ["u2", "zoe"]})
SECRET_ID = "someone-to-forget"


class FrozenModel:
    config_class = ModelConfig

    def __init__(self, config, dataset, train_config):
        pass

    def fit(self, context):
        return FitResult()

    def predict_ratings(self, users, items):
        return np.full(len(users), 3.0)

    def get_state(self):
        return {}

    def set_state(self, state):
        pass


def generate_data():
    return generate_demo_data(DemoConfig(users=60, items=50, ratings=900, links=240))


@pytest.fixture(
    scope="module", params=[*SAVED_NAMES, *(f"{name} ranking" for name in RANKING_NAMES)]
)
def model(request):
    name, *is_ranking = request.param.split()
    if not is_ranking:
        return socialrec.load(FORMAT_1_DIRECTORY / name)
    rows, links = generate_data()
    return socialrec.fit(
        rows.drop("rating"), links, settings={"model.name": name, "train.epochs": 2}
    )


def get_ids(model):
    return model._artifact.users["id"].to_pylist()[1:]


def save_arrays(model, path):
    model.save(path)
    return read_model(path).arrays


def predict_all(model, users):
    pairs = pl.DataFrame({"user": users}).join(pl.DataFrame({"item": ITEMS}), how="cross")
    return model.predict(pairs)["prediction"].to_numpy()


def test_an_update_is_one_model_that_a_repeat_leaves_unchanged(model, tmp_path):
    original = {key: a.copy() for key, a in save_arrays(model, tmp_path / "original").items()}
    extended = model.with_users(NEW_ROWS[:1])
    updated = extended.update(NEW_ROWS, NEW_LINKS, delete_users=["u5"])
    arrays = save_arrays(updated, tmp_path / "first")
    assert not any(key.startswith("base") for key in arrays)
    loaded = socialrec.load(tmp_path / "first")
    repeated = loaded.update(NEW_ROWS.reverse(), NEW_LINKS, delete_users=["u5"])
    np.testing.assert_equal(save_arrays(repeated, tmp_path / "second"), arrays)
    np.testing.assert_equal(save_arrays(model, tmp_path / "original"), original)

    lists = updated.recommend(["zoe", "u2"], 1000, exhaustive=True)
    assert_frame_equal(loaded.recommend(["zoe", "u2"], 1000, exhaustive=True), lists, abs_tol=1e-5)
    assert lists["score"].is_finite().all()
    assert "fresh" in lists.filter(user="u2")["item"]
    assert {"i1", "i2", "fresh"}.isdisjoint(lists.filter(user="zoe")["item"])


def test_a_deletion_leaves_no_row_of_the_user(model, tmp_path):
    """A user who is added and deleted leaves every array in the shape that it has without them."""
    rows = NEW_ROWS[:2].with_columns(user=pl.lit(SECRET_ID))
    links = pl.DataFrame({"truster": [SECRET_ID, "u3"], "trustee": ["u2", SECRET_ID]})
    expected = save_arrays(model.update(delete_users=["u5"]), tmp_path / "expected")
    for add_rows in (model.update, model.with_users):
        deleted = add_rows(rows, links).update(delete_users=["u5", SECRET_ID])
        arrays = save_arrays(deleted, tmp_path / "model")
        for key, array in expected.items():
            if key.startswith(("interactions.", "links.")):
                np.testing.assert_equal(arrays[key], array)
            assert arrays[key].shape == array.shape or key.startswith("update_log."), key
        assert get_ids(deleted) == [user for user in get_ids(model) if user != "u5"]
        assert not any(SECRET_ID.encode() in f.read_bytes() for f in (tmp_path / "model").iterdir())


@pytest.mark.parametrize("name", SAVED_NAMES)
def test_weights_follow_their_users_and_items(name):
    """A user without rows, and an item without any, shift the indices and nothing else."""
    model = socialrec.load(FORMAT_1_DIRECTORY / name)
    state = model._fitted.model.get_state()
    user_count, item_count = model._fitted.dataset.user_count, model._fitted.dataset.item_count
    updated = model.update(items=pl.DataFrame({"id": ["fresh"]}), delete_users=get_ids(model)[:1])
    new_state = updated._fitted.model.get_state()
    for key, array in state.items():
        expected_rows = {
            user_count: np.delete(np.arange(user_count), 1),
            item_count: np.append(np.arange(item_count), 0),
            item_count + user_count: np.r_[:item_count, 0, item_count, item_count + 2 : len(array)],
            item_count + 2 * user_count: np.r_[
                :item_count, 0, item_count : item_count + 2, item_count + 4 : len(array)
            ],
        }
        is_derived = name in ("bias", "sr-bs-plus") or key.endswith("factors.p")
        is_derived |= key == "p" and name in ("rste", "trustsvd")
        if not is_derived:
            rows = expected_rows.get(len(array), slice(None))
            np.testing.assert_equal(new_state[key], array[rows], err_msg=key)


@pytest.mark.parametrize(
    "name", ["bias", "pmf", "trustsvd", "deepsor", "neumf", "sreps", "sr-bs-plus"]
)
def test_new_ratings_move_the_answers_of_their_user_and_of_others(name):
    model = socialrec.load(FORMAT_1_DIRECTORY / name)
    scale, raters = model._fitted.dataset.scale, [f"new{n}" for n in range(20)]
    results = []
    for rating in (scale.minimum, scale.maximum):
        rows = pl.DataFrame({"user": raters}).join(
            pl.DataFrame({"item": [*ITEMS[:5], "fresh"], "rating": rating}), how="cross"
        )
        updated = model.update(rows)
        results.append([predict_all(updated, raters).mean(), updated.predict("u1", "fresh")])
    assert (np.diff(results, axis=0) > 1e-4).all()


def test_a_deleted_user_is_no_followee_and_no_reason():
    rows, links = generate_data()
    model = socialrec.fit(rows.drop("rating"), links)

    def describe_answers(model):
        answers = model.recommend(explain=True), model.recommend_followees()
        return "".join(answer.drop("user").write_json() for answer in answers)

    user = links["trustee"].mode().min()
    assert f'"{user}"' in describe_answers(model)
    assert f'"{user}"' not in describe_answers(model.update(delete_users=[user]))


def test_a_class_without_update_from_is_refused():
    settings = {"model.name": f"{__name__}:FrozenModel"}
    model = socialrec.fit(generate_data()[0], settings=settings)
    with pytest.raises(SocialrecError, match=r"FrozenModel cannot be updated.*update_from"):
        model.update(delete_users=["u1"])
