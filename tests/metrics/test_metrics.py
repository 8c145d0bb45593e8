import polars as pl

from socialrec.metrics.list_report import compute_activity_metrics
from socialrec.metrics.rating import (
    compute_cold_start_metrics,
    compute_distribution_metrics,
    hash_rows,
)

ROWS = pl.DataFrame(
    {
        "user": ["a", "b", "c"],
        "item": ["x", "x", "x"],
        "rank": [2, None, 1],
        "popular_rank": [None, 4, 6],
        "rating": [5.0, 1.0, 3.0],
        "prediction": [2.0, 5.0, 3.0],
        "bias": [4.0, 2.0, 2.0],
        "warm": [True, True, False],
        "user_ratings": [4, 5, 0],
    }
)


def test_errors_match_a_worked_example():
    assert compute_cold_start_metrics(ROWS) == {
        "all": {"mae": 2.3333, "rmse": 2.8868, "n": 3},
        "warm": {"mae": 3.5, "rmse": 3.5355, "n": 2},
        "cold": {"mae": 0, "rmse": 0, "n": 1},
    }
    assert compute_cold_start_metrics(ROWS[:2])["cold"] == {"mae": None, "rmse": None, "n": 0}
    slices = compute_activity_metrics(ROWS, 5)
    assert slices.select("user_ratings", "mae", "bias_mae", "mrr", "popular_mrr").rows() == [
        ("0", 0, 1, 1, 0),
        ("1-4", 3, 1, 0.5, 0),
        ("5-9", 4, 1, 0, 0.25),
    ]


def test_the_median_and_the_interval_are_reported_separately():
    metrics = compute_distribution_metrics(ROWS.with_columns(median=3.0, low=3.0, high=5.0))
    assert metrics["median"]["warm"]["mae"] == 2
    assert metrics["interval"] == {"coverage": 0.6667, "width": 2}


def test_the_row_digest_depends_on_each_column_but_not_on_the_order():
    rows = pl.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "rating": [1.0, 2.0]})
    assert hash_rows(rows.reverse()) == hash_rows(rows)
    for column in rows.columns:
        assert hash_rows(rows.with_columns(pl.col(column).reverse())) != hash_rows(rows)
