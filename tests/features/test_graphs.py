from collections import defaultdict
from fractions import Fraction
from itertools import permutations

import numba
import numpy as np
import pytest

from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.sections import GraphsConfig
from socialrec.features.cooccurrence import sample_edges
from socialrec.features.graphs import get_co_follow_graph, get_item_similarity_graph
from socialrec.testing.synthetic_data import make_random_ratings


def find_edges_by_brute_force(user, node, value, is_kept, k):
    """In exact fractions, so that equal sums tie."""
    similarity = defaultdict(Fraction)
    for a, b in permutations(range(len(user)), 2):
        if user[a] == user[b]:
            similarity[node[a], node[b]] += 1 / (1 + abs(Fraction(value[a]) - Fraction(value[b])))
    edges_by_node = defaultdict(list)
    for i, s, j in sorted((i, -s, j) for (i, j), s in similarity.items() if is_kept(s)):
        edges_by_node[i].append((i, j, pytest.approx(float(-s))))
    return [edge for edges in edges_by_node.values() for edge in edges[:k]]


def compute_similarity_graph(rows, k):
    counts = int(rows.user.max()) + 1, int(rows.item.max()) + 1
    return get_item_similarity_graph(Dataset(*counts, rows, graphs_config=GraphsConfig(similar=k)))


def make_continuous_ratings(rows, rng):
    return Interactions(rows.user, rows.item, rng.uniform(1, 5, len(rows)))


@pytest.mark.parametrize("seed", range(12))
def test_the_item_similarity_graph_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    rows, k = (
        make_random_ratings(seed, 20, 25, rng.uniform(0.1, 0.5)).interactions,
        rng.integers(1, 30),
    )
    rows = rows if seed % 3 else make_continuous_ratings(rows, rng)
    expected = find_edges_by_brute_force(rows.user, rows.item, rows.rating, lambda s: s > 1, k)
    assert list(zip(*compute_similarity_graph(rows, int(k)), strict=True)) == expected


@pytest.mark.parametrize("seed", range(12))
def test_the_co_follow_graph_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    dataset = make_random_ratings(seed, user_count=22, link_density=rng.uniform(0, 0.5))
    links, tau, k = dataset.links, int(rng.integers(1, 4)), int(rng.integers(1, 25))
    actual = get_co_follow_graph(
        dataset.replace(graphs_config=GraphsConfig(tau=tau, co_followed=k))
    )
    edges = links.truster, links.trustee, [0] * len(links)
    assert list(zip(*actual, strict=True)) == find_edges_by_brute_force(
        *edges, lambda s: s >= tau, k
    )


def test_a_similarity_of_exactly_one_is_not_enough():
    user = np.repeat(np.arange(10, dtype=np.int32), 2)
    item = np.tile(np.array([1, 2], np.int32), 10)
    rows = Interactions(user, item, np.tile([1.0, 5.0], 10))  # each user adds 1/5
    assert len(compute_similarity_graph(rows[:10], 5).node) == 0
    assert compute_similarity_graph(rows[:12], 5).weight == pytest.approx([1.2, 1.2])


def test_the_thread_count_changes_nothing():
    rows = make_random_ratings(0, 200, 300, 0.1).interactions
    rows = make_continuous_ratings(rows, np.random.default_rng(0))
    expected, thread_count = compute_similarity_graph(rows, 20), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        np.testing.assert_equal(compute_similarity_graph(rows, 20), expected)
    finally:
        numba.set_num_threads(thread_count)


@pytest.mark.parametrize("seed", range(5))
def test_hubs_are_sampled_by_the_seed_and_other_contexts_keep_all_edges(seed):
    context = np.random.default_rng(seed).zipf(1.5, 500).clip(max=30)
    edges, degree = sample_edges(context, 12, seed), np.bincount(context)
    np.testing.assert_equal(np.bincount(context[edges]), degree.clip(max=12))
    assert (np.diff(edges) > 0).all()
    np.testing.assert_equal(sample_edges(context, 12, seed), edges)
    assert (sample_edges(context, 12, seed + 1) != edges).any()
    np.testing.assert_equal(context[sample_edges(context, degree.max(), seed)], context)
