"""Reporting how input files are read, without training or importing torch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from socialrec.api.arguments import drop_null_settings
from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.directories import find_files
from socialrec.data.download import add_found_items, read_inputs
from socialrec.data.reading import Source
from socialrec.data.reading.summary import InputSummary, summarize_inputs
from socialrec.workflow.params import Params


def inspect_inputs(
    ratings: Source,
    trust: Source | None = None,
    *,
    items: Source | None = None,
    settings: Mapping[str, Any] | None = None,
) -> InputSummary:
    """Read interactions, links and items as `fit` does, and report each choice and dropped row.

    Args:
        ratings: A path or a table, or a directory as `data.source` takes it.
        trust: The links. They replace those of a directory.
        items: The item table. It replaces that of a directory.
        settings: The `data` keys that describe the files.

    Raises:
        SocialrecError: `fit` would reject the input, with the same message.
    """
    config = build_reading_config(settings)
    parts: Mapping[str, Source] = {"all": ratings}
    item_path = None
    if isinstance(ratings, str | os.PathLike):
        parts, trust_path, item_path = find_files(Path(ratings).expanduser(), config)
        trust = trust_path if trust is None else trust
    inputs = read_inputs(parts, trust, config, items)
    return summarize_inputs(
        *(inputs if items is not None else add_found_items(inputs, item_path, config))
    )


def build_reading_config(settings: Mapping[str, Any] | None) -> DataConfig:
    """Return the config for `settings`, and reject any key that is not about reading files."""
    values = drop_null_settings(settings)
    config = Params(values).get_config(DataConfig)
    for key in values:
        if not key.startswith("data.") or key in ("data.name", "data.source"):
            raise SocialrecError(f"{key} has no effect here; only data settings for reading apply")
    return config
