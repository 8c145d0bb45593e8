"""Fused attention for CUDA: one program a center, with an online softmax over its slots.

The forward pass keeps one number a center, and the backward pass computes the scores again.
Sources' gradients are summed with atomic adds, so their last bits differ from run to run.
"""

import os
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from socialrec.nn.devices import launch_kernel
from socialrec.nn.neighborhood import NEGATIVE_SLOPE, Neighborhood

DEVICES = ("cpu", "cuda") if os.environ.get("TRITON_INTERPRET") == "1" else ("cuda",)
TILES = {"sparse": (4, 1), "dense": (16, 2)}
"""The slots that a program handles at once and its warps, by the mean number of slots a center."""
SPARSE_SLOTS = 8


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        weight: Tensor,
        neighborhood: Neighborhood,
    ) -> Tensor:
        out, log_total = torch.empty_like(query), query.new_empty(len(query))
        indptr, source = neighborhood.indptr, neighborhood.source
        tensors = query, key, value, weight, indptr, source, out, log_total
        ctx.options = _get_launch_options(len(weight), len(source) / max(len(query), 1))
        launch_kernel(_forward, len(query), *tensors, **ctx.options)
        ctx.save_for_backward(*tensors)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        query, key = saved[:2]
        d_query, d_weight = torch.empty_like(query), torch.empty_like(query)
        d_key, d_value = key.new_zeros(2, *key.shape)
        gradients = d_out.contiguous(), d_query, d_key, d_value, d_weight
        launch_kernel(_backward, len(query), *saved, *gradients, **ctx.options)
        return d_query, d_key, d_value, d_weight.sum(0), None


def attend(
    query: Tensor, key: Tensor, value: Tensor, weight: Tensor, neighborhood: Neighborhood
) -> Tensor:
    tensors = (rows.contiguous() for rows in (query, key, value, weight))
    return _Attention.apply(*tensors, neighborhood)


def _get_launch_options(width: int, mean_slot_count: float) -> dict[str, Any]:
    slots, warps = TILES["sparse" if mean_slot_count < SPARSE_SLOTS else "dense"]
    units = triton.next_power_of_2(width)
    warps *= max(units // 128, 1)
    return {
        "WIDTH": width,
        "UNITS": units,
        "SLOTS": slots,
        "SLOPE": NEGATIVE_SLOPE,
        "num_warps": warps,
    }


@triton.jit
def _compute_scores(
    q, w, key, source, start, end,
    WIDTH: tl.constexpr, UNITS: tl.constexpr, SLOTS: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    """One round of slots: their offsets and mask, the hidden layer, its slope and the scores."""
    slot, unit = start + tl.arange(0, SLOTS), tl.arange(0, UNITS)
    s = tl.load(source + slot, slot < end, other=-1)
    offset = s[:, None] * WIDTH + unit[None, :]
    mask = (s >= 0)[:, None] & (unit < WIDTH)[None, :]
    x = q[None, :] + tl.load(key + offset, mask, other=0.0)
    gain = tl.where(x > 0, 1.0, SLOPE)
    score = tl.where(s >= 0, tl.sum(w[None, :] * gain * x, 1), float("-inf"))
    return offset, mask, x, gain, score


@triton.jit
def _forward(
    query, key, value, weight, indptr, source, out, log_total,
    WIDTH: tl.constexpr, UNITS: tl.constexpr, SLOTS: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    c, unit = tl.program_id(0).to(tl.int64), tl.arange(0, UNITS)
    row, is_unit = c * WIDTH + unit, unit < WIDTH
    q, w = tl.load(query + row, is_unit, other=0.0), tl.load(weight + unit, is_unit, other=0.0)
    start, end = tl.load(indptr + c), tl.load(indptr + c + 1)
    maximum = tl.full((), -1e30, tl.float32)  # finite, so that empty rounds give no inf - inf
    total = tl.zeros((), tl.float32)
    pooled = tl.zeros((UNITS,), tl.float32)
    while start < end:
        offset, mask, _x, _gain, score = _compute_scores(
            q, w, key, source, start, end, WIDTH, UNITS, SLOTS, SLOPE
        )
        new_maximum = tl.maximum(maximum, tl.max(score, 0))
        probability, rescale = tl.exp(score - new_maximum), tl.exp(maximum - new_maximum)
        total = total * rescale + tl.sum(probability, 0)
        rows = tl.load(value + offset, mask, other=0.0)
        pooled = pooled * rescale + tl.sum(probability[:, None] * rows, 0)
        maximum = new_maximum
        start += SLOTS
    total = tl.maximum(total, 0.5)  # it is 0, or else 1 at least
    tl.store(out + row, pooled / total, is_unit)
    tl.store(log_total + c, maximum + tl.log(total))


@triton.jit
def _backward(
    query, key, value, weight, indptr, source, out, log_total,
    d_out, d_query, d_key, d_value, d_weight,
    WIDTH: tl.constexpr, UNITS: tl.constexpr, SLOTS: tl.constexpr, SLOPE: tl.constexpr,
):  # fmt: skip
    c, unit = tl.program_id(0).to(tl.int64), tl.arange(0, UNITS)
    row, is_unit = c * WIDTH + unit, unit < WIDTH
    q, w = tl.load(query + row, is_unit, other=0.0), tl.load(weight + unit, is_unit, other=0.0)
    g = tl.load(d_out + row, is_unit, other=0.0)
    mean = tl.sum(g * tl.load(out + row, is_unit, other=0.0), 0)
    start, end, shift = tl.load(indptr + c), tl.load(indptr + c + 1), tl.load(log_total + c)
    # In a step over a whole table, most centers are unused and have a gradient of zeros.
    end = tl.where(tl.max(tl.where(g != 0, 1, 0), 0) > 0, end, start)
    d_q, d_w = tl.zeros((UNITS,), tl.float32), tl.zeros((UNITS,), tl.float32)
    while start < end:
        offset, mask, x, gain, score = _compute_scores(
            q, w, key, source, start, end, WIDTH, UNITS, SLOTS, SLOPE
        )
        probability = tl.exp(score - shift)
        d_probability = tl.sum(g[None, :] * tl.load(value + offset, mask, other=0.0), 1)
        d_score = probability * (d_probability - mean)
        d_hidden = d_score[:, None] * gain
        d_x = d_hidden * w[None, :]
        d_q += tl.sum(d_x, 0)
        d_w += tl.sum(d_hidden * x, 0)
        tl.atomic_add(d_key + offset, d_x, mask, sem="relaxed")
        tl.atomic_add(d_value + offset, probability[:, None] * g[None, :], mask, sem="relaxed")
        start += SLOTS
    tl.store(d_query + row, d_q, is_unit)
    tl.store(d_weight + row, d_w, is_unit)
