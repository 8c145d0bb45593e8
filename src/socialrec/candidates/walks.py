"""The shared candidates: what a profile's neighbors took up, items like its own, and trends."""

from typing import NamedTuple

import numpy as np

from socialrec.candidates.walk_kernels import (
    LINK_WEIGHT,
    ROUTE_COUNT,
    STATISTIC_COUNT,
    Graph,
    Scratch,
    WalkTables,
    create_scratch,
    walk_profiles,
)
from socialrec.core.dataset import Dataset, cache_feature
from socialrec.core.profiles import UserProfiles
from socialrec.core.sparse import CSRMatrix
from socialrec.features.feedback import compute_preference_weights
from socialrec.features.recency import Recency, decay_ages

DAMPING_SMOOTHING, ITEM_SHRINKAGE, LINK_SHRINKAGE, POPULARITY_SMOOTHING = 10, 3, 3, 5
OLD_HISTORY_WEIGHT = 0.3
"""Of the oldest item in a history, against 1 for the latest."""
NO_WEIGHTS = np.empty(0, np.float32)


class CandidatePool(NamedTuple):
    items: np.ndarray
    """Those to select from, by descending trend."""
    prior: np.ndarray
    """By item index: the trend, and -inf outside the pool."""


class Walk(NamedTuple):
    """The result of walking from some profiles."""

    items: np.ndarray
    """Profiles x candidates, padded with `UNKNOWN`."""
    scores: np.ndarray
    """Profiles x candidates x (1 + row weightings) x routes."""
    statistics: np.ndarray
    """For each profile, the highest and the total similarity of its neighbors."""


@cache_feature("followee_graph", Graph)
def get_followee_graph(dataset: Dataset) -> Graph:
    return Graph(*CSRMatrix.from_edges(*dataset.links.to_edge_list(), dataset.user_count))


@cache_feature("follower_graph", Graph)
def get_follower_graph(dataset: Dataset) -> Graph:
    truster, trustee, weight = dataset.links.to_edge_list()
    return Graph(*CSRMatrix.from_edges(trustee, truster, weight, dataset.user_count))


@cache_feature("walk_tables", WalkTables)
def get_walk_tables(dataset: Dataset) -> WalkTables:
    """Two users' joint similarity is the cosine of their weighted items and followees."""
    rows, links, user_count = dataset.interactions, dataset.links, dataset.user_count
    degree, popularity = dataset.by_user.degree, dataset.by_item.degree
    followee_count, follower_count = (
        np.bincount(users, minlength=user_count) + 1.0 for users in (links.truster, links.trustee)
    )
    item_weight = (popularity + 1.0) ** -0.25, (popularity + POPULARITY_SMOOTHING) ** -0.5
    link_weight = LINK_WEIGHT**2 * follower_count**-0.5
    square_norm = 1 + link_weight + np.bincount(rows.user, item_weight[1][rows.item], user_count)
    square_norm += np.bincount(links.truster, link_weight[links.trustee], user_count)
    user_weight = (
        (degree + DAMPING_SMOOTHING) ** -0.5,
        (degree + ITEM_SHRINKAGE) ** -0.5,
        (followee_count + LINK_SHRINKAGE) ** -0.5 * (degree > 0),
        (follower_count + LINK_SHRINKAGE) ** -0.5 * (degree > 0),
        square_norm**-0.5,
    )
    tables = user_weight, (follower_count**-0.5, followee_count**-0.5), item_weight
    return WalkTables(*(np.stack(columns, 1, dtype=np.float32) for columns in tables))


