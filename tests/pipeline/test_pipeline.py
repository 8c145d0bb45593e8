"""The DVC pipeline, in a copy of the repository, and the package as a wheel."""

import ast
import csv
import json
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
import yaml
from dvc.repo import Repo
from dvc.utils.hydra import apply_overrides

from pipeline.privacy import check_source_is_ignored
from socialrec.core.errors import SocialrecError
from socialrec.core.files import read_json
from socialrec.core.sections import TrainConfig
from socialrec.models.registry import MODELS, load_model_class
from socialrec.workflow.params import CONFIG_CLASSES, Params
from socialrec.workflow.stages import STAGES
from tests.clones import (
    ROOT,
    commit_all,
    copy_repository,
    find_imports,
    find_undeclared_files,
    init_repository,
    parse_executed_stages,
    run_command,
)

PIPELINE = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
PARAMS = yaml.safe_load((ROOT / "params.yaml").read_text())
MODEL_STAGES = ["train", "recommend", "evaluate"]
SMALL_DEMO = {"users": 150, "items": 100, "ratings": 2500, "links": 500}


def write_params(directory, **sections):
    merged = {name: values | sections.get(name, {}) for name, values in PARAMS.items()}
    merged["train"]["device"] = "cpu"  # the tests expect bitwise reproducibility
    (directory / "params.yaml").write_text(yaml.safe_dump(merged))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clone")
    copy_repository(directory, "paper")
    write_params(directory, demo=SMALL_DEMO, model={"name": "sr-bs", "d": 16}, train={"epochs": 2})
    assert sorted(parse_executed_stages(run_command(directory, "dvc", "repro"))) == sorted(
        [*STAGES, "model_code"]
    )
    commit_all(directory)
    return directory


@pytest.fixture
def repo(clone):
    yield clone
    run_command(clone, "git", "reset", "--hard")
    run_command(clone, "git", "clean", "-fd")
    with Repo(str(clone)) as dvc:  # in this process, which has already imported DVC
        dvc.checkout(force=True)
    if len(list((clone / "artifacts" / "model_code").iterdir())) != 1:  # it is not cached
        shutil.rmtree(clone / "artifacts" / "model_code")  # DVC cannot hash a broken link
        run_command(clone, "dvc", "repro", "model_code")


def test_params_yaml_holds_every_setting_at_its_default():
    params = Params.read(ROOT / "params.yaml")
    for config_class in CONFIG_CLASSES:
        assert PARAMS[config_class.section].keys() == config_class.model_fields.keys()
        source = {"source": PARAMS["data"]["source"]} if config_class.section == "data" else {}
        assert params.get_config(config_class) == config_class(**source)
    model_keys = {
        key for name in MODELS for key in load_model_class(name).config_class.model_fields
    }
    assert PARAMS["model"].keys() == {"name"} | model_keys
    assert PARAMS["train"].keys() == TrainConfig.model_fields.keys()
    assert params.get_model_spec() == Params({"model.name": "sr-bs"}).get_model_spec()
    assert Params({}).get_model_spec().name == "sr-bs-plus"


def test_params_yaml_keeps_scalars_as_strings_and_lists_as_lists(tmp_path):
    (path := tmp_path / "params.yaml").write_text(
        "data: {name: 007, header: ~}\nmodel: {x: [1, no]}"
    )
    assert Params.read(path).values == {
        "data.name": "007",
        "data.header": None,
        "model.x": ["1", "no"],
    }


@pytest.mark.parametrize("section", PARAMS)
def test_an_override_changes_one_line_of_params_yaml(section, tmp_path):
    original = (ROOT / "params.yaml").read_text().splitlines()
    keys = list(PARAMS[section])
    for key in keys[0], keys[-1]:  # comments and blank lines are attached to these
        path = shutil.copy(ROOT / "params.yaml", tmp_path)
        apply_overrides(path, [f"{section}.{key}=64"])  # what `dvc exp run -S` calls
        lines = zip(original, Path(path).read_text().splitlines(), strict=True)
        assert [new.split()[:2] for old, new in lines if new != old] == [[f"{key}:", "64"]]


def test_each_stage_repeats_exactly_and_declares_the_code_it_runs(repo):
    for name in STAGES:
        modules, files = find_imports(repo, "pipeline/stage.py", name)
        dependencies = PIPELINE[name]["deps"]
        assert {"requirements/pins.txt", "pipeline/stage.py"} <= set(dependencies)
        assert ("torch" in modules) == (name in MODEL_STAGES)
        assert ("numba" in modules) == (name not in ("download", "filter", "split"))
        assert not modules & {"dvc", "dvclive"}
        undeclared = find_undeclared_files(files, dependencies)
        if name not in ("download", "filter", "split"):
            # `Params` imports the configs of the data stages, which the later stages do not use.
            undeclared -= {"src/socialrec/data/__init__.py", "src/socialrec/data/config.py"}
        assert undeclared == set(), name
        if name == "train":
            assert not modules & {"polars", "pandas"}
            assert_files_target_python_312(files)
    assert get_stale_stages(repo) == {}
    assert parse_executed_stages(run_command(repo, "dvc", "repro")) == []


