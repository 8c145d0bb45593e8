import base64
import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import yaml
from markdown_it import MarkdownIt

from pipeline.paper.study import runs
from pipeline.paper.study.plan import StudyPlan
from pipeline.paper.study.report import render_readme_summary, write_report
from pipeline.paper.study.results import read_study
from pipeline.paper.study.runs import StudyRunner
from socialrec.core.errors import SocialrecError
from socialrec.core.files import read_json, write_json
from socialrec.metrics.tables import Table
from socialrec.models.registry import MODELS
from socialrec.models.spec import ModelSpec
from socialrec.workflow.params import Params, parse_assignments
from socialrec.workflow.stages import run_stages
from tests.clones import (
    ROOT,
    copy_repository,
    find_imports,
    find_undeclared_files,
    parse_executed_stages,
    run_command,
)

STUDY_DIRECTORY = ROOT / "pipeline" / "paper"
DATASET_NAME = "<script>$a_b$ & [c](d) | 100%"
SMALL_PLAN = {
    "models": ["bias", "pmf"],
    "main": ["bias"],
    "least_seeds": 0,
    "settings": ["train.epochs=5"],
    "varied": ["pmf"],
    "variants": {
        "pmf": {
            "ablations": ["model.penalty=0", "train.lr=1000"],
            "control": ["graphs.trust=removed"],
            "sweeps": ["model.d=2, 10"],
        }
    },
}
SEEDS = {"main": 3, "rest": 2, "ablations": 1, "control": 5, "sweeps": 1}


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "own").mkdir()
    for name in ("ratings.csv", "follows.csv"):
        (directory / "own" / name).write_bytes((ROOT / "examples" / name).read_bytes())
    return StudyRunner(
        StudyPlan(directory, SMALL_PLAN | {"source": "own", "seeds": {DATASET_NAME: SEEDS}}),
        directory,
        "abc",
    )


@pytest.fixture(scope="module")
def report(runner):
    directory = runner.plan.directory / "results" / DATASET_NAME
    for model in SMALL_PLAN["models"]:
        write_json(directory / f"{model}.json", runner.run_model(DATASET_NAME, model))
    write_json(directory / "variants" / "pmf.json", runner.run_variants(DATASET_NAME, "pmf"))
    write_report(
        read_study(directory.parent, [DATASET_NAME, "not run"]), runner.plan.directory / "report"
    )
    return {
        file.name: file.read_text("utf-8") for file in (runner.plan.directory / "report").iterdir()
    }


def test_a_run_is_the_pipelines_run_with_that_seed(runner, tmp_path):
    results = runner.run_model(DATASET_NAME, "pmf")["runs"]
    assert [run["seed"] for run in results] == [0, 1]
    settings = runner.plan.get_settings(DATASET_NAME, "pmf") | {"split.seed": 1, "train.seed": 1}
    run_stages(Params(settings), tmp_path)
    expected = read_json(tmp_path / "metrics" / "test.json")
    del expected["top10"], expected["ranking"]
    assert expected.items() <= results[1].items()
    rows, absolute, squared = np.sum(results[1]["sums"]["warm"], 1)
    summed = {"n": rows, "mae": absolute / rows, "rmse": np.sqrt(squared / rows)}
    assert summed == pytest.approx(expected["warm"], abs=2e-4)


def test_finished_runs_are_not_repeated_until_the_code_changes(runner, monkeypatch):
    preset = runner.run_model(DATASET_NAME, "pmf")["runs"]
    results = runner.run_variants(DATASET_NAME, "pmf")
    assert results["sweeps"]["model.d=10"]["runs"] == preset[:1]
    assert results["sweeps"]["model.d=2"]["runs"][0]["all"] != preset[0]["all"]
    assert results["ablations"]["train.lr=1000"]["runs"] == []
    assert len(results["control"]["graphs.trust=removed"]["runs"]) == len(preset)
    monkeypatch.setattr(runs, "train_model", None)
    assert runner.run_model(DATASET_NAME, "pmf")["runs"] == preset
    with pytest.raises(TypeError):
        StudyRunner(runner.plan, runner.cache_directory, "changed").run_model(DATASET_NAME, "pmf")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("one link", "their input data differs"),
        ("split", "their split for seed 0 differs"),
        ("ratings, without a recorded hash", "their split for seed 0 differs"),
    ],
)
def test_results_from_different_data_are_refused(runner, tmp_path, change, message):
    source = shutil.copytree(runner.plan.directory / "own", tmp_path / "own")
    params = runner.plan.params | {"seeds": {DATASET_NAME: {"main": 1}}}
    if change == "split":
        params["settings"] = ["split.valid=0.2"]
    elif change == "one link":
        links = pl.read_csv(source / "follows.csv")
        links[0, 1] = links[-1, 1]
        links.write_csv(source / "follows.csv")
    else:
        ratings = pl.read_csv(source / "ratings.csv")
        ratings.with_columns(pl.nth(2).reverse()).write_csv(source / "ratings.csv")
    changed = StudyRunner(StudyPlan(tmp_path, params), tmp_path, "changed").run_model(
        DATASET_NAME, "bias"
    )
    if "hash" in change:
        del changed["runs"][0]["data_sha256"]
    write_json(tmp_path / DATASET_NAME / "bias.json", changed)
    write_json(tmp_path / DATASET_NAME / "pmf.json", runner.run_model(DATASET_NAME, "pmf"))
    with pytest.raises(SocialrecError, match=message):
        read_study(tmp_path, [DATASET_NAME])


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_is_self_contained_and_names_stay_text(report):
    page = ParsedPage(report["index.html"])
    assert "script" not in page.tags
    assert {DATASET_NAME, "diverged", "Leaderboard", "Sweeps", "Does trust help?"} <= set(
        page.texts
    )
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in page.links)
    first = next(link for link in page.links if link.startswith("data:"))
    for svg in (base64.b64decode(first.partition(",")[2]), report["headline.svg"]):
        assert DATASET_NAME in ElementTree.fromstring(svg).itertext()


