import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from socialrec.cli import main
from socialrec.models.registry import MODELS
from socialrec.recommend.lists import recommend_items
from socialrec.workflow.stages import STAGES

ROOT = Path(__file__).parents[2]
SMALL_DEMO = ["demo.users=150", "demo.items=100", "demo.ratings=2500", "demo.links=500"]
RATINGS = "user,item,rating\n" + "".join(
    f"{user},{item},{1 + (u * 7 + i * 3) % 5}\n"
    for u, user in enumerate(["007", "7", "NA", "=cmd()", "李", "12345678901234567890"])
    for i, item in enumerate("abcdefgh")
    if (u + i) % 4
)


def run_cli(*args, settings=()):
    main([*map(str, args), *(f"--set={assignment}" for assignment in settings)])


def capture_error_message(*args, **options):
    with pytest.raises(SystemExit) as exit_info:
        run_cli(*args, **options)
    assert isinstance(exit_info.value.code, str)
    return exit_info.value.code


def read_file_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ratings.csv").write_text(RATINGS, encoding="utf-8")
    run_cli("fit", "ratings.csv", "--out", "model", "-q", settings=["model.name=bias"])
    return tmp_path


def test_run_writes_metrics_predictions_and_lists(tmp_path):
    run_cli(
        "run",
        "--out",
        tmp_path,
        settings=[*SMALL_DEMO, "model.name=sr-bs", "model.d=16", "train.epochs=2"],
    )
    report = json.loads((tmp_path / "metrics" / "test.json").read_text())
    rows = pl.read_parquet(tmp_path / "artifacts" / "evaluate" / "predictions.parquet")
    assert rows.columns[:5] == ["user", "item", "rating", "prediction", "warm"]
    warm = rows.filter("warm")
    assert report["warm"]["n"] == warm.height
    assert report["warm"]["mae"] == round((warm["prediction"] - warm["rating"]).abs().mean(), 4)
    assert report["data"]["synthetic"]
    lists = pl.read_parquet(tmp_path / "artifacts" / "recommend" / "recommendations.parquet")
    assert lists.height == 10 * report["data"]["users"]
    rated = pl.read_parquet(tmp_path / "artifacts" / "filter" / "ratings.parquet")
    assert lists.join(rated.join(rows, ["user", "item"], "anti"), ["user", "item"]).is_empty()
    assert {path.name for path in tmp_path.iterdir()} == {"artifacts", "metrics"}


def test_a_failed_run_leaves_the_earlier_one_unchanged(tmp_path):
    run_cli("run", "--out", tmp_path, settings=[*SMALL_DEMO, "model.name=bias"])
    before = read_file_tree(tmp_path)
    diverging = [*SMALL_DEMO, "split.seed=1", "model.name=sr-bs", "model.d=16", "train.lr=1e20"]
    assert "diverged" in capture_error_message(
        "run", "--out", tmp_path, "--overwrite", settings=diverging
    )
    assert read_file_tree(tmp_path) == before


