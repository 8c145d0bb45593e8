"""Sparse graphs and matrices."""

from typing import NamedTuple, Self

import numpy as np

from socialrec.core.kernels import compile_kernel, run_in_parallel

PRODUCT_CHUNK_SIZE = 2048
"""In rows of the sparse matrix."""


class EdgeList(NamedTuple):
    node: np.ndarray
    neighbor: np.ndarray
    weight: np.ndarray


class Adjacency(NamedTuple):
    """Edges grouped by node. Those of node n are `indptr[n]:indptr[n + 1]`."""

    indptr: np.ndarray
    neighbor: np.ndarray
    row: np.ndarray
    """Each edge's row in the table that it came from."""

    @classmethod
    def from_edges(cls, node: np.ndarray, neighbor: np.ndarray, node_count: int) -> Self:
        indptr, row = group_by_key(node, node_count)
        return cls(indptr, neighbor[row], row)

    @property
    def degree(self) -> np.ndarray:
        return np.diff(self.indptr)

    def get_rows(self, node: int) -> np.ndarray:
        return self.row[self.indptr[node] : self.indptr[node + 1]]


class CSRMatrix(NamedTuple):
    """A float32 sparse matrix. Each node's neighbors keep the order in which they were given."""

    indptr: np.ndarray
    neighbor: np.ndarray
    weight: np.ndarray

    @classmethod
    def from_edges(
        cls, node: np.ndarray, neighbor: np.ndarray, weight: np.ndarray, node_count: int
    ) -> Self:
        indptr, row = group_by_key(node, node_count)
        neighbor, weight = np.asarray(neighbor, np.int32), np.asarray(weight, np.float32)
        return cls(indptr, neighbor[row], weight[row])

    @classmethod
    def from_adjacency(cls, adjacency: Adjacency, weight_by_row: np.ndarray) -> Self:
        weight = weight_by_row[adjacency.row].astype(np.float32)
        return cls(adjacency.indptr, adjacency.neighbor, weight)

    def sort_neighbors(self) -> Self:
        node = self.to_edge_list().node.astype(np.int64)
        order = (node << 32 | self.neighbor).argsort()
        return type(self)(self.indptr, self.neighbor[order], self.weight[order])

    def get_row(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        edges = slice(self.indptr[node], self.indptr[node + 1])
        return self.neighbor[edges], self.weight[edges]

    def select_rows(self, nodes: np.ndarray) -> Self:
        """Return those rows of the matrix, in time proportional to their edges."""
        indptr, edges = select_ranges(self.indptr, nodes)
        return type(self)(indptr, self.neighbor[edges], self.weight[edges])

    def to_edge_list(self) -> EdgeList:
        node = np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))
        return EdgeList(node, self.neighbor, self.weight)

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        out = np.zeros((len(self.indptr) - 1, dense.shape[1]), np.float32)
        dense = np.ascontiguousarray(dense, np.float32)
        run_in_parallel(_multiply, len(out), PRODUCT_CHUNK_SIZE, *self, dense, out)
        return out


def select_ranges(indptr: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `indptr` of the rows `nodes` of a compressed matrix, and their edges' indices."""
    starts = indptr[nodes]
    degree = indptr[nodes + 1] - starts
    selected_indptr = np.zeros(len(nodes) + 1, np.int64)
    degree.cumsum(out=selected_indptr[1:])
    offsets = (starts - selected_indptr[:-1]).repeat(degree)
    return selected_indptr, np.arange(len(offsets)) + offsets


def group_by_key(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort. Return each key's start and the order, without negative keys."""
    indptr, order = np.zeros(key_count + 2, np.int64), np.empty(len(keys), np.int32)
    _sort_by_counting(keys, indptr, order)
    return indptr[:-1], order[: indptr[-1]]


@compile_kernel(nogil=True, fastmath={"contract"})
def _multiply(
    start: int,
    stop: int,
    indptr: np.ndarray,
    neighbor: np.ndarray,
    weight: np.ndarray,
    dense: np.ndarray,
    out: np.ndarray,
) -> None:
    for node in range(start, stop):
        for edge in range(indptr[node], indptr[node + 1]):
            other, factor = neighbor[edge], weight[edge]
            for j in range(dense.shape[1]):
                out[node, j] += factor * dense[other, j]


@compile_kernel(nogil=True)
def _sort_by_counting(keys: np.ndarray, indptr: np.ndarray, order: np.ndarray) -> None:
    for key in keys:
        if key >= 0:
            indptr[key + 2] += 1
    for key in range(2, len(indptr)):
        indptr[key] += indptr[key - 1]
    for index, key in enumerate(keys):
        if key >= 0:
            order[indptr[key + 1]] = index
            indptr[key + 1] += 1
