"""SR-BS. docs/sr-bs.md maps its equations."""

import dataclasses
from typing import ClassVar, Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from socialrec.core.config import DatasetSizes, compute_batch_size
from socialrec.core.dataset import Dataset
from socialrec.core.sections import TrainConfig
from socialrec.core.sparse import Adjacency, EdgeList
from socialrec.features.graphs import get_co_follow_graph, get_item_similarity_graph
from socialrec.features.offsets import get_offsets
from socialrec.models.network import (
    NetworkConfig,
    TwoTowerModel,
    declare_dropout,
    declare_neighbor_fanout,
    declare_rating_fanout,
    declare_width,
)
from socialrec.models.torch_model import PAIRS_PER_BATCH, TrainableModule
from socialrec.nn.aggregation import AttentionAggregator, Pooling, RatingAggregator
from socialrec.nn.embedding import SparseEmbedding
from socialrec.nn.graph import Graph, RatingGraph
from socialrec.nn.layers import build_mlp, initialize_glorot
from socialrec.nn.meta_paths import MetaPathEncoder, Relation
from socialrec.nn.step_context import StepContext
from socialrec.nn.towers import TwoTowers
from socialrec.training.trainer import Objective

MAX_BATCH_SIZE = 2**18
"""A step reaches much of the graph whatever its batch, so the batch must grow with the data."""
HEAD_PAIRS_PER_BATCH = PAIRS_PER_BATCH | {"cuda": 1 << 20}
"""Only the head runs for these pairs, so a GPU needs many more to stay busy."""


class MetaPathConfig(NetworkConfig):
    """The settings that S4Rec shares."""

    d: int = declare_width(80, minimum=1)
    dropout: float = declare_dropout(0.5)
    rated: int = declare_rating_fanout(25)
    related: int = declare_neighbor_fanout(20)

    def get_default_batch_size(self, sizes: DatasetSizes) -> int:
        return compute_batch_size(sizes.interaction_count, MAX_BATCH_SIZE)

    def estimate_activation_rows(self, sizes: DatasetSizes, batch_size: float) -> float:
        """The sampled nodes grow with the batch until they saturate at the whole graph."""
        sampled = 2.5 * self.rated * self.related * batch_size
        whole_graph = 12 * (sizes.user_count + sizes.item_count)
        return 30 * batch_size + 1 / (1 / sampled + 1 / whole_graph)


class SRBSConfig(MetaPathConfig):
    objectives = "rating", "ranking"

    self_loops: bool = Field(True, description="A node counts among its own neighbors")
    paths: str = Field("12345678", description="Meta-paths in use, as in the paper's Table 1")
    ablation: Literal["none", "ud", "id", "uid", "nd"] = Field(
        "none", description="One of the paper's [ablations](sr-bs.md#ablations)"
    )
    pooling: Pooling = Field("attention", description="How a neighborhood is aggregated")

    @model_validator(mode="after")
    def check_paths(self) -> Self:
        paths = set(self.paths)
        if not (paths <= set("12345678") and paths & set("12345") and paths & set("678")):
            raise ValueError(
                "model.paths must be digits: at least one of the user paths 12345 and one of the "
                f"item paths 678, not {self.paths!r}"
            )
        return self


