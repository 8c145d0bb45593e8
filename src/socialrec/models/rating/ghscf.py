"""GHSCF. docs/models.md lists its equations, which are reconstructed from the paper's prose."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from socialrec.core.config import DatasetSizes
from socialrec.core.dataset import UNKNOWN
from socialrec.core.protocols import FitContext, FitResult
from socialrec.models.network import NetworkConfig, declare_dropout
from socialrec.models.rating.neumf import pretrain_item_vectors
from socialrec.models.torch_model import TorchModel
from socialrec.nn.dropout_mlp import DropoutMLP
from socialrec.nn.embedding import SparseEmbedding
from socialrec.nn.graph import Graph
from socialrec.nn.layers import initialize_glorot, project_rows
from socialrec.nn.neighborhood import NEGATIVE_SLOPE, Neighborhood
from socialrec.nn.relevant_items import RelevantItemSearch
from socialrec.nn.sampling.numba_backend import EMPTY
from socialrec.nn.sequence import AttentiveLSTM
from socialrec.nn.step_context import StepContext

ROWS_PER_LAYER, ROWS_PER_TREE_NODE = 100, 8
"""The activations of one pair, in vectors of width `d`."""


class GHSCFConfig(NetworkConfig):
    dropout: float = declare_dropout(0.2)
    layers: int = Field(4, ge=1, le=6, description="Hops along the trust graph")
    related: int = Field(4, ge=1, le=100, description="Trustees sampled at the first hop")
    further: int = Field(2, ge=1, le=100, description="Trustees sampled at each later hop")
    strength: Literal["items", "users", "uniform"] = Field(
        "items",
        description="A link's attention compares relevant `items` or the `users`, or is `uniform`",
    )
    sequence: Literal["lstm", "mean"] = Field(
        "lstm", description="The layers' outputs are combined by an `lstm`, or by their `mean`"
    )

    @property
    def fanouts(self) -> list[int]:
        return [self.related] + [self.further] * (self.layers - 1)

    def estimate_activation_rows(self, sizes: DatasetSizes, batch_size: float) -> float:
        node_count = np.cumprod(np.minimum(self.fanouts, sizes.link_count / sizes.user_count)).sum()
        return (ROWS_PER_LAYER * self.layers + ROWS_PER_TREE_NODE * node_count) * batch_size


class TrustTrees(NamedTuple):
    """One sampled tree of trustees for each pair. The nodes are in order of depth, roots first."""

    user: Tensor
    pair_index: Tensor
    is_padding: Tensor
    indptr: Tensor
    """Of each node's children, counted from the first node of depth 1."""
    depth_ends: list[int]
    """For each depth, the index after its last node."""

    def get_children(self, depth: int) -> Neighborhood:
        """Return the children of all nodes above `depth`, as node indices."""
        start, end = self.depth_ends[0], self.depth_ends[depth]
        children = torch.arange(start, end, device=self.user.device)
        children.masked_fill_(self.is_padding[start:end], EMPTY)
        return Neighborhood(self.indptr[: self.depth_ends[depth - 1] + 1], children)


