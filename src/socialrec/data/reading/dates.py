"""Parsing common date formats to Unix seconds. The format is inferred from the whole column."""

import re
from collections.abc import Sequence

import polars as pl

from socialrec.data.reading.table import RowError, Table

UNAMBIGUOUS_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y", "%a, %d %B %Y"),
    *("%A, %B %d, %Y", "%d %B %Y,"),
    "%m %d, %Y",  # Amazon's reviews
)
FIELD_ORDERS = (
    (),
    ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"),
    ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"),
    ("%y/%m/%d", "%y-%m-%d", "%y.%m.%d"),
)
"""A column may mix unambiguous dates with those of one order: day, month or year first."""
TIME_PATTERNS = (  # the simple ones first, because they parse several times as fast
    *("", " %H:%M:%S", "T%H:%M:%S", "T%H:%M:%SZ", " %H:%M", "T%H:%M", ", %H:%M:%S"),
    *(" %H:%M:%S%.f", "T%H:%M:%S%.f", "T%H:%M:%S%.fZ", " %H:%M:%S%.f UTC", " %H:%M:%S GMT"),
    *("T%H:%M:%S%.f%#z", " %H:%M:%S%.f%#z", "T%H:%M%#z"),
    *(" %I:%M:%S %p", " %I:%M %p", ", %I:%M:%S %p"),
)
TIMESTAMP_PATTERNS = ("%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%S", "%Y-%m")
DIGIT_DATES = ("%Y%m%d", "%d%m%Y", "%m%d%Y")
DIGIT_PATTERNS = {
    6: ("%y%m%d", "%d%m%y", "%m%d%y", "%Y%m"),
    8: DIGIT_DATES,
    12: tuple(f"{pattern}%H%M" for pattern in DIGIT_DATES),
    14: tuple(f"{pattern}%H%M%S" for pattern in DIGIT_DATES),
}
"""By their number of digits. Ten and thirteen digits are Unix seconds and milliseconds."""
YEAR_1000, YEAR_1900, YEAR_2100 = -30_610_224_000, -2_208_988_800, 4_102_444_800
MAX_SHAPES = 50


def parse_with_pattern(text: pl.Series, pattern: str) -> pl.Series:
    """Parse `text` to seconds, with null where it does not match the strftime `pattern`."""
    # The streaming engine spreads one column over all cores.
    query = text.to_frame().lazy().select(_build_parser(pattern))
    seconds = query.collect(engine="streaming").to_series()
    # %Y also accepts two digits.
    has_short_year = (seconds.min() or 0) < YEAR_1000  # type: ignore[operator]
    return seconds.set(seconds < YEAR_1000, None) if has_short_year else seconds


