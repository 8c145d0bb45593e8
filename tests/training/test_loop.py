import pytest
import torch

from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import FitContext
from socialrec.core.sections import TrainConfig
from socialrec.testing.contract import DATASET, VALIDATION
from socialrec.training.loop import run_training_loop
from socialrec.training.trainer import Objective, Trainer
from tests.specs import create_fast_spec, fit_spec


def fit_artifact(name="sr-bs", checkpoint_path=None, **settings):
    spec = create_fast_spec(name, **settings)
    return fit_spec(spec, DATASET, VALIDATION, checkpoint_path=checkpoint_path)


@pytest.fixture(scope="module")
def one_epoch_result():
    return fit_artifact(epochs=1).result


def test_stops_early_and_keeps_the_best_weights():
    artifact = fit_artifact(epochs=100, patience=2, lr=0.01)
    metrics = [epoch.validation_metric for epoch in artifact.result.history]
    best_epoch = artifact.result.best_epoch
    assert len(metrics) == best_epoch + 2
    assert artifact.fitted.model.evaluate_rmse(VALIDATION) == metrics[best_epoch - 1] < metrics[-1]


@pytest.mark.parametrize(("direction", "best_epoch"), [("maximize", 3), ("minimize", 1)])
def test_the_direction_selects_the_best_epoch(direction, best_epoch):
    layer, metrics, weights = torch.nn.Linear(1, 1), [0.0, 0.2, 0.5, 0.5, 0.4, 0.9], []

    def validate():
        weights.append(layer.weight.item())
        return metrics[len(weights) - 1]

    objective = Objective(layer, 4, lambda rows, step: layer.weight.sum())
    config = TrainConfig(epochs=6, patience=2)
    result = run_training_loop(objective, config, FitContext(), validate, direction)
    assert result.best_epoch == best_epoch
    assert [epoch.validation_metric for epoch in result.history] == metrics[: best_epoch + 2]
    assert layer.weight.item() == weights[best_epoch - 1] != weights[-1]


def test_divergence_is_an_error():
    with pytest.raises(SocialrecError, match=r"diverged in epoch 1.*train\.lr"):
        fit_artifact(lr=1e20)


@pytest.mark.parametrize("name", ["sr-bs", "sr-bs-plus"])
def test_resumes_to_the_same_weights(name, tmp_path, monkeypatch):
    expected = fit_artifact(name, epochs=4)
    run_epoch, epochs = Trainer.run_epoch, []

    def interrupt_third_epoch(self, epoch):
        if hasattr(self.objective.module, "perceptron"):  # the ranker has no checkpoint
            return run_epoch(self, epoch)
        epochs.append(epoch)
        if epochs == [1, 2, 3]:
            raise KeyboardInterrupt
        return run_epoch(self, epoch)

    monkeypatch.setattr(Trainer, "run_epoch", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        fit_artifact(name, tmp_path / "checkpoint", epochs=4)
    resumed = fit_artifact(name, tmp_path / "checkpoint", epochs=4)
    assert epochs[:5] == [1, 2, 3, 3, 4]
    assert resumed.result == expected.result
    states = (artifact.fitted.model.get_state() for artifact in (resumed, expected))
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_a_corrupt_checkpoint_is_ignored(tmp_path, one_epoch_result):
    (path := tmp_path / "checkpoint").write_bytes(b"truncat")
    assert fit_artifact(checkpoint_path=path, epochs=1).result == one_epoch_result


@pytest.mark.parametrize(
    "context",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
    ids=["no_grad", "inference_mode", "autocast", "default device"],
)
def test_the_callers_torch_context_changes_nothing(context, one_epoch_result):
    with context():
        result = fit_artifact(epochs=1).result
    assert result == one_epoch_result


def test_the_callers_default_dtype_changes_nothing_and_is_restored(one_epoch_result):
    torch.set_default_dtype(torch.float64)
    try:
        result = fit_artifact(epochs=1).result
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert result == one_epoch_result
