"""Parsing the arguments of a query from the forms in which callers pass them."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from socialrec.api.vocabulary import convert_id, is_single_id
from socialrec.core.attributes import ItemAttribute
from socialrec.core.errors import SocialrecError, create_unknown_name_error
from socialrec.data.reading.times import MAX_UNIX_SECONDS, MIN_UNIX_SECONDS

log = logging.getLogger(__name__)

OPTIONAL_NUMBER_TYPES = int, float, NoneType, Real, Decimal
UNITS_PER_SECOND = 1, 1e3, 1e6, 1e9
DIGIT_DATE_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class ArgumentError(SocialrecError):
    """The value of the query argument `argument` is invalid."""

    def __init__(self, argument: str, cause: str) -> None:
        super().__init__(argument, cause)
        self.argument, self.cause = argument, cause

    def __str__(self) -> str:
        return f"{self.argument}: {self.cause}"


@dataclass(frozen=True)
class RowSchema:
    """An argument whose rows each join a user to a target, which is an item or a followee."""

    argument: str
    owner: str
    target: str
    values: tuple[str, ...] = ()


HISTORY = RowSchema("history", "user", "item", ("rating", "count", "time"))
TRUST = RowSchema("trust", "truster", "trustee", ("weight",))
EXCLUDE = RowSchema("exclude", "user", "item")


class Row(NamedTuple):
    owner: str | None
    """None in a row that names no user."""
    target: str
    values: Mapping[str, Any]


def parse_rows(value: Any, schema: RowSchema, default_field: str | None = None) -> list[Row]:
    """Return the rows in one id, a collection of ids, tuples or records, or a mapping.

    Args:
        default_field: The field of a number that is given without a name, as in `{"dune": 5}`.
    """
    try:
        return list(_iterate_rows(value, schema, default_field, None))
    except SocialrecError as error:
        raise ArgumentError(schema.argument, str(error)) from error


def collect_numbers(rows: list[Row], schema: RowSchema, field: str) -> np.ndarray:
    """Return a finite number for each row, or NaN where it has no `field`."""
    values = [row.values.get(field, math.nan) for row in rows]
    with suppress(TypeError, ValueError, OverflowError):
        numbers = np.array(values, float)
        if numbers.ndim == 1 and not np.isinf(numbers).any():
            return numbers
    raise ArgumentError(schema.argument, f"each {field} must be a finite number")


def parse_conditions(
    where: Mapping[str, Any], attributes: Mapping[str, ItemAttribute]
) -> dict[str, set[str]]:
    """Return the accepted values of each attribute, as text."""
    try:
        if not isinstance(where, Mapping):
            raise SocialrecError("pass a mapping, such as {'genre': 'Comedy'}")
        return {name: _parse_values(name, value, attributes) for name, value in where.items()}
    except SocialrecError as error:
        raise ArgumentError("where", str(error)) from error


def parse_time(value: Any, end_time: float, argument: str) -> float:
    """Convert a date, ISO 8601 text or a number to the unit of the training data's `end_time`.

    The reader converts milliseconds and numbers such as 20240131 to Unix seconds, so a number gets
    the interpretation that is nearest to `end_time`.
    """
    number = math.nan
    if isinstance(value, Real | str):
        with suppress(ValueError, OverflowError):
            number = float(value)
    if math.isfinite(number):
        if not MIN_UNIX_SECONDS <= end_time < MAX_UNIX_SECONDS:
            return number
        return min(_iterate_unix_times(number), key=lambda seconds: abs(seconds - end_time))
    seconds = _convert_date(value)
    if seconds is None:
        raise ArgumentError(argument, f"{value!r:.60} is not a date, ISO 8601 text or a number")
    if not MIN_UNIX_SECONDS <= end_time < MAX_UNIX_SECONDS:
        raise ArgumentError(
            argument, f"the data's times are not dates; pass a number, such as {end_time:g}"
        )
    return seconds


def _parse_values(name: str, value: Any, attributes: Mapping[str, ItemAttribute]) -> set[str]:
    if not attributes:
        raise SocialrecError("the model was fitted without item attributes")
    if name not in attributes:
        raise create_unknown_name_error("item attribute", str(name), attributes)
    if isinstance(value, Mapping):
        raise SocialrecError(f"{name} takes a value or a list of values")
    values = set(map(convert_id, [value] if is_single_id(value) else value))
    kind, item, number, _ = attribute = attributes[name]
    if kind == "number":
        ItemAttribute(kind, item[:0], number[:0]).find_items(values)  # validates the ranges
    elif unknown := sorted(value for value in values if not attribute.has_label(value)):
        log.warning("where: no item has %s=%.60r", name, unknown[0])
    return values


def _iterate_rows(
    value: Any, schema: RowSchema, default_field: str | None, owner: str | None
) -> Iterator[Row]:
    if isinstance(value, Mapping):
        for key, entry in value.items():
            if default_field and isinstance(entry, OPTIONAL_NUMBER_TYPES):
                yield Row(owner, convert_id(key), {default_field: entry})
            elif owner is None:
                yield from _iterate_rows(entry, schema, default_field, convert_id(key))
            else:
                raise SocialrecError(f"{key!r:.60} must map to a number, not to {entry!r:.60}")
        return
    for entry in [value] if is_single_id(value) else value:
        if is_single_id(entry):
            yield Row(owner, convert_id(entry), {})
        elif isinstance(entry, Mapping):
            yield _parse_record(entry, schema, owner)
        else:
            yield _parse_tuple(entry, schema, default_field, owner)


def _parse_record(record: Mapping[str, Any], schema: RowSchema, owner: str | None) -> Row:
    fields = schema.owner, schema.target, *schema.values
    for name in record:
        if name not in fields:
            raise create_unknown_name_error("field", str(name), fields)
    if schema.target not in record:
        raise SocialrecError(f"a record needs the field {schema.target!r}")
    if schema.owner in record:
        owner = convert_id(record[schema.owner])
    return Row(owner, convert_id(record[schema.target]), record)


def _parse_tuple(
    entry: Iterable[Any], schema: RowSchema, default_field: str | None, owner: str | None
) -> Row:
    match tuple(entry):
        case (item, Real() | Decimal() as number) if schema is HISTORY and default_field:
            return Row(owner, convert_id(item), {default_field: number})
        case (user, target):
            return Row(convert_id(user), convert_id(target), {})
        case (user, target, number) if default_field:
            return Row(convert_id(user), convert_id(target), {default_field: number})
    raise SocialrecError(f"{entry!r:.60} is not a pair of {schema.owner} and {schema.target}")


def _iterate_unix_times(number: float) -> Iterator[float]:
    yield from (number / factor for factor in UNITS_PER_SECOND)
    if pattern := DIGIT_DATE_FORMATS.get(len(digits := f"{number:.0f}")):
        with suppress(ValueError):
            yield datetime.strptime(digits, pattern).replace(tzinfo=UTC).timestamp()


def _convert_date(value: Any) -> float | None:
    """Return Unix seconds, or None if `value` is no date. A date without a time zone is UTC."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if isinstance(value, str):
            value = datetime.fromisoformat(value)
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return None
