"""The layout of the training files, which a model applies to later files of the same shape.

A layout is JSON that holds column names, positions and settings, but no cell and no path.
"""

from typing import Any

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading.columns import (
    find_column,
    format_setting_keys,
    get_column_settings,
    match_column_names,
)
from socialrec.data.reading.conversion import ParsedTable
from socialrec.data.reading.names import FEEDBACK_ROLES, NO_COLUMN, TableSchema, rank_column_name
from socialrec.data.reading.table import Table

type Layout = dict[str, Any]

VALUE_SETTINGS = ("missing_rating_value", "event_weights", "id_type")
"""They describe the data, and apply to every later file."""
FORMAT_SETTINGS = ("time_format", "header")
"""They describe a file, and apply to later files with the same columns.

`encoding` is not stored: a codec such as Latin-1 decodes any bytes, so it would misread UTF-8.
"""


def describe_layout(parsed: ParsedTable, schema: TableSchema, config: DataConfig) -> Layout:
    indices = {role: index for role, index in parsed.indices.items() if role in schema.roles}
    settings = {key: getattr(config, key) for key in VALUE_SETTINGS + FORMAT_SETTINGS}
    return {
        "column_count": parsed.column_count,
        "positions": {role: index + 1 for role, index in indices.items()},
        "names": parsed.header and {role: parsed.header[i] for role, i in indices.items()},
        "explicit_roles": list(get_column_settings(schema, config)),
        "settings": {key: value for key, value in settings.items() if value is not None},
    }


def build_probe_config(
    layout: Layout, schema: TableSchema, config: DataConfig, *, same_format: bool
) -> DataConfig:
    """Return `config` with the settings that recognize a header with the names in `layout`."""
    settings = layout["settings"] if same_format else {}
    return _fill_config(config, schema, _get_names(layout), settings)


def apply_layout(
    layout: Layout, table: Table, schema: TableSchema, config: DataConfig
) -> DataConfig:
    """Fill the unset fields of `config` with the settings of `layout` that apply to `table`."""
    settings = {key: value for key, value in layout["settings"].items() if key in VALUE_SETTINGS}
    if has_same_columns(layout, table):
        settings = layout["settings"]
        positions = {role: str(position) for role, position in layout["positions"].items()}
        labels = positions | _get_names(layout)
        columns = {
            role: labels.get(role, NO_COLUMN)
            for role in (*schema.required, *FEEDBACK_ROLES, *layout["explicit_roles"])
        }
    elif table.header:
        columns = _match_names(layout, table, schema)
    else:
        columns = _match_positions(layout, table, schema, config)
    explicit_settings = get_column_settings(schema, config)
    explicit_indices = {find_column(table, setting) for setting in explicit_settings.values()} - {
        None
    }
    if any(
        find_column(table, columns[role]) in explicit_indices
        for role in columns.keys() - explicit_settings.keys()
    ):
        columns = {}  # the explicit settings describe another layout
    return _fill_config(config, schema, columns, settings)


def has_same_columns(layout: Layout, table: Table) -> bool:
    if table.column_count != layout["column_count"]:
        return False
    if not table.header or not layout["names"]:
        return not table.header and not layout["names"]
    positions = layout["positions"]
    return all(table.header[positions[role] - 1] == name for role, name in layout["names"].items())


def _get_names(layout: Layout) -> dict[str, str]:
    """Return the column names that are valid as column settings."""
    names = layout["names"] or {}
    return {
        role: name
        for role, name in names.items()
        if name and not name.isdecimal() and list(names.values()).count(name) == 1
    }


def _match_names(layout: Layout, table: Table, schema: TableSchema) -> dict[str, str]:
    """Return the explicit names that a different header shares, unless standard names conflict."""
    standard_indices = match_column_names(table.header or [], schema.required, {})
    columns = {}
    for role, name in _get_names(layout).items():
        if role in layout["explicit_roles"] and (index := find_column(table, name)) is not None:
            is_named_for_other_role = index in standard_indices.values() and not rank_column_name(
                role, name
            )
            if not (is_named_for_other_role and len(standard_indices) == len(schema.required)):
                columns[role] = name
    return columns


def _match_positions(
    layout: Layout, table: Table, schema: TableSchema, config: DataConfig
) -> dict[str, str]:
    """Return the id positions for a table without a header, which differs from `layout`."""
    first_position, second_position = (layout["positions"][role] for role in schema.id_roles)
    is_explicit = get_column_settings(schema, config).keys() & set(schema.id_roles)
    if (first_position, second_position) == (1, 2) or is_explicit or not table.row_count:
        return {}
    if layout["names"]:
        if table.column_count != layout["column_count"]:
            return {}
    elif first_position < second_position:
        return {}
    elif first_position == 2 or table.column_count == 2:
        return dict(zip(schema.id_roles, "21", strict=True))
    raise SocialrecError(
        f"{table.name} has no header, and the training data had the {schema.id_roles[0]} in column "
        f"{first_position} and the {schema.id_roles[1]} in column {second_position}; set "
        f"{format_setting_keys(schema, schema.required)} to positions from 1. "
        f"{table.format_preview()}"
    )


def _fill_config(
    config: DataConfig, schema: TableSchema, columns: dict[str, str], settings: dict[str, Any]
) -> DataConfig:
    values = {
        schema.get_setting_name(role): columns[role] for role in schema.roles if role in columns
    }
    unset: dict[str, Any] = {
        key: value for key, value in (values | settings).items() if getattr(config, key) is None
    }
    return config.replace(**unset)
