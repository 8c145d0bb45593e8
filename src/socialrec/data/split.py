"""The split stage: training, validation and test rows, and the indices of users and items.

The vocabularies come from training rows, links and the item table. An id that occurs only in
held-out rows gets the index `UNKNOWN`, so that those rows cannot affect even the size of an
embedding table. A published data set's item table is derived from all of its rows, so the items
without training rows are marked as unlisted there.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from socialrec.core.errors import SocialrecError
from socialrec.core.indices import UNLISTED_COLUMN
from socialrec.data.config import SplitConfig
from socialrec.data.holdout import compute_holdout_size
from socialrec.data.tables import InputTables
from socialrec.data.vocabulary import build_vocabulary, encode_ids

INTERACTION_COLUMNS = "user", "item", "rating", "count", "time"
TRAIN, VALID, TEST = range(3)
"""The physical values of `holdout.PART`."""


class SplitTables(NamedTuple):
    """The ids of users and items by index; `links`, `train` and `valid` by index; `test` by id.

    `items` also has the columns of the item table. A missing rating or time is null in `test`, and
    NaN elsewhere. The `refit` tables have their own indices, and no rows unless `split.refit`.
    """

    users: pl.DataFrame
    items: pl.DataFrame
    links: pl.DataFrame
    train: pl.DataFrame
    valid: pl.DataFrame
    test: pl.DataFrame
    refit_users: pl.DataFrame
    refit_items: pl.DataFrame
    refit_links: pl.DataFrame
    refit_train: pl.DataFrame


def split_tables(tables: InputTables, config: SplitConfig) -> SplitTables:
    train, valid, test = _partition_rows(tables.ratings, config)
    _validate_parts(train, valid, test, config)
    if "rating" in train.columns and train["rating"].min() == train["rating"].max():
        # The few ratings among these events show no scale.
        train, valid, test = (part.drop("rating") for part in (train, valid, test))
    encoded = _encode_tables(tables, tables.links, train, valid, test)
    if tables.refit_ratings is None or tables.refit_links is None:
        refit = [table.clear() for table in encoded]
    else:
        rows, no_rows, _ = _partition_rows(tables.refit_ratings, config.replace(valid=0))
        rows = rows if "rating" in train.columns else rows.drop("rating", strict=False)
        refit = _encode_tables(tables, tables.refit_links, rows, no_rows, test)
    return SplitTables._make([*encoded, test, *refit[:-1]])


def _partition_rows(ratings: pl.DataFrame, config: SplitConfig) -> list[pl.DataFrame]:
    part = (_complete_parts if "part" in ratings.columns else _assign_random_parts)(ratings, config)
    ratings = ratings.select(cs.by_name(*INTERACTION_COLUMNS, require_all=False))
    if "count" in ratings.columns:  # a part without repeats has none
        ratings = ratings.with_columns(pl.col("count").fill_null(1.0))
    return [ratings.filter(part == part_index) for part_index in (TRAIN, VALID, TEST)]


def _encode_tables(
    tables: InputTables,
    links: pl.DataFrame,
    train: pl.DataFrame,
    valid: pl.DataFrame,
    test: pl.DataFrame,
) -> list[pl.DataFrame]:
    """Return the users and the items, and `links`, `train` and `valid` by index."""
    users = build_vocabulary(train["user"], links["truster"], links["trustee"])
    items = _index_items(tables, train["item"], pl.concat([valid["item"], test["item"]]))
    if "count" in train.columns and (train["count"] == 1).all():
        train = train.drop("count")
    missing_to_nan = cs.float().fill_null(np.nan)
    encoded = encode_ids("user", users), encode_ids("item", items["id"]), missing_to_nan
    links = links.with_columns(
        encode_ids("truster", users), encode_ids("trustee", users), missing_to_nan
    )
    return [
        users.to_frame(),
        items,
        links,
        train.with_columns(encoded),
        valid.with_columns(encoded),
    ]


def _index_items(
    tables: InputTables, training_ids: pl.Series, held_out_ids: pl.Series
) -> pl.DataFrame:
    """Return the item table by index: the training items first, then those that only it has."""
    ids = build_vocabulary(training_ids)
    if tables.items is None:
        return ids.to_frame()
    other_ids = tables.items["id"].filter(~tables.items["id"].is_in(ids.implode())).sort()
    marks = {}
    if tables.summary.get("derived_items"):
        other_ids = other_ids.filter(other_ids.is_in(held_out_ids.implode()))
        marks[UNLISTED_COLUMN] = pl.int_range(pl.len()) >= len(ids)
    all_ids = pl.concat([ids, other_ids]).to_frame()
    return all_ids.join(tables.items, "id", "left", maintain_order="left").with_columns(**marks)


def _assign_random_parts(ratings: pl.DataFrame, config: SplitConfig) -> np.ndarray:
    row_count = ratings.height
    part, order = np.full(row_count, TRAIN, np.int8), _generate_permutation(row_count, config.seed)
    if config.by == "user":
        user = ratings["user"].rle_id().to_numpy()
        user_count = int(user[-1]) + 1
        user_order = _generate_permutation(user_count, config.seed)
        part[np.isin(user, _take_holdout(user_order, config.test, user_count))] = TEST
    else:
        part[_take_holdout(order, config.test, row_count)] = TEST
    part[_take_holdout(order[part[order] == TRAIN], config.valid, row_count)] = VALID
    return part


def _complete_parts(ratings: pl.DataFrame, config: SplitConfig) -> np.ndarray:
    """Return the filter's parts. Missing validation rows are sampled from the training rows."""
    part = ratings["part"].to_physical().to_numpy(writable=True)
    if not (part == VALID).any():
        rows = np.flatnonzero(part == TRAIN)
        order = _generate_permutation(len(rows), config.seed)
        part[rows[_take_holdout(order, config.valid, len(rows))]] = VALID
    return part


def _generate_permutation(count: int, seed: int) -> np.ndarray:
    # NumPy keeps raw streams the same across releases; it does not promise that of `permutation`.
    return np.argsort(np.random.PCG64(seed).random_raw(count))


def _take_holdout(order: np.ndarray, share: float, total_count: int) -> np.ndarray:
    """Return the last entries of `order`, as many as `share` of `total_count`."""
    return order[max(len(order) - compute_holdout_size(share, total_count), 0) :]


def _validate_parts(
    train: pl.DataFrame, valid: pl.DataFrame, test: pl.DataFrame, config: SplitConfig
) -> None:
    if train.height < 2 or (config.valid and valid.is_empty()):
        raise SocialrecError(
            "there are too few interactions to hold some out and train on the rest"
        )
    is_fully_rated = "rating" in train.columns and not train["rating"].has_nulls()
    if is_fully_rated and train["rating"].n_unique() == 1:
        raise SocialrecError(
            f"every training rating is {train['rating'][0]:g}, so there is nothing to predict"
        )
    if config.test and test.is_empty():
        raise SocialrecError("no test rows: add a test file beside the train file")
