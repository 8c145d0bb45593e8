"""Features from the singular vectors of the matrix of users by items and followees."""

from typing import NamedTuple, Self

import numpy as np

from socialrec.candidates.walk_kernels import LINK_WEIGHT
from socialrec.candidates.walks import get_follower_graph, get_walk_tables
from socialrec.core.dataset import Dataset
from socialrec.core.kernels import compile_helper, compile_kernel
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import State
from socialrec.core.sparse import CSRMatrix
from socialrec.core.updates import DatasetChange

POWER_ITERATION_COUNT, OVERSAMPLING_COLUMNS, MIN_RELATIVE_SINGULAR_VALUE = 3, 8, 1e-3
RIDGE_CUTOFFS, DECAY_LENGTHS = (2, 20), (8, 40, np.inf)
"""Of the spectral filters, as indices of singular vectors."""
FILTER_COUNT = len(RIDGE_CUTOFFS) + len(DECAY_LENGTHS)
COSINE_FILTERS = slice(FILTER_COUNT - 2, FILTER_COUNT)
PRODUCT_COUNT = 2 * FILTER_COUNT + 2
"""Each filter for the profile and for its circle, and two ridge regressions."""
FEATURE_COUNT = PRODUCT_COUNT + 5
MAX_CIRCLE_SIZE, FLOATS_PER_CACHE_LINE = 256, 16
EPSILON = np.float32(1e-6)


class SingularVectors(NamedTuple):
    """The leading right singular vectors, split by the matrix's two kinds of columns."""

    item: np.ndarray
    followee: np.ndarray
    values: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: Dataset, rank: int, seed: int) -> Self:
        """Follow Halko, Martinsson and Tropp (2011). Vectors past the matrix's rank are zero."""
        by_user, by_column = _build_matrix(dataset)
        shape = dataset.user_count, rank + OVERSAMPLING_COLUMNS
        basis = np.random.default_rng(seed).standard_normal(shape, np.float32)
        for _ in range(POWER_ITERATION_COUNT):
            basis, _ = _orthonormalize_columns(by_user @ (by_column @ basis), shape[1])
        vectors, values = _orthonormalize_columns(by_column @ basis, rank)
        return cls(vectors[: dataset.item_count], vectors[dataset.item_count :], values)

    def fold_in_change(self, dataset: Dataset, change: DatasetChange) -> Self:
        """Keep the known vectors, and project the columns that had none on the users' vectors."""
        vectors = np.vstack([self.item[change.previous_item], self.followee[change.previous_user]])
        by_user, by_column = _build_matrix(dataset)
        new = np.flatnonzero(~vectors.any(1))
        if not self.followee.any():  # the ranker was trained without them
            new = new[new < dataset.item_count]
        inverse = np.divide(1, self.values**2, where=self.values > 0, out=0 * self.values)
        vectors[new] = by_column.select_rows(new) @ (by_user @ vectors) * inverse
        return type(self)(vectors[: dataset.item_count], vectors[dataset.item_count :], self.values)


def compute_spectral_tables(dataset: Dataset, vectors: SingularVectors) -> State:
    squares, indices = vectors.values**2 + 1e-12, np.arange(len(vectors.values))
    filters = [squares / (squares + squares[cutoff]) for cutoff in RIDGE_CUTOFFS]
    filters += [np.exp(-indices / length) for length in DECAY_LENGTHS]
    penalties = np.array([2 * squares[-1], squares[RIDGE_CUTOFFS[-1]]]).clip(1e-3 * squares[0])
    filters += [squares**2 / (squares + penalty) for penalty in penalties]
    weights = np.array(filters, np.float32)
    norms = np.sqrt(np.einsum("ik,ik,fk->if", *[vectors.item] * 2, weights[COSINE_FILTERS]))
    item_weight, followee_weight = _compute_column_weights(dataset)
    return {
        "filters": weights,
        "penalties": penalties.astype(np.float32),
        "item_scales": np.column_stack([item_weight, norms + EPSILON]),
        "followee_weight": followee_weight,
        "user_vectors": _build_matrix(dataset)[0] @ np.vstack(vectors[:2]),
    }


