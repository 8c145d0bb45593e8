"""Confidence intervals for metrics and for their differences. docs/study.md has the formulas.

A user's ratings are not independent, so the unit is a user or a group of users, with all of their
rows in all runs. Arrays have one row for each run.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

CONFIDENCE = 0.95
MIN_P_VALUE = 1e-12

Metric = Literal["rmse", "mae"]
METRICS: tuple[Metric, ...] = ("rmse", "mae")


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """Return 1 or -1, or 0 if the interval contains zero."""
        return (self.low > 0) - (self.high < 0)


class Estimate(NamedTuple):
    """A metric for each run, with the influence function of each group of users."""

    values: np.ndarray
    influence: np.ndarray
    """Runs x groups."""
    group_count: int
    """The number of non-empty groups."""

    def subtract(self, other: Estimate) -> Estimate:
        """Return the paired difference. Both must have scored the same rows in each run."""
        return Estimate(
            self.values - other.values, self.influence - other.influence, self.group_count
        )

    def compute_interval(self, family: int = 1) -> Interval:
        """Compute the interval of the mean over runs, Bonferroni-corrected for `family` intervals.

        It has Satterthwaite's degrees of freedom, and is too narrow with few noisy runs.
        """
        if self.group_count < 2:
            return self._build_interval(math.inf)
        user_variance, run_variance = self._decompose_variance()
        variance = user_variance + run_variance
        if variance == 0:
            return self._build_interval(0)
        share, run_degrees = run_variance / variance, max(len(self.values) - 1, 1)
        degrees_of_freedom = 1 / (
            (1 - share) ** 2 / (self.group_count - 1) + share**2 / run_degrees
        )
        return self._build_interval(
            _compute_t_quantile(degrees_of_freedom, family) * math.sqrt(variance)
        )

    def compute_conservative_interval(self, family: int, is_stochastic: bool) -> Interval:
        """Compute an interval that, unlike `interval`, keeps its coverage with few runs.

        Each variance is scaled by the t quantile of its own degrees of freedom. One run of a
        stochastic model leaves none for the training noise, so that interval is unbounded.
        """
        return self._build_interval(self._compute_half_width(1 - CONFIDENCE, family, is_stochastic))

    def compute_p_value(self, family: int, is_stochastic: bool) -> float:
        """Return the significance level at which the conservative interval ends at zero."""
        distance = abs(self.values.mean())

        def compute_margin(log_level: float) -> float:
            return distance - self._compute_half_width(math.exp(log_level), family, is_stochastic)

        if compute_margin(0) <= 0:
            return 1.0
        if compute_margin(math.log(MIN_P_VALUE)) >= 0:
            return MIN_P_VALUE
        return math.exp(brentq(compute_margin, math.log(MIN_P_VALUE), 0))

    def _compute_half_width(self, level: float, family: int, is_stochastic: bool) -> float:
        run_count = len(self.values)
        if self.group_count < 2 or (is_stochastic and run_count < 2):
            return math.inf
        user_deviation, run_deviation = map(math.sqrt, self._decompose_variance())
        return math.hypot(
            _compute_t_quantile(self.group_count - 1, family, level) * user_deviation,
            _compute_t_quantile(max(run_count - 1, 1), family, level) * run_deviation,
        )

    def _decompose_variance(self) -> tuple[float, float]:
        """Return the variance of the mean over runs due to user sampling, and due to training."""
        run_count, correction = len(self.values), self.group_count / (self.group_count - 1)
        user_variance = correction * np.square(self.influence.mean(0)).sum()
        if run_count == 1:
            return user_variance, 0.0
        # Training noise is the variance between runs that their test rows leave unexplained.
        row_variance = correction * self.influence.var(0, ddof=1).sum()
        return user_variance, max(self.values.var(ddof=1) - row_variance, 0) / run_count

    def _build_interval(self, half_width: float) -> Interval:
        mean = float(self.values.mean())
        return Interval(mean, mean - half_width, mean + half_width)


def _compute_t_quantile(
    degrees_of_freedom: float, family: int, level: float = 1 - CONFIDENCE
) -> float:
    return -float(stdtrit(degrees_of_freedom, level / (2 * family)))


def estimate_mean(counts: np.ndarray, totals: np.ndarray) -> Estimate:
    """Estimate a mean from each group's number of terms and their sum, both runs x groups."""
    term_count = counts.sum(1, keepdims=True)
    mean = totals.sum(1, keepdims=True) / term_count
    return Estimate(mean[:, 0], (totals - counts * mean) / term_count, int(counts.any(0).sum()))


def estimate_metric(sums: np.ndarray, metric: Metric) -> Estimate:
    """Estimate `metric` from stacked `ErrorSums`, which must count a row in each run."""
    estimate = estimate_mean(sums[:, 0], sums[:, 1 if metric == "mae" else 2])
    if metric == "mae":
        return estimate
    roots = np.sqrt(estimate.values)
    influence = estimate.influence / (2 * np.where(roots > 0, roots, 1))[:, None]
    return Estimate(roots, influence, estimate.group_count)
