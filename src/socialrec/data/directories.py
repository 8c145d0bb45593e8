"""Finding the interactions, a predefined split, the links and the item table in a directory."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading.archives import AUXILIARY_FILE
from socialrec.data.reading.columns import get_column_settings, match_column_names
from socialrec.data.reading.names import (
    ITEMS,
    LINKS,
    NO_COLUMN,
    RATINGS,
    format_values,
    match_file_names,
)
from socialrec.data.reading.read import open_table

log = logging.getLogger(__name__)

PART_NAME_PATTERNS = {
    "train": "train training",
    "valid": "valid validation val dev",
    "test": "test testing",
}
NON_TABLE_FILE = re.compile(r"\.(dvc|md|py|ipynb|ya?ml|pdf|html|log|bak|png)$|~$", re.IGNORECASE)


class InputFiles(NamedTuple):
    parts: dict[str, Path]
    """The interactions by part, or one file under "all"."""
    trust: Path | None = None
    items: Path | None = None


def find_files(source: Path, config: DataConfig) -> InputFiles:
    if not source.is_dir():
        return InputFiles({"all": source})
    names = sorted(
        path.name
        for path in source.iterdir()
        if path.is_file()
        and not AUXILIARY_FILE.search(path.name)
        and not NON_TABLE_FILE.search(path.name)
    )
    names = _drop_json_metadata(names)
    # RecBole names a file after the data set and gives its role as the extension.
    link_names = [
        name
        for name in match_file_names(LINKS.file_name_patterns, names)
        if not name.endswith(".inter")
    ]
    other_names = [name for name in names if name not in link_names]
    link_names = [name for name in link_names if not _is_item_table(source / name, config)]
    parts = {
        part: matches
        for part, patterns in PART_NAME_PATTERNS.items()
        if (matches := match_file_names(patterns, other_names))
    }
    split_names = [name for matches in parts.values() for name in matches]
    other_names = [name for name in other_names if name not in split_names]
    unsplit_names = (
        match_file_names(RATINGS.file_name_patterns, other_names)
        if parts
        else RATINGS.match_files(other_names)
    )
    other_names = [name for name in other_names if name not in unsplit_names]
    item_names = [] if config.item_id_column == NO_COLUMN else ITEMS.match_files(other_names)

    if unsplit_names and parts:
        raise SocialrecError(
            f"{source} holds both ratings ({format_values(unsplit_names)}) and a split "
            f"({format_values(split_names)}); keep one or the other"
        )
    if not unsplit_names and "train" not in parts:
        raise SocialrecError(
            f"{source} has no file named like ratings.csv, events.csv or train.csv; "
            f"it holds {format_values(names) or 'no tables'}"
        )
    if len(set(split_names)) < len(split_names):
        raise SocialrecError(
            f"{source}: one of {format_values(split_names)} is named for two parts; rename it"
        )
    if not link_names and (
        unused_names := [name for name in other_names if name not in item_names]
    ):
        log.warning(
            "%s has no file named like trust.csv; not reading %s",
            source,
            format_values(unused_names),
        )
    ratings = {part: _require_one_file(source, matches, part) for part, matches in parts.items()}
    trust = _require_one_file(source, link_names, "trust") if link_names else None
    ratings = ratings or {"all": _require_one_file(source, unsplit_names, "ratings")}
    if len(item_names) > 1:
        message = "%s has several files named like an item table (%s); not reading them"
        log.warning(message, source, format_values(item_names))
    return InputFiles(ratings, trust, source / item_names[0] if len(item_names) == 1 else None)


def _drop_json_metadata(names: list[str]) -> list[str]:
    """Drop each .json file that has the same role as a file of another format."""
    json_names = {name for name in names if name.lower().endswith(".json")}
    for patterns in (
        " ".join([RATINGS.file_name_patterns, *PART_NAME_PATTERNS.values()]),
        LINKS.file_name_patterns,
        ITEMS.file_name_patterns,
    ):
        matches = set(match_file_names(patterns, names))
        if matches - json_names:
            names = [name for name in names if name not in matches & json_names]
    return names


def _is_item_table(path: Path, config: DataConfig) -> bool:
    """Return whether a file named like links has item columns, as MovieLens' links.csv does."""
    if not match_file_names("links?", [path.name]):
        return False
    with open_table(path, LINKS, config.replace(header=True)) as table:
        header = table.header or []
    roles = match_column_names(
        header, (*LINKS.required, "item"), get_column_settings(LINKS, config)
    )
    if is_item_table := roles.keys() == {"item"} and config.truster_column is None:
        log.warning(
            "%s has the columns %s, not links between users; not reading it",
            path,
            format_values(header),
        )
    return is_item_table


def _require_one_file(directory: Path, names: list[str], role: str) -> Path:
    if len(names) > 1:
        raise SocialrecError(
            f"{directory} has more than one {role} file ({format_values(names)}); "
            "keep only one there"
        )
    return directory / names[0]
