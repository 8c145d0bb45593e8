"""The Dataset contract: everything that a model may learn from, as NumPy arrays of indices."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from socialrec.core.attributes import ItemAttribute
from socialrec.core.config import DatasetSizes
from socialrec.core.errors import SocialrecError
from socialrec.core.indices import UNKNOWN as UNKNOWN
from socialrec.core.scale import RatingScale
from socialrec.core.sections import GraphsConfig
from socialrec.core.sparse import Adjacency, EdgeList

Features = dict[str, tuple[np.ndarray, ...]]

MISSING_VALUES = {"rating": np.nan, "count": 1.0, "weight": 1.0, "time": np.nan}
RATED_PREFIX = "rated."
"""Of the keys of the features of `Dataset.rated`, where that is another dataset."""


class _Columns:
    """A table whose dataclass fields are arrays of one length, or None."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.get_columns().items()})

    def get_columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in vars(self).items() if column is not None}

    def upsert_rows(self, new: Self) -> Self:
        """Return the rows of both, sorted by the first two columns. The last row of a pair wins.

        The result has this table's columns. One that `new` lacks is filled from `MISSING_VALUES`.
        """
        columns = {}
        for name, column in self.get_columns().items():
            added = getattr(new, name)
            added = np.full(len(new), MISSING_VALUES[name]) if added is None else added
            columns[name] = np.concatenate([column, added], dtype=column.dtype, casting="unsafe")
        first, second, *_ = columns.values()
        keys = first.astype(np.int64) << 32 | second
        order = keys.argsort(kind="stable")
        keys, is_last = keys[order], np.ones(len(keys), bool)
        is_last[:-1] = keys[1:] != keys[:-1]
        rows = order[is_last]
        return type(self)(**{name: column[rows] for name, column in columns.items()})


@dataclass(frozen=True)
class Interactions(_Columns):
    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray | None = None
    """NaN in a row without one, where rated and unrated rows are mixed."""
    count: np.ndarray | None = None
    """The pair's total of plays or of event weights. None if that is 1 for every pair."""
    time: np.ndarray | None = None
    """Of the pair's latest row, as float64, and NaN if it has none."""

    def mask_items(self, item_count: int) -> Self:
        """Return the rows with `UNKNOWN` for each item whose index is `item_count` or more."""
        return dataclasses.replace(self, item=np.where(self.item < item_count, self.item, UNKNOWN))

    def get_ratings(self) -> np.ndarray:
        if self.rating is None:
            raise SocialrecError("this model needs ratings, and the interactions have none")
        return self.rating


@dataclass(frozen=True)
class Links(_Columns):
    """Directed: `truster` follows `trustee`."""

    truster: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    trustee: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    weight: np.ndarray | None = None
    time: np.ndarray | None = None

    def get_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weight is None else self.weight

    def to_edge_list(self) -> EdgeList:
        return EdgeList(self.truster, self.trustee, self.get_weights())


def cache_feature[T: tuple[np.ndarray, ...]](
    key: str, result_type: Callable[..., T]
) -> Callable[[Callable[["Dataset"], T]], Callable[["Dataset"], T]]:
    """Decorate a function of a dataset, so that it runs on first use only.

    Its result, a named tuple of arrays, is saved with the model under `key`, by field position.
    """

    def decorate(compute: Callable[["Dataset"], T]) -> Callable[["Dataset"], T]:
        @functools.wraps(compute)
        def get_feature(dataset: "Dataset") -> T:
            if key not in dataset.features:
                dataset.features[key] = dataset.precomputed_features.get(key) or compute(dataset)
            return result_type(*dataset.features[key])

        return get_feature

    return decorate


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training data. Both counts include `UNKNOWN`."""

    user_count: int
    item_count: int
    interactions: Interactions
    """Sorted by user and then by item, with one row for each pair."""
    links: Links = field(default_factory=Links)
    item_attributes: Mapping[str, ItemAttribute] = field(default_factory=dict)
    """The columns of the item table, without the title. An item there may have no interactions."""
    graphs_config: GraphsConfig = field(default_factory=GraphsConfig)
    fixed_scale: RatingScale | None = None
    """Overrides the scale of `interactions`, as for a subset of them or for a saved model."""
    precomputed_features: Features = field(default_factory=dict)
    """From a pipeline stage or a saved model, in place of computing them."""
    unlisted_item_count: int = 0
    """The last items, which a published data set has in held-out rows only. They have attributes
    for the prediction of their ratings. A list with them would reveal the test rows."""
    features: Features = field(default_factory=dict, init=False)
    """Those that have been used so far."""

    @property
    def sizes(self) -> DatasetSizes:
        return DatasetSizes(
            self.user_count, self.item_count, len(self.interactions), len(self.links)
        )

    @property
    def listed_item_count(self) -> int:
        """Only items with a lower index may be listed."""
        return self.item_count - self.unlisted_item_count

    @property
    def has_ratings(self) -> bool:
        return self.interactions.rating is not None

    @property
    def ratings(self) -> np.ndarray:
        return self.interactions.get_ratings()

    @property
    def rated(self) -> Self:
        """Without the rows that lack a rating, if others have one. Rating models train on it."""
        return self._rated_subset or self

    @cached_property
    def _rated_subset(self) -> Self | None:
        if not self.has_ratings or not (is_unrated := np.isnan(self.ratings)).any():
            return None
        features = {
            key.removeprefix(RATED_PREFIX): feature
            for key, feature in self.precomputed_features.items()
            if key.startswith(RATED_PREFIX)
        }
        return dataclasses.replace(
            self, interactions=self.interactions[~is_unrated], precomputed_features=features
        )

    @cached_property
    def scale(self) -> RatingScale:
        return self.fixed_scale or RatingScale.from_ratings(self.rated.ratings)

    @cached_property
    def normalized_ratings(self) -> np.ndarray:
        return self.scale.normalize_ratings(self.ratings)

    @cached_property
    def level_indices(self) -> np.ndarray:
        return self.scale.find_level_indices(self.ratings).astype(np.int8)

    @cached_property
    def by_user(self) -> Adjacency:
        return _group_by_user(self)

    @cached_property
    def by_item(self) -> Adjacency:
        return _group_by_item(self)

    def replace(self, **changes: Any) -> Self:
        """Return a copy on the same scale, without features unless `changes` gives some."""
        scale = self.scale if self.has_ratings else None
        defaults: dict[str, Any] = {"fixed_scale": scale, "precomputed_features": {}}
        return dataclasses.replace(self, **defaults | changes)

    def select_interactions(self, rows: np.ndarray) -> Self:
        return self.replace(interactions=self.interactions[rows])


@cache_feature("by_user", Adjacency)
def _group_by_user(dataset: Dataset) -> Adjacency:
    interactions = dataset.interactions
    return Adjacency.from_edges(interactions.user, interactions.item, dataset.user_count)


@cache_feature("by_item", Adjacency)
def _group_by_item(dataset: Dataset) -> Adjacency:
    interactions = dataset.interactions
    return Adjacency.from_edges(interactions.item, interactions.user, dataset.item_count)
