"""The steps of one epoch."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from socialrec.core.config import compute_batch_size
from socialrec.core.errors import DivergenceError
from socialrec.core.progress import ProgressBar
from socialrec.core.sections import TrainConfig
from socialrec.nn.devices import allow_tf32, uses_triton
from socialrec.nn.distributed import SINGLE_PROCESS, DistributedContext
from socialrec.nn.sampling.numba_backend import hash_splitmix64
from socialrec.nn.step_context import StepContext
from socialrec.training.cuda_graphs import GraphedFunction
from socialrec.training.optimizer import SparseRMSprop

log = logging.getLogger(__name__)

CUDA_GRAPHS_VARIABLE = "SOCIALREC_CUDA_GRAPHS"
"""Set to 0, it runs each step eagerly on one stream, and not as a replayed CUDA graph."""
LOSS_CHECK_INTERVAL = 100
"""In steps. Reading the loss makes the host wait for a GPU."""


@dataclass(frozen=True)
class Objective:
    """What the training loop minimizes."""

    module: nn.Module
    """It holds every weight that changes, so that the loop can checkpoint and restore them."""
    example_count: int = 0
    compute_loss: Callable[[Tensor, StepContext], Tensor] | None = None
    """Returns the mean loss of a batch of example indices. On a GPU it may be captured as a CUDA
    graph, so it must read no value on the host."""
    example_rows: Tensor | None = None
    """If given, a batch holds these values in place of the example indices."""
    run_solver_epoch: Callable[[float], float] | None = None
    """Updates weights by its own method before each epoch's steps. It takes the learning rate, and
    returns its part of the loss."""
    partitions_nodes: bool = False
    """Processes partition a step by its nodes, since shards of rows would reach the same nodes."""


class Trainer:
    """Steps through an objective's examples. All randomness follows from (seed, epoch, step)."""

    def __init__(
        self,
        objective: Objective,
        config: TrainConfig,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.objective, self.config, self.distributed = objective, config, distributed
        self.device = next(iter(objective.module.state_dict().values())).device
        self.optimizer = SparseRMSprop(objective.module, config, distributed)
        batch_size = config.batch_size or compute_batch_size(objective.example_count)
        self.steps_per_epoch = math.ceil(objective.example_count / batch_size)
        self.has_fixed_shapes = uses_triton(self.device)
        # Processes exchange gradients whose number of rows only the host knows.
        can_capture = self.has_fixed_shapes and distributed.world_size == 1
        is_graphed = can_capture and os.environ.get(CUDA_GRAPHS_VARIABLE) != "0"
        self.graphed_step = GraphedFunction() if is_graphed else None
        self.side_stream = torch.cuda.Stream() if is_graphed else None

    def run_epoch(self, epoch: int) -> float:
        """Return the epoch's mean loss."""
        solver = self.objective.run_solver_epoch
        solver_loss = check_finite(solver(self.config.lr), epoch) if solver else 0.0
        if not self.steps_per_epoch:
            return solver_loss
        total = torch.zeros((), device=self.device)
        is_quiet = None if log.isEnabledFor(logging.INFO) else True
        steps = self.iterate_steps(epoch)
        losses = ProgressBar(steps, f"epoch {epoch}", self.steps_per_epoch, False, disable=is_quiet)
        for step, loss in enumerate(losses, 1):
            total += loss
            if step % LOSS_CHECK_INTERVAL == 0:
                self._reduce_loss(total, epoch)
        return solver_loss + self._reduce_loss(total, epoch) / self.steps_per_epoch

    def iterate_steps(self, epoch: int) -> Iterator[Tensor]:
        """Take the epoch's steps one by one, yielding this process's part of each one's loss."""
        seed, example_rows = self.config.seed, self.objective.example_rows
        order = np.random.default_rng([seed, epoch]).permutation(self.objective.example_count)
        rows = torch.from_numpy(order).to(self.device)
        rows = rows if example_rows is None else example_rows[rows]
        numbers = range((epoch - 1) * self.steps_per_epoch + 1, epoch * self.steps_per_epoch + 1)
        # Each step's key and number. A replayed step can read them only from the device.
        counters: Any = [(hash_splitmix64(seed, number), number) for number in numbers]
        if self.has_fixed_shapes:
            counters = torch.tensor(counters, device=self.device)
        for batch, counter in zip(rows.tensor_split(self.steps_per_epoch), counters, strict=True):
            if self.graphed_step:
                yield self.graphed_step(self._take_step, batch, counter)
            else:
                yield self._take_step(batch, counter)

    def _take_step(self, batch: Tensor, counter: Any) -> Tensor:
        key, number = counter
        if self.objective.partitions_nodes:
            rows, weight, distributed = batch, 1 / self.distributed.world_size, self.distributed
        else:
            rows, weight, distributed = *self.distributed.shard_batch(batch), SINGLE_PROCESS
        step, compute_loss = self._create_step(key, batch, distributed), self.objective.compute_loss
        assert compute_loss, "an objective with examples needs compute_loss"
        with allow_tf32() if batch.is_cuda else nullcontext():
            loss = compute_loss(rows, step) * weight
            gradients = self.optimizer.compute_gradients(loss)
        step.join_streams()
        self.optimizer.update_parameters(gradients, number)
        self.optimizer.update_embeddings()
        return loss.detach()

    def _create_step(self, key: Any, batch: Tensor, distributed: DistributedContext) -> StepContext:
        if not self.has_fixed_shapes:
            return StepContext(key, batch, distributed)
        from socialrec.nn.fixed_shape_context import FixedShapeContext  # imports Triton

        return FixedShapeContext(key, batch, distributed, self.side_stream)

    def _reduce_loss(self, loss: Tensor, epoch: int) -> float:
        return check_finite(self.distributed.reduce_sum(loss.clone()).item(), epoch)


def check_finite(value: float, epoch: int) -> float:
    if not math.isfinite(value):
        raise DivergenceError(
            f"training diverged in epoch {epoch} (NaN or infinity); lower train.lr"
        )
    return value
