"""The Query contract: one request for recommendations."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from socialrec.core.dataset import Interactions, Links
from socialrec.core.errors import SocialrecError


@dataclass(frozen=True, eq=False)
class Query:
    """A request for the top `n` items of some users, by index. Answering it changes no model."""

    users: np.ndarray
    """Sorted and distinct. `UNKNOWN` is a user without data. An index past the dataset's last is a
    new user, whose data is in `interactions` and `links`."""
    n: int = 10
    candidates: np.ndarray | None = None
    """Sorted item indices to choose from. By default all."""
    exclusions: Interactions | None = None
    """Pairs never to list, besides those of each user's interactions."""
    conditions: Mapping[str, Collection[Any]] = field(default_factory=dict)
    """For some item attributes, the values that a listed item may have."""
    interactions: Interactions | None = None
    """Those that the model has not seen."""
    links: Links | None = None
    timestamp: float | None = None
    """For a scorer that depends on time. By default the end of the training data."""
    exhaustive: bool = False
    """Score every candidate, also where the model would retrieve only the most promising."""
    shortlist_size: int | None = None
    """How many candidates such a model retrieves for each user. By default its own number."""

    def __post_init__(self) -> None:
        check_list_length(self.n)


def check_list_length(n: int) -> None:
    if n < 1:
        raise SocialrecError(f"the length of a list must be at least 1, not {n}")
