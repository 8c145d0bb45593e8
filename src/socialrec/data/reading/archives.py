"""Extracting a table's file from compressed files and archives, detected by magic bytes."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from socialrec.core.errors import SocialrecError
from socialrec.core.files import create_temporary_directory
from socialrec.data.reading import limits
from socialrec.data.reading.names import TableSchema, format_values, select_member

MAX_NESTING_DEPTH = 3
READ_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
AUXILIARY_FILE = re.compile(r"(^|/)(\.[^/.]|~\$|__MACOSX/|readme|licen[cs]e)", re.IGNORECASE)

Stream = AbstractContextManager[Any]
MemberSelector = Callable[[list[str]], str]


@contextmanager
def extract_table_file(
    path: Path, schema: TableSchema, member: str | None = None
) -> Iterator[tuple[Path, str]]:
    """Yield the uncompressed file in `path`, which may be `path` itself, and its display name.

    From an archive, this extracts the file named `member`, or else the one that matches `schema`.
    """
    name = str(path)
    if not path.is_file():
        raise SocialrecError(f"{name} {'is not a file' if path.exists() else 'does not exist'}")
    compressed_size = path.stat().st_size
    limits.check_byte_count(name, compressed_size)

    def select_name(names: list[str]) -> str:
        nonlocal name
        names = [entry for entry in names if not AUXILIARY_FILE.search(entry)]
        names = [entry for entry in names if PurePosixPath(entry).name == member] or names
        selected_name = select_member(schema, names, name)
        name = f"{name} ({format_values([selected_name])})"
        return selected_name

    with ExitStack() as stack:
        for _ in range(MAX_NESTING_DEPTH + 1):
            try:
                stream = _open_layer(path, select_name)
                if stream is None:
                    break
                # The member's name is not used, which prevents path traversal.
                path = stack.enter_context(create_temporary_directory()) / "member"
                with stream as source_file, path.open("wb") as output_file:
                    while block := source_file.read(1 << 20):
                        output_file.write(block)
                        limits.check_compression_ratio(name, compressed_size, output_file.tell())
            except (*READ_ERRORS, tarfile.TarError) as error:
                cause = str(error).partition("\n")[0]
                raise SocialrecError(f"{name} cannot be read: {cause}") from error
        else:
            raise SocialrecError(f"{name} nests more than {MAX_NESTING_DEPTH} archives")
        yield path, name


def read_first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def _open_layer(path: Path, select_name: MemberSelector) -> Stream | None:
    magic = read_first_bytes(path, 512)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", magic):
        return bz2.open(path)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(path)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow

        return pyarrow.input_stream(str(path), compression="zstd")
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not _is_workbook(path):
        return _open_zip_member(path, select_name)
    if magic[257:265] in (b"ustar\x0000", b"ustar  \x00"):
        return _open_tar_member(path, select_name)
    return None


def _is_workbook(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()


@contextmanager
def _open_zip_member(path: Path, select_name: MemberSelector) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive:
        files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        with archive.open(select_name(files)) as stream:
            yield stream


@contextmanager
def _open_tar_member(path: Path, select_name: MemberSelector) -> Iterator[Any]:
    with tarfile.open(path, "r:") as archive:
        yield archive.extractfile(select_name([entry.name for entry in archive if entry.isfile()]))
