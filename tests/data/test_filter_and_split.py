"""The filter and split stages."""

import numpy as np
import polars as pl
import pytest

from socialrec.core.errors import SocialrecError
from socialrec.data.config import FilterConfig, SplitConfig
from socialrec.data.filter import filter_tables
from socialrec.data.split import split_tables
from socialrec.data.tables import InputTables

LINK_SCHEMA = {"truster": pl.String, "trustee": pl.String, "weight": pl.Float64}
DENSE_RATINGS = [
    (f"u{u}", f"i{i}", float((u * i) % 5), u + 20 * i) for u in range(20) for i in range(10)
]


def build_tables(ratings, links, columns):
    link_schema = LINK_SCHEMA | ({"time": pl.Float64} if links and len(links[0]) == 4 else {})
    return InputTables(
        pl.DataFrame(ratings, columns, orient="row"),
        pl.DataFrame(list(links), link_schema, orient="row"),
        {"read": {}, "dropped": {}},
        {"settings": {}},
    )


def run_filter(ratings, links=(), columns=("user", "item", "rating"), split=None, **settings):
    configs = FilterConfig(**{"min_ratings": 0} | settings), SplitConfig(**split or {})
    tables = filter_tables(build_tables(ratings, links, columns), *configs)
    return tables.ratings.rows(), tables.links.rows(), tables.summary


def run_split(rows=DENSE_RATINGS, links=(), last_column="time", **settings):
    """Return the (user, item) ids of the train, valid and test rows, and the `SplitTables`."""
    config = SplitConfig(**settings)
    tables = build_tables(rows, links, ("user", "item", "rating", last_column))
    split = split_tables(filter_tables(tables, FilterConfig(min_ratings=0), config), config)
    users, items = split.users["id"], split.items["id"]
    pairs = (
        {(users[u], items[i]) for u, i, *_ in part.rows()} for part in (split.train, split.valid)
    )
    return *pairs, set(split.test.select("user", "item").rows()), split


def test_filter_follows_the_protocol_and_counts_every_drop():
    ratings = [("a", "x", 1.0), ("a", "y", 0.0), ("b", "x", 2.0), ("a", "x", 5.0), ("b", "x", 3.0)]
    ratings += [("c", "x", 4.0), ("c", "z", 4.0)]
    links = [
        ("a", "c", 1),
        ("a", "c", 2),
        ("a", "a", 1),
        ("c", "a", -1),
        ("a", "b", 1),
        ("d", "a", 1),
    ]
    kept, kept_links, summary = run_filter(ratings, links, min_ratings=2)
    assert kept == [("a", "x", 5), ("a", "y", 0), ("c", "x", 4), ("c", "z", 4)]
    assert kept_links == [("a", "c", 2)]
    assert summary["data"] == {"users": 2, "items": 3, "ratings": 4, "links": 1}
    assert summary["dropped"] == {
        "repeated_ratings": 2,
        "ratings_of_inactive_users": 1,
        "self_links": 1,
        "repeated_links": 1,
        "distrust": 1,
        "links_of_inactive_users": 2,
    }


def test_deduplication_keeps_the_latest_rating_and_then_the_last():
    rows = [("a", "x", 1.0, 9), ("a", "x", 2.0, 9), ("a", "x", 3.0, 5)]
    assert run_filter(rows, (), ("user", "item", "rating", "time"))[0] == [("a", "x", 2, 9)]


def test_undirected_links_never_turn_distrust_into_trust():
    links = [("a", "b", 1), ("b", "a", 0), ("a", "c", 3), ("d", "a", -1)]
    _, kept_links, summary = run_filter([("a", "x", 1.0)], links, undirected=True)
    assert kept_links == [("a", "b", 1), ("a", "c", 3), ("c", "a", 3)]
    assert summary["dropped"]["distrust"] == 2


