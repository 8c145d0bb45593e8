"""Saved models: earlier formats keep their answers, and edited files are refused."""

import json
import math
import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import socialrec
from socialrec.models.registry import MODELS
from socialrec.models.torch_model import TorchModel
from socialrec.persistence.storage import FORMAT, read_model, write_model
from tests.processes import PACKAGE, ROOT
from tests.saved.answers import compute_answers
from tests.specs import list_models

FORMAT_1, CURRENT_FORMAT = (ROOT / "tests" / "saved" / f"format-{n}" for n in (1, FORMAT))
FIXTURES = sorted(path.parent for path in ROOT.glob("tests/saved/format-*/*/model.json"))
FILES = {
    1: ["weights.safetensors", "computed.safetensors", "data.safetensors"],
    2: ["arrays.safetensors"],
}


def format_fixture_id(directory):
    return f"{directory.parent.name}/{directory.name}"


def read_files(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


def assert_same_answers(actual, expected):
    assert actual.keys() == expected.keys()
    for query, table in actual.items():
        assert_frame_equal(table, expected[query], check_exact=True)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_has_a_fixture_of_every_model(version):
    directories = [path for path in FIXTURES if path.parent.name == f"format-{version}"]
    metadata = [json.loads((path / "model.json").read_text()) for path in directories]
    names = list_models("rating") if version == 1 else MODELS
    assert {(m["format"], m["model"]["name"]) for m in metadata} == {(version, n) for n in names}
    assert pl.read_parquet(directories[0].with_name("sr-bs-plus") / "items.parquet").height > 600


@pytest.mark.parametrize("directory", FIXTURES, ids=format_fixture_id)
def test_answers_are_unchanged_also_after_saving_again(directory, tmp_path):
    expected, files = json.loads(directory.with_suffix(".json").read_text()), read_files(directory)
    # The release that wrote format 1 scored the whole catalog, except with sr-bs-plus.
    is_old, has_ranker = directory.parent == FORMAT_1, directory.name.startswith("sr-bs-plus")
    options = {"exhaustive": is_old and not has_ranker}
    actual = compute_answers(socialrec.load(directory), **options)
    assert actual.keys() == expected.keys()
    for query, table in actual.items():
        if not (is_old and has_ranker and "recommend" in query):
            assert_frame_equal(table, pl.DataFrame(expected[query], table.schema), abs_tol=2e-4)
    socialrec.load(directory).save(tmp_path / "model")
    assert_same_answers(compute_answers(socialrec.load(tmp_path / "model"), **options), actual)
    assert read_files(directory) == files


def test_the_ranker_of_format_1_keeps_its_top_items_and_their_scores():
    """Low ratings now count against similar items, so the scores are not exactly the same."""
    directory = FORMAT_1 / "sr-bs-plus"
    expected = pl.DataFrame(json.loads(directory.with_suffix(".json").read_text())["recommend"])
    expected = expected.filter(pl.col("user") != "nobody")
    model = socialrec.load(directory)
    actual = model.recommend(expected["user"].unique(), 10).join(expected, ["user", "item"])
    assert len(actual) == len(expected)
    assert actual.select(pl.corr("score", "score_right")).item() > 0.9


@pytest.mark.parametrize("directory", sorted(CURRENT_FORMAT.glob("*/")), ids=format_fixture_id)
def test_the_stored_keys_are_unchanged(directory, tmp_path):
    socialrec.load(directory).save(tmp_path / "model")
    assert read_model(tmp_path / "model").arrays.keys() == read_model(directory).arrays.keys()


@pytest.mark.parametrize("directory", sorted(CURRENT_FORMAT.glob("*/")), ids=format_fixture_id)
def test_loading_computes_no_feature(directory):
    called_functions = set()

    def record_call(frame, event, _):
        is_in_getter = frame.f_back and frame.f_back.f_code.co_name == "get_feature"
        is_cache_miss = is_in_getter and frame.f_code is frame.f_back.f_locals["compute"].__code__
        is_feature_code = frame.f_code.co_filename.startswith(str(PACKAGE / "features"))
        if event == "call" and (is_cache_miss or is_feature_code):
            called_functions.add(frame.f_code.co_qualname.partition(".<")[0])

    socialrec.load(directory)  # imports the model's modules
    sys.setprofile(record_call)
    try:
        socialrec.load(directory)
    finally:
        sys.setprofile(None)
    layout_functions = {"count_features", "get_feature_columns"}
    assert called_functions <= layout_functions | {
        "import_matrix",
        "RatingFeatureExtractor.__init__",
    }


@pytest.mark.parametrize("name", ["bias", "trustsvd", "sr-bs", "sr-bs-plus-continuous"])
def test_a_model_with_new_users_keeps_its_answers(name, tmp_path):
    ratings = pl.DataFrame({"user": ["ann", "ann", "u2"], "item": ["i1", "i2", "i9"], "rating": 2})
    links = pl.DataFrame({"truster": ["ann", "ann", "u1"], "trustee": ["u1", "u2", "u30"]})
    original = socialrec.load(FORMAT_1 / name)
    extended = original.with_users(ratings, links)
    extended.save(tmp_path / "model")
    loaded = socialrec.load(tmp_path / "model")
    assert_same_answers(compute_answers(loaded), compute_answers(extended))
    assert_frame_equal(loaded.recommend("ann"), extended.recommend("ann"))
    assert loaded.predict("ann", "i3") != original.predict("ann", "i3")


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    directory = shutil.copytree(FORMAT_1 / "bias", tmp_path / "model")
    (directory / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(socialrec.SocialrecError, match=r"format 99.*upgrade"):
        socialrec.load(directory)


def test_saved_files_follow_the_umask_and_then_keep_their_modes(tmp_path):
    def get_modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()}

    model, directory = socialrec.load(FORMAT_1 / "bias"), tmp_path / "model"
    previous_umask = os.umask(0o027)
    try:
        model.save(directory)
    finally:
        os.umask(previous_umask)
    assert get_modes() == {0o640}
    for path in directory.iterdir():
        path.chmod(0o604)
    model.save(directory)
    assert get_modes() == {0o604}


def copy_model(name, version, tmp_path):
    if version == 1:
        return shutil.copytree(FORMAT_1 / name, tmp_path / "model")
    socialrec.load(FORMAT_1 / name).save(tmp_path / "model")
    return tmp_path / "model"


def edit_metadata(directory, keys, value):
    """Set the value at the path `keys`. The value `...` deletes the key."""
    node = metadata = json.loads((directory / "model.json").read_text())
    for key in keys[:-1]:
        node = node[key]
    node[keys[-1]] = value
    if value is ...:
        del node[keys[-1]]
    (directory / "model.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("bias", ("chosen", "user_penalty"), math.nan),
        ("bias", ("chosen", "user_penalty"), -4),
        ("bias", ("chosen", "user_penalty"), 5),
        ("bias", ("chosen", "user_penalty"), "4"),
        ("bias", ("chosen", "item_penalty"), ...),
        ("bias", ("chosen",), []),
        ("bias", ("layout",), {"ratings": "edited"}),
        ("bias", ("format",), True),
        ("sr-bs-plus-continuous", ("chosen", "factor_share"), math.inf),
        ("sr-bs-plus-continuous", ("chosen", "factor_share"), ...),
        ("sr-bs-plus-continuous", ("model", "coverage"), 1.5),
        ("s4rec", ("chosen", "network_share"), 7),
        ("pmf", ("model", "d"), 9),
        ("pmf", ("model", "d"), 4),
        ("pmf", ("train", "lr"), math.nan),
        ("sr-bs", ("model", "d"), 16),
        ("pmf", ("history", 0, "valid_rmse"), -1),
    ],
)
def test_an_invalid_value_is_refused(version, name, keys, value, tmp_path):
    directory = copy_model(name, version, tmp_path)
    edit_metadata(directory, keys, value)
    with pytest.raises(
        socialrec.SocialrecError, match=r"is damaged|cannot load .*coverage must be .* 1, not"
    ):
        socialrec.load(directory)


