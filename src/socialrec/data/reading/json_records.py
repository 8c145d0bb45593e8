"""JSON Lines, and a JSON array of records."""

import ast
import dataclasses
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.reading import limits
from socialrec.data.reading.table import Table
from socialrec.data.reading.typed import open_frame, translate_parser_errors

JSON_START = r"""\s*(?>(#|//|```).*\s+)*(\[\s*)?\{\s*u?["']"""


def open_json(path: Path, name: str, read_text: Callable[[], str]) -> Table:
    """Open JSON records, inferring the schema from all of them. Nested keys are named `a.b`."""
    limits.check_parse_memory(name, 3 * path.stat().st_size)
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException), path.open("rb") as file:
        return _open_records(pl.read_ndjson(file, infer_schema_length=None), name)

    limits.check_parse_memory(name, 8 * path.stat().st_size)
    text = re.sub(r"(?m)^(#|//|```).*", "", re.sub(r"\r\n?", "\n", read_text()))
    if text.lstrip().startswith("["):
        with translate_parser_errors(name):
            frame = pl.read_json(text.encode(), infer_schema_length=None)
        return _open_records(frame, name)
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    records = list(map(_normalize_record, lines.values()))
    if 2 * records.count(None) > len(records):
        raise _build_layout_error(name)
    with translate_parser_errors(name):
        content = "\n".join(record or "{}" for record in records).encode()
        frame = pl.read_ndjson(content, infer_schema_length=None)
    errors = [None if record else "it is not a JSON object" for record in records]
    return dataclasses.replace(
        _open_records(frame, name),
        line_numbers=pl.Series(list(lines)),
        row_errors=pl.Series(errors, dtype=pl.String),
    )


def _open_records(frame: pl.DataFrame, name: str) -> Table:
    if frame.height == 1 and all(dtype.is_nested() for dtype in frame.dtypes):
        raise _build_layout_error(name)
    nested_names = [column.name for column in frame if column.dtype == pl.Struct]
    with translate_parser_errors(name):
        frame = frame.unnest(nested_names, separator=".")
    # Sorted, because the order in which keys first appear depends on the order of the records.
    return open_frame(frame[:, sorted(frame.columns)], name)


def _normalize_record(line: str) -> str | None:
    """Convert a line that may have NaN or be a Python literal to strict JSON, or return None."""
    for parse in (lambda text: json.loads(text, parse_constant=lambda _: None), ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(record := parse(line.strip()), dict):
                return json.dumps(_flatten_record(record), allow_nan=False)
    return None


def _flatten_record(record: dict[str, Any]) -> dict[str, Any]:
    """Flatten nested values, whose types may conflict between records. Lists become text."""
    fields: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            fields |= {f"{key}.{inner_key}": inner for inner_key, inner in value.items()}
        else:
            fields[key] = value
    return {
        key: json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
        for key, value in fields.items()
    }


def _build_layout_error(name: str) -> SocialrecError:
    return SocialrecError(
        f"{name} is JSON, but neither one object in each line nor an array of objects; "
        "write one object for each row"
    )
