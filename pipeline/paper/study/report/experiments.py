"""The sections that compare a model's preset with its variants."""

from collections.abc import Iterator
from itertools import groupby, product

from socialrec.metrics.rating import ACTIVITY_SLICES
from socialrec.metrics.significance import METRICS, Interval
from socialrec.metrics.tables import Table, format_difference

from ..results import DatasetResults, Variant
from . import figures
from .leaderboard import ERROR_COLUMNS, format_error_cells, format_seeds_and_device
from .section import Section, compute_simultaneous_intervals


def build_ablations_section(study: list[DatasetResults]) -> Section:
    tables, plots = [], []
    for results, title, variants in _iterate_variants_by_model(study, "ablations"):
        table, differences = _compare_with_preset(results, title, variants)
        panel = {
            f"{variant.key.partition('.')[2]}={variant.value}": difference
            for variant, difference in differences.items()
        }
        tables.append(table)
        if panel:
            plots.append(figures.plot_differences({title: panel}, "RMSE minus the preset's"))
    text = (
        "Each variant changes one setting of the model's preset, and is paired with it seed by "
        "seed. If a part helps, the variant without it is worse. Intervals hold together within a "
        "table."
    )
    return Section("Ablations", text, tables, plots)


def build_sweeps_section(study: list[DatasetResults]) -> Section:
    tables, plots = [], []
    for results, title, variants in _iterate_variants_by_model(study, "sweeps"):
        table, differences = _compare_with_preset(results, title, variants)
        tables.append(table)
        for key, swept in groupby(differences, lambda variant: variant.key):
            points = {variant.value: differences[variant] for variant in swept}
            plots.append(figures.plot_sweep(title, key, points))
    text = (
        "The preset's own value lies at zero. These are test errors, so they choose no setting. "
        "With one seed, a zigzag is more likely the luck of training than an effect."
    )
    return Section("Sweeps", text, tables, plots)


def build_control_section(study: list[DatasetResults]) -> Section:
    tables = []
    for results, title, variants in _iterate_variants_by_model(study, "control"):
        groups = {
            variant.value: results.groups[variant.name]
            for variant in variants
            if variant.name in results.groups
        }
        real, slices = results.groups[variants[0].model], ("warm", *ACTIVITY_SLICES)
        differences = compute_simultaneous_intervals(
            {
                (trust, name): groups[trust].estimate_difference(real, "rmse", name)
                for trust, name in product(groups, slices)
            }
        )
        rows = []
        for name in slices:
            cells = [format_difference(differences.get((trust, name))) for trust in groups]
            if any(cells):
                row_count = next(iter(groups.values())).get_error_sums(name)[:, 0].sum(1).mean()
                label = "any, warm rows" if name == "warm" else name
                rows.append([label, f"{row_count:,.0f}", *cells])
        header = ["User's ratings", "Test rows"]
        header += [
            "{} minus real (seeds: {}; {})".format(trust, *format_seeds_and_device(group))
            for trust, group in groups.items()
        ]
        tables.append(Table(title, header, rows))
    text = (
        "The RMSE with shuffled or removed trust, minus that with real trust. Shuffling keeps the "
        "graph's shape and gives each user another's place in it. If trust helps, both are worse. "
        "Intervals hold together within a table."
    )
    return Section("Does trust help?", text, tables)


def _iterate_variants_by_model(
    study: list[DatasetResults], experiment: str
) -> Iterator[tuple[DatasetResults, str, list[Variant]]]:
    for results in study:
        variants = (variant for variant in results.variants if variant.experiment == experiment)
        for model, model_variants in groupby(variants, lambda variant: variant.model):
            yield results, f"{model} on {results.title}", list(model_variants)


def _compare_with_preset(
    results: DatasetResults, title: str, variants: list[Variant]
) -> tuple[Table, dict[Variant, Interval]]:
    """Return the table, and each variant's RMSE minus the preset's."""
    groups, model = results.groups, variants[0].model
    trained = [variant for variant in variants if variant.name in groups]
    keys = product(trained, METRICS)
    differences = compute_simultaneous_intervals(
        {
            (variant, metric): groups[variant.name].estimate_difference(groups[model], metric)
            for variant, metric in keys
        }
    )
    # Splits differ by more than variants do, so the preset is shown on the variants' seeds.
    seed_count = max((len(groups[variant.name].runs) for variant in trained), default=1)
    preset = groups[model].limit_seeds(seed_count)
    rows = [["preset", "", "", *format_error_cells(results.dataset, model, preset)]]
    for variant in variants:
        cells = ["diverged", "", *[""] * len(ERROR_COLUMNS)]
        if variant in trained:
            cells = [format_difference(differences[variant, metric]) for metric in METRICS]
            cells += format_error_cells(results.dataset, variant.name, groups[variant.name])
        rows.append([f"{variant.key}={variant.value}", *cells])
    header = ["Variant", "RMSE minus the preset's", "MAE minus the preset's", *ERROR_COLUMNS]
    rmse_differences = {variant: differences[variant, "rmse"] for variant in trained}
    return Table(title, header, rows), rmse_differences
