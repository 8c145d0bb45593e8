"""Assigning roles to columns: by setting, by name or by position."""

from collections.abc import Iterable

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading import ambiguity, shapes
from socialrec.data.reading.names import (
    FEEDBACK_ROLES,
    LINKS,
    NO_COLUMN,
    PAIRS,
    RATINGS,
    TableSchema,
    format_values,
    normalize_column_name,
    rank_column_name,
)
from socialrec.data.reading.table import ColumnIndices, Table
from socialrec.data.reading.times import is_mostly_time_of_day, is_mostly_times
from socialrec.data.reading.values import count_non_missing, infer_numeric_type, is_mostly_numeric
from socialrec.data.reading.weights import contains_weight_words

TIME_OF_DAY_ROLE = "time of day"
TIME_OF_DAY_NAMES = ("time", "timeofday", "clock", "hour")


def get_column_settings(schema: TableSchema, config: DataConfig) -> dict[str, str]:
    """Return the column name or position for each role that `config` sets."""
    values = {role: getattr(config, schema.get_setting_name(role)) for role in schema.roles}
    return {role: str(value) for role, value in values.items() if value is not None}


def format_setting_keys(schema: TableSchema, roles: Iterable[str]) -> str:
    return ", ".join(f"data.{schema.get_setting_name(role)}" for role in roles)


def match_column_names(
    header: list[str], roles: Iterable[str], settings: dict[str, str]
) -> ColumnIndices:
    """Return the column index of each role that `header` names. Ties go to the first column."""
    matches = [
        (rank, priority, index, role)
        for priority, role in enumerate(roles)
        for index, name in enumerate(header)
        if (
            rank := (-1, False)
            if _matches_setting(name, settings.get(role))
            else rank_column_name(role, name)
        )
    ]
    indices: ColumnIndices = {}
    for _, _, index, role in sorted(matches):
        if role not in indices and index not in indices.values():
            indices[role] = index
    return indices


def find_column(table: Table, setting: str) -> int | None:
    """Return the index of the column that `setting`, a name or a position from 1, selects."""
    if setting.isdecimal():
        return int(setting) - 1 if 1 <= int(setting) <= table.column_count else None
    header = table.header or []
    matches = [index for index, name in enumerate(header) if _matches_setting(name, setting)]
    return min(matches, key=lambda index: header[index] != setting, default=None)


def assign_columns(table: Table, schema: TableSchema, config: DataConfig) -> ColumnIndices:
    """Return the column index of each role in `table`. An ambiguous assignment is an error."""
    settings = get_column_settings(schema, config)
    if schema == PAIRS and not _settings_apply_to_pairs(table, settings):
        settings = {}
    disabled_roles = {
        role for role in schema.optional if settings.get(role, "").lower() == NO_COLUMN
    }
    explicit = {
        role: require_column(table, schema, role, setting)
        for role, setting in settings.items()
        if role not in disabled_roles
    }
    if len(set(explicit.values())) < len(explicit):
        keys = format_setting_keys(schema, explicit)
        raise SocialrecError(f"{table.name}: {keys} must name different columns")
    shapes.check_not_matrix(table, schema, explicit)

    unassigned_roles = [role for role in schema.roles if role not in settings]
    header = table.header or []
    unassigned_names = [
        "" if index in explicit.values() else name for index, name in enumerate(header)
    ]
    if not header or (config.header and not match_column_names(unassigned_names, schema.roles, {})):
        indices = _assign_by_position(table, schema, explicit, unassigned_roles)
    else:
        indices = _assign_by_name(table, schema, explicit, unassigned_roles, unassigned_names)
    if "time" in indices:
        indices |= _find_time_of_day(table, indices, is_explicit="time" in explicit)
    if "rating" in unassigned_roles and "rating" in indices:
        ambiguity.check_rating_column(table, indices)
    if schema == LINKS and "weight" in unassigned_roles:
        ambiguity.check_no_ignored_distrust(table, indices)
    return {role: indices[role] for role in (*schema.roles, TIME_OF_DAY_ROLE) if role in indices}


