"""Cells that list several ids, such as a user's friends."""

import re

import polars as pl

from socialrec.data.reading.names import normalize_column_name
from socialrec.data.reading.table import RowValidator
from socialrec.data.reading.values import NULL_TOKENS, TEXT_TYPES, convert_ids

DELIMITERS = (",", ";", "|", " ")
BRACKETED = r"(?s)^[\[({].*[\])}]$"
PLURAL_NAME = re.compile(r"(friend|follow|followee|follower|trustee|neighbou?r)(s|ids|list)")


def split_id_lists(
    column: pl.Series, column_name: str, other_ids: pl.Series, validator: RowValidator
) -> pl.Series | None:
    """Return a list of ids for each row, or None if each cell of `column` is one id.

    Args:
        other_ids: The other id column, which shows the format of a single id.
    """
    if column.dtype in (pl.List, pl.Array):
        lists = column.arr.to_list() if column.dtype == pl.Array else column
        if lists.dtype == pl.List(pl.Float64):
            return lists.list.eval(pl.element().drop_nans().cast(pl.String).str.strip_suffix(".0"))
        convert_ids(lists.explode().head(0), validator)  # rejects nested elements
        return lists.cast(pl.List(pl.String)).list.drop_nulls()
    if (
        column.dtype not in TEXT_TYPES
        or other_ids.dtype.is_nested()
        or other_ids.dtype == pl.Object
    ):
        return None
    column = column.cast(pl.String)
    if not column.str.contains_any([*DELIMITERS, "["]).any():
        return None
    other_ids = other_ids.unique().cast(pl.String)
    is_empty = column.str.to_lowercase().is_in(NULL_TOKENS) & ~column.is_in(other_ids.implode())
    cells = column.set(is_empty.fill_null(True), None)
    if cells.str.contains(BRACKETED).all() and not other_ids.str.contains(BRACKETED).any():
        return split_cells(cells.str.slice(1).str.head(-1), _find_delimiter(cells) or ",")
    delimiter = _find_delimiter(cells)
    if delimiter is None or other_ids.str.contains(delimiter, literal=True).any():
        return None
    lists = split_cells(cells, delimiter)
    ids = lists.filter(lists.list.len() > 1).explode().drop_nulls()
    is_list_column = (
        PLURAL_NAME.fullmatch(normalize_column_name(column_name))
        or 2 * ids.is_in(other_ids.implode()).sum() > len(ids)
        # Unlike a name such as "Lee, Ann", a list of ids has a digit in every element.
        or (ids.str.contains(r"\d").all() and not cells.str.contains(r"^\d+,0+$").all())
    )
    return lists if is_list_column else None


def _find_delimiter(cells: pl.Series) -> str | None:
    return next(
        (
            delimiter
            for delimiter in DELIMITERS
            if cells.str.contains(delimiter, literal=True).any()
        ),
        None,
    )


def split_cells(cells: pl.Series, delimiter: str) -> pl.Series:
    element = pl.element().str.strip_chars().str.replace(r"""^u?['"](.*)['"]$""", "${1}")
    return cells.str.split(delimiter).list.eval(element.filter(element != ""))