class GHSCF(TorchModel):
    """Collaborative filtering over high-order social relations (GHSCF, 2021).

    User embeddings propagate over several hops of the trust graph. A link's attention compares the
    two users' rated items that are most similar to the target item. An MLP joins each layer's
    output with the user and the item, and a BiLSTM with attention combines the layers.
    """

    config_class = GHSCFConfig
    stored_names = {
        "user_embedding": "p",
        "item_embedding": "q",
        "relevant_items": "relevant",
        "score_weight": "strength",
        "layer_weights": "propagate",
        "interaction_mlp": "interact",
        "sequence_encoder": "sequence",
    }

    def build_layers(self) -> None:
        config, dataset, d = self.config, self.dataset, self.config.d
        self.user_embedding = SparseEmbedding(dataset.user_count, d, config.init_scale)
        self.item_embedding = SparseEmbedding(dataset.item_count, d, config.init_scale)
        self.graph = Graph.from_edges(dataset.links.to_edge_list(), dataset.user_count, "follows")
        self.relevant_items = RelevantItemSearch(dataset) if config.strength == "items" else None
        self.query, self.key = nn.Linear(d, d), nn.Linear(d, d, bias=False)
        self.score_weight = nn.Parameter(torch.randn(d) * d**-0.5)
        self.layer_weights = nn.Parameter(torch.randn(config.layers, d, d) * d**-0.5)
        self.interaction_mlp = DropoutMLP(3 * d, d, d, d, dropout=config.dropout, name="meet")
        self.sequence_encoder = AttentiveLSTM(d, self.attend) if config.sequence == "lstm" else None
        input_width = 2 * d if self.sequence_encoder else d
        self.head = DropoutMLP(input_width, d, d, d, 1, dropout=config.dropout, name="head")
        self.apply(initialize_glorot)

    def run_training(self, context: FitContext) -> FitResult:
        if self.relevant_items:
            pretrain_item_vectors(self.relevant_items.vectors, self, context)
        return super().run_training(context)

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        layer_count, pair_ids = self.config.layers, self.compute_pair_ids(user, item)
        preferences = self._propagate_preferences(user, item, step.force_sampling())
        p = self.user_embedding(user)[:, None].expand_as(preferences)
        q = self.item_embedding(item)[:, None].expand_as(preferences)
        ids = pair_ids[:, None] * layer_count + torch.arange(layer_count, device=user.device)
        inputs = torch.cat([p, preferences, q], 2).flatten(0, 1)
        sequences = self.interaction_mlp(inputs, ids.flatten(), step).relu().view_as(preferences)
        pooled = self.sequence_encoder(sequences) if self.sequence_encoder else sequences.mean(1)
        return self.head(pooled, pair_ids, step).squeeze(1)

    def sample_trees(self, user: Tensor, step: StepContext) -> TrustTrees:
        users, pairs = [user], [torch.arange(len(user), device=user.device)]
        child_counts, ends = [user.new_zeros(1)], [len(user)]
        for fanout in self.config.fanouts:
            children = step.sample_neighbors(self.graph, users[-1].clamp(min=UNKNOWN), fanout)
            users.append(children.source)
            pairs.append(pairs[-1][children.center])
            child_counts.append(children.indptr.diff())
            ends.append(ends[-1] + len(children.source))
        nodes, indptr = torch.cat(users), torch.cat(child_counts).cumsum(0)
        return TrustTrees(nodes.clamp(min=UNKNOWN), torch.cat(pairs), nodes == EMPTY, indptr, ends)

    def _propagate_preferences(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        """Return each root's embedding after each layer, as pairs x layers x d."""
        trees = self.sample_trees(user, step)
        users, inverse = step.find_unique(trees.user, self.dataset.user_count)
        attention_inputs = self.user_embedding(users)
        e, outputs = attention_inputs.index_select(0, inverse), []
        if self.relevant_items:
            relevant, _ = self.relevant_items(trees.user, item[trees.pair_index])
            items, inverse = step.find_unique(relevant, self.dataset.item_count)
            attention_inputs = self.item_embedding(items) * (items != UNKNOWN)[:, None]
        query = self.query(attention_inputs).index_select(0, inverse[: trees.depth_ends[-2]])
        key = project_rows(attention_inputs, self.key.weight).index_select(0, inverse)
        score_weight = self.score_weight * (self.config.strength != "uniform")
        for depth, weight in zip(range(self.config.layers, 0, -1), self.layer_weights, strict=True):
            parent_count, children = trees.depth_ends[depth - 1], trees.get_children(depth)
            pooled = self.attend(query[:parent_count], key[: len(e)], e, score_weight, children)
            e = leaky_relu(project_rows(e[:parent_count] + pooled, weight), NEGATIVE_SLOPE)
            outputs.append(e[: len(user)])
        return torch.stack(outputs, 1)
