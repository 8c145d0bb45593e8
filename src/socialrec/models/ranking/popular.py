"""The most popular items, or the trending ones where interactions have a time."""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from socialrec.candidates.top_k import iterate_user_batches
from socialrec.core.config import ModelConfig
from socialrec.core.dataset import Dataset
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import FitContext, FitResult, ScoredItems, State
from socialrec.core.query import Query
from socialrec.core.sections import TrainConfig
from socialrec.core.updates import DatasetChange
from socialrec.features.trending import compute_decayed_counts, list_decay_rates


class RankingConfig(ModelConfig):
    objectives = ("ranking",)


def get_candidates(dataset: Dataset, query: Query) -> np.ndarray:
    if query.candidates is None:
        return np.arange(1, dataset.listed_item_count)
    return query.candidates


class Popular:
    """Scores an item by the number of its users, each weighted by count and decayed by age.

    It has no settings: the half-life is selected on validation rows.
    """

    config_class: ClassVar[type[ModelConfig]] = RankingConfig

    def __init__(self, config: ModelConfig, dataset: Dataset, train_config: TrainConfig) -> None:
        self.dataset = dataset

    def fit(self, context: FitContext) -> FitResult:
        rate = context.selected_hyperparameters.get("decay_rate", 0.0)
        rates = list_decay_rates(self.dataset.interactions)
        if (evaluate := context.evaluate_ranking) and len(rates) > 1:
            metrics = []
            for rate in rates:
                self.set_decay_rate(rate)
                metrics.append(evaluate(self))
            rate = rates[np.argmax(metrics)]
        self.set_decay_rate(rate)
        return FitResult(selected_hyperparameters={"decay_rate": rate})

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        self.set_decay_rate(previous.decay_rate)

    def set_decay_rate(self, decay_rate: float) -> None:
        self.decay_rate = decay_rate
        self.counts = self._compute_counts(None)

    def get_counts(self, query: Query) -> np.ndarray:
        """Return every item's score at the time of `query`."""
        if query.timestamp is None or self.dataset.interactions.time is None:
            return self.counts
        return self._compute_counts(query.timestamp)

    def score_profiles(self, profiles: UserProfiles, query: Query) -> Iterator[ScoredItems]:
        """Leave out the items that are too unpopular to reach any of the lists."""
        items, counts = get_candidates(self.dataset, query), self.get_counts(query)
        if not query.exhaustive:
            depth = query.n + np.diff(profiles.excluded_indptr).max(initial=0)
            items = np.sort(items[np.argsort(-counts[items], kind="stable")[:depth]])
        for users in iterate_user_batches(profiles.user, len(items)):
            yield ScoredItems(users, items, np.tile(counts[items], (len(users), 1)))

    def get_state(self) -> State:
        return {"counts": self.counts, "selected.decay_rate": np.array([self.decay_rate])}

    def set_state(self, state: State) -> None:
        self.counts, self.decay_rate = state["counts"], state["selected.decay_rate"].item()

    def _compute_counts(self, timestamp: float | None) -> np.ndarray:
        rows, item_count = self.dataset.interactions, self.dataset.item_count
        return compute_decayed_counts(rows, item_count, self.decay_rate, timestamp)
