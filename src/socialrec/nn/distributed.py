"""Data-parallel training on torch.distributed.

Each process holds the whole model and computes a part of every step. All apply the same summed
gradient, so their weights stay equal. A single process sends nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor, distributed


class DistributedContext(NamedTuple):
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """It alone validates, reads checkpoints and writes."""
        return self.rank == 0

    def shard_batch(self, rows: Tensor) -> tuple[Tensor, float]:
        """Return this process's rows of a batch, and the weight of their mean loss."""
        if self.world_size == 1:
            return rows, 1.0
        # Rows are ordered by user, so sorting keeps a user's ratings and their neighbors together.
        shard = rows.sort().values.tensor_split(self.world_size)[self.rank]
        return (shard if len(shard) else rows[:1]), len(shard) / len(rows)

    def reduce_sum(self, tensor: Tensor) -> Tensor:
        if self.world_size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def sum_parts(self, part: Tensor) -> Tensor:
        """Return the sum of every process's `part`, with a gradient for this process's.

        All must go on to compute the same loss from it, each with weight 1 / `world_size`.
        """
        return self.reduce_sum(part.detach().clone()) + (part - part.detach()) * self.world_size

    def gather_gradients(self, ids: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return every process's gradients for one table, in the order of the ranks."""
        if self.world_size == 1:
            return ids, gradient
        counts = ids.new_zeros(self.world_size)
        counts[self.rank] = len(ids)
        row_counts = self.reduce_sum(counts).tolist()
        return self._gather(ids, row_counts), self._gather(gradient, row_counts)

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite them with the main process's."""
        for tensor in tensors if self.world_size > 1 else ():
            distributed.broadcast(tensor, 0)

    def broadcast_object[T](self, value: T) -> T:
        objects = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(objects, 0)
        return objects[0]

    def is_equal_across_ranks(self, value: object) -> bool:
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return all(other == value for other in values)

    def _gather(self, shard: Tensor, row_counts: list[int]) -> Tensor:
        """Broadcast each shard into its slice. `all_gather` would pad the shards and copy them."""
        result = shard.new_empty(sum(row_counts), *shard.shape[1:])
        slices = result.split(row_counts)
        slices[self.rank].copy_(shard)
        transfers = [
            distributed.broadcast(rows, rank, async_op=True)
            for rank, rows in enumerate(slices)
            if len(rows)
        ]
        for transfer in filter(None, transfers):
            transfer.wait()
        return result


SINGLE_PROCESS = DistributedContext()
