"""ConsisRec's neighbor sampler: ragged in numba, and padded in torch for a GPU."""

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import pad

from socialrec.core.kernels import compile_kernel

EMPTY = -1
"""Repeated here: cached kernels would not notice a change to a constant in another file."""

MULTIPLIER, INCREMENT = 6364136223846793005, 1442695040888963407
"""Of Knuth's MMIX linear congruential generator."""
MANTISSA_BITS = 23
"""How many of the generator's 64 bits, from the highest, make one uniform float32."""
STATE_SHIFT, UNIFORM_COUNT = 64 - MANTISSA_BITS, 2**MANTISSA_BITS


@compile_kernel(parallel=True, fastmath={"reassoc", "contract"})
def sample_candidates(
    rated_indptr: np.ndarray,
    rated: np.ndarray,
    linked_indptr: np.ndarray,
    linked: np.ndarray,
    query: np.ndarray,
    vectors: np.ndarray,
    seeds: np.ndarray,
    relation_count: int,
    keep_ratio: float,
    width: int,
) -> np.ndarray:
    """Sample `keep_ratio` of each pair's candidates, by the weights exp(-distance to the query).

    It samples without replacement by the Gumbel top-k method: the lowest perturbed distances win.

    Returns:
        The labels as pairs x `width`, with `EMPTY` for padding and for those not sampled.
    """
    sampled = np.full((len(query), width), EMPTY, np.int64)
    keys = np.empty((len(query), width), np.float32)
    for n in prange(len(query)):
        count, state = 0, np.uint64(seeds[n])
        for labels in (
            rated[rated_indptr[n] : rated_indptr[n + 1]],
            linked[linked_indptr[n] : linked_indptr[n + 1]],
        ):
            for label in labels:
                if label >= 0:
                    squared_distance, node = np.float32(0), label // relation_count
                    for j in range(query.shape[1]):
                        squared_distance += (query[n, j] - vectors[node, j]) ** 2
                    state = state * np.uint64(MULTIPLIER) + np.uint64(INCREMENT)
                    bits = state >> np.uint64(STATE_SHIFT)
                    uniform = np.float32(bits + 0.5) / np.float32(UNIFORM_COUNT)
                    sampled[n, count] = label
                    keys[n, count] = np.log(-np.log(uniform)) + np.sqrt(squared_distance)
                    count += 1
        for k in range(count):
            rank = 0
            for other in range(count):
                rank += keys[n, other] < keys[n, k]
            if rank >= max(int(keep_ratio * count), 1):
                sampled[n, k] = EMPTY
    return sampled


def sample_padded_candidates(
    labels: Tensor,
    query: Tensor,
    vectors: Tensor,
    seeds: Tensor,
    relation_count: int,
    keep_ratio: float,
) -> Tensor:
    """Return the same sample as `sample_candidates`, from a pairs x width matrix of `labels`."""
    mask = labels != EMPTY
    # The generator's state after k steps is a^k seed + c (1 + a + ... + a^(k - 1)), modulo 2^64.
    powers = pad(seeds.new_full(labels.shape[1:], MULTIPLIER).cumprod(0), (1, 0), value=1)
    increments, step_count = (powers.cumsum(0) - powers) * INCREMENT, mask.cumsum(1)
    state = powers[step_count] * seeds[:, None] + increments[step_count]
    uniform = (((state >> STATE_SHIFT) & (UNIFORM_COUNT - 1)) + 0.5) / UNIFORM_COUNT
    distance = (query[:, None] - vectors[labels // relation_count]).norm(dim=2)
    keys = ((-uniform.log()).log() + distance).masked_fill(~mask, torch.inf)
    rank = torch.searchsorted(keys.sort(1).values, keys)
    sample_size = (step_count[:, -1:].double() * keep_ratio).long().clamp(min=1)
    return labels.masked_fill(rank >= sample_size, EMPTY)
