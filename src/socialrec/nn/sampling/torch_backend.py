"""The sampler and deduplication on any device. Only sizes are read by the host."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from socialrec.nn.sampling.numba_backend import EMPTY, hash_splitmix64, sample_edge_index

_hash, _sample_edge_index = hash_splitmix64.py_func, sample_edge_index.py_func


def sample_neighbors(
    indptr: Tensor, neighbor: Tensor, nodes: Tensor, fanout: int, key: int
) -> tuple[Tensor, Tensor]:
    first = indptr[nodes]
    degree = indptr[nodes + 1] - first
    slot_counts = degree.clamp(max=fanout)
    starts, center = pad(slot_counts.cumsum(0), (1, 0)), torch.repeat_interleave(slot_counts)
    edge = slot = torch.arange(len(center), device=nodes.device) - starts[center]
    if fanout < len(neighbor):
        rotation, degree = _hash(key, nodes)[center], degree[center]
        sampled_edge = _sample_edge_index(rotation, _hash(rotation, slot), slot, fanout, degree)
        edge = torch.where(degree <= fanout, slot, sampled_edge)
    return starts, neighbor[first[center] + edge].long()


def find_unique_indices(ids: Tensor) -> tuple[Tensor, Tensor]:
    unique, inverse = pad(ids, (1, 0), value=EMPTY).unique(return_inverse=True)
    return unique[1:], inverse[1:] - 1
