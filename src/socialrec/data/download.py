"""The download stage: loads synthetic, published or user-supplied data into `InputTables`."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from socialrec.core.errors import SocialrecError, create_unknown_name_error
from socialrec.data import validation
from socialrec.data.catalog import BUILT_IN_CATALOG, DatasetSpec, RemoteFile, read_catalog
from socialrec.data.config import DataConfig, DemoConfig
from socialrec.data.demo import generate_demo_data, generate_demo_items
from socialrec.data.directories import find_files
from socialrec.data.fetching import fetch_file
from socialrec.data.pickles import read_pickled_pairs
from socialrec.data.reading import Source, parse_source
from socialrec.data.reading.conversion import ParsedTable
from socialrec.data.reading.items import ParsedItems, read_items
from socialrec.data.reading.layout import Layout, describe_layout
from socialrec.data.reading.names import LINKS, RATINGS, TableSchema
from socialrec.data.reading.read import open_table
from socialrec.data.reading.scale import check_missing_value_sentinels
from socialrec.data.reading.summary import summarize_inputs
from socialrec.data.reading.table import RowValidator
from socialrec.data.reading.times import MIN_UNIX_SECONDS
from socialrec.data.reading.values import convert_ids
from socialrec.data.tables import InputTables

log = logging.getLogger(__name__)

DEMO = "demo"
MIN_MATRIX_SIZE = 10
"""With fewer users or items, it can be chance that each user has a row for each item."""


class ParsedInputs(NamedTuple):
    ratings: ParsedTable
    links: ParsedTable
    items: ParsedItems | None = None


def load_tables(data: DataConfig, demo: DemoConfig) -> InputTables:
    """Return the synthetic, published or user-supplied data that `data` selects."""
    source = Path(data.source).expanduser() if data.source else BUILT_IN_CATALOG
    if source.suffix.lower() not in (".yaml", ".yml"):
        return _import_directory(source, data)
    if data.name == DEMO:
        ratings, links = (
            ParsedTable(frame, DEMO, None, frame.width, {}) for frame in generate_demo_data(demo)
        )
        items = ParsedItems(generate_demo_items(demo)) if demo.catalog else None
        return _build_tables(ParsedInputs(ratings, links, items), data, demo=demo)
    if data.name in (catalog := read_catalog(source)):
        return _import_published(catalog[data.name], data)
    error = create_unknown_name_error("data set", data.name, [DEMO, *catalog])
    raise SocialrecError(f"{error} (for your own files, set data.source to their directory)")


def import_tables(
    ratings: Source,
    trust: Source | None,
    valid: Source | None,
    data: DataConfig,
    items: Source | None = None,
) -> InputTables:
    """Read the tables or files that are passed to `fit`."""
    parts = {"all": ratings} if valid is None else {"train": ratings, "valid": valid}
    # The name has no effect here, and a built-in one, such as the default, would mislead.
    data = data.replace(name="own") if _is_built_in(data.name) else data
    return _import_inputs(read_inputs(parts, trust, data, items), data)


def read_inputs(
    parts: Mapping[str, Source], trust: Source | None, data: DataConfig, items: Source | None = None
) -> ParsedInputs:
    """Read user-supplied interactions, links and items, and validate them against each other.

    Args:
        parts: The interactions under "all", or a split that starts with "train". The first
            determines the scale and the layout.
    """
    tables = {part: parse_source(source, RATINGS, data) for part, source in parts.items()}
    first_table, *held_out = tables.values()
    links = parse_source(pl.DataFrame() if trust is None else trust, LINKS, data)
    ratings = first_table if "all" in tables else _concatenate_parts(tables)
    _check_file_order(ratings, links, data)
    if data.event_weights and "event" not in first_table.indices:
        raise SocialrecError(
            f"{first_table.name} has no column of event types for data.event_weights; "
            "set data.event_column to its name or position"
        )
    ratings = _resolve_ratings(ratings, first_table, data)
    if data.id_type is None:
        for table in held_out:
            for role in RATINGS.id_roles:
                validation.check_id_format(
                    table.frame[role], first_table.frame[role], table.name, first_table.name
                )
    if links.frame.height:
        validation.check_link_overlap(ratings.frame, links.frame, links.name, data.id_type)
    item_table = None if items is None else read_items(items, data, ratings.frame["item"])
    return ParsedInputs(ratings, _drop_incomparable_times(links, first_table, data), item_table)


def add_found_items(inputs: ParsedInputs, path: Path | None, data: DataConfig) -> ParsedInputs:
    """Add a directory's item table. A file that only resembles one by name may be left out."""
    if path is None:
        return inputs
    try:
        return inputs._replace(items=read_items(path, data, inputs.ratings.frame["item"]))
    except SocialrecError as error:
        if path.name.lower().startswith("items.") or data.item_id_column or data.title_column:
            raise
        log.warning("not reading the item table: %s", error)
        return inputs


