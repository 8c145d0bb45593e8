"""SR-BS against its padded form. It needs no polars, so that `gpu.py` can import it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import (
    Comparison,
    Measurement,
    call_in_subprocess,
    measure_call,
    measure_single_call,
)
from benchmarks.padded import PaddedSRBS
from benchmarks.prepared import prepare_dataset
from socialrec.core.dataset import Dataset
from socialrec.core.protocols import FitResult
from socialrec.models.spec import ModelSpec
from socialrec.models.torch_model import TorchModel
from socialrec.nn.devices import allow_tf32
from socialrec.nn.distributed import SINGLE_PROCESS, DistributedContext
from socialrec.training.allocator import retain_freed_memory
from socialrec.training.trainer import Trainer
from socialrec.workflow.training import train_model
from socialrec.workflow.training_data import read_training_data

PAPER_BATCH_SIZE, PAPER_LR = 256, 0.001
LARGE_BATCH_SIZE = 4096
TARGET_SPEEDUPS = 80, 400
"""At those two batch sizes, over the padded form with the default allocator."""
BIAS_PENALTIES = {"user_penalty": 5.0, "item_penalty": 5.0}
"""For the objective of sr-bs-plus, whose `fit` would select them on the validation rows."""


def resolve_spec(model_name: str = "sr-bs", **train_settings: Any) -> ModelSpec:
    """Return the model's preset, on the CPU unless `train_settings` has a `device`."""
    return ModelSpec.resolve({"name": model_name}, {"device": "cpu"} | train_settings)


def create_model(dataset: Dataset, model_name: str = "sr-bs", **train_settings: Any) -> Any:
    return resolve_spec(model_name, **train_settings).create_model(dataset)


def create_trainer(model: TorchModel, distributed: DistributedContext = SINGLE_PROCESS) -> Trainer:
    """Return a trainer for an untrained `model`, with stubs for what `fit` computes beforehand."""
    model = getattr(model, "rating_model", model)
    model.selected_hyperparameters = dict(BIAS_PENALTIES)
    if search := getattr(model, "relevant_items", None):
        # Not pretrained, but not all zero either: ties would make the search faster.
        search.vectors.normal_(generator=torch.Generator(model.device).manual_seed(0))
    return Trainer(model.create_objective(), model.train_config, distributed)


def create_step_runner(trainer: Trainer, step_count: int) -> Callable[[], None]:
    """Return a function that takes the next `step_count` steps, across epoch boundaries."""
    steps = itertools.chain.from_iterable(map(trainer.iterate_steps, itertools.count(1)))
    return synchronize_after(lambda: list(itertools.islice(steps, step_count)), trainer.device.type)


def synchronize_after(function: Callable[[], Any], device: str) -> Callable[[], None]:
    """Wrap `function` so that it returns only when `device` has finished its queued work."""

    def call_and_synchronize() -> None:
        function()
        torch.get_device_module(device).synchronize()

    return call_and_synchronize


def measure_padded_step(
    directory: Path, device: str = "cpu", retain_memory: bool = True
) -> Measurement:
    """Measure one rating at the paper's settings. The padding makes it independent of the data."""
    dataset = read_training_data(directory).dataset
    model = create_model(dataset, device=device)
    padded = PaddedSRBS(model)
    optimizer = torch.optim.RMSprop(padded.parameters(), PAPER_LR)

    def take_step() -> None:
        rows = torch.randint(len(dataset.interactions), (PAPER_BATCH_SIZE,), device=device)
        user, item, rating = model.get_batch(rows)
        optimizer.zero_grad()
        (padded(user, item) - rating).square().mean().backward()
        optimizer.step()

    with retain_freed_memory() if retain_memory else nullcontext(), allow_tf32():
        return measure_call(synchronize_after(take_step, device), 4, unit_count=PAPER_BATCH_SIZE)


def measure_step(directory: Path, batch_size: int | None, model_name: str = "sr-bs") -> Measurement:
    """Measure one rating, with sampling and the optimizer. None selects the default batch size."""
    model = create_model(read_training_data(directory).dataset, model_name, batch_size=batch_size)
    trainer = create_trainer(model)
    step_count = 8 if model.train_config.batch_size <= PAPER_BATCH_SIZE else 3
    rating_count = step_count * trainer.objective.example_count / trainer.steps_per_epoch
    with retain_freed_memory():
        return measure_call(create_step_runner(trainer, step_count), unit_count=rating_count)


