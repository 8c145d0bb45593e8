"""For each query route, a function from its request to the results of its response."""

from itertools import islice
from typing import Any

import numpy as np

from socialrec.api.query_handler import Lists, QueryHandler
from socialrec.core.dataset import UNKNOWN
from socialrec.recommend.predictions import predict_columns
from socialrec.serving.schemas import Body, PredictBatchRequest, PredictRequest

type Results = list[dict[str, Any]]


def recommend_items(handler: QueryHandler, request: Body) -> Results:
    lists = handler.recommend_items(**_get_arguments(request))
    return _format_lists(lists, "user", "items", "trending")


def recommend_followees(handler: QueryHandler, request: Body) -> Results:
    lists = handler.recommend_followees(**_get_arguments(request))
    return _format_lists(lists, "user", "followees", "most_followed")


def find_similar_items(handler: QueryHandler, request: Body) -> Results:
    lists = handler.find_similar_items(**_get_arguments(request))
    return _format_lists(lists, "item", "items", "unseen_item")


def predict_ratings(
    handler: QueryHandler, request: PredictRequest | PredictBatchRequest
) -> Results:
    pairs = request.pairs if isinstance(request, PredictBatchRequest) else [request]
    users = np.array([handler.users.get_index(pair.user) for pair in pairs], np.int32)
    items = np.array([handler.items.get_index(pair.item) for pair in pairs], np.int32)
    columns = predict_columns(handler.fitted, users, items)
    return _format_rows(
        columns | {"unseen_user": users == UNKNOWN, "unseen_item": items == UNKNOWN}
    )


def _get_arguments(request: Body) -> dict[str, Any]:
    """Return the fields of `request`, with its one user or item as a batch."""
    arguments = vars(request).copy()
    if "item" in arguments:
        arguments["items"] = arguments.pop("item")
    elif "user" in arguments:
        arguments["users"] = arguments.pop("user")
        if arguments["users"] is None:  # an anonymous visitor, and not all users
            arguments["history"] = arguments["history"] or []
    return arguments


def _format_lists(lists: Lists, owner_name: str, list_name: str, unseen_name: str) -> Results:
    columns = {name.removeprefix("similar_"): values for name, values in lists.columns.items()}
    del columns["rank"]
    rows = iter(_format_rows(columns))
    return [
        {
            owner_name: owner,
            list_name: list(islice(rows, row_count)),
            unseen_name: owner in lists.unseen_owners,
        }
        for owner, row_count in zip(lists.owners, lists.row_counts, strict=True)
    ]


def _format_rows(columns: dict[str, Any]) -> Results:
    values = (c.tolist() if isinstance(c, np.ndarray) else c for c in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
