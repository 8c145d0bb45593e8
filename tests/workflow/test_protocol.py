"""Held-out rows reach no model, through any interface, and no setting is silently ignored."""

import numpy as np
import polars as pl
import pytest
import yaml

import socialrec
from socialrec import SocialrecError
from socialrec.core.files import compute_sha256, read_json
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.models.registry import MODELS
from socialrec.workflow import fitting, training, tuning
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data
from socialrec.workflow.stages import STAGES, run_stages
from socialrec.workflow.training import train_model
from socialrec.workflow.training_data import read_training_data
from tests.clones import copy_repository, run_command
from tests.specs import create_fast_spec

RATINGS, LINKS = generate_demo_data(DemoConfig(users=150, items=100, ratings=1500, links=400))
RATINGS = RATINGS.sort("time")
PMF = {"model.name": "pmf", "train.epochs": 10}
PAIR = ["user", "item"]
EARLIER, LATER = RATINGS[:1350], RATINGS[1350:]
# Ratings outside the scale, by one new and many known users, with repeats of earlier pairs.
CHANGED_LATER = pl.concat(
    [
        EARLIER[:100].with_columns(time=LATER["time"][:100]),
        LATER[100:].with_columns(user=pl.lit("new user"), item=pl.lit("new item")),
    ]
).with_columns(rating=5.5)
# In one process, which imports torch once.
RUN_STAGE_SCRIPTS = """
import runpy, sys
for name in sys.argv[1:]:
    sys.argv[1:] = [name]
    runpy.run_path("stage.py", run_name="__main__")
"""


def write_data(directory, **tables):
    """Write each table as a CSV file, and return the settings that select them."""
    directory.mkdir(exist_ok=True)
    for name, table in {"trust": LINKS, **tables}.items():
        table.write_csv(directory / f"{name}.csv")
    return {"data.name": "own", "data.source": str(directory)}


def run_pipeline(directory, settings, **tables):
    run_stages(Params(PMF | settings | write_data(directory / "data", **tables)), directory)
    return read_outputs(directory)


def read_outputs(directory):
    """Return the model's checksums and hyperparameters, known users' lists, and the scored rows."""
    artifacts = directory / "artifacts"
    metadata = read_json(artifacts / "train" / "model.json")
    users = pl.read_parquet(artifacts / "split" / "users.parquet").select(user="id")
    lists = pl.read_parquet(artifacts / "recommend" / "recommendations.parquet")
    model = [metadata[key] for key in ("model", "train", "chosen", "history")]
    model += [compute_sha256(file) for file in sorted((artifacts / "train").glob("*.safetensors"))]
    model += lists.join(users, "user", "semi").sort("user", "rank").rows()
    return model, pl.read_parquet(artifacts / "evaluate" / "predictions.parquet")


def assert_all_scored(predictions, expected):
    columns = [*PAIR, "rating"]
    assert sorted(predictions[columns].rows()) == sorted(expected[columns].rows())
    assert predictions["prediction"].is_finite().all()


@pytest.mark.parametrize("by", ["random", "user", "time"])
@pytest.mark.parametrize("seed", [0, 1])
def test_test_ratings_change_neither_run_nor_tune(tmp_path, by, seed):
    settings = {"split.by": by, "split.seed": seed}
    model, predictions = run_pipeline(tmp_path, settings, ratings=RATINGS)
    changed = RATINGS.update(predictions[PAIR].with_columns(rating=5.5), on=PAIR)
    changed_model, changed_predictions = run_pipeline(tmp_path, settings, ratings=changed)
    assert set(changed_predictions["rating"]) == {5.5}
    assert changed_model == model

    first, second = (
        socialrec.tune(ratings, LINKS, settings=PMF | settings, trials=1)
        for ratings in (RATINGS, changed)
    )
    assert first == second


def test_tune_on_a_file_validates_on_the_validation_rows_of_run(tmp_path, monkeypatch):
    settings = {"split.test": 0.2, "filter.min_ratings": 3}
    run_pipeline(tmp_path, settings, ratings=RATINGS)
    expected, actual = read_training_data(tmp_path / "artifacts"), []

    def record_data(data, *args, **kwargs):
        actual.append(data)
        return train_model(data, *args, **kwargs)

    monkeypatch.setattr(tuning, "train_model", record_data)
    socialrec.tune(tmp_path / "data" / "ratings.csv", LINKS, settings=PMF | settings, trials=1)
    assert actual
    for data in actual:
        np.testing.assert_equal(vars(data.validation), vars(expected.validation))
        np.testing.assert_equal(
            vars(data.dataset.interactions), vars(expected.dataset.interactions)
        )


@pytest.fixture(scope="module")
def data_with_different_test_rows(tmp_path_factory):
    """Two `TrainingData` whose sources differ only in their test files."""
    ratings, links = generate_demo_data(DemoConfig(users=60, items=40, ratings=700, links=200))
    fold = pl.int_range(pl.len()) % 10
    tables = {"train": ratings.filter(fold > 1), "valid": ratings.filter(fold == 1), "trust": links}
    test = ratings.filter(fold == 0)
    changed = test.with_columns(item=pl.col("item").reverse() + "x", rating=9 - pl.col("rating"))
    sources = (
        write_data(tmp_path_factory.mktemp("source"), **tables, test=rows)
        for rows in (test, changed)
    )
    return [prepare_data(Params(source | {"filter.min_ratings": 0})).training for source in sources]


