"""Replaying a function as a CUDA graph: one launch in place of several hundred."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class GraphedFunction:
    """Runs one function eagerly for the first inputs of a shape, and replays it for later ones.

    The eager call compiles kernels and fills caches, which a capture must not do. `function` may
    read no value on the host, and all other tensors that it uses must keep their addresses. It is
    passed to each call, since holding a method would keep GPU memory in a reference cycle.
    """

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        # The graphs never run at the same time, so they share their temporaries.
        self.pool = torch.cuda.graph_pool_handle()
        self.captures: dict[tuple[torch.Size, ...], Capture | None] = {}

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.captures:
            self.captures[shapes] = None
            return self._run_eagerly(function, inputs)
        capture = self.captures[shapes] = self.captures[shapes] or self._capture(function, inputs)
        for buffer, tensor in zip(capture.inputs, inputs, strict=True):
            buffer.copy_(tensor)
        capture.graph.replay()
        return capture.output.clone()

    def _run_eagerly(self, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Tensor:
        """On the capture's stream, because cuBLAS keeps a workspace for each stream."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            # Copies are aligned as the capture's buffers are, so Triton compiles the same kernels.
            output = function(*(tensor.clone() for tensor in inputs))
        torch.cuda.current_stream().wait_stream(self.stream)
        return output

    def _capture(self, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Capture:
        graph, buffers = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        # "thread_local" leaves the host program's other threads free to use the GPU meanwhile.
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            output = function(*buffers)
        return Capture(graph, buffers, output)