def _matches_setting(name: str, setting: str | None) -> bool:
    if setting is None or setting.isdecimal():
        return False
    return setting.casefold() in (name.strip().casefold(), name.partition(":")[0].casefold())


def require_column(table: Table, schema: TableSchema, role: str, setting: str) -> int:
    index = find_column(table, setting)
    if index is None:
        raise SocialrecError(
            f"{table.name} has no column {setting!r}, which {format_setting_keys(schema, [role])} "
            f"asks for; give a name or a position from 1 to {table.column_count}. "
            f"{table.format_preview()}"
        )
    return index


def _settings_apply_to_pairs(table: Table, settings: dict[str, str]) -> bool:
    """Return whether `settings`, which describe the ratings file, also fit a table of pairs."""
    if any(find_column(table, setting) is None for setting in settings.values()):
        return False
    has_standard_names = len(match_column_names(table.header or [], PAIRS.roles, {})) == 2
    return not (has_standard_names and all(setting.isdecimal() for setting in settings.values()))


def _assign_by_name(
    table: Table,
    schema: TableSchema,
    explicit: ColumnIndices,
    unassigned_roles: list[str],
    unassigned_names: list[str],
) -> ColumnIndices:
    """Assign `unassigned_roles` by `unassigned_names`, which is blank for explicit columns."""
    header = table.header or []
    indices = match_column_names(unassigned_names, unassigned_roles, {}) | explicit
    unused_indices = [
        i for i, name in enumerate(unassigned_names) if name and i not in indices.values()
    ]
    if missing_roles := [role for role in schema.required if role not in indices]:
        other_schema = {RATINGS: LINKS, LINKS: RATINGS}.get(schema)
        if other_schema and set(other_schema.required) <= set(
            match_column_names(header, other_schema.roles, {})
        ):
            raise SocialrecError(
                f"{table.name} has the columns of {other_schema.name} "
                f"({format_values(header)}), not of {schema.name}; "
                "are the ratings and trust files swapped?"
            )
        if schema == RATINGS and missing_roles == ["user"]:
            shapes.check_not_single_user(table, indices)
        cause = f"no column is named as the {' or the '.join(missing_roles)}"
        raise _build_ambiguity_error(table, schema, cause, missing_roles)
    for role in ("count", "event"):
        is_inferred = role in unassigned_roles and role in indices
        if is_inferred and not ambiguity.is_interaction_column(table, indices, role):
            del indices[role]
    if "rating" in unassigned_roles and not indices.keys() & FEEDBACK_ROLES:
        _check_no_unnamed_ratings(table, unused_indices)
    for role in unassigned_roles:
        is_secondary = role in ("time", "event") or (role == "count" and "rating" in indices)
        if role in indices and not is_secondary:
            rank = rank_column_name(role, header[indices[role]])
            if tied_indices := [
                i for i in unused_indices if rank_column_name(role, header[i]) == rank
            ]:
                names = format_values(header[index] for index in [indices[role], *tied_indices])
                cause = f"more than one column could be the {role} ({names})"
                raise _build_ambiguity_error(table, schema, cause, [role])
    return indices


