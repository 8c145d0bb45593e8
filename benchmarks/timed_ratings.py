"""Ratings from item categories and times: `python -m benchmarks.timed_ratings [--validation]`.

Each cell is the RMSE on `ciao-timed` as a ratio to `bias`. Choose settings with `--validation`.
"""

import argparse
import dataclasses
from functools import partial
from typing import NamedTuple

import polars as pl

from benchmarks.measure import Measurement, call_in_subprocess, measure_single_call, print_table
from socialrec.metrics.rating import select_rated
from socialrec.workflow.evaluation import Evaluator
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data
from socialrec.workflow.training import train_model

TARGET_RATIOS = {"random": (0.978, 0.978), "time": (0.985, 0.987)}
"""By `split.by`, on warm and on cold rows."""
TARGET_COST_RATIO = 1.5


class Result(NamedTuple):
    warm_ratio: float
    cold_ratio: float
    training: Measurement


def evaluate_ratings(split_by: str, *, has_context: bool, on_validation: bool) -> Result:
    """Train the rating half of sr-bs-plus. Without `has_context`, drop the categories and times."""
    params = Params({"data.name": "ciao-timed", "model.name": "sr-bs-plus", "split.by": split_by})
    data, test, summary, _ = prepare_data(params)
    if not has_context:
        rows = dataclasses.replace(data.dataset.interactions, time=None)
        dataset = data.dataset.replace(interactions=rows, item_attributes={})
        data = dataclasses.replace(data, dataset=dataset)
    training, artifact = measure_single_call(
        partial(train_model, data, params.get_model_spec(), needs_lists=False)
    )
    if on_validation:
        users, items = (pl.Series(table["id"]) for table in (data.users, data.items))
        rows = data.validation
        test = pl.DataFrame(
            {
                "user": users.gather(rows.user),
                "item": items.gather(rows.item),
                "rating": rows.rating,
            }
        )
    predictions = select_rated(Evaluator(artifact, data.validation, summary).predict_test(test))
    error, bias_error = (
        (pl.col(c) - pl.col("rating")).pow(2).sum() for c in ("prediction", "bias")
    )
    warm, cold = (
        predictions.filter(warm=is_warm).select((error / bias_error).sqrt()).item()
        for is_warm in (True, False)
    )
    return Result(warm, cold, training)


def compare_split(split_by: str, *, on_validation: bool) -> list[str]:
    evaluate = partial(call_in_subprocess, evaluate_ratings, split_by, on_validation=on_validation)
    result, plain = evaluate(has_context=True), evaluate(has_context=False)
    ratios = (
        f"{ratio:.4f} ({target})"
        for ratio, target in zip(result[:2], TARGET_RATIOS[split_by], strict=True)
    )
    costs = (
        f"{a / b:.2f}x ({TARGET_COST_RATIO}x)"
        for a, b in zip(result.training[:2], plain.training[:2], strict=True)
    )
    return [split_by, *ratios, f"{plain.warm_ratio:.4f}, {plain.cold_ratio:.4f}", *costs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true", help="score the validation rows")
    on_validation = parser.parse_args().validation
    print_table(
        ["Split", "Warm (target)", "Cold", "Without categories and times", "Time", "Memory"],
        *(compare_split(split_by, on_validation=on_validation) for split_by in TARGET_RATIOS),
    )


if __name__ == "__main__":
    main()
