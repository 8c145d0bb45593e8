"""Worker processes: starting them on this machine, and joining those that torchrun started.

Local workers rendezvous through a file, because torchrun's TCP store listens on every interface.
They run this module, because `multiprocessing` would import the user's script again.
"""

import logging
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from socialrec.core.cleanup import register_cleanup
from socialrec.core.console import configure_console
from socialrec.core.errors import SocialrecError
from socialrec.core.files import create_temporary_directory, write_file_atomically

log = logging.getLogger(__name__)

STORE_VARIABLE, PARENT_VARIABLE = "SOCIALREC_STORE_FILE", "SOCIALREC_PARENT_PID"
THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"
INTERFACE_VARIABLES = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
LOOPBACK_INTERFACE_INDEX = 1
POLL_INTERVAL_SECONDS = 0.05
EXIT_TIMEOUT_SECONDS = 3


def get_local_worker_count() -> int:
    """Return how many workers this machine runs if this process is one of them, and otherwise 0."""
    is_worker = "TORCHELASTIC_RUN_ID" in os.environ or STORE_VARIABLE in os.environ
    return int(os.environ["LOCAL_WORLD_SIZE"]) if is_worker else 0


def is_main_process() -> bool:
    return not get_local_worker_count() or int(os.environ["RANK"]) == 0


@contextmanager
def join_process_group(device_type: str) -> Iterator[tuple[int, int]]:
    """Yield this process's rank and the world size: (0, 1) if it is not a worker."""
    if not get_local_worker_count():
        yield 0, 1
        return
    import torch
    from torch import distributed

    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = None  # torchrun provides a TCP store
    if STORE_VARIABLE in os.environ:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        store = distributed.FileStore(os.environ[STORE_VARIABLE], world_size)
    if device_type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "cpu:gloo,cuda:nccl" if device_type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    if rank:
        logging.getLogger("socialrec").setLevel(logging.WARNING)
    yield rank, world_size
    # After an exception the group stays open, so that this worker reports the cause before the
    # others fail on a closed connection.
    distributed.destroy_process_group()


def call_in_workers[T](worker_count: int, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in each of `worker_count` new processes, and return the result of rank 0.

    An exception in any worker is raised here. All values are pickled into a private directory.
    """
    with create_temporary_directory() as directory:
        _write_pickle(directory / "call", (function, arguments))
        is_quiet = not log.isEnabledFor(logging.INFO)
        if run_workers(worker_count, "-m", __name__, str(directory), str(is_quiet)):
            return _read_pickle(directory / "result")
        errors = [_read_pickle(path) for path in sorted(directory.glob("error-*"))]
    for error in errors:
        if not _is_connection_error(error):
            raise error
    raise SocialrecError(
        "a training worker died; run the same command again to resume from its checkpoint"
    ) from next(iter(errors), None)


def run_workers(worker_count: int, *arguments: str, thread_count: int | None = None) -> bool:
    """Run Python with `arguments` in each worker, and return whether all succeeded.

    Each worker should call `join_process_group`. All are stopped when one fails or this process
    ends. They listen only on loopback.

    Args:
        thread_count: For each worker. By default they divide this process's threads.
    """
    import torch

    thread_count = thread_count or max(torch.get_num_threads() // worker_count, 1)
    with create_temporary_directory() as directory:
        environment = {
            STORE_VARIABLE: str(directory / "store"),
            PARENT_VARIABLE: str(os.getpid()),
            "PYTHONPATH": os.pathsep.join(map(str, [*sys.path, Path.cwd()])),
            **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(worker_count)),
            **dict.fromkeys(THREAD_VARIABLES, str(thread_count)),
            **dict.fromkeys(INTERFACE_VARIABLES, socket.if_indextoname(LOOPBACK_INTERFACE_INDEX)),
        }
        environments = {
            rank: environment | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
            for rank in range(worker_count)
        }
        return _run_launcher(("-P", *arguments), environments, directory)


def _run_launcher(
    arguments: tuple[str, ...], environments: dict[int, dict[str, str]], log_directory: Path
) -> bool:
    """Run torch's launcher in a thread. In the main thread it would replace the signal handlers."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, api, start_processes

    outcomes: list[bool | Exception] = []
    is_cancelled = threading.Event()

    def run_processes() -> None:
        try:
            all_arguments = dict.fromkeys(environments, arguments)
            logs = DefaultLogsSpecs(str(log_directory))
            context = start_processes("train", sys.executable, all_arguments, environments, logs)
            while not (result := context.wait(0)):
                if is_cancelled.wait(POLL_INTERVAL_SECONDS):
                    context.close(timeout=EXIT_TIMEOUT_SECONDS)
                    return
            outcomes.append(not result.is_failed())
        except Exception as error:
            outcomes.append(error)

    def is_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread.ident

    def stop_processes() -> None:
        is_cancelled.set()
        if thread.is_alive():
            thread.join(3 * EXIT_TIMEOUT_SECONDS)
        api.logger.removeFilter(is_other_thread)

    thread = threading.Thread(target=run_processes)
    with register_cleanup(stop_processes):
        api.logger.addFilter(is_other_thread)  # it logs each exit, which the caller reports
        thread.start()
        while thread.is_alive():
            time.sleep(POLL_INTERVAL_SECONDS)
    if isinstance(outcome := outcomes[0], Exception):
        raise outcome
    return outcome


def _exit_with_parent() -> None:
    """Terminate this worker once its parent has died, which after SIGKILL cannot stop it."""
    while os.getppid() == int(os.environ[PARENT_VARIABLE]):
        time.sleep(POLL_INTERVAL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


def _is_connection_error(error: Exception) -> bool:
    """Return whether `error` may only follow from another worker's exit. Gloo's has no own type."""
    from torch.distributed import DistError

    is_gloo_error = type(error) is RuntimeError and "gloo" in str(error).lower()
    return is_gloo_error or isinstance(error, DistError)


def _serve_call(directory: Path) -> None:
    """Run one worker's part of `call_in_workers`."""
    try:
        function, arguments = _read_pickle(directory / "call")
        result = function(*arguments)
        if is_main_process():
            _write_pickle(directory / "result", result)
    except Exception as error:
        _write_pickle(directory / f"error-{os.environ['RANK']}", _make_picklable(error))
        sys.stdout.flush()
        os._exit(1)  # an orderly exit could wait for the open process group


def _make_picklable(error: Exception) -> Exception:
    """Return a copy of `error` with its traceback as a note, or else a RuntimeError."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    if not isinstance(error, SocialrecError):
        copy.add_note(f"In worker {os.environ['RANK']}:\n{traceback.format_exc()}")
    return copy


def _write_pickle(path: Path, value: object) -> None:
    with write_file_atomically(path) as staged, staged.open("wb") as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)


def _read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


if __name__ == "__main__":
    with configure_console(quiet=sys.argv[2] == "True"):
        _serve_call(Path(sys.argv[1]))
