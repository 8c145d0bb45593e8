"""RMSprop that updates only the embedding rows that a step used."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from socialrec.core.kernels import compile_kernel
from socialrec.core.sections import TrainConfig
from socialrec.core.sparse import group_by_key
from socialrec.nn.devices import uses_triton
from socialrec.nn.distributed import SINGLE_PROCESS, DistributedContext
from socialrec.nn.embedding import EMBEDDING_LEAF, SparseEmbedding, is_all_ids
from socialrec.nn.sampling.numba_backend import find_unique_indices

SMOOTHING, EPSILON = np.float32(0.99), np.float32(1e-8)
FLOATS_PER_CACHE_LINE = 16
FASTMATH_FLAGS = {"contract", "afn", "ninf", "nsz"}


class SparseRMSprop:
    def __init__(
        self,
        module: nn.Module,
        config: TrainConfig,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.config, self.distributed = config, distributed
        self.parameters = [weight for weight in module.parameters() if weight.requires_grad]
        self.embeddings = [part for part in module.modules() if isinstance(part, SparseEmbedding)]
        # All parameters are views of one buffer, so that their update is a few operations in all.
        # Each starts on a cache line, as a loaded model's does: BLAS rounds by alignment.
        self.padding = [w.new_zeros(-w.numel() % FLOATS_PER_CACHE_LINE) for w in self.parameters]
        self.weights, start = self._flatten([weight.detach() for weight in self.parameters]), 0
        for parameter, padding in zip(self.parameters, self.padding, strict=True):
            parameter.data = self.weights[start : start + parameter.numel()].view_as(parameter)
            start += parameter.numel() + len(padding)
        self.average = self.weights.clone()
        tables = (embedding.weight for embedding in self.embeddings)
        self.squares = [torch.zeros_like(weight) for weight in (self.weights, *tables)]

    def get_state(self) -> dict[str, Tensor]:
        return {"average": self.average} | {f"square.{n}": s for n, s in enumerate(self.squares)}

    def compute_gradients(self, loss: Tensor) -> Sequence[Tensor]:
        """Return the parameters' gradients. The embeddings collect their own."""
        inputs = [*self.parameters, EMBEDDING_LEAF]
        return torch.autograd.grad(loss, inputs, materialize_grads=True)[:-1]

    def update_parameters(self, gradients: Sequence[Tensor], step_number: int | Tensor) -> None:
        """Take one step in the layers. `step_number` counts from 1, across epochs."""
        if not self.parameters:
            return
        smoothing, square = float(SMOOTHING), self.squares[0]
        gradient = self.distributed.reduce_sum(self._flatten(gradients))
        square.mul_(smoothing).addcmul_(gradient, gradient, value=1 - smoothing)
        # The mean square starts at zero. Uncorrected, the first steps would be ten times too long.
        gradient *= (1 - smoothing**step_number) ** 0.5
        self.weights.addcdiv_(gradient, square.sqrt().add_(float(EPSILON)), value=-self.config.lr)
        self.average.lerp_(self.weights, 1 - self.config.average)

    def update_embeddings(self) -> None:
        """Take one step in the rows whose gradients the embeddings have collected."""
        rates = np.float32(self.config.lr), np.float32(self.config.weight_decay)
        for embedding, square in zip(self.embeddings, self.squares[1:], strict=True):
            update = update_rows if square.is_cpu else update_rows_on_device
            ids, gradient = self.distributed.gather_gradients(*embedding.pop_gradients())
            update(embedding.weight, square, ids, gradient, *rates)

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Give the module the moving average of its parameters, inside the block."""
        latest = self.weights.clone()
        self.weights.copy_(self.average)
        try:
            yield
        finally:
            self.weights.copy_(latest)

    def _flatten(self, tensors: Sequence[Tensor]) -> Tensor:
        pairs = zip(tensors, self.padding, strict=True)
        parts = [part.flatten() for pair in pairs for part in pair if part.numel()]
        return torch.cat(parts or [torch.empty(0)])


def update_rows(weight: Tensor, square: Tensor, ids: Tensor, gradient: Tensor, *rates: Any) -> None:
    """Step the rows `ids`, which may repeat. A row whose gradient is all zeros counts as unused."""
    rows, inverse = find_unique_indices(ids.numpy(), len(weight))
    starts, order = group_by_key(inverse, len(rows))
    _update_rows(weight.numpy(), square.numpy(), rows, starts, order, gradient.numpy(), *rates)


def update_rows_on_device(
    weight: Tensor, square: Tensor, ids: Tensor, gradient: Tensor, *rates: Any
) -> None:
    """Do what `update_rows` does, on a GPU. With Triton the shapes are fixed."""
    if not is_all_ids(ids):
        # The first occurrence of an id gets the sum of its gradients, and the others get zeros.
        first, index = ids.new_empty(len(weight)), torch.arange(len(ids), device=ids.device)
        first.scatter_reduce_(0, ids, index, "amin", include_self=False)
        gradient = torch.zeros_like(gradient).index_add_(0, first[ids], gradient)
    if uses_triton(weight.device):
        from socialrec.training.optimizer_triton import update_distinct_rows

        update_distinct_rows(weight, square, ids, gradient, *rates, SMOOTHING, EPSILON)
    else:
        used = gradient.ne(0).any(1)
        ids, gradient = ids[used], gradient[used]
        weight[ids], square[ids] = _compute_update.py_func(
            weight[ids], gradient, square[ids], *rates
        )


@compile_kernel(fastmath=FASTMATH_FLAGS, error_model="numpy")
def _compute_update(
    weight: Any, gradient: Any, square: Any, lr: Any, decay: Any
) -> tuple[Any, Any]:
    """Return the new weight and mean square, for numbers or, through `py_func`, for tensors."""
    gradient = gradient + weight * decay
    square = square * SMOOTHING + gradient * gradient * (np.float32(1) - SMOOTHING)
    return weight - gradient * lr / (square ** np.float32(0.5) + EPSILON), square


@compile_kernel(parallel=True, fastmath=FASTMATH_FLAGS, error_model="numpy")
def _update_rows(
    weight: np.ndarray,
    square: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    gradient: np.ndarray,
    lr: float,
    decay: float,
) -> None:
    width = weight.shape[1]
    for n in prange(len(rows)):
        row, first = rows[n], order[starts[n]]
        for repeat in range(starts[n] + 1, starts[n + 1]):
            for j in range(width):
                gradient[first, j] += gradient[order[repeat], j]
        used = False
        for j in range(width):
            used |= gradient[first, j] != 0
        if used:
            for j in range(width):
                weight[row, j], square[row, j] = _compute_update(
                    weight[row, j], gradient[first, j], square[row, j], lr, decay
                )
