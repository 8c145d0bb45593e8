"""The latency that users see: whole commands with their start-up, and a saved model's methods.

`python -m benchmarks.interfaces [DATASET]...` times each job in Python, over HTTP and as a command.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import socialrec
from benchmarks.measure import (
    Comparison,
    Measurement,
    call_in_subprocess,
    measure_call,
    print_table,
)
from benchmarks.prepared import (
    DATA_STAGES,
    build_stage_command,
    prepare_dataset,
    read_first_user,
    run_pipeline,
)
from benchmarks.reading import TARGET_RATIO, measure_reading
from benchmarks.serving import Client, start_server
from benchmarks.training import measure_step
from socialrec.core.files import create_temporary_directory
from socialrec.workflow.training_data import read_training_data

MODEL_NAMES = "sr-bs", "sr-bs-plus"
PAIR_COUNT = 1_000_000
QUERY_REPEAT_COUNT = 50
PROGRAM = sys.executable, "-m", "socialrec"
EPOCH_NAME = "an sr-bs epoch"
SECOND, MILLISECOND = Measurement(1), Measurement(1e-3)


def measure_command(command: Sequence[str], repeat_count: int = 1) -> Measurement:
    measurement = measure_call(
        lambda: subprocess.run(command, check=True, capture_output=True), repeat_count, 0
    )
    return Measurement(measurement.seconds)  # the peak memory is that of this process


def sample_pairs(run_directory: Path, pair_count: int) -> pl.DataFrame:
    """Return users and items drawn independently, in proportion to their rating counts."""
    ratings = pl.read_parquet(run_directory / "filter" / "ratings.parquet")
    user_rows, item_rows = np.random.default_rng(0).integers(ratings.height, size=(2, pair_count))
    return pl.DataFrame([ratings["user"][user_rows], ratings["item"][item_rows]])


def measure_loading(run_directory: Path, pair_count: int) -> Measurement:
    """Measure `load`, and then `predict` on `pair_count` pairs, if any, after a warm-up call.

    The warm-up call imports the modules and loads the kernels.
    """
    pairs = sample_pairs(run_directory, pair_count)

    def load_and_predict() -> None:
        recommender = socialrec.load(run_directory / "train")
        if pair_count == 1:
            recommender.predict(*pairs.row(0))
        elif pair_count:
            recommender.predict(pairs)

    return measure_call(load_and_predict, repeat_count=1 if pair_count > 1 else 3)


def measure_prediction(run_directory: Path) -> Measurement:
    user, item = sample_pairs(run_directory, 1).row(0)
    recommender = socialrec.load(run_directory / "train")
    return measure_call(lambda: recommender.predict(user, item), repeat_count=2000)


def measure_recommendation(run_directory: Path) -> Measurement:
    recommender, user = socialrec.load(run_directory / "train"), read_first_user(run_directory)
    return measure_call(lambda: recommender.recommend(user))


def compare_interfaces(dataset_name: str = "epinions") -> Iterator[Comparison]:
    directory = prepare_dataset(dataset_name)
    rating_count = len(read_training_data(directory).dataset.interactions)
    epoch = Measurement(call_in_subprocess(measure_step, directory, None).seconds * rating_count)
    yield from _compare_commands(dataset_name, epoch)
    for model_name in MODEL_NAMES:
        yield from _compare_methods(dataset_name, model_name, epoch)
    reading, baseline = map(Measurement, call_in_subprocess(measure_reading))
    workload = "Read ten million CSV rows"
    yield Comparison(workload, "`polars.read_csv`", reading, baseline, 1 / TARGET_RATIO)


def tabulate_jobs(dataset_name: str) -> Iterator[list[str]]:
    """Yield the header, and each job's median time through each interface, with `sr-bs-plus`."""
    directory = run_pipeline(dataset_name, "sr-bs-plus")
    model_directory, ratings_path = directory / "train", directory / "download" / "ratings.parquet"
    recommender, (user, item) = socialrec.load(model_directory), sample_pairs(directory, 1).row(0)

    def time_command(*arguments: object) -> str:
        return str(measure_command([*PROGRAM, *map(str, arguments)]))

    def time_call(function: Callable[[], object], repeat_count: int = QUERY_REPEAT_COUNT) -> str:
        return str(Measurement(measure_call(function, repeat_count).seconds))

    yield [dataset_name, "Python", "HTTP", "Command, with start-up"]
    with (
        create_temporary_directory() as scratch,
        start_server(model_directory, 1) as (_, port),
        Client(port) as client,
    ):
        pair = pl.DataFrame({"user": user, "item": item})
        pair.write_csv(pairs_path := scratch / "pairs.csv")
        for job, body, arguments in (
            ("predict", {"user": user, "item": item}, [pairs_path]),
            ("recommend", {"user": user}, [f"--user={user}"]),
            ("find-similar-items", {"item": item}, [item]),
            ("recommend-followees", {"user": user}, [f"--user={user}"]),
        ):
            yield [
                f"`{job}`",
                time_call(partial(getattr(recommender, job.replace("-", "_")), *body.values())),
                time_call(partial(client.send_request, f"POST /{job}", json.dumps(body))),
                time_command(job, model_directory, *arguments),
            ]
        rows_path = scratch / "rows.parquet"
        pl.read_parquet(ratings_path, n_rows=1).with_columns(user=pl.lit("new")).write_parquet(
            rows_path
        )
        arguments = [f"--interactions={rows_path}", f"--out={scratch / 'updated'}"]
        update = time_call(partial(recommender.update, rows_path), repeat_count=1)
        yield ["`update`, one row", update, "", time_command("update", model_directory, *arguments)]
    yield ["`inspect`", "", "", time_command("inspect", ratings_path)]


