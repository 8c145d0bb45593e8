"""Similar items: the cosine of their likes, plus that of their attributes where those matter."""

import heapq
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from socialrec.candidates.top_k import Recommendations, iterate_user_batches
from socialrec.core.dataset import UNKNOWN, Dataset, cache_feature
from socialrec.core.kernels import compile_kernel
from socialrec.core.query import Query, check_list_length
from socialrec.core.sparse import group_by_key
from socialrec.features.attributes import get_attribute_tokens
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.likes import LikeGraph, get_like_graph
from socialrec.recommend.lists import apply_conditions

MAX_DEGREE = 1000
"""A request reads a sample of at most this many likes of an item, and of a user."""
MAX_ATTRIBUTE_CANDIDATES = 1000
MAX_COMPOUND_COLUMNS = 6
COSINE_SHRINKAGE = 3.0
"""Added to an item's squared norm, so that one shared user is not a perfect match."""
ATTRIBUTE_SHARE = 0.2
"""Of the score, for attributes that predict perfectly which items one user likes."""
MIN_COLUMN_WEIGHT = 1e-4
"""An attribute without a relation to the likes only orders items that are otherwise equal."""
MAX_SAMPLED_PAIRS = 50_000
SIGNIFICANCE_Z_SCORE = 3.0
PRECISION = 1e12
"""Scores are compared as multiples of its inverse, so that equal sums tie in any order."""
NEGLIGIBLE_WEIGHT = 1e-30
"""It makes an item a candidate without changing its score."""


class SimilarityIndex(NamedTuple):
    user_weight: np.ndarray
    inverse_norm: np.ndarray
    """Of each item's vector of likes, scaled to the share that attributes leave of the score."""
    by_popularity: np.ndarray
    popularity_rank: np.ndarray
    token_indptr: np.ndarray
    token: np.ndarray
    token_weight: np.ndarray
    """The attributes' part of a score is the dot product of two items' weights."""
    posting_indptr: np.ndarray
    posting_item: np.ndarray
    """The items of each token, the most popular first."""


def find_similar_items(
    fitted: FittedModel,
    items: np.ndarray,
    n: int = 10,
    candidates: np.ndarray | None = None,
    conditions: Mapping[str, Collection[Any]] | None = None,
) -> Recommendations:
    """Return the `n` most similar items for each of `items`, which the `user` column holds.

    Scores lie between 0 and 1, and ties go to the more popular item. `UNKNOWN` gets no list.
    `candidates` and `conditions` are those of `Query`.
    """
    check_list_length(n)
    dataset, items = fitted.dataset, np.asarray(items, np.int64)
    index, n = get_similarity_index(dataset), min(n, dataset.item_count)
    query = Query(items, candidates=candidates, conditions=conditions or {})
    candidates = apply_conditions(dataset, query)
    is_allowed = np.full(dataset.item_count, candidates is None)
    if candidates is not None:
        is_allowed[candidates] = True
    is_allowed[UNKNOWN] = is_allowed[dataset.listed_item_count :] = False
    if candidates is not None or dataset.unlisted_item_count:
        rows = np.flatnonzero(is_allowed[index.posting_item])
        index = index._replace(
            by_popularity=index.by_popularity[is_allowed[index.by_popularity]],
            posting_indptr=np.searchsorted(rows, index.posting_indptr),
            posting_item=index.posting_item[rows],
        )
    likes, totals, batches = get_like_graph(dataset), np.zeros(dataset.item_count), []
    for batch in iterate_user_batches(items[items != UNKNOWN], n):
        similar, scores = np.zeros((len(batch), n), np.int64), np.full((len(batch), n), -1.0)
        _find_top_items(batch, tuple(likes), index, is_allowed, totals, similar, scores)
        row, rank = np.nonzero(scores >= 0)
        batches.append(Recommendations(batch[row], rank + 1, similar[row, rank], scores[row, rank]))
    return Recommendations.concatenate(batches)


