"""RMSprop on the rows of an embedding table, in one pass on a GPU."""

from typing import SupportsFloat

import triton
import triton.language as tl
from torch import Tensor

from socialrec.nn.devices import launch_kernel

ROWS = 16
"""For each program."""


def update_distinct_rows(
    weight: Tensor, square: Tensor, ids: Tensor, gradient: Tensor, *constants: SupportsFloat
) -> None:
    """`constants` are lr, decay, smoothing and epsilon. A gradient row of zeros is skipped."""
    width = weight.shape[1]
    tensors = weight, square, ids, gradient.contiguous()
    launch_kernel(
        _update_rows,
        triton.cdiv(len(ids), ROWS),
        *tensors,
        len(ids),
        *map(float, constants),
        width,
        triton.next_power_of_2(width),
        ROWS,
    )


@triton.jit(do_not_specialize=["count"])
def _update_rows(
    weights, squares, ids, gradients, count, lr, decay, smoothing, epsilon,
    WIDTH: tl.constexpr, UNITS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    unit = tl.arange(0, UNITS)[None, :]
    mask = (row < count) & (unit < WIDTH)
    gradient = tl.load(gradients + row * WIDTH + unit, mask, other=0.0)
    mask &= tl.max(tl.where(gradient != 0, 1, 0), 1, keep_dims=True) > 0
    offset = tl.load(ids + row, row < count, other=0) * WIDTH + unit
    weight = tl.load(weights + offset, mask, other=0.0)
    gradient += weight * decay
    square = tl.load(squares + offset, mask, other=0.0) * smoothing
    square += gradient * gradient * (1 - smoothing)
    tl.store(weights + offset, weight - gradient * lr / (tl.sqrt(square) + epsilon), mask)
    tl.store(squares + offset, square, mask)
