"""The features of a (user, item) pair that sr-bs-plus predicts its rating from."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from socialrec.core.dataset import Dataset
from socialrec.core.kernels import compile_kernel, run_in_parallel
from socialrec.core.protocols import State
from socialrec.core.sparse import Adjacency, CSRMatrix
from socialrec.features.biases import fit_biases
from socialrec.features.graph_convolution import (
    GRAPH_FEATURE_COUNT,
    Embeddings,
    compute_graph_tables,
    extract_graph_features,
)
from socialrec.features.item_similarity import TASTE_RANK, ItemSimilarityFeatures
from socialrec.features.neighbor_ratings import AGGREGATE_COUNT, NeighborRatings
from socialrec.features.node_statistics import PEER_FEATURE_COUNT, NodeStatistics
from socialrec.features.rating_attributes import (
    ATTRIBUTE_FEATURE_COUNT,
    ITEM_BIAS_KEY,
    compute_attribute_tables,
    extract_attribute_features,
)
from socialrec.features.rating_times import (
    TIME_FEATURE_COUNT,
    compute_time_tables,
    extract_time_features,
)
from socialrec.features.social_graphs import SOCIAL_RELATIONS, SocialGraphs
from socialrec.features.tables import export_matrix, import_matrix

LEADING_RANK = 8
"""The singular vectors of a taste vector that are summed separately."""
TASTE_SHRINKAGE = 20
BLOCK_BOUNDS = np.cumsum([0, 1, 1, 2, 2, *[LEADING_RANK, TASTE_RANK - LEADING_RANK] * 2])
"""A pair gets one dot product for each block of its two factor rows: four slopes, four tastes."""
SIMILAR_ITEM = "similar item"
CHUNK_SIZE = 4096
"""In pairs."""
OPTIONAL_GROUPS = {
    "graph": extract_graph_features,
    "attributes": extract_attribute_features,
    "time": extract_time_features,
}
"""Their features are zero if the tables lack `<group>.user`."""


class SharedInputs(NamedTuple):
    """What the folds of a dataset have in common with the whole."""

    social_graphs: SocialGraphs
    embeddings: Embeddings
    penalties: tuple[float, float]
    """Of the user biases and of the item biases."""
    is_future: bool = False
    """Whether the pairs will be rated after all of the dataset's rows."""
    uses_attributes: bool = True
    """They also shift the items' biases, so masking their own columns would not remove them."""


class FeatureTerms(NamedTuple):
    """Features that are sums over interactions. `values` has one row for each of `rows`."""

    kind: str
    columns: slice
    rows: np.ndarray
    values: np.ndarray


def get_feature_columns(level_count: int) -> dict[str, slice]:
    """Return the columns of each group of features. Saved heads depend on this order."""
    shared = {"counts": 2, "bias": 1, "histogram": level_count, "peers": PEER_FEATURE_COUNT}
    widths = {f"user {name}": width for name, width in shared.items()} | {"user neighbors": 4}
    widths |= {f"item {name}": width for name, width in shared.items()} | {"item neighbors": 1}
    widths |= {"slopes": 4, "taste": 4}
    widths |= dict.fromkeys([*SOCIAL_RELATIONS, SIMILAR_ITEM], AGGREGATE_COUNT)
    widths |= {"graph": GRAPH_FEATURE_COUNT, "attributes": ATTRIBUTE_FEATURE_COUNT}
    widths |= {"time": TIME_FEATURE_COUNT}
    ends = np.cumsum(list(widths.values())).tolist()
    return {name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)}


def count_features(level_count: int) -> int:
    return max(columns.stop for columns in get_feature_columns(level_count).values())


