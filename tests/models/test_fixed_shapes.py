"""The GPU's step, with fixed shapes and Triton kernels, against the CPU's."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.networks import list_networks
from socialrec.models.registry import load_model_class
from socialrec.nn.embedding import create_all_ids
from socialrec.nn.graph import Graph
from socialrec.nn.relevant_items import RelevantItemSearch
from socialrec.nn.step_context import StepContext
from socialrec.testing.synthetic_data import make_random_ratings
from socialrec.training import optimizer, trainer
from tests.backends import TRITON_DEVICE, TRITON_MARKS, create_fixed_shape_step
from tests.models.oracles import build_model, compute_loss_and_gradients

pytestmark = TRITON_MARKS

SMALL_SETTINGS = {"d": 12, "rated": 3, "related": 2, "dropout": 0.5}


def build_small_model(name, device, link_density=0.2):
    dataset = make_random_ratings(3, 90, 200, density=0.1, link_density=link_density)
    fields = load_model_class(name).config_class.model_fields
    settings = {key: value for key, value in SMALL_SETTINGS.items() if key in fields}
    model = build_model(name, dataset, {"device": device}, **settings)
    if search := getattr(model, "relevant_items", None):
        generator = torch.Generator().manual_seed(0)
        search.vectors.copy_(torch.randn(search.vectors.shape, generator=generator))
    return model


@pytest.mark.parametrize("name", list_networks())
@pytest.mark.parametrize(("batch_size", "link_density"), [(4, 0.03), (110, 0.03), (4, 0)])
def test_loss_and_gradients_equal_the_cpus(name, batch_size, link_density):
    rows, cpu_model = torch.arange(batch_size) * 7, build_small_model(name, "cpu", link_density)
    expected = compute_loss_and_gradients(cpu_model, rows, StepContext(5))
    model = build_small_model(name, TRITON_DEVICE, link_density)
    for step in (create_fixed_shape_step(5), StepContext(5)):
        actual = compute_loss_and_gradients(model, rows.to(TRITON_DEVICE), step)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3, check_device=False)


@pytest.mark.parametrize("key", [0, -(2**63), 2**63 - 1])
def test_random_draws_are_the_same_bits(key):
    def draw_all(step, device, all_ids):
        graph, nodes = (
            Graph.from_edges(edges, 60, "follows").to(device),
            torch.arange(60).to(device),
        )
        return [
            step.sample_neighbors(graph, nodes, 5).to_padded(5),
            step.sample_neighbors(graph, all_ids, 5).to_padded(5),
            step.sample_integers(1000, nodes, salt=1),
            step.apply_dropout(torch.ones(60, 19, device=device), 0.3, nodes, salt=2**55),
        ]

    edges = make_random_ratings(0, user_count=60, link_density=0.3).links.to_edge_list()
    expected = draw_all(StepContext(key), "cpu", torch.arange(60))
    actual = draw_all(
        create_fixed_shape_step(key), TRITON_DEVICE, create_all_ids(60, TRITON_DEVICE)
    )
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, check_device=False)


def test_the_relevant_item_search_is_the_same_in_numba_torch_and_triton():
    from socialrec.nn import relevant_items, relevant_items_triton

    dataset = make_random_ratings(1, user_count=12, item_count=90, density=0.4)
    search = RelevantItemSearch(dataset)
    # Small integers give exact cosines with many ties, of which the first must win.
    search.vectors.copy_(torch.randint(-1, 2, search.vectors.shape, generator=torch.Generator()))
    user, target = torch.arange(12).repeat(4), torch.arange(48)
    with StepContext().mask_target_edges(search, torch.arange(0, len(dataset.interactions), 3)):
        item, level = search(user, target)
        search.to(TRITON_DEVICE)
        for module in (relevant_items, relevant_items_triton):
            queries = (tensor.to(TRITON_DEVICE) for tensor in (user, target))
            labels = module.find_most_similar(search.graph, search.vectors, *queries)
            assert torch.equal(labels.cpu(), item * search.graph.level_count + level)
        search.cpu()


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations.append(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", list_networks())
def test_no_shape_or_branch_depends_on_a_value(name):
    model, rows = build_small_model(name, TRITON_DEVICE), torch.arange(8, device=TRITON_DEVICE)
    with OperationRecorder() as recorder:
        compute_loss_and_gradients(model, rows, create_fixed_shape_step(5))
    assert "addmm" in recorder.operations or "mm" in recorder.operations
    assert not {"_local_scalar_dense", "nonzero", "_unique2"} & set(recorder.operations)


@pytest.mark.skipif(TRITON_DEVICE == "cuda", reason="tests/training/test_cuda.py covers a GPU")
@pytest.mark.parametrize("batch_size", [4, 110])
def test_the_trainer_reaches_the_cpus_weights_through_the_gpus_code(batch_size, monkeypatch):
    def take_steps():
        model = build_small_model("sr-bs", "cpu")
        config = model.train_config.replace(batch_size=batch_size)
        steps = trainer.Trainer(model.create_objective(), config).iterate_steps(1)
        return list(itertools.islice(steps, 2)), model.state_dict()

    expected = take_steps()
    monkeypatch.setenv(trainer.CUDA_GRAPHS_VARIABLE, "0")  # a capture needs a GPU
    for module in (trainer, optimizer):
        monkeypatch.setattr(module, "uses_triton", lambda device: True)
    monkeypatch.setattr(optimizer, "update_rows", optimizer.update_rows_on_device)
    torch.testing.assert_close(take_steps(), expected, atol=3e-4, rtol=1e-3)
