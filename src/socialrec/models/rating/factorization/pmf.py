"""Probabilistic matrix factorization."""

from socialrec.models.rating.factorization.base import FactorConfig, FactorModel
from socialrec.models.rating.factorization.terms import Term


class PMF(FactorModel):
    """PMF (Mnih and Salakhutdinov, 2007), in its linear form.

    A rating is the dot product of the user's and the item's factors. It uses no links.
    """

    config_class = FactorConfig

    def build_terms(self) -> list[Term]:
        return [self.build_rating_term()]
