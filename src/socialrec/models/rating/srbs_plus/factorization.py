"""Bayesian matrix factorization by Gibbs sampling, after Salakhutdinov and Mnih (2008).

A node's row is its bias and then its factors. The row's prior mean depends on the node's degree and
on its implicit feedback, as in SVD++ but on both sides. Each node also has its own noise precision.
"""

from typing import NamedTuple, Self

import numpy as np
import torch

from socialrec.core.dataset import UNKNOWN, Dataset
from socialrec.core.kernels import run_in_parallel
from socialrec.core.sparse import Adjacency, select_ranges
from socialrec.core.updates import DatasetChange
from socialrec.models.rating.srbs_plus.gibbs import (
    ROW_WIDTH,
    sample_implicit_factors,
    sample_rows,
    score_factor_pairs,
)

NOISE_SHAPE = 4.0
"""Of the gamma prior, with mean 1, on each node's relative noise precision."""
PRIOR_VARIANCE, PRIOR_ROW_SHARE = 0.1, 0.02
"""The rows' variance is shrunk toward the first, by pseudo-rows that are this share of the rows."""
INITIAL_STD = np.array([0.4] + [0.1] * (ROW_WIDTH - 1), np.float32)
INITIAL_IMPLICIT_PRECISION = 100.0
DEGREE_PENALTY = 10
MAX_STORED_ROWS, MIN_SEGMENTS, MAX_SEGMENTS = 400_000, 2, 32
NOISE_OFFSET_COUNT = 2**20
"""Each draw of normal noise is a window of one array, at one of so many offsets."""
MIN_PARALLEL_RATINGS = 50_000


