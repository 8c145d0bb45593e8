import numpy as np
import pytest
import torch

from socialrec.core.sections import TrainConfig
from socialrec.nn.embedding import SparseEmbedding
from socialrec.training import optimizer
from socialrec.training.optimizer import SparseRMSprop, update_rows, update_rows_on_device
from tests.backends import TRITON_DEVICE, TRITON_MARKS


@pytest.mark.parametrize(
    ("update", "device", "use_triton"),
    [
        (update_rows, "cpu", False),
        (update_rows_on_device, "cpu", False),
        pytest.param(update_rows_on_device, TRITON_DEVICE, True, marks=TRITON_MARKS),
    ],
)
def test_used_rows_follow_torch_rmsprop_and_the_rest_stay(update, device, use_triton, monkeypatch):
    monkeypatch.setattr(optimizer, "uses_triton", lambda device: use_triton)
    generator = torch.Generator().manual_seed(0)
    initial = torch.randn(6, 5, generator=generator)
    weight, square = initial.to(device, copy=True), torch.zeros(6, 5, device=device)
    dense = initial.clone().requires_grad_()
    reference = torch.optim.RMSprop([dense], lr=0.01, weight_decay=0.1)
    ids = torch.tensor([4, 1, 4, 2, 4, 5])
    for _ in range(3):
        gradient = torch.randn(6, 5, generator=generator)
        gradient[5] = 0
        dense.grad = torch.zeros(6, 5).index_add(0, ids, gradient)
        reference.step()
        update(weight, square, ids.to(device), gradient.to(device), *np.float32([0.01, 0.1]))
    weight = weight.cpu()
    torch.testing.assert_close(weight[[1, 2, 4]], dense.detach()[[1, 2, 4]])
    assert torch.equal(weight[[0, 3, 5]], initial[[0, 3, 5]])


def test_layers_follow_adam_without_momentum_and_are_averaged():
    model = torch.nn.ModuleList([torch.nn.Linear(3, 1), SparseEmbedding(4, 3, 0)])
    reference_layer = torch.nn.Linear(3, 1)
    reference_layer.load_state_dict(model[0].state_dict())
    sparse_optimizer = SparseRMSprop(model, TrainConfig(lr=0.01, average=0.5))
    reference = torch.optim.Adam(reference_layer.parameters(), lr=0.01, betas=(0.0, 0.99))
    inputs, average = torch.arange(6.0).view(2, 3), reference_layer.weight.detach().clone()
    for step in (1, 2, 3):
        gradients = sparse_optimizer.compute_gradients(model[0](inputs).square().sum())
        sparse_optimizer.update_parameters(gradients, step)
        reference.zero_grad()
        reference_layer(inputs).square().sum().backward()
        reference.step()
        average = (average + reference_layer.weight.detach()) / 2
    with sparse_optimizer.use_averaged_weights():
        torch.testing.assert_close(model[0].weight, average)
    torch.testing.assert_close(model[0].weight, reference_layer.weight)
