"""`activate_pairs` on a GPU: one pass forward and one backward, for indices in any order."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from socialrec.nn.devices import launch_kernel

PAIRS = 32
"""For each program."""
REPLICAS = 64
"""Copies of the gradient of `b`, whose few rows would otherwise serialize the atomic adds."""


class ActivatePairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, i: Tensor, b: Tensor, j: Tensor, slope: float) -> Tensor:
        out = a.new_empty(len(i), a.shape[1])
        inputs = (tensor.contiguous() for tensor in (a, i, b, j))
        launch_kernel(
            _forward, triton.cdiv(len(i), PAIRS), *inputs, out, len(i), slope, **_get_constants(out)
        )
        ctx.save_for_backward(i.contiguous(), j.contiguous(), out)
        ctx.a_shape, ctx.b_shape, ctx.slope = a.shape, b.shape, slope
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        i, j, out = ctx.saved_tensors
        d_a, d_b = out.new_zeros(ctx.a_shape), out.new_zeros(REPLICAS, *ctx.b_shape)
        tensors = i, j, out, d_out.contiguous(), d_a, d_b
        launch_kernel(
            _backward,
            triton.cdiv(len(i), PAIRS),
            *tensors,
            len(i),
            ctx.b_shape[0],
            ctx.slope,
            REPLICAS,
            **_get_constants(out),
        )
        return d_a, None, d_b.sum(0), None, None


def _get_constants(rows: Tensor) -> dict[str, int]:
    width = rows.shape[1]
    return {"WIDTH": width, "UNITS": triton.next_power_of_2(width), "PAIRS": PAIRS}


@triton.jit
def _get_offsets(i, j, count, WIDTH: tl.constexpr, UNITS: tl.constexpr, PAIRS: tl.constexpr):
    """This program's offsets into `a`, `b` and the output, and their mask."""
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)[:, None]
    unit = tl.arange(0, UNITS)[None, :]
    first, second = tl.load(i + pair, pair < count), tl.load(j + pair, pair < count)
    mask = (pair < count) & (unit < WIDTH)
    return first * WIDTH + unit, second * WIDTH + unit, pair * WIDTH + unit, mask


@triton.jit(do_not_specialize=["count"])
def _forward(
    a, i, b, j, out, count, slope, WIDTH: tl.constexpr, UNITS: tl.constexpr, PAIRS: tl.constexpr
):
    in_a, in_b, in_out, mask = _get_offsets(i, j, count, WIDTH, UNITS, PAIRS)
    x = tl.load(a + in_a, mask) + tl.load(b + in_b, mask)
    tl.store(out + in_out, tl.where(x > 0, x, slope * x), mask)


@triton.jit(do_not_specialize=["count", "b_rows"])
def _backward(
    i, j, out, d_out, d_a, d_b, count, b_rows, slope,
    REPLICAS: tl.constexpr, WIDTH: tl.constexpr, UNITS: tl.constexpr, PAIRS: tl.constexpr,
):  # fmt: skip
    in_a, in_b, in_out, mask = _get_offsets(i, j, count, WIDTH, UNITS, PAIRS)
    gradient = tl.load(d_out + in_out, mask, other=0.0)
    gradient = tl.where(tl.load(out + in_out, mask) > 0, gradient, slope * gradient)
    # Padding has a gradient of zeros, and all of it points at one row.
    mask &= tl.max(tl.where(gradient != 0, 1, 0), 1, keep_dims=True) > 0
    tl.atomic_add(d_a + in_a, gradient, mask, sem="relaxed")
    replica = tl.program_id(0) % REPLICAS
    tl.atomic_add(d_b + replica * b_rows * WIDTH + in_b, gradient, mask, sem="relaxed")
