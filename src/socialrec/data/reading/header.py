"""Distinguishing titles, comments and the header from data, in the first rows of a grid."""

import re
from collections import Counter
from dataclasses import dataclass

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading.columns import (
    format_setting_keys,
    get_column_settings,
    match_column_names,
)
from socialrec.data.reading.names import (
    ITEMS,
    KNOWN_NAMES,
    RATINGS,
    TableSchema,
    format_values,
    normalize_column_name,
)
from socialrec.data.reading.table import ColumnIndices
from socialrec.data.reading.values import is_number

COMMENT_PREFIXES = ("#", "%", "//", "```")
COMMENT_START = r"^(?:[#%]+|//)(?:\s|$)"
"""A comment prefix followed by whitespace, which is rare in an id."""
MAX_TITLE_ROWS = 30


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def non_empty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def has_comment_prefix(self) -> bool:
        return self.cells[0].startswith(COMMENT_PREFIXES)

    @property
    def trimmed_length(self) -> int:
        """Return the number of cells, without the empty ones at the end."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)


def select_modal_rows(rows: list[Row]) -> list[Row]:
    """Return the rows of the most common length, ignoring possible comments."""
    candidates = [row for row in rows if not row.has_comment_prefix] or rows
    counts = Counter(len(row.cells) for row in candidates)
    length = max(counts, key=lambda length: (counts[length], length), default=0)
    return [row for row in candidates if len(row.cells) == length]


def find_named_header(rows: list[Row], schema: TableSchema, config: DataConfig) -> Row | None:
    """Return the row that names the required columns of `schema`, unless data precedes it."""
    fallback_row = None
    settings = get_column_settings(schema, config)
    for index, row in enumerate(
        rows[: MAX_TITLE_ROWS + sum(row.has_comment_prefix for row in rows)]
    ):
        named_indices = match_column_names(row.cells, schema.roles, settings)
        if not set(schema.required) <= set(named_indices) or _has_numbered_ids(
            row, rows[index + 1 :]
        ):
            continue
        if schema == ITEMS and _is_item_row(row, named_indices["item_id"], rows[index + 1 :]):
            continue
        if any(_is_data(row_above, row, named_indices, schema) for row_above in rows[:index]):
            break
        rows_below = select_modal_rows(rows[index + 1 :])
        if not rows_below or len(rows_below[0].cells) == len(row.cells):
            return row
        if not row.has_comment_prefix:
            fallback_row = fallback_row or row  # it may be a title above the real header
    return fallback_row


def split_header(
    name: str, rows: list[Row], schema: TableSchema, config: DataConfig
) -> tuple[Row | None, list[Row]]:
    """Return the header, if there is one, and the rows after it and after any titles."""
    if header := find_named_header(rows, schema, config):
        data_rows = [row for row in rows if row.line > header.line]
        has_only_ids = schema != RATINGS or len(header.cells) == 2
        is_ambiguous = has_only_ids and any(_is_pair_above(row, header) for row in rows)
        return (
            (header, data_rows)
            if not is_ambiguous or _resolve_header_setting(name, header, schema, config)
            else (None, rows)
        )
    while rows and _is_title(rows, schema):
        rows = rows[1:]
    if rows and _is_range_header(rows[0], rows[1:]):
        return None, rows[1:]
    if not rows or _has_numbered_ids(rows[0], rows[1:]):
        return None, rows
    first, rows_below = rows[0], select_modal_rows(rows[1:])
    if config.header is None and _has_words_above_numbers(first, rows_below):
        return first, rows[1:]
    if schema == ITEMS:  # data.header describes the interactions
        is_header = _differs_from_data(first, rows_below, schema)
        return (first, rows[1:]) if is_header else (None, rows)
    if _has_known_names(first) or (
        _differs_from_data(first, rows_below, schema)
        and _resolve_header_setting(name, first, schema, config)
    ):
        return first, rows[1:]
    return None, rows


def _resolve_header_setting(name: str, row: Row, schema: TableSchema, config: DataConfig) -> bool:
    """Return `data.header` for an ambiguous row, or raise an error if it is unset."""
    if config.header is not None:
        return config.header
    cause = f"cannot tell whether [{format_values(row.cells)}] is a header or data"
    if schema == RATINGS and len(row.cells) > 2 and not is_number(row.cells[2]):
        cause += f" whose rating {format_values(row.cells[2:3])!r} is not a number"
    keys = format_setting_keys(schema, schema.required)
    advice = f"name its columns with {keys}, or set data.header to true or false"
    if len(schema.required) == 1:
        advice = f"start the file with a header with {schema.required[0]!r}"
    raise SocialrecError(f"{name}, line {row.line}: {cause}; {advice}")


def _is_range_header(row: Row, rows_below: list[Row]) -> bool:
    """Return whether `row` is pandas' default header 0,1,2 above non-numeric ids."""
    is_range = row.cells == list(map(str, range(len(row.cells)))) and len(row.cells) > 1
    return (
        is_range
        and len(rows_below) > 2
        and not any(is_number(other.cells[0]) for other in rows_below)
    )


def _is_data(row: Row, header: Row, named_indices: ColumnIndices, schema: TableSchema) -> bool:
    """Return whether a row above `header` has its shape and numeric cells, or is a single id."""
    if row.has_comment_prefix or len(row.cells) != len(header.cells):
        return False
    if len(header.cells) == 1:
        return " " not in row.cells[0]
    if schema == ITEMS:  # its cells can all be text
        is_id_name = "id" in header.cells[named_indices["item_id"]].lower()
        return row.line == header.line - 1 and len(row.non_empty_cells) > 1 and not is_id_name
    value_roles = [role for role in ("rating", "count") if role in named_indices]
    numeric_roles = value_roles or schema.required
    cells = {role: row.cells[named_indices[role]] for role in (*schema.required, *value_roles)}
    return all(cells.values()) and all(is_number(cells[role]) for role in numeric_roles)


