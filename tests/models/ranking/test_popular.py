"""Decayed counts, preference weights, and the model that lists by those counts."""

import dataclasses

import numpy as np
import pytest

from socialrec.core.dataset import UNKNOWN, Interactions
from socialrec.core.query import Query
from socialrec.features.feedback import compute_preference_weights
from socialrec.features.trending import compute_decayed_counts, list_decay_rates
from socialrec.recommend.lists import recommend_items
from socialrec.testing.ranking_contract import CLICKS
from socialrec.testing.synthetic_data import make_dataset
from tests.specs import create_spec, fit_spec

ROWS = Interactions(
    user=np.arange(5),
    item=np.array([1, 1, 2, 2, 3]),
    count=np.array([1.0, 3, 1, 1, 1]),
    time=np.array([0, 10, 20, 30, np.nan]),
)


@pytest.mark.parametrize(
    ("decay_rate", "timestamp", "expected"),
    [
        (0, None, [0, 3, 2, 1]),
        (0.1, None, [0, 1 / 8 + 2 / 4, 1 / 2 + 1, 1 / 8]),
        (0.1, 1e18, [0, 1 / 8 + 2 / 4, 1 / 2 + 1, 1 / 8]),
        (0.1, 10, [0, 1 / 2 + 2, 0, 1 / 2]),
        (0.1, -1, [0, 1, 0, 1]),
    ],
)
def test_decayed_counts_equal_a_worked_case(decay_rate, timestamp, expected):
    np.testing.assert_allclose(compute_decayed_counts(ROWS, 4, decay_rate, timestamp), expected)


@pytest.mark.parametrize("time", [None, np.full(5, np.nan), np.full(5, 7.0)])
def test_nothing_decays_without_a_time_span(time):
    assert list_decay_rates(dataclasses.replace(ROWS, time=time)) == [0]


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([1, 2, 3, 4, 5, 5, np.nan], [0, 0, 1, 1, 1, 1, 1]),
        ([4, 5], [1, 1]),
        ([0, 0, 0, 1], [0, 0, 0, 1]),
        ([0, 0], [1, 1]),
        ([1, 1, 2, 3, 9], [1, 1, 1, 1, 1]),
    ],
)
def test_only_a_low_rating_has_no_weight(ratings, expected):
    indices = np.arange(len(ratings))
    rows = Interactions(indices, indices, np.array(ratings, float))
    assert compute_preference_weights(make_dataset(7, 7, rows), rows).tolist() == expected


def fit_on_fashion(offset=0.0, unit=1.0):
    """Item i is in fashion around time i, and earlier items had more users."""
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((200, 60)) < np.linspace(0.5, 0.2, 60))
    time = item + rng.uniform(-4, 4, len(item))
    rows = Interactions(
        user.astype(np.int32) + 1, item.astype(np.int32) + 1, time=offset + unit * time
    )
    dataset = make_dataset(201, 61, rows[time < 50])
    return fit_spec(create_spec("popular"), dataset, rows[(time >= 50) & (time < 52)]).fitted


def test_popular_follows_fashion_in_any_unit_of_time():
    fitted, shifted, users = fit_on_fashion(), fit_on_fashion(1.7e9, 86400), np.array([UNKNOWN])
    for timestamp, period in (50, range(45, 56)), (20, range(15, 26)):
        lists = recommend_items(fitted, Query(users, 3, timestamp=timestamp))
        assert set(lists.item) <= set(period)
        other = recommend_items(shifted, Query(users, 3, timestamp=1.7e9 + 86400 * timestamp))
        np.testing.assert_allclose(other, lists, rtol=1e-5)


def test_popular_lists_as_if_it_scored_every_item():
    fitted = fit_spec(create_spec("popular"), CLICKS, None).fitted
    users = np.arange(CLICKS.user_count)
    exclusions = Interactions(np.full(50, 3), np.arange(50, 100))
    queries = (Query(users, exclusions=exclusions, exhaustive=flag) for flag in (False, True))
    np.testing.assert_equal(*(recommend_items(fitted, query) for query in queries))