class SpectralFeatures:
    def __init__(self, dataset: Dataset, vectors: SingularVectors, tables: State) -> None:
        self.vectors, self.tables, self.followers = vectors, tables, get_follower_graph(dataset)
        self.gain = np.float32(dataset.listed_item_count**0.5 / 4)

    def fill_features(
        self,
        profiles: UserProfiles,
        history_weights: np.ndarray,
        items: np.ndarray,
        kernel_products: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Fill `out`, which is `FEATURE_COUNT` x profiles x candidates.

        The last two products are ridge regressions of the profile on all users, as in EASE (Steck,
        2019): the exact `kernel_products`, less their part along the singular vectors.
        """
        tables = self.tables
        _compute_products(
            profiles.user.astype(np.int64),
            (profiles.history_indptr, profiles.history.item.astype(np.int32), history_weights),
            (profiles.link_indptr, profiles.links.trustee.astype(np.int32)),
            self.followers[:2],
            (self.vectors.item, self.vectors.followee, tables["user_vectors"]),
            (tables["item_scales"], tables["followee_weight"]),
            (tables["filters"], tables["penalties"]),
            self.gain,
            items,
            np.ascontiguousarray(kernel_products),
            np.empty((PRODUCT_COUNT + 2, len(self.vectors.values)), np.float32),
            out,
        )
        products = out[:PRODUCT_COUNT]
        np.copysign(np.log(np.abs(products) + 1), products, out=products)
        np.log(out[-3:], out=out[-3:])


def _compute_column_weights(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    tables = get_walk_tables(dataset)
    item, followee = tables.item_context_weight[:, 1], tables.user_context_weight[:, 0]
    return np.sqrt(item), np.float32(LINK_WEIGHT) * np.sqrt(followee)


def _build_matrix(dataset: Dataset) -> tuple[CSRMatrix, CSRMatrix]:
    """Return the matrix whose row products are the joint similarities, and its transpose."""
    rows, links, item_count = dataset.interactions, dataset.links, dataset.item_count
    linked = np.union1d(links.truster, links.trustee)  # each gets a self-loop
    user = np.concatenate([rows.user, links.truster, linked], dtype=np.int32)
    column = np.concatenate([rows.item, links.trustee, linked], dtype=np.int32)
    column[len(rows) :] += item_count
    weight = np.concatenate(_compute_column_weights(dataset))[column]
    weight *= get_walk_tables(dataset).user_weight[:, -1][user]
    return (
        CSRMatrix.from_edges(user, column, weight, dataset.user_count),
        CSRMatrix.from_edges(column, user, weight, item_count + dataset.user_count),
    )


def _orthonormalize_columns(columns: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a tall matrix's left singular vectors and singular values, by its Gram matrix."""
    import torch  # its products obey the thread limit and survive a fork, unlike NumPy's

    matrix = torch.from_numpy(columns)
    eigenvalues, eigenvectors = torch.linalg.eigh((matrix.T @ matrix).double())
    values = eigenvalues.flip(-1)[:rank].clamp(min=0).sqrt()
    inverse = torch.where(values > MIN_RELATIVE_SINGULAR_VALUE * values[0], 1 / values, 0)
    vectors = matrix @ (eigenvectors.flip(-1)[:, :rank] * inverse).float()
    return vectors.numpy(), values.float().numpy()


@compile_helper(fastmath=True)
def _add_row(out: np.ndarray, row: int, weight: float, table: np.ndarray, source: int) -> None:
    for k in range(out.shape[1]):
        out[row, k] += weight * table[source, k]


@compile_helper(fastmath=True)
def _multiply_rows(
    left: np.ndarray, left_row: int, right: np.ndarray, right_row: int
) -> np.float32:
    total = np.float32(0)
    for k in range(left.shape[1]):
        total += left[left_row, k] * right[right_row, k]
    return total


@compile_kernel(nogil=True, _nrt=False, fastmath=True, error_model="numpy")
def _compute_products(
    users: np.ndarray,
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    followees: tuple[np.ndarray, np.ndarray],
    followers: tuple[np.ndarray, np.ndarray],
    vectors: tuple[np.ndarray, np.ndarray, np.ndarray],
    column_weights: tuple[np.ndarray, np.ndarray],
    filtering: tuple[np.ndarray, np.ndarray],
    gain: float,
    items: np.ndarray,
    kernel_products: np.ndarray,
    queries: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the products, two cosines, the item's two norms and the profile's norm."""
    item_vectors, followee_vectors, user_vectors = vectors
    history_indptr, history_item, history_weight = history
    (followee_indptr, followee), (follower_indptr, follower) = followees, followers
    (item_scales, followee_weight), (filters, penalties) = column_weights, filtering
    own, circle, one = PRODUCT_COUNT, PRODUCT_COUNT + 1, np.float32(1)
    for p in range(len(users)):
        user = users[p] if users[p] < len(user_vectors) else 0
        for k in range(queries.shape[1]):
            queries[own, k] = followee_weight[user] * followee_vectors[user, k]
            queries[circle, k] = 0
        for row in range(history_indptr[p], history_indptr[p + 1]):
            item, weight = history_item[row], max(history_weight[row], np.float32(0))
            _add_row(queries, own, weight * item_scales[item, 0], item_vectors, item)
        for edge in range(followee_indptr[p], followee_indptr[p + 1]):
            other = followee[edge]
            _add_row(queries, own, followee_weight[other], followee_vectors, other)
            _add_row(queries, circle, one, user_vectors, other)
        start, stop = follower_indptr[user], follower_indptr[user + 1]
        stride = (stop - start) // MAX_CIRCLE_SIZE + 1
        for edge in range(start, stop, stride):
            _add_row(queries, circle, np.float32(stride), user_vectors, follower[edge])

        norm = np.sqrt(_multiply_rows(queries, own, queries, own)) + EPSILON
        circle_norm = np.sqrt(_multiply_rows(queries, circle, queries, circle)) + EPSILON
        for index in range(PRODUCT_COUNT):
            is_circle = FILTER_COUNT <= index < 2 * FILTER_COUNT
            source, scale = (circle, one / circle_norm) if is_circle else (own, one / norm)
            weighting = index - FILTER_COUNT * (index >= FILTER_COUNT)
            for k in range(queries.shape[1]):
                queries[index, k] = queries[source, k] * scale * filters[weighting, k]
        low_pass_norm = np.sqrt(_multiply_rows(queries, FILTER_COUNT - 2, queries, own) / norm)

        for c in range(items.shape[1]):  # overlaps the cache misses of the products below
            for k in range(0, queries.shape[1], FLOATS_PER_CACHE_LINE):
                queries[circle, k] += item_vectors[items[p, c], k]
        for c in range(items.shape[1]):
            item = items[p, c]
            item_weight = item_scales[item, 0]
            scale = gain / item_weight
            for index in range(PRODUCT_COUNT):
                out[index, p, c] = _multiply_rows(queries, index, item_vectors, item) * scale
            for n in range(2):
                index, item_norm = 2 * FILTER_COUNT + n, item_scales[item, 1 + n]
                exact = kernel_products[p, c] * gain / norm
                out[index, p, c] = (exact - out[index, p, c]) / penalties[n]
                divisor = scale * item_norm * (one if n else low_pass_norm + EPSILON)
                out[PRODUCT_COUNT + n, p, c] = out[FILTER_COUNT - 2 + n, p, c] / divisor
                out[PRODUCT_COUNT + 2 + n, p, c] = item_norm
            out[PRODUCT_COUNT + 4, p, c] = norm + np.float32(1e-3)
