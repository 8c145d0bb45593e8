"""Building the one `Query`, by index, from a caller's ids and arguments."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import compress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from socialrec.api.query_arguments import (
    EXCLUDE,
    HISTORY,
    TRUST,
    ArgumentError,
    Row,
    RowSchema,
    collect_numbers,
    parse_conditions,
    parse_rows,
    parse_time,
)
from socialrec.api.vocabulary import Vocabulary, collect_ids
from socialrec.core.dataset import UNKNOWN, Dataset, Interactions, Links
from socialrec.core.query import Query
from socialrec.core.sparse import select_ranges
from socialrec.features.trending import find_end_time

log = logging.getLogger(__name__)

type IndexByUser = dict[str | None, int]
"""In the order of the request. The key None is a visitor without an id."""


class EncodedQuery(NamedTuple):
    query: Query
    index_by_user: IndexByUser
    users_without_data: Collection[str | None]


class QueryEncoder:
    """Takes Python values, and uses no polars for them."""

    def __init__(self, dataset: Dataset, users: Vocabulary, items: Vocabulary) -> None:
        self._dataset, self._users, self._items = dataset, users, items

    def encode_query(
        self,
        users: Any,
        n: int,
        *,
        candidates: Any = None,
        exclude: Any = None,
        where: Mapping[str, Any] | None = None,
        history: Any = None,
        trust: Any = None,
        exhaustive: bool = False,
        timestamp: Any = None,
    ) -> EncodedQuery:
        """Encode the arguments of `Recommender.recommend`."""
        validate_length(n)
        dataset = self._dataset
        history_rows = trust_rows = excluded_rows = list[Row]()
        if history is not None:
            history_rows = parse_rows(
                history, HISTORY, "rating" if dataset.has_ratings else "count"
            )
        if trust is not None:
            trust_rows = parse_rows(trust, TRUST, "weight")
        ids: list[Any]
        if users is not None:
            ids = collect_ids(users, "user")
        elif history is None and trust is None:
            ids = self._users.list_ids(slice(UNKNOWN + 1, None))
        else:
            ids = [row.owner for row in history_rows + trust_rows] or [None]
        index_by_user = dict(zip(ids, self._users.list_indices(ids), strict=True))
        if timestamp is not None:
            if self._end_time is None:
                raise ArgumentError("timestamp", "the model was fitted on data without times")
            timestamp = parse_time(timestamp, self._end_time, "timestamp")
        candidates = self.encode_candidates(candidates)
        if exclude is not None:
            candidates, excluded_rows = self._apply_exclusions(exclude, candidates, index_by_user)

        history_rows = _select_rows(history_rows, HISTORY, index_by_user, self._items)
        trust_rows = _select_rows(trust_rows, TRUST, index_by_user, self._users)
        with_data = {row.owner for row in history_rows}
        if trust_rows:
            weights = collect_numbers(trust_rows, TRUST, "weight")
            weights[np.isnan(weights)] = 1
            with_data.update(row.owner for row in compress(trust_rows, weights > 0))
        without_data = _index_new_users(index_by_user, with_data, excluded_rows, dataset.user_count)
        interactions = links = exclusions = None
        if history_rows:
            interactions = self._encode_history(history_rows, index_by_user, timestamp)
        if trust_rows:
            links = Links(*_encode_pairs(trust_rows, index_by_user, self._users), weights)
        if excluded_rows:
            exclusions = Interactions(*_encode_pairs(excluded_rows, index_by_user, self._items))
        query = Query(
            np.array(sorted(set(index_by_user.values())), np.int32),
            n,
            candidates,
            exclusions,
            {} if where is None else parse_conditions(where, dataset.item_attributes),
            interactions,
            links,
            timestamp,
            exhaustive,
        )
        return EncodedQuery(query, index_by_user, without_data)

    def encode_candidates(self, candidates: Any) -> np.ndarray | None:
        if candidates is None:
            return None
        ids = collect_ids(candidates, "item")
        indices = np.unique(np.array(self._items.list_indices(ids), np.int64))
        if len(indices) == 0 or indices[0] != UNKNOWN:
            return indices
        unseen_ids = [item for item in ids if self._items.get_index(item) == UNKNOWN]
        if len(indices) == 1:
            cause = f"the model has seen none of the candidates, such as {unseen_ids[0]!r}"
            raise ArgumentError("candidates", cause)
        log_unseen_ids(unseen_ids, "candidates are ignored")
        return indices[1:]

    @cached_property
    def _end_time(self) -> float | None:
        times = self._dataset.interactions.time
        if times is None or np.isnan(times).all():
            return None
        return find_end_time(times[~np.isnan(times)])

    def _apply_exclusions(
        self, exclude: Any, candidates: np.ndarray | None, users: Collection[str | None]
    ) -> tuple[np.ndarray | None, list[Row]]:
        """Return the candidates and the excluded pairs, with the items for all in the smaller."""
        rows = parse_rows(exclude, EXCLUDE)
        rows = [row for row in rows if self._items.get_index(row.target) != UNKNOWN]
        pairs = [row for row in rows if row.owner is not None and row.owner in users]
        items = [row.target for row in rows if row.owner is None]
        if len(users) == 1 or not items:
            return candidates, pairs + [Row(user, item, {}) for item in items for user in users]
        if candidates is None:
            candidates = np.arange(UNKNOWN + 1, self._dataset.item_count)
        return candidates[~np.isin(candidates, self._items.list_indices(items))], pairs

    def _encode_history(
        self, rows: list[Row], index_by_user: IndexByUser, timestamp: float | None
    ) -> Interactions:
        """A row without a time is as recent as the query."""
        dataset, end_time = self._dataset, self._end_time
        users, items = _encode_pairs(rows, index_by_user, self._items)
        ratings, counts = (collect_numbers(rows, HISTORY, name) for name in ("rating", "count"))
        self._validate_ratings(ratings)
        if (counts <= 0).any():
            raise ArgumentError("history", f"a count must be positive, not {np.nanmin(counts):g}")
        times = None
        if end_time is not None:
            now = end_time if timestamp is None else timestamp
            values = (row.values.get("time") for row in rows)
            times = np.array(
                [now if v is None else parse_time(v, end_time, "history") for v in values]
            )
        history = Interactions(
            users, items, ratings if dataset.has_ratings else None, counts, times
        )
        if users.min() < dataset.user_count:
            _fill_from_stored_rows(history, dataset)
        counts[np.isnan(counts)] = 1
        return (
            history
            if dataset.interactions.count is not None
            else dataclasses.replace(history, count=None)
        )

    def _validate_ratings(self, ratings: np.ndarray) -> None:
        if len(given := ratings[~np.isnan(ratings)]) == 0:
            return
        if not self._dataset.has_ratings:
            raise ArgumentError("history", "the model was fitted without ratings; pass none")
        low, high = self._rating_range
        if given.min() < low or given.max() > high:
            outlier = given.min() if given.min() < low else given.max()
            cause = f"the rating {outlier:g} is off the scale of {low:g} to {high:g}"
            raise ArgumentError("history", cause)

    @cached_property
    def _rating_range(self) -> tuple[float, float]:
        ratings, scale = self._dataset.rated.ratings, self._dataset.scale
        return ratings.min(initial=scale.minimum), ratings.max(initial=scale.maximum)


def validate_length(n: Any) -> None:
    if type(n) is not int and (isinstance(n, bool) or not isinstance(n, Integral)):
        raise ArgumentError("n", f"the length of a list must be an integer, not {n!r:.60}")
    if n < 1:
        raise ArgumentError("n", f"the length of a list must be at least 1, not {n}")


def log_unseen_ids(ids: Collection[str | None], consequence: str) -> None:
    if ids:
        log.warning("unseen %s: %d, such as %r", consequence, len(ids), next(iter(ids)))


def _select_rows(
    rows: list[Row], schema: RowSchema, users: Collection[str | None], targets: Vocabulary
) -> list[Row]:
    """Return the rows of `users` whose target the model has seen, each with its owner."""
    selected, unseen_ids = [], []
    for row, index in zip(rows, targets.list_indices([row.target for row in rows]), strict=True):
        if row.owner is None:
            if len(users) != 1:
                cause = f"rows without a {schema.owner} need a query for one user, not {len(users)}"
                raise ArgumentError(schema.argument, cause)
            row = Row(next(iter(users)), row.target, row.values)
        if row.owner in users:
            if index == UNKNOWN:
                unseen_ids.append(row.target)
            else:
                selected.append(row)
    log_unseen_ids(unseen_ids, f"ids in {schema.argument} are ignored")
    return selected


def _index_new_users(
    index_by_user: IndexByUser,
    with_data: set[str | None],
    excluded_rows: list[Row],
    user_count: int,
) -> Collection[str | None]:
    """Give an index from `user_count` to each unseen user with rows. Return those without data."""
    unseen_users = [user for user, index in index_by_user.items() if index == UNKNOWN]
    if not unseen_users:
        return ()
    # One unseen user shares `UNKNOWN` with no other, so exclusions need no index of their own.
    with_rows = with_data.union(row.owner for row in excluded_rows if len(unseen_users) > 1)
    new_users = [user for user in unseen_users if user in with_rows]
    index_by_user.update(
        zip(new_users, range(user_count, user_count + len(new_users)), strict=True)
    )
    return dict.fromkeys(user for user in unseen_users if user not in with_data)


def _encode_pairs(
    rows: list[Row], index_by_user: IndexByUser, targets: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    owners = np.array([index_by_user[row.owner] for row in rows], np.int32)
    return owners, np.array(targets.list_indices([row.target for row in rows]), np.int32)


def _fill_from_stored_rows(history: Interactions, dataset: Dataset) -> None:
    """Keep the stored rating and count of a pair for which `history` gives none."""
    users = np.unique(history.user[history.user < dataset.user_count])
    stored = dataset.interactions[select_ranges(dataset.by_user.indptr, users)[1]]
    stored_keys, keys = (rows.user.astype(np.int64) << 32 | rows.item for rows in (stored, history))
    positions = np.searchsorted(stored_keys, keys)
    is_stored = positions < np.searchsorted(stored_keys, keys, "right")
    for values, stored_values in ((history.rating, stored.rating), (history.count, stored.count)):
        if values is not None and stored_values is not None:
            is_filled = is_stored & np.isnan(values)
            values[is_filled] = stored_values[positions[is_filled]]
