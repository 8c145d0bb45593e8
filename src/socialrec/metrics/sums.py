"""Error sums by group of users: the sufficient statistics of a paired comparison."""

import zlib

import numpy as np
import polars as pl

from socialrec.metrics.rating import slice_by_activity

GROUP_COUNT = 32
"""Enough to estimate a variance from, and few enough to commit."""

ErrorSums = np.ndarray
"""Shape (3, groups): the row count, and the sums of absolute and of squared errors."""


def compute_error_sums(
    rows: pl.DataFrame, group_count: int, column: str = "prediction"
) -> ErrorSums:
    """Sum the errors of `column` by the column `group`, an index from 0."""
    group, error = rows["group"].to_numpy(), (rows[column] - rows["rating"]).to_numpy()
    return np.array(
        [np.bincount(group, terms, group_count) for terms in (None, abs(error), error**2)]
    )


def compute_slice_error_sums(rows: pl.DataFrame) -> dict[str, list[list[float]]]:
    """Sum the errors of warm rows and of each activity slice, by a hash of the user id."""
    group = [zlib.crc32(user.encode()) % GROUP_COUNT for user in rows["user"]]
    rows = rows.with_columns(group=pl.Series(group))
    slices = {"warm": rows.filter("warm"), **slice_by_activity(rows)}
    sums = {name: compute_error_sums(part, GROUP_COUNT).round(3) for name, part in slices.items()}
    return {name: [s[0].astype(int).tolist(), *s[1:].tolist()] for name, s in sums.items()}