@pytest.mark.parametrize("change", ["flip", "truncate", "empty", "delete"])
@pytest.mark.parametrize(
    ("version", "file_name"),
    [(v, n) for v, names in FILES.items() for n in (*names, "users.parquet", "items.parquet")],
)
def test_an_altered_file_is_refused(version, file_name, change, tmp_path):
    path = copy_model("pmf", version, tmp_path) / file_name
    content = path.read_bytes()
    flipped = content[:-1] + bytes([content[-1] ^ 1])
    path.write_bytes({"flip": flipped, "truncate": content[:-1]}.get(change, b""))
    if change == "delete":
        path.unlink()
    with pytest.raises(socialrec.SocialrecError, match=f"is damaged: .*{file_name}"):
        socialrec.load(path.parent)


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", "null", '{"format": 0}', '{"format": 2}'])
def test_invalid_json_is_refused(text, tmp_path):
    (copy_model("bias", 2, tmp_path) / "model.json").write_text(text)
    with pytest.raises(socialrec.SocialrecError, match="is damaged"):
        socialrec.load(tmp_path / "model")


@pytest.mark.parametrize("name", ["bias", "trustsvd", "sr-bs"])
def test_a_missing_array_is_refused(name, tmp_path):
    stored = read_model(FORMAT_1 / name)
    del stored.arrays[max(key for key in stored.arrays if key.startswith("state."))]
    write_model(stored, tmp_path / "model")
    with pytest.raises(socialrec.SocialrecError, match=r"is damaged: .* is missing"):
        socialrec.load(tmp_path / "model")


