"""The ranker: it retrieves a profile's candidates, and scores them by a learned function."""

import dataclasses
import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from socialrec.candidates.walks import CandidatePool
from socialrec.core.dataset import Dataset, Links
from socialrec.core.kernels import run_in_parallel
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import ScoredItems, State
from socialrec.core.query import Query
from socialrec.core.sections import TrainConfig
from socialrec.core.state import add_prefix, select_prefix
from socialrec.core.updates import DatasetChange
from socialrec.features.recency import Recency, Weighting
from socialrec.models.rating.srbs_plus.config import SRBSPlusConfig
from socialrec.models.rating.srbs_plus.ranker.examples import (
    SUFFICIENT_LIST_COUNT,
    Examples,
    build_examples,
    get_candidate_count,
    iterate_splits,
)
from socialrec.models.rating.srbs_plus.ranker.features import (
    TREND_COLUMN,
    FeatureExtractor,
    compute_item_tables,
)
from socialrec.models.rating.srbs_plus.ranker.network import Network
from socialrec.models.rating.srbs_plus.ranker.spectral import SingularVectors

log = logging.getLogger(__name__)

MIN_CANDIDATES_PER_RESULT = 2
PAIRS_PER_CHUNK, CHUNKS_PER_BATCH = 4096, 64
"""One thread scores a chunk, whose features stay in cache."""


class Ranker:
    def __init__(self, config: SRBSPlusConfig, dataset: Dataset) -> None:
        self.config, self.dataset = config, _remove_components(dataset, config.disabled_components)
        self.candidate_count = get_candidate_count(dataset)

    @cached_property
    def extractor(self) -> FeatureExtractor:
        recency = Recency.from_dataset(self.dataset, self.weighting)
        return FeatureExtractor.from_dataset(self.dataset, recency, self.vectors)

    def fit(self, config: TrainConfig) -> float:
        """Return the training loss."""
        from socialrec.models.rating.srbs_plus.ranker.training import train_network  # needs torch

        log.info("training the ranker")
        dataset, rank = self.dataset, self.config.get_svd_rank(self.dataset.sizes)
        self.weighting = Weighting.select(dataset)
        splits: list[Examples] = []
        for known, targets in iterate_splits(dataset, self.weighting, config.seed):
            splits.append(build_examples(known, targets, self.weighting, rank, config.seed))
            if sum(len(split.features) for split in splits) >= SUFFICIENT_LIST_COUNT:
                break
        self.network, loss = train_network(splits, config)
        self.vectors = SingularVectors.from_dataset(dataset, rank, config.seed)
        return loss

    def score_profiles(self, profiles: UserProfiles, query: Query) -> Iterator[ScoredItems]:
        extractor = self._get_extractor(query.timestamp)
        if "trust" in self.config.disabled_components:
            profiles = profiles._replace(link_indptr=0 * profiles.link_indptr)
        count = query.shortlist_size or self.candidate_count
        count = max(count, MIN_CANDIDATES_PER_RESULT * query.n)
        items, pool = query.candidates, None
        if items is None and (query.exhaustive or count >= self.dataset.listed_item_count - 1):
            items = np.arange(1, self.dataset.listed_item_count)
        if items is None or not (query.exhaustive or len(items) <= count):
            pool = extractor.generator.create_pool(items)
        else:
            count = len(items)

        def score_chunk(start: int, stop: int, batch: UserProfiles) -> tuple[np.ndarray, ...]:
            chunk = batch.slice_profiles(start, stop)
            candidates = (
                count if pool else np.broadcast_to(np.asarray(items), (stop - start, count))
            )
            return self._score_candidates(extractor, chunk, candidates, pool)

        chunk_size = max(PAIRS_PER_CHUNK // count, 1)
        for start in range(0, len(profiles.user), chunk_size * CHUNKS_PER_BATCH):
            batch = profiles.slice_profiles(start, start + chunk_size * CHUNKS_PER_BATCH)
            chunks = run_in_parallel(score_chunk, len(batch.user), chunk_size, batch)
            candidates, scores = map(np.concatenate, zip(*chunks, strict=True))
            yield ScoredItems(batch.user, candidates if pool else np.asarray(items), scores)

    def _score_candidates(
        self,
        extractor: FeatureExtractor,
        profiles: UserProfiles,
        candidates: np.ndarray | int,
        pool: CandidatePool | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        items, features, penalties, is_cold = extractor.extract_features(profiles, candidates, pool)
        scores = self.network.score_pairs(features)
        if is_cold.any():
            scores[is_cold] = features[TREND_COLUMN, is_cold]
            penalties[is_cold & profiles.is_empty] = 0
        return items, scores - penalties

    def _get_extractor(self, timestamp: float | None) -> FeatureExtractor:
        """A time before the end of the data costs a pass over the rows."""
        extractor, recency = self.extractor, self.extractor.recency
        if timestamp is None or not recency.is_timed or timestamp >= recency.clock[-1]:
            return extractor
        recency = Recency.from_dataset(self.dataset, self.weighting, timestamp)
        tables = extractor.tables | compute_item_tables(self.dataset, recency)
        return FeatureExtractor(self.dataset, recency, self.vectors, tables)

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        """Keep the network and the decay rates, and fold new items into the singular vectors."""
        self.network, self.weighting = previous.network, previous.weighting
        self.vectors = previous.vectors.fold_in_change(self.dataset, change)

    def get_state(self) -> State:
        state = add_prefix("network.", self.network._asdict())
        state |= add_prefix("vectors.", self.vectors._asdict())
        return state | {"weighting": np.array(self.weighting, np.float64)}

    def set_state(self, state: State) -> None:
        """Users past those of `state` get zero vectors."""
        self.network = Network(*(state[f"network.{key}"] for key in Network._fields))
        self.weighting = Weighting(*state["weighting"].tolist())
        item, followee, values = (state[f"vectors.{key}"] for key in SingularVectors._fields)
        if new_user_count := self.dataset.user_count - len(followee):
            followee = np.pad(followee, [(0, new_user_count), (0, 0)])
        self.vectors = SingularVectors(item, followee, values)

    def get_cache(self) -> State:
        recency = add_prefix("recency.", self.extractor.recency._asdict())
        return recency | add_prefix("tables.", self.extractor.tables)

    def set_cache(self, cache: State) -> None:
        recency = Recency(*(cache[f"recency.{key}"] for key in Recency._fields))
        tables = select_prefix("tables.", cache)
        self.extractor = FeatureExtractor(self.dataset, recency, self.vectors, tables)


def _remove_components(dataset: Dataset, components: set[str]) -> Dataset:
    """Return `dataset` without the data that `model.without` names."""
    replacements: dict[str, dict[str, Any]] = {
        "trust": {"links": Links()},
        "time": {"interactions": dataclasses.replace(dataset.interactions, time=None)},
        "attributes": {"item_attributes": {}},
    }
    for component in components & replacements.keys():
        dataset = dataset.replace(**replacements[component])
    return dataset
