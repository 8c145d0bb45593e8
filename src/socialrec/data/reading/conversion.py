"""Converting the assigned columns to validated ids, numbers and times."""

from dataclasses import dataclass, field

import polars as pl

from socialrec.data.config import DataConfig
from socialrec.data.reading import ambiguity, limits
from socialrec.data.reading.columns import (
    TIME_OF_DAY_ROLE,
    assign_columns,
    get_column_settings,
)
from socialrec.data.reading.feedback import convert_feedback
from socialrec.data.reading.id_lists import split_id_lists
from socialrec.data.reading.names import LINKS, RATINGS, TableSchema
from socialrec.data.reading.table import ColumnIndices, RowValidator, Table
from socialrec.data.reading.times import add_time_of_day, convert_times
from socialrec.data.reading.values import (
    convert_ids,
    normalize_integer_ids,
)
from socialrec.data.reading.weights import convert_weights


@dataclass(frozen=True)
class ParsedTable:
    """The converted rows, with the column assignment and the counts of dropped rows."""

    frame: pl.DataFrame
    name: str
    header: list[str] | None
    column_count: int
    indices: ColumnIndices
    invalid_count: int = 0
    unrated_count: int = 0
    """Of the rows that were dropped, because they are no interactions."""
    notes: tuple[str, ...] = ()
    event_counts: dict[str, int] = field(default_factory=dict)


def convert_table(table: Table, schema: TableSchema, config: DataConfig) -> ParsedTable:
    if table.row_count == 0:
        return _convert_empty_table(table, schema, config)
    indices = assign_columns(table, schema, config)
    raw = {role: table.get_column(index).alias(role) for role, index in indices.items()}
    names = {role: table.header[index] if table.header else "" for role, index in indices.items()}
    explicit_roles = get_column_settings(schema, config).keys()
    validator = RowValidator(table)
    validator.flag_malformed_rows()

    columns = {}
    if schema in (RATINGS, LINKS) and "rating" not in raw:  # or its name is an invalid rating
        _flag_repeated_header(raw, names, schema, validator)
    if schema == LINKS:
        columns = _split_list_column(raw, names, validator)
        for role in {*schema.id_roles} - explicit_roles - columns.keys():
            ambiguity.check_not_count_column(table, indices, role)
    list_roles = list(columns)
    for role in schema.id_roles:
        columns[role] = columns[role] if role in list_roles else convert_ids(raw[role], validator)
    columns |= convert_feedback(raw, config, validator)
    if "weight" in raw:
        columns["weight"] = convert_weights(
            raw["weight"], names["weight"], validator, is_explicit="weight" in explicit_roles
        )
    if "time" in raw:
        times = convert_times(raw["time"], schema, config.time_format, validator)
        if TIME_OF_DAY_ROLE in raw:
            times = add_time_of_day(times, raw[TIME_OF_DAY_ROLE], validator)
        columns |= {"time": times} if times.count() else {}

    frame = pl.DataFrame({role: columns[role] for role in schema.roles if role in columns})
    is_invalid = validator.find_rows_to_skip(may_skip=config.on_invalid_row == "skip")
    frame = frame if is_invalid is None else frame.filter(~is_invalid)
    invalid_count = table.row_count - frame.height
    event_counts = {}
    if "event" in frame.columns:
        event_counts = dict(frame.drop_in_place("event").value_counts().sort("event").iter_rows())
    if "count" in frame.columns:
        is_rated = frame["rating"].is_not_null() if "rating" in frame.columns else False
        frame = frame.filter((frame["count"] != 0) | is_rated)
    unrated_count = table.row_count - invalid_count - frame.height

    notes = table.notes
    for role in list_roles:
        frame = frame.explode(role).drop_nulls(role)
        limits.check_row_count(table.name, frame.height)
        notes += (f"each {role} cell lists ids, and gives one link for each",)
    if config.id_type == "integer":
        frame = frame.with_columns(normalize_integer_ids(frame[role]) for role in schema.id_roles)
    if schema == LINKS:
        frame = _complete_links(frame, is_symmetric=table.is_symmetric)
        notes += ("the file declares symmetry, so links count both ways",) * table.is_symmetric
    if "time" not in frame.columns:
        indices = {role: i for role, i in indices.items() if role not in ("time", TIME_OF_DAY_ROLE)}
    return ParsedTable(
        frame,
        table.name,
        table.header,
        table.column_count,
        indices,
        invalid_count,
        unrated_count,
        notes,
        event_counts,
    )


def _convert_empty_table(table: Table, schema: TableSchema, config: DataConfig) -> ParsedTable:
    indices = assign_columns(table, schema, config) if table.header else {}
    frame = pl.DataFrame(schema=dict.fromkeys(schema.id_roles, pl.String))
    if schema in (RATINGS, LINKS):
        frame = frame.with_columns(pl.Series(schema.roles[2], [], pl.Float64))
    return ParsedTable(frame, table.name, table.header, table.column_count, indices)


def _flag_repeated_header(
    raw: dict[str, pl.Series], names: dict[str, str], schema: TableSchema, validator: RowValidator
) -> None:
    """Flag the header rows of concatenated files, which would be read as pairs of ids."""
    if validator.table.header and all(raw[role].dtype == pl.String for role in schema.id_roles):
        first, second = (raw[role] == names[role] for role in schema.id_roles)
        validator.flag_rows(first & second, lambda _: "it repeats the header")


def _split_list_column(
    raw: dict[str, pl.Series], names: dict[str, str], validator: RowValidator
) -> dict[str, pl.Series]:
    """Split the id column whose cells are lists of ids, if there is one."""
    for role, other_role in (("trustee", "truster"), ("truster", "trustee")):
        lists = split_id_lists(raw[role], names[role], raw[other_role], validator)
        if lists is not None:
            return {role: lists}
    return {}


def _complete_links(links: pl.DataFrame, *, is_symmetric: bool) -> pl.DataFrame:
    """Add the default weight and, if `is_symmetric`, each reverse link that is not stated."""
    if "weight" not in links.columns:
        links = links.insert_column(2, pl.repeat(1.0, links.height, eager=True).alias("weight"))
    if not is_symmetric:
        return links
    reversed_links = links.with_columns(truster="trustee", trustee="truster")
    return pl.concat(
        [links, reversed_links.join(links, LINKS.required, "anti", maintain_order="left")]
    )
