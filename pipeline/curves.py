"""Log the learning curves with DVCLive.

This follows the evaluate stage, so that the train stage runs on a host without DVC.
"""

import csv
from contextlib import suppress
from pathlib import Path

from dvclive import Live
from scmrepo.exceptions import SCMError

from socialrec.core.files import write_text

CURVES = "loss", "valid_metric"
"""The history's columns after the epoch, under names that do not depend on `train.metric`."""


class CurveLogger(Live):
    """`Live` raises in a git repository without commits, where `dvc repro` works."""

    def _init_dvc(self) -> None:
        with suppress(SCMError):
            super()._init_dvc()


def log_curves(history_path: Path, output_directory: Path) -> None:
    """Log each column of `history_path` as a metric whose step is the epoch."""
    _, *history = csv.reader(history_path.read_text("utf-8").splitlines())
    with CurveLogger(str(output_directory), save_dvc_exp=False, dvcyaml=False) as live:
        for epoch, *values in history:
            live.step = int(epoch)
            for name, value in zip(CURVES, values, strict=True):
                if value:
                    live.log_metric(name, float(value))
    # A model without epochs logs nothing, and `dvc plots show` reports a missing file as an error.
    for name in CURVES:
        if not (path := Path(live.plots_dir, "metrics", f"{name}.tsv")).exists():
            write_text(path, f"step\t{name}\n")
