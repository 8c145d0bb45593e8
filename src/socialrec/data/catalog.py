"""The catalog of published data sets: their URLs, checksums and columns."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig

BUILT_IN_CATALOG = Path(__file__).with_name("catalogue.yaml")


@dataclass(frozen=True)
class RemoteFile:
    """One table in a published file."""

    file: str
    """The relative path in the cache and in a mirror."""
    urls: list[str]
    sha256: str
    content_sha256: str
    """The checksum of the table after extraction."""
    member: str | None
    columns: DataConfig
    is_pickled: bool = False
    """Whether it is a NumPy file of a pickled mapping from each user to items or users."""


@dataclass(frozen=True)
class DatasetSpec:
    ratings: RemoteFile
    links: RemoteFile
    unrated: float | None = None
    """The sentinel value for a missing rating."""
    rows: int | None = None
    """The number of leading rows to read. By default all."""
    test: RemoteFile | None = None
    """The test rows of a published split, whose training rows are `ratings`."""
    category_column: int | None = None
    """The position, in `ratings`, of the item's category."""


def read_catalog(path: Path = BUILT_IN_CATALOG) -> dict[str, DatasetSpec]:
    try:
        content = yaml.safe_load(path.read_bytes())
        if path.resolve() != BUILT_IN_CATALOG.resolve():
            _reject_pickles(path, content["files"])
        return {
            name: _parse_dataset_spec(content["files"], **spec)
            for name, spec in content["sets"].items()
        }
    except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise SocialrecError(
            f"{path} is not a catalog of data sets ({type(error).__name__}: {cause})"
        ) from error


def _reject_pickles(path: Path, files: Any) -> None:
    """Allow only the pickles whose checksums the built-in catalog lists."""
    trusted = {
        file["sha256"] for file in yaml.safe_load(BUILT_IN_CATALOG.read_bytes())["files"].values()
    }
    for name, file in files.items():
        if file.get("pickled") and file["sha256"] not in trusted:
            raise SocialrecError(f"{path}: {name} is not a built-in file, so it is never unpickled")


def _parse_dataset_spec(files: Any, **options: Any) -> DatasetSpec:
    for key in options.keys() & {"ratings", "links", "test"}:
        options[key] = _parse_remote_file(files, **options[key])
    return DatasetSpec(**options)


def _parse_remote_file(
    files: Any, file: str, member: str | None = None, columns: Any = None
) -> RemoteFile:
    if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
        raise SocialrecError(f"the catalog path {file!r} is outside the cache directory")
    metadata = files[file]
    settings: dict[str, Any] = {
        f"{role}_column": str(position) for role, position in (columns or {}).items()
    }
    content_sha256 = metadata.get("content_sha256", metadata["sha256"])
    return RemoteFile(
        file,
        metadata["urls"],
        metadata["sha256"],
        content_sha256,
        member,
        DataConfig(**settings),
        metadata.get("pickled", False),
    )
