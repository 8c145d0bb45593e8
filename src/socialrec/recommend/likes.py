"""The interactions that are not dislikes, as a bipartite graph."""

from typing import NamedTuple

import numpy as np

from socialrec.core.dataset import Dataset, Interactions, cache_feature
from socialrec.core.sparse import group_by_key

LIKE_GRAPH_KEY = "like_graph"


class LikeGraph(NamedTuple):
    """Each node's neighbors are shuffled, so that a prefix of them is a uniform sample."""

    user_indptr: np.ndarray
    item: np.ndarray
    item_indptr: np.ndarray
    user: np.ndarray


def find_likes(dataset: Dataset, rows: Interactions) -> np.ndarray:
    """Return a mask of `rows`. A dislike lies below both the scale's midpoint and its mean."""
    if rows.rating is None or not dataset.has_ratings:
        return np.ones(len(rows), bool)
    scale = dataset.scale
    threshold = min((scale.minimum + scale.maximum) / 2, scale.mean)
    return ~(rows.rating < threshold)  # NaN marks an unrated row, which is a like


@cache_feature(LIKE_GRAPH_KEY, LikeGraph)
def get_like_graph(dataset: Dataset) -> LikeGraph:
    rows = dataset.interactions
    likes = np.random.default_rng(0).permutation(np.flatnonzero(find_likes(dataset, rows)))
    user, item = rows.user[likes].astype(np.int32), rows.item[likes].astype(np.int32)
    user_indptr, by_user = group_by_key(user, dataset.user_count)
    item_indptr, by_item = group_by_key(item, dataset.item_count)
    item, user = item[by_user].astype(np.uint32), user[by_item].astype(np.uint32)
    return LikeGraph(user_indptr, item, item_indptr, user)
