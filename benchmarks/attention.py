"""The attention operation, forward and backward, on the largest neighborhoods of a real step."""

import typing
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.measure import Comparison, Measurement, call_in_subprocess, measure_call
from benchmarks.prepared import prepare_dataset
from benchmarks.training import LARGE_BATCH_SIZE, create_model, synchronize_after
from socialrec.nn.aggregation import GraphAttention
from socialrec.nn.attention import load_backend
from socialrec.nn.neighborhood import Neighborhood
from socialrec.nn.step_context import StepContext
from socialrec.training.allocator import retain_freed_memory
from socialrec.workflow.training_data import read_training_data


def measure_attention(directory: Path, backend: str, device: str = "cpu") -> Measurement:
    """`backend` is a value of `train.attention`, or `pyg` for PyTorch Geometric's GATv2Conv."""
    inputs, neighborhood = _capture_largest_call(directory, torch.device(device))
    query, key, _, weight = inputs
    output_gradient = torch.randn_like(query)
    if backend == "pyg":
        layer = _create_gatv2_layer(len(weight)).to(device)
        edges = torch.stack([neighborhood.source, neighborhood.center])

        def compute_gradients() -> None:
            output = layer((key, query), edges)
            torch.autograd.grad(output, [key, query, layer.att], output_gradient)

    else:
        attend = load_backend(backend, torch.device(device))

        def compute_gradients() -> None:
            # A new Neighborhood, so that its cached properties are computed in every call.
            slots = Neighborhood(neighborhood.indptr, neighborhood.source)
            torch.autograd.grad(attend(*inputs, slots), inputs, output_gradient)

    with retain_freed_memory():
        return measure_call(
            synchronize_after(compute_gradients, device), repeat_count=9, warmup_count=2
        )


def compare_attention(dataset_name: str = "ciao") -> Iterator[Comparison]:
    directory, workload = prepare_dataset(dataset_name), f"Attention, {dataset_name}"
    numba, pyg, scatter = (
        call_in_subprocess(measure_attention, directory, backend)
        for backend in ("numba", "pyg", "scatter")
    )
    yield Comparison(workload, "PyG GATv2Conv", numba, pyg, 5)
    yield Comparison(workload, "our `scatter`", numba, scatter, 3)


def _create_gatv2_layer(width: int) -> Any:
    """Return it without its projections, which `AttentionFunction` also leaves to its caller."""
    # PyG 2.8 calls torch.jit.script, which torch has removed, and typing._eval_type without
    # type_params, which Python 3.15 requires. Neither is used after the layer is constructed.
    eval_type = partial(typing._eval_type, type_params=())  # type: ignore[attr-defined]
    with patch.object(torch.jit, "script", lambda definition: definition, create=True):
        from torch_geometric.nn import GATv2Conv
    with patch("torch_geometric.inspector.typing", wraps=typing, _eval_type=eval_type):
        layer = GATv2Conv((width, width), width, add_self_loops=False, bias=False)
    layer.lin_l = layer.lin_r = torch.nn.Identity()
    return layer


def _capture_largest_call(
    directory: Path, device: torch.device
) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor], Neighborhood]:
    """Return the arguments of the attention call with the most edges in a step of SR-BS."""
    dataset = read_training_data(directory).dataset
    model, calls = create_model(dataset), []

    def record_call(*args: Any) -> Tensor:
        calls.append(args)
        return args[0]

    for module in model.modules():
        if isinstance(module, GraphAttention):
            module.attend = record_call  # type: ignore[assignment]
    user, item, _ = model.get_batch(torch.randperm(len(dataset.interactions))[:LARGE_BATCH_SIZE])
    with torch.no_grad():
        model(user, item, StepContext(0))
    *tensors, neighborhood = max(calls, key=lambda args: len(args[-1].source))
    query, key, value, weight = (t.detach().to(device).requires_grad_() for t in tensors)
    return (query, key, value, weight), neighborhood.to(device)
