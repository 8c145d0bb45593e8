"""Inferring whether a column of the item table holds categories, tags or numbers."""

import re

import polars as pl

from socialrec.data.reading import dates
from socialrec.data.reading.id_lists import BRACKETED, split_cells
from socialrec.data.reading.table import RowValidator
from socialrec.data.reading.times import DATE
from socialrec.data.reading.values import (
    cast_to_numbers,
    cast_to_text,
    convert_numbers,
    count_non_missing,
    find_missing_cells,
    infer_numeric_type,
)

TAGS = pl.List(pl.String)
TAG_NAME = re.compile(r"(?i)(tags|genres|keywords|categories|labels|topics|subjects|_seq)$")
CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|code|key|zip|isbn\d*|sku|ean|upc|category|genre|brand|type|class)$"
    r"|:token$|^unnamed: \d+$)|[a-z]I[dD]$"
)
"""The name of a column whose numbers are labels, and have no order."""
PLACEHOLDERS = ["(no genres listed)", "-", "?"]
URL = r"^(?:[a-z][a-z0-9+]*://|www\.)"
QUANTITY = r"^[$€£¥]?\s*(-?\d+(?:[.,]\d+)?)\s*[$€£¥%]?$"
GROUPED_NUMBERS = {
    ",": r"^\D?[1-9]\d{0,2}(,\d{3})+(\.\d+)?\s*\D?$",
    ".": r"^\D?[1-9]\d{0,2}(\.\d{3})+,\d+\s*\D?$",
}
"""By thousands separator."""
MIN_EVIDENCE_COUNT = 20
"""With fewer values, it can be chance that all of them differ."""
MAX_DISTINCT_SHARE = 0.9
MAX_MEAN_LABEL_LENGTH = 60


def infer_attribute(column: pl.Series, column_name: str) -> pl.Series | None:
    """Convert `column` to its kind. Return None for free text, URLs, ids and empty columns."""
    if column.dtype in (pl.Object, pl.Binary, pl.Struct) or _is_prose(column, column_name):
        return None
    if not column.dtype.is_nested() and not CODE_NAME.search(column_name):
        numbers = _parse_numbers(column)
        # A few other values, such as "unknown", count as missing.
        words = _to_labels(column.filter(numbers.is_null()).unique()).drop_nulls()
        has_few_words = 2 * len(words) < numbers.drop_nulls().n_unique()
        if has_few_words and count_non_missing(column) < 2 * numbers.count():
            return numbers
    tags = _split_tags(column, column_name)
    attribute = _to_labels(column) if tags is None else tags
    labels = (attribute if tags is None else tags.explode()).drop_nulls()
    is_text = (
        labels.is_empty()
        or _has_long_values(labels)
        or 2 * int(labels.str.contains(URL).sum()) > len(labels)
    )
    is_unique = labels.n_unique() > MAX_DISTINCT_SHARE * len(labels) >= MIN_EVIDENCE_COUNT
    return None if is_text or is_unique else attribute


def convert_attribute(
    column: pl.Series, column_name: str, dtype: pl.DataType, validator: RowValidator
) -> pl.Series:
    """Convert `column` to the kind that `dtype` stands for."""
    if dtype == pl.Float64:
        numbers = _parse_numbers(column)
        if not numbers.count():
            convert_numbers(column, validator, is_exempt=_to_labels(column).is_null())
        return numbers
    if dtype == pl.String:
        return _to_labels(column)
    tags = _split_tags(column, column_name)
    return split_cells(_to_labels(column), "|") if tags is None else tags


def _is_prose(column: pl.Series, column_name: str) -> bool:
    """Detect long text that lists no tags, before the slower conversions."""
    if column.dtype != pl.String or TAG_NAME.search(column_name) or not _has_long_values(column):
        return False
    return 2 * int(column.str.contains(r"\||^\[").sum()) < column.count()


def _has_long_values(texts: pl.Series) -> bool:
    return texts.str.len_chars().cast(pl.Int64).sum() > MAX_MEAN_LABEL_LENGTH * texts.count()


def _to_labels(column: pl.Series) -> pl.Series:
    labels = cast_to_text(column)
    if column.dtype.is_float():
        labels = labels.str.strip_suffix(".0")
    return labels.set(find_missing_cells(labels) | labels.is_in(PLACEHOLDERS), None)


def _parse_numbers(column: pl.Series) -> pl.Series:
    """Parse numbers, prices and dates, the last to Unix seconds. Other cells give null."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / 1e6
    if not (column := infer_numeric_type(column)).dtype.is_numeric():
        if not cast_to_text(column).str.contains(r"^\W*\d|\d{4}").any():  # no number and no date
            return pl.repeat(None, len(column), dtype=pl.Float64, eager=True)
        text = _to_labels(column).str.replace_all(r"(\d)\s(\d{3})", "${1}${2}")
        for separator, pattern in GROUPED_NUMBERS.items():
            is_grouped = text.str.contains(pattern).fill_null(False)
            text = text.str.replace_all(separator, "", literal=True).zip_with(is_grouped, text)
        column = text.str.replace(QUANTITY, "${1}")
    numbers = cast_to_numbers(column)
    may_be_dates = column.dtype == pl.String and column.count() and not numbers.count()
    if may_be_dates and column.str.contains(DATE).all():
        seconds = dates.parse_uniform_dates(column)
        return numbers if seconds is None else seconds
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def _split_tags(column: pl.Series, column_name: str) -> pl.Series | None:
    """Return a list of tags for each row, or None if each cell of `column` is one label."""
    if column.dtype in (pl.List, pl.Array):
        lists = column.arr.to_list() if column.dtype == pl.Array else column
        while lists.explode().dtype == pl.List:  # such as Amazon's paths of categories
            lists = lists.list.eval(pl.element().explode())
        if lists.explode().dtype in (pl.Struct, pl.Array, pl.Object, pl.Binary):
            return None
        tag = pl.element().str.strip_chars()
        return lists.cast(TAGS).list.eval(tag.filter(tag != ""))
    cells = _to_labels(column)
    if cells.count() and cells.str.contains(BRACKETED).all():
        return split_cells(cells.str.replace_all(r"^[({]|[)}]$|[\[\]]", ""), ",")
    has_tag_name = TAG_NAME.search(column_name) is not None
    for delimiter in "|;," + " " * column_name.endswith("_seq"):
        if cells.str.contains(delimiter, literal=True).any():
            tags = split_cells(cells, delimiter)
            # The parts of one label, such as "Lee, Ann", are more varied than the labels are.
            has_combinations = tags.explode().drop_nulls().n_unique() < cells.n_unique()
            if delimiter == "|" or has_tag_name or has_combinations:
                return tags
    return split_cells(cells, "|") if has_tag_name else None
