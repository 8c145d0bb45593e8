"""Replacing a directory in one step, and reading one version of it meanwhile."""

import ctypes
import errno
import hashlib
import os
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import BinaryIO

from socialrec.core.cleanup import register_cleanup, remove_tree

BACKUP_ROLE = "socialrec-backup"
AT_FDCWD, RENAME_EXCHANGE = -100, 2
REPLACEMENT_TIMEOUT_SECONDS = 2.0
RETRY_INTERVAL_SECONDS = 0.001
MAX_NAME_BYTES = 200


def replace_directory(staged: Path, destination: Path) -> None:
    """Move `staged` to `destination`. The previous version is deleted or moved to `staged`."""
    try:
        staged.rename(destination)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        if not _exchange_paths(staged, destination):
            _replace_through_backup(staged, destination)
    for backup in _find_backups(destination):
        remove_tree(backup)


@contextmanager
def open_snapshot(directory: Path, names: Iterable[str]) -> Iterator[dict[str, BinaryIO]]:
    """Open the files `names` from one version of `directory`, which a writer may be replacing.

    A file that this version lacks is omitted. The first of `names` identifies the version.
    """
    first_name, *other_names = names
    deadline = time.monotonic() + REPLACEMENT_TIMEOUT_SECONDS
    while True:
        with ExitStack() as stack:
            files: dict[str, BinaryIO] = {}
            for name in (first_name, *other_names):
                with suppress(FileNotFoundError, NotADirectoryError):
                    files[name] = stack.enter_context((directory / name).open("rb"))
            if (
                is_same_file(files.get(first_name), directory / first_name)
                or time.monotonic() > deadline
            ):
                yield files
                return
        time.sleep(RETRY_INTERVAL_SECONDS)


def is_same_file(file: BinaryIO | None, path: Path) -> bool:
    """Return whether `path` is still `file`, or still absent. An open inode is not reused."""
    if file is None:
        return not (_find_backups(path.parent.resolve()) or path.exists())
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def format_sibling_prefix(destination: Path, role: str) -> str:
    """Return a hidden name prefix. A long name is hashed, to fit the file system's limit."""
    name = destination.name
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return f".{name}.{role}-"


def _exchange_paths(first: Path, second: Path) -> bool:
    """Swap two paths atomically. Return False where that is unsupported, as on NFS."""
    if sys.platform == "win32":
        return False
    libc, source, target = ctypes.CDLL(None), bytes(first), bytes(second)
    if hasattr(libc, "renameat2"):  # Linux
        return libc.renameat2(AT_FDCWD, source, AT_FDCWD, target, RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(source, target, RENAME_EXCHANGE) == 0


def _replace_through_backup(staged: Path, destination: Path) -> None:
    """Replace by two renames. `open_snapshot` waits for the second while the backup exists."""
    backup = destination.with_name(
        format_sibling_prefix(destination, BACKUP_ROLE) + uuid.uuid4().hex
    )

    def restore_or_remove_backup() -> None:
        if not destination.exists():
            with suppress(OSError):
                backup.rename(destination)
        if destination.exists():
            remove_tree(backup)

    with register_cleanup(restore_or_remove_backup):
        destination.rename(backup)
        staged.rename(destination)


def _find_backups(destination: Path) -> list[Path]:
    pattern = escape(format_sibling_prefix(destination, BACKUP_ROLE)) + "*"
    return list(destination.parent.glob(pattern))
