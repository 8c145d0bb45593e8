"""The state of polars' thread pool, which starts with the first query and does not survive fork."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from socialrec.core.errors import SocialrecError

WORKER_THREAD_NAME = re.compile(rb"polars-\d+\n")

_was_running_at_fork = False
_is_pool_lost = False


def is_pool_running() -> bool:
    """Return whether the pool has threads in this process. Always False without /proc."""
    if "polars" in sys.modules:
        with suppress(OSError):
            for thread in Path("/proc/self/task").iterdir():
                with suppress(OSError):  # the thread has exited
                    if WORKER_THREAD_NAME.fullmatch((thread / "comm").read_bytes()):
                        return True
    return False


def is_pool_lost() -> bool:
    """Return whether this process was forked from one whose pool was running."""
    return _is_pool_lost


def check_pool_usable(operation: str) -> None:
    """Raise where a query would wait forever for threads that only the parent process has."""
    if is_pool_lost():
        raise SocialrecError(
            f"{operation} needs polars, which cannot run in a process forked after a polars query; "
            "use the spawn or forkserver start method"
        )


def _record_pool_state() -> None:
    global _was_running_at_fork
    _was_running_at_fork = is_pool_running()


def _mark_pool_lost() -> None:
    global _is_pool_lost
    _is_pool_lost |= _was_running_at_fork


if sys.platform != "win32":
    os.register_at_fork(before=_record_pool_state, after_in_child=_mark_pool_lost)
