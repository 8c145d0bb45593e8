"""Ranking metrics of a table of held-out rows, each with its rank in the user's list.

The table has the columns `user`, `item`, `known`, and `rank` and `popular_rank`, which are null for
an item that is not listed. A pair may occur several times, and counts once.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from socialrec.core.metric_names import RANKING_METRICS, TOP10_CUTOFF, Metric
from socialrec.metrics.ranking import (
    NOT_LISTED,
    RankedLists,
    compute_coverage,
    compute_mean_metrics,
)
from socialrec.metrics.rating import (
    DECIMAL_PLACES,
    compute_rating_errors,
    select_rated,
    slice_by_activity,
)


def compute_list_report(
    rows: pl.DataFrame,
    lists_by_column: Mapping[str, RankedLists],
    k: int,
    catalog_size: int,
    high_rating: float | None,
) -> dict[str, dict[str, Any]]:
    """Return the sections `ranking` and `top10` of a metrics file.

    Args:
        rows: Also with `user_index`, the user in the lists.
        lists_by_column: The lists behind `rank` and `popular_rank`.
        high_rating: The lowest rating of `top10.high`. None for data without ratings.
    """
    rows = drop_repeated_pairs(rows)
    top10_slices = {"all": rows}
    if high_rating is not None and "rating" in rows.columns:
        top10_slices["high"] = rows.filter(pl.col("rating") >= high_rating)

    def score_slice(
        part: pl.DataFrame, column: str, cutoff: int, labels: Mapping[str, str]
    ) -> dict[str, Any]:
        metrics = compute_ranking_metrics(part, column, cutoff)
        users = part["user_index"].to_numpy()
        coverage = compute_coverage(lists_by_column[column], users, cutoff, catalog_size)
        return {label: metrics[name] for name, label in labels.items()} | {
            "coverage": round(coverage, DECIMAL_PLACES) if part.height else None,
            "n": part["user"].n_unique(),
        }

    def score_section(
        slices: Mapping[str, pl.DataFrame], cutoff: int, labels: Mapping[str, str]
    ) -> dict[str, Any]:
        own, popular = (
            {name: score_slice(part, column, cutoff, labels) for name, part in slices.items()}
            for column in ("rank", "popular_rank")
        )
        return own | {"popular": popular}

    labels = {name: str(Metric(name, k)) for name in RANKING_METRICS}
    return {
        "ranking": score_section({"all": rows, "known": rows.filter("known")}, k, labels),
        "top10": score_section(top10_slices, TOP10_CUTOFF, {"ndcg": "ndcg", "recall": "recall"}),
    }


def compute_activity_metrics(rows: pl.DataFrame, k: int) -> pl.DataFrame:
    """Return one row for each slice of the users' history, with the metrics and the baselines'.

    The errors are null for a model without predicted ratings.
    """
    table = []
    for name, part in slice_by_activity(rows).items():
        rated = select_rated(part) if "prediction" in part.columns else part.clear()
        errors, bias = (compute_rating_errors(rated, column) for column in ("prediction", "bias"))
        part = drop_repeated_pairs(part)
        popular = compute_ranking_metrics(part, "popular_rank", k)
        table.append(
            {"user_ratings": name, **errors, "bias_mae": bias["mae"], "bias_rmse": bias["rmse"]}
            | {"users": part["user"].n_unique(), "k": k}
            | compute_ranking_metrics(part, "rank", k)
            | {f"popular_{metric}": value for metric, value in popular.items()}
        )
    return pl.DataFrame(table)


def compute_ranking_metrics(rows: pl.DataFrame, column: str, k: int) -> dict[str, float | None]:
    """Compute the rounded means over users, of distinct pairs. They are None without rows."""
    if rows.is_empty():
        return dict.fromkeys(RANKING_METRICS)
    means = compute_mean_metrics(rows["user"].rank("dense").to_numpy(), get_ranks(rows, column), k)
    return {name: round(mean, DECIMAL_PLACES) for name, mean in means.items()}


def get_ranks(rows: pl.DataFrame, column: str) -> np.ndarray:
    return rows[column].fill_null(NOT_LISTED).to_numpy()


def drop_repeated_pairs(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.unique(["user", "item"], keep="last", maintain_order=True)