def test_a_filter_that_leaves_nothing_is_an_error():
    with pytest.raises(SocialrecError, match=r"filter\.min_ratings"):
        run_filter([("a", "x", 1.0)], min_ratings=2)


def test_the_split_follows_the_seed_and_not_the_order_of_rows():
    first = run_split()[:3]
    assert [len(part) for part in first] == [160, 20, 20]
    assert set.union(*first) == {row[:2] for row in DENSE_RATINGS}
    assert run_split(DENSE_RATINGS[::-1])[:3] == first
    assert run_split(seed=1)[:3] != first


def test_by_time_later_rows_are_held_out_and_get_no_index():
    train, valid, test, split = run_split(by="time")
    assert {item for _, item in train} == {f"i{n}" for n in range(8)}
    assert ({item for _, item in valid}, {item for _, item in test}) == ({None}, {"i9"})
    assert split.items.height == 9


def test_by_user_whole_users_are_held_out_and_keep_their_links():
    ring = [(f"u{n}", f"u{(n + 1) % 20}", 1) for n in range(20)]
    train, valid, test, split = run_split(links=ring, by="user")
    held_out = {user for user, _ in test}
    assert (len(held_out), len(test), split.links.height) == (2, 20, 20)
    assert not held_out & {user for user, _ in train | valid}


def test_supplied_parts_are_kept_and_validation_is_sampled_from_training():
    rows = [(*row[:3], "test" if row[1] == "i3" else "train") for row in DENSE_RATINGS]
    train, valid, test, _ = run_split(rows, last_column="part")
    assert ({item for _, item in test}, len(train), len(valid)) == ({"i3"}, 162, 18)


def test_a_seed_selects_the_same_rows_in_every_release():
    """Published results depend on this sample: the last rows in the order of PCG64's raw stream."""
    pairs = sorted(row[:2] for row in DENSE_RATINGS)
    order = np.argsort(np.random.PCG64(3).random_raw(200))
    _, valid, test, _ = run_split(seed=3)
    assert test == {pairs[index] for index in order[180:]}
    assert valid == {pairs[index] for index in order[160:180]}


def filter_supplied(rows, links=(), **settings):
    return run_filter(rows, links, ("user", "item", "rating", "part"), **settings)


def test_supplied_held_out_rows_are_kept_whole_and_do_not_count_for_the_filter():
    train = [("a", "x", 1.0, "train"), ("a", "y", 2.0, "train")]
    held_out = [("b", "y", 3.0, "valid"), ("b", "z", 4.0, "test"), ("b", "z", 5.0, "test")]
    held_out += [("c", "w", 1.0, "test")]
    rows = [*train, ("b", "x", 5.0, "train"), *held_out]
    kept, links, summary = filter_supplied(rows, [("a", "b", 1)], min_ratings=2)
    assert (kept, links) == (train + held_out, [])
    assert summary["data"] == {"users": 3, "items": 4, "ratings": 6, "links": 0}


@pytest.mark.parametrize("pair", [("train", "test"), ("train", "valid"), ("valid", "test")])
def test_overlap_between_supplied_files_is_an_error_that_names_pairs(pair):
    rows = [(*row[:3], part) for part in pair for row in DENSE_RATINGS[:7]] + [
        ("a", "x", 1.0, "train")
    ]
    message = rf"overlap in 7 .*\('u0', 'i0'\) in {pair[0]} and {pair[1]}, \('u0', 'i1'\)"
    with pytest.raises(SocialrecError, match=message):
        filter_supplied(rows)


@pytest.mark.parametrize("split", [{"by": "user"}, {"valid": 0.2}, {"test": 0.2}, {"test": 0}])
def test_split_settings_that_supplied_files_override_are_an_error(split):
    rows = [("a", part, 1.0, part) for part in ("train", "valid", "test")]
    with pytest.raises(SocialrecError, match=rf"split\.{next(iter(split))}=\S+ has no effect"):
        filter_supplied(rows, split=split)


