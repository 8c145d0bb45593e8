"""NDCG of the default lists beside the strongest simple baseline, on test rows.

Run `python -m benchmarks.list_quality [TABLE]...`. Finished fits are cached.
"""

import argparse
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Any

import numpy as np
import polars as pl

from benchmarks.measure import print_table
from benchmarks.prepared import CACHE_DIRECTORY
from socialrec.core.metric_names import Metric
from socialrec.core.sections import RecommendConfig
from socialrec.features.trending import list_decay_rates
from socialrec.metrics.list_report import compute_ranking_metrics, drop_repeated_pairs
from socialrec.metrics.ranking import NOT_LISTED, encode_pairs, find_ranks
from socialrec.metrics.rating import slice_by_activity
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend.validation import evaluate_lists
from socialrec.workflow.cache import get_cached_result
from socialrec.workflow.evaluation import INDEX_COLUMNS, Evaluator
from socialrec.workflow.lists import ListTask, compute_lists
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import PreparedData, prepare_data
from socialrec.workflow.training import train_model

CUTOFF, PUBLISHED_CUTOFF = 10, 20
TEMPORAL_ENDS = 0.8, 0.9, 1
PUBLISHED_SPLITS = "gbsr-douban-book", "gbsr-yelp", "gbsr-epinions"
IALS_GRID = {"model.d": (8, 32, 128, 256), "model.penalty": (0.35, 0.7, 1.4, 2.8)}
IALS_WEIGHTS = 0.015, 0.05, 0.2, 0.8

TableRows = Iterator[list[str]]


def train_for_ranking(
    data: PreparedData, settings: dict[str, Any], **selected: float
) -> ModelArtifact:
    """Train once, on the validation rows too if the split has a refit."""
    spec = Params({"train.objective": "ranking"} | settings).get_model_spec()
    return train_model(data.refit or data.training, spec, selected_hyperparameters=selected)


def rank_test_rows(data: PreparedData, artifact: ModelArtifact, k: int = CUTOFF) -> pl.DataFrame:
    """Return the distinct test pairs, with their `rank` and whether they are `known`."""
    fitted, validation = artifact.fitted, data.training.validation
    evaluator = Evaluator(artifact, validation[:0] if data.refit else validation, data.summary)
    rows = drop_repeated_pairs(evaluator.predict_test(data.test))
    users, items = (rows[name].to_numpy() for name in INDEX_COLUMNS)
    task = ListTask.for_test(fitted, evaluator.validation)
    task = task._replace(users=np.unique(users).astype(np.int64))
    lists = compute_lists(fitted, task, RecommendConfig(), k).lists
    dataset = fitted.dataset
    is_known = (dataset.by_user.degree[users] > 0) & (dataset.by_item.degree[items] > 0)
    seen = encode_pairs(dataset.interactions.user, dataset.interactions.item)
    return rows.with_columns(
        rank=pl.Series(find_ranks(lists, users, items)).replace(NOT_LISTED, None),
        known=is_known & ~np.isin(encode_pairs(users, items), seen),
    )


def compute_ndcg(rows: pl.DataFrame, k: int = CUTOFF) -> float:
    return compute_ranking_metrics(rows, "rank", k)["ndcg"] or 0.0


def evaluate_cut(data_settings: dict[str, Any], end: float) -> dict[str, float]:
    """The trending list gets the half-life that is best on the test rows themselves."""
    data = prepare_data(
        Params(data_settings | {"split.by": "time", "split.refit": True, "split.end": end})
    )
    assert data.refit
    trending = [
        rank_test_rows(data, train_for_ranking(data, {"model.name": "popular"}, decay_rate=rate))
        for rate in list_decay_rates(data.refit.dataset.interactions)
    ]
    rows = rank_test_rows(data, train_for_ranking(data, {}))
    return {
        "known": compute_ndcg(rows.filter("known")),
        "trending known": max(compute_ndcg(ranks.filter("known")) for ranks in trending),
        "all": compute_ndcg(rows),
        "trending all": max(map(compute_ndcg, trending)),
    }


def tabulate_temporal(names: Sequence[str] = ("ciao-timed", "epinions-timed")) -> TableRows:
    """A name may also be a directory with dated interactions."""
    yield ["Data", "Test rows", "`sr-bs-plus`", "Trending", "Ratio", "At each cut"]
    for name in names:
        settings = {"data.name": name} | ({"data.source": name} if "/" in name else {})
        cuts = [_get_cached(evaluate_cut, settings, end) for end in TEMPORAL_ENDS]
        for part in ("known", "all"):
            own, trending = ([cut[key] for cut in cuts] for key in (part, f"trending {part}"))
            ratios = ", ".join(f"{a / b:.2f}" for a, b in zip(own, trending, strict=True))
            yield [name, part, *_format_pair(mean(own), mean(trending)), ratios]


