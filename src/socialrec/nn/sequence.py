"""Encoders of short sequences of one length, for GHSCF and DSCF."""

import torch
from torch import Tensor, nn

from socialrec.nn.aggregation import pool_neighbors
from socialrec.nn.attention import AttentionFunction
from socialrec.nn.neighborhood import Neighborhood
from socialrec.nn.sampling.numba_backend import EMPTY


class SequenceAttention(nn.Module):
    """sum_k softmax_k(a . tanh(W h_k + b)) h_k, over the positions where `mask` is True."""

    def __init__(self, width: int, attend: AttentionFunction) -> None:
        super().__init__()
        self.attend = attend
        self.score = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, False))

    def forward(self, sequences: Tensor, mask: Tensor | None = None) -> Tensor:
        """Pool `sequences`, whose shape is count x length x width."""
        rows, (count, length, _) = sequences.flatten(0, 1), sequences.shape
        source = torch.arange(len(rows), device=rows.device)
        if mask is not None:
            source = source.masked_fill(~mask.flatten(), EMPTY)
        positions = Neighborhood(torch.arange(count + 1, device=rows.device) * length, source)
        return pool_neighbors(self.attend, rows, positions, self.score(rows).squeeze(1))


class AttentiveLSTM(nn.Module):
    """A bidirectional LSTM, then attention over its states. The output has width 2d."""

    def __init__(self, d: int, attend: AttentionFunction) -> None:
        super().__init__()
        self.lstm = nn.LSTM(d, d, batch_first=True, bidirectional=True)
        self.attention = SequenceAttention(2 * d, attend)

    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        states = self.lstm(inputs)[0] if inputs.is_cpu else run_lstm_cells(self.lstm, inputs)
        return self.attention(states, mask)


def run_lstm_cells(lstm: nn.LSTM, inputs: Tensor) -> Tensor:
    """Return `lstm(inputs)[0]` for one bidirectional layer, without cuDNN.

    cuDNN predicts in TF32, and needs the weights in its own buffer instead of the optimizer's.
    """
    directions = []
    for weights, order in zip(lstm.all_weights, (1, -1), strict=True):
        hidden = cell = inputs.new_zeros(len(inputs), lstm.hidden_size)
        states = []
        for rows in inputs.unbind(1)[::order]:
            hidden, cell = torch.lstm_cell(rows, (hidden, cell), *weights)
            states.append(hidden)
        directions.append(torch.stack(states[::order], 1))
    return torch.cat(directions, 2)
