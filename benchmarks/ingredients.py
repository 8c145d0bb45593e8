"""What each ingredient adds to the ratings of sr-bs-plus: `python -m benchmarks.ingredients`."""

import argparse
from collections.abc import Sequence

from benchmarks.measure import print_table
from benchmarks.prepared import select_warm_rows
from socialrec.models.rating.srbs_plus.config import COMPONENTS
from socialrec.models.spec import ModelSpec
from socialrec.recommend.predictions import evaluate_rmse
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data
from socialrec.workflow.training import train_model


def compute_ratios(dataset_name: str, components: Sequence[str]) -> list[str]:
    """Return the warm validation RMSE over `bias`'s: whole, without each, and with attention."""
    data = prepare_data(Params({"data.name": dataset_name})).training
    warm_rows = select_warm_rows(data.drop_unlisted_items())

    def train_and_evaluate(**model_settings: object) -> float:
        artifact = train_model(data, ModelSpec.resolve(model_settings, {}), needs_lists=False)
        return evaluate_rmse(artifact.fitted, warm_rows)

    variants: list[dict[str, object]] = [{"without": name} for name in ("", *components)]
    variants.append({"graph_attention": True})
    bias_rmse = train_and_evaluate(name="bias")
    return [f"{train_and_evaluate(**variant) / bias_rmse:.4f}" for variant in variants]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["filmtrust", "ciao", "epinions"])
    parser.add_argument("--without", nargs="+", default=["trust", "graph"], choices=COMPONENTS)
    arguments = parser.parse_args()
    labels = (f"Without `{name}`" for name in arguments.without)
    rows = ([name, *compute_ratios(name, arguments.without)] for name in arguments.data)
    print_table(["Data", "Whole", *labels, "With attention"], *rows)
