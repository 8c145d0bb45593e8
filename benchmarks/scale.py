"""Print the tables of docs/scale.md: `python -m benchmarks.scale [TABLE]... [--sizes 0.6 6 30]`.

Each job is a process of its own, as users run it, start-up included. Finished jobs are cached under
`.work/benchmarks`.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

import socialrec
from benchmarks.measure import (
    Measurement,
    call_in_subprocess,
    measure_call,
    measure_single_call,
    print_table,
)
from benchmarks.prepared import CACHE_DIRECTORY, DATA_STAGES, build_stage_command
from socialrec.core.files import write_directory_atomically
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.workflow.cache import get_cached_result
from socialrec.workflow.stages import STAGES

MODEL_NAMES = "sr-bs-plus", "sr-bs"
MODEL_STAGES = tuple(STAGES)[len(DATA_STAGES) :]
PAIR_COUNT, LIST_COUNT = 1_000_000, 20
SHORTLIST_SIZE = 100
HUB_BASE_CONFIG = DemoConfig(users=500_000, items=200_000, ratings=2_000_000, links=500_000)

TableRows = Iterator[list[str]]
JobMeasurements = dict[str, Measurement]


def measure_process(command: Sequence[str]) -> Measurement:
    """Return the wall time and the peak memory of `command`, which must succeed."""
    start = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if exit_code := os.waitstatus_to_exitcode(status):
        raise subprocess.CalledProcessError(exit_code, command)
    return Measurement(time.perf_counter() - start, usage.ru_maxrss / 1024)


def run_cached_command(directory: Path, command: Sequence[str]) -> Measurement:
    measure = partial(measure_process, command)
    return Measurement(*get_cached_result(directory / "measurements", command, measure))


def run_cached_stage(stage: str, directory: Path, *settings: str) -> Measurement:
    return run_cached_command(directory, build_stage_command(stage, directory, *settings))


def measure_pipeline(directory: Path, data_settings: Sequence[str]) -> JobMeasurements:
    jobs = {stage: run_cached_stage(stage, directory, *data_settings) for stage in DATA_STAGES}
    for model_name in MODEL_NAMES:
        (model_directory := directory / model_name).mkdir(exist_ok=True)
        for stage in DATA_STAGES:
            if not (model_directory / stage).exists():
                (model_directory / stage).symlink_to(directory / stage)
        settings = [f"model.name={model_name}", "train.epochs=1"]
        if model_name == "sr-bs":
            settings.append(f"recommend.shortlist={SHORTLIST_SIZE}")
        for stage in MODEL_STAGES:
            jobs[f"{model_name} {stage}"] = run_cached_stage(stage, model_directory, *settings)
    return jobs


def measure_interfaces(directory: Path, data_settings: Sequence[str]) -> JobMeasurements:
    run_cached_stage("download", directory, *data_settings)
    ratings, links = (directory / "download" / f"{name}.parquet" for name in ("ratings", "links"))
    jobs = {}
    for model_name in MODEL_NAMES:
        model_directory = directory / f"fitted-{model_name}"
        command = [sys.executable, "-m", "socialrec", "fit", str(ratings), f"--trust={links}"]
        command += [f"--set=model.name={model_name}", "--set=train.epochs=1"]
        command += [f"--out={model_directory}"]
        jobs[f"{model_name} fit"] = run_cached_command(directory, command)
        measure = partial(call_in_subprocess, _measure_inference, model_directory)
        inference = get_cached_result(directory / "measurements", ["inference", command], measure)
        jobs |= {f"{model_name} {job}": Measurement(*fields) for job, fields in inference.items()}
    return jobs


def tabulate_sizes(
    measure_jobs: Callable[[Path, Sequence[str]], JobMeasurements], sizes: Sequence[float]
) -> TableRows:
    """`sizes` are millions of ratings. Users, items and links grow in proportion."""
    columns, defaults = [], DemoConfig()
    for size in sizes:
        factor = size * 1e6 / defaults.ratings
        settings = [
            f"demo.{name}={round(getattr(defaults, name) * factor)}"
            for name in ("users", "items", "ratings", "links")
        ]
        columns.append(measure_jobs(CACHE_DIRECTORY / "scale" / f"{size:g}", settings))
    yield ["", *(f"{size:g} million" for size in sizes)]
    for job, smallest in columns[0].items():
        cells = (
            f"{_format_cell(larger)} ({larger.seconds / smaller.seconds:.1f}x)"
            for smaller, larger in pairwise(column[job] for column in columns)
        )
        yield [job, _format_cell(smallest), *cells]


def tabulate_hubs(config: DemoConfig = HUB_BASE_CONFIG) -> TableRows:
    columns = []
    for name in ("plain", "hubs"):
        directory = CACHE_DIRECTORY / "scale" / f"{name}-{config.ratings}"
        if not (source := directory / "source").exists():
            call_in_subprocess(_write_source, source, config, has_hubs=name == "hubs")
        settings = "data.name=own", f"data.source={source}", "filter.min_ratings=0"
        columns.append(measure_pipeline(directory, settings))
    yield ["", "Without hubs", "With hubs", "Ratio"]
    groups = {"Data stages and graphs": DATA_STAGES} | {
        f"All, {name}": (*DATA_STAGES, *(f"{name} {stage}" for stage in MODEL_STAGES))
        for name in MODEL_NAMES
    }
    for label, jobs in groups.items():
        plain, hubs = (_combine_jobs([column[job] for job in jobs]) for column in columns)
        ratio = hubs.seconds / plain.seconds
        yield [label, _format_cell(plain), _format_cell(hubs), f"{ratio:.2f}x"]


def _measure_inference(model_directory: Path) -> JobMeasurements:
    rng = np.random.default_rng(0)
    pairs = pl.DataFrame(
        pl.read_parquet(model_directory / f"{name}s.parquet")["id"][1:]
        .sample(PAIR_COUNT, with_replacement=True, seed=int(rng.integers(1000)))
        .alias(name)
        for name in ("user", "item")
    )
    # The attribute access imports the API before the timer starts.
    loading, recommender = measure_single_call(partial(socialrec.load, model_directory))
    users = pairs["user"][:LIST_COUNT]
    return {
        "load": loading,
        "predict a million pairs": measure_single_call(lambda: recommender.predict(pairs))[0],
        "recommend, for each user": measure_call(
            lambda: recommender.recommend(users), repeat_count=1, unit_count=LIST_COUNT
        ),
    }


def _write_source(output_directory: Path, config: DemoConfig, has_hubs: bool) -> None:
    """The hubs: a user who rates every item, an item that every user rates, and a mass follower."""
    ratings, links = generate_demo_data(config)
    if has_hubs:
        users = "u" + pl.int_range(1, config.users + 1, eager=True).cast(pl.String)
        items = "i" + pl.int_range(1, config.items + 1, eager=True).cast(pl.String)
        user_hub = pl.DataFrame({"user": "bot", "item": items})
        hub_rows = pl.concat([user_hub, pl.DataFrame({"user": users, "item": "blockbuster"})])
        values = np.random.default_rng(0).choice(ratings["rating"].to_numpy(), len(hub_rows))
        ratings = pl.concat([ratings.drop("time"), hub_rows.with_columns(rating=values)])
        hub_links = {"truster": "fan", "trustee": users[: config.items], "weight": 1.0}
        links = pl.concat([links, pl.DataFrame(hub_links)])
    with write_directory_atomically(output_directory) as directory:
        ratings.select("user", "item", "rating").write_parquet(directory / "ratings.parquet")
        links.write_parquet(directory / "trust.parquet")


def _combine_jobs(jobs: Sequence[Measurement]) -> Measurement:
    return Measurement(sum(job.seconds for job in jobs), max(job.peak_megabytes for job in jobs))


def _format_cell(measurement: Measurement) -> str:
    seconds, peak_megabytes, _ = measurement
    decimals = int(seconds < 100)
    duration = f"{seconds * 1000:.2g} ms" if seconds < 0.1 else f"{seconds:,.{decimals}f} s"
    return f"{duration}, {peak_megabytes / 1024:.1f} GB"


if __name__ == "__main__":
    tables: dict[str, Callable[[Sequence[float]], TableRows]] = {
        "stages": partial(tabulate_sizes, measure_pipeline),
        "fit": partial(tabulate_sizes, measure_interfaces),
        "hubs": lambda _: tabulate_hubs(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=tables)
    parser.add_argument("--sizes", nargs="+", type=float, default=[0.6, 6, 30])
    args = parser.parse_args()
    for table_name in args.tables or tables:
        print_table(*tables[table_name](args.sizes))
