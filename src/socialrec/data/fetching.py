"""Fetching a published file from a mirror, the cache or the network, with checksum validation."""

import os
from pathlib import Path

import platformdirs

from socialrec.core.errors import SocialrecError
from socialrec.core.files import compute_sha256, write_file_atomically
from socialrec.data.catalog import RemoteFile
from socialrec.data.reading import limits
from socialrec.data.reading.archives import extract_table_file
from socialrec.data.reading.names import TableSchema

TIMEOUT_SECONDS = 20.0
"""The connect timeout and the read timeout."""
RETRY_COUNT = 2
RETRY_STATUSES = frozenset([408, 429, *range(500, 600)])
BACKOFF_FACTOR = 1.5
MAX_RETRY_AFTER_SECONDS = 60
"""The longest delay, in seconds, that a `Retry-After` header can cause."""


class DownloadError(Exception):
    """One URL did not deliver the expected file. The message is the cause."""


def get_cache_directory() -> Path:
    directory = os.environ.get("SOCIALREC_CACHE")
    return Path(directory).expanduser() if directory else platformdirs.user_cache_path("socialrec")


def fetch_file(remote_file: RemoteFile, schema: TableSchema) -> Path:
    """Return a local copy of `remote_file`. With a mirror set, the network is never used."""
    if mirror := os.environ.get("SOCIALREC_MIRROR"):
        path = Path(mirror).expanduser() / remote_file.file
        if not _verify_checksum(path, remote_file, schema):
            problem = "has the wrong checksum" if path.exists() else "does not exist"
            raise SocialrecError(
                f"{path} {problem}; put {remote_file.urls[0]} there, or unset SOCIALREC_MIRROR"
            )
        return path
    path = get_cache_directory() / remote_file.file
    if not _verify_checksum(path, remote_file, schema):
        _download_file(remote_file, schema, path)
    return path


def _verify_checksum(path: Path, remote_file: RemoteFile, schema: TableSchema) -> bool:
    if not path.is_file():
        return False
    if compute_sha256(path) == remote_file.sha256:
        return True
    try:
        with extract_table_file(path, schema, remote_file.member) as (content, _):
            return compute_sha256(content) == remote_file.content_sha256
    except SocialrecError:
        return False


def _download_file(remote_file: RemoteFile, schema: TableSchema, path: Path) -> None:
    """Save the first response that has the expected checksum to `path`."""
    failures = []
    for url in remote_file.urls:
        try:
            # It remains after a failure, since the error asks the user to save the file there.
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_file_atomically(path) as temporary_path:
                _download_url(url, temporary_path, path.name)
                if not _verify_checksum(temporary_path, remote_file, schema):
                    raise DownloadError("wrong checksum")
            return
        except DownloadError as error:
            failures.append(f"{url} ({error})")
        except OSError as error:
            raise SocialrecError(
                f"cannot write {path}: {error.strerror}; set SOCIALREC_CACHE to another directory"
            ) from error
    raise SocialrecError(
        f"could not download {', '.join(failures)}; get the file another way and save it as {path}"
    )


def _download_url(url: str, path: Path, label: str) -> None:
    import requests
    from urllib3 import Retry

    from socialrec.core.progress import ProgressBar

    retry = Retry(
        total=RETRY_COUNT,
        other=0,  # a TLS error is permanent
        status_forcelist=RETRY_STATUSES,
        backoff_factor=BACKOFF_FACTOR,
        retry_after_max=MAX_RETRY_AFTER_SECONDS,
        raise_on_status=False,
    )
    try:
        with requests.Session() as session:
            for prefix in ("http://", "https://"):
                session.mount(prefix, requests.adapters.HTTPAdapter(max_retries=retry))
            with session.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
                if response.status_code != 200:
                    raise DownloadError(f"HTTP {response.status_code} {response.reason}")
                content_length = response.headers.get("Content-Length", "")
                size = int(content_length) if content_length.isdecimal() else 0
                progress = ProgressBar(
                    desc=label, total=size, unit="B", unit_scale=True, leave=False
                )
                with progress, path.open("wb") as file:
                    for block in response.iter_content(1 << 16):
                        progress.update(file.write(block))
                        if max(size, file.tell()) > limits.MAX_BYTES:
                            raise DownloadError(f"larger than {limits.MAX_BYTES:,} bytes")
    # requests does not wrap the ValueError of a malformed redirect target.
    except (requests.RequestException, ValueError) as error:
        raise DownloadError(_format_root_cause(error)) from error


def _format_root_cause(error: BaseException) -> str:
    """Describe the innermost exception, which requests and urllib3 wrap several times."""
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return f"{type(error).__name__}: {error}"
