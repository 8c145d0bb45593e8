"""The fast path: polars' CSV parser, for files that the tolerant parser would read identically."""

import mmap
import re
from pathlib import Path

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.core.files import create_temporary_directory
from socialrec.data.config import DataConfig
from socialrec.data.reading import limits
from socialrec.data.reading.columns import get_column_settings, match_column_names
from socialrec.data.reading.header import COMMENT_START, Row, select_modal_rows, split_header
from socialrec.data.reading.names import ITEMS, TableSchema, rank_column_name
from socialrec.data.reading.splitting import SPACES
from socialrec.data.reading.table import Table
from socialrec.data.reading.values import NUMBER, is_number

UNIT_SEPARATOR = "\x1f"


def parse_regular_csv(
    path: Path,
    name: str,
    separator: str,
    first_rows: list[Row],
    schema: TableSchema,
    config: DataConfig,
) -> Table | None:
    """Parse the file, or return None if it has ragged rows, padding, comments or open quotes."""
    try:
        header_row, rows = split_header(name, first_rows, schema, config)
    except SocialrecError:  # a sample of the whole file may resolve the ambiguity
        return None
    modal_rows = select_modal_rows(rows)
    if not modal_rows or _ends_in_open_quote(path, separator):
        return None
    header = header_row.cells if header_row else None
    if header is None and rows[0] != first_rows[0] and not first_rows[0].has_comment_prefix:
        return None  # the first rows do not distinguish a title from data
    column_count = len(header or modal_rows[0].cells)
    skipped_line_count = rows[0].line - 1
    id_indices = _list_possible_id_indices(header, schema, config)
    numeric_indices = [
        index
        for index in range(column_count)
        if index not in id_indices
        and (header is None or _may_have_numeric_role(header[index]))
        and all(is_number(cell) for row in modal_rows for cell in row.cells[index : index + 1])
    ]
    frame = _read_csv(path, separator, skipped_line_count, column_count, numeric_indices)
    if frame is None:
        return None
    if _contains_any(path, b'"') and _may_have_unmatched_quotes(
        frame, separator, limits.count_line_feeds(path) - skipped_line_count, path
    ):
        return None
    if all(column.has_nulls() for column in frame):
        frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    if header is None and frame.to_series(-1).has_nulls():  # rows may differ in length
        return None
    if separator == SPACES and (any(frame.null_count().row(0)) or _contains_any(path, b"\t")):
        return None
    ids = frame.select(frame.columns[index] for index in id_indices if index < column_count)
    if _has_comments(frame, path) or _has_padding(ids, separator, path):
        return None
    return Table(name, header, column_count, frame.height, frame.to_series)


def parse_with_multibyte_separator(
    path: Path,
    name: str,
    separator: str,
    first_rows: list[Row],
    schema: TableSchema,
    config: DataConfig,
) -> Table | None:
    """Call `parse_regular_csv` on a copy with a one-byte separator, which polars requires."""
    if _contains_any(path, f'"{UNIT_SEPARATOR}'.encode()):  # the replacement would be ambiguous
        return None
    with create_temporary_directory() as directory:
        copy_path = directory / "table"
        copy_path.write_bytes(
            path.read_bytes().replace(separator.encode(), UNIT_SEPARATOR.encode())
        )
        return parse_regular_csv(copy_path, name, UNIT_SEPARATOR, first_rows, schema, config)


def _list_possible_id_indices(
    header: list[str] | None, schema: TableSchema, config: DataConfig
) -> set[int]:
    """Return the columns that must be read as text, because 007 and 7 are different ids."""
    settings = get_column_settings(schema, config)
    named_indices = match_column_names(header or [], schema.roles, settings)
    positions = [settings.get(role, "") for role in schema.id_roles]
    if schema == ITEMS and header:  # any column may hold the ids, or labels
        return set(range(len(header)))
    indices = {int(text) - 1 for text in positions if text.isdecimal() and int(text)}
    return indices | {named_indices.get(role, index) for index, role in enumerate(schema.id_roles)}


def _may_have_numeric_role(column_name: str) -> bool:
    """A count stays text, in which 1.200 differs from 1.2."""
    return any(rank_column_name(role, column_name) for role in ("rating", "weight", "time"))


def _read_csv(
    path: Path, separator: str, skip_lines: int, column_count: int, numeric_indices: list[int]
) -> pl.DataFrame | None:
    try:
        return pl.read_csv(
            path.resolve(),
            has_header=False,
            separator=separator,
            skip_lines=skip_lines,
            schema={
                str(index): pl.Float64 if index in numeric_indices else pl.String
                for index in range(column_count)
            },
            glob=False,
        )
    except pl.exceptions.PolarsError, OSError:
        # A numeric column may have text in a later row, such as NA.
        return _read_csv(path, separator, skip_lines, column_count, []) if numeric_indices else None


def _may_have_unmatched_quotes(
    frame: pl.DataFrame, separator: str, line_feed_count: int, path: Path
) -> bool:
    """Return whether a quoted field spans lines that may be separate rows."""
    line_count = line_feed_count + (not _read_last_bytes(path).endswith(b"\n"))
    if line_count == frame.height:
        return False
    text, delimiter = pl.col(pl.String), re.escape(separator)
    inner_line_count = sum(frame.select(text.str.count_matches("\n").sum()).row(0))
    if line_count != frame.height + inner_line_count:
        return True
    # Prose has a space after a separator, and hardly a number as a whole field.
    field_start = rf"{delimiter}[^\s]|(?:\n|{delimiter} *)(?:{NUMBER.pattern}) *{delimiter}"
    is_suspect = text.str.contains("\n") & text.str.contains(field_start)
    return any(frame.select(is_suspect.any()).row(0))


def _has_comments(frame: pl.DataFrame, path: Path) -> bool:
    first_column = frame.to_series()
    if first_column.dtype != pl.String or not _contains_any(path, b"#%`"):
        return False
    return first_column.str.contains(f"{COMMENT_START}|^```").any()


def _has_padding(ids: pl.DataFrame, separator: str, path: Path) -> bool:
    padding_characters = [
        padding
        for padding in " \t"
        if padding != separator and _contains_any(path, padding.encode())
    ]
    conditions = [
        (pl.col(column).str.starts_with(padding) | pl.col(column).str.ends_with(padding)).any()
        for padding in padding_characters
        for column in ids.columns
    ]
    return bool(conditions) and ids.select(pl.any_horizontal(conditions)).item()


def _ends_in_open_quote(path: Path, separator: str) -> bool:
    """Detect a field that is truncated after its opening quote, on which polars panics."""
    return _read_last_bytes(path).rstrip().endswith((f'{separator}"'.encode(), b'\n"'))


def _read_last_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 8, 0))
        return file.read()


def _contains_any(path: Path, byte_values: bytes) -> bool:
    """Return whether the file contains any of `byte_values`, which is faster than testing cells."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(bytes([byte_value])) >= 0 for byte_value in byte_values)
