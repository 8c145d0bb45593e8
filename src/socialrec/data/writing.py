"""Tables for the user: CSV, TSV or Parquet files, or aligned columns on the terminal."""

import logging
import sys
import unicodedata
from pathlib import Path

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.core.files import write_file_atomically

log = logging.getLogger(__name__)

SEPARATORS = {".csv": ",", ".tsv": "\t"}
FORMULA_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
FORMULA_PREFIX = rf"^(\s*{FORMULA_SIGN}|[\t\r\n])"
ORDINARY_ID = r"^ *[+\-@][\w .@\-]*$"
"""Without parentheses, `|`, `!` or quotes, a cell can call no function, program or other file."""
SUBTRACTION = r"^ *[+\-][\d. ]+-[\d. \-]+$"
NEEDS_QUOTES = rf"^[ \t]|[ \t]$|[,;\t]\s*{FORMULA_SIGN}"
"""Padding, which readers strip, or text such as `a;=b`, which a spreadsheet may split."""


def validate_output_path(output_path: Path | None, *, spreadsheet: bool = False) -> None:
    """Validate a path for `write_table`, so that a command can fail early."""
    if output_path is None:
        return
    if output_path.is_dir():
        raise SocialrecError(f"{output_path} is a directory; name a file to write")
    allowed_suffixes = [*SEPARATORS] if spreadsheet else [*SEPARATORS, ".parquet"]
    if output_path.suffix.lower() not in allowed_suffixes:
        purpose = "output for a spreadsheet" if spreadsheet else "the output"
        raise SocialrecError(
            f"{output_path}: {purpose} must end in {' or '.join(allowed_suffixes)}"
        )


def write_table(
    table: pl.DataFrame,
    output_path: Path | None,
    *,
    spreadsheet: bool = False,
    exact_ids: bool = False,
) -> None:
    """Write `table` atomically, in the format of the extension of `output_path`.

    In CSV and TSV, an apostrophe is put before text that is a spreadsheet formula.

    Args:
        table: What to write.
        output_path: A .csv, .tsv or .parquet file, or None to print aligned columns.
        spreadsheet: Also escape ordinary ids that start like a formula, quote all text, and write
            a byte order mark.
        exact_ids: Escape nothing.
    """
    validate_output_path(output_path, spreadsheet=spreadsheet)
    if not exact_ids and (
        spreadsheet or (output_path and output_path.suffix.lower() in SEPARATORS)
    ):
        table = _escape_formulas(table, keep_ordinary_ids=not spreadsheet)
    if output_path is None:
        _print_table(table)
        return
    with write_file_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
        if output_path.suffix.lower() == ".parquet":
            table.write_parquet(file)
        else:
            table.write_csv(
                file,
                separator=SEPARATORS[output_path.suffix.lower()],
                quote_style="non_numeric" if spreadsheet or _needs_quotes(table) else "necessary",
                include_bom=spreadsheet,  # without it, Excel does not assume UTF-8
            )


def _escape_formulas(table: pl.DataFrame, *, keep_ordinary_ids: bool) -> pl.DataFrame:
    for column in table.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)):
        is_formula = column.str.contains(FORMULA_PREFIX)
        if keep_ordinary_ids and is_formula.any():
            is_formula &= ~column.str.contains(ORDINARY_ID) | column.str.contains(SUBTRACTION)
        if formula_count := is_formula.sum():
            log.warning(
                "escaped formulas in column %s with an apostrophe: %d, such as %r; "
                "--exact-ids or a .parquet file keeps them exact",
                *(column.name, formula_count, column.filter(is_formula)[0]),
            )
            column = ("'" + column).zip_with(is_formula, column).alias(column.name)
        table = table.with_columns(column)
    return table


def _needs_quotes(table: pl.DataFrame) -> bool:
    text_columns = table.select(pl.col(pl.String))
    return any(column.str.contains(NEEDS_QUOTES).any() for column in text_columns)


def _print_table(table: pl.DataFrame) -> None:
    columns = []
    for column in table:
        cells = [_format_cell(value) for value in (column.name, *column)]
        widths = list(map(_compute_display_width, cells))
        column_width = max(widths)
        paddings = (" " * (column_width - width) for width in widths)
        is_right_aligned = column.dtype.is_numeric()
        columns.append(
            [
                padding + cell if is_right_aligned else cell + padding
                for cell, padding in zip(cells, paddings, strict=True)
            ]
        )
    sys.stdout.writelines("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _format_cell(value: object) -> str:
    """Format a cell, escaping control characters and those that stdout cannot encode."""
    if isinstance(value, float):
        return f"{value:.4f}"
    text = "" if value is None else str(value)
    if text.isascii() and text.isprintable():
        return text
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _compute_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide_count = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide_count - sum(unicodedata.combining(char) > 0 for char in text)
