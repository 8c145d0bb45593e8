"""How `update` and `with_users` merge rows into a model's data."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

import socialrec
from socialrec import SocialrecError

PLAYS = [(f"u{u}", f"i{i}") for u in range(12) for i in range(10) if (u + i) % 3]
FOLLOWS = [(f"u{u}", f"u{(u + 1) % 12}") for u in range(12)]
DAY = 1_700_000_000


def make_table(columns, *rows):
    return pl.DataFrame(list(rows), schema=columns.split(), orient="row")


def fit_popular(rows, trust=None, items=None, **settings):
    settings = {"model.name": "popular"} | {k.replace("__", "."): v for k, v in settings.items()}
    return socialrec.fit(rows, trust, items=items, settings=settings)


def get_values(model, column="count", table_name="interactions"):
    """Return a column of the model's interactions or links, by the pair of ids."""
    artifact = model._artifact
    table = getattr(artifact.fitted.dataset, table_name)
    users = artifact.users["id"].to_pylist()
    targets = users if table_name == "links" else artifact.items["id"].to_pylist()
    first, second, *_ = table.get_columns().values()
    values = np.ones(len(table)) if getattr(table, column) is None else getattr(table, column)
    rows = zip(first, second, values.tolist(), strict=True)
    return {(users[a], targets[b]): value for a, b, value in rows}


def get_links(model):
    return get_values(model, "weight", "links")


def reload_model(model, path):
    model.save(path)
    return socialrec.load(path)


@pytest.fixture(scope="module")
def clicks_model():
    return fit_popular(make_table("user item", *PLAYS), make_table("truster trustee", *FOLLOWS))


@pytest.fixture(scope="module")
def ratings_model():
    rows = [(*pair, 1.0 + n % 5, DAY + 10) for n, pair in enumerate(PLAYS)]
    links = make_table("truster trustee time", *((*pair, DAY + 10) for pair in FOLLOWS))
    table = make_table("user item rating time", *rows)
    return socialrec.fit(table, links, settings={"model.name": "bias"})


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_exports_of_dated_events_add_up_as_in_a_fit(seed):
    rng, weights = np.random.default_rng(seed), {"view": 0.1, "buy": 5, "ad": 0}
    rows = [
        (f"u{rng.integers(8 + n // 40)}", f"i{rng.integers(6 + n // 60)}", event, DAY + n)
        for n, event in enumerate(rng.choice(list(weights), 400).tolist())
    ]
    events = make_table("user item event time", *rows)
    model = fit_popular(events[:200], data__event_weights=weights)
    for start, stop in (200, 260), (230, 320), (0, 200), (200, 260), (0, 350), (350, 400):
        model = model.update(events[start:stop].sample(fraction=1, shuffle=True, seed=seed))
    expected = Counter()
    for user, item, event, _ in rows:
        expected[user, item] += weights[event]
    assert get_values(model) == pytest.approx(+expected)
    assert model.update(events)._fitted.model is model._fitted.model


def test_a_cumulative_export_adds_the_later_events_of_the_same_day():
    rows = [(*pair, DAY) for pair in PLAYS]
    model = fit_popular(make_table("user item time", *rows))
    model = model.update(make_table("user item time", rows[0], rows[0], rows[1]))
    assert get_values(model) == Counter([*PLAYS, PLAYS[0]])


def test_undated_events_count_once(clicks_model, tmp_path):
    monday = [("u0", "i1"), ("u0", "i1"), ("zoe", "new")]
    tuesday = [("u0", "i1"), ("u1", "i1")]
    wednesday = [("u1", "i1"), ("u2", "i2")]
    model, expected = clicks_model, Counter(PLAYS)
    for rows, added_rows in (
        (monday, monday),
        (monday[::-1], []),
        (tuesday, tuesday),
        (tuesday + wednesday, wednesday),
        (monday, []),
        (PLAYS, []),
        ([("u0", "i1")], [("u0", "i1")]),
        ([*PLAYS, *monday, *tuesday, *wednesday, ("u0", "i1"), PLAYS[5]], [PLAYS[5]]),
    ):
        model = reload_model(model.update(make_table("user item", *rows)), tmp_path / "model")
        expected.update(added_rows)
        assert get_values(model) == expected