def _is_item_row(row: Row, index: int, rows_below: list[Row]) -> bool:
    """Return whether the name in cell `index`, such as "Book", is a category or a title."""
    is_repeated = any(other.cells[index : index + 1] == [row.cells[index]] for other in rows_below)
    return is_number(row.cells[0]) or (is_repeated and index > 0)


def _is_pair_above(row: Row, header: Row) -> bool:
    """Return whether a row right above the header could as well be a pair of ids."""
    has_header_shape = len(row.non_empty_cells) == len(header.cells) and not re.search(
        "[ :]", row.cells[0]
    )
    return row.line == header.line - 1 and has_header_shape and not row.has_comment_prefix


def _has_numbered_ids(row: Row, rows_below: list[Row]) -> bool:
    """Return whether names such as user1 and user2 are ids, because user3 follows."""
    id_templates = {re.sub(r"\d+", "0", cell) for cell in row.cells[:2]} - {*row.cells, "0"}
    ids = (cell for other in rows_below for cell in other.cells[:2])
    return bool(id_templates) and any(re.sub(r"\d+", "0", cell) in id_templates for cell in ids)


def _has_recurring_ids(row: Row, rows_below: list[Row]) -> bool:
    ids = {cell for other in rows_below for cell in other.cells[:2]}
    return any(cell in ids for cell in row.non_empty_cells[:2])


def _is_title(rows: list[Row], schema: TableSchema) -> bool:
    """Return whether the first row is prose. A row that could be invalid data is not."""
    row, rows_below = rows[0], select_modal_rows(rows[1:])
    if not rows_below or rows_below[0].has_comment_prefix:
        return row.has_comment_prefix and len(row.non_empty_cells) < len(schema.required)
    width = max(other.trimmed_length for other in rows_below)
    if width == 1 or is_number(row.cells[0]) or _has_recurring_ids(row, rows_below):
        return False
    if len(row.cells) == len(rows_below[0].cells) and len(row.non_empty_cells) > 1:
        lacks_value = any(map(is_number, rows_below[0].cells[2:])) and not any(
            map(is_number, row.cells)
        )
        return lacks_value and re.match(COMMENT_START, row.cells[0]) is not None
    if re.match(f"{COMMENT_START}|sep=|```", row.cells[0]) or (
        row.has_comment_prefix and len(row.non_empty_cells) == 1
    ):
        return True
    if _has_known_names(row) or any(map(is_number, row.cells[2:3])):
        return False
    is_above_blank_line = rows_below[0].line - row.line > rows.index(rows_below[0])
    is_phrase = len(row.non_empty_cells) == 1 and " " in row.non_empty_cells[0]
    return (
        is_above_blank_line or is_phrase or all(is_number(other.cells[0]) for other in rows_below)
    )


def _has_known_names(row: Row) -> bool:
    if any(map(is_number, row.cells)):
        return False
    if len(row.cells) == 1:  # in a list of ids, a word such as "game" is an id
        return re.fullmatch(r"(?i)(user|item)[ _]?(id)?", row.cells[0]) is not None
    return sum(normalize_column_name(cell) in KNOWN_NAMES for cell in row.non_empty_cells) >= 2


def _has_words_above_numbers(row: Row, rows_below: list[Row]) -> bool:
    """Return whether `row` has no number, and is above at least three numeric columns."""
    if (
        not rows_below
        or len(row.cells) != len(rows_below[0].cells)
        or any(map(is_number, row.cells))
    ):
        return False
    columns = zip(row.cells, *(other.cells for other in rows_below), strict=True)
    numeric_count = sum(
        bool(name) and any(cells) and all(map(is_number, filter(None, cells)))
        for name, *cells in columns
    )
    return numeric_count >= 3


def _differs_from_data(row: Row, rows_below: list[Row], schema: TableSchema) -> bool:
    """Return whether a first row without standard names is unlike the data, as a header is."""
    ids = row.cells[: min(len(schema.required), 2)]
    if not rows_below or _has_recurring_ids(row, rows_below) or any(map(is_number, ids)):
        return False
    columns = list(zip(*(other.cells for other in rows_below), strict=True))
    is_numeric = [all(map(is_number, column)) for column in columns]
    is_above_numeric_ids = all(is_numeric[: len(ids)])
    if any(map(is_number, row.cells)):
        return is_above_numeric_ids and len(rows_below) >= 10
    has_id_name = any(re.search(r"(^|[ _])(id|ID|name)$|[a-z]I[dD]$", cell) for cell in ids)
    has_known_name = any(normalize_column_name(cell) in KNOWN_NAMES for cell in ids)
    has_text_above_number = any(map(all, zip(row.cells[2:], is_numeric[2:], strict=False)))
    ids_have_digits = all(
        re.search(r"\d", cell) for column in columns[: len(ids)] for cell in column
    )
    has_text_above_ids = (
        ids_have_digits and len(rows_below) >= 3 and not re.search(r"\d", "".join(ids))
    )
    return (
        is_above_numeric_ids
        or has_id_name
        or has_known_name
        or has_text_above_number
        or has_text_above_ids
    )
