"""Recommendation with a social trust ensemble."""

import numpy as np
from pydantic import Field
from torch import Tensor

from socialrec.models.rating.factorization.base import SigmoidFactorConfig, SigmoidFactorModel
from socialrec.models.rating.factorization.link_weights import normalize_by_truster
from socialrec.models.rating.factorization.terms import Term
from socialrec.models.rating.factorization.weighted_sum import Summands, WeightedSumModel


class RSTEConfig(SigmoidFactorConfig):
    search_space = SigmoidFactorConfig.search_space | {"model.own_share": [0.4, 0.6, 0.8]}

    own_share: float = Field(
        0.6, ge=0, le=1, description="Weight of a user's own embedding. Their trustees get the rest"
    )


class RSTE(WeightedSumModel, SigmoidFactorModel):
    """RSTE (Ma et al., 2009).

    A user's factors are a convex combination of their own embedding and their trustees' mean. A
    user without trustees has their own embedding alone.
    """

    config_class = RSTEConfig

    def build_layers(self) -> None:
        super().build_layers()
        self.register_buffer("embeddings", self.p.clone())

    def get_user_parameters(self) -> list[Tensor]:
        return [self.embeddings]

    def build_summands(self) -> list[Summands]:
        config, links, users = self.config, self.dataset.links, np.arange(self.dataset.user_count)
        out_degree = np.bincount(links.truster, minlength=len(users))
        trustee_weights = (1 - config.own_share) * normalize_by_truster(links)
        return [
            Summands(users, users, np.where(out_degree, config.own_share, 1), config.penalty),
            Summands(links.truster, links.trustee, trustee_weights, 0),
        ]

    def build_terms(self) -> list[Term]:
        item_penalty = np.full(self.dataset.item_count, self.config.penalty)
        return [self.build_weighted_sum_term(np.zeros(self.dataset.user_count), item_penalty)]
