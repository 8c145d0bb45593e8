"""The Makefile's set-up: the Python check, the pins, and the torch-scatter build."""

import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pipeline import install_scatter as scatter
from pipeline.run_uv import translate_pip_config
from tests.clones import ROOT, run_command

PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.mark.parametrize(
    ("interpreter", "remedy"),
    [("old/python", f"PYTHON=python{PYTHON_VERSION}"), (".venv/bin/python", "rm -rf .venv")],
)
def test_make_stops_on_another_python_before_installing(tmp_path, interpreter, remedy):
    for name in ("Makefile", ".python-version", "pyproject.toml", "requirements"):
        (ROOT / name).copy_into(tmp_path)
    path = tmp_path / interpreter
    path.parent.mkdir(parents=True)
    path.write_text("#!/bin/sh\necho Python 3.11\n")
    path.chmod(0o755)
    output = run_command(
        tmp_path, "make", "repro", "PYTHON=old/python", succeeds=False, MAKEFLAGS=""
    )
    assert f"requires Python {PYTHON_VERSION}, but {interpreter} is Python 3.11" in output
    assert remedy in output
    assert "pip install" not in output


def read_requirements(name):
    lines = (ROOT / "requirements" / f"{name}.txt").read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def test_the_pins_satisfy_every_requirement_and_have_no_url():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["pipeline"]
    listed = [r for name in ("tools", "dev", "bench") for r in read_requirements(name)]
    groups = {
        "pins": [*map(Requirement, declared), *listed],
        "peer-pins": read_requirements("peers"),
    }
    for name, requirements in groups.items():
        pins = {pin.name: pin for pin in read_requirements(name)}
        assert not any(pin.url for pin in pins.values())
        for requirement in requirements:
            [pinned] = pins[canonicalize_name(requirement.name)].specifier
            assert pinned.version in requirement.specifier, requirement


def test_uv_gets_the_index_of_pip_with_its_precedence():
    listing = """:env:.index-url='file:///env?a=b'
global.extra-index-url='\\nfile:///one\\nfile:///two'
global.index-url='file:///global'
install.cert='/etc/ca.pem'
"""
    assert translate_pip_config(listing) == {
        "UV_INDEX_URL": "file:///env?a=b",
        "SSL_CERT_FILE": "/etc/ca.pem",
    }
    assert translate_pip_config("") == {}


class FakeHost:
    """Replaces pip, nvcc and the GPU. A wheel's content is the variant that it was built as."""

    def __init__(self):
        self.has_gpu, self.nvcc_version = False, "13.0"
        self.failing_variants, self.is_importable = set(), True
        self.builds, self.installed = [], None

    def run_python(self, arguments, log_path, **variables):
        log_path.open("a").close()
        match arguments:
            case ["-m", "pip", "wheel", *_, "--wheel-dir", directory, _]:
                variant = "cuda" if variables["FORCE_ONLY_CUDA"] == "1" else "cpu"
                self.builds.append(variant)
                Path(directory, "torch_scatter.whl").write_text(variant)
                return variant not in self.failing_variants
            case ["-m", "pip", "install", *_, wheel]:
                self.installed = Path(wheel).read_text()
            case ["-m", "pip", "uninstall", *_]:
                self.installed = None
        return self.is_importable


@pytest.fixture
def host(monkeypatch, tmp_path):
    host = FakeHost()
    monkeypatch.setattr(scatter, "CACHE_DIRECTORY", tmp_path / "wheels")
    monkeypatch.setattr(scatter, "INSTALLED_RECORD", tmp_path / "record")
    monkeypatch.setattr(scatter, "find_spec", lambda name: host.installed)
    monkeypatch.setattr(scatter, "run_python", host.run_python)
    monkeypatch.setattr(scatter, "read_nvcc_version", lambda: host.nvcc_version)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: host.has_gpu)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    return host


def run_installer(cpu_fallback=False, required=False):
    scatter.install_scatter(cpu_fallback=cpu_fallback, required=required)


def test_the_pipeline_builds_nothing_without_a_gpu(host):
    run_installer()
    assert host.builds == []


def test_a_missing_package_is_installed_from_the_cached_wheel(host):
    run_installer(cpu_fallback=True)
    host.installed = None
    run_installer(cpu_fallback=True)
    assert (host.builds, host.installed) == (["cpu"], "cpu")


def test_a_gpu_gets_its_own_build_and_the_tests_keep_it(host):
    run_installer(cpu_fallback=True)
    host.has_gpu = True
    run_installer()
    run_installer(cpu_fallback=True)
    assert (host.builds, host.installed) == (["cpu", "cuda"], "cuda")


def test_another_torch_removes_the_build_and_gets_a_new_one(host, monkeypatch):
    run_installer(cpu_fallback=True)
    monkeypatch.setattr(torch, "__version__", "99.0")
    run_installer()
    assert host.installed is None
    run_installer(cpu_fallback=True)
    assert host.builds == ["cpu", "cpu"]


def test_another_major_version_of_nvcc_is_reported_without_a_build(host, capsys):
    host.has_gpu, host.nvcc_version = True, "12.8"
    run_installer()
    assert "nvcc is CUDA 12.8, but torch needs CUDA 13.2. Triton runs" in capsys.readouterr().out
    assert host.builds == []


@pytest.mark.parametrize("failure", [{"failing_variants": {"cuda"}}, {"is_importable": False}])
def test_a_failed_build_is_reported_each_time_and_retried_on_request(host, capsys, failure):
    vars(host).update(failure, has_gpu=True)
    run_installer()
    run_installer()
    assert capsys.readouterr().out.count("failed.log, and delete it to retry. Triton runs") == 2
    assert (host.builds, host.installed) == (["cuda"], None)
    host.failing_variants, host.is_importable = set(), True
    next(scatter.CACHE_DIRECTORY.rglob("failed.log")).unlink()
    run_installer()
    assert host.installed == "cuda"


def test_a_failed_cpu_build_stops_only_ci(host, capsys):
    host.failing_variants = {"cpu"}
    run_installer(cpu_fallback=True)
    assert "its tests cannot run" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="its tests cannot run"):
        run_installer(cpu_fallback=True, required=True)
    assert host.builds == ["cpu", "cpu"]


def test_the_version_is_read_from_the_nvcc_that_torch_would_call(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.utils.cpp_extension.CUDA_HOME", str(tmp_path))
    with pytest.raises(scatter.BuildError, match="not found"):
        scatter.read_nvcc_version()
    nvcc = tmp_path / "bin" / "nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 12.8, V12.8.93'\n")
    nvcc.chmod(0o755)
    assert scatter.read_nvcc_version() == "12.8"
