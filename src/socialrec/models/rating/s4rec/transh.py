"""TransH (Wang et al., 2014), with a rating as the triple (user, level, item)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from socialrec.core.dataset import Dataset
from socialrec.core.sparse import group_by_key
from socialrec.nn.embedding import FrozenEmbedding
from socialrec.nn.step_context import StepContext

MARGIN = 1
ITEM_SALT, USER_SALT = 3, 4


class TripleEmbeddings(NamedTuple):
    user: FrozenEmbedding
    level: nn.Parameter
    item: FrozenEmbedding


class NegativeSampler(nn.Module):
    """Samples among the neighbors that a rating's node rated lower; at the lowest level, higher."""

    neighbor: Tensor
    """Sorted by node and then by level."""
    start: Tensor
    count: Tensor
    """With `start`, each training row's range of `neighbor`."""

    def __init__(
        self, dataset: Dataset, node: np.ndarray, neighbor: np.ndarray, node_count: int, salt: int
    ) -> None:
        super().__init__()
        self.salt, level, level_count = salt, dataset.level_indices, len(dataset.scale.levels)
        first_key, is_lowest = node * np.int64(level_count), level == 0
        indptr, order = group_by_key(first_key + level, node_count * level_count)
        start = indptr[first_key + is_lowest]
        count = indptr[first_key + np.where(is_lowest, level_count, level)] - start
        for name, array in {"neighbor": neighbor[order], "start": start, "count": count}.items():
            self.register_buffer(name, torch.from_numpy(array).long(), persistent=False)

    def forward(self, rows: Tensor, sample_size: int, step: StepContext) -> tuple[Tensor, Tensor]:
        """Return rows x `sample_size` negatives, and a mask that is False for a row without any."""
        count = self.count[rows, None]
        ids = rows[:, None] * sample_size + torch.arange(sample_size, device=rows.device)
        index = self.start[rows, None] + step.sample_integers(count, ids, self.salt)
        return self.neighbor[index.clamp(max=len(self.neighbor) - 1)], (count > 0).expand_as(index)


class TransH(nn.Module):
    """On its level's hyperplane, the user plus the level's embedding should be near the item."""

    triples: Tensor

    def __init__(self, dataset: Dataset, d: int, negative_count: int) -> None:
        super().__init__()
        user, item = dataset.interactions.user, dataset.interactions.item
        self.negative_count = negative_count
        self.normal = nn.Parameter(torch.randn(len(dataset.scale.levels), d) * d**-0.5)
        self.item_sampler = NegativeSampler(dataset, user, item, dataset.user_count, ITEM_SALT)
        self.user_sampler = NegativeSampler(dataset, item, user, dataset.item_count, USER_SALT)
        triples = np.column_stack([user, dataset.level_indices, item])
        self.register_buffer("triples", torch.from_numpy(triples).long(), persistent=False)

    def forward(self, rows: Tensor, embeddings: TripleEmbeddings, step: StepContext) -> Tensor:
        """Return the mean of max(0, `MARGIN` + a triple's distance - a corrupted triple's)."""
        (p, e, q), (user, level, item) = embeddings, self.triples[rows].T.contiguous()
        normal = normalize(self.normal).index_select(0, level)[:, None]
        translation = e.index_select(0, level)[:, None]

        def compute_distance(difference: Tensor) -> Tensor:
            projection = difference - (difference * normal).sum(2, keepdim=True) * normal
            return (projection + translation).norm(dim=2)

        items, item_mask = self.item_sampler(rows, self.negative_count, step)
        users, user_mask = self.user_sampler(rows, self.negative_count, step)
        head, tail = p(user)[:, None], q(item)[:, None]
        negative_tail = q(items.flatten()).unflatten(0, items.shape)
        negative_head = p(users.flatten()).unflatten(0, users.shape)
        negative = compute_distance(torch.cat([head - negative_tail, negative_head - tail], 1))
        hinge = (MARGIN + compute_distance(head - tail) - negative).relu()
        return (hinge * torch.cat([item_mask, user_mask], 1)).mean()


class TransHPretraining(nn.Module):
    """The hinge loss with TransH's soft constraints: norms up to 1, and in-plane translations."""

    def __init__(self, transh: TransH, embeddings: TripleEmbeddings) -> None:
        super().__init__()
        self.transh, self.embeddings = transh, embeddings
        self.p, self.e, self.q = embeddings  # registered, so that the optimizer finds them

    def forward(self, rows: Tensor, step: StepContext) -> Tensor:
        user, _, item = self.transh.triples[rows].T.contiguous()
        norm_penalty = (torch.cat([self.p(user), self.q(item)]).square().sum(1) - 1).relu().mean()
        cosine = (normalize(self.transh.normal) * normalize(self.e)).sum(1)
        orthogonality_penalty = cosine.square().mean()
        return self.transh(rows, self.embeddings, step) + norm_penalty + orthogonality_penalty
