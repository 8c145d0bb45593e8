"""Checks on the distribution of ratings: missing-value sentinels, outliers and counts."""

import re

import numpy as np
import polars as pl

from socialrec.core.errors import SocialrecError

COMMON_SENTINEL = re.compile(r"-?9+|-1|-?9+8|7{2,}|8{2,}|255")
MAX_DISCRETE_LEVELS = 101
MIN_LEVELS = 3
"""Excluding the suspect value. Fewer levels do not determine the bounds of the scale."""


def check_missing_value_sentinels(
    ratings: pl.Series, name: str, known_sentinels: str | None
) -> None:
    """Reject ratings whose minimum or maximum is isolated from the scale, or dominates it.

    Args:
        known_sentinels: The value of `data.missing_rating_value`, which the advice extends.
    """
    levels, counts = count_levels(ratings.drop_nulls())
    if len(levels) <= MIN_LEVELS or "none" in map(
        str.strip, (known_sentinels or "").lower().split(",")
    ):
        return
    for step in (-1, 1):  # from the highest value down, then from the lowest up
        if cause := _describe_suspect_value(levels[::step], counts[::step]):
            value, other_levels = levels[::step][0], levels[::step][1:]
            setting = "data.missing_rating_value=" + (
                f"{known_sentinels}," if known_sentinels else ""
            )
            raise SocialrecError(
                f"{name}: the rating {value:.15g} ({counts[::step][0]:,} of {len(ratings):,} rows) "
                f"{cause} the others ({other_levels.min():g} to {other_levels.max():g}), like a "
                f"sentinel for 'not rated'; set {setting}{value:.15g} to read those rows as "
                f"unrated, or {setting}none if it is a rating"
            )


def has_long_tail(ratings: pl.Series) -> bool:
    """Return whether the highest value is far beyond most, as with play counts or an outlier."""
    low, high, highest = np.quantile(ratings.to_numpy(), [0.1, 0.9, 1])
    return bool(high > low and highest - high > 4 * (high - low))


def count_levels(ratings: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values in ascending order, and the count of each."""
    table = ratings.alias("level").value_counts().sort("level")
    return table["level"].to_numpy(), table["count"].to_numpy().astype(np.int64)


def _describe_suspect_value(levels: np.ndarray, counts: np.ndarray) -> str | None:
    """Describe why the extreme value `levels[0]` may be a sentinel, or return None."""
    value, count, other_levels, other_counts = levels[0], counts[0], levels[1:], counts[1:]
    steps = np.abs(np.diff(other_levels))
    gap, span, step = abs(other_levels[0] - value), steps.sum(), steps.min()
    is_sentinel = COMMON_SENTINEL.fullmatch(f"{value:.15g}") is not None
    is_discrete = span <= step * MAX_DISCRETE_LEVELS and other_counts.sum() >= 2 * len(other_levels)
    is_contiguous = is_discrete and steps.max() <= 2 * step

    if is_discrete:
        is_isolated = (is_sentinel and gap > span and value != -1) or (
            is_contiguous and (gap > 2 * span or (is_sentinel and value > 0 and gap > 3 * step))
        )
    else:  # here a single extreme value is an outlier, but one that recurs is a sentinel
        is_isolated = gap > span and count >= (2 if is_sentinel else max(3, 0.01 * counts.sum()))
    if value == -1 < other_levels[0]:  # the only negative value
        is_isolated |= other_levels[-1] >= 5 or (other_levels[0] > 0 and other_levels[-1] >= 3)
    if value == 0 < other_levels[0] and is_discrete:
        is_isolated |= gap >= 2 * step and count >= max(5, 2 * other_counts[0]) and is_contiguous
    if is_isolated:
        return "is isolated from"

    # Count data decays from 0, whereas a rating scale has many values in its upper half.
    upper_share = other_counts[other_levels > other_levels.mean()].sum() / other_counts.sum()
    is_frequent = count >= max(10, 0.3 * counts.sum(), 2 * other_counts[0])
    is_dominant = value == 0 < other_levels[0] and is_frequent and upper_share >= 0.25
    return "dominates" if is_dominant else None
