"""Whom to follow: candidates from a user's neighborhood, ordered by a learned scorer."""

from collections.abc import Iterator

import numpy as np

from socialrec.candidates.top_k import Recommendations
from socialrec.core.dataset import Dataset, Links, cache_feature
from socialrec.core.query import Query
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.follow_graph import (
    MUTUAL_COUNT,
    find_reverse_links,
    retrieve_shortlists,
)
from socialrec.recommend.followee_features import compute_features, compute_heuristic_scores
from socialrec.recommend.followee_scorer import Examples, FolloweeScorer, train_scorer
from socialrec.recommend.likes import LIKE_GRAPH_KEY, get_like_graph

FOLD_COUNT = 20
MAX_TRAINING_LISTS = 5000
MIN_DIRECTED_SHARE = 0.1
"""A graph with a lower share of one-way links is partly treated as undirected."""


def recommend_followees(fitted: FittedModel, query: Query) -> Recommendations:
    """Return the top `query.n` users to follow, whom the `item` column holds.

    `query.candidates` and the `item` column of `query.exclusions` are user indices too. A user
    without links and likes gets the most followed.
    """
    scorer, batches = get_followee_scorer(fitted.dataset), []
    for lists in retrieve_shortlists(fitted.dataset, query):
        scores = compute_heuristic_scores(lists)
        if scorer.is_trained:
            has_data = lists.user_statistics[:, :MUTUAL_COUNT].any(axis=1, keepdims=True)
            scores += has_data * scorer.compute_corrections(compute_features(lists))
        batches.append(Recommendations.from_scores(lists.users, lists.candidates, scores, query.n))
    return Recommendations.concatenate(batches)


@cache_feature("followee_scorer", FolloweeScorer)
def get_followee_scorer(dataset: Dataset) -> FolloweeScorer:
    """Train on the dataset's own links. The result holds no user's data, so it outlives updates."""
    return train_scorer(list(_generate_examples(dataset)))


def _generate_examples(dataset: Dataset) -> Iterator[Examples]:
    """Hide one fold of the links at a time, and yield the shortlists that hold a hidden link."""
    links, rng = dataset.links, np.random.default_rng(0)
    folds, remaining_count = _assign_folds(links, rng), MAX_TRAINING_LISTS
    for fold in np.unique(folds):
        hidden = links[folds == fold]
        users = np.sort(rng.permutation(np.unique(hidden.truster))[:remaining_count])
        keys = np.sort(hidden.truster.astype(np.int64) << 32 | hidden.trustee)
        hidden_counts = np.bincount(hidden.truster)
        features = {LIKE_GRAPH_KEY: get_like_graph(dataset), "by_user": dataset.by_user}
        visible = dataset.replace(links=links[folds != fold], precomputed_features=features)
        for lists in retrieve_shortlists(visible, Query(users)):
            pairs = lists.users[:, None].astype(np.int64) << 32 | lists.candidates
            is_hidden = keys.searchsorted(pairs) < keys.searchsorted(pairs, "right")
            rows = is_hidden.any(axis=1)
            lists = lists.select_rows(rows)
            target = is_hidden[rows] / hidden_counts[lists.users, None]
            yield Examples(
                compute_features(lists), compute_heuristic_scores(lists), target.astype(np.float32)
            )
        remaining_count -= len(users)
        if remaining_count == 0:
            return


def _assign_folds(links: Links, rng: np.random.Generator) -> np.ndarray:
    """Return each link's fold. In an undirected graph, both directions of a link share one.

    Otherwise every hidden link would follow back, and no real suggestion can. The share of such
    pairs rises to 1 as the share of one-way links falls from `MIN_DIRECTED_SHARE` to 0.
    """
    folds, reverse = rng.permutation(len(links)) % FOLD_COUNT, find_reverse_links(links)
    one_way_share = np.count_nonzero(reverse < 0) / max(len(links), 1)
    is_paired = reverse > np.arange(len(links))
    is_paired &= rng.uniform(0, MIN_DIRECTED_SHARE, len(links)) >= one_way_share
    folds[is_paired] = folds[reverse[is_paired]]
    return folds
