"""Text files: decoding them, and choosing the parser for their format."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from socialrec.core.errors import SocialrecError
from socialrec.core.files import create_temporary_directory
from socialrec.data.config import DataConfig
from socialrec.data.reading import dialect, limits, shapes, typed
from socialrec.data.reading.archives import read_first_bytes
from socialrec.data.reading.fast_csv import parse_regular_csv, parse_with_multibyte_separator
from socialrec.data.reading.grid import MAX_LEADING_COMMENTS, build_table
from socialrec.data.reading.json_records import JSON_START, open_json
from socialrec.data.reading.names import TableSchema
from socialrec.data.reading.splitting import split_text
from socialrec.data.reading.table import SAMPLE_ROWS, Table

HEAD_BYTES = 1 << 20
MARKUP_START = r"(?i)\s*<(!doctype|html|\?xml)"
SYMMETRY_COMMENT = r"(?im)^(%\s*sym\b|#\s*undirected\b)"
"""How KONECT and SNAP declare that each link holds in both directions."""
ENCODING_ADVICE = "set data.encoding to its encoding, such as cp1252, latin-1 or utf-16"
FAST_BYTES_PER_FIELD, TOLERANT_BYTES_PER_FIELD = 25, 70
"""The peak memory of each parser, apart from its copies of the text."""


@contextmanager
def open_text(path: Path, name: str, schema: TableSchema, config: DataConfig) -> Iterator[Table]:
    limits.check_line_count(path, name)
    limits.check_parse_memory(name, path.stat().st_size * (4 if config.encoding else 1))
    if config.encoding is None:
        yield _open_utf8(path, name, schema, config)
        return
    with create_temporary_directory() as temporary_directory:
        utf8_path = temporary_directory / "utf8"
        text = _decode_text(path.read_bytes(), name, config.encoding)
        utf8_path.write_text(text, encoding="utf-8", newline="")
        del text
        yield _open_utf8(utf8_path, name, schema, config)


def _open_utf8(path: Path, name: str, schema: TableSchema, config: DataConfig) -> Table:
    prefix = read_first_bytes(path, 1000).decode("utf-8-sig", "replace")
    if re.match(JSON_START, prefix):
        return open_json(path, name, partial(_read_text, path, name))
    if prefix.startswith("%%MatrixMarket"):
        return typed.open_matrix_market(path, name, schema)
    if re.match(MARKUP_START, prefix):
        raise SocialrecError(f"{name} is a web page or XML; save the table as CSV or Parquet")
    head = _read_head(path, name)
    if re.match(r"(?s).?(.\x00){4}", head):
        raise SocialrecError(f"{name} has NUL bytes, as UTF-16 text does; {ENCODING_ADVICE}")
    shapes.check_not_blocks(name, head, schema)
    separator, score = dialect.detect_separator(head, schema, config)
    is_symmetric = re.search(SYMMETRY_COMMENT, head) is not None
    byte_count = path.stat().st_size
    field_count = byte_count * (head.count(separator or "\n") + head.count("\n")) / (len(head) + 1)

    def parse_tolerantly() -> Table:
        limits.check_parse_memory(name, 4 * byte_count + TOLERANT_BYTES_PER_FIELD * field_count)
        text, final_separator = _read_text(path, name), separator
        if not score.has_named_header and text != head:
            final_separator, _ = dialect.detect_separator(
                dialect.sample_lines(text), schema, config
            )
        grid = dialect.split_comment_header(split_text(text, final_separator), final_separator)
        table = build_table(name, grid, schema, config, first_line=head.partition("\n")[0])
        return dataclasses.replace(table, is_symmetric=is_symmetric)

    # polars does not support CR line endings.
    if separator and not re.search(r"\r(?!\n)", head):
        limits.check_parse_memory(name, 2 * byte_count + FAST_BYTES_PER_FIELD * field_count)
        first_rows = dialect.split_rows(head, separator)
        parse = parse_regular_csv if len(separator) == 1 else parse_with_multibyte_separator
        if table := parse(path, name, separator, first_rows, schema, config):
            return dataclasses.replace(table, is_symmetric=is_symmetric, reparse=parse_tolerantly)
    return parse_tolerantly()


def _read_head(path: Path, name: str) -> str:
    data = read_first_bytes(path, HEAD_BYTES)
    lines = data.splitlines(keepends=True)
    if len(data) == HEAD_BYTES:
        lines.pop()  # truncated
        if not lines:
            raise SocialrecError(f"{name}, line 1: longer than the limit of {HEAD_BYTES:,} bytes")
    comment_count = sum(line.startswith((b"#", b"%")) for line in lines[:MAX_LEADING_COMMENTS])
    return _decode_text(b"".join(lines[: SAMPLE_ROWS + comment_count]), name, "UTF-8")


def _read_text(path: Path, name: str) -> str:
    return _decode_text(path.read_bytes(), name, "UTF-8")


def _decode_text(data: bytes, name: str, encoding: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise SocialrecError(f"data.encoding {encoding!r} is not a known text encoding") from None
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise SocialrecError(
            f"{name}, line {line_number}: this is not {encoding} text; {ENCODING_ADVICE}"
        ) from error
