"""Uniform random walks on a graph."""

import torch
from torch import Tensor

from socialrec.core.dataset import UNKNOWN
from socialrec.nn.graph import Graph
from socialrec.nn.step_context import StepContext


def sample_random_walks(
    graph: Graph, starts: Tensor, count: int, length: int, step: StepContext
) -> Tensor:
    """Sample `count` walks of `length` hops from each of `starts`.

    Returns:
        The visited nodes, as starts x `count` x `length`. Past a sink node, `UNKNOWN`.
    """
    if len(graph.neighbor) == 0:
        return starts.new_full((len(starts), count, length), UNKNOWN)
    walk_ids = starts[:, None] * count + torch.arange(count, device=starts.device)
    node, visited = starts[:, None].expand_as(walk_ids), []
    for hop in range(length):
        first, end = graph.indptr[node], graph.indptr[node + 1]
        edge = first + step.sample_integers(end - first, walk_ids * length + hop, graph.salt)
        neighbor = graph.neighbor[edge.clamp(max=len(graph.neighbor) - 1)].long()
        node = neighbor.masked_fill(first == end, UNKNOWN)
        visited.append(node)
    return torch.stack(visited, 2)
