"""Fused attention for the CPU. It keeps one number a slot and no slots x width tensor.

The backward pass runs once over centers and once over sources. Each row of a gradient thus has one
writer and one order of summation, and the result is the same for any number of threads.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from socialrec.core.kernels import compile_kernel
from socialrec.core.sparse import group_by_key
from socialrec.nn.neighborhood import Neighborhood

DEVICES = ("cpu",)
CHUNK_COUNT = 32
PREFETCH_DISTANCE = 12
CACHE_LINE_BYTES = 64
NEGATIVE_SLOPE = np.float32(0.2)
"""Repeated here: cached kernels would not notice a change to a constant in another file."""
Array = np.ndarray

# Everything that vectorizing needs, but NaN and infinity must still reach the loss.
FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}
parallel_kernel = compile_kernel(parallel=True, fastmath=FASTMATH_FLAGS, error_model="numpy")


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
        out, probability = torch.empty_like(query), query.new_empty(len(neighborhood.source))
        arrays = _to_arrays(
            query, key, value, weight, neighborhood.indptr, neighborhood.source, probability, out
        )
        _forward(*arrays, _partition_rows(neighborhood.indptr.numpy()))
        ctx.save_for_backward(query, key, value, weight, probability, out)
        ctx.neighborhood = neighborhood
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        query, key, value, weight, probability, out = _to_arrays(*saved)
        indptr, source, gradient = _to_arrays(
            ctx.neighborhood.indptr, ctx.neighborhood.source, d_out.contiguous()
        )
        d_query, d_key, d_value = (torch.empty_like(rows) for rows in saved[:3])
        d_score, center = np.empty_like(probability), np.empty(len(source), np.uint32)
        d_weight = np.zeros((CHUNK_COUNT, len(weight)), np.float32)
        _backward_centers(
            query, key, value, weight, indptr, source, probability, out, gradient,
            d_query.numpy(), d_weight, d_score, center, _partition_rows(indptr),
        )  # fmt: skip
        starts, slots = group_by_key(source, len(key))
        by_source = _gather_by_source(slots, center, probability, d_score)
        _backward_sources(
            query, key, weight, starts, *by_source, gradient,
            d_key.numpy(), d_value.numpy(), _partition_rows(starts),
        )  # fmt: skip
        return d_query, d_key, d_value, torch.from_numpy(d_weight.sum(0)), None


def attend(
    query: Tensor, key: Tensor, value: Tensor, weight: Tensor, neighborhood: Neighborhood
) -> Tensor:
    tensors = (rows.contiguous() for rows in (query, key, value, weight))
    return _Attention.apply(*tensors, neighborhood)


def _to_arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().numpy() for tensor in tensors]


@compile_kernel()
def _partition_rows(indptr: Array) -> Array:
    """Return the bounds of chunks with about as many slots each."""
    bounds = np.full(CHUNK_COUNT + 1, len(indptr) - 1)
    row = 0
    for chunk in range(CHUNK_COUNT):
        while (indptr[row] + row) * CHUNK_COUNT < (indptr[-1] + len(indptr) - 1) * chunk:
            row += 1
        bounds[chunk] = row
    return bounds


@intrinsic
def _prefetch(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, word = ir.PointerType(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(prefetch, [builder.inttoptr(args[0], pointer), word(0), word(3), word(1)])

    return types.void(types.uintp), emit


@compile_kernel(inline="always")
def _prefetch_row(rows: Array, source: Array, slot: int) -> None:
    """Start loading the row that a later slot will need. Rows are scattered, and memory is slow."""
    row = source[min(slot + PREFETCH_DISTANCE, len(source) - 1)]
    start = np.int64(rows.ctypes.data) + row * rows.strides[0]
    for line in range(0, rows.strides[0], CACHE_LINE_BYTES):
        _prefetch(np.uintp(start + line))


@parallel_kernel
def _forward(
    query: Array, key: Array, value: Array, weight: Array, indptr: Array, source: Array,
    probability: Array, out: Array, chunks: Array,
) -> None:  # fmt: skip
    width = len(weight)
    for chunk in prange(CHUNK_COUNT):
        for c in range(chunks[chunk], chunks[chunk + 1]):
            maximum = np.float32(-np.inf)
            for slot in range(indptr[c], indptr[c + 1]):
                _prefetch_row(key, source, slot)
                s = source[slot]
                if s >= 0:
                    score = np.float32(0)
                    for j in range(width):
                        x = query[c, j] + key[s, j]
                        score += weight[j] * (x if x > 0 else NEGATIVE_SLOPE * x)
                    probability[slot] = score
                    maximum = max(maximum, score)
            total = np.float32(0)
            for slot in range(indptr[c], indptr[c + 1]):
                if source[slot] >= 0:
                    probability[slot] = np.exp(probability[slot] - maximum)
                    total += probability[slot]
            for j in range(width):
                out[c, j] = 0
            for slot in range(indptr[c], indptr[c + 1]):
                _prefetch_row(value, source, slot)
                s = source[slot]
                if s >= 0:
                    coefficient = probability[slot] / total
                    probability[slot] = coefficient
                    for j in range(width):
                        out[c, j] += coefficient * value[s, j]


@parallel_kernel
def _backward_centers(
    query: Array, key: Array, value: Array, weight: Array, indptr: Array, source: Array,
    probability: Array, out: Array, d_out: Array, d_query: Array, d_weight: Array, d_score: Array,
    center: Array, chunks: Array,
) -> None:  # fmt: skip
    width = len(weight)
    for chunk in prange(CHUNK_COUNT):
        for c in range(chunks[chunk], chunks[chunk + 1]):
            mean = np.float32(0)
            for j in range(width):
                mean += d_out[c, j] * out[c, j]
                d_query[c, j] = 0
            for slot in range(indptr[c], indptr[c + 1]):
                _prefetch_row(value, source, slot)
                s = source[slot]
                if s >= 0:
                    d_probability = np.float32(0)
                    for j in range(width):
                        d_probability += d_out[c, j] * value[s, j]
                    d_score[slot] = probability[slot] * (d_probability - mean)
                    center[slot] = c
            for slot in range(indptr[c], indptr[c + 1]):
                _prefetch_row(key, source, slot)
                s = source[slot]
                if s >= 0:
                    positive_gain = d_score[slot]
                    negative_gain = NEGATIVE_SLOPE * positive_gain
                    for j in range(width):
                        x = query[c, j] + key[s, j]
                        gain = positive_gain if x > 0 else negative_gain
                        d_query[c, j] += gain
                        d_weight[chunk, j] += gain * x
            for j in range(width):
                d_query[c, j] *= weight[j]


@parallel_kernel
def _gather_by_source(
    slots: Array, center: Array, probability: Array, d_score: Array
) -> tuple[Array, ...]:
    """In a pass of their own these scattered reads overlap, and the next pass can fetch ahead."""
    centers = np.empty(len(slots), np.uint32)
    probabilities, d_scores = np.empty(len(slots), np.float32), np.empty(len(slots), np.float32)
    for n in prange(len(slots)):
        slot = np.uint32(slots[n])
        centers[n], probabilities[n], d_scores[n] = center[slot], probability[slot], d_score[slot]
    return centers, probabilities, d_scores


@parallel_kernel
def _backward_sources(
    query: Array, key: Array, weight: Array, starts: Array, center: Array, probability: Array,
    d_score: Array, d_out: Array, d_key: Array, d_value: Array, chunks: Array,
) -> None:  # fmt: skip
    width = len(weight)
    for chunk in prange(CHUNK_COUNT):
        for s in range(chunks[chunk], chunks[chunk + 1]):
            for j in range(width):
                d_key[s, j] = 0
                d_value[s, j] = 0
            for slot in range(starts[s], starts[s + 1]):
                _prefetch_row(query, center, slot)
                _prefetch_row(d_out, center, slot)
                c, coefficient, positive_gain = center[slot], probability[slot], d_score[slot]
                negative_gain = NEGATIVE_SLOPE * positive_gain
                for j in range(width):
                    gain = positive_gain if query[c, j] + key[s, j] > 0 else negative_gain
                    d_key[s, j] += weight[j] * gain
                for j in range(width):
                    d_value[s, j] += coefficient * d_out[c, j]