def get_stale_stages(repo):
    with Repo(str(repo)) as dvc:
        return dvc.status()


def assert_files_target_python_312(files):
    """Ruff rejects newer syntax in the files that match these patterns."""
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]
    matches = set()
    for pattern in patterns["per-file-target-version"]:
        prefix, _, rest = pattern.partition("{")
        options, _, suffix = rest.partition("}")
        matches.update(*(ROOT.glob(prefix + option + suffix) for option in options.split(",")))
    assert {file for file in files if ROOT / file not in matches} == set()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("models/rating/srbs.py", MODEL_STAGES),
        ("nn/layers.py", MODEL_STAGES),
        ("data/reading/read.py", ["download"]),
        ("metrics/ranking.py", MODEL_STAGES),
        ("metrics/rating.py", ["evaluate"]),
        ("cli/queries.py", []),
    ],
)
def test_a_source_file_is_a_dependency_of_only_the_stages_that_use_it(path, expected):
    file = Path("src/socialrec", path)
    assert (ROOT / file).is_file()
    stages = [name for name in PIPELINE if any(map(file.is_relative_to, PIPELINE[name]["deps"]))]
    assert stages == expected


def read_test_rmse(repo):
    return read_json(repo / "metrics" / "test.json")["all"]["rmse"]


def test_the_example_model_trains_with_its_settings_and_again_after_an_edit(repo):
    overrides = ["-S", "model.name=my_model:MyModel", "-S", "model.d=null", "-S", "model.penalty=2"]
    output = run_command(repo, "dvc", "exp", "run", *overrides)
    assert parse_executed_stages(output) == ["model_code", *MODEL_STAGES]
    expected = {"name": "my_model:MyModel", "penalty": 2, "trust_weight": 0.5}
    assert read_json(repo / "metrics" / "resolved.json")["model"] == expected
    assert get_stale_stages(repo) == {}

    rmse, path = read_test_rmse(repo), repo / "examples" / "my_model.py"
    # This changes the predictions, and not the saved model.
    edited = path.read_text().replace(" + self.item_bias[items]", "")
    path.write_text(edited)
    assert parse_executed_stages(run_command(repo, "dvc", "repro")) == ["model_code", *MODEL_STAGES]
    assert read_test_rmse(repo) > rmse
    assert path.read_text() == edited


def test_a_model_in_the_root_trains_in_a_temporary_copy_and_tracks_its_imports(repo):
    source = (repo / "examples" / "my_model.py").read_text().replace("trust_weight", "social_share")
    source = source.replace("- dataset.scale.mean", "- dataset.scale.mean + OFFSET")
    (repo / "root_model.py").write_text(f"from constants import OFFSET\n{source}")
    (repo / "constants.py").write_text("OFFSET = 0\n")
    overrides = ["-S", "model.name=root_model:MyModel", "-S", "model.d=null"]
    command = ["dvc", "exp", "run", "--temp", *overrides, "-S", "+model.social_share=0.25"]
    assert "`git add` it" in run_command(repo, *command, succeeds=False)
    run_command(repo, "git", "add", "root_model.py", "constants.py")
    run_command(repo, *command, "--name", "root")
    run_command(repo, "dvc", "exp", "apply", "root")
    assert read_json(repo / "metrics" / "resolved.json")["model"]["social_share"] == 0.25
    assert parse_executed_stages(run_command(repo, "dvc", "repro")) == ["model_code"]

    rmse = read_test_rmse(repo)
    (repo / "constants.py").write_text("OFFSET = 1.0\n")
    assert parse_executed_stages(run_command(repo, "dvc", "repro")) == ["model_code", *MODEL_STAGES]
    assert read_test_rmse(repo) > rmse


def test_a_model_setting_reruns_only_what_follows_from_the_model(repo):
    output = run_command(repo, "dvc", "exp", "run", "-S", "model.d=12", "--name", "narrow")
    assert parse_executed_stages(output) == MODEL_STAGES
    with Repo(str(repo)) as dvc:
        assert "all.rmse" in dvc.metrics.diff()["diff"]["metrics/test.json"]
        changes = dvc.params.diff()["diff"]
    assert changes["metrics/resolved.json"] == {"model.d": {"old": 16, "new": 12, "diff": -4}}

    table = run_command(
        repo, "dvc", "exp", "show", "--csv", "--sort-by", "metrics/valid.json:all.rmse"
    )
    [row] = [row for row in csv.DictReader(table.splitlines()) if row["Experiment"] == "narrow"]
    valid_rmse = read_json(repo / "metrics" / "valid.json")["all"]["rmse"]
    assert float(row["metrics/valid.json:all.rmse"]) == valid_rmse
    assert row["params.yaml:train.lr"] in ("", "None")
    assert float(row["metrics/resolved.json:train.lr"]) > 0


