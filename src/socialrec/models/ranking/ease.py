"""EASE, the linear autoencoder with a closed form."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from socialrec.core.config import DatasetSizes, LogUniformRange, MemoryEstimate
from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import State
from socialrec.models.ranking.history import LinearModel, build_training_matrix
from socialrec.models.ranking.popular import RankingConfig

BLOCK_SIZE = 256
"""Rows of a sparse product that are made dense at a time."""
BYTES_PER_CELL = 8
"""The inversion holds two float32 matrices."""


class EASEConfig(RankingConfig):
    search_space = {"model.penalty": LogUniformRange(10, 3000)}

    penalty: float = Field(200.0, ge=0.01, le=1e6, description="L2 penalty on the item weights")

    def estimate_memory(self, sizes: DatasetSizes, batch_size: float) -> MemoryEstimate:
        matrices = BYTES_PER_CELL * min(sizes.user_count, sizes.item_count) ** 2
        return MemoryEstimate(super().estimate_memory(sizes, batch_size).data + matrices)


class EASE(LinearModel):
    """Embarrassingly shallow autoencoders (Steck, 2019).

    With X the preference matrix and P = (X'X + penalty I)^-1, a history x gives an item j outside
    it the score -(xP)_j / P_jj. With fewer users than items it inverts K = (XX' + penalty I)^-1
    instead, and uses P = (I - X'KX) / penalty.
    """

    config_class = EASEConfig

    def compute_weights(self, preferences: csr_array) -> State:
        by_item, penalty = preferences.T.tocsr(), self.config.penalty
        if self.dataset.item_count <= self.dataset.user_count:
            inverse = _invert_gram_matrix(by_item, penalty)
            return {"item_inverse": inverse, "item_scale": -1 / inverse.diagonal()}
        inverse = _invert_gram_matrix(preferences, penalty)
        blocks = (rows.multiply(rows @ inverse).sum(1) for _, rows in _iterate_blocks(by_item))
        return {"user_inverse": inverse, "item_scale": 1 / (1 - np.concatenate(list(blocks)))}

    def score_histories(self, users: np.ndarray, histories: csr_array) -> np.ndarray:
        weights = self.weights
        if "item_inverse" in weights:
            return (histories @ weights["item_inverse"]) * weights["item_scale"]
        # For the stored row x of user u, xX'K = e_u - penalty K_u, so only changes are costly.
        preferences, by_item = self._matrices
        stored_users = np.where(users < self.dataset.user_count, users, 0)
        inverse = weights["user_inverse"]
        user_weights = ((histories - preferences[stored_users]) @ by_item) @ inverse
        user_weights -= self.config.penalty * inverse[stored_users]
        user_weights[np.arange(len(users)), stored_users] += 1
        return np.multiply((by_item @ user_weights.T).T, weights["item_scale"], order="C")

    @cached_property
    def _matrices(self) -> tuple[csr_array, csr_array]:
        preferences = build_training_matrix(self.dataset)
        return preferences, preferences.T.tocsr()


def _iterate_blocks(matrix: csr_array) -> Iterator[tuple[slice, csr_array]]:
    for start in range(0, matrix.shape[0], BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        yield block, matrix[block]


def _invert_gram_matrix(matrix: csr_array, penalty: float) -> np.ndarray:
    """Return (matrix matrix' + penalty I)^-1."""
    import torch  # its factorizations obey the thread limit and survive a fork, unlike NumPy's

    transposed, size = matrix.T.tocsr(), matrix.shape[0]
    gram = np.empty((size, size), np.float32)
    for block, rows in _iterate_blocks(matrix):
        gram[block] = (rows @ transposed).toarray()
    gram[np.diag_indices(size)] += penalty
    factor, failure = torch.linalg.cholesky_ex(torch.from_numpy(gram))
    del gram
    if failure:
        raise SocialrecError(f"model.penalty={penalty:g} is too low to invert EASE's matrix")
    return np.ascontiguousarray(torch.cholesky_inverse(factor).numpy().T)  # it is column-major
