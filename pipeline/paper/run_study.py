"""The stages of the study's `dvc.yaml`: `python run_study.py inputs | run | vary | report`."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import yaml

sys.path.append(str(Path(__file__).resolve().parents[1]))

from checkout import ROOT, WORK_DIRECTORY
from study.plan import StudyPlan

from socialrec.core.console import configure_console
from socialrec.core.files import write_json, write_text
from socialrec.workflow.cache import compute_fingerprint, hash_files

STUDY_DIRECTORY, RESULTS_DIRECTORY = ROOT / "pipeline" / "paper", ROOT / "metrics" / "paper"
README_SUMMARY = re.compile(r"(?<=<!-- make report -->\n).*?(?=<!-- end -->)", re.DOTALL)


def hash_inputs(plan: StudyPlan) -> str:
    """Return a fingerprint of the names and contents of the dependencies of the `inputs` stage.

    It is not read from `inputs.txt`, because a stage can run without that one.
    """
    stage = yaml.safe_load((STUDY_DIRECTORY / "dvc.yaml").read_bytes())["stages"]["inputs"]
    paths = (path.replace("${source}", plan.params["source"]) for path in stage["deps"])
    return compute_fingerprint(hash_files(STUDY_DIRECTORY / path for path in paths))


def write_fingerprint(plan: StudyPlan) -> None:
    write_text(STUDY_DIRECTORY / "inputs.txt", hash_inputs(plan) + "\n")


def run_model(plan: StudyPlan, dataset: str, model: str) -> None:
    from study.runs import StudyRunner

    runner = StudyRunner(plan, WORK_DIRECTORY / "paper", hash_inputs(plan))
    write_json(RESULTS_DIRECTORY / dataset / f"{model}.json", runner.run_model(dataset, model))


def run_variants(plan: StudyPlan, dataset: str, model: str) -> None:
    from study.runs import StudyRunner

    runner = StudyRunner(plan, WORK_DIRECTORY / "paper", hash_inputs(plan))
    path = RESULTS_DIRECTORY / dataset / "variants" / f"{model}.json"
    write_json(path, runner.run_variants(dataset, model))


def build_report(plan: StudyPlan) -> None:
    from study.report import render_readme_summary, write_report
    from study.results import read_study

    study, readme_path = read_study(RESULTS_DIRECTORY, plan.params["datasets"]), ROOT / "README.md"
    write_report(study, ROOT / "docs" / "report")
    text = readme_path.read_text("utf-8")
    write_text(readme_path, README_SUMMARY.sub(lambda _: render_readme_summary(study), text))


STAGES: dict[str, Callable[..., None]] = {
    "inputs": write_fingerprint,
    "run": run_model,
    "vary": run_variants,
    "report": build_report,
}

if __name__ == "__main__":
    with configure_console():
        STAGES[sys.argv[1]](StudyPlan.read(STUDY_DIRECTORY / "params.yaml"), *sys.argv[2:])
