"""A profile's candidates, and the features that the ranker orders them by."""

from typing import NamedTuple, Self

import numpy as np

from socialrec.candidates import walk_kernels as routes
from socialrec.candidates.walks import (
    CandidateGenerator,
    CandidatePool,
    find_latest_times,
    get_follower_graph,
)
from socialrec.core.dataset import Dataset
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import State
from socialrec.core.state import add_prefix, select_prefix
from socialrec.features.feedback import compute_preference_weights
from socialrec.features.item_similarity import get_item_neighbors
from socialrec.features.recency import Recency
from socialrec.features.trending import compute_decayed_counts
from socialrec.models.rating.srbs_plus.ranker import attributes, spectral

STATIC_ROUTE_COUNT = routes.KERNEL_PRODUCT
WEIGHTED_ROUTES = [
    routes.SHARES_ITEMS,
    routes.FOLLOWEE,
    routes.FOLLOWER,
    routes.SHARES_FOLLOWEES,
    routes.SIMILAR_USER,
    routes.FOLLOWEE_COUNT,
    routes.SIMILAR_ITEM,
]
MIN_ROUTE_SCORE = np.float32(1e-3)
USER_FEATURE_COUNT, LINK_DEGREE_ROWS = 7, slice(1, 3)
TREND_COLUMN = 2 * STATIC_ROUTE_COUNT + spectral.FEATURE_COUNT + USER_FEATURE_COUNT
"""The first of the item's features. Saved rankers depend on the order of all columns."""
TREND_RATE_FACTORS = 0.25, 4, 16
MIN_TREND = 0.05
DISLIKE_PENALTY, DISLIKE_SHRINKAGE, SHRINKAGE_PER_LIKE = 8, 0.5, 0.2
"""A dislike says more of a newcomer than of a user with many likes, for whom it is an exception."""
LIKE_SHARE_SHRINKAGE = 5


class PairFeatures(NamedTuple):
    items: np.ndarray
    """Profiles x candidates, padded with `UNKNOWN`."""
    values: np.ndarray
    """Features x profiles x candidates."""
    penalties: np.ndarray
    """For being like items that the profile rated low, or being rated low by most users."""
    is_cold: np.ndarray
    """Whether each profile has neither a liked item nor a link in either direction."""


