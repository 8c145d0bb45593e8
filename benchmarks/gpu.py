"""The GPU benchmarks: `PYTHONPATH=src python -m benchmarks.gpu DIRECTORY...`.

Each DIRECTORY holds the split, offsets and graphs of one dataset. It needs no polars or DVC.
"""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.attention import measure_attention
from benchmarks.measure import TABLE_HEADER, Comparison, Measurement, measure_call
from benchmarks.networks import list_networks
from benchmarks.training import (
    LARGE_BATCH_SIZE,
    PAPER_BATCH_SIZE,
    create_model,
    create_step_runner,
    create_trainer,
    measure_padded_step,
    measure_training,
    resolve_spec,
)
from socialrec.core.dataset import Dataset
from socialrec.core.query import Query
from socialrec.nn.attention import is_backend_installed
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.lists import recommend_items
from socialrec.training.trainer import CUDA_GRAPHS_VARIABLE
from socialrec.workflow.training_data import read_training_data

TARGET_SPEEDUPS = {("triton", PAPER_BATCH_SIZE): 20, ("scatter", PAPER_BATCH_SIZE): 5}
EAGER_STEP_COUNT = 20
LIST_USER_COUNTS = {"cuda": 1000, "cpu": 20}


def measure_epoch(
    dataset: Dataset,
    model_name: str,
    backend: str,
    batch_size: int,
    is_graphed: bool = True,
    device: str = "cuda",
) -> Measurement:
    """Time whole epochs with CUDA graphs, or extrapolate from `EAGER_STEP_COUNT` steps without."""
    model = create_model(
        dataset, model_name, device=device, batch_size=batch_size, attention=backend
    )
    with patch.dict(os.environ, {CUDA_GRAPHS_VARIABLE: str(int(is_graphed))}):
        trainer = create_trainer(model)
    if is_graphed:
        epochs = itertools.count(1)
        return Measurement(measure_call(lambda: trainer.run_epoch(next(epochs)), 3).seconds)
    take_steps = create_step_runner(trainer, EAGER_STEP_COUNT)
    step = measure_call(take_steps, repeat_count=1, unit_count=EAGER_STEP_COUNT)
    return Measurement(step.seconds * trainer.steps_per_epoch)


def measure_lists(dataset: Dataset, device: str) -> Measurement:
    """Time one user's list from SR-BS, with every item scored and the encodings cached."""
    model = create_model(dataset, device=device).eval()  # the warm-up call fills its cache
    fitted = FittedModel(resolve_spec(device=device), dataset, model)
    query = Query(np.arange(min(LIST_USER_COUNTS[device], dataset.user_count)))
    lists = measure_call(lambda: recommend_items(fitted, query), 1, unit_count=len(query.users))
    return Measurement(lists.seconds)


def compare_on_gpu(directory: Path) -> Iterator[Comparison]:
    dataset, dataset_name = read_training_data(directory).dataset, directory.name
    backends = [name for name in ("triton", "scatter") if is_backend_installed(name, "cuda")]

    padded_rating = measure_padded_step(directory, "cuda", retain_memory=False)
    padded = Measurement(padded_rating.seconds * len(dataset.interactions))
    for backend, batch_size in itertools.product(backends, (PAPER_BATCH_SIZE, LARGE_BATCH_SIZE)):
        workload = f"`sr-bs` epoch, {dataset_name}, `{backend}`, batch {batch_size}"
        epoch = measure_epoch(dataset, "sr-bs", backend, batch_size)
        target = TARGET_SPEEDUPS.get((backend, batch_size))
        yield Comparison(workload, f"padded, batch {PAPER_BATCH_SIZE}", epoch, padded, target)

    for name in list_networks():
        graphed, eager = (
            measure_epoch(dataset, name, "triton", LARGE_BATCH_SIZE, is_graphed)
            for is_graphed in (True, False)
        )
        workload = f"`{name}` epoch, {dataset_name}, batch {LARGE_BATCH_SIZE}"
        yield Comparison(workload, "without replay", graphed, eager)

    if "scatter" in backends:
        triton, scatter = (
            Measurement(measure_attention(directory, backend, "cuda").seconds)
            for backend in ("triton", "scatter")
        )
        yield Comparison(f"Attention, {dataset_name}, `triton`", "`scatter`", triton, scatter, 2)

    for name, backend in [*(("sr-bs", backend) for backend in backends), ("sr-bs-plus", "triton")]:
        spec = resolve_spec(name, device="cuda", attention=backend)
        first, second = (
            measure_training(directory, spec)[0]._replace(peak_megabytes=0) for _ in range(2)
        )
        workload = f"Train `{name}`, {dataset_name}, `{backend}`"
        yield Comparison(workload, "its first run", second, first)

    on_gpu, on_cpu = (measure_lists(dataset, device) for device in ("cuda", "cpu"))
    workload = f"A user's top 10 of all items, {dataset_name}, `sr-bs`"
    yield Comparison(workload, "the CPU", on_gpu, on_cpu)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    print(torch.cuda.get_device_name(), TABLE_HEADER, sep="\n")
    for argument in sys.argv[1:]:
        for comparison in compare_on_gpu(Path(argument)):
            print(comparison, flush=True)