@pytest.mark.parametrize("name", ["sr-bs", "sr-bs-plus"])
def test_test_ratings_change_no_trained_weight(name, tmp_path):
    header, *rows = RATINGS.splitlines()
    metadata = []
    for index, test in enumerate([rows[::5], ["7,new,99", "stranger,a,-3", "NA,c,1"]]):
        directory = tmp_path / f"data{index}"
        directory.mkdir()
        train = [row for row in rows if row not in rows[::5]]
        for part, lines in {"train": train, "test": test}.items():
            (directory / f"{part}.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
        settings = [
            "data.name=mine",
            f"data.source={directory}",
            "filter.min_ratings=0",
            "model.d=16",
        ]
        settings += [f"model.name={name}", "train.epochs=2", "split.valid=0.2"]
        run_cli("run", "--out", tmp_path / f"run{index}", settings=settings)
        metadata.append(
            (tmp_path / f"run{index}" / "artifacts" / "train" / "model.json").read_text()
        )
    assert metadata[0] == metadata[1]  # it holds the checksum of every other file


def test_output_ids_keep_their_text_and_order(working_directory):
    pairs = [("7", "a"), ("007", "a"), ("=cmd()", "zz"), ("07", "b"), ("NA", "b"), ("7", "a")]
    pl.DataFrame(pairs, ["user", "item"], orient="row").write_parquet("pairs.parquet")
    run_cli("predict", "model", "pairs.parquet", "--out", "out.csv", "--exact-ids")
    actual = pl.read_csv("out.csv", schema_overrides={"user": pl.String})
    assert actual.select("user", "item").rows() == pairs
    assert actual["unseen_user"].arg_true().to_list() == [3]
    assert actual["unseen_item"].arg_true().to_list() == [2]
    run_cli("predict", "model", "pairs.parquet", "--out", "out.csv")
    assert "\n'=cmd(),zz," in Path("out.csv").read_text(encoding="utf-8")
    run_cli("predict", "model", "pairs.parquet", "--out", "sheet.csv", "--spreadsheet")
    assert '"\'=cmd()"' in Path("sheet.csv").read_text(encoding="utf-8")


def test_inspect_prints_json(working_directory, capsys):
    Path("trust.csv").write_text("truster,trustee\n7,007\n7,7\nNA,7\n")
    run_cli("inspect", "ratings.csv", "--trust", "trust.csv", "--json")
    summary = json.loads(capsys.readouterr().out)
    assert [summary[key] for key in ("interactions", "users", "items", "links")] == [36, 6, 8, 2]
    assert "model.d" in capture_error_message("inspect", "ratings.csv", settings=["model.d=8"])


def test_fit_logs_the_summary_that_inspect_prints(working_directory, capsys):
    Path("more.csv").write_text(RATINGS + "7,a,1\n", encoding="utf-8")
    run_cli("inspect", "more.csv")
    summary = capsys.readouterr().out
    assert "dropped: 1 " in summary
    run_cli("fit", "more.csv", "--out", "model", settings=["model.name=bias"])
    assert set(summary.splitlines()) <= set(capsys.readouterr().err.splitlines())


def test_explain_names_strangers_only_on_request(tmp_path):
    model_directory = ROOT / "tests" / "saved" / "format-1" / "sr-bs-plus"
    named_users = []
    for options in ([], ["--name-strangers"]):
        run_cli("explain", model_directory, "u1", "i3", "--out", tmp_path / "parts.csv", *options)
        named_users.append(set(pl.read_csv(tmp_path / "parts.csv")["user"]))
    assert named_users[0] < named_users[1]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.name=srbs", "did you mean 'sr-bs'"),
        ("train.epocs=3", "did you mean 'train.epochs'"),
        ("model.dropuot=0", "did you mean 'model.dropout'"),
        ("trian.lr=1", "did you mean 'train'"),
        ("model.d=6.5", "model.d must be a valid integer"),
        ("train.lr=-1", "train.lr must be greater than or equal to 0"),
        ("train.lr", "KEY=VALUE"),
        ("data.name=ciao", "setting of the pipeline"),
    ],
)
def test_bad_settings_get_one_line(working_directory, setting, message):
    actual = capture_error_message("fit", "ratings.csv", "--out", "other", settings=[setting])
    assert message in actual
    assert "\n" not in actual
    assert not Path("other").exists()


def test_a_setting_that_the_model_lacks_is_an_error(working_directory):
    actual = capture_error_message(
        "fit", "ratings.csv", "--out", "other", settings=["model.name=bias", "model.d=8"]
    )
    assert "bias has no setting model.d" in actual


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    run_cli("run", "--out", directory, "-q", settings=[*SMALL_DEMO, "model.name=bias"])
    return directory


