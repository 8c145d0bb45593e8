"""Answers by id, as plain columns. `Recommender` makes frames of them, and the server JSON."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from socialrec.api.query_arguments import parse_conditions
from socialrec.api.query_encoder import IndexByUser, QueryEncoder, log_unseen_ids, validate_length
from socialrec.api.vocabulary import Vocabulary, collect_ids
from socialrec.candidates.top_k import Recommendations
from socialrec.core.dataset import UNKNOWN
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend.followees import recommend_followees
from socialrec.recommend.lists import recommend_items
from socialrec.recommend.reasons import Reason, find_reasons, lists_trending_items
from socialrec.recommend.similar_items import find_similar_items


class Lists(NamedTuple):
    """One list for each of `owners`, who are users or items, in the order of the request."""

    owners: list[str | None]
    row_counts: list[int]
    columns: dict[str, Any]
    """The rows of all lists, as arrays of numbers and lists of other values."""
    unseen_owners: Collection[str | None]
    """Those who get the fallback list, because the model and the query know nothing of them."""


class QueryHandler:
    """Its methods take the arguments of those of `Recommender`, without tables and files."""

    def __init__(self, artifact: ModelArtifact) -> None:
        self.fitted = artifact.fitted
        self.users, self.items = Vocabulary(artifact.users), Vocabulary(artifact.items)
        self._encoder = QueryEncoder(self.fitted.dataset, self.users, self.items)

    def recommend_items(
        self, users: Any, n: int, *, explain: bool = False, **options: Any
    ) -> Lists:
        query, index_by_user, unseen_users = self._encoder.encode_query(users, n, **options)
        if unseen_users and not lists_trending_items(self.fitted.model, query):
            log_unseen_ids(unseen_users, "users get the model's default scores")
            unseen_users = ()
        log_unseen_ids(unseen_users, "users get the trending list")
        lists = recommend_items(self.fitted, query)
        rows, row_counts = _order_rows(lists, index_by_user)
        columns = _decode_columns(lists, rows, "item", self.items)
        if explain:
            reasons = find_reasons(self.fitted, query, lists)
            columns["reasons"] = [
                list(map(self._decode_reason, reasons[row]))
                for row in np.arange(len(reasons))[rows]
            ]
        return Lists(list(index_by_user), row_counts, columns, unseen_users)

    def recommend_followees(self, users: Any, n: int, **options: Any) -> Lists:
        query, index_by_user, unseen_users = self._encoder.encode_query(users, n, **options)
        log_unseen_ids(unseen_users, "users get the most followed")
        lists = recommend_followees(self.fitted, query)
        rows, row_counts = _order_rows(lists, index_by_user)
        columns = _decode_columns(lists, rows, "followee", self.users)
        return Lists(list(index_by_user), row_counts, columns, unseen_users)

    def find_similar_items(
        self, items: Any, n: int, *, candidates: Any = None, where: Mapping[str, Any] | None = None
    ) -> Lists:
        validate_length(n)
        ids = self.items.list_ids(slice(1, None)) if items is None else collect_ids(items, "item")
        index_by_item: IndexByUser = dict(zip(ids, self.items.list_indices(ids), strict=True))
        unseen_items = [item for item, index in index_by_item.items() if index == UNKNOWN]
        log_unseen_ids(unseen_items, "items have no similar items")
        lists = find_similar_items(
            self.fitted,
            np.array(sorted(set(index_by_item.values())), np.int32),
            n,
            self._encoder.encode_candidates(candidates),
            {} if where is None else parse_conditions(where, self.fitted.dataset.item_attributes),
        )
        rows, row_counts = _order_rows(lists, index_by_item)
        columns = _decode_columns(lists, rows, "similar_item", self.items)
        return Lists(list(index_by_item), row_counts, columns, set(unseen_items))

    def _decode_reason(self, reason: Reason) -> dict[str, Any]:
        [item], [followee] = (
            [None] if index is None else vocabulary.list_ids(np.array([index]))
            for index, vocabulary in ((reason.item, self.items), (reason.followee, self.users))
        )
        return {"kind": reason.kind, "item": item, "followee": followee, "effect": reason.effect}


def _order_rows(
    lists: Recommendations, index_by_owner: IndexByUser
) -> tuple[np.ndarray | slice, list[int]]:
    """Return the rows of each owner in turn, and their counts. `lists` is sorted by index."""
    if len(index_by_owner) == 1:
        return slice(None), [len(lists.user)]
    indices = np.fromiter(index_by_owner.values(), np.int64)
    start, stop = (np.searchsorted(lists.user, indices, side) for side in ("left", "right"))
    row_counts = stop - start
    rows = np.repeat(stop - row_counts.cumsum(), row_counts) + np.arange(row_counts.sum())
    return rows, row_counts.tolist()


def _decode_columns(
    lists: Recommendations, rows: np.ndarray | slice, name: str, vocabulary: Vocabulary
) -> dict[str, Any]:
    indices = lists.item[rows]
    columns = {
        "rank": lists.rank[rows].astype(np.int64, copy=False),
        name: vocabulary.list_ids(indices),
        "score": lists.score[rows].astype(np.float64, copy=False),
    }
    if vocabulary.has_titles:
        columns["title"] = vocabulary.list_titles(indices)
    return columns
