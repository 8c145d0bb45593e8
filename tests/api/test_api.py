import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import socialrec
from socialrec import SocialrecError
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data
from socialrec.models.registry import MODELS
from tests.specs import FAST_SETTINGS, list_models

RATINGS, LINKS = generate_demo_data(DemoConfig(users=150, items=100, ratings=2500, links=500))
PAIRS = RATINGS.select("user", pl.col("item").reverse())[::25]


def fit_model(ratings=RATINGS, links=LINKS, name="bias", **options):
    settings = {f"model.{key}": value for key, value in FAST_SETTINGS.get(name, {}).items()}
    settings |= {"model.name": name, "train.epochs": 3}
    return socialrec.fit(ratings, links, settings=settings, **options)


@pytest.fixture(scope="module", params=["bias", "sr-bs", "sr-bs-plus"])
def model(request):
    return fit_model(name=request.param)


def test_every_table_type_gives_the_same_model(tmp_path):
    RATINGS.reverse().write_csv(tmp_path / "ratings.csv")
    expected = fit_model().predict(PAIRS)
    for ratings in (RATINGS.to_pandas(), RATINGS.to_arrow(), str(tmp_path / "ratings.csv")):
        assert fit_model(ratings, LINKS.to_pandas()).predict(PAIRS.to_pandas()).equals(expected)


def test_numbers_match_the_same_ids_as_text():
    frame = pd.DataFrame(
        {"user": [7, 7, 8, 8, 9], "item": [1.0, 2, 1, 2, 1], "rating": [5, 4, 1, 2, 3]}
    )
    model = fit_model(frame, None)
    assert model.predict(7, 1) == model.predict("7", "1") > model.predict(np.int64(8), 1.0)
    assert model.recommend(9).select("user", "item").rows() == [("9", "2")]


def test_one_pair_equals_its_row_in_a_table(model):
    table = model.predict(PAIRS)
    single_predictions = [model.predict(user, item) for user, item in PAIRS.rows()]
    np.testing.assert_allclose(single_predictions, table["prediction"], atol=1e-5)
    assert model.predict(PAIRS.clear()).schema == table.schema


def test_the_refit_includes_held_out_ratings(model):
    lists = model.recommend(n=1000)
    assert lists.join(RATINGS, ["user", "item"]).is_empty()
    assert not model.predict(RATINGS)["unseen_item"].any()


def test_the_refit_includes_supplied_validation_rows():
    valid = pl.DataFrame({"user": ["u1", "late"], "item": ["new", "i1"], "rating": [5.0, 1.0]})
    actual = fit_model(valid=valid).predict(valid)
    assert not (actual["unseen_user"] | actual["unseen_item"]).any()


def test_lists_follow_the_request_order_and_include_unseen_users(model):
    lists = model.recommend(["u9", "nobody", "u10", "u9"], 2)
    assert lists.select("user", "rank").rows() == [
        (u, r) for u in ("u9", "nobody", "u10") for r in (1, 2)
    ]
    assert set(model.recommend(candidates=["i3", "i4", "unseen"])["item"]) <= {"i3", "i4"}
    assert model.recommend([]).is_empty()
    assert model.recommend(candidates=[]).is_empty()
    with pytest.raises(SocialrecError, match="none of the candidates"):
        model.recommend(candidates=["unseen"])


def test_explanations_add_up(model):
    for user, item in [*PAIRS[::20].rows(), ("nobody", "i3"), ("u9", "nothing")]:
        total = model.explain(user, item)["effect"].sum()
        assert total == pytest.approx(model.predict(user, item), abs=1e-4)


def test_new_users_are_added_to_a_copy_that_saves_and_loads(model, tmp_path):
    before = model.predict(PAIRS)
    ratings = pl.DataFrame({"user": "zoe", "item": [f"i{n}" for n in range(1, 30)], "rating": 1.0})
    extended = model.with_users(ratings, pl.DataFrame({"truster": ["yan"], "trustee": ["u9"]}))
    assert model.predict(PAIRS).equals(before)
    pairs = pl.DataFrame({"user": ["zoe", "yan", "nobody"], "item": "i50"})
    assert extended.predict(pairs)["unseen_user"].to_list() == [False, False, True]
    assert extended.predict("zoe", "i50") != extended.predict("nobody", "i50")
    assert extended.recommend("zoe", 100).join(ratings, "item").is_empty()
    extended.save(tmp_path / "model")
    assert socialrec.load(tmp_path / "model").predict(pairs).equals(extended.predict(pairs))
    with pytest.raises(SocialrecError, match="off the scale of 1 to 5"):
        model.with_users(ratings.with_columns(rating=9.0))


@pytest.mark.parametrize("name", ["bias", "sr-bs", "sr-bs-plus"])
@pytest.mark.parametrize(("factor", "shift"), [(25, -25), (0.01, -3)])
def test_the_unit_of_the_scale_changes_nothing(name, factor, shift):
    expected = fit_model(name=name).predict(PAIRS)["prediction"]
    rescaled = fit_model(
        RATINGS.with_columns(pl.col("rating") * factor + shift), name=name
    ).predict(PAIRS)
    np.testing.assert_allclose((rescaled["prediction"] - shift) / factor, expected, atol=0.02)


