"""The sections on training time, slices, predicted distributions and the data sets."""

import math

from socialrec.metrics.rating import ACTIVITY_SLICES
from socialrec.metrics.significance import METRICS, estimate_metric
from socialrec.metrics.tables import Table, format_mean_and_deviation

from ..published import COUNT_NAMES, get_published_counts
from ..results import DatasetResults, RunGroup
from . import figures
from .leaderboard import FEATURED_MODELS, format_seeds_and_device
from .section import Section

MIN_SECONDS = 0.01
"""The resolution of the recorded times. The logarithmic axis cannot show 0."""


def build_training_time_section(study: list[DatasetResults]) -> Section:
    plots = []
    for results in study:
        groups = {model: results.groups[model] for model in results.ranked_models}
        points = {
            model: (max(group.median_seconds, MIN_SECONDS), group.rmse_ratio)
            for model, group in groups.items()
        }
        plots.append(figures.plot_error_by_time(results.title, points))
    text = (
        "The median over seeds of one training, from prepared data to early stopping, on the "
        "device that the leaderboard names. It leaves out the ranker of sr-bs-plus, which ratings "
        "do not use."
    )
    return Section("Accuracy against training time", text, [], plots)


def build_slices_section(study: list[DatasetResults]) -> Section:
    tables, plots = [], []
    for results in study:
        groups = {model: results.groups[model] for model in results.ranked_models}
        names = [
            name
            for name in ACTIVITY_SLICES
            if all(len(group.get_error_sums(name)) for group in groups.values())
        ]
        rows = [
            [
                model,
                *format_seeds_and_device(group),
                *(_format_slice_rmse(group, name) for name in names),
                _format_cold_rmse(group),
            ]
            for model, group in groups.items()
        ]
        header = ["Model", "Seeds", "Device", *names, "Any, cold rows"]
        title = f"{results.title}: RMSE by the user's number of training ratings"
        tables.append(Table(title, header, rows, is_collapsed=True))
        featured = [model for model in FEATURED_MODELS if model in groups]
        if featured and "bias" in groups:
            lines = {
                model: [
                    _compute_rmse_difference(groups[model], groups["bias"], name) for name in names
                ]
                for model in featured
            }
            plots.append(figures.plot_error_by_slice(results.title, names, lines))
    text = (
        "Warm and cold test rows together. Few rows lie at the left, so the lines are noisy there."
    )
    return Section("Error by slice", text, tables, plots)


def build_distributions_section(study: list[DatasetResults]) -> Section:
    rows = []
    for results in study:
        for model in results.ranked_models:
            if "median" in (group := results.groups[model]).runs[0]:
                columns = [group.get_errors(metric) for metric in METRICS]
                columns += [
                    [run["median"]["warm"][metric] for run in group.runs] for metric in METRICS
                ]
                columns += [
                    [run["interval"][key] for run in group.runs] for key in ("coverage", "width")
                ]
                rows.append(
                    [
                        results.title,
                        model,
                        *format_seeds_and_device(group),
                        *map(format_mean_and_deviation, columns),
                    ]
                )
    header = ["Data set", "Model", "Seeds", "Device"]
    header += [
        f"{metric.upper()} of the {statistic}"
        for statistic in ("mean", "median")
        for metric in METRICS
    ]
    table = Table("Means, medians and intervals", [*header, "Coverage", "Width"], rows)
    text = (
        "Errors are on warm rows. Coverage is the share of all test ratings that lie from low to "
        "high. It exceeds its nominal value, because those ends are whole levels of the scale."
    )
    return Section("Predicted distributions", text, [table] if rows else [])


def build_datasets_section(study: list[DatasetResults]) -> Section:
    rows = []
    for results in study:
        sources = {"ours": results.data_summary, "paper": get_published_counts(results.dataset)}
        for source, counts in sources.items():
            if counts:
                users, items, ratings, links = (counts[name] for name in COUNT_NAMES)
                row = [f"{count:,}" for count in (users, items, ratings, links)]
                row += [f"{ratings / (users * items):.4%}", f"{links / users**2:.4%}"]
                rows.append([results.title, source, *row])
    header = ["Data set", "Count", "Users", "Items", "Ratings", "Links"]
    table = Table("SR-BS, Table 2", [*header, "Rating density", "Link density"], rows)
    text = (
        "After the filter. The paper has fewer items, and on Ciao and Epinions fewer ratings, as "
        "if it had dropped held-out rows whose item has no training rating. Its errors therefore "
        "compare with our warm rows."
    )
    return Section("Data sets", text, [table])


def _format_slice_rmse(group: RunGroup, slice_name: str) -> str:
    return format_mean_and_deviation(
        estimate_metric(group.get_error_sums(slice_name), "rmse").values.tolist()
    )


def _format_cold_rmse(group: RunGroup) -> str:
    errors = [error for error in group.get_errors("rmse", "cold") if error is not None]
    return format_mean_and_deviation(errors) if errors else ""


def _compute_rmse_difference(group: RunGroup, bias: RunGroup, slice_name: str) -> float:
    difference = group.estimate_difference(bias, "rmse", slice_name)
    return float(difference.values.mean()) if difference else math.nan
