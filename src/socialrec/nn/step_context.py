"""Everything random in one step: which neighbors are sampled, and which units drop out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor, nn

from socialrec.nn.distributed import SINGLE_PROCESS, DistributedContext
from socialrec.nn.graph import Graph, RatingGraph
from socialrec.nn.neighborhood import Neighborhood
from socialrec.nn.sampling import numba_backend, torch_backend
from socialrec.nn.sampling.numba_backend import EMPTY, hash_splitmix64


class StepContext:
    """The source of a model's random numbers. It is seeded for each step, so a run repeats exactly.

    Without a key, as in inference, neighborhoods are complete and no unit drops out.

    Args:
        batch: All training rows of the step, of which this process may have only a shard.
        distributed: Processes that all have the whole batch, and partition its nodes.
    """

    has_fixed_shapes: ClassVar[bool] = False

    def __init__(
        self,
        key: int | None = None,
        batch: Tensor | None = None,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.key, self.batch, self.distributed = key, batch, distributed

    def force_sampling(self) -> "StepContext":
        """For work done once for each pair: in inference, a fixed sample replaces all neighbors."""
        return StepContext(self.key or 0)

    def hash_ids(self, ids: Tensor, salt: int) -> Tensor:
        """Return 64 random bits for each of `ids`."""
        return hash_splitmix64.py_func(self._salt_key(salt), ids)

    def sample_integers(self, bound: Tensor | int, ids: Tensor, salt: int) -> Tensor:
        """Return a uniform integer under `bound` for each of `ids`."""
        return (self.hash_ids(ids, salt) & 0x7FFFFFFF) * bound >> 31

    def sample_neighbors(self, graph: Graph, nodes: Tensor, fanout: int) -> Neighborhood:
        """Return at most `fanout` neighbors of each of `nodes`."""
        if self.key is None:
            fanout = len(graph.neighbor)
        tensors, key = (graph.indptr, graph.neighbor, nodes), self._salt_key(graph.salt)
        if not nodes.is_cpu:
            return Neighborhood(*torch_backend.sample_neighbors(*tensors, fanout, key))
        arrays = numba_backend.sample_neighbors(*(t.numpy() for t in tensors), fanout, key)
        return Neighborhood(*map(torch.from_numpy, arrays))

    def find_unique(self, ids: Tensor, bound: int) -> tuple[Tensor, Tensor]:
        """Return the ids to compute, sorted if they are unique, and the inverse indices."""
        if not ids.is_cpu:
            return torch_backend.find_unique_indices(ids)
        unique, inverse = numba_backend.find_unique_indices(ids.numpy(), bound)
        return torch.from_numpy(unique), torch.from_numpy(inverse)

    def sample_subgraph(
        self, nodes: Tensor, bound: int, graphs: list[tuple[Graph, int]]
    ) -> tuple[Tensor, Tensor, list[Neighborhood]]:
        """Sample each graph with its fanout.

        Returns:
            The ids reached, `nodes` included; the index of each of `nodes` among them; and the
            neighborhoods, as such indices.
        """
        samples = [self.sample_neighbors(graph, nodes, fanout) for graph, fanout in graphs]
        ids = [nodes, *(sample.source for sample in samples)]
        reached, inverse = self.find_unique(torch.cat(ids), bound)
        node_indices, *sources = inverse.split([len(part) for part in ids])
        pairs = zip(samples, sources, strict=True)
        return reached, node_indices, [Neighborhood(s.indptr, source) for s, source in pairs]

    def apply_dropout(self, rows: Tensor, rate: float, ids: Tensor, salt: int) -> Tensor:
        """Drop units by row id, so that a row's mask does not depend on the rest of the batch."""
        if self.key is None or rate == 0:
            return rows
        return rows * self.create_dropout_mask(ids, rows.shape[1], round(rate * 256), salt)

    def create_dropout_mask(self, ids: Tensor, width: int, threshold: int, salt: int) -> Tensor:
        """One random byte for each unit: 0 where it is under `threshold`, else the scale."""
        words = torch.arange((width + 7) // 8, device=ids.device)
        noise = self.hash_ids(ids[:, None] * len(words) + words, salt).view(torch.uint8)
        return (noise[:, :width] >= threshold).float().mul_(256 / (256 - threshold))

    @contextmanager
    def mask_target_edges(self, module: nn.Module, rows: Tensor) -> Iterator[None]:
        """Remove the batch's own ratings from every `RatingGraph` in `module`, inside the block."""
        graphs = [graph for graph in module.modules() if isinstance(graph, RatingGraph)]
        rows = rows if self.batch is None else self.batch
        edges = [graph.edge_by_row[rows].long() for graph in graphs]
        labels = [graph.neighbor[index] for graph, index in zip(graphs, edges, strict=True)]
        for graph, index in zip(graphs, edges, strict=True):
            graph.neighbor.index_fill_(0, index, EMPTY)
        try:
            yield
        finally:
            for graph, index, label in zip(graphs, edges, labels, strict=True):
                graph.neighbor.index_copy_(0, index, label)

    def run_concurrently(
        self, first: Callable[[], Tensor], second: Callable[[], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the results of two independent computations, which a GPU may overlap."""
        return first(), second()

    def join_streams(self) -> None:
        """Order all later work after what `run_concurrently` started, backward passes included."""

    def _salt_key(self, salt: int) -> int:
        return hash_splitmix64(self.key or 0, salt)
