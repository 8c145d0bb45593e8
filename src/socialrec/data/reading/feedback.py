"""The rating and the count of each interaction, from the rating, count and event columns."""

import re

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.config import OTHER_EVENTS, DataConfig
from socialrec.data.reading.names import NO_COLUMN, format_values
from socialrec.data.reading.table import RowValidator
from socialrec.data.reading.values import (
    cast_to_numbers,
    cast_to_text,
    convert_ids,
    convert_numbers,
    find_missing_cells,
    infer_numeric_type,
)

NEGATIVE_EVENT = re.compile(
    r"(?i)(?<![a-z])(dislike|un(like|fav|save|star|bookmark|subscribe|follow)|remove|delete|return"
    r"|refund|cancel|skip|dismiss|reject|block|hid(e|den)|report|downvote|thumbs?.?down"
    r"|not.?interested|impression)"
)
"""Event types that may show no interest, and so have no default weight."""


def convert_feedback(
    raw: dict[str, pl.Series], config: DataConfig, validator: RowValidator
) -> dict[str, pl.Series]:
    """Return those of the columns `rating`, `count` and `event` that `raw` gives.

    An unrated row has a null rating. `count` includes the weight of the row's event type.
    """
    columns = {}
    if "rating" in raw:
        columns["rating"] = _convert_ratings(raw["rating"], config.missing_rating_value, validator)
    if "count" in raw:
        columns["count"] = _convert_counts(raw["count"], validator)
    if "event" in raw:
        # The types are converted as ids are, so that 2 and 2.0 are one type. A blank one is valid.
        events = convert_ids(raw["event"], RowValidator(validator.table))
        columns["event"] = events.str.strip_chars().fill_null("")
        weights = _get_event_weights(columns, config.event_weights, validator)
        if weights is not None:
            columns["count"] = (weights * columns.get("count", 1.0)).alias("count")
            if "count" in raw:  # a refund's negative quantity and negative weight do not cancel
                columns["count"] = (-columns["count"].abs()).zip_with(weights < 0, columns["count"])
    return columns


def _convert_ratings(
    column: pl.Series, missing_rating_value: str | None, validator: RowValidator
) -> pl.Series:
    is_unrated = find_missing_cells(infer_numeric_type(column))
    if missing_rating_value is not None and missing_rating_value.lower() != NO_COLUMN:
        sentinels = pl.Series(missing_rating_value.split(",")).str.strip_chars()
        matches_number = cast_to_numbers(column).is_in(cast_to_numbers(sentinels).implode())
        matches_text = cast_to_text(column).is_in(sentinels.implode())
        is_unrated |= matches_number.fill_null(False) | matches_text.fill_null(False)
    advice = ""
    if column.dtype == pl.String and not cast_to_numbers(column).count():
        advice = (
            "if the column holds event types, set data.event_column to it; "
            f"to ignore it, set data.rating_column={NO_COLUMN}"
        )
    ratings = convert_numbers(column, validator, is_unrated, advice)
    return ratings.set(is_unrated, None) if is_unrated.any() else ratings


def _convert_counts(column: pl.Series, validator: RowValidator) -> pl.Series:
    if column.dtype == pl.String and (has_point := column.str.contains(".", literal=True)).any():
        is_grouped = column.str.contains(r"^[1-9]\d{0,2}\.\d{3}$")
        if (is_grouped == has_point).all() and not has_point.all():
            cause = "has a point that may mark thousands; write it without one, or with 4 decimals"
            validator.flag_values(column, is_grouped, cause)
    column = infer_numeric_type(column)
    is_blank = find_missing_cells(column)
    return convert_numbers(column, validator, is_blank).set(is_blank, 1.0)


def _get_event_weights(
    columns: dict[str, pl.Series], event_weights: dict[str, float] | None, validator: RowValidator
) -> pl.Series | None:
    """Return the weight of each row, or None if all rows count equally."""
    events = columns["event"]
    if event_weights is None:
        unrated_events = (
            events.filter(columns["rating"].is_null()) if "rating" in columns else events
        )
        if negative_types := list(filter(NEGATIVE_EVENT.search, unrated_events.unique().sort())):
            example = ",".join(f"{format_values([name])}:0" for name in negative_types[:8])
            raise SocialrecError(
                f"{validator.table.name}: the event types {format_values(negative_types)} may show "
                f"no interest in the item; give them weights, as data.event_weights='{example},"
                f"{OTHER_EVENTS}:1' does, or set data.event_column={NO_COLUMN} to count every row"
            )
        return None
    folded_weights = {name.casefold(): weight for name, weight in event_weights.items()}
    default = event_weights.get(OTHER_EVENTS)
    weights = {
        name: event_weights.get(name, folded_weights.get(name.casefold(), default))
        for name in events.unique().sort()
    }
    row_weights = events.replace_strict(weights, return_dtype=pl.Float64)
    unlisted_types = [name or "(blank)" for name, weight in weights.items() if weight is None]
    validator.flag_rows(
        row_weights.is_null(),
        lambda _: f"data.event_weights has no weight for {format_values(unlisted_types)}",
        f"add one for each, or {OTHER_EVENTS}:1 for all others ({OTHER_EVENTS}:0 ignores them)",
    )
    return row_weights
