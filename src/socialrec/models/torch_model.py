"""The model protocols, implemented once for the models that are torch modules."""

import dataclasses
import logging
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from socialrec.candidates.top_k import iterate_user_batches
from socialrec.core.config import ModelConfig
from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.protocols import FitContext, FitResult, ScoredItems, State
from socialrec.core.query import Query
from socialrec.core.sections import TrainConfig
from socialrec.core.updates import DatasetChange
from socialrec.nn.attention import load_backend, resolve_backend
from socialrec.nn.devices import select_device, use_torch_defaults
from socialrec.nn.state import export_weights, import_weights, remap_weights
from socialrec.nn.step_context import StepContext
from socialrec.training.allocator import retain_freed_memory
from socialrec.training.loop import run_training_loop
from socialrec.training.trainer import Objective, check_finite

log = logging.getLogger(__name__)

SELECTED_PREFIX = "selected."
PAIRS_PER_BATCH = {"cpu": 4096, "cuda": 16384}
"""In inference. On a CPU, few enough for their activations to stay in cache."""
DIVERGENCE_CHECK_ROWS = 1000


def split_pairs(pair_count: int, device_type: str) -> list[slice]:
    size = PAIRS_PER_BATCH[device_type]
    return [slice(start, start + size) for start in range(0, max(pair_count, 1), size)]


class Batch(NamedTuple):
    user: Tensor
    item: Tensor
    rating: Tensor
    """Normalized."""


class TrainableModule(nn.Module):
    """A model on a device. A subclass implements `build_layers` and `run_training`."""

    config_class: ClassVar[type[ModelConfig]]

    @use_torch_defaults()
    def __init__(self, config: Any, dataset: Dataset, train_config: TrainConfig) -> None:
        super().__init__()
        self.config, self.dataset, self.train_config = config, dataset, train_config
        self.selected_hyperparameters: dict[str, float] = {}
        device = select_device(train_config)
        self.attend = load_backend(train_config.attention, device)
        self.device = torch.device("cpu")
        # On the CPU and under its own seed, so that the weights are the same on any device.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(train_config.seed)
            self.build_layers()
        # A model with numba kernels stays on the CPU.
        self.device = next(iter(self.to(device).state_dict().values())).device

    def build_layers(self) -> None:
        raise NotImplementedError

    def run_training(self, context: FitContext) -> FitResult:
        raise NotImplementedError

    def compute_output_sample(self) -> float:
        """Return a number that is not finite if the last training step diverged."""
        return sum(tensor.sum().item() for tensor in self.state_dict().values())

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return indices as int64, and other numbers as float32, on the model's device."""
        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        tensor = torch.from_numpy(array.astype(dtype, copy=not array.flags.writeable))
        return tensor if self.device.type == "cpu" else tensor.to(self.device)

    @use_torch_defaults()
    def fit(self, context: FitContext) -> FitResult:
        if self.device.type == "cuda":
            backend = resolve_backend(self.train_config.attention, "cuda")
            log.info(
                "using %s, with %s attention", torch.cuda.get_device_name(self.device), backend
            )
        self.selected_hyperparameters = dict(context.selected_hyperparameters)
        self.train()
        with retain_freed_memory():
            result = self.run_training(context)
            if context.rank == 0:
                check_finite(self.compute_output_sample(), len(result.history))
        self.eval()
        return dataclasses.replace(result, selected_hyperparameters=self.selected_hyperparameters)

    def get_state(self) -> State:
        selected = self.selected_hyperparameters.items()
        return export_weights(self) | {SELECTED_PREFIX + k: np.array([v]) for k, v in selected}

    def set_state(self, state: State) -> None:
        import_weights(self, state)
        self.selected_hyperparameters = {
            key.removeprefix(SELECTED_PREFIX): array.item()
            for key, array in state.items()
            if key.startswith(SELECTED_PREFIX)
        }
        self.eval()

    @use_torch_defaults()
    def update_from(self, previous: Self, change: DatasetChange) -> None:
        """Copy the weights. A network reads the changed interactions and links from the dataset."""
        self.set_state(remap_weights(self, previous.get_state(), change))


