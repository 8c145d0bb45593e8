"""Item neighbors and singular vectors of the incidence matrix. No rating's value is used."""

from typing import NamedTuple, Self

import numpy as np

from socialrec.core.dataset import Dataset, cache_feature
from socialrec.core.sparse import CSRMatrix
from socialrec.features.cooccurrence import CooccurrenceIndex

NEIGHBOR_COUNT = 50
TASTE_RANK = 48
"""Singular vectors in a node's taste vector."""
COSINE_SHRINKAGE = 3.0
DEGREE_SMOOTHING = 5.0
POWER_ITERATION_COUNT = 3
OVERSAMPLING_COLUMNS = 8
MIN_RELATIVE_SINGULAR_VALUE = 1e-3
MIN_NORM = 1e-6
SCALE_SAMPLE_SIZE = 4000


@cache_feature("item_neighbors", CSRMatrix)
def get_item_neighbors(dataset: Dataset) -> CSRMatrix:
    """Return, for each item, those that share the most users with it, by a shrunken cosine."""
    return find_item_neighbors(dataset)


def find_item_neighbors(dataset: Dataset, items: np.ndarray | None = None) -> CSRMatrix:
    """With `items`, return only their rows and those of a sample, whose mean weight is then 1."""
    rows = dataset.interactions
    item_weight = (dataset.by_item.degree + COSINE_SHRINKAGE) ** -0.5
    user_weight = (dataset.by_user.degree + 1.0) ** -0.5
    index = CooccurrenceIndex.from_sampled_edges(rows.user, rows.item, user_weight, item_weight)
    if items is None:
        return scale_weights(index.build_neighbor_matrix(NEIGHBOR_COUNT), item_weight)
    sample = np.arange(0, dataset.item_count, dataset.item_count // SCALE_SAMPLE_SIZE + 1)
    neighbors = index.build_neighbor_matrix(NEIGHBOR_COUNT, np.union1d(items, sample))
    return scale_weights(neighbors, item_weight, sample)


class ItemSimilarityFeatures(NamedTuple):
    neighbors: CSRMatrix
    singular_vectors: np.ndarray
    """Items x rank: the leading right singular vectors of the weighted incidence matrix."""
    singular_values: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: Dataset, seed: int, items: np.ndarray | None = None) -> Self:
        """With `items`, other items may lack their neighbors."""
        svd = _compute_randomized_svd(dataset, seed)
        if items is None:
            return cls(get_item_neighbors(dataset), *svd)
        return cls(find_item_neighbors(dataset, items), *svd)

    def compute_tastes(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return unit vectors for the users, who may be new, and for the items."""
        by_user = CSRMatrix.from_adjacency(dataset.by_user, compute_incidence_weights(dataset))
        vectors, values = self.singular_vectors[:, :TASTE_RANK], self.singular_values[:TASTE_RANK]
        return _normalize_rows(by_user @ vectors), _normalize_rows(vectors * values)

    def fold_in_items(self, dataset: Dataset) -> Self:
        """Return the features of a changed dataset, on the same axes.

        Items that had no interactions are projected on the left singular vectors.
        """
        vectors, values = self.singular_vectors[:, :TASTE_RANK], self.singular_values[:TASTE_RANK]
        vectors = np.pad(vectors, ((0, dataset.item_count - len(vectors)), (0, 0)))
        by_user, by_item = _build_incidence_matrices(dataset)
        items = np.flatnonzero(~vectors.any(1))
        squares = np.where(values > MIN_RELATIVE_SINGULAR_VALUE * values[0], values**2, np.inf)
        vectors[items] = by_item.select_rows(items) @ (by_user @ vectors) / squares
        return type(self)(get_item_neighbors(dataset), vectors, values)


def scale_weights(
    graph: CSRMatrix, node_weight: np.ndarray, sample: np.ndarray | None = None
) -> CSRMatrix:
    """In place, multiply the rows by `node_weight`, and give those of `sample` a mean of 1."""
    weight = graph.weight
    weight *= node_weight.astype(np.float32).repeat(np.diff(graph.indptr))
    if len(sampled := weight if sample is None else graph.select_rows(sample).weight):
        weight /= np.float32(sampled.mean(dtype=np.float64))
    return graph


def compute_incidence_weights(dataset: Dataset) -> np.ndarray:
    """Weight each interaction, so that nodes of high degree do not dominate the SVD."""
    user_weight = (dataset.by_user.degree + DEGREE_SMOOTHING) ** -0.5
    item_weight = (dataset.by_item.degree + DEGREE_SMOOTHING) ** -0.25
    return user_weight[dataset.interactions.user] * item_weight[dataset.interactions.item]


def _build_incidence_matrices(dataset: Dataset) -> list[CSRMatrix]:
    weight = compute_incidence_weights(dataset)
    return [CSRMatrix.from_adjacency(graph, weight) for graph in (dataset.by_user, dataset.by_item)]


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(MIN_NORM)[:, None]
    return rows


def _compute_randomized_svd(dataset: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Follow Halko, Martinsson and Tropp (2011). Vectors past the matrix's rank are zero."""
    by_user, by_item = _build_incidence_matrices(dataset)
    shape = dataset.user_count, TASTE_RANK + OVERSAMPLING_COLUMNS
    basis = np.random.default_rng(seed).standard_normal(shape, np.float32)
    for _ in range(POWER_ITERATION_COUNT):
        basis, _ = _orthonormalize_columns(by_user @ (by_item @ basis))
    return _orthonormalize_columns(by_item @ basis, TASTE_RANK)


def _orthonormalize_columns(
    columns: np.ndarray, rank: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a tall matrix's left singular vectors and singular values, by its Gram matrix."""
    import torch  # its products obey the thread limit and survive a fork, unlike NumPy's

    matrix = torch.from_numpy(columns)
    eigenvalues, eigenvectors = torch.linalg.eigh((matrix.T @ matrix).double())
    values = eigenvalues.flip(-1).clamp(min=0).sqrt()
    inverse = torch.where(values > MIN_RELATIVE_SINGULAR_VALUE * values[0], 1 / values, 0)
    rotation = (eigenvectors.flip(-1) * inverse)[:, :rank].float()
    return (matrix @ rotation).numpy(), values[:rank].float().numpy()
