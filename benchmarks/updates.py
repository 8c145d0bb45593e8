"""`update` against a refit, after 5% more rows: `python -m benchmarks.updates [DATASET]...`."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import socialrec
from benchmarks.measure import measure_single_call, print_table
from socialrec.data.config import DataConfig, DemoConfig
from socialrec.data.download import load_tables
from socialrec.metrics.ranking import NOT_LISTED, compute_mean_metrics
from socialrec.models.registry import DEFAULT_MODEL

NEW_ROW_RATIO, TEST_SHARE = 0.05, 0.1
SPLITS = "random", "time"
CUTOFF = 20
MAX_TIME_RATIO, MIN_NDCG_RATIO = 0.1, 0.95
HEADER = (
    "Data", "Model", "Split", "Update", "Refit", f"Time ratio (target {MAX_TIME_RATIO})",
    f"NDCG@{CUTOFF}", f"Over refit (target {MIN_NDCG_RATIO})", "Over stale",
)  # fmt: skip


class Scenario(NamedTuple):
    old_rows: pl.DataFrame
    new_rows: pl.DataFrame
    old_links: pl.DataFrame
    new_links: pl.DataFrame
    test_pairs: pl.DataFrame


def split_scenario(rows: pl.DataFrame, links: pl.DataFrame, split_by: str) -> Scenario:
    """Cut the shuffled or chronological rows into old, new and test. Links are cut at random."""
    rows, links = (table.sample(fraction=1, shuffle=True, seed=0) for table in (rows, links))
    if split_by == "time":
        rows = rows.sort("time", maintain_order=True)
    train_count = round(rows.height * (1 - TEST_SHARE))
    old_count, old_link_count = (round(n / (1 + NEW_ROW_RATIO)) for n in (train_count, len(links)))
    test_pairs = rows[train_count:].select("user", "item").unique()
    return Scenario(
        rows[:old_count],
        rows[old_count:train_count],
        links[:old_link_count],
        links[old_link_count:],
        test_pairs.join(rows[:train_count], ["user", "item"], "anti"),
    )


def evaluate_ndcg(model: socialrec.Recommender, scenario: Scenario) -> float:
    """Average over all test users, known or not. The stale model excludes the new rows too."""
    pairs = scenario.test_pairs
    exclusions = scenario.new_rows.select("user", "item")
    lists = model.recommend(pairs["user"].unique(), CUTOFF, exclude=exclusions)
    ranked = pairs.join(lists, ["user", "item"], "left")
    users, ranks = ranked["user"].rank("dense"), ranked["rank"].fill_null(NOT_LISTED)
    return compute_mean_metrics(users.to_numpy(), ranks.to_numpy(), CUTOFF)["ndcg"]


def measure_until_saved(
    create_model: Callable[[], socialrec.Recommender], path: Path
) -> tuple[float, socialrec.Recommender]:
    """Include saving, which computes whatever a model derives on first use."""
    measurement, _ = measure_single_call(lambda: create_model().save(path))
    return measurement.seconds, socialrec.load(path)


def compare_update(scenario: Scenario, model_name: str) -> list[str]:
    """Return the cells of `HEADER` after the first three."""
    fit = partial(socialrec.fit, settings={"model.name": model_name})
    all_rows = pl.concat([scenario.old_rows, scenario.new_rows])
    all_links = pl.concat([scenario.old_links, scenario.new_links])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        fit_stale = partial(fit, scenario.old_rows, scenario.old_links)
        _, stale = measure_until_saved(fit_stale, directory / "stale")
        stale.update(scenario.new_rows[:1])  # loads the kernels, as the first fit did for the refit
        update = partial(stale.update, scenario.new_rows, scenario.new_links)
        update_seconds, updated = measure_until_saved(update, directory / "updated")
        refit_seconds, refitted = measure_until_saved(
            partial(fit, all_rows, all_links), directory / "refitted"
        )
        ndcg = np.array([evaluate_ndcg(model, scenario) for model in (updated, refitted, stale)])
    return [
        f"{update_seconds:.3g} s",
        f"{refit_seconds:.3g} s",
        f"{update_seconds / refit_seconds:.3f}",
        f"{ndcg[0]:.4f}",
        *(f"{ratio:.3f}" for ratio in ndcg[0] / ndcg[1:]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["ciao", "epinions-timed", "gbsr-yelp"])
    parser.add_argument("--models", nargs="+", default=[DEFAULT_MODEL])
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=SPLITS)
    parser.add_argument("--without-ratings", action="store_true")
    arguments, table = parser.parse_args(), []
    for dataset_name in arguments.datasets:
        tables = load_tables(DataConfig(name=dataset_name), DemoConfig())
        rows = tables.ratings.drop("part", *["rating"] * arguments.without_ratings, strict=False)
        for split_by in arguments.splits:
            if split_by == "time" and "time" not in rows.columns:
                continue
            scenario = split_scenario(rows, tables.links, split_by)
            for model_name in arguments.models:
                cells = compare_update(scenario, model_name)
                table.append([dataset_name, model_name, split_by, *cells])
    print_table(HEADER, *table)


if __name__ == "__main__":
    main()
