"""Interactions without ratings: counts, event types and mixed rows, from a file to a dataset."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from socialrec.api.inspection import inspect_inputs
from socialrec.core.errors import SocialrecError
from socialrec.data.aggregation import aggregate_interactions
from socialrec.data.config import DataConfig
from socialrec.data.download import import_tables
from socialrec.data.reading import parse_source, read_ratings
from socialrec.data.reading.names import RATINGS
from socialrec.workflow.params import Params, parse_assignments
from socialrec.workflow.preparation import prepare_data

EVENTS = "user,item,event\na,x,view\na,x,Purchase\na,y,view\nb,x,add to cart\n"


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="data.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def prepare(ratings, trust=None, **split):
    settings = {"filter.min_ratings": 0} | {f"split.{key}": value for key, value in split.items()}
    return prepare_data(Params(settings), import_tables(ratings, trust, None, DataConfig()))


def decode_pairs(data, rows):
    users, items = data.users["id"].to_pylist(), data.items["id"].to_pylist()
    return [(users[user], items[item]) for user, item in zip(rows.user, rows.item, strict=True)]


def generate_events(seed, row_count=400):
    rng = np.random.default_rng(seed)
    user, item, time = rng.integers(0, [15, 20, 60], (row_count, 3)).T
    columns = {"user": user, "item": item, "plays": rng.integers(1, 9, row_count), "time": time}
    return pl.DataFrame(columns).cast({"user": pl.String, "item": pl.String})


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("1 7\n2 8\n", {}, {}),
        ("user,item,session_id,price\n1,7,4,9.5\n2,8,5,3\n", {}, {}),
        ("1\t7\t1700000000\n2\t8\t1700000001\n", {}, {"time": [1700000000, 1700000001]}),
        ("userID\tartistID\tweight\n1\t7\t97\n2\t8\t3\n", {}, {"count": [97, 3]}),
        ("user,item,Quantity\n1,7,\n2,8,3\n2,9,0\n", {}, {"count": [1, 3]}),
        ("1,7,97\n2,8,3\n", {"count_column": 3}, {"count": [97, 3]}),
        ("user,item,rating\n1,7,9\n2,8,3\n", {"count_column": "rating"}, {"count": [9, 3]}),
        ("user,item,rating\n1,7,5\n2,8,3\n", {"rating_column": "none"}, {}),
        ("1,7,5\n2,8,3\n", {"rating_column": "none"}, {}),
        ("user,item,rating\n1,7,\n2,8,3\n", {}, {"rating": [None, 3]}),
        ("1,7,NA\n2,8,3\n", {}, {"rating": [None, 3]}),
        ("user,item,stars,plays\n1,7,,4\n2,8,3,0\n", {}, {"rating": [None, 3], "count": [4, 0]}),
        ("user,item,stars,weight\n1,7,5,2 kg\n2,8,3,1 kg\n", {}, {"rating": [5, 3]}),
        ("1,7,2\n2,8,4\n", {"event_column": 3, "event_weights": {2: 1, 4: 9}}, {"count": [1, 9]}),
        (
            "user,item,action,qty\n1,7,refund,-2\n2,8,buy,3\n",
            {"event_weights": "buy:5,refund:-5"},
            {"count": [-10, 15]},
        ),
    ],
)
def test_interactions_are_read(write_file, text, settings, expected):
    rows = read_ratings(write_file(text), DataConfig.parse(settings))
    assert rows.to_dict(as_series=False) == {"user": ["1", "2"], "item": ["7", "8"]} | expected


def test_spaces_in_two_columns_do_not_separate(write_file):
    rows = read_ratings(write_file("ann,The Big Sleep\nbob,The Third Man\n"), DataConfig())
    assert rows.rows() == [("ann", "The Big Sleep"), ("bob", "The Third Man")]


@pytest.mark.parametrize(
    "weights",
    [
        "view:1,purchase:5,add to cart:2.5",
        "view=1; purchase=5; *=2.5",
        "purchase:5 add to cart:2.5 view:1e0",
        '{"view": 1, "purchase": 5, "add to cart": 2.5}',
        {"view": "1", "purchase": 5, "*": 2.5},
    ],
)
def test_event_weights_can_be_text_or_a_mapping(write_file, weights):
    settings = {"data.event_weights": weights}
    if isinstance(weights, str):
        settings = parse_assignments([f"data.event_weights={weights}"])
    rows = read_ratings(write_file(EVENTS), Params(settings).get_config(DataConfig))
    assert aggregate_interactions(rows).rows() == [("a", "x", 6), ("a", "y", 1), ("b", "x", 2.5)]


@pytest.mark.parametrize(
    ("text", "weights", "message"),
    [
        (EVENTS, "view:1,purchse:5", "no weight for Purchase, add to cart"),
        (EVENTS, "view", "data.event_weights must look like"),
        (EVENTS, {"view": float("inf")}, "data.event_weights must be a finite"),
        (EVENTS, "*:0", "weight of every row is 0"),
        (EVENTS + "b,y,dislike\n", None, "data.event_weights='dislike:0,\\*:1'"),
        ("user,item\na,x\n", "view:1", "no column of event types"),
        ("user,item,plays\na,x,3\na,y,1.200\n", None, "line 3: .* may mark thousands"),
        ("user,item,plays\na,x,many\n", None, "line 2: the count 'many'"),
    ],
)
def test_invalid_events_are_rejected(write_file, text, weights, message):
    with pytest.raises(SocialrecError, match=message):
        inspect_inputs(write_file(text), settings={"data.event_weights": weights})


def test_the_summary_counts_events_and_pairs_without_interest(write_file):
    path = write_file(EVENTS + "a,y,dislike\nb,z,dislike\nb,w,scroll\n")
    settings = {"data.event_weights": "dislike:-1,scroll:0,*:1"}
    summary = inspect_inputs(path, settings=settings).to_json()
    assert (summary["interactions"], summary["rating"], summary["count"]["max"]) == (2, None, 2)
    assert (summary["events"]["dislike"], summary["dropped"]["without_interest"]) == (2, 3)


def test_a_later_file_is_read_with_the_weights_of_training(write_file):
    config = DataConfig.parse({"event_column": 3, "event_weights": "view:1,buy:5"})
    layout = import_tables(write_file("a,x,view\nb,x,buy\n"), None, None, config).origin["layout"]
    later = parse_source(write_file("c,y,buy\n"), RATINGS, DataConfig(), layout=layout["ratings"])
    assert later.frame.rows() == [("c", "y", 5)]


def test_a_constant_rating_gives_no_scale():
    dataset = prepare(generate_events(0).drop("plays").with_columns(rating=1)).training.dataset
    assert not dataset.has_ratings


def test_empty_cells_of_a_reshaped_matrix_are_no_interactions():
    rows = [(u, i, u % 5 + 1 if i == u else None) for u in range(12) for i in range(12)]
    table = pl.DataFrame(rows, ["user", "item", "rating"], orient="row")
    assert inspect_inputs(table).interactions == 12
    assert inspect_inputs(table[1:]).interactions == 143


@pytest.mark.parametrize("seed", range(10))
def test_aggregation_matches_a_brute_force_reference(seed):
    rng = np.random.default_rng(seed)
    rows = [
        (f"u{u}", f"i{i}", float(rating) if rating > 0 else None, float(count), float(time))
        for u, i, rating, count, time in rng.integers([0, 0, -9, -2, 0], [6, 6, 6, 4, 9], (90, 5))
    ]
    groups, expected = defaultdict(list), []
    for row in sorted(rows, key=lambda row: row[4]):
        groups[row[:2]].append(row)
    for pair, group in sorted(groups.items()):
        rating = next((row[2] for row in reversed(group) if row[2]), None)
        total = sum(row[3] for row in group)
        if total > 0 or rating:
            expected.append((*pair, rating, total if total > 0 else 1, group[-1][4]))
    table = pl.DataFrame(rows, ["user", "item", "rating", "count", "time"], orient="row")
    assert aggregate_interactions(table).rows() == expected


def test_a_random_split_keeps_the_repeats_of_a_pair_in_one_part():
    events = generate_events(0)
    prepared = prepare(events, valid=0)
    rows = prepared.training.dataset.interactions
    pairs = decode_pairs(prepared.training, rows)
    actual = [(*pair, *values) for pair, *values in zip(pairs, rows.count, rows.time, strict=True)]
    expected = events.group_by("user", "item").agg(pl.sum("plays"), pl.max("time"))
    assert sorted(actual + prepared.test.rows()) == sorted(expected.rows())


@pytest.mark.parametrize("end", [0.8, 0.9, 1])
@pytest.mark.parametrize("seed", range(3))
def test_no_training_row_or_link_is_at_or_after_a_cut(seed, end):
    events = generate_events(seed)
    links = generate_events(seed + 9).select(truster="user", trustee="item", time="time")
    prepared = prepare(events, links, by="time", end=end, refit=True)
    times = events["time"].sort()
    test_cut, last_time = (times[round(share * len(times)) - 1] for share in (end - 0.1, end))

    def aggregate(condition):
        totals = events.filter(condition).group_by("user", "item")
        return sorted(totals.agg(pl.sum("plays"), pl.max("time")).rows())

    time = pl.col("time")
    assert prepared.test.rows() == aggregate(time.is_between(test_cut, last_time, "right"))
    validation = prepared.training.validation
    valid_cut = prepared.training.dataset.interactions.time.max()
    assert valid_cut < validation.time.min() <= validation.time.max() == test_cut
    for data, cut in ((prepared.training, valid_cut), (prepared.refit, test_cut)):
        rows = data.dataset.interactions
        actual = zip(decode_pairs(data, rows), rows.count, rows.time, strict=True)
        assert [(*pair, count, t) for pair, count, t in actual] == aggregate(time <= cut)
        earlier = links.filter(time <= cut, pl.col("truster") != pl.col("trustee"))
        expected_times = earlier.group_by("truster", "trustee").max()["time"]
        assert sorted(data.dataset.links.time) == sorted(expected_times)


def test_supplied_events_may_repeat_a_training_pair(write_file):
    write_file("".join(f"u{n % 7},i{n % 5}\n" for n in range(30)), "train.csv")
    source = write_file("u0,i0\nu0,i0\nu1,i9\n", "test.csv").parent
    settings = {"data.name": "mine", "data.source": source, "filter.min_ratings": 0}
    assert prepare_data(Params(settings)).test.rows() == [("u0", "i0", 2), ("u1", "i9", 1)]


def test_the_demo_has_a_variant_without_ratings_and_one_with_categories():
    dataset = prepare_data(Params({"demo.feedback": "clicks"})).training.dataset
    assert (dataset.has_ratings, dataset.item_attributes) == (False, {})
    dataset = prepare_data(Params({"demo.catalog": True})).training.dataset
    assert len(dataset.item_attributes["category"].item) == dataset.item_count - 1
    rows = pl.DataFrame(dataset.interactions.get_columns())
    assert rows.group_by("item").agg(pl.std("time"))["time"].mean() < rows["time"].std() / 2
