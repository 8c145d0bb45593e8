"""A killed fit resumes from its checkpoints, and a fit that succeeds leaves none behind."""

import logging

import pytest

import socialrec
from socialrec.cli import main
from socialrec.workflow import fitting
from tests.processes import ROOT

RATINGS_PATH = ROOT / "examples" / "ratings.csv"
SETTINGS = {"model.name": "sr-bs", "model.d": 8, "train.epochs": 2}


def test_fit_resumes_and_then_deletes_only_its_own_checkpoints(tmp_path, monkeypatch, caplog):
    expected = socialrec.fit(RATINGS_PATH, settings=SETTINGS).predict(RATINGS_PATH)
    (other_file := tmp_path / "other.safetensors").touch()
    refit_model = fitting.refit_model

    def interrupt_refit(*args):
        refit_model(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "refit_model", interrupt_refit)
        socialrec.fit(RATINGS_PATH, settings=SETTINGS, checkpoints=tmp_path)
    with caplog.at_level(logging.INFO, "socialrec"):
        model = socialrec.fit(RATINGS_PATH, settings=SETTINGS, checkpoints=tmp_path)
    assert caplog.text.count("resuming") == 2
    assert model.predict(RATINGS_PATH).equals(expected)
    assert list(tmp_path.iterdir()) == [other_file]


def test_the_command_keeps_checkpoints_until_a_model_is_saved(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    arguments = ["fit", str(RATINGS_PATH), f"--out={tmp_path / 'model'}"]
    arguments += [f"--set={key}={value}" for key, value in SETTINGS.items()]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(fitting, "save_artifact", interrupt)
        main(arguments)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 2
    main([*arguments, "--set=train.seed=1"])  # it also deletes the checkpoints of the other seed
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
