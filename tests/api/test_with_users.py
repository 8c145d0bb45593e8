"""`with_users`, on the small saved models."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import socialrec
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "saved" / "format-1"
MODEL_NAMES = ["bias", "rste", "socialmf", "trustsvd", "gdsrec", "sr-bs", "sr-bs-plus-continuous"]
USERS = [f"u{n}" for n in range(1, 30)]
PAIRS = pl.DataFrame({"user": [*USERS, "nobody", "zoe"]}).join(
    pl.DataFrame({"item": [f"i{n}" for n in range(1, 30)]}), how="cross"
)
NEW_RATINGS = pl.DataFrame(
    {"user": ["zoe", "zoe", "u1"], "item": ["i1", "i2", "i3"], "rating": 2.25}
)
NEW_LINKS = pl.DataFrame({"truster": ["zoe"], "trustee": ["u2"]})


@pytest.fixture(scope="module", params=MODEL_NAMES)
def model(request):
    return socialrec.load(FORMAT_1_DIRECTORY / request.param)


def make_rating(user, item, rating):
    return pl.DataFrame({"user": [user], "item": [item], "rating": [float(rating)]})


def test_repeated_rows_change_nothing(model):
    extended = model.with_users(NEW_RATINGS, NEW_LINKS)
    for repeated in (extended.with_users(), extended.with_users(NEW_RATINGS, NEW_LINKS)):
        assert repeated.predict(PAIRS).equals(extended.predict(PAIRS))


def test_an_empty_batch_changes_nothing(model, tmp_path):
    NEW_RATINGS.clear().write_csv(header_only := tmp_path / "ratings.csv")
    for ratings in (NEW_RATINGS.clear(), header_only):
        extended = model.with_users(ratings, NEW_LINKS.clear())
        assert extended.predict(PAIRS).equals(model.predict(PAIRS))


def test_the_training_data_changes_nothing():
    ratings, links = generate_demo_data(DemoConfig(users=60, items=50, ratings=900, links=240))
    model = socialrec.fit(ratings, links, settings={"model.name": "socialmf", "train.epochs": 20})
    assert model.with_users(ratings, links).predict(PAIRS).equals(model.predict(PAIRS))
    extended = model.with_users(pl.concat([ratings[:, :3], make_rating("zoe", "i1", 2)]), links)
    other_pairs = PAIRS.filter(pl.col("user") != "zoe")
    assert extended.predict(other_pairs).equals(model.predict(other_pairs))


def test_other_users_keep_their_predictions(model, tmp_path):
    extended = model.with_users(NEW_RATINGS).with_users(trust=NEW_LINKS)
    extended.save(tmp_path / "model")
    loaded = socialrec.load(tmp_path / "model")
    assert loaded.predict(PAIRS).equals(extended.predict(PAIRS))
    is_other = ~pl.col("user").is_in(["zoe", "u1"])
    for actual in (extended, loaded):
        for query in (
            lambda m: m.predict(PAIRS).filter(is_other),
            lambda m: m.recommend([*USERS, "zoe"], 3).filter(is_other)[:, :4],
            lambda m: m.explain("u2", "i1"),
        ):
            assert_frame_equal(query(actual), query(model), abs_tol=1e-5)
        assert actual.predict("u1", "i3") != model.predict("u1", "i3")
        total_effect = actual.explain("zoe", "i5")["effect"].sum()
        assert total_effect == pytest.approx(actual.predict("zoe", "i5"), abs=1e-4)
        assert actual.predict(PAIRS.clear()).schema == model.predict(PAIRS).schema


@pytest.mark.parametrize("name", ["bias", "rste", "socialmf", "sorec", "trustsvd"])
def test_one_rating_shifts_a_known_user_by_its_residual(name):
    model = socialrec.load(FORMAT_1_DIRECTORY / name)
    for user in USERS[:5]:
        _, _, item, expected = model.recommend(user, 1).row(0)
        pairs = PAIRS.filter(user=user)
        confirmed = model.with_users(make_rating(user, item, expected))
        change = confirmed.predict(pairs)["prediction"] - model.predict(pairs)["prediction"]
        assert change.abs().max() < 0.12
        assert model.with_users(make_rating(user, item, 1)).predict(user, item) < expected - 0.01


def test_distrust_removes_a_link():
    model = socialrec.load(FORMAT_1_DIRECTORY / "rste")
    links = pl.DataFrame({"truster": "zoe", "trustee": ["u2", "u3"], "weight": 1.0})
    removed = model.with_users(trust=links).with_users(trust=links[1:].with_columns(weight=-1.0))
    expected = model.with_users(trust=links[:1])
    assert_frame_equal(removed.predict(PAIRS), expected.predict(PAIRS), abs_tol=1e-5)