def filter_by_time(rows, links=(), valid=0.1, test=0.1, **settings):
    split = {"by": "time", "valid": valid, "test": test}
    return run_filter(rows, links, ("user", "item", "rating", "time"), split, **settings)


def make_timed_ratings(times):
    return [("a", f"i{index:02}", float(index), time) for index, time in enumerate(times)]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (range(10), "tttttttt v T"),
        ([0, 1, 2, 3, 4, 5, 6, 7, 7, 9], "ttttttt vv T"),
        ([0, 0, 0, 1, 1, 1, 2, 2, 2, 2], "ttt vvv TTTT"),
    ],
)
def test_equal_times_stay_in_one_part(times, expected):
    kept, _, _ = filter_by_time(make_timed_ratings(times))
    letters = {"train": "t", "valid": "v", "test": "T"}
    assert "".join(letters[row[-1]] for row in kept) == expected.replace(" ", "")


@pytest.mark.parametrize(
    ("times", "message"),
    [([5] * 10, "too few distinct"), ([1, 2] * 5, "too few distinct"), ([None] * 9, "no time")],
)
def test_times_that_allow_no_cut_are_an_error(times, message):
    with pytest.raises(SocialrecError, match=message):
        filter_by_time(make_timed_ratings(times))


def test_undated_ratings_are_dropped_only_by_a_cut():
    rows = [*make_timed_ratings(range(10)), ("a", "i00", 9.0, None), ("a", "new", 9.0, None)]
    kept, _, summary = filter_by_time(rows)
    assert [row[:4] for row in kept] == rows[:10]
    assert summary["dropped"]["ratings_without_time"] == 2
    kept, _, _ = filter_by_time(rows, valid=0, test=0)
    assert [row[:4] for row in kept] == [*rows[:10], rows[11]]


@pytest.mark.parametrize(
    ("links", "expected", "is_visible"),
    [
        ([("a", "b", 1, 7), ("a", "b", -1, 7.5), ("a", "c", 1, 8)], ["b"], False),
        ([("a", "b", 1, 2), ("a", "b", -1, 3), ("a", "c", 1, None)], ["c"], True),
        ([("a", "b", 1)], ["b"], True),
        ([], [], False),
    ],
)
def test_dated_links_are_cut_and_undated_links_are_reported(links, expected, is_visible):
    _, kept, summary = filter_by_time(make_timed_ratings(range(10)), links)
    assert [link[:3] for link in kept] == [("a", trustee, 1) for trustee in expected]
    assert summary["data"]["later_links_visible"] is is_visible


@pytest.mark.parametrize("seed", range(20))
def test_a_temporal_split_matches_a_brute_force_reference_whatever_the_later_rows(seed):
    rng = np.random.default_rng(seed)

    def sample_rows(count, first_time, last_time):
        columns = rng.integers([0, 0, 1, first_time], [12, 8, 6, last_time], (count, 4))
        return [(f"u{u}", f"i{i}", float(r), float(t)) for u, i, r, t in columns]

    earlier = sample_rows(80, 0, 15)
    latest_rows = {row[:2]: row for row in sorted(earlier, key=lambda row: row[3])}
    users = [user for user, _ in latest_rows]
    expected = sorted(row for row in latest_rows.values() if users.count(row[0]) >= 5)
    for _ in range(2):
        valid, test = sample_rows(10, 15, 20), sample_rows(10, 20, 25)
        tables = build_tables(test + earlier + valid, (), ("user", "item", "rating", "time"))
        kept = filter_tables(tables, FilterConfig(), SplitConfig(by="time")).ratings
        actual = [kept.filter(part=part).drop("part").rows() for part in ("train", "valid", "test")]
        assert actual == [expected, sorted(valid), sorted(test)]


def test_ratings_with_one_value_are_an_error():
    with pytest.raises(SocialrecError, match="every training rating is 1"):
        run_split([(user, item, 1.0, time) for user, item, _, time in DENSE_RATINGS])
