"""From the item table in Arrow to the attributes of a dataset. It needs no polars."""

import numpy as np
import pyarrow as pa

from socialrec.core.attributes import ItemAttribute


def build_item_attributes(items: pa.Table) -> dict[str, ItemAttribute]:
    """Convert each column but `id` and `title` of a table with one row for each item index.

    A text column is a category, a column of lists holds tags, and a float64 column numbers.
    """
    return {
        name: _build_attribute(items[name].combine_chunks())
        for name in items.column_names
        if name not in ("id", "title")
    }


def _build_attribute(column: pa.Array) -> ItemAttribute:
    from pyarrow import compute

    has_lists = isinstance(column, pa.ListArray | pa.LargeListArray)
    if has_lists:
        item, column = np.from_dlpack(compute.list_parent_indices(column)), column.flatten()
    else:
        item = np.arange(len(column))
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.large_string())
    rows = np.from_dlpack(compute.indices_nonzero(column.is_valid())).astype(np.int64)
    item = item[rows].astype(np.int32)
    values = column.drop_null()
    if pa.types.is_floating(values.type):
        return ItemAttribute("number", item, np.from_dlpack(values).astype(np.float64))
    labels = values.unique().sort()
    index = np.from_dlpack(compute.index_in(values, labels)).astype(np.int64)
    # An item that lists a tag twice has it once.
    item, index = np.divmod(np.unique(item.astype(np.int64) << 32 | index), 1 << 32)
    return ItemAttribute(
        "tags" if has_lists else "category",
        item.astype(np.int32),
        index.astype(np.int32),
        tuple(labels.to_pylist()),
    )