@cache_feature("similarity_index", SimilarityIndex)
def get_similarity_index(dataset: Dataset) -> SimilarityIndex:
    likes, item_count = get_like_graph(dataset), dataset.item_count
    like_counts = np.diff(likes.item_indptr)
    # A like says less the more items its user likes.
    user_weight = 1 / np.log2(2 + np.diff(likes.user_indptr))
    liked_item = np.repeat(np.arange(item_count), like_counts)
    squared_norm = np.bincount(liked_item, user_weight[likes.user], item_count)
    by_popularity = np.argsort(-like_counts, kind="stable").astype(np.uint32)
    popularity_rank = np.argsort(by_popularity).astype(np.int32)

    columns = _build_column_vectors(dataset)
    weights = _estimate_column_weights(columns, likes)
    vectors = sparse.hstack(
        [
            sparse.csr_array((item_count, 0)),
            *(column * weight**0.5 for column, weight in zip(columns, weights, strict=True)),
            *_build_compound_tokens([columns[i] for i in np.argsort(-weights, kind="stable")]),
        ],
        format="csr",
    )
    token, ranked = vectors.indices.astype(np.int32), vectors[by_popularity].tocoo()
    posting_indptr, order = group_by_key(ranked.col.astype(np.int32), vectors.shape[1])
    return SimilarityIndex(
        user_weight,
        np.sqrt((1 - weights.sum()) / (squared_norm + COSINE_SHRINKAGE)),
        by_popularity,
        popularity_rank,
        vectors.indptr.astype(np.int64),
        token,
        vectors.data.astype(np.float64),
        posting_indptr,
        by_popularity[ranked.row[order]],
    )


def _build_column_vectors(dataset: Dataset) -> list[sparse.csr_array]:
    """Return a matrix with unit rows for each attribute that has tokens. Rare tags weigh more."""
    indptr, token, token_column = get_attribute_tokens(dataset)
    shape = dataset.item_count, len(token_column)
    inverse_frequency = np.log1p(dataset.item_count / np.bincount(token)[token])
    matrix = sparse.csr_array((inverse_frequency, token, indptr), shape, copy=True)
    columns = [matrix[:, token_column == column] for column in np.unique(token_column)]
    for column in columns:
        column.data /= np.repeat(np.sqrt(column.power(2).sum(axis=1)), np.diff(column.indptr))
    return columns


def _estimate_column_weights(columns: list[sparse.csr_array], likes: LikeGraph) -> np.ndarray:
    """Weight each attribute by how much more often it matches within a user's likes than across.

    That is Cohen's kappa, less its sampling error. The weights sum to at most `ATTRIBUTE_SHARE`.
    """
    rng, kappas = np.random.default_rng(0), np.zeros(len(columns))
    user = np.repeat(np.arange(len(likes.user_indptr) - 1), np.diff(likes.user_indptr))
    rows = rng.permutation(np.flatnonzero(user[1:] == user[:-1]))[:MAX_SAMPLED_PAIRS]
    first, second = likes.item[rows], likes.item[rows + 1]
    for index, column in enumerate(columns):
        has_value = np.diff(column.indptr) > 0
        is_complete = has_value[first] & has_value[second]
        left, right = first[is_complete], second[is_complete]
        shuffled = rng.permutation(right)
        if not (is_distinct := left != shuffled).any():
            continue
        observed = (column[left] * column[right]).sum(axis=1)
        expected = (column[left] * column[shuffled]).sum(axis=1)[is_distinct]
        # Pairs that share an item are not independent.
        sample_size = min(len(expected), len(np.union1d(left, right)))
        error = SIGNIFICANCE_Z_SCORE * np.sqrt((observed.var() + expected.var()) / sample_size)
        excess = observed.mean() - expected.mean() - error
        kappas[index] = max(excess, 0) / max(1 - expected.mean(), MIN_COLUMN_WEIGHT)
    weights = kappas.clip(MIN_COLUMN_WEIGHT, 1)
    return ATTRIBUTE_SHARE * weights / max(weights.sum(), 1)


