"""A model of your own: `socialrec fit ratings.csv --set model.name=my_model:MyModel ...`."""

import numpy as np
from pydantic import Field

from socialrec.core.config import LogUniformRange, ModelConfig
from socialrec.core.dataset import Dataset
from socialrec.core.protocols import FitContext, FitResult, State
from socialrec.core.sections import TrainConfig
from socialrec.core.updates import DatasetChange


class MyConfig(ModelConfig):
    search_space = {"model.penalty": LogUniformRange(0.5, 50)}  # what `tune` tries

    penalty: float = Field(5.0, gt=0, description="Shrinks the bias of a rarely rated item or user")
    trust_weight: float = Field(0.5, ge=0, le=1, description="Share of the followees' mean bias")


class MyModel:
    """User and item biases. A user with few ratings is assumed to rate like their followees."""

    config_class = MyConfig

    def __init__(self, config: MyConfig, dataset: Dataset, train_config: TrainConfig) -> None:
        self.config, self.dataset = config, dataset

    def fit(self, context: FitContext) -> FitResult:
        dataset, rows, links = self.dataset, self.dataset.interactions, self.dataset.links
        residuals = dataset.ratings - dataset.scale.mean
        self.item_bias = self._shrink_mean(rows.item, residuals, dataset.item_count)
        residuals = residuals - self.item_bias[rows.item]
        own_bias = self._shrink_mean(rows.user, residuals, dataset.user_count)
        followee_bias = self._shrink_mean(
            links.truster, own_bias[links.trustee], dataset.user_count
        )
        prior = self.config.trust_weight * followee_bias
        deviations = residuals - prior[rows.user]
        self.user_bias = prior + self._shrink_mean(rows.user, deviations, dataset.user_count)
        return FitResult()

    def update_from(self, previous: "MyModel", change: DatasetChange) -> None:
        self.fit(FitContext())

    def predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.dataset.scale.mean + self.user_bias[users] + self.item_bias[items]

    def get_state(self) -> State:
        return {"user_bias": self.user_bias, "item_bias": self.item_bias}

    def set_state(self, state: State) -> None:
        self.user_bias, self.item_bias = state["user_bias"], state["item_bias"]

    def _shrink_mean(self, groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
        sizes = np.bincount(groups, minlength=count)
        return np.bincount(groups, values, count) / (sizes + self.config.penalty)
