"""The leaderboard, and the README's extract of it."""

from itertools import combinations, product
from statistics import mean

from socialrec.metrics.significance import METRICS, Interval, Metric
from socialrec.metrics.tables import Table, format_difference, format_mean_and_deviation

from ..published import get_published_errors
from ..results import DatasetResults, RunGroup
from . import figures
from .section import Section, compute_simultaneous_intervals

FEATURED_MODELS = ("sr-bs-plus", "s4rec", "trustsvd", "sr-bs", "ghscf")
ERROR_COLUMNS = ["Seeds", "Device", "RMSE, warm", "Published", "MAE, warm", "Published"]
ERROR_COLUMNS += ["RMSE, all", "MAE, all"]

PairwiseDifferences = dict[tuple[str, str, Metric], Interval]


def build_leaderboard_section(study: list[DatasetResults]) -> Section:
    tables, plots = [], []
    for results in study:
        pairs = _compare_all_pairs(results)
        tables += [_build_ranking_table(results, pairs), _build_pairs_table(results, pairs)]
        if panel := _select_differences_from_bias(results, pairs):
            plots.append(
                figures.plot_differences({results.title: panel}, "RMSE minus that of bias")
            )
    text = (
        "Means over seeds, with their standard deviation. Models are in order of their RMSE to "
        "that of bias on the same splits. One that is beaten by none is tied for first. Intervals "
        "hold together for all pairs of models on a data set, in both errors. That makes them very "
        "wide for a model whose few trainings vary, which then ties with most. Published figures "
        "come from other splits, and a split alone can move RMSE by 0.01."
    )
    return Section("Leaderboard", text, tables, plots)


def build_headline(study: list[DatasetResults]) -> tuple[Table, figures.Plot | None]:
    """Return the table and the plot for the README."""
    rows = []
    for model in (*FEATURED_MODELS, "bias"):
        groups = (results.groups.get(model) for results in study)
        rows.append([model, *(_format_headline_cell(group) if group else "" for group in groups)])
    for model, paper in (("sr-bs", "SR-BS"), ("ghscf", "GHSCF")):
        errors = (
            get_published_errors(results.dataset, model, "rmse").get(paper) for results in study
        )
        rows.append([f"{paper} as published", *(f"{rmse:.4f}" if rmse else "" for rmse in errors)])
    table = Table(
        "", ["", *(results.title for results in study)], [row for row in rows if any(row[1:])]
    )
    panels = {
        results.title: panel
        for results in study
        if (panel := _select_differences_from_bias(results, _compare_all_pairs(results)))
    }
    label = "Test RMSE minus that of bias. Blue: better. Grey: a tie. Orange: worse."
    return table, figures.plot_differences(panels, label) if panels else None


def format_seeds_and_device(group: RunGroup) -> list[str]:
    return [str(len(group.runs)), group.device]


def format_error_cells(dataset: str, name: str, group: RunGroup) -> list[str]:
    """Return one cell for each of `ERROR_COLUMNS`."""
    row = format_seeds_and_device(group)
    for metric in METRICS:
        published_errors = dict.fromkeys(get_published_errors(dataset, name, metric).values())
        row += [
            format_mean_and_deviation(group.get_errors(metric)),
            ", ".join(f"{error:.4f}" for error in published_errors),
        ]
    return row + [format_mean_and_deviation(group.get_errors(metric, "all")) for metric in METRICS]


def _compare_all_pairs(results: DatasetResults) -> PairwiseDifferences:
    """Return the first model's error minus the second's, in both orders."""
    groups, keys = results.groups, product(combinations(results.ranked_models, 2), METRICS)
    intervals = compute_simultaneous_intervals(
        {
            (first, second, metric): groups[first].estimate_difference(groups[second], metric)
            for (first, second), metric in keys
        }
    )
    return intervals | {
        (second, first, metric): Interval(-value, -high, -low)
        for (first, second, metric), (value, low, high) in intervals.items()
    }


def _select_differences_from_bias(
    results: DatasetResults, pairs: PairwiseDifferences
) -> dict[str, Interval]:
    return {
        model: pairs[model, "bias", "rmse"]
        for model in results.ranked_models
        if (model, "bias", "rmse") in pairs
    }


def _build_ranking_table(results: DatasetResults, pairs: PairwiseDifferences) -> Table:
    rows = []
    for model in results.ranked_models:
        group, others = results.groups[model], set(results.ranked_models) - {model}
        beaten_by = sum(pairs[model, other, "rmse"].sign > 0 for other in others)
        comparison_cells = [
            f"{group.rmse_ratio:.3f}",
            str(beaten_by),
            format_difference(pairs.get((model, "bias", "rmse"))),
        ]
        errors = format_error_cells(results.dataset, model, group)
        rows.append([model, *comparison_cells, *errors, f"{group.median_seconds:.2f}"])
    header = ["Model", "To bias", "Beaten by", "RMSE minus that of bias", *ERROR_COLUMNS, "Seconds"]
    return Table(results.title, header, rows)


def _build_pairs_table(results: DatasetResults, pairs: PairwiseDifferences) -> Table:
    rows = []
    for first, second in combinations(results.ranked_models, 2):
        seed_count = min(len(results.groups[model].runs) for model in (first, second))
        rows.append(
            [
                first,
                second,
                str(seed_count),
                *(format_difference(pairs[first, second, metric]) for metric in METRICS),
            ]
        )
    header = ["First", "Second", "Seeds", "RMSE, first minus second", "MAE"]
    return Table(f"{results.title}: every pair of models", header, rows, is_collapsed=True)


def _format_headline_cell(group: RunGroup) -> str:
    return f"{mean(group.get_errors('rmse')):.4f} ({group.rmse_ratio:.3f}, {len(group.runs)})"
