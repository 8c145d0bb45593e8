"""Item-based nearest neighbors."""

from functools import cached_property

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from socialrec.core.config import DatasetSizes, LogUniformRange, MemoryEstimate
from socialrec.core.protocols import State
from socialrec.features.cooccurrence import CooccurrenceIndex
from socialrec.models.ranking.history import LinearModel
from socialrec.models.ranking.popular import RankingConfig

BYTES_PER_NEIGHBOR = 20


class ItemKNNConfig(RankingConfig):
    search_space = {
        "model.neighbors": [25, 50, 100, 200, 400],
        "model.shrinkage": LogUniformRange(1, 300),
    }

    neighbors: int = Field(100, ge=1, le=2000, description="Similar items stored for each item")
    shrinkage: float = Field(
        20.0, ge=0, le=1e9, description="Added to each item's number of users in the cosine"
    )

    def estimate_memory(self, sizes: DatasetSizes, batch_size: float) -> MemoryEstimate:
        matrix = BYTES_PER_NEIGHBOR * sizes.item_count * min(self.neighbors, sizes.item_count)
        return MemoryEstimate(super().estimate_memory(sizes, batch_size).data + matrix)


class ItemKNN(LinearModel):
    """Item-based top-N recommendation (Deshpande and Karypis, 2004).

    Each item of the history adds its preference weight, times the cosine of the two items' sets of
    users, to the score of each of its nearest neighbors.
    """

    config_class = ItemKNNConfig

    def compute_weights(self, preferences: csr_array) -> State:
        (user_count, item_count), (user, item) = preferences.shape, preferences.nonzero()
        degree = np.bincount(item, minlength=item_count).clip(1)
        item_weight = (degree + self.config.shrinkage) ** -0.5
        index = CooccurrenceIndex.from_sampled_edges(user, item, np.ones(user_count), item_weight)
        indptr, neighbor, similarity = index.build_neighbor_matrix(self.config.neighbors)
        similarity *= item_weight.astype(np.float32).repeat(np.diff(indptr))
        return {"indptr": indptr, "neighbor": neighbor, "similarity": similarity}

    def score_histories(self, users: np.ndarray, histories: csr_array) -> np.ndarray:
        return (histories @ self._similarities).toarray()

    @cached_property
    def _similarities(self) -> csr_array:
        weights, item_count = self.weights, self.dataset.item_count
        arrays = weights["similarity"], weights["neighbor"], weights["indptr"].astype(np.int32)
        return csr_array(arrays, (item_count, item_count))
