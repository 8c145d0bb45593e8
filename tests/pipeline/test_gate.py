"""CI's gate, in small git repositories."""

import json
import math
import sys

import pytest

from pipeline.gate_metrics import find_failures
from tests.clones import ROOT, commit_all, init_repository, run_command

REPORT = {
    "rows_sha256": "abc",
    "data.ratings": 10_000,
    **{"all.mae": 0.5, "all.rmse": 0.7, "all.n": 1000},
    **{"warm.mae": 0.5, "warm.rmse": 0.7, "warm.n": 990},
    **{"cold.mae": 0.5, "cold.rmse": 0.7, "cold.n": 10},
    **{"interval.coverage": 0.9, "interval.width": 1.5},
    **{"top10.all.ndcg": 0.2, "top10.all.recall": 0.3, "top10.all.n": 500},
    **{"top10.all.coverage": 0.2, "top10.high.ndcg": 0.001},
    **{f"ranking.all.{name}@20": 0.2 for name in ("recall", "ndcg", "mrr")},
    **{"ranking.all.precision@20": 0.05, "ranking.all.coverage": 0.3},
}
CLICKS_REPORT = {key: value for key, value in REPORT.items() if key.startswith(("top10", "rank"))}
CLICKS_REPORT |= {"model": "sr-bs-plus", "objective": "ranking"}
PLUS_PATH = "metrics/sr-bs-plus.json"
WORSE = {"all.rmse": 0.8}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"all.mae": 0.49, "all.rmse": 0.705},
        {"cold.rmse": 0.75},
        {"top10.all.ndcg": 0.21, "top10.high.ndcg": 0.0},
        {"new.mae": 0.4, "empty.mae": None},
    ],
)
def test_noise_and_small_gains_pass(change):
    assert list(find_failures(REPORT, REPORT | change)) == []


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("all.rmse", 0.71, "a regression"),
        ("warm.mae", 0.51, "a regression"),
        ("cold.rmse", 1.0, "a regression"),
        ("top10.all.ndcg", 0.19, "a regression"),
        ("top10.all.recall", 0.28, "a regression"),
        ("top10.all.coverage", 0.1, "a regression"),
        ("ranking.all.ndcg@20", 0.19, "a regression"),
        ("ranking.all.recall@20", 0.23, "implausible gain"),
        ("ranking.all.precision@20", 0.047, "a regression"),
        ("ranking.all.mrr@20", 0.18, "a regression"),
        ("ranking.all.coverage", 0.2, "a regression"),
        ("interval.coverage", 0.8, "a regression"),
        ("interval.width", 2.0, "a regression"),
        ("all.rmse", 0.67, "implausible gain"),
        ("top10.all.ndcg", 0.23, "implausible gain"),
        ("all.n", 999, "other rows"),
        ("top10.all.n", 501, "other rows"),
        ("data.ratings", 9000, "other rows"),
        ("rows_sha256", "def", "other rows"),
        ("cold.mae", None, "missing or not finite"),
        ("cold.mae", "0.5", "missing or not finite"),
        ("all.mae", math.nan, "missing or not finite"),
        ("top10.all.ndcg", math.inf, "missing or not finite"),
        ("new.mae", math.nan, "missing or not finite"),
    ],
)
def test_each_bad_value_fails(key, value, message):
    [failure] = find_failures(REPORT, REPORT | {key: value})
    assert failure.startswith(key)
    assert message in failure


def test_each_key_that_disappears_fails():
    for key in REPORT:
        [failure] = find_failures(REPORT, {k: v for k, v in REPORT.items() if k != key})
        assert failure.startswith(key)


def test_the_main_metrics_are_required_even_if_the_baseline_lacks_them():
    assert "top10.all.ndcg is missing or not finite" in find_failures({}, {})


def write_reports(repo, sr_bs=None, plus=None, clicks=None):
    (repo / "metrics").mkdir(exist_ok=True)
    (repo / "metrics/test.json").write_text(json.dumps(REPORT | {"model": "sr-bs"} | (sr_bs or {})))
    (repo / PLUS_PATH).write_text(json.dumps(REPORT | {"model": "sr-bs-plus"} | (plus or {})))
    (repo / "metrics/sr-bs-plus-clicks.json").write_text(json.dumps(CLICKS_REPORT | (clicks or {})))


def run_gate(repo, *arguments, succeeds=True, base=""):
    command = sys.executable, ROOT / "pipeline" / "gate.py", *(arguments or ["metrics"])
    return run_command(repo, *command, succeeds=succeeds, BASE=base)


@pytest.fixture
def repo(tmp_path):
    directory = tmp_path / "repo"
    directory.mkdir()
    init_repository(directory)
    write_reports(directory)
    commit_all(directory)
    return directory


def test_unchanged_metrics_pass_on_the_first_commit_and_the_next(repo):
    assert "no base" in run_gate(repo)
    commit_all(repo)
    assert "pass against the base" in run_gate(repo)


@pytest.mark.parametrize(("model", "argument"), [("sr-bs", "sr_bs"), ("sr-bs-plus", "plus")])
@pytest.mark.parametrize("base", ["", "HEAD"])
def test_committing_worse_metrics_does_not_hide_them(repo, model, argument, base):
    write_reports(repo, **{argument: WORSE})
    commit_all(repo)
    assert f"{model}: all.rmse went from 0.7 to 0.8" in run_gate(repo, succeeds=False, base=base)


