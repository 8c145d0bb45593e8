"""The `--out` argument: its checks, which run before a command does any work, and its table."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.core.files import MANIFEST, check_replaceable, check_writable
from socialrec.data.writing import validate_output_path, write_table
from socialrec.workflow.params import parse_assignments

MODEL_FILE_PATTERNS = ("model.json", "*.safetensors", "users.parquet", "items.parquet", MANIFEST)
RUN_SUBDIRECTORIES = ("artifacts", "metrics")


def iterate_input_paths(args: Namespace) -> Iterator[Path]:
    for name, value in vars(args).items():
        if isinstance(value, Path) and name not in ("out", "model"):
            yield value
    if "model" in args:
        yield from list_model_files(args.model)
    if source := parse_assignments(args.set).get("data.source"):
        source_path = Path(source).expanduser()
        yield source_path
        yield from filter(Path.is_file, source_path.glob("*"))


def check_table_output(args: Namespace, input_paths: Iterable[Path]) -> None:
    if args.out:
        validate_output_path(args.out, spreadsheet=args.spreadsheet)
        check_output_file(args.out, input_paths)


def write_output(table: pl.DataFrame, args: Namespace) -> None:
    write_table(table, args.out, spreadsheet=args.spreadsheet, exact_ids=args.exact_ids)


def check_output_file(output_file: Path, input_paths: Iterable[Path]) -> None:
    """Raise if `output_file` is unwritable, an input, or a file of a saved model or a run."""
    check_writable(output_file)
    _check_inputs_are_kept(output_file, input_paths)
    target = output_file.resolve()
    if target in list_model_files(target.parent):
        raise SocialrecError(
            f"--out {output_file} is a file of the model in {target.parent}; choose another path"
        )
    _check_outside_runs(output_file)


def check_model_directory(output_directory: Path, input_paths: Iterable[Path]) -> None:
    """Raise unless `output_directory` is new, empty, or a saved model that is not part of a run."""
    _check_inputs_are_kept(output_directory, input_paths)
    _check_outside_runs(output_directory)
    target = output_directory.resolve()
    if _has_entries(target) and not _is_model(target):
        raise SocialrecError(
            f"--out {output_directory} is not empty and is not a saved model; "
            "choose another directory"
        )
    check_replaceable(target)


def check_run_directory(
    output_directory: Path, input_paths: Iterable[Path], *, overwrite: bool
) -> None:
    """Raise if a run would replace one of its inputs or, without `overwrite`, an earlier run."""
    input_paths = list(input_paths)
    subdirectories = [output_directory.resolve() / name for name in RUN_SUBDIRECTORIES]
    for subdirectory in subdirectories:
        _check_inputs_are_kept(subdirectory, input_paths)
        check_replaceable(subdirectory)
    if not overwrite and any(map(_has_entries, subdirectories)):
        raise SocialrecError(
            f"--out {output_directory} holds an earlier run; "
            "choose another directory, or add --overwrite to replace it"
        )


def list_model_files(directory: Path) -> list[Path]:
    """Return the files of the model saved in `directory`, or none if it holds no model."""
    if not _is_model(directory):
        return []
    return [path for pattern in MODEL_FILE_PATTERNS for path in directory.glob(pattern)]


def iterate_prediction_files(run: Path) -> Iterator[Path]:
    """Yield the files that one RUN argument of `compare` can stand for."""
    yield run
    yield from run.glob("**/predictions.parquet")
    if not _is_run(run):
        yield from run.glob("*.parquet")


def _check_inputs_are_kept(output_path: Path, input_paths: Iterable[Path]) -> None:
    target = output_path.resolve()
    if not target.exists():
        return
    # `samefile` compares inodes, so symlinks, hard links and letter case hide no match.
    for input_path in filter(Path.exists, input_paths):
        if any(map(target.samefile, [input_path, *input_path.resolve().parents])):
            raise SocialrecError(
                f"writing {output_path} would overwrite the input {input_path}; "
                "choose another path for --out"
            )


def _check_outside_runs(output_path: Path) -> None:
    target = output_path.resolve()
    if not target.exists():
        return
    for path in (target, *target.parents):
        if path.name in RUN_SUBDIRECTORIES and _is_run(path.parent):
            raise SocialrecError(
                f"--out {output_path} is part of the run in {path.parent}; choose another path"
            )


def _is_model(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ("model.json", "weights.safetensors"))


def _is_run(directory: Path) -> bool:
    stage_outputs = ("split/train.parquet", "evaluate/predictions.parquet")
    patterns = (f"artifacts/{seed}{name}" for seed in ("", "seed-*/") for name in stage_outputs)
    return any(path.is_file() for pattern in patterns for path in directory.glob(pattern))


def _has_entries(path: Path) -> bool:
    return path.is_dir() and any(path.iterdir())
