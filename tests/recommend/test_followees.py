"""Followee suggestions, against dense matrix products and on planted graphs."""

import numpy as np
import pytest

from socialrec.core.dataset import UNKNOWN, Dataset, Interactions, Links
from socialrec.core.errors import SocialrecError
from socialrec.core.query import Query
from socialrec.recommend import follow_graph, followees
from socialrec.recommend.discovery import prepare_discovery
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.followee_scorer import Examples, FolloweeScorer
from socialrec.recommend.similar_items import find_similar_items
from socialrec.testing.synthetic_data import make_random_ratings

USER_COUNT = 301
COMMUNITY = np.arange(USER_COUNT) % 10
IS_SAME_COMMUNITY = COMMUNITY[:, None] == COMMUNITY


def suggest_followees(dataset, users, n=10, **options):
    query = Query(np.array(users, int), n, **options)
    return followees.recommend_followees(FittedModel(None, dataset, None), query)


def sample_pairs(probability, seed=0):
    mask = np.random.default_rng(seed).random(probability.shape) < probability
    mask[UNKNOWN] = mask[:, UNKNOWN] = mask[np.diag_indices(len(mask))] = False
    return mask


def make_dataset(follows):
    """Users click the items of their own community. Items and users have the same indices."""
    clicks = Interactions(*np.int32(np.nonzero(sample_pairs(0.3 * IS_SAME_COMMUNITY, seed=1))))
    return Dataset(USER_COUNT, USER_COUNT, clicks, Links(*np.int32(np.nonzero(follows))))


@pytest.fixture(scope="module")
def communities():
    return make_dataset(sample_pairs(np.where(IS_SAME_COMMUNITY, 0.2, 0.005)))


