"""Prepared data and trained models, cached under `.work/benchmarks` between runs.

The cache directory is named after the code, the pins and the installed library versions, so no
result outlives a change to them. The directories of other versions can be deleted.
"""

import sys
from functools import partial
from pathlib import Path

from benchmarks.measure import call_in_subprocess, measure_single_call
from socialrec.core.dataset import UNKNOWN, Interactions
from socialrec.workflow.cache import (
    compute_code_fingerprint,
    compute_fingerprint,
    get_cached_result,
    hash_files,
)
from socialrec.workflow.params import Params
from socialrec.workflow.stages import STAGES, StageDirectories
from socialrec.workflow.training_data import TrainingData, read_table

DATA_STAGES = tuple(STAGES)[: list(STAGES).index("train")]
STAGE_SCRIPT = """
import sys
from pathlib import Path
from socialrec.core.console import configure_console
from socialrec.workflow.params import Params, parse_assignments
from socialrec.workflow.stages import STAGES, StageDirectories
stage, directory, *assignments = sys.argv[1:]
with configure_console():
    STAGES[stage](Params(parse_assignments(assignments)), StageDirectories(*[Path(directory)] * 3))
"""


def get_cache_directory(root: Path) -> Path:
    """Return the cache of the checkout at `root`, for the `socialrec` package that is imported."""
    files = hash_files([root / "benchmarks", root / "requirements"])
    return root / ".work" / "benchmarks" / compute_fingerprint([files, compute_code_fingerprint()])


CACHE_DIRECTORY = get_cache_directory(Path(__file__).resolve().parents[1])


def prepare_dataset(dataset_name: str) -> Path:
    """Return a directory with the outputs of `DATA_STAGES`."""
    return _run_cached_stages(
        DATA_STAGES, Params({"data.name": dataset_name}), CACHE_DIRECTORY / dataset_name
    )


def run_pipeline(dataset_name: str, model_name: str) -> Path:
    """Return a directory with the outputs and the metrics of all stages."""
    params = Params({"data.name": dataset_name, "model.name": model_name})
    directory = CACHE_DIRECTORY / "runs" / f"{dataset_name}-{model_name}"
    return _run_cached_stages(tuple(STAGES), params, directory)


def build_stage_command(stage: str, directory: Path, *assignments: str) -> list[str]:
    """Return a command that runs one stage in `directory`, and imports nothing else."""
    return [sys.executable, "-c", STAGE_SCRIPT, stage, str(directory), *assignments]


def read_first_user(directory: Path) -> str:
    """Return the id of the first user after `UNKNOWN`."""
    return read_table(directory / "split", "users")["id"][UNKNOWN + 1].as_py()


def select_warm_rows(data: TrainingData) -> Interactions:
    """Return the validation rows whose user and item both have training ratings."""
    dataset, rows = data.dataset, data.validation
    return rows[(dataset.by_user.degree[rows.user] > 0) & (dataset.by_item.degree[rows.item] > 0)]


def _run_cached_stages(stages: tuple[str, ...], params: Params, directory: Path) -> Path:
    """Run `stages` unless their cache entry exists. It holds each one's time and peak memory."""
    run_stages = partial(call_in_subprocess, _measure_stages, stages, params, directory)
    get_cached_result(directory / "measurements", params.values, run_stages)
    return directory


def _measure_stages(stages: tuple[str, ...], params: Params, directory: Path) -> dict[str, object]:
    arguments = params, StageDirectories(directory, directory, directory)
    return {
        stage: measure_single_call(partial(STAGES[stage], *arguments))[0]._asdict()
        for stage in stages
    }
