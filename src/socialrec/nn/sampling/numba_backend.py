"""The sampler and deduplication on the CPU.

`hash_splitmix64` and `sample_edge_index` use only integer operators, so torch and Triton run the
same source, through `py_func`.
"""

from typing import Any

import numpy as np
from numba import prange

from socialrec.core.kernels import compile_kernel

EMPTY = -1
"""Marks a slot that holds no neighbor."""
MAX_BITS_PER_ID = 4096
"""Beyond it, sorting the ids is less work than clearing a bitmap."""


@compile_kernel()
def hash_splitmix64(key: Any, value: Any) -> Any:
    """Return 64 random bits from two int64 values: the SplitMix64 output function."""
    x = key + value * -0x61C8864680B583EB
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    x = (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return x ^ ((x >> 31) & 0x1FFFFFFFF)


@compile_kernel(error_model="numpy")
def sample_edge_index(rotation: Any, noise: Any, slot: Any, fanout: Any, degree: Any) -> Any:
    """Return which of a node's `degree` edges fills `slot`, given two random numbers.

    Stratified sampling: the edges are rotated at random and cut into one stratum for each slot. So
    no edge is taken twice, and each has the probability fanout / degree.
    """
    start = slot * degree // fanout
    length = (slot + 1) * degree // fanout - start
    index = ((rotation & 0x7FFFFFFF) * degree >> 31) + start + ((noise & 0x7FFFFFFF) * length >> 31)
    return index - degree * (index >= degree)


@compile_kernel(parallel=True, error_model="numpy")
def sample_neighbors(
    indptr: np.ndarray, neighbor: np.ndarray, nodes: np.ndarray, fanout: int, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sample at most `fanout` neighbors of each of `nodes`, in time proportional to the sample."""
    starts = np.empty(len(nodes) + 1, np.int64)
    starts[0] = 0
    for n, node in enumerate(nodes):
        starts[n + 1] = starts[n] + min(indptr[node + 1] - indptr[node], fanout)
    sampled = np.empty(starts[-1], np.int64)
    for n in prange(len(nodes)):
        first = indptr[nodes[n]]
        degree = indptr[nodes[n] + 1] - first
        rotation = hash_splitmix64(key, nodes[n])
        for slot in range(min(degree, fanout)):
            edge = slot
            if degree > fanout:
                noise = hash_splitmix64(rotation, slot)
                edge = sample_edge_index(rotation, noise, slot, fanout, degree)
            sampled[starts[n] + slot] = neighbor[first + edge]
    return starts, sampled


def find_unique_indices(ids: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique `ids` and the inverse indices. `EMPTY` stays `EMPTY`.

    A bitmap replaces the sort: it takes one bit for each id below `bound`, and stays in cache.
    """
    ids = np.require(ids, np.int64, ["C", "W"])
    if bound > MAX_BITS_PER_ID * len(ids):
        unique = np.unique(ids[ids != EMPTY])
        return unique, np.where(ids == EMPTY, EMPTY, np.searchsorted(unique, ids))
    bitmap, prefix_count = np.zeros((2, (bound >> 6) + 1), np.int64)
    unique, inverse = np.empty(min(len(ids), bound), np.int64), np.empty_like(ids)
    return unique[: _rank_ids(ids, bitmap, prefix_count, unique, inverse)], inverse


@compile_kernel()
def _rank_ids(
    ids: np.ndarray,
    bitmap: np.ndarray,
    prefix_count: np.ndarray,
    unique: np.ndarray,
    inverse: np.ndarray,
) -> int:
    """Fill `unique` and `inverse`, and return the number of distinct ids."""
    for value in ids:
        if value != EMPTY:
            bitmap[value >> 6] |= 1 << (value & 63)
    count = 0
    for word, bits in enumerate(bitmap):
        prefix_count[word] = count
        count += _count_set_bits(bits)
    for n, value in enumerate(ids):
        inverse[n] = EMPTY
        if value != EMPTY:
            lower_bits = bitmap[value >> 6] & ~(-1 << (value & 63))
            inverse[n] = prefix_count[value >> 6] + _count_set_bits(lower_bits)
            unique[inverse[n]] = value
    return count


@compile_kernel()
def _count_set_bits(bits: int) -> int:
    count = 0
    while bits:  # LLVM turns this loop into one instruction
        bits &= bits - 1
        count += 1
    return count