@pytest.fixture
def workspace(working_directory, finished_run):
    """A working directory with inputs, models, a run, and links to them."""
    shutil.copytree(finished_run, "run")
    shutil.copytree("model", "other")
    Path("other/notes.txt").write_text("mine")
    shutil.copytree("run/artifacts/split", "stage")
    Path("seeds").mkdir()
    shutil.copy("run/artifacts/evaluate/predictions.parquet", "seeds/0.parquet")
    for name in ("pairs.csv", "input.json"):
        shutil.copy("ratings.csv", name)
    Path("symlink.csv").symlink_to("pairs.csv")
    Path("hardlink.csv").hardlink_to("pairs.csv")
    Path("hardlink.parquet").hardlink_to("model/users.parquet")
    Path("symlink.parquet").symlink_to("other/users.parquet")
    Path("alias").symlink_to("run/artifacts")
    Path("data").mkdir()
    Path("data/ratings.parquet").symlink_to("../run/artifacts/filter/ratings.parquet")
    return working_directory


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict model pairs.csv --out pairs.csv", "overwrite the input pairs.csv"),
        ("predict model pairs.csv --out model/../pairs.csv", "overwrite the input"),
        ("predict model pairs.csv --out missing/../pairs.csv", "overwrite the input"),
        ("predict model pairs.csv --out symlink.csv", "overwrite the input"),
        ("predict model symlink.csv --out pairs.csv", "overwrite the input"),
        ("predict model pairs.csv --out hardlink.csv", "overwrite the input"),
        ("predict model pairs.csv --out model/users.parquet", "overwrite the input"),
        ("predict model pairs.csv --out hardlink.parquet", "overwrite the input"),
        ("predict model pairs.csv --out other/items.parquet", "a file of the model"),
        ("predict model pairs.csv --out symlink.parquet", "a file of the model"),
        ("predict model pairs.csv --out run/metrics/history.csv", "part of the run"),
        ("recommend model --candidates pairs.csv --out pairs.csv", "overwrite the input"),
        ("recommend model --new-trust pairs.csv --out pairs.csv", "overwrite the input"),
        ("recommend model --exclude pairs.csv --out pairs.csv", "overwrite the input"),
        ("recommend-followees model --history pairs.csv --out pairs.csv", "overwrite the input"),
        ("find-similar-items model --out model/items.parquet", "overwrite the input"),
        ("update model --items model/items.parquet --out model", "overwrite the input"),
        ("update model --interactions ratings.csv --out stage", "not a saved model"),
        ("fit ratings.csv --items model/items.parquet --out model", "overwrite the input"),
        ("recommend model --out alias/evaluate/predictions.parquet", "part of the run"),
        ("explain model 7 a --new-ratings pairs.csv --out pairs.csv", "overwrite the input"),
        ("compare run --out run/artifacts/evaluate/predictions.parquet", "overwrite the input"),
        ("compare seeds --out seeds/0.parquet", "overwrite the input"),
        ("tune input.json --out input.json", "overwrite the input"),
        ("tune ratings.csv --valid input.json --out input.json", "overwrite the input"),
        ("tune ratings.csv --out model/model.json", "a file of the model"),
        ("tune ratings.csv --out run/metrics/test.json", "part of the run"),
        ("fit ratings.csv --out .", "overwrite the input"),
        ("fit ratings.csv --out ratings.csv", "overwrite the input"),
        ("fit ratings.csv --trust model/users.parquet --out model", "overwrite the input"),
        ("fit ratings.csv --out pairs.csv", "is a file"),
        ("fit ratings.csv --out other", "did not write"),
        ("fit ratings.csv --out stage", "not a saved model"),
        ("fit ratings.csv --out run", "not a saved model"),
        ("fit ratings.csv --out run/artifacts", "part of the run"),
        ("fit ratings.csv --out missing/../run/artifacts", "part of the run"),
        ("fit ratings.csv --out run/metrics", "part of the run"),
        ("fit ratings.csv --out alias/train", "part of the run"),
        ("fit ratings.csv --out pairs.csv/model", "cannot write"),
        ("tune ratings.csv --out pairs.csv/trials.json", "cannot write"),
        ("recommend model --out pairs.csv/lists.csv", "cannot write"),
        ("compare run --out pairs.csv/differences.csv", "cannot write"),
        ("run --out pairs.csv", "cannot write"),
        ("run --out run", "add --overwrite"),
        ("run --out missing/../run", "add --overwrite"),
        ("run --out run --overwrite --set data.source=alias/filter", "overwrite the input"),
        ("run --out run --overwrite --set data.source=data", "overwrite the input"),
    ],
)
def test_out_is_rejected_before_any_work(workspace, monkeypatch, command, message):
    for name in ("load", "api.fitting.fit_tables", "tune", "compare", "cli.training.run_stages"):
        monkeypatch.setattr(f"socialrec.{name}", lambda *_, **__: pytest.fail("work started"))
    before = read_file_tree(workspace)
    assert message in capture_error_message(*command.split())
    assert read_file_tree(workspace) == before


@pytest.mark.parametrize(
    "command",
    [
        "fit ratings.csv --set model.name=bias --out model",
        "predict model pairs.csv --out out.csv",
        "recommend model --out model/lists.parquet",
        "compare run --out run/differences.parquet",
    ],
)
def test_a_command_can_be_repeated(workspace, command):
    run_cli(*command.split())
    output_path = Path(command.split()[-1])
    first_inode = output_path.stat().st_ino
    run_cli(*command.split())
    assert output_path.stat().st_ino != first_inode


def test_overwrite_replaces_a_run(workspace):
    before = Path("run/metrics/test.json").read_text()
    run_cli(
        "run",
        "--out",
        "run",
        "--overwrite",
        settings=[*SMALL_DEMO, "model.name=bias", "split.seed=1"],
    )
    assert Path("run/metrics/test.json").read_text() != before