class RatingFeatureExtractor:
    """Assembles the features of pairs from `tables`, which `from_dataset` computes."""

    def __init__(self, dataset: Dataset, similarity: ItemSimilarityFeatures, tables: State) -> None:
        self.dataset, self.tables, self.residuals = dataset, tables, tables["residuals"]
        self.columns = get_feature_columns(len(dataset.scale.levels))
        self.feature_count = count_features(len(dataset.scale.levels))
        self.statistics = tables["user_statistics"], tables["item_statistics"]
        self.factors = tables["user_factors"], tables["item_factors"]
        self.user_taste = self.factors[0][:, -TASTE_RANK:]
        self.item_taste = self.factors[1][:, -2 * TASTE_RANK : -TASTE_RANK]
        values = self.residuals, dataset.normalized_ratings
        self.neighbor_ratings = {
            relation: NeighborRatings(import_matrix(relation, tables), dataset.by_item, *values)
            for relation in SOCIAL_RELATIONS
        } | {SIMILAR_ITEM: NeighborRatings(similarity.neighbors, dataset.by_user, *values)}

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, similarity: ItemSimilarityFeatures, inputs: SharedInputs
    ) -> Self:
        social_graphs, embeddings, penalties, is_future, uses_attributes = inputs
        rows, biases = dataset.interactions, fit_biases(dataset, *penalties)
        tables = compute_attribute_tables(dataset, biases, penalties[1]) if uses_attributes else {}
        biases = biases._replace(item=tables.pop(ITEM_BIAS_KEY, biases.item))
        residuals = dataset.normalized_ratings - biases.score_pairs(rows.user, rows.item)
        user = NodeStatistics(dataset, rows.user, biases.user, penalties[0], residuals)
        item = NodeStatistics(dataset, rows.item, biases.item, penalties[1], residuals)
        user_slopes, item_slopes = user.fit_slopes(item), item.fit_slopes(user)

        link_features = []
        for graph in (social_graphs["friend"], social_graphs["follower"]):
            link_features += [np.log1p(np.diff(graph.indptr)), _average_neighbors(graph, user.bias)]
        similar_bias = _average_neighbors(similarity.neighbors, item.bias)
        tables |= {
            "residuals": residuals,
            "user_statistics": _stack_columns(
                *user.compute_features(item, user_slopes), *link_features
            ),
            "item_statistics": _stack_columns(
                *item.compute_features(user, item_slopes), similar_bias
            ),
        }

        tables |= compute_graph_tables(dataset, embeddings)
        if rows.time is not None:
            # Leave-one-out: the bias of an item with few ratings absorbs much of each.
            denominator = item.degree[rows.item] + penalties[1]
            held_out = residuals * denominator / (denominator - 1)
            tables |= compute_time_tables(dataset, held_out, is_future=is_future)

        def sum_peer_tastes(
            side: NodeStatistics, graph: Adjacency, taste: np.ndarray
        ) -> np.ndarray:
            weights = residuals / (side.degree + TASTE_SHRINKAGE)[side.node]
            return CSRMatrix.from_adjacency(graph, weights) @ taste

        user_taste, item_taste = similarity.compute_tastes(dataset)
        user_factors, item_factors = zip(
            (user_slopes.on_bias, item.bias),
            (user.bias, item_slopes.on_bias),
            (user_slopes.on_log_degree, item.log_degree),
            (user_slopes.intercept, np.ones(dataset.item_count)),
            (user.log_degree, item_slopes.on_log_degree),
            (np.ones(dataset.user_count), item_slopes.intercept),
            (sum_peer_tastes(user, dataset.by_user, item_taste), item_taste),
            (user_taste, sum_peer_tastes(item, dataset.by_item, user_taste)),
            strict=True,
        )
        tables |= {
            "user_factors": _stack_columns(*user_factors),
            "item_factors": _stack_columns(*item_factors),
        }
        for relation, graph in social_graphs.items():
            tables |= export_matrix(relation, graph)
        return cls(dataset, similarity, tables)

    def extract_features(
        self, users: np.ndarray, items: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        users, items = np.array(users, np.int64), np.array(items, np.int64)
        features = np.empty((len(users), self.feature_count), np.float32) if out is None else out

        def extract_chunk(start: int, stop: int) -> None:
            features[start:stop] = self._extract_chunk(users[start:stop], items[start:stop])

        run_in_parallel(extract_chunk, len(users), CHUNK_SIZE)
        return features

    def _extract_chunk(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        features = np.zeros((len(users), self.feature_count), np.float32)
        _gather_features(*self.statistics, *self.factors, users, items, features)
        for kind, neighbor_ratings in self.neighbor_ratings.items():
            pairs = (items, users) if kind == SIMILAR_ITEM else (users, items)
            neighbor_ratings.aggregate_ratings(*pairs, features[:, self.columns[kind]])
        for group, extract_group in OPTIONAL_GROUPS.items():
            if f"{group}.user" in self.tables:
                features[:, self.columns[group]] = extract_group(self.tables, users, items)
        return features

    def decompose_features(self, user: int, item: int) -> Iterator[FeatureTerms]:
        """Yield the terms of those features of one pair that are sums over interactions."""
        for kind, neighbor_ratings in self.neighbor_ratings.items():
            pair = (item, user) if kind == SIMILAR_ITEM else (user, item)
            yield FeatureTerms(
                kind, self.columns[kind], *neighbor_ratings.decompose_aggregates(*pair)
            )
        dataset, start = self.dataset, self.columns["taste"].start
        for kind, rows, peer, taste, target in (
            ("past rating", dataset.by_user.get_rows(user), "item", self.item_taste, item),
            ("like-minded user", dataset.by_item.get_rows(item), "user", self.user_taste, user),
        ):
            products = taste[getattr(dataset.interactions, peer)[rows]] * taste[target]
            similarity = np.add.reduceat(products, [0, LEADING_RANK], axis=1)
            weights = self.residuals[rows, None] / (len(rows) + TASTE_SHRINKAGE)
            yield FeatureTerms(kind, slice(start, start + 2), rows, similarity * weights)
            start += 2


def _average_neighbors(graph: CSRMatrix, values: np.ndarray) -> np.ndarray:
    total, weight = (graph @ np.column_stack([values, np.ones(len(values))])).T
    return total / (weight + 1)


def _stack_columns(*columns: np.ndarray) -> np.ndarray:
    return np.hstack([column.reshape(len(column), -1) for column in columns], dtype=np.float32)


@compile_kernel(nogil=True, fastmath={"reassoc", "contract"})
def _gather_features(
    user_statistics: np.ndarray,
    item_statistics: np.ndarray,
    user_factors: np.ndarray,
    item_factors: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write both nodes' statistics, and then the dot products of their factors' blocks."""
    user_width, item_width = user_statistics.shape[1], item_statistics.shape[1]
    for pair in range(len(out)):
        user, item = users[pair], items[pair]
        for j in range(user_width):
            out[pair, j] = user_statistics[user, j]
        for j in range(item_width):
            out[pair, user_width + j] = item_statistics[item, j]
        for block in range(len(BLOCK_BOUNDS) - 1):
            product = np.float32(0)
            for j in range(np.uint64(BLOCK_BOUNDS[block]), np.uint64(BLOCK_BOUNDS[block + 1])):
                product += user_factors[user, j] * item_factors[item, j]
            out[pair, user_width + item_width + block] = product
