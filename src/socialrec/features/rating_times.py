"""Features of a pair from the times of other ratings. The pair's own time is never known.

A rating's age is the share of the ratings that are later, so neither the unit nor the origin of the
times matters, and a wrong date moves no other rating. A rating without a time counts as oldest.
"""

import numpy as np

from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.protocols import State
from socialrec.core.sparse import group_by_key

RECENCY_HALF_LIVES = 8, 50
"""In later ratings of the same node."""
PERIOD_COUNT = 16
"""Equal ranges of age. A rating also counts toward the periods near its own."""
PERIOD_AGES = (np.arange(PERIOD_COUNT, dtype=np.float32) + 0.5) / PERIOD_COUNT
PERIOD_KERNEL = 1 / (1 + np.square(PERIOD_COUNT * (PERIOD_AGES[:, None] - PERIOD_AGES)))
PRIOR_COUNT = 5
MIN_AGE = 0.002
TIME_FEATURE_COUNT = 2 * (3 + len(RECENCY_HALF_LIVES)) + 5


def has_times(rows: Interactions) -> bool:
    """Return whether at least two of the times differ."""
    if rows.time is None or len(rows) == 0:
        return False
    return bool(np.fmin.reduce(rows.time) < np.fmax.reduce(rows.time))


def is_later(rows: Interactions, earlier: Interactions) -> bool:
    """Return whether most of `rows` follow all of `earlier`, as in a temporal split."""
    if rows.time is None or earlier.time is None:
        return False
    return bool((rows.time > np.fmax.reduce(earlier.time)).mean() > 0.5)


def compute_ages(rows: Interactions) -> np.ndarray:
    assert rows.time is not None
    times = np.where(np.isnan(rows.time), -np.inf, rows.time)
    _, index, counts = np.unique(times, return_inverse=True, return_counts=True)
    return (1 - counts.cumsum() / len(rows))[index]


def compute_time_tables(dataset: Dataset, residuals: np.ndarray, *, is_future: bool) -> State:
    """With `is_future`, the pairs will be rated after all of the dataset's rows."""
    rows = dataset.interactions
    if not has_times(rows):
        return {}
    tables, ages = {"time.is_future": np.array([is_future], np.float32)}, compute_ages(rows)
    order = ages.argsort()
    ages, residuals = ages[order], residuals[order]
    for side, node, node_count in (
        ("user", rows.user[order], dataset.user_count),
        ("item", rows.item[order], dataset.item_count),
    ):
        tables[f"time.{side}"] = _compute_node_features(node, node_count, ages, residuals)
        tables[f"time.{side}_periods"] = _sum_periods(node, node_count, ages, residuals)
    return tables


def extract_time_features(tables: State, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """A pair was probably rated in a period in which both its user and its item were active."""
    user_counts, user_sums = _smooth_periods(tables["time.user_periods"][users])
    item_counts, item_sums = _smooth_periods(tables["time.item_periods"][items])
    joint = (user_counts + MIN_AGE) * (item_counts + MIN_AGE)
    total = joint.sum(1)
    overlap = total / ((user_counts + MIN_AGE).sum(1) * (item_counts + MIN_AGE).sum(1))
    expectations = (
        (joint * values).sum(1) / total
        for values in (
            PERIOD_AGES,
            user_sums / (user_counts + PRIOR_COUNT),
            item_sums / (item_counts + PRIOR_COUNT),
        )
    )
    nodes = tables["time.user"][users], tables["time.item"][items]
    is_future = tables["time.is_future"].repeat(len(users))
    return np.column_stack([*nodes, *expectations, np.log(overlap), is_future])


def _compute_node_features(
    node: np.ndarray, node_count: int, ages: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return the ages' mean, deviation and log minimum, and the recency-weighted residuals.

    The rows are sorted by age.
    """
    indptr, order = group_by_key(node, node_count)
    node, ages, residuals, degree = node[order], ages[order], residuals[order], np.diff(indptr)

    def sum_by_node(values: np.ndarray) -> np.ndarray:
        return np.bincount(node, values, node_count)

    mean = sum_by_node(ages) / degree.clip(1)
    deviation = np.sqrt(sum_by_node((ages - mean[node]) ** 2) / degree.clip(1))
    minimum = np.append(ages, 0)[indptr[:-1]] * (degree > 0)
    starts_tie = (np.diff(node, prepend=-1) != 0) | (np.diff(ages, prepend=-1) != 0)
    later_counts = np.maximum.accumulate(np.arange(len(node)) * starts_tie) - indptr[node]
    recent = (
        sum_by_node(weights * residuals) / (sum_by_node(weights) + PRIOR_COUNT)
        for weights in (np.exp2(-later_counts / half_life) for half_life in RECENCY_HALF_LIVES)
    )
    return np.stack([mean, deviation, np.log(minimum + MIN_AGE), *recent], 1, dtype=np.float32)


def _sum_periods(
    node: np.ndarray, node_count: int, ages: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return nodes x (the number of ratings, the sum of their residuals) x periods."""
    cells = node * np.int64(PERIOD_COUNT) + (ages * PERIOD_COUNT).astype(np.int8)
    sums = np.empty((node_count, 2, PERIOD_COUNT), np.float32)
    for index, values in enumerate((None, residuals)):
        sums[:, index] = np.bincount(cells, values, sums.size // 2).reshape(node_count, -1)
    return sums


def _smooth_periods(sums: np.ndarray) -> np.ndarray:
    return np.einsum("nkp,pq->knq", sums, PERIOD_KERNEL)