@pytest.mark.parametrize("name", MODELS)
def test_nothing_leaks_from_test_rows(name, data_with_different_test_rows):
    spec = create_fast_spec(name, epochs=2)
    first, second = (train_model(data, spec) for data in data_with_different_test_rows)
    assert first.fitted.model.get_state()
    np.testing.assert_equal(first.fitted.model.get_state(), second.fitted.model.get_state())
    assert first.result == second.result


@pytest.mark.parametrize("by", ["random", "time"])
def test_a_supplied_test_file_is_scored_whole_and_changes_neither_run_nor_tune(tmp_path, by):
    settings, outcomes = {"split.by": by}, []
    new_items = CHANGED_LATER.with_columns(item=pl.col("item") + " again")
    for test in (LATER, new_items[20:]):
        model, predictions = run_pipeline(tmp_path, settings, train=EARLIER, test=test)
        assert_all_scored(predictions, test)
        source = write_data(tmp_path / "data")
        outcomes.append((model, socialrec.tune(settings=PMF | settings | source, trials=2)))
    assert outcomes[0] == outcomes[1]


def test_later_rows_change_neither_run_nor_tune_in_a_temporal_split(tmp_path):
    settings, outcomes = {"split.by": "time"}, []
    for later in (LATER, CHANGED_LATER):
        ratings = pl.concat([later, EARLIER])
        model, predictions = run_pipeline(tmp_path, settings, ratings=ratings)
        assert_all_scored(predictions, later)
        outcomes.append((model, socialrec.tune(ratings, LINKS, settings=PMF | settings, trials=2)))
    assert outcomes[0] == outcomes[1]
    assert read_json(tmp_path / "metrics" / "test.json")["data"]["later_links_visible"] is True


def test_later_rows_change_no_model_through_the_dvc_stage_script(tmp_path):
    copy_repository(tmp_path, "paper")
    params, models = yaml.safe_load((tmp_path / "params.yaml").read_text()), []
    for key, value in (PMF | {"split.by": "time"} | write_data(tmp_path / "private")).items():
        section, name = key.split(".")
        params[section][name] = value
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(params))
    for later in (LATER, CHANGED_LATER):
        write_data(tmp_path / "private", ratings=pl.concat([EARLIER, later]))
        run_command(tmp_path / "pipeline", "python", "-c", RUN_STAGE_SCRIPTS, *STAGES)
        model, predictions = read_outputs(tmp_path)
        assert_all_scored(predictions, later)
        models.append(model)
    assert models[0] == models[1]


@pytest.mark.parametrize("is_supplied", [False, True])
def test_fit_validates_on_held_out_rows_and_then_filters_all_rows(monkeypatch, is_supplied):
    training_rows = []

    def record_training_rows(*args, **kwargs):
        artifact = train_model(*args, **kwargs)
        users, items = (table["id"].to_pylist() for table in (artifact.users, artifact.items))
        rows = artifact.fitted.dataset.interactions
        columns = rows.user, rows.item, rows.rating
        training_rows.append([(users[u], items[i], r) for u, i, r in zip(*columns, strict=True)])
        return artifact

    def apply_filter(ratings):
        latest = ratings.unique(PAIR, keep="last", maintain_order=True)
        return sorted(latest.filter(pl.len().over("user") >= 5).drop("time").rows())

    for module in (fitting, training):
        monkeypatch.setattr(module, "train_model", record_training_rows)
    settings = PMF | {"filter.min_ratings": 5}
    later = LATER if is_supplied else CHANGED_LATER
    if is_supplied:
        socialrec.fit(EARLIER, valid=later, settings=settings)
    else:
        socialrec.fit(pl.concat([EARLIER, later]), settings=settings | {"split.by": "time"})
    assert training_rows == [apply_filter(EARLIER), apply_filter(pl.concat([EARLIER, later]))]


def test_fit_refuses_validation_rows_that_are_also_training_rows():
    user, item = RATINGS.row(0)[:2]
    with pytest.raises(SocialrecError, match=rf"\('{user}', '{item}'\) in train and valid"):
        socialrec.fit(RATINGS, valid=RATINGS[:1], settings=PMF)


@pytest.mark.parametrize(
    ("key", "value", "valid"),
    [
        ("split.test", 0.2, None),
        ("split.by", "user", None),
        ("recommend.n", 3, None),
        ("evaluate.k", 3, None),
        ("demo.users", 50, None),
        ("data.truster_column", 1, None),
        ("split.seed", 1, LATER),
        ("split.valid", 0.2, LATER),
    ],
)
def test_fit_refuses_a_setting_that_it_would_ignore(key, value, valid):
    with pytest.raises(SocialrecError, match=f"{key}.* has no effect"):
        socialrec.fit(EARLIER, valid=valid, settings={key: value})


@pytest.mark.parametrize(
    ("name", "key"),
    [("ciao", "demo.users"), ("ciao", "data.user_column"), ("demo", "data.time_format")],
)
def test_run_refuses_a_setting_that_it_would_ignore(tmp_path, name, key):
    with pytest.raises(SocialrecError, match=f"{key} has no effect on data.name={name}"):
        run_stages(Params({"data.name": name, key: "50"}), tmp_path)
    assert not list(tmp_path.iterdir())