def _resolve_ratings(ratings: ParsedTable, train: ParsedTable, data: DataConfig) -> ParsedTable:
    """Drop a rating column that holds no scale, and the empty cells of a reshaped matrix."""
    frame = ratings.frame
    if "rating" not in frame:
        return ratings
    values = train.frame.get_column("rating", default=pl.Series([], dtype=pl.Float64))
    check_missing_value_sentinels(values, train.name, data.missing_rating_value)
    notes = ratings.notes
    if frame["rating"].has_nulls() and frame["rating"].count() and _has_all_pairs(frame):
        frame = frame.drop_nulls("rating")
        notes += ("every user has a row for every item, so unrated rows are no interactions",)
    indices = ratings.indices
    if values.min() == values.max():
        frame = frame.drop("rating")
        indices = {role: index for role, index in indices.items() if role != "rating"}
        notes += ("the rating column has no two different values, so it is not read",)
    unrated_count = ratings.unrated_count + ratings.frame.height - frame.height
    return dataclasses.replace(
        ratings, frame=frame, indices=indices, notes=notes, unrated_count=unrated_count
    )


def _has_all_pairs(frame: pl.DataFrame) -> bool:
    user_count, item_count = frame["user"].n_unique(), frame["item"].n_unique()
    is_matrix_size = frame.height == user_count * item_count
    is_large = min(user_count, item_count) >= MIN_MATRIX_SIZE
    return is_large and is_matrix_size and frame.n_unique(["user", "item"]) == frame.height


def _is_built_in(name: str) -> bool:
    return name == DEMO or name in read_catalog()


def _import_published(spec: DatasetSpec, data: DataConfig) -> InputTables:
    ratings, links = _read_published(spec.ratings, RATINGS), _read_published(spec.links, LINKS)
    rows = rated = ratings.frame[: spec.rows]
    if spec.unrated is not None:
        rated = rows.filter(pl.col("rating").ne_missing(spec.unrated))
    ratings = dataclasses.replace(ratings, frame=rated, unrated_count=rows.height - rated.height)
    if spec.test:
        ratings = _concatenate_parts(
            {"train": ratings, "test": _read_published(spec.test, RATINGS)}
        )
    items = None
    if spec.category_column:
        items = _read_categories(spec.ratings, ratings.indices["item"], spec.category_column - 1)
    tables = _build_tables(ParsedInputs(ratings, links, items), data)
    flags = {"published_split": spec.test, "derived_items": items}
    tables.summary.update({name: True for name, value in flags.items() if value})
    return tables


def _read_published(file: RemoteFile, schema: TableSchema) -> ParsedTable:
    path = fetch_file(file, schema)
    source = read_pickled_pairs(path, file.sha256, schema.id_roles) if file.is_pickled else path
    return parse_source(source, schema, file.columns, file.member)


def _read_categories(file: RemoteFile, item_index: int, category_index: int) -> ParsedItems:
    """Build an item table from the rating rows. Of several categories, the first is kept."""
    with open_table(fetch_file(file, RATINGS), RATINGS, file.columns, file.member) as table:
        columns = {"id": item_index, "category": category_index}
        rows = pl.DataFrame(
            convert_ids(table.get_column(index).alias(name), RowValidator(table))
            for name, index in columns.items()
        )
    return ParsedItems(rows.group_by("id").min().sort("id"))


