"""Nesting one dict of arrays in another."""

from collections.abc import Mapping

import numpy as np

from socialrec.core.protocols import State


def add_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> State:
    return {prefix + key: array for key, array in arrays.items()}


def select_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> State:
    """Return the arrays whose keys start with `prefix`, without it."""
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
