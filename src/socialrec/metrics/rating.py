"""Rating errors, overall and by slice."""

import hashlib
from typing import Any

import polars as pl
import polars.selectors as cs

DECIMAL_PLACES = 4
ACTIVITY_SLICES = {"0": 0, "1-4": 1, "5-9": 5, "10-19": 10, "20-49": 20, "50-99": 50, "100+": 100}
"""Slices by the user's number of training interactions, with the lower bound of each."""

RatingErrors = dict[str, float | int | None]


def hash_rows(rows: pl.DataFrame) -> str:
    """Return a digest of the scored (user, item, rating) rows that ignores their order."""
    text = (
        rows.select("user", "item", cs.by_name("rating", require_all=False))
        .sort(pl.all())
        .write_csv(float_precision=DECIMAL_PLACES)
    )
    return hashlib.sha256(text.encode()).hexdigest()


def select_rated(rows: pl.DataFrame) -> pl.DataFrame:
    if "rating" not in rows.columns:
        return rows.clear().with_columns(rating=pl.lit(None, pl.Float64))
    return rows.drop_nulls("rating")


def compute_rating_errors(rows: pl.DataFrame, column: str = "prediction") -> RatingErrors:
    """Compute MAE and RMSE of `column` against `rating`. Both are None if there are no rows."""
    if rows.is_empty():
        return {"mae": None, "rmse": None, "n": 0}
    error = (rows[column] - rows["rating"]).to_numpy()
    return {
        "mae": round(float(abs(error).mean()), DECIMAL_PLACES),
        "rmse": round(float((error**2).mean() ** 0.5), DECIMAL_PLACES),
        "n": len(error),
    }


def compute_cold_start_metrics(
    rows: pl.DataFrame, column: str = "prediction"
) -> dict[str, RatingErrors]:
    slices = {"all": rows, "warm": rows.filter("warm"), "cold": rows.filter(~pl.col("warm"))}
    return {name: compute_rating_errors(part, column) for name, part in slices.items()}


def slice_by_activity(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return the non-empty slices of `ACTIVITY_SLICES`."""
    slice_indices = (
        pl.Series(ACTIVITY_SLICES.values()).search_sorted(rows["user_ratings"], side="right") - 1
    )
    parts = {
        name: rows.filter(slice_indices == index) for index, name in enumerate(ACTIVITY_SLICES)
    }
    return {name: part for name, part in parts.items() if part.height}


def compute_distribution_metrics(rows: pl.DataFrame) -> dict[str, Any]:
    """Compute the median's errors and the interval's coverage, if `rows` has those columns."""
    if "median" not in rows.columns:
        return {}
    coverage = pl.col("rating").is_between("low", "high").mean()
    interval = rows.select(coverage=coverage, width=(pl.col("high") - pl.col("low")).mean())
    return {
        "median": compute_cold_start_metrics(rows, "median"),
        "interval": interval.select(pl.all().round(DECIMAL_PLACES)).row(0, named=True),
    }
