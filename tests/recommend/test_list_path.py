"""Profiles, exclusions and the lists of a model that only predicts ratings."""

import numpy as np
import pytest

from socialrec.candidates.top_k import find_top_k
from socialrec.core.dataset import UNKNOWN, Interactions, Links
from socialrec.core.profiles import UserProfiles
from socialrec.core.query import Query
from socialrec.recommend.lists import count_scored_items, recommend_items
from socialrec.recommend.predictions import predict_ratings
from socialrec.testing.synthetic_data import make_biased_ratings
from tests.specs import create_spec, fit_spec

DATASET, VALIDATION = make_biased_ratings(item_count=200)
ROWS, USERS = DATASET.interactions, np.arange(DATASET.user_count)


@pytest.fixture(scope="module")
def bias():
    return fit_spec(create_spec("bias"), DATASET, VALIDATION).fitted


def test_a_profile_merges_the_stored_rows_with_those_of_the_query():
    visitor, links = DATASET.user_count, DATASET.links
    user = int(links.truster[0])
    stored = dict(zip(ROWS.item[ROWS.user == user], ROWS.rating[ROWS.user == user], strict=True))
    rerated, unfollowed = next(iter(stored)), links.trustee[0]
    query = Query(
        np.array([UNKNOWN, user, visitor]),
        interactions=Interactions(
            *np.array([[visitor, user, 99], [7, rerated, 8]]), np.full(3, 9.0)
        ),
        links=Links(*np.array([[user, visitor, visitor], [unfollowed, 3, 0]]), np.array([0, 1, 1])),
        exclusions=Interactions(np.array([visitor, UNKNOWN]), np.array([2, 5])),
    )
    profiles = UserProfiles.from_query(DATASET, query)
    empty, known, new = (profiles.slice_profiles(index, index + 1) for index in range(3))
    assert profiles.is_empty.tolist() == [True, False, False]
    assert dict(zip(known.history.item, known.history.rating, strict=True)) == stored | {rerated: 9}
    assert set(known.links.trustee) == set(links.trustee[links.truster == user]) - {unfollowed}
    assert (new.history.item.tolist(), new.links.trustee.tolist()) == ([7], [3])
    assert (empty.excluded_item.tolist(), new.excluded_item.tolist()) == ([5], [2, 7])


@pytest.mark.parametrize("width", [5, 200, 900])
def test_the_top_k_equal_a_stable_sort(width):
    scores = np.random.default_rng(width).integers(0, 40, (7, width)).astype(np.float32)
    expected = [sorted(range(width), key=lambda column: -row[column])[:10] for row in scores]
    np.testing.assert_equal(find_top_k(scores, 10)[1], expected)


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_list_is_full_ordered_by_rating_and_without_excluded_items(bias, exhaustive):
    users, candidates = USERS[DATASET.by_user.degree > 0], np.arange(1, 200, 2)
    query = Query(users, 8, candidates, exclusions=VALIDATION, exhaustive=exhaustive)
    lists = recommend_items(bias, query)
    excluded = {pair for r in (ROWS, VALIDATION) for pair in zip(r.user, r.item, strict=True)}
    assert len(lists.item) == 8 * len(users) and np.isin(lists.item, candidates).all()
    assert not excluded & set(zip(lists.user, lists.item, strict=True))
    np.testing.assert_allclose(lists.score, predict_ratings(bias, lists.user, lists.item))
    assert (np.diff(lists.score.reshape(-1, 8)) <= 0).all()
    assert count_scored_items(bias, query) == (100 if exhaustive else 50)


def test_a_user_without_data_gets_the_most_popular_items(bias):
    lists, popularity = recommend_items(bias, Query(np.array([UNKNOWN]))), DATASET.by_item.degree
    np.testing.assert_equal(popularity[lists.item], np.sort(popularity)[::-1][:10])
