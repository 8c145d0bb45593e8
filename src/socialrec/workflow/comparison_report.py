"""A comparison as tables for a paper, in LaTeX or Markdown."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from socialrec.core.files import write_text
from socialrec.metrics.tables import (
    Table,
    escape_markdown,
    format_interval,
    format_mean_and_deviation,
)
from socialrec.workflow.comparison import Difference, Score, compute_differences, score_runs

REPORT_SUFFIXES = ".tex", ".md"
LATEX_HEADER = "% The preamble needs \\usepackage{booktabs,adjustbox}."
MIN_PRINTED_P_VALUE = 0.001


def write_report(
    runs: Sequence[str | PathLike[str]], metric: str | Sequence[str] | None, path: Path
) -> None:
    """Write each run's metrics and the tests of `compare`, in the format of the path's suffix."""
    scores = score_runs(runs, metric)
    tables = _tabulate_scores(scores), _tabulate_differences(compute_differences(scores))
    if path.suffix.lower() == ".tex":
        parts = [LATEX_HEADER, *(table.to_latex() for table in tables)]
    else:
        parts = [f"{escape_markdown(table.title)}\n\n{table.to_markdown()}" for table in tables]
    write_text(path, "\n".join(parts))


def _tabulate_scores(scores: list[list[Score]]) -> Table:
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for score in (score for group in scores for score in group):
        text = format_mean_and_deviation(score.estimate.values.tolist())
        cells.setdefault((score.name, score.rows), {})[str(score.metric)] = text
    metrics = list(dict.fromkeys(str(group[0].metric) for group in scores))
    rows = [[*key, *(row.get(metric, "") for metric in metrics)] for key, row in cells.items()]
    seed_count = len(scores[0][0].estimate.values)
    summary = f"mean ± standard deviation of {seed_count} seeds" if seed_count > 1 else "one seed"
    return Table(f"Test metrics: {summary}.", ["Run", "Rows", *metrics], rows)


def _tabulate_differences(differences: list[Difference]) -> Table:
    rows = [
        [
            *(row.first.name, row.second.name, row.first.rows, str(row.first.metric)),
            format_interval(row.interval),
            f"{row.p_value:.3f}"
            if row.p_value >= MIN_PRINTED_P_VALUE
            else f"< {MIN_PRINTED_P_VALUE}",
            row.better,
        ]
        for row in differences
    ]
    return Table(
        "Paired tests over users and seeds: the first run minus the second, with simultaneous 95% "
        "confidence intervals and Bonferroni-corrected p-values.",
        ["First", "Second", "Rows", "Metric", "Difference", "p", "Better"],
        rows,
    )
