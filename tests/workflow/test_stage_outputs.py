"""What the recommend and evaluate stages write."""

import math

import numpy as np
import polars as pl
import pytest

import socialrec
from socialrec.core.files import read_json
from socialrec.persistence.artifact import load_artifact
from socialrec.recommend import validation
from socialrec.workflow.params import Params
from socialrec.workflow.stages import STAGES, StageDirectories, run_stages

SETTINGS = {"demo.users": 150, "demo.items": 400, "demo.ratings": 2500, "demo.links": 60}
SETTINGS |= {
    "model.name": "bias",
    "train.device": "cpu",
    "split.by": "user",
    "recommend.shortlist": 0,
}


def rerun_stage(name, directory, changes):
    directories = StageDirectories(
        directory / "artifacts", directory / "metrics", directory / "work"
    )
    STAGES[name](Params(SETTINGS | changes), directories)


def read_artifact(directory, name):
    return pl.read_parquet(directory / "artifacts" / f"{name}.parquet")


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    run_stages(Params(SETTINGS), directory)
    return directory


def test_every_test_user_has_a_list_even_without_an_index(run_directory):
    lists = read_artifact(run_directory, "recommend/recommendations")
    known_users = set(read_artifact(run_directory, "split/users")["id"].drop_nulls())
    test_users = set(read_artifact(run_directory, "split/test")["user"])
    assert lists.columns == ["user", "rank", "item", "score"]
    assert dict(lists["user"].value_counts().rows()) == dict.fromkeys(known_users | test_users, 10)
    unknown_user = min(test_users - known_users)
    expected = socialrec.load(run_directory / "artifacts" / "train").recommend(
        unknown_user, exhaustive=True
    )
    assert lists.filter(user=unknown_user)["score"].to_list() == pytest.approx(
        expected["score"].to_list()
    )


def test_validation_metrics_equal_brute_force(run_directory):
    fitted = load_artifact(run_directory / "artifacts" / "train").fitted
    predict_ratings = fitted.model.predict_ratings
    train, valid = (read_artifact(run_directory, f"split/{name}") for name in ("train", "valid"))
    report = read_json(run_directory / "metrics" / "valid.json")
    predictions = predict_ratings(valid["user"].to_numpy(), valid["item"].to_numpy())
    errors = predictions.clip(train["rating"].min(), train["rating"].max()) - valid["rating"]
    assert report["all"]["n"] == valid.height
    assert report["all"]["rmse"] == pytest.approx(math.sqrt((errors**2).mean()), abs=1e-4)

    recalls, items = [], np.arange(1, fitted.dataset.item_count)
    for (user,), rows in valid.filter(pl.col("user") > 0).group_by("user"):
        unseen = np.setdiff1d(items, train.filter(user=user)["item"])
        best = unseen[np.argsort(-predict_ratings(np.full(len(unseen), user), unseen))[:10]]
        recalls.append(np.isin(rows["item"], best).mean())
    assert report["top10"]["all"]["n"] == len(recalls)
    assert report["top10"]["all"]["recall"] == pytest.approx(np.mean(recalls), abs=1e-4)
    assert np.mean(recalls) > 0


def test_validation_metrics_ignore_test_rows_and_may_sample_users(
    run_directory, tmp_path, monkeypatch
):
    directory = run_directory.copy(tmp_path / "run")
    read_artifact(directory, "split/test")[:5].write_parquet(
        directory / "artifacts/split/test.parquet"
    )
    rerun_stage("evaluate", directory, {})
    for name, is_equal in {"valid": True, "test": False}.items():
        old, new = (read_json(d / "metrics" / f"{name}.json") for d in (run_directory, directory))
        assert (old == new, old["rows_sha256"] == new["rows_sha256"]) == (is_equal, is_equal)

    monkeypatch.setattr(validation, "MAX_VALIDATION_USERS", 7)
    for stage in ("recommend", "evaluate"):
        rerun_stage(stage, directory, {})
    assert read_artifact(directory, "recommend/valid_lists")["user"].n_unique() == 7
    assert read_json(directory / "metrics" / "valid.json")["top10"]["all"]["n"] == 7


@pytest.mark.parametrize("setting", ["cpu", "auto"])
def test_recommend_loads_the_model_for_train_device(run_directory, tmp_path, monkeypatch, setting):
    directory, devices = run_directory.copy(tmp_path / "run"), []

    def record_device(path, device, model_class):
        devices.append(device)
        return load_artifact(path, "cpu", model_class)

    monkeypatch.setattr("socialrec.persistence.artifact.load_artifact", record_device)
    for stage in ("recommend", "evaluate"):
        rerun_stage(stage, directory, {"train.device": setting})
    assert devices == [setting, "cpu"]


@pytest.mark.parametrize("shortlist", [None, 0, 50])
def test_items_scored_is_the_number_that_the_model_scored(
    run_directory, tmp_path, monkeypatch, shortlist
):
    directory, scored_items = run_directory.copy(tmp_path / "run"), set()
    fitted = load_artifact(directory / "artifacts" / "train").fitted
    predict_ratings = type(fitted.model).predict_ratings

    def record_items(self, users, items):
        scored_items.add(np.bincount(users[items > 0]).max())
        return predict_ratings(self, users, items)

    with monkeypatch.context() as patch:
        patch.setattr(type(fitted.model), "predict_ratings", record_items)
        rerun_stage("recommend", directory, {"recommend.shortlist": shortlist})
    rerun_stage("evaluate", directory, {})
    report = read_json(directory / "metrics" / "test.json")
    assert report["ranking"]["items_scored"] == report["top10"]["items_scored"] == max(scored_items)
    if shortlist is not None:
        assert max(scored_items) == (shortlist or fitted.dataset.item_count - 1)
