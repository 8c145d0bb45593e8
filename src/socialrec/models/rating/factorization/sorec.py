"""Joint factorization of the rating matrix and the trust matrix."""

import numpy as np
from torch import Tensor

from socialrec.core.config import LogUniformRange
from socialrec.models.rating.factorization.base import (
    SigmoidFactorConfig,
    SigmoidFactorModel,
    declare_trust_weight,
)
from socialrec.models.rating.factorization.link_weights import count_degrees, normalize_by_maximum
from socialrec.models.rating.factorization.terms import DotProductTerm, Term


class SoRecConfig(SigmoidFactorConfig):
    search_space = SigmoidFactorConfig.search_space | {
        "model.trust_weight": LogUniformRange(0.01, 10)
    }

    trust_weight: float = declare_trust_weight(0.1)


class SoRec(SigmoidFactorModel):
    """SoRec (Ma et al., 2008).

    The same user factors predict ratings with the item factors, and links with the trustee factors.
    """

    config_class = SoRecConfig
    z: Tensor
    """The trustee factors."""

    def build_layers(self) -> None:
        super().build_layers()
        self.register_buffer("z", self.sample_factors(self.dataset.user_count))

    def build_terms(self) -> list[Term]:
        links = self.dataset.links
        out_degree, in_degree = count_degrees(links)
        trust_term = DotProductTerm.from_pairs(
            (self.p.numpy(), self.z.numpy()),
            (links.truster, links.trustee),
            normalize_by_maximum(links) * np.sqrt(in_degree / (out_degree + in_degree)),
            weight=self.config.trust_weight,
            penalties=(0, self.config.penalty),
            loss_type=self.loss_type,
            seed=self.train_config.seed,
        )
        return [self.build_rating_term(), trust_term]
