"""The pipeline's stages. Each reads its directories, calls a function and writes the result.

A stage imports what it needs when it runs, so that the data stages never load torch, and the train
stage never loads polars.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from socialrec.core.files import (
    check_replaceable,
    read_json,
    write_directory_atomically,
    write_file_atomically,
    write_json,
)
from socialrec.core.metric_names import TOP10_CUTOFF
from socialrec.core.sections import EvaluateConfig, GraphsConfig, RecommendConfig
from socialrec.data.config import DataConfig, DemoConfig, FilterConfig, SplitConfig
from socialrec.workflow.params import Params

if TYPE_CHECKING:
    from socialrec.persistence.artifact import ModelArtifact

log = logging.getLogger(__name__)


class StageDirectories(NamedTuple):
    artifacts: Path
    metrics: Path
    checkpoints: Path
    """Outside the outputs, which DVC deletes before it reruns an interrupted stage."""


def download_data(params: Params, directories: StageDirectories) -> None:
    from socialrec.data.download import load_tables

    check_replaceable(output_directory := directories.artifacts / "download")
    tables = load_tables(params.get_config(DataConfig), params.get_config(DemoConfig))
    tables.write(output_directory)


def filter_rows(params: Params, directories: StageDirectories) -> None:
    from socialrec.data.filter import filter_tables
    from socialrec.data.tables import InputTables

    configs = params.get_config(FilterConfig), params.get_config(SplitConfig)
    tables = InputTables.read(directories.artifacts / "download")
    filter_tables(tables, *configs).write(directories.artifacts / "filter")


def split_rows(params: Params, directories: StageDirectories) -> None:
    from socialrec.data.split import split_tables
    from socialrec.data.tables import InputTables

    tables = InputTables.read(directories.artifacts / "filter")
    split = split_tables(tables, params.get_config(SplitConfig))
    with write_directory_atomically(directories.artifacts / "split") as directory:
        for name, table in split._asdict().items():
            table.write_parquet(directory / f"{name}.parquet")
        write_json(directory / "origin.json", tables.origin)


def compute_offsets(params: Params, directories: StageDirectories) -> None:
    from socialrec.workflow.training_data import write_offsets

    write_offsets(directories.artifacts)


def build_graphs(params: Params, directories: StageDirectories) -> None:
    from socialrec.workflow.training_data import write_graphs

    write_graphs(directories.artifacts, params.get_config(GraphsConfig))


def run_training(params: Params, directories: StageDirectories) -> None:
    """With `split.refit`, `selection` holds the first fit. Otherwise it holds no model."""
    from socialrec.persistence.artifact import save_artifact
    from socialrec.workflow.checkpoints import open_checkpoints
    from socialrec.workflow.training import refit_model, train_model
    from socialrec.workflow.training_data import read_refit_data, read_training_data
    from socialrec.workflow.workers import is_main_process

    artifacts = directories.artifacts
    for name in ("train", "selection"):
        check_replaceable(artifacts / name)
    data = read_training_data(artifacts)
    spec = params.get_model_spec().resolve_objective(data.dataset, data.validation)
    with open_checkpoints(directories.checkpoints) as checkpoints:
        artifact = first_fit = train_model(data, spec, checkpoints)
        if refit_data := read_refit_data(artifacts):
            artifact = refit_model(refit_data, spec, first_fit.result, checkpoints)
        if is_main_process():
            with write_directory_atomically(artifacts / "selection") as directory:
                if refit_data:
                    save_artifact(first_fit, directory / "model")
            save_artifact(artifact, artifacts / "train")


def write_recommendations(params: Params, directories: StageDirectories) -> None:
    import polars as pl

    from socialrec.workflow.lists import ListTask, compute_lists, decode_lists
    from socialrec.workflow.training_data import read_validation

    artifacts, config = directories.artifacts, params.get_config(RecommendConfig)
    k = params.get_config(EvaluateConfig).k
    artifact, first_fit = _load_trained_models(params, artifacts, "auto")
    fitted, selected = artifact.fitted, (first_fit or artifact).fitted
    validation = read_validation(artifacts, selected.dataset.item_count)
    tasks = {
        "test": (fitted, ListTask.for_test(fitted, None if first_fit else validation)),
        "valid": (selected, ListTask.for_validation(validation)),
    }
    results = {part: compute_lists(*task, config, k) for part, task in tasks.items()}
    tables = {part: pl.DataFrame(result.lists._asdict()) for part, result in results.items()}
    test_users = pl.read_parquet(artifacts / "split" / "test.parquet", columns=["user"])["user"]
    decoded = decode_lists(tables["test"].filter(pl.col("rank") <= config.n), artifact, test_users)
    summary = {
        "k": k,
        "items_scored": {part: result.items_scored for part, result in results.items()},
        "settings": config.model_dump(),
    }
    with write_directory_atomically(artifacts / "recommend") as directory:
        decoded.write_parquet(directory / "recommendations.parquet")
        for part, table in tables.items():
            table = table.filter(pl.col("rank") <= max(k, TOP10_CUTOFF))
            table.write_parquet(directory / f"{part}_lists.parquet")
        write_json(directory / "summary.json", summary)


def evaluate_model(params: Params, directories: StageDirectories) -> None:
    import polars as pl

    from socialrec.metrics.list_report import compute_activity_metrics
    from socialrec.workflow.evaluation import Evaluator
    from socialrec.workflow.lists import read_lists
    from socialrec.workflow.provenance import compute_provenance, write_predictions
    from socialrec.workflow.training_data import read_validation

    artifacts, metrics = directories.artifacts, directories.metrics
    artifact, first_fit = _load_trained_models(params, artifacts, "cpu")
    selected = first_fit or artifact
    summary, list_summary = (
        read_json(artifacts / stage / "summary.json") for stage in ("filter", "recommend")
    )
    validation = read_validation(artifacts, selected.fitted.dataset.item_count)
    evaluator = Evaluator(artifact, validation, summary, first_fit)
    valid = evaluator.evaluate_validation(read_lists(artifacts / "recommend", "valid"))
    test = evaluator.evaluate_test(
        pl.read_parquet(artifacts / "split" / "test.parquet"),
        read_lists(artifacts / "recommend", "test"),
    )
    k = list_summary["k"]
    list_settings = {"recommend": list_summary["settings"], "evaluate": {"k": k}}
    with write_directory_atomically(artifacts / "evaluate") as directory:
        provenance = compute_provenance(artifacts, selected.settings | list_settings)
        write_predictions(test.rows.drop("user_ratings"), provenance, directory)
    write_json(metrics / "valid.json", valid.report)
    write_json(metrics / "test.json", test.report)
    resolved = {section: selected.settings[section] for section in ("model", "train")}
    write_json(metrics / "resolved.json", resolved | list_settings)
    history_columns = ["epoch", "loss", f"valid_{selected.fitted.spec.metric}"]
    history = pl.DataFrame(artifact.result.history, history_columns, orient="row")
    slices = compute_activity_metrics(test.rows, k)
    for name, table in {"slices": slices, "history": history}.items():
        with write_file_atomically(metrics / f"{name}.csv") as path:
            table.write_csv(path, float_precision=4)
    _log_result(test.report, k)


STAGES: dict[str, Callable[[Params, StageDirectories], None]] = {
    "download": download_data,
    "filter": filter_rows,
    "split": split_rows,
    "offsets": compute_offsets,
    "graphs": build_graphs,
    "train": run_training,
    "recommend": write_recommendations,
    "evaluate": evaluate_model,
}


def run_stages(params: Params, output_directory: Path, seed_count: int | None = None) -> None:
    """Run all stages. `artifacts` and `metrics` change only once the last has succeeded.

    Args:
        seed_count: If given, each seed gets a subdirectory of both, and `valid.json` and
            `test.json` in `metrics` itself hold the means and standard deviations.
    """
    from socialrec.workflow.seeds import create_seed_params, write_seed_summary

    params.validate()
    params.validate_data_source()
    runs = {"": params} if seed_count is None else create_seed_params(params, seed_count)
    with (
        write_directory_atomically(output_directory / "metrics") as metrics,
        write_directory_atomically(output_directory / "artifacts") as artifacts,
    ):
        checkpoints = output_directory / ".checkpoints"
        for name, run_params in runs.items():
            directories = StageDirectories(artifacts / name, metrics / name, checkpoints)
            for run_stage in STAGES.values():
                run_stage(run_params, directories)
        if seed_count is not None:
            write_seed_summary(metrics, list(runs), "valid.json")
            summary = write_seed_summary(metrics, list(runs), "test.json")
            _log_result(summary, params.get_config(EvaluateConfig).k)


def _log_result(report: dict[str, Any], k: int) -> None:
    """Log the main metric of a `test.json`, of one seed or of several, beside the baseline's."""
    scores, deviations, key, baseline = report, report.get("std", {}), "rmse", "bias"
    if baseline not in report:
        scores, deviations = report["ranking"], deviations.get("ranking", {})
        key, baseline = f"ndcg@{k}", "popular"
    label = f"test {key.upper()}" + (" on synthetic data" if report["data"]["synthetic"] else "")
    value = str(scores["all"][key])
    if (deviation := deviations.get("all", {}).get(key)) is not None:
        label, value = f"mean {label}", f"{value} (standard deviation {deviation})"
    baseline_value = scores[baseline]["all"][key]
    log.info("%s: %s for %s, %s for %s", label, value, report["model"], baseline_value, baseline)


def _load_trained_models(
    params: Params, artifacts: Path, device: str
) -> tuple["ModelArtifact", "ModelArtifact | None"]:
    """Load the final model and, after a refit, the first one.

    They have the class that `model.name` names, and are on `device` unless `train.device=cpu`.
    """
    from socialrec.persistence.artifact import load_artifact

    spec = params.get_model_spec()
    device = "cpu" if spec.train.device == "cpu" else device
    model_class = None if spec.is_built_in else spec.model_class
    path = artifacts / "selection" / "model"
    first_fit = load_artifact(path, device, model_class) if path.exists() else None
    return load_artifact(artifacts / "train", device, model_class), first_fit
