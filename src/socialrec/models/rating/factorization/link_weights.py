"""The weights that the factor models give to links. Each result has one value for each link."""

import numpy as np

from socialrec.core.dataset import Links


def normalize_by_maximum(links: Links) -> np.ndarray:
    """Return the weights, scaled so that the largest is 1."""
    weights = links.get_weights()
    return weights / weights.max(initial=0)


def normalize_by_truster(links: Links) -> np.ndarray:
    """Return the weights, scaled so that each truster's sum to 1."""
    weights = links.get_weights()
    return weights / np.bincount(links.truster, weights)[links.truster]


def count_degrees(links: Links) -> tuple[np.ndarray, np.ndarray]:
    """Return the truster's out-degree and the trustee's in-degree."""
    return np.bincount(links.truster)[links.truster], np.bincount(links.trustee)[links.trustee]
