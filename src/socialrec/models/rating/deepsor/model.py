"""Matrix factorization with a prior that a network predicts from the trust graph."""

import numpy as np
import torch
from numba import prange
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from socialrec.core.config import DatasetSizes, LogUniformRange, compute_batch_size
from socialrec.core.dataset import UNKNOWN
from socialrec.core.kernels import compile_kernel
from socialrec.core.protocols import FitContext, FitResult
from socialrec.core.sparse import Adjacency, CSRMatrix
from socialrec.core.updates import DatasetChange
from socialrec.models.network import EmbeddingConfig, declare_init_scale, declare_width
from socialrec.models.rating.deepsor.node2vec import train_node2vec
from socialrec.models.rating.factorization.base import FactorModel, compute_initial_factors
from socialrec.nn.graph import Graph
from socialrec.nn.layers import build_mlp
from socialrec.nn.step_context import StepContext
from socialrec.training.trainer import Objective

NODE2VEC_WIDTH, HIDDEN_WIDTHS = 32, (64, 64, 64)
SEARCH_BATCH_SIZE = 256
"""In users, for the nearest neighbor search."""
COORDINATE_DESCENT_SWEEPS = 3
STRIDE = 64
"""The parallel loop assigns nodes round-robin."""


class DeepSoRConfig(EmbeddingConfig):
    train_defaults = {"lr": 0.001}
    search_space = {
        "train.lr": LogUniformRange(1e-4, 5e-3),
        "model.trust_weight": LogUniformRange(5, 100),
        "model.penalty": LogUniformRange(5, 100),
    }

    d: int = declare_width(16)
    init_scale: float = declare_init_scale(0.03)
    related: int = Field(
        10, ge=1, le=1000, description="Nearest users, by node2vec, that are averaged for a user"
    )
    trust_weight: float = Field(
        30.0, ge=1e-6, description="L2 penalty on a user's distance from the network's prior"
    )
    penalty: float = Field(
        20.0, ge=1e-6, description="L2 penalty on an item's distance from the items' mean"
    )

    def get_default_batch_size(self, sizes: DatasetSizes) -> int:
        return compute_batch_size(sizes.user_count)


class DeepSoR(FactorModel):
    """DeepSoR (Fan et al., 2018), reconstructed from its abstract and a summary.

    A network maps the mean node2vec embedding of a user's nearest neighbors to the prior mean of
    their PMF factors. Each epoch solves for the factors, then trains the network, one user per
    example.
    """

    config_class = DeepSoRConfig
    stored_names = FactorModel.stored_names | {
        "social_features": "social",
        "prior_network": "expect",
    }
    social_features: Tensor

    def build_layers(self) -> None:
        super().build_layers()
        self.register_buffer(
            "social_features", torch.zeros(self.dataset.user_count, NODE2VEC_WIDTH)
        )
        self.prior_network = build_mlp(NODE2VEC_WIDTH, *HIDDEN_WIDTHS, self.config.d)
        output_weight, output_bias = self.prior_network[-1].parameters()
        output_weight.data.zero_()
        output_bias.data = compute_initial_factors(self.compute_mean_score(), self.config.d)[0]

    def run_training(self, context: FitContext) -> FitResult:
        self._compute_social_features()
        return super().run_training(context)

    def _compute_social_features(self) -> None:
        edges = self.dataset.links.to_edge_list()
        graph = Graph.from_undirected_edges(edges, self.dataset.user_count, "friends")
        users = torch.from_numpy(np.flatnonzero(graph.degree))
        embeddings = torch.from_numpy(train_node2vec(graph, NODE2VEC_WIDTH, self.train_config.seed))
        embeddings = embeddings[users]
        unit_vectors, neighbor_count = normalize(embeddings), min(self.config.related, len(users))
        for rows in torch.arange(len(users)).split(SEARCH_BATCH_SIZE):
            nearest = (unit_vectors[rows] @ unit_vectors.T).topk(neighbor_count).indices
            self.social_features[users[rows]] = embeddings[nearest].mean(1)

    def create_objective(self) -> Objective:
        return Objective(
            self, self.dataset.user_count, self.compute_loss, run_solver_epoch=self.run_solver_epoch
        )

    def run_solver_epoch(self, lr: float) -> float:
        """Solve for the item factors, then for the user factors. Neither needs `lr`."""
        self._solve_item_factors(self.q)
        return self.solve_user_factors(self.p) / len(self.dataset.interactions)

    def compute_loss(self, rows: Tensor, step: StepContext) -> Tensor:
        """Return half the mean squared distance of the users `rows` from their priors."""
        prior = self.prior_network(self.social_features[rows])
        return (prior - self.p[rows]).square().sum(1).mean() / 2

    def fold_in_users(self, users: np.ndarray) -> None:
        factors = self.p.clone()
        factors[users] = self.p[UNKNOWN]
        self.solve_user_factors(factors)
        self.p[users] = factors[users]

    def fit_change(self, change: DatasetChange) -> None:
        """Solve for the factors of the changed users, and then for those of the changed items."""
        self.fold_in_users(change.users)
        factors = self.q.clone()
        self._solve_item_factors(factors)
        self.q[change.items] = factors[change.items]

    def _solve_item_factors(self, factors: Tensor) -> None:
        prior = self.q[1:].mean(0).expand_as(self.q).contiguous()
        self._solve_factors(factors, self.dataset.by_item, self.p, prior, self.config.penalty)

    @torch.no_grad()
    def solve_user_factors(self, factors: Tensor) -> float:
        """Update `factors` in place, and return half the sum of the squared residuals."""
        prior, penalty = self.prior_network(self.social_features), self.config.trust_weight
        return self._solve_factors(factors, self.dataset.by_user, self.q, prior, penalty)

    def _solve_factors(
        self, factors: Tensor, ratings: Adjacency, fixed: Tensor, prior: Tensor, penalty: float
    ) -> float:
        targets = tuple(CSRMatrix.from_adjacency(ratings, self.compute_targets()))
        return _solve_ridge(targets, fixed.numpy(), prior.numpy(), penalty, factors.numpy())


@compile_kernel(parallel=True, fastmath={"reassoc", "contract"})
def _solve_ridge(
    targets: tuple[np.ndarray, ...],
    fixed: np.ndarray,
    prior: np.ndarray,
    penalty: float,
    factors: np.ndarray,
) -> float:
    """Run coordinate descent on each node's ridge regression of its targets on `fixed`."""
    indptr, neighbor, target = targets
    totals, width = np.zeros(STRIDE), factors.shape[1]
    for offset in prange(STRIDE):
        for node in range(offset, len(factors), STRIDE):
            neighbors = neighbor[indptr[node] : indptr[node + 1]]
            residuals = target[indptr[node] : indptr[node + 1]].copy()
            for k, other in enumerate(neighbors):
                for j in range(width):
                    residuals[k] -= factors[node, j] * fixed[other, j]
            for step in range(COORDINATE_DESCENT_SWEEPS * width):
                j = step % width
                numerator, curvature = penalty * (prior[node, j] - factors[node, j]), penalty
                for k, other in enumerate(neighbors):
                    numerator += residuals[k] * fixed[other, j]
                    curvature += fixed[other, j] ** 2
                factors[node, j] += numerator / curvature
                for k, other in enumerate(neighbors):
                    residuals[k] -= numerator / curvature * fixed[other, j]
            for residual in residuals:
                totals[offset] += residual * residual
    return totals.sum() / 2
