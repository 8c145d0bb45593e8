"""The base classes of the factor models. A subclass lists the terms of its objective."""

import math
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from socialrec.core.config import LogUniformRange
from socialrec.core.dataset import UNKNOWN
from socialrec.core.updates import DatasetChange
from socialrec.models.network import EmbeddingConfig, declare_init_scale, declare_width
from socialrec.models.rating.factorization.terms import (
    SIGMOID_SQUARED_LOSS,
    SQUARED_LOSS,
    DotProductTerm,
    Term,
)
from socialrec.models.torch_model import TorchModel
from socialrec.nn.step_context import StepContext
from socialrec.training.trainer import Objective


def declare_penalty(default: float) -> float:
    return Field(default, ge=0, description="L2 penalty on the factors, applied for each rating")


def declare_trust_weight(default: float) -> float:
    return Field(default, ge=0, description="Weight of the trust term in the objective")


class FactorConfig(EmbeddingConfig):
    train_defaults = {"lr": 0.003, "epochs": 300, "patience": 5}
    search_space = {
        "train.lr": LogUniformRange(0.001, 0.02),
        "model.penalty": LogUniformRange(0.003, 0.2),
        "model.init_scale": LogUniformRange(0.003, 0.2),
    }

    d: int = declare_width(10)
    init_scale: float = declare_init_scale(0.03)
    penalty: float = declare_penalty(0.03)


def compute_initial_factors(score: float, width: int) -> tuple[Tensor, Tensor]:
    """Return a user and an item vector, each of norm 1 or more, whose dot product is `score`.

    These models have no global bias. Initialized near zero, an item with few ratings would keep
    predictions below the scale.
    """
    user, first_component = torch.zeros(width), math.sqrt(max(score, 1))
    user[0], user[1] = first_component, math.sqrt(max(first_component**2 - score, 0))
    item = user.clone()
    item[1] *= -1
    return user, item


