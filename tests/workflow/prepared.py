"""The outputs of the stages before training."""

from socialrec.workflow.params import Params
from socialrec.workflow.stages import STAGES, StageDirectories


def run_data_stages(settings, root):
    directories = StageDirectories(root / "artifacts", root / "metrics", root / "checkpoints")
    for name in ("download", "filter", "split", "offsets", "graphs"):
        STAGES[name](Params(settings), directories)
    return directories
