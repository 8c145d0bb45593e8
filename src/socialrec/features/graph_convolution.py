"""One convolution over the rating graph, without weights, as in SGC (Wu et al., 2019)."""

from typing import NamedTuple, Self

import numpy as np

from socialrec.core.dataset import Dataset
from socialrec.core.protocols import State
from socialrec.core.sparse import CSRMatrix
from socialrec.features.item_similarity import ItemSimilarityFeatures

EMBEDDING_RANK = 15
GRAPH_FEATURE_COUNT = 4 * EMBEDDING_RANK
MIN_EMBEDDING_DEGREE = 12
"""A node with fewer ratings has a zero embedding, since its own would mostly identify them."""


class Embeddings(NamedTuple):
    """The leading columns of the tastes. All folds share them, since each SVD has its own signs."""

    user: np.ndarray
    item: np.ndarray

    @classmethod
    def from_similarity(cls, dataset: Dataset, similarity: ItemSimilarityFeatures) -> Self:
        tastes = similarity.compute_tastes(dataset)
        return cls(*(taste[:, :EMBEDDING_RANK].copy() for taste in tastes))


def compute_graph_tables(dataset: Dataset, embeddings: Embeddings) -> State:
    """Return each node's embedding, and the mean embedding at the other ends of its ratings."""
    user = embeddings.user * (dataset.by_user.degree >= MIN_EMBEDDING_DEGREE)[:, None]
    item = embeddings.item * (dataset.by_item.degree >= MIN_EMBEDDING_DEGREE)[:, None]
    tables, weight = {}, np.ones(len(dataset.interactions), np.float32)
    for key, graph, own, other in (
        ("graph.user", dataset.by_user, user, item),
        ("graph.item", dataset.by_item, item, user),
    ):
        mean = CSRMatrix(graph.indptr, graph.neighbor, weight) @ other
        mean /= graph.degree[:, None] + 1
        tables[key] = np.hstack([own, mean])
    return tables


def extract_graph_features(tables: State, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return np.hstack([tables["graph.user"][users], tables["graph.item"][items]])
