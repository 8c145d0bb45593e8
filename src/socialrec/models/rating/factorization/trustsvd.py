"""SVD++ with trust."""

import numpy as np
import torch
from torch import Tensor

from socialrec.core.config import LogUniformRange
from socialrec.models.rating.factorization.base import (
    FactorConfig,
    declare_penalty,
    declare_trust_weight,
)
from socialrec.models.rating.factorization.link_weights import count_degrees, normalize_by_maximum
from socialrec.models.rating.factorization.terms import DotProductTerm, Term
from socialrec.models.rating.factorization.weighted_sum import Summands, WeightedSumModel


class TrustSVDConfig(FactorConfig):
    train_defaults = FactorConfig.train_defaults | {"lr": 0.005}
    search_space = FactorConfig.search_space | {
        "model.penalty": LogUniformRange(0.1, 2),
        "model.trust_weight": LogUniformRange(0.01, 2),
    }

    penalty: float = declare_penalty(0.6)
    trust_weight: float = declare_trust_weight(0.3)


class TrustSVD(WeightedSumModel):
    """TrustSVD (Guo et al., 2015).

    As in SVD++, a user's factors are their own embedding plus those of the items that they rated.
    It adds the embeddings of their trustees, which also factorize the trust matrix.

    `embeddings` holds one row for each item, then two for each user: as truster and as trustee.
    """

    config_class = TrustSVDConfig
    rows_per_user = 2
    user_bias: Tensor
    item_bias: Tensor

    def build_layers(self) -> None:
        super().build_layers()
        user_count, item_count = self.dataset.user_count, self.dataset.item_count
        self.q = self.sample_factors(item_count)
        self.p.zero_()
        self.register_buffer("embeddings", self.sample_factors(item_count + 2 * user_count))
        self.register_buffer("user_bias", torch.zeros(user_count))
        self.register_buffer("item_bias", torch.zeros(item_count))

    def get_user_parameters(self) -> list[Tensor]:
        return [self.embeddings[self.dataset.item_count :: 2], self.user_bias]

    def build_summands(self) -> list[Summands]:
        user, item = self.dataset.interactions.user, self.dataset.interactions.item
        links, penalty = self.dataset.links, self.config.penalty
        user_scale, item_scale = self._compute_degree_scales()
        out_degree, in_degree = count_degrees(links)
        all_users, trustee_rows = np.arange(len(user_scale)), self._get_trustee_rows(links.trustee)
        return [
            Summands(all_users, self._get_truster_rows(all_users), 1, penalty * user_scale),
            Summands(user, item, user_scale[user], penalty * item_scale[item]),
            Summands(links.truster, trustee_rows, out_degree**-0.5, penalty * in_degree**-0.5),
        ]

    def build_terms(self) -> list[Term]:
        config, links, embeddings = self.config, self.dataset.links, self.embeddings.numpy()
        out_degree, _ = count_degrees(links)
        trust_term = DotProductTerm.from_pairs(
            (embeddings, embeddings),
            (self._get_truster_rows(links.truster), self._get_trustee_rows(links.trustee)),
            normalize_by_maximum(links),
            weight=config.trust_weight,
            penalties=(config.trust_weight * out_degree**-0.5, 0),
            user=links.truster,
            seed=self.train_config.seed,
        )
        user_penalty, item_penalty = (config.penalty * s for s in self._compute_degree_scales())
        biases = self.user_bias.numpy(), self.item_bias.numpy()
        return [trust_term, self.build_weighted_sum_term(user_penalty, item_penalty, biases)]

    def compute_targets(self) -> np.ndarray:
        return self.dataset.normalized_ratings

    def normalize_scores(self, score: Tensor, user: Tensor, item: Tensor) -> Tensor:
        return score + self.user_bias[user] + self.item_bias[item]

    def _compute_degree_scales(self) -> tuple[np.ndarray, np.ndarray]:
        """Return 1 / sqrt(rating count), for each user and for each item."""
        by_user, by_item = self.dataset.by_user, self.dataset.by_item
        return by_user.degree.clip(1) ** -0.5, by_item.degree.clip(1) ** -0.5

    def _get_truster_rows(self, users: np.ndarray) -> np.ndarray:
        return self.dataset.item_count + 2 * users

    def _get_trustee_rows(self, users: np.ndarray) -> np.ndarray:
        return self._get_truster_rows(users) + 1
