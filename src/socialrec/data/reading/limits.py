"""Input size limits, which are checked before memory or disk space can run out."""

from pathlib import Path

import numpy as np

from socialrec.core.errors import SocialrecError
from socialrec.core.memory import check_memory

MAX_BYTES = 4_000_000_000
MAX_ROWS = 200_000_000
MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 100_000_000
"""Up to this uncompressed size, `MAX_COMPRESSION_RATIO` does not apply."""


def check_byte_count(name: str, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise SocialrecError(f"{name} is larger than the limit of {MAX_BYTES:,} bytes")


def check_row_count(name: str, row_count: int) -> None:
    if row_count >= MAX_ROWS:
        raise SocialrecError(
            f"{name} reaches the limit of {MAX_ROWS:,} rows; use a sample of fewer rows"
        )


def check_line_count(path: Path, name: str) -> None:
    """Apply the row limit to a text file without parsing it."""
    if path.stat().st_size >= 2 * MAX_ROWS:  # a row takes at least two bytes
        check_row_count(name, count_line_feeds(path))


def count_line_feeds(path: Path) -> int:
    """Count the line feeds in the file, in constant memory and up to `MAX_ROWS`."""
    count, block = 0, np.empty(1 << 18, np.uint8)
    with path.open("rb", buffering=0) as file:
        while count < MAX_ROWS and (byte_count := file.readinto(block.data)):
            count += int(np.count_nonzero(block[:byte_count] == ord("\n")))
    return count


def check_parse_memory(name: str, byte_count: float) -> None:
    check_memory(f"reading {name}", {"use fewer rows or columns": byte_count})


def check_compression_ratio(name: str, compressed_size: int, uncompressed_size: int) -> None:
    check_byte_count(f"{name}, uncompressed,", uncompressed_size)
    if uncompressed_size > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        raise SocialrecError(
            f"{name} expands past the limit of {MAX_COMPRESSION_RATIO} times its size; "
            "if you trust it, extract it first"
        )