class CandidateGenerator:
    """It is safe to call from several threads."""

    def __init__(
        self, dataset: Dataset, recency: Recency, item_neighbors: CSRMatrix | None = None
    ) -> None:
        self.dataset, self.recency, self.tables = dataset, recency, get_walk_tables(dataset)
        no_edges = np.zeros(dataset.item_count + 1, np.int64), np.empty(0, np.int32), NO_WEIGHTS
        by_user, by_item = (
            Graph(graph.indptr, np.require(graph.neighbor, np.int32, ["C", "W"]), NO_WEIGHTS)
            for graph in (dataset.by_user, dataset.by_item)
        )
        links = get_followee_graph(dataset), get_follower_graph(dataset)
        self.graphs = by_user, by_item, *links, Graph(*(item_neighbors or no_edges))
        self.default_pool = self.create_pool(recency.trend_order)
        self._idle_scratch: list[Scratch] = []

    def create_pool(self, items: np.ndarray | None) -> CandidatePool:
        """`items` is None for all that may be listed."""
        if items is None:
            return self.default_pool
        order, trend = self.recency.trend_order, self.recency.trend
        prior = np.full(len(trend), -np.inf, np.float32)
        prior[items] = trend[items]
        return CandidatePool(order[prior[order] >= 0], prior)

    def weight_history(self, profiles: UserProfiles) -> np.ndarray:
        """Return rows x (1 + row weightings): by count and by age within each profile's history.

        A low rating has the weight -1 in the first column, and 0 in the others.
        """
        history, recency = profiles.history, self.recency
        preference = np.sqrt(compute_preference_weights(self.dataset, history))
        weights = preference[:, None].repeat(1 + recency.row_weights.shape[1], 1)
        if recency.is_timed and len(history):
            times = np.nan_to_num(np.asarray(history.time), nan=recency.clock[1])
            ages = find_latest_times(profiles, times).repeat(np.diff(profiles.history_indptr))
            weights[:, 1:] *= (decays := decay_ages(ages - times, recency.clock[0]))
            weights[:, 0] *= OLD_HISTORY_WEIGHT + (1 - OLD_HISTORY_WEIGHT) * decays[:, 0]
        weights[preference == 0, 0] = -1
        return weights

    def walk_profiles(
        self,
        profiles: UserProfiles,
        history_weights: np.ndarray,
        candidates: np.ndarray | int,
        pool: CandidatePool | None = None,
        *,
        seeds: tuple[np.ndarray, np.ndarray] | None = None,
        needs_scores: bool = True,
    ) -> Walk:
        """Select `candidates` items of `pool` for each profile, or take those, and score them.

        Args:
            seeds: Further items to consider, and their weights, both profiles x items.
        """
        profile_count, is_count = len(profiles.user), isinstance(candidates, int)
        items = np.zeros((profile_count, candidates)) if isinstance(candidates, int) else candidates
        shape = profile_count * needs_scores, items.shape[1], history_weights.shape[1], ROUTE_COUNT
        statistics = np.empty((profile_count, STATISTIC_COUNT), np.float32)
        walk = Walk(_to_indices(items), np.zeros(shape, np.float32), statistics)
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = create_scratch(self.dataset.user_count, self.dataset.item_count)
        walk_profiles(
            _to_indices(profiles.user),
            (profiles.history_indptr, _to_indices(profiles.history.item), history_weights),
            get_profile_links(profiles),
            (profiles.excluded_indptr, _to_indices(profiles.excluded_item)),
            seeds or (np.empty((profile_count, 0), np.int32), np.empty((0, 0), np.float32)),
            self.graphs,
            self.recency.row_weights,
            self.tables,
            tuple(pool or self.default_pool),
            is_count,
            scratch,
            *walk,
        )
        self._idle_scratch.append(scratch)
        return walk


def get_profile_links(profiles: UserProfiles) -> Graph:
    links = profiles.links
    weights = links.get_weights().astype(np.float32)
    return Graph(profiles.link_indptr, _to_indices(links.trustee), weights)


def find_latest_times(profiles: UserProfiles, times: np.ndarray) -> np.ndarray:
    """Return the highest of each profile's `times`. It is arbitrary for an empty history."""
    return np.maximum.reduceat(np.append(times, -np.inf), profiles.history_indptr[:-1])


def _to_indices(array: np.ndarray) -> np.ndarray:
    """Any other type would compile the kernel again."""
    return np.array(array, np.int32, order="C")
