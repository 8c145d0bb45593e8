"""The record, inside a `predictions.parquet`, of the data and settings that produced it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import polars.selectors as cs

from socialrec.core.files import compute_sha256

PREDICTIONS = Path("evaluate", "predictions.parquet")
MODEL_METADATA = Path("train", "model.json")
METADATA_KEY = "socialrec.provenance"
RECORDED_SECTIONS = "filter", "split", "graphs", "model", "train", "recommend", "evaluate"
"""A format 1 model stores only `model` and `train`."""
ROWS_PER_SLICE = 1 << 18


class Provenance(NamedTuple):
    settings: dict[str, Any]
    """By dotted key."""
    data_sha256: str
    """Of the filtered ratings and links, which no seed changes."""
    model_sha256: str
    """Of `model.json`, which holds the checksum of the weights."""


def compute_provenance(artifacts: Path, sections: Mapping[str, Mapping[str, Any]]) -> Provenance:
    """Describe the run in `artifacts`, whose model was saved with the settings `sections`."""
    settings = {
        f"{section}.{key}": value
        for section in RECORDED_SECTIONS
        for key, value in sections.get(section, {}).items()
    }
    # Its default depends on the split's size, and so on split.seed.
    del settings["train.batch_size"]
    model_sha256 = compute_sha256(artifacts / MODEL_METADATA)
    return Provenance(settings, hash_tables(artifacts / "filter"), model_sha256)


def write_predictions(rows: pl.DataFrame, provenance: Provenance, directory: Path) -> None:
    """Write `rows` with `provenance` in the Parquet metadata, which a copy of the file keeps."""
    metadata = {METADATA_KEY: json.dumps(provenance._asdict())}
    last = cs.by_name("count", "time", require_all=False)
    rows.select(~last, last).rechunk().write_parquet(
        directory / PREDICTIONS.name, metadata=metadata
    )


def read_provenance(predictions: Path) -> Provenance | None:
    with predictions.open("rb") as file:
        text = pl.read_parquet_metadata(file).get(METADATA_KEY)
    return Provenance(**json.loads(text)) if text else None


def hash_tables(directory: Path) -> str:
    """Return the SHA-256 of a stage's ratings and links, independent of their Parquet encoding."""
    digest = hashlib.sha256()
    for name in ("ratings", "links"):
        table = pl.read_parquet(directory / f"{name}.parquet", glob=False)
        for rows in table.iter_slices(ROWS_PER_SLICE):
            digest.update(rows.write_csv().encode())
    return digest.hexdigest()
