"""Normalizing and validating the arguments that the public functions share."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from socialrec.core.errors import SocialrecError
from socialrec.data.reading import Source

LINK_COLUMN_KEYS = tuple(
    f"data.{role}_column" for role in ("truster", "trustee", "weight", "link_time")
)


def expand_path(path: str | PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def drop_null_settings(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (settings or {}).items() if value is not None}


def reject_settings(keys: Iterable[str], prefixes: tuple[str, ...], context: str) -> None:
    """Raise if one of `keys` starts with one of `prefixes`, which have no effect in `context`."""
    for key in keys:
        if key.startswith(prefixes):
            raise SocialrecError(f"{key} has no effect {context}; leave it unset")


def validate_table_settings(
    settings: Mapping[str, Any],
    trust: Source | None,
    valid: Source | None,
    items: Source | None = None,
) -> None:
    """Reject the settings that have no effect on tables that are passed as arguments."""
    context = "on ratings that are passed as an argument: it is a setting of the pipeline"
    reject_settings(settings, ("data.name", "data.source", "demo."), context)
    if trust is None:
        reject_settings(settings, LINK_COLUMN_KEYS, "without a trust table")
    if items is None:
        item_keys = ("data.item_id_column", "data.title_column")
        reject_settings(settings, item_keys, "without an item table")
    if valid is not None:
        split_keys = ("split.seed", "split.valid", "split.test")
        reject_settings(settings, split_keys, "when the validation rows are supplied")
