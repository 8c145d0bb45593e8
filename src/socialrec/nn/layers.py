"""Dense layers."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

BLOCK_COUNT, MIN_BLOCKED_ROWS = 16, 1024
MAX_STATISTICS_ROWS = 500_000
MAX_STANDARD_SCORE = 8


def project_rows(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `rows @ weight.T + bias`, for many more rows than columns."""
    if rows.is_cpu and len(rows) >= MIN_BLOCKED_ROWS and torch.is_grad_enabled():
        return _Projection.apply(rows, weight, bias)[0]
    return linear(rows, weight, bias)


def project_keys(rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return `rows @ weight.T` and a view of `rows`, for attention's keys and values.

    The view must have one consumer, which allocates its gradient: that buffer is modified in place.
    """
    if torch.is_grad_enabled():
        return _Projection.apply(rows, weight, None)
    return linear(rows, weight), rows


class _Projection(torch.autograd.Function):
    """The product of the backward pass adds to the view's gradient, which saves a pass over it."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(rows, weight)
        return linear(rows, weight, bias), rows

    @staticmethod
    def backward(ctx: Any, d_out: Tensor, d_rows: Tensor | None) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        d_bias = d_out.sum(0) if ctx.needs_input_grad[2] else None
        if ctx.needs_input_grad[0]:
            d_rows = d_out @ weight if d_rows is None else d_rows.addmm_(d_out, weight)
        return d_rows, _compute_weight_gradient(rows, d_out), d_bias


def _compute_weight_gradient(rows: Tensor, d_out: Tensor) -> Tensor:
    if not rows.is_cpu or len(rows) < MIN_BLOCKED_ROWS:
        return d_out.T @ rows
    # BLAS partitions a product between threads by its output, and this one's is tiny.
    block_size = len(rows) // BLOCK_COUNT
    end = block_size * BLOCK_COUNT
    left, right = (t[:end].unflatten(0, (BLOCK_COUNT, block_size)) for t in (d_out, rows))
    return (left.mT @ right).sum(0).addmm_(d_out[end:].T, rows[end:])


def initialize_glorot(module: nn.Module) -> None:
    """For `Module.apply`. Under torch's default initialization the signal decays with depth."""
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def build_mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Return linear layers of these widths, with the activation after all but the last."""
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1])


class Standardizer(nn.Module):
    """Centers and scales features by the statistics that `fit_statistics` saw, and clips them."""

    stored_names = {"std": "spread"}
    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit_statistics(self, rows: Tensor) -> None:
        sample = rows[:: len(rows) // MAX_STATISTICS_ROWS + 1].float()
        std, mean = torch.std_mean(sample, 0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > 1e-6, std, torch.inf))  # a constant feature is ignored

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) / self.std).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
