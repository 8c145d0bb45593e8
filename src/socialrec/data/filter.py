"""The filter stage: drop and count duplicates, self-links, distrust and inactive users.

With supplied files or a temporal split, held-out rows are separated first. All of them are kept,
and the filter's decisions depend on the training rows alone.
"""

import dataclasses
import logging
from typing import Any, NamedTuple

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.aggregation import aggregate_interactions, deduplicate_links, has_events
from socialrec.data.config import DEFAULT_MIN_RATINGS, FilterConfig, SplitConfig
from socialrec.data.holdout import IS_TRAIN, assign_parts, drop_later_links
from socialrec.data.tables import InputTables

log = logging.getLogger(__name__)


class FilteredTables(NamedTuple):
    """Both tables are sorted, so nothing downstream depends on the order of the input rows."""

    ratings: pl.DataFrame
    links: pl.DataFrame
    dropped: dict[str, int]
    """The number of dropped rows, by reason."""
    has_undated_links: bool


def filter_tables(tables: InputTables, config: FilterConfig, split: SplitConfig) -> InputTables:
    is_published = tables.summary.get("published_split", False)
    if config.min_ratings is None:
        config = config.replace(min_ratings=0 if is_published else DEFAULT_MIN_RATINGS)
    if split.refit is None:
        split = split.replace(refit=is_published)
    ratings, links, dropped, has_undated_links = _filter_rows(
        tables.ratings, tables.links, config, split
    )
    summary = tables.summary | {"dropped": tables.summary["dropped"] | dropped}
    summary["data"] = {
        "users": pl.concat(
            [ratings["user"].unique(), links["truster"], links["trustee"]]
        ).n_unique(),
        "items": ratings["item"].n_unique(),
        "ratings": ratings["rating"].count() if "rating" in ratings.columns else 0,
        "links": links.height,
    }
    if summary["data"]["ratings"] < ratings.height:
        summary["data"]["interactions"] = ratings.height
    _log_counts(summary)
    if split.by == "time":
        summary["data"]["later_links_visible"] = has_undated_links
        if has_undated_links:
            log.info("links without a time are not cut, so later links are visible in training")
    settings = tables.origin["settings"] | {
        "filter": config.model_dump(),
        "split": split.model_dump(),
    }
    filtered = InputTables(
        ratings, links, summary, tables.origin | {"settings": settings}, tables.items
    )
    if not split.refit:
        return filtered
    if "part" in ratings.columns and (ratings["part"] == "valid").any():  # the filter skipped them
        ratings, links, *_ = _filter_rows(
            tables.ratings, tables.links, config, split.replace(valid=0)
        )
    return dataclasses.replace(filtered, refit_ratings=ratings, refit_links=links)


def _filter_rows(
    ratings: pl.DataFrame, links: pl.DataFrame, config: FilterConfig, split: SplitConfig
) -> FilteredTables:
    dropped: dict[str, int] = {}

    def count_dropped(reason: str, before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
        dropped[reason] = before.height - after.height
        return after

    if split.by == "time":
        ratings = count_dropped("ratings_without_time", ratings, assign_parts(ratings, split))
        links = count_dropped("later_links", links, drop_later_links(links, ratings))
        if split.end < 1:
            ratings = count_dropped("ratings_after_end", ratings, ratings.drop_nulls("part"))
    else:
        ratings = assign_parts(ratings, split)
    held_out = []
    if "part" in ratings.columns:
        held_out = [_prepare_held_out_rows(ratings.filter(part=part)) for part in ("valid", "test")]
        ratings = ratings.filter(IS_TRAIN)

    ratings = count_dropped("repeated_ratings", ratings, aggregate_interactions(ratings))
    min_ratings = config.min_ratings or 0
    active_ratings = ratings.filter(pl.len().over(pl.col("user").rle_id()) >= min_ratings)
    ratings = count_dropped("ratings_of_inactive_users", ratings, active_ratings)
    if ratings.is_empty():
        if not min_ratings:
            raise SocialrecError("no training interaction has a total count or weight above 0")
        raise SocialrecError(
            f"no user has {min_ratings} ratings to train on, so nothing is left; "
            "lower filter.min_ratings"
        )

    is_self_link = pl.col("truster") == pl.col("trustee")
    links = count_dropped("self_links", links, links.filter(~is_self_link))
    links = count_dropped("repeated_links", links, deduplicate_links(links))
    if config.undirected:
        # A stated link, distrust above all, takes precedence over a mirrored one.
        mirrored = links.filter(pl.col("weight") > 0).with_columns(
            truster="trustee", trustee="truster"
        )
        mirrored = mirrored.join(links, ["truster", "trustee"], "anti")
        links = deduplicate_links(pl.concat([mirrored, links]))
    links = count_dropped("distrust", links, links.filter(pl.col("weight") > 0))
    if min_ratings > 0:
        users = ratings["user"].unique().implode()
        both_active = pl.all_horizontal(pl.col("truster", "trustee").is_in(users))
        links = count_dropped("links_of_inactive_users", links, links.filter(both_active))
    has_undated_links = links["time"].has_nulls() if "time" in links.columns else len(links) > 0
    ratings = pl.concat([ratings, *held_out], how="diagonal")
    return FilteredTables(ratings, links, dropped, has_undated_links)


def _prepare_held_out_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Aggregate the events of one part. Plain ratings stay whole, so that each one is scored."""
    if has_events(rows):
        return aggregate_interactions(rows)
    return rows.sort("user", "item", pl.exclude("user", "item"))


def _log_counts(summary: dict[str, Any]) -> None:
    for title in ("read", "dropped", "data"):
        counts = (f"{n:,} {name.replace('_', ' ')}" for name, n in summary[title].items() if n)
        text = ", ".join(counts) or "nothing"
        if title != "data" and "interactions" in summary["data"]:
            text = text.replace("ratings", "rows")
        log.info("%s: %s", "kept" if title == "data" else title, text)
