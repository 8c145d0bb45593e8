"""Hyperparameter search with Optuna's TPE sampler, scored on validation rows only."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from socialrec.core.config import LogUniformRange, SearchSpace
from socialrec.core.errors import DivergenceError, SocialrecError
from socialrec.core.metric_names import BASELINES, Metric
from socialrec.core.sections import EvaluateConfig
from socialrec.models.spec import ModelSpec
from socialrec.recommend.predictions import evaluate_errors
from socialrec.recommend.validation import (
    clip_validation,
    evaluate_lists,
    select_rated_rows,
    select_validation_sample,
)
from socialrec.workflow.cache import compute_fingerprint, compute_training_key
from socialrec.workflow.params import Params
from socialrec.workflow.training import train_model
from socialrec.workflow.training_data import TrainingData

log = logging.getLogger(__name__)

STARTUP_TRIAL_COUNT = 4
"""Trials that finish before TPE replaces random sampling."""
MIN_RELATIVE_IMPROVEMENT = 0.001
"""Over the first trial's score. A smaller improvement is mostly noise."""


class Trial(NamedTuple):
    settings: dict[str, Any]
    ratios: list[float] | None
    """The validation metric over the baseline's, for each dataset. None if training diverged."""
    metric: str = "rmse"

    @property
    def score(self) -> float:
        """Return the mean ratio, or the worst possible value if training diverged."""
        return self.sign * math.inf if self.ratios is None else mean(self.ratios)

    @property
    def sign(self) -> int:
        return 1 if Metric.parse(self.metric).objective == "rating" else -1

    @property
    def loss(self) -> float:
        """Return the score, signed so that lower is better."""
        return self.sign * self.score


class TuningResult(NamedTuple):
    best: dict[str, Any]
    """The fixed settings and those of the best trial, ready for `run` or `fit`."""
    trials: list[Trial]

    def to_json(self) -> dict[str, Any]:
        return {"best": self.best, "trials": [trial._asdict() for trial in self.trials]}


def get_search_space(params: Params) -> SearchSpace:
    """Return the model's search space without the keys that `params` fixes."""
    spec = params.get_model_spec()
    is_ranking = spec.get_requested_objective() == "ranking"
    space = (is_ranking and spec.config.ranking_search_space) or spec.config.search_space
    space = {key: domain for key, domain in space.items() if key not in params.values}
    if not space:
        raise SocialrecError(f"{spec.name} has no setting left to search")
    return space


