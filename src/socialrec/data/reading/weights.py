"""Link weights, from numbers, from words such as "distrust" or from a flag such as `blocked`."""

import re

import polars as pl

from socialrec.data.reading.names import normalize_column_name
from socialrec.data.reading.table import RowValidator
from socialrec.data.reading.values import (
    NULL_TOKENS,
    TEXT_TYPES,
    cast_to_numbers,
    cast_to_text,
    convert_numbers,
)

DISTRUST = (
    r"(dis|mis|un)trust(ed|s)?|(block|mute|ban|ignore|blacklist|dislike|unfollow|unfriend)"
    r"(d|ed|ned|s)?|rejected|declined|foes?|enem(y|ies)|hostile|neg(ative)?"
)
TRUST = r"trust(ed|s)?|friends?|follow(s|ed|ing)?|pos(itive)?"
DISTRUST_FLAG = re.compile(rf"(is|has|was)?({DISTRUST})(at|on|flag|user)?")
TRUST_FLAG = re.compile(r"(is)?(trust(ed|s)?|positive)|isfriend|label|type|relation")
TRUE_WORDS = ["true", "t", "yes", "y"]
FALSE_WORDS = ["false", "f", "no", "n"]
MAX_CATEGORIES = 21
"""A column with more distinct values is free text or a measurement, and not a link type."""


def may_mark_distrust(column: pl.Series, column_name: str) -> bool:
    """Return whether some links would turn into distrust if `column` were their weight."""
    name = normalize_column_name(column_name)
    if column.dtype.is_nested() or column.dtype == pl.Object:
        return DISTRUST_FLAG.fullmatch(name) is not None and column.count() > 0
    values = column.unique()
    if DISTRUST_FLAG.fullmatch(name):
        return _is_flag_set(values).any()
    numbers, words = cast_to_numbers(values), cast_to_text(values).str.to_lowercase()
    if TRUST_FLAG.fullmatch(name) and ((numbers == 0).any() or words.is_in(FALSE_WORDS).any()):
        return True
    if len(values) > MAX_CATEGORIES:
        return (numbers < 0).any() and (numbers.abs() <= 1).all()
    return (numbers < 0).any() or words.str.contains(f"^({DISTRUST})$").any()


def contains_weight_words(column: pl.Series) -> bool:
    words = cast_to_text(column).drop_nulls()
    return not _parse_words(words).has_nulls()


def convert_weights(
    column: pl.Series, column_name: str, validator: RowValidator, *, is_explicit: bool
) -> pl.Series:
    """Convert `column` to weights, of which 0 and less mean distrust.

    Args:
        is_explicit: Whether `data.weight_column` chose the column. If that column marks distrust,
            the rows that it does not mark are trust, whether they are blank or hold another word.
    """
    if DISTRUST_FLAG.fullmatch(normalize_column_name(column_name)) and not column.dtype.is_nested():
        return 1.0 - 2.0 * _is_flag_set(column).cast(pl.Float64)
    weights = cast_to_numbers(column)
    if weights.has_nulls() and column.dtype in TEXT_TYPES:
        words = cast_to_text(column)
        if weights.count():  # among numbers, a dash is a placeholder and not a sign
            words = words.replace("-", None)
        weights = weights.fill_null(_parse_words(words))
    if is_explicit and (weights <= 0).any():
        is_unmarked = cast_to_text(column).str.contains(r"^\D*$").fill_null(True)
        weights = weights.set(weights.is_null() & is_unmarked, 1.0)
    convert_numbers(column, validator, is_exempt=weights.is_finite().fill_null(False))
    return weights


def _is_flag_set(column: pl.Series) -> pl.Series:
    is_unset = cast_to_text(column).str.to_lowercase().is_in([*FALSE_WORDS, *NULL_TOKENS])
    return ~(is_unset.fill_null(True) | (cast_to_numbers(column) == 0).fill_null(False))


def _parse_words(text: pl.Series) -> pl.Series:
    word = pl.lit(text).str.to_lowercase()
    weight = (
        pl.when(word.str.contains(rf"^({DISTRUST}|-)$"))
        .then(-1.0)
        .when(word.is_in(FALSE_WORDS))
        .then(0.0)
        # networkx writes {} after an edge without attributes.
        .when(word.str.contains(rf"^({TRUST}|\+|\{{\}})$") | word.is_in(TRUE_WORDS))
        .then(1.0)
    )
    return pl.select(weight).to_series()
