"""Predicted ratings, clipped to the scale."""

from typing import cast

import numpy as np

from socialrec.core.dataset import Interactions
from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import DistributionPredictor, Model, RatingPredictor
from socialrec.recommend.fitted import FittedModel


def predict_ratings(fitted: FittedModel, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    check_predicts_ratings(fitted)
    if fitted.base is None:
        ratings = np.asarray(require_predictor(fitted.model).predict_ratings(users, items), float)
    else:
        ratings = np.empty(len(users))
        for model, rows in fitted.partition_users(users):
            ratings[rows] = require_predictor(model).predict_ratings(users[rows], items[rows])
    return fitted.dataset.scale.clip_ratings(ratings)


def predict_columns(
    fitted: FittedModel, users: np.ndarray, items: np.ndarray
) -> dict[str, np.ndarray]:
    """Return `prediction`, and `median`, `low` and `high` if the model predicts a distribution."""
    check_predicts_ratings(fitted)
    columns: dict[str, np.ndarray] = {}
    for model, rows in fitted.partition_users(users):
        if not isinstance(model, DistributionPredictor):
            return {"prediction": predict_ratings(fitted, users, items)}
        for name, values in model.predict_distribution(users[rows], items[rows])._asdict().items():
            columns.setdefault(name, np.empty(len(users)))[rows] = values
    return columns


def evaluate_errors(fitted: FittedModel, rows: Interactions) -> dict[str, float]:
    errors = predict_ratings(fitted, rows.user, rows.item) - rows.get_ratings()
    return {"rmse": float(np.sqrt(np.square(errors).mean())), "mae": float(abs(errors).mean())}


def evaluate_rmse(fitted: FittedModel, rows: Interactions) -> float:
    return evaluate_errors(fitted, rows)["rmse"]


def check_predicts_ratings(fitted: FittedModel) -> None:
    """Raise if the model was trained for ranking, because its scores are on no rating scale."""
    spec = fitted.spec
    if spec.predicts_ratings:
        return
    if not fitted.dataset.has_ratings:
        cause = "was trained on interactions without ratings"
    elif "rating" in spec.config.objectives:
        cause = "was trained with train.objective=ranking"
    else:
        cause = "only ranks items"
    raise SocialrecError(
        f"{spec.name} {cause}, so it cannot predict ratings. Use recommend for a user's top "
        "items, or recommend with candidates to score and order given items"
    )


def require_predictor(model: Model) -> RatingPredictor:
    if not hasattr(model, "predict_ratings"):
        raise SocialrecError(f"{type(model).__name__} cannot predict: it has no predict_ratings")
    return cast(RatingPredictor, model)
