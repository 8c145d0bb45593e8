"""Merging new rows into a dataset's tables, and finding what differs between two datasets."""

import dataclasses

import numpy as np

from socialrec.core.dataset import MISSING_VALUES, UNKNOWN, Dataset, Interactions, Links
from socialrec.core.errors import SocialrecError
from socialrec.core.updates import DatasetChange

ABSENT = -1


def find_rows[T: (Interactions, Links)](table: T, pairs: T) -> np.ndarray:
    """Return, for each row of `pairs`, the row of `table` with the same pair, or `ABSENT`."""
    keys, search_keys = _compute_keys(table), _compute_keys(pairs)
    order = keys.argsort(kind="stable")
    rows = np.append(order, ABSENT)[np.searchsorted(keys[order], search_keys)]
    return np.where(gather_values(keys, rows, ABSENT) == search_keys, rows, ABSENT)


def gather_values(column: np.ndarray | None, rows: np.ndarray, default: float) -> np.ndarray:
    """Return `column[rows]`, with `default` for `ABSENT` rows, and for all if `column` is None."""
    return np.full(len(rows), default) if column is None else np.append(column, default)[rows]


def merge_interactions(dataset: Dataset, new: Interactions) -> Interactions:
    """Upsert `new`. A pair keeps its stored rating, count and time where `new` has none.

    A dataset without ratings or times gains none.
    """
    old = dataset.interactions
    rows, columns = find_rows(old, new), {}
    if old.rating is not None:
        columns["rating"] = gather_values(old.rating, rows, np.nan)
        if new.rating is not None:
            _validate_ratings(dataset, new.rating)
            columns["rating"] = np.where(np.isnan(new.rating), columns["rating"], new.rating)
    if old.time is not None:
        new_time = np.nan if new.time is None else new.time
        columns["time"] = np.fmax(gather_values(old.time, rows, np.nan), new_time)
    count = gather_values(old.count, rows, 1.0) if new.count is None else new.count
    if old.count is None and (count != 1).any():
        old = dataclasses.replace(old, count=np.ones(len(old)))
    return old.upsert_rows(Interactions(new.user, new.item, count=count, **columns))


def merge_links(old: Links, new: Links) -> Links:
    """Upsert `new`, except self-links and rows older than the stored one.

    Rows whose weight is not positive stay in the result, and stand for removed links.
    """
    new = new[new.truster != new.trustee]
    old = dataclasses.replace(old, weight=old.get_weights())
    if new.time is not None or old.time is not None:
        stored_time = gather_values(old.time, find_rows(old, new), np.nan)
        time = stored_time if new.time is None else new.time
        new = dataclasses.replace(new, time=np.fmax(time, stored_time))[~(time < stored_time)]
        if old.time is None and not np.isnan(time).all():
            old = dataclasses.replace(old, time=np.full(len(old), np.nan))
    return old.upsert_rows(new)


def compare_datasets(old: Dataset, new: Dataset) -> DatasetChange:
    """Return how `new` differs from `old`, all of whose users and items it has."""
    return DatasetChange(
        np.pad(np.arange(old.user_count), (0, new.user_count - old.user_count)),
        np.pad(np.arange(old.item_count), (0, new.item_count - old.item_count)),
        _compare_tables(old.interactions, new.interactions, "count"),
        _compare_tables(old.links, new.links, "weight"),
    )


def renumber_users[T: (Interactions, Links)](table: T, new_index: np.ndarray) -> T:
    """Map each user through `new_index`, and drop the rows of those that map to `UNKNOWN`."""
    names = ("truster", "trustee") if isinstance(table, Links) else ("user",)
    columns = {name: new_index[getattr(table, name)] for name in names}
    is_kept = np.all([column != UNKNOWN for column in columns.values()], axis=0)
    return dataclasses.replace(table, **columns)[is_kept]


def _compute_keys(table: Interactions | Links) -> np.ndarray:
    first, second, *_ = table.get_columns().values()
    return first.astype(np.int64) << 32 | second


def _compare_tables[T: (Interactions, Links)](old: T, new: T, value_name: str) -> T:
    """Return the new and the changed rows, and with 0 in the column `value_name` the removed."""
    rows, is_removed = find_rows(old, new), np.ones(len(old), bool)
    is_changed = rows == ABSENT
    is_removed[rows[~is_changed]] = False
    for name, column in list(new.get_columns().items())[2:]:
        stored = gather_values(getattr(old, name), rows, MISSING_VALUES[name])
        is_changed |= (column != stored) & ~(np.isnan(column) & np.isnan(stored))
    changed = new[is_changed]
    if not is_removed.any():
        return changed
    if getattr(changed, value_name) is None:
        changed = dataclasses.replace(changed, **{value_name: np.ones(len(changed))})
    zeros = {value_name: np.zeros(is_removed.sum())}
    return changed.upsert_rows(dataclasses.replace(old[is_removed], **zeros))


def _validate_ratings(dataset: Dataset, ratings: np.ndarray) -> None:
    low = min(np.nanmin(dataset.ratings), dataset.scale.minimum)
    high = max(np.nanmax(dataset.ratings), dataset.scale.maximum)
    if len(outliers := ratings[(ratings < low) | (ratings > high)]):
        raise SocialrecError(
            f"the new rating {outliers[0]:g} is off the scale of {low:g} to {high:g}"
        )
