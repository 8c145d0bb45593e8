"""Every (back end, device) pair. Those for CUDA are skipped where there is none."""

import pytest
import torch

from socialrec.nn.attention import is_backend_installed
from socialrec.nn.devices import is_triton_available


def require_backend(name, device):
    marks = [pytest.mark.cuda] if device == "cuda" else []
    if not is_backend_installed(name, device):
        marks.append(pytest.mark.skip(f"needs the {name} back end for {device}"))
    return pytest.param(name, device, marks=marks)


TRITON_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
"""Without a GPU, Triton's interpreter runs the kernels."""
TRITON_MARKS = [pytest.mark.skipif(not is_triton_available(), reason="needs Triton")]
if TRITON_DEVICE == "cuda":
    TRITON_MARKS.append(pytest.mark.cuda)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
BACKENDS = [
    require_backend("numba", "cpu"),
    *(require_backend(name, device) for name in ("scatter", "torch") for device in ("cpu", "cuda")),
    require_backend("triton", TRITON_DEVICE),
]


def create_fixed_shape_step(key):
    from socialrec.nn.fixed_shape_context import FixedShapeContext  # imports Triton

    return FixedShapeContext(torch.tensor(key, device=TRITON_DEVICE))
