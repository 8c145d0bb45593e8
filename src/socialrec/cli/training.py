"""The commands that train models, and those that prepare and compare training runs."""

import json
import logging
import shlex
import shutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import socialrec
from socialrec.cli import outputs
from socialrec.core.errors import SocialrecError
from socialrec.core.files import write_json
from socialrec.workflow.params import Params, parse_assignments
from socialrec.workflow.stages import run_stages

log = logging.getLogger(__name__)


def run_pipeline(args: Namespace) -> None:
    outputs.check_run_directory(
        args.out, outputs.iterate_input_paths(args), overwrite=args.overwrite
    )
    run_stages(Params(parse_assignments(args.set)), args.out, args.seeds)
    log.info("wrote %s", args.out / "metrics" / "test.json")


def inspect_files(args: Namespace) -> None:
    from socialrec.api.inspection import inspect_inputs

    settings = parse_assignments(args.set)
    summary = inspect_inputs(args.ratings, args.trust, items=args.items, settings=settings)
    print(json.dumps(summary.to_json(), indent=2) if args.json else summary)


def fit_model(args: Namespace) -> None:
    from socialrec.api.fitting import fit_tables

    outputs.check_model_directory(args.out, outputs.iterate_input_paths(args))
    settings = parse_assignments(args.set)
    with _manage_checkpoints(args.out) as checkpoints:
        fit_tables(
            args.ratings,
            args.trust,
            args.valid,
            settings,
            checkpoints,
            args.out.resolve(),
            items=args.items,
        )
    log.info("saved %s", args.out)


def tune_model(args: Namespace) -> None:
    if args.out:
        if args.out.suffix.lower() != ".json" or args.out.is_dir():
            raise SocialrecError(f"--out must name a .json file, not {args.out}")
        outputs.check_output_file(args.out, outputs.iterate_input_paths(args))
    with _manage_checkpoints(args.out) as checkpoints:
        result = socialrec.tune(
            args.ratings,
            args.trust,
            items=args.items,
            valid=args.valid,
            data=args.data,
            settings=parse_assignments(args.set),
            trials=args.trials,
            metric=args.metric,
            checkpoints=checkpoints,
        )
        if args.out:
            write_json(args.out, result.to_json())
    print(" ".join(shlex.join(["--set", f"{key}={value}"]) for key, value in result.best.items()))


def compare_runs(args: Namespace) -> None:
    from socialrec.workflow.comparison_report import REPORT_SUFFIXES, write_report

    input_paths = (path for run in args.runs for path in outputs.iterate_prediction_files(run))
    if args.out and args.out.suffix.lower() in REPORT_SUFFIXES:
        outputs.check_output_file(args.out, input_paths)
        write_report(args.runs, args.metric, args.out)
    else:
        outputs.check_table_output(args, input_paths)
        outputs.write_output(socialrec.compare(*args.runs, metric=args.metric), args)


@contextmanager
def _manage_checkpoints(output_path: Path | None) -> Iterator[Path | None]:
    """Yield a checkpoint directory next to `output_path`, and delete it if the block succeeds."""
    target = output_path and output_path.resolve()
    directory = target and target.with_name(f".{target.name}.socialrec-checkpoints")
    yield directory
    if directory:
        shutil.rmtree(directory, ignore_errors=True)
