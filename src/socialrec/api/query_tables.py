"""Reading the tables and files that a trained model is given, as its training files were read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from socialrec.api.inspection import build_reading_config
from socialrec.api.query_arguments import EXCLUDE, HISTORY, TRUST, RowSchema
from socialrec.api.vocabulary import Vocabulary, is_table_or_path
from socialrec.core.dataset import UNKNOWN
from socialrec.core.polars_pool import check_pool_usable
from socialrec.data.aggregation import aggregate_interactions, deduplicate_links
from socialrec.data.reading import Source, parse_source
from socialrec.data.reading.columns import match_column_names
from socialrec.data.reading.conversion import ParsedTable
from socialrec.data.reading.layout import VALUE_SETTINGS, Layout, has_same_columns
from socialrec.data.reading.names import LINKS, PAIRS, RATINGS, TableSchema
from socialrec.data.reading.read import open_table
from socialrec.data.reading.table import Table

TABLE_SCHEMAS = {HISTORY: RATINGS, TRUST: LINKS, EXCLUDE: PAIRS}
PLACEHOLDER_OWNER = "0"
"""It is valid for every `data.id_type`."""


def parse_table(
    source: Source,
    schema: TableSchema,
    layouts: Mapping[str, Layout],
    settings: Mapping[str, Any] | None,
    *,
    allow_empty: bool = True,
) -> ParsedTable:
    config, layout = build_reading_config(settings), _select_layout(layouts, schema)
    return parse_source(source, schema, config, layout=layout, allow_empty=allow_empty)


def read_records(
    source: Source,
    schema: RowSchema,
    layouts: Mapping[str, Layout],
    settings: Mapping[str, Any] | None,
) -> list[dict[str, Any]]:
    """Return the rows of a query argument's table, which may lack the column of the user."""
    check_pool_usable(f"reading {schema.argument} from a table")
    table_schema = TABLE_SCHEMAS[schema]
    completed = _add_owner_column(source, schema, _select_layout(layouts, table_schema), settings)
    if completed is None:
        frame = parse_table(source, table_schema, layouts, settings).frame
    else:
        frame = parse_table(
            completed, table_schema, layouts, _select_value_settings(settings)
        ).frame
    if schema is not EXCLUDE and not frame.is_empty():
        frame = aggregate_interactions(frame) if schema is HISTORY else deduplicate_links(frame)
    fields = [schema.target, *schema.values, *([schema.owner] if completed is None else [])]
    return frame.select(name for name in fields if name in frame.columns).to_dicts()


def _select_value_settings(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the settings that describe cell values, and not the columns or the file."""
    config = build_reading_config(settings)
    values = {f"data.{key}": getattr(config, key) for key in (*VALUE_SETTINGS, "time_format")}
    return {key: value for key, value in values.items() if value is not None}


def _select_layout(layouts: Mapping[str, Layout], schema: TableSchema) -> Layout | None:
    return layouts.get(LINKS.name if schema == LINKS else RATINGS.name)


def is_source(value: Any, targets: Vocabulary) -> bool:
    """Return whether `value` is a table or a path. A string that is a known id is not a path."""
    if isinstance(value, str):
        is_unseen = targets.get_index(value) == UNKNOWN
        return is_unseen and (bool(Path(value).suffix) or Path(value).is_file())
    return is_table_or_path(value)


def _add_owner_column(
    source: Source, schema: RowSchema, layout: Layout | None, settings: Mapping[str, Any] | None
) -> pl.DataFrame | None:
    """Return the table with a placeholder for the user if it names none, and otherwise None."""
    table_schema, config = TABLE_SCHEMAS[schema], build_reading_config(settings)
    if getattr(config, table_schema.get_setting_name(schema.owner)):
        return None

    def build_frame(table: Table, names: list[str]) -> pl.DataFrame:
        columns = {name: table.get_column(index) for index, name in enumerate(names)}
        return pl.DataFrame(columns).with_columns(pl.lit(PLACEHOLDER_OWNER).alias(schema.owner))

    # Without the owner's name the reader finds a header ambiguous, so the target's name decides.
    probe_config = config.replace(header=config.header is not False)
    with open_table(source, table_schema, probe_config) as table:
        if table.column_count != 1:
            names = table.header or []
            if match_column_names(names, table_schema.id_roles, {}).keys() != {schema.target} or (
                layout and has_same_columns(layout, table)
            ):
                return None
            return build_frame(table, names)
    with open_table(source, table_schema, config) as table:
        return build_frame(table, [schema.target])
