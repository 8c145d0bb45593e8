"""Factor models whose user factors are a weighted sum of embeddings."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from socialrec.core.sparse import Adjacency, CSRMatrix
from socialrec.models.rating.factorization.base import FactorModel
from socialrec.models.rating.factorization.terms import WeightedSumTerm


class Summands(NamedTuple):
    """Each adds `weight * embeddings[row]` to `p[user]`, with an L2 penalty on that embedding."""

    user: np.ndarray
    row: np.ndarray
    weight: np.ndarray | float
    penalty: np.ndarray | float


class WeightedSumModel(FactorModel):
    """Trains `embeddings`, and derives `p` from them."""

    stored_names = FactorModel.stored_names | {"embeddings": "table"}
    embeddings: Tensor

    def build_summands(self) -> list[Summands]:
        raise NotImplementedError

    def update_user_factors(self) -> None:
        coefficients, _ = self._coefficients_and_penalties
        self.p.copy_(torch.from_numpy(coefficients @ self.embeddings.numpy()))

    def build_weighted_sum_term(
        self,
        user_penalty: np.ndarray,
        item_penalty: np.ndarray,
        biases: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> WeightedSumTerm:
        interactions, user_count = self.dataset.interactions, self.dataset.user_count
        rng = np.random.default_rng(self.train_config.seed)
        order = rng.permutation(len(interactions))
        shuffled = interactions.user[order], interactions.item[order], self.compute_targets()[order]
        return WeightedSumTerm(
            rng.permutation(user_count),
            CSRMatrix.from_edges(*shuffled, user_count),
            self.embeddings.numpy(),
            *self._coefficients_and_penalties,
            self.q.numpy(),
            (user_penalty.astype(np.float32), item_penalty.astype(np.float32)),
            biases,
            self.loss_type,
        )

    @cached_property
    def _coefficients_and_penalties(self) -> tuple[CSRMatrix, np.ndarray]:
        groups = (np.broadcast_arrays(*summands) for summands in self.build_summands())
        user, row, weight, penalty = map(np.concatenate, zip(*groups, strict=True))
        entries = Adjacency.from_edges(user, row.astype(np.int32), self.dataset.user_count)
        return CSRMatrix.from_adjacency(entries, weight), penalty[entries.row].astype(np.float32)