def _assign_by_position(
    table: Table, schema: TableSchema, explicit: ColumnIndices, unassigned_roles: list[str]
) -> ColumnIndices:
    """Assign two ids and then a number. No later column may be a candidate for that number."""
    if table.column_count < len(schema.required):
        raise SocialrecError(
            f"{table.name} has too few columns for {', '.join(schema.required)}. "
            f"{table.format_preview()}"
        )
    cause = f"its {table.column_count} columns have no names"
    if len(schema.required) == 1 and table.column_count > 1:
        raise _build_ambiguity_error(table, schema, cause, schema.required)
    defaults = {
        role: index for index, role in enumerate(schema.id_roles) if role in unassigned_roles
    }
    indices = {role: i for role, i in defaults.items() if i not in explicit.values()} | explicit
    if not set(schema.id_roles) <= set(indices):
        raise _build_ambiguity_error(table, schema, cause, schema.roles[:3])
    if not defaults and not unassigned_roles:
        return indices

    other_indices = [i for i in range(2, table.column_count) if i not in indices.values()]
    columns = {index: infer_numeric_type(table.get_column(index)) for index in other_indices}
    other_indices = [index for index in other_indices if count_non_missing(columns[index])]
    time_indices = [index for index in other_indices if is_mostly_times(columns[index])]
    numeric_indices = [
        i for i in other_indices if i not in time_indices and is_mostly_numeric(columns[i])
    ]
    value_role = next((role for role in ("rating", "weight") if role in unassigned_roles), None)
    if indices.keys() & {"count", "event"} and (
        2 not in numeric_indices or len(numeric_indices) > 1
    ):
        value_role = None
    if (value_role or schema == PAIRS) and numeric_indices not in ([], [2]):
        raise _build_ambiguity_error(table, schema, cause, schema.roles[:3])
    if value_role and 2 in other_indices and 2 not in time_indices:
        if (
            schema == LINKS
            and not numeric_indices
            and not contains_weight_words(table.get_column(2))
        ):
            raise _build_ambiguity_error(table, schema, "column 3 is not a number", ["weight"])
        indices[value_role] = 2
    elif value_role == "rating" and not {0, 1} <= set(indices.values()):
        raise _build_ambiguity_error(table, schema, cause, schema.roles[:3])
    if "time" in unassigned_roles and time_indices:
        if len(time_indices) > 1:
            cause = "more than one column could be the time"
            raise _build_ambiguity_error(table, schema, cause, ["time"])
        indices["time"] = time_indices[0]
    return indices


def _find_time_of_day(table: Table, indices: ColumnIndices, *, is_explicit: bool) -> ColumnIndices:
    """Return the role of a second time column that is more precise than the date, if any."""
    date_index = indices["time"]
    names = list(map(normalize_column_name, table.header or [""] * table.column_count))
    for index, name in enumerate(names):
        is_named = name in TIME_OF_DAY_NAMES
        is_candidate = (
            is_named or name.endswith("time") if table.header else index == date_index + 1
        )
        if not is_candidate or index in indices.values():
            continue
        column = table.get_column(index)
        has_date_column = is_named and names[date_index].endswith("date")
        if has_date_column and not is_explicit and is_mostly_times(column):
            return {"time": index}
        if is_mostly_time_of_day(column, allow_digits=has_date_column):
            return {TIME_OF_DAY_ROLE: index}
    return {}


def _check_no_unnamed_ratings(table: Table, unused_indices: list[int]) -> None:
    if candidates := [i for i in unused_indices if ambiguity.may_contain_ratings(table, i)]:
        label = table.get_label(candidates[0])
        raise SocialrecError(
            f"{table.name}: no column is named as the rating; set data.rating_column={label} if "
            f"that column holds ratings, data.count_column={label} if it holds counts, or "
            f"data.rating_column={NO_COLUMN} to ignore it. {table.format_preview()}"
        )


def _build_ambiguity_error(
    table: Table, schema: TableSchema, cause: str, roles: Iterable[str]
) -> SocialrecError:
    roles = list(roles)
    advice = f"set {format_setting_keys(schema, roles)} to a name or a position from 1"
    if len(schema.required) == 1:
        advice = f"give it one column, or a header with {roles[0]!r}"
    elif optional_roles := [role for role in roles if role in schema.optional]:
        advice += f" ({NO_COLUMN!r} if there is no {optional_roles[0]})"
    return SocialrecError(f"{table.name}: {cause}; {advice}. {table.format_preview()}")
