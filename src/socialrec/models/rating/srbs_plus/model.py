"""sr-bs-plus. docs/sr-bs-plus.md describes it."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from socialrec.core.config import ModelConfig
from socialrec.core.dataset import Dataset
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import (
    Contribution,
    EpochResult,
    FitContext,
    FitResult,
    RatingDistribution,
    ScoredItems,
    State,
)
from socialrec.core.query import Query
from socialrec.core.sections import TrainConfig
from socialrec.core.state import add_prefix, select_prefix
from socialrec.core.updates import DatasetChange
from socialrec.models.rating.srbs_plus.config import SRBSPlusConfig
from socialrec.models.rating.srbs_plus.ranker.model import Ranker

if TYPE_CHECKING:
    from socialrec.models.rating.srbs_plus.rating_model import RatingModel

RANKER_PREFIX = "ranker."


class SRBSPlus:
    """A ranker over the candidates of two-step walks and, for ratings, an extension of SR-BS.

    The two parts share no weights. With `train.objective=ranking` only the ranker exists.
    """

    config_class: ClassVar[type[ModelConfig]] = SRBSPlusConfig
    uses_torch = True

    def __init__(self, config: SRBSPlusConfig, dataset: Dataset, train_config: TrainConfig) -> None:
        self.config, self.dataset, self.train_config = config, dataset, train_config
        self.ranker = Ranker(config, dataset)
        self.predicts_ratings = dataset.has_ratings and train_config.objective != "ranking"
        self._state: State = {}
        self._cache: State = {}

    @cached_property
    def rating_model(self) -> "RatingModel":
        """It is created on first use, so that lists need not import torch."""
        from socialrec.models.rating.srbs_plus.rating_model import RatingModel

        model = RatingModel(self.config, self.dataset.rated, self.train_config)
        if self._state:
            model.set_state(self._state)
        if self._cache:
            model.set_cache(self._cache)
        return model

    def fit(self, context: FitContext) -> FitResult:
        """The ranker holds out rows of its own, so it takes nothing from an earlier fit."""
        loss = None
        if context.needs_lists and context.rank == 0:  # first, which lowers the peak memory
            loss = self.ranker.fit(self.train_config)
        if self.predicts_ratings:
            return self.rating_model.fit(context)
        if loss is None:
            return FitResult()
        metric = context.evaluate_ranking(self) if context.evaluate_ranking else None
        return FitResult([EpochResult(1, loss, metric)], best_epoch=1)

    def predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.rating_model.predict_ratings(users, items)

    def predict_distribution(self, users: np.ndarray, items: np.ndarray) -> RatingDistribution:
        return self.rating_model.predict_distribution(users, items)

    def explain_prediction(self, user: int, item: int) -> list[Contribution]:
        return self.rating_model.explain_prediction(user, item)

    def score_profiles(self, profiles: UserProfiles, query: Query) -> Iterator[ScoredItems]:
        return self.ranker.score_profiles(profiles, query)

    def fold_in_users(self, users: np.ndarray) -> None:
        """The ranker needs nothing more: it reads their rows and links from the dataset."""
        if self.predicts_ratings:
            self.rating_model.fold_in_users(users)

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        self.ranker.update_from(previous.ranker, change)
        if self.predicts_ratings:
            self.rating_model.update_from(previous.rating_model, change)

    def get_state(self) -> State:
        state = self.rating_model.get_state() if self.predicts_ratings else {}
        return state | add_prefix(RANKER_PREFIX, self.ranker.get_state())

    def set_state(self, state: State) -> None:
        self.ranker.set_state(select_prefix(RANKER_PREFIX, state))
        self._state, self._cache = state, {}
        vars(self).pop("rating_model", None)

    def get_cache(self) -> State:
        cache = self.rating_model.get_cache() if self.predicts_ratings else {}
        return cache | add_prefix(RANKER_PREFIX, self.ranker.get_cache())

    def set_cache(self, cache: State) -> None:
        self.ranker.set_cache(select_prefix(RANKER_PREFIX, cache))
        self._cache = cache
