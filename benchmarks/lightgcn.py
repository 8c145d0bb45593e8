"""A LightGCN epoch beside PyTorch Geometric's: `python -m benchmarks.lightgcn DIRECTORY...`.

Each DIRECTORY holds the split, offsets and graphs of one dataset. It runs on a GPU if there is one.
Both sides have the same width, layers, batch size, threads, allocator setting and precision, and
one negative for each interaction. It needs no polars. It needs `torch_geometric`, whose release 2.8
imports neither on Python 3.15 nor with torch 2.16.
"""

import itertools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch_geometric.nn.models import LightGCN as ReferenceLightGCN
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.measure import TABLE_HEADER, Comparison, Measurement, measure_call
from socialrec.models.ranking.lightgcn import LightGCN
from socialrec.models.spec import ModelSpec
from socialrec.training.allocator import retain_freed_memory
from socialrec.training.trainer import Trainer
from socialrec.workflow.training_data import read_training_data

TARGET_SPEEDUP = 2
GPU_BATCH_SIZES = None, 2048
"""The default, and that of the LightGCN paper."""


def measure_epoch(model: LightGCN, repeat_count: int) -> Measurement:
    trainer, epochs = Trainer(model.create_objective(), model.train_config), itertools.count(1)
    return Measurement(measure_call(lambda: trainer.run_epoch(next(epochs)), repeat_count).seconds)


def measure_reference_epoch(model: LightGCN, repeat_count: int, is_sparse: bool) -> Measurement:
    """Follow PyG's example, with its edge list or with a sparse matrix."""
    config, train, device = model.config, model.train_config, model.device
    user_count, item_count, row_count, _ = model.dataset.sizes
    rows, node_count = model.dataset.interactions, user_count + item_count
    user, item = model.to_tensor(rows.user), model.to_tensor(rows.item) + user_count
    graph = torch.stack([torch.cat([user, item]), torch.cat([item, user])])
    graph = to_torch_csr_tensor(graph, size=node_count) if is_sparse else graph
    reference = ReferenceLightGCN(node_count, config.d, config.layers).to(device)
    optimizer = torch.optim.Adam(reference.parameters(), train.lr, fused=True)

    def run_epoch() -> float:
        total = torch.zeros((), device=device)
        for batch in torch.randperm(row_count, device=device).split(train.batch_size):
            negative = torch.randint(user_count, node_count, batch.shape, device=device)
            pairs = torch.stack([user[batch].repeat(2), torch.cat([item[batch], negative])])
            scores = reference(graph, pairs).chunk(2)
            loss = reference.recommendation_loss(*scores, node_id=pairs.unique())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        return total.item()

    return Measurement(measure_call(run_epoch, repeat_count).seconds)


def compare_epochs(directory: Path) -> Iterator[Comparison]:
    dataset, has_gpu = read_training_data(directory).dataset, torch.cuda.is_available()
    repeat_count = 3 if has_gpu else 1
    for batch_size in GPU_BATCH_SIZES if has_gpu else [None]:
        spec = ModelSpec.resolve({"name": "lightgcn", "negatives": 1}, {"batch_size": batch_size})
        model = spec.create_model(dataset)
        assert isinstance(model, LightGCN)
        epoch = measure_epoch(model, repeat_count)
        workload = f"`lightgcn` epoch, {directory.name}, batch {model.train_config.batch_size}"
        for name, is_sparse in {"PyG, edge list": False, "PyG, sparse matrix": True}.items():
            reference = measure_reference_epoch(model, repeat_count, is_sparse)
            yield Comparison(workload, name, epoch, reference, TARGET_SPEEDUP if has_gpu else None)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse")
    print(TABLE_HEADER)
    with retain_freed_memory():
        for argument in sys.argv[1:]:
            for comparison in compare_epochs(Path(argument)):
                print(comparison, flush=True)