class BayesianFactorization(NamedTuple):
    """Posterior means over segments of the chain. The factors rotate, so one mean is too few."""

    user_rows: np.ndarray
    """Users x segments x `ROW_WIDTH`."""
    item_rows: np.ndarray
    user_prior_mean: np.ndarray
    user_prior_precision: np.ndarray
    noise_precision: np.ndarray

    @classmethod
    def sample_posterior(cls, dataset: Dataset, sweep_count: int, seed: int) -> Self:
        users, items = dataset.interactions.user, dataset.interactions.item
        rng, ratings = np.random.default_rng(seed), dataset.normalized_ratings.astype(np.float32)
        noise_size = ROW_WIDTH * max(dataset.user_count, dataset.item_count) + NOISE_OFFSET_COUNT
        noise, (user_rng, item_rng) = rng.standard_normal(noise_size, np.float32), rng.spawn(2)
        user = _SideState(dataset.by_user, users, user_rng, noise)
        item = _SideState(dataset.by_item, items, item_rng, noise)

        def update_priors(start: int, stop: int) -> None:
            for side, other in ((user, item), (item, user))[start:stop]:
                side.update_prior(other)

        burn_in, node_counts = sweep_count // 4, (dataset.user_count, dataset.item_count)
        sample_count = sweep_count - burn_in
        segment_count = max(MAX_STORED_ROWS // sum(node_counts), MIN_SEGMENTS)
        segment_count = min(segment_count, MAX_SEGMENTS, sample_count)
        user_rows, item_rows = (
            np.zeros((count, segment_count, ROW_WIDTH), np.float32) for count in node_counts
        )
        prior_mean, prior_precision = np.zeros((2, segment_count, ROW_WIDTH), np.float32)
        segments = np.arange(sample_count) * segment_count // sample_count
        precision = 1 / (ratings.var() + 1e-3)
        for sweep in range(-burn_in, sample_count):
            weights = precision * user.noise_precision[users] * item.noise_precision[items]
            weights = weights.astype(np.float32)
            run_in_parallel(update_priors, 2, 1 if len(ratings) >= MIN_PARALLEL_RATINGS else 2)
            user.update_rows(item, ratings, weights)
            item.update_rows(user, ratings, weights)
            squares = np.square(
                ratings - score_factor_pairs(user.rows[:, None], item.rows[:, None], users, items)
            )
            precision = (len(ratings) + 1) / ((squares * weights).sum() / precision + 1)
            user.update_noise_precision(precision * squares * item.noise_precision[items])
            item.update_noise_precision(precision * squares * user.noise_precision[users])
            if sweep >= 0:
                segment = segments[sweep]
                share = np.float32(1 / (segments == segment).sum())
                user_rows[:, segment] += share * user.means
                item_rows[:, segment] += share * item.means
                prior_mean[segment] += share * user.prior_mean.mean(0)
                prior_precision[segment] += share * user.compute_marginal_precision()
        return cls(user_rows, item_rows, prior_mean, prior_precision, np.array([precision]))

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return score_factor_pairs(self.user_rows, self.item_rows, users, items)

    def fold_in_users(self, dataset: Dataset, users: np.ndarray) -> Self:
        """Return a copy with the rows of the sorted `users` solved, given the items' rows."""
        new_user_count = dataset.user_count - len(self.user_rows)
        user_rows = np.pad(self.user_rows, ((0, new_user_count), (0, 0), (0, 0)))
        user_rows[users] = self._solve_user_rows(dataset, users)
        return self._replace(user_rows=user_rows)

    def apply_change(self, previous: Dataset, dataset: Dataset, change: DatasetChange) -> Self:
        """Return a copy for `dataset`, in which each row moves as far as its solution does.

        The solution alone would lose what the chain learned from the implicit feedback.
        """
        users, items = np.unique(change.interactions.user), change.items
        user_rows, item_rows = (
            self.user_rows[change.previous_user],
            self.item_rows[change.previous_item],
        )
        changed = self._replace(user_rows=user_rows, item_rows=item_rows)
        user_rows[users] += changed._solve_user_rows(dataset, users)
        user_rows[users] -= self._solve_user_rows(previous, change.previous_user[users])
        item_rows[items] += changed._solve_item_rows(dataset, items)
        item_rows[items] -= self._solve_item_rows(previous, change.previous_item[items])
        return changed

    def _solve_user_rows(self, dataset: Dataset, users: np.ndarray) -> np.ndarray:
        return self._solve_rows(
            dataset, dataset.by_user, users, self.item_rows, self.user_prior_mean
        )

    def _solve_item_rows(self, dataset: Dataset, items: np.ndarray) -> np.ndarray:
        """The items' prior has the mean of an item without ratings, and the users' precision."""
        return self._solve_rows(
            dataset, dataset.by_item, items, self.user_rows, self.item_rows[UNKNOWN]
        )

    def _solve_rows(
        self,
        dataset: Dataset,
        graph: Adjacency,
        nodes: np.ndarray,
        other_rows: np.ndarray,
        prior_means: np.ndarray,
    ) -> np.ndarray:
        """Return nodes x segments x `ROW_WIDTH` posterior means, given `other_rows`."""
        indptr, edges = select_ranges(graph.indptr, nodes)
        subgraph = indptr, graph.neighbor[edges], np.arange(len(edges), dtype=np.int32)
        ratings = dataset.normalized_ratings[graph.row[edges]].astype(np.float32)
        weights = np.full(len(edges), self.noise_precision[0], np.float32)
        zeros = np.zeros((len(nodes), ROW_WIDTH), np.float32)
        means = []
        for segment, precision in enumerate(self.user_prior_precision):
            arrays = other_rows[:, segment].copy(), zeros + prior_means[segment], precision.copy()
            means.append(sample_rows(subgraph, ratings, weights, *arrays, zeros)[0])
        return np.stack(means, 1)


class _SideState:
    """The chain's state for the users, or for the items. `node` has an index for each rating."""

    def __init__(
        self, graph: Adjacency, node: np.ndarray, rng: np.random.Generator, noise: np.ndarray
    ) -> None:
        self.noise = noise
        self.graph, self.node, self.rng, self.degree = tuple(graph), node, rng, graph.degree
        self.rows = self.means = self._sample_normal(len(self.degree)) * INITIAL_STD
        self.noise_precision = np.ones(len(self.degree))
        self.implicit_factors = np.zeros_like(self.rows)
        """What a rating with this node adds to the prior mean at its other end."""
        self.implicit_precision = np.full(ROW_WIDTH, INITIAL_IMPLICIT_PRECISION, np.float32)
        self.implicit_sum = np.zeros_like(self.rows)
        """The part of each prior mean that comes from the other side's implicit factors."""
        self.implicit_scale = np.float32(self.degree + 1) ** -0.5
        x = np.log1p(self.degree.clip(1))
        inputs = np.column_stack([x / 2, x**2 / 10, np.exp(-x), np.ones(len(x))])
        # Nearly collinear where most degrees are 1, so the ridge is solved once, in float64.
        vectors, values, _ = np.linalg.svd(inputs, full_matrices=False)
        basis = vectors * values / np.sqrt(values**2 + DEGREE_PENALTY)
        self.degree_basis = torch.from_numpy(basis).float()
        """Times its own transpose, the hat matrix of a ridge regression on degree."""

    def update_prior(self, other: Self) -> None:
        """Sample the prior, given the rows. It shares no state with the same call on `other`."""
        residuals = self.rows - self.implicit_sum
        rows = torch.from_numpy(residuals)
        trend = self.degree_basis @ (self.degree_basis.T @ rows)
        residuals -= trend.numpy()
        pseudo_count = PRIOR_ROW_SHARE * len(rows) + ROW_WIDTH
        squares = _sum_squares(residuals) + pseudo_count * PRIOR_VARIANCE
        self.prior_precision = (len(rows) + pseudo_count) / squares  # its conditional mean
        sample_implicit_factors(
            other.graph,
            self.implicit_scale,
            residuals,
            other.implicit_factors,
            other.implicit_precision,
            self.prior_precision,
            self._sample_normal(len(other.rows)),
        )
        squares = _sum_squares(other.implicit_factors)
        other.implicit_precision = (len(other.rows) + 1) / (squares + 0.01)
        self.prior_mean = np.subtract(self.rows, residuals, out=residuals)
        np.subtract(self.prior_mean, trend.numpy(), out=self.implicit_sum)

    def update_rows(self, other: Self, ratings: np.ndarray, weights: np.ndarray) -> None:
        prior, noise = (self.prior_mean, self.prior_precision), self._sample_normal(len(self.rows))
        self.means, self.rows = sample_rows(self.graph, ratings, weights, other.rows, *prior, noise)

    def compute_marginal_precision(self) -> np.ndarray:
        """Return the prior precision of a row whose implicit feedback is not modeled."""
        variance = torch.from_numpy(self.prior_mean).var(0, correction=0).numpy()
        return 1 / (1 / self.prior_precision + variance)

    def update_noise_precision(self, squares: np.ndarray) -> None:
        rate = NOISE_SHAPE + np.bincount(self.node, squares, len(self.rows)) / 2
        self.noise_precision = self.rng.standard_gamma(NOISE_SHAPE + self.degree / 2) / rate

    def _sample_normal(self, row_count: int) -> np.ndarray:
        start = self.rng.integers(NOISE_OFFSET_COUNT)
        return self.noise[start : start + row_count * ROW_WIDTH].reshape(row_count, ROW_WIDTH)


def _sum_squares(rows: np.ndarray) -> np.ndarray:
    return torch.from_numpy(rows).square().sum(0).numpy()
