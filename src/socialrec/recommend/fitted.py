"""A trained model together with what it was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from socialrec.core.dataset import Dataset
from socialrec.core.protocols import Model, State
from socialrec.models.spec import ModelSpec


@dataclass(frozen=True, eq=False)
class FittedModel:
    spec: ModelSpec
    dataset: Dataset
    model: Model
    base: "FittedModel | None" = None
    """After `add_users`, the model as it was trained. New rows change the neighborhoods of items
    and of other users, so it goes on answering for everyone outside `updated_users`."""
    updated_users: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    update_log: State = field(default_factory=dict)
    """What later updates need in order to recognize rows that were already applied."""

    def partition_users(self, users: np.ndarray) -> Iterator[tuple[Model, np.ndarray | slice]]:
        """Yield at least one model, each with the index of those `users` that it answers for."""
        if self.base is None:
            yield self.model, slice(None)
            return
        is_updated = np.isin(users, self.updated_users)
        if is_updated.any():
            yield self.model, is_updated
        if not is_updated.all() or len(users) == 0:
            yield self.base.model, ~is_updated
