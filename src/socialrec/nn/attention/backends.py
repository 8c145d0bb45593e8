"""What the operation computes, and which back end computes it."""

import importlib
import importlib.util
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from socialrec.core.errors import SocialrecError
from socialrec.nn.devices import is_triton_available
from socialrec.nn.neighborhood import Neighborhood

PACKAGES = {"numba": "numba", "scatter": "torch_scatter", "triton": "triton", "torch": "torch"}
PREFERENCES = {"cpu": ("numba",), "cuda": ("scatter", "triton", "torch")}
"""`auto` takes the first that is installed."""
INSTALL_HINTS = {
    "scatter": "a {device} build of torch-scatter: "
    "pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps torch-scatter",
    "triton": "Triton, a C compiler and the Python headers",
}


class AttentionFunction(Protocol):
    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, weight: Tensor, neighborhood: Neighborhood
    ) -> Tensor:
        """For each center c, the mean of its neighbors' values, weighted by attention.

            out[c] = sum_s softmax_s(weight . LeakyReLU(query[c] + key[s])) value[s]

        where s runs over the sources of c. A center without any gets zeros. Rows have one width.
        """


def is_backend_installed(name: str, device: str) -> bool:
    if name == "triton":
        return is_triton_available()
    package = importlib.util.find_spec(PACKAGES[name])
    if package and package.origin and (name, device) == ("scatter", "cuda"):
        # Built without the CUDA toolkit, torch-scatter has only its CPU half.
        return any(Path(package.origin).parent.glob("_segment_csr_cuda*"))
    return package is not None


def load_backend(name: str, device: torch.device) -> AttentionFunction:
    name = resolve_backend(name, device.type)
    if not is_backend_installed(name, device.type):
        hint = INSTALL_HINTS[name].format(device=device.type.upper())
        raise SocialrecError(f"train.attention={name} needs {hint}; or use train.attention=auto")
    module = importlib.import_module(f"socialrec.nn.attention.{name}_backend")
    if device.type not in module.DEVICES:
        raise SocialrecError(f"train.attention={name} does not run on {device.type}")
    return module.attend


def resolve_backend(name: str, device: str) -> str:
    if name != "auto":
        return name
    return next(
        candidate for candidate in PREFERENCES[device] if is_backend_installed(candidate, device)
    )
