"""Reducing repeated interactions and links to one row for each pair."""

import numpy as np
import polars as pl
import polars.selectors as cs

from socialrec.data.vocabulary import build_vocabulary, encode_ids

COUNT_DECIMALS = 9
"""Totals are rounded, so that 0.1 + 0.2 - 0.3 is 0 in any order."""


def has_events(rows: pl.DataFrame) -> bool:
    """Return whether repeats add up. Among plain ratings, a repeat is a correction."""
    return "count" in rows.columns or "rating" not in rows.columns or rows["rating"].has_nulls()


def aggregate_interactions(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each (user, item), sorted: the latest by time, or else the last.

    It has the pair's latest rating and total count, where a row without a count adds 1. A pair
    whose total is 0 or less is dropped, unless it has a rating. The result has no `count` if
    `rows` has none and no event repeats.
    """
    keys = _sort_pairs(rows, "user", "item")
    pairs = rows[keys.filter("is_latest")["index"]]
    if not has_events(rows) or ("count" not in rows.columns and pairs.height == rows.height):
        return pairs
    order = keys["index"].to_numpy()
    starts = keys["is_latest"].shift(fill_value=True).arg_true().to_numpy()
    counts = rows["count"].fill_null(1.0).to_numpy() if "count" in rows else np.ones(len(rows))
    totals = np.add.reduceat(counts[order], starts, dtype=np.float64)
    pairs = pairs.with_columns(count=pl.Series(totals).round(COUNT_DECIMALS))
    if "rating" in rows.columns:
        ratings = rows["rating"].gather(order)
        positions = np.where(ratings.is_null().to_numpy(), 0, np.arange(len(rows)))
        # For a pair without a rating, this is its first row.
        latest_rated = np.maximum(np.maximum.reduceat(positions, starts), starts)
        pairs = pairs.with_columns(ratings.gather(latest_rated))
    has_interest = pl.col("count") > 0
    is_rated = pl.col("rating").is_not_null() if "rating" in rows.columns else pl.lit(False)
    pairs = pairs.filter(has_interest | is_rated)
    return pairs.with_columns(count=pl.when(has_interest).then("count").otherwise(1.0))


def deduplicate_links(links: pl.DataFrame) -> pl.DataFrame:
    """Return one link for each (truster, trustee), sorted: the latest by time, or else the last."""
    return links[_sort_pairs(links, "truster", "trustee").filter("is_latest")["index"]]


def _sort_pairs(rows: pl.DataFrame, source_column: str, target_column: str) -> pl.DataFrame:
    """Return each row's `index`, sorted by `pair` and then by time, where null is the earliest."""

    def encode_column(column: str) -> pl.Expr:  # numbers sort several times faster than text
        return encode_ids(column, build_vocabulary(rows[column])).cast(pl.Int64)

    keys = rows.select(
        cs.by_name("time", require_all=False),
        pair=encode_column(source_column) * 2**32 + encode_column(target_column),
    )
    keys = keys.with_row_index().sort("pair", maintain_order=True)
    if "time" in keys.columns and (keys["pair"].diff() == 0).any():
        keys = keys.sort("pair", "time", maintain_order=True)
    return keys.with_columns(is_latest=pl.col("pair").ne_missing(pl.col("pair").shift(-1)))
