"""Device selection, and the global torch state that the models run under."""

import importlib.util
import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from socialrec.core.errors import SocialrecError
from socialrec.core.sections import TrainConfig


def select_device(config: TrainConfig) -> torch.device:
    """`auto` takes a GPU whenever torch has one, unless `attention` is for the CPU alone."""
    name: str = config.device
    if name == "auto":
        name = "cuda" if config.attention != "numba" and torch.cuda.is_available() else "cpu"
    device = parse_device(name)
    if device.type == "cuda" and config.workers > (count := torch.cuda.device_count()):
        raise SocialrecError(f"train.workers is {config.workers}, but torch finds {count} GPUs")
    return device


def parse_device(name: str) -> torch.device:
    """Return the device `cpu`, `cuda` or `cuda:N`, or raise if torch does not have it."""
    device_type, separator, index = str(name).partition(":")
    if device_type not in ("cpu", "cuda") or (separator and not index.isdecimal()):
        raise SocialrecError(f"the device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if device_type == "cuda" and not torch.cuda.is_available():
        raise SocialrecError(f"the device is {name}, but torch finds no CUDA device")
    if device_type == "cuda" and index and int(index) >= (count := torch.cuda.device_count()):
        raise SocialrecError(f"the device is {name}, but torch finds {count} GPUs")
    return torch.device(name)


@cache
def is_triton_available() -> bool:
    """Whether Triton is installed, with the C compiler and headers that its launchers need."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    header = Path(sysconfig.get_path("include", "posix_prefix")) / "Python.h"
    return bool(importlib.util.find_spec("triton") and compiler and header.exists())


def uses_triton(device: torch.device) -> bool:
    return device.type == "cuda" and is_triton_available()


def launch_kernel(kernel: Any, program_count: int, *arguments: Any, **options: Any) -> None:
    """Run a Triton kernel on the device of its first argument, which must be a tensor."""
    with torch.cuda.device_of(arguments[0]):
        kernel[(program_count,)](*arguments, enable_fp_fusion=True, **options)


@contextmanager
def allow_tf32() -> Iterator[None]:
    """Let float32 matrix products on CUDA round their inputs to a 10-bit mantissa."""
    matmul = torch.backends.cuda.matmul
    previous, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = previous


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Suspend the caller's no_grad, inference mode, autocast, default dtype and default device."""
    autocast_types = [name for name in ("cpu", "cuda") if torch.is_autocast_enabled(name)]
    dtype, device = torch.get_default_dtype(), torch.get_default_device()
    is_default = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    if is_default and not autocast_types and dtype == torch.float32 and device.type == "cpu":
        yield  # entering the contexts would add a fifth to the time of a single prediction
        return
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))  # also enables gradients
        for device_type in autocast_types:
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if device.type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
        yield
