"""Extreme ratings do not change what `fit` learns about the others."""

import numpy as np
import polars as pl
import pytest

import socialrec
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from tests.specs import FAST_SETTINGS


@pytest.mark.parametrize("name", ["sr-bs", "sr-bs-plus"])
def test_an_outlier_acts_as_the_highest_rating(name, tmp_path, caplog):
    ratings, _ = generate_demo_data(DemoConfig(users=60, items=50, ratings=900, links=0))
    noise = np.random.default_rng(0).normal(0, 0.3, len(ratings))
    ratings = ratings.with_columns((pl.col("rating") + noise).clip(1, 5).round(2))
    train, valid = ratings[::2], ratings[1::2]
    settings = {f"model.{key}": value for key, value in FAST_SETTINGS[name].items()}
    settings |= {"model.name": name, "train.epochs": 2}
    predictions = []
    for value in (5.0, 999.0):
        train[5, "rating"] = valid[5, "rating"] = value
        socialrec.fit(train, valid=valid, settings=settings).save(tmp_path / "model")
        model = socialrec.load(tmp_path / "model")
        new_rating = valid[:1].with_columns(user=pl.lit("zoe"))
        predictions.append(
            model.with_users(new_rating).predict(pl.concat([valid, new_rating])[:, :2])
        )
    assert predictions[0].equals(predictions[1])
    assert "ratings: 2, clipped to the range 1 to 5" in caplog.text
