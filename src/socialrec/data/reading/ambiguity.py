"""Checks that no unassigned column is a better candidate for a role."""

import re

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.reading.names import normalize_column_name
from socialrec.data.reading.table import ColumnIndices, Table
from socialrec.data.reading.times import is_mostly_times
from socialrec.data.reading.values import cast_to_numbers, count_non_missing, is_mostly_numeric
from socialrec.data.reading.weights import may_mark_distrust

RATING_WORD = re.compile(r"rating|score|stars?|grade|overall|vote$")
PERSONAL_RATING = re.compile(
    rf"(user|my|your|own|personal|given|review(er)?|customer|member)s?({RATING_WORD.pattern})"
)
OTHER_NUMBER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|session|position|price|age|year|month|day|hour|category)"
    r"(:\w+)?$|^unnamed: \d+$)|[a-z]I[dD]$"
)
MAX_EVENT_TYPES = 100
MIN_REPEATS = 10
"""The number of repeated ids that is needed to conclude that the id determines a value."""


def check_rating_column(table: Table, indices: ColumnIndices) -> None:
    """Reject a rating column that may be a joined average, if another may be the user's rating."""
    unused_indices = _list_unused_columns(table, indices)
    if table.header is None or not unused_indices:
        return
    names = list(map(normalize_column_name, table.header))
    ratings = cast_to_numbers(table.get_column(indices["rating"]))
    grouping_role = _find_grouping_role(table, indices, ratings)
    if grouping_role is None:
        if PERSONAL_RATING.fullmatch(names[indices["rating"]]):
            return
        unused_indices = [
            index for index in unused_indices if PERSONAL_RATING.fullmatch(names[index])
        ]
    elif (ratings % 0.5 == 0).all():  # an average would have finer fractions
        unused_indices = [index for index in unused_indices if RATING_WORD.search(names[index])]
    candidates = [
        index for index in unused_indices if _may_be_user_rating(table, indices, index, ratings)
    ]
    if candidates:
        candidates.sort(key=lambda index: not RATING_WORD.search(names[index]))
        labels = list(map(table.get_label, [*candidates[:4], indices["rating"]]))
        detail = (
            f"; {labels[-1]!r} is the same in all rows of each {grouping_role}, like an average"
        )
        raise SocialrecError(
            f"{table.name}: more than one column could be the rating"
            f"{detail if grouping_role else ''}; set "
            + " or ".join(f"data.rating_column={label}" for label in labels)
        )


def is_interaction_column(table: Table, indices: ColumnIndices, role: str) -> bool:
    """Return whether the column that is named for `role`, count or event, describes the row.

    Beside ratings, or under a generic name, it may instead be joined from the item or the user.
    """
    column = table.get_column(indices[role])
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return False
    name = normalize_column_name((table.header or [])[indices[role]])
    if role == "event" and column.n_unique() > MAX_EVENT_TYPES:
        return False
    if "rating" not in indices and name != "type":
        return True
    is_convertible = role == "event" or (
        cast_to_numbers(column).count() == count_non_missing(column) > 0
    )
    return is_convertible and not _find_grouping_role(table, indices, column)


def may_contain_ratings(table: Table, index: int) -> bool:
    name, column = (table.header or [])[index], table.get_column(index)
    is_number_column = is_mostly_numeric(column) and not is_mostly_times(column)
    return is_number_column and not OTHER_NUMBER_NAME.search(name)


def check_no_ignored_distrust(table: Table, indices: ColumnIndices) -> None:
    for index in _list_unused_columns(table, indices):
        if may_mark_distrust(table.get_column(index), table.header[index] if table.header else ""):
            label = table.get_label(index)
            current_label = table.get_label(indices["weight"]) if "weight" in indices else "none"
            raise SocialrecError(
                f"{table.name}: column {label!r} may mark distrust; set data.weight_column={label} "
                f"to read it, or data.weight_column={current_label} to ignore it"
            )


def check_not_count_column(table: Table, indices: ColumnIndices, role: str) -> None:
    """Reject a column such as `friends` that has one number for each user, and no lists."""
    name = table.header[indices[role]] if table.header else ""
    if name.strip().casefold() not in ("friends", "followers", "followees"):
        return
    users = table.get_column(indices["truster" if role == "trustee" else "trustee"])
    if is_mostly_numeric(table.get_column(indices[role])) and users.is_unique().all():
        raise SocialrecError(
            f"{table.name}: column {name!r} has one number for each user, and may be a count; "
            f"if it holds ids, set data.{role}_column={table.get_label(indices[role])}"
        )


def _list_unused_columns(table: Table, indices: ColumnIndices) -> list[int]:
    return [index for index in range(table.column_count) if index not in indices.values()]


def _may_be_user_rating(
    table: Table, indices: ColumnIndices, index: int, ratings: pl.Series
) -> bool:
    column = table.get_column(index)
    if not is_mostly_numeric(column) or is_mostly_times(column):
        return False
    values = cast_to_numbers(column)
    return (values != ratings).any() and not _find_grouping_role(table, indices, values)


def _find_grouping_role(table: Table, indices: ColumnIndices, values: pl.Series) -> str | None:
    """Return the role, item or user, whose id determines `values`."""
    for role in ("item", "user"):
        ids = table.get_column(indices[role])
        if ids.dtype == pl.Object:
            continue
        frame = pl.DataFrame({"id": ids, "value": values})
        # One id with two values is a counterexample, and the first rows usually have one.
        if all(part.n_unique() == part["id"].n_unique() for part in (frame.head(5000), frame)):
            repeat_count = frame.height - ids.n_unique()
            if repeat_count >= MIN_REPEATS and values.n_unique() > 1:
                return role
    return None
