"""The public `Recommender` class and `load` function, which take and return the user's ids."""

import logging
import os
from collections.abc import Iterable, Mapping, Set
from datetime import date
from pathlib import Path
from typing import Any, overload

import numpy as np
import polars as pl

from socialrec.api.frames import build_frame
from socialrec.api.new_users import extend_artifact
from socialrec.api.query_arguments import EXCLUDE, HISTORY, TRUST, RowSchema
from socialrec.api.query_handler import QueryHandler
from socialrec.api.query_tables import is_source, parse_table, read_records
from socialrec.api.vocabulary import collect_ids, is_single_id
from socialrec.core.dataset import UNKNOWN
from socialrec.core.errors import SocialrecError
from socialrec.core.polars_pool import check_pool_usable
from socialrec.core.protocols import Model
from socialrec.data.reading import Source
from socialrec.data.reading.conversion import ParsedTable
from socialrec.data.reading.names import LINKS, PAIRS, RATINGS
from socialrec.persistence.artifact import ModelArtifact, load_artifact, save_artifact
from socialrec.recommend.explanations import explain_prediction
from socialrec.recommend.predictions import predict_columns, predict_ratings

log = logging.getLogger(__name__)

Id = str | int
"""Ids are strings. The number 7 is converted to "7"."""
Rows = Id | Iterable[Any] | Source
"""One id, a collection, a mapping, a table or a file. docs/serving.md lists the forms."""


