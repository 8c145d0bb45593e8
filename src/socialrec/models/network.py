"""What the models that train by backpropagation have in common."""

import torch
from pydantic import Field
from torch import Tensor

from socialrec.core.config import (
    DatasetSizes,
    LogUniformRange,
    MemoryEstimate,
    ModelConfig,
    SearchSpace,
)
from socialrec.core.protocols import State
from socialrec.models.torch_model import TorchModel, split_pairs
from socialrec.nn.devices import use_torch_defaults
from socialrec.nn.step_context import StepContext
from socialrec.nn.towers import TwoTowers

OPTIMIZER_SEARCH_SPACE: SearchSpace = {
    "train.lr": LogUniformRange(5e-4, 5e-3),
    "train.weight_decay": LogUniformRange(1e-6, 1e-2),
}


def declare_width(default: int, minimum: int = 2) -> int:
    return Field(default, ge=minimum, le=1024, description="Width of the embeddings and layers")


def declare_init_scale(default: float) -> float:
    return Field(default, ge=0, description="Standard deviation of the initial embeddings")


def declare_dropout(default: float) -> float:
    return Field(default, ge=0, le=0.99, description="Share of the units dropped in training")


def declare_rating_fanout(default: int, maximum: int = 10_000) -> int:
    return Field(default, ge=1, le=maximum, description="Ratings of a node that one step samples")


def declare_neighbor_fanout(default: int, maximum: int = 10_000) -> int:
    return Field(default, ge=1, le=maximum, description="Neighbors in each other graph, likewise")


class EmbeddingConfig(ModelConfig):
    """Of a model with an embedding of width `d` for each user and item."""

    d: int = declare_width(64)

    def estimate_memory(self, sizes: DatasetSizes, batch_size: float) -> MemoryEstimate:
        row_bytes = 4 * self.d
        # A table is held three times: itself, its best epoch, and the optimizer's mean squares.
        embeddings = 3 * row_bytes * (sizes.user_count + sizes.item_count)
        activations = row_bytes * self.estimate_activation_rows(sizes, batch_size)
        return MemoryEstimate(
            super().estimate_memory(sizes, batch_size).data, embeddings, activations
        )

    def estimate_activation_rows(self, sizes: DatasetSizes, batch_size: float) -> float:
        """Return how many vectors of width `d` one step holds at its peak."""
        return 0


class NetworkConfig(EmbeddingConfig):
    train_defaults = {"weight_decay": 1e-5, "average": 0.9}
    search_space = OPTIMIZER_SEARCH_SPACE | {"model.dropout": [0.0, 0.2, 0.5]}

    init_scale: float = declare_init_scale(0.001)

    def estimate_activation_rows(self, sizes: DatasetSizes, batch_size: float) -> float:
        return 40 * batch_size


class TwoTowerModel(TorchModel):
    """Encodes users and items separately, in `towers`. Only `apply_head` runs for each pair."""

    towers: TwoTowers

    def apply_head(self, h: Tensor, z: Tensor, pair_ids: Tensor, step: StepContext) -> Tensor:
        """Return normalized ratings, from the users' encodings `h` and the items' `z`."""
        raise NotImplementedError

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        h, z = self.towers(user, item, step)
        return self.apply_head(h, z, self.compute_pair_ids(user, item), step)

    def score_pairs(self, user: Tensor, item: Tensor) -> Tensor:
        step, ids = StepContext(), self.compute_pair_ids(user, item)
        gather = self.towers.encode_pairs(user, item, step)
        batches = split_pairs(len(user), self.device.type)
        return torch.cat([self.apply_head(*gather(pairs), ids[pairs], step) for pairs in batches])

    @use_torch_defaults()
    def get_cache(self) -> State:
        return self.towers.get_cache()

    def set_cache(self, cache: State) -> None:
        self.towers.set_cache(cache)
