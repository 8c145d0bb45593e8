"""Choosing the separator of delimited text."""

import re
from typing import NamedTuple

import polars as pl

from socialrec.data.config import DataConfig
from socialrec.data.reading.grid import list_rows
from socialrec.data.reading.header import (
    COMMENT_PREFIXES,
    Row,
    find_named_header,
    select_modal_rows,
)
from socialrec.data.reading.names import (
    ITEMS,
    KNOWN_NAMES,
    LINKS,
    RATINGS,
    TableSchema,
    normalize_column_name,
)
from socialrec.data.reading.splitting import SPACES, UNSEPARATED, split_lines, split_text
from socialrec.data.reading.table import SAMPLE_ROWS
from socialrec.data.reading.values import is_number

SEPARATORS = ("\t", "::", ";", ",", "|", SPACES)
"""The earlier ones are the less likely to occur inside a value."""


class SeparatorScore(NamedTuple):
    """How well a separator splits text into a table, the most significant criterion first."""

    has_named_header: bool = False
    has_expected_columns: bool = False
    numeric_row_count: int = 0
    is_regular: bool = False


def detect_separator(
    text: str, schema: TableSchema, config: DataConfig
) -> tuple[str, SeparatorScore]:
    """Return the separator with the highest score on `text`, a sample of lines."""
    lines = [line for line in text.splitlines() if line and not line.startswith(COMMENT_PREFIXES)]
    if schema == LINKS and lines and all(re.match(r"[^\s,;:|]+:(\s|$)", line) for line in lines):
        return ":", SeparatorScore()  # an adjacency list such as "ann: bob, cy"
    candidates = [
        separator
        for separator in SEPARATORS
        if separator in text or (separator == SPACES and "\t" in text)
    ]
    if schema == ITEMS:
        candidates.append(UNSEPARATED)
    elif not candidates or len(schema.required) == 1:
        candidates.insert(0, UNSEPARATED)
    scores = {
        separator: _score_separator(text, separator, schema, config) for separator in candidates
    }
    return max(scores.items(), key=lambda entry: entry[1])


def sample_lines(text: str) -> str:
    """Return a sample of the lines of `text` that does not depend on their order."""
    lines, line_hash = split_lines(text).filter(pl.col("record") != ""), pl.col("record").hash()
    return "\n".join(lines.bottom_k(SAMPLE_ROWS, by=line_hash).sort(line_hash)["record"])


def split_comment_header(grid: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Split a header comment such as "# user item rating" in space-separated text into cells."""
    if separator != SPACES:
        return grid
    rows = list_rows(grid.head(5 * SAMPLE_ROWS))
    width = max((row.trimmed_length for row in select_modal_rows(rows)), default=0)
    for row in rows:
        if row.has_comment_prefix and row.trimmed_length == 1:
            tokens = row.cells[0].split()[1:]
            names = map(normalize_column_name, tokens[:2])
            if len(tokens) == width > 1 and KNOWN_NAMES.issuperset(names):
                cells = pl.lit([f"# {tokens[0]}", *tokens[1:]])
                is_header = pl.col("line") == row.line
                return grid.with_columns(cells=pl.when(is_header).then(cells).otherwise("cells"))
    return grid


def split_rows(text: str, separator: str) -> list[Row]:
    return list_rows(split_comment_header(split_text(text, separator), separator))


def _score_separator(
    text: str, separator: str, schema: TableSchema, config: DataConfig
) -> SeparatorScore:
    rows = split_rows(text, separator)
    modal_rows = select_modal_rows(rows)
    width = max((row.trimmed_length for row in modal_rows), default=0)
    header = find_named_header(rows, schema, config)
    if header and (len(header.cells) == 1) == (separator == UNSEPARATED):
        return SeparatorScore(True, separator != SPACES or len(header.cells) == width)
    numeric_row_count = sum(all(map(is_number, r.cells[: r.trimmed_length])) for r in modal_rows)
    data_row_count = sum(not row.has_comment_prefix for row in rows)
    if len(schema.required) == 1 and schema != ITEMS:  # ids can contain spaces and commas
        is_regular = len(modal_rows) >= data_row_count and (
            separator != SPACES or numeric_row_count > 0
        )
    else:
        is_regular = len(modal_rows) >= data_row_count / 2
    if width < 2 or not is_regular:
        return SeparatorScore()
    # In `ann tea 3,5` the spaces separate, and in `ann,The Big Sleep` the comma does.
    rated_row_count = sum(any(map(is_number, row.cells[2:])) for row in modal_rows)
    has_value_column = schema != RATINGS or 2 * rated_row_count > len(modal_rows)
    return SeparatorScore(False, has_value_column, numeric_row_count, is_regular=True)
