"""Categorical distributions over the levels of a rating scale. Each row holds one pair's logits."""

import torch
from torch import Tensor

NEWTON_STEP_COUNT = 6


def compute_mean(logits: Tensor, levels: Tensor) -> Tensor:
    return logits.softmax(1) @ levels


def compute_distribution_loss(logits: Tensor, levels: Tensor, ratings: Tensor) -> Tensor:
    """Return the cross-entropy plus the squared error of the mean.

    A rating between two levels counts toward both, in the proportion that preserves its value.
    """
    upper = torch.bucketize(ratings, levels).clamp(1, len(levels) - 1)
    # Quantiles of a long tail can be equal in float32.
    fraction = (ratings - levels[upper - 1]) / (levels[upper] - levels[upper - 1]).clamp(min=1e-12)
    # Levels first: on a CPU, a softmax over a short last axis is not vectorized.
    log_probabilities = logits.T.contiguous().log_softmax(0)
    below, above = log_probabilities.gather(0, torch.stack([upper - 1, upper]))
    squared_error = (levels @ log_probabilities.exp() - ratings).square()
    return (squared_error - torch.lerp(below, above, fraction)).mean()


def tilt_logits(logits: Tensor, levels: Tensor, target_means: Tensor) -> Tensor:
    """Return the nearest distributions in KL divergence with `target_means`, by Newton's method."""
    powers = torch.stack([levels, levels**2], 1)
    for _ in range(NEWTON_STEP_COUNT):
        mean, second_moment = (logits.softmax(1) @ powers).unbind(1)
        step = (target_means - mean) / (second_moment - mean.square() + 1e-6)
        logits = logits + step.clamp(-1, 1)[:, None] * levels
    return logits


def find_quantile_indices(logits: Tensor, probabilities: list[float]) -> Tensor:
    """Return, for each probability, the first level whose cumulative probability reaches it."""
    cumulative = logits.softmax(1).cumsum(1)[:, :-1]
    return torch.stack([(cumulative < probability).sum(1) for probability in probabilities])