def _compare_commands(dataset_name: str, epoch: Measurement) -> Iterator[Comparison]:
    with create_temporary_directory() as directory:
        setting = f"data.name={dataset_name}"
        commands = [build_stage_command(stage, directory, setting) for stage in DATA_STAGES]
        stages = Measurement(sum(measure_command(command).seconds for command in commands))
        workload = f"Five data stages with start-up, {dataset_name}"
        yield Comparison(workload, EPOCH_NAME, stages, epoch, 1)

        interpreter = measure_command([sys.executable, "-c", "pass"], repeat_count=5)
        usage = measure_command([*PROGRAM, "--help"], repeat_count=5)
        yield Comparison("`socialrec --help`", "bare Python", usage, interpreter)

        imports = measure_command([sys.executable, "-c", "import torch, numba, polars"], 3)
        for name in MODEL_NAMES:
            settings = "--set=data.name=filmtrust", f"--set=model.name={name}"
            run = measure_command([*PROGRAM, "run", *settings, f"--out={directory / name}"])
            workload = f"`socialrec run`, filmtrust, {name}"
            yield Comparison(workload, "the imports alone", run, imports)


def _compare_methods(
    dataset_name: str, model_name: str, epoch: Measurement
) -> Iterator[Comparison]:
    directory, suffix = run_pipeline(dataset_name, model_name), f"{dataset_name}, {model_name}"
    for workload, pair_count, baseline_name, baseline, target in (
        ("Load", 0, "a second", SECOND, None),
        ("Load and predict one pair", 1, "a second", SECOND, None),
        ("Load and predict a million pairs", PAIR_COUNT, EPOCH_NAME, epoch, 1),
    ):
        loading = call_in_subprocess(measure_loading, directory, pair_count)
        yield Comparison(f"{workload}, {suffix}", baseline_name, loading, baseline, target)
    prediction = call_in_subprocess(measure_prediction, directory)
    yield Comparison(f"Predict one pair, {suffix}", "a millisecond", prediction, MILLISECOND, 1)
    if model_name == "sr-bs-plus":
        recommendation = call_in_subprocess(measure_recommendation, directory)
        yield Comparison(f"Recommend to one user, {suffix}", "a second", recommendation, SECOND)


if __name__ == "__main__":
    for argument in sys.argv[1:] or ("filmtrust", "epinions"):
        print_table(*tabulate_jobs(argument))