def test_an_interrupted_run_needs_no_overwrite(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setitem(STAGES, "evaluate", interrupt)
        run_cli("run", "--out", tmp_path, settings=[*SMALL_DEMO, "model.name=bias"])
    run_cli("run", "--out", tmp_path, settings=[*SMALL_DEMO, "model.name=bias"])
    assert (tmp_path / "metrics" / "test.json").is_file()


@pytest.mark.parametrize(
    "command",
    [
        "fit r.csv --out model --trust a.csv --trust b.csv",
        "fit r.csv --out a --out=b",
        "tune r.csv --valid a.csv --val b.csv",
        "recommend model -n 10 -n 5",
        "predict model p.csv --new-ratings a.csv --new-ratings b.csv",
    ],
)
def test_a_repeated_option_is_an_error(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_cli(*command.split())
    assert "given more than once" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "setting", "message"),
    [
        ("recommend model", "model.d=8", "no effect on a trained model"),
        ("recommend model", "data.header=true", "without --new-ratings or --history"),
        ("recommend model --candidates ratings.csv", "data.item_column=2", "without --new-ratings"),
        ("explain model 7 a", "nonsense=1", "no effect on a trained model"),
        ("explain model 7 a --new-ratings ratings.csv", "data.weight_column=3", "--new-trust"),
        ("predict model ratings.csv", "data.name=ciao", "no effect on a trained model"),
        ("predict model ratings.csv", "data.rating_column=3", "without --new-ratings"),
        ("predict model ratings.csv", "data.usr_column=1", "did you mean 'data.user_column'"),
    ],
)
def test_an_unused_setting_is_an_error(working_directory, command, setting, message):
    assert message in capture_error_message(*command.split(), settings=[setting])


def test_settings_apply_to_the_tables_that_are_given(working_directory):
    Path("new.csv").write_text("what,who,value\na,zoe,5\n")
    settings = ["data.user_column=who", "data.item_column=what", "data.rating_column=value"]
    run_cli(
        "predict", "model", "new.csv", "--new-ratings=new.csv", "--out=out.csv", settings=settings
    )
    assert pl.read_csv("out.csv").select("user", "unseen_user").rows() == [("zoe", False)]


@pytest.mark.parametrize(
    "name", ["model.json", "arrays.safetensors", "users.parquet", "items.parquet"]
)
@pytest.mark.parametrize("damage", ["truncated", "removed"])
def test_a_damaged_model_gets_one_line(working_directory, name, damage):
    path = working_directory / "model" / name
    path.write_bytes(path.read_bytes()[:-9]) if damage == "truncated" else path.unlink()
    assert re.fullmatch(
        ".*(damaged|not a saved model).*", capture_error_message("explain", "model", "7", "a")
    )


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "socialrec", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "socialrec fit ratings.csv" in process.stdout
    assert not re.search(r"\b(torch|numba|polars|numpy|pydantic)\b", process.stderr)


@pytest.mark.parametrize("command", ["run", "fit", "tune"])
def test_the_help_of_a_training_command_lists_the_models(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        run_cli(command, "--help")
    assert set(MODELS) <= set(re.findall(r"[\w-]+", capsys.readouterr().out))


def test_exhaustive_reaches_the_query(working_directory, monkeypatch):
    flags = []

    def record_query(fitted, query):
        flags.append(query.exhaustive)
        return recommend_items(fitted, query)

    monkeypatch.setattr("socialrec.api.query_handler.recommend_items", record_query)
    run_cli("recommend", "model")
    run_cli("recommend", "model", "--exhaustive")
    assert flags == [False, True]


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command_count = 0
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
            continue
        for line in block.splitlines():
            program, *args = shlex.split(line)
            assert program == "socialrec"
            main(args)
            command_count += 1
    assert command_count >= 5
    assert "= prediction" in capsys.readouterr().out
    assert pl.read_csv("predictions.csv")["prediction"].is_between(1, 5).all()


@pytest.mark.parametrize("name", ["ghscf", "trustsvd", "s4rec"])
def test_a_model_with_its_own_components_runs_through_every_stage(name, tmp_path):
    run_cli(
        "run",
        "--out",
        tmp_path,
        settings=[*SMALL_DEMO, f"model.name={name}", "model.d=8", "train.epochs=3"],
    )
    report = json.loads((tmp_path / "metrics" / "test.json").read_text())
    assert report["model"] == name
    assert report["all"]["rmse"] < 1.3 * report["bias"]["all"]["rmse"]
    assert report["top10"]["all"]["n"] > 50
