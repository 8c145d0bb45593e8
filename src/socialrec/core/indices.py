"""The reserved index. The data stages import it from here, because `core.dataset` loads numba."""

UNKNOWN = 0
"""The index of every user and item that training has not seen. It has no interactions or links."""

UNLISTED_COLUMN = "_is_unlisted"
"""In a split's item table, it marks the items from `Dataset.listed_item_count` on."""
