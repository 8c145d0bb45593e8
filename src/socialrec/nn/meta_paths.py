"""The meta-paths of one side of SR-BS, and the MLP that combines them."""

from collections.abc import Iterable
from enum import Flag, auto
from typing import cast

import torch
from torch import Tensor, nn

from socialrec.nn.aggregation import AttentionAggregator, RatingAggregator
from socialrec.nn.embedding import FrozenEmbedding
from socialrec.nn.graph import Graph
from socialrec.nn.layers import project_rows
from socialrec.nn.neighborhood import NEGATIVE_SLOPE
from socialrec.nn.step_context import StepContext


class PathKind(Flag):
    """What a path aggregates. Paths of different kinds share no computation."""

    NODES = auto()
    RATINGS = auto()
    ALL = NODES | RATINGS


class Relation(nn.Module):
    """A graph within one side, with a path over its neighbors and one over their ratings."""

    stored_names = {"node_path": "to_nodes", "rating_path": "to_ratings"}

    def __init__(
        self,
        graph: Graph,
        fanout: int,
        node_path: AttentionAggregator | None,
        rating_path: AttentionAggregator | None,
    ) -> None:
        super().__init__()
        self.graph, self.fanout = graph, fanout
        self.node_path, self.rating_path = node_path, rating_path


class MetaPathEncoder(nn.Module):
    """Embeds nodes by up to one path over their own ratings and two for each relation.

    Args:
        own_ratings: Aggregates a node's own ratings. None disables that path.
        neighbor_ratings: Aggregates each related node's ratings. It is the same module, except in
            an ablation.
    """

    stored_names = {"own_ratings": "own_hop", "neighbor_ratings": "second_hop"}

    def __init__(
        self,
        own_ratings: RatingAggregator | None,
        neighbor_ratings: RatingAggregator | None,
        relations: list[Relation],
        d: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.is_shared = own_ratings is neighbor_ratings
        self.own_ratings = None if self.is_shared else own_ratings
        self.neighbor_ratings = neighbor_ratings
        self.relations, self.dropout = nn.ModuleList(relations), dropout
        paths = [own_ratings, *(path for r in relations for path in (r.node_path, r.rating_path))]
        self.paths = [path for path in paths if path is not None]
        self.combine = nn.Sequential(
            nn.Linear(d * len(self.paths), d), nn.LeakyReLU(NEGATIVE_SLOPE), nn.Linear(d, d)
        )

    def forward(
        self,
        nodes: Tensor,
        own: FrozenEmbedding,
        other: FrozenEmbedding,
        step: StepContext,
        salt: int,
    ) -> Tensor:
        return self.activate(self.sum_paths(nodes, own, other, step, salt))

    def sum_paths(
        self,
        nodes: Tensor,
        own: FrozenEmbedding,
        other: FrozenEmbedding,
        step: StepContext,
        salt: int,
        kinds: PathKind = PathKind.ALL,
    ) -> Tensor:
        """Return the terms that `kinds` add to the first layer. The bias counts as `RATINGS`."""
        relations = cast(Iterable[Relation], self.relations)
        graphs = [(relation.graph, relation.fanout) for relation in relations]
        reached, node_indices, neighborhoods = step.sample_subgraph(nodes, len(own), graphs)
        rows = own(reached)
        centers = rows.index_select(0, node_indices)
        uses_ratings, uses_nodes = PathKind.RATINGS in kinds, PathKind.NODES in kinds
        outputs: dict[nn.Module, Tensor] = {}
        if uses_ratings and self.own_ratings:
            outputs[self.own_ratings] = self.own_ratings(nodes, centers, other, step)
        if uses_ratings and self.neighbor_ratings:
            rating_summaries = self.neighbor_ratings(reached, rows, other, step)
            if self.is_shared:
                outputs[self.neighbor_ratings] = rating_summaries.index_select(0, node_indices)
        for relation, neighborhood in zip(relations, neighborhoods, strict=True):
            if uses_nodes and (path := relation.node_path):
                outputs[path] = path(centers, rows, neighborhood)
            if uses_ratings and (path := relation.rating_path):
                outputs[path] = path(centers, rating_summaries, neighborhood)
        columns = [outputs[p] if p in outputs else torch.zeros_like(centers) for p in self.paths]
        inputs = step.apply_dropout(torch.cat(columns, 1), self.dropout, nodes, salt)
        layer = cast(nn.Linear, self.combine[0])
        return project_rows(inputs, layer.weight, layer.bias if uses_ratings else None)

    def activate(self, path_sum: Tensor) -> Tensor:
        """Apply the rest of the MLP."""
        _, activation, layer = self.combine
        return project_rows(activation(path_sum), *layer.parameters())
