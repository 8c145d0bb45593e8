"""The one training loop."""

import logging
import time
from collections.abc import Callable
from typing import Literal

from torch import Tensor

from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import EpochResult, FitContext, FitResult
from socialrec.core.sections import TrainConfig
from socialrec.nn.distributed import DistributedContext
from socialrec.training.checkpoint import restore_checkpoint, save_checkpoint
from socialrec.training.trainer import Objective, Trainer, check_finite

log = logging.getLogger(__name__)

Direction = Literal["minimize", "maximize"]

SOLVER_CHECKPOINT_EPOCHS = 10
"""An epoch of a solver alone is quicker than a checkpoint, so only one in so many gets one."""
GPU_CHECKPOINT_SECONDS = 10
"""So is an epoch on a GPU, where checkpoints are at least this far apart."""


def run_training_loop(
    objective: Objective,
    config: TrainConfig,
    context: FitContext,
    validate: Callable[[], float] | None = None,
    direction: Direction = "minimize",
    metric_name: str = "RMSE",
) -> FitResult:
    """Minimize `objective`, and leave its module with the weights of the best epoch.

    Args:
        validate: Returns the validation metric, which decides when to stop. Without it every epoch
            runs, and the last one counts as best.
    """
    if not (config.epochs and (objective.example_count or objective.run_solver_epoch)):
        return FitResult()
    distributed = DistributedContext(context.rank, context.world_size)
    # A checkpoint is named by the hash of the data, the settings and the code.
    if not distributed.is_equal_across_ranks(getattr(context.checkpoint_path, "name", None)):
        raise SocialrecError(
            "the machines differ in their prepared data, settings, code or library versions; "
            "give each the same artifacts, params.yaml and installation"
        )
    module, trainer = objective.module, Trainer(objective, config, distributed)
    latest = module.state_dict()
    # Without validation the last epoch is the best, and only the layers' average needs a copy.
    weights = latest if validate else {name: w.detach() for name, w in module.named_parameters()}
    best = {name: tensor.clone() for name, tensor in weights.items()}
    groups = {"latest": latest, "best": best, "optimizer": trainer.optimizer.get_state()}
    state = {f"{g}.{name}": t for g, tensors in groups.items() for name, t in tensors.items()}
    path = context.checkpoint_path if distributed.is_main_process else None
    history = [EpochResult(*row) for row in restore_checkpoint(path, state)] if path else []
    history = distributed.broadcast_object(history)
    distributed.broadcast_tensors(state.values())
    if history:
        log.info("resuming after epoch %d", len(history))

    interval = GPU_CHECKPOINT_SECONDS if trainer.device.type == "cuda" else 0
    next_checkpoint_time = time.monotonic() + interval
    while len(history) < min(config.epochs, find_best_epoch(history, direction) + config.patience):
        epoch = len(history) + 1
        loss = trainer.run_epoch(epoch)
        with trainer.optimizer.use_averaged_weights():
            metric = validate() if validate and distributed.is_main_process else None
            metric = distributed.broadcast_object(metric)
            history.append(EpochResult(epoch, loss, metric and check_finite(metric, epoch)))
            if find_best_epoch(history, direction) == epoch:
                _copy_tensors(weights, best)
        is_due = time.monotonic() >= next_checkpoint_time
        if path and is_due and (objective.example_count or epoch % SOLVER_CHECKPOINT_EPOCHS == 0):
            save_checkpoint(path, state, history)
            next_checkpoint_time = time.monotonic() + interval
        validation = "" if metric is None else f", validation {metric_name} {metric:.4f}"
        log.log(context.log_level, "epoch %d: loss %.4f%s", epoch, loss, validation)
    _copy_tensors(best, weights)
    return FitResult(history, find_best_epoch(history, direction))


def find_best_epoch(history: list[EpochResult], direction: Direction = "minimize") -> int:
    """Return the first epoch with the best validation metric, or without validation the last."""
    if not history or history[-1].validation_metric is None:
        return len(history)
    sign = 1 if direction == "minimize" else -1
    return min(history, key=lambda result: sign * (result.validation_metric or 0)).epoch


def _copy_tensors(source: dict[str, Tensor], target: dict[str, Tensor]) -> None:
    for name, tensor in source.items():
        target[name].copy_(tensor)
