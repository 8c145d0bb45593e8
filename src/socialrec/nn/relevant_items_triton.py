"""The search for relevant items on a GPU: one program for each (user, target item)."""

import triton
import triton.language as tl
from torch import Tensor

from socialrec.nn.devices import launch_kernel
from socialrec.nn.graph import RatingGraph

EDGES = 32
"""How many of a user's ratings a program compares at once."""


def find_most_similar(graph: RatingGraph, vectors: Tensor, user: Tensor, target: Tensor) -> Tensor:
    out = user.new_empty(len(user))
    tensors = graph.indptr, graph.neighbor, vectors, user.contiguous(), target.contiguous(), out
    sizes = graph.level_count, vectors.shape[1], EDGES
    launch_kernel(_search, len(user), *tensors, *sizes, num_warps=1)
    return out


@triton.jit(do_not_specialize=["level_count"])
def _search(
    indptr, labels, vectors, users, targets, out, level_count,
    WIDTH: tl.constexpr, EDGES: tl.constexpr,
):  # fmt: skip
    query, unit = tl.program_id(0), tl.arange(0, WIDTH)
    user = tl.load(users + query)
    target = tl.load(vectors + tl.load(targets + query) * WIDTH + unit)
    start, end = tl.load(indptr + user), tl.load(indptr + user + 1)
    # Each lane keeps its own best edge, so that the lanes are reduced only once.
    best, best_edge = tl.full((EDGES,), float("-inf"), tl.float32), tl.zeros((EDGES,), tl.int64)
    while start < end:
        edge = start + tl.arange(0, EDGES)
        label = tl.load(labels + edge, edge < end, other=-1)
        offset = (label // level_count).to(tl.int64)[:, None] * WIDTH + unit[None, :]
        cosine = tl.sum(tl.load(vectors + offset, (label >= 0)[:, None], other=0.0) * target, 1)
        is_better = (label >= 0) & (cosine > best)
        best, best_edge = tl.where(is_better, cosine, best), tl.where(is_better, edge, best_edge)
        start += EDGES
    maximum = tl.max(best, 0)
    first = tl.min(tl.where(best == maximum, best_edge, end), 0)
    tl.store(out + query, tl.load(labels + first, maximum > float("-inf"), other=0))
