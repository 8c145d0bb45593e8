"""Statistics of each user, or of each item, over its ratings."""

from typing import NamedTuple, Self

import numpy as np

from socialrec.core.dataset import Dataset

PEER_FEATURE_COUNT = 8
PRIOR_COUNT = 3
"""Pseudo-ratings that shrink a node's variance, histogram and weighted biases."""
BIAS_SLOPE_PENALTY, DEGREE_SLOPE_PENALTY = 5, 100
LOG_DEGREE_SCALE = 4
"""A typical log degree."""


class Slopes(NamedTuple):
    """Ridge regressions of each node's ratings on its peers' bias and log degree."""

    on_bias: np.ndarray
    on_log_degree: np.ndarray
    intercept: np.ndarray


class NodeStatistics:
    """One side of the rating graph. A node's peers are the nodes at its ratings' other ends.

    Args:
        node: This side's index for each interaction.
        penalty: The ridge penalty that `bias` was fitted with.
        residuals: The normalized ratings minus both biases.
    """

    def __init__(
        self,
        dataset: Dataset,
        node: np.ndarray,
        bias: np.ndarray,
        penalty: float,
        residuals: np.ndarray,
    ) -> None:
        self.dataset, self.node, self.residuals = dataset, node, residuals
        self.bias, self.penalty = bias, penalty
        self.degree = np.bincount(node, minlength=len(bias))
        self.log_degree = np.log1p(self.degree)
        global_variance = np.square(residuals).sum() / max(len(node), 1) + 1e-3
        squares = self.sum_by_node(residuals**2) / global_variance
        self.variance = (squares + PRIOR_COUNT) / (self.degree + PRIOR_COUNT)

    def sum_by_node(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.node, values, len(self.degree))

    def compute_features(self, peers: Self, slopes: Slopes) -> list[np.ndarray]:
        """Return two degree features, the bias, the histogram and the peer features."""
        return [
            *(self.log_degree, 1 / (1 + self.degree), self.bias, self._compute_histogram()),
            *self._compute_peer_features(peers),
            *(slopes.on_bias, slopes.on_log_degree),
        ]

    def fit_slopes(self, peers: Self) -> Slopes:
        denominator = (peers.degree[peers.node] + peers.penalty - 1).clip(1)
        bias = peers.bias[peers.node] - self.residuals / denominator  # leave-one-out
        error = self.dataset.normalized_ratings - self.bias[self.node] - bias
        mean_log_degree = self.sum_by_node(peers.log_degree[peers.node]) / self.degree.clip(1)
        log_degree = peers.log_degree[peers.node] - mean_log_degree[self.node]
        on_bias, on_log_degree = (
            self.sum_by_node(x * error) / (self.sum_by_node(x**2) + penalty)
            for x, penalty in ((bias, BIAS_SLOPE_PENALTY), (log_degree, DEGREE_SLOPE_PENALTY))
        )
        return Slopes(on_bias, on_log_degree, -on_log_degree * mean_log_degree)

    def _compute_histogram(self) -> np.ndarray:
        """Return the smoothed log ratio of a node's frequency of each level to the global one."""
        level_count = len(self.dataset.scale.levels)
        cells = self.node * np.int64(level_count) + self.dataset.level_indices
        shape = len(self.degree), level_count
        counts = np.bincount(cells, minlength=shape[0] * level_count).reshape(shape)
        frequency = (counts.sum(0) + 1) / (len(cells) + level_count)
        return np.log((counts / frequency + PRIOR_COUNT) / (self.degree[:, None] + PRIOR_COUNT))

    def _compute_peer_features(self, peers: Self) -> list[np.ndarray]:
        """Return three centered means over the peers, and the bias under three peer weightings."""
        attributes = peers.bias, peers.log_degree, np.log(peers.variance)
        features = [
            self.sum_by_node(values - values.sum() / max(len(values), 1)) / (self.degree + 1)
            for values in (attribute[peers.node] for attribute in attributes)
        ]
        deviations = self.dataset.normalized_ratings - peers.bias[peers.node]
        weightings = 1 / peers.variance, peers.variance, peers.log_degree / LOG_DEGREE_SCALE
        return features + [
            self.sum_by_node(weights * deviations) / (self.sum_by_node(weights) + PRIOR_COUNT)
            for weights in (weighting[peers.node] for weighting in weightings)
        ]
