"""The reference model that is scored beside every other."""

from typing import Self

import numpy as np

from socialrec.core.config import ModelConfig
from socialrec.core.dataset import Dataset
from socialrec.core.protocols import FitContext, FitResult, State
from socialrec.core.sections import TrainConfig
from socialrec.core.updates import DatasetChange
from socialrec.features.biases import Biases, fit_biases, fit_user_biases, select_penalties

PENALTY_KEYS = "user_penalty", "item_penalty"


class Bias:
    """The mean rating, plus a bias for the user and one for the item.

    It has no settings: both ridge penalties are selected on validation rows.
    """

    config_class = ModelConfig

    def __init__(self, config: ModelConfig, dataset: Dataset, train_config: TrainConfig) -> None:
        self.dataset = dataset

    def fit(self, context: FitContext) -> FitResult:
        penalties = dict(context.selected_hyperparameters)
        if context.validation is not None:
            penalties = select_penalties(self.dataset, context.validation)
        self.biases = fit_biases(self.dataset, **penalties)
        self.penalties = penalties
        return FitResult(selected_hyperparameters=penalties)

    def predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.dataset.scale.denormalize_ratings(self.biases.score_pairs(users, items))

    def fold_in_users(self, users: np.ndarray) -> None:
        user_biases = fit_user_biases(
            self.dataset, self.biases.item, self.penalties["user_penalty"]
        )
        self.biases = self.biases._replace(user=user_biases)

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        """Fit all biases again, with the penalties that were selected."""
        self.fit(FitContext(selected_hyperparameters=previous.penalties))

    def get_state(self) -> State:
        state = {"user": self.biases.user, "item": self.biases.item}
        return state | {f"selected.{key}": np.array([self.penalties[key]]) for key in PENALTY_KEYS}

    def set_state(self, state: State) -> None:
        self.biases = Biases(state["user"], state["item"])
        self.penalties = {key: state[f"selected.{key}"].item() for key in PENALTY_KEYS}
