"""The ranking objective: its resolution, and `run`, `tune` and `compare` on its metrics."""

import pickle
from statistics import mean, stdev

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from scipy import stats

import socialrec
from socialrec import SocialrecError
from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.files import read_json
from socialrec.core.metric_names import Metric
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.models.spec import ModelSpec
from socialrec.recommend.predictions import predict_columns, predict_ratings
from socialrec.recommend.validation import create_fit_context, evaluate_lists
from socialrec.workflow import tuning
from socialrec.workflow.comparison_report import write_report
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data
from socialrec.workflow.stages import run_stages
from socialrec.workflow.training import train_model

SIZES = {"users": 120, "items": 90, "ratings": 2000, "links": 300}
DEMO = {f"demo.{key}": value for key, value in SIZES.items()}
CLICKS = DEMO | {"demo.feedback": "clicks", "model.name": "item-knn", "evaluate.k": 5}
RATINGS = generate_demo_data(DemoConfig(**SIZES))[0]
MEASURES = {"recall": "recall_5", "precision": "P_5", "ndcg": "ndcg_cut_5", "mrr": "recip_rank"}


def make_rows(rated_count, row_count=100):
    users = np.arange(1, row_count + 1)
    ratings = np.where(users <= rated_count, users % 5 + 1.0, np.nan) if rated_count else None
    return Interactions(users, np.ones(row_count, int), ratings)


def resolve_objective(name, train_settings, training_count, validation_count):
    spec = ModelSpec.resolve({"name": name}, train_settings)
    dataset = Dataset(101, 2, make_rows(training_count))
    return spec.resolve_objective(dataset, make_rows(validation_count)).train


@pytest.mark.parametrize(
    ("name", "settings", "rated_counts", "expected"),
    [
        ("sr-bs", {}, (100, 100), ("rating", "rmse")),
        ("sr-bs", {}, (50, 10), ("rating", "rmse")),
        ("sr-bs", {}, (50, 9), ("ranking", "ndcg@20")),
        ("sr-bs", {}, (0, 0), ("ranking", "ndcg@20")),
        ("sr-bs", {"objective": "Ranking"}, (100, 100), ("ranking", "ndcg@20")),
        ("sr-bs", {"metric": "Recall@5"}, (100, 100), ("ranking", "recall@5")),
        ("pmf", {}, (50, 1), ("rating", "rmse")),
        ("ials", {}, (100, 100), ("ranking", "ndcg@20")),
    ],
)
def test_the_objective_follows_from_settings_model_and_data(name, settings, rated_counts, expected):
    train = resolve_objective(name, settings, *rated_counts)
    assert (train.objective, train.metric) == expected


@pytest.mark.parametrize(
    ("name", "settings", "rated_counts", "message"),
    [
        ("pmf", {}, (0, 0), "pmf needs ratings.* training .* choose a model that ranks"),
        ("pmf", {}, (50, 0), "validation interactions have none"),
        ("pmf", {"objective": "ranking"}, (100, 100), "pmf only predicts ratings"),
        ("pmf", {"metric": "ndcg"}, (100, 100), "cannot train with train.metric=ndcg@20"),
        ("ials", {"objective": "rating"}, (100, 100), "ials only ranks items"),
        ("sr-bs", {"objective": "rating"}, (0, 0), "set train.objective=ranking"),
        ("sr-bs", {"objective": "ranking", "metric": "rmse"}, (0, 0), "does not apply"),
        ("sr-bs", {"metric": "auc"}, (0, 0), "train.metric: unknown metric 'auc'"),
        ("sr-bs", {"metric": "mae"}, (0, 0), "not mae"),
    ],
)
def test_an_impossible_objective_is_an_error(name, settings, rated_counts, message):
    with pytest.raises(SocialrecError, match=message):
        resolve_objective(name, settings, *rated_counts)


