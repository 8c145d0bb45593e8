"""An MLP whose dropout masks are a function of each row's id."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from socialrec.nn.step_context import StepContext


class DropoutMLP(nn.Module):
    """Linear layers of these widths, with optional batch normalization, ReLU and dropout between.

    `name` seeds the dropout masks, which keeps them independent of other MLPs'.
    """

    def __init__(
        self, *widths: int, dropout: float, name: str, use_batch_norm: bool = False
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.norms = nn.ModuleList(_BatchNorm(width) for width in widths[1:-1] if use_batch_norm)
        self.dropout, self.salt = dropout, int.from_bytes(name.encode()[:6]) << 8

    def forward(self, rows: Tensor, ids: Tensor, step: StepContext) -> Tensor:
        *hidden_layers, output_layer = self.layers
        for index, layer in enumerate(hidden_layers):
            rows = layer(rows)
            if self.norms:
                rows = self.norms[index](rows, is_training=step.key is not None and len(rows) > 1)
            rows = step.apply_dropout(rows.relu(), self.dropout, ids, self.salt + index)
        return output_layer(rows)


class _BatchNorm(nn.Module):
    """Takes its mode as an argument, because validation runs while the module is in train mode."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, rows: Tensor, is_training: bool) -> Tensor:
        return batch_norm(rows, self.mean, self.variance, self.weight, self.bias, is_training)
