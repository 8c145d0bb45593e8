"""The files of a saved model, and their checksums."""

import json
import mmap
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from safetensors.numpy import save_file
from xxhash import xxh3_128_hexdigest

from socialrec.core.errors import SocialrecError
from socialrec.core.files import write_directory_atomically, write_json
from socialrec.core.memory import describe_allocation_failure
from socialrec.core.protocols import State
from socialrec.core.replacement import open_snapshot
from socialrec.persistence import format_1

FORMAT = 2
METADATA_FILE, ARRAYS_FILE = "model.json", "arrays.safetensors"
ID_FILES = "users.parquet", "items.parquet"
DTYPE_KINDS = {"C": "c", "F": "f", "I": "i", "U": "u"}
CONTENT_ERRORS = ValueError, LookupError, TypeError, AttributeError, RecursionError
TORCH_SHAPE_ERROR = re.compile(r"shape '.*' is invalid|The size of tensor|output with shape")
"""torch raises RuntimeError for these, as for a device's errors."""


class StoredModel(NamedTuple):
    metadata: dict[str, Any]
    arrays: State
    users: pa.Table
    items: pa.Table


def write_model(stored: StoredModel, path: Path) -> None:
    with write_directory_atomically(path) as directory:
        arrays = {key: np.require(array, requirements="C") for key, array in stored.arrays.items()}
        save_file(arrays, directory / ARRAYS_FILE)
        for name, table in zip(ID_FILES, (stored.users, stored.items), strict=True):
            parquet.write_table(table, directory / name)
        # safetensors creates its file with mode 600, whatever the umask.
        shutil.copymode(directory / ID_FILES[0], directory / ARRAYS_FILE)
        checksums = {}
        for name in (ARRAYS_FILE, *ID_FILES):
            with (directory / name).open("rb") as file, _map_file(file) as content:
                checksums[name] = xxh3_128_hexdigest(content)
        metadata = {"format": FORMAT, **stored.metadata, "xxh3_128": checksums}
        write_json(directory / METADATA_FILE, metadata | {"checksum": _hash_metadata(metadata)})


def read_model(path: Path) -> StoredModel:
    """Return the verified content in the current format. The arrays are mapped copy-on-write."""
    names = METADATA_FILE, ARRAYS_FILE, *ID_FILES, *format_1.ARRAY_FILES
    try:
        with open_snapshot(path, names) as files:
            metadata, version = _read_metadata(path, files)
            with report_damage(path):
                if version == 1:
                    metadata, arrays, contents = format_1.migrate_model(metadata, files)
                else:
                    contents = _verify_files(metadata, files)
                    arrays = _view_arrays(contents[ARRAYS_FILE])
                readers = (pa.BufferReader(bytes(contents[name])) for name in ID_FILES)
                tables = [parquet.ParquetFile(reader).read(use_threads=False) for reader in readers]
    except OSError as error:
        raise SocialrecError(f"cannot load the model in {path}: {error}") from error
    return StoredModel(metadata, arrays, *tables)


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    """Report invalid content as damage, and a lack of memory as such. Other errors propagate."""
    try:
        yield
    except SocialrecError as error:
        raise SocialrecError(f"cannot load the model in {path}: {error}") from error
    except Exception as error:
        if cause := describe_allocation_failure(error):
            raise SocialrecError(f"cannot load the model in {path}: {cause}") from error
        if not (isinstance(error, CONTENT_ERRORS) or TORCH_SHAPE_ERROR.match(str(error))):
            raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        first_line = cause.partition("\n")[0]
        raise SocialrecError(f"the model in {path} is damaged: {first_line}") from error


def _read_metadata(path: Path, files: dict[str, BinaryIO]) -> tuple[dict[str, Any], int]:
    if METADATA_FILE not in files:
        raise SocialrecError(f"{path} is not a saved model: it has no {METADATA_FILE}")
    with report_damage(path):
        metadata = json.load(files[METADATA_FILE], parse_constant=_reject_constant)
        version = metadata["format"]
        if type(version) is not int or version < 1:
            raise ValueError(f"{METADATA_FILE} has an invalid format: {version!r}")
    if version > FORMAT:
        raise SocialrecError(
            f"the model in {path} has format {version}, and this release reads up to {FORMAT}; "
            "upgrade socialrec"
        )
    return metadata, version


def _reject_constant(text: str) -> None:
    raise ValueError(f"{METADATA_FILE} contains {text}")


def _verify_files(metadata: dict[str, Any], files: dict[str, BinaryIO]) -> dict[str, Any]:
    """Return the files' verified contents. The keys about the files are removed from `metadata`."""
    if metadata.pop("checksum", None) != _hash_metadata(metadata):
        raise ValueError(f"{METADATA_FILE} fails its checksum")
    del metadata["format"]
    contents = {name: _map_file(files[name]) for name in (ARRAYS_FILE, *ID_FILES)}
    checksums = metadata.pop("xxh3_128")
    for name, content in contents.items():
        if xxh3_128_hexdigest(content) != checksums[name]:
            raise ValueError(f"{name} fails its checksum")
    return contents


def _hash_metadata(metadata: dict[str, Any]) -> str:
    """Hash the values alone, so that whitespace, line endings and key order may change."""
    return xxh3_128_hexdigest(json.dumps(metadata, sort_keys=True).encode())


def _map_file(file: BinaryIO) -> mmap.mmap:
    if os.fstat(file.fileno()).st_size == 0:
        raise ValueError(f"{Path(file.name).name} is empty")
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _view_arrays(content: mmap.mmap) -> State:
    """Return views into a safetensors file. The library's NumPy reader would copy every array."""
    data_start = 8 + int.from_bytes(content[:8], "little")
    data, arrays = np.frombuffer(content, np.uint8, offset=data_start), {}
    for key, entry in json.loads(content[8:data_start]).items():
        name = entry["dtype"]
        dtype = "?" if name == "BOOL" else f"<{DTYPE_KINDS[name[0]]}{int(name[1:]) // 8}"
        arrays[key] = data[slice(*entry["data_offsets"])].view(dtype).reshape(entry["shape"])
    return arrays
