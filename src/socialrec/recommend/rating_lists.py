"""Lists of a model that only predicts ratings: the shared candidates, by predicted rating."""

from collections.abc import Iterator

import numpy as np

from socialrec.candidates.top_k import iterate_user_batches
from socialrec.candidates.walks import CandidateGenerator
from socialrec.core.dataset import Dataset
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import ItemScorer, Model, ScoredItems
from socialrec.core.query import Query
from socialrec.features.recency import get_recency
from socialrec.recommend.predictions import require_predictor

CANDIDATES_PER_RESULT, MIN_CANDIDATE_COUNT = 2, 50


def score_by_rating(
    model: Model, dataset: Dataset, profiles: UserProfiles, query: Query
) -> Iterator[ScoredItems]:
    """A profile without data is scored by the items' trend, unless `query.exhaustive`."""
    items = np.asarray(query.candidates)
    if query.exhaustive:
        if isinstance(model, ItemScorer):
            yield from model.score_items(query)
            return
        for users in iterate_user_batches(query.users, len(items)):
            grid = np.broadcast_to(items, (len(users), len(items)))
            yield ScoredItems(users, items, _predict_grid(model, dataset, users, grid), True)
        return

    count = max(query.shortlist_size or 0, query.n)
    if query.shortlist_size is None:
        count = max(CANDIDATES_PER_RESULT * query.n, MIN_CANDIDATE_COUNT)
    generator = CandidateGenerator(dataset, get_recency(dataset))
    pool, count = generator.create_pool(items), min(count, len(items))
    is_empty = profiles.is_empty
    for run in np.split(np.arange(len(is_empty)), np.flatnonzero(np.diff(is_empty)) + 1):
        for indices in iterate_user_batches(run, count):
            batch = profiles.select_profiles(indices)
            weights = generator.weight_history(batch)
            grid = generator.walk_profiles(batch, weights, count, pool, needs_scores=False).items
            if is_empty[run[0]]:
                yield ScoredItems(batch.user, grid, pool.prior[grid])
            else:
                ratings = _predict_grid(model, dataset, batch.user, grid)
                yield ScoredItems(batch.user, grid, ratings, are_normalized_ratings=True)


def _predict_grid(
    model: Model, dataset: Dataset, users: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """Return the normalized rating of each user for each item in their row of `grid`."""
    pairs = users.repeat(grid.shape[1]), grid.astype(np.int64).ravel()
    ratings = require_predictor(model).predict_ratings(*pairs)
    return np.reshape((ratings - dataset.scale.mean) / dataset.scale.unit_size, grid.shape)