def test_names_stay_text_in_the_exports(report):
    page = ParsedPage(MarkdownIt("gfm-like", {"linkify": False}).render(report["tables.md"]))
    assert page.texts.count(DATASET_NAME) == 2  # a heading and a cell
    assert not page.tags & {"script", "a", "em"}
    assert r"$<$script$>$\$a\_b\$ \& {[}c{]}(d) $|$ 100\% & ours" in report["tables.tex"]
    assert (
        r"\textbackslash{}input\{x\} & 1 $\pm$ 2 \\"
        in Table("", [r"\input{x}", "1 ± 2"], []).to_latex()
    )


def test_the_committed_results_reproduce_the_report_and_the_readme(tmp_path):
    datasets = StudyPlan.read(STUDY_DIRECTORY / "params.yaml").params["datasets"]
    study = read_study(ROOT / "metrics" / "paper", datasets)
    assert render_readme_summary(study) in (ROOT / "README.md").read_text("utf-8")
    write_report(study, tmp_path)
    for name in ("tables.md", "tables.tex"):  # the plots also depend on the version of FreeType
        assert (tmp_path / name).read_bytes() == (ROOT / "docs" / "report" / name).read_bytes()


def test_the_plan_covers_every_rating_model_and_can_give_everything_five_seeds():
    plan = StudyPlan.read(STUDY_DIRECTORY / "params.yaml")
    rating_models = [
        name for name in MODELS if ModelSpec.resolve({"name": name}, {}).predicts_ratings
    ]
    assert sorted(plan.params["models"]) == sorted(rating_models)
    full_plan = StudyPlan(STUDY_DIRECTORY, plan.params | {"least_seeds": 5})
    for model in plan.params["varied"]:
        for _, change, seeds in full_plan.iterate_variants("douban", model):
            assert seeds == range(5)
            Params(full_plan.get_settings("douban", model) | parse_assignments([change])).validate()


def test_the_study_runs_under_dvc_in_parts_and_only_when_named(tmp_path):
    copy_repository(tmp_path)
    params = yaml.safe_load((STUDY_DIRECTORY / "params.yaml").read_text()) | SMALL_PLAN
    params |= {"datasets": ["demo"], "seeds": {"demo": {"main": 2, "rest": 1, "sweeps": 1}}}
    (tmp_path / "pipeline/paper/params.yaml").write_text(json.dumps(params))
    study = "pipeline/paper/dvc.yaml"
    assert "paper" not in run_command(tmp_path, "dvc", "dag", "--dot", "dvc.yaml")
    part = run_command(tmp_path, "dvc", "repro", "--glob", f"{study}:run@demo-b*")
    assert parse_executed_stages(part) == ["inputs", "run@demo-bias"]

    _, files = find_imports(tmp_path, "pipeline/paper/run_study.py", "run", "demo", "pmf")
    paths = yaml.safe_load((STUDY_DIRECTORY / "dvc.yaml").read_text())["stages"]["inputs"]["deps"]
    dependencies = [os.path.normpath(f"pipeline/paper/{path}") for path in paths]
    assert find_undeclared_files(files, dependencies) == {"pipeline/checkout.py"}

    remaining_stages = parse_executed_stages(run_command(tmp_path, "dvc", "repro", study))
    assert (sorted(remaining_stages[:2]), remaining_stages[2:]) == (
        ["run@demo-pmf", "vary@demo-pmf"],
        ["report"],
    )
    assert len(read_json(tmp_path / "metrics/paper/demo/bias.json")["runs"]) == 2
    assert re.search(r"\| Demo \(synthetic\) \|", (tmp_path / "README.md").read_text())

    before = (tmp_path / "pipeline/paper/inputs.txt").read_text()
    with (tmp_path / "src/socialrec/models/rating/bias.py").open("a") as file:
        file.write("# changed\n")
    assert parse_executed_stages(run_command(tmp_path, "dvc", "repro", f"{study}:inputs")) == [
        "inputs"
    ]
    assert (tmp_path / "pipeline/paper/inputs.txt").read_text() != before

    source, fingerprints = tmp_path / "private", set()
    source.mkdir()
    (tmp_path / "pipeline/paper/params.yaml").write_text(
        json.dumps(params | {"source": str(source)})
    )
    file = Path(shutil.copy(ROOT / "examples" / "follows.csv", source))
    for name in ("follows.csv", "unused.csv"):
        file = file.rename(source / name)
        assert parse_executed_stages(run_command(tmp_path, "dvc", "repro", f"{study}:inputs")) == [
            "inputs"
        ]
        fingerprints.add((tmp_path / "pipeline/paper/inputs.txt").read_text())
    assert len(fingerprints) == 2
