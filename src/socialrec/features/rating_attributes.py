"""Features of a pair from the item's attributes: how everyone, and its user, rate its tokens.

Both are random effects. Each attribute's variance is estimated by the method of moments, and is
zero unless it is significant, so an attribute that is noise changes no feature.
"""

import numpy as np

from socialrec.core.dataset import Dataset
from socialrec.core.protocols import State
from socialrec.core.sparse import Adjacency, CSRMatrix, select_ranges
from socialrec.features.attributes import AttributeTokens, get_attribute_tokens
from socialrec.features.biases import Biases
from socialrec.features.neighbor_ratings import AGGREGATE_COUNT, NeighborRatings
from socialrec.features.tables import export_matrix, import_matrix

ATTRIBUTE_FEATURE_COUNT = 6 + AGGREGATE_COUNT
MIN_Z_SCORE = 5
TYPICAL_PENALTY = 20
"""A usual ratio of the noise's variance to an effect's."""
MAX_ESTIMATION_ENTRIES = 2_000_000
"""Ratings times tokens. Beyond it, the variances come from a sample of the users."""
MAX_TOKENS_PER_ITEM = 6
"""For the users' effects, whose table has an entry for each rating and token at most."""
ITEM_BIAS_KEY = "attributes.item_bias"
"""Of the items' biases, shrunk toward what their tokens predict and not toward zero."""
CELL_KEYS = "indptr", "token", "index", "effect", "share"


def compute_attribute_tables(dataset: Dataset, biases: Biases, item_penalty: float) -> State:
    tokens, rows = get_attribute_tokens(dataset), dataset.interactions
    if len(tokens.column) == 0 or len(rows) < 2:
        return {}
    deviations = dataset.normalized_ratings - biases.user[rows.user]
    sums = np.bincount(rows.item, deviations, dataset.item_count)
    degree, item_degree = dataset.by_user.degree, dataset.by_item.degree
    denominator = item_degree + item_penalty
    prior = _estimate_item_priors(tokens, sums, item_degree, denominator)
    sums += item_penalty * prior
    residuals = deviations - (sums[rows.item] - deviations) / (denominator[rows.item] - 1)
    centered = _subtract_user_means(dataset, residuals)
    ratios = _estimate_user_variances(dataset, tokens, centered)[tokens.column]
    if not (prior.any() or ratios.any()):
        return {}

    graph = _select_strongest_tokens(tokens, ratios)
    user, token, counts, cell_sums = _sum_cells(graph, rows.user, rows.item, residuals)
    cells = (
        np.searchsorted(user, np.arange(dataset.user_count + 1)),
        token,
        np.arange(len(token), dtype=np.int32),
        cell_sums / (counts + 1 / ratios[token]),
        counts / (degree[user] + 1),
    )
    item_features = [prior, *_describe_tokens(dataset, graph, residuals, denominator)]
    return {
        "attributes.user": np.bincount(rows.user, prior[rows.item], len(degree)) / (degree + 1),
        ITEM_BIAS_KEY: sums / denominator,
        "attributes.item": np.stack(item_features, 1, dtype=np.float32),
        **export_matrix("attributes.tokens", graph),
        **{f"attributes.{key}": array for key, array in zip(CELL_KEYS, cells, strict=True)},
    }


