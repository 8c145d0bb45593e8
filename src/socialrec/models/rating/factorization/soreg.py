"""Matrix factorization with social regularization."""

import numpy as np

from socialrec.core.config import LogUniformRange
from socialrec.core.sparse import CSRMatrix
from socialrec.features.agreement import compute_agreement
from socialrec.models.rating.factorization.base import (
    FactorConfig,
    FactorModel,
    declare_trust_weight,
)
from socialrec.models.rating.factorization.terms import SocialRegularizationTerm, Term

MIN_NORM_PRODUCT = 1e-9
"""Below it the Pearson correlation is undefined, and counts as 0."""


class SoRegConfig(FactorConfig):
    search_space = FactorConfig.search_space | {"model.trust_weight": LogUniformRange(0.01, 10)}

    trust_weight: float = declare_trust_weight(0.1)


class SoReg(FactorModel):
    """SoReg (Ma et al., 2011).

    It penalizes the distance between a user's factors and each trustee's, weighted by the Pearson
    correlation of their ratings.
    """

    config_class = SoRegConfig

    def build_terms(self) -> list[Term]:
        dataset, links, link_count = self.dataset, self.dataset.links, len(self.dataset.links)
        user, ratings = dataset.interactions.user, dataset.normalized_ratings
        centered = ratings - np.bincount(user, ratings)[user] / dataset.by_user.degree[user]
        dot_product, norm_product, _ = compute_agreement(dataset, centered)
        is_defined = norm_product > MIN_NORM_PRODUCT
        pearson = np.divide(dot_product, norm_product, out=np.zeros(link_count), where=is_defined)
        coefficients = CSRMatrix(
            np.arange(link_count + 1) * 2,
            np.column_stack([links.truster, links.trustee]).ravel(),
            np.tile(np.array([1, -1], np.float32), link_count),
        )
        weight = self.config.trust_weight * (1 + pearson) / 2
        trust_term = SocialRegularizationTerm(links.truster, self.p.numpy(), coefficients, weight)
        return [self.build_rating_term(), trust_term]
