"""Attention from torch's own operations, for a GPU host with neither torch-scatter nor Triton."""

import torch
from torch import Tensor

from socialrec.nn.neighborhood import Neighborhood

DEVICES = ("cpu", "cuda")


def attend(
    query: Tensor, key: Tensor, value: Tensor, weight: Tensor, neighborhood: Neighborhood
) -> Tensor:
    scores = neighborhood.compute_scores(query, key, weight)
    numerator, total = neighborhood.exponentiate_scores(scores)
    weighted_rows = numerator[:, None] * neighborhood.gather_rows(value)
    return torch.zeros_like(query).index_add(0, neighborhood.center, weighted_rows) / total[:, None]
