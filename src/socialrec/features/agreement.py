"""How the two users of each link rated the items that they share."""

from typing import NamedTuple

import numpy as np
from numba import prange

from socialrec.core.dataset import Dataset
from socialrec.core.kernels import compile_kernel

CHUNK_COUNT = 64


class Agreement(NamedTuple):
    """Sums over the shared items, one for each link."""

    dot_product: np.ndarray
    norm_product: np.ndarray
    match_count: np.ndarray
    """How many of the items they rated within the tolerance."""


def compute_agreement(dataset: Dataset, values: np.ndarray, tolerance: float = 0.0) -> Agreement:
    """`values` holds a number for each interaction, such as its normalized rating."""
    (indptr, item, row), links = dataset.by_user, dataset.links
    sums = _sum_shared(indptr, item, values[row], links.truster, links.trustee, tolerance + 1e-9)
    return Agreement(*sums)


@compile_kernel(parallel=True)
def _sum_shared(
    indptr: np.ndarray,
    item: np.ndarray,
    value: np.ndarray,
    truster: np.ndarray,
    trustee: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Each user's items are sorted. The shorter list is searched in the longer, for hubs' sake."""
    link_count = len(truster)
    sums = np.zeros((3, link_count))
    for chunk in prange(CHUNK_COUNT):
        for link in range(
            chunk * link_count // CHUNK_COUNT, (chunk + 1) * link_count // CHUNK_COUNT
        ):
            shorter, longer = truster[link], trustee[link]
            if indptr[shorter + 1] - indptr[shorter] > indptr[longer + 1] - indptr[longer]:
                shorter, longer = longer, shorter
            longer_items, x_squared, y_squared = item[indptr[longer] : indptr[longer + 1]], 0.0, 0.0
            for edge in range(indptr[shorter], indptr[shorter + 1]):
                index = np.searchsorted(longer_items, item[edge])
                if index < len(longer_items) and longer_items[index] == item[edge]:
                    x, y = value[edge], value[indptr[longer] + index]
                    sums[0, link] += x * y
                    sums[2, link] += abs(x - y) <= tolerance
                    x_squared, y_squared = x_squared + x * x, y_squared + y * y
            sums[1, link] = np.sqrt(x_squared * y_squared)
    return sums
