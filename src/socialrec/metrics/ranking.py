"""Ranking metrics with binary relevance. docs/protocol.md has the definitions.

They use a list's ranks and never its scores. Ties are therefore broken when the list is made,
without the held-out rows, and cannot favor a relevant item.
"""

from typing import Protocol

import numpy as np

NOT_LISTED = 0
"""The rank of an item that is not in the user's list."""


class RankedLists(Protocol):
    """One row for each listed item. Ranks start at 1."""

    @property
    def user(self) -> np.ndarray: ...
    @property
    def rank(self) -> np.ndarray: ...
    @property
    def item(self) -> np.ndarray: ...


def encode_pairs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return users.astype(np.int64) << 32 | items.astype(np.int64)


def find_ranks(lists: RankedLists, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return the rank of each (user, item) pair in `lists`, or `NOT_LISTED`."""
    if len(lists.user) == 0:
        return np.full(len(users), NOT_LISTED)
    listed_keys, keys = encode_pairs(lists.user, lists.item), encode_pairs(users, items)
    order = listed_keys.argsort()
    rows = order[np.searchsorted(listed_keys[order], keys).clip(max=len(order) - 1)]
    return np.where(listed_keys[rows] == keys, lists.rank[rows], NOT_LISTED)


def compute_user_metrics(users: np.ndarray, ranks: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """Compute `recall`, `precision`, `ndcg` and `mrr` at `k` for each of `np.unique(users)`.

    Args:
        users: The user of each relevant pair. No pair may occur twice.
        ranks: Of those pairs, from `find_ranks`.
    """
    _, groups, relevant_counts = np.unique(users, return_inverse=True, return_counts=True)
    user_count = len(relevant_counts)
    is_hit = (ranks != NOT_LISTED) & (ranks <= k)
    groups, ranks = groups[is_hit], ranks[is_hit].astype(np.int64)
    discounts = 1 / np.log2(np.arange(k) + 2)
    hit_counts = np.bincount(groups, minlength=user_count)
    ideal_dcg = discounts.cumsum()[np.minimum(relevant_counts, k) - 1]
    reciprocal_ranks = np.zeros(user_count)
    np.maximum.at(reciprocal_ranks, groups, 1 / ranks)
    return {
        "recall": hit_counts / relevant_counts,
        "precision": hit_counts / k,
        "ndcg": np.bincount(groups, discounts[ranks - 1], user_count) / ideal_dcg,
        "mrr": reciprocal_ranks,
    }


def compute_mean_metrics(users: np.ndarray, ranks: np.ndarray, k: int) -> dict[str, float]:
    """Average `compute_user_metrics` over the users. Without any, each mean is 0."""
    metrics = compute_user_metrics(users, ranks, k)
    return {name: float(values.sum() / max(len(values), 1)) for name, values in metrics.items()}


def compute_coverage(lists: RankedLists, users: np.ndarray, k: int, catalog_size: int) -> float:
    """Return the fraction of the catalog that is in the top `k` of at least one of `users`."""
    is_counted = (lists.rank <= k) & np.isin(lists.user, users)
    return len(np.unique(lists.item[is_counted])) / catalog_size
