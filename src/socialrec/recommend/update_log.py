"""Merging a file's rows so that applying them again changes nothing. See docs/updates.md."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from socialrec.core.dataset import Dataset, Interactions, Links
from socialrec.core.protocols import State
from socialrec.core.state import add_prefix, select_prefix
from socialrec.data.aggregation import aggregate_interactions, has_events
from socialrec.recommend.merging import (
    ABSENT,
    find_rows,
    gather_values,
    merge_interactions,
    merge_links,
    renumber_users,
)

NO_INDICES, NO_VALUES = np.empty(0, np.int32), np.empty(0)
NO_INTERACTIONS = Interactions(NO_INDICES, NO_INDICES, count=NO_VALUES, time=NO_VALUES)
COUNT_TOLERANCE = 1e-12
"""Relative. A floating-point sum depends on the order of its terms."""


class Ids(NamedTuple):
    """The external ids, by index."""

    users: pl.Series
    items: pl.Series

    def compute_digest(self, totals: Interactions) -> int:
        """Hash the pairs and their nonzero counts, whatever their order and their indices."""
        user_hashes, item_hashes = (
            np.array([xxh3_64_intdigest(data, seed) for data in ids.to_list()], np.uint64)
            for seed, ids in enumerate(column.fill_null("").cast(pl.Binary) for column in self)
        )
        counts = _get_counts(totals).astype(np.float32)
        odd_factors = 2 * counts.view(np.uint32).astype(np.uint64) + 1
        keys = user_hashes[totals.user] + item_hashes[totals.item] * odd_factors
        return xxh3_64_intdigest(np.sort(keys[counts != 0]).tobytes())


class UpdateLog(NamedTuple):
    """What a model remembers of its updates, beside its dataset. The field names are saved keys."""

    digests: np.ndarray = np.empty(0, np.uint64)
    """Of the training data, and of each applied file that has undated events."""
    last_totals: Interactions = NO_INTERACTIONS
    """For each pair, the sum of the undated events in the last of those files."""
    last_row_counts: Interactions = NO_INTERACTIONS
    """For the same pairs, the number of those events."""
    removed_interactions: Interactions = NO_INTERACTIONS
    """Tombstones of the pairs whose total fell to 0 or less."""
    removed_links: Links = Links()
    """Tombstones of dated unfollows, which an older follow must not undo."""

    @classmethod
    def from_state(cls, state: State) -> Self:
        fields: dict[str, Any] = {"digests": state["digests"]} if state else {}
        for name, default in cls._field_defaults.items():
            if columns := select_prefix(f"{name}.", state):
                fields[name] = type(default)(**columns)
        return cls(**fields)

    def to_state(self) -> State:
        state = {"digests": self.digests}
        for name, table in self._get_tables().items():
            state |= add_prefix(f"{name}.", table.get_columns() if table else {})
        return state if len(state) > 1 or len(self.digests) else {}

    def record_training_data(self, dataset: Dataset, ids: Ids) -> Self:
        """Add the digest of a dataset that no update has changed, if it has undated events."""
        rows = dataset.interactions
        is_dated = rows.time is not None and not np.isnan(rows.time).any()
        is_plain = rows.count is None and dataset.has_ratings and dataset.rated is dataset
        if len(self.digests) or is_dated or is_plain:
            return self
        return self._replace(digests=np.array([ids.compute_digest(rows)], np.uint64))

    def renumber_users(self, new_index: np.ndarray) -> Self:
        tables = self._get_tables().items()
        return self._replace(**{name: renumber_users(table, new_index) for name, table in tables})

    def _get_tables(self) -> dict[str, Any]:
        return {name: table for name, table in self._asdict().items() if name != "digests"}


def apply_links(old: Links, rows: Links, log: UpdateLog) -> tuple[Links, UpdateLog]:
    """Return the links after `rows`, which have one row for each pair, and the new log."""
    links = merge_links(merge_links(old, log.removed_links), rows)
    is_removed = links.get_weights() <= 0
    is_dated = np.zeros(len(links), bool) if links.time is None else ~np.isnan(links.time)
    return links[~is_removed], log._replace(removed_links=links[is_removed & is_dated])


def apply_interactions(
    dataset: Dataset, rows: Interactions, log: UpdateLog, ids: Ids
) -> tuple[Interactions, UpdateLog]:
    """Return the interactions after `rows`, in which pairs may repeat, and the new log."""
    old = dataset.interactions
    if len(rows) == 0:
        return old, log
    frame = pl.DataFrame(rows.get_columns(), nan_to_null=True)
    # Without their counts, so that no pair is dropped for its total in this file alone.
    pairs = aggregate_interactions(
        _clear_outdated_ratings(frame, old, rows).drop("count", strict=False)
    )
    pairs = pairs.drop("count", strict=False)
    latest = Interactions(**{column.name: column.to_numpy() for column in pairs})
    if not has_events(frame):
        return merge_interactions(dataset, latest), log

    known = NO_INTERACTIONS.upsert_rows(old).upsert_rows(log.removed_interactions)
    if old.time is None:  # the stored counts have no time to compare with
        rows, latest = (dataclasses.replace(table, time=None) for table in (rows, latest))
    count, log = _count_events(old, known, rows, latest, log, ids)
    latest = dataclasses.replace(latest, count=count)
    is_rated = ~np.isnan(gather_values(old.rating, find_rows(old, latest), np.nan))
    if old.rating is not None and latest.rating is not None:
        is_rated |= ~np.isnan(latest.rating)
    is_kept = is_rated | (count > 0)
    kept = dataclasses.replace(latest, count=np.where(count > 0, count, 1))[is_kept]
    merged = merge_interactions(dataset, kept)

    known_rows = find_rows(known, latest)
    time = np.fmax(gather_values(known.time, known_rows, np.nan), _get_times(latest))
    removed = dataclasses.replace(latest, time=time)[~is_kept & (known_rows != ABSENT)]
    removed = log.removed_interactions.upsert_rows(removed)
    removed = removed[find_rows(kept, removed) == ABSENT]
    return merged[find_rows(removed, merged) == ABSENT], log._replace(removed_interactions=removed)


def _clear_outdated_ratings(
    frame: pl.DataFrame, old: Interactions, rows: Interactions
) -> pl.DataFrame:
    """Set those ratings of `frame`, which holds `rows`, to null that a stored one supersedes."""
    if rows.rating is None or old.rating is None:
        return frame
    stored = find_rows(old, rows)
    is_outdated = _get_times(rows) < gather_values(old.time, stored, np.nan)
    is_outdated &= ~np.isnan(gather_values(old.rating, stored, np.nan))
    return frame.with_columns(frame["rating"].set(pl.Series(is_outdated), None))


def _count_events(
    old: Interactions,
    known: Interactions,
    rows: Interactions,
    pairs: Interactions,
    log: UpdateLog,
    ids: Ids,
) -> tuple[np.ndarray, UpdateLog]:
    """Return the new total of each of `pairs`, the distinct pairs of `rows`, and the new log.

    Args:
        known: The counts and times of `old` and of the tombstones.
    """
    pair, known_rows = find_rows(pairs, rows), find_rows(known, pairs)
    stored_count = gather_values(known.count, known_rows, 0.0)
    stored_time = gather_values(known.time, known_rows, np.nan)
    weights, times = _get_counts(rows), _get_times(rows)
    is_undated = np.isnan(times)

    def sum_by_pair(values: np.ndarray) -> Interactions:
        return Interactions(pairs.user, pairs.item, count=np.bincount(pair, values, len(pairs)))

    totals = sum_by_pair(weights)
    is_later = ~is_undated & ~(times <= stored_time[pair])
    count = stored_count + _get_counts(sum_by_pair(weights * is_later))
    if is_undated.any() and (digest := ids.compute_digest(totals)) not in log.digests.tolist():
        undated, row_counts = sum_by_pair(weights * is_undated), sum_by_pair(is_undated)
        if (find_rows(pairs, old) != ABSENT).all():  # a complete export
            count = _get_counts(totals)
        else:
            count += _get_counts(undated) - _find_overlap(undated, row_counts, log)
        has_rows = _get_counts(row_counts) > 0
        log = log._replace(
            digests=np.append(log.digests, np.uint64(digest)),
            last_totals=undated[has_rows],
            last_row_counts=row_counts[has_rows],
        )
    # A file that reaches a pair's stored time may hold further events of that same time.
    is_current = (known_rows == ABSENT) | (_get_times(pairs) >= stored_time)
    count = np.where(is_current, np.maximum(count, _get_counts(totals)), count)
    return np.where(np.isclose(count, stored_count, COUNT_TOLERANCE, 0), stored_count, count), log


def _find_overlap(totals: Interactions, row_counts: Interactions, log: UpdateLog) -> np.ndarray:
    """Return each pair's total in the last file, if this file extends that one, and else zeros."""
    rows = find_rows(totals, log.last_totals)
    added_row_counts = gather_values(row_counts.count, rows, 0) - _get_counts(log.last_row_counts)
    is_equal = np.isclose(gather_values(totals.count, rows, 0), _get_counts(log.last_totals))
    overlap = np.zeros(len(totals))
    if ((added_row_counts > 0) | ((added_row_counts == 0) & is_equal)).all():
        overlap[rows] = _get_counts(log.last_totals)
    return overlap


def _get_counts(rows: Interactions) -> np.ndarray:
    return np.ones(len(rows)) if rows.count is None else rows.count


def _get_times(rows: Interactions) -> np.ndarray:
    return np.full(len(rows), np.nan) if rows.time is None else rows.time
