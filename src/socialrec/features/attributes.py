"""Item attributes as tokens: one for each category, tag and quantile bin that items share."""

from typing import NamedTuple

import numpy as np

from socialrec.core.dataset import Dataset, cache_feature
from socialrec.core.sparse import group_by_key

BIN_COUNT = 10
MIN_ITEMS_PER_TOKEN = 2


class AttributeTokens(NamedTuple):
    """Item i has the tokens `token[indptr[i]:indptr[i + 1]]`."""

    indptr: np.ndarray
    token: np.ndarray
    column: np.ndarray
    """For each token, the position of its attribute in `Dataset.item_attributes`."""


@cache_feature("attribute_tokens", AttributeTokens)
def get_attribute_tokens(dataset: Dataset) -> AttributeTokens:
    """A value that only one item has says nothing about another item, and gets no token."""
    items: list[np.ndarray] = [np.empty(0, np.int32)]
    tokens, columns = items.copy(), items.copy()
    for column, (kind, item, value, _) in enumerate(dataset.item_attributes.values()):
        if kind == "number" and len(value):
            edges = np.quantile(value, np.arange(1, BIN_COUNT) / BIN_COUNT)
            value = np.searchsorted(edges, value) + np.searchsorted(edges, value, "right")
        _, index, counts = np.unique(value, return_inverse=True, return_counts=True)
        is_shared = counts >= MIN_ITEMS_PER_TOKEN
        token = sum(map(len, columns)) + is_shared.cumsum() - 1
        items.append(item[is_shared[index]])
        tokens.append(token[index[is_shared[index]]])
        columns.append(np.full(is_shared.sum(), column))
    all_items, all_tokens, token_column = (
        np.concatenate(a).astype(np.int32) for a in (items, tokens, columns)
    )
    indptr, order = group_by_key(all_items, dataset.item_count)
    return AttributeTokens(indptr, all_tokens[order], token_column)
