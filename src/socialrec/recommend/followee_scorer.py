"""A learned correction to the heuristic's scores: a linear term and one hidden layer.

It is trained in NumPy, so that a model without a network suggests followees without torch.
"""

from typing import NamedTuple

import numpy as np

HIDDEN_SIZE = 32
BATCH_SIZE = 32
EPOCH_COUNT = 4
MIN_STEP_COUNT = 100
MIN_EXAMPLE_COUNT = 50
LEARNING_RATE = 0.01
PRIOR_PRECISION = 8.0
"""Of a Gaussian prior at 0 on the weights. With few examples, the heuristic prevails."""
MOMENT_RATES = 0.1, 0.01
"""Adam's 1 - beta1 and 1 - beta2."""
DEVIATION_OFFSET = 0.2
"""Added to each feature's standard deviation, so that a nearly constant one is not amplified."""
NORMALIZATION_LIST_COUNT = 256


class Examples(NamedTuple):
    """Lists of candidates. `target` is positive for those whose link was hidden."""

    features: np.ndarray
    heuristic_scores: np.ndarray
    target: np.ndarray


class FolloweeScorer(NamedTuple):
    hidden_weight: np.ndarray
    hidden_bias: np.ndarray
    output_weight: np.ndarray
    linear_weight: np.ndarray

    @property
    def is_trained(self) -> bool:
        return len(self.linear_weight) > 0

    def compute_corrections(self, features: np.ndarray) -> np.ndarray:
        return self._run_layers(features)[1]

    def compute_gradients(self, examples: Examples) -> tuple[np.ndarray, ...]:
        """Return, by field, those of the mean over lists of the softmax cross-entropy."""
        features, heuristic_scores, target = examples
        hidden, corrections = self._run_layers(features)
        scores = heuristic_scores + corrections
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        expected = odds * (target.sum(axis=1) / odds.sum(axis=1))[:, None]
        error = (expected - target).ravel() / len(target)
        hidden_error = (hidden > 0) * self.output_weight
        hidden_error *= error[:, None]
        rows = features.reshape(len(error), -1)
        return rows.T @ hidden_error, hidden_error.sum(axis=0), error @ hidden, error @ rows

    def _run_layers(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = features.reshape(-1, features.shape[-1])
        hidden = np.maximum(rows @ self.hidden_weight + self.hidden_bias, 0)
        corrections = hidden @ self.output_weight + rows @ self.linear_weight
        return hidden, corrections.reshape(features.shape[:-1])


def train_scorer(batches: list[Examples]) -> FolloweeScorer:
    """Minimize the loss with Adam from a correction of 0. Too few examples give no scorer."""
    example_count, rng = sum(len(batch.target) for batch in batches), np.random.default_rng(0)
    if example_count < MIN_EXAMPLE_COUNT:
        return FolloweeScorer(*[np.zeros(0, np.float32)] * len(FolloweeScorer._fields))
    features, heuristic_scores, target = map(np.concatenate, zip(*batches, strict=True))
    order, feature_count = rng.permutation(example_count), features.shape[-1]
    sample = features[order[:NORMALIZATION_LIST_COUNT]].reshape(-1, feature_count)
    mean, deviation = sample.mean(axis=0), sample.std(axis=0) + DEVIATION_OFFSET
    features -= mean
    features /= deviation

    scorer = FolloweeScorer(
        rng.standard_normal((feature_count, HIDDEN_SIZE), np.float32) * feature_count**-0.5,
        *(np.zeros(size, np.float32) for size in (HIDDEN_SIZE, HIDDEN_SIZE, feature_count)),
    )
    moments = [np.zeros((2, *weight.shape), np.float32) for weight in scorer]
    step_count = max(EPOCH_COUNT * example_count // BATCH_SIZE, MIN_STEP_COUNT)
    for step, rows in enumerate(np.resize(order, (step_count, BATCH_SIZE))):
        batch = Examples(features[rows], heuristic_scores[rows], target[rows])
        learning_rate = LEARNING_RATE * (1 - step / step_count)
        for weight, gradient, (first, second) in zip(
            scorer, scorer.compute_gradients(batch), moments, strict=True
        ):
            gradient += PRIOR_PRECISION / example_count * weight
            first += MOMENT_RATES[0] * (gradient - first)
            second += max(MOMENT_RATES[1], 1 / (step + 1)) * (gradient**2 - second)
            weight -= learning_rate * first / (np.sqrt(second) + 1e-8)

    # The returned weights take raw features. The linear term's offset changes no order.
    hidden_weight = scorer.hidden_weight / deviation[:, None]
    return scorer._replace(
        hidden_weight=hidden_weight,
        hidden_bias=scorer.hidden_bias - mean @ hidden_weight,
        linear_weight=scorer.linear_weight / deviation,
    )
