"""The pipeline's lists: each user's top n, without their training and validation items."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from socialrec.candidates.top_k import Recommendations
from socialrec.core.dataset import UNKNOWN, Interactions
from socialrec.core.files import read_json
from socialrec.core.metric_names import TOP10_CUTOFF
from socialrec.core.query import Query
from socialrec.core.sections import RecommendConfig
from socialrec.data.vocabulary import encode_ids
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.lists import count_scored_items, recommend_items
from socialrec.recommend.validation import select_validation_sample
from socialrec.training.allocator import retain_freed_memory


class PipelineLists(NamedTuple):
    lists: Recommendations
    """By user and item index, and long enough for the metrics at `k` and at 10."""
    k: int
    items_scored: int


class ListTask(NamedTuple):
    """The users who get a list, and what their lists leave out besides their training items."""

    users: np.ndarray
    exclusions: Interactions | None = None

    @classmethod
    def for_validation(cls, validation: Interactions) -> ListTask:
        return cls(np.unique(select_validation_sample(validation).user).astype(np.int64))

    @classmethod
    def for_test(cls, fitted: FittedModel, validation: Interactions | None) -> ListTask:
        """Include `UNKNOWN`. `validation` is None for a model that has trained on those rows."""
        users = np.arange(fitted.dataset.user_count)
        if validation is None:
            return cls(users)
        return cls(users, validation[(validation.user != UNKNOWN) & (validation.item != UNKNOWN)])


def compute_lists(
    fitted: FittedModel, task: ListTask, config: RecommendConfig, k: int
) -> PipelineLists:
    query = Query(
        task.users,
        max(config.n, k, TOP10_CUTOFF),
        exclusions=task.exclusions,
        exhaustive=config.shortlist == 0,
        shortlist_size=config.shortlist or None,
    )
    with retain_freed_memory():
        lists = recommend_items(fitted, query)
    return PipelineLists(lists, k, count_scored_items(fitted, query))


def read_lists(directory: Path, part: str) -> PipelineLists:
    """Read the recommend stage's lists for `part`, which is `valid` or `test`."""
    table = pl.read_parquet(directory / f"{part}_lists.parquet")
    lists = Recommendations(**{column.name: column.to_numpy() for column in table})
    summary = read_json(directory / "summary.json")
    return PipelineLists(lists, summary["k"], summary["items_scored"][part])


def decode_lists(
    lists: pl.DataFrame, artifact: ModelArtifact, other_users: pl.Series
) -> pl.DataFrame:
    """Replace indices by ids. Users that are only in `other_users` get the list of `UNKNOWN`."""
    user_ids, item_ids = pl.Series(artifact.users["id"]), pl.Series(artifact.items["id"])
    users = pl.concat([user_ids.drop_nulls(), other_users]).unique().sort().to_frame("user")
    users = users.select("user", index=encode_ids("user", user_ids).cast(lists["user"].dtype))
    return (
        users.join(lists.rename({"user": "index"}), "index", maintain_order="left_right")
        .drop("index")
        .with_columns(item=pl.lit(item_ids).gather("item"))
    )
