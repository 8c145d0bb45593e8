"""Verdicts on the claims in `claims.yaml`, computed from the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import yaml

from socialrec.metrics.significance import METRICS, Estimate, Interval, Metric, estimate_metric

from .published import get_published_errors
from .results import DatasetResults

EQUIVALENCE_MARGIN = 0.005
"""About half of the published difference in RMSE between SR-BS and its best baseline."""
SUPPORTED, REFUTED, INCONCLUSIVE = "held", "did not hold", "could not be told"


@dataclass(frozen=True)
class Claim:
    """`claims.yaml` describes the fields."""

    source: str
    statement: str
    lower: Sequence[str] = ()
    equivalent: Sequence[str] = ()
    references: Sequence[str] = ()
    reproduces: Sequence[str] = ()
    datasets: Sequence[str] = ()
    metrics: Sequence[Metric] = METRICS

    @property
    def result_names(self) -> set[str]:
        return {*self.lower, *self.equivalent, *self.references, *self.reproduces}


class Comparison(NamedTuple):
    dataset_title: str
    first: str
    second: str
    metric: Metric
    difference: Estimate

    @property
    def seed_count(self) -> int:
        return len(self.difference.values)


class ComparisonResult(NamedTuple):
    comparison: Comparison
    interval: Interval
    verdict: str


class ClaimResult(NamedTuple):
    claim: Claim
    comparison_results: list[ComparisonResult]

    @property
    def verdict(self) -> str:
        """A claim is the conjunction of its comparisons, so a refuted comparison refutes it."""
        verdicts = {result.verdict for result in self.comparison_results}
        if REFUTED in verdicts:
            return REFUTED
        return SUPPORTED if verdicts == {SUPPORTED} else INCONCLUSIVE

    @property
    def depends_on_one_seed(self) -> bool:
        """Whether the verdict needs an interval that omits the variance between seeds."""
        is_single_seed = [
            result.comparison.seed_count == 1
            for result in self.comparison_results
            if result.verdict == self.verdict
        ]
        if self.verdict == REFUTED:
            return all(is_single_seed)
        return self.verdict == SUPPORTED and any(is_single_seed)


def read_claims() -> list[Claim]:
    by_source = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return [Claim(source, **claim) for source, claims in by_source.items() for claim in claims]


def evaluate_claim(claim: Claim, study: list[DatasetResults]) -> ClaimResult:
    """Test `claim` on those of its data sets that have every result that it names."""
    comparisons = [
        comparison
        for results in study
        if not claim.datasets or results.dataset in claim.datasets
        if claim.result_names <= results.groups.keys()
        for comparison in _iterate_comparisons(claim, results)
    ]
    comparison_results = []
    for comparison in comparisons:
        interval = comparison.difference.compute_interval(len(comparisons))
        verdict = _classify_interval(claim, interval)
        comparison_results.append(ComparisonResult(comparison, interval, verdict))
    return ClaimResult(claim, comparison_results)


def _iterate_comparisons(claim: Claim, results: DatasetResults) -> Iterator[Comparison]:
    groups, names = results.groups, [*claim.lower, *claim.equivalent]
    for first, second, metric in product(names, claim.references, claim.metrics):
        if difference := groups[first].estimate_difference(groups[second], metric):
            yield Comparison(results.title, first, second, metric, difference)
    for name, metric in product(claim.reproduces, claim.metrics):
        if published := get_published_errors(results.dataset, name, metric).get(claim.source):
            measured = estimate_metric(groups[name].get_error_sums("warm"), metric)
            difference = measured._replace(values=measured.values - published)
            yield Comparison(results.title, name, f"published {published:.4f}", metric, difference)


def _classify_interval(claim: Claim, interval: Interval) -> str:
    if not claim.equivalent:
        return {-1: SUPPORTED, 0: INCONCLUSIVE, 1: REFUTED}[interval.sign]
    if interval.low > EQUIVALENCE_MARGIN or interval.high < -EQUIVALENCE_MARGIN:
        return REFUTED
    is_inside = interval.low > -EQUIVALENCE_MARGIN and interval.high < EQUIVALENCE_MARGIN
    return SUPPORTED if is_inside else INCONCLUSIVE
