"""A trained model's metrics on held-out rows, beside those of `bias` and of `popular`."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from socialrec.core.dataset import Interactions
from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import FitContext
from socialrec.core.sections import RecommendConfig
from socialrec.data.vocabulary import encode_ids
from socialrec.metrics.list_report import compute_list_report
from socialrec.metrics.ranking import NOT_LISTED, encode_pairs, find_ranks
from socialrec.metrics.rating import (
    compute_cold_start_metrics,
    compute_distribution_metrics,
    hash_rows,
    select_rated,
)
from socialrec.models.spec import ModelSpec
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.predictions import predict_columns, predict_ratings
from socialrec.recommend.validation import create_fit_context, select_validation_sample
from socialrec.workflow.lists import ListTask, PipelineLists, compute_lists

HIGH_RATING = 0.7
"""The fraction of the scale from which a rating is high: 4 of 1 to 5, or 3 of 0.5 to 4."""
INDEX_COLUMNS = "user_index", "item_index"


class Evaluation(NamedTuple):
    rows: pl.DataFrame
    report: dict[str, Any]
    """The content of `valid.json` or `test.json`."""


class Evaluator:
    """Scores a model on held-out rows.

    Args:
        summary: The row counts from the filter stage.
        first_fit: If `artifact` is a refit, the model that was selected on `validation`. Those rows
            have its indices, and only it is scored on them.
    """

    def __init__(
        self,
        artifact: ModelArtifact,
        validation: Interactions,
        summary: dict[str, Any],
        first_fit: ModelArtifact | None = None,
    ) -> None:
        self.artifact, self.first_fit, self.summary = artifact, first_fit, summary
        self.fitted, self.dataset = artifact.fitted, artifact.fitted.dataset
        self.selection_dataset = (first_fit or artifact).fitted.dataset
        self.validation = validation.mask_items(self.selection_dataset.item_count)

    def evaluate_validation(self, lists: PipelineLists) -> Evaluation:
        if self.first_fit:
            evaluator = Evaluator(self.first_fit, self.validation, self.summary)
            return evaluator.evaluate_validation(lists)
        predictions = self._predict_rows(_to_table(self.validation))
        rows = _to_table(select_validation_sample(self.validation))
        rows = rows.with_columns(item=pl.int_range(pl.len()))  # unseen items share an index
        _, report = self._score_lists(rows, lists, ListTask.for_validation(self.validation))
        return Evaluation(predictions, self.compute_rating_report(predictions) | report)

    def evaluate_test(self, test: pl.DataFrame, lists: PipelineLists) -> Evaluation:
        """Also add `known`, `rank` and `popular_rank` to the rows of `predict_test`."""
        task = ListTask.for_test(self.fitted, None if self.first_fit else self.validation)
        rows, report = self._score_lists(self.predict_test(test), lists, task)
        return Evaluation(rows.drop(INDEX_COLUMNS), self.compute_rating_report(rows) | report)

    def predict_test(self, test: pl.DataFrame) -> pl.DataFrame:
        """Add `warm` and `user_ratings` to rows with external ids, and any predicted ratings."""
        if test.is_empty():
            raise SocialrecError("there are no test rows to score; raise split.test above 0")
        rows = test.with_columns(
            user_index=encode_ids("user", pl.Series(self.artifact.users["id"])),
            item_index=encode_ids("item", pl.Series(self.artifact.items["id"])),
        )
        return self._predict_rows(rows)

    def compute_rating_report(self, predictions: pl.DataFrame) -> dict[str, Any]:
        """Return the content of `valid.json` or `test.json`, except for the metrics of lists."""
        summary = self.summary
        report = {
            "data": {"name": summary["name"], "synthetic": summary["synthetic"], **summary["data"]},
            "model": self.fitted.spec.name,
            "objective": self.fitted.spec.metric.objective,
            "rows_sha256": hash_rows(predictions),
        }
        if not self.fitted.spec.predicts_ratings:
            return report
        rows = select_rated(predictions)
        return report | {
            **compute_cold_start_metrics(rows),
            **compute_distribution_metrics(rows),
            "bias": compute_cold_start_metrics(rows, "bias"),
        }

    @cached_property
    def _bias(self) -> FittedModel:
        return self._fit_baseline("bias")

    @cached_property
    def _popular(self) -> FittedModel:
        return self._fit_baseline("popular")

    def _fit_baseline(self, name: str) -> FittedModel:
        """Fit it on the same rows as the model, with the same refit."""
        spec = ModelSpec.resolve({"name": name}, {"device": "cpu"})
        model = spec.create_model(self.selection_dataset)
        result = model.fit(create_fit_context(spec, self.selection_dataset, self.validation))
        if self.first_fit:
            model = spec.create_model(self.dataset)
            model.fit(FitContext(None, result.selected_hyperparameters))
        return FittedModel(spec, self.dataset, model)

    def _predict_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        users, items = (rows[name].to_numpy() for name in INDEX_COLUMNS)
        rated = self.dataset.rated
        columns = {"warm": (rated.by_user.degree[users] > 0) & (rated.by_item.degree[items] > 0)}
        if self.fitted.spec.predicts_ratings:
            columns = predict_columns(self.fitted, users, items) | columns
            columns["bias"] = predict_ratings(self._bias, users, items)
        return rows.with_columns(**columns, user_ratings=self.dataset.by_user.degree[users])

    def _score_lists(self, rows: pl.DataFrame, lists: PipelineLists, task: ListTask) -> Evaluation:
        """Find the held-out `rows` in `lists`, and in the lists of `popular` for the same task."""
        dataset = self.dataset
        users, items = (rows[name].to_numpy() for name in INDEX_COLUMNS)
        task = task._replace(users=np.unique(users).astype(np.int64))
        popular_lists = compute_lists(self._popular, task, RecommendConfig(), lists.k)
        lists_by_column = {"rank": lists.lists, "popular_rank": popular_lists.lists}
        is_known = (dataset.by_user.degree[users] > 0) & (dataset.by_item.degree[items] > 0)
        for seen in filter(None, (dataset.interactions, task.exclusions)):
            is_known &= ~np.isin(encode_pairs(users, items), encode_pairs(seen.user, seen.item))
        rows = rows.with_columns(
            known=is_known,
            **{
                column: pl.Series(find_ranks(ranked, users, items)).replace(NOT_LISTED, None)
                for column, ranked in lists_by_column.items()
            },
        )
        high_rating = None
        if dataset.has_ratings:
            scale = dataset.scale
            high_rating = scale.minimum + HIGH_RATING * (scale.maximum - scale.minimum)
        catalog_size = dataset.listed_item_count - 1
        report = compute_list_report(rows, lists_by_column, lists.k, catalog_size, high_rating)
        scored = {"items_scored": lists.items_scored}
        return Evaluation(rows, {name: scored | part for name, part in report.items()})


def _to_table(rows: Interactions) -> pl.DataFrame:
    table = pl.DataFrame(rows.get_columns(), nan_to_null=True)
    return table.with_columns(user_index="user", item_index="item")
