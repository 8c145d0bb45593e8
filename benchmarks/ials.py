"""`ials` beside irspack's, on the same loss: `python -m benchmarks.ials [DATASET]`."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from irspack import IALSRecommender
from scipy.sparse import csr_matrix

from benchmarks.measure import TABLE_HEADER, Comparison, Measurement, measure_single_call
from benchmarks.prepared import prepare_dataset
from socialrec.core.kernels import get_thread_count
from socialrec.core.protocols import FitContext
from socialrec.models.ranking.history import build_training_matrix
from socialrec.models.ranking.ials import IALS, IALSConfig
from socialrec.models.spec import ModelSpec
from socialrec.recommend.validation import create_fit_context
from socialrec.workflow.training_data import read_training_data

FACTOR_COUNT, TARGET_SPEEDUP = 256, 2


def compare_ials(dataset_name: str = "gbsr-yelp") -> Iterator[Comparison]:
    """Both fits run the same epochs on the same threads. `ials` scores both sets of factors."""
    directory = Path(dataset_name) if Path(dataset_name).is_dir() else prepare_dataset(dataset_name)
    data, spec = read_training_data(directory), ModelSpec.resolve({"name": "ials"}, {})
    evaluate = create_fit_context(spec, data.dataset, data.validation).evaluate_ranking
    assert evaluate
    IALS(IALSConfig(d=2), data.dataset, spec.train).fit(FitContext())  # compiles the kernels
    model = IALS(config := IALSConfig(d=FACTOR_COUNT), data.dataset, spec.train)
    seconds = measure_single_call(partial(model.fit, FitContext()))[0].seconds
    measurement = Measurement(seconds, note=f"NDCG@20 {evaluate(model):.4f}")

    preferences = build_training_matrix(data.dataset)
    reference = IALSRecommender(
        csr_matrix(preferences),
        FACTOR_COUNT,
        alpha0=config.unobserved_weight,
        reg=model.weights["penalty"].item(),
        n_threads=get_thread_count(),
        train_epochs=spec.train.epochs,
    )
    seconds = measure_single_call(reference.learn)[0].seconds
    model.weights = model.train_item_factors(preferences, reference.get_item_embedding().copy(), 0)
    baseline = Measurement(seconds, note=f"NDCG@20 {evaluate(model):.4f}")
    workload = f"Fit `ials`, {FACTOR_COUNT} factors, {directory.name}"
    yield Comparison(workload, "irspack", measurement, baseline, TARGET_SPEEDUP)


if __name__ == "__main__":
    print(TABLE_HEADER, *compare_ials(*sys.argv[1:]), sep="\n")
