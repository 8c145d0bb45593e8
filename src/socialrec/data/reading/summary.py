"""The input summary: each role's column, the rating scale and the dropped rows."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl

from socialrec.data.aggregation import aggregate_interactions, deduplicate_links
from socialrec.data.reading.conversion import ParsedTable
from socialrec.data.reading.items import ParsedItems
from socialrec.data.reading.names import PAIRS, format_values
from socialrec.data.reading.scale import count_levels, has_long_tail
from socialrec.data.reading.times import MAX_UNIX_SECONDS, MIN_UNIX_SECONDS

DROP_REASON_LABELS = {
    "invalid_rows": "invalid",
    "unrated": "unrated",
    "duplicate_ratings": "duplicate",
    "without_interest": "with a count or weight of 0 or less",
    "invalid_links": "invalid",
    "self_links": "self-link",
    "duplicate_links": "duplicate",
    "distrust": "distrust",
}
RATING_REASONS = ("invalid_rows", "unrated", "duplicate_ratings", "without_interest")
ATTRIBUTE_KINDS = {pl.String: "category", pl.List: "tags", pl.Float64: "number"}


@dataclass(frozen=True)
class ItemTableSummary:
    items: int
    without_interactions: int
    missing: int
    """The number of items that have interactions and no row in the table."""
    columns: dict[str, str]
    """For each column: title, category, tags, number or ignored."""
    dropped: dict[str, int]

    def __str__(self) -> str:
        lines = [
            f"{self.items:,} items in the item table, {self.without_interactions:,} of them "
            "without interactions",
            *(f"  {format_values([name])}: {kind}" for name, kind in self.columns.items()),
        ]
        if self.missing:
            lines.append(f"  items with interactions and no row here: {self.missing:,}")
        if counts := [f"{count:,} {reason}" for reason, count in self.dropped.items() if count]:
            lines.append(f"  dropped: {', '.join(counts)}")
        return "\n".join(lines)


@dataclass(frozen=True)
class InputSummary:
    """What `socialrec inspect` prints. The counts are those that `fit` keeps by default."""

    interactions: int
    users: int
    """The number of users with an interaction."""
    items: int
    links: int
    rating: dict[str, float] | None
    """The scale: n, min, mean, max and the number of levels."""
    count: dict[str, float] | None
    """The same for each pair's total of counts and event weights."""
    events: dict[str, int] | None
    """The number of rows of each event type."""
    item_table: ItemTableSummary | None
    weight: dict[str, float] | None
    columns: dict[str, str | int]
    """For each role, the name of its column, or its position from 1."""
    examples: dict[str, str]
    dropped: dict[str, int]
    links_to_non_raters: int
    """Links whose trustee has no rating. A `filter.min_ratings` above 0 drops them."""
    rows_without_time: int
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        is_fully_rated = self.rating is not None and self.rating["n"] == self.interactions
        noun = "ratings" if is_fully_rated else "interactions"
        lines = [
            f"{self.interactions:,} {noun} by {self.users:,} users of {self.items:,} items",
            *self._format_roles(["user", "item", "rating", "count", "event", "time"]),
        ]
        if not is_fully_rated:
            lines.append(f"  with a rating: {self.rating['n'] if self.rating else 0:,}")
        for label, values in {"scale": self.rating, "total for a pair": self.count}.items():
            if values:
                lines.append(
                    f"  {label}: {values['min']:g} to {values['max']:g}, "
                    f"mean {values['mean']:.4g}, {values['levels']:,} distinct values"
                )
        if self.events:
            events = (f"{count:,} {name or '(blank)'}" for name, count in self.events.items())
            lines.append(f"  event types: {format_values(events, max_count=20)}")
        reasons = list(RATING_REASONS)
        if self.count and self.dropped["duplicate_ratings"]:
            reasons.remove("duplicate_ratings")
            lines.append(
                f"  repeats added to a pair's total: {self.dropped['duplicate_ratings']:,}"
            )
        lines.append(self._format_dropped(reasons))
        if self.rows_without_time:
            lines.append(f"  without a time: {self.rows_without_time:,}")
        link_reasons = [reason for reason in DROP_REASON_LABELS if reason not in RATING_REASONS]
        if self.links or any(self.dropped[reason] for reason in link_reasons):
            lines += [
                f"{self.links:,} links",
                *self._format_roles(["truster", "trustee", "weight", "link_time"]),
            ]
            if self.weight and "weight" in self.columns:
                lines.append(
                    f"  weights: {self.weight['min']:g} to {self.weight['max']:g} "
                    "(data.weight_column=none gives every link weight 1)"
                )
            lines.append(self._format_dropped(link_reasons))
            if self.links_to_non_raters:
                lines.append(
                    f"  reach no rater: {self.links_to_non_raters:,} "
                    "(dropped if filter.min_ratings is above 0)"
                )
        lines += [str(self.item_table)] if self.item_table else []
        return "\n".join(lines + [f"note: {note}" for note in self.notes])

    def _format_roles(self, roles: Sequence[str]) -> list[str]:
        lines = []
        for role in roles:
            if role in self.columns and role in self.examples:
                columns = [
                    self.columns[key] for key in (role, f"{role}_of_day") if key in self.columns
                ]
                label = " and ".join(repr(column)[:60] for column in columns)
                example = format_values([self.examples[role]])
                lines.append(f"  {role.replace('_', ' ')}: column {label}, such as {example}")
        return lines

    def _format_dropped(self, reasons: Sequence[str]) -> str:
        counts = [
            f"{self.dropped[key]:,} {DROP_REASON_LABELS[key]}"
            for key in reasons
            if self.dropped[key]
        ]
        return f"  dropped: {', '.join(counts) or 'none'}"


