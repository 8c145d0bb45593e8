"""User and item biases, by alternating ridge regressions on normalized ratings."""

from functools import cache
from typing import NamedTuple

import numpy as np

from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.kernels import compile_kernel

PENALTIES = (0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 24.0, 32.0, 64.0, 256.0)
INITIAL_PENALTY = 4.0
SWEEP_COUNT = 15


class Biases(NamedTuple):
    user: np.ndarray
    item: np.ndarray

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.user[users] + self.item[items]


def fit_biases(dataset: Dataset, user_penalty: float, item_penalty: float) -> Biases:
    rows, item_denominator = dataset.interactions, dataset.by_item.degree + item_penalty
    user = np.zeros(dataset.user_count)
    for _ in range(SWEEP_COUNT):
        item = _solve_ridge(
            rows.item, rows.user, dataset.normalized_ratings, user, item_denominator
        )
        user = fit_user_biases(dataset, item, user_penalty)
    return Biases(user, item)


def fit_user_biases(dataset: Dataset, item_biases: np.ndarray, penalty: float) -> np.ndarray:
    rows, denominator = dataset.interactions, dataset.by_user.degree + penalty
    return _solve_ridge(rows.user, rows.item, dataset.normalized_ratings, item_biases, denominator)


def select_penalties(dataset: Dataset, validation: Interactions) -> dict[str, float]:
    """Return `user_penalty` and `item_penalty`, by a local search on validation error."""

    @cache
    def compute_error(point: tuple[int, int]) -> float:
        biases, scale = fit_biases(dataset, PENALTIES[point[0]], PENALTIES[point[1]]), dataset.scale
        predictions = scale.denormalize_ratings(
            biases.score_pairs(validation.user, validation.item)
        )
        return np.square(scale.clip_ratings(predictions) - validation.get_ratings()).mean()

    u = i = PENALTIES.index(INITIAL_PENALTY)
    while True:
        points = [(u, i), (u - 1, i), (u + 1, i), (u, i - 1), (u, i + 1)]
        best = min((p for p in points if 0 <= min(p) <= max(p) < len(PENALTIES)), key=compute_error)
        if best == (u, i):
            return {"user_penalty": PENALTIES[u], "item_penalty": PENALTIES[i]}
        u, i = best


def _solve_ridge(
    node: np.ndarray,
    other: np.ndarray,
    ratings: np.ndarray,
    other_biases: np.ndarray,
    denominator: np.ndarray,
) -> np.ndarray:
    totals = np.zeros(len(denominator))
    _sum_errors(node, other, ratings, other_biases, totals)
    return totals / denominator


@compile_kernel(nogil=True)
def _sum_errors(
    node: np.ndarray,
    other: np.ndarray,
    ratings: np.ndarray,
    other_biases: np.ndarray,
    totals: np.ndarray,
) -> None:
    for row in range(len(ratings)):
        totals[np.uint32(node[row])] += ratings[row] - other_biases[np.uint32(other[row])]