def test_the_run_without_ratings_is_gated_on_its_own(repo):
    write_reports(repo, clicks={"ranking.all.ndcg@20": 0.1})
    commit_all(repo)
    output = run_gate(repo, succeeds=False)
    assert "sr-bs-plus for ranking: ranking.all.ndcg@20 went from 0.2 to 0.1" in output
    assert "sr-bs-plus:" not in output


def test_a_branch_is_compared_with_its_merge_base(repo):
    fork_point = run_command(repo, "git", "rev-parse", "HEAD")
    commit_all(repo)
    run_command(repo, "git", "switch", "--create", "feature", fork_point.strip())
    write_reports(repo, WORSE)
    commit_all(repo)
    commit_all(repo)
    assert run_gate(repo, "base") == fork_point
    assert "a regression" in run_gate(repo, succeeds=False)


def test_a_detached_head_without_branches_is_compared_with_its_parent(repo):
    parent = run_command(repo, "git", "rev-parse", "HEAD")
    commit_all(repo)
    run_command(repo, "git", "switch", "--detach")
    run_command(repo, "git", "branch", "-D", "main")
    assert run_gate(repo, "base") == parent


def test_a_shallow_clone_and_an_unknown_base_fail(repo, tmp_path):
    commit_all(repo)
    assert "BASE=typo" in run_gate(repo, succeeds=False, base="typo")
    run_command(tmp_path, "git", "clone", "--depth=1", repo.as_uri(), "shallow")
    assert "--unshallow" in run_gate(tmp_path / "shallow", succeeds=False)


def test_committed_metrics_that_do_not_reproduce_fail(repo):
    write_reports(repo, plus=WORSE)
    commit_all(repo)
    write_reports(repo)
    assert "committed metrics are stale" in run_gate(repo, succeeds=False)


def test_an_unreadable_missing_or_other_report_fails(repo):
    commit_all(repo)
    write_reports(repo, {"model": "bias"})
    assert "not a report on sr-bs" in run_gate(repo, succeeds=False)
    (repo / PLUS_PATH).write_text('{"all": ')
    assert "cannot read" in run_gate(repo, succeeds=False)
    (repo / PLUS_PATH).unlink()
    assert "cannot read" in run_gate(repo, succeeds=False)


def test_an_acceptance_covers_only_its_own_values(repo):
    write_reports(repo, WORSE)
    run_gate(repo, "accept", "A smaller model")
    commit_all(repo)
    assert "A smaller model" in run_gate(repo)
    write_reports(repo, {"all.rmse": 0.9})
    run_command(repo, "git", "commit", "--all", "--amend", "--no-edit")
    assert "from 0.8 to 0.9" in run_gate(repo, succeeds=False)


def test_an_acceptance_expires_once_the_base_has_it(repo):
    write_reports(repo, WORSE)
    run_gate(repo, "accept", "A smaller model")
    commit_all(repo)
    write_reports(repo, {"all.rmse": 0.78})
    commit_all(repo)
    assert "A smaller model" not in run_gate(repo)
    write_reports(repo, WORSE)
    commit_all(repo)
    assert "from 0.78 to 0.8" in run_gate(repo, succeeds=False)


def test_reports_are_matched_by_model_and_a_new_model_needs_an_acceptance(repo):
    (repo / PLUS_PATH).replace(repo / "metrics/test.json")
    commit_all(repo)
    write_reports(repo)
    commit_all(repo)
    output = run_gate(repo, succeeds=False)
    assert "sr-bs has no metrics to compare with" in output
    assert "sr-bs-plus" not in output
    run_gate(repo, "accept", "Gate sr-bs")
    run_gate(repo)


def test_a_stale_lock_fails_in_a_fresh_clone(repo, tmp_path):
    first = {"cmd": "mkdir artifacts && cp code.py artifacts/a", "outs": ["artifacts/a"]}
    first |= {"deps": ["code.py"], "params": ["seed"]}
    second = {"cmd": "echo 1 >m.json", "deps": ["artifacts/a"]}
    second |= {"metrics": [{"m.json": {"cache": False}}]}
    pipeline = json.dumps({"stages": {"first": first, "second": second}})
    for name, text in {"dvc.yaml": pipeline, "code.py": "1", "params.yaml": "seed: 1"}.items():
        (repo / name).write_text(text)
    (repo / ".dvc").mkdir()
    for name in ("config", ".gitignore"):
        (ROOT / ".dvc" / name).copy_into(repo / ".dvc")
    run_command(repo, "dvc", "repro")
    commit_all(repo)
    clone = tmp_path / "clone"
    run_command(tmp_path, "git", "clone", repo, clone)
    run_gate(clone, "lock")

    edits = {"code.py": "2", "params.yaml": "seed: 2", "m.json": "2"}
    for name, text in (edits | {"dvc.yaml": pipeline.replace("echo 1", "echo 2")}).items():
        (clone / name).write_text(text)
    output = run_gate(clone, "lock", succeeds=False)
    assert [name for name in [*edits, "second: changed command"] if name not in output] == []
