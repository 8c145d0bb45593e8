"""The Saved model contract: a self-contained, versioned directory without pickle."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import EpochResult, FitResult, Model
from socialrec.core.sections import GraphsConfig
from socialrec.models.registry import is_import_path, load_model_class
from socialrec.models.spec import ModelSpec
from socialrec.persistence.arrays import export_arrays, import_arrays
from socialrec.persistence.storage import StoredModel, read_model, report_damage, write_model
from socialrec.recommend.fitted import FittedModel


@dataclass(frozen=True)
class ModelArtifact:
    fitted: FittedModel
    users: pa.Table
    """The user's own ids, by index."""
    items: pa.Table
    """The same, with any title and attributes."""
    result: FitResult
    settings: dict[str, dict[str, Any]]
    """By section, every setting that shaped the model: at least `model` and `train`."""
    layout: dict[str, Any] = field(default_factory=dict)
    """How the training files were read, so that later files of the same shape are read alike."""


def save_artifact(artifact: ModelArtifact, path: Path) -> None:
    result, graphs_config = artifact.result, artifact.fitted.dataset.graphs_config
    metadata = {
        **artifact.settings,
        "graphs": graphs_config.model_dump(),
        "layout": artifact.layout,
        "chosen": result.selected_hyperparameters,
        "best_epoch": result.best_epoch,
        "history": [
            {"epoch": epoch, "loss": loss, "valid_metric": metric}
            for epoch, loss, metric in result.history
        ],
    }
    arrays = export_arrays(artifact.fitted)
    write_model(StoredModel(metadata, arrays, artifact.users, artifact.items), path)


def load_artifact(
    path: Path, device: str = "cpu", model_class: type[Model] | str | None = None
) -> ModelArtifact:
    """Verify and load one version of the model in `path`, even while a save replaces it.

    Args:
        model_class: The class of a model outside the registry, or its `module:Class`. A saved model
            never chooses what is imported.
    """
    metadata, arrays, users, items = read_model(path)
    with report_damage(path):
        name = str(metadata["model"]["name"])
        history = [
            EpochResult(row["epoch"], row["loss"], row["valid_metric"])
            for row in metadata.pop("history")
        ]
        result = FitResult(history, metadata.pop("best_epoch"), metadata.pop("chosen"))
        layout = metadata.pop("layout")
    model_class = _resolve_model_class(path, name, model_class)
    with report_damage(path):
        spec = ModelSpec.resolve(metadata["model"], metadata["train"], model_class)
        graphs_config = GraphsConfig.parse(metadata.get("graphs", {}))
    spec = spec.for_inference(device)
    spec.select_device_type()  # a wrong device is not damage
    with report_damage(path):
        fitted = import_arrays(arrays, spec, graphs_config, len(users), len(items))
    return ModelArtifact(fitted, users, items, result, metadata, layout)


def _resolve_model_class(
    path: Path, name: str, model_class: type[Model] | str | None
) -> type[Model] | None:
    if not is_import_path(name):
        if model_class is not None:
            raise SocialrecError(f"the model in {path} is the built-in {name}; pass no model class")
        return None
    if model_class is None:
        raise SocialrecError(
            f"the model in {path} was trained with the class {name!r}, which is not built in. If "
            "you trust that code, name it with --model-class MODULE:CLASS or model_class="
        )
    return load_model_class(model_class) if isinstance(model_class, str) else model_class
