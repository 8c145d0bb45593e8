"""The ratings between one node of a pair and the other node's neighbors in some graph."""

from typing import NamedTuple

import numpy as np

from socialrec.core.kernels import compile_kernel
from socialrec.core.sparse import Adjacency, CSRMatrix

SHRINKAGE_WEIGHT = 2.0
"""The weight of a pseudo-rating of zero, which shrinks the mean of few ratings."""
AGGREGATE_COUNT = 3


class NeighborRatings(NamedTuple):
    """Joins a node's neighbors in `graph` with a target's in `rating_graph`. Both are sorted."""

    graph: CSRMatrix
    rating_graph: Adjacency
    residuals: np.ndarray
    ratings: np.ndarray
    """Normalized. Like `residuals`, one for each interaction."""

    def aggregate_ratings(self, nodes: np.ndarray, targets: np.ndarray, out: np.ndarray) -> None:
        """Write each pair's weighted mean residual, mean rating and share of non-prior weight."""
        graphs = tuple(self.graph), tuple(self.rating_graph)
        _aggregate_ratings(*graphs, self.residuals, self.ratings, nodes, targets, out)

    def decompose_aggregates(self, node: int, target: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the interaction rows behind one pair's aggregates, and each row's terms."""
        neighbors, weights = self.graph.get_row(node)
        edges = slice(*self.rating_graph.indptr[target : target + 2])
        _, neighbor_indices, edge_indices = np.intersect1d(
            neighbors, self.rating_graph.neighbor[edges], return_indices=True
        )
        rows, weights = self.rating_graph.row[edges][edge_indices], weights[neighbor_indices]
        values = np.column_stack([self.residuals[rows], self.ratings[rows], np.ones(len(rows))])
        return rows, (weights / (weights.sum() + SHRINKAGE_WEIGHT))[:, None] * values


@compile_kernel(nogil=True)
def _aggregate_ratings(
    graph: tuple[np.ndarray, ...],
    rating_graph: tuple[np.ndarray, ...],
    residuals: np.ndarray,
    ratings: np.ndarray,
    nodes: np.ndarray,
    targets: np.ndarray,
    out: np.ndarray,
) -> None:
    indptr, neighbor, weight = graph
    rating_indptr, rater, row = rating_graph
    for pair in range(len(nodes)):
        i, i_end = indptr[nodes[pair]], indptr[nodes[pair] + 1]
        j, j_end = rating_indptr[targets[pair]], rating_indptr[targets[pair] + 1]
        weight_sum = residual_sum = rating_sum = 0.0
        while i < i_end and j < j_end:
            if neighbor[i] < rater[j]:
                i = _advance_index(neighbor, i, i_end, rater[j])
            elif neighbor[i] > rater[j]:
                j = _advance_index(rater, j, j_end, neighbor[i])
            else:
                weight_sum += weight[i]
                residual_sum += weight[i] * residuals[row[j]]
                rating_sum += weight[i] * ratings[row[j]]
                i, j = i + 1, j + 1
        out[pair, 0] = residual_sum / (weight_sum + SHRINKAGE_WEIGHT)
        out[pair, 1] = rating_sum / (weight_sum + SHRINKAGE_WEIGHT)
        out[pair, 2] = weight_sum / (weight_sum + SHRINKAGE_WEIGHT)


@compile_kernel()
def _advance_index(values: np.ndarray, index: int, end: int, bound: int) -> int:
    """Return a later index, not past the first value of at least `bound` (exponential search)."""
    stride = 1
    while index + stride < end and values[index + stride] < bound:
        index += stride
        stride *= 2
    return index + 1
