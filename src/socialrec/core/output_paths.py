"""Checking that an output path can be written without losing a file of the user's."""

import errno
import json
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from socialrec.core.errors import SocialrecError, WriteError
from socialrec.core.replacement import is_same_file, open_snapshot

MANIFEST = ".socialrec"
"""In each output directory, the list of the entries that socialrec wrote."""


def check_writable(path: Path) -> None:
    """Raise if `path` cannot be created or replaced, or is a read-only directory."""
    with translate_os_errors(path):
        with suppress(FileNotFoundError):
            mode = path.stat().st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                raise WriteError(path, "it is not a regular file")
        directory = path if path.is_dir() else find_existing_ancestor(path.resolve().parent)
        tempfile.TemporaryFile(dir=directory).close()


def check_replaceable(path: Path) -> None:
    """Raise if `path` cannot become an output directory, or has entries outside its manifest."""
    with translate_os_errors(path):
        if path.is_file():
            raise SocialrecError(f"{path} is a file; name a directory to write")
        if not path.is_dir():
            check_writable(path)
            return
        foreign_entry = _find_foreign_entry(path)
    if foreign_entry:
        raise SocialrecError(
            f"{path} holds {foreign_entry!r}, which socialrec did not write; "
            "choose another directory"
        )
    destination = path.resolve()
    if destination.is_mount():
        raise SocialrecError(f"cannot replace {path}: it is a mount point; name a subdirectory")
    if not os.access(destination, os.W_OK) and destination.exists():
        raise WriteError(path, os.strerror(errno.EACCES))
    with translate_os_errors(path):
        tempfile.TemporaryFile(dir=destination.parent).close()


def find_existing_ancestor(path: Path) -> Path:
    """Return the absolute `path` if it exists, and otherwise its nearest parent that does."""
    return next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())


def list_entries(directory: Path) -> Iterator[str]:
    names = (entry.relative_to(directory).as_posix() for entry in directory.rglob("*"))
    return (name for name in names if name != MANIFEST)


@contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(path, error.strerror or str(error)) from error


def _find_foreign_entry(directory: Path, retry_count: int = 2) -> str | None:
    """Return an entry that the manifest does not list. Retry if `directory` is replaced."""
    with open_snapshot(directory, [MANIFEST]) as files:
        try:
            manifest = set(json.load(files[MANIFEST]))
        except (KeyError, ValueError, TypeError):
            manifest = set()
        foreign_entry = next(
            (name for name in list_entries(directory) if name not in manifest), None
        )
        is_outdated = foreign_entry and not is_same_file(files.get(MANIFEST), directory / MANIFEST)
    if is_outdated and retry_count:
        return _find_foreign_entry(directory, retry_count - 1)
    return foreign_entry
