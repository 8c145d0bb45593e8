"""A checkpoint or cached result is reused only for the same data, settings, code and libraries."""

import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest

import socialrec
from benchmarks.prepared import get_cache_directory
from socialrec.core.attributes import ItemAttribute
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.workflow.cache import compute_training_key, get_cached_result, hash_files
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data
from tests.specs import create_spec

SIZES = {"users": 60, "items": 40, "ratings": 600, "links": 100}
SETTINGS = {f"demo.{key}": value for key, value in SIZES.items()} | {"model.name": "pmf"}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A substitute for the package's directory, whose files a test can edit."""
    directory = tmp_path / "src" / "socialrec"
    directory.mkdir(parents=True)
    monkeypatch.setattr(socialrec, "__file__", str(directory / "__init__.py"))
    return directory


def change_each_column(table):
    return [replace(table, **{name: column + 1}) for name, column in table.get_columns().items()]


def install_fake_torch(directory, monkeypatch):
    metadata = directory / "site" / "torch-0.1.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: torch\nVersion: 0.1\n")
    monkeypatch.syspath_prepend(directory / "site")


def test_the_training_key_covers_all_that_determines_the_weights(tmp_path, package, monkeypatch):
    data, spec = prepare_data(Params(SETTINGS)).training, create_spec("pmf")
    dataset = data.dataset
    keys = [compute_training_key(data, spec)]
    same_data = prepare_data(Params(SETTINGS)).training
    assert compute_training_key(same_data, spec.replace_train(workers=2)) == keys[0]

    keys += [compute_training_key(data, spec, {"penalty": value}) for value in (1, 2)]
    keys.append(compute_training_key(data, spec.replace_train(seed=1)))
    keys.append(compute_training_key(data, create_spec("pmf", d=3)))
    entries = np.array([[[1], [5]], [[2], [5]], [[1], [6]]])
    changes = [
        {"user_count": dataset.user_count + 1},
        {"item_count": dataset.item_count + 1},
        {"graphs_config": dataset.graphs_config.replace(tau=3)},
        *({"item_attributes": {"price": ItemAttribute("number", *entry)}} for entry in entries),
        *({"interactions": table} for table in change_each_column(dataset.interactions)),
        *({"links": table} for table in change_each_column(dataset.links)),
    ]
    for change in changes:
        keys.append(compute_training_key(replace(data, dataset=dataset.replace(**change)), spec))
    for validation in change_each_column(data.validation):
        keys.append(compute_training_key(replace(data, validation=validation), spec))
    for name in ("model.py", "presets.json"):
        (package / name).write_text("{}")
        keys.append(compute_training_key(data, spec))
    install_fake_torch(tmp_path, monkeypatch)
    keys.append(compute_training_key(data, spec))
    assert len(set(keys)) == len(keys) == 25


def test_a_result_is_reused_only_for_the_same_inputs_and_code(tmp_path, package):
    compute = itertools.count().__next__
    results = [get_cached_result(tmp_path, inputs, compute) for inputs in ("a", "b", "a")]
    (package / "model.py").touch()
    assert [*results, get_cached_result(tmp_path, "a", compute)] == [0, 1, 0, 2]


def test_a_refit_does_not_resume_from_the_checkpoint_of_another_split_seed(tmp_path, monkeypatch):
    # The checkpoints stay, as after a kill.
    monkeypatch.setattr("socialrec.workflow.checkpoints.is_main_process", lambda: False)
    ratings, links = generate_demo_data(DemoConfig(**SIZES))

    def fit_and_predict(seed, checkpoints):
        settings = {"model.name": "sr-bs-plus", "train.epochs": 1, "split.seed": seed}
        settings |= {"model.folds": 2, "model.sweeps": 10, "split.by": "random"}
        model = socialrec.fit(ratings, links, settings=settings, checkpoints=checkpoints)
        return model.predict(ratings)["prediction"].to_list()

    fit_and_predict(0, str(tmp_path))
    assert fit_and_predict(1, str(tmp_path)) == fit_and_predict(1, None)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 4


def test_file_hashes_follow_names_and_contents_but_not_the_parent_directory(tmp_path):
    source = tmp_path / "data"
    (source / "__pycache__").mkdir(parents=True)
    (source / "test.csv").write_text("a")
    original = hash_files([source])
    (source / "__pycache__" / "compiled.pyc").write_text("b")
    assert hash_files([shutil.copytree(source, tmp_path / "copy" / "data")]) == original
    (source / "test.csv").rename(source / "valid.csv")
    assert hash_files([source]) != original


def test_the_benchmark_cache_follows_code_pins_and_libraries(tmp_path, package, monkeypatch):
    directories = [get_cache_directory(tmp_path)]
    assert get_cache_directory(tmp_path) == directories[0]
    for file in (
        package / "a.py",
        tmp_path / "benchmarks/a.py",
        tmp_path / "requirements/pins.txt",
    ):
        file.parent.mkdir(exist_ok=True)
        file.write_text("changed")
        directories.append(get_cache_directory(tmp_path))
    install_fake_torch(tmp_path, monkeypatch)
    directories.append(get_cache_directory(tmp_path))
    assert len(set(directories)) == 5