@pytest.mark.parametrize("name", MODELS)
def test_four_ratings_are_enough(name):
    rows = [("a", "x", 1.5), ("a", "y", -2.0), ("b", "x", 0.0), ("c", "z", 0.25)]
    model = fit_model(pl.DataFrame(rows, ["user", "item", "rating"], orient="row"), None, name)
    assert model.recommend("a")["item"].to_list() == ["z"]
    if name not in list_models("rating"):
        return
    assert -2 <= model.predict("b", "y") <= 1.5
    assert model.explain("b", "y")["effect"].sum() == pytest.approx(
        model.predict("b", "y"), abs=1e-4
    )


def test_sequences_of_ids_give_one_prediction_for_each_pair(model):
    expected = model.predict(PAIRS)["prediction"].to_numpy()
    for convert in (list, iter, np.array, pd.Series, pl.Series, pa.array):
        users, items = (convert(column.to_list()) for column in PAIRS)
        np.testing.assert_allclose(model.predict(users, items), expected, atol=1e-5)
    expected = [model.predict("u1", "i1"), model.predict("u1", "i2")]
    np.testing.assert_allclose(model.predict("u1", ["i1", "i2"]), expected, atol=1e-5)
    assert len(model.predict([], [])) == 0


def test_tables_and_paths_list_their_ids(tmp_path):
    model, table = fit_model(), pl.DataFrame({"user": ["u1", "u2"]})
    table.write_csv(path := tmp_path / "users.csv")
    for users in (table, table.lazy(), table.to_pandas(), table.to_arrow(), path):
        assert model.recommend(users).equals(model.recommend(["u1", "u2"]))


def test_other_objects_are_not_ids():
    model = fit_model()
    for call, cause in [
        (lambda: model.predict(["u1", "u2"], ["i1"]), "2 users and 1 items"),
        (lambda: model.predict({"u1", "u2"}, ["i1", "i2"]), "no order"),
        (lambda: model.predict(object(), "i1"), "is not an id"),
        (lambda: model.predict(pd.NA, "i1"), "is not an id"),
        (lambda: model.explain(["u1"], "i1"), "is not an id"),
        (lambda: model.recommend([("u1", "u2")]), "is not an id"),
        (lambda: model.recommend(np.array([["u1"]])), "is not an id"),
        (lambda: model.recommend({"user": ["u1"]}), "a mapping"),
    ]:
        with pytest.raises(SocialrecError, match=cause):
            call()


def fit_with_settings(ratings, links=None, **settings):
    settings = {f"data.{key}": value for key, value in settings.items()}
    return socialrec.fit(ratings, links, settings=settings | {"model.name": "bias"})


def test_a_saved_model_stores_column_positions(tmp_path):
    path = tmp_path / "ratings.txt"
    RATINGS.select("item", "user", "rating").write_csv(path, include_header=False)
    fit_with_settings(path, user_column=2, item_column=1).save(tmp_path / "model")
    model = socialrec.load(tmp_path / "model")
    layout = json.dumps(json.loads((tmp_path / "model/model.json").read_text())["layout"])
    assert not re.search(r"ratings\.txt|\b[ui]\d", layout)

    def predict_pair(text, **settings):
        path.write_text(text)
        return model.predict(path, settings=settings).row(0)[:2]

    for text in ("i2,u1,4", "i2,u1", "user,item\nu1,i2", "user,item,rating\nu1,i2,4"):
        assert predict_pair(text) == ("u1", "i2")
    with pytest.raises(SocialrecError, match=r"data\.user_column=1 and data\.item_column=2"):
        predict_pair("u1,i2")
    assert predict_pair("u1,i2", **{"data.user_column": 1, "data.item_column": 2}) == ("u1", "i2")
    assert predict_pair("u1,i2,4", **{"data.user_column": 1}) == ("u1", "i2")
    path.write_text("i2,zoe,4\n")
    assert "i2" not in model.with_users(path).recommend("zoe", 100)["item"]


def test_a_model_stores_column_names_and_missing_value_codes_but_not_the_encoding(tmp_path):
    path = tmp_path / "ratings.csv"
    table = RATINGS.select(Stück="item", Kunde="user", Note="rating")
    path.write_text(table.write_csv(), "utf-16")
    columns = {"user_column": "Kunde", "item_column": "Stück", "rating_column": "Note"}
    links = LINKS.select(a="trustee", b="truster", weight=-1)
    columns |= {"truster_column": "b", "trustee_column": "a", "weight_column": "none"}
    model = fit_with_settings(path, links, **columns, encoding="utf-16", missing_rating_value=0)
    assert model.predict(path, settings={"data.encoding": "utf-16"})[:, :2].equals(RATINGS[:, :2])

    path.write_text("Stück,Kunde,Note\ni2,zoë,4\ni3,zoë,0\n", "utf-8")
    extended = model.with_users(path, pl.DataFrame({"a": ["u1"], "b": ["yan"], "weight": [-1]}))
    assert not extended.predict(pl.DataFrame({"user": ["zoë", "yan"], "item": "i2"}))[
        "unseen_user"
    ].any()
    assert {"i2", "i3"}.isdisjoint(extended.recommend("zoë", 100)["item"])
    for text in ("Kunde,Stück\nzoë,i2\n", "item,user\ni2,zoë\n", "zoë,i2\n"):
        path.write_text(text, "utf-8")
        assert extended.predict(path).row(0)[:2] == ("zoë", "i2")


def test_an_empty_batch_changes_nothing():
    model = fit_model()
    for empty in (RATINGS.clear(), pl.DataFrame()):
        assert model.with_users(empty, LINKS.clear()).predict(PAIRS).equals(model.predict(PAIRS))