class MetaPathModel(TrainableModule):
    """SR-BS's two towers, which it has for either objective."""

    def build_towers(self) -> TwoTowers:
        dataset, d = self.dataset, self.config.d
        user_count, item_count = dataset.user_count, dataset.item_count
        trust_graph = dataset.links.to_edge_list()
        return TwoTowers(
            SparseEmbedding(user_count, d, self.config.init_scale),
            SparseEmbedding(item_count, d, self.config.init_scale),
            self._build_encoder(
                self._build_rating_paths(dataset.by_user, "ud", "1", "45"),
                self._build_relation(trust_graph, user_count, "follows", "24"),
                self._build_relation(get_co_follow_graph(dataset), user_count, "co_followed", "35"),
            ),
            self._build_encoder(
                self._build_rating_paths(dataset.by_item, "id", "6", "8"),
                self._build_relation(
                    get_item_similarity_graph(dataset), item_count, "similar", "78"
                ),
            ),
        )

    def get_edge_levels(self, name: str, use_raw_ratings: bool) -> tuple[np.ndarray, int]:
        """Return the level of each rating on the side `ud` or `id`, and the number of levels."""
        dataset = self.dataset.rated
        if use_raw_ratings:
            return dataset.level_indices, len(dataset.scale.levels)
        if self.config.ablation == name:
            return np.zeros(len(dataset.interactions), np.int8), 1
        offsets = get_offsets(dataset)
        offset = offsets.user_offset if name == "ud" else offsets.item_offset
        return offset, dataset.scale.offset_count

    def _uses_any(self, paths: str) -> bool:
        return any(path in self.config.paths for path in paths)

    def _build_encoder(
        self,
        rating_paths: tuple[RatingAggregator | None, RatingAggregator | None],
        *relations: Relation,
    ) -> MetaPathEncoder:
        used = [relation for relation in relations if relation.node_path or relation.rating_path]
        return MetaPathEncoder(*rating_paths, used, self.config.d, self.config.dropout)

    def _build_relation(self, edges: EdgeList, node_count: int, name: str, paths: str) -> Relation:
        """`paths` numbers the path over the neighbors, and then the one over their ratings."""
        config = self.config
        graph = Graph.from_edges(edges, node_count, name, self_loops=config.self_loops)
        node_path, rating_path = (
            AttentionAggregator(config.d, self.attend, config.pooling)
            if self._uses_any(p)
            else None
            for p in paths
        )
        return Relation(graph, config.related, node_path, rating_path)

    def _build_rating_paths(
        self,
        adjacency: Adjacency,
        name: str,
        own_path: str,
        neighbor_paths: str,
    ) -> tuple[RatingAggregator | None, RatingAggregator | None]:
        """`name` seeds this side's samples, and is the ablation that removes its offsets."""
        config = self.config

        def build_aggregator(use_raw_ratings: bool) -> RatingAggregator:
            graph = RatingGraph(adjacency, *self.get_edge_levels(name, use_raw_ratings), name)
            return RatingAggregator(graph, config.rated, config.d, self.attend, config.pooling)

        own = (
            build_aggregator(config.ablation in ("uid", "nd")) if self._uses_any(own_path) else None
        )
        if not self._uses_any(neighbor_paths):
            return own, None
        if own and config.ablation != "uid":
            return own, own
        return own, build_aggregator(config.ablation == "nd")


class SRBS(MetaPathModel, TwoTowerModel):
    """Graph attention over eight meta-paths, with each rating given as an offset from an average.

    A user is encoded from their ratings, and from the users whom they follow or who share their
    followers, with those users' ratings. An item is encoded from its ratings, and from similar
    items with their ratings. An MLP scores the two encodings.
    """

    config_class: ClassVar[type[MetaPathConfig]] = SRBSConfig

    def __init__(self, config: MetaPathConfig, dataset: Dataset, train_config: TrainConfig) -> None:
        super().__init__(config, dataset.rated, train_config)

    def build_layers(self) -> None:
        d, self.towers = self.config.d, self.build_towers()
        self.head = build_mlp(3 * d, d, d, 1)
        self.apply(initialize_glorot)

    def create_objective(self) -> Objective:
        return dataclasses.replace(super().create_objective(), partitions_nodes=True)

    def apply_head(self, h: Tensor, z: Tensor, pair_ids: Tensor, step: StepContext) -> Tensor:
        """Eq. 13 to 15."""
        return self.head(torch.cat([h, z, h * z], 1)).squeeze(1)

    def score_matrix(self, user: Tensor, item: Tensor) -> Tensor:
        """For one user the head's first layer is linear in z, which halves the work for a pair."""
        h, z = self.towers(user, item, StepContext())
        first_layer, other_layers = cast(nn.Linear, self.head[0]), self.head[1:]
        h_weight, z_weight, product_weight = first_layer.weight.T.chunk(3)
        rows, pair_count = [], HEAD_PAIRS_PER_BATCH[self.device.type]
        for users in h.split(max(pair_count // max(len(z), 1), 1)):
            bias = (users @ h_weight + first_layer.bias)[:, None]
            weight = z_weight + users[:, :, None] * product_weight
            blocks = (items.expand(len(users), -1, -1) for items in z.split(pair_count))
            rows.append(torch.cat([other_layers(bias.baddbmm(b, weight)) for b in blocks], 1))
        return torch.cat(rows).squeeze(2)
