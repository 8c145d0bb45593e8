"""S4Rec."""

import logging
from typing import ClassVar, Self, cast

import numpy as np
from pydantic import Field
from torch import Tensor

from socialrec.core.config import LogUniformRange
from socialrec.core.dataset import Interactions
from socialrec.core.protocols import FitContext, FitResult, State
from socialrec.core.updates import DatasetChange
from socialrec.models.network import OPTIMIZER_SEARCH_SPACE
from socialrec.models.rating.factorization.trustsvd import TrustSVD
from socialrec.models.rating.s4rec.transh import TransH, TransHPretraining, TripleEmbeddings
from socialrec.models.rating.srbs import SRBS, MetaPathConfig
from socialrec.models.submodels import create_submodel, fit_submodel
from socialrec.nn.step_context import StepContext
from socialrec.training.loop import run_training_loop
from socialrec.training.trainer import Objective

NETWORK_SHARES = np.linspace(0.1, 0.9, 17)
"""The network's weights in the blend that validation chooses from."""
NETWORK_SHARE_KEY = "network_share"


class S4RecConfig(MetaPathConfig):
    search_space = OPTIMIZER_SEARCH_SPACE | {"model.hinge_weight": LogUniformRange(1e-3, 1.0)}

    rank: int = Field(10, ge=2, le=1024, description="The `d` of its TrustSVD")
    hinge_weight: float = Field(0.01, ge=0, description="Weight of the TransH term in the loss")
    negatives: int = Field(
        2, ge=1, le=100, description="Negative users, and negative items, for each rating"
    )
    pretraining: int = Field(1, ge=0, description="Epochs of TransH alone")

    # The settings of SR-BS that are constant here.
    self_loops: ClassVar[bool] = True
    paths: ClassVar[str] = "12345678"
    ablation: ClassVar[str] = "nd"
    pooling: ClassVar[str] = "attention"


class S4Rec(SRBS):
    """Semantic and structural view fusion for social recommendation (Yuan et al., 2023).

    SR-BS's network runs on raw ratings, and a TransH loss regularizes its embeddings. Predictions
    blend the network with a separately trained TrustSVD, by a weight chosen on validation rows.
    """

    config_class = S4RecConfig
    stored_names = {"trustsvd": "factors"}

    def build_layers(self) -> None:
        super().build_layers()
        self.transh = TransH(self.dataset, self.config.d, self.config.negatives)
        self.trustsvd = cast(TrustSVD, create_submodel("trustsvd", self, d=self.config.rank))
        self.network_share = 1.0  # early stopping validates the network alone

    def get_triple_embeddings(self) -> TripleEmbeddings:
        """Return the embeddings that the network and TransH share."""
        level = self.towers.user_encoder.get_parameter("neighbor_ratings.level_embedding")
        return TripleEmbeddings(self.towers.user_embedding, level, self.towers.item_embedding)

    def run_training(self, context: FitContext) -> FitResult:
        fit_submodel(self.trustsvd, self, context, "trustsvd_epochs")
        self._pretrain_embeddings()
        result, selected = super().run_training(context), self.selected_hyperparameters
        if context.rank == 0:
            if context.validation is not None:
                selected[NETWORK_SHARE_KEY] = self._select_network_share(context.validation)
            self.network_share = selected[NETWORK_SHARE_KEY]
        return result

    def compute_loss(self, rows: Tensor, step: StepContext) -> Tensor:
        hinge = self.transh(rows, self.get_triple_embeddings(), step)
        return super().compute_loss(rows, step) + self.config.hinge_weight * hinge

    def score_pairs(self, user: Tensor, item: Tensor) -> Tensor:
        factor_scores = self.trustsvd.score_pairs(user.cpu(), item.cpu()).to(self.device)
        return factor_scores.lerp(super().score_pairs(user, item), self.network_share)

    def score_matrix(self, user: Tensor, item: Tensor) -> Tensor:
        factor_scores = self.trustsvd.score_matrix(user.cpu(), item.cpu()).to(self.device)
        network_scores = super().score_matrix(user, item)
        return factor_scores + self.network_share * (network_scores - factor_scores)

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.network_share = self.selected_hyperparameters[NETWORK_SHARE_KEY]

    def fold_in_users(self, users: np.ndarray) -> None:
        self.trustsvd.fold_in_users(users)

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        super().update_from(previous, change)
        self.trustsvd.fit_change(change)

    def _pretrain_embeddings(self) -> None:
        module = TransHPretraining(self.transh, self.get_triple_embeddings())
        objective = Objective(module, len(self.dataset.interactions), module)
        config = self.train_config.replace(epochs=self.config.pretraining)
        run_training_loop(objective, config, FitContext(log_level=logging.DEBUG))

    def _select_network_share(self, rows: Interactions) -> float:
        network, factors = (m.predict_ratings(rows.user, rows.item) for m in (self, self.trustsvd))
        blends = (factors + share * (network - factors) for share in NETWORK_SHARES)
        clip_ratings, ratings = self.dataset.scale.clip_ratings, rows.get_ratings()
        errors = [np.square(clip_ratings(blend) - ratings).mean() for blend in blends]
        return float(NETWORK_SHARES[np.argmin(errors)])
