"""Atomic outputs: a reader sees the previous version or the new one, never a part of either."""

import errno
import hashlib
import json
import os
import platform
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from socialrec.core.cleanup import create_scratch_directory, register_cleanup
from socialrec.core.errors import SocialrecError, WriteError
from socialrec.core.output_paths import (
    MANIFEST,
    check_replaceable,
    check_writable,
    list_entries,
    translate_os_errors,
)
from socialrec.core.permissions import copy_permissions, copy_tree_permissions
from socialrec.core.replacement import format_sibling_prefix, replace_directory

NUMBER_LIST_PATTERN = re.compile(r"\[\n[\s\d,.e+-]+\]")
STORAGE_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path that replaces `path`, with its permissions, if the block succeeds."""
    check_writable(path)
    if path.is_dir():
        raise SocialrecError(f"{path} is a directory; name a file to write")
    destination = path.resolve()
    with _create_staging_path(path) as staged:
        yield staged
        with translate_os_errors(path):
            copy_permissions(destination, staged)
            staged.replace(destination)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a directory that replaces `path`, with its permissions, if the block succeeds."""
    check_replaceable(path)
    destination = path.resolve()
    with _create_staging_path(path) as staged:
        staged.mkdir()
        yield staged
        write_json(staged / MANIFEST, sorted(list_entries(staged)))
        check_replaceable(path)
        with translate_os_errors(path):
            copy_tree_permissions(destination, staged)
            replace_directory(staged, destination)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a private, empty directory that is deleted when the block ends, also by SIGTERM."""
    parent = Path(tempfile.gettempdir())
    # Hosts may share `parent` without sharing locks, so each deletes only its own stale entries.
    prefix = f"socialrec-{zlib.crc32(os.fsencode(platform.node())):08x}-"
    with (
        _translate_storage_errors(parent, parent / prefix),
        create_scratch_directory(parent, prefix) as scratch_directory,
    ):
        directory = scratch_directory / "data"
        directory.mkdir()
        yield directory


def write_text(path: Path, text: str) -> None:
    with write_file_atomically(path) as staged:
        staged.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON, with each list of numbers on one line."""
    text = json.dumps(content, indent=2, allow_nan=False)
    write_text(path, NUMBER_LIST_PATTERN.sub(lambda match: "".join(match[0].split()), text) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _create_staging_path(path: Path) -> Iterator[Path]:
    """Yield a path on the file system of `path`, in a directory that no other user can enter."""
    destination = path.resolve()
    prefix = format_sibling_prefix(destination, "partial")
    new_parents = [parent for parent in destination.parents if not parent.exists()]
    with (
        _translate_storage_errors(path, destination.with_name(prefix)),
        register_cleanup(partial(_remove_empty_directories, new_parents)),
        create_scratch_directory(destination.parent, prefix) as scratch_directory,
    ):
        yield scratch_directory / f"output{destination.suffix}"


@contextmanager
def _translate_storage_errors(path: Path, scratch_prefix: Path) -> Iterator[None]:
    """Report a full disk as `path`, also for a nested output under `scratch_prefix`."""
    try:
        yield
    except WriteError as error:
        if not str(error.path).startswith(str(scratch_prefix)):
            raise
        raise WriteError(path, error.reason) from error
    except SocialrecError:
        raise
    except Exception as error:
        # polars and safetensors raise their own types, with the errno only in the message.
        for reason in map(os.strerror, STORAGE_ERRORS):
            if reason in str(error):
                raise WriteError(path, reason) from error
        raise


def _remove_empty_directories(directories: list[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
