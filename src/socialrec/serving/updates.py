"""Updating the saved model in a new process, so that the worker goes on answering."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import polars as pl

from socialrec.api.query_arguments import ArgumentError
from socialrec.api.recommender import load
from socialrec.core.errors import SocialrecError
from socialrec.core.locking import lock_directory
from socialrec.serving.config import ServerConfig
from socialrec.serving.schemas import UpdateRequest

DEFAULT_VALUES = {("interactions", "count"): 1, ("trust", "weight"): 1}
MAX_COLUMN_COUNT = 256


class UpdateUnavailableError(Exception):
    """The request is valid, but the saved model cannot be read or written."""


def run_update(config: ServerConfig, request: UpdateRequest) -> None:
    fields = {name: rows for name, rows in request if rows}
    if not fields:
        raise SocialrecError(f"give at least one of {', '.join(UpdateRequest.model_fields)}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_update_directory, config.model_directory, config.model_class, fields).result()


def _update_directory(directory: Path, model_class: str | None, fields: dict[str, Any]) -> None:
    arguments: dict[str, Any] = {
        name: rows if name == "delete_users" else _build_table(name, rows)
        for name, rows in fields.items()
    }
    with lock_directory(directory):
        try:
            model = load(directory, model_class=model_class)
        except SocialrecError as error:
            raise UpdateUnavailableError(str(error)) from error
        try:
            model = model.update(**arguments)
        except SocialrecError as error:
            if len(fields) > 1:  # the message names the table
                raise
            raise ArgumentError(next(iter(fields)), str(error)) from error
        try:
            model.save(directory)
        except (SocialrecError, OSError) as error:
            raise UpdateUnavailableError(str(error)) from error


def _build_table(name: str, rows: list[dict[str, Any]]) -> pl.DataFrame:
    fields = dict.fromkeys(field for row in rows for field in row)
    if len(fields) > MAX_COLUMN_COUNT:
        raise ArgumentError(name, f"the records must have at most {MAX_COLUMN_COUNT} fields")
    return pl.DataFrame(
        [
            _build_column(
                field, [row.get(field, DEFAULT_VALUES.get((name, field))) for row in rows]
            )
            for field in fields
        ]
    )


def _build_column(field: str, values: list[Any]) -> pl.Series:
    """JSON may mix types, so the reader gets text, as from a CSV file, or lists of text."""
    texts = [v if v is None or isinstance(v, str | list) else json.dumps(v) for v in values]
    if any(isinstance(text, list) for text in texts):
        lists = [[text] if isinstance(text, str) else text for text in texts]
        return pl.Series(field, lists, pl.List(pl.String))
    return pl.Series(field, texts, pl.String)
