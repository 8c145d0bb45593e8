"""Install torch-scatter, which is published as source and compiles against the installed torch.

Each wheel is built once and cached outside the environment. A failed build is cached too.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from importlib.util import find_spec
from pathlib import Path

import platformdirs
import torch

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
[REQUIREMENT] = PYPROJECT["project"]["optional-dependencies"]["scatter"]
CACHE_DIRECTORY = platformdirs.user_cache_path("socialrec") / "wheels"
INSTALLED_RECORD = Path(sys.prefix, "torch-scatter-build")
"""Holds the cache directory of the build that this environment has."""


class BuildError(Exception):
    """torch-scatter cannot be built or loaded. The message gives the cause."""


def read_nvcc_version() -> str:
    """Return major.minor of the nvcc that torch's extension builder would call."""
    from torch.utils.cpp_extension import CUDA_HOME  # its import warns on a host without a GPU

    nvcc = CUDA_HOME and shutil.which("nvcc", path=Path(CUDA_HOME, "bin"))
    output = nvcc and subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    if not (match := re.search(r"release (\d+\.\d+)", output or "")):
        raise BuildError("nvcc, the CUDA compiler, was not found")
    return match[1]


def get_cuda_variant() -> str:
    """Return the cache key of the CUDA build: nvcc's version and the GPUs' architectures."""
    nvcc_version, torch_cuda_version = read_nvcc_version(), str(torch.version.cuda)
    if nvcc_version.split(".")[0] != torch_cuda_version.split(".")[0]:
        raise BuildError(f"nvcc is CUDA {nvcc_version}, but torch needs CUDA {torch_cuda_version}")
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    architectures = sorted({f"sm{major}{minor}" for major, minor in capabilities})
    return "-".join([f"cuda{nvcc_version}", *architectures])


def get_abi_directory() -> Path:
    """Return the cache directory of the builds that this Python and this torch can load."""
    key = REQUIREMENT.replace("==", "-"), sysconfig.get_config_var("SOABI"), torch.__version__
    return CACHE_DIRECTORY / "_".join(key)


def run_python(arguments: list[str], log_path: Path, **variables: str) -> bool:
    """Run this interpreter, append its output to `log_path`, and return whether it succeeded."""
    command, environment = [sys.executable, *arguments], os.environ | variables
    with log_path.open("a") as log:
        return subprocess.run(command, env=environment, stdout=log, stderr=log).returncode == 0


def build_wheel(directory: Path, log_path: Path) -> Path | None:
    """Build the wheel of the variant that `directory` is named after. Return None on failure."""
    print(f"Building torch-scatter once, in about 8 CPU minutes. Log: {log_path}", flush=True)
    # pip's own cache has one wheel for all variants and all versions of torch.
    options = ["--verbose", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    is_cpu = directory.name == "cpu"
    variables = {"FORCE_ONLY_CPU": str(int(is_cpu)), "FORCE_ONLY_CUDA": str(int(not is_cpu))}
    with tempfile.TemporaryDirectory(dir=directory) as output_directory:
        arguments = ["-m", "pip", "wheel", *options, "--wheel-dir", output_directory, REQUIREMENT]
        if not run_python(arguments, log_path, **variables):
            return None
        [wheel] = Path(output_directory).glob("*.whl")
        return wheel.replace(directory / wheel.name)


def uninstall_package() -> None:
    run_python(["-m", "pip", "uninstall", "--yes", "torch-scatter"], Path(os.devnull))
    INSTALLED_RECORD.unlink(missing_ok=True)


def get_installed_directory() -> Path | None:
    is_installed = INSTALLED_RECORD.exists() and find_spec("torch_scatter")
    return Path(INSTALLED_RECORD.read_text("utf-8")) if is_installed else None


def install_variant(variant: str, *, retry: bool) -> None:
    """Install the cached wheel, after building it if needed. `retry` ignores a cached failure."""
    directory = get_abi_directory() / variant
    if get_installed_directory() == directory:
        return
    log_path, failure_log_path = directory / "build.log", directory / "failed.log"
    if retry or not failure_log_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        failure_log_path.unlink(missing_ok=True)
        if wheel := next(directory.glob("*.whl"), None) or build_wheel(directory, log_path):
            install = ["-m", "pip", "install", "--force-reinstall", "--no-deps", str(wheel)]
            if all(
                run_python(step, log_path) for step in (install, ["-c", "import torch_scatter"])
            ):
                INSTALLED_RECORD.write_text(str(directory), "utf-8")
                return
            uninstall_package()
            wheel.unlink()
        log_path.replace(failure_log_path)
    raise BuildError(f"the build failed. Read {failure_log_path}, and delete it to retry")


def install_scatter(*, cpu_fallback: bool, required: bool) -> None:
    installed_directory = get_installed_directory()
    if installed_directory and installed_directory.parent != get_abi_directory():
        uninstall_package()
    if torch.cuda.is_available():
        try:
            return install_variant(get_cuda_variant(), retry=False)
        except (BuildError, OSError) as error:
            print(f"No torch-scatter for CUDA: {error}. Triton runs attention on the GPU.")
    if cpu_fallback:
        try:
            install_variant("cpu", retry=required)
        except (BuildError, OSError) as error:
            message = f"No torch-scatter for the CPU, so its tests cannot run: {error}."
            if required:
                sys.exit(message)
            print(message)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cpu-fallback", action="store_true", help="without a CUDA build, install the CPU build"
    )
    parser.add_argument(
        "--required", action="store_true", help="retry a failed CPU build, and fail if it fails"
    )
    install_scatter(**vars(parser.parse_args()))
