import math
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import socialrec
from socialrec.cli import main
from socialrec.core.files import read_json, write_json
from socialrec.workflow.params import Params
from socialrec.workflow.provenance import compute_provenance, write_predictions
from socialrec.workflow.stages import run_stages

PREDICTIONS = Path("artifacts/evaluate/predictions.parquet")
SMALL_PMF = {"demo.users": 100, "demo.items": 60, "demo.ratings": 1500, "demo.links": 200}
SMALL_PMF |= {"model.name": "pmf", "train.epochs": 10}


def write_run(path, scale, split=0, user_count=40, seed=0, model="pmf"):
    """Write three test rows for each user, with errors of size `scale`. Return each user's MAE."""
    rng = np.random.default_rng(split)
    rating, error = rng.integers(1, 6, 3 * user_count) * 1.0, rng.normal(size=3 * user_count)
    error = error * scale + np.random.default_rng(seed).normal(0, 0.1, 3 * user_count)
    users = np.repeat(np.arange(user_count), 3).astype(str)
    rows = pl.DataFrame({"user": users, "item": ["a", "b", "c"] * user_count}).with_columns(
        rating=rating, prediction=rating + error, warm=True, bias=rating + 2 * error
    )
    artifacts = Path(path, "artifacts")
    metadata = {"model": {"name": model}, "train": {"seed": seed, "batch_size": 16 + split}}
    write_json(artifacts / "train" / "model.json", metadata)
    for table in ("filter/ratings", "filter/links", "evaluate/predictions"):
        content = (
            rows.sample(fraction=1, shuffle=True, seed=seed) if "evaluate" in table else rows[:0]
        )
        content.write_parquet(artifacts / f"{table}.parquet", mkdir=True)
    return abs(error).reshape(user_count, 3).mean(1)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def real_runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    changes = {
        "first": {},
        "second": {"train.seed": 1},
        "other split": {"split.seed": 1},
        "other graph seed": {"graphs.seed": 1},
        "other model": {"train.seed": 1, "model.name": "soreg"},
        "other width": {"train.seed": 1, "model.d": 3},
        "other graph": {"train.seed": 1, "graphs.trust": "removed"},
        "other protocol": {"train.seed": 1, "split.by": "user"},
        "other data": {"train.seed": 1, "demo.seed": 1},
    }
    for name, change in changes.items():
        run_stages(Params(SMALL_PMF | change), directory / name)
    return directory


def test_three_runs_get_corrected_paired_intervals_whatever_the_order_of_rows():
    scales = {"a": 1, "b": 1, "c": 0.5}
    a, _, c = (
        write_run(name, scale, seed=seed, model="bias")
        for seed, (name, scale) in enumerate(scales.items())
    )
    table = socialrec.compare("a", Path("b"), "c")
    assert table["better"].to_list() == 2 * ["tie", "tie", "second", "second", "second", "second"]
    actual = table.filter(first="a", second="c", rows="all", metric="mae")
    expected = stats.ttest_rel(a, c).confidence_interval(1 - 0.05 / 12)
    assert actual.select("low", "high").row(0) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("other_model", ["pmf", "bias"])
def test_one_seed_of_a_stochastic_model_shows_no_winner(other_model, caplog):
    write_run("a", 1)
    write_run("b", 2, model=other_model)
    table = socialrec.compare("a", "b")
    assert set(table.select("low", "high", "better").rows()) == {(-math.inf, math.inf, "tie")}
    assert (table["difference"] < 0).all()
    assert "train.seed" in caplog.text


def test_one_run_is_compared_with_bias_from_its_directory_or_its_file(capsys):
    for seed in range(3):
        write_run(f"=a[1]/{seed}", 1, seed=seed)
    main(["compare", "=a[1]"])
    assert capsys.readouterr().out.splitlines()[1].split()[1::7] == ["bias", "first"]
    file = f"=a[1]/0/{PREDICTIONS}"
    main(["compare", file, "--out", "out.csv"])
    assert pl.read_csv("out.csv").select("second", "high").rows() == [("bias", math.inf)] * 4


def test_directories_of_seeds_are_paired_in_order():
    errors = [
        [write_run(f"{name}/{seed}", scale, split=seed).mean() for seed in range(3)]
        for name, scale in (("a", 1), ("b", 2))
    ]
    actual = socialrec.compare("a", "b").row(-1, named=True)
    assert (actual["seeds"], actual["better"]) == (3, "first")
    assert actual["difference"] == pytest.approx(np.mean(errors[0]) - np.mean(errors[1]))


@pytest.mark.parametrize("as_files", [False, True])
@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("second", None),
        ("other split", None),
        ("first", "repeat one training run"),
        ("other graph seed", "repeat one training run"),
        ("other model", "model.name is 'pmf' and 'soreg'"),
        ("other width", "model.d is 10 and 3"),
        ("other graph", "graphs.trust is 'real' and 'removed'"),
        ("other protocol", "split.by is 'random' and 'user'"),
        ("other data", "different data sets"),
    ],
)
def test_only_replicates_are_pooled_as_seeds(real_runs, other, cause, as_files):
    Path("seeds").mkdir()
    for index, name in enumerate(("first", other)):
        if as_files:
            shutil.copy(real_runs / name / PREDICTIONS, f"seeds/{index}.parquet")
        else:
            shutil.copytree(real_runs / name, f"seeds/{index}")
    if cause is None:
        assert set(socialrec.compare("seeds")["seeds"]) == {2}
    else:
        with pytest.raises(socialrec.SocialrecError, match=cause):
            socialrec.compare("seeds")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("split", "different rows"),
        ("smaller", "different rows"),
        ("seeds", "has 2"),
        ("missing", "not a finished run"),
        ("killed", r"killed/1 is not a finished run"),
        ("stale", "trained after its evaluate stage"),
        ("unrecorded", "does not record its model and data"),
        ("text.csv", "not a run's predictions"),
        ("lists.parquet", "not a run's predictions"),
        ("broken", "lacks predictions"),
    ],
)
def test_runs_that_cannot_be_paired_are_rejected(other, cause):
    for seed, name in enumerate(("a", "seeds/0", "seeds/1", "killed/0", "stale")):
        write_run(name, 1, seed=seed)
    write_run("split", 1, split=1)
    write_run("smaller", 1, user_count=9)
    write_run("broken", np.nan)
    Path("killed/1/.checkpoints").mkdir(parents=True)
    artifacts = Path("stale/artifacts")
    provenance = compute_provenance(artifacts, read_json(artifacts / "train" / "model.json"))
    write_predictions(pl.read_parquet("stale" / PREDICTIONS), provenance, artifacts / "evaluate")
    shutil.copy("a/artifacts/train/model.json", "stale/artifacts/train")
    Path("unrecorded").mkdir()
    for seed in range(2):
        shutil.copy(f"seeds/{seed}" / PREDICTIONS, f"unrecorded/{seed}.parquet")
    Path("text.csv").write_text("user,item\n")
    pl.DataFrame({"user": ["a"]}).write_parquet("lists.parquet")
    with pytest.raises(socialrec.SocialrecError, match=cause):
        socialrec.compare("a", other)
