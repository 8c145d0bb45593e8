"""The links as one graph with typed edges, and the search for candidate followees in it."""

import heapq
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numba
import numpy as np

from socialrec.core.dataset import UNKNOWN, Dataset, Interactions, Links, cache_feature
from socialrec.core.kernels import compile_kernel
from socialrec.core.profiles import UserProfiles
from socialrec.core.query import Query
from socialrec.core.sparse import group_by_key
from socialrec.recommend.likes import find_likes, get_like_graph

SHORTLIST_SIZE = 50
MAX_CANDIDATES_PER_BATCH = 1 << 13
MAX_OWN_DEGREE = 2000
"""How many followees, followers and likes of the queried user are expanded."""
MAX_DEGREE = 150
"""How many links of another user, and how many users of an item, are read."""
PEER_COUNT = 30
"""Peers are the users most similar to the queried one, by each of three overlaps."""
COSINE_SHRINKAGE = 3.0
BACKWARD_PATH_WEIGHT = 0.1
"""In Adamic-Adar, of a path with a step against the direction of its link."""

RELATION_COUNT = 3
MUTUAL, FOLLOWEE, FOLLOWER = range(RELATION_COUNT)
"""What a neighbor is to a user. `FOLLOWEE` and `FOLLOWER` mean a link in that direction only."""

FOLLOWEE_COUNT, FOLLOWER_COUNT, LIKE_COUNT, MUTUAL_COUNT, OUTGOING_TIME, INCOMING_TIME = range(6)
"""The columns of `FollowGraph.statistics`. A time is the mean quantile of those links' times."""

# The columns of `Shortlists.sums`. Those of the first group are computed for every visited user.
OVERLAP_COUNT = 3
SHARED_FOLLOWEES, SHARED_FOLLOWERS, SHARED_ITEMS = range(OVERLAP_COUNT)
ITEM_ALLOCATION, ADAMIC_ADAR, PEER_SUM, POPULARITY, FOLLOWS_BACK = range(3, 8)
RETRIEVAL_WEIGHTS = 0.0, 0.0, 0.0, 1.0, 3.0, 3.0, 1.0, 5.0
"""Of those columns, each scaled to unit norm, in the score that selects the shortlist."""
TWO_STEP_COUNT = 8
"""Paths through a neighbor, in a column for each pair of relations."""
TWO_STEP_ALLOCATION = 17
"""The same, each divided by the neighbor's degree (resource allocation)."""
TWO_STEP_STRENGTH = 26
"""The same, weighted by the neighbor's similarity, in a column for each last relation."""
THREE_STEP = 29
"""Paths through a peer, weighted by its similarity, for each overlap and last relation."""
SUM_COUNT = 38

