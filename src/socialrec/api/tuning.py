"""The public `tune` function."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from socialrec.api.arguments import (
    drop_null_settings,
    expand_path,
    reject_settings,
    validate_table_settings,
)
from socialrec.core.errors import SocialrecError
from socialrec.core.metric_names import DEFAULT_METRICS, Metric
from socialrec.core.sections import EvaluateConfig
from socialrec.data.config import DataConfig
from socialrec.data.download import import_tables
from socialrec.data.reading import Source
from socialrec.workflow import DEFAULT_TRIAL_COUNT
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data
from socialrec.workflow.tuning import (
    TuningResult,
    get_metric_settings,
    get_search_space,
    resolve_initial_values,
    resolve_metric,
    run_trials,
    select_best_trial,
)


def tune(
    ratings: Source | None = None,
    trust: Source | None = None,
    *,
    items: Source | None = None,
    valid: Source | None = None,
    data: str | Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    metric: str | None = None,
    trials: int = DEFAULT_TRIAL_COUNT,
    start: Mapping[str, Any] | None = None,
    checkpoints: str | PathLike[str] | None = None,
) -> TuningResult:
    """Search for a model's best settings, on your own tables or on the pipeline's data.

    The ratings are filtered and split as `run` does with the same settings, and the test rows are
    excluded from the search.

    Args:
        ratings: With `trust`, `items` and `valid`, as for `fit`. Or else `settings` name the data.
        data: Several values of `data.name`, to find one set of values that suits them all.
        settings: Fixed values. A key that is set here is not searched.
        metric: What trials are compared by, as `rmse` or `ndcg@20`. By default `train.metric`, or
            else RMSE under the rating objective and NDCG at `evaluate.k` under ranking.
        trials: The number of trials.
        start: The first trial's values, where they differ from the model's preset.
        checkpoints: A directory that stores finished trials, so that a killed search can resume.

    Raises:
        SocialrecError: The input is invalid, a setting is invalid or would have no effect, or every
            trial diverged.
    """
    settings = drop_null_settings(settings)
    dataset_names = [data] if isinstance(data, str) else data
    if trials < 1:
        raise SocialrecError(f"trials must be at least 1, not {trials}")
    has_tables = any(table is not None for table in (ratings, trust, items, valid))
    if has_tables and (dataset_names or ratings is None):
        raise SocialrecError("pass either ratings, with any trust, items and valid, or data names")
    reject_settings(settings, ("recommend.",), "on tune")
    if has_tables:
        validate_table_settings(settings, trust, valid, items)
    if dataset_names:
        reject_settings(settings, ("data.name",), "when data names the data sets")
    params = Params(settings if valid is None else settings | {"split.test": 0})
    params.validate()
    requested_metric, metric_settings = None, {}
    if metric is not None:
        requested_metric = Metric.parse(metric, params.get_config(EvaluateConfig).k)
        metric_settings = get_metric_settings(params, requested_metric)
    dataset_params = [params | {"data.name": name} for name in dataset_names] or [params]
    if not has_tables:
        for source_params in dataset_params:
            source_params.validate_data_source()
    get_search_space(params)  # raises before the data is read

    if ratings is None:
        datasets = [prepare_data(source_params).training for source_params in dataset_params]
    else:
        config = params.get_config(DataConfig)
        tables = import_tables(ratings, trust, valid, config, items)
        datasets = [prepare_data(params, tables).training]
    default_metric = resolve_metric(params | metric_settings, datasets)
    trial_metric = requested_metric or default_metric
    if trial_metric not in DEFAULT_METRICS.values():
        metric_settings = get_metric_settings(params, trial_metric)
    params, directory = params | metric_settings, expand_path(checkpoints)
    if default_metric.objective == "ranking":
        params |= {"train.objective": "ranking"}
    initial_values = resolve_initial_values(params, drop_null_settings(start))
    results = run_trials(datasets, params, initial_values, trials, trial_metric, directory)
    settings.pop("evaluate.k", None)  # `fit` has no use for it
    best_settings = drop_null_settings(select_best_trial(results).settings)
    return TuningResult(settings | metric_settings | best_settings, results)
