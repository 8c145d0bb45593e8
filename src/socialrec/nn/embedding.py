"""Embedding tables: frozen ones, and ones that train only the rows that a step used."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from socialrec.core.dataset import UNKNOWN

EMBEDDING_LEAF = torch.empty(0, requires_grad=True)
"""Represents every `SparseEmbedding` in the autograd graph. Asking for its gradient makes them
collect theirs."""


def create_all_ids(count: int, device: torch.device) -> Tensor:
    """Return `arange(count)`, marked so that a lookup needs no copy and an update no sort."""
    ids = torch.arange(count, device=device)
    vars(ids)["is_all_ids"] = True
    return ids


def is_all_ids(ids: Tensor) -> bool:
    return hasattr(ids, "is_all_ids")


class FrozenEmbedding(nn.Module):
    weight: Tensor

    def __init__(self, weight: Tensor, *, persistent: bool = False) -> None:
        super().__init__()
        self.register_buffer("weight", weight, persistent=persistent)

    def __len__(self) -> int:
        return len(self.weight)

    def forward(self, ids: Tensor) -> Tensor:
        return self.weight.detach() if is_all_ids(ids) else self.weight.index_select(0, ids)


class SparseEmbedding(FrozenEmbedding):
    """Collects the gradients of the rows looked up, so that none has the size of the table."""

    def __init__(self, row_count: int, width: int, init_scale: float) -> None:
        super().__init__(torch.randn(row_count, width).mul_(init_scale), persistent=True)
        self.weight[UNKNOWN] = 0
        self._gradients: list[tuple[Tensor, Tensor]] = []

    def forward(self, ids: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return super().forward(ids)
        return _Lookup.apply(EMBEDDING_LEAF, self, ids)

    def pop_gradients(self) -> tuple[Tensor, Tensor]:
        """Return the ids that were looked up, with repeats, and a gradient for each."""
        lookups = self._gradients[::-1]
        self._gradients.clear()
        if dense := [lookup for lookup in lookups if is_all_ids(lookup[0])]:
            total = reduce(torch.add, (gradient for _, gradient in dense))
            for ids, gradient in lookups:
                if not is_all_ids(ids):
                    total = total.index_add(0, ids, gradient)
            return dense[0][0], total
        empty = self.weight[:0, 0].long(), self.weight[:0]
        id_tensors, gradients = zip(empty, *lookups, strict=True)
        return torch.cat(id_tensors), torch.cat(gradients)


class _Lookup(torch.autograd.Function):
    """Unlike a leaf of the graph, its rows are freed as soon as no layer needs them."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor, embedding: SparseEmbedding, ids: Tensor) -> Tensor:
        ctx.gradients, ctx.ids = embedding._gradients, ids
        return FrozenEmbedding.forward(embedding, ids)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        ctx.gradients.append((ctx.ids, gradient))
        return None, None, None
