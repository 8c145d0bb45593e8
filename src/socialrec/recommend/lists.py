"""The one path to a list: candidates, then the model's scores, then exclusions, then the top n."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from socialrec.candidates.top_k import Recommendations
from socialrec.core.dataset import UNKNOWN, Dataset
from socialrec.core.errors import create_unknown_name_error
from socialrec.core.profiles import UserProfiles
from socialrec.core.progress import ProgressBar
from socialrec.core.protocols import ItemScorer, Model, ProfileScorer, ScoredItems
from socialrec.core.query import Query
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.fold_in import add_users
from socialrec.recommend.rating_lists import score_by_rating

log = logging.getLogger(__name__)

MIN_USERS_FOR_PROGRESS = 100


def recommend_items(fitted: FittedModel, query: Query) -> Recommendations:
    batches = _iterate_lists(fitted, query)
    if len(query.users) >= MIN_USERS_FOR_PROGRESS and log.isEnabledFor(logging.INFO):
        batches = _show_progress(batches, len(query.users))
    parts = [lists for _, lists in batches]
    if len(parts) == 1:
        return parts[0]
    lists = Recommendations.concatenate(parts)
    order = np.argsort(lists.user, kind="stable")
    return Recommendations(*(column[order] for column in lists))


def count_scored_items(fitted: FittedModel, query: Query) -> int:
    """Return how many items the model scores for a user of `query`, by scoring the median one."""
    by_degree = query.users[np.argsort(fitted.dataset.by_user.degree[query.users], kind="stable")]
    for part in _assign_models(fitted, replace(query, users=by_degree[len(by_degree) // 2 :][:1])):
        return int(np.count_nonzero(next(score_profiles(*part)).items))
    return 0


def score_profiles(
    model: Model, dataset: Dataset, profiles: UserProfiles, query: Query
) -> Iterator[ScoredItems]:
    """Score consecutive batches of `profiles`, which belong to `query.users`."""
    if isinstance(model, ProfileScorer):
        return model.score_profiles(profiles, query)
    if isinstance(model, ItemScorer) and not getattr(model, "lists_by_rating", False):
        return model.score_items(query)
    return score_by_rating(model, dataset, profiles, query)


def apply_conditions(dataset: Dataset, query: Query) -> np.ndarray | None:
    """Return the candidates that meet the conditions of `query`, or None for all items."""
    items = query.candidates
    for name, values in query.conditions.items():
        if name not in dataset.item_attributes:
            raise create_unknown_name_error("item attribute", name, dataset.item_attributes)
        matches = dataset.item_attributes[name].find_items(values)
        items = matches if items is None else np.intersect1d(items, matches, assume_unique=True)
    return None if items is None else items[: items.searchsorted(dataset.listed_item_count)]


def _iterate_lists(fitted: FittedModel, query: Query) -> Iterator[tuple[int, Recommendations]]:
    """Yield the number of users in each batch, and their lists."""
    for model, dataset, profiles, part in _assign_models(fitted, query):
        start = 0
        for scored in score_profiles(model, dataset, profiles, part):
            _remove_excluded(scored, profiles.excluded_indptr[start:], profiles.excluded_item)
            lists = Recommendations.from_scores(scored.users, scored.items, scored.scores, query.n)
            if scored.are_normalized_ratings:
                ratings = dataset.scale.denormalize_ratings(lists.score)
                lists = lists._replace(score=dataset.scale.clip_ratings(ratings))
            start += len(scored.users)
            yield len(scored.users), lists


def _show_progress[T](batches: Iterator[tuple[int, T]], total: int) -> Iterator[tuple[int, T]]:
    with ProgressBar(None, "lists", total, leave=False, delay=2, disable=None) as progress:
        for batch in batches:
            progress.update(batch[0])
            yield batch


def _assign_models(
    fitted: FittedModel, query: Query
) -> Iterator[tuple[Model, Dataset, UserProfiles, Query]]:
    """Yield each model that answers a part of `query`, with that part and its users' profiles."""
    candidates = apply_conditions(fitted.dataset, query)
    if not isinstance(fitted.model, ProfileScorer):
        if candidates is None:
            candidates = np.arange(1, fitted.dataset.listed_item_count)
        user_count = int(query.users.max(initial=0)) + 1
        if query.interactions or query.links or user_count > fitted.dataset.user_count:
            fitted = add_users(fitted, user_count, query.interactions, query.links)
    if len(query.users) == 0 or (candidates is not None and len(candidates) == 0):
        return
    for model, rows in fitted.partition_users(query.users):
        part = query
        if fitted.base or candidates is not None:
            part = replace(query, users=query.users[rows], candidates=candidates)
        dataset = (
            fitted.base.dataset if fitted.base and model is not fitted.model else fitted.dataset
        )
        yield model, dataset, UserProfiles.from_query(dataset, part), part


def _remove_excluded(scored: ScoredItems, indptr: np.ndarray, excluded: np.ndarray) -> None:
    """Set the scores of excluded items and of padding to -inf. `indptr` starts at this batch."""
    users, items, scores, _ = scored
    row_numbers, indptr = np.arange(len(users)), indptr[: len(users) + 1]
    rows, excluded = row_numbers.repeat(indptr[1:] - indptr[:-1]), excluded[indptr[0] : indptr[-1]]
    if items.ndim == 1:
        columns = np.minimum(items.searchsorted(excluded), len(items) - 1)
        is_found = items[columns] == excluded
        scores[rows[is_found], columns[is_found]] = -np.inf
        return
    is_excluded = items == UNKNOWN
    if len(excluded):
        excluded_keys, keys = rows << 32 | excluded, row_numbers[:, None] << 32 | items
        is_excluded |= excluded_keys.take(excluded_keys.searchsorted(keys), mode="clip") == keys
    scores[is_excluded] = -np.inf
