"""LightGCN."""

import math
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import block_array, csr_array
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, softplus

from socialrec.core.config import DatasetSizes, LogUniformRange, MemoryEstimate
from socialrec.core.dataset import UNKNOWN
from socialrec.core.protocols import State
from socialrec.models.network import EmbeddingConfig, declare_init_scale, declare_width
from socialrec.models.ranking.history import HistoryScorer, build_training_matrix
from socialrec.models.ranking.network import RankingNetwork, split_blocks
from socialrec.models.ranking.popular import RankingConfig
from socialrec.nn.devices import use_torch_defaults
from socialrec.nn.step_context import StepContext

STEPS_PER_EPOCH = 16
"""A step propagates over the whole graph whatever its batch, so an epoch has few."""


class LightGCNConfig(RankingConfig, EmbeddingConfig):
    train_defaults = {
        "lr": 0.02,
        "weight_decay": 3e-4,
        "average": 0.9,
        "epochs": 100,
        "patience": 5,
    }
    search_space = {
        "train.lr": LogUniformRange(5e-3, 5e-2),
        "train.weight_decay": LogUniformRange(1e-5, 1e-2),
        "model.layers": [2, 3, 4],
    }

    d: int = declare_width(64)
    layers: int = Field(3, ge=1, le=8, description="Rounds of propagation")
    negatives: int = Field(32, ge=1, le=100, description="Sampled items for each interaction")
    loss: Literal["bpr", "softmax"] = Field(
        "bpr", description="The paper's pairwise loss, or a softmax over the same negatives"
    )
    init_scale: float = declare_init_scale(0.01)

    def get_default_batch_size(self, sizes: DatasetSizes) -> int:
        return max(math.ceil(sizes.interaction_count / STEPS_PER_EPOCH), 1)

    def estimate_memory(self, sizes: DatasetSizes, batch_size: float) -> MemoryEstimate:
        """The dense optimizer and the propagation hold about five times a sparse table's copies."""
        estimate = super().estimate_memory(sizes, batch_size)
        return estimate._replace(embeddings=5 * estimate.embeddings)

    def estimate_activation_rows(self, sizes: DatasetSizes, batch_size: float) -> float:
        return 8 * batch_size


class ItemEncodings(NamedTuple):
    output: Tensor
    message: Tensor
    """What an item adds to a user's output, before the division by the root of their degree."""


