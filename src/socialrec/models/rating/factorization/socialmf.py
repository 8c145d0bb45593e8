"""Matrix factorization with trust propagation."""

import numpy as np

from socialrec.core.config import LogUniformRange
from socialrec.core.sparse import CSRMatrix
from socialrec.models.rating.factorization.base import (
    SigmoidFactorConfig,
    SigmoidFactorModel,
    declare_trust_weight,
)
from socialrec.models.rating.factorization.link_weights import normalize_by_truster
from socialrec.models.rating.factorization.terms import SocialRegularizationTerm, Term


class SocialMFConfig(SigmoidFactorConfig):
    search_space = SigmoidFactorConfig.search_space | {
        "model.trust_weight": LogUniformRange(0.003, 3)
    }

    trust_weight: float = declare_trust_weight(0.03)


class SocialMF(SigmoidFactorModel):
    """SocialMF (Jamali and Ester, 2010).

    It penalizes the distance between a user's factors and the weighted mean of their trustees'.
    """

    config_class = SocialMFConfig

    def build_terms(self) -> list[Term]:
        links = self.dataset.links
        trusters, row_by_link = np.unique(links.truster, return_inverse=True)
        row_count = len(trusters)
        coefficients = CSRMatrix.from_edges(
            np.append(np.arange(row_count), row_by_link),
            np.append(trusters, links.trustee),
            np.append(np.ones(row_count), -normalize_by_truster(links)),
            row_count,
        )
        weight = np.full(row_count, self.config.trust_weight)
        trust_term = SocialRegularizationTerm(trusters, self.p.numpy(), coefficients, weight)
        return [self.build_rating_term(), trust_term]
