"""The model's side of an update: how its dataset changed, and the protocol that receives it."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from socialrec.core.dataset import Dataset, Interactions, Links


class DatasetChange(NamedTuple):
    """Either deletes users, or appends users and items and changes rows, but never both.

    Items keep their indices. `table[change.previous_user]` converts a table by user to the new
    indices: deleted users' rows are dropped, and each new user gets the row of `UNKNOWN`.
    """

    previous_user: np.ndarray
    """For each user of the new dataset, the index in the previous one, or `UNKNOWN`."""
    previous_item: np.ndarray
    interactions: Interactions
    """The rows of the new dataset that are new or changed, and with count 0 the removed ones.
    Empty when users are deleted."""
    links: Links
    """Likewise, with weight 0 for the removed ones."""

    @property
    def users(self) -> np.ndarray:
        """The sorted users of `interactions`, and the trusters of `links`."""
        return np.union1d(self.interactions.user, self.links.truster)

    @property
    def items(self) -> np.ndarray:
        """The sorted items of `interactions`."""
        return np.unique(self.interactions.item)

    def compute_user_shares(self, dataset: Dataset) -> np.ndarray:
        """Return the changed share of each user's interactions and links in the new `dataset`."""
        changed, total = (
            np.bincount(np.append(t.interactions.user, t.links.truster), None, dataset.user_count)
            for t in (self, dataset)
        )
        return (changed / total.clip(1)).clip(max=1)


@runtime_checkable
class IncrementalModel(Protocol):
    def update_from(self, previous: Self, change: DatasetChange) -> None:
        """Take the place of `fit`, at a fraction of its cost, given the model before `change`.

        It is called on a new model, whose dataset is the changed one. Any item attribute may have
        changed too. It must not write to `previous`, and must keep no row of a deleted user.
        """
