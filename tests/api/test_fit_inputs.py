"""What `fit` validates on, and what its saved model keeps of the input."""

import numpy as np
import polars as pl
import pytest

import socialrec
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data, generate_demo_items
from socialrec.features.offsets import get_offsets
from socialrec.persistence.artifact import load_artifact, save_artifact
from socialrec.workflow.params import Params
from socialrec.workflow.stages import STAGES, StageDirectories
from socialrec.workflow.training_data import read_refit_data, read_training_data

DEMO = DemoConfig(users=40, items=50, ratings=600, links=100)
RATINGS, LINKS = generate_demo_data(DEMO)
ROW_INDEX, TIME = pl.int_range(pl.len()), pl.col("time")
MIXED = RATINGS.with_columns(rating=pl.when(ROW_INDEX % 3 > 0).then("rating"))


def fit_and_load(directory, ratings, trust=None, items=None, **settings):
    settings = {"model.name": "bias"} | settings
    socialrec.fit(ratings, trust, items=items, settings=settings).save(directory / "model")
    return load_artifact(directory / "model")


@pytest.mark.parametrize(
    ("time", "settings", "expected"),
    [
        (TIME, {}, "time"),
        (pl.when(ROW_INDEX % 9 > 0).then(TIME), {}, "time"),
        (TIME, {"split.by": "random"}, "random"),
        (pl.lit(7), {}, "random"),
        (pl.when(ROW_INDEX % 9 == 0).then(TIME), {}, "random"),
        (pl.col("user").rle_id(), {}, "random"),  # the latest rows are all of new users
    ],
)
def test_fit_validates_on_the_latest_rows_if_it_can(tmp_path, time, settings, expected):
    artifact = fit_and_load(tmp_path, RATINGS.with_columns(time=time), **settings)
    assert artifact.settings["split"]["by"] == expected
    assert len(artifact.fitted.dataset.interactions) == RATINGS.height


def test_a_saved_model_keeps_counts_times_and_attributes(tmp_path):
    plays = RATINGS.rename({"rating": "plays"})
    links = LINKS.with_columns(time=RATINGS["time"].max() + ROW_INDEX)
    items = generate_demo_items(DEMO.replace(items=60)).with_columns(price=ROW_INDEX / 2)
    artifact = fit_and_load(tmp_path, plays, links, items, **{"model.name": "popular"})
    dataset, table = artifact.fitted.dataset, pl.DataFrame(artifact.items)
    assert not dataset.has_ratings
    assert sorted(dataset.interactions.count) == sorted(plays["plays"])
    assert sorted(dataset.interactions.time) == sorted(plays["time"])
    assert sorted(dataset.links.time) == sorted(links["time"])
    assert table[1:].sort("id").equals(items)
    for name, value in {"category": "c8", "price": 1.5}.items():
        matches = table[dataset.item_attributes[name].find_items([value])]
        assert matches.sort("id").equals(items.filter(pl.col(name) == value))


def test_the_features_of_the_rated_rows_are_saved(tmp_path):
    artifact = fit_and_load(tmp_path, MIXED)
    expected = get_offsets(artifact.fitted.dataset.rated)
    save_artifact(artifact, tmp_path / "again")
    dataset = load_artifact(tmp_path / "again").fitted.dataset
    assert (len(dataset.interactions), len(dataset.rated.interactions)) == (600, 400)
    np.testing.assert_array_equal(dataset.rated.features["offsets"], expected)
    assert "offsets" not in dataset.features


@pytest.mark.parametrize("rows", [MIXED, RATINGS.drop("rating")])
def test_the_data_stages_run_with_unrated_rows(tmp_path, rows):
    (source := tmp_path / "source").mkdir()
    rows.write_csv(source / "events.csv")
    LINKS.write_csv(source / "trust.csv")
    settings = {"data.name": "a", "data.source": source, "split.refit": True}
    for name in ("download", "filter", "split", "offsets", "graphs"):
        STAGES[name](Params(settings), StageDirectories(tmp_path, tmp_path, tmp_path))
    data = read_training_data(tmp_path)
    row_count = len(data.dataset.interactions) + len(data.validation)
    assert len(read_refit_data(tmp_path).dataset.interactions) == row_count
    rated = data.dataset.rated
    if rated.has_ratings:
        expected = get_offsets(rated.replace())
        np.testing.assert_array_equal(rated.precomputed_features["offsets"], expected)
    else:
        assert pl.read_parquet(tmp_path / "offsets" / "offsets.parquet").is_empty()


def test_repeated_events_are_not_reported_as_dropped_ratings(caplog):
    events = pl.DataFrame({"user": list("aaabbc"), "item": list("xxyyzx")})
    with caplog.at_level("INFO", "socialrec"):
        socialrec.fit(events, settings={"model.name": "popular"})
    assert "repeats added to a pair's total: 1" in caplog.text
    assert "read: 6 rows" in caplog.text