def summarize_inputs(
    ratings: ParsedTable, links: ParsedTable, items: ParsedItems | None = None
) -> InputSummary:
    rating_rows = aggregate_interactions(ratings.frame)
    pair_count = ratings.frame.n_unique(PAIRS.required) if "count" in ratings.frame else None
    pair_count = pair_count or rating_rows.height
    other_links = links.frame.filter(pl.col("truster") != pl.col("trustee"))
    distinct_links = deduplicate_links(other_links)
    link_rows = distinct_links.filter(pl.col("weight") > 0)
    raters = rating_rows["user"].unique()
    notes = [*ratings.notes, *links.notes]
    if "rating" in rating_rows and has_long_tail(rating_rows["rating"].drop_nulls()):
        notes.append(
            "the ratings have a long tail, so the largest values dominate the errors; if they are "
            "counts, such as plays, set data.count_column to their column"
        )
    examples = _select_example(rating_rows, "") | _select_example(distinct_links, "link_")
    # A published data set marks unrated rows. A user's file drops only those with a count of 0.
    dropped_reason = "without_interest" if "count" in ratings.frame else "unrated"
    dropped = Counter(dict.fromkeys(DROP_REASON_LABELS, 0))
    dropped[dropped_reason] = ratings.unrated_count
    dropped.update(
        invalid_rows=ratings.invalid_count,
        duplicate_ratings=ratings.frame.height - pair_count,
        without_interest=pair_count - rating_rows.height,
        invalid_links=links.invalid_count,
        self_links=links.frame.height - other_links.height,
        duplicate_links=other_links.height - distinct_links.height,
        distrust=distinct_links.height - link_rows.height,
    )
    return InputSummary(
        interactions=rating_rows.height,
        users=len(raters),
        items=rating_rows["item"].n_unique(),
        links=link_rows.height,
        rating=_describe_values(rating_rows, "rating"),
        count=_describe_values(rating_rows, "count"),
        events=ratings.event_counts or None,
        item_table=_summarize_items(items, rating_rows["item"].unique()) if items else None,
        weight=_describe_values(link_rows, "weight"),
        columns=_get_column_labels(ratings, "") | _get_column_labels(links, "link_"),
        examples=examples | ({"event": min(ratings.event_counts)} if ratings.event_counts else {}),
        dropped=dict(dropped),
        links_to_non_raters=int((~link_rows["trustee"].is_in(raters.implode())).sum()),
        rows_without_time=rating_rows["time"].null_count() if "time" in rating_rows else 0,
        notes=notes,
    )


def _summarize_items(items: ParsedItems, known_ids: pl.Series) -> ItemTableSummary:
    frame = items.frame
    shared_count = int(frame["id"].is_in(known_ids.implode()).sum())
    kinds = {
        name: "title" if name == "title" else ATTRIBUTE_KINDS[dtype.base_type()]
        for name, dtype in frame.schema.items()
        if name != "id"
    }
    return ItemTableSummary(
        items=frame.height,
        without_interactions=frame.height - shared_count,
        missing=len(known_ids) - shared_count,
        columns=kinds | {name: "ignored" for name in items.ignored_columns if name not in kinds},
        dropped={"invalid": items.invalid_count, "duplicate": items.duplicate_count},
    )


def _describe_values(rows: pl.DataFrame, name: str) -> dict[str, float] | None:
    if name not in rows or (values := rows[name].drop_nulls()).is_empty():
        return None
    levels, counts = count_levels(values)  # sorted, so that the row order cannot change the mean
    return {
        "n": len(values),
        "min": float(levels[0]),
        "mean": float((levels * (counts / len(values))).sum()),
        "max": float(levels[-1]),
        "levels": len(levels),
    }


def _get_column_labels(parsed: ParsedTable, time_prefix: str) -> dict[str, str | int]:
    return {
        _get_role_key(role, time_prefix): (parsed.header and parsed.header[index]) or index + 1
        for role, index in parsed.indices.items()
    }


def _select_example(rows: pl.DataFrame, time_prefix: str) -> dict[str, str]:
    """Return the values of the row that sorts first, which is independent of the row order."""
    rows = rows.drop("part", strict=False).drop_nulls()
    rows = rows.filter(pl.first() == pl.first().min()).sort(pl.all()).head(1)
    return {
        _get_role_key(role, time_prefix): _format_example(role, value)
        for row in rows.iter_rows(named=True)
        for role, value in row.items()
    }


def _get_role_key(role: str, time_prefix: str) -> str:
    return time_prefix + role.replace(" ", "_") if role.startswith("time") else role


def _format_example(role: str, value: str | float) -> str:
    if isinstance(value, str):
        return value
    if role == "time" and MIN_UNIX_SECONDS <= value < MAX_UNIX_SECONDS:
        return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return f"{value:.15g}"
