"""The comparison models: against Cornac and Surprise, and against a step of SR-BS."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import (
    Comparison,
    Measurement,
    call_in_subprocess,
    measure_call,
    measure_single_call,
)
from benchmarks.peers import call_peer, fit_surprise
from benchmarks.prepared import prepare_dataset, select_warm_rows
from benchmarks.training import measure_step
from socialrec.core.config import compute_batch_size
from socialrec.core.dataset import Interactions
from socialrec.models.spec import ModelSpec
from socialrec.recommend.predictions import predict_ratings
from socialrec.workflow.training import train_model
from socialrec.workflow.training_data import TrainingData, read_training_data

DATASET_NAMES = "ciao", "epinions"
RANK, EPOCH_COUNT = 10, 20
LEARNING_RATES = {
    ("socialrec", "pmf"): (0.002, 0.004, 0.008),
    ("socialrec", "sorec"): (0.1, 0.2, 0.4),
    ("socialrec", "trustsvd"): (0.007,),
    ("Cornac", "pmf"): (0.0003, 0.001, 0.003),
    ("Cornac", "sorec"): (0.001, 0.003, 0.01),
    ("Surprise", "pmf"): (0.002, 0.004, 0.008),
    ("Surprise", "svd++"): (0.007,),
}
"""By library and model. The table shows the lowest RMSE and the lowest time among them."""
MAX_SLOWDOWNS = {"graphrec": 2, "gdsrec": 2, "s4rec": 2, "ghscf": 5, "consisrec": 5, "dscf": 5}
"""Each network's target, as a multiple of the time of SR-BS."""

TrialResult = tuple[float, np.ndarray]
"""The seconds that fitting took, and the predictions for `rows`."""


def run_socialrec_trial(
    data: TrainingData, rows: Interactions, model_name: str, lr: float
) -> TrialResult:
    train_settings = {"epochs": EPOCH_COUNT, "lr": lr, "device": "cpu"}
    spec, models = ModelSpec.resolve({"name": model_name, "d": RANK}, train_settings), []

    def fit_without_validation() -> None:
        models.append(train_model(data, spec, selected_hyperparameters={}).fitted)

    seconds = measure_call(fit_without_validation, repeat_count=3).seconds
    return seconds, predict_ratings(models[-1], rows.user, rows.item)


def run_cornac_trial(
    data: TrainingData, rows: Interactions, model_name: str, lr: float
) -> TrialResult:
    from cornac.data import Dataset, GraphModality
    from cornac.models import PMF, SoRec

    ratings, links = data.dataset.interactions, data.dataset.links
    trainset = Dataset.from_uir(_zip_columns(ratings.user, ratings.item, data.dataset.ratings))
    graph = GraphModality(data=_zip_columns(*links.to_edge_list()))
    trainset.add_modalities(user_graph=graph.build(id_map=trainset.uid_map))
    model_class = PMF if model_name == "pmf" else SoRec
    model = model_class(k=RANK, max_iter=EPOCH_COUNT, learning_rate=lr, seed=0)
    seconds = measure_single_call(lambda: model.fit(trainset))[0].seconds
    predictions = [
        model.rate(trainset.uid_map[user], trainset.iid_map[item])
        for user, item in _zip_columns(rows.user, rows.item)
    ]
    return seconds, np.array(predictions)


def run_surprise_trial(
    data: TrainingData, rows: Interactions, model_name: str, lr: float
) -> TrialResult:
    scale, ratings = data.dataset.scale, data.dataset.interactions.get_columns()
    settings = {"n_factors": RANK, "n_epochs": EPOCH_COUNT, "lr_all": lr, "random_state": 0}
    if model_name == "pmf":  # initialized to predict the mean, as socialrec's is
        algorithm = "SVD"
        settings |= {"biased": False, "init_mean": (scale.mean / RANK) ** 0.5, "init_std_dev": 0.03}
    else:
        algorithm = "SVDpp"
        settings["cache_ratings"] = True
    bounds, pairs = (scale.minimum, scale.maximum), _zip_columns(rows.user, rows.item)
    return call_peer(fit_surprise, algorithm, settings, ratings, bounds, pairs)


def measure_fitting(directory: Path, library: str, model_name: str) -> Measurement:
    """Measure from a library's own data structure to a trained model. The note has the RMSE."""
    run_trial = {
        "socialrec": run_socialrec_trial,
        "Cornac": run_cornac_trial,
        "Surprise": run_surprise_trial,
    }[library]
    data = read_training_data(directory)
    rows = select_warm_rows(data)
    trials = [run_trial(data, rows, model_name, lr) for lr in LEARNING_RATES[library, model_name]]
    errors = [predictions - rows.get_ratings() for _, predictions in trials]
    rmse = np.sqrt(np.square(errors).mean(1)).min()
    return Measurement(min(seconds for seconds, _ in trials), note=f"RMSE {rmse:.4f}")


def compare_factor_models(dataset_names: Sequence[str] = DATASET_NAMES) -> Iterator[Comparison]:
    for dataset_name in dataset_names:
        directory = prepare_dataset(dataset_name)
        for model_name, library, baseline_model, target in (
            ("pmf", "Surprise", "pmf", 2),
            ("pmf", "Cornac", "pmf", 2),
            ("sorec", "Cornac", "sorec", 2),
            ("trustsvd", "Surprise", "svd++", 5),
        ):
            fitting = call_in_subprocess(measure_fitting, directory, "socialrec", model_name)
            baseline = call_in_subprocess(measure_fitting, directory, library, baseline_model)
            workload = f"`{model_name}`, {EPOCH_COUNT} epochs, {dataset_name}"
            yield Comparison(workload, f"{library}, {baseline_model}", fitting, baseline, target)


def compare_networks(dataset_names: Sequence[str] = DATASET_NAMES) -> Iterator[Comparison]:
    for dataset_name in dataset_names:
        directory = prepare_dataset(dataset_name)
        batch_size = compute_batch_size(len(read_training_data(directory).dataset.interactions))
        baseline = call_in_subprocess(measure_step, directory, batch_size)
        for model_name, max_slowdown in MAX_SLOWDOWNS.items():
            step = call_in_subprocess(measure_step, directory, batch_size, model_name)
            workload = f"`{model_name}`, a rating, {dataset_name}, batch {batch_size}"
            yield Comparison(workload, "`sr-bs`", step, baseline, 1 / max_slowdown)


def _zip_columns(*columns: np.ndarray) -> list[tuple[Any, ...]]:
    return list(zip(*(column.tolist() for column in columns), strict=True))