def _import_directory(source: Path, data: DataConfig) -> InputTables:
    if _is_built_in(data.name):
        raise SocialrecError(
            f"data.source points at your own files, but data.name is the built-in {data.name!r}; "
            "set data.name to a name of your own, such as data.name=mine"
        )
    parts, trust, item_path = find_files(source, data)
    return _import_inputs(add_found_items(read_inputs(parts, trust, data), item_path, data), data)


def _import_inputs(inputs: ParsedInputs, data: DataConfig) -> InputTables:
    layouts = {
        schema.name: describe_layout(table, schema, data)
        for schema, table in ((RATINGS, inputs.ratings), (LINKS, inputs.links))
        if table.indices
    }
    return _build_tables(inputs, data, layouts)


def _concatenate_parts(tables: dict[str, ParsedTable]) -> ParsedTable:
    """Stack the parts. One without a rating, count or time column gets nulls there."""
    frames = (table.frame.with_columns(part=pl.lit(part)) for part, table in tables.items())
    frame = pl.concat(frames, how="diagonal_relaxed")
    return dataclasses.replace(
        next(iter(tables.values())),
        frame=frame,
        invalid_count=sum(table.invalid_count for table in tables.values()),
        unrated_count=sum(table.unrated_count for table in tables.values()),
    )


def _check_file_order(ratings: ParsedTable, links: ParsedTable, data: DataConfig) -> None:
    pairs = zip(ratings.frame.drop("time", "part", strict=False)[:, :3], links.frame, strict=False)
    if all(rating_column.equals(link_column) for rating_column, link_column in pairs):
        raise SocialrecError(f"{links.name} holds the same rows as {ratings.name}")
    # A header or data.rating_column identifies the ratings file explicitly.
    is_named = data.rating_column or data.count_column or data.event_column or ratings.header
    if not is_named and validation.detect_swapped_inputs(ratings.frame, links.frame):
        raise SocialrecError(
            f"{ratings.name} looks like links and {links.name} like ratings; are they swapped? "
            "If not, give the ratings a header or set data.rating_column, which can be none"
        )


def _drop_incomparable_times(
    links: ParsedTable, ratings: ParsedTable, data: DataConfig
) -> ParsedTable:
    """Drop the link times if only one table has dates, and the other has period numbers."""
    if not ("time" in links.frame and "time" in ratings.frame):
        return links
    links_have_dates, ratings_have_dates = (
        (table.frame["time"].abs() >= MIN_UNIX_SECONDS).any() for table in (links, ratings)
    )
    if links_have_dates == ratings_have_dates:
        return links
    cause = "the times of the links and of the ratings are in different units"
    if data.link_time_column is not None:
        raise SocialrecError(
            f"{links.name}: {cause}; convert one, or set data.link_time_column=none"
        )
    return dataclasses.replace(
        links,
        frame=links.frame.drop("time"),
        indices={
            role: index for role, index in links.indices.items() if role in links.frame.columns[:3]
        },
        notes=(*links.notes, f"{cause}, so the links are read without times"),
    )


def _build_tables(
    inputs: ParsedInputs,
    data: DataConfig,
    layouts: dict[str, Layout] | None = None,
    demo: DemoConfig | None = None,
) -> InputTables:
    ratings, links, items = inputs
    if log.isEnabledFor(logging.INFO):
        log.info("%s", summarize_inputs(*inputs))
    invalid_counts = {"invalid_rows": ratings.invalid_count, "invalid_links": links.invalid_count}
    summary = {
        "name": data.name,
        "synthetic": demo is not None,
        "read": {
            "ratings": ratings.frame.height + ratings.unrated_count + ratings.invalid_count,
            "links": links.frame.height + links.invalid_count,
        },
        "dropped": {"unrated": ratings.unrated_count}
        | {reason: count for reason, count in invalid_counts.items() if count},
    }
    # A saved model holds these settings, so the local path is left out.
    settings = {"data": data.model_dump(exclude={"source"})} | (
        {"demo": demo.model_dump()} if demo else {}
    )
    origin = {"settings": settings, "layout": layouts or {}}
    return InputTables(ratings.frame, links.frame, summary, origin, items.frame if items else None)
