import pytest
import torch

from socialrec.core.errors import SocialrecError
from socialrec.core.sections import TrainConfig
from socialrec.nn.attention import backends, resolve_backend
from socialrec.nn.devices import select_device
from tests.specs import create_spec


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


@pytest.mark.parametrize(
    ("missing", "expected"),
    [((), "scatter"), (("scatter",), "triton"), (("scatter", "triton"), "torch")],
)
def test_auto_takes_a_gpu_with_the_first_installed_back_end(
    missing, expected, one_gpu, monkeypatch
):
    monkeypatch.setattr(backends, "is_backend_installed", lambda name, device: name not in missing)
    assert select_device(TrainConfig()).type == "cuda"
    saved = create_spec("sr-bs", {"attention": "triton"}).for_inference("cuda").train
    assert resolve_backend(saved.attention, "cuda") == expected


def test_numba_attention_keeps_auto_on_the_cpu(one_gpu):
    assert select_device(TrainConfig(attention="numba")).type == "cpu"


@pytest.mark.parametrize(
    ("device", "message"),
    [("gpu", "must be auto, cpu, cuda"), ("cuda:x", "not 'cuda:x'"), ("cuda:1", "finds 1 GPUs")],
)
def test_a_wrong_device_is_named(device, message, one_gpu):
    with pytest.raises(SocialrecError, match=message):
        create_spec("sr-bs").for_inference(device).select_device_type()
