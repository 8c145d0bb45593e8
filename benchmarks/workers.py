"""Two single-thread workers against one, and a step against the size of the embedding tables.

As a module, it runs one worker.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Comparison, Measurement, call_in_subprocess, measure_call
from benchmarks.prepared import prepare_dataset
from benchmarks.training import PAPER_BATCH_SIZE, create_model, create_step_runner, create_trainer
from socialrec.core.dataset import Dataset
from socialrec.core.files import create_temporary_directory, read_json, write_json
from socialrec.nn.distributed import SINGLE_PROCESS, DistributedContext
from socialrec.training.allocator import retain_freed_memory
from socialrec.workflow.training_data import read_training_data
from socialrec.workflow.workers import join_process_group, run_workers

STEP_COUNT = 4
TABLE_SIZE_FACTOR = 50
WORKLOADS = ("sr-bs", 4864), ("sr-bs", PAPER_BATCH_SIZE), ("sr-bs-plus", 4864), ("ghscf", 4864)
"""The model and the batch size. 4,864 is the default for Epinions."""


def time_step(
    dataset: Dataset,
    model_name: str,
    batch_size: int,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> float:
    model = create_model(dataset, model_name, batch_size=batch_size)
    with retain_freed_memory():
        take_steps = create_step_runner(create_trainer(model, distributed), STEP_COUNT)
        return measure_call(take_steps, unit_count=STEP_COUNT).seconds


def measure_workers(
    worker_count: int, directory: Path, model_name: str, batch_size: int
) -> Measurement:
    with create_temporary_directory() as output_directory:
        result_path = output_directory / "seconds.json"
        arguments = str(directory), model_name, str(batch_size), str(result_path)
        if not run_workers(worker_count, "-m", __name__, *arguments, thread_count=1):
            raise RuntimeError(f"a worker of {model_name} failed, with {worker_count=}")
        return Measurement(read_json(result_path))


def measure_larger_tables(directory: Path, size_factor: int) -> Measurement:
    """Keep the ratings and graphs, and multiply the user and item counts by `size_factor`."""
    dataset = read_training_data(directory).dataset
    enlarged = dataset.replace(
        user_count=dataset.user_count * size_factor,
        item_count=dataset.item_count * size_factor,
        precomputed_features=dataset.precomputed_features,
    )
    return Measurement(time_step(enlarged, "sr-bs", PAPER_BATCH_SIZE))


def compare_workers(dataset_name: str = "epinions") -> Iterator[Comparison]:
    directory = prepare_dataset(dataset_name)
    for name, batch_size in WORKLOADS:
        parallel, serial = (measure_workers(n, directory, name, batch_size) for n in (2, 1))
        workload = f"A step of `{name}`, {dataset_name}, batch {batch_size}, two workers"
        yield Comparison(workload, "one", parallel, serial, 1.5)


def compare_table_sizes(dataset_name: str = "epinions") -> Iterator[Comparison]:
    directory = prepare_dataset(dataset_name)
    enlarged, original = (
        call_in_subprocess(measure_larger_tables, directory, size_factor)
        for size_factor in (TABLE_SIZE_FACTOR, 1)
    )
    tables = f"tables {TABLE_SIZE_FACTOR} times as long"
    workload = f"A step of `sr-bs`, batch {PAPER_BATCH_SIZE}, {tables}"
    yield Comparison(workload, "as they are", enlarged, original)


def _run_worker(directory: str, model_name: str, batch_size: str, result_path: str) -> None:
    dataset = read_training_data(Path(directory)).dataset
    with join_process_group("cpu") as (rank, world_size):
        distributed = DistributedContext(rank, world_size)
        seconds = time_step(dataset, model_name, int(batch_size), distributed)
    if distributed.is_main_process:
        write_json(Path(result_path), seconds)


if __name__ == "__main__":
    _run_worker(*sys.argv[1:])
