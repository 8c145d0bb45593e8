"""The top-k neighbors of each node by what they share, computed row by row.

Two nodes co-occur in a context: two items in a user's ratings, or two users among a user's follows.
Each shared context adds weight[context] / (1 + |difference of the two values|). With equal weights
that is SR-BS's item similarity (Eq. 2, 3), and with equal values too its co-follow count (Eq. 1).
"""

from typing import NamedTuple, Self

import numpy as np

from socialrec.core.kernels import compile_kernel, run_in_parallel
from socialrec.core.sections import MAX_DEGREE
from socialrec.core.sparse import Adjacency, CSRMatrix, EdgeList, group_by_key

PRECISION = 1e9
"""Similarities are compared as multiples of its inverse, so that equal sums tie in any order."""
MAX_CHUNK_COUNT, MIN_CHUNK_SIZE = 128, 512
"""Each chunk of nodes allocates a total for every node."""


def sample_edges(context: np.ndarray, max_degree: int, seed: int) -> np.ndarray | slice:
    """Return the edges left when each context keeps `max_degree`. Its cost is quadratic."""
    hub_edges = np.flatnonzero((np.bincount(context) > max_degree)[context])
    if len(hub_edges) == 0:
        return slice(None)
    shuffled = np.random.default_rng(seed).permutation(hub_edges)
    indptr, order = group_by_key(context[shuffled], int(context.max()) + 1)
    rank = np.arange(len(order)) - np.repeat(indptr[:-1], np.diff(indptr))
    return np.delete(np.arange(len(context)), shuffled[order[rank >= max_degree]])


