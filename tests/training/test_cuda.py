"""Training on a GPU: graph replay, transfers to the host, and a host without Triton."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.networks import list_networks
from socialrec.core.protocols import FitContext
from socialrec.nn import devices
from socialrec.nn.attention import backends
from socialrec.testing.contract import DATASET, MAX_RMSE, VALIDATION
from socialrec.training import loop
from socialrec.training.trainer import CUDA_GRAPHS_VARIABLE, Trainer
from tests.specs import create_fast_spec

pytestmark = pytest.mark.cuda


def create_model(name, device="cuda", **train):
    return create_fast_spec(name, device=device, **train).create_model(DATASET.replace())


@pytest.mark.parametrize("name", list_networks())
def test_replayed_steps_equal_eager_steps_and_the_cpus(name, monkeypatch):
    losses = {}
    for mode in ("replayed", "eager", "cpu"):
        # On embeddings near zero, GraphRec's batch norm amplifies rounding differences.
        spec = create_fast_spec(
            name, {"init_scale": 0.3}, device="cpu" if mode == "cpu" else "cuda"
        )
        model = spec.create_model(DATASET.replace())
        monkeypatch.setenv(CUDA_GRAPHS_VARIABLE, str(int(mode == "replayed")))
        trainer = Trainer(model.create_objective(), model.train_config)
        losses[mode] = torch.stack(list(trainer.iterate_steps(1))).cpu()
        if mode == "replayed":
            assert all(trainer.graphed_step.captures.values())
    torch.testing.assert_close(losses["replayed"], losses["eager"], rtol=0.02, atol=0)
    torch.testing.assert_close(losses["replayed"], losses["cpu"], rtol=0.1, atol=0)


@pytest.mark.parametrize("name", ["ghscf", "dscf"])
def test_every_lstm_weight_learns(name):
    model = create_model(name)
    before = {key: w.detach().clone() for key, w in model.named_parameters() if ".lstm." in key}
    model.fit(FitContext(selected_hyperparameters={"neumf_epochs": 1}))
    assert len(before) == 8
    assert not any(torch.equal(model.get_parameter(key), w) for key, w in before.items())


class HostCopyRecorder(TorchDispatchMode):
    element_count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        from_gpu = any(isinstance(arg, torch.Tensor) and arg.is_cuda for arg in args)
        if from_gpu and isinstance(result, torch.Tensor) and result.is_cpu:
            self.element_count += result.numel()
        return result


@pytest.mark.parametrize("name", list_networks())
@pytest.mark.parametrize("has_triton", [True, False])
def test_only_the_query_and_its_answer_are_copied_to_the_host(name, has_triton, monkeypatch):
    for module in (devices, backends):
        monkeypatch.setattr(module, "is_triton_available", lambda: has_triton)
    model = create_model(name)
    trainer = Trainer(model.create_objective(), model.train_config)
    with HostCopyRecorder() as recorder:
        assert next(trainer.iterate_steps(1)).is_cuda
        assert recorder.element_count == 0
        model.predict_ratings(VALIDATION.user[:5], VALIDATION.item[:5])
    assert 5 <= recorder.element_count <= 15


@pytest.mark.parametrize("name", ["sr-bs", "ghscf", "consisrec"])
def test_trains_with_neither_triton_nor_torch_scatter(name, monkeypatch):
    monkeypatch.setattr(devices, "is_triton_available", lambda: False)
    model = create_model(name, attention="torch")
    model.fit(FitContext(VALIDATION))
    assert model.evaluate_rmse(VALIDATION) < MAX_RMSE


def test_resumes_from_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "GPU_CHECKPOINT_SECONDS", 0)

    def train_until(epochs, checkpoint_path=None):
        context = FitContext(VALIDATION, checkpoint_path=checkpoint_path)
        return create_model("sr-bs", epochs=epochs).fit(context).history

    first = train_until(2, tmp_path / "checkpoint")
    resumed = train_until(4, tmp_path / "checkpoint")
    assert resumed[:2] == first
    expected = train_until(4)[-1].validation_metric
    assert resumed[-1].validation_metric == pytest.approx(expected, abs=0.01)
