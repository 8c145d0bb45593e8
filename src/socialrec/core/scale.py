"""The rating scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

MAX_LEVEL_COUNT = 21
MAX_OUTLIER_SHARE = 0.01
"""Of the ratings, at each end of the scale."""
MAX_TAIL_LENGTH = 10
"""How far a tail may reach beyond the other ratings, in multiples of their range."""


@dataclass(frozen=True)
class RatingScale:
    """The scale that the training ratings show.

    Models work on normalized ratings: the distance from `mean`, in multiples of `unit_size`.
    """

    levels: np.ndarray
    """The values that occur, or quantiles where there are many. Outliers are not among them."""
    mean: float

    @classmethod
    def from_ratings(cls, ratings: np.ndarray) -> Self:
        levels, counts = np.unique(ratings, return_counts=True)
        if not _is_discrete_scale(levels):
            ratings = _clip_outliers(ratings)
            levels, counts = np.unique(ratings, return_counts=True)
        if len(levels) > MAX_LEVEL_COUNT:
            levels = levels[_find_quantile_indices(counts)]
        return cls(levels, float(ratings.mean()))

    @cached_property
    def minimum(self) -> float:
        return float(self.levels[0])

    @cached_property
    def maximum(self) -> float:
        return float(self.levels[-1])

    @cached_property
    def unit_size(self) -> float:
        """The papers' formulas count in stars. A scale unlike theirs is read as five stars."""
        span = self.maximum - self.minimum
        return 1.0 if 2 <= span <= 5 else span / 4

    @property
    def offset_count(self) -> int:
        """How many values the distance between two ratings can take, in whole units."""
        return int(np.ceil((self.maximum - self.minimum) / self.unit_size)) + 1

    @property
    def one_based_mean(self) -> float:
        """The mean rating in units, if the lowest rating counts as 1."""
        return 1 + (self.mean - self.minimum) / self.unit_size

    def find_level_indices(self, ratings: np.ndarray) -> np.ndarray:
        """Return the index of each rating's nearest level."""
        return np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, ratings)

    def clip_ratings(self, ratings: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(ratings, self.minimum), self.maximum)  # np.clip is slower

    def normalize_ratings(self, ratings: np.ndarray) -> np.ndarray:
        return (self.clip_ratings(ratings) - self.mean) / self.unit_size

    def denormalize_ratings(self, normalized: np.ndarray) -> np.ndarray:
        """Return float64 ratings, which may lie outside the scale."""
        return self.mean + self.unit_size * normalized.astype(np.float64)


def _is_discrete_scale(distinct_values: np.ndarray) -> bool:
    """Whether the sorted values span at most `MAX_LEVEL_COUNT` steps of their smallest gap."""
    steps = np.diff(distinct_values)
    return len(steps) == 0 or steps.sum() < MAX_LEVEL_COUNT * steps.min()


def _clip_outliers(values: np.ndarray) -> np.ndarray:
    """Replace each outlier with the nearest value that is not one (winsorization).

    The trimmed range leaves out `MAX_OUTLIER_SHARE` of the values at each end, or a few where the
    data is small. An outlier lies beyond a gap that is wider than this range, or further out than
    `MAX_TAIL_LENGTH`.
    """
    trimmed_count = min(max(int(MAX_OUTLIER_SHARE * len(values)), 3), len(values) // 10)
    ascending = np.sort(values)
    lower_tail, upper_tail = ascending[trimmed_count::-1], ascending[-1 - trimmed_count :]
    trimmed_range = upper_tail[0] - lower_tail[0]
    if trimmed_range == 0:
        return values

    def find_last_inlier(tail: np.ndarray) -> float:
        is_inlier = abs(np.diff(tail, prepend=tail[0])) <= trimmed_range
        is_inlier &= abs(tail - tail[0]) <= MAX_TAIL_LENGTH * trimmed_range
        return tail[np.logical_and.accumulate(is_inlier)][-1]

    return np.clip(values, find_last_inlier(lower_tail), find_last_inlier(upper_tail))


def _find_quantile_indices(counts: np.ndarray) -> np.ndarray:
    """Choose `MAX_LEVEL_COUNT` of the sorted distinct values that occur `counts` times each.

    The first and the last are chosen. The probabilities lie closer together near 0 and 1, where
    the values lie further apart.
    """
    ranks = np.arange(MAX_LEVEL_COUNT)
    probabilities = (1 - np.cos(np.pi * ranks / ranks[-1])) / 2
    # The cap keeps one frequent value, such as a count of 1, from taking most of the quantiles.
    cumulative = np.minimum(counts, counts.sum() / MAX_LEVEL_COUNT).cumsum()
    indices = np.searchsorted(cumulative, probabilities * cumulative[-1])
    # Where quantiles coincide, the neighboring values are taken.
    return ranks + np.maximum.accumulate(indices - ranks).clip(max=len(counts) - MAX_LEVEL_COUNT)