def test_another_count_of_the_same_pair_is_not_an_overlap():
    model = fit_popular(make_table("user item plays", *((*pair, 10) for pair in PLAYS)))
    for count in (3, 5, 5, 3):
        model = model.update(make_table("user item plays", (*PLAYS[0], count)))
    assert get_values(model)[PLAYS[0]] == 18


def test_a_deletion_does_not_make_an_applied_file_new(clicks_model):
    monday, tuesday = (make_table("user item", ("u5", item), ("u7", item)) for item in ("i2", "i3"))
    model = clicks_model.update(monday).update(tuesday).update(delete_users=["u1"])
    assert get_values(model.update(monday)) == get_values(model)


def test_a_negative_event_removes_a_pair_for_good():
    likes = make_table("user item event time", *((*pair, "like", DAY) for pair in PLAYS))
    model = fit_popular(likes, data__event_weights={"like": 1, "unlike": -1})
    unlike = make_table("user item event time", (*PLAYS[0], "unlike", DAY + 1))
    model = model.update(unlike).update(unlike).update(likes)
    assert get_values(model) == Counter(PLAYS[1:])
    like = make_table("user item event time", (*PLAYS[0], "like", DAY + 2))
    assert get_values(model.update(like).update(unlike)) == Counter(PLAYS)


@pytest.mark.parametrize("method", ["update", "with_users"])
def test_only_a_newer_or_undated_rating_replaces_the_stored_one(ratings_model, method):
    first, second, third, fourth = PLAYS[:4]
    rows = make_table(
        "user item rating time",
        (*first, 5.0, DAY + 5),
        (*first, None, DAY + 30),
        (*second, 4.0, DAY + 30),
        (*second, 5.0, DAY + 20),
        (*third, None, DAY + 30),
        (*fourth, 1.0, None),
    )
    model = getattr(ratings_model, method)(rows)
    expected = get_values(ratings_model, "rating") | {second: 4.0, fourth: 1.0}
    assert get_values(model, "rating") == expected
    times = get_values(model, "time")
    assert [times[pair] - DAY for pair in PLAYS[:5]] == [30, 30, 30, 10, 10]


@pytest.mark.parametrize("method", ["update", "with_users"])
def test_an_unrated_row_hides_its_item_from_a_rating_model(ratings_model, method, tmp_path):
    item = ratings_model.recommend("u0", 1)["item"].item()
    model = getattr(ratings_model, method)(make_table("user item", ("u0", item), ("zoe", item)))
    model = reload_model(model, tmp_path / "model")
    assert item not in model.recommend(["u0", "zoe"], 10)["item"]
    assert model.predict("u0", item) == pytest.approx(ratings_model.predict("u0", item))


def test_with_users_adds_counts_once_and_changes_no_other_list(clicks_model):
    rows = make_table("user item", *[PLAYS[0]] * 3, *((f"new{n}", "i9") for n in range(20)))
    model = clicks_model.with_users(rows).with_users(rows)
    assert get_values(model)[PLAYS[0]] == get_values(model.update(rows))[PLAYS[0]] == 4
    assert model.recommend("u3").equals(clicks_model.recommend("u3"))
    assert model.update(rows).recommend("u3", 1)["item"].item() == "i9"


def test_an_older_follow_does_not_undo_an_unfollow(ratings_model, tmp_path):
    def apply_link(model, weight, time):
        links = make_table("truster trustee weight time", (*FOLLOWS[0], weight, DAY + time))
        return reload_model(model.update(trust=links), tmp_path / "model")

    assert FOLLOWS[0] in get_links(apply_link(ratings_model, 0, 5))
    unfollowed = apply_link(ratings_model, 0, 20)
    assert get_links(unfollowed) == Counter(FOLLOWS[1:])
    assert FOLLOWS[0] not in get_links(apply_link(unfollowed, 1, 15))
    assert get_links(apply_link(unfollowed, 2, 25))[FOLLOWS[0]] == 2


