"""Ragged neighborhoods."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, pad

from socialrec.nn.sampling.numba_backend import EMPTY

NEGATIVE_SLOPE = 0.2
"""Of every LeakyReLU."""


@dataclass(frozen=True)
class Neighborhood:
    """The slots of center c are `source[indptr[c]:indptr[c + 1]]`. A slot may be `EMPTY`."""

    indptr: Tensor
    source: Tensor

    def to(self, device: torch.device) -> "Neighborhood":
        return Neighborhood(self.indptr.to(device), self.source.to(device))

    @cached_property
    def center(self) -> Tensor:
        """Of each slot."""
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.source))

    @cached_property
    def mask(self) -> Tensor:
        """True for the slots that are not `EMPTY`."""
        return self.source != EMPTY

    def gather_rows(self, rows: Tensor) -> Tensor:
        """Return each slot's row. Empty slots get an arbitrary one, which the caller must mask."""
        if len(rows) == 0:
            rows = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
        return rows.index_select(0, self.source.clamp(min=0))

    def to_padded(self, width: int) -> Tensor:
        """Return the sources as a centers x `width` matrix, padded with `EMPTY`."""
        slot = self.indptr[:-1, None] + torch.arange(width, device=self.indptr.device)
        slot = slot.masked_fill(slot >= self.indptr[1:, None], len(self.source))
        return pad(self.source, (0, 1), value=EMPTY)[slot]

    def compute_scores(self, query: Tensor, key: Tensor, weight: Tensor) -> Tensor:
        """Return each slot's attention score (SR-BS, Eq. 6), through a slots x width tensor."""
        hidden = query.index_select(0, self.center) + self.gather_rows(key)
        scores = leaky_relu(hidden, NEGATIVE_SLOPE) @ weight
        return scores.masked_fill(~self.mask, torch.finfo(scores.dtype).min)

    def exponentiate_scores(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the softmax of `scores` as each slot's numerator and each center's denominator."""
        zeros = scores.new_zeros(len(self.indptr) - 1)
        maximum = zeros.scatter_reduce(0, self.center, scores, "amax", include_self=False)
        numerator = (scores - maximum.index_select(0, self.center)).exp() * self.mask
        # The sum is 0 without neighbors, and otherwise at least 1.
        return numerator, zeros.index_add(0, self.center, numerator).clamp(min=0.5)