def test_the_ranking_callback_survives_pickling_and_a_ranking_model_predicts_nothing():
    params = Params(DEMO | {"model.name": "item-knn", "train.metric": "mrr@3"})
    data, spec = prepare_data(params).training, params.get_model_spec()
    fitted = train_model(data, spec).fitted
    context = pickle.loads(pickle.dumps(create_fit_context(spec, data.dataset, data.validation)))
    expected = evaluate_lists(fitted, data.validation, Metric("mrr", 3))
    assert context.evaluate_ranking(fitted.model) == expected > 0
    rows, metric = data.validation[data.validation.item > 0], Metric("ndcg", 9)
    repeated = rows[np.tile(np.arange(len(rows)), 2)]
    assert evaluate_lists(fitted, repeated, metric) == evaluate_lists(fitted, rows, metric)
    for predict in (predict_ratings, predict_columns):
        with pytest.raises(SocialrecError, match=r"only ranks items.* Use recommend"):
            predict(fitted, np.array([1]), np.array([1]))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    changes = {
        "knn": {},
        "popular": {"model.name": "popular"},
        "refit": {"split.refit": True},
        "time": {"split.by": "time"},
        "time popular": {"split.by": "time", "split.refit": True, "model.name": "popular"},
    }
    for name, change in changes.items():
        run_stages(Params(CLICKS | change), directory / name)
    run_stages(Params(CLICKS), directory / "seeds", 3)
    return directory


def read_table(run, name):
    return pl.read_parquet(run / "artifacts" / f"{name}.parquet")


def read_report(run, part="test"):
    return read_json(run / "metrics" / f"{part}.json")


def score_with_trec_eval(run, rows=None):
    """Return each metric's values by user, from the run's published lists."""
    rows = read_table(run, "split/test") if rows is None else rows
    lists = read_table(run, "recommend/recommendations").filter(pl.col("rank") <= 5)
    judgments = {user: dict.fromkeys(part["item"], 1) for (user,), part in rows.group_by("user")}
    ranking = {
        user: dict(zip(part["item"], -1.0 * part["rank"], strict=True))
        for (user,), part in lists.group_by("user")
    }
    scores = pytrec_eval.RelevanceEvaluator(judgments, set(MEASURES.values())).evaluate(ranking)
    return {name: [scores[u][key] for u in sorted(judgments)] for name, key in MEASURES.items()}


@pytest.mark.parametrize("name", ["knn", "refit", "time"])
def test_the_metrics_equal_trec_eval_on_the_published_lists(runs, name):
    run, report = runs / name, read_report(runs / name)
    prefix = "split/refit_" if name == "refit" else "split/"
    users, items = (read_table(run, prefix + table)["id"] for table in ("users", "items"))
    parts = [f"{prefix}train"] if name == "refit" else ["split/train", "split/valid"]
    decode = {"user": pl.lit(users).gather("user"), "item": pl.lit(items).gather("item")}
    train, *_ = seen = [read_table(run, part).select(**decode) for part in parts]
    test, seen = read_table(run, "split/test"), pl.concat(seen)
    known = test.join(train, "user", "semi").join(train, "item", "semi")
    for label, rows in {"all": test, "known": known.join(seen, ["user", "item"], "anti")}.items():
        for metric, values in score_with_trec_eval(run, rows).items():
            assert report["ranking"][label][f"{metric}@5"] == pytest.approx(mean(values), abs=1e-4)
        assert report["ranking"][label]["n"] == rows["user"].n_unique()
    lists = read_table(run, "recommend/recommendations")
    assert lists.join(seen, ["user", "item"], "semi").is_empty()
    listed = lists.filter(pl.col("rank") <= 5).join(test, "user", "semi")["item"].n_unique()
    assert report["ranking"]["all"]["coverage"] == pytest.approx(
        listed / (len(items) - 1), abs=1e-4
    )
    assert not {"all", "bias"} & report.keys() and "high" not in report["top10"]

    slices = pl.read_csv(run / "metrics" / "slices.csv")
    overall = (slices["ndcg"] * slices["users"]).sum() / slices["users"].sum()
    assert overall == pytest.approx(report["ranking"]["all"]["ndcg@5"], abs=2e-4)
    assert (run / "metrics" / "history.csv").read_text().startswith("epoch,loss,valid_ndcg@20")


