"""Save every built-in model with its answers: `python -m tests.saved.record DIRECTORY`.

Run it once for each format, with the release that writes that format.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

import socialrec
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.models.registry import MODELS, load_model_class
from tests.saved.answers import compute_answers

SMALL = DemoConfig(users=60, items=50, ratings=900, links=240)
# More items than the 600 candidates that sr-bs-plus ranks at most, so that candidate generation
# decides its lists.
LARGE = DemoConfig(users=120, items=760, ratings=4200, links=600)


def fit_model(name, config, continuous=False):
    ratings, links = generate_demo_data(config)
    if continuous:  # more distinct values than the scale has levels
        noise = np.random.default_rng(0).uniform(-0.5, 0.5, len(ratings))
        ratings = ratings.with_columns((pl.col("rating") + noise).round(2))
    settings, model_class = {"model.name": name}, load_model_class(name)
    if name == "sr-bs-plus":
        settings |= {"model.folds": 3, "model.sweeps": 4, "model.axes": 48}
    if "d" in model_class.config_class.model_fields and (continuous or name != "sr-bs-plus"):
        settings |= {"model.d": 8}
    if not hasattr(model_class, "run_solver_epoch"):
        settings |= {"train.epochs": 4}
    return socialrec.fit(ratings, links, settings=settings)


def fit_timed_model():
    """Return sr-bs-plus with every optional input: counts, times and item attributes."""
    ratings, links = generate_demo_data(SMALL)
    rng, items = np.random.default_rng(0), ratings.select(pl.col("item").unique().sort())
    ratings = ratings.with_columns(
        count=rng.integers(1, 4, len(ratings)), time=rng.integers(10**9, 11 * 10**8, len(ratings))
    )
    items = items.with_columns(genre=rng.choice(["a", "b", "a|c"], len(items)))
    settings = {"model.folds": 3, "model.sweeps": 4, "model.axes": 48, "train.epochs": 4}
    return socialrec.fit(ratings, links, items=items, settings=settings)


def record_model(model, directory):
    model.save(directory)
    answers = compute_answers(socialrec.load(directory))
    lines = (
        f"{json.dumps(k)}: {json.dumps(v.to_dict(as_series=False))}" for k, v in answers.items()
    )
    directory.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    for name in MODELS:
        config = LARGE if name == "sr-bs-plus" else SMALL
        record_model(fit_model(name, config), output_directory / name)
    continuous = fit_model("sr-bs-plus", SMALL, continuous=True)
    record_model(continuous, output_directory / "sr-bs-plus-continuous")
    record_model(fit_timed_model(), output_directory / "sr-bs-plus-timed")
