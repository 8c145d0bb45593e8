"""How recent each interaction is, and which items trend, at a half-life chosen on the data."""

from typing import NamedTuple, Self

import numpy as np

from socialrec.core.dataset import Dataset, Interactions, cache_feature
from socialrec.features.feedback import compute_count_weights
from socialrec.features.trending import (
    MAX_HALF_LIVES,
    compute_decayed_counts,
    find_end_time,
    list_decay_rates,
)

CUT_QUANTILES = 0.9, 0.8, 0.7, 0.6, 0.5
"""Of the dated rows. Each cut's targets reach to the next later cut."""
MIN_DATED_SHARE = 0.1
SELECTION_CUT_COUNT, SELECTION_LIST_LENGTH = 3, 30
REFERENCE_RATE_INDEX = 2
ROW_RATE_FACTORS = 1, 6
"""Rows are weighted at these multiples of the reference decay rate."""


def find_temporal_cuts(rows: Interactions) -> list[tuple[float, float]]:
    """Return intervals (cut, end] that hold about a tenth of the rows each, the latest first.

    Equal times stay on one side. There are none where the rows cannot be cut by time.
    """
    if rows.time is None:
        return []
    times = np.sort(rows.time[~np.isnan(rows.time)])
    if len(times) <= MIN_DATED_SHARE * len(rows):
        return []
    cuts, end = [], times[-1]
    for quantile in CUT_QUANTILES:
        index = min(int(quantile * len(times)), np.searchsorted(times, end)) - 1
        if index >= 0:
            cuts.append((float(times[index]), float(end)))
            end = times[index]
    return cuts


def select_decay_rate(rows: Interactions, item_count: int) -> float:
    """Return the rate whose trending items are the most often taken up after the latest cuts."""
    rates, discounts = list_decay_rates(rows), 1 / np.log2(np.arange(SELECTION_LIST_LENGTH) + 2)
    gains = np.zeros(len(rates))
    for cut, end in find_temporal_cuts(rows)[:SELECTION_CUT_COUNT]:
        assert rows.time is not None
        later = rows[(rows.time > cut) & (rows.time <= end)]
        # As in NDCG, a user's rows share one user's weight.
        demand = np.bincount(later.item, np.bincount(later.user)[later.user] ** -0.5, item_count)
        is_taken_up = demand > 0
        earlier = rows[~(rows.time > cut)]
        for index, rate in enumerate(rates):
            counts = compute_decayed_counts(earlier, item_count, rate)
            top = np.argpartition(-counts, min(len(discounts), item_count - 1))[: len(discounts)]
            top = top[np.argsort(-counts[top], kind="stable")]
            gains[index] += discounts[: len(top)] @ demand[top] / demand[is_taken_up].sum()
    return rates[gains.argmax()]


class Weighting(NamedTuple):
    """How rows are weighted. It is chosen on the training data, and saved with a model."""

    decay_rate: float
    """Of the trend."""
    reference_rate: float
    """The unit of all other rates. It is positive only if the rows can be cut by time."""
    has_counts: float

    @classmethod
    def select(cls, dataset: Dataset) -> Self:
        rows = dataset.interactions
        decay_rate = select_decay_rate(rows, dataset.item_count)
        slowest_rate = list_decay_rates(rows)[: REFERENCE_RATE_INDEX + 1][-1]
        reference_rate = max(decay_rate, slowest_rate) if find_temporal_cuts(rows) else 0.0
        return cls(decay_rate, reference_rate, rows.count is not None)


class Recency(NamedTuple):
    """A dataset as seen at one time. Without times, `trend` is popularity."""

    clock: np.ndarray
    """The reference rate, and the earliest and the latest time."""
    trend: np.ndarray
    """By item: the decayed count, scaled so that its sum is the number of rows."""
    trend_order: np.ndarray
    """The items that may be listed, by descending `trend`."""
    row_weights: np.ndarray
    """Rows x weightings, each with a mean of 1: by count and age, by count alone, or none."""

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, weighting: Weighting, timestamp: float | None = None
    ) -> Self:
        """Rows after `timestamp` get no weight."""
        decay_rate, reference_rate, has_counts = weighting
        rows, item_count = dataset.interactions, dataset.item_count
        trend = compute_decayed_counts(rows, item_count, decay_rate, timestamp)
        order = np.argsort(-trend[1 : dataset.listed_item_count], kind="stable") + 1
        weights, first, last = compute_count_weights(rows)[:, None], 0.0, 0.0
        if reference_rate:
            assert rows.time is not None
            times = rows.time[~np.isnan(rows.time)]
            limit = np.inf
            if len(times):
                first = times.min()
                limit = limit if timestamp is None else max(timestamp, first)
                last = find_end_time(times[times <= limit])
            times = np.nan_to_num(rows.time, nan=first)
            ages = last - np.where(times <= limit, times.clip(max=last), times)
            weights = weights * decay_ages(ages, reference_rate)
        elif not has_counts:
            weights = weights[:, :0]
        return cls(
            np.array([reference_rate, first, last]),
            _scale_to_sum(trend, len(rows)),
            order.astype(np.int32),
            _scale_to_sum(weights, len(rows)),
        )

    @property
    def is_timed(self) -> bool:
        return bool(self.clock[0])


def decay_ages(ages: np.ndarray, reference_rate: float) -> np.ndarray:
    """Return a weight for each age and each of `ROW_RATE_FACTORS`. A negative age gets 0."""
    half_lives = (ages * reference_rate).astype(np.float32)[:, None]
    half_lives = half_lives * np.array(ROW_RATE_FACTORS, np.float32)
    return np.exp2(-half_lives.clip(0, MAX_HALF_LIVES / 2)) * (half_lives >= 0)


@cache_feature("recency", Recency)
def get_recency(dataset: Dataset) -> Recency:
    return Recency.from_dataset(dataset, Weighting.select(dataset))


def _scale_to_sum(weights: np.ndarray, total: int) -> np.ndarray:
    sums = weights.sum(0, dtype=np.float64)
    return np.ascontiguousarray(weights * (total / np.where(sums > 0, sums, 1)), np.float32)
