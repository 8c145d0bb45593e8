"""Lists as polars frames. No polars query runs, so they also work in a forked process."""

from itertools import chain, repeat

import polars as pl

from socialrec.api.query_handler import Lists

REASON_TYPE = pl.Struct(
    {"kind": pl.String, "item": pl.String, "followee": pl.String, "effect": pl.Float64}
)
COLUMN_TYPES = {"rank": None, "score": None, "reasons": pl.List(REASON_TYPE)}
"""Any other column is text. None keeps the type of the array."""


def build_frame(lists: Lists, owner_name: str, unseen_name: str | None = None) -> pl.DataFrame:
    """Return one row for each listed id. The column `unseen_name` exists if an owner is unseen."""
    owners = list(chain.from_iterable(map(repeat, lists.owners, lists.row_counts, strict=True)))
    columns = [pl.Series(owner_name, owners, pl.String)]
    for name, values in lists.columns.items():
        columns.append(pl.Series(name, values, COLUMN_TYPES.get(name, pl.String)))
    if unseen_name and lists.unseen_owners:
        is_unseen = [owner in lists.unseen_owners for owner in owners]
        columns.append(pl.Series(unseen_name, is_unseen, pl.Boolean))
    return pl.DataFrame(columns)
