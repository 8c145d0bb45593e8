"""The `model` and `train` sections of `params.yaml`, resolved against a model's preset."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from socialrec.core.config import DatasetSizes, ModelConfig
from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.errors import SocialrecError, suggest_names
from socialrec.core.files import read_json
from socialrec.core.metric_names import DEFAULT_METRICS, Metric
from socialrec.core.protocols import Model
from socialrec.core.sections import TrainConfig
from socialrec.models.registry import (
    DEFAULT_MODEL,
    MODELS,
    is_import_path,
    load_model_class,
    load_ranking_variant,
)

PRESETS_PATH = Path(__file__).with_name("presets.json")
"""What `tune` found for each model, by dotted key."""
MIN_VALIDATION_RATINGS = 10
"""With fewer, among mostly unrated rows, a model that can rank trains for ranking by default."""


@dataclass(frozen=True)
class ModelSpec:
    """A model's name and class, with all of its settings filled in."""

    name: str
    model_class: type[Model]
    config: ModelConfig
    train: TrainConfig

    @classmethod
    def resolve(
        cls,
        model_values: Mapping[str, Any],
        train_values: Mapping[str, Any],
        model_class: type[Model] | None = None,
    ) -> Self:
        """A value of None selects the preset. `model_class` stands in for importing the name."""
        given = _drop_nulls(model_values)
        name = str(given.pop("name", DEFAULT_MODEL)).strip()
        name = name if is_import_path(name) else name.lower()
        model_class = model_class or load_model_class(name)
        config_class = model_class.config_class
        for key in model_values.keys() - {"name", *config_class.model_fields}:
            if key in given:
                known_keys = (f"model.{field}" for field in ("name", *config_class.model_fields))
                hint = suggest_names(f"model.{key}", known_keys)
                raise SocialrecError(f"{name} has no setting model.{key}; {hint}")
        preset: dict[str, dict[str, Any]] = {
            "model": {},
            "train": dict(config_class.train_defaults),
        }
        for key, value in read_json(PRESETS_PATH).get(name, {}).items():
            section, field = key.split(".")
            preset[section][field] = value
        train = TrainConfig.parse({**train_values, **preset["train"], **_drop_nulls(train_values)})
        spec = cls(name, model_class, config_class.parse(preset["model"] | given), train)
        spec.get_requested_objective()
        return spec

    @property
    def is_built_in(self) -> bool:
        return self.name in MODELS

    @property
    def uses_torch(self) -> bool:
        return getattr(self.model_class, "uses_torch", hasattr(self.model_class, "state_dict"))

    @property
    def predicts_ratings(self) -> bool:
        return "rating" in self.config.objectives and self.train.objective != "ranking"

    @property
    def metric(self) -> Metric:
        """Return `train.metric`, or the default of `train.objective`."""
        if self.train.metric:
            return Metric.parse(self.train.metric)
        return DEFAULT_METRICS["rating" if self.predicts_ratings else "ranking"]

    def get_requested_objective(self) -> str | None:
        """Return the objective that the settings or the model imply, or None if the data decides.

        Raises:
            SocialrecError: `train.objective`, `train.metric` and the model do not agree.
        """
        objective, supported = self.train.objective, self.config.objectives
        setting = f"train.objective={objective}"
        requested: str | None = objective
        if self.train.metric:
            if objective not in (None, self.metric.objective):
                raise SocialrecError(
                    f"train.metric={self.metric} is a {self.metric.objective} metric, "
                    f"which does not apply to {setting}"
                )
            requested = self.metric.objective
            setting = setting if objective else f"train.metric={self.metric}"
        if requested not in (None, *supported):
            ability = "ranks items" if requested == "rating" else "predicts ratings"
            raise SocialrecError(
                f"{self.name} only {ability}, so it cannot train with {setting}; leave that "
                f"unset, or choose a model such as {DEFAULT_MODEL}"
            )
        return requested or (supported[0] if len(supported) == 1 else None)

    def resolve_objective(self, dataset: Dataset, validation: Interactions | None = None) -> Self:
        """Fill in `train.objective` and `train.metric`. `validation` is None in a refit."""
        training_count = _count_ratings(dataset.interactions)
        rows = dataset.interactions if validation is None else validation
        validation_count = _count_ratings(rows)
        has_enough_ratings = validation_count >= min(MIN_VALIDATION_RATINGS, len(rows) / 2)
        default = "rating" if training_count and has_enough_ratings else "ranking"
        objective = self.get_requested_objective() or default
        if objective == "rating" and not (training_count and validation_count):
            can_rank = "ranking" in self.config.objectives
            advice = (
                "set train.objective=ranking"
                if can_rank
                else f"choose a model that ranks, such as {DEFAULT_MODEL} or ials"
            )
            part = "validation" if training_count else "training"
            raise SocialrecError(
                f"{self.name} needs ratings to train for rating prediction, and the {part} "
                f"interactions have none; {advice}"
            )
        spec = self.replace_train(objective=objective)
        return spec.replace_train(metric=str(spec.metric))

    def select_dataset(self, dataset: Dataset) -> Dataset:
        """Return the part of `dataset` that the model learns from."""
        return dataset if "ranking" in self.config.objectives else dataset.rated

    def to_json(self) -> dict[str, Any]:
        model = {"name": self.name, **self.config.model_dump(mode="json")}
        return {"model": model, "train": self.train.model_dump(mode="json")}

    def replace_train(self, **changes: Any) -> Self:
        return dataclasses.replace(self, train=self.train.replace(**changes))

    def resolve_batch_size(self, sizes: DatasetSizes) -> Self:
        batch_size = self.train.batch_size or self.config.get_default_batch_size(sizes)
        return self.replace_train(batch_size=batch_size)

    def for_inference(self, device: str) -> Self:
        """Return it without what was particular to the machine that trained it."""
        return self.replace_train(device=device, attention="auto", workers=1)

    def select_device_type(self) -> str:
        """Return `cpu` or `cuda`, or raise if `train.device` names a device that is not there."""
        if self.train.device == "cpu" or (self.train.device == "auto" and not self.uses_torch):
            return "cpu"
        from socialrec.nn.devices import select_device  # imports torch

        return select_device(self.train).type

    def estimate_memory(self, sizes: DatasetSizes, worker_count: int = 1) -> dict[str, float]:
        """Return the bytes that training takes on this machine, by the advice that reduces them."""
        batch_size = self.train.batch_size or self.config.get_default_batch_size(sizes)
        shard_size = min(batch_size, sizes.interaction_count) / worker_count
        estimate = self.config.estimate_memory(sizes, shard_size)
        needs = {"use fewer rows, as by a higher filter.min_ratings": estimate.data}
        if self.select_device_type() == "cpu":
            needs["lower model.d"] = estimate.embeddings
            needs["lower train.batch_size"] = estimate.activations
        return needs | {"lower train.workers": (worker_count - 1) * sum(needs.values())}

    def create_model(self, dataset: Dataset) -> Model:
        dataset = self.select_dataset(dataset)
        variant = None if self.predicts_ratings else load_ranking_variant(self.name)
        train_config = self.resolve_batch_size(dataset.sizes).train
        return (variant or self.model_class)(self.config, dataset, train_config)


def _count_ratings(rows: Interactions) -> int:
    return 0 if rows.rating is None else int(np.count_nonzero(~np.isnan(rows.rating)))


def _drop_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
