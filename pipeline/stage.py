"""Run one stage with the settings in `params.yaml`: `python pipeline/stage.py NAME`."""

import os
import sys
from pathlib import Path

from checkout import ROOT, WORK_DIRECTORY

from socialrec.core.console import configure_console
from socialrec.data.config import DataConfig
from socialrec.workflow.params import Params
from socialrec.workflow.stages import STAGES, StageDirectories


def run_stage(name: str) -> None:
    params = Params.read(ROOT / "params.yaml")
    directories = StageDirectories(ROOT / "artifacts", ROOT / "metrics", WORK_DIRECTORY)
    is_under_dvc = "DVC_STAGE" in os.environ
    if is_under_dvc and name == "download":
        from privacy import check_source_is_ignored

        check_source_is_ignored(Path(params.get_config(DataConfig).source or ""), ROOT)
    STAGES[name](params, directories)
    if is_under_dvc and name == "evaluate":
        from curves import log_curves

        log_curves(directories.metrics / "history.csv", directories.metrics / "dvclive")


if __name__ == "__main__":
    with configure_console():
        run_stage(sys.argv[1])
