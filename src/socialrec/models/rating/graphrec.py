"""GraphRec."""

from functools import partial

import torch
from torch import Tensor, nn

from socialrec.core.dataset import Dataset
from socialrec.models.network import (
    NetworkConfig,
    TwoTowerModel,
    declare_dropout,
    declare_neighbor_fanout,
    declare_rating_fanout,
)
from socialrec.nn.aggregation import GraphAttention, RatingMessageEncoder
from socialrec.nn.attention import AttentionFunction
from socialrec.nn.dropout_mlp import DropoutMLP
from socialrec.nn.embedding import FrozenEmbedding, SparseEmbedding
from socialrec.nn.graph import Graph, RatingGraph
from socialrec.nn.layers import initialize_glorot, project_rows
from socialrec.nn.step_context import StepContext
from socialrec.nn.towers import TwoTowers

LAST_HIDDEN_WIDTH = 16


class GraphRecConfig(NetworkConfig):
    dropout: float = declare_dropout(0.2)
    rated: int = declare_rating_fanout(30)
    related: int = declare_neighbor_fanout(30)


class GraphRec(TwoTowerModel):
    """Graph neural networks for social recommendation (Fan et al., 2019).

    Users and items are encoded by attention over their ratings, and users also by attention over
    their trustees. An MLP with batch normalization scores the two encodings.
    """

    config_class = GraphRecConfig
    stored_names = {"user_mlp": "of_user", "item_mlp": "of_item"}

    def build_layers(self) -> None:
        config, dataset, d = self.config, self.dataset, self.config.d
        by_item = RatingGraph.from_raw_ratings(dataset, "item")
        user_encoder = SocialEncoder(config, dataset, self.attend)
        item_encoder = OpinionEncoder(config, by_item, self.attend)
        self.towers = TwoTowers(
            SparseEmbedding(dataset.user_count, d, config.init_scale),
            SparseEmbedding(dataset.item_count, d, config.init_scale),
            user_encoder,
            item_encoder,
        )
        create_mlp = partial(DropoutMLP, dropout=config.dropout, use_batch_norm=True)
        self.user_mlp = create_mlp(d, d, d, name="user")
        self.item_mlp = create_mlp(d, d, d, name="item")
        self.head = create_mlp(2 * d, d, LAST_HIDDEN_WIDTH, 1, name="head")
        self.apply(initialize_glorot)

    def apply_head(self, h: Tensor, z: Tensor, pair_ids: Tensor, step: StepContext) -> Tensor:
        inputs = [self.user_mlp(h, pair_ids, step), self.item_mlp(z, pair_ids, step)]
        return self.head(torch.cat(inputs, 1), pair_ids, step).squeeze(1)


class OpinionEncoder(RatingMessageEncoder):
    """ReLU(Linear [the node's embedding; attention over the messages of its ratings])."""

    stored_names = RatingMessageEncoder.stored_names | {"combine": "join"}

    def __init__(
        self, config: GraphRecConfig, graph: RatingGraph, attend: AttentionFunction
    ) -> None:
        super().__init__(graph, config.rated, config.d)
        self.attention = GraphAttention(config.d, attend)
        self.combine = nn.Linear(2 * config.d, config.d)

    def forward(
        self,
        nodes: Tensor,
        own: FrozenEmbedding,
        other: FrozenEmbedding,
        step: StepContext,
        salt: int,
    ) -> Tensor:
        centers = own(nodes)
        hidden, neighborhood = self.compute_hidden(nodes, other, step, negative_slope=0)
        messages = project_rows(hidden, self.output_layer.weight).relu()
        pooled = self.attention(centers, messages, neighborhood)
        return self.combine(torch.cat([centers, pooled], 1)).relu()


class SocialEncoder(nn.Module):
    """ReLU(Linear [the user's opinion encoding; attention over the trustees' embeddings])."""

    stored_names = {"opinion_encoder": "opinions", "combine": "join"}

    def __init__(self, config: GraphRecConfig, dataset: Dataset, attend: AttentionFunction) -> None:
        super().__init__()
        by_user = RatingGraph.from_raw_ratings(dataset, "user")
        self.opinion_encoder, self.fanout = OpinionEncoder(config, by_user, attend), config.related
        self.graph = Graph.from_edges(dataset.links.to_edge_list(), dataset.user_count, "follows")
        self.attention = GraphAttention(config.d, attend)
        self.combine = nn.Linear(2 * config.d, config.d)

    def forward(
        self,
        nodes: Tensor,
        own: FrozenEmbedding,
        other: FrozenEmbedding,
        step: StepContext,
        salt: int,
    ) -> Tensor:
        graphs = [(self.graph, self.fanout)]
        reached, node_indices, (trustees,) = step.sample_subgraph(nodes, len(own), graphs)
        rows = own(reached)
        pooled = self.attention(rows.index_select(0, node_indices), rows, trustees)
        opinions = self.opinion_encoder(nodes, own, other, step, salt)
        return self.combine(torch.cat([opinions, pooled], 1)).relu()
