"""Social recommendation with an essential preference space."""

from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import softplus

from socialrec.core.config import LogUniformRange
from socialrec.core.updates import DatasetChange
from socialrec.models.network import (
    OPTIMIZER_SEARCH_SPACE,
    NetworkConfig,
    declare_init_scale,
    declare_width,
)
from socialrec.models.rating.embedding_updates import train_changed_embeddings
from socialrec.models.rating.factorization.base import compute_initial_factors
from socialrec.models.torch_model import TorchModel
from socialrec.nn.embedding import SparseEmbedding
from socialrec.nn.step_context import StepContext

RATING, CHOICE, TRUSTER, TRUSTEE = SPACES = range(4)
"""The indices of the projections."""
ITEM_SALT, LINK_SALT, TRUSTEE_SALT = 1, 2, 3
NEGATIVE_SAMPLING_EXPONENT = 0.75
CDF_RESOLUTION = 2**31


class SREPSConfig(NetworkConfig):
    search_space = OPTIMIZER_SEARCH_SPACE | {"model.trust_weight": LogUniformRange(0.02, 0.5)}

    d: int = declare_width(10)
    init_scale: float = declare_init_scale(0.01)
    trust_weight: float = Field(
        0.2, ge=0, le=1, description="Weight of the trust term in the objective"
    )
    choice_weight: float = Field(
        0.1, ge=0, le=1, description="Weight of the term that predicts which items a user rated"
    )
    negatives: int = Field(
        5, ge=1, le=100, description="Negative samples for each rated item and each link"
    )

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.trust_weight + self.choice_weight >= 1:
            raise ValueError(
                "model.trust_weight and model.choice_weight must add up to less than 1"
            )
        return self


class SREPS(TorchModel):
    """SREPS (Liu et al., 2018).

    Each user has one preference vector in `x`. Linear projections of it predict their ratings
    (with `q`), which items they rated (with `b`), and their links.
    """

    config_class = SREPSConfig
    stored_names = {"mean_x": "usual_x", "mean_q": "usual_q"}
    links: Tensor
    trustee_cdf: Tensor
    """The distribution of negative trustees, in units of 1 / `CDF_RESOLUTION`."""

    def build_layers(self) -> None:
        dataset, links, d = self.dataset, self.dataset.links, self.config.d
        row_counts = dataset.user_count, dataset.item_count, dataset.item_count
        self.x, self.q, self.b = (SparseEmbedding(n, d, self.config.init_scale) for n in row_counts)
        # An embedding is an offset from a learned mean, so `UNKNOWN` gets that mean.
        means = compute_initial_factors(dataset.scale.one_based_mean, d)
        self.mean_x, self.mean_q = map(nn.Parameter, means)
        self.projections = nn.Parameter(torch.randn(len(SPACES), d, d) * d**-0.5)
        self.projections.data[RATING] = torch.eye(d)
        out_degree = np.bincount(links.truster, minlength=dataset.user_count)
        weights = out_degree**NEGATIVE_SAMPLING_EXPONENT
        cdf = np.rint(weights.cumsum() / max(weights.sum(), 1) * CDF_RESOLUTION).astype(np.int64)
        self.register_buffer("trustee_cdf", self.to_tensor(cdf), persistent=False)
        pairs = np.stack([links.truster, links.trustee])
        self.register_buffer("links", self.to_tensor(pairs), persistent=False)

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        score = (self._project_users(RATING, user) * (self.q(item) + self.mean_q)).sum(1)
        return score - self.dataset.scale.one_based_mean

    def compute_loss(self, rows: Tensor, step: StepContext) -> Tensor:
        """Add one choice and one sampled link to each rating, each with negative samples."""
        config = self.config
        ids = rows[:, None] * config.negatives + torch.arange(config.negatives, device=rows.device)
        choice_loss = self._compute_choice_loss(rows, ids, step)
        loss = (1 - config.trust_weight - config.choice_weight) * super().compute_loss(rows, step)
        loss = loss + config.choice_weight * choice_loss
        if self.links.numel() == 0:
            return loss
        return loss + config.trust_weight * self._compute_trust_loss(rows, ids, step)

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        super().update_from(previous, change)
        train_changed_embeddings(self, change, self.x, self.q)

    def _compute_choice_loss(self, rows: Tensor, sample_ids: Tensor, step: StepContext) -> Tensor:
        user, item, _ = self.get_batch(rows)
        negatives = 1 + step.sample_integers(self.dataset.item_count - 1, sample_ids, ITEM_SALT)
        items = torch.column_stack([item, negatives])
        queries, candidates = self._project_users(CHOICE, user), self.b(items.flatten())
        return _compute_logistic_loss(queries, candidates, items != item[:, None])

    def _compute_trust_loss(self, rows: Tensor, sample_ids: Tensor, step: StepContext) -> Tensor:
        truster, trustee = self.links[:, step.sample_integers(self.links.shape[1], rows, LINK_SALT)]
        quantiles = step.sample_integers(CDF_RESOLUTION, sample_ids, TRUSTEE_SALT)
        negatives = torch.searchsorted(self.trustee_cdf, quantiles, right=True)
        users = torch.column_stack([trustee, negatives])
        is_negative = (users != truster[:, None]) & (users != trustee[:, None])
        queries = self._project_users(TRUSTER, truster)
        candidates = self._project_users(TRUSTEE, users.flatten())
        return _compute_logistic_loss(queries, candidates, is_negative)

    def _project_users(self, space: int, user: Tensor) -> Tensor:
        return (self.x(user) + self.mean_x) @ self.projections[space].T


def _compute_logistic_loss(queries: Tensor, candidates: Tensor, is_negative: Tensor) -> Tensor:
    """Return the mean over all candidates. Each query's first candidate is its positive."""
    scores = (candidates.unflatten(0, is_negative.shape) * queries[:, None]).sum(2)
    return (softplus(-scores[:, 0]).sum() + (softplus(scores) * is_negative).sum()) / scores.numel()
