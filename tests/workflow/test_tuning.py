import json
import logging
import shlex
from pathlib import Path

import optuna
import pytest

import socialrec
from socialrec import SocialrecError
from socialrec.cli import main
from socialrec.core.files import read_json
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.models.registry import load_model_class
from socialrec.models.spec import PRESETS_PATH
from socialrec.workflow import DEFAULT_TRIAL_COUNT, tuning
from tests.site_data import RATINGS as SITE_RATINGS

RATINGS, LINKS = generate_demo_data(DemoConfig(users=150, items=100, ratings=2500, links=500))
PMF = {"model.name": "pmf"}
RECORDS_DIRECTORY = Path(__file__).parents[2] / "metrics" / "tuning"


def test_tune_improves_on_a_poor_start_and_keeps_fixed_settings():
    fixed_settings = PMF | {"model.init_scale": 0.02}
    result = socialrec.tune(
        RATINGS, settings=fixed_settings, start={"model.penalty": 2.5}, trials=5
    )
    assert result.trials[0].settings["model.penalty"] == 2.5
    assert {key for trial in result.trials for key in trial.settings} == {
        "train.lr",
        "model.penalty",
    }
    best_trial = min(result.trials, key=lambda trial: trial.score)
    assert best_trial.score < 0.9 * result.trials[0].score
    assert result.best == fixed_settings | best_trial.settings
    fitted = socialrec.fit(RATINGS, settings=result.best).settings["model"]
    assert fitted["penalty"] == result.best["model.penalty"]


def test_a_trial_that_diverges_does_not_end_the_search():
    result = socialrec.tune(RATINGS, settings=PMF, start={"train.lr": 50}, trials=2)
    assert result.trials[0].ratios is None
    assert result.best["train.lr"] < 1


@pytest.fixture
def trained_specs(monkeypatch):
    """The spec of each trial that trains."""
    specs, train_model = [], tuning.train_model

    def record_spec(data, spec, **options):
        if spec.name != "bias":
            specs.append(spec)
        return train_model(data, spec, **options)

    monkeypatch.setattr(tuning, "train_model", record_spec)
    return specs


@pytest.mark.parametrize("finished_count", [2, 5])  # before and after TPE takes over
def test_a_killed_search_resumes_with_the_same_trials(
    finished_count, trained_specs, tmp_path, monkeypatch
):
    arguments = {"settings": PMF | {"train.epochs": 5}, "start": {"train.lr": 50}, "trials": 7}
    expected = socialrec.tune(RATINGS, **arguments)
    trained_specs.clear()
    evaluate_errors = tuning.evaluate_errors

    def interrupt_trial(*args):
        if len(trained_specs) > finished_count:
            raise KeyboardInterrupt
        return evaluate_errors(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tuning, "evaluate_errors", interrupt_trial)
        socialrec.tune(RATINGS, **arguments, checkpoints=str(tmp_path))
    trained_specs.clear()
    assert socialrec.tune(RATINGS, **arguments, checkpoints=tmp_path) == expected
    assert len(trained_specs) == 7 - finished_count
    assert [path.suffix for path in tmp_path.iterdir()] == [".journal"]


def test_a_journal_is_reused_only_for_the_same_data_settings_and_code(
    trained_specs, tmp_path, monkeypatch
):
    def count_trainings(ratings=RATINGS, changes=None, **options):
        trained_specs.clear()
        settings = PMF | {"train.epochs": 2} | (changes or {})
        socialrec.tune(ratings, settings=settings, trials=1, checkpoints=tmp_path, **options)
        return len(trained_specs)

    assert [count_trainings(), count_trainings()] == [1, 0]
    assert count_trainings(RATINGS[1:]) == count_trainings(trust=LINKS) == 1
    assert count_trainings(start={"train.lr": 0.003}) == 1
    for changes in ({"model.d": 3}, {"split.seed": 1}, {"train.seed": 1}):
        assert count_trainings(changes=changes) == 1
    monkeypatch.setattr("socialrec.workflow.cache.compute_code_fingerprint", lambda: "edited")
    assert count_trainings() == 1


def test_a_validation_outlier_counts_as_the_highest_rating():
    train, valid, results = RATINGS[::2], RATINGS[1::2], []
    for rating in (5.0, 999.0):
        valid[0, "rating"] = rating
        results.append(socialrec.tune(train, valid=valid, settings=PMF, trials=1))
    assert results[0] == results[1]


def test_a_marginal_improvement_does_not_replace_the_first_trial():
    first, marginal, better = (tuning.Trial({}, [ratio]) for ratio in (1.0, 0.9995, 0.998))
    assert tuning.select_best_trial([first, marginal]) == first
    assert tuning.select_best_trial([first, marginal, better]) == better
    with pytest.raises(SocialrecError, match="every trial diverged"):
        tuning.select_best_trial([tuning.Trial({}, None)])


def test_optuna_logs_nothing_and_keeps_its_log_level(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("optuna"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "optuna"):
        socialrec.tune(RATINGS, settings=PMF | {"train.epochs": 1}, trials=1)
        assert optuna.logging.get_verbosity() == logging.INFO
    assert not [record for record in caplog.records if record.name.startswith("optuna")]


def test_the_command_prints_settings_that_fit_takes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    RATINGS.write_csv("r.csv")
    main(["tune", "r.csv", "--set=model.name=soreg", "--trials=3", "--out=trials.json", "-q"])
    main(["fit", "r.csv", "--out=model", *shlex.split(capsys.readouterr().out)])
    record, metadata = (
        json.loads(Path(p).read_text()) for p in ("trials.json", "model/model.json")
    )
    assert len(record["trials"]) == 3
    assert metadata["train"]["lr"] == record["best"]["train.lr"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "r.csv", "trials.json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ratings": RATINGS, "settings": {"model.name": "bias"}}, "no setting left"),
        ({"ratings": RATINGS, "data": ["ciao"]}, "either ratings"),
        ({"trust": LINKS}, "either ratings"),
        ({"ratings": RATINGS, "trials": 0}, "at least 1"),
        ({"settings": {"recommend.n": 5}}, "recommend.n has no effect"),
        ({"ratings": RATINGS, "settings": {"data.name": "ciao"}}, "data.name has no effect"),
        ({"data": "demo", "settings": {"data.name": "ciao"}}, "data.name has no effect"),
        ({"data": ["ciao"], "settings": {"demo.users": 50}}, "demo.users has no effect"),
        ({"settings": PMF, "start": {"train.epochs": 3}}, "start has train.epochs"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(SocialrecError, match=message):
        socialrec.tune(**arguments)


@pytest.mark.parametrize("name", read_json(PRESETS_PATH))
def test_each_preset_is_the_result_of_the_same_search(name):
    record = read_json(RECORDS_DIRECTORY / f"{name}.json")
    assert (record["data"], len(record["trials"])) == (["filmtrust", "ciao"], DEFAULT_TRIAL_COUNT)
    search_space = load_model_class(name).config_class.search_space
    assert read_json(PRESETS_PATH)[name] == {key: record["best"][key] for key in search_space}


def test_the_default_models_ranking_search_has_valid_values_and_reports_no_null():
    result = socialrec.tune(SITE_RATINGS.select("user", "item"), trials=1)
    assert result.trials[0].settings == {"model.axes": None}
    assert "model.axes" not in result.best
    config_class = load_model_class("sr-bs-plus").config_class
    for axes in config_class.ranking_search_space["model.axes"]:
        assert config_class(axes=axes).axes == axes
