"""A section of the report, and the confidence intervals of its tables."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from socialrec.metrics.significance import Estimate, Interval
from socialrec.metrics.tables import Table

from .figures import Plot


class Section(NamedTuple):
    title: str
    text: str
    tables: Sequence[Table]
    plots: Sequence[Plot] = ()


def compute_simultaneous_intervals[K](family: Mapping[K, Estimate | None]) -> dict[K, Interval]:
    """Return Bonferroni-corrected intervals for the estimates that are not None."""
    estimates = {key: estimate for key, estimate in family.items() if estimate}
    return {key: estimate.compute_interval(len(estimates)) for key, estimate in estimates.items()}
