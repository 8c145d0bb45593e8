"""The item table: an id, a title, and attributes that are categories, tags or numbers."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data import validation
from socialrec.data.config import DataConfig
from socialrec.data.reading.attributes import convert_attribute, infer_attribute
from socialrec.data.reading.columns import find_column, require_column
from socialrec.data.reading.names import (
    ITEMS,
    NO_COLUMN,
    format_values,
    normalize_column_name,
    rank_column_name,
)
from socialrec.data.reading.read import Source, convert_or_reparse, open_table
from socialrec.data.reading.table import RowValidator, Table
from socialrec.data.reading.values import (
    cast_to_text,
    convert_ids,
    is_mostly_numeric,
    normalize_integer_ids,
)

log = logging.getLogger(__name__)

TITLE_NAME = re.compile(
    r"(item|movie|film|book|product|game|song|track|artist|business|display|primary|original)?"
    r"(title|name)"
)
TOTAL_LABEL = r"(?i)^(grand )?totals?$"
"""In place of an id, in a spreadsheet's row of sums."""
MAX_DUPLICATE_SHARE = 0.1
"""Of the rows. A table with more repeated ids has one row for each tag of an item."""


@dataclass(frozen=True)
class ParsedItems:
    frame: pl.DataFrame
    """One row for each `id`, sorted. Beside `title`, a String column is a category, a List(String)
    column holds tags, and a Float64 column holds numbers."""
    ignored_columns: tuple[str, ...] = ()
    duplicate_count: int = 0
    invalid_count: int = 0


def read_items(
    source: Source,
    config: DataConfig,
    known_ids: pl.Series | None = None,
    schema: Mapping[str, pl.DataType] | None = None,
    *,
    allow_empty: bool = False,
) -> ParsedItems:
    """Read an item table.

    Args:
        known_ids: The items of the interactions. They identify the id column.
        schema: That of a model's item table. Only its columns are read, with its types.
        allow_empty: Whether a table without rows, or without any of `known_ids`, is valid.
    """
    with open_table(source, ITEMS, config) as table:
        if table.row_count:
            convert = partial(_convert_table, known_ids=known_ids, schema=schema)
            items = convert_or_reparse(convert, table, config)
        elif allow_empty:
            items = ParsedItems(pl.DataFrame(schema={"id": pl.String}))
        else:
            suffix = " but for its header" * bool(table.header)
            raise SocialrecError(f"{table.name} is empty{suffix}")
    if known_ids is not None and not allow_empty:
        validation.check_item_overlap(items.frame["id"], known_ids, table.name, config.id_type)
    return items


def _convert_table(
    table: Table,
    config: DataConfig,
    known_ids: pl.Series | None,
    schema: Mapping[str, pl.DataType] | None,
) -> ParsedItems:
    validator = RowValidator(table)
    validator.flag_malformed_rows()
    id_index = _find_id_column(table, config, known_ids)
    ids = convert_ids(table.get_column(id_index).alias("item id"), validator).alias("id")
    columns, ignored_columns = _convert_columns(table, id_index, config, schema, validator)
    is_invalid = validator.find_rows_to_skip(may_skip=config.on_invalid_row == "skip")
    rows = pl.DataFrame([normalize_integer_ids(ids) if config.id_type == "integer" else ids])
    rows = rows.with_columns(columns)
    rows = rows if is_invalid is None else rows.filter(~is_invalid)
    invalid_count = table.row_count - rows.height
    if labels := [column for column in rows.drop("id") if column.dtype != pl.Float64]:
        is_total = pl.col("id").str.contains(TOTAL_LABEL)
        rows = rows.filter(~(is_total & pl.all_horizontal(column.is_null() for column in labels)))
    frame, duplicate_count = _merge_duplicates(rows, may_infer_tags=schema is None)
    if duplicate_count:
        log.warning("%s: repeated item ids: %d; the last row is used", table.name, duplicate_count)
    return ParsedItems(frame, ignored_columns, duplicate_count, invalid_count)


