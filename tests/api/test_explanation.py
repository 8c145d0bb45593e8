"""An explanation discloses no rating of a user who is not followed."""

from pathlib import Path

import polars as pl
import pytest

import socialrec
from socialrec.core.protocols import Contribution
from socialrec.recommend.explanations import _pool_strangers
from socialrec.testing.synthetic_data import make_random_ratings
from tests.site_data import LINKS, RATINGS

MODEL_DIRECTORY = Path(__file__).parents[1] / "saved" / "format-1" / "sr-bs-plus"


def test_only_followed_users_are_named():
    trust = pl.DataFrame({"truster": ["zoe", "zoe", "u3"], "trustee": ["u1", "u2", "zoe"]})
    model = socialrec.load(MODEL_DIRECTORY).with_users(trust=trust)
    items = model.recommend("zoe", 30)["item"]
    explanations = [model.explain("zoe", item) for item in items]
    for item, parts in zip(items, explanations, strict=True):
        assert parts["effect"].sum() == pytest.approx(model.predict("zoe", item), abs=1e-4)
    parts = pl.concat(explanations)
    assert set(parts["user"]) == {None, "u1", "u2"}
    anonymous_parts = parts.filter(pl.col("user").is_null())
    assert anonymous_parts["rating"].is_null().all()
    assert "other users" in anonymous_parts["part"]
    assert not parts["part"].str.contains("follower|co-followed|circle|like-minded").any()


@pytest.mark.parametrize(
    ("stranger_count", "expected"), [(1, []), (2, []), (3, [Contribution("other users", 1.5)])]
)
def test_the_summed_effect_of_too_few_unfollowed_users_is_withheld(stranger_count, expected):
    dataset = make_random_ratings(0, link_density=0)
    contributions = [Contribution("follower", 0.5, row) for row in range(stranger_count)]
    assert _pool_strangers(contributions, dataset, user=1) == expected


def test_unrated_rows_do_not_shift_the_rows_that_are_named():
    rows = RATINGS.with_columns(rating=pl.when(pl.int_range(pl.len()) % 2 == 0).then("rating"))
    model = socialrec.fit(rows, LINKS, settings={"train.epochs": 1, "model.sweeps": 2})
    parts = model.explain("u80", "horror1").filter(pl.col("part") == "past rating")
    assert set(parts["user"]) == {"u80"}
    assert parts.join(rows.cast({"rating": float}), ["user", "item", "rating"], "anti").is_empty()
