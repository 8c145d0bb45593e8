"""The search for the item that a user rated and that is most similar to a target item."""

from typing import Self

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn
from torch.nn.functional import pad

from socialrec.core.dataset import Dataset
from socialrec.core.kernels import compile_kernel
from socialrec.nn.devices import uses_triton
from socialrec.nn.graph import RatingGraph
from socialrec.nn.step_context import StepContext

VECTOR_WIDTH = 16
CHUNK_COUNT = 64
QUERIES_PER_BATCH = 8192
"""For the torch search, which holds two vectors for each rating of each query's user."""


class RelevantItemSearch(nn.Module):
    """Compares items by the cosine of `vectors`, which the model sets before it trains."""

    vectors: Tensor
    """Of unit length, one for each item."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        self.by_user, self.graph = dataset.by_user, RatingGraph.from_raw_ratings(dataset, "user")
        self.register_buffer("vectors", torch.zeros(dataset.item_count, VECTOR_WIDTH))
        self._blocks: np.ndarray | None = None

    def forward(self, user: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the item and its rating's level. Without an unmasked rating, `UNKNOWN` and 0."""
        if user.is_cpu:
            label = self._search_on_cpu(user, target)
        elif uses_triton(user.device):
            from socialrec.nn import relevant_items_triton

            label = relevant_items_triton.find_most_similar(self.graph, self.vectors, user, target)
        else:
            batches = zip(*(ids.split(QUERIES_PER_BATCH) for ids in (user, target)), strict=True)
            label = torch.cat([find_most_similar(self.graph, self.vectors, *b) for b in batches])
        return label // self.graph.level_count, label % self.graph.level_count

    def train(self, mode: bool = True) -> Self:
        """Set the mode and clear the blocks, since `vectors` may have changed."""
        self._blocks = None
        return super().train(mode)

    def _search_on_cpu(self, user: Tensor, target: Tensor) -> Tensor:
        indptr, vectors = self.by_user.indptr, self.vectors.numpy()
        if self._blocks is None:
            self._blocks = _build_blocks(indptr, self.by_user.neighbor, vectors)
        keys, inverse = np.unique((user * len(vectors) + target).numpy(), return_inverse=True)
        labels, queries = self.graph.neighbor.numpy(), divmod(keys, len(vectors))
        results = _search_blocks(indptr, labels, self._blocks, vectors, *queries)
        return torch.from_numpy(results[inverse])


def find_most_similar(graph: RatingGraph, vectors: Tensor, user: Tensor, target: Tensor) -> Tensor:
    """Return the label of each user's first rating with the highest cosine, or 0, in torch."""
    rated = StepContext().sample_neighbors(graph, user, len(graph.neighbor))
    items, center = rated.source // graph.level_count, rated.center
    cosine = torch.linalg.vecdot(vectors[items], vectors[target[center]])
    cosine.masked_fill_(~rated.mask, -torch.inf)
    maximum = cosine.new_full(user.shape, -torch.inf).scatter_reduce(0, center, cosine, "amax")
    slots = (rated.mask & (cosine == maximum[center])).nonzero().squeeze(1)
    first = torch.full_like(user, len(cosine)).scatter_reduce(0, center[slots], slots, "amin")
    return pad(rated.source, (0, 1))[first]


@compile_kernel()
def _build_blocks(indptr: np.ndarray, item: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Store each user's item vectors as one width x degree block, so that the cosines vectorize."""
    blocks = np.empty(len(item) * VECTOR_WIDTH, np.float32)
    for user in range(len(indptr) - 1):
        first, degree = indptr[user], indptr[user + 1] - indptr[user]
        for k in range(degree):
            for j in range(VECTOR_WIDTH):
                blocks[first * VECTOR_WIDTH + j * degree + k] = vectors[item[first + k], j]
    return blocks


@compile_kernel(parallel=True, fastmath={"contract"})
def _search_blocks(
    indptr: np.ndarray,
    labels: np.ndarray,
    blocks: np.ndarray,
    vectors: np.ndarray,
    users: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    results, max_degree = np.zeros(len(users), np.int64), 0
    for user in users:
        max_degree = max(max_degree, indptr[user + 1] - indptr[user])
    for chunk in prange(CHUNK_COUNT):
        cosine = np.empty(max_degree, np.float32)
        for n in range(chunk * len(users) // CHUNK_COUNT, (chunk + 1) * len(users) // CHUNK_COUNT):
            first = indptr[users[n]]
            degree = np.uint64(indptr[users[n] + 1] - first)
            cosine[:degree] = 0
            for j in range(VECTOR_WIDTH):
                component = vectors[targets[n], j]
                offset = np.uint64(first * VECTOR_WIDTH) + np.uint64(j) * degree
                for k in range(degree):
                    cosine[k] += component * blocks[offset + k]
            maximum = np.float32(-np.inf)
            for k in range(degree):
                if cosine[k] > maximum and labels[np.uint64(first) + k] >= 0:
                    maximum, results[n] = cosine[k], labels[np.uint64(first) + k]
    return results
