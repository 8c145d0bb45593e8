from datetime import UTC, date, datetime
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import socialrec
from socialrec import SocialrecError
from socialrec.recommend.lists import recommend_items
from tests.processes import run_python
from tests.site_data import DAY, ITEMS, LINKS, RATINGS, START_TIME, fit_site_model

HISTORY = {"horror1": 5, "horror2": 4, "drama3": 1}
HISTORY_TABLE = pl.DataFrame({"item": list(HISTORY), "rating": list(HISTORY.values())})


@pytest.fixture(params=["item-knn", "bias"])
def model(request):
    return fit_site_model(request.param)


@pytest.fixture
def queries(monkeypatch):
    """The queries that reach `recommend_items`."""
    recorded = []

    def record_query(fitted, query):
        recorded.append(query)
        return recommend_items(fitted, query)

    monkeypatch.setattr("socialrec.api.query_handler.recommend_items", record_query)
    return recorded


def list_items(model, *args, **options):
    return model.recommend(*args, **options)["item"].to_list()


def test_columns_are_added_only_for_titles_and_unseen_users(model):
    plain = socialrec.fit(RATINGS, settings={"model.name": "bias"})
    assert plain.recommend("u1").columns == ["user", "rank", "item", "score"]
    lists = model.recommend(["nobody", "u1"], 1)
    assert lists.select("user", "trending").rows() == [("nobody", True), ("u1", False)]
    assert lists.join(ITEMS, ["item", "title"]).height == 2


@pytest.mark.parametrize(("name", "is_trending"), [("item-knn", True), ("bias", False)])
def test_an_exhaustive_list_is_marked_only_if_it_is_the_trending_list(name, is_trending):
    model = fit_site_model(name)
    lists = model.recommend("nobody", exhaustive=True, explain=True)
    assert (lists["item"].to_list() == list_items(model, "nobody")) == is_trending
    assert ("trending" in lists.columns) == is_trending
    assert lists["reasons"][0][0]["kind"] == ("trending" if is_trending else "model")


def test_a_label_that_no_item_has_is_logged(model, caplog):
    assert list_items(model, "u1", where={"genre": "drama"})
    assert "no item has" not in caplog.text
    assert list_items(model, "u1", where={"genre": "Drama"}) == []
    assert "no item has genre='Drama'" in caplog.text


def test_the_representation_does_not_count_unrated_rows_as_ratings():
    rows = RATINGS.with_columns(rating=pl.when(pl.col("rating") > 1).then("rating"))
    model = socialrec.fit(rows, settings={"model.name": "popular"})
    assert repr(model).endswith(f"{RATINGS.height:,} interactions>")


def test_a_filtered_list_is_the_filtered_full_list(model):
    full = model.recommend("u0", 1000, exhaustive=True).join(ITEMS, "item", maintain_order="left")
    for where, predicate in [
        ({"genre": "drama"}, pl.col("genre") == "drama"),
        ({"genre": "western"}, pl.col("genre") == "western"),
        (
            {"genre": ["drama", "horror"], "year": 1985},
            (pl.col("year") == 1985) & (pl.col("genre") != "comedy"),
        ),
        ({"year": "1990..1995"}, pl.col("year").is_between(1990, 1995)),
    ]:
        expected = full.filter(predicate)["item"].to_list()[:5]
        assert list_items(model, "u0", 5, where=where) == expected != []
    assert list_items(model, "u0", where={"genre": "opera"}) == []


def test_exclusions_are_items_for_all_or_pairs(model, tmp_path):
    users = ["u4", "u7", "nobody", "no one"]
    recommend = partial(model.recommend, exhaustive=True)
    full = recommend(users, 8)
    pairs = full.filter(pl.col("rank") == 1, pl.col("user") != "no one").select("user", "item")
    pairs.write_csv(tmp_path / "pairs.csv")
    pairs.write_csv(tmp_path / "bare-pairs.csv", include_header=False)
    pairs.join(ITEMS, "item").select("item", "title").write_csv(tmp_path / "items.csv")
    (tmp_path / "bare-items.txt").write_text("\n".join(pairs["item"]))

    def check_lists(exclude, keys):
        expected = full.join(pairs, keys, "anti", maintain_order="left")
        expected = expected.group_by("user", maintain_order=True).head(3).select("user", "item")
        assert recommend(users, 3, exclude=exclude).select("user", "item").equals(expected)
        assert recommend("u4", 3, exclude=exclude)["item"].equals(expected["item"][:3])

    for exclude in (
        pairs,
        pairs.rows(),
        dict(pairs.rows()),
        str(tmp_path / "pairs.csv"),
        tmp_path / "bare-pairs.csv",
    ):
        check_lists(exclude, ["user", "item"])
    for exclude in (
        [*pairs["item"], "unseen"],
        pairs["item"],
        tmp_path / "items.csv",
        tmp_path / "bare-items.txt",
    ):
        check_lists(exclude, ["item"])


