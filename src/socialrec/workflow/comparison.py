"""Paired comparisons between the user's own runs."""

import logging
from collections.abc import Iterator, Sequence
from itertools import combinations
from os import PathLike
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.core.metric_names import (
    BASELINES,
    DEFAULT_CUTOFF,
    RANKING_METRICS,
    RATING_METRICS,
    TOP10_CUTOFF,
    Metric,
)
from socialrec.metrics.list_report import drop_repeated_pairs, get_ranks
from socialrec.metrics.ranking import compute_user_metrics
from socialrec.metrics.significance import Estimate, Interval, estimate_mean, estimate_metric
from socialrec.metrics.sums import compute_error_sums
from socialrec.workflow.experiments import (
    OUTPUT_COLUMNS,
    Experiment,
    read_experiment,
    validate_pairing,
)

log = logging.getLogger(__name__)

IS_RATED = pl.col("rating").is_not_null()
SLICES = {
    "rating": {"warm": IS_RATED & pl.col("warm"), "all": IS_RATED},
    "ranking": {"known": pl.col("known"), "all": pl.lit(True)},
}
"""The rows on which metrics are compared, by the metrics' objective."""


class Score(NamedTuple):
    """One experiment's metric on one slice."""

    name: str
    rows: str
    metric: Metric
    estimate: Estimate
    is_stochastic: bool


class Difference(NamedTuple):
    first: Score
    second: Score
    interval: Interval
    p_value: float

    @property
    def better(self) -> str:
        direction = 1 if self.first.metric.objective == "ranking" else -1
        return {1: "first", 0: "tie", -1: "second"}[self.interval.sign * direction]

    def to_row(self) -> dict[str, Any]:
        return {
            "first": self.first.name,
            "second": self.second.name,
            "rows": self.first.rows,
            "metric": str(self.first.metric),
            "seeds": len(self.first.estimate.values),
            **dict(zip(("difference", "low", "high"), self.interval, strict=True)),
            "better": self.better,
            "p_value": self.p_value,
        }


def compare(*runs: str | PathLike[str], metric: str | Sequence[str] | None = None) -> pl.DataFrame:
    """Compare every two runs on their test rows, or a single run with `bias` or `popular`.

    Args:
        runs: Each is the directory of a pipeline run, with one seed or several, its
            `predictions.parquet`, or a directory that holds one such run for each seed. Seeds are
            paired in the order of their names.
        metric: One or several, as `rmse` or `ndcg@20`. By default RMSE and MAE if every run
            predicts ratings, and otherwise the four ranking metrics at `evaluate.k`.

    Returns:
        The first run's metric minus the second's, for warm or known rows and for all rows, with
        simultaneous 95% confidence intervals and p-values with the same correction. `better` is
        "first", "second" or "tie". One seed gives no estimate of a stochastic model's training
        variance, so its interval is unbounded: a tie.

    Raises:
        SocialrecError: A run is unfinished or lacks the metric, the seeds of one run differ in
            their model, settings or data, or two runs have different test rows.
    """
    return pl.DataFrame([row.to_row() for row in compute_differences(score_runs(runs, metric))])


def score_runs(
    runs: Sequence[str | PathLike[str]], metric: str | Sequence[str] | None
) -> list[list[Score]]:
    """Return the scores of all runs, for each slice and metric."""
    if not runs:
        raise SocialrecError("name at least one run to compare")
    experiments = [read_experiment(run) for run in runs]
    validate_pairing(experiments)
    metrics = _resolve_metrics([metric] if isinstance(metric, str) else metric, experiments)
    scores = list(_iterate_scores(experiments, metrics))
    if not scores:
        raise SocialrecError(f"{experiments[0].name} has no rated test rows to compare errors on")
    if len(experiments[0].predictions) == 1 and any(run.is_stochastic for run in experiments):
        log.warning(
            "one seed cannot separate a difference from training noise; for a winner, give each "
            "side several values of train.seed, as with run --seeds (at least 2, better 5)"
        )
    return scores


def compute_differences(scores: list[list[Score]]) -> list[Difference]:
    """Test every two scores of each list, corrected for the number of all tests."""
    pairs = [pair for group in scores for pair in combinations(enumerate(group), 2)]
    slice_order = list(dict.fromkeys(group[0].rows for group in scores))
    pairs.sort(key=lambda pair: (slice_order.index(pair[0][1].rows), pair[0][0], pair[1][0]))
    differences = []
    for (_, first), (_, second) in pairs:
        estimate = first.estimate.subtract(second.estimate)
        options = len(pairs), first.is_stochastic or second.is_stochastic
        interval = estimate.compute_conservative_interval(*options)
        differences.append(Difference(first, second, interval, estimate.compute_p_value(*options)))
    return differences


def _resolve_metrics(names: Sequence[str] | None, experiments: list[Experiment]) -> list[Metric]:
    k = min(experiment.k or DEFAULT_CUTOFF for experiment in experiments)
    all_predict_ratings = all(experiment.predicts_ratings for experiment in experiments)
    names = names or (RATING_METRICS if all_predict_ratings else RANKING_METRICS)
    metrics = list(dict.fromkeys(Metric.parse(name, k) for name in names))
    for experiment in experiments:
        for metric in metrics:
            if metric.k is None and not experiment.predicts_ratings:
                raise SocialrecError(
                    f"{experiment.name} has no predicted ratings, so it has no {metric}; "
                    f"choose a ranking metric, such as ndcg@{k}"
                )
            if metric.k and (not experiment.k or metric.k > max(experiment.k, TOP10_CUTOFF)):
                raise SocialrecError(
                    f"{experiment.name} has not stored ranks down to {metric.k}, which {metric} "
                    f"needs; run it again with evaluate.k={metric.k}"
                )
    return metrics


def _iterate_scores(experiments: list[Experiment], metrics: list[Metric]) -> Iterator[list[Score]]:
    reference = experiments[0].predictions
    users = pl.Enum(pl.concat(rows["user"] for rows in reference).unique().sort())
    group = pl.col("user").cast(users).to_physical()
    for objective in dict.fromkeys(metric.objective for metric in metrics):
        column, baseline_column = OUTPUT_COLUMNS[objective]
        sides = [(experiment, column) for experiment in experiments]
        if len(experiments) == 1:
            baseline = experiments[0]._replace(name=BASELINES[objective], is_stochastic=False)
            sides.append((baseline, baseline_column))
        for label, row_filter in SLICES[objective].items():
            if any(rows.filter(row_filter).is_empty() for rows in reference):
                continue
            for metric in (metric for metric in metrics if metric.objective == objective):
                scores = []
                for (name, predictions, is_stochastic, _), column in sides:
                    tables = [
                        rows.filter(row_filter).with_columns(group=group) for rows in predictions
                    ]
                    estimate = _estimate(tables, column, metric, len(users.categories))
                    scores.append(Score(name, label, metric, estimate, is_stochastic))
                yield scores


def _estimate(tables: list[pl.DataFrame], column: str, metric: Metric, user_count: int) -> Estimate:
    """Estimate `metric` from one table for each seed, whose column `group` is the user's index."""
    if metric.k is None:
        sums = np.array([compute_error_sums(rows, user_count, column) for rows in tables])
        return estimate_metric(sums, cast(Any, metric.name))
    counts, totals = np.zeros((2, len(tables), user_count))
    for index, rows in enumerate(map(drop_repeated_pairs, tables)):
        users = rows["group"].to_numpy()
        values = compute_user_metrics(users, get_ranks(rows, column), metric.k)[metric.name]
        counts[index, users], totals[index, np.unique(users)] = 1, values
    return estimate_mean(counts, totals)
