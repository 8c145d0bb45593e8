"""What the ranking models that train by backpropagation have in common."""

import math
from functools import cached_property
from typing import Any, Self

from torch import Tensor

from socialrec.core.dataset import Dataset
from socialrec.core.protocols import FitContext, FitResult, State
from socialrec.core.sections import TrainConfig
from socialrec.core.updates import DatasetChange
from socialrec.features.feedback import compute_preference_weights
from socialrec.models.ranking.popular import Popular
from socialrec.models.torch_model import TrainableModule
from socialrec.nn.step_context import StepContext
from socialrec.training.loop import run_training_loop
from socialrec.training.trainer import Objective


def split_blocks(rows: Tensor, max_size: int) -> Tensor:
    """Return `rows` as equal blocks that share their negatives, without any remainder."""
    block_count = math.ceil(len(rows) / max_size)
    return rows[: len(rows) - len(rows) % block_count].view(block_count, -1)


class RankingNetwork(TrainableModule):
    """A subclass implements `build_layers`, `compute_loss` and a way to score items."""

    def __init__(self, config: Any, dataset: Dataset, train_config: TrainConfig) -> None:
        super().__init__(config, dataset, train_config)
        self.popular = Popular(config, dataset, train_config)

    def compute_loss(self, rows: Tensor, step: StepContext) -> Tensor:
        """Return the mean loss of these training rows, each of which has a positive weight."""
        raise NotImplementedError

    def get_batch(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Return the users, the items and the preference weights, whose mean over all rows is 1."""
        return tuple(column[rows] for column in self._training_rows)

    def create_objective(self) -> Objective:
        """Every process gets the whole batch, so that blocks do not depend on `train.workers`."""
        rows = self._training_rows[2].nonzero().flatten()
        return Objective(self, len(rows), self.compute_loss, rows, partitions_nodes=True)

    def run_training(self, context: FitContext) -> FitResult:
        self.selected_hyperparameters = self.popular.fit(context).selected_hyperparameters

        def validate() -> float:
            assert context.evaluate_ranking
            metric = context.evaluate_ranking(self.eval())
            self.train()
            return metric

        return run_training_loop(
            self.create_objective(),
            self.train_config,
            context,
            validate if context.evaluate_ranking else None,
            "maximize",
            self.train_config.metric or "metric",
        )

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        super().update_from(previous, change)
        self.popular.update_from(previous.popular, change)

    def get_state(self) -> State:
        return super().get_state() | self.popular.get_state()

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.popular.set_state(state)

    @cached_property
    def _training_rows(self) -> tuple[Tensor, ...]:
        rows = self.dataset.interactions
        weights = compute_preference_weights(self.dataset, rows)
        weights /= weights[weights > 0].mean() if weights.any() else 1
        return tuple(map(self.to_tensor, (rows.user, rows.item, weights)))
