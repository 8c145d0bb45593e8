"""One model trained as a part of another."""

import logging
from typing import Any, cast

from socialrec.core.protocols import FitContext
from socialrec.models.spec import ModelSpec
from socialrec.models.torch_model import TorchModel


def create_submodel(name: str, parent: TorchModel, **settings: Any) -> TorchModel:
    """Return the untrained model `name`, with its preset and `settings`, on the parent's data."""
    inherited = parent.train_config.model_dump(include={"seed", "device", "attention"})
    spec = ModelSpec.resolve({"name": name, **settings}, {}).replace_train(**inherited)
    return cast(TorchModel, spec.create_model(parent.dataset))


def fit_submodel(submodel: TorchModel, parent: TorchModel, context: FitContext, key: str) -> None:
    """Train it in this process. The parent's hyperparameter `key` holds its epochs for a refit."""
    selected = parent.selected_hyperparameters
    if context.validation is None:
        submodel.train_config = submodel.train_config.replace(epochs=int(selected[key]))
    result = submodel.run_training(FitContext(context.validation, log_level=logging.DEBUG))
    selected[key] = result.best_epoch
