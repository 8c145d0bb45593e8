"""The data stages in memory: from input tables to a split."""

from typing import Any, NamedTuple

import polars as pl

from socialrec.core.sections import GraphsConfig
from socialrec.data.config import DataConfig, DemoConfig, FilterConfig, SplitConfig
from socialrec.data.download import load_tables
from socialrec.data.filter import filter_tables
from socialrec.data.split import split_tables
from socialrec.data.tables import InputTables
from socialrec.workflow.params import Params
from socialrec.workflow.training_data import (
    REFIT_PREFIX,
    SPLIT_TABLES,
    TrainingData,
    build_training_data,
)


class PreparedData(NamedTuple):
    training: TrainingData
    test: pl.DataFrame
    """With external ids, because it can have users and items without an index."""
    summary: dict[str, Any]
    """The row counts from the filter stage."""
    refit: TrainingData | None = None
    """With `split.refit`, the training and validation rows as one, with their own indices."""


def prepare_data(params: Params, tables: InputTables | None = None) -> PreparedData:
    """Filter and split `tables`, or by default the data that `params` names."""
    if tables is None:
        tables = load_tables(params.get_config(DataConfig), params.get_config(DemoConfig))
    return split_data(params, filter_data(params, tables))


def filter_data(params: Params, tables: InputTables) -> InputTables:
    return filter_tables(tables, params.get_config(FilterConfig), params.get_config(SplitConfig))


def split_data(params: Params, filtered: InputTables) -> PreparedData:
    split = split_tables(filtered, params.get_config(SplitConfig))
    config = params.get_config(GraphsConfig)

    def build_data(prefix: str, *names: str) -> TrainingData:
        tables = {name: getattr(split, prefix + name).to_arrow() for name in names}
        return build_training_data(tables, config, filtered.origin)

    refit = None if split.refit_train.is_empty() else build_data(REFIT_PREFIX, *SPLIT_TABLES)
    return PreparedData(build_data("", *SPLIT_TABLES, "valid"), split.test, filtered.summary, refit)
