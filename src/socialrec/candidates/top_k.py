"""Top-k selection, for a batch of users at a time and never on a whole users x items matrix."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from socialrec.core.protocols import Array

MAX_SCORES_PER_BATCH = {"cpu": 1 << 19, "cuda": 1 << 23}
MAX_SORTED_WIDTH = 256
"""Up to this many scores, sorting a row is quicker than partitioning it."""


class Recommendations(NamedTuple):
    """One row for each recommended item, ordered by user and then by rank."""

    user: np.ndarray
    rank: np.ndarray
    item: np.ndarray
    score: np.ndarray

    @classmethod
    def from_scores(cls, users: np.ndarray, items: np.ndarray, scores: Array, n: int) -> Self:
        """Select the top `n` of each row of `scores`. A score of -inf excludes its item."""
        top_scores, columns = find_top_k(scores, n)
        row, rank = np.nonzero(top_scores > -np.inf)
        columns = columns[row, rank]
        item = items[columns] if items.ndim == 1 else items[row, columns]
        return cls(users[row], rank + 1, item, top_scores[row, rank])

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        empty = (*[np.empty(0, np.int64)] * 3, np.empty(0))
        return cls(*map(np.concatenate, zip(empty, *batches, strict=True)))


def find_top_k(scores: Array, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's highest scores and their columns. A tensor is reduced on its device."""
    k = min(k, scores.shape[1])
    if not isinstance(scores, np.ndarray):
        values, columns = scores.topk(k)
        return values.cpu().numpy(), columns.cpu().numpy()
    # Ties go to the lower column, so a shorter list is a prefix of a longer one.
    rows = np.arange(len(scores))[:, None]
    if scores.shape[1] <= MAX_SORTED_WIDTH:
        columns = (-scores).argsort(1, kind="stable")[:, :k]
        return scores[rows, columns], columns
    cutoff = np.partition(scores, -k, axis=1)[:, [-k]] if k else np.inf
    is_above, is_tied = scores > cutoff, scores == cutoff
    is_tied &= is_tied.cumsum(1, np.int32) <= k - is_above.sum(1, keepdims=True)
    columns = np.nonzero(is_above | is_tied)[1].reshape(len(scores), k)
    columns = columns[rows, np.argsort(-scores[rows, columns], axis=1, kind="stable")]
    return scores[rows, columns], columns


def iterate_user_batches(
    users: np.ndarray, scores_per_user: int, device_type: str = "cpu"
) -> Iterator[np.ndarray]:
    batch_size = max(MAX_SCORES_PER_BATCH[device_type] // max(scores_per_user, 1), 1)
    for start in range(0, len(users), batch_size):
        yield users[start : start + batch_size]