@pytest.mark.parametrize("seed", range(4))
def test_path_sums_match_dense_products(seed):
    size = 25  # below `PEER_COUNT`, so that every similar user is a peer
    dataset = make_random_ratings(seed, size, 20)
    rows, follows, likes = dataset.interactions, np.zeros((size, size)), np.zeros((size, 20))
    follows[dataset.links.truster, dataset.links.trustee] = 1
    likes[rows.user, rows.item] = rows.rating >= min(2.25, rows.rating.mean())
    relations = [follows * follows.T, follows * (1 - follows.T), follows.T * (1 - follows)]
    neighbors = sum(relations)
    degree = neighbors.sum(axis=1).clip(1)
    adamic_adar = 0.9 * follows / np.log1p(degree) @ follows
    adamic_adar += 0.1 * neighbors / np.log1p(degree) @ neighbors
    vectors = follows, follows.T, likes
    counts = [vector.sum(axis=1) for vector in vectors]
    overlaps = [vector @ vector.T for vector in vectors]
    cosines = [
        overlap / np.sqrt(np.outer(1 + count, 3 + count)) * (1 - np.eye(size))
        for overlap, count in zip(overlaps, counts, strict=True)
    ]
    expected = [
        *overlaps,
        likes / likes.sum(axis=0).clip(1) @ likes.T,
        adamic_adar,
        sum(cosines) @ neighbors,
        follows.T,
        *(first @ last for first in relations for last in relations),
        *(first / degree @ last for first in relations for last in relations),
        *(neighbors * adamic_adar / degree @ last for last in relations),
        *(cosine @ last for cosine in cosines for last in relations),
    ]
    [lists] = follow_graph.retrieve_shortlists(dataset, Query(np.arange(size)))
    user, rank = np.nonzero(lists.candidates)
    np.testing.assert_allclose(
        np.delete(lists.sums[user, rank], follow_graph.POPULARITY, axis=1),
        np.stack(expected, axis=-1)[user, lists.candidates[user, rank]],
        rtol=1e-5,
    )
    expected_statistics = np.stack([*counts, relations[0].sum(axis=1)], axis=1)
    np.testing.assert_array_equal(lists.user_statistics[:, :4], expected_statistics)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    scorer = FolloweeScorer(*(rng.normal(size=shape) for shape in ((4, 3), 3, 3, 4)))
    examples = Examples(rng.normal(size=(2, 5, 4)), rng.normal(size=(2, 5)), rng.random((2, 5)))

    def compute_loss():
        scores = examples.heuristic_scores + scorer.compute_corrections(examples.features)
        return (
            examples.target * (np.logaddexp.reduce(scores, 1, keepdims=True) - scores)
        ).sum() / 2

    for weight, gradient in zip(scorer, scorer.compute_gradients(examples), strict=True):
        loss, step = compute_loss(), 1e-7 * rng.normal(size=weight.shape)
        weight += step
        assert compute_loss() - loss == pytest.approx((gradient * step).sum(), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_list_holds_every_active_user_but_oneself_and_the_followed(seed):
    dataset = make_random_ratings(seed, 80, link_density=0.05)  # user 1 is like a deleted one
    links = dataset.links
    active = {*dataset.interactions.user, *links.truster, *links.trustee}
    lists = suggest_followees(dataset, range(82), 10**9)
    for user in range(82):
        expected = active - {user, *links.trustee[links.truster == user]}
        assert sorted(lists.item[lists.user == user]) == sorted(expected)
    assert 1 not in active


def test_the_scorer_learns_that_following_back_is_rare():
    follows = sample_pairs(0.25 * IS_SAME_COMMUNITY)
    follows |= sample_pairs(0.02 * (COMMUNITY[:, None] < COMMUNITY), seed=2)
    lists = suggest_followees(make_dataset(follows), range(1, USER_COUNT), 5)
    assert IS_SAME_COMMUNITY[lists.user, lists.item].mean() > 0.97


def test_a_tiny_graph_suggests_followers_and_then_friends_of_friends():
    links = Links(*np.array([[1, 2, 4, 5, 7], [2, 3, 1, 6, 6]]))
    dataset = Dataset(8, 2, Interactions(np.array([1]), np.array([1])), links)
    assert suggest_followees(dataset, [1], 3).item.tolist() == [4, 3, 6]


def test_an_undirected_graph_hides_both_directions_and_serves_visitors_alike():
    follows = sample_pairs(np.where(IS_SAME_COMMUNITY, 0.1, 0.002))
    dataset = make_dataset(follows | follows.T)
    folds = np.zeros(follows.shape)
    links = dataset.links
    folds[links.truster, links.trustee] = followees._assign_folds(links, np.random.default_rng(0))
    np.testing.assert_array_equal(folds, folds.T)
    new_links = Links(np.full(3, USER_COUNT), np.array([13, 23, 33]))
    query = Query(np.array([USER_COUNT]), links=new_links)
    [shortlists] = follow_graph.retrieve_shortlists(dataset, query)
    assert shortlists.user_statistics[0, follow_graph.MUTUAL_COUNT] == 3
    lists = suggest_followees(dataset, range(1, USER_COUNT + 1), 5, links=new_links)
    assert (
        IS_SAME_COMMUNITY[np.where(lists.user == USER_COUNT, 3, lists.user), lists.item].mean()
        > 0.97
    )


def test_without_links_suggestions_come_from_shared_taste():
    lists = suggest_followees(make_dataset(np.zeros((1, 1))), range(1, USER_COUNT), 5)
    assert len(lists.item) == 5 * (USER_COUNT - 1)
    assert IS_SAME_COMMUNITY[lists.user, lists.item].all()


def test_a_user_without_data_gets_the_most_followed(communities):
    follower_counts = np.bincount(communities.links.trustee)
    lists = suggest_followees(communities, [UNKNOWN])
    assert follower_counts[lists.item].tolist() == sorted(follower_counts, reverse=True)[:10]


def test_visitors_get_the_community_of_their_history_or_links(communities):
    history = Interactions(np.full(4, USER_COUNT), np.array([14, 24, 34, 10**6]))
    links = Links(np.full(4, USER_COUNT + 1), np.array([17, 27, 37, 10**6]))
    users = [USER_COUNT, USER_COUNT + 1]
    lists = suggest_followees(communities, users, 3, interactions=history, links=links)
    assert COMMUNITY[lists.item].tolist() == [4, 4, 4, 7, 7, 7]
    assert not np.isin(lists.item, links.trustee).any()


def test_exclusions_distrust_and_candidates_leave_the_list_full(communities):
    first, second, *_ = suggest_followees(communities, [5]).item
    exclusions = Interactions(np.array([5]), np.array([first]))
    distrust = Links(np.array([5]), np.array([second]), np.array([-1.0]))
    lists = suggest_followees(communities, [5], exclusions=exclusions, links=distrust)
    assert len(lists.item) == 10
    assert not {first, second} & set(lists.item)
    followed = communities.links.trustee[communities.links.truster == 5]
    candidates = np.setdiff1d(np.arange(200, 206), followed)
    lists = suggest_followees(communities, [5], candidates=np.union1d(candidates, followed))
    assert sorted(lists.item) == candidates.tolist()


def test_a_list_depends_on_neither_the_batch_nor_the_run(communities):
    lists = suggest_followees(communities, range(USER_COUNT))
    retrained = communities.replace()
    for user in (1, 150, 300):
        single = suggest_followees(retrained, [user])
        np.testing.assert_array_equal(single.item, lists.item[lists.user == user])


def test_link_times_become_mean_quantiles_without_the_missing_ones():
    times = np.array([10, 20, 20, 1e12, np.nan])  # centered quantiles: -3/8, 0, 0, 3/8
    links = Links(np.array([1, 1, 2, 3, 3]), np.array([2, 3, 3, 1, 2]), time=times)
    dataset = Dataset(4, 2, Interactions(np.array([1]), np.array([1])), links)
    means = follow_graph.get_follow_graph(dataset).statistics[:, follow_graph.OUTGOING_TIME :]
    assert means.tolist() == [[0, 0], [-3 / 16, 3 / 8], [0, -3 / 8], [3 / 8, 0]]


def test_the_followers_of_a_hub_are_capped():
    user_count = 3 * follow_graph.MAX_OWN_DEGREE
    links = Links(np.arange(2, user_count), np.ones(user_count - 2, int))
    dataset = Dataset(user_count, 2, Interactions(np.array([1]), np.array([1])), links)
    hub, follower = follow_graph.retrieve_shortlists(dataset, Query(np.array([1, 2]), user_count))
    assert hub.user_statistics[0, follow_graph.FOLLOWER_COUNT] == user_count - 2
    assert hub.sums[..., follow_graph.FOLLOWS_BACK].sum() == follow_graph.MAX_OWN_DEGREE
    assert 0 < follower.sums[..., follow_graph.SHARED_FOLLOWEES].sum() <= follow_graph.MAX_DEGREE


def test_a_prepared_dataset_answers_without_computing_features(communities):
    dataset = communities.replace()
    prepare_discovery(dataset)
    keys = set(dataset.features)
    suggest_followees(dataset, [1])
    find_similar_items(FittedModel(None, dataset, None), np.array([1]))
    assert set(dataset.features) == keys


def test_an_empty_list_length_is_refused(communities):
    with pytest.raises(SocialrecError, match="at least 1"):
        suggest_followees(communities, [1], 0)
