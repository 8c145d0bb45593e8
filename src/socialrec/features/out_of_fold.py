"""Training examples for the rating head, with features that have not seen their labels.

A feature that includes the pair's own rating leaks the label: it is the mean of an item with one
rating. Each fold's features therefore come from a dataset without that fold.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from socialrec.core.dataset import Dataset
from socialrec.core.kernels import run_in_parallel
from socialrec.features.attributes import get_attribute_tokens
from socialrec.features.item_similarity import ItemSimilarityFeatures
from socialrec.features.rating_features import RatingFeatureExtractor, SharedInputs, count_features
from socialrec.features.rating_times import compute_ages, has_times

MAX_TRAINING_ROWS = 1_000_000
"""Sufficient for the head, which has under twenty thousand weights."""
COLD_USER_SHARE = 0.03
"""These users have all their ratings in one fold, so that training includes users without any."""
MIN_COLD_ITEM_SHARE = 0.15
"""Likewise of the rows, if items have attributes. Items with one rating count toward it."""
MAX_EXAMPLES_PER_ROW = 1.3
TEMPORAL_FOLD_AGES = 0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6
"""The bounds of the folds that are predicted from earlier rows only."""
MAX_CONCURRENT_SIZE, NODE_SIZE = 8_000_000, 5
"""Of the folds' datasets in memory at once, in ratings. A user or item counts as `NODE_SIZE`."""


class Fold(NamedTuple):
    rows: np.ndarray
    is_visible: np.ndarray
    """For each interaction, whether the features of `rows` may use it."""
    is_future: bool


def compute_out_of_fold_features(
    dataset: Dataset, inputs: SharedInputs, fold_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return interaction rows and their features. A row can be in a random and a temporal fold."""
    folds = create_folds(dataset, fold_count, seed, predicts_future=inputs.is_future)
    bounds = np.cumsum([0, *(len(fold.rows) for fold in folds)])
    features = np.empty((bounds[-1], count_features(len(dataset.scale.levels))), np.float16)

    def extract_fold(index: int, _: int) -> None:
        rows, is_visible, is_future = folds[index]
        subset, held_out = dataset.select_interactions(is_visible), dataset.interactions[rows]
        similarity = ItemSimilarityFeatures.from_dataset(subset, seed, held_out.item)
        extractor = RatingFeatureExtractor.from_dataset(
            subset, similarity, inputs._replace(is_future=is_future)
        )
        out = features[bounds[index] : bounds[index + 1]]
        extractor.extract_features(held_out.user, held_out.item, out)

    size = len(dataset.interactions) + NODE_SIZE * (dataset.user_count + dataset.item_count)
    run_in_parallel(extract_fold, len(folds), 1, max_thread_count=MAX_CONCURRENT_SIZE // size)
    return np.concatenate([fold.rows for fold in folds]), features


def create_folds(
    dataset: Dataset, fold_count: int, seed: int, *, predicts_future: bool
) -> list[Fold]:
    """Return as many folds as hold `MAX_TRAINING_ROWS`. Up to half are in temporal folds."""
    rng, interactions = np.random.default_rng(seed), dataset.interactions
    labels = (rng.permutation(len(interactions)) % fold_count).astype(np.int8)
    sides = [(interactions.user, dataset.user_count, COLD_USER_SHARE)]
    if len(get_attribute_tokens(dataset).column):
        share = MIN_COLD_ITEM_SHARE - (dataset.by_item.degree == 1).sum() / len(interactions)
        sides.append((interactions.item, dataset.item_count, share))
    for node, node_count, share in sides:
        is_cold = (rng.random(node_count) < share)[node]
        labels[is_cold] = node[is_cold] % fold_count
    folds: list[Fold] = []
    max_count = min(MAX_TRAINING_ROWS, int(MAX_EXAMPLES_PER_ROW * len(interactions)))

    def add_fold(is_held_out: np.ndarray, is_visible: np.ndarray, *, is_future: bool) -> None:
        rows = np.flatnonzero(is_held_out)
        capacity = max_count // (1 + is_future) - sum(len(fold.rows) for fold in folds)
        if len(rows) > capacity:
            rows = np.sort(rng.choice(rows, capacity, replace=False))
        if len(rows):
            folds.append(Fold(rows, is_visible, is_future))

    if predicts_future and has_times(interactions):
        ages = compute_ages(interactions)
        for newest, oldest in pairwise(TEMPORAL_FOLD_AGES):
            if (is_earlier := ages >= oldest).any():
                add_fold((ages >= newest) & ~is_earlier, is_earlier, is_future=True)
    for label in range(fold_count):
        add_fold(labels == label, labels != label, is_future=False)
    return folds