def _build_compound_tokens(columns: list[sparse.csr_array]) -> list[sparse.csr_array]:
    """Give a token of weight 0 to the items that agree in the first k `columns`, for each k.

    It retrieves close matches that are not among the most popular items of any single token.
    """
    rng, blocks, key = np.random.default_rng(0), [], np.zeros(1, np.int64)
    for column in columns[:MAX_COMPOUND_COLUMNS]:
        key = key + column.astype(bool) @ rng.integers(1, 1 << 62, column.shape[1])
        _, group, sizes = np.unique(key, return_inverse=True, return_counts=True)
        items = np.flatnonzero((sizes[group] > 1) & (key != 0))
        groups, token = np.unique(group[items], return_inverse=True)
        entries = np.zeros(len(items)), (items, token)
        blocks.append(sparse.csr_array(entries, (len(key), len(groups))))
    return blocks


@compile_kernel(nogil=True, error_model="numpy")
def _find_top_items(
    items: np.ndarray,
    likes: tuple[np.ndarray, ...],
    index: SimilarityIndex,
    is_allowed: np.ndarray,
    totals: np.ndarray,
    similar: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write each item's list into its row of `similar` and `scores`. `totals` is zeroed scratch."""
    n, visited = similar.shape[1], np.empty(len(totals) + 1, np.uint32)
    user_indptr, user_item, item_indptr, item_user = likes
    own_weight = np.zeros(len(index.posting_indptr))
    for row, item in enumerate(items):
        users = item_user[item_indptr[item] : item_indptr[item + 1]]
        scale, count = index.inverse_norm[item] * max(len(users) / MAX_DEGREE, 1), 0
        for user in users[:MAX_DEGREE]:
            others = user_item[user_indptr[user] : user_indptr[user + 1]]
            count = _add_weight(
                others[:MAX_DEGREE], index.user_weight[user], totals, visited, count
            )
        first, last = index.token_indptr[item], index.token_indptr[item + 1]
        limit = n + 1 + MAX_ATTRIBUTE_CANDIDATES // max(last - first, 1)
        for entry in range(first, last):
            token = index.token[entry]
            own_weight[token] = index.token_weight[entry]
            others = index.posting_item[
                index.posting_indptr[token] : index.posting_indptr[token + 1]
            ]
            count = _add_weight(others[:limit], NEGLIGIBLE_WEIGHT, totals, visited, count)
        count = _add_weight(index.by_popularity[: n + 2], NEGLIGIBLE_WEIGHT, totals, visited, count)

        top = [(-1.0, np.int64(0), np.int64(0))] * n
        for other in visited[:count]:
            score, totals[other] = totals[other] * scale * index.inverse_norm[other], 0
            if first < last:
                for entry in range(index.token_indptr[other], index.token_indptr[other + 1]):
                    score += index.token_weight[entry] * own_weight[index.token[entry]]
            score = np.rint(min(score, 1) * PRECISION)
            if score >= top[0][0] and is_allowed[other] and other != item:
                heapq.heappushpop(
                    top, (score, -np.int64(index.popularity_rank[other]), np.int64(other))
                )
        for rank in range(n - 1, -1, -1):
            score, _, similar[row, rank] = heapq.heappop(top)
            scores[row, rank] = score / PRECISION
        for token in index.token[first:last]:
            own_weight[token] = 0


@compile_kernel()
def _add_weight(
    items: np.ndarray, weight: float, totals: np.ndarray, visited: np.ndarray, count: int
) -> int:
    """Add a positive `weight` to the totals of `items`. Return the new length of `visited`."""
    for item in items:
        visited[count] = item  # kept only if new: a branch here would be mispredicted
        count += totals[item] == 0
        totals[item] += weight
    return count
