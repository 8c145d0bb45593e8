"""The tolerant parser: splits text into a grid with line numbers. It is slower than polars'."""

import re

import polars as pl

from socialrec.data.reading.header import COMMENT_START
from socialrec.data.reading.values import NUMBER

SPACES = " "
"""As a separator: any run of spaces and tabs."""
UNSEPARATED = ""

QUOTED = r'"(?:[^"]|"")*"'
LINE_END = r"\r\n|\r|\n"
NUMBER_FIELD_COUNT = 8
"""How many leading fields are compared, to distinguish a row from a line of prose."""


def split_text(text: str, separator: str) -> pl.DataFrame:
    """Split `text` into a grid. Cells are stripped of spaces, except within quotes."""
    has_quotes = '"' in text
    records = _split_quoted_records(text, separator) if has_quotes else split_lines(text)
    grid = _split_fields(records, separator, has_quotes=has_quotes)
    if has_quotes and separator != UNSEPARATED:
        multiline_records = records.filter(pl.col("record").str.contains("[\r\n]"))
        if multiline_records.height:
            return _split_at_unmatched_quotes(grid, multiline_records, separator)
    return grid


def _split_at_unmatched_quotes(
    grid: pl.DataFrame, records: pl.DataFrame, separator: str
) -> pl.DataFrame:
    """Read multi-line `records` line by line, where their lines are complete rows themselves.

    Such a record starts at an unmatched quote in one row, and ends at another in a later row.
    """
    lines = (
        records.select(start="line", record=pl.col("record").str.replace_all(LINE_END, "\n"))
        .with_columns(pl.col("record").str.split("\n"))
        .explode("record")
        .with_columns(line=pl.col("start") + pl.int_range(pl.len()).over("start").cast(pl.UInt32))
        .filter(pl.col("record").str.strip_chars() != "")
    )
    first_separator = f"^[^{re.escape(separator)}]*{re.escape(separator)}"
    lines = lines.with_columns(is_padded=pl.col("record").str.contains(first_separator + " "))
    lines = _split_fields(lines, separator, has_quotes=True)
    cells = pl.col("cells")
    is_row = cells.list.len() >= grid["cells"].list.len().mode().max()
    if separator != "\t":
        # Prose may hold as many separators, but with spaces, and without the row's numbers.
        is_number = [
            cells.list.get(index, null_on_oob=True)
            .str.contains(f"^(?:{NUMBER.pattern})$")
            .fill_null(False)
            for index in range(NUMBER_FIELD_COUNT)
        ]
        shares_number = pl.any_horizontal(field & field.first() for field in is_number)
        is_row &= shares_number | ~shares_number.first()
        is_row &= pl.col("is_padded") == pl.col("is_padded").first()
    has_unmatched_quote = (is_row.mean() > 0.5) & (is_row.all() | (is_row.sum() > 2))
    rows = lines.filter(has_unmatched_quote.over("start")).drop("is_padded")
    other_rows = grid.join(rows, left_on="line", right_on="start", how="anti")
    return pl.concat([other_rows, rows.drop("start")]).sort("line")


def _split_fields(records: pl.DataFrame, separator: str, *, has_quotes: bool) -> pl.DataFrame:
    record = pl.col("record")
    if separator == SPACES:
        # A comment stays in one cell, so that its words are not parsed as a row.
        cells = record.str.strip_chars_start(" \t").str.extract_all(
            rf"{COMMENT_START}.*|{QUOTED}(?:[ \t]|$)|[^ \t]+"
        )
    elif separator == UNSEPARATED:
        cells = pl.concat_list(record)
    elif has_quotes:
        delimiter = re.escape(separator)
        cells = (record + separator).str.extract_all(rf"(?s)(?: *{QUOTED} *|.*?){delimiter}")
        cells = cells.list.eval(pl.element().str.strip_suffix(separator))
    else:
        cells = record.str.split(separator)
    cell = pl.element().str.strip_chars(" \t")
    if has_quotes:
        unquoted_cell = (
            cell.str.slice(1).str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        )
        cell = pl.when(cell.str.contains(f"^{QUOTED}$")).then(unquoted_cell).otherwise(cell)
    grid = records.lazy().select(pl.exclude("record"), cells=cells.list.eval(cell))
    return grid.collect(engine="streaming")


def split_lines(text: str) -> pl.DataFrame:
    """Return the columns `line` and `record`, with one record for each line."""
    lines = pl.Series([text.replace("\r\n", "\n").replace("\r", "\n")]).str.split("\n")[0]
    return pl.DataFrame({"record": lines}).with_row_index("line", 1)


def _split_quoted_records(text: str, separator: str) -> pl.DataFrame:
    """Split `text` into records, which may contain line endings within quoted fields."""
    delimiter = r"[ \t]" if separator == SPACES else re.escape(separator)
    unquoted = r' *(?:[^" \r\n][^\r\n]*?)??'
    earlier_fields = rf"(?:(?: *{QUOTED} *|{unquoted}){delimiter})*" if separator else ""
    pattern = rf"{earlier_fields}(?: *{QUOTED} *|[^\r\n]*)(?:{LINE_END})"
    records = pl.Series([text + "\n"]).str.extract_all(pattern)[0].to_frame("record")
    line_count = pl.col("record").str.count_matches(LINE_END)
    return records.select(
        line=line_count.cum_sum() - line_count + 1,
        record=pl.col("record").str.strip_chars_end("\r\n"),
    )