def test_every_form_of_a_history_gives_the_same_list(model, tmp_path):
    before = model.recommend(["u1", "zoe"])
    table = HISTORY_TABLE.select(pl.lit("zoe").alias("user"), pl.all())
    table.write_csv(tmp_path / "zoe.csv")
    HISTORY_TABLE.write_csv(tmp_path / "visit.csv")
    expected = model.recommend("zoe", history=HISTORY)
    assert "trending" not in expected.columns
    for history in (
        list(HISTORY.items()),
        {"zoe": HISTORY, "yan": ["comedy1"]},
        HISTORY | {"unseen": 3},
        HISTORY_TABLE.to_dicts(),
        HISTORY_TABLE.to_pandas(),
        table,
        table.rows(),
        str(tmp_path / "zoe.csv"),
        tmp_path / "visit.csv",
    ):
        assert model.recommend("zoe", history=history).equals(expected)
    assert model.recommend(history=table).equals(expected)
    assert model.recommend(history=HISTORY).drop("user").equals(expected.drop("user"))
    assert model.recommend(["u1", "zoe"]).equals(before)


def test_a_visitor_gets_items_like_those_of_the_history():
    model = fit_site_model("item-knn")
    for history in (["horror1", "horror2"], "horror1", np.array(["horror1"])):
        items = list_items(model, "zoe", 5, history=history)
        assert [item[:6] for item in items] == ["horror"] * 5
        assert "horror1" not in items
    assert model.recommend("zoe", history=["unseen"]).equals(model.recommend("zoe"))


def test_a_known_users_history_is_merged_with_the_stored_one(model, queries):
    stored = RATINGS.filter(user="u5")
    first, *_ = list_items(model, "u5")
    actual = list_items(model, "u5", 1000, history={first: 5}, exhaustive=True)
    assert set(actual) == set(ITEMS["item"]) - {first, *stored["item"]}
    model.recommend("u5", history=stored["item"])
    assert queries[-1].interactions.rating.tolist() == stored["rating"].to_list()


def test_every_form_of_trust_gives_the_same_followees(tmp_path):
    model = fit_site_model("item-knn")
    (tmp_path / "follows.csv").write_text("follower,followee\nzoe,u3\nzoe,u6\n")
    expected = model.recommend_followees("zoe", 5, trust=["u3", "u6"])
    assert expected.columns == ["user", "rank", "followee", "score"]
    assert set(expected["followee"]) & set(LINKS.filter(truster="u3")["trustee"])
    assert not set(expected["followee"]) & {"u3", "u6"}
    for trust in (
        {"u3": 1, "u6": 1},
        [("zoe", "u3"), ("zoe", "u6")],
        tmp_path / "follows.csv",
        pl.DataFrame({"followee": ["u3", "u6"]}),
    ):
        assert model.recommend_followees("zoe", 5, trust=trust).equals(expected)
    assert model.recommend_followees("zoe", trust={"u3": -1})["most_followed"].all()


def test_similar_items_follow_the_order_of_the_request(model):
    lists = model.find_similar_items(["horror9", "unseen", "comedy2"], 3)
    assert lists.columns == ["item", "rank", "similar_item", "score", "title"]
    assert lists["item"].to_list() == ["horror9"] * 3 + ["comedy2"] * 3
    assert lists["similar_item"].str.head(6).equals(lists["item"].str.head(6))
    filtered = model.find_similar_items("horror9", 5, where={"genre": "western"})
    assert sorted(filtered["similar_item"]) == ["western0", "western1", "western2"]


