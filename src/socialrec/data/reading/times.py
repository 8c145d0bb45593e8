"""Converting time columns of any type to sortable numbers: Unix seconds if the unit is known."""

import re
from datetime import datetime

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.reading import dates
from socialrec.data.reading.names import LINKS, TableSchema
from socialrec.data.reading.table import RowValidator, Table
from socialrec.data.reading.values import (
    NULL_TOKENS,
    TEXT_TYPES,
    cast_to_numbers,
    cast_to_text,
    count_non_missing,
    is_mostly_numeric,
)

DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d|\d\d?[ -][A-Za-z]{3,9}[ -]\d\d|\w{2,9} \d\d?,? \d{4}"
DATE += r"|[A-Za-z]{3} [A-Za-z]{3} +\d\d? \d\d:"
GROUPED_DIGITS = r"^\d{1,3}([,.\s]\d{3}){3,}$"
"""A Unix time with thousands separators."""
TIME_OF_DAY = r"(?i)^(?:1899-12-3\d )?(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*(?:([ap])m|z)?$"
"""Excel stores a time of day on the last days of 1899."""
MIN_UNIX_SECONDS, MAX_UNIX_SECONDS = 1e8, 1e10
"""The years 1973 to 2286. A thousand times either is outside this range, which gives the unit."""
MIN_NUMERIC_TIME = 1e7
"""Unix times and dates such as 20240131 exceed it."""
NUMERIC_TIME_FORMAT = "%s"
SECONDS_PER_DAY = 86_400


def is_mostly_times(column: pl.Series) -> bool:
    """Return whether most cells are dates, or numbers of at least `MIN_NUMERIC_TIME`."""
    if column.dtype.is_numeric():
        return 2 * int(
            (column.cast(pl.Float64).fill_nan(None) >= MIN_NUMERIC_TIME).sum()
        ) > count_non_missing(column)
    text = cast_to_text(column)
    is_large = (cast_to_numbers(text) >= MIN_NUMERIC_TIME).fill_null(False)
    is_time = is_large | text.str.contains(f"^(?:{DATE})|{GROUPED_DIGITS}")
    return 2 * int(is_time.sum()) > count_non_missing(text)


def parse_time_of_day(column: pl.Series) -> pl.Series:
    """Parse 20:50, 2050 or 20 to seconds since midnight. Other cells give null."""
    numbers = cast_to_numbers(column)
    if numbers.count() and (numbers % 1 == 0).all() and numbers.is_between(0, 235_959).all():
        digit_count = 2 + 2 * (numbers >= 24).any() + 2 * (numbers >= 2400).any()
        text = dates.format_digits(numbers, digit_count).str.pad_end(6, "0")
        return text.str.to_time("%H%M%S", strict=False).cast(pl.Int64) / 1e9
    parts = cast_to_text(column).str.extract_groups(TIME_OF_DAY).struct.unnest()
    hour, minute, second = (pl.nth(index).cast(pl.Float64) for index in range(3))
    meridiem = pl.nth(3).str.to_lowercase()
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "p"))
    return parts.select(3600 * hour + 60 * minute + second.fill_null(0)).to_series()


def is_mostly_time_of_day(column: pl.Series, *, allow_digits: bool) -> bool:
    if is_mostly_numeric(column):
        return allow_digits and parse_time_of_day(column).count() == cast_to_numbers(column).count()
    return 2 * parse_time_of_day(column).count() > count_non_missing(column)


