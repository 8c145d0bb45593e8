"""A final model: one fit to choose the settings, and one on every interaction."""

import logging
from collections.abc import Callable
from pathlib import Path

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.config import SplitConfig
from socialrec.data.holdout import IS_TRAIN, assign_parts
from socialrec.data.tables import InputTables
from socialrec.persistence.artifact import ModelArtifact, save_artifact
from socialrec.recommend.discovery import prepare_discovery
from socialrec.workflow.checkpoints import open_checkpoints
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data
from socialrec.workflow.training import refit_model, train_model
from socialrec.workflow.training_data import TrainingData
from socialrec.workflow.workers import is_main_process

log = logging.getLogger(__name__)

MIN_TRAINING_SHARE = 0.5
"""Of all rows. Undated rows and coarse times can leave less before a cut."""
MIN_WARM_SHARE = 0.1
"""Of the latest rows: those that add a known item to a known user's history."""


def fit_and_refit(
    params: Params,
    read_tables: Callable[[], InputTables],
    checkpoint_directory: Path | None = None,
    output_directory: Path | None = None,
) -> ModelArtifact:
    """Select the hyperparameters on validation rows, and then train on all rows.

    Args:
        read_tables: Called here, so that the input tables are freed before training.
        checkpoint_directory: This fit deletes its own files there on success.
        output_directory: Where to save the model before its checkpoints are deleted.
    """
    selection_data, all_data = _prepare_splits(params, read_tables())
    spec = params.get_model_spec()
    spec = spec.resolve_objective(selection_data.dataset, selection_data.validation)
    with open_checkpoints(checkpoint_directory) as checkpoints:
        if spec.config.ranks_without_validation and not spec.predicts_ratings:
            del selection_data
            artifact = train_model(all_data, spec, checkpoints, selected_hyperparameters={})
        else:
            result = train_model(selection_data, spec, checkpoints, needs_lists=False).result
            del selection_data
            artifact = refit_model(all_data, spec, result, checkpoints)
        if is_main_process():
            prepare_discovery(artifact.fitted.dataset)
        if output_directory:
            save_artifact(artifact, output_directory)
    return artifact


def _prepare_splits(params: Params, tables: InputTables) -> tuple[TrainingData, TrainingData]:
    """Return the data without the validation rows, and with them."""
    if "split.by" not in params.values and _can_validate_by_time(tables.ratings, params):
        params |= {"split.by": "time"}
    prepared = prepare_data(params | {"split.refit": True}, tables)
    return prepared.training, prepared.refit or prepared.training


def _can_validate_by_time(rows: pl.DataFrame, params: Params) -> bool:
    """Return whether the latest rows can tell a good model from a bad one."""
    if "time" not in rows.columns or "part" in rows.columns:
        return False
    try:
        dated_rows = assign_parts(rows, params.get_config(SplitConfig).replace(by="time"))
    except SocialrecError:
        log.info("validating on random rows: there are too few distinct times")
        return False
    train, latest = dated_rows.filter(IS_TRAIN), dated_rows.filter(~IS_TRAIN)
    is_known = (pl.col(role).is_in(train[role].unique().implode()) for role in ("user", "item"))
    warm = latest.filter(is_known)
    earlier = train.join(warm, ["user", "item"], "semi")
    warm = warm.join(earlier, ["user", "item"], "anti")
    has_scale = "rating" not in rows.columns or (
        warm["rating"].count() > 0 and train["rating"].min() != train["rating"].max()
    )
    is_usable = (
        has_scale
        and train.height >= MIN_TRAINING_SHARE * rows.height
        and warm.height >= max(MIN_WARM_SHARE * latest.height, 1)
    )
    if is_usable:
        log.info("validating on the latest %s rows", f"{latest.height:,}")
    else:
        log.info("validating on random rows: the earlier rows say too little about the latest")
    return is_usable