def parse_uniform_dates(text: pl.Series) -> pl.Series | None:
    """Parse `text` to seconds if exactly one field order fits a sample, or else return None."""
    sample = text.gather_every(1 + len(text) // 100).drop_nulls()
    patterns = _find_patterns(sample, _expand_patterns(sum(FIELD_ORDERS, UNAMBIGUOUS_DATES)))
    parsed_samples = sample.to_frame().select(_build_parser(p).alias(p) for p in patterns)
    complete = [seconds for seconds in parsed_samples if not seconds.has_nulls()]
    field_orders = {tuple(re.findall("%[dmy]", seconds.name)) for seconds in complete}
    if len(field_orders) != 1:
        return None
    seconds = parse_with_pattern(text, complete[0].name)
    return seconds if seconds.null_count() == text.null_count() else None


def parse_dates(text: pl.Series, table: Table) -> pl.Series:
    """Parse `text` to seconds, in the field order that fits the most values. Others give null."""
    sample = text.drop_nulls().head(50)
    pattern_groups = [_expand_patterns(UNAMBIGUOUS_DATES + order) for order in FIELD_ORDERS]
    error_counts = [_parse_mixed(sample, patterns).null_count() for patterns in pattern_groups]
    candidates: dict[int, pl.Series] = {}
    for index in sorted(range(len(pattern_groups)), key=error_counts.__getitem__):
        complete = [key for key, seconds in candidates.items() if seconds.count() == text.count()]
        # The sample only saves work: an order that fails on it cannot tie with a complete one.
        if 0 in complete or (complete and error_counts[index]):
            break
        candidates[index] = _parse_mixed(text, pattern_groups[index])
    return _select_candidate(
        text, [(pattern_groups[key], candidates[key]) for key in candidates], table
    )


def parse_digit_dates(numbers: pl.Series, table: Table) -> pl.Series | None:
    """Parse dates such as 20240131 to seconds, or return None if the numbers are not dates."""
    digit_count = len(f"{numbers.max():.0f}")  # type: ignore[str-bytes-safe]
    digit_count += digit_count == 7  # a day before the 10th has lost its leading zero
    if digit_count not in DIGIT_PATTERNS:
        return None
    text = format_digits(numbers, digit_count)
    candidates = []
    for pattern in DIGIT_PATTERNS[digit_count]:
        seconds = parse_with_pattern(text, pattern)
        seconds = seconds.set(~seconds.is_between(YEAR_1900, YEAR_2100), None)
        if seconds.count() >= 0.9 * text.count():
            candidates.append(([pattern], seconds))
    return _select_candidate(text, candidates, table) if candidates else None


def format_digits(numbers: pl.Series, digit_count: int) -> pl.Series:
    return numbers.cast(pl.String).str.strip_suffix(".0").str.zfill(digit_count)


def _select_candidate(
    text: pl.Series, candidates: Sequence[tuple[Sequence[str], pl.Series]], table: Table
) -> pl.Series:
    """Select the candidate that parses the most values. A tie that differs is an error."""
    best_count = max(seconds.count() for _, seconds in candidates)
    best = [candidate for candidate in candidates if candidate[1].count() == best_count]
    best = [candidate for candidate in best if not _has_days_as_years(candidate[1])] or best
    seconds = best[0][1]
    differences = [pl.lit(seconds.ne_missing(other_seconds)) for _, other_seconds in best]
    is_ambiguous = pl.select(pl.any_horizontal(differences)).to_series()
    if not is_ambiguous.any():
        return seconds
    options = [
        repr(pattern)
        for patterns, parsed in best
        for pattern in _find_patterns(
            text.filter(is_ambiguous & parsed.is_not_null())[:1], patterns
        )[:1]
    ]
    row = is_ambiguous.arg_true()[0]
    raise RowError(
        f"{table.locate_row(row)}: the order of day, month and year in {text[row]!r} is ambiguous; "
        f"set data.time_format to {' or '.join(options)}"
        + ", or to '%s' if these are plain numbers"
        * text[row].isdecimal()
    )


def _has_days_as_years(seconds: pl.Series) -> bool:
    """Return whether the years span a month's day numbers, while the days take few values."""
    datetimes = pl.from_epoch(seconds.drop_nulls().unique().cast(pl.Int64))
    year_count = datetimes.dt.year().n_unique()
    return year_count >= 29 and 2 * datetimes.dt.day().n_unique() < year_count


def _expand_patterns(dates: tuple[str, ...]) -> list[str]:
    return [
        *(date + time_pattern for date in dates for time_pattern in TIME_PATTERNS),
        *TIMESTAMP_PATTERNS,
    ]


def _parse_mixed(text: pl.Series, patterns: Sequence[str]) -> pl.Series:
    """Parse with the patterns of the first values, then with those of every shape that is left."""
    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    for select_sample in (pl.Series.head, _sample_shapes):
        remaining = text.filter(seconds.is_null()).drop_nulls()
        for pattern in _find_patterns(select_sample(remaining), patterns):
            rows = (seconds.is_null() & text.is_not_null()).arg_true()
            seconds.scatter(rows, parse_with_pattern(text.gather(rows), pattern))
    return seconds


def _sample_shapes(text: pl.Series) -> pl.Series:
    """Sample a few values of each frequent shape, such as 0/0/0 0:0, in any row order."""
    value = pl.col("value")
    shape = value.str.replace_all(r"\d", "0").str.replace_all(r"\p{L}+", "a")
    groups = text.unique().to_frame("value").group_by(shape=shape)
    samples = groups.agg(value.bottom_k_by(value.hash(), 5), count=pl.len())
    return samples.top_k(MAX_SHAPES, by=["count", "shape"])["value"].explode().drop_nulls()


def _find_patterns(sample: pl.Series, patterns: Sequence[str]) -> list[str]:
    """Return the patterns that match at least one value of `sample`."""
    characters = set("".join(sample))
    possible_patterns = [p for p in patterns if set(re.sub(r"%[#.]?\w", "", p)) <= characters]
    if not possible_patterns:
        return []
    matches = sample.to_frame().select(
        (_build_parser(pattern) >= YEAR_1000).any().alias(pattern) for pattern in possible_patterns
    )
    return [column.name for column in matches if column[0]]


def _build_parser(pattern: str) -> pl.Expr:
    datetimes = pl.first().str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    return datetimes.to_physical() / 1e6