class CooccurrenceIndex(NamedTuple):
    """A node's similarity to another is node_weight[other] times the sum over shared contexts."""

    by_node: tuple[np.ndarray, ...]
    by_context: tuple[np.ndarray, ...]
    context_weight: np.ndarray
    node_weight: np.ndarray
    """Times `PRECISION`."""

    @classmethod
    def from_sampled_edges(
        cls,
        context: np.ndarray,
        node: np.ndarray,
        context_weight: np.ndarray,
        node_weight: np.ndarray,
    ) -> Self:
        """Without values, and with at most `MAX_DEGREE` edges of each context."""
        edges = sample_edges(context, MAX_DEGREE, seed=0)
        return cls.from_edges(context[edges], node[edges], None, context_weight, node_weight)

    @classmethod
    def from_edges(
        cls,
        context: np.ndarray,
        node: np.ndarray,
        value: np.ndarray | None,
        context_weight: np.ndarray,
        node_weight: np.ndarray,
    ) -> Self:
        by_node, by_context = (
            (indptr, neighbor, np.empty(0) if value is None else value[row])
            for indptr, neighbor, row in (
                Adjacency.from_edges(node, context, len(node_weight)),
                Adjacency.from_edges(context, node, len(context_weight)),
            )
        )
        return cls(by_node, by_context, context_weight, node_weight * PRECISION)

    def find_top_neighbors(
        self, k: int, nodes: np.ndarray | None = None, threshold: float = 0
    ) -> EdgeList:
        """Return the `k` most similar above `threshold` for `nodes`, or for all.

        The edges are ordered by node and then by descending similarity. Ties go to the lower index.
        """
        nodes = np.asarray(np.arange(len(self.node_weight)) if nodes is None else nodes, np.int32)
        counts, *edges = self._search_chunks(nodes, k, threshold, sorts_by_index=False)
        return EdgeList(np.repeat(nodes, counts), *edges)

    def build_neighbor_matrix(self, k: int, nodes: np.ndarray | None = None) -> CSRMatrix:
        """Return the same neighbors, sorted by index. Rows outside the sorted `nodes` are empty."""
        nodes = np.asarray(np.arange(len(self.node_weight)) if nodes is None else nodes, np.int32)
        indptr = np.zeros(len(self.node_weight) + 1, np.int64)
        indptr[nodes + 1], *edges = self._search_chunks(nodes, k, 0, sorts_by_index=True)
        return CSRMatrix(indptr.cumsum(), *edges)

    def _search_chunks(
        self, nodes: np.ndarray, k: int, threshold: float, *, sorts_by_index: bool
    ) -> list[np.ndarray]:
        """Return each node's neighbor count, and all neighbors and similarities."""
        node_count = len(self.node_weight)
        k, minimum = min(k, node_count), float(threshold * PRECISION + 1)

        def search_chunk(start: int, stop: int) -> tuple[np.ndarray, ...]:
            neighbor = np.full((stop - start, k), node_count, np.int32)
            value = np.zeros(neighbor.shape)
            buffers = np.zeros(node_count), np.empty(node_count + 1, np.uint32)
            _find_top_neighbors(nodes[start:stop], *self, minimum, *buffers, neighbor, value)
            order = neighbor.argsort() if sorts_by_index else np.lexsort((neighbor, -value))
            order += k * np.arange(len(order))[:, None]
            mask = neighbor.take(order) < node_count
            edges = order[mask]
            similarity = (value.take(edges) / PRECISION).astype(np.float32)
            return mask.sum(1), neighbor.take(edges), similarity

        chunk_size = max(len(nodes) // MAX_CHUNK_COUNT, MIN_CHUNK_SIZE)
        chunks = run_in_parallel(search_chunk, len(nodes), chunk_size)
        return [np.concatenate(arrays) for arrays in zip(*chunks, strict=True)]


def count_cooccurrences(
    context: np.ndarray,
    node: np.ndarray,
    value: np.ndarray | None,
    node_count: int,
    threshold: float,
    k: int,
) -> EdgeList:
    """Return each node's top `k` neighbors above `threshold`, with all weights equal to 1."""
    # A context adds at most 1, so the many nodes with too few contexts cannot reach the threshold.
    is_eligible = np.bincount(node, minlength=node_count) > threshold
    eligible, edges = np.flatnonzero(is_eligible).astype(np.int32), is_eligible[node]
    node = (np.cumsum(is_eligible, dtype=np.int32) - 1)[node[edges]]
    weights = np.ones(int(context.max(initial=0)) + 1), np.ones(len(eligible))
    value = None if value is None else value[edges]
    index = CooccurrenceIndex.from_edges(context[edges], node, value, *weights)
    top = index.find_top_neighbors(k, threshold=threshold)
    return EdgeList(eligible[top.node], eligible[top.neighbor], top.weight)


@compile_kernel(nogil=True, error_model="numpy")
def _find_top_neighbors(
    nodes: np.ndarray,
    by_node: tuple[np.ndarray, ...],
    by_context: tuple[np.ndarray, ...],
    context_weight: np.ndarray,
    node_weight: np.ndarray,
    minimum: float,
    totals: np.ndarray,
    visited: np.ndarray,
    top_nodes: np.ndarray,
    top_values: np.ndarray,
) -> None:
    """Keep each row of `top_nodes` and `top_values` as a heap, with its worst neighbor first."""
    node_indptr, contexts, own_values = by_node
    context_indptr, others, other_values = by_context
    k, has_values = top_nodes.shape[1], len(own_values) > 0
    for n in range(len(nodes)):
        node, count = nodes[n], np.uint32(0)
        for edge in range(node_indptr[node], node_indptr[node + 1]):
            context, own = contexts[edge], own_values[edge] if has_values else 0.0
            weight = context_weight[context]
            start, end = context_indptr[context], context_indptr[context + 1]
            for index in range(np.uint64(start), np.uint64(end)):
                other = np.uint32(others[index])
                visited[count] = other  # kept only if new: a branch here would be mispredicted
                count += np.uint32(totals[other] == 0)
                totals[other] += (
                    weight / (1 + abs(other_values[index] - own)) if has_values else weight
                )
        totals[node] = 0
        heap_nodes, heap_values, bound = top_nodes[n], top_values[n], minimum
        for other in visited[:count]:
            value, totals[other] = np.rint(totals[other] * node_weight[other]), 0
            if value < bound or (value == heap_values[0] and other > heap_nodes[0]):
                continue
            parent, child = 0, 1
            while child < k:
                if child + 1 < k:
                    left, right = heap_values[child], heap_values[child + 1]
                    is_later = heap_nodes[child + 1] > heap_nodes[child]
                    child += (right < left) | (right == left) & is_later
                worst = heap_values[child]
                if (value < worst) | (value == worst) & (other > heap_nodes[child]):
                    break
                heap_nodes[parent], heap_values[parent] = heap_nodes[child], worst
                parent, child = child, 2 * child + 1
            heap_nodes[parent], heap_values[parent] = other, value
            if heap_values[0] > bound:
                bound = heap_values[0]
