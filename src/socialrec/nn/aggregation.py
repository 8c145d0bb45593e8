"""Graph attention over a neighborhood, and over a node's ratings."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from socialrec.nn.attention import AttentionFunction
from socialrec.nn.embedding import FrozenEmbedding
from socialrec.nn.graph import RatingGraph
from socialrec.nn.layers import project_keys, project_rows
from socialrec.nn.neighborhood import NEGATIVE_SLOPE, Neighborhood
from socialrec.nn.pair_activation import activate_pairs
from socialrec.nn.step_context import StepContext

Pooling = Literal["attention", "mean", "max"]
LEVEL_INIT_SCALE = 0.1


def pool_neighbors(
    attend: AttentionFunction,
    rows: Tensor,
    neighborhood: Neighborhood,
    scores: Tensor | None = None,
) -> Tensor:
    """Return each center's mean of `rows`, weighted by the softmax of any `scores`, one a row."""
    key, weight = rows.detach(), rows.new_zeros(rows.shape[1])
    if scores is not None:
        # LeakyReLU(s) - LeakyReLU(-s) is a multiple of s, so the attention operation serves.
        key = pad(torch.stack([scores, -scores], 1), (0, len(weight) - 2))
        weight[0].fill_(1 / (1 + NEGATIVE_SLOPE))  # an assignment would copy from the host
        weight[1].fill_(-1 / (1 + NEGATIVE_SLOPE))
    query = rows.new_zeros(len(neighborhood.indptr) - 1, len(weight))
    return attend(query, key, rows, weight, neighborhood)


class GraphAttention(nn.Module):
    """sum_k beta_k m_k, with beta the softmax of w . LeakyReLU(W1 [c; m_k] + b1).

    W1 is kept as its two halves, so that it runs once for each node and not for each edge.
    """

    def __init__(self, d: int, attend: AttentionFunction, pooling: Pooling = "attention") -> None:
        super().__init__()
        self.attend, self.pooling = attend, pooling
        self.query, self.key = nn.Linear(d, d), nn.Linear(d, d, bias=False)
        self.score = nn.Parameter(torch.randn(d) * d**-0.5)

    def forward(
        self,
        centers: Tensor,
        rows: Tensor,
        neighborhood: Neighborhood,
        projection: Tensor | None = None,
    ) -> Tensor:
        """With `projection`, the scores are those of the messages `rows @ projection.T`."""
        if self.pooling == "mean":
            return pool_neighbors(self.attend, rows, neighborhood)
        query = project_rows(centers, self.query.weight, self.query.bias)
        key_weight = self.key.weight if projection is None else self.key.weight @ projection
        if self.pooling == "attention":
            return self.attend(query, *project_keys(rows, key_weight), self.score, neighborhood)
        scores = neighborhood.compute_scores(query, project_rows(rows, key_weight), self.score)
        max_weight = _compute_max_weight(scores, neighborhood)
        return pool_neighbors(self.attend, rows, neighborhood) * max_weight[:, None]


def _compute_max_weight(scores: Tensor, neighborhood: Neighborhood) -> Tensor:
    """Return each center's largest softmax weight, as a multiple of the uniform one (Eq. 20)."""
    _, total = neighborhood.exponentiate_scores(scores)
    mask = neighborhood.mask.to(total.dtype)
    return torch.zeros_like(total).index_add(0, neighborhood.center, mask) / total


class AttentionAggregator(GraphAttention):
    """Attention, then a dense layer."""

    def __init__(
        self,
        d: int,
        attend: AttentionFunction,
        pooling: Pooling = "attention",
        activation: Callable[[Tensor], Tensor] = torch.relu_,
    ) -> None:
        super().__init__(d, attend, pooling)
        self.out, self.activation = nn.Linear(d, d), activation

    def forward(
        self,
        centers: Tensor,
        rows: Tensor,
        neighborhood: Neighborhood,
        projection: Tensor | None = None,
    ) -> Tensor:
        """The messages are `rows`, or `rows @ projection.T` without that product being formed."""
        weight = self.out.weight if projection is None else self.out.weight @ projection
        pooled = super().forward(centers, rows, neighborhood, projection)
        return self.activation(project_rows(pooled, weight, self.out.bias))


class RatingMessageEncoder(nn.Module):
    """The two layers of the messages MLP[neighbor; level] of a node's ratings.

    A message depends on (neighbor, level) alone, so each distinct one is computed once.
    """

    stored_names = {
        "level_embedding": "level",
        "neighbor_layer": "from_neighbour",
        "level_layer": "from_level",
        "output_layer": "last",
        "aggregator": "aggregate",
    }

    def __init__(self, graph: RatingGraph, fanout: int, d: int) -> None:
        super().__init__()
        self.graph, self.fanout = graph, fanout
        self.level_embedding = nn.Parameter(torch.randn(graph.level_count, d) * LEVEL_INIT_SCALE)
        self.neighbor_layer, self.level_layer = nn.Linear(d, d, bias=False), nn.Linear(d, d)
        self.output_layer = nn.Linear(d, d, bias=False)

    def compute_hidden(
        self, nodes: Tensor, other: FrozenEmbedding, step: StepContext, negative_slope: float
    ) -> tuple[Tensor, Neighborhood]:
        """Return the first layer after a LeakyReLU, and which of its rows each node receives."""
        level_count = self.graph.level_count
        sample = step.sample_neighbors(self.graph, nodes, self.fanout)
        labels, source = step.find_unique(sample.source, len(other) * level_count)
        neighbors, neighbor_indices = step.find_unique(labels // level_count, len(other))
        hidden = activate_pairs(
            project_rows(other(neighbors), self.neighbor_layer.weight),
            neighbor_indices,
            self.level_layer(self.level_embedding),
            labels % level_count,
            negative_slope,
            has_fixed_shapes=step.has_fixed_shapes,
        )
        return hidden, Neighborhood(sample.indptr, source)


class RatingAggregator(RatingMessageEncoder):
    """Attention over the messages of a node's ratings."""

    def __init__(
        self,
        graph: RatingGraph,
        fanout: int,
        d: int,
        attend: AttentionFunction,
        pooling: Pooling = "attention",
    ) -> None:
        super().__init__(graph, fanout, d)
        self.aggregator = AttentionAggregator(d, attend, pooling)

    def forward(
        self, nodes: Tensor, centers: Tensor, other: FrozenEmbedding, step: StepContext
    ) -> Tensor:
        hidden, neighborhood = self.compute_hidden(nodes, other, step, NEGATIVE_SLOPE)
        return self.aggregator(centers, hidden, neighborhood, self.output_layer.weight)
