"""Published splits, pickled files and categories, on generated files in their formats."""

import hashlib
import pickle
from collections import defaultdict

import numpy as np
import pytest
import yaml

from socialrec.core.dataset import UNKNOWN
from socialrec.core.errors import SocialrecError
from socialrec.data.pickles import read_pickled_pairs
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data


@pytest.fixture
def write_catalog(tmp_path, monkeypatch):
    monkeypatch.setenv("SOCIALREC_MIRROR", str(tmp_path))

    def write(texts, spec, **file_options):
        files = {}
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
            files[name] = {"sha256": hashlib.sha256(text.encode()).hexdigest(), "urls": []}
            files[name] |= file_options
        spec = {name: {"file": name} for name in texts} | spec
        (path := tmp_path / "catalog.yaml").write_text(
            yaml.dump({"files": files, "sets": {"a": spec}})
        )
        return Params({"data.name": "a", "data.source": path})

    return write


def write_pickle(path, value):
    """Write `value` as NumPy 1 did, and return the file's checksum."""
    array = np.empty((), object)
    array[()] = value
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(pickle.dumps(array, 3).replace(b"numpy._core", b"numpy.core"))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_published_split_loses_no_row_and_is_refitted(write_catalog):
    texts = {"ratings": "".join(f"{n},{n % 9}\n" for n in range(50)), "test": "0,5\n99,77\n"}
    params = write_catalog(texts | {"links": "0,1\n1,98\n"}, {})
    prepared = prepare_data(params)
    assert (len(prepared.training.dataset.interactions), len(prepared.training.validation)) == (
        45,
        5,
    )
    assert (len(prepared.refit.dataset.interactions), len(prepared.refit.dataset.links)) == (50, 2)
    assert prepared.test.rows() == [("0", "5"), ("99", "77")]
    assert "77" not in prepared.refit.items["id"].to_pylist()
    assert prepare_data(params | {"split.refit": False}).refit is None


def test_items_of_held_out_rows_have_a_category_and_are_unlisted(write_catalog):
    text = "".join(f"{n % 9},{n % 150},{n % 150 % 4},{n % 5 + 1}\n" for n in range(200))
    spec = {"ratings": {"file": "ratings", "columns": {"user": 1, "item": 2, "rating": 4}}}
    texts = {"ratings": text, "links": "0,1\n"}
    plain = prepare_data(write_catalog(texts, spec)).training
    data = prepare_data(write_catalog(texts, spec | {"category_column": 3})).training

    dataset, ids = data.dataset, data.items["id"].to_pylist()
    category = dataset.item_attributes["category"]
    assert [category.labels[v] for v in category.value] == [str(int(id_) % 4) for id_ in ids[1:]]
    assert dataset.listed_item_count == plain.dataset.item_count < dataset.item_count == 151
    assert UNKNOWN not in data.validation.item
    trimmed = data.drop_unlisted_items()
    assert trimmed.items["id"] == plain.items["id"]
    assert trimmed.dataset.sizes == plain.dataset.sizes
    assert trimmed.validation.item.tolist() == plain.validation.item.tolist()


def test_a_pickle_is_read_only_with_its_checksum_and_allowed_types(tmp_path):
    path, roles = tmp_path / "a.npy", ("user", "item")
    checksum = write_pickle(path, defaultdict(set, {1: {9, 8}, 2: set(), 0: {7}}))
    assert read_pickled_pairs(path, checksum, roles).rows() == [(1, 8), (1, 9), (0, 7)]
    other_checksum = write_pickle(path, {1: range(3)})
    with pytest.raises(SocialrecError, match="wrong checksum"):
        read_pickled_pairs(path, checksum, roles)
    with pytest.raises(SocialrecError, match=r"may not refer to builtins\.range"):
        read_pickled_pairs(path, other_checksum, roles)


def test_a_catalog_of_the_user_cannot_name_a_pickle(write_catalog):
    with pytest.raises(SocialrecError, match="never unpickled"):
        prepare_data(write_catalog({"ratings": "", "links": ""}, {}, pickled=True))
