"""Hubs, and jobs too large for memory."""

import sys

import polars as pl
import pytest
import torch

import socialrec
from socialrec import SocialrecError
from socialrec.core import memory
from socialrec.core.config import DatasetSizes
from socialrec.core.console import configure_console
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.models.spec import ModelSpec
from socialrec.workflow.params import Params
from socialrec.workflow.stages import STAGES
from tests.processes import run_python
from tests.specs import create_spec
from tests.workflow.prepared import run_data_stages

RATINGS, LINKS = generate_demo_data(DemoConfig(users=150, items=100, ratings=2500, links=500))
LARGE = DatasetSizes(10**6, 10**6, interaction_count=24 * 10**6, link_count=8 * 10**6)


def test_the_graphs_stage_logs_sampled_hubs_and_keeps_their_links(tmp_path, caplog):
    directories = run_data_stages({"demo.ratings": 9000, "demo.users": 200}, tmp_path)
    assert not caplog.records

    def read_graphs():
        names = ("follows", "co_followed", "similar")
        return [pl.read_parquet(directories.artifacts / f"graphs/{name}.parquet") for name in names]

    exact = read_graphs()
    STAGES["graphs"](Params({"graphs.hub": 60}), directories)
    users = pl.read_parquet(directories.artifacts / "split" / "train.parquet")["user"]
    assert f"more than 60 ratings: {(users.unique_counts() > 60).sum()}." in caplog.text
    assert "more than 60 follows" in caplog.text
    assert [a.equals(b) for a, b in zip(exact, read_graphs(), strict=True)] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "model", "train_settings", "advice"),
    [
        ("pmf", {"d": 1024}, {}, "model.d"),
        ("ghscf", {}, {"batch_size": 10**6}, "train.batch_size"),
        ("sr-bs-plus", {}, {"workers": 8}, "train.workers"),
    ],
)
def test_the_memory_error_names_the_estimate_and_the_setting(
    name, model, train_settings, advice, monkeypatch
):
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "20")
    memory.check_memory("this", create_spec(name).estimate_memory(LARGE))
    spec = create_spec(name, train_settings, **model)
    with pytest.raises(
        SocialrecError, match=rf"about [\d.,]+ GB.* 20.0 GB.*first: lower {advice} "
    ):
        memory.check_memory("this", spec.estimate_memory(LARGE, spec.train.workers))


def test_fit_is_refused_before_a_model_is_built(monkeypatch):
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "0.1")
    monkeypatch.setattr(ModelSpec, "create_model", lambda *_: pytest.fail("built"))
    with pytest.raises(SocialrecError, match="training sr-bs-plus needs about"):
        socialrec.fit(RATINGS, LINKS)


def test_too_much_generated_data_is_refused(monkeypatch):
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "64")
    with pytest.raises(SocialrecError, match=r"first: lower demo\.ratings"):
        generate_demo_data(DemoConfig(users=10**6, items=10**6, ratings=2 * 10**9))


@pytest.mark.parametrize("text", ["lots", "nan", "0", "-1"])
def test_an_invalid_override_is_refused(text, monkeypatch):
    monkeypatch.setenv(memory.LIMIT_VARIABLE, text)
    with pytest.raises(SocialrecError, match="must be a number above 0"):
        memory.find_memory_limit()


@pytest.mark.parametrize(
    ("membership", "mount_root", "file_system", "file_name", "unlimited"),
    [
        ("0::/job/step", "/", "cgroup2 cgroup2 rw", "memory.max", "max"),
        ("4:memory:/job/step", "/", "cgroup cgroup rw,memory", "memory.limit_in_bytes", 2**63),
        (
            "4:cpu,memory:/docker/1/job/step",
            "/docker/1",
            "cgroup none rw,cpu,memory",
            "memory.limit_in_bytes",
            2**63,
        ),
    ],
)
@pytest.mark.parametrize("limited_cgroup", [".", "job", "job/step", "other"])
def test_the_limit_of_any_enclosing_cgroup_counts(
    membership, mount_root, file_system, file_name, unlimited, limited_cgroup, tmp_path, monkeypatch
):
    for cgroup in (".", "job", "job/step", "other"):
        (tmp_path / cgroup).mkdir(exist_ok=True)
        (tmp_path / cgroup / file_name).write_text(
            f"{2**20 if cgroup == limited_cgroup else unlimited}\n"
        )
    (tmp_path / "cgroup").write_text(f"9:pids:/other\n{membership}\n")
    (tmp_path / "mountinfo").write_text(
        f"40 36 0:36 {mount_root} {tmp_path} rw shared:1 - {file_system}\n"
    )
    monkeypatch.delenv(memory.LIMIT_VARIABLE, raising=False)
    monkeypatch.setattr(memory, "PROCESS_DIRECTORY", tmp_path)
    limit = memory.find_memory_limit()
    expected = 2**20, f"cgroup {tmp_path / limited_cgroup / file_name}"
    assert (limit == expected) == (limited_cgroup != "other")
    assert (limit.byte_count > 2**20) == (limited_cgroup == "other")


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce RLIMIT_AS")
@pytest.mark.parametrize(
    ("headroom", "statement", "expected"),
    [
        (2**30, "check_memory('the job', {'shrink': 2**31})", "the job needs about 2.0 GB"),
        (2**30, "bytes(2**31)", "out of memory"),
        (2**27, "check_memory('the job', {'shrink': 1})", "their threads need"),
    ],
)
def test_ulimit_gives_one_line_that_names_it(headroom, statement, expected):
    source = f"""
        import polars, psutil, resource
        from socialrec.core.memory import check_memory
        from socialrec.core.console import configure_console

        print(limit := psutil.Process().memory_info().vms + {headroom})
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        with configure_console():
            {statement}
    """
    output, errors = run_python(source, expected_code=1, SOCIALREC_MEMORY_GB=None)
    (line,) = errors.splitlines()
    assert f"ulimit -v {int(output) // 1024}" in line
    assert expected in line


def test_a_failed_torch_allocation_gives_one_line_and_a_bug_keeps_its_traceback():
    with (
        pytest.raises(SystemExit, match=r"^socialrec: error: out of memory; .* GB.*$"),
        configure_console(),
    ):
        torch.empty(2**58)
    with (
        pytest.raises(SystemExit, match=r"^socialrec: error: out of GPU memory.*$"),
        configure_console(),
    ):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.\nDetails")
    with pytest.raises(RuntimeError), configure_console():
        torch.ones(2) @ torch.ones(3)
