"""Counts that decay with age. A decay rate is the reciprocal of a half-life, and 0 for no decay."""

import numpy as np

from socialrec.core.dataset import Interactions
from socialrec.features.feedback import compute_count_weights

HALF_LIVES_PER_SPAN = 2.0 ** np.arange(11)
SPAN_QUANTILES = 0.01, 0.99
"""The time span leaves out the extremes, which are often placeholders such as 0."""
END_QUANTILES = 0.95, 0.99
MAX_HALF_LIVES = 60
"""Older rows decay no further, so that a count stays far above the smallest float32."""


def list_decay_rates(rows: Interactions) -> list[float]:
    """Return 0, and then rates relative to the time span of `rows` if they have one."""
    if rows.time is None or len(times := rows.time[~np.isnan(rows.time)]) == 0:
        return [0.0]
    span = np.ptp(np.quantile(times, SPAN_QUANTILES)) or np.ptp(times)
    return [0.0, *(HALF_LIVES_PER_SPAN / span).tolist()] if span else [0.0]


def find_end_time(times: np.ndarray) -> float:
    """Return the latest of `times` that is not an outlier, such as a mistyped year.

    An outlier exceeds the upper of `END_QUANTILES` by more than the distance between the two.
    """
    lower, upper = np.quantile(times, END_QUANTILES)
    return float(times[times <= upper + (upper - lower)].max())


def compute_decayed_counts(
    rows: Interactions, item_count: int, decay_rate: float, timestamp: float | None = None
) -> np.ndarray:
    """Return each item's count weights up to and including `timestamp`, decayed and summed.

    Ages are measured from the end time of those rows, so a later `timestamp` changes nothing. A
    row without a time, and a `timestamp` before all rows, count as the earliest time.
    """
    weights = compute_count_weights(rows).astype(np.float64)
    if rows.time is not None:
        earliest = np.fmin.reduce(rows.time, initial=np.inf)
        is_visible = rows.time <= (np.inf if timestamp is None else max(timestamp, earliest))
        if is_visible.any():
            times = rows.time[is_visible]
            ages = find_end_time(times) - np.where(is_visible, rows.time, times.min())
            weights *= np.exp2(-np.clip(ages * decay_rate, 0, MAX_HALF_LIVES))
        weights *= is_visible | np.isnan(rows.time)
    return np.bincount(rows.item, weights, item_count).astype(np.float32)