@pytest.mark.parametrize("name", ["popular", "time popular"])
@pytest.mark.parametrize("part", ["valid", "test"])
def test_the_baseline_is_the_popular_model_under_the_same_protocol(runs, name, part):
    ranking = read_report(runs / name, part)["ranking"]
    assert ranking["popular"] == {"all": ranking["all"], "known": ranking["known"]}


def test_a_refit_keeps_the_validation_metrics_of_the_first_fit(runs):
    assert read_report(runs / "refit", "valid") == read_report(runs / "knn", "valid")
    assert read_report(runs / "refit")["ranking"] != read_report(runs / "knn")["ranking"]


def test_seeds_are_separate_runs_with_a_mean_and_a_deviation(runs):
    reports = [read_json(runs / f"seeds/metrics/seed-{seed}/test.json") for seed in range(3)]
    assert reports[0] == read_report(runs / "knn")
    values, summary = [r["ranking"]["all"]["ndcg@5"] for r in reports], read_report(runs / "seeds")
    assert summary["ranking"]["all"]["ndcg@5"] == pytest.approx(mean(values), abs=1e-5)
    assert 0 < summary["std"]["ranking"]["all"]["ndcg@5"] == pytest.approx(stdev(values), abs=1e-5)
    assert (summary["seeds"], summary["model"], summary["rows_sha256"]) == (3, "item-knn", None)

    row = socialrec.compare(runs / "seeds", metric="NDCG").row(-1, named=True)
    assert (row["second"], row["metric"], row["seeds"]) == ("popular", "ndcg@5", 3)
    expected = mean(values) - summary["ranking"]["popular"]["all"]["ndcg@5"]
    assert row["difference"] == pytest.approx(expected, abs=2e-4)
    with pytest.raises(SocialrecError, match="seeds must be from 1"):
        run_stages(Params(CLICKS), runs / "none", 0)


def test_a_set_split_seed_holds_for_all_seeds_and_a_model_without_noise_is_pooled(tmp_path):
    settings = {"model.name": "examples.my_model:MyModel", "split.seed": 4, "train.seed": 7}
    run_stages(Params(DEMO | settings), tmp_path, 2)
    assert {path.name for path in tmp_path.glob("artifacts/seed-*")} == {"seed-7", "seed-8"}
    assert read_report(tmp_path)["std"]["all"]["rmse"] == 0
    table = socialrec.compare(tmp_path, metric=["rmse", "recall@10"])
    assert table["second"].to_list() == ["bias", "bias", "popular", "popular"]


def test_compare_equals_a_paired_t_test_over_users(runs):
    table = socialrec.compare(runs / "knn", runs / "popular")
    first, second = (score_with_trec_eval(runs / name) for name in ("knn", "popular"))
    for name in MEASURES:
        row = table.filter(rows="all", metric=f"{name}@5").row(0, named=True)
        test = stats.ttest_rel(first[name], second[name])
        assert (row["low"], row["high"]) == pytest.approx(test.confidence_interval(1 - 0.05 / 8))
        assert row["p_value"] == pytest.approx(min(8 * test.pvalue, 1))


def test_a_higher_ranking_metric_is_better(runs, tmp_path):
    path = runs / "knn/artifacts/evaluate/predictions.parquet"
    metadata = {k: v for k, v in pl.read_parquet_metadata(path).items() if "socialrec" in k}
    no_hits = pl.read_parquet(path).with_columns(rank=pl.lit(None, pl.Int64))
    no_hits.write_parquet(tmp_path / "worse.parquet", metadata=metadata)
    assert set(socialrec.compare(path, tmp_path / "worse.parquet")["better"]) == {"first"}


