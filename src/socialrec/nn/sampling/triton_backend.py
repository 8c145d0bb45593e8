"""The hash, the sampler and the dropout mask as one Triton kernel each.

They compile the hash functions of `numba_backend`, so they draw the same numbers. `key` is a
tensor, which lets a replayed CUDA graph draw new ones.
"""

from types import FunctionType

import torch
import triton
import triton.language as tl
from torch import Tensor

from socialrec.nn.devices import launch_kernel
from socialrec.nn.sampling import numba_backend

BLOCK = 1024

# Triton evaluates annotations in a function's globals, and accepts only its own types there.
_hash, _sample_edge_index = (
    triton.jit(FunctionType(kernel.py_func.__code__, globals() | {"Any": tl.tensor}))
    for kernel in (numba_backend.hash_splitmix64, numba_backend.sample_edge_index)
)


def hash_ids(key: Tensor, salt: int, ids: Tensor) -> Tensor:
    """Return the hash of `ids` under the salted `key`."""
    ids = ids.contiguous()
    out, count = torch.empty_like(ids), ids.numel()
    launch_kernel(_hash_ids, triton.cdiv(count, BLOCK), key, salt, ids, out, count, BLOCK)
    return out


def sample_slots(
    key: Tensor,
    salt: int,
    indptr: Tensor,
    neighbor: Tensor,
    nodes: Tensor,
    fanout: int,
    starts: Tensor,
    slot_count: int,
) -> Tensor:
    """Write the sample of `nodes[n]` to slots `starts[n]:starts[n + 1]`, padded with `EMPTY`."""
    out, count = starts.new_empty(slot_count), len(nodes) * fanout
    arguments = key, salt, indptr, neighbor, nodes.contiguous(), fanout, starts, out, count
    launch_kernel(_sample_slots, triton.cdiv(count, BLOCK), *arguments, BLOCK)
    return out


def create_dropout_mask(key: Tensor, salt: int, ids: Tensor, width: int, threshold: int) -> Tensor:
    """One random byte for each unit: 0 where it is under `threshold`, else the scale."""
    out = torch.empty(len(ids), width, device=ids.device)
    arguments = key, salt, ids.contiguous(), width, threshold, 256 / (256 - threshold), out
    launch_kernel(
        _fill_dropout_mask, triton.cdiv(out.numel(), BLOCK), *arguments, out.numel(), BLOCK
    )
    return out


@triton.jit
def _get_indices(count, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return index, index < count


@triton.jit(do_not_specialize=["salt", "count"])
def _hash_ids(key, salt: tl.int64, ids, out, count, BLOCK: tl.constexpr):
    index, valid = _get_indices(count, BLOCK)
    tl.store(out + index, _hash(_salt_key(key, salt), tl.load(ids + index, valid)), valid)


@triton.jit
def _salt_key(key, salt):
    return _hash(tl.load(key), tl.cast(salt, tl.int64))


@triton.jit(do_not_specialize=["salt", "fanout", "count"])
def _sample_slots(
    key, salt: tl.int64, indptr, neighbor, nodes, fanout, starts, out, count, BLOCK: tl.constexpr
):
    index, valid = _get_indices(count, BLOCK)
    center, slot = index // fanout, index % fanout
    node = tl.load(nodes + center, valid, other=0)
    first = tl.load(indptr + node).to(tl.int64)
    degree = tl.load(indptr + node + 1) - first
    rotation = _hash(_salt_key(key, salt), node)
    sampled_edge = _sample_edge_index(rotation, _hash(rotation, slot), slot, fanout, degree)
    edge = tl.where(degree <= fanout, slot, sampled_edge)
    sampled = tl.load(neighbor + first + edge, valid & (slot < degree), other=-1)
    target = tl.load(starts + center, valid, other=0) + slot
    tl.store(out + target, sampled, target < tl.load(starts + center + 1, valid, other=0))


@triton.jit(do_not_specialize=["salt", "width", "threshold", "count"])
def _fill_dropout_mask(
    key, salt: tl.int64, ids, width, threshold, scale, out, count, BLOCK: tl.constexpr
):
    index, valid = _get_indices(count, BLOCK)
    unit = index % width
    word = tl.load(ids + index // width, valid, other=0) * ((width + 7) // 8) + unit // 8
    noise = (_hash(_salt_key(key, salt), word) >> (unit % 8 * 8)) & 255
    tl.store(out + index, tl.where(noise >= threshold, scale, 0.0), valid)
