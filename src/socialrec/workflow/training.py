"""Training one model. It imports neither polars nor DVC, which a GPU host may lack."""

import dataclasses
import logging
from collections.abc import Mapping
from contextlib import nullcontext

from socialrec.core.dataset import Dataset
from socialrec.core.errors import SocialrecError
from socialrec.core.memory import check_memory
from socialrec.core.protocols import FitContext, FitResult, State
from socialrec.models.spec import ModelSpec
from socialrec.persistence.arrays import export_arrays, import_arrays
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.validation import create_fit_context
from socialrec.workflow.cache import compute_training_key
from socialrec.workflow.checkpoints import CheckpointStore
from socialrec.workflow.training_data import TrainingData
from socialrec.workflow.workers import (
    call_in_workers,
    get_local_worker_count,
    is_main_process,
    join_process_group,
)

log = logging.getLogger(__name__)


def train_model(
    data: TrainingData,
    spec: ModelSpec,
    checkpoints: CheckpointStore | None = None,
    *,
    selected_hyperparameters: Mapping[str, float] | None = None,
    needs_lists: bool = True,
) -> ModelArtifact:
    """Train in this process, in `train.workers` new ones, or with the others that torchrun started.

    Args:
        selected_hyperparameters: From an earlier fit. They make this a refit, without validation.
        needs_lists: False for a model that will only predict ratings. Ignored under ranking.
    """
    is_refit = selected_hyperparameters is not None
    if not is_refit and len(data.validation) == 0:
        raise SocialrecError("training needs validation rows; raise split.valid above 0")
    spec = spec.resolve_objective(data.dataset, None if is_refit else data.validation)
    if not (spec.config.uses_item_attributes and spec.predicts_ratings):
        data = data.drop_unlisted_items()
    dataset = data.dataset
    spec = spec.resolve_batch_size(spec.select_dataset(dataset).sizes)
    worker_count = (get_local_worker_count() or spec.train.workers) if spec.uses_torch else 1
    check_memory(f"training {spec.name}", spec.estimate_memory(dataset.sizes, worker_count))
    checkpoint_path = None
    if checkpoints:
        key = compute_training_key(data, spec, selected_hyperparameters)
        checkpoint_path = checkpoints.register_path(key)
    _log_outliers(dataset)
    context = dataclasses.replace(
        FitContext() if is_refit else create_fit_context(spec, dataset, data.validation),
        selected_hyperparameters=dict(selected_hyperparameters or {}),
        checkpoint_path=checkpoint_path,
        needs_lists=needs_lists or not spec.predicts_ratings,
    )
    if worker_count > 1 and not get_local_worker_count():
        fitted, result = _fit_in_workers(dataset, spec, context)
    else:
        fitted, result = _fit_model(dataset, spec, context)
    settings = data.origin["settings"] | spec.to_json()
    return ModelArtifact(fitted, data.users, data.items, result, settings, data.origin["layout"])


def refit_model(
    data: TrainingData,
    spec: ModelSpec,
    result: FitResult,
    checkpoints: CheckpointStore | None = None,
) -> ModelArtifact:
    """Train on `data`, which includes the validation rows, with what a first fit selected.

    Args:
        spec: From `resolve_objective` on the first fit's rows, so both fits share one objective.
        result: Of the first fit. The returned model keeps it as its history.
    """
    log.info("training again, with the validation rows")
    artifact = train_model(
        data,
        spec.replace_train(epochs=result.best_epoch),
        checkpoints,
        selected_hyperparameters=result.selected_hyperparameters,
    )
    return dataclasses.replace(artifact, result=result)


def _fit_model(
    dataset: Dataset, spec: ModelSpec, context: FitContext
) -> tuple[FittedModel, FitResult]:
    """Train as one process of the group, if there is one. Only rank 0's result is complete."""
    device_type = spec.select_device_type()
    group = join_process_group(device_type) if spec.uses_torch else nullcontext((0, 1))
    with group as (rank, world_size):
        hardware = device_type if world_size == 1 else f"{world_size} workers, {device_type}"
        rows = dataset.rated.interactions if spec.predicts_ratings else dataset.interactions
        unit = "ratings" if spec.predicts_ratings else "interactions"
        log.info("training %s on %s %s (%s)", spec.name, f"{len(rows):,}", unit, hardware)
        model = spec.create_model(dataset)
        result = model.fit(dataclasses.replace(context, rank=rank, world_size=world_size))
    return FittedModel(spec.replace_train(workers=1), dataset, model), result


def _fit_in_workers(
    dataset: Dataset, spec: ModelSpec, context: FitContext
) -> tuple[FittedModel, FitResult]:
    if spec.model_class.__module__ == "__main__":
        raise SocialrecError(
            f"with train.workers above 1, each worker imports {spec.name}; "
            "move the class from the script to a module"
        )
    arrays, result = call_in_workers(spec.train.workers, _fit_and_export, dataset, spec, context)
    spec, sizes = spec.replace_train(workers=1), (dataset.user_count, dataset.item_count)
    return import_arrays(arrays, spec, dataset.graphs_config, *sizes), result


def _fit_and_export(
    dataset: Dataset, spec: ModelSpec, context: FitContext
) -> tuple[State, FitResult]:
    fitted, result = _fit_model(dataset, spec, context)
    return export_arrays(fitted) if is_main_process() else {}, result


def _log_outliers(dataset: Dataset) -> None:
    if not dataset.has_ratings:
        return
    scale, ratings = dataset.scale, dataset.rated.ratings
    if outlier_count := (scale.clip_ratings(ratings) != ratings).sum():
        message = "outliers among the training ratings: %d, clipped to the range %g to %g"
        log.warning(message, outlier_count, scale.minimum, scale.maximum)
