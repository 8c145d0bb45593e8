"""Users and items encoded separately, so that only a head runs for each pair."""

from collections.abc import Callable
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from socialrec.core.protocols import State
from socialrec.nn.embedding import FrozenEmbedding
from socialrec.nn.meta_paths import MetaPathEncoder, PathKind
from socialrec.nn.step_context import StepContext

CPU_CHECKPOINT_THRESHOLD = 5_000_000
"""Of a step's distinct items times their width. From here on, activations are recomputed."""
GPU_BYTES_PER_ELEMENT = 500
"""On a GPU the threshold is its memory over this: 30 float32 activations in a quarter of it."""
SALTS = 1, 2
"""Of the users' and the items' dropout masks."""


class TwoTowers(nn.Module):
    """An encoder takes distinct nodes, its own embedding, the other side's, a step and a salt."""

    stored_names = {
        "user_embedding": "p",
        "item_embedding": "q",
        "user_encoder": "user_side",
        "item_encoder": "item_side",
    }

    def __init__(
        self,
        user_embedding: FrozenEmbedding,
        item_embedding: FrozenEmbedding,
        user_encoder: nn.Module,
        item_encoder: nn.Module,
    ) -> None:
        super().__init__()
        self.user_embedding, self.item_embedding = user_embedding, item_embedding
        self.user_encoder, self.item_encoder = user_encoder, item_encoder
        self.cached_outputs: tuple[Tensor, ...] | None = None

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> tuple[Tensor, Tensor]:
        """Return the user's and the item's encoding for each pair."""
        return self.encode_pairs(user, item, step)(slice(None))

    def encode_pairs(
        self, user: Tensor, item: Tensor, step: StepContext
    ) -> Callable[[slice], tuple[Tensor, Tensor]]:
        """Encode each distinct node once. Return a function that gathers a slice of the pairs."""
        if not self.training and step.key is None:
            h, z = self.cache_outputs()
        else:
            users, user = step.find_unique(user, len(self.user_embedding))
            items, item = step.find_unique(item, len(self.item_embedding))
            h, z = self._encode(users, items, step)
        return lambda pairs: (h.index_select(0, user[pairs]), z.index_select(0, item[pairs]))

    def train(self, mode: bool = True) -> Self:
        """Setting either mode clears the cache, since the weights may have changed."""
        self.cached_outputs = None
        return super().train(mode)

    @torch.inference_mode()
    def cache_outputs(self) -> tuple[Tensor, ...]:
        """Encode every user and item, once. Inference in eval mode then only gathers rows."""
        if not self.cached_outputs:
            embeddings = self.user_embedding, self.item_embedding
            users, items = (torch.arange(len(e), device=e.weight.device) for e in embeddings)
            self.cached_outputs = self._encode(users, items, StepContext())
        return self.cached_outputs

    def get_cache(self) -> State:
        h, z = self.cache_outputs()
        return {"user_encodings": h.cpu().numpy(), "item_encodings": z.cpu().numpy()}

    def set_cache(self, cache: State) -> None:
        arrays, device = (cache["user_encodings"], cache["item_encodings"]), self._device
        self.cached_outputs = tuple(torch.from_numpy(array).to(device) for array in arrays)

    @property
    def _device(self) -> torch.device:
        return self.item_embedding.weight.device

    def _encode(self, users: Tensor, items: Tensor, step: StepContext) -> tuple[Tensor, Tensor]:
        if step.distributed.world_size > 1:
            return self._encode_distributed(users, items, step)
        element_count = len(items) * self.item_embedding.weight.shape[1]
        if step.batch is not None and element_count >= self._get_checkpoint_threshold():
            return self._encode_with_checkpoint(users, items, step)
        return step.run_concurrently(
            lambda: self._encode_users(users, step), lambda: self._encode_items(items, step)
        )

    def _get_checkpoint_threshold(self) -> int:
        if self._device.type != "cuda":
            return CPU_CHECKPOINT_THRESHOLD
        return torch.cuda.get_device_properties(self._device).total_memory // GPU_BYTES_PER_ELEMENT

    def _encode_with_checkpoint(
        self, users: Tensor, items: Tensor, step: StepContext
    ) -> tuple[Tensor, Tensor]:
        """The item tower runs again after the user tower's backward pass has freed its memory."""

        def encode_items(rows: Tensor) -> Tensor:
            with step.mask_target_edges(self.item_encoder, rows):
                return self._encode_items(items, step)

        z = checkpoint(encode_items, step.batch, use_reentrant=False, preserve_rng_state=False)
        return self._encode_users(users, step), z

    def _encode_distributed(
        self, users: Tensor, items: Tensor, step: StepContext
    ) -> tuple[Tensor, Tensor]:
        """Divide two `MetaPathEncoder`s into halves that share no work, and each half by nodes.

        Even ranks take the users' paths over ratings, which are about half of a step.
        """
        distributed, tables = step.distributed, (self.user_embedding, self.item_embedding)
        encoders = cast(list[MetaPathEncoder], [self.user_encoder, self.item_encoder])
        index, is_odd = divmod(distributed.rank, 2)

        def sum_paths(side: int, nodes: Tensor, kinds: PathKind) -> Tensor:
            shards = nodes.tensor_split((distributed.world_size + 1 - is_odd) // 2)
            own, other = tables[side], tables[1 - side]
            rows = encoders[side].sum_paths(shards[index], own, other, step, SALTS[side], kinds)
            return pad(
                rows, (0, 0, sum(map(len, shards[:index])), sum(map(len, shards[index + 1 :])))
            )

        if is_odd:
            part = torch.cat(
                [sum_paths(0, users, PathKind.NODES), sum_paths(1, items, PathKind.ALL)]
            )
        else:
            part = pad(sum_paths(0, users, PathKind.RATINGS), (0, 0, 0, len(items)))
        h, z = distributed.sum_parts(part).split([len(users), len(items)])
        return encoders[0].activate(h), encoders[1].activate(z)

    def _encode_users(self, users: Tensor, step: StepContext) -> Tensor:
        return self.user_encoder(
            users, self.user_embedding, self.item_embedding, step, salt=SALTS[0]
        )

    def _encode_items(self, items: Tensor, step: StepContext) -> Tensor:
        return self.item_encoder(
            items, self.item_embedding, self.user_embedding, step, salt=SALTS[1]
        )
