"""What the models that score items from a user's history have in common."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from socialrec.candidates.top_k import iterate_user_batches
from socialrec.core.config import ModelConfig
from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import Array, FitContext, FitResult, ScoredItems, State
from socialrec.core.query import Query
from socialrec.core.sections import TrainConfig
from socialrec.core.updates import DatasetChange
from socialrec.features.feedback import compute_preference_weights
from socialrec.models.ranking.popular import Popular, get_candidates

TIE_BREAK_WEIGHT = 1e-6
"""Of the most popular item. It orders the items about which a history says nothing."""
BATCH_FACTOR = 8
"""A batch reads all of a model's weights, so it has this many times the usual number of users."""


def build_preference_matrix(dataset: Dataset, indptr: np.ndarray, rows: Interactions) -> csr_array:
    """Return the preference weights of `rows`, grouped by `indptr`, without the zeros."""
    weights = compute_preference_weights(dataset, rows)
    shape = len(indptr) - 1, dataset.item_count
    matrix = csr_array((weights, rows.item.astype(np.int32), indptr.astype(np.int32)), shape)
    matrix.eliminate_zeros()
    return matrix


def build_training_matrix(dataset: Dataset) -> csr_array:
    return build_preference_matrix(dataset, dataset.by_user.indptr, dataset.interactions)


class HistoryScorer:
    """A `ProfileScorer` by `score_histories`. A user who liked nothing gets `popular`'s scores."""

    dataset: Dataset
    popular: Popular

    def score_histories(self, users: np.ndarray, histories: csr_array) -> Array:
        """Return users x all items. `histories` has the preference weights of each of `users`."""
        raise NotImplementedError

    def convert_array(self, array: np.ndarray) -> Array:
        """Return `array` in the type and on the device of the scores."""
        return array

    def get_device_type(self) -> str:
        return "cpu"

    def score_profiles(self, profiles: UserProfiles, query: Query) -> Iterator[ScoredItems]:
        dataset, counts = self.dataset, self.popular.get_counts(query)
        histories = build_preference_matrix(dataset, profiles.history_indptr, profiles.history)
        fallback = self.convert_array(counts)
        tie_break = fallback * (TIE_BREAK_WEIGHT / (float(counts.max()) or 1))
        items = get_candidates(dataset, query)
        columns = (
            slice(1, len(items) + 1) if query.candidates is None else self.convert_array(items)
        )
        indices = np.arange(len(profiles.user))
        scores_per_user = dataset.item_count // BATCH_FACTOR
        for batch in iterate_user_batches(indices, scores_per_user, self.get_device_type()):
            users, rows = profiles.user[batch], histories[batch[0] : batch[-1] + 1]
            scores = self.score_histories(users, rows)
            scores += tie_break
            scores[self.convert_array(np.flatnonzero(np.diff(rows.indptr) == 0))] = fallback
            yield ScoredItems(users, items, scores[:, columns])


class LinearModel(HistoryScorer):
    """A model without torch layers, whose `weights` follow from the preference matrix."""

    config_class: ClassVar[type[ModelConfig]]
    weights: State

    def __init__(self, config: Any, dataset: Dataset, train_config: TrainConfig) -> None:
        self.config, self.dataset, self.train_config = config, dataset, train_config
        self.popular = Popular(config, dataset, train_config)

    def compute_weights(self, preferences: csr_array) -> State:
        raise NotImplementedError

    def update_weights(self, preferences: csr_array, previous: Self) -> State:
        return self.compute_weights(preferences)

    def fit(self, context: FitContext) -> FitResult:
        self.weights = self.compute_weights(build_training_matrix(self.dataset))
        return self.popular.fit(context)

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        self.weights = self.update_weights(build_training_matrix(self.dataset), previous)
        self.popular.update_from(previous.popular, change)

    def get_state(self) -> State:
        return self.weights | self.popular.get_state()

    def set_state(self, state: State) -> None:
        self.weights = state
        self.popular.set_state(state)
