"""The columns of the item table."""

import math
from collections.abc import Collection
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from socialrec.core.errors import SocialrecError


class _AttributeFields(NamedTuple):
    kind: Literal["category", "tags", "number"]
    item: np.ndarray
    """Sorted item indices."""
    value: np.ndarray
    """The float64 number, or the int32 index into `labels`."""
    labels: tuple[str, ...] = ()


class ItemAttribute(_AttributeFields):
    """One entry for each value that an item has: none if it is missing, and several for tags."""

    def find_items(self, values: Collection[Any]) -> np.ndarray:
        """Return the sorted items that have any of `values`.

        For numbers, a value can be an inclusive range: "10..20", "..20" or "10..".
        """
        if self.kind == "number":
            ranges = list(map(_parse_range, values))
        else:
            indices = (self._index_by_label.get(_format_label(value)) for value in values)
            ranges = [(index, index) for index in indices if index is not None]
        keys, items = self._inverted_index
        matches = [
            items[keys.searchsorted(low) : keys.searchsorted(high, "right")] for low, high in ranges
        ]
        if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
            return matches[0].astype(np.int64)
        merged = np.sort(np.concatenate([items[:0], *matches]))  # np.unique is several times slower
        return merged[np.diff(merged, prepend=np.int32(-1)) > 0].astype(np.int64)

    def has_label(self, value: Any) -> bool:
        return _format_label(value) in self._index_by_label

    @cached_property
    def _inverted_index(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted values, as float64 so that a search need not convert them, and their items."""
        order = self.value.argsort(kind="stable")
        return self.value[order].astype(np.float64), self.item[order]

    @cached_property
    def _index_by_label(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}


def _format_label(value: Any) -> str:
    """Return `value` as the reader writes it: 7 and 7.0 are "7", and True is "true"."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _parse_range(value: Any) -> tuple[float, float]:
    low_text, separator, high_text = str(value).strip().partition("..")
    try:
        low = float(low_text or "-inf") if separator else float(low_text)
        high = float(high_text or "inf") if separator else low
    except ValueError:
        low = high = math.nan
    if not low <= high:
        raise SocialrecError(
            f"a condition on a number column must be a number or a range such as 10..20, ..20 or "
            f"10.., not {str(value)[:60]!r}"
        )
    return low, high
