"""The default model on data with outliers, or with almost nothing to learn from."""

import polars as pl
import pytest

import socialrec
from tests.site_data import DAY, ITEMS, RATINGS, START_TIME

CLICKS = RATINGS.drop("rating")
FEW_CLICKS = pl.DataFrame({"user": list("aabbcde"), "item": list("xzzyzzy")})


@pytest.mark.parametrize("name", ["sr-bs-plus", "popular"])
def test_a_row_dated_in_the_far_future_keeps_the_trending_list(name):
    burst = pl.DataFrame({"user": [f"u{user}" for user in range(60)], "item": "new"})
    burst = burst.with_columns(time=START_TIME + DAY * (85 + pl.int_range(60) // 4))
    model = socialrec.fit(pl.concat([CLICKS, burst]), settings={"model.name": name})
    outlier = pl.DataFrame({"user": "u1", "item": "horror1", "time": START_TIME + 30_000 * DAY})
    updated = model.update(outlier)
    expected = model.recommend("nobody", 3)["item"].to_list()
    assert expected[0] == "new"
    assert updated.recommend("nobody", 3)["item"].to_list() == expected
    assert updated.recommend(history=["drama1"], n=1)["item"].to_list() == ["new"]


def test_attributes_that_no_two_items_share_are_accepted():
    items = pl.DataFrame({"item": list("xyz"), "price": [1.0, 2.0, 3.0]})
    assert socialrec.fit(FEW_CLICKS, items=items).recommend("c")["item"].to_list() == ["y", "x"]


def test_attributes_are_accepted_where_a_cut_has_no_known_user():
    clicks = ITEMS.select("item", user=pl.int_range(pl.len()), time=pl.int_range(pl.len()))
    assert socialrec.fit(clicks, items=ITEMS).recommend(0).height == 10


def test_a_constant_trend_in_the_training_lists_does_not_tie_all_items():
    ratings = pl.DataFrame(
        {"user": list("aabbc"), "item": list("xyyzx"), "rating": [5, 1, 3, 4, 2]}
    )
    scores = socialrec.fit(ratings).recommend(history=["x"])["score"]
    assert scores[0] > scores[1]


def test_counts_beyond_the_float32_range_give_finite_scores():
    model = socialrec.fit(FEW_CLICKS.with_columns(plays=1e300))
    assert model.recommend(history={"x": 1e300})["score"].is_finite().to_list() == [True, True]
