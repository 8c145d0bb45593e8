"""The mapping between the user's ids and a model's indices."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import repeat
from typing import Any, Literal

import numpy as np
import polars as pl
import pyarrow as pa

from socialrec.core.dataset import UNKNOWN
from socialrec.core.errors import SocialrecError
from socialrec.core.polars_pool import is_pool_lost
from socialrec.data.reading import format_id, read_ids
from socialrec.data.vocabulary import encode_ids

MAX_DICT_LOOKUP_FRACTION = 0.01
"""Of the vocabulary. For fewer ids a dict is faster, because polars hashes all ids on each call."""


class Vocabulary:
    """The ids of all users or all items, by index. An unseen id has the index `UNKNOWN`.

    Only `ids` and `get_indices` use polars, whose threads a forked server worker lacks.
    """

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.has_titles = "title" in table.column_names

    def __len__(self) -> int:
        return len(self._table)

    @cached_property
    def ids(self) -> pl.Series:
        return pl.Series("id", self._table["id"])

    def get_index(self, value: object) -> int:
        return self._index_by_id.get(convert_id(value), UNKNOWN)

    def get_indices(self, ids: pl.Series) -> np.ndarray:
        if len(ids) < MAX_DICT_LOOKUP_FRACTION * len(self) or is_pool_lost():
            return np.array(self.list_indices(ids.to_list()), np.int32)
        return ids.to_frame("id").select(encode_ids("id", self.ids)).to_series().to_numpy()

    def list_indices(self, ids: Iterable[str | None]) -> list[int]:
        return list(map(self._index_by_id.get, ids, repeat(UNKNOWN)))

    def list_ids(self, indices: np.ndarray | slice) -> list[str]:
        return self._id_objects[indices].tolist()

    def list_titles(self, indices: np.ndarray) -> list[str | None]:
        return self._title_objects[indices].tolist()

    @cached_property
    def _id_objects(self) -> np.ndarray:
        return np.array(self._table["id"].to_pylist(), object)

    @cached_property
    def _title_objects(self) -> np.ndarray:
        return np.array(self._table["title"].to_pylist(), object)

    @cached_property
    def _index_by_id(self) -> dict[str | None, int]:
        return dict(zip(self._id_objects.tolist(), range(len(self)), strict=True))


def convert_id(value: Any) -> str:
    return value if type(value) is str else format_id(_unwrap_scalar(value))


def is_single_id(value: Any) -> bool:
    """Return whether `value` is meant as one id, and not as a collection, a table or a path."""
    if isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0:
        return True
    return not (isinstance(value, Iterable) or is_table_or_path(value))


def is_table_or_path(value: Any) -> bool:
    return isinstance(value, os.PathLike | pl.LazyFrame) or hasattr(value, "columns")


def collect_ids(values: Any, role: Literal["user", "item"]) -> list[str]:
    """Return the ids in one id, a collection, or a table or `Path` that lists ids."""
    if is_single_id(values):
        return [convert_id(values)]
    if is_table_or_path(values):
        return read_ids(values, role).to_list()
    if isinstance(values, Mapping):
        raise SocialrecError(f"a mapping is not a list of {role} ids; pass its keys or its values")
    return list(map(convert_id, values))


def _unwrap_scalar(value: Any) -> Any:
    """Return the Python value in an Arrow scalar, or in an array or tensor without dimensions."""
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):
        return np.asarray(value.cpu() if hasattr(value, "cpu") else value)[()]
    return value