def test_every_form_of_a_timestamp_is_converted_to_seconds(queries):
    moment = datetime(2024, 2, 1, tzinfo=UTC)
    seconds = moment.timestamp()
    forms = moment, moment.replace(tzinfo=None), date(2024, 2, 1), pd.Timestamp(moment)
    forms += np.datetime64("2024-02-01"), "2024-02-01", "2024-02-01T01:00+01:00", 20240201
    for timestamp in (*forms, seconds, int(seconds) * 1000, str(int(seconds))):
        fit_site_model("item-knn").recommend("zoe", history=["drama1"], timestamp=timestamp)
        assert queries[-1].timestamp == queries[-1].interactions.time[0] == seconds
    fit_site_model("item-knn").recommend("zoe", history=["drama1"])
    assert queries[-1].interactions.time[0] == RATINGS["time"].max()


def test_times_that_are_not_dates_take_only_numbers(queries):
    periods = RATINGS.with_columns(time=(pl.col("time") - START_TIME) // DAY)
    model = socialrec.fit(periods, settings={"model.name": "popular"})
    model.recommend("u1", timestamp=120)
    assert queries[-1].timestamp == 120
    with pytest.raises(SocialrecError, match="not dates"):
        model.recommend("u1", timestamp="2024-02-01")


def test_a_history_without_users_is_read_with_the_models_event_weights(queries, tmp_path):
    events = pl.DataFrame({"user": [1, 1, 2, 2, 3], "product": [1, 2, 2, 3, 1], "event": "buy"})
    settings = {"data.event_weights": "view:1,buy:5,refund:-5", "data.id_type": "integer"}
    model = socialrec.fit(events, settings=settings | {"model.name": "popular"})
    path = tmp_path / "history.csv"
    path.write_text("product_id,event_type\n1,buy\n1,view\n2,buy\n2,refund\n")
    model.recommend(history=path)
    assert queries[-1].interactions.count.tolist() == [6]
    table = pl.DataFrame({"product": [1], "event": ["buy"]})
    model.recommend(history=table, settings={"data.event_weights": "buy:2"})
    assert queries[-1].interactions.count.tolist() == [2]


def test_a_model_without_ratings_takes_counts(queries):
    model = socialrec.fit(
        RATINGS.select("user", "item", plays="rating"), settings={"model.name": "popular"}
    )
    model.recommend("zoe", history={"drama1": 12})
    assert queries[-1].interactions.count.tolist() == [12]
    for options, cause in [
        ({"history": HISTORY_TABLE.to_dicts()}, "without ratings"),
        ({"timestamp": 5}, "without times"),
        ({"where": {"genre": "drama"}}, "without item attributes"),
    ]:
        with pytest.raises(SocialrecError, match=cause):
            model.recommend("zoe", **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 2.5}, "n: .* an integer"),
        ({"n": 0}, "n: .* at least 1"),
        ({"where": {"gnre": "drama"}}, "where: .* did you mean 'genre'"),
        ({"where": {"year": "late"}}, "where: .*late"),
        ({"where": "genre=drama"}, "where: pass a mapping"),
        ({"history": {"drama1": 9}}, "history: .* off the scale of 1 to 5"),
        ({"history": {"drama1": float("inf")}}, "history: each rating must be a finite number"),
        ({"history": [{"item": "drama1", "ratng": 3}]}, "history: .* did you mean 'rating'"),
        ({"history": [{"item": "drama1", "count": 0}]}, "history: .* positive"),
        ({"history": "missing.csv"}, "missing.csv"),
        ({"users": ["u1", "u2"], "history": ["drama1"]}, "history: .* one user, not 2"),
        ({"trust": [None]}, "trust: .* not an id"),
        ({"timestamp": "tomorrow"}, "timestamp: 'tomorrow' is not a date"),
    ],
)
def test_a_bad_argument_is_named(options, cause):
    with pytest.raises(SocialrecError, match=cause):
        fit_site_model("item-knn").recommend(**{"users": "zoe"} | options)


def test_a_ranking_model_answers_without_torch_and_polars_threads(tmp_path):
    fit_site_model("item-knn").save(tmp_path / "model")
    source = """
        import sys, socialrec, socialrec.serving.app
        from socialrec.core.polars_pool import is_pool_running

        model = socialrec.load(sys.argv[1])
        lists = model.recommend("zoe", history={"drama1": 5}, trust=["u1"], exclude=["drama2"])
        assert len(lists) == 10
        assert "torch" not in sys.modules and not is_pool_running()
    """
    run_python(source, tmp_path / "model")