_compile_inner = partial(numba.njit, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Like `compile_helper`, but with the reference counting that lists and returned arrays need."""


class FollowGraph(NamedTuple):
    """Each user's neighbors in either direction, shuffled within each relation."""

    indptr: np.ndarray
    neighbor: np.ndarray
    relation: np.ndarray
    statistics: np.ndarray
    by_popularity: np.ndarray
    """The users who have a link or an interaction, the most followed first."""


class Shortlists(NamedTuple):
    """A row of candidates for each user, padded with `UNKNOWN`."""

    users: np.ndarray
    user_statistics: np.ndarray
    candidates: np.ndarray
    candidate_statistics: np.ndarray
    sums: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(*(array[rows] for array in self))


class _Rows(NamedTuple):
    """The indices that each user of a query has."""

    indptr: np.ndarray
    value: np.ndarray

    @classmethod
    def from_pairs(cls, users: np.ndarray, owner: np.ndarray, value: np.ndarray, end: int) -> Self:
        """Keep the values below `end` whose `owner` is among the sorted `users`."""
        row = np.searchsorted(users, owner)
        is_kept = (row < np.searchsorted(users, owner, "right")) & (value > UNKNOWN) & (value < end)
        indptr, order = group_by_key(np.where(is_kept, row, -1).astype(np.int32), len(users))
        return cls(indptr, value[order].astype(np.int32))


class _Workspace(NamedTuple):
    """One entry for each user. A kernel resets the entries that it sets."""

    totals: np.ndarray
    visited: np.ndarray
    is_visited: np.ndarray
    is_excluded: np.ndarray
    shortlist_rank: np.ndarray
    is_not_candidate: np.ndarray


@cache_feature("follow_graph", FollowGraph)
def get_follow_graph(dataset: Dataset) -> FollowGraph:
    links, user_count = dataset.links, dataset.user_count
    is_mutual = find_reverse_links(links) >= 0
    user = np.concatenate([links.truster, links.trustee[~is_mutual]], dtype=np.int32)
    neighbor = np.concatenate([links.trustee, links.truster[~is_mutual]], dtype=np.int32)
    relation = np.full(len(user), FOLLOWER, np.int8)
    relation[: len(links)] = np.where(is_mutual, MUTUAL, FOLLOWEE)
    shuffled = np.random.default_rng(0).permutation(len(user))
    keys = (user * RELATION_COUNT + relation)[shuffled]
    indptr, order = group_by_key(keys, user_count * RELATION_COUNT)
    mutual, followees, followers = np.diff(indptr).reshape(-1, RELATION_COUNT).T
    like_counts = np.diff(get_like_graph(dataset).user_indptr)
    columns = [followees + mutual, followers + mutual, like_counts, mutual]
    users = np.flatnonzero(followees + followers + mutual + dataset.by_user.degree)
    return FollowGraph(
        indptr[::RELATION_COUNT].copy(),
        neighbor[shuffled[order]].astype(np.uint32),  # numba checks signed indices for wraparound
        relation[shuffled[order]],
        np.stack(columns + _compute_mean_times(links, user_count), axis=1, dtype=np.float32),
        users[np.lexsort((-like_counts[users], -columns[FOLLOWER_COUNT][users]))],
    )


def find_reverse_links(links: Links) -> np.ndarray:
    """Return the row of each link's reverse, or -1."""
    low, high = np.minimum(links.truster, links.trustee), np.maximum(links.truster, links.trustee)
    keys = low.astype(np.int64) << 32 | high
    order, reverse = keys.argsort(), np.full(len(links), -1)
    pairs = np.flatnonzero(np.diff(keys[order]) == 0)
    reverse[order[pairs]], reverse[order[pairs + 1]] = order[pairs + 1], order[pairs]
    return reverse


def retrieve_shortlists(dataset: Dataset, query: Query) -> Iterator[Shortlists]:
    """Yield batches of at least `query.n` candidates for each user, where that many qualify."""
    graph, likes, user_count = (
        get_follow_graph(dataset),
        get_like_graph(dataset),
        dataset.user_count,
    )
    workspace = _Workspace(
        np.zeros((user_count, len(RETRIEVAL_WEIGHTS)), np.float32),
        np.empty(user_count + 1, np.uint32),
        *(np.zeros(user_count, dtype) for dtype in (bool, bool, np.int32, bool)),
    )
    if query.candidates is not None:
        workspace.is_not_candidate[:] = np.isin(
            np.arange(user_count), query.candidates, invert=True
        )
        is_rejected = workspace.is_not_candidate[graph.by_popularity]
        graph = graph._replace(by_popularity=graph.by_popularity[~is_rejected])
    rows = _read_profiles(dataset, query)
    users = np.where(query.users < user_count, query.users, UNKNOWN).astype(np.int64)
    is_undirected = 0 < len(dataset.links) == len(graph.neighbor)
    size = max(min(query.n, user_count), SHORTLIST_SIZE)
    batch_size = max(MAX_CANDIDATES_PER_BATCH // size, 1)
    for start in range(0, len(users), batch_size):
        batch = slice(start, start + batch_size)
        statistics = graph.statistics[users[batch]]
        candidates = np.zeros((len(statistics), size), np.int64)
        sums = np.zeros((*candidates.shape, SUM_COUNT), np.float32)
        inputs = graph, likes.item_indptr, likes.user, is_undirected, users, *rows, start
        _fill_shortlists(*inputs, workspace, statistics, candidates, sums)
        yield Shortlists(
            query.users[batch], statistics, candidates, graph.statistics[candidates], sums
        )


def _read_profiles(dataset: Dataset, query: Query) -> tuple[_Rows, _Rows, _Rows]:
    """Return the users' likes, their followees, and the users never to suggest to them."""
    users = query.users
    profiles = UserProfiles.from_query(
        dataset, Query(users, interactions=query.interactions, links=query.links)
    )
    likes, links = profiles.history[find_likes(dataset, profiles.history)], profiles.links
    exclusions = query.exclusions or Interactions(users[:0], users[:0])
    stated = query.links or Links()  # also those that remove a link or state distrust
    owner = np.concatenate([users, links.truster, stated.truster, exclusions.user])
    excluded = np.concatenate([users, links.trustee, stated.trustee, exclusions.item])
    return (
        _Rows.from_pairs(users, likes.user, likes.item, dataset.item_count),
        _Rows(profiles.link_indptr, links.trustee.astype(np.int32)),
        _Rows.from_pairs(users, owner, excluded, dataset.user_count),
    )


def _compute_mean_times(links: Links, user_count: int) -> list[np.ndarray]:
    """Return each user's mean time quantile, centered on 0, of outgoing and of incoming links."""
    times = np.full(len(links), np.nan) if links.time is None else links.time
    is_timed = ~np.isnan(times)
    _, index, counts = np.unique(times[is_timed], return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2)[index] / max(len(index), 1) - 0.5
    return [
        np.bincount(users, quantiles, user_count) / np.bincount(users, None, user_count).clip(1)
        for users in (links.truster[is_timed], links.trustee[is_timed])
    ]


@compile_kernel(nogil=True, error_model="numpy")
def _fill_shortlists(
    graph: FollowGraph,
    item_indptr: np.ndarray,
    item_user: np.ndarray,
    is_undirected: bool,
    users: np.ndarray,
    own_likes: _Rows,
    own_followees: _Rows,
    own_exclusions: _Rows,
    start: int,
    workspace: _Workspace,
    statistics: np.ndarray,
    candidates: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write the last three arrays for the users from index `start`.

    A first pass over the paths selects the shortlist, and a second sums them by type for it alone.
    """
    totals, visited, is_visited, is_excluded, shortlist_rank, is_not_candidate = workspace
    keys = np.empty(len(visited), np.float32)
    for row in range(len(candidates)):
        index, own = start + row, statistics[row]
        user, items = users[index], _get_row(own_likes.indptr, own_likes.value, index)
        followees = _get_row(own_followees.indptr, own_followees.value, index)
        exclusions = _get_row(own_exclusions.indptr, own_exclusions.value, index)
        own[LIKE_COUNT] = len(items)
        neighbors = _find_neighbors(graph, is_undirected, user, followees, is_excluded, own)

        count = 0
        for middle, first in neighbors:
            count = _visit_user(middle, is_visited, visited, count)
            totals[middle, FOLLOWS_BACK] = first != FOLLOWEE
            adamic_adar = 1 / np.log(1 + graph.indptr[middle + 1] - graph.indptr[middle])
            for edge in _get_edges(graph.indptr, middle):
                other, last = graph.neighbor[edge], graph.relation[edge]
                count = _visit_user(other, is_visited, visited, count)
                is_forward = (first != FOLLOWER) & (last != FOLLOWER)
                totals[other, ADAMIC_ADAR] += adamic_adar * max(is_forward, BACKWARD_PATH_WEIGHT)
                totals[other, SHARED_FOLLOWEES] += (first != FOLLOWER) & (last != FOLLOWEE)
                totals[other, SHARED_FOLLOWERS] += (first != FOLLOWEE) & (last != FOLLOWER)
        for item in items[:: 1 + len(items) // MAX_OWN_DEGREE]:
            item_users = _get_row(item_indptr, item_user, item)
            allocation = 1 / len(item_users)
            for other in item_users[:MAX_DEGREE]:
                count = _visit_user(other, is_visited, visited, count)
                totals[other, SHARED_ITEMS] += 1
                totals[other, ITEM_ALLOCATION] += allocation

        peers = _find_peers(graph, user, own, totals, visited[:count], keys)
        for peer, _, similarity in peers:
            for edge in _get_edges(graph.indptr, peer):
                count = _visit_user(graph.neighbor[edge], is_visited, visited, count)
                totals[graph.neighbor[edge], PEER_SUM] += similarity

        for other in exclusions:
            is_excluded[other] = True
        size, rank = candidates.shape[1], 0
        for other in graph.by_popularity[: size + len(exclusions)]:
            count = _visit_user(other, is_visited, visited, count)
            rank += not is_excluded[other]
            totals[other, POPULARITY] = 1 / (SHORTLIST_SIZE / 10 + rank)
        _compute_retrieval_scores(totals, visited[:count], is_excluded, is_not_candidate, keys)
        for rank, (_, position) in enumerate(_select_top(keys[:count], size)):
            other = candidates[row, rank] = visited[position]
            shortlist_rank[other] = rank + 1
            for column in range(totals.shape[1]):
                sums[row, rank, column] = totals[other, column]
        _sum_typed_paths(graph, neighbors, peers, totals, shortlist_rank, sums[row])

        for other in exclusions:
            is_excluded[other] = False
        for other in visited[:count]:
            is_visited[other], shortlist_rank[other] = False, 0
            for column in range(len(RETRIEVAL_WEIGHTS)):
                totals[other, column] = 0


@_compile_inner()
def _find_neighbors(
    graph: FollowGraph,
    is_undirected: bool,
    user: int,
    followees: np.ndarray,
    is_pending: np.ndarray,
    statistics: np.ndarray,
) -> list[tuple[np.int32, np.int64]]:
    """Return `followees` and the stored followers with their relations, and count them."""
    neighbors, follower_count, mutual_count = [], 0, 0
    for other in followees:
        is_pending[other] = True
    for edge in range(graph.indptr[user], graph.indptr[user + 1]):
        other = np.int32(graph.neighbor[edge])
        if graph.relation[edge] != FOLLOWEE and not is_undirected:
            follower_count += 1
            mutual_count += is_pending[other]
            if follower_count <= MAX_OWN_DEGREE:
                neighbors.append((other, np.int64(MUTUAL if is_pending[other] else FOLLOWER)))
            is_pending[other] = False
    for index, other in enumerate(followees):
        if is_pending[other] and index % (1 + len(followees) // MAX_OWN_DEGREE) == 0:
            neighbors.append((other, np.int64(MUTUAL if is_undirected else FOLLOWEE)))
        is_pending[other] = False
    if is_undirected:
        follower_count = mutual_count = len(followees)
    statistics[FOLLOWEE_COUNT], statistics[FOLLOWER_COUNT] = len(followees), follower_count
    statistics[MUTUAL_COUNT] = mutual_count
    return neighbors


@_compile_inner(error_model="numpy")
def _find_peers(
    graph: FollowGraph,
    user: int,
    statistics: np.ndarray,
    totals: np.ndarray,
    others: np.ndarray,
    keys: np.ndarray,
) -> list[tuple[np.uint32, int, float]]:
    """Return each peer of `user` among `others`, with the overlap and its cosine."""
    peers = []
    for overlap in range(OVERLAP_COUNT):
        for index, other in enumerate(others):
            norm = COSINE_SHRINKAGE + graph.statistics[other, overlap]
            keys[index] = totals[other, overlap] ** 2 / norm * (other != user)
        for key, index in _select_top(keys[: len(others)], np.int64(PEER_COUNT)):
            peers.append((others[index], overlap, np.sqrt(key / (1 + statistics[overlap]))))
    return peers


@_compile_inner(error_model="numpy", fastmath={"reassoc"})
def _compute_retrieval_scores(
    totals: np.ndarray,
    users: np.ndarray,
    is_excluded: np.ndarray,
    is_not_candidate: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write the score of each of `users`, or 0 for one who may not be suggested."""
    scale = np.zeros(len(RETRIEVAL_WEIGHTS), np.float32)
    for user in users:
        if not is_excluded[user]:
            for column in range(len(RETRIEVAL_WEIGHTS)):
                scale[column] += totals[user, column] ** 2
    for column, weight in enumerate(RETRIEVAL_WEIGHTS):
        scale[column] = weight / np.sqrt(scale[column]) if scale[column] else 0
    for index, user in enumerate(users):
        score = np.float32(0)
        for column in range(len(RETRIEVAL_WEIGHTS)):
            score += totals[user, column] * scale[column]
        scores[index] = 0 if is_excluded[user] or is_not_candidate[user] else score


@_compile_inner(error_model="numpy")
def _sum_typed_paths(
    graph: FollowGraph,
    neighbors: list[tuple[np.int32, np.int64]],
    peers: list[tuple[np.uint32, int, float]],
    totals: np.ndarray,
    shortlist_rank: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each path that ends in the shortlist to its columns of `sums`."""
    for middle, first in neighbors:
        degree = graph.indptr[middle + 1] - graph.indptr[middle]
        strength = totals[middle, ADAMIC_ADAR] / degree
        for edge in _get_edges(graph.indptr, middle):
            rank = shortlist_rank[graph.neighbor[edge]] - 1
            if rank >= 0:
                last = graph.relation[edge]
                sums[rank, TWO_STEP_COUNT + first * RELATION_COUNT + last] += 1
                sums[rank, TWO_STEP_ALLOCATION + first * RELATION_COUNT + last] += 1 / degree
                sums[rank, TWO_STEP_STRENGTH + last] += strength
    for peer, overlap, similarity in peers:
        for edge in _get_edges(graph.indptr, peer):
            rank = shortlist_rank[graph.neighbor[edge]] - 1
            if rank >= 0:
                column = THREE_STEP + overlap * RELATION_COUNT + graph.relation[edge]
                sums[rank, column] += similarity


@_compile_inner()
def _select_top(keys: np.ndarray, k: int) -> list[tuple[np.float32, int]]:
    """Return up to `k` of the positive keys with their indices, the largest first."""
    heap = [(np.float32(0), 0)] * k
    for index, key in enumerate(keys):
        if key > heap[0][0]:
            heapq.heapreplace(heap, (key, -index))
    ascending = [heapq.heappop(heap) for _ in range(k)]
    return [(key, -index) for key, index in ascending[::-1] if key > 0]


@_compile_inner()
def _get_row(indptr: np.ndarray, values: np.ndarray, row: int) -> np.ndarray:
    return values[indptr[row] : indptr[row + 1]]


@_compile_inner()
def _get_edges(indptr: np.ndarray, user: int) -> range:
    end = min(indptr[user + 1], indptr[user] + MAX_DEGREE)
    return range(np.uint64(indptr[user]), np.uint64(end))


@_compile_inner(forceinline=True)
def _visit_user(user: int, is_visited: np.ndarray, visited: np.ndarray, count: int) -> int:
    """Append `user` to the first `count` of `visited` if it is new, and return their number."""
    visited[np.uint64(count)] = user  # without a branch, which would be mispredicted
    count += not is_visited[user]
    is_visited[user] = True
    return count
