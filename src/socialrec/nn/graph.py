"""Graphs that move with a model from device to device."""

from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from socialrec.core.dataset import Dataset
from socialrec.core.sparse import Adjacency, EdgeList


class Graph(nn.Module):
    """An adjacency list to sample from.

    `name` seeds its samples, which keeps them independent of other graphs'. A saved model's
    predictions can depend on it, so it must not change.
    """

    indptr: Tensor
    neighbor: Tensor

    def __init__(self, indptr: np.ndarray, neighbor: np.ndarray, name: str) -> None:
        super().__init__()
        self.node_count, self.degree = len(indptr) - 1, np.diff(indptr)
        self.salt = int.from_bytes(name.encode()[:7])
        self.slot_layouts: dict[tuple[int, torch.device], tuple[Tensor, int]] = {}
        self.register_buffer("indptr", torch.from_numpy(indptr), persistent=False)
        self.register_buffer("neighbor", torch.from_numpy(neighbor), persistent=False)

    @classmethod
    def from_edges(
        cls, edges: EdgeList, node_count: int, name: str, *, self_loops: bool = False
    ) -> Self:
        loops = np.arange(node_count if self_loops else 0, dtype=np.int32)
        node, neighbor = np.append(loops, edges.node), np.append(loops, edges.neighbor)
        adjacency = Adjacency.from_edges(node, neighbor, node_count)
        return cls(adjacency.indptr, adjacency.neighbor, name)

    @classmethod
    def from_undirected_edges(cls, edges: EdgeList, node_count: int, name: str) -> Self:
        first, second = edges.node.astype(np.int64), edges.neighbor.astype(np.int64)
        keys = np.union1d(first * node_count + second, second * node_count + first)
        node, neighbor = np.divmod(keys, node_count)
        adjacency = Adjacency.from_edges(node, neighbor.astype(np.int32), node_count)
        return cls(adjacency.indptr, adjacency.neighbor, name)


class RatingGraph(Graph):
    """The ratings by user or by item. An edge's label is `neighbor * level_count + level`."""

    edge_by_row: Tensor

    def __init__(
        self, adjacency: Adjacency, level: np.ndarray, level_count: int, name: str
    ) -> None:
        label = adjacency.neighbor * np.int32(level_count) + level[adjacency.row].astype(np.int32)
        super().__init__(adjacency.indptr, label, name)
        self.level_count = level_count
        edge_by_row = np.empty(len(label), np.int32)
        edge_by_row[adjacency.row] = np.arange(len(label), dtype=np.int32)
        self.register_buffer("edge_by_row", torch.from_numpy(edge_by_row), persistent=False)

    @classmethod
    def from_raw_ratings(cls, dataset: Dataset, side: Literal["user", "item"]) -> Self:
        """With each rating's own level of the scale."""
        adjacency = dataset.by_user if side == "user" else dataset.by_item
        return cls(adjacency, dataset.level_indices, len(dataset.scale.levels), side)
