"""The factorization's weight in a prediction."""

from collections.abc import Mapping

import numpy as np

from socialrec.core.dataset import Dataset, Interactions

COEFFICIENT_KEYS = ("factor_share", "factor_share_thin_user", "factor_share_thin_item")
PRIOR_COEFFICIENTS = np.array([0.5, 0, 0])
RIDGE_PENALTY = 4.0
BIAS_LIMIT_KEY, BIAS_LIMIT_STDS = "user_bias_limit", 3.5
"""The head has seen few users beyond this limit and extrapolates badly, unlike a linear model. From
there to twice the limit, the factorization's weight rises to 1."""


def fit_blend(
    dataset: Dataset, validation: Interactions, head_scores: np.ndarray, factor_scores: np.ndarray
) -> dict[str, float]:
    """Return the coefficients, by a ridge regression on both normalized validation predictions."""
    basis = _compute_basis(dataset, validation.user, validation.item)
    inputs = basis * (factor_scores - head_scores)[:, None]
    errors = dataset.scale.normalize_ratings(validation.get_ratings()) - head_scores
    gram = inputs.T @ inputs + RIDGE_PENALTY * np.eye(len(COEFFICIENT_KEYS))
    coefficients = np.linalg.solve(gram, inputs.T @ errors + RIDGE_PENALTY * PRIOR_COEFFICIENTS)
    return dict(zip(COEFFICIENT_KEYS, coefficients.round(4).tolist(), strict=True))


def compute_blend_weights(
    dataset: Dataset,
    coefficients: Mapping[str, float],
    users: np.ndarray,
    items: np.ndarray,
    user_biases: np.ndarray,
) -> np.ndarray:
    """Return a function of both degrees, raised for each pair whose user's bias is extreme."""
    terms = _compute_basis(dataset, users, items) * [coefficients[k] for k in COEFFICIENT_KEYS]
    weights = terms.sum(1).clip(0, 1)
    excess = (abs(user_biases) / coefficients.get(BIAS_LIMIT_KEY, np.inf) - 1).clip(0, 1)
    return weights + (1 - weights) * excess


def _compute_basis(dataset: Dataset, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    user_indptr, item_indptr = dataset.by_user.indptr, dataset.by_item.indptr
    user_degree = user_indptr[1:][users] - user_indptr[users]
    item_degree = item_indptr[1:][items] - item_indptr[items]
    return np.array([np.ones(len(users)), (1 + user_degree) ** -0.5, (1 + item_degree) ** -0.5]).T
