"""`model.name=module:Class`, through the command line and the Python API."""

import shlex
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

import socialrec
from socialrec.cli import main
from socialrec.core.files import read_json
from tests.processes import ROOT, run_python

MODEL_NAME = "my_model:MyModel"
FIT_COMMAND = "fit ratings.csv --trust follows.csv --out model"
QUERY_COMMANDS = ["predict model pairs.csv", "recommend model --user u1", "explain model u2 i30"]
RUN_COMMANDS = """
import sys
from socialrec.cli import main
for command in sys.argv[1:]:
    main(command.split())
assert "torch" not in sys.modules
"""


@pytest.fixture(autouse=True)
def use_examples_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    yield
    sys.modules.pop("my_model", None)


def run_command(command):
    main(shlex.split(command))


def test_run_evaluates_it():
    demo = "--set demo.users=150 --set demo.items=100 --set demo.ratings=2500 --set demo.links=500"
    run_command(f"run --out run --set model.name={MODEL_NAME} {demo}")
    report = read_json(Path("run/metrics/test.json"))
    assert report["model"] == MODEL_NAME
    assert report["all"]["rmse"] < 1.1 * report["bias"]["all"]["rmse"]


def test_tune_searches_its_settings_and_fit_saves_them(capsys):
    run_command(f"tune ratings.csv --set model.name={MODEL_NAME} --trials 3 --out trials.json")
    run_command(f"{FIT_COMMAND} {capsys.readouterr().out}")
    record = read_json(Path("trials.json"))
    assert len({trial["ratios"][0] for trial in record["trials"]}) == 3
    model = socialrec.load("model", model_class=MODEL_NAME)
    assert model.settings["model"]["name"] == MODEL_NAME
    assert model.settings["model"]["penalty"] == record["best"]["model.penalty"]


def test_a_loaded_model_predicts_as_the_fitted_one():
    model = socialrec.fit("ratings.csv", "follows.csv", settings={"model.name": MODEL_NAME})
    model.save("model")
    expected = model.predict("pairs.csv")
    loaded = socialrec.load("model", model_class=sys.modules["my_model"].MyModel)
    assert loaded.predict("pairs.csv").equals(expected)
    run_command(f"predict model pairs.csv --model-class {MODEL_NAME} --out out.parquet")
    assert pl.read_parquet("out.parquet").equals(expected)


@pytest.mark.parametrize("command", QUERY_COMMANDS)
def test_loading_imports_the_class_only_if_the_caller_names_it(command):
    run_command(f"{FIT_COMMAND} --set model.name={MODEL_NAME}")
    with Path("my_model.py").open("a") as source:
        source.write("\nopen('marker', 'w').close()\n")
    del sys.modules["my_model"]

    with pytest.raises(SystemExit, match="--model-class"):
        run_command(command)
    with pytest.raises(socialrec.SocialrecError, match="model_class="):
        socialrec.load("model")
    assert not Path("marker").exists()
    run_command(f"{command} --model-class {MODEL_NAME}")
    assert Path("marker").exists()


@pytest.mark.parametrize(
    ("name", "option"), [("bias", ""), (MODEL_NAME, f"--model-class {MODEL_NAME}")]
)
def test_a_numpy_model_imports_no_torch(name, option):
    commands = (f"{command} {option}" for command in QUERY_COMMANDS)
    output, _ = run_python(RUN_COMMANDS, f"{FIT_COMMAND} --set model.name={name}", *commands)
    assert "= prediction" in output
