import numpy as np
import pytest
import torch

from socialrec.core.sparse import group_by_key
from socialrec.nn.sampling.numba_backend import (
    EMPTY,
    find_unique_indices,
    hash_splitmix64,
    sample_neighbors,
)

DEGREES = np.array([0, 1, 5, 6, 7, 13, 40])
INDPTR, EDGES = np.append(0, DEGREES.cumsum()), np.arange(DEGREES.sum(), dtype=np.int32)


def test_a_sample_is_distinct_edges_of_the_node_with_equal_probabilities():
    counts, round_count = np.zeros(len(EDGES)), 4000
    for key in range(round_count):
        starts, sampled = sample_neighbors(
            INDPTR, EDGES, np.arange(len(DEGREES)), 5, hash_splitmix64(0, key)
        )
        assert len(set(sampled)) == len(sampled)
        owner = np.searchsorted(INDPTR, sampled, side="right") - 1
        assert (owner == np.repeat(np.arange(len(DEGREES)), np.diff(starts))).all()
        counts[sampled] += 1
    probability = np.repeat(np.minimum(1, 5 / DEGREES.clip(1)), DEGREES)
    np.testing.assert_allclose(counts / round_count, probability, atol=0.03)


def test_a_sample_does_not_depend_on_the_other_nodes():
    expected = sample_neighbors(INDPTR, EDGES, np.array([6]), 5, 3)[1]
    np.testing.assert_equal(
        sample_neighbors(INDPTR, EDGES, np.array([4, 2, 6]), 5, 3)[1][-5:], expected
    )


def test_the_hash_is_splitmix64_in_numba_and_in_torch():
    first_outputs_from_seed_0 = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    for actual in (
        [hash_splitmix64(0, n) for n in (1, 2, 3)],
        hash_splitmix64.py_func(0, torch.arange(1, 4)).tolist(),
    ):
        assert [value % 2**64 for value in actual] == first_outputs_from_seed_0


@pytest.mark.parametrize("bound", [1, 63, 64, 65, 1000])
def test_find_unique_indices_equals_numpy(bound):
    ids = np.random.default_rng(bound).integers(-1, bound, 300)
    unique, inverse = find_unique_indices(ids, bound)
    expected = np.unique(ids[ids != EMPTY], return_inverse=True)
    np.testing.assert_equal((unique, inverse[ids != EMPTY]), expected)
    assert (inverse[ids == EMPTY] == EMPTY).all()


def test_group_by_key_is_a_stable_sort_without_negative_keys():
    indptr, order = group_by_key(np.array([2, 0, -1, 2, 0]), 4)
    assert indptr.tolist() == [0, 2, 2, 4, 4]
    assert order.tolist() == [1, 4, 0, 3]


@pytest.mark.parametrize("bound", [50, 10**12])
def test_find_unique_indices_needs_no_memory_for_ids_that_do_not_occur(bound):
    unique, inverse = find_unique_indices(np.array([7, EMPTY, 3, 7, 49]), bound)
    assert (unique.tolist(), inverse.tolist()) == ([3, 7, 49], [1, EMPTY, 0, 1, 2])