def test_links_stay_undirected():
    trust = make_table("truster trustee", *FOLLOWS)
    model = fit_popular(make_table("user item", *PLAYS), trust, filter__undirected=True)
    rows = ("u1", "u0", 0), ("zoe", "u4", 1), ("solo", "solo", 1), ("ghost", "u4", -1)
    model = model.update(trust=make_table("truster trustee weight", *rows))
    pairs = [*FOLLOWS[1:], ("zoe", "u4")]
    assert get_links(model) == Counter([*pairs, *(pair[::-1] for pair in pairs)])
    assert {"solo", "ghost"}.isdisjoint(model._artifact.users["id"].to_pylist())


def test_a_file_is_read_with_the_remembered_columns_and_id_type(tmp_path):
    path, rows = tmp_path / "rows.csv", [(int(i[1:]), int(u[1:])) for u, i in PLAYS]
    make_table("what who", *rows).write_csv(path)
    model = fit_popular(
        path, data__user_column="who", data__item_column="what", data__id_type="integer"
    )
    path.write_text("what,who\n007,30.0\n")
    model = model.update(path, delete_users=["002"])
    assert {user for user, _ in get_values(model)} == {str(n) for n in (*range(12), 30) if n != 2}
    assert ("30", "7") in get_values(model)


def test_ids_in_another_format_are_refused():
    model = fit_popular(make_table("user item", *((u[1:], i) for u, i in PLAYS)))
    for arguments in (
        {"interactions": make_table("user item", ("03", "i1"))},
        {"delete_users": ["03"]},
    ):
        with pytest.raises(SocialrecError, match="formatted differently"):
            model.update(**arguments)


def test_items_are_added_and_changed(tmp_path):
    rows = [(f"i{n}", f"Title {n}", "ab"[n % 2], 1.5 * n) for n in range(10)]
    model = fit_popular(
        make_table("user item", *PLAYS), None, make_table("id title genre price", *rows)
    )
    changes = make_table("id genre", ("i0", "c"), ("i1", None), ("fresh", "c"))
    model = model.update(make_table("user item", ("u1", "other")), items=changes)
    model = reload_model(model, tmp_path / "model")
    expected = [(None,) * 4, ("i0", "Title 0", "c", 0), ("i1", "Title 1", None, 1.5), *rows[2:]]
    expected += [("fresh", None, "c", None), ("other", None, None, None)]
    assert pl.DataFrame(model._artifact.items).rows() == expected
    assert set(model.recommend("nobody", where={"genre": "c"})["item"]) == {"i0", "fresh"}
    assert model.update(items=changes)._fitted.model is model._fitted.model


def test_a_model_without_an_item_table_gains_one(clicks_model):
    model = clicks_model.update(
        items=make_table("id genre", *((f"i{n}", "ab"[n % 2]) for n in range(6)))
    )
    assert set(model.recommend("nobody", where={"genre": "b"})["item"]) == {"i1", "i3", "i5"}


def test_empty_files_change_nothing(clicks_model, tmp_path):
    headers = {
        "interactions": "user,item",
        "trust": "truster,trustee",
        "items": "id,genre",
        "delete_users": "user",
    }
    for name, header in headers.items():
        (tmp_path / f"{name}.csv").write_text(header + "\n")
    model = clicks_model.update(**{name: tmp_path / f"{name}.csv" for name in headers})
    assert model._fitted.model is clicks_model._fitted.model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "update needs"),
        ({"interactions": make_table("user item rating", ("u0", "i0", 9))}, "off the scale"),
        ({"delete_users": [user for user, _ in FOLLOWS]}, "remove all ratings"),
    ],
)
def test_invalid_updates_are_refused(ratings_model, arguments, message):
    with pytest.raises(SocialrecError, match=message):
        ratings_model.update(**arguments)
