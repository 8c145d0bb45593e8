"""SR-BS's rating offsets."""

import numpy as np

from socialrec.core.dataset import Dataset, Interactions
from socialrec.features.offsets import get_offsets


def compute_offsets(users, items, ratings):
    interactions = Interactions(*map(np.array, (users, items, ratings)))
    return get_offsets(Dataset(max(users) + 1, max(items) + 1, interactions))


def test_offsets_match_a_worked_example():
    offsets = compute_offsets([1, 1, 2, 3], [1, 2, 1, 1], [5.0, 2.0, 1.0, 3.0])
    assert offsets.user_offset.tolist() == [2, 0, 2, 0]  # from the item averages 3 and 2
    assert offsets.item_offset.tolist() == [2, 2, 0, 0]  # from the user averages 3.5, 1 and 3


def test_rounding_error_in_an_average_adds_no_offset():
    offsets = compute_offsets([1, 2, 3, 4], [1, 1, 1, 2], [0.1, 0.1, 0.1, 4.0])
    assert offsets.user_offset.tolist() == [0, 0, 0, 0]
