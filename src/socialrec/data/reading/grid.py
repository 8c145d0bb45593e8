"""Building a table from a grid of text cells, which may include titles and comments.

A grid is a frame with the columns `line` and `cells`.
"""

from functools import cache

import polars as pl

from socialrec.data.config import DataConfig
from socialrec.data.reading import limits, shapes
from socialrec.data.reading.header import COMMENT_PREFIXES, COMMENT_START, Row, split_header
from socialrec.data.reading.names import PAIRS, TableSchema, rank_column_name
from socialrec.data.reading.table import SAMPLE_ROWS, Table
from socialrec.data.reading.times import is_mostly_times
from socialrec.data.reading.values import NUMBER, is_mostly_numeric

MAX_LEADING_COMMENTS = 1000
CELLS = pl.col("cells")
HAS_COMMENT_PREFIX = pl.any_horizontal(
    CELLS.list.first().str.starts_with(prefix) for prefix in COMMENT_PREFIXES
)


def list_rows(grid: pl.DataFrame) -> list[Row]:
    return [Row(line, cells) for line, cells in grid.iter_rows() if any(cells)]


def build_table(
    name: str, grid: pl.DataFrame, schema: TableSchema, config: DataConfig, first_line: str = ""
) -> Table:
    """Build the table in `grid`, without its titles, comments and blank rows.

    Args:
        first_line: The unparsed first line of a text file.
    """
    grid = grid.filter(CELLS.list.join("") != "")
    limits.check_row_count(name, grid.height)
    header_row, first_rows = split_header(name, _sample_rows(grid), schema, config)
    header = header_row.cells if header_row else None
    grid = grid.filter(pl.col("line") >= first_rows[0].line) if first_rows else grid.clear()

    lengths = grid.filter(~HAS_COMMENT_PREFIX)["cells"].list.len()
    lengths = lengths if len(lengths) else grid["cells"].list.len()
    modal_length = max(lengths.mode(), default=0)
    if header and modal_length == len(header) + 1 and _has_row_names(grid, header, first_line):
        header = ["", *header]
    column_count = len(header) if header else modal_length
    grid = _drop_comments(grid, column_count, schema)
    if len(header or []) <= 2 and len(schema.required) > 1:
        cells = _drop_trailing_blanks(grid["cells"])
        if shapes.is_adjacency_list(cells):
            return _build_adjacency_table(name, header, grid.with_columns(cells), schema)

    if header is None:  # a separator at the end of every line adds no column
        while column_count > 1 and _is_blank_column(grid, column_count - 1):
            column_count -= 1
    message = pl.format(
        f"there are {{}} fields where {column_count} are expected, "
        "as if a value that holds the separator lacked quotes",
        CELLS.list.len(),
    )
    is_too_long = CELLS.list.slice(column_count).list.join("") != ""
    row_errors = grid.select(pl.when(is_too_long).then(message)).to_series()

    @cache
    def get_column(index: int) -> pl.Series:
        return grid["cells"].list.get(index, null_on_oob=True).replace("", None)

    return Table(name, header, column_count, grid.height, get_column, grid["line"], row_errors)


def _sample_rows(grid: pl.DataFrame) -> list[Row]:
    """Return the first rows, which may have a header, and an order-independent sample."""
    comment_count = grid.head(MAX_LEADING_COMMENTS).filter(HAS_COMMENT_PREFIX).height
    first_rows = grid.head(comment_count + SAMPLE_ROWS)
    sample = grid.bottom_k(5 * SAMPLE_ROWS, by=CELLS.list.join("\t").hash())
    return list_rows(pl.concat([first_rows, sample]).unique("line").sort("line"))


def _has_row_names(grid: pl.DataFrame, header: list[str], first_line: str) -> bool:
    """Return whether the column without a header name is the first, as in R's write.table."""
    names, last_fields = grid["cells"].list.first(), grid["cells"].list.last()
    if not names.is_unique().all() or (last_fields == "").all():
        return False
    if is_mostly_times(last_fields) and not rank_column_name("time", header[-1]):
        return False
    if first_line.startswith('"'):
        return True
    # With commas, the extra field may come from a decimal comma.
    is_row_number = names.cast(pl.Int64, strict=False).is_between(0, len(names)).fill_null(False)
    return "," not in first_line and is_row_number.all()


def _drop_comments(grid: pl.DataFrame, column_count: int, schema: TableSchema) -> pl.DataFrame:
    """Drop rows that start with a comment prefix and are not data, since ids may have it too."""
    if not grid.select(HAS_COMMENT_PREFIX.any()).item():
        return grid
    uncommented_cells = grid.filter(~HAS_COMMENT_PREFIX)["cells"]
    conditions = [
        CELLS.list.slice(column_count).list.join("") == "",
        CELLS.list.eval(pl.element() != "").list.sum() >= min(column_count, 2),
    ]
    for index in range(1, min(column_count, 4)):
        if is_mostly_numeric(uncommented_cells.list.get(index, null_on_oob=True)):
            cell = CELLS.list.get(index, null_on_oob=True).fill_null("")
            conditions.append(cell.str.contains(f"^(?:{NUMBER.pattern})?$"))
    is_prose = CELLS.list.first().str.contains(COMMENT_START) | (CELLS.list.len() == 1)
    return grid.filter(~(HAS_COMMENT_PREFIX & is_prose & ~pl.all_horizontal(conditions)))


def _is_blank_column(grid: pl.DataFrame, index: int) -> bool:
    return (grid["cells"].list.get(index, null_on_oob=True) == "").all()


def _drop_trailing_blanks(cells: pl.Series) -> pl.Series:
    if not (cells.list.last() == "").any():
        return cells
    is_non_empty = pl.element() != ""
    return cells.list.eval(pl.element().filter(is_non_empty.cum_sum(reverse=True) > 0))


def _build_adjacency_table(
    name: str, header: list[str] | None, grid: pl.DataFrame, schema: TableSchema
) -> Table:
    pairs = grid.select("line", source=CELLS.list.first(), target=CELLS.list.slice(1))
    pairs = pairs.explode("target").drop_nulls()
    limits.check_row_count(name, pairs.height)
    columns = pairs.drop("line").get_columns()
    header = header if schema != PAIRS and len(header or []) == 2 else None
    note = "read as an adjacency list, with one row for each listed id"
    return Table(name, header, 2, pairs.height, columns.__getitem__, pairs["line"], notes=(note,))
