"""The data set sizes and errors that the papers report."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from socialrec.metrics.significance import Metric

COUNT_NAMES = ("users", "items", "ratings", "links")


def get_published_counts(dataset: str) -> dict[str, int]:
    return dict(zip(COUNT_NAMES, _read_values()["counts"].get(dataset, ()), strict=False))


def get_published_errors(dataset: str, name: str, metric: Metric) -> dict[str, float]:
    """Return the error of the model or variant `name`, by paper."""
    errors = {}
    for paper, by_dataset in _read_values()["errors"].items():
        mae, rmse = by_dataset.get(dataset, {}).get(name) or (None, None)
        if error := rmse if metric == "rmse" else mae:
            errors[paper] = error
    return errors


@cache
def _read_values() -> Any:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