def measure_training(directory: Path, spec: ModelSpec) -> tuple[Measurement, FitResult]:
    """Measure training with validation until it stops early. The note has the best epoch."""
    data = read_training_data(directory)
    measurement, result = measure_single_call(lambda: train_model(data, spec).result)
    best = result.history[result.best_epoch - 1]
    note = f"RMSE {best.validation_metric:.6f} in epoch {best.epoch} of {len(result.history)}"
    return measurement._replace(note=note), result


def measure_convergence(directory: Path, **train_settings: Any) -> Measurement:
    """Measure SR-BS up to the end of its best epoch, with validation."""
    model = create_model(read_training_data(directory).dataset, **train_settings)
    next(create_trainer(model).iterate_steps(1))  # loads the kernels
    del model
    measurement, result = measure_training(directory, resolve_spec(patience=1, **train_settings))
    epoch_seconds = measurement.seconds / len(result.history)
    return measurement._replace(seconds=epoch_seconds * result.best_epoch)


def measure_scoring(directory: Path, is_padded: bool) -> Measurement:
    """Measure one pair of the validation split, which is as large as the test split."""
    data = read_training_data(directory)
    model, rows = create_model(data.dataset), data.validation
    if not is_padded:
        # In training mode, each call encodes its users and items again.
        with retain_freed_memory():
            return measure_call(
                lambda: model.predict_ratings(rows.user, rows.item), unit_count=len(rows)
            )
    padded, rows = PaddedSRBS(model), rows[:PAPER_BATCH_SIZE]
    user, item = model.to_tensor(rows.user), model.to_tensor(rows.item)
    with retain_freed_memory(), torch.inference_mode():
        return measure_call(lambda: padded(user, item), repeat_count=3, unit_count=len(rows))


def compare_steps(dataset_name: str = "ciao") -> Iterator[Comparison]:
    """Compare training, also with the padded form under the default allocator, and scoring."""
    directory = prepare_dataset(dataset_name)
    default = call_in_subprocess(measure_padded_step, directory, retain_memory=False)
    for comparison, target in zip(_compare_training(dataset_name), TARGET_SPEEDUPS, strict=True):
        yield comparison
        baseline_name = f"{comparison.baseline_name}, default allocator"
        yield Comparison(
            comparison.workload, baseline_name, comparison.measurement, default, target
        )
    scoring = call_in_subprocess(measure_scoring, directory, is_padded=False)
    baseline = call_in_subprocess(measure_scoring, directory, is_padded=True)
    yield Comparison(f"Score a held-out pair, {dataset_name}", "padded", scoring, baseline, 200)


def compare_other_steps(
    dataset_names: Sequence[str] = ("epinions", "douban"),
) -> Iterator[Comparison]:
    return itertools.chain.from_iterable(map(_compare_training, dataset_names))


def _compare_training(dataset_name: str) -> Iterator[Comparison]:
    directory = prepare_dataset(dataset_name)
    baseline = call_in_subprocess(measure_padded_step, directory)
    for batch_size in (PAPER_BATCH_SIZE, LARGE_BATCH_SIZE):
        step = call_in_subprocess(measure_step, directory, batch_size)
        workload = f"Train a rating, {dataset_name}, batch {batch_size}"
        yield Comparison(workload, f"padded, batch {PAPER_BATCH_SIZE}", step, baseline)


def compare_convergence(dataset_name: str = "ciao") -> Iterator[Comparison]:
    directory = prepare_dataset(dataset_name)
    preset = call_in_subprocess(measure_convergence, directory)
    paper = call_in_subprocess(
        measure_convergence, directory, batch_size=PAPER_BATCH_SIZE, lr=PAPER_LR
    )
    baseline_name = f"batch {PAPER_BATCH_SIZE}, lr {PAPER_LR}"
    yield Comparison(f"To the best epoch, {dataset_name}", baseline_name, preset, paper, 3)
