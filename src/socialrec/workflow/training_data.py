"""From the tables of a split to the arrays that a model trains on. It needs no polars."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from socialrec.core.dataset import RATED_PREFIX, Dataset, Interactions, Links
from socialrec.core.files import read_json, write_directory_atomically, write_json
from socialrec.core.indices import UNLISTED_COLUMN
from socialrec.core.sections import GraphsConfig
from socialrec.core.sparse import EdgeList
from socialrec.features.graphs import (
    CO_FOLLOW_KEY,
    ITEM_SIMILARITY_KEY,
    apply_trust_control,
    get_co_follow_graph,
    get_item_similarity_graph,
)
from socialrec.features.item_table import build_item_attributes
from socialrec.features.offsets import OFFSETS_KEY, get_offsets

SPLIT_TABLES = "users", "items", "train", "links"
REFIT_PREFIX = "refit_"
EDGE_COLUMNS = "node", "neighbour", "strength"
OFFSET_COLUMNS = "user_offset", "item_offset"


@dataclass(frozen=True)
class TrainingData:
    """A split without its test rows."""

    dataset: Dataset
    validation: Interactions
    users: pa.Table
    """The external ids, by index."""
    items: pa.Table
    """The same, with the columns of the item table."""
    origin: dict[str, Any]
    """The `settings` that read, filtered and split the rows, and the input files' `layout`."""

    def drop_unlisted_items(self) -> Self:
        """Return the data in which an item that only held-out rows have is `UNKNOWN`."""
        if not self.dataset.unlisted_item_count:
            return self
        item_count = self.dataset.listed_item_count
        items = self.items.slice(0, item_count)
        dataset = dataclasses.replace(
            self.dataset,
            item_count=item_count,
            item_attributes=build_item_attributes(items),
            unlisted_item_count=0,
        )
        validation = self.validation.mask_items(item_count)
        return dataclasses.replace(self, dataset=dataset, validation=validation, items=items)


def build_dataset(tables: Mapping[str, pa.Table], config: GraphsConfig) -> Dataset:
    """Build a dataset from the tables named in `SPLIT_TABLES`. Its features are computed lazily."""
    user_count, items = len(tables["users"]), tables["items"]
    is_marked = UNLISTED_COLUMN in items.column_names
    return Dataset(
        user_count,
        len(items),
        to_interactions(tables["train"]),
        apply_trust_control(Links(**_to_arrays(tables["links"])), user_count, config),
        build_item_attributes(_drop_marks(items)),
        config,
        unlisted_item_count=items[UNLISTED_COLUMN].combine_chunks().true_count if is_marked else 0,
    )


def build_training_data(
    tables: Mapping[str, pa.Table], config: GraphsConfig, origin: dict[str, Any]
) -> TrainingData:
    """Build the data from the tables named in `SPLIT_TABLES`, and "valid" unless it is a refit."""
    dataset = build_dataset(tables, config)
    validation = to_interactions(tables["valid"]) if "valid" in tables else dataset.interactions[:0]
    return TrainingData(dataset, validation, tables["users"], _drop_marks(tables["items"]), origin)


def read_dataset(artifacts: Path, config: GraphsConfig) -> Dataset:
    tables = {name: read_table(artifacts / "split", name) for name in SPLIT_TABLES}
    return build_dataset(tables, config)


def write_offsets(artifacts: Path) -> None:
    """Write the offsets of the rated rows. Without ratings the table is empty."""
    dataset = read_dataset(artifacts, GraphsConfig()).rated
    rows = dataset.interactions if dataset.has_ratings else dataset.interactions[:0]
    columns = {
        "user": rows.user,
        "item": rows.item,
        "rating": np.empty(0) if rows.rating is None else rows.rating,
    }
    offsets = get_offsets(dataset) if dataset.has_ratings else np.empty((2, 0), np.int8)
    columns |= dict(zip(OFFSET_COLUMNS, offsets, strict=True))
    with write_directory_atomically(artifacts / "offsets") as directory:
        _write_columns(columns, directory / "offsets.parquet")