class Recommender:
    """A trained model, from `socialrec.fit` or `socialrec.load`. It returns polars frames."""

    def __init__(self, artifact: ModelArtifact) -> None:
        self._artifact, self._fitted = artifact, artifact.fitted
        self._handler = QueryHandler(artifact)
        self._users, self._items = self._handler.users, self._handler.items

    def __repr__(self) -> str:
        dataset = self._fitted.dataset
        user_count, item_count, row_count, _ = dataset.sizes
        is_fully_rated = dataset.has_ratings and dataset.rated is dataset
        row_name = "ratings" if is_fully_rated else "interactions"
        sizes = f"{user_count - 1:,} users, {item_count - 1:,} items, {row_count:,} {row_name}"
        return f"<Recommender {self._fitted.spec.name}: {sizes}>"

    @property
    def settings(self) -> dict[str, Any]:
        """The `model` and `train` settings that it was trained with, including defaults."""
        return {section: dict(self._artifact.settings[section]) for section in ("model", "train")}

    @overload
    def predict(
        self, pairs: Source, /, *, settings: Mapping[str, Any] | None = None
    ) -> pl.DataFrame: ...

    @overload
    def predict(self, user: Id, item: Id, /) -> float: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, users: Id | Iterable[Id], items: Id | Iterable[Id], /) -> np.ndarray: ...

    def predict(
        self, first: Any, item: Any = None, /, *, settings: Mapping[str, Any] | None = None
    ) -> pl.DataFrame | np.ndarray | float:
        """Predict ratings: `predict(user, item)`, `predict(users, items)` or `predict(table)`.

        Args:
            settings: `data` keys that describe the table, where neither its header nor the layout
                of the training ratings does.

        Returns:
            For two sequences of equal length, or one id and a sequence: an array with a prediction
            for each pair.
            For a table: user, item and prediction, in the order given; median, low and high if the
            model predicts a distribution; and unseen_user and unseen_item, which mark ids that the
            model has not seen.
        """
        if item is not None:
            return self._predict_ids(first, item)
        check_pool_usable("predicting a table")
        parsed = parse_table(first, PAIRS, self._artifact.layout, settings, allow_empty=False)
        pairs = parsed.frame
        users, items = (
            self._users.get_indices(pairs["user"]),
            self._items.get_indices(pairs["item"]),
        )
        if parsed.header is None and not (settings or {}).get("data.user_column"):
            self._check_column_order(parsed, int((np.r_[users, items] != UNKNOWN).sum()))
        return pairs.with_columns(
            **predict_columns(self._fitted, users, items),
            unseen_user=users == UNKNOWN,
            unseen_item=items == UNKNOWN,
        )

    def recommend(
        self,
        users: Id | Iterable[Id] | None = None,
        n: int = 10,
        *,
        candidates: Iterable[Id] | None = None,
        exclude: Rows | None = None,
        where: Mapping[str, Any] | None = None,
        history: Rows | None = None,
        trust: Rows | None = None,
        explain: bool = False,
        exhaustive: bool = False,
        timestamp: date | str | float | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> pl.DataFrame:
        """Return the best `n` items that each user has not interacted with.

        Args:
            users: One user or several. By default those in `history` and `trust`, or else all.
            candidates: The items to choose from; by default all. Unseen ones are ignored.
            exclude: Items to list for no user, or pairs of user and item.
            where: The value, or any of several, that an item attribute must have.
            history: Interactions that the model has not seen: items, `{item: rating}`, or a table.
                They are merged with a known user's own, and change nothing in the model.
            trust: Likewise, the users whom a user follows.
            explain: Add the column `reasons`.
            exhaustive: Score every candidate, also with a model that retrieves a few hundred.
            timestamp: The time to recommend for. By default the end of the training data.
            settings: `data` keys that describe the tables, as for `predict`.

        Returns:
            user, rank, item and score; title, if the item table has titles; and trending, if an
            unseen user without data got the trending list.
        """
        lists = self._handler.recommend_items(
            users,
            n,
            candidates=candidates,
            exclude=self._read_argument(exclude, EXCLUDE, settings),
            where=where,
            history=self._read_argument(history, HISTORY, settings),
            trust=self._read_argument(trust, TRUST, settings),
            explain=explain,
            exhaustive=exhaustive,
            timestamp=timestamp,
        )
        return build_frame(lists, "user", "trending")

    def find_similar_items(
        self,
        items: Id | Iterable[Id] | None = None,
        n: int = 10,
        *,
        candidates: Iterable[Id] | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> pl.DataFrame:
        """Return the `n` items most similar to each of `items`, which are by default all.

        Returns:
            item, rank, similar_item and score; and the similar item's title, if the item table has
            titles. An unseen item has no rows.
        """
        lists = self._handler.find_similar_items(items, n, candidates=candidates, where=where)
        return build_frame(lists, "item")

    def recommend_followees(
        self,
        users: Id | Iterable[Id] | None = None,
        n: int = 10,
        *,
        history: Rows | None = None,
        trust: Rows | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> pl.DataFrame:
        """Return `n` users whom each user does not follow yet. The arguments are as in `recommend`.

        Returns:
            user, rank, followee and score; and most_followed, if an unseen user without data got
            the most followed users.
        """
        lists = self._handler.recommend_followees(
            users,
            n,
            history=self._read_argument(history, HISTORY, settings),
            trust=self._read_argument(trust, TRUST, settings),
        )
        return build_frame(lists, "user", "most_followed")

    def explain(self, user: Id, item: Id, *, name_strangers: bool = False) -> pl.DataFrame:
        """Return the parts of a prediction: part, user, item, rating and effect.

        The effects add up to the prediction. A part that comes from one rating shows that rating.

        Args:
            name_strangers: Also name users whom `user` does not follow, with their ratings.
        """
        indices = self._users.get_index(user), self._items.get_index(item)
        for index, value in zip(indices, (user, item), strict=True):
            if index == UNKNOWN:
                log.warning("the model has not seen %r", value)
        parts, dataset = explain_prediction(self._fitted, *indices, name_strangers=name_strangers)
        rows, interactions = pl.Series([p.row for p in parts], dtype=pl.Int64), dataset.interactions
        return pl.DataFrame(
            {
                "part": [part.kind for part in parts],
                "user": self._users.ids.gather(pl.Series(interactions.user).gather(rows)),
                "item": self._items.ids.gather(pl.Series(interactions.item).gather(rows)),
                "rating": pl.Series(dataset.ratings).gather(rows),
                "effect": [part.effect for part in parts],
            }
        )

    def with_users(
        self,
        ratings: Source | None = None,
        trust: Source | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> Recommender:
        """Return a copy of the model with these ratings and links folded in, without training.

        It is meant for users who arrived after training. Ratings of items that the model has not
        seen, and links to users whom it has not seen, are dropped.

        Args:
            settings: `data` keys that describe the tables, as for `predict`.
        """
        check_pool_usable("with_users")
        new_ratings = new_links = None
        if ratings is not None:
            new_ratings = parse_table(ratings, RATINGS, self._artifact.layout, settings).frame
        if trust is not None:
            new_links = parse_table(trust, LINKS, self._artifact.layout, settings).frame
        return Recommender(extend_artifact(self._artifact, new_ratings, new_links))

    def update(
        self,
        interactions: Source | None = None,
        trust: Source | None = None,
        items: Source | None = None,
        *,
        delete_users: Id | Iterable[Id] | Source | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Recommender:
        """Return a copy of the model that has learned from new rows, in a fraction of a fit's time.

        Args:
            interactions: With `trust` and `items`, tables as for `fit`.
            delete_users: Users whose ids, interactions and links are removed: ids, a table or a
                file.
            settings: `data` keys that describe the tables, as for `predict`.
        """
        from socialrec.api.updates import update_artifact

        check_pool_usable("update")
        ids = None
        if delete_users is not None:
            if isinstance(delete_users, str) and is_source(delete_users, self._users):
                delete_users = Path(delete_users)
            ids = pl.Series("id", collect_ids(delete_users, "user"), pl.String)
        return Recommender(
            update_artifact(self._artifact, interactions, trust, items, ids, settings)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the directory `path` atomically. Only an earlier model is overwritten."""
        save_artifact(self._artifact, Path(path).expanduser())

    def _predict_ids(self, users: Any, items: Any) -> np.ndarray | float:
        if is_single_id(users) and is_single_id(items):
            pair = (
                np.array([self._users.get_index(users)]),
                np.array([self._items.get_index(items)]),
            )
            return float(predict_ratings(self._fitted, *pair)[0])
        if isinstance(users, Set) or isinstance(items, Set):
            raise SocialrecError("a set has no order to pair users and items by; pass lists")
        user_indices = np.array(self._users.list_indices(collect_ids(users, "user")), np.int32)
        item_indices = np.array(self._items.list_indices(collect_ids(items, "item")), np.int32)
        if len(user_indices) != len(item_indices) and not (
            is_single_id(users) or is_single_id(items)
        ):
            raise SocialrecError(
                f"predict needs one item for each user, but got {len(user_indices)} users and "
                f"{len(item_indices)} items"
            )
        return predict_ratings(
            self._fitted, *map(np.array, np.broadcast_arrays(user_indices, item_indices))
        )

    def _read_argument(
        self, value: Rows | None, schema: RowSchema, settings: Mapping[str, Any] | None
    ) -> Any:
        if value is None or not is_source(value, self._users if schema is TRUST else self._items):
            return value
        return read_records(value, schema, self._artifact.layout, settings)  # type: ignore[arg-type]

    def _check_column_order(self, parsed: ParsedTable, known_count: int) -> None:
        """Reject unnamed columns of which far more ids than `known_count` are known if swapped."""
        pairs = parsed.frame
        if known_count >= pairs.height:
            return
        swapped = np.r_[
            self._users.get_indices(pairs["item"]), self._items.get_indices(pairs["user"])
        ]
        if (swapped != UNKNOWN).sum() > max(2 * known_count, pairs.height):
            user_position, item_position = (parsed.indices[role] + 1 for role in ("item", "user"))
            raise SocialrecError(
                f"{parsed.name} seems to have its users in column {user_position} and its items in "
                f"column {item_position}; set data.user_column={user_position} and "
                f"data.item_column={item_position}"
            )


def load(
    path: str | os.PathLike[str],
    device: str = "cpu",
    *,
    model_class: type[Model] | str | None = None,
) -> Recommender:
    """Load a model that `save`, `socialrec fit` or the train stage wrote, on `cpu` or `cuda`.

    Args:
        model_class: For a model that is not built in, its class or its `module:Class`. A saved
            model cannot choose what is imported.
    """
    return Recommender(load_artifact(Path(path).expanduser(), device, model_class))
