"""GDSRec."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from socialrec.core.dataset import Dataset, cache_feature
from socialrec.core.sparse import Adjacency
from socialrec.features.agreement import compute_agreement
from socialrec.features.offsets import get_offsets
from socialrec.models.network import (
    OPTIMIZER_SEARCH_SPACE,
    NetworkConfig,
    TwoTowerModel,
    declare_rating_fanout,
    declare_width,
)
from socialrec.models.torch_model import Batch
from socialrec.nn.aggregation import AttentionAggregator, RatingMessageEncoder
from socialrec.nn.attention import AttentionFunction
from socialrec.nn.embedding import FrozenEmbedding, SparseEmbedding
from socialrec.nn.graph import Graph, RatingGraph
from socialrec.nn.layers import build_mlp, initialize_glorot
from socialrec.nn.step_context import StepContext
from socialrec.nn.towers import TwoTowers


class GDSRecConfig(NetworkConfig):
    search_space = OPTIMIZER_SEARCH_SPACE | {"model.d": [16, 32, 64]}

    d: int = declare_width(32)
    rated: int = declare_rating_fanout(25)
    related: int = Field(10, ge=1, le=100, description="Trustees sampled for each user")
    tolerance: float = Field(
        0.0, ge=0, description="Stars by which two ratings may differ and still agree"
    )


class GDSRec(TwoTowerModel):
    """Graph-based decentralized collaborative filtering (Chen et al., 2022).

    The baseline is the mean of the user's and the item's average rating. The network predicts the
    residual, once for the user and once for each trustee, whose weight grows with their agreement.
    """

    config_class = GDSRecConfig
    stored_names = {"user_layer": "from_user", "item_layer": "from_item"}
    user_mean: Tensor
    item_mean: Tensor
    training_baseline: Tensor
    """For each training row, computed without that row, whose rating would otherwise leak."""

    def build_layers(self) -> None:
        config, dataset, d = self.config, self.dataset, self.config.d
        self._register_baselines()
        offset, offset_count = get_offsets(dataset).item_offset, dataset.scale.offset_count
        by_item = RatingGraph(dataset.by_item, offset, offset_count, "item")
        self.towers = TwoTowers(
            SparseEmbedding(dataset.user_count, d, config.init_scale),
            SparseEmbedding(dataset.item_count, d, config.init_scale),
            EgoNetworkEncoder(config, dataset, self.attend),
            OffsetEncoder(config, by_item, self.attend),
        )
        self.user_layer, self.item_layer = nn.Linear(d, d, bias=False), nn.Linear(d, d)
        self.head = build_mlp(d, d, 1, activation=nn.Tanh)
        self.apply(initialize_glorot)

    def get_batch(self, rows: Tensor) -> Batch:
        """Return the rows with their residuals as ratings."""
        batch = super().get_batch(rows)
        return batch._replace(rating=batch.rating - self.training_baseline[rows])

    def score_pairs(self, user: Tensor, item: Tensor) -> Tensor:
        return (self.user_mean[user] + self.item_mean[item]) / 2 + super().score_pairs(user, item)

    def apply_head(self, h: Tensor, z: Tensor, pair_ids: Tensor, step: StepContext) -> Tensor:
        encodings, weights = h[..., :-1], h[..., -1]
        residuals = self.head((self.user_layer(encodings) + self.item_layer(z)[:, None]).tanh())
        return (residuals.squeeze(2) * weights).sum(1) / 2

    def _register_baselines(self) -> None:
        dataset, ratings = self.dataset, self.dataset.normalized_ratings
        baseline = np.zeros(len(ratings))
        for name, node, node_count in (
            ("user_mean", dataset.interactions.user, dataset.user_count),
            ("item_mean", dataset.interactions.item, dataset.item_count),
        ):
            total, count = (np.bincount(node, w, node_count) for w in (ratings, None))
            self.register_buffer(name, self.to_tensor(total / count.clip(1)), persistent=False)
            baseline += (total[node] - ratings) / (count[node] - 1).clip(1) / 2
        self.register_buffer("training_baseline", self.to_tensor(baseline), persistent=False)


class OffsetEncoder(RatingMessageEncoder):
    """Attention over the offsets of a node's ratings, with tanh where SR-BS has rectifiers."""

    def __init__(self, config: GDSRecConfig, graph: RatingGraph, attend: AttentionFunction) -> None:
        super().__init__(graph, config.rated, config.d)
        self.aggregator = AttentionAggregator(config.d, attend, activation=torch.tanh)

    def forward(
        self,
        nodes: Tensor,
        own: FrozenEmbedding,
        other: FrozenEmbedding,
        step: StepContext,
        salt: int,
    ) -> Tensor:
        hidden, neighborhood = self.compute_hidden(nodes, other, step, negative_slope=1)
        return self.aggregator(own(nodes), hidden.tanh(), neighborhood, self.output_layer.weight)


