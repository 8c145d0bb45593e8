"""The heuristic score and the features of each candidate followee."""

import numpy as np

from socialrec.core.dataset import UNKNOWN
from socialrec.recommend import follow_graph as columns
from socialrec.recommend.follow_graph import Shortlists

FOLLOWS_BACK_WEIGHT = 4.0
POPULARITY_WEIGHT = 0.02
ADAMIC_ADAR_SCALE, SIMILARITY_SCALE, ALLOCATION_SCALE = 4, 10, 50
"""Each brings typical sums above 1, where `log1p` is logarithmic."""
INVERSE_COUNT_SCALE = 3
"""Inverse counts separate 0 from 1 and 2 more sharply than logarithms do."""
DIRECTIONS = np.array([[1, 1], [1, 0], [0, 1]], np.float32)
"""Whether each relation has an outgoing link, and an incoming one."""
TWO_STEP_DIRECTIONS = np.kron(DIRECTIONS, DIRECTIONS)


def compute_heuristic_scores(lists: Shortlists) -> np.ndarray:
    """Score by following back, Adamic-Adar, shared likes and followers. Padding gets -inf."""
    scores = (
        FOLLOWS_BACK_WEIGHT * lists.sums[..., columns.FOLLOWS_BACK]
        + np.log1p(ADAMIC_ADAR_SCALE * lists.sums[..., columns.ADAMIC_ADAR])
        + _compute_cosines(lists)[..., columns.SHARED_ITEMS]
        + POPULARITY_WEIGHT * np.log1p(lists.candidate_statistics[..., columns.FOLLOWER_COUNT])
    )
    return np.where(lists.candidates == UNKNOWN, -np.inf, scores)


def compute_features(lists: Shortlists) -> np.ndarray:
    """Return an array of users x candidates x features. A saved scorer depends on their order."""
    sums, other = lists.sums, _describe_users(lists.candidate_statistics)
    own = np.broadcast_to(_describe_users(lists.user_statistics)[:, None], other.shape)
    allocation = sums[..., columns.TWO_STEP_ALLOCATION : columns.TWO_STEP_STRENGTH]
    paths = [
        sums[..., : columns.OVERLAP_COUNT],
        sums[..., columns.TWO_STEP_COUNT : columns.TWO_STEP_ALLOCATION],
        ADAMIC_ADAR_SCALE * sums[..., columns.ADAMIC_ADAR, None],
        ALLOCATION_SCALE * sums[..., columns.ITEM_ALLOCATION, None],
        ALLOCATION_SCALE * allocation @ TWO_STEP_DIRECTIONS,
        SIMILARITY_SCALE * sums[..., columns.TWO_STEP_STRENGTH :],
        SIMILARITY_SCALE * _compute_cosines(lists),
    ]
    follows_back = sums[..., columns.FOLLOWS_BACK, None]
    own_time = lists.user_statistics[:, None, columns.OUTGOING_TIME, None]
    time_gaps = abs(own_time - lists.candidate_statistics[..., columns.OUTGOING_TIME :])
    log_paths = np.log1p(np.concatenate(paths, axis=-1))
    return np.concatenate(
        [follows_back, log_paths, own, other, follows_back * own, follows_back * other, time_gaps],
        axis=-1,
    )


def _compute_cosines(lists: Shortlists) -> np.ndarray:
    """Return those of the followees, of the followers and of the likes."""
    overlaps = slice(columns.OVERLAP_COUNT)
    own, other = lists.user_statistics[:, None, overlaps], lists.candidate_statistics[..., overlaps]
    return lists.sums[..., overlaps] / np.sqrt((1 + own) * (1 + other))


def _describe_users(statistics: np.ndarray) -> np.ndarray:
    """Return functions of the counts, the reciprocated shares of both degrees, and the times."""
    counts, times = np.split(statistics, [columns.OUTGOING_TIME], axis=-1)
    degrees, mutual = counts[..., : columns.LIKE_COUNT], counts[..., columns.MUTUAL_COUNT, None]
    reciprocity = (mutual + 0.5) / (degrees + 1)
    inverse_counts = INVERSE_COUNT_SCALE / (1 + counts)
    log_counts = np.log1p(counts), np.log1p(degrees - mutual)
    return np.concatenate([*log_counts, inverse_counts, reciprocity, times], axis=-1)
