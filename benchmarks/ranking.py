"""Top-N accuracy on the published splits: `python -m benchmarks.ranking --help`.

Settings and epochs are selected on a tenth of the training rows. The model is then fitted on all
of them, and scored on the whole test file. Finished fits are cached, so an interrupted run resumes.
Given prepared directories in place of names, it needs no polars.
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from benchmarks.measure import format_row
from benchmarks.prepared import CACHE_DIRECTORY, prepare_dataset
from socialrec.core.dataset import UNKNOWN
from socialrec.core.files import read_json
from socialrec.core.protocols import FitResult
from socialrec.core.query import Query
from socialrec.metrics.ranking import compute_mean_metrics, find_ranks
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend.lists import recommend_items
from socialrec.recommend.validation import evaluate_lists
from socialrec.workflow.cache import compute_training_key, get_cached_result
from socialrec.workflow.params import Params, parse_assignments
from socialrec.workflow.training import refit_model, train_model
from socialrec.workflow.training_data import read_refit_data, read_table, read_training_data

DATASET_NAMES = "gbsr-douban-book", "gbsr-yelp", "gbsr-epinions"
TUNED_SETTINGS_PATH = Path(__file__).with_name("ranking.json")
"""By model and dataset: the best on validation rows of the settings that were tried."""
CUTOFF = 20
HEADER = "Data", "Model", "Settings", "Validation", "Recall@20", "NDCG@20", "Seeds", "Fit seconds"

Settings = dict[str, Any]


class PublishedSplit:
    def __init__(self, directory: Path) -> None:
        self.directory, self.data = directory, read_training_data(directory)

    def select_epochs(self, settings: Settings) -> dict[str, Any]:
        """Train without the validation rows, and score the lists of all their users."""
        spec = Params(settings).get_model_spec()

        def train() -> dict[str, Any]:
            start = time.perf_counter()
            artifact = train_model(self.data, spec)
            seconds, result = time.perf_counter() - start, artifact.result
            metric = evaluate_lists(artifact.fitted, self.data.validation, spec.metric)
            selected = result.best_epoch, result.selected_hyperparameters
            return {"validation": metric, "seconds": seconds, "selected": selected}

        return get_cached_result(CACHE_DIRECTORY / "selection", self._get_key(settings), train)

    def evaluate_refit(self, settings: Settings) -> dict[str, float]:
        """Return the test metrics, and the time of both fits."""
        selection = self.select_epochs(settings)

        def refit() -> dict[str, float]:
            data, spec = read_refit_data(self.directory), Params(settings).get_model_spec()
            assert data, "the split needs split.refit"
            start = time.perf_counter()
            artifact = refit_model(data, spec, FitResult([], *selection["selected"]))
            seconds = selection["seconds"] + time.perf_counter() - start
            return self._score_test_rows(artifact) | {"seconds": seconds}

        return get_cached_result(CACHE_DIRECTORY / "refit", self._get_key(settings), refit)

    def _get_key(self, settings: Settings) -> str:
        return compute_training_key(self.data, Params(settings).get_model_spec())

    def _score_test_rows(self, artifact: ModelArtifact) -> dict[str, float]:
        """A user without training rows counts too, with the list of `UNKNOWN`."""
        test = read_table(self.directory / "split", "test", "user", "item")
        users = _find_indices(test["user"], artifact.users["id"])
        items = _find_indices(test["item"], artifact.items["id"])
        lists = recommend_items(artifact.fitted, Query(np.unique(users), CUTOFF))
        test_users = _find_indices(test["user"], test["user"].unique())
        return compute_mean_metrics(test_users, find_ranks(lists, users, items), CUTOFF)


def _find_indices(ids: pa.ChunkedArray, vocabulary: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return compute.index_in(ids, vocabulary).fill_null(UNKNOWN).to_numpy().astype(np.int64)


def expand_grid(assignments: list[str]) -> list[Settings]:
    """Return every combination of assignments of the form `key=first,second`."""
    pairs = (assignment.partition("=") for assignment in assignments)
    options = [[f"{key}={value}" for value in values.split(",")] for key, _, values in pairs]
    return [parse_assignments(list(choice)) for choice in itertools.product(*options)]


def evaluate_model(
    split: PublishedSplit, model_name: str, grid: list[Settings], seed_count: int
) -> Iterator[list[object]]:
    """Yield a row for each point of `grid`, and the test metrics of the best on validation rows."""
    fixed = {"model.name": model_name, "train.objective": "ranking"}
    best_metric, best_settings = -1.0, grid[0]

    def create_row(settings: Settings, metric: float, *cells: object) -> list[object]:
        text = " ".join(f"{key}={value}" for key, value in settings.items())
        return [split.directory.name, model_name, text, f"{metric:.4f}", *cells]

    for settings in grid:
        selection = split.select_epochs(fixed | settings)
        if selection["validation"] > best_metric:
            best_metric, best_settings = selection["validation"], settings
        if len(grid) > 1 or not seed_count:
            seconds = f"{selection['seconds']:.1f}, epoch {selection['selected'][0]}"
            yield create_row(settings, selection["validation"], "", "", "", seconds)
    seeds = ({"train.seed": seed} for seed in range(seed_count))
    if runs := [split.evaluate_refit(fixed | best_settings | seed) for seed in seeds]:
        recall, ndcg, duration = (
            mean(r[key] for r in runs) for key in ("recall", "ndcg", "seconds")
        )
        cells = f"{recall:.4f}", f"{ndcg:.4f}", seed_count, f"{duration:.1f}"
        yield create_row(best_settings, best_metric, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=DATASET_NAMES, help="names or directories")
    parser.add_argument("--models", nargs="+", default=["popular", "ials"])
    parser.add_argument("--seeds", type=int, default=1, help="0 leaves the test rows unread")
    parser.add_argument(
        "--set",
        nargs="+",
        default=[],
        metavar="KEY=VALUE[,VALUE]",
        help=f"a grid, whose values override those in {TUNED_SETTINGS_PATH.name}",
    )
    arguments, tuned_settings = parser.parse_args(), read_json(TUNED_SETTINGS_PATH)
    print(format_row(HEADER), format_row(["---"] * len(HEADER)), sep="\n")
    for name in arguments.data:
        split = PublishedSplit(Path(name) if Path(name).is_dir() else prepare_dataset(name))
        for model_name in arguments.models:
            tuned = tuned_settings.get(model_name, {}).get(split.directory.name, {})
            grid = [tuned | settings for settings in expand_grid(arguments.set)]
            for row in evaluate_model(split, model_name, grid, arguments.seeds):
                print(format_row(row), flush=True)


if __name__ == "__main__":
    main()