def test_the_plots_are_the_learning_curves_and_the_metrics_by_slice(clone):
    plots = json.loads(run_command(clone, "dvc", "plots", "show", "--json"))
    assert plots.keys() == {"data"}  # no errors
    assert plots["data"].keys() == {
        "training loss",
        "validation metric",
        "error by slice",
        "NDCG by slice",
    }
    points = plots["data"]["validation metric"][0]["content"]["data"]["values"]
    history = read_json(clone / "artifacts" / "train" / "model.json")["history"]
    assert [(int(point["step"]), float(point["valid_metric"])) for point in points] == [
        (epoch["epoch"], round(epoch["valid_metric"], 4)) for epoch in history
    ]


def test_a_ranking_model_without_epochs_has_metrics_to_diff_and_empty_curves(repo):
    overrides = ["-S", "model.name=popular", "-S", "model.d=null"]
    run_command(repo, "dvc", "exp", "run", *overrides)
    changes = json.loads(run_command(repo, "dvc", "metrics", "diff", "--json"))["metrics/test.json"]
    assert changes["ranking.all.ndcg@20"]["diff"] > 0
    assert (repo / "metrics/dvclive/plots/metrics/loss.tsv").read_text() == "step\tloss\n"
    assert json.loads(run_command(repo, "dvc", "plots", "show", "--json")).keys() == {"data"}


def test_the_model_artifact_is_the_output_of_train():
    [artifact] = yaml.safe_load((ROOT / "dvc.yaml").read_text())["artifacts"].values()
    assert (artifact["type"], artifact["path"]) == ("model", PIPELINE["train"]["outs"][0])


def write_private_ratings(directory):
    """Return the git object id of the file."""
    directory.mkdir()
    (directory / "ratings.csv").write_text("user,item,rating\nsecret,x,1\nb,x,2\n")
    return run_command(directory, "git", "hash-object", "ratings.csv").strip()


@pytest.mark.parametrize("options", [[], ["--temp", "--copy-paths", "mine"]])
def test_an_experiment_refuses_data_that_git_does_not_ignore(repo, options):
    object_id = write_private_ratings(repo / "mine")
    overrides = ["-S", "data.name=mine", "-S", "data.source=mine"]
    output = run_command(repo, "dvc", "exp", "run", *overrides, *options, succeeds=False)
    assert "mine/ratings.csv, which git does not ignore" in output
    run_command(repo, "git", "cat-file", "-e", object_id, succeeds=False)


def test_an_earlier_run_does_not_let_an_experiment_skip_the_refusal(repo):
    object_id = write_private_ratings(repo / "mine")
    write_params(repo, data={"name": "mine", "source": "mine"})
    assert "does not ignore" in run_command(repo, "dvc", "repro", "download", succeeds=False)
    with (repo / ".gitignore").open("a") as file:
        file.write("/mine/\n")
    run_command(repo, "dvc", "exp", "run", "download")
    run_command(repo, "git", "checkout", "HEAD", "--", ".gitignore")
    assert "does not ignore" in run_command(repo, "dvc", "exp", "run", "download", succeeds=False)
    run_command(repo, "git", "cat-file", "-e", object_id, succeeds=False)


