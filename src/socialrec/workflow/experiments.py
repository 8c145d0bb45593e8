"""Reading the runs that `compare` names, and checking that they can be pooled and paired."""

from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import polars as pl
import polars.selectors as cs

from socialrec.core.errors import SocialrecError
from socialrec.core.files import compute_sha256, read_json
from socialrec.workflow.provenance import (
    MODEL_METADATA,
    PREDICTIONS,
    Provenance,
    compute_provenance,
    read_provenance,
)
from socialrec.workflow.seeds import SEED_PREFIX

TEST_ROW_COLUMNS = cs.by_name("user", "item", "rating", "warm", require_all=False)
OUTPUT_COLUMNS = {"rating": ("prediction", "bias"), "ranking": ("rank", "popular_rank")}
"""The model's column and the baseline's, by the objective of the metrics that read them."""
DETERMINISTIC_MODELS = ("bias", "popular", "item-knn", "ease")
REPLICATE_KEYS = (
    *("split.seed", "train.seed", "graphs.seed"),
    *("train.device", "train.attention", "train.workers"),
)
"""The settings in which the runs of one experiment may differ."""


class Run(NamedTuple):
    path: Path
    rows: pl.DataFrame
    provenance: Provenance | None


class Experiment(NamedTuple):
    """One model with one set of settings on one data set."""

    name: str
    predictions: list[pl.DataFrame]
    """One table for each seed."""
    is_stochastic: bool
    k: int | None
    """Its `evaluate.k`. None if it has no ranks."""

    @property
    def predicts_ratings(self) -> bool:
        return {"prediction", "rating"} <= set(self.predictions[0].columns)


def read_experiment(name: str | PathLike[str]) -> Experiment:
    runs = [_read_run(*paths) for paths in _list_runs(Path(name).expanduser())]
    provenance = runs[0].provenance
    is_stochastic = not provenance or provenance.settings["model.name"] not in DETERMINISTIC_MODELS
    for first, second in combinations(runs, 2):
        if cause := _find_pooling_conflict(first, second, is_stochastic):
            raise SocialrecError(
                f"{first.path} and {second.path} cannot be pooled as seeds of one run: {cause}"
            )
    k = provenance.settings.get("evaluate.k") if provenance else None
    return Experiment(str(name), [run.rows for run in runs], is_stochastic, k)


def _list_runs(path: Path) -> list[tuple[Path, Path]]:
    """Return the path and the artifacts directory of each seed's run in `path`, finished or not."""
    if seed_directories := sorted((path / "artifacts").glob(f"{SEED_PREFIX}*")):
        return [(directory, directory) for directory in seed_directories]
    if not path.is_dir() or (path / "artifacts").exists():
        return [(path, path / "artifacts")]
    entries = (entry for entry in sorted(path.iterdir()) if not entry.name.startswith("."))
    paths = [entry for entry in entries if entry.is_dir() or entry.suffix == ".parquet"] or [path]
    return [(entry, entry / "artifacts") for entry in paths]


def _read_run(path: Path, artifacts: Path) -> Run:
    if path.is_file():
        return Run(path, _read_predictions(path), read_provenance(path))
    for required_file in (artifacts / PREDICTIONS, artifacts / MODEL_METADATA):
        if not required_file.is_file():
            raise SocialrecError(f"{path} is not a finished run: there is no {required_file}")
    rows = _read_predictions(artifacts / PREDICTIONS)
    provenance = read_provenance(artifacts / PREDICTIONS) or compute_provenance(
        artifacts, read_json(artifacts / MODEL_METADATA)
    )
    if provenance.model_sha256 != compute_sha256(artifacts / MODEL_METADATA):
        raise SocialrecError(
            f"{path} is not a finished run: its model was trained after its evaluate stage"
        )
    return Run(path, rows, provenance)


def _read_predictions(file: Path) -> pl.DataFrame:
    try:
        rows = pl.read_parquet(file, glob=False)
        rating_columns = ["rating", *OUTPUT_COLUMNS["rating"]]
        outputs = [*OUTPUT_COLUMNS["ranking"], "known"] if "rank" in rows else rating_columns
        rows.select("user", "item", "warm", *outputs)  # raises for a missing column
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise SocialrecError(f"{file} is not a run's predictions.parquet: {cause}") from error
    is_finite = "prediction" not in rows or rows["prediction"].is_finite().fill_null(False).all()
    if rows.is_empty() or not is_finite:
        raise SocialrecError(f"{file} lacks predictions for some or all test rows")
    return rows.sort(TEST_ROW_COLUMNS)


def _find_pooling_conflict(first: Run, second: Run, is_stochastic: bool) -> str | None:
    """Return why two runs are not replicates of one experiment, or None if they are."""
    if not first.provenance or not second.provenance:
        return "a file does not record its model and data; give the runs' directories instead"
    first_settings, second_settings = first.provenance.settings, second.provenance.settings
    for key in ("model.name", *first_settings, *second_settings):
        if key not in REPLICATE_KEYS and first_settings.get(key) != second_settings.get(key):
            return f"{key} is {first_settings.get(key)!r} and {second_settings.get(key)!r}"
    if first.provenance.data_sha256 != second.provenance.data_sha256:
        return "they are from different data sets"
    same_split_seed, same_train_seed = (
        first_settings.get(key) == second_settings.get(key) for key in ("split.seed", "train.seed")
    )
    columns = TEST_ROW_COLUMNS if same_split_seed else cs.all()
    if is_stochastic and same_train_seed and _have_equal_columns(first.rows, second.rows, columns):
        return "they repeat one training run; give each its own train.seed"
    return None


def validate_pairing(experiments: list[Experiment]) -> None:
    first, *others = experiments
    for other in others:
        if len(first.predictions) != len(other.predictions):
            raise SocialrecError(
                f"{first.name} has {len(first.predictions)} seeds, "
                f"and {other.name} has {len(other.predictions)}"
            )
        pairs = zip(first.predictions, other.predictions, strict=True)
        if not all(_have_equal_columns(*pair, TEST_ROW_COLUMNS) for pair in pairs):
            raise SocialrecError(
                f"{first.name} and {other.name} were tested on different rows; "
                "give both the same data, filter and split settings"
            )


def _have_equal_columns(first: pl.DataFrame, second: pl.DataFrame, columns: pl.Expr) -> bool:
    return first.select(columns).equals(second.select(columns))
