"""The Model contract. Every model is a `Model`, and implements the other protocols that it can.

Users and items are indices into the model's `Dataset`, and may be `UNKNOWN`.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from socialrec.core.config import ModelConfig
from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.profiles import UserProfiles
from socialrec.core.query import Query
from socialrec.core.sections import TrainConfig

State = dict[str, np.ndarray]

Array = Any
"""A NumPy array, or a torch tensor on the model's device."""


class EpochResult(NamedTuple):
    epoch: int
    loss: float
    validation_metric: float | None


@dataclass(frozen=True)
class FitContext:
    validation: Interactions | None = None
    """For early stopping and for selecting hyperparameters. None in a refit on all rows."""
    selected_hyperparameters: Mapping[str, float] = field(default_factory=dict)
    """In a refit, those of the first fit's `FitResult`."""
    checkpoint_path: Path | None = None
    """For resuming an interrupted fit."""
    needs_lists: bool = True
    """False for a trial whose model will only predict ratings."""
    rank: int = 0
    world_size: int = 1
    """Of the processes that train together. Only the model of rank 0 is used afterwards."""
    log_level: int = logging.INFO
    evaluate_ranking: Callable[["Model"], float] | None = None
    """With `train.objective=ranking`, it returns `train.metric` of a model's lists on `validation`,
    where higher is better. None in a refit."""


@dataclass(frozen=True)
class FitResult:
    history: list[EpochResult] = field(default_factory=list)
    best_epoch: int = 0
    selected_hyperparameters: dict[str, float] = field(default_factory=dict)
    """Whatever was chosen on validation rows."""


@runtime_checkable
class Model(Protocol):
    config_class: ClassVar[type[ModelConfig]]

    def __init__(self, config: Any, dataset: Dataset, train_config: TrainConfig) -> None:
        """Create an untrained model. All randomness must follow from `train_config.seed`."""

    def fit(self, context: FitContext) -> FitResult: ...

    def get_state(self) -> State:
        """Return everything that `fit` learned, under literal keys."""

    def set_state(self, state: State) -> None:
        """Take the place of `fit`. The arrays may be memory-mapped or shared: do not write them."""


@runtime_checkable
class RatingPredictor(Protocol):
    def predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return one rating for each pair, which depends on that pair alone.

        Callers clip it to the scale. Lists are ordered by the unclipped value.
        """


class RatingDistribution(NamedTuple):
    prediction: np.ndarray
    median: np.ndarray
    low: np.ndarray
    high: np.ndarray


@runtime_checkable
class DistributionPredictor(Protocol):
    def predict_distribution(self, users: np.ndarray, items: np.ndarray) -> RatingDistribution:
        """Return the clipped mean, the median and a prediction interval for each pair."""


class ScoredItems(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    """One sorted vector for all `users`, or one row for each, padded with `UNKNOWN`."""
    scores: Array
    """Users x items, higher first. The caller may overwrite it."""
    are_normalized_ratings: bool = False
    """If so, lists report them as ratings."""


@runtime_checkable
class ItemScorer(Protocol):
    def score_items(self, query: Query) -> Iterator[ScoredItems]:
        """Score some or all of `query.candidates`, for a batch of `query.users` at a time.

        `query.candidates` is set. The caller removes the excluded items.
        """


@runtime_checkable
class ProfileScorer(Protocol):
    def score_profiles(self, profiles: UserProfiles, query: Query) -> Iterator[ScoredItems]:
        """Like `score_items`, for consecutive batches of `profiles` in place of `query.users`.

        It reads a user's history and links from the profile, so a visitor needs no copy of the
        model. `query.candidates` is None for all items. An item's score depends neither on the
        other candidates nor on the other profiles.
        """


class Contribution(NamedTuple):
    """One term of an explanation."""

    kind: str
    effect: float
    """On the predicted rating."""
    row: int | None = None
    """Of the training interaction behind it, if there is one."""


@runtime_checkable
class Explainer(Protocol):
    def explain_prediction(self, user: int, item: int) -> list[Contribution]:
        """Return what the prediction owes to evidence about this user and item together."""


@runtime_checkable
class Updatable(Protocol):
    def fold_in_users(self, users: np.ndarray) -> None:
        """Fit the parameters of `users` to their data, and leave all others as they are.

        It is called on a new model, whose dataset has the new users and rows, after `set_state`
        with the state of the trained model.
        """


@runtime_checkable
class Cacheable(Protocol):
    """For arrays that follow from the state and the dataset, and are costly to compute."""

    def get_cache(self) -> State: ...

    def set_cache(self, cache: State) -> None:
        """Called after `set_state`. Without it, the model computes these arrays on first use."""
