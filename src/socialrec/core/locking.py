"""Mutual exclusion between the processes that read, change and replace one directory."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on the current version of `path`, without creating a file.

    It locks nothing if `path` cannot be opened, or if the system or the file system has no locks.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            while sys.platform != "win32":
                descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    break
                stack.close()  # the previous holder replaced the directory
        yield
