"""Formats whose cells have types: tables in memory, Parquet, MATLAB, Matrix Market and Excel."""

import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from uuid import UUID

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading import limits
from socialrec.data.reading.columns import assign_columns
from socialrec.data.reading.grid import build_table
from socialrec.data.reading.names import TableSchema, select_member
from socialrec.data.reading.table import Table
from socialrec.data.reading.values import INEXACT_ID, INEXACT_ID_ADVICE, format_id

AUTOMATIC_NAME = re.compile(r"(column_|f)?\d+")
NOTES_SHEET = re.compile(r"read ?me|notes?$|about$|info$", re.IGNORECASE)
BYTES_PER_TYPED_ROW = 100


def open_frame(source: Any, name: str) -> Table:
    pandas = sys.modules.get("pandas")  # a pandas frame implies that it is imported
    if pandas and isinstance(source, pandas.DataFrame | pandas.Series):
        frame = pandas.DataFrame(source)
        if any(level and level not in frame.columns for level in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        names = list(map(str, frame.columns))
        return _build_table(name, names, len(frame), lambda i: _convert_pandas(frame.iloc[:, i]))
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if not hasattr(source, "__arrow_c_stream__"):
        raise SocialrecError(
            f"{name} must be a path or a pandas, polars or Arrow table, not {type(source).__name__}"
        )
    table = pl.DataFrame(source)
    names = [column or "0" for column in table.columns]
    return _build_table(name, names, table.height, table.to_series)


def open_parquet(path: Path, name: str) -> Table:
    with translate_parser_errors(name):
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        names = scan.collect_schema().names()
        row_count = scan.select(pl.len()).collect().item()
    _check_size(name, row_count)

    def load_column(index: int) -> pl.Series:
        with translate_parser_errors(name):
            return scan.select(pl.nth(index)).collect().to_series()

    return _build_table(name, names, row_count, load_column)


def open_mat(path: Path, name: str, schema: TableSchema) -> Table:
    import scipy.io

    with translate_parser_errors(name), path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] > 1:
            raise SocialrecError(f"{name} is a MATLAB 7.3 file; save it again with -v7")
        arrays = {key: (shape, dtype) for key, shape, dtype in scipy.io.whosmat(file)}
        key = select_member(schema, list(arrays), name)
        shape, dtype = arrays[key]
        if len(shape) != 2 or shape[1] > 100 or not re.match("double|single|u?int", dtype):
            raise SocialrecError(
                f"{name}: {key!r} is a {dtype} array of shape {shape}; "
                f"it must be numbers, with one row for each of the {schema.name}"
            )
        _check_size(name, shape[0])
        limits.check_byte_count(f"{name}, uncompressed,", 8 * shape[0] * shape[1])
        array = scipy.io.loadmat(file, variable_names=[key])[key]
        frame = pl.DataFrame(array.astype(array.dtype.newbyteorder("=")), orient="row")
    return open_frame(frame, name)


def open_matrix_market(path: Path, name: str, schema: TableSchema) -> Table:
    """Open the stored entries, with 1-based indices as ids. SciPy mirrors a symmetric matrix."""
    import scipy.io

    with translate_parser_errors(name):
        _, _, entry_count, storage, field, _ = scipy.io.mminfo(path)
        if storage != "coordinate" or field == "complex":
            raise SocialrecError(
                f"{name} is a Matrix Market file of {field} values in {storage} format; "
                f"write the {schema.name} as real values in coordinate format"
            )
        _check_size(name, entry_count)
        matrix = scipy.io.mmread(path, spmatrix=False)
    columns = [matrix.row + 1, matrix.col + 1] + [matrix.data] * (field != "pattern")
    return open_frame(pl.DataFrame(columns, orient="col"), name)


def open_workbook(path: Path, name: str, schema: TableSchema, config: DataConfig) -> Table:
    import fastexcel

    with translate_parser_errors(name):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        limits.check_compression_ratio(name, path.stat().st_size, size)
        workbook = fastexcel.read_excel(path.read_bytes())
        load_sheet = partial(workbook.load_sheet, header_row=None, skip_rows=0)
        sheets = {title: load_sheet(title, dtypes="string") for title in workbook.sheet_names}
        non_empty_titles = [title for title, sheet in sheets.items() if sheet.width]
        if not non_empty_titles:
            return open_frame(pl.DataFrame(), name)
        table_titles = [
            title for title in non_empty_titles if sheets[title].width >= len(schema.required)
        ]
        table_titles = [title for title in table_titles if not NOTES_SHEET.match(title)]
        title = select_member(schema, table_titles or non_empty_titles, name)
        frame = sheets[title].to_polars()
    grid = frame.select(cells=pl.concat_list(pl.all().fill_null(""))).with_row_index("line", 1)
    table = build_table(name, grid, schema, config)
    if table.line_numbers is None or not table.row_count:
        return table

    # Excel keeps 15 digits of a number, so a longer id is exact only if it is stored as text.
    for index in range(table.column_count):
        rows = table.get_column(index).str.contains(r"^\d{16,}$").arg_true()
        if len(rows):
            typed_frame = load_sheet(title, skip_rows=table.line_numbers[0] - 1).to_polars()
            indices = assign_columns(table, schema, config)
            if index in map(indices.get, schema.id_roles) and typed_frame.dtypes[index].is_float():
                raise SocialrecError(
                    f"{table.locate_row(rows[0])}: {table.get_column(index)[rows[0]]} "
                    f"{INEXACT_ID}; {INEXACT_ID_ADVICE}"
                )
    return table


@contextmanager
def translate_parser_errors(name: str) -> Iterator[None]:
    try:
        yield
    except SocialrecError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # the types differ by parser
        cause = str(error).partition("\n")[0]
        raise SocialrecError(f"{name} is damaged: {cause}") from error


def _check_size(name: str, row_count: int) -> None:
    limits.check_row_count(name, row_count)
    limits.check_parse_memory(name, BYTES_PER_TYPED_ROW * row_count)


def _build_table(
    name: str, names: list[str], row_count: int, load_column: Callable[[int], pl.Series]
) -> Table:
    """Build a table that loads each column lazily."""
    limits.check_row_count(name, row_count)
    header = None if all(map(AUTOMATIC_NAME.fullmatch, names)) else names
    return Table(name, header, len(names), row_count, cache(load_column))


def _convert_pandas(column: Any) -> pl.Series:
    # Arrow has no type for a mix of 7 and "a" or for 20-digit numbers, and makes bytes of a UUID.
    if not (column.dtype == object and isinstance(next(iter(column.dropna()), None), UUID)):
        with suppress(
            ValueError, TypeError, OverflowError, NotImplementedError, pl.exceptions.PolarsError
        ):
            return pl.Series(pl.from_pandas(column.rename("")))
    values = column.astype(object).where(column.notna(), None).to_list()
    try:
        return pl.Series([value if value is None else format_id(value) for value in values])
    except SocialrecError:  # an error only if the column gets a role
        return pl.Series(values, dtype=pl.Object)
