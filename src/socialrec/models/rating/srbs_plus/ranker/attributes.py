"""How well an item's attributes match a profile's history."""

import numpy as np

from socialrec.core.dataset import Dataset
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import State
from socialrec.core.sparse import group_by_key, select_ranges
from socialrec.features.attributes import get_attribute_tokens
from socialrec.features.recency import Recency

FEATURE_COUNT = 5
MAX_CORRELATION_ROWS = 1_000_000
CORRELATION_RANGE = 1e-4, 0.5
SEED_TOKEN_COUNT, SEEDS_PER_TOKEN, NEW_SEEDS_PER_TOKEN, SEED_WEIGHT = 4, 32, 4, 0.5
TOKEN_SHRINKAGE = 20


def compute_attribute_tables(dataset: Dataset, recency: Recency) -> State:
    tokens, trend = get_attribute_tokens(dataset), recency.trend
    token_count, popularity = len(tokens.column), dataset.by_item.degree
    item = np.arange(dataset.item_count, dtype=np.int32).repeat(np.diff(tokens.indptr))
    share = (np.bincount(tokens.token, popularity[item], token_count) + 1) / (popularity.sum() + 2)

    # An item without rows takes its expected popularity from the items that share its tokens.
    is_taken, log_trend = popularity[item] > 0, np.log1p(trend)
    residual = is_taken * (log_trend[item] - log_trend[popularity > 0].mean())
    token_size = np.bincount(tokens.token, is_taken, token_count) + TOKEN_SHRINKAGE
    token_level = np.bincount(tokens.token, residual, token_count) / token_size
    level = np.bincount(item, token_level[tokens.token], dataset.item_count)

    by_trend = np.flatnonzero(item < dataset.listed_item_count)
    by_trend = by_trend[np.argsort(-trend[item[by_trend]], kind="stable")]
    indptr, order = group_by_key(tokens.token[by_trend], token_count)
    return {
        "token_share": share.astype(np.float32),
        "prior_size": _estimate_prior_sizes(dataset, share)[tokens.column].astype(np.float32),
        "level": level.astype(np.float32),
        "token_indptr": indptr,
        "token_items": np.append(item[by_trend][order], np.int32(0)),
    }


def _estimate_prior_sizes(dataset: Dataset, share: np.ndarray) -> np.ndarray:
    """Return, for each attribute, how many rows the tokens' overall shares count as in a history.

    It is the method-of-moments estimate for a beta-binomial model. For an attribute that users are
    indifferent to it is very large, so that the attribute has no effect.
    """
    tokens, degree = get_attribute_tokens(dataset), dataset.by_user.degree
    rows = dataset.interactions
    is_sampled = (degree > 1) & (
        np.arange(len(degree)) % (len(rows) // MAX_CORRELATION_ROWS + 1) == 0
    )
    rows = rows[is_sampled[rows.user]]
    indptr, edges = select_ranges(tokens.indptr, rows.item)
    keys = rows.user.astype(np.int64).repeat(np.diff(indptr)) * len(share) + tokens.token[edges]
    keys, counts = np.unique(keys, return_counts=True)
    user, token = np.divmod(keys, max(len(share), 1))
    column_count = len(dataset.item_attributes)
    pairs = np.bincount(
        tokens.column[token], counts * (counts - 1) / (degree[user] - 1), column_count
    )
    expected = np.bincount(tokens.column, share**2, column_count)
    variance = np.bincount(tokens.column, share * (1 - share), column_count)
    correlation = (pairs / max(len(rows), 1) - expected) / variance.clip(1e-9)
    return 1 / correlation.clip(*CORRELATION_RANGE) - 1


class TokenCounts:
    """The weighted counts of tokens in the histories of some profiles."""

    def __init__(
        self, dataset: Dataset, tables: State, profiles: UserProfiles, history_weights: np.ndarray
    ) -> None:
        self.tokens, self.tables = get_attribute_tokens(dataset), tables
        self.token_count, profile_count = max(len(self.tokens.column), 1), len(profiles.user)
        profile = np.arange(profile_count).repeat(np.diff(profiles.history_indptr))
        rows, token = self._list_tokens(profiles.history.item)
        self.keys, index = np.unique(profile[rows] * self.token_count + token, return_inverse=True)
        weights = history_weights[:, [0, -1]].T  # a low rating subtracts
        self.counts = [np.bincount(index, w[rows], len(self.keys) + 1).clip(0) for w in weights]
        self.totals = [np.bincount(profile, w.clip(0), profile_count) for w in weights]

    def find_seeds(self, trend: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the most trending and the newest items of each profile's top tokens, weighted."""
        tables, (profile, token) = self.tables, np.divmod(self.keys, self.token_count)
        interest = self.counts[0][:-1] / (self.totals[0][profile] + tables["prior_size"][token])
        order = np.lexsort((-interest, profile))
        rank = np.arange(len(order)) - np.searchsorted(profile, profile)
        top, rank = order[rank < SEED_TOKEN_COUNT], rank[rank < SEED_TOKEN_COUNT]
        start, stop = (tables["token_indptr"][token[top] + n, None] for n in range(2))
        offsets = np.arange(-NEW_SEEDS_PER_TOKEN, SEEDS_PER_TOKEN - NEW_SEEDS_PER_TOKEN)
        positions = np.where(offsets < 0, stop, start) + offsets
        is_valid = (positions >= start) & (positions < stop)
        found = tables["token_items"][np.where(is_valid, positions, -1)]
        relative_trend = (trend[found] + 1) / (trend[tables["token_items"][start]] + 1)
        shape = len(self.totals[0]), SEED_TOKEN_COUNT, SEEDS_PER_TOKEN
        items, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        items[profile[top], rank] = found
        weights[profile[top], rank] = SEED_WEIGHT * interest[top, None] * np.sqrt(relative_trend)
        flat_shape = len(items), SEED_TOKEN_COUNT * SEEDS_PER_TOKEN
        return items.reshape(flat_shape), weights.reshape(flat_shape)

    def fill_features(self, items: np.ndarray, out: np.ndarray) -> None:
        """Write the tokens' log lift and share for both weightings, and the item's level."""
        pairs, token = self._list_tokens(items.ravel())
        profile = pairs // items.shape[1]
        keys = profile * self.token_count + token
        index = np.searchsorted(self.keys, keys)
        index[np.append(self.keys, -1)[index] != keys] = len(self.keys)
        share, prior_size = self.tables["token_share"][token], self.tables["prior_size"][token]
        for n, (counts, totals) in enumerate(zip(self.counts, self.totals, strict=True)):
            posterior = (counts[index] + prior_size * share) / (totals[profile] + prior_size)
            for offset, values in enumerate((np.log(posterior / share), posterior - share)):
                out[2 * n + offset] = np.bincount(pairs, values, items.size).reshape(items.shape)
        out[-1] = self.tables["level"][items]

    def _list_tokens(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each token of `items`, after its item's position there."""
        indptr, edges = select_ranges(self.tokens.indptr, items)
        return np.arange(len(items)).repeat(np.diff(indptr)), self.tokens.token[edges]