def _find_id_column(table: Table, config: DataConfig, known_ids: pl.Series | None) -> int:
    """Return the best-named column, of those that hold some of `known_ids` if there are any."""
    if config.item_id_column is not None:
        return require_column(table, ITEMS, "item_id", config.item_id_column)
    ranks = {
        index: rank
        for index, name in enumerate(table.header or [])
        if (rank := rank_column_name("item_id", name))
    }
    candidates = [*sorted(ranks, key=ranks.__getitem__), 0]
    if config.item_column and not config.item_column.isdecimal():
        index = find_column(table, config.item_column)
        candidates = candidates if index is None else [index, *candidates]
    if known_ids is None:
        return candidates[0]
    known_integers = normalize_integer_ids(known_ids.unique())

    def has_known_ids(index: int) -> bool:
        ids = normalize_integer_ids(cast_to_text(table.get_column(index)).drop_nulls())
        return validation.has_overlap(ids.unique(), known_integers)

    return next(filter(has_known_ids, candidates), candidates[0])


def _find_title_column(table: Table, id_index: int, config: DataConfig) -> int | None:
    if config.title_column is not None:
        if config.title_column.lower() == NO_COLUMN:
            return None
        return require_column(table, ITEMS, "title", config.title_column)
    if table.header is None:  # as in MovieLens' movies.dat
        if id_index != 0 or table.column_count < 2:
            return None
        texts = table.get_column(1)
        return 1 if 2 * texts.n_unique() > len(texts) and not is_mostly_numeric(texts) else None
    names = list(map(normalize_column_name, table.header))
    matches = [index for index, name in enumerate(names) if TITLE_NAME.fullmatch(name)]
    return min(
        (index for index in matches if index != id_index),
        key=lambda index: (names[index] != "title", not names[index].endswith("title")),
        default=None,
    )


def _convert_columns(
    table: Table,
    id_index: int,
    config: DataConfig,
    schema: Mapping[str, pl.DataType] | None,
    validator: RowValidator,
) -> tuple[list[pl.Series], tuple[str, ...]]:
    """Return the title and the attributes, and the names of the other columns."""
    title_index = _find_title_column(table, id_index, config)
    columns, ignored_names = {}, []
    if title_index is not None and (schema is None or "title" in schema):
        columns["title"] = cast_to_text(table.get_column(title_index))
    known_names = {name.casefold(): name for name in schema or {}}
    for index in range(table.column_count):
        if index in (id_index, title_index):
            continue
        label = table.header[index].strip() if table.header else f"column_{index + 1}"
        name = re.sub(r":(token|float)(_seq)?$", "", label).lstrip("_")
        name = known_names.get(name.casefold(), name)
        attribute = None
        if name not in ("", "id", "title", *columns):
            column = table.get_column(index).alias(name)
            if schema is None:
                attribute = infer_attribute(column, label)
            elif name in schema:
                attribute = convert_attribute(column, label, schema[name], validator)
        if attribute is None:
            ignored_names.append(label or str(index + 1))
        else:
            columns[name] = attribute
    if schema is not None and ignored_names:
        message = "%s: the model's item table lacks the columns %s; not reading them"
        log.warning(message, table.name, format_values(ignored_names))
    return [column.alias(name) for name, column in columns.items()], tuple(ignored_names)


def _merge_duplicates(rows: pl.DataFrame, *, may_infer_tags: bool) -> tuple[pl.DataFrame, int]:
    """Return one row for each id, and the number of rows that a later one replaces."""
    frame = rows.unique("id", keep="last").sort("id")
    duplicate_count = rows.height - frame.height
    if duplicate_count <= MAX_DUPLICATE_SHARE * rows.height:
        return frame, duplicate_count
    for column in rows.select(pl.exclude("id", "title")):
        pairs = rows.select("id", column.name)
        if column.dtype == pl.List:
            pairs = pairs.explode(column.name)
        elif column.dtype != pl.String or not may_infer_tags or pairs.n_unique() == frame.height:
            continue
        tags = pairs.group_by("id").agg(pl.all().drop_nulls().unique().sort()).sort("id")
        frame, duplicate_count = frame.with_columns(tags[column.name]), 0
    return frame, duplicate_count