def test_only_files_that_dvc_would_add_are_refused(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    root.mkdir()
    init_repository(root)
    for directory in (outside, root / "public", root / "mine"):
        write_private_ratings(directory)
    (root / "link").symlink_to(outside)
    run_command(root, "git", "add", "public")
    for source in ("public", "../outside", outside, root / "mine"):
        check_source_is_ignored(Path(source), root)
    for source in ("mine", "mine/ratings.csv", "../root/mine", "link", "."):
        with pytest.raises(SocialrecError, match="git does not ignore"):
            check_source_is_ignored(Path(source), root)


def test_editing_own_files_invalidates_the_pipeline(repo):
    (repo / "private").mkdir()
    (repo / "private" / "Ratings.csv").write_text("user,item,rating\na,x,1\n")
    write_params(repo, data={"name": "mine", "source": "private"})
    assert parse_executed_stages(run_command(repo, "dvc", "repro", "download")) == ["download"]
    (repo / "private" / "Ratings.csv").write_text("user,item,rating\na,x,1\nb,x,2\n")
    assert parse_executed_stages(run_command(repo, "dvc", "repro", "download")) == ["download"]
    assert "private" not in run_command(repo, "git", "status", "--short")


@pytest.mark.parametrize("mode", ["--temp", "--queue"])
def test_an_experiment_runs_its_own_copy_of_the_code(repo, mode, tmp_path):
    source_path = repo / "src" / "socialrec" / "data" / "filter.py"
    original, marker_path = source_path.read_text(), tmp_path / "witness"
    source_path.write_text(
        f"{original}\nprint(__file__, file=open({str(marker_path)!r}, 'w'), flush=True)\n"
    )
    run_command(repo, "dvc", "exp", "run", mode, "filter")
    if mode == "--queue":
        source_path.write_text(original)
        run_command(repo, "dvc", "exp", "run", "--run-all")
    assert ".dvc/tmp/exps" in marker_path.read_text()


def test_a_killed_train_stage_resumes_to_the_same_model(repo):
    command = [sys.executable, "pipeline/stage.py", "train"]
    metadata_path = repo / "artifacts/train/model.json"
    uninterrupted = metadata_path.read_text()
    shutil.rmtree(metadata_path.parent)
    with subprocess.Popen(command, cwd=repo, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(repo.glob(".work/[!.]*.safetensors")):
            time.sleep(0.01)
        process.kill()
    assert "resuming after epoch" in run_command(repo, *command)
    assert metadata_path.read_text() == uninterrupted


def test_two_workers_train_under_dvc(repo):
    def read_validation_errors():
        history = read_json(repo / "artifacts" / "train" / "model.json")["history"]
        return [epoch["valid_metric"] for epoch in history]

    expected = read_validation_errors()
    output = run_command(repo, "dvc", "exp", "run", "train", "-S", "train.workers=2")
    assert output.count("(2 workers, cpu)") == 1
    assert read_validation_errors() == pytest.approx(expected, abs=0.005)


def test_one_clone_prepares_and_another_trains_through_a_remote(repo, tmp_path):
    other_clone, data_stages = tmp_path / "other", list(PIPELINE)[:5]
    run_command(tmp_path, "git", "clone", "-q", str(repo), str(other_clone))
    config = f"[core]\nremote = store\n['remote \"store\"']\nurl = {tmp_path / 'store'}\n"
    for directory in (repo, other_clone):
        (directory / ".dvc" / "config.local").write_text(config)
    with Repo(str(repo)) as source, Repo(str(other_clone)) as destination:
        source.push([f"{repo / 'dvc.yaml'}:{name}" for name in data_stages])
        destination.pull([f"{other_clone / 'dvc.yaml'}:{name}" for name in data_stages])
    assert not (other_clone / "artifacts" / "train").exists()
    shutil.copytree(
        repo / "src", other_clone / "src", dirs_exist_ok=True
    )  # for its compiled kernels
    assert parse_executed_stages(run_command(other_clone, "dvc", "repro", "train")) == [
        "model_code",
        "train",
    ]
    metadata_path = Path("artifacts/train/model.json")
    assert (other_clone / metadata_path).read_text() == (repo / metadata_path).read_text()


def test_the_wheel_works_without_dvc_or_torch_scatter(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run_command(source, "python", "-m", "build", "--wheel", "--no-isolation")
    [wheel] = source.glob("dist/*.whl")
    run_command(
        tmp_path, "python", "-m", "pip", "install", "--no-deps", "--no-index", "-t", site, wheel
    )
    for module in ("dvc", "dvclive", "torch_scatter"):
        (site / f"{module}.py").write_text("raise ImportError")
    assert not list(site.rglob("*study*"))
    assert (site / PARAMS["data"]["source"].removeprefix("src/")).is_file()
    assert (site / "socialrec" / "models" / "presets.json").is_file()
    options = [f"--set=demo.{key}={value}" for key, value in SMALL_DEMO.items()]
    run = [site / "bin" / "socialrec", "run", "--out", "out", "--set=model.name=bias", *options]
    run_command(tmp_path, *run, PYTHONPATH=str(site))
    assert json.loads((tmp_path / "out" / "metrics" / "test.json").read_text())["all"]["n"] > 200
    assert list(site.rglob("*.nbi"))  # so it was the wheel's code that ran


def test_no_cached_kernel_uses_a_name_from_another_file():
    """Numba would keep the caller's machine code when only the other file changed."""
    kernel_count = 0
    for path in (ROOT / "src").rglob("*.py"):
        tree = ast.parse(path.read_text())
        package_imports = [
            n for n in tree.body if isinstance(n, ast.ImportFrom) and "socialrec" in n.module
        ]
        imported = {alias.name for node in package_imports for alias in node.names}
        for node in tree.body:
            decorators = " ".join(map(ast.unparse, getattr(node, "decorator_list", [])))
            if "kernel" in decorators:
                used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
                assert used & imported <= {"compile_kernel"}, f"{path.name}: {node.name}"
                kernel_count += 1
    assert kernel_count > 10
