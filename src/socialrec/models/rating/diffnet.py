"""DiffNet."""

import torch
from pydantic import Field
from torch import Tensor, nn

from socialrec.core.dataset import Dataset
from socialrec.models.network import (
    OPTIMIZER_SEARCH_SPACE,
    NetworkConfig,
    TwoTowerModel,
    declare_neighbor_fanout,
    declare_rating_fanout,
    declare_width,
)
from socialrec.nn.aggregation import pool_neighbors
from socialrec.nn.attention import AttentionFunction
from socialrec.nn.embedding import FrozenEmbedding, SparseEmbedding
from socialrec.nn.graph import Graph, RatingGraph
from socialrec.nn.layers import initialize_glorot
from socialrec.nn.neighborhood import Neighborhood
from socialrec.nn.step_context import StepContext
from socialrec.nn.towers import TwoTowers


class DiffNetConfig(NetworkConfig):
    search_space = OPTIMIZER_SEARCH_SPACE | {"model.d": [16, 32, 64]}

    d: int = declare_width(32)
    layers: int = Field(2, ge=1, le=6, description="Hops along the trust graph")
    rated: int = declare_rating_fanout(25)
    related: int = declare_neighbor_fanout(20)


class DiffNet(TwoTowerModel):
    """The neural influence diffusion model (Wu et al., 2019), adapted to ratings.

    Each layer mixes a user's embedding with the mean of their trustees'. The result, plus the mean
    embedding of the user's items, is multiplied with the item's embedding.
    """

    config_class = DiffNetConfig

    def build_layers(self) -> None:
        config, dataset = self.config, self.dataset
        self.towers = TwoTowers(
            SparseEmbedding(dataset.user_count, config.d, config.init_scale),
            SparseEmbedding(dataset.item_count, config.d, config.init_scale),
            DiffusionEncoder(config, dataset, self.attend),
            SharedBiasEncoder(config.d),
        )
        self.apply(initialize_glorot)

    def apply_head(self, h: Tensor, z: Tensor, pair_ids: Tensor, step: StepContext) -> Tensor:
        return (h * z).sum(1)


class DiffusionEncoder(nn.Module):
    """h^K + the rated items' mean embedding, where h^(k+1) = ReLU(W_k [trustees' mean; h^k])."""

    def __init__(self, config: DiffNetConfig, dataset: Dataset, attend: AttentionFunction) -> None:
        super().__init__()
        self.config, self.attend, d = config, attend, config.d
        trust_edges = dataset.links.to_edge_list()
        self.trust_graph = Graph.from_edges(trust_edges, dataset.user_count, "follows")
        self.rating_graph = RatingGraph.from_raw_ratings(dataset, "user")
        self.layers = nn.ModuleList(nn.Linear(2 * d, d) for _ in range(config.layers))

    def forward(
        self,
        nodes: Tensor,
        own: FrozenEmbedding,
        other: FrozenEmbedding,
        step: StepContext,
        salt: int,
    ) -> Tensor:
        rated = step.sample_neighbors(self.rating_graph, nodes, self.config.rated)
        items, source = step.find_unique(rated.source // self.rating_graph.level_count, len(other))
        item_mean = pool_neighbors(self.attend, other(items), Neighborhood(rated.indptr, source))
        return self._apply_layers(nodes, own, step, len(self.layers)) + item_mean

    def _apply_layers(
        self, nodes: Tensor, embedding: FrozenEmbedding, step: StepContext, depth: int
    ) -> Tensor:
        if depth == 0:
            return embedding(nodes)
        graphs = [(self.trust_graph, self.config.related)]
        reached, node_indices, (trustees,) = step.sample_subgraph(nodes, len(embedding), graphs)
        h = self._apply_layers(reached, embedding, step, depth - 1)
        inputs = [pool_neighbors(self.attend, h, trustees), h.index_select(0, node_indices)]
        return self.layers[depth - 1](torch.cat(inputs, 1)).relu()


class SharedBiasEncoder(nn.Module):
    """Adds one vector to every item's embedding. Its product with a user's acts as a user bias."""

    stored_names = {"bias": "shared"}

    def __init__(self, d: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor([1.0, -1.0]).repeat(d)[:d] * d**-0.5)

    def forward(self, nodes: Tensor, own: FrozenEmbedding, *_: object, salt: int) -> Tensor:
        return own(nodes) + self.bias
