"""CI's gate on `dvc.lock` and the test metrics. Run it in the repository's root.

lock            fail if dvc.lock does not match the code, the settings and the committed metrics
base            print the revision that the metrics are compared with
metrics         fail unless the workspace's metrics match those of the base and of HEAD
accept REASON   record the workspace's metrics as an intended change
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from gate_metrics import Report, find_failures, flatten_report

REPORT_PATHS = {
    "sr-bs": "metrics/test.json",
    "sr-bs-plus": "metrics/sr-bs-plus.json",
    "sr-bs-plus for ranking": "metrics/sr-bs-plus-clicks.json",
}
ACCEPTED_PATH = Path("metrics/accepted.json")
MAIN_BRANCHES = ("origin/main", "main")
REGENERATE = "run `make baseline` and commit dvc.lock and metrics/"
ACCEPT = "if this is intended, run `make baseline REASON='...'` and commit dvc.lock and metrics/"


def run_git(*arguments: str) -> str | None:
    """Return git's output, or None if it fails."""
    process = subprocess.run(["git", *arguments], capture_output=True, encoding="utf-8")
    return None if process.returncode else process.stdout.strip()


def find_base_revision() -> str | None:
    """Return the merge base with $BASE or main; if that is HEAD, its parent; for a root, None."""
    requested = os.environ.get("BASE")
    branches = [requested] if requested else MAIN_BRANCHES
    base = next(filter(None, (run_git("merge-base", "HEAD", name) for name in branches)), None)
    if requested and not base:
        sys.exit(f"gate: BASE={requested} is not a revision that shares history with HEAD")
    if base in (None, run_git("rev-parse", "HEAD")):
        base = run_git("rev-parse", "--verify", "HEAD^")
    if not base and run_git("rev-parse", "--is-shallow-repository") != "false":
        sys.exit("gate: the history is missing; run `git fetch --unshallow`")
    return base


def parse_reports(texts: list[str | None]) -> dict[str, Report]:
    """Return the reports by the model and the objective that each one names."""
    reports = [flatten_report(json.loads(text)) for text in texts if text]
    suffixes = {"ranking": " for ranking"}
    return {
        report.get("model", "") + suffixes.get(report.get("objective", ""), ""): report
        for report in reports
    }


def read_committed_reports(revision: str) -> dict[str, Report]:
    return parse_reports([run_git("show", f"{revision}:{path}") for path in REPORT_PATHS.values()])


def read_workspace_reports() -> dict[str, Report]:
    return parse_reports([Path(path).read_text("utf-8") for path in REPORT_PATHS.values()])


def read_baseline_reports(base: str) -> dict[str, Report]:
    """Return the reports of `base`, or the accepted ones if `base` predates their acceptance."""
    if ACCEPTED_PATH.exists():
        accepted = json.loads(ACCEPTED_PATH.read_bytes())
        base_text = run_git("show", f"{base}:{ACCEPTED_PATH.as_posix()}")
        if not base_text or json.loads(base_text)["reports"] != accepted["reports"]:
            print(f"gate: this change accepts new metrics: {accepted['reason']}")
            return accepted["reports"]
    return read_committed_reports(base)


def compare_reports(expected: dict[str, Report], actual: dict[str, Report]) -> Iterator[str]:
    for model, path in REPORT_PATHS.items():
        if model not in actual:
            yield f"{path} is not a report on {model}"
        elif model not in expected:
            yield f"{model} has no metrics to compare with"
        else:
            yield from (
                f"{model}: {text}" for text in find_failures(expected[model], actual[model])
            )


def exit_on_failures(failures: list[str], subject: str, remedy: str) -> None:
    if failures:
        sys.exit("\n  ".join([f"gate: {subject}:", *failures]) + f"\ngate: {remedy}")


def check_metrics() -> None:
    current = read_workspace_reports()
    if base := find_base_revision():
        failures = list(compare_reports(read_baseline_reports(base), current))
        exit_on_failures(failures, f"the metrics differ from those of the base {base:.7}", ACCEPT)
        print(f"gate: the metrics pass against the base {base:.7}")
    else:
        print("gate: HEAD is the first commit, so there is no base to compare with")
    # These become the next commit's baseline.
    failures = list(compare_reports(read_committed_reports("HEAD"), current))
    exit_on_failures(failures, "the committed metrics are stale", REGENERATE)


def check_lock() -> None:
    status = json.loads(subprocess.check_output(["dvc", "status", "--json", "dvc.yaml"]))
    failures = []
    for stage, changes in status.items():
        for change in changes:
            if isinstance(change, str):
                failures.append(f"{stage}: {change}")
                continue
            [states] = change.values()
            for path, state in states.items():
                # A fresh clone has neither the stages' outputs nor DVC's cache.
                if not (path.startswith("artifacts/") and state in ("deleted", "not in cache")):
                    failures.append(f"{stage}: {path}: {state}")
    exit_on_failures(failures, "dvc.lock is stale", REGENERATE)
    print("gate: dvc.lock is up to date")


def accept_metrics(reason: str) -> None:
    record = {"reason": reason, "reports": read_workspace_reports()}
    ACCEPTED_PATH.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n", "utf-8")


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case ["lock"]:
                check_lock()
            case ["base"]:
                print(find_base_revision() or "")
            case ["metrics"]:
                check_metrics()
            case ["accept", reason] if reason.strip():
                accept_metrics(reason)
            case _:
                sys.exit(__doc__)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"gate: cannot read the metrics or dvc.lock: {error}")
