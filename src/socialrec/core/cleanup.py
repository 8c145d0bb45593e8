"""Private scratch directories that are deleted on exit, on an exception and on SIGTERM."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from glob import escape
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

TERMINATION_SIGNALS = [signal.SIGTERM] + ([] if sys.platform == "win32" else [signal.SIGHUP])
LOCK_FILE = ".lock"
SUFFIX_LENGTH = 8
WATCHDOG_SCRIPT = 'trap "" HUP INT TERM; read line; rm -rf -- "$0"'

_callbacks: list[tuple[int, Callable[[], object]]] = []
"""The main thread's pending callbacks, with the process id, since a forked child inherits them."""


@contextmanager
def register_cleanup(callback: Callable[[], object]) -> Iterator[None]:
    """Call the idempotent `callback` when the block ends, or before SIGTERM ends the process.

    A signal is handled only for the duration of the block, only in the main thread, and only if
    the program has left it at its default action.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            entry = os.getpid(), callback
            _callbacks.append(entry)
            stack.callback(_callbacks.remove, entry)
            for signal_number in TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) == signal.SIG_DFL:
                    stack.callback(_restore_default_action, signal_number)
                    signal.signal(signal_number, _handle_termination)
        stack.callback(callback)
        yield


@contextmanager
def create_scratch_directory(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new directory of mode 700 in `parent`, and delete it when the block ends.

    Directories with the same `prefix` that a killed process left in `parent` are deleted first.
    """
    _remove_stale_directories(parent, prefix)
    directory = parent / f"{prefix}{secrets.token_hex(SUFFIX_LENGTH // 2)}"
    with ExitStack() as stack:
        stack.enter_context(register_cleanup(partial(remove_tree, directory)))
        if sys.platform != "win32" and not _is_termination_handled():
            stack.enter_context(_start_watchdog(directory))
            stack.callback(remove_tree, directory)  # before the watchdog is stopped
        directory.mkdir(0o700, parents=True)
        # The file gets its final name once it is locked, so an unlocked LOCK_FILE means stale.
        pending_lock = directory / f"{LOCK_FILE}-pending"
        if _try_lock(stack.enter_context(pending_lock.open("wb"))):
            pending_lock.rename(directory / LOCK_FILE)
        yield directory


def remove_tree(directory: Path) -> None:
    """Delete `directory` if it exists, including write-protected subdirectories."""
    if directory.is_symlink():
        return
    for parent, _, _ in directory.walk():
        with suppress(OSError):
            parent.chmod(0o700)
    shutil.rmtree(directory, ignore_errors=True)


def _handle_termination(signal_number: int, _frame: object) -> None:
    """Run the callbacks here, since an exception could be ignored by `__del__` or by the caller."""
    for process_id, callback in _callbacks[::-1]:
        if process_id == os.getpid():
            with suppress(OSError):
                callback()
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
    os._exit(128 + signal_number)  # process 1 of a container ignores the default action


def _restore_default_action(signal_number: int) -> None:
    if signal.getsignal(signal_number) is _handle_termination:
        signal.signal(signal_number, signal.SIG_DFL)


def _is_termination_handled() -> bool:
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_main_thread and signal.getsignal(signal.SIGTERM) is _handle_termination


@contextmanager
def _start_watchdog(directory: Path) -> Iterator[None]:
    """Start a shell that deletes `directory` if this process dies inside the block."""
    with ExitStack() as stack:
        with suppress(OSError):  # without a shell, the next run deletes the stale directory
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", WATCHDOG_SCRIPT, directory],
                stdin=subprocess.PIPE,
                start_new_session=True,
            )
            stack.enter_context(watchdog)
            stack.callback(watchdog.kill)
        yield


def _remove_stale_directories(parent: Path, prefix: str) -> None:
    for directory in parent.glob(escape(prefix) + "[0-9a-f]" * SUFFIX_LENGTH):
        with suppress(OSError):
            if sys.platform == "win32" or directory.lstat().st_uid != os.geteuid():
                continue
            with (directory / LOCK_FILE).open("r+b") as lock_file:
                is_stale = _try_lock(lock_file)
            if is_stale:
                remove_tree(directory)


def _try_lock(file: IO[bytes]) -> bool:
    """Return False if another process holds the lock, or the file system has no locks."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False