def resolve_initial_values(params: Params, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the first trial's value of each searched key: from `overrides`, or the preset."""
    space = get_search_space(params)
    if unsearched_keys := sorted(overrides.keys() - space.keys()):
        raise SocialrecError(
            f"start has {unsearched_keys[0]}, but the search covers only {', '.join(space)}"
        )
    sections = (params | overrides).get_model_spec().to_json()
    return {key: sections[key.split(".")[0]][key.split(".")[1]] for key in space}


def resolve_metric(params: Params, datasets: Sequence[TrainingData]) -> Metric:
    """Return `train.metric`, or else by the datasets' objective RMSE or NDCG at `evaluate.k`."""
    spec = params.get_model_spec()
    metrics = {spec.resolve_objective(data.dataset, data.validation).metric for data in datasets}
    if len(metrics) > 1:
        raise SocialrecError("only some of the data sets have ratings; set train.objective=ranking")
    metric = metrics.pop()
    if spec.train.metric or metric.k is None:
        return metric
    return metric._replace(k=params.get_config(EvaluateConfig).k)


def get_metric_settings(params: Params, metric: Metric) -> dict[str, str]:
    """Return the settings with which a fit selects its epochs by `metric` too, where it can."""
    spec = params.get_model_spec()
    objective = spec.get_requested_objective()
    if objective == "ranking" and metric.objective == "rating":
        raise SocialrecError(
            f"{spec.name} trains for ranking, so it has no {metric}; choose a ranking metric"
        )
    if objective == "rating" or spec.train.metric:
        return {}
    return {"train.metric": "rmse" if metric.objective == "rating" else str(metric)}


def run_trials(
    datasets: Sequence[TrainingData],
    params: Params,
    initial_values: dict[str, Any],
    trial_count: int,
    metric: Metric,
    checkpoint_directory: Path | None = None,
) -> list[Trial]:
    """Evaluate `initial_values`, and then the sampler's suggestions, on all `datasets`.

    Optuna's storage does not hold the sampler's random state. A resumed search therefore samples
    again from the seed, and takes the results of finished trials from the journal.
    """
    spec, space = params.get_model_spec(), get_search_space(params)
    journal = _open_journal(checkpoint_directory, datasets, spec, [space, metric])
    study = _create_study(
        sampler=optuna.samplers.TPESampler(
            n_startup_trials=STARTUP_TRIAL_COUNT, seed=spec.train.seed
        )
    )
    study.enqueue_trial(
        {key: _find_nearest_value(initial_values[key], space[key]) for key in space}
    )
    baseline = ModelSpec.resolve({"name": BASELINES[metric.objective]}, {"device": "cpu"})
    baseline_values = [_evaluate_spec(data, baseline, metric) for data in datasets]
    trials: list[Trial] = []
    for number in range(1, trial_count + 1):
        suggestion = study.ask()
        values = {key: _suggest_value(suggestion, key, domain) for key, domain in space.items()}
        values = values if trials else initial_values  # they may lie outside the search space
        if (trial := _find_finished_trial(journal, values)) is None:
            trial_spec = (params | values).get_model_spec()
            trial = Trial(
                values, _compute_ratios(datasets, trial_spec, metric, baseline_values), str(metric)
            )
            journal.add_trial(optuna.create_trial(value=trial.loss, user_attrs=trial._asdict()))
        study.tell(suggestion, trial.loss)
        trials.append(trial)
        result = f"{metric} {trial.score:.4f} times that of {baseline.name}"
        log.info("trial %d of %d: %s, with %s", number, trial_count, result, values)
    return trials


def select_best_trial(trials: Sequence[Trial]) -> Trial:
    """Return the trial with the best score, or the first one if that is about as good."""
    best = min(trials, key=lambda trial: trial.loss)
    if best.ratios is None:
        raise DivergenceError("every trial diverged; set a lower train.lr")
    is_marginal = math.isclose(best.score, trials[0].score, rel_tol=MIN_RELATIVE_IMPROVEMENT)
    return trials[0] if is_marginal else best


def _open_journal(
    directory: Path | None, datasets: Sequence[TrainingData], spec: ModelSpec, search: Any
) -> optuna.Study:
    """Return the study that stores the finished trials: in `directory`, or else in memory.

    `search` is the JSON value of whatever else determines the trials.
    """
    if directory is None:
        return _create_study()
    fingerprint = compute_fingerprint([search, [compute_training_key(d, spec) for d in datasets]])
    directory.mkdir(parents=True, exist_ok=True)
    path = str(directory / f"{fingerprint}.journal")
    storage = JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path)))
    return _create_study(storage=storage, study_name=fingerprint, load_if_exists=True)


def _create_study(**options: Any) -> optuna.Study:
    """Create a study without Optuna's INFO message about it."""
    previous_level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(previous_level, logging.WARNING))
    try:
        return optuna.create_study(**options)
    finally:
        optuna.logging.set_verbosity(previous_level)


def _find_finished_trial(journal: optuna.Study, values: dict[str, Any]) -> Trial | None:
    trials = (Trial(**stored.user_attrs) for stored in journal.get_trials(deepcopy=False))
    return next((trial for trial in trials if trial.settings == values), None)


def _suggest_value(trial: optuna.Trial, key: str, domain: LogUniformRange | list[Any]) -> Any:
    if isinstance(domain, LogUniformRange):
        return float(f"{trial.suggest_float(key, *domain, log=True):.2g}")
    return trial.suggest_categorical(key, domain)


def _find_nearest_value(value: Any, domain: LogUniformRange | list[Any]) -> Any:
    if isinstance(domain, LogUniformRange):
        return domain.low if value is None else min(max(value, domain.low), domain.high)
    if all(isinstance(choice, int | float) for choice in (value, *domain)):
        return min(domain, key=lambda choice: abs(choice - value))
    return value if value in domain else domain[0]


def _compute_ratios(
    datasets: Sequence[TrainingData],
    spec: ModelSpec,
    metric: Metric,
    baseline_values: Sequence[float],
) -> list[float] | None:
    try:
        values = [_evaluate_spec(data, spec, metric) for data in datasets]
    except DivergenceError:
        return None
    if not all(map(math.isfinite, values)):
        return None
    pairs = zip(values, baseline_values, strict=True)
    return [round(value / (baseline or 1), 4) for value, baseline in pairs]


def _evaluate_spec(data: TrainingData, spec: ModelSpec, metric: Metric) -> float:
    """Train, and return `metric` on the validation rows."""
    fitted = train_model(data, spec, needs_lists=metric.objective == "ranking").fitted
    validation = data.validation.mask_items(fitted.dataset.item_count)
    if metric.objective == "ranking":
        return evaluate_lists(fitted, select_validation_sample(validation), metric)
    rows = clip_validation(data.dataset, select_rated_rows(validation))
    return evaluate_errors(fitted, rows)[metric.name]
