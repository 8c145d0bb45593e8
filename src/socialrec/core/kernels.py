"""The decorator of every numba kernel, and the thread pool that parallel kernels share."""

import ctypes
import functools
import multiprocessing
import os
import stat
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numba

from socialrec.core.output_paths import find_existing_ancestor

OMP_PAUSE_HARD = 2

_pool_lock = threading.RLock()
_threading_layer: str | None = None


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit` with `options`, caching the machine code on disk where that is safe.

    With `parallel=True` the result is a Python function, which other kernels cannot call.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(**options)(function)
        if not numba.config.DISABLE_JIT and _is_cache_private(Path(function.__code__.co_filename)):
            with suppress(RuntimeError):  # numba found no writable directory
                kernel.enable_caching()
        return _limit_threads(kernel) if options.get("parallel") else kernel

    return decorate


def compile_helper(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit` for a function that only kernels call, and that allocates no array.

    Without a Python entry point and reference counting, it compiles in half the time.
    """
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **options)


def run_in_parallel[T](
    function: Callable[..., T],
    count: int,
    chunk_size: int,
    *args: Any,
    max_thread_count: int = sys.maxsize,
) -> list[T]:
    """Return `function(start, stop, *args)` for each chunk of `range(count)`, computed on threads.

    `function` must release the GIL, as NumPy and `nogil=True` kernels do. Such a kernel compiles in
    a third of the time of one with `parallel=True`, but starting the threads takes 0.1 ms each.
    """
    if count <= chunk_size:
        return [function(0, count, *args)]

    def run_chunk(start: int) -> T:
        return function(start, min(start + chunk_size, count), *args)

    starts, thread_count = range(0, count, chunk_size), min(get_thread_count(), max_thread_count)
    if thread_count <= 1:
        return list(map(run_chunk, starts))
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(run_chunk, starts))


def get_thread_count() -> int:
    """Return how many threads a parallel kernel uses: the lower of numba's and torch's limits.

    Use it in place of `numba.get_num_threads`, whose first call overwrites torch's limit.
    """
    if _threading_layer is None:
        _start_thread_pool()
    if torch := sys.modules.get("torch"):
        return min(numba.get_num_threads(), torch.get_num_threads())
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        return min(numba.get_num_threads(), int(limit))
    return numba.get_num_threads()


def _limit_threads(kernel: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(kernel, updated=())
    def run_kernel(*args: Any, **kwargs: Any) -> Any:
        thread_count, previous_count = get_thread_count(), numba.get_num_threads()
        with _get_kernel_lock():
            if thread_count == previous_count:
                return kernel(*args, **kwargs)
            numba.set_num_threads(thread_count)  # for the calling thread only
            try:
                return kernel(*args, **kwargs)
            finally:
                numba.set_num_threads(previous_count)

    return run_kernel


def _get_kernel_lock() -> AbstractContextManager[Any]:
    """Return a lock for the workqueue layer, which aborts when two threads enter it."""
    return _pool_lock if _threading_layer == "workqueue" else nullcontext()


def _start_thread_pool() -> None:
    """Start numba's threading layer, and undo its side effects on torch and multiprocessing."""
    global _threading_layer
    with _pool_lock:
        torch = sys.modules.get("torch")
        torch_thread_count = torch.get_num_threads() if torch else None
        # numba fixes the start method, and under any but spawn creates a named semaphore.
        start_method = multiprocessing.get_start_method(allow_none=True)
        multiprocessing.set_start_method("spawn", force=True)
        try:
            numba.get_num_threads()
        finally:
            multiprocessing.set_start_method(start_method, force=True)
        if torch and torch.get_num_threads() != torch_thread_count:
            torch.set_num_threads(torch_thread_count)
        _threading_layer = numba.threading_layer()


def _is_cache_private(source_file: Path) -> bool:
    """Return False if numba would fall back to a directory where any user can write a pickle."""
    source_cache = find_existing_ancestor(source_file.absolute().with_name("__pycache__"))
    if numba.config.CACHE_DIR or (source_cache.is_dir() and os.access(source_cache, os.W_OK)):
        return True
    try:
        user_cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
        return not find_existing_ancestor(user_cache.absolute()).stat().st_mode & stat.S_IWOTH
    except (RuntimeError, OSError):  # no home directory
        return False


def _stop_openmp_threads() -> None:
    """Stop the forking thread's GNU OpenMP workers, which a child would wait for forever.

    The next parallel region starts new ones, in the parent and in the child.
    """
    libraries: list[str | None] = [None]  # torch loads its copy of OpenMP into the global namespace
    if omppool := sys.modules.get("numba.np.ufunc.omppool"):
        libraries.append(omppool.__file__)
    for library in libraries:
        runtime = ctypes.CDLL(library)
        is_gnu = not hasattr(runtime, "kmp_set_blocktime")  # LLVM's and Intel's handle fork
        if is_gnu and hasattr(runtime, "omp_pause_resource_all"):
            runtime.omp_pause_resource_all(OMP_PAUSE_HARD)


def _reset_after_fork() -> None:
    global _pool_lock
    _pool_lock = threading.RLock()
    if omppool := sys.modules.get("numba.np.ufunc.omppool"):
        # numba terminates a child of the process that last called this. 0 starts no thread.
        ctypes.CFUNCTYPE(None, ctypes.c_int)(omppool.launch_threads)(0)


if sys.platform != "win32":
    os.register_at_fork(before=_stop_openmp_threads, after_in_child=_reset_after_fork)
