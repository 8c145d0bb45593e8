"""SR-BS's offsets: how far each rating lies from its item's and its user's average."""

from typing import NamedTuple

import numpy as np

from socialrec.core.dataset import Dataset, cache_feature

OFFSETS_KEY = "offsets"


class Offsets(NamedTuple):
    """For each interaction, in whole units of the scale, rounded up."""

    user_offset: np.ndarray
    """From the item's average (Eq. 7)."""
    item_offset: np.ndarray
    """From the user's average (Eq. 10)."""


@cache_feature(OFFSETS_KEY, Offsets)
def get_offsets(dataset: Dataset) -> Offsets:
    ratings = dataset.scale.clip_ratings(dataset.ratings)

    def compute_offsets(group: np.ndarray) -> np.ndarray:
        average = np.bincount(group, ratings)[group] / np.bincount(group)[group]
        # Without the rounding, an error in the last bit of an average would add a whole unit.
        return np.ceil((abs(ratings - average) / dataset.scale.unit_size).round(6)).astype(np.int8)

    interactions = dataset.interactions
    return Offsets(compute_offsets(interactions.item), compute_offsets(interactions.user))