def test_a_plausible_edit_is_refused_even_if_relabeled_as_format_1(tmp_path):
    directory = copy_model("bias", 2, tmp_path)
    for keys, value, expected in [
        (("chosen", "user_penalty"), 8, "fails its checksum"),
        (("checksum",), ..., "fails its checksum"),
        (("format",), 1, "keys of format 1"),
        *(((key,), ..., "keys of format 1") for key in ("layout", "graphs", "best_epoch")),
        (("xxh3_128",), ..., "keys of format 1"),
        (("sha256",), {}, "weights.safetensors"),
    ]:
        edit_metadata(directory, keys, value)
        with pytest.raises(socialrec.SocialrecError, match=expected):
            socialrec.load(directory)


@pytest.mark.parametrize(("version", "expected"), [(1, "is damaged"), (2, "model_class=")])
def test_a_saved_model_never_chooses_an_import(version, expected, tmp_path, monkeypatch):
    (tmp_path / "named_in_model.py").write_text("from socialrec.models.rating.bias import Bias")
    monkeypatch.syspath_prepend(tmp_path)
    directory, name = copy_model("bias", version, tmp_path), "named_in_model:Bias"
    if version == 1:
        edit_metadata(directory, ("model", "name"), name)
    else:
        stored = read_model(directory)
        stored.metadata["model"]["name"] = name
        write_model(stored, directory)
    with pytest.raises(socialrec.SocialrecError, match=expected):
        socialrec.load(directory)
    assert "named_in_model" not in sys.modules


def test_format_2_keeps_the_answers_however_its_json_is_formatted(tmp_path):
    path = copy_model("pmf", 2, tmp_path) / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=8, sort_keys=True))
    directories = path.parent, FORMAT_1 / "pmf"
    assert_same_answers(*(compute_answers(socialrec.load(directory)) for directory in directories))


def test_a_load_during_racing_saves_gives_one_complete_model(tmp_path):
    models = [socialrec.load(FORMAT_1 / name) for name in ("bias", "pmf")]
    models[0].save(directory := tmp_path / "model")
    predictions = set()
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(model.save, directory) for model in models * 30]
        while not all(save.done() for save in saves):
            predictions.add(socialrec.load(directory).predict("u1", "i3"))
    assert not any(save.exception() for save in saves)
    assert predictions == {model.predict("u1", "i3") for model in models}
    assert list(tmp_path.iterdir()) == [directory]


@pytest.mark.parametrize("name", ["bias", "pmf"])
@pytest.mark.parametrize("device", ["cdua", "cuda:99"])
def test_an_invalid_device_is_not_reported_as_damage(name, device):
    with pytest.raises(socialrec.SocialrecError, match=device) as raised:
        socialrec.load(FORMAT_1 / name, device=device)
    assert "damaged" not in str(raised.value)


@pytest.mark.parametrize("method", ["to", "set_state"])
@pytest.mark.parametrize(
    ("error", "expected_type", "expected_message"),
    [
        (
            torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
            socialrec.SocialrecError,
            r"cannot load .*: out of GPU memory",
        ),
        (MemoryError(), socialrec.SocialrecError, r"cannot load .*: out of memory"),
        (RuntimeError("CUDA error: no kernel image"), RuntimeError, "^CUDA error"),
    ],
)
def test_a_resource_error_is_not_reported_as_damage(
    method, error, expected_type, expected_message, monkeypatch
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(TorchModel, method, raise_error)
    with pytest.raises(expected_type, match=expected_message):
        socialrec.load(FORMAT_1 / "sr-bs")
