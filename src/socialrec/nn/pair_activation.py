"""LeakyReLU(a[i] + b[j]) for a list of pairs (i, j): the hidden layer of a message."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn.functional import leaky_relu

from socialrec.core.kernels import compile_kernel

CHUNK_COUNT = 32


def activate_pairs(
    a: Tensor, i: Tensor, b: Tensor, j: Tensor, slope: float, *, has_fixed_shapes: bool
) -> Tensor:
    """Unless `has_fixed_shapes`, `i` must be sorted and include every row of `a`."""
    if has_fixed_shapes:
        from socialrec.nn.pair_activation_triton import ActivatePairs

        return ActivatePairs.apply(a, i, b, j, float(slope))
    if a.is_cpu:
        return _Fused.apply(a, i, b, j, np.float32(slope))
    return leaky_relu(a.index_select(0, i) + b.index_select(0, j), slope)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, i: Tensor, b: Tensor, j: Tensor, slope: np.float32) -> Tensor:
        out = a.new_empty(len(i), a.shape[1])
        _forward(a.detach().numpy(), i.numpy(), b.detach().numpy(), j.numpy(), slope, out.numpy())
        ctx.save_for_backward(i, j, out)
        ctx.rows, ctx.slope = (len(a), len(b)), slope
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        i, j, out = (tensor.detach().numpy() for tensor in ctx.saved_tensors)
        d_a = d_out.new_empty(ctx.rows[0], out.shape[1])
        d_b = d_out.new_zeros(CHUNK_COUNT, ctx.rows[1], out.shape[1])
        # Cut between rows of `a`, so that each has one writer.
        bounds = np.searchsorted(i, np.arange(CHUNK_COUNT + 1) * len(d_a) // CHUNK_COUNT)
        _backward(
            i, j, out, d_out.contiguous().numpy(), ctx.slope, bounds, d_a.numpy(), d_b.numpy()
        )
        return d_a, None, d_b.sum(0), None, None


@compile_kernel(parallel=True)
def _forward(
    a: np.ndarray, i: np.ndarray, b: np.ndarray, j: np.ndarray, slope: np.float32, out: np.ndarray
) -> None:
    for pair in prange(len(out)):
        first, second = i[pair], j[pair]
        for unit in range(out.shape[1]):
            x = a[first, unit] + b[second, unit]
            out[pair, unit] = x if x > 0 else slope * x


@compile_kernel(parallel=True)
def _backward(
    i: np.ndarray,
    j: np.ndarray,
    out: np.ndarray,
    d_out: np.ndarray,
    slope: np.float32,
    bounds: np.ndarray,
    d_a: np.ndarray,
    d_b: np.ndarray,
) -> None:
    for chunk in prange(CHUNK_COUNT):
        for pair in range(bounds[chunk], bounds[chunk + 1]):
            first, second = i[pair], j[pair]
            if pair == 0 or first != i[pair - 1]:
                for unit in range(out.shape[1]):
                    d_a[first, unit] = 0
            for unit in range(out.shape[1]):
                gradient = d_out[pair, unit] * (np.float32(1) if out[pair, unit] > 0 else slope)
                d_a[first, unit] += gradient
                d_b[chunk, second, unit] += gradient