class FeatureExtractor:
    """An item's features depend neither on the other candidates nor on the other profiles."""

    def __init__(
        self, dataset: Dataset, recency: Recency, vectors: spectral.SingularVectors, tables: State
    ) -> None:
        self.dataset, self.recency, self.tables = dataset, recency, tables
        self.generator = CandidateGenerator(dataset, recency, get_item_neighbors(dataset))
        self.spectral = spectral.SpectralFeatures(dataset, vectors, tables)
        self.attribute_tables = select_prefix("attributes.", tables)
        block_sizes = (
            STATIC_ROUTE_COUNT,
            STATIC_ROUTE_COUNT,
            spectral.FEATURE_COUNT,
            USER_FEATURE_COUNT,
            tables["item_features"].shape[1],
            len(WEIGHTED_ROUTES) * recency.row_weights.shape[1],
            attributes.FEATURE_COUNT * bool(self.attribute_tables),
        )
        ends = np.cumsum(block_sizes).tolist()
        self.blocks, self.feature_count = list(map(slice, [0, *ends], ends)), ends[-1]

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, recency: Recency, vectors: spectral.SingularVectors
    ) -> Self:
        tables = spectral.compute_spectral_tables(dataset, vectors)
        return cls(dataset, recency, vectors, tables | compute_item_tables(dataset, recency))

    def select_candidates(
        self, profiles: UserProfiles, count: int, pool: CandidatePool
    ) -> np.ndarray:
        weights = self.generator.weight_history(profiles)
        tokens = self._count_tokens(profiles, weights)
        seeds = tokens.find_seeds(self.recency.trend) if tokens else None
        return self.generator.walk_profiles(
            profiles, weights, count, pool, seeds=seeds, needs_scores=False
        ).items

    def extract_features(
        self,
        profiles: UserProfiles,
        candidates: np.ndarray | int,
        pool: CandidatePool | None = None,
    ) -> PairFeatures:
        """`candidates` is a row of items for each profile, or how many to select from `pool`."""
        weights = self.generator.weight_history(profiles)
        tokens = self._count_tokens(profiles, weights)
        seeds = tokens.find_seeds(self.recency.trend) if tokens and pool else None
        items, scores, statistics = self.generator.walk_profiles(
            profiles, weights, candidates, pool, seeds=seeds
        )
        scores = scores.transpose(2, 3, 0, 1)
        values = np.empty((self.feature_count, *items.shape), np.float32)
        logs, roots, products, by_user, by_item, weighted, matches = (
            values[b] for b in self.blocks
        )
        roots[:] = scores[0, :STATIC_ROUTE_COUNT]
        np.log(roots + MIN_ROUTE_SCORE, out=logs)
        np.sqrt(roots, out=roots)
        self.spectral.fill_features(
            profiles, weights[:, 0].copy(), items, scores[0, routes.KERNEL_PRODUCT], products
        )
        by_user[:] = self._describe_profiles(profiles, statistics)[..., None]
        by_item[:] = self.tables["item_features"].take(items, 0).transpose(2, 0, 1)
        if len(weighted):
            weighted[:] = np.log(
                scores[1:, WEIGHTED_ROUTES].reshape(weighted.shape) + MIN_ROUTE_SCORE
            )
        if tokens:
            tokens.fill_features(items, matches)
        penalties = self.tables["item_penalty"].take(items)
        like_counts = profiles.history_indptr[1:] - profiles.history_indptr[:-1]
        if (is_disliked := weights[:, 0] < 0).any():
            like_counts -= np.diff(np.append(0, is_disliked.cumsum())[profiles.history_indptr])
            doubt = (DISLIKE_SHRINKAGE + SHRINKAGE_PER_LIKE * like_counts).astype(np.float32)
            liked, disliked = scores[0, [routes.NEAREST_LIKED_ITEM, routes.NEAREST_DISLIKED_ITEM]]
            penalties += DISLIKE_PENALTY * np.square(disliked / (liked + disliked + doubt[:, None]))
        is_cold = (like_counts == 0) & ~by_user[LINK_DEGREE_ROWS, :, 0].any(0)
        return PairFeatures(items, values, penalties, is_cold)

    def _count_tokens(
        self, profiles: UserProfiles, weights: np.ndarray
    ) -> attributes.TokenCounts | None:
        if not self.attribute_tables:
            return None
        return attributes.TokenCounts(self.dataset, self.attribute_tables, profiles, weights)

    def _describe_profiles(self, profiles: UserProfiles, statistics: np.ndarray) -> np.ndarray:
        """Return the log of three degrees, of two similarities and of the idle time, and the mean
        log popularity of the history."""
        indptr, link_indptr, history = (
            profiles.history_indptr,
            profiles.link_indptr,
            profiles.history,
        )
        followers = self.spectral.followers.indptr
        users = profiles.user * (profiles.user < self.dataset.user_count)
        columns = np.zeros((USER_FEATURE_COUNT, len(users)), np.float32)
        columns[0] = degree = indptr[1:] - indptr[:-1]
        columns[1] = link_indptr[1:] - link_indptr[:-1]
        columns[2] = followers[users + 1] - followers[users]
        columns[3:5] = statistics.T
        if self.recency.is_timed:
            rate, first, last = self.recency.clock
            times = find_latest_times(profiles, np.nan_to_num(np.asarray(history.time), nan=first))
            columns[5] = (last - np.where(degree > 0, times, last)).clip(0) * rate
        np.log1p(columns, out=columns)
        popularity = self.tables["item_features"][history.item, 1]
        sums = np.bincount(np.arange(len(users)).repeat(degree), popularity, len(users))
        columns[6] = sums / np.maximum(degree, 1)
        return columns


def compute_item_tables(dataset: Dataset, recency: Recency) -> State:
    """Return the tables that depend on the time at which `recency` sees the dataset."""
    rows, item_count, popularity = dataset.interactions, dataset.item_count, dataset.by_item.degree

    def sum_by_item(values: np.ndarray) -> np.ndarray:
        return np.bincount(rows.item, values, item_count)

    is_liked = compute_preference_weights(dataset, rows) > 0
    like_share = sum_by_item(is_liked) + LIKE_SHARE_SHRINKAGE * is_liked.mean()
    like_share /= popularity + LIKE_SHARE_SHRINKAGE
    neighbors = get_item_neighbors(dataset)
    similarity_sums = np.append(0, neighbors.weight.cumsum(dtype=np.float64))[neighbors.indptr]
    user_degrees = dataset.by_user.degree, np.diff(get_follower_graph(dataset).indptr)
    columns = [
        np.log(recency.trend + MIN_TREND),
        np.log1p(popularity),
        *(sum_by_item(np.log1p(degree)[rows.user]) / popularity.clip(1) for degree in user_degrees),
        np.log1p(np.diff(similarity_sums)),
        like_share,
    ]
    if recency.is_timed:
        rate, first, last = recency.clock
        for factor in TREND_RATE_FACTORS:
            counts = compute_decayed_counts(rows, item_count, rate * factor, last)
            columns.append(np.log(counts * (len(rows) / counts.sum().clip(1e-30)) + MIN_TREND))
        first_times = np.full(item_count, last)
        np.minimum.at(first_times, rows.item, np.nan_to_num(np.asarray(rows.time), nan=first))
        columns.append(np.log(0.1 + (last - first_times) * rate))
    tables = {
        "item_features": np.stack(columns, 1, dtype=np.float32),
        "item_penalty": (DISLIKE_PENALTY * (1 - 2 * like_share).clip(0)).astype(np.float32),
    }
    if dataset.item_attributes:
        tables |= add_prefix("attributes.", attributes.compute_attribute_tables(dataset, recency))
    return tables
