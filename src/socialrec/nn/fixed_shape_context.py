"""The context of a GPU step, whose shapes are known beforehand."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from socialrec.nn.distributed import SINGLE_PROCESS, DistributedContext
from socialrec.nn.embedding import create_all_ids, is_all_ids
from socialrec.nn.graph import Graph
from socialrec.nn.neighborhood import Neighborhood
from socialrec.nn.sampling import triton_backend
from socialrec.nn.sampling.numba_backend import EMPTY
from socialrec.nn.step_context import StepContext


class FixedShapeContext(StepContext):
    """Draws what `StepContext` does, without reading a value on the host, as a CUDA graph requires.

    It cannot count distinct ids. It computes a whole table where that is not much larger than the
    list of ids, and otherwise the list as it is, repeats included. Unused slots are `EMPTY`.
    """

    has_fixed_shapes = True

    def __init__(
        self,
        key: Tensor,
        batch: Tensor | None = None,
        distributed: DistributedContext = SINGLE_PROCESS,
        side_stream: torch.cuda.Stream | None = None,
    ) -> None:
        super().__init__(0, batch, distributed)
        self.device_key, self.side_stream, self.has_forked = key, side_stream, False

    def force_sampling(self) -> StepContext:
        return self

    def hash_ids(self, ids: Tensor, salt: int) -> Tensor:
        return triton_backend.hash_ids(self.device_key, salt, ids)

    def sample_neighbors(self, graph: Graph, nodes: Tensor, fanout: int) -> Neighborhood:
        if is_all_ids(nodes):
            starts, slot_count = _get_packed_layout(graph, fanout)
        else:
            slot_count = len(nodes) * fanout
            starts = torch.arange(0, slot_count + 1, fanout, device=nodes.device)
        edges = graph.salt, graph.indptr, graph.neighbor
        source = triton_backend.sample_slots(
            self.device_key, *edges, nodes, fanout, starts, slot_count
        )
        return Neighborhood(starts, source)

    def find_unique(self, ids: Tensor, bound: int) -> tuple[Tensor, Tensor]:
        if bound <= 2 * len(ids):
            return create_all_ids(bound, ids.device), ids
        inverse = torch.arange(len(ids), device=ids.device)
        return ids.clamp(min=0), inverse.masked_fill_(ids == EMPTY, EMPTY)

    def create_dropout_mask(self, ids: Tensor, width: int, threshold: int, salt: int) -> Tensor:
        return triton_backend.create_dropout_mask(self.device_key, salt, ids, width, threshold)

    def run_concurrently(
        self, first: Callable[[], Tensor], second: Callable[[], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """`second` runs on `side_stream`, and so does its backward pass."""
        if self.side_stream is None:
            return super().run_concurrently(first, second)
        self.side_stream.wait_stream(torch.cuda.current_stream())
        self.has_forked = True
        with torch.cuda.stream(self.side_stream):
            second_result = second()
        first_result = first()
        self.join_streams()
        return first_result, second_result

    def join_streams(self) -> None:
        if self.side_stream is not None and self.has_forked:
            torch.cuda.current_stream().wait_stream(self.side_stream)


def _get_packed_layout(graph: Graph, fanout: int) -> tuple[Tensor, int]:
    """Return the first slot of each node, given only the slots that it can fill, and their sum."""
    device = graph.indptr.device
    if (fanout, device) not in graph.slot_layouts:
        starts = np.append(0, np.minimum(graph.degree, fanout).cumsum())
        graph.slot_layouts[fanout, device] = torch.from_numpy(starts).to(device), int(starts[-1])
    return graph.slot_layouts[fanout, device]