def extract_attribute_features(tables: State, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    features = np.empty((len(users), ATTRIBUTE_FEATURE_COUNT), np.float32)
    features[:, 0] = tables["attributes.user"][users]
    features[:, 1:-AGGREGATE_COUNT] = tables["attributes.item"][items]
    *cells, effects, shares = (tables[f"attributes.{key}"] for key in CELL_KEYS)
    graph = import_matrix("attributes.tokens", tables)
    join = NeighborRatings(graph, Adjacency(*cells), effects, shares)
    join.aggregate_ratings(items, users, features[:, -AGGREGATE_COUNT:])
    return features


def _describe_tokens(
    dataset: Dataset, graph: CSRMatrix, residuals: np.ndarray, denominator: np.ndarray
) -> list[np.ndarray]:
    """Return each item's expected spread, share of top ratings and degree, and its tokens' size."""
    tokens, items = get_attribute_tokens(dataset), dataset.interactions.item
    degree, is_top = dataset.by_item.degree, dataset.level_indices == len(dataset.scale.levels) - 1
    expectations = [
        _estimate_item_priors(tokens, np.bincount(items, values, len(degree)), degree, denominator)
        for values in (residuals**2, _subtract_user_means(dataset, is_top), np.log(degree[items]))
    ]
    sizes = np.bincount(tokens.token, degree.repeat(np.diff(tokens.indptr))) + 1
    total, weight = (graph @ np.column_stack([np.log(sizes / len(items)), np.ones(len(sizes))])).T
    return [*expectations, total / weight.clip(1e-6)]


def _subtract_user_means(dataset: Dataset, values: np.ndarray) -> np.ndarray:
    users = dataset.interactions.user
    return values - np.bincount(users, values)[users] / dataset.by_user.degree[users]


def _estimate_item_priors(
    tokens: AttributeTokens, sums: np.ndarray, degree: np.ndarray, denominator: np.ndarray
) -> np.ndarray:
    """Return each item's expected bias given its tokens. `sums` are of its ratings' deviations."""
    weights = degree / denominator
    scores = (sums - degree * sums.dot(1 / denominator) / weights.sum()) / denominator
    noise = np.square(scores).sum() / weights.sum()
    item = np.arange(len(degree)).repeat(np.diff(tokens.indptr))
    token_sums, counts, squared_counts, squares = (
        np.bincount(tokens.token, values[item], len(tokens.column))
        for values in (scores, weights, weights**2, scores**2)
    )
    # Shrunk toward its expectation, since a token may have as few as two items.
    nulls = (squares * counts + noise * counts) / (counts + 1)
    signals = counts**2 - squared_counts
    ratios = _estimate_variance_ratios(
        tokens.column, token_sums**2 - squares, nulls, signals, counts, noise
    )[tokens.column]
    effects = token_sums * ratios / (counts * ratios + 1)
    prior = np.bincount(item, effects[tokens.token], len(degree))
    if not prior.any():
        return prior
    # Correlated attributes count one effect several times.
    return prior * np.clip((scores * prior).sum() / (weights * prior**2).sum(), 0, 1)


def _estimate_user_variances(
    dataset: Dataset, tokens: AttributeTokens, residuals: np.ndarray
) -> np.ndarray:
    """Return each attribute's variance ratio. The `residuals` of each user sum to zero."""
    rows, degree = dataset.interactions, dataset.by_user.degree
    entry_count = (np.diff(tokens.indptr) * dataset.by_item.degree).sum()
    is_sampled = rows.user % (entry_count // MAX_ESTIMATION_ENTRIES + 1) == 0
    graph = Adjacency(tokens.indptr, tokens.token, tokens.token)
    user, token, counts, sums = _sum_cells(
        graph, rows.user[is_sampled], rows.item[is_sampled], residuals[is_sampled]
    )
    noise = np.square(residuals).mean()
    variance = np.bincount(rows.user, residuals**2, len(degree)) / (degree - 1).clip(1)
    remainder = 1 - counts / degree[user]  # sampling without replacement
    excess = sums**2 - counts * remainder * variance[user]
    nulls = counts * remainder * np.maximum(variance[user], noise)
    signals = counts * (counts - 1) * remainder**2
    columns = tokens.column[token]
    ratios = _estimate_variance_ratios(columns, excess, nulls, signals, counts, noise)
    return np.pad(ratios, (0, tokens.column.max() + 1 - len(ratios)))


def _estimate_variance_ratios(
    columns: np.ndarray,
    excess: np.ndarray,
    nulls: np.ndarray,
    signals: np.ndarray,
    counts: np.ndarray,
    noise: float,
) -> np.ndarray:
    """Return, for each attribute, the variance of its groups' effects over that of the noise.

    Args:
        columns: Each group's attribute.
        excess: Each group's squared sum, minus its expectation without an effect.
        nulls: The variance of that sum without an effect.
        signals: The expected `excess` for effects of variance 1.
    """
    weights = signals / (counts * (1 + counts / TYPICAL_PENALTY)).clip(1e-9) ** 2
    total, signal, variance = (
        np.bincount(columns, values)
        for values in (weights * excess, weights * signals, 2 * (weights * nulls) ** 2)
    )
    is_significant = (total > MIN_Z_SCORE * np.sqrt(variance)) & (signal * noise > 0)
    return np.divide(total, signal * noise, np.zeros(len(total)), where=is_significant)


def _select_strongest_tokens(tokens: AttributeTokens, ratios: np.ndarray) -> CSRMatrix:
    """Return the graph from items to tokens, weighted by their variance ratios."""
    item_count = len(tokens.indptr) - 1
    item = np.arange(item_count, dtype=np.int32).repeat(np.diff(tokens.indptr))
    order = np.lexsort((-ratios[tokens.token], item))
    token = tokens.token[order]
    keep = (np.arange(len(item)) - tokens.indptr[item] < MAX_TOKENS_PER_ITEM) & (ratios[token] > 0)
    weights = TYPICAL_PENALTY * ratios[token[keep]]
    return CSRMatrix.from_edges(item[keep], token[keep], weights, item_count).sort_neighbors()


def _sum_cells(
    graph: Adjacency | CSRMatrix, users: np.ndarray, items: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return each sorted (user, token) pair of the rows, its row count and its sum of `values`."""
    indptr, edges = select_ranges(graph.indptr, items)
    repeats = np.diff(indptr)
    keys = users.astype(np.int64).repeat(repeats) << 32 | graph.neighbor[edges]
    keys, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.bincount(index, values.repeat(repeats), len(keys))
    return keys >> 32, keys.astype(np.int32), counts, sums
