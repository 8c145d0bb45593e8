"""A model's metric on validation rows, for early stopping and for selecting hyperparameters."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from socialrec.core.dataset import UNKNOWN, Dataset, Interactions
from socialrec.core.metric_names import Metric
from socialrec.core.protocols import FitContext, Model
from socialrec.core.query import Query
from socialrec.metrics.ranking import compute_mean_metrics, encode_pairs, find_ranks
from socialrec.models.spec import ModelSpec
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.lists import recommend_items

MAX_VALIDATION_USERS = 2000
"""Bounds the cost of validation lists, which are made after every epoch."""


def create_fit_context(spec: ModelSpec, dataset: Dataset, validation: Interactions) -> FitContext:
    """Return the context of a fit that is validated by the objective and metric of `spec`."""
    spec = spec.resolve_objective(dataset, validation)
    if spec.train.objective == "rating":
        return FitContext(clip_validation(dataset, select_rated_rows(validation)))
    validator = _RankingValidator(spec, dataset, select_validation_sample(validation))
    return FitContext(clip_validation(dataset, validation), evaluate_ranking=validator)


def evaluate_lists(fitted: FittedModel, rows: Interactions, metric: Metric) -> float:
    """Return a ranking metric's mean over the known users of `rows`, which are all relevant."""
    assert metric.k is not None
    rows = _drop_repeated_pairs(rows[rows.user != UNKNOWN])
    lists = recommend_items(fitted, Query(np.unique(rows.user).astype(np.int64), metric.k))
    ranks = find_ranks(lists, rows.user, rows.item)
    return compute_mean_metrics(rows.user, ranks, metric.k)[metric.name]


def select_validation_sample(validation: Interactions) -> Interactions:
    """Return the distinct pairs of a fixed sample of up to `MAX_VALIDATION_USERS` known users."""
    users = np.unique(validation.user[validation.user != UNKNOWN])
    sampled_users = np.random.default_rng(0).permutation(users)[:MAX_VALIDATION_USERS]
    return _drop_repeated_pairs(validation[np.isin(validation.user, sampled_users)])


def select_rated_rows(rows: Interactions) -> Interactions:
    return rows[~np.isnan(rows.get_ratings())]


def clip_validation(dataset: Dataset, validation: Interactions) -> Interactions:
    """Return the validation rows on the training scale. One outlier would decide every choice."""
    if not dataset.has_ratings or validation.rating is None:
        return dataclasses.replace(validation, rating=None)
    return dataclasses.replace(validation, rating=dataset.scale.clip_ratings(validation.rating))


def _drop_repeated_pairs(rows: Interactions) -> Interactions:
    """Keep every row of an unseen item, because different items share that index."""
    is_kept = rows.item == UNKNOWN
    is_kept[np.unique(encode_pairs(rows.user, rows.item), return_index=True)[1]] = True
    return rows[is_kept]


@dataclass(frozen=True, eq=False)
class _RankingValidator:
    """A class and not a closure, because it is pickled for `train.workers`."""

    spec: ModelSpec
    dataset: Dataset
    rows: Interactions

    def __call__(self, model: Model) -> float:
        fitted = FittedModel(self.spec, self.dataset, model)
        return evaluate_lists(fitted, self.rows, self.spec.metric)
