"""Matrix factorization with local and global social context."""

import numpy as np
import torch
from torch import Tensor

from socialrec.core.config import LogUniformRange
from socialrec.core.dataset import Dataset
from socialrec.features.agreement import compute_agreement
from socialrec.models.rating.factorization.base import (
    FactorConfig,
    FactorModel,
    declare_penalty,
    declare_trust_weight,
)
from socialrec.models.rating.factorization.link_weights import normalize_by_truster
from socialrec.models.rating.factorization.terms import BilinearTerm, Term

PAGERANK_DAMPING, PAGERANK_ITERATIONS = 0.85, 100
TIE_DECIMALS = 9
"""PageRank scores that agree to this many decimals are tied."""


class LOCABALConfig(FactorConfig):
    # Most ratings have a reputation weight of about 1/8.
    train_defaults = FactorConfig.train_defaults | {"lr": 0.02}
    search_space = FactorConfig.search_space | {
        "train.lr": LogUniformRange(0.005, 0.05),
        "model.penalty": LogUniformRange(0.0005, 0.03),
        "model.trust_weight": LogUniformRange(0.01, 0.5),
    }

    penalty: float = declare_penalty(0.005)
    trust_weight: float = declare_trust_weight(0.1)


class LOCABAL(FactorModel):
    """LOCABAL (Tang et al., 2013).

    Each rating is weighted by its user's reputation. For each link, a bilinear form of the two
    users' factors fits the cosine similarity of their ratings.
    """

    config_class = LOCABALConfig
    stored_names = FactorModel.stored_names | {"bilinear_matrix": "form"}
    bilinear_matrix: Tensor

    def build_layers(self) -> None:
        super().build_layers()
        self.register_buffer("bilinear_matrix", torch.zeros(self.config.d, self.config.d))

    def build_terms(self) -> list[Term]:
        dataset, user, targets = (
            self.dataset,
            self.dataset.interactions.user,
            self.compute_targets(),
        )
        truster, trustee = dataset.links.truster, dataset.links.trustee
        norm = np.bincount(user, targets**2, dataset.user_count).clip(1) ** 0.5
        cosine = compute_agreement(dataset, targets).dot_product / (norm[truster] * norm[trustee])
        order = np.random.default_rng(self.train_config.seed).permutation(len(truster))
        trust_term = BilinearTerm(
            truster[order],
            trustee[order],
            cosine[order].astype(np.float32),
            self.p.numpy(),
            self.bilinear_matrix.numpy(),
            self.config.trust_weight,
            self.config.penalty,
        )
        return [self.build_rating_term(weight=compute_reputation(dataset)[user]), trust_term]


def compute_reputation(dataset: Dataset) -> np.ndarray:
    """Return 1 / (1 + ln rank) for each user, by PageRank. Tied users get their best rank."""
    links, score = dataset.links, np.ones(dataset.user_count)
    transition = normalize_by_truster(links)
    # Redistributing the score of dangling nodes would change no rank, so it is omitted.
    for _ in range(PAGERANK_ITERATIONS):
        incoming = np.bincount(links.trustee, transition * score[links.truster], len(score))
        score = 1 + PAGERANK_DAMPING * incoming
    sort_key = -score.round(TIE_DECIMALS)
    return 1 / (1 + np.log1p(np.searchsorted(np.sort(sort_key), sort_key)))
