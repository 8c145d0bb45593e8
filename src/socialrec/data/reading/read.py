"""The reader's entry points: open a source, assign roles to its columns and convert them."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading import typed
from socialrec.data.reading.archives import extract_table_file, read_first_bytes
from socialrec.data.reading.conversion import ParsedTable, convert_table
from socialrec.data.reading.layout import Layout, apply_layout, build_probe_config, has_same_columns
from socialrec.data.reading.names import LINKS, PAIRS, RATINGS, TableSchema
from socialrec.data.reading.table import RowError, Table
from socialrec.data.reading.text import open_text

log = logging.getLogger(__name__)


class ArrowStream(Protocol):
    """What pandas, polars and Arrow tables have in common."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type Source = str | os.PathLike[str] | pl.LazyFrame | ArrowStream
"""A path, or a pandas, polars or Arrow table."""


def read_ratings(source: Source, config: DataConfig, member: str | None = None) -> pl.DataFrame:
    """Read the columns user, item and, if present, rating, count and time, row by row."""
    return parse_source(source, RATINGS, config, member).frame


def read_links(source: Source, config: DataConfig, member: str | None = None) -> pl.DataFrame:
    """Read the columns truster, trustee, weight and any time, keeping distrust and duplicates."""
    return parse_source(source, LINKS, config, member).frame


def read_pairs(source: Source, config: DataConfig) -> pl.DataFrame:
    """Read the columns user and item from a table of pairs or of ratings."""
    return parse_source(source, PAIRS, config).frame


def read_ids(source: Source, role: Literal["user", "item"]) -> pl.Series:
    """Read the only column of `source`, or the one whose name matches `role`."""
    schema = TableSchema(f"{role}s", (role,), (), f"{role}s?")
    return parse_source(source, schema, DataConfig()).frame.to_series()


def parse_source(
    source: Source,
    schema: TableSchema,
    config: DataConfig,
    member: str | None = None,
    layout: Layout | None = None,
    *,
    allow_empty: bool = False,
) -> ParsedTable:
    """Read a table of `schema`, and record the column assignment and the dropped rows.

    Args:
        member: The name of the archive member, if the standard file names do not identify it.
        layout: The layout of a model's training file. It supplies what `config` leaves unset.
        allow_empty: Whether a table without rows is valid. A table of links always is.
    """
    is_file = isinstance(source, str | os.PathLike)
    if layout and is_file:
        config = _resolve_layout(source, schema, config, layout)
    with open_table(source, schema, config, member) as table:
        if layout and not is_file:  # a stream can be opened only once
            config = apply_layout(layout, table, schema, config)
        parsed = convert_or_reparse(partial(convert_table, schema=schema), table, config)
    if parsed.frame.is_empty() and not allow_empty and schema != LINKS:
        if parsed.unrated_count:
            raise SocialrecError(f"{parsed.name}: the count or event weight of every row is 0")
        if schema == RATINGS or not parsed.column_count:
            raise SocialrecError(
                f"{parsed.name} is empty{' but for its header' * bool(parsed.header)}"
            )
    if parsed.invalid_count:
        log.warning("%s: skipped invalid rows: %d", parsed.name, parsed.invalid_count)
    return parsed


@contextmanager
def open_table(
    source: Source, schema: TableSchema, config: DataConfig, member: str | None = None
) -> Iterator[Table]:
    if not isinstance(source, str | os.PathLike):
        yield typed.open_frame(source, f"the table of {schema.name}")
        return
    with extract_table_file(Path(source).expanduser(), schema, member) as (path, name):
        magic = read_first_bytes(path, 8)
        if magic.startswith(b"PAR1") and not magic.decode("latin-1").isprintable():
            yield typed.open_parquet(path, name)
        elif magic.startswith((b"MATLAB 5", b"MATLAB 7")):
            yield typed.open_mat(path, name, schema)
        elif magic.startswith(b"PK\x03\x04"):
            yield typed.open_workbook(path, name, schema, config)
        elif magic.startswith(
            (b"\x93NUMPY", b"\x80", b"\xd0\xcf\x11\xe0", b"ARROW1\0", b"\x89HDF")
        ):
            raise SocialrecError(f"{name} is in an unsupported format; save it as CSV or Parquet")
        else:
            with open_text(path, name, schema, config) as table:
                yield table


def convert_or_reparse[T](convert: Callable[..., T], table: Table, config: DataConfig) -> T:
    """Return `convert(table, config=config)`, with the tolerant parser if a row is invalid."""
    if table.reparse:
        with suppress(RowError):  # the row may be a comment, and needs a line number if not
            return convert(table, config=config.replace(on_invalid_row="error"))
        table = table.reparse()
    return convert(table, config=config)


def _resolve_layout(
    source: Source, schema: TableSchema, config: DataConfig, layout: Layout
) -> DataConfig:
    """Return `config` with the settings of `layout` that apply to the file `source`."""
    probe_config = build_probe_config(layout, schema, config, same_format=True)
    with suppress(SocialrecError), open_table(source, schema, probe_config) as table:
        if has_same_columns(layout, table):
            return apply_layout(layout, table, schema, config)
    probe_config = build_probe_config(layout, schema, config, same_format=False)
    with open_table(source, schema, probe_config) as table:
        return apply_layout(layout, table, schema, config)