class FactorModel(TorchModel):
    """Scores a pair by the dot product of its user factors in `p` and its item factors in `q`."""

    loss_type: ClassVar[int] = SQUARED_LOSS
    stored_names = {"sgd_state": "pace"}
    p: Tensor
    q: Tensor
    sgd_state: Tensor
    """The learning rate and the number of epochs so far, which fold-in and updates repeat."""

    def build_layers(self) -> None:
        user_mean, item_mean = compute_initial_factors(self.compute_mean_score(), self.config.d)
        self.register_buffer("p", self.sample_factors(self.dataset.user_count) + user_mean)
        self.register_buffer("q", self.sample_factors(self.dataset.item_count) + item_mean)
        self.register_buffer("sgd_state", torch.zeros(2))

    def sample_factors(self, row_count: int) -> Tensor:
        return torch.randn(row_count, self.config.d).mul_(self.config.init_scale)

    def _apply(self, *_: Any, **__: Any) -> Self:
        """Make `to` a no-op, also as a submodel, because the numba kernels need CPU memory."""
        return self

    # Training

    def build_terms(self) -> list[Term]:
        raise NotImplementedError

    def build_rating_term(self, weight: np.ndarray | float = 1) -> DotProductTerm:
        return DotProductTerm.from_pairs(
            (self.p.numpy(), self.q.numpy()),
            (self.dataset.interactions.user, self.dataset.interactions.item),
            self.compute_targets(),
            weight=weight,
            penalties=(self.config.penalty, self.config.penalty),
            loss_type=self.loss_type,
            seed=self.train_config.seed,
        )

    @cached_property
    def _terms_with_rows(self) -> list[tuple[Term, np.ndarray]]:
        return [(term, np.arange(len(term.user), dtype=np.uint32)) for term in self.build_terms()]

    def create_objective(self) -> Objective:
        return Objective(self, run_solver_epoch=self.run_solver_epoch)

    def run_solver_epoch(self, lr: float) -> float:
        """Run one SGD pass over each term, and return the loss per rating."""
        loss = sum(term.run_sgd(rows, lr) for term, rows in self._terms_with_rows)
        self.sgd_state += torch.tensor([lr - self.sgd_state[0], 1])
        for factors in (self.get_user_parameters()[0], self.q):
            factors[UNKNOWN] = factors[1:].mean(0)
        self.update_user_factors()
        return loss / len(self.dataset.interactions)

    def get_user_parameters(self) -> list[Tensor]:
        """Return views of the parameters that are indexed by user, the factors first."""
        return [self.p]

    def update_user_factors(self) -> None:
        """Recompute `p`, in a model that derives it from other parameters."""

    def fold_in_users(self, users: np.ndarray) -> None:
        """Repeat the training epochs on the rows of `users`, then restore all other parameters."""
        trained_state = {name: tensor.clone() for name, tensor in self.state_dict().items()}
        parameters, (lr, epoch_count) = self.get_user_parameters(), self.sgd_state.tolist()
        for parameter in parameters:
            parameter[users] = parameter[UNKNOWN].clone()
        passes = [(term, rows[np.isin(term.user, users)]) for term, rows in self._terms_with_rows]
        for term, rows in passes * int(epoch_count):
            term.run_sgd(rows, lr)
        fitted_values = [parameter[users] for parameter in parameters]
        self.load_state_dict(trained_state)
        for parameter, values in zip(parameters, fitted_values, strict=True):
            parameter[users] = values
        self.update_user_factors()

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        super().update_from(previous, change)
        self.fit_change(change)

    def fit_change(self, change: DatasetChange) -> None:
        """Resume SGD. A user repeats the training epochs in proportion to their changed rows.

        The cost, and the added risk of overfitting, then follow the size of the change.
        """
        lr, epoch_count = self.sgd_state.tolist()
        epochs_by_user, passes = epoch_count * change.compute_user_shares(self.dataset), []
        for term, rows in self._terms_with_rows if epochs_by_user.any() else []:
            epoch, epochs_left = 0, epochs_by_user[term.user]
            while (is_active := epochs_left > 0).any():
                rows, epochs_left = rows[is_active], epochs_left[is_active]
                # A fraction of an epoch is a whole one at that fraction of the learning rate.
                passes.append((epoch, term, rows, lr * epochs_left.clip(max=1).mean()))
                epoch, epochs_left = epoch + 1, epochs_left - 1
        # The largest epoch comes last, so that no item ends up fitted to a few users alone.
        for _, term, rows, pass_lr in sorted(passes, key=lambda entry: -entry[0]):
            term.run_sgd(rows, pass_lr)
        self.update_user_factors()

    # Scores

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        score = torch.linalg.vecdot(self.p.index_select(0, user), self.q.index_select(0, item))
        return self.normalize_scores(score, user, item)

    def score_matrix(self, user: Tensor, item: Tensor) -> Tensor:
        return self.normalize_scores(self.p[user] @ self.q[item].T, user[:, None], item)

    def compute_targets(self) -> np.ndarray:
        """Return the regression target of each training rating."""
        return self.dataset.normalized_ratings + self.dataset.scale.one_based_mean

    def compute_mean_score(self) -> float:
        """Return the dot product that predicts the mean rating."""
        return self.dataset.scale.one_based_mean

    def normalize_scores(self, score: Tensor, user: Tensor, item: Tensor) -> Tensor:
        """Convert dot products to normalized ratings."""
        return score - self.dataset.scale.one_based_mean


class SigmoidFactorConfig(FactorConfig):
    # The gradients are about 30 times smaller than without the sigmoid.
    train_defaults = FactorConfig.train_defaults | {"lr": 0.2}
    search_space = FactorConfig.search_space | {
        "train.lr": LogUniformRange(0.05, 1),
        "model.penalty": LogUniformRange(1e-4, 1e-2),
    }

    penalty: float = declare_penalty(0.001)


class SigmoidFactorModel(FactorModel):
    """Fits the sigmoid of the dot product to the rating, rescaled to the range from 0 to 1."""

    loss_type = SIGMOID_SQUARED_LOSS

    def compute_targets(self) -> np.ndarray:
        return (super().compute_targets() - 1) / self._range_in_units

    def compute_mean_score(self) -> float:
        above_minimum = super().compute_mean_score() - 1
        return math.log(above_minimum / (self._range_in_units - above_minimum))

    def normalize_scores(self, score: Tensor, user: Tensor, item: Tensor) -> Tensor:
        return super().normalize_scores(score.sigmoid() * self._range_in_units + 1, user, item)

    @property
    def _range_in_units(self) -> float:
        scale = self.dataset.scale
        return (scale.maximum - scale.minimum) / scale.unit_size
