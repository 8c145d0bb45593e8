"""Model specs for the CPU and for tiny data."""

import dataclasses

from socialrec.core.protocols import FitContext
from socialrec.models.registry import MODELS, load_model_class
from socialrec.models.spec import ModelSpec
from socialrec.recommend.validation import create_fit_context
from socialrec.testing.contract import fit_model

FAST_SETTINGS = {
    "sr-bs": {"d": 16},
    "s4rec": {"d": 16},
    "ghscf": {"d": 16, "layers": 2},
    "graphrec": {"d": 16},
    "ials": {"d": 8},
    "lightgcn": {"d": 16},
    "sr-bs-plus": {"folds": 3, "sweeps": 30},
}


def list_models(objective):
    return [name for name in MODELS if objective in load_model_class(name).config_class.objectives]


def create_spec(name, train=None, **model):
    return ModelSpec.resolve({"name": name, **model}, {"device": "cpu", **(train or {})})


def get_fast_train_settings(name):
    """The models that train by a solver keep their many quick epochs."""
    has_solver = hasattr(load_model_class(name), "run_solver_epoch")
    return {"batch_size": 128} | ({} if has_solver else {"epochs": 8})


def create_fast_spec(name, model=None, **train):
    model = FAST_SETTINGS.get(name, {}) | (model or {})
    return create_spec(name, get_fast_train_settings(name) | train, **model)


def fit_spec(spec, dataset, validation, **context):
    """Return the `ModelArtifact`."""
    if validation is None or (spec.predicts_ratings and dataset.has_ratings):
        return fit_model(spec, dataset, FitContext(validation, **context))
    spec = spec.resolve_objective(dataset, validation)
    ranking_context = create_fit_context(spec, dataset, validation)
    return fit_model(spec, dataset, dataclasses.replace(ranking_context, **context))