class EgoNetworkEncoder(nn.Module):
    """Encodes each user and then their trustees, as users x (1 + related) x (d + 1).

    The last column is a weight: 1 for the user, and a trustee's share of the links' strength.
    """

    stored_names = {"user_encoder": "oneself", "trustee_encoder": "friends"}
    trustee: Tensor
    strength: Tensor

    def __init__(self, config: GDSRecConfig, dataset: Dataset, attend: AttentionFunction) -> None:
        super().__init__()
        offset, links = get_offsets(dataset).user_offset, dataset.links
        by_user = RatingGraph(dataset.by_user, offset, dataset.scale.offset_count, "user")
        self.user_encoder = OffsetEncoder(config, by_user, attend)
        self.trustee_encoder = OffsetEncoder(config, by_user, attend)
        # An edge leads to its row of `links`, which indexes `trustee` and `strength`.
        by_truster = Adjacency.from_edges(links.truster, links.trustee, dataset.user_count)
        self.graph, self.fanout = (
            Graph(by_truster.indptr, by_truster.row, "follows"),
            config.related,
        )
        strength = get_link_strengths(dataset, config.tolerance).strength
        self.register_buffer("trustee", torch.tensor(links.trustee).long(), persistent=False)
        self.register_buffer("strength", torch.tensor(strength), persistent=False)

    def forward(
        self,
        nodes: Tensor,
        own: FrozenEmbedding,
        other: FrozenEmbedding,
        step: StepContext,
        salt: int,
    ) -> Tensor:
        links = step.force_sampling().sample_neighbors(self.graph, nodes, self.fanout)
        trustees, inverse = step.find_unique(links.gather_rows(self.trustee), len(own))
        center, strength = links.center, links.gather_rows(self.strength) * links.mask
        total = strength.new_zeros(len(nodes)).index_add_(0, center, strength).clamp(min=1)
        trustee_rows = self.trustee_encoder(trustees, own, other, step, salt).index_select(
            0, inverse
        )
        user_rows = self.user_encoder(nodes, own, other, step, salt)
        out = user_rows.new_zeros(len(nodes), 1 + self.fanout, user_rows.shape[1] + 1)
        out[:, 0] = nn.functional.pad(user_rows, (0, 1), value=1)
        slot = torch.arange(len(center), device=center.device) - links.indptr[center] + 1
        out[center, slot] = torch.column_stack([trustee_rows, strength / total[center]])
        return out


class LinkStrengths(NamedTuple):
    strength: np.ndarray


def get_link_strengths(dataset: Dataset, tolerance: float) -> LinkStrengths:
    """Return, for each link, 1 plus the number of items that its users rated within `tolerance`."""

    @cache_feature(f"link_strengths_{tolerance}", LinkStrengths)
    def get_feature(dataset: Dataset) -> LinkStrengths:
        agreement = compute_agreement(dataset, dataset.normalized_ratings, tolerance)
        return LinkStrengths((1 + agreement.match_count).astype(np.float32))

    return get_feature(dataset)
