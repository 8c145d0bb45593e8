"""Files that do not have one row for each rating or link: matrices, blocks and adjacency lists."""

import re

import numpy as np
import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.reading.names import TableSchema, normalize_column_name, rank_column_name
from socialrec.data.reading.table import ColumnIndices, Table, format_cell
from socialrec.data.reading.times import DATE
from socialrec.data.reading.values import cast_to_numbers, is_mostly_numeric

MIN_MATRIX_COLUMNS = 5
MIN_SPARSE_MATRIX_COLUMNS = 15
MIN_EVIDENCE_ROWS = 20


def check_not_blocks(name: str, text: str, schema: TableSchema) -> None:
    """Reject the Netflix Prize layout, in which a line such as `17:` opens an item's rows."""
    if re.match(r"\s*[^\s,;:]+:[ \t]*\r?\n[^\s:]+[,;\t ]\d[^:\n]*\n", text + "\n") and (
        re.match(r"\s*\d+:", text) or len(re.findall(r"(?m)^[^\s,;:]+:\s*$", text)) > 1
    ):
        raise SocialrecError(
            f"{name} is in blocks that each start with an id and a colon, which cannot be read; "
            f"rewrite it with the {', '.join(schema.roles[:3])} in every row"
        )


def check_not_matrix(table: Table, schema: TableSchema, explicit: ColumnIndices) -> None:
    """Reject a wide table, in which the assumed id column is one of many with the same scale."""
    if len(schema.required) > 1 and _is_matrix(table, schema, explicit):
        raise SocialrecError(
            f"{table.name} looks like a matrix with a row for each user, which cannot be read; "
            f"reshape it to the columns {', '.join(schema.roles[:3])}, with that header and one "
            f"row for each filled cell, as pandas.melt does. {table.format_preview()}"
        )


def _is_matrix(table: Table, schema: TableSchema, explicit: ColumnIndices) -> bool:
    roles = (schema.id_roles[1], "rating")
    has_role_name = any(
        rank_column_name(role, name) for role in roles for name in table.header or []
    )
    if table.column_count < 4 or has_role_name:
        return False
    first_column = table.get_column(0)
    if table.column_count <= MIN_MATRIX_COLUMNS and (
        table.row_count < MIN_EVIDENCE_ROWS or not _has_distinct_values(first_column)
    ):
        return False
    # A header of item numbers is not recognized as one, except by its first cell.
    first_cell = format_cell(first_column.first())
    first_row = int(
        not table.header and (not first_cell or bool(rank_column_name("user", first_cell)))
    )
    spans = {}
    for index in range(1, min(table.column_count, 50)):
        column = table.get_column(index).slice(first_row)
        if is_mostly_numeric(column):
            numbers = cast_to_numbers(column).drop_nulls().drop_nans()
            spans[index] = float(np.ptp(numbers.to_numpy())) if len(numbers) else 0.0
    id_index = max(explicit.get(role, index) for index, role in enumerate(schema.id_roles))
    if id_index not in spans or len(spans) < min(MIN_MATRIX_COLUMNS, table.column_count - 1):
        return False
    similar_count = sum(
        spans[id_index] / 1.5 <= span <= spans[id_index] * 1.5 for span in spans.values()
    )
    # The columns of a sparse matrix vary in span, but none spans more than a rating scale.
    is_sparse = len(spans) >= MIN_SPARSE_MATRIX_COLUMNS and max(spans.values()) <= 10
    return similar_count >= 0.7 * len(spans) or is_sparse


def _has_distinct_values(column: pl.Series) -> bool:
    # A repeated value is a counterexample, and the first rows usually have one.
    return all(part.n_unique() == len(part) for part in (column.head(5000), column))


def check_not_single_user(table: Table, indices: ColumnIndices) -> None:
    """Reject the export of one account, for which no column setting can supply the user."""
    header = table.header or []
    rating_name = normalize_column_name(header[indices["rating"]]) if "rating" in indices else ""
    items = table.get_column(indices["item"])
    has_evidence = rating_name.startswith(("my", "your")) or len(items) >= MIN_EVIDENCE_ROWS
    if has_evidence and items.dtype != pl.Object and items.n_unique() > 0.95 * len(items):
        raise SocialrecError(
            f"{table.name} has no user column and one row for each item, like one person's "
            "export; add a column named 'user', and put the ratings of all users in one table"
        )


def is_adjacency_list(cells: pl.Series) -> bool:
    """Return whether rows of text fields are each an id followed by any number of ids."""
    lengths = cells.list.len()
    length_counts = lengths.unique_counts()
    if len(length_counts) < 2 or not (lengths > 2).any():
        return False
    sources, targets = cells.list.first(), cells.list.slice(1).explode().drop_nulls()
    if targets.str.contains(rf"^$|^-\d+$|^-?\d+[.,]\d+$|^(?:{DATE})").any():
        return False
    is_numeric = targets.str.contains(r"^\d+$")
    if is_numeric.any() and not (is_numeric.all() or sources.str.contains(r"^\d+$").any()):
        return False  # weights or ratings beside textual ids
    has_id_shape = targets.str.contains(r"\d").all() or (
        2 * targets.is_in(sources.implode()).sum() > len(targets)
    )
    if not has_id_shape:
        return False
    if not sources.is_unique().all():
        return len(length_counts) > 4 and (length_counts < 0.6 * len(lengths)).all()
    # Rows of up to four numbers may be edges of which only some have a weight or a time.
    return (
        not is_numeric.all()
        or (lengths > 4).any()
        or (len(length_counts) > 2 and targets.str.len_chars().lt(8).all())
    )
