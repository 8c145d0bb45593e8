"""Repeats of a run with several seeds, and the mean and deviation of their metrics."""

from pathlib import Path
from statistics import mean, stdev
from typing import Any

from socialrec.core.errors import SocialrecError
from socialrec.core.files import read_json, write_json
from socialrec.workflow.params import Params

SEED_PREFIX = "seed-"
"""Of each seed's subdirectory in `artifacts` and in `metrics`."""
MAX_SEED_COUNT = 1000
SUMMARY_DECIMAL_PLACES = 5


def create_seed_params(params: Params, seed_count: int) -> dict[str, Params]:
    """Return each run's settings by the name of its subdirectory.

    `train.seed` counts up from that of `params`. `split.seed` and `graphs.seed` follow it, unless
    `params` sets them.
    """
    if not 1 <= seed_count <= MAX_SEED_COUNT:
        raise SocialrecError(f"seeds must be from 1 to {MAX_SEED_COUNT}, not {seed_count}")
    keys = [key for key in ("split.seed", "graphs.seed") if params.values.get(key) is None]
    first_seed = params.get_model_spec().train.seed
    seeds = range(first_seed, first_seed + seed_count)
    return {
        f"{SEED_PREFIX}{seed}": params | dict.fromkeys([*keys, "train.seed"], seed)
        for seed in seeds
    }


def write_seed_summary(directory: Path, run_names: list[str], file_name: str) -> dict[str, Any]:
    """Write and return the runs' means under a report's own keys, and deviations under `std`."""
    reports = [read_json(directory / name / file_name) for name in run_names]
    means, deviations = _summarize_values(reports)
    summary = means | {"seeds": len(reports), "std": deviations}
    write_json(directory / file_name, summary)
    return summary


def _summarize_values(values: list[Any]) -> tuple[Any, Any]:
    """Return the mean and the sample standard deviation of JSON values, each None if undefined."""
    first = values[0]
    if isinstance(first, dict):
        pairs = {key: _summarize_values([value.get(key) for value in values]) for key in first}
        deviations = {key: pair[1] for key, pair in pairs.items() if pair[1] not in (None, {})}
        return {key: pair[0] for key, pair in pairs.items()}, deviations
    if not all(type(value) in (int, float) for value in values):
        return first if all(value == first for value in values) else None, None
    has_deviation = len(values) > 1 and isinstance(first, float)
    deviation = round(stdev(values), SUMMARY_DECIMAL_PLACES) if has_deviation else None
    return round(mean(values), SUMMARY_DECIMAL_PLACES), deviation
