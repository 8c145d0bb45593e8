"""SR-BS under `train.objective=ranking`."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from socialrec.candidates.top_k import iterate_user_batches
from socialrec.core.protocols import ScoredItems, State
from socialrec.core.query import Query
from socialrec.models.ranking.network import RankingNetwork, split_blocks
from socialrec.models.rating.srbs import MetaPathModel, SRBSConfig
from socialrec.nn.devices import use_torch_defaults
from socialrec.nn.layers import initialize_glorot
from socialrec.nn.step_context import StepContext

TEMPERATURE = 0.2
"""Divides the cosine of two encodings."""
MAX_BLOCK_SIZE = 512
"""The rows of a block are each other's negatives."""
MIN_COUNT = 1e-20


class RankingSRBS(MetaPathModel, RankingNetwork):
    """SR-BS's towers, trained by a softmax over each interaction's item and sampled negatives.

    The negatives are the items of other rows of the batch. All rows of a batch are hidden from the
    graphs, so a missing edge does not mark the positive. Since negatives are sampled by popularity,
    the cosine of the encodings learns the log ratio of an item's probability for a user to its
    overall probability, and a score is that plus the logarithm of `popular`'s.
    """

    config_class = SRBSConfig

    def build_layers(self) -> None:
        self.towers = self.build_towers()
        self.apply(initialize_glorot)

    def get_edge_levels(self, name: str, use_raw_ratings: bool) -> tuple[np.ndarray, int]:
        """An interaction without a rating has a level of its own, the last."""
        levels, level_count = np.zeros(len(self.dataset.interactions), np.int16), 0
        if self.dataset.has_ratings:
            rated_levels, level_count = super().get_edge_levels(name, use_raw_ratings)
            levels[:] = level_count
            levels[~np.isnan(self.dataset.ratings)] = rated_levels
        return levels, level_count + 1

    def compute_loss(self, rows: Tensor, step: StepContext) -> Tensor:
        blocks = split_blocks(rows, MAX_BLOCK_SIZE)
        user, item, weight = self.get_batch(blocks)
        with step.mask_target_edges(self, rows):
            encodings = self.towers(user.flatten(), item.flatten(), step)
        h, z = (normalize(table).view(*blocks.shape, -1) for table in encodings)
        log_probabilities = (h / TEMPERATURE @ z.mT).log_softmax(2).diagonal(dim1=1, dim2=2)
        return -(weight * log_probabilities).mean()

    def score_items(self, query: Query) -> Iterator[ScoredItems]:
        items, dataset = np.asarray(query.candidates), self.dataset
        prior = self.to_tensor(np.log(self.popular.get_counts(query)[items].clip(MIN_COUNT)))
        has_data = dataset.by_user.degree > 0
        has_data[dataset.links.truster] = True
        with use_torch_defaults():
            h, z = self.towers.cache_outputs()
        z = normalize(z[self.to_tensor(items)])
        for users in iterate_user_batches(query.users, len(items), self.device.type):
            scale = self.to_tensor(has_data[users, None] / TEMPERATURE)
            with use_torch_defaults():
                scores = prior.addmm(normalize(h[self.to_tensor(users)]) * scale, z.T)
            yield ScoredItems(users, items, scores)

    def fold_in_users(self, users: np.ndarray) -> None:
        """It needs nothing more: it reads their interactions and links from the dataset."""

    @use_torch_defaults()
    def get_cache(self) -> State:
        return self.towers.get_cache()

    def set_cache(self, cache: State) -> None:
        self.towers.set_cache(cache)
