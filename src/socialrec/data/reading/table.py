"""The common representation of all input formats, and row validation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.reading.names import format_values

type ColumnIndices = dict[str, int]
"""For each role, its column, counted from 0."""

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Table:
    """The rows of a source, before its columns have roles."""

    name: str
    header: list[str] | None
    column_count: int
    row_count: int
    get_column: Callable[[int], pl.Series]
    """A whole column, in the type that the source stores it in."""
    line_numbers: pl.Series | None = None
    row_errors: pl.Series | None = None
    """For each row, why it could not be split into fields, or null."""
    is_symmetric: bool = False
    """Whether the source declares that each link holds in both directions."""
    notes: tuple[str, ...] = ()
    reparse: Callable[[], Table] | None = None
    """Set by the fast CSV parser: parses again, skipping comments and numbering the lines."""

    def get_label(self, index: int) -> str:
        """Return the value of a column setting that selects column `index`."""
        name = self.header[index] if self.header else ""
        is_usable = name.strip() == name != "" and name.isprintable() and not name.isdecimal()
        return name if is_usable and (self.header or []).count(name) == 1 else str(index + 1)

    def locate_row(self, row: int) -> str:
        if self.line_numbers is None:
            return f"{self.name}, row {row + 1}"
        return f"{self.name}, line {self.line_numbers[row]}"

    def format_preview(self) -> str:
        columns = [self.get_column(index).head(3) for index in range(min(self.column_count, 9))]
        rows = [list(map(format_cell, row)) for row in zip(*columns, strict=True)]
        rows = [self.header, *rows] if self.header else rows
        return "It begins " + " ".join(f"[{format_values(row)}]" for row in rows[:3])


def format_cell(value: object) -> str:
    if isinstance(value, pl.Series):
        return str(value.head(3).to_list())
    text = "" if value is None else str(value)
    return text.removesuffix(".0") if isinstance(value, float) else text


class RowError(SocialrecError):
    """An error that names a row."""


class Violation(NamedTuple):
    is_invalid: pl.Series
    describe_row: Callable[[int], str]
    advice: str = ""


@dataclass
class RowValidator:
    """Collects the invalid rows of a table, so that they are reported or dropped together."""

    table: Table
    violations: list[Violation] = field(default_factory=list)

    def flag_rows(
        self, is_invalid: pl.Series, describe_row: Callable[[int], str], advice: str = ""
    ) -> None:
        if is_invalid.any():
            self.violations.append(Violation(is_invalid.fill_null(False), describe_row, advice))

    def flag_malformed_rows(self) -> None:
        if (row_errors := self.table.row_errors) is not None:
            self.flag_rows(row_errors.is_not_null(), row_errors.item)

    def flag_values(
        self, column: pl.Series, is_invalid: pl.Series, cause: str, advice: str = ""
    ) -> None:
        """Flag the rows in which `column`, which is named after its role, has a bad value."""

        def describe_row(row: int) -> str:
            text = format_cell(column[row])
            return f"the {column.name} " + (f"{text[:60]!r} {cause}" if text else "is missing")

        self.flag_rows(is_invalid, describe_row, advice)

    def find_rows_to_skip(self, *, may_skip: bool) -> pl.Series | None:
        """Return a mask of the invalid rows, or None if there are none.

        Raises:
            RowError: Unless `may_skip`. Also if most rows are invalid, which indicates a
                wrong column or format.
        """
        if not self.violations:
            return None
        masks = (pl.lit(violation.is_invalid) for violation in self.violations)
        is_invalid = pl.select(pl.any_horizontal(masks)).to_series()
        invalid_count, row_count = int(is_invalid.sum()), len(is_invalid)
        is_minority = 2 * invalid_count <= row_count
        if may_skip and is_minority:
            return is_invalid
        row = is_invalid.arg_true()[0]
        first_violation = next(
            violation for violation in self.violations if violation.is_invalid[row]
        )
        skip_advice = "set data.on_invalid_row=skip to drop invalid rows" * is_minority
        advice = ", or ".join(filter(None, [first_violation.advice, skip_advice]))
        raise RowError(
            f"{self.table.locate_row(row)}: {first_violation.describe_row(row)} "
            f"(invalid rows: {invalid_count:,} of {row_count:,}){'; ' * bool(advice)}{advice}"
        )
