"""Converting ids and numbers from any data type."""

import re
from datetime import date
from decimal import Decimal
from numbers import Integral
from uuid import UUID

import numpy as np
import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.reading.table import RowError, RowValidator

NUMBER = re.compile(r"[-+\u2212]?([0-9]+([.,][0-9]+|\.)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
NULL_TOKENS = ["", "na", "n/a", "nan", "nat", "null", "none", "\\n", "#n/a"]
"""Representations of a missing value, in lower case. They do not apply to an id column."""
INEXACT_ID = "is a floating-point number too large to be an exact id"
INEXACT_ID_ADVICE = "store ids as text or integers"


def is_number(text: str) -> bool:
    return NUMBER.fullmatch(text) is not None


def format_id(value: object) -> str:
    """Return the id string of `value`: 7, 7.0 and "7" are all "7"."""
    match value:
        case str():
            return str.__str__(value)
        case bool() | np.bool_():
            return str(value).lower()
        case Integral():
            return str(int(value))
        case float() | np.floating() if np.isfinite(value):
            if abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
                raise SocialrecError(f"{value} {INEXACT_ID}; {INEXACT_ID_ADVICE}")
            return np.format_float_positional(value + 0, trim="-")  # adding 0 turns -0.0 into 0.0
        case Decimal() if value.is_finite():
            return str(int(value) if value == value.to_integral() else value)
        case bytes():
            return value.decode(errors="backslashreplace")
        case UUID() | date() if value == value:  # pandas' NaT is a date that differs from itself
            return str(value)
    description = repr(value).partition("\n")[0][:60]
    raise SocialrecError(
        f"{description} (of type {type(value).__name__}) is not an id; an id is text or a number"
    )


def cast_to_text(column: pl.Series) -> pl.Series:
    """Cast to stripped strings, with null for blank cells and unsupported types."""
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.repeat(None, len(column), dtype=pl.String, eager=True).alias(column.name)
    return column.cast(pl.String).str.strip_chars().replace("", None)


def infer_numeric_type(column: pl.Series) -> pl.Series:
    """Cast strings to floats if all of them parse, because floats are faster to validate."""
    if column.dtype != pl.String:
        return column
    numbers = column.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == column.null_count() else column


def cast_to_numbers(column: pl.Series) -> pl.Series:
    """Cast to floats, with null for non-numeric cells. A comma is a decimal separator."""
    column = infer_numeric_type(column)
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    text = cast_to_text(column).str.replace_many([",", "\u2212"], [".", "-"])
    return text.cast(pl.Float64, strict=False)


def is_mostly_numeric(column: pl.Series) -> bool:
    return 2 * cast_to_numbers(column).count() > count_non_missing(column)


def find_missing_cells(column: pl.Series) -> pl.Series:
    """Return a mask of the cells that are null, NaN or in `NULL_TOKENS`."""
    if column.dtype in TEXT_TYPES:
        return cast_to_text(column).str.to_lowercase().is_in(NULL_TOKENS).fill_null(True)
    return column.is_nan().fill_null(True) if column.dtype.is_float() else column.is_null()


def count_non_missing(column: pl.Series) -> int:
    return len(column) - int(find_missing_cells(column).sum())


def convert_ids(column: pl.Series, validator: RowValidator) -> pl.Series:
    if column.dtype.is_nested():
        raise SocialrecError(
            f"{validator.table.name}: the {column.name} column holds lists, not ids"
        )
    if column.dtype.is_float():
        column = _cast_whole_floats(column.fill_nan(None), validator)
    if column.dtype.is_integer() or column.dtype in TEXT_TYPES:
        ids = column.cast(pl.String)
    else:
        texts = [None if value is None else format_id(value) for value in column]
        ids = pl.Series(column.name, texts, pl.String)
    if ids.has_nulls() or (ids == "").any():
        validator.flag_values(ids, ids.is_null() | (ids == ""), "is missing")
    return ids


def normalize_integer_ids(ids: pl.Series) -> pl.Series:
    """Normalize 8.0 and 008 to 8. Ids that are not integers are unchanged."""
    return ids.str.replace(r"^0*([0-9]+?)(?:[.,]0+)?$", "${1}")


def convert_numbers(
    column: pl.Series, validator: RowValidator, is_exempt: pl.Series | None = None, advice: str = ""
) -> pl.Series:
    """Cast to floats, and flag the rows without a finite number, except where `is_exempt`."""
    table = validator.table
    if column.dtype.is_nested() or column.dtype.is_temporal():
        raise SocialrecError(
            f"{table.name}: the {column.name} column holds {column.dtype}, not numbers"
        )
    if column.dtype == pl.String and (has_comma := column.str.contains(",", literal=True)).any():
        is_grouped = column.str.contains(r"^\s*-?[1-9]\d{0,2},\d{3}\s*$")
        if (is_grouped == has_comma).all():
            row = is_grouped.arg_true()[0]
            raise RowError(
                f"{table.locate_row(row)}: the comma in the {column.name} {column[row]!r} may mark "
                "a decimal or thousands; write the number without a comma"
            )
    numbers = cast_to_numbers(column)
    is_invalid = ~numbers.is_finite().fill_null(False)
    if is_exempt is not None:
        is_invalid &= ~is_exempt
    validator.flag_values(column, is_invalid, "is not a finite number", advice)
    return numbers


def _cast_whole_floats(column: pl.Series, validator: RowValidator) -> pl.Series:
    """Cast floating-point ids to integers, if all of them are integral."""
    is_inexact = column.abs() >= 2.0 ** (53 if column.dtype == pl.Float64 else 24)
    if is_inexact.any():
        row = is_inexact.arg_true()[0]
        raise SocialrecError(
            f"{validator.table.locate_row(row)}: the {column.name} {column[row]} {INEXACT_ID}; "
            f"{INEXACT_ID_ADVICE}"
        )
    return column.cast(pl.Int64) if (column == column.floor()).all() else column