def write_graphs(artifacts: Path, config: GraphsConfig) -> None:
    """Build every graph, so that the stage is independent of the model."""
    dataset = read_dataset(artifacts, config).rated
    no_edges = EdgeList(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
    graphs = {
        "follows": dataset.links.to_edge_list(),
        CO_FOLLOW_KEY: get_co_follow_graph(dataset),
        ITEM_SIMILARITY_KEY: get_item_similarity_graph(dataset)
        if dataset.has_ratings
        else no_edges,
    }
    with write_directory_atomically(artifacts / "graphs") as directory:
        for name, edges in graphs.items():
            _write_columns(
                dict(zip(EDGE_COLUMNS, edges, strict=True)), directory / f"{name}.parquet"
            )
        write_json(directory / "settings.json", config.model_dump())


def read_training_data(artifacts: Path) -> TrainingData:
    """Read the outputs of the split, offsets and graphs stages."""
    data, graphs = _read_split(artifacts, "", (*SPLIT_TABLES, "valid")), artifacts / "graphs"
    dataset = data.dataset
    features = {CO_FOLLOW_KEY: get_columns(read_table(graphs, CO_FOLLOW_KEY), *EDGE_COLUMNS)}
    dataset.precomputed_features.update(features)
    if dataset.has_ratings:
        features |= {
            OFFSETS_KEY: get_columns(
                read_table(artifacts / "offsets", "offsets", *OFFSET_COLUMNS), *OFFSET_COLUMNS
            ),
            ITEM_SIMILARITY_KEY: get_columns(
                read_table(graphs, ITEM_SIMILARITY_KEY), *EDGE_COLUMNS
            ),
        }
        prefix = RATED_PREFIX if np.isnan(dataset.ratings).any() else ""
        dataset.precomputed_features.update({prefix + key: f for key, f in features.items()})
    pa.default_memory_pool().release_unused()  # or Arrow would keep its copies during training
    return data


def read_refit_data(artifacts: Path) -> TrainingData | None:
    """Read the training and validation rows as one, or return None unless `split.refit`."""
    if not read_json(artifacts / "split" / "origin.json")["settings"]["split"]["refit"]:
        return None
    return _read_split(artifacts, REFIT_PREFIX, SPLIT_TABLES)


def _read_split(artifacts: Path, prefix: str, names: tuple[str, ...]) -> TrainingData:
    tables = {name: read_table(artifacts / "split", prefix + name) for name in names}
    config = GraphsConfig.parse(read_json(artifacts / "graphs" / "settings.json"))
    return build_training_data(tables, config, read_json(artifacts / "split" / "origin.json"))


def read_validation(artifacts: Path, item_count: int | None = None) -> Interactions:
    """Read the validation rows, for a model with `item_count` items if that is given."""
    validation = to_interactions(read_table(artifacts / "split", "valid"))
    return validation if item_count is None else validation.mask_items(item_count)


def read_table(directory: Path, name: str, *columns: str) -> pa.Table:
    with parquet.ParquetFile(directory / f"{name}.parquet") as file:
        return file.read(list(columns) or None)


def to_interactions(table: pa.Table) -> Interactions:
    return Interactions(**_to_arrays(table))


def get_columns(table: pa.Table, *names: str) -> tuple[np.ndarray, ...]:
    """Return numeric columns as writable arrays."""
    # DLPack, because `to_numpy` imports pandas, which costs more than reading FilmTrust does.
    return tuple(np.from_dlpack(table[name].combine_chunks()).copy() for name in names)


def _to_arrays(table: pa.Table) -> dict[str, np.ndarray]:
    return dict(zip(table.column_names, get_columns(table, *table.column_names), strict=True))


def _drop_marks(items: pa.Table) -> pa.Table:
    return items.select([name for name in items.column_names if name != UNLISTED_COLUMN])


def _write_columns(columns: dict[str, np.ndarray], path: Path) -> None:
    import polars as pl  # `pyarrow.table` would import pandas

    pl.DataFrame(columns).write_parquet(path)