class LightGCN(HistoryScorer, RankingNetwork):
    """Simplified graph convolution for recommendation (He et al., 2020), with the BPR loss.

    A node's output is the mean of its embedding and of that embedding's propagations over the
    symmetrically normalized interaction graph. A user's last propagation is computed from the
    history of each query, so a visitor lacks only an embedding of their own.
    """

    config_class = LightGCNConfig

    def build_layers(self) -> None:
        config, dataset = self.config, self.dataset
        self.user_embedding, self.item_embedding = (
            nn.Parameter(torch.randn(count, config.d) * config.init_scale)
            for count in (dataset.user_count, dataset.item_count)
        )
        self.user_embedding.data[UNKNOWN] = self.item_embedding.data[UNKNOWN] = 0
        self.item_encodings: ItemEncodings | None = None

    def compute_loss(self, rows: Tensor, step: StepContext) -> Tensor:
        """Each row draws one item, which is a negative for every row of its block."""
        blocks = split_blocks(rows, self.config.negatives)
        user, item, weight = self.get_batch(blocks)
        negative = 1 + step.sample_integers(self.dataset.item_count - 1, blocks.flatten(), salt=1)
        embeddings = torch.cat([self.user_embedding, self.item_embedding])
        outputs = _SymmetricMap.apply(embeddings, self.propagate_embeddings)
        item_nodes = torch.cat([item.flatten(), negative]) + self.dataset.user_count
        nodes = torch.cat([user.flatten(), item_nodes])
        h, z, z_negative = outputs.index_select(0, nodes).view(3, *blocks.shape, -1)
        margins = h @ z_negative.mT - (h * z).sum(2, keepdim=True)
        if self.config.loss == "softmax":
            margins = margins.logsumexp(2, keepdim=True)
        loss = (softplus(margins).mean(2) * weight).mean()
        # It has the gradient of half the weighted squared norms, in fewer passes over the table.
        penalty = embeddings.flatten() @ (embeddings.detach() * self._graph.frequency).flatten()
        return loss + self.train_config.weight_decay * penalty

    def propagate_embeddings(self, embeddings: Tensor, layer_count: int | None = None) -> Tensor:
        """Sum `embeddings` and their first `layer_count` propagations, over `layers` + 1."""
        total = share = embeddings / (self.config.layers + 1)
        for _ in range(self.config.layers if layer_count is None else layer_count):
            total = torch.addmm(share, self._graph.adjacency, total)
        return total

    def train(self, mode: bool = True) -> Self:
        """Setting either mode clears the cache, since the weights may have changed."""
        self.item_encodings = None
        return super().train(mode)

    def encode_items(self) -> ItemEncodings:
        if self.item_encodings is None:
            with use_torch_defaults(), torch.no_grad():
                embeddings = torch.cat([self.user_embedding, self.item_embedding])
                message = self.propagate_embeddings(embeddings, self.config.layers - 1)
                message *= self._graph.inverse_root_degree
                tables = self.propagate_embeddings(embeddings), message
            self.item_encodings = ItemEncodings(*(t[self.dataset.user_count :] for t in tables))
        return self.item_encodings

    def score_histories(self, users: np.ndarray, histories: csr_array) -> Tensor:
        output, message = self.encode_items()
        weights = histories.data / np.sqrt(histories.sum(1)).repeat(np.diff(histories.indptr))
        items, starts, weights = map(
            self.to_tensor, (histories.indices, histories.indptr[:-1], weights)
        )
        stored_users = self.to_tensor(np.where(users < self.dataset.user_count, users, UNKNOWN))
        with use_torch_defaults(), torch.no_grad():
            h = embedding_bag(items, message, starts, mode="sum", per_sample_weights=weights)
            h += self.user_embedding[stored_users] / (self.config.layers + 1)
            return h @ output.T

    def convert_array(self, array: np.ndarray) -> Tensor:
        return self.to_tensor(array)

    def get_device_type(self) -> str:
        return self.device.type

    def get_cache(self) -> State:
        output, message = (table.cpu().numpy() for table in self.encode_items())
        return {"item_outputs": output, "item_messages": message}

    def set_cache(self, cache: State) -> None:
        tables = cache["item_outputs"], cache["item_messages"]
        self.item_encodings = ItemEncodings(*map(self.to_tensor, tables))

    @cached_property
    def _graph(self) -> "InteractionGraph":
        return InteractionGraph.from_preferences(build_training_matrix(self.dataset), self.device)


class InteractionGraph(NamedTuple):
    """Its nodes are the users and then the items."""

    adjacency: Tensor
    """Sparse, and symmetrically normalized."""
    inverse_root_degree: Tensor
    frequency: Tensor
    """How often a training example is expected to use each node, as a user or as either item."""

    @classmethod
    def from_preferences(cls, preferences: csr_array, device: torch.device) -> Self:
        user_count, item_count = preferences.shape
        matrix = block_array([[None, preferences], [preferences.T, None]], format="csr")
        degree = matrix.sum(1)
        scale = np.divide(1, np.sqrt(degree), np.zeros_like(degree), where=degree > 0)
        matrix.data *= scale.repeat(np.diff(matrix.indptr)) * scale[matrix.indices]
        frequency = degree / (preferences.sum() or 1)
        frequency[user_count + 1 :] += 1 / max(item_count - 1, 1)
        arrays = matrix.indptr, matrix.indices, matrix.data, scale[:, None], frequency[:, None]
        indptr, indices, weights, *vectors = (torch.from_numpy(a).to(device) for a in arrays)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "in beta state"
            adjacency = torch.sparse_csr_tensor(indptr, indices, weights, matrix.shape)
        return cls(adjacency, *vectors)


class _SymmetricMap(torch.autograd.Function):
    """A linear map that equals its transpose, so that the backward pass stores nothing."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.function = function
        return function(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.function(gradient), None
