import numpy as np
import pytest

from socialrec.candidates import walk_kernels as routes
from socialrec.candidates.walks import CandidateGenerator
from socialrec.core.dataset import Interactions, Links
from socialrec.core.profiles import UserProfiles
from socialrec.core.query import Query
from socialrec.features.item_similarity import get_item_neighbors
from socialrec.features.recency import get_recency
from socialrec.testing.synthetic_data import make_dataset, make_random_ratings

# Too few users for any limit on neighbors, so that dense products give the exact scores.
RATED = make_random_ratings(0, user_count=28, item_count=60, density=0.15, link_density=0.1)
ROWS, LINKS = Interactions(RATED.interactions.user, RATED.interactions.item), RATED.links
DATASET = make_dataset(28, 60, ROWS, LINKS)
USERS, ITEMS = np.arange(1, 28), np.arange(1, 60)


def walk_users(dataset, users, candidates, pool=None, **query):
    generator = CandidateGenerator(dataset, get_recency(dataset), get_item_neighbors(dataset))
    profiles = UserProfiles.from_query(dataset, Query(users, **query))
    if not isinstance(candidates, int):
        candidates = np.tile(candidates, (len(users), 1))
    weights = generator.weight_history(profiles)
    return generator.walk_profiles(profiles, weights, candidates, generator.create_pool(pool))


def compute_dense_scores():
    """Return users x items x routes."""
    taken, follows, similar = np.zeros((28, 60)), np.zeros((28, 28)), np.zeros((60, 60))
    taken[ROWS.user, ROWS.item] = follows[LINKS.truster, LINKS.trustee] = 1
    item, neighbor, similarity = get_item_neighbors(DATASET).to_edge_list()
    similar[item, neighbor] = similarity
    degree, popularity, others = taken.sum(1), taken.sum(0), 1 - np.eye(28)
    damping, loops = (degree + 10) ** -0.5, follows + np.eye(28)

    def normalize_rows(weights):
        return weights / weights.sum(1, keepdims=True).clip(1e-20)

    def share_links(graph):
        overlap = graph * graph.sum(0) ** -0.5 @ graph.T * others
        return overlap * (graph.sum(1) + 3) ** -0.5 * (degree > 0) * damping

    overlap = taken * (popularity + 1) ** -0.25 @ taken.T * others
    shared = overlap * (degree + 3) ** -0.5
    joint = np.hstack([taken * (popularity + 5) ** -0.25, 0.7 * loops * loops.sum(0) ** -0.25])
    norms = np.sqrt(np.square(joint).sum(1) + 1)
    cosine = joint @ joint.T * others / norms / norms[:, None]
    is_neighbor = shared + share_links(loops) + share_links(loops.T) + follows + follows.T > 0
    first_steps = [
        shared * damping**0.5,
        shared**3 * damping,
        follows * damping,
        follows.T * damping,
        share_links(loops),
        share_links(loops.T),
        is_neighbor * cosine**2 * damping,
        is_neighbor * cosine**4 * damping,
        follows * cosine * damping,
    ]
    nearest = (similar / similar.max(1, keepdims=True).clip(1e-20)) ** 2
    scores = [
        *(normalize_rows(weights) @ taken for weights in first_steps),
        follows @ taken,
        normalize_rows(taken * (popularity + 1) ** -0.25) @ similar / 10,
        taken @ nearest,
        normalize_rows(overlap) @ taken,
        normalize_rows(cosine**2) @ taken,
        joint @ joint.T * others / norms**2 @ taken,
        np.zeros_like(taken),
    ]
    return np.stack(scores, -1)


@pytest.mark.parametrize("route", range(routes.ROUTE_COUNT))
def test_a_route_equals_a_dense_product(route):
    actual = walk_users(DATASET, USERS, ITEMS).scores[:, :, 0, route]
    np.testing.assert_allclose(actual, compute_dense_scores()[1:, 1:, route], atol=2e-5, rtol=1e-4)


def test_weighted_routes_weight_each_row_by_its_count():
    count = np.random.default_rng(0).integers(1, 9, len(ROWS)).astype(np.float32)
    dataset = make_dataset(28, 60, Interactions(ROWS.user, ROWS.item, count=count), LINKS)
    weights, follows = np.zeros((28, 60)), np.zeros((28, 28))
    weights[ROWS.user, ROWS.item] = np.log2(1 + count) / np.log2(1 + count).mean()
    follows[LINKS.truster, LINKS.trustee] = 1
    actual = walk_users(dataset, USERS, ITEMS).scores[:, :, 1, routes.FOLLOWEE_COUNT]
    np.testing.assert_allclose(actual, (follows @ weights)[1:, 1:], rtol=1e-5)


def test_candidates_are_the_best_items_of_the_pool_that_are_not_excluded():
    pool, exclusions = ITEMS[::2], Interactions(USERS, np.full(len(USERS), 5))
    dense = compute_dense_scores()[..., : len(routes.CANDIDATE_WEIGHTS)]
    dense[..., -1] /= DATASET.by_user.degree[:, None] + 1
    expected = dense @ routes.CANDIDATE_WEIGHTS + 0.1 * DATASET.by_item.degree / 29
    expected[ROWS.user, ROWS.item] = expected[:, ::2] = expected[:, 5] = -np.inf
    candidates = walk_users(DATASET, USERS, 6, pool, exclusions=exclusions).items
    actual = np.sort(np.take_along_axis(expected[1:], candidates, 1))
    assert np.isfinite(actual).all()
    assert all(len(set(row)) == 6 for row in candidates.tolist())
    # The most popular item is always a candidate, and scores within 3% count as tied.
    assert (actual[:, 1:] >= 0.96 * np.sort(expected[1:])[:, -6:-1]).all()


def test_a_pool_that_runs_out_gives_padding():
    candidates = walk_users(DATASET, USERS, 6, ITEMS[:4]).items
    for user, row in zip(USERS, candidates, strict=True):
        expected = set(ITEMS[:4]) - set(ROWS.item[ROWS.user == user])
        assert sorted(row[row > 0]) == sorted(expected)


def test_a_visitor_walks_like_a_known_user_over_similar_items():
    history = ROWS[ROWS.user == 5]
    visitor = Interactions(np.full(len(history), 28), history.item)
    walks = walk_users(DATASET, np.array([5, 28]), ITEMS, interactions=visitor)
    known, new = walks.scores[:, :, 0, routes.SIMILAR_ITEM]
    assert known.any()
    np.testing.assert_equal(new, known)


def test_a_hub_counts_through_a_sample_of_its_edges():
    user_count = 5000  # all take item 1, and every third item 2
    user = np.r_[1:user_count, 3:user_count:3].astype(np.int32)
    item = np.repeat(np.int32([1, 2]), [user_count - 1, len(user) - user_count + 1])
    rows = Interactions(user, item)[np.lexsort((item, user))]
    followers = np.arange(2, user_count, dtype=np.int32)
    dataset = make_dataset(user_count, 3, rows, Links(followers, np.ones_like(followers)))
    scores = walk_users(dataset, np.array([1]), np.array([2])).scores[0, 0, 0]
    assert scores[routes.ALL_SHARING_ITEMS] == pytest.approx(1 / 3, rel=0.02)
    assert scores[routes.FOLLOWER] == pytest.approx(1 / 3, rel=0.1)