def evaluate_new_users(name: str) -> list[float]:
    data = prepare_data(Params({"data.name": name, "split.by": "user"}))
    artifacts = (train_for_ranking(data, {"model.name": n}) for n in ("sr-bs-plus", "popular"))
    linked_users = data.training.users["id"].drop_null().to_pylist()
    is_linked = pl.col("user").is_in(linked_users)
    return [compute_ndcg(rank_test_rows(data, a).filter(is_linked)) for a in artifacts]


def tabulate_new_users(names: Sequence[str] = ("ciao", "epinions")) -> TableRows:
    yield ["Data", "`sr-bs-plus`", "`popular`", "Ratio"]
    for name in names:
        yield [name, *_format_pair(*_get_cached(evaluate_new_users, name))]


def evaluate_against_ials(name: str) -> dict[str, Any]:
    """Tune iALS on validation rows, by one pass of coordinate search from its defaults."""
    data = prepare_data(Params({"data.name": name}))
    best: dict[str, Any] = {"model.name": "ials", "model.d": 32}
    scores: dict[str, float] = {}

    def validate(settings: dict[str, Any]) -> float:
        if (key := str(sorted(settings.items()))) not in scores:
            fitted, rows = train_for_ranking(data, settings).fitted, data.training.validation
            rows = rows.mask_items(fitted.dataset.item_count)
            scores[key] = evaluate_lists(fitted, rows, Metric("ndcg", CUTOFF))
        return scores[key]

    for key, values in reversed((IALS_GRID | {"model.unobserved_weight": IALS_WEIGHTS}).items()):
        best = max((best | {key: value} for value in values), key=validate)
    models = {"ials": best, "popular": {"model.name": "popular"}, "sr-bs-plus": {}}
    ndcg = {
        label: compute_ndcg(rank_test_rows(data, train_for_ranking(data, settings)))
        for label, settings in models.items()
    }
    return ndcg | {"settings": " ".join(f"{k}={v}" for k, v in best.items() if k != "model.name")}


def tabulate_rated(names: Sequence[str] = ("filmtrust", "ciao", "douban", "demo")) -> TableRows:
    yield ["Data", "`popular`", "`sr-bs-plus`", "`ials`", "Ratio", "Settings of `ials`"]
    for name in names:
        result = _get_cached(evaluate_against_ials, name)
        pair = _format_pair(result["sr-bs-plus"], result["ials"])
        yield [name, f"{result['popular']:.4f}", *pair, result["settings"]]


def evaluate_published(name: str, seed: int, without: str) -> dict[str, float]:
    data = prepare_data(Params({"data.name": name}))
    artifact = train_for_ranking(data, {"train.seed": seed, "model.without": without})
    rows = rank_test_rows(data, artifact, PUBLISHED_CUTOFF)
    recall = compute_ranking_metrics(rows, "rank", PUBLISHED_CUTOFF)["recall"] or 0.0
    slices = {"all": rows} | slice_by_activity(rows)
    return {"recall": recall} | {k: compute_ndcg(v, PUBLISHED_CUTOFF) for k, v in slices.items()}


def tabulate_published(names: Sequence[str] = PUBLISHED_SPLITS) -> TableRows:
    yield ["Data", "Recall@20", "NDCG@20", "By seed"]
    for name in names:
        runs = [_get_cached(evaluate_published, name, seed, "") for seed in range(3)]
        means = (f"{mean(run[key] for run in runs):.4f}" for key in ("recall", "all"))
        yield [name, *means, ", ".join(f"{run['all']:.4f}" for run in runs)]


def tabulate_trust(names: Sequence[str] = PUBLISHED_SPLITS) -> TableRows:
    """Give NDCG@20 with the trust graph over that without, by the length of the history."""
    runs = {n: [_get_cached(evaluate_published, n, 0, key) for key in ("", "trust")] for n in names}
    slices = [key for key in max((full for full, _ in runs.values()), key=len) if key != "recall"]
    yield ["Data", *slices]
    for name, (full, ablated) in runs.items():
        yield [name, *(f"{full[k] / ablated[k]:.3f}" if ablated.get(k) else "" for k in slices)]


def _get_cached(function: Any, *args: Any) -> Any:
    key = [function.__name__, *args]
    return get_cached_result(CACHE_DIRECTORY / "list_quality", key, lambda: function(*args))


def _format_pair(value: float, baseline: float) -> list[str]:
    return [f"{value:.4f}", f"{baseline:.4f}", f"{value / baseline:.2f}"]


if __name__ == "__main__":
    tables = {
        "published": tabulate_published,
        "trust": tabulate_trust,
        "rated": tabulate_rated,
        "new-users": tabulate_new_users,
        "temporal": tabulate_temporal,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=tables)
    parser.add_argument("--data", nargs="+", help="in place of a table's own data sets")
    arguments = parser.parse_args()
    for table_name in arguments.tables or tables:
        print_table(*tables[table_name](*filter(None, [arguments.data])))