def convert_times(
    column: pl.Series, schema: TableSchema, time_format: str | None, validator: RowValidator
) -> pl.Series:
    """Convert `column` to seconds. Dates without a time zone are UTC, and blank cells are null."""
    table = validator.table
    advice = f"set data.{schema.get_setting_name('time')}=none to ignore the times"
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / 1e6
    if column.dtype.is_numeric() or column.dtype in (pl.Duration, pl.Null):
        values = column.cast(pl.Float64)
        values = values.fill_nan(None) if values.is_nan().any() else values
    elif column.dtype in TEXT_TYPES:
        values = column.cast(pl.String)
        if time_format is None and (seconds := dates.parse_uniform_dates(values)) is not None:
            return seconds
        values = cast_to_text(values)
        is_blank = values.str.to_lowercase().is_in(NULL_TOKENS) | values.str.starts_with("0000-00")
        values = values.set(is_blank, None)
    else:
        raise SocialrecError(f"{table.name}: the time column holds {column.dtype}; {advice}")

    seconds = _parse_times(values, time_format, table)
    if time_format and schema == LINKS and seconds.count() == 0:
        seconds = _parse_times(values, None, table)  # the pattern is that of the ratings
    cause = f"does not match {time_format!r}" if time_format else "is not a time like the others"
    is_invalid = values.is_not_null() & ~seconds.is_finite().fill_null(False)
    validator.flag_values(
        column, is_invalid, cause, f"set data.time_format to its strftime pattern, or {advice}"
    )
    return seconds.alias(column.name)


def add_time_of_day(seconds: pl.Series, column: pl.Series, validator: RowValidator) -> pl.Series:
    """Add a separate column of times of day to dates that have none."""
    if (seconds % SECONDS_PER_DAY != 0).any():
        return seconds
    offsets = parse_time_of_day(column)
    is_present = ~cast_to_text(column).str.to_lowercase().is_in(NULL_TOKENS)
    validator.flag_values(column, is_present & offsets.is_null(), "is not a time such as 20:50")
    return seconds + offsets.fill_null(0)


def _parse_times(values: pl.Series, time_format: str | None, table: Table) -> pl.Series:
    is_text = values.dtype == pl.String
    numbers = _parse_numbers(values) if is_text else values
    if time_format == NUMERIC_TIME_FORMAT:
        return numbers
    if time_format:
        if re.fullmatch(r"(%[YymdHMSj])+", time_format):
            digit_count = len(datetime(2000, 1, 1).strftime(time_format))
            return _parse_with_setting(dates.format_digits(numbers, digit_count), time_format)
        if numbers.count() < values.count():
            return _parse_with_setting(values, time_format)
    seconds = _convert_numbers(numbers, table) if numbers.count() else numbers
    if numbers.count() == values.count():
        return seconds
    parsed = dates.parse_dates(values.set(numbers.is_not_null(), None), table)
    if parsed.count():  # only Unix times can be ordered among dates
        seconds = seconds.set(seconds < MIN_UNIX_SECONDS, None)
    return parsed.fill_null(seconds)


def _parse_with_setting(text: pl.Series, time_format: str) -> pl.Series:
    try:
        return dates.parse_with_pattern(text, time_format)
    except pl.exceptions.PolarsError as error:
        raise SocialrecError(f"data.time_format {time_format!r} is not a date pattern") from error


def _parse_numbers(text: pl.Series) -> pl.Series:
    is_grouped = text.str.contains(GROUPED_DIGITS)
    if is_grouped.any():
        text = text.str.replace_all(r"[,.\s]", "").zip_with(is_grouped, text)
    return cast_to_numbers(text)


def _convert_numbers(numbers: pl.Series, table: Table) -> pl.Series:
    """Convert digit-only dates, and Unix times in mixed units, to seconds. Keep other numbers."""
    if (seconds := dates.parse_digit_dates(numbers, table)) is not None:
        return seconds
    if not (numbers >= 1000 * MIN_UNIX_SECONDS).any():
        return numbers
    number = pl.first()
    scaled = pl.coalesce(
        *(
            pl.when(number >= unit * MIN_UNIX_SECONDS).then(number / unit)
            for unit in (1e9, 1e6, 1e3)
        ),
        number,
    )
    seconds = numbers.to_frame().select(scaled).to_series()
    is_implausible = seconds >= MAX_UNIX_SECONDS
    if is_implausible.sum() > 0.1 * numbers.count():  # a counter, or a nonstandard unit
        return numbers
    return seconds.set(is_implausible, None) if is_implausible.any() else seconds
