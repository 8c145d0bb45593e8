"""Reading ratings, links, pairs and lists of ids, from files or in-memory tables."""

from socialrec.data.reading.read import (
    Source,
    parse_source,
    read_ids,
    read_links,
    read_pairs,
    read_ratings,
)
from socialrec.data.reading.values import format_id

__all__ = [
    "Source",
    "format_id",
    "parse_source",
    "read_ids",
    "read_links",
    "read_pairs",
    "read_ratings",
]