class TorchModel(TrainableModule):
    """A subclass implements `build_layers` and `forward`, which returns normalized ratings.

    One that needs more than the squared error, or more than one training loop, overrides
    `compute_loss` or `run_training`.
    """

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        raise NotImplementedError

    def compute_pair_ids(self, user: Tensor, item: Tensor) -> Tensor:
        """Return one id for each pair, to key its random draws by."""
        return user * self.dataset.item_count + item

    # Training

    def compute_output_sample(self) -> float:
        return self.evaluate_rmse(self.dataset.interactions[:DIVERGENCE_CHECK_ROWS])

    def run_training(self, context: FitContext) -> FitResult:
        """Run the training loop, with early stopping on any validation rows."""
        rows = context.validation
        validate = None if rows is None else partial(self.evaluate_rmse, rows)
        return run_training_loop(self.create_objective(), self.train_config, context, validate)

    def create_objective(self) -> Objective:
        return Objective(self, len(self.dataset.interactions), self.compute_loss)

    def compute_loss(self, rows: Tensor, step: StepContext) -> Tensor:
        """Return half the mean squared error on these training rows, which the graphs then hide."""
        user, item, rating = self.get_batch(rows)
        with step.mask_target_edges(self, rows):
            return (self(user, item, step) - rating).square().mean() / 2

    def get_batch(self, rows: Tensor) -> Batch:
        user, item, rating = (column[rows] for column in self._training_rows)
        return Batch(user.long(), item.long(), rating)

    @cached_property
    def _training_rows(self) -> Batch:
        """The indices stay int32, so that on a CPU they need no copy."""
        interactions = self.dataset.interactions
        columns = (np.require(c, None, "W") for c in (interactions.user, interactions.item))
        user, item = (torch.from_numpy(column).to(self.device) for column in columns)
        return Batch(user, item, self.to_tensor(self.dataset.normalized_ratings))

    def evaluate_rmse(self, rows: Interactions) -> float:
        predictions = self.dataset.scale.clip_ratings(self.predict_ratings(rows.user, rows.item))
        return float(np.sqrt(np.square(predictions - rows.get_ratings()).mean()))

    # Inference

    def score_pairs(self, user: Tensor, item: Tensor) -> Tensor:
        """Return normalized ratings, with complete neighborhoods and no dropout."""
        batches = split_pairs(len(user), self.device.type)
        return torch.cat([self(user[pairs], item[pairs], StepContext()) for pairs in batches])

    def score_matrix(self, user: Tensor, item: Tensor) -> Tensor:
        """Return `score_pairs` for each of `user` with each of `item`."""
        scores = self.score_pairs(user.repeat_interleave(len(item)), item.repeat(len(user)))
        return scores.view(len(user), len(item))

    def predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if len(users) == 0:
            return np.empty(0)
        with use_torch_defaults(), torch.inference_mode():
            scores = self.score_pairs(self.to_tensor(users), self.to_tensor(items))
        return self.dataset.scale.denormalize_ratings(scores.cpu().numpy())

    @property
    def lists_by_rating(self) -> bool:
        """Whether `score_items` is the predicted rating, so lists use the shared candidates."""
        return type(self).score_items is TorchModel.score_items

    def score_items(self, query: Query) -> Iterator[ScoredItems]:
        items = np.asarray(query.candidates)
        item = self.to_tensor(items)
        for users in iterate_user_batches(query.users, len(items), self.device.type):
            with use_torch_defaults(), torch.no_grad():
                scores = self.score_matrix(self.to_tensor(users), item)
            yield ScoredItems(users, items, scores, are_normalized_ratings=True)

    def fold_in_users(self, users: np.ndarray) -> None:
        """A network needs nothing more: it reads their ratings and links from the dataset."""
