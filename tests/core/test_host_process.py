"""What socialrec does to the process that uses it: fork, threads, signals and the allocator."""

import json
import platform
import shutil
import signal
import sys

import pytest

from tests.processes import PACKAGE, ROOT, run_python

MODEL = ROOT / "tests" / "saved" / "format-1" / "sr-bs-plus-continuous"
RATINGS = ROOT / "examples" / "ratings.csv"
TWO_THREADS = {"OMP_NUM_THREADS": 2, "NUMBA_NUM_THREADS": 2, "POLARS_MAX_THREADS": 2}
THREAD_COUNT_KERNEL = """
import numba
import numpy as np
from socialrec.core.kernels import compile_kernel

@compile_kernel(parallel=True)
def get_thread_ids():
    ids = np.empty(8, np.int64)
    for index in numba.prange(8):
        ids[index] = numba.get_thread_id()
    return ids
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_forked_workers_and_threads_give_the_answers_of_one_thread(layer):
    source = """
        import multiprocessing, sys, polars, torch, socialrec
        from concurrent.futures import ThreadPoolExecutor

        model = socialrec.load(sys.argv[1])
        model.with_users(trust=polars.DataFrame({"truster": ["zoe"], "trustee": ["u1"]}))
        model.recommend("u1")
        torch.ones(10**6).exp()  # starts OpenMP's threads

        def query_model(user):
            assert torch.ones(10**6).sum() == 10**6
            return round(model.predict(user, "i3"), 4), model.recommend(user, 3)["item"].to_list()

        users = [f"u{index}" for index in range(1, 25)]
        multiprocessing.set_start_method("fork")
        with multiprocessing.Pool(2) as pool:
            forked = pool.map_async(query_model, users).get(200)
        with ThreadPoolExecutor(4) as pool:
            threaded = list(pool.map(query_model, users))
        assert forked == threaded == list(map(query_model, users))
    """
    run_python(source, MODEL, NUMBA_THREADING_LAYER=layer, OMP_WAIT_POLICY="passive", **TWO_THREADS)


def test_a_parallel_kernel_obeys_every_thread_limit(tmp_path):
    (tmp_path / "kernel.py").write_text(THREAD_COUNT_KERNEL)
    source = """
        import multiprocessing, os, sys, numba, torch
        sys.path.insert(0, sys.argv[1])
        from kernel import get_thread_ids

        def count_threads():
            return len(set(get_thread_ids()))

        assert (count_threads(), torch.get_num_threads(), numba.get_num_threads()) == (1, 1, 4)
        assert multiprocessing.get_start_method(allow_none=True) is None
        torch.set_num_threads(3)
        assert count_threads() == 3
        numba.set_num_threads(2)
        assert (count_threads(), torch.get_num_threads()) == (2, 3)
        del sys.modules["torch"]
        assert count_threads() == 1
    """
    run_python(source, tmp_path, OMP_NUM_THREADS=1, MKL_NUM_THREADS=None, NUMBA_NUM_THREADS=4)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tests glibc's allocator")
def test_training_reuses_memory_and_restores_the_allocator():
    source = """
        import ctypes, json, resource, signal, sys, psutil, torch, socialrec
        from socialrec.training.allocator import retain_freed_memory

        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

        def count_page_faults(byte_count):
            for _ in range(3):
                before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
                blocks = [ctypes.memset(libc.malloc(byte_count), 1, byte_count) for _ in range(2)]
                for address in blocks:
                    libc.free(address)
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

        fit = socialrec.fit
        torch.set_num_threads(1)
        fit(sys.argv[1], settings={"model.name": "bias"})
        assert torch.get_num_threads() == 1
        virtual_size = psutil.Process().memory_info().vms
        with retain_freed_memory():
            large_inside = count_page_faults(2**27)
        print(json.dumps({
            "large_inside": large_inside,
            "large_after": count_page_faults(2**27),
            "medium_after": count_page_faults(2**23),
            "growth": psutil.Process().memory_info().vms - virtual_size,
        }))
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    """
    measured = json.loads(run_python(source, RATINGS, **TWO_THREADS)[0])
    assert measured["large_inside"] < 20
    assert measured["large_after"] > 100  # large blocks go back to the kernel again
    assert measured["medium_after"] < 20  # the dynamic mmap threshold still works
    assert measured["growth"] < 2**26


def test_sigterm_during_a_save_keeps_the_previous_model(tmp_path):
    model_directory = shutil.copytree(MODEL.with_name("bias"), tmp_path / "model")
    source = """
        import signal, sys, socialrec
        from pyarrow import parquet

        model = socialrec.load(sys.argv[1])
        parquet.write_table = lambda *_: signal.raise_signal(signal.SIGTERM)
        model.save(sys.argv[1])
    """
    expected = {path: path.read_bytes() for path in model_directory.iterdir()}
    run_python(source, model_directory, expected_code=-signal.SIGTERM, TMPDIR=tmp_path)
    assert list(tmp_path.iterdir()) == [model_directory]
    assert {path: path.read_bytes() for path in model_directory.iterdir()} == expected


@pytest.mark.parametrize("home", ["absent", "world-writable", "private"])
def test_a_read_only_install_runs_and_caches_only_in_a_private_home(home, tmp_path):
    site, home_directory = tmp_path / "site", tmp_path / "home"
    shutil.copytree(PACKAGE, site / "socialrec", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(site.rglob("__init__.py")):
        package.with_name("__pycache__").touch()  # unlike a mode, a file also stops root
    if home == "absent":
        home_directory.touch()
    else:
        home_directory.mkdir()
        home_directory.chmod(0o1777 if home == "world-writable" else 0o700)
    source = """
        from socialrec.nn.sampling import numba_backend

        assert "site" in numba_backend.__file__
        assert numba_backend.hash_splitmix64(0, 1) == 0xE220A8397B1DCDAF - 2**64  # its first value
    """
    run_python(
        source, PYTHONPATH=site, HOME=home_directory, XDG_CACHE_HOME=None, NUMBA_CACHE_DIR=None
    )
    assert any(tmp_path.rglob("*.nbi")) == (home == "private")


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
@pytest.mark.parametrize(("policy", "expected"), [(None, "1000"), ("active", "None")])
def test_a_command_shortens_openmp_spinning_unless_the_user_chose(policy, expected):
    source = """
        import os
        from socialrec.core.console import configure_console

        with configure_console():
            print(os.environ.get("GOMP_SPINCOUNT"))
        assert "GOMP_SPINCOUNT" not in os.environ
    """
    assert run_python(source, OMP_WAIT_POLICY=policy, GOMP_SPINCOUNT=None)[0].strip() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_forked_child_detects_a_lost_polars_pool():
    source = """
        import os, polars as pl
        from socialrec.core.polars_pool import check_pool_usable

        def run_query():
            check_pool_usable("the query")
            pl.DataFrame({"a": [1]}).join(pl.DataFrame({"a": [1]}), "a")

        for _ in range(2):
            if os.fork() == 0:
                run_query()
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
            run_query()
    """
    output, errors = run_python(source)
    assert output.split() == ["0", "1"]
    assert "use the spawn or forkserver start method" in errors


def test_a_progress_bar_leaves_the_start_method_unset():
    run_python("""
        import multiprocessing
        from socialrec.core.progress import ProgressBar

        assert list(ProgressBar(range(3))) == [0, 1, 2]
        assert multiprocessing.get_start_method(allow_none=True) is None
    """)
