"""The strength of each interaction as evidence that its user likes its item."""

import numpy as np

from socialrec.core.dataset import Dataset, Interactions


def compute_count_weights(rows: Interactions) -> np.ndarray:
    """Return log2(1 + count): 1 for a single event, and no user's repeats outweigh all others."""
    if rows.count is None:
        return np.ones(len(rows), np.float32)
    return np.log2(1 + np.maximum(rows.count, 0)).astype(np.float32)


def compute_preference_weights(dataset: Dataset, rows: Interactions) -> np.ndarray:
    """Return the count weights of `rows`, with 0 for a rating that is low on the dataset's scale.

    A rating is low if it is at most 0, or under half the maximum. The second rule needs a mean
    above that half, since ratings with a long upper tail are amounts and not opinions.
    """
    weights = compute_count_weights(rows)
    if rows.rating is not None and dataset.has_ratings:
        scale = dataset.scale
        threshold = scale.maximum / 2 if scale.mean > scale.maximum / 2 else 0
        is_low = (rows.rating <= 0) | (rows.rating < threshold)
        weights[is_low & (rows.rating < scale.maximum)] = 0
    return weights