@pytest.mark.parametrize(
    ("metric", "message"), [("rmse", "has no predicted ratings"), ("ndcg@11", "evaluate.k=11")]
)
def test_compare_refuses_a_metric_that_a_run_lacks(runs, metric, message):
    with pytest.raises(SocialrecError, match=message):
        socialrec.compare(runs / "knn", metric=metric)


def test_a_report_has_each_runs_metrics_and_escapes_its_name(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (runs / "seeds").copy(tmp_path / (name := r"a_1&50%\input{x}|"))
    summary = read_report(runs / "seeds")
    for suffix, escaped in {
        "tex": r"a\_1\&50\%\textbackslash{}input\{x\}$|$ & all & ",
        "md": r"| a\_1\&50%\\input{x}\| | all | ",
    }.items():
        write_report([name], "ndcg", path := tmp_path / f"table.{suffix}")
        value = path.read_text().partition(escaped)[2].split()[0]
        assert float(value) == pytest.approx(summary["ranking"]["all"]["ndcg@5"], abs=2e-4)
        assert name not in path.read_text()


def test_a_rating_model_on_mixed_rows_is_scored_on_ratings_and_ranks_all_rows(tmp_path):
    (tmp_path / "data").mkdir()
    rating = pl.when(pl.int_range(pl.len()) % 2 == 0).then("rating")
    event = rating.is_null().replace_strict({True: "view", False: "rate"})
    rows = RATINGS.select("user", "item", rating=rating, event=event)
    rows.write_csv(tmp_path / "data" / "ratings.csv")
    source = {"data.name": "own", "data.source": str(tmp_path / "data")}
    for name in ("bias", "popular"):
        run_stages(Params(source | {"model.name": name}), tmp_path / name)
    test, report = read_table(tmp_path / "bias", "split/test"), read_report(tmp_path / "bias")
    assert 0 < report["all"]["n"] == test["rating"].count() < test.height
    assert report["all"] == report["bias"]["all"]
    assert report["ranking"]["all"]["n"] == test["user"].n_unique()
    assert "mrr@20" in socialrec.compare(tmp_path / "bias", tmp_path / "popular")["metric"]


def test_tune_maximizes_a_ranking_metric_of_the_validation_rows(tmp_path):
    settings = CLICKS | {"model.shrinkage": 0}
    result = socialrec.tune(settings=settings, start={"model.neighbors": 1}, trials=3)
    best = max(result.trials, key=lambda trial: trial.score)
    assert best.score > result.trials[0].score
    assert result.best.items() >= (best.settings | {"train.metric": "ndcg@5"}).items()
    run_stages(Params(result.best | {"evaluate.k": 5}), tmp_path)
    ranking = read_report(tmp_path, "valid")["ranking"]
    ratio = ranking["all"]["ndcg@5"] / ranking["popular"]["all"]["ndcg@5"]
    assert best.score == pytest.approx(ratio, abs=0.01)

    diverged, worse = tuning.Trial({}, None, "ndcg@5"), tuning.Trial({}, [0.5], "ndcg@5")
    assert tuning.select_best_trial([diverged, worse]) == worse


def test_tune_scores_a_rating_model_by_any_metric_and_a_ranking_model_by_no_error():
    settings = {"model.name": "pmf", "train.epochs": 2}
    results = [
        socialrec.tune(RATINGS, settings=settings, metric=metric, trials=1)
        for metric in (None, "MAE", "Recall@10")
    ]
    assert [result.trials[0].metric for result in results] == ["rmse", "mae", "recall@10"]
    assert len({result.trials[0].score for result in results}) == 3
    assert all("train.metric" not in result.best for result in results)
    with pytest.raises(SocialrecError, match="ials trains for ranking"):
        socialrec.tune(RATINGS, settings={"model.name": "ials"}, metric="rmse")
    with pytest.raises(SocialrecError, match="pmf needs ratings"):
        socialrec.tune(settings=CLICKS | settings, metric="rmse")
