"""Generated files in the layouts of public data sets: each is read right, or its advice works.

Every case is also read with its rows shuffled, and with an unrelated column where it has a header.
"""

import json
import random
import re
import subprocess
import sys
from datetime import UTC, datetime

import polars as pl
import pytest

from socialrec.api.inspection import inspect_inputs
from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.download import import_tables, read_inputs
from socialrec.data.reading import read_links, read_pairs, read_ratings

USER_COUNT = 40
START_SECONDS = 1_551_398_400  # 1 March 2019


def generate_rows():
    """Generate more rows than the reader samples, each with a distinct minute."""
    generator = random.Random(0)
    users = range(1, USER_COUNT + 1)
    pairs = [(user, item) for user in users for item in generator.sample(range(101, 131), 8)]
    minutes = generator.sample(range(400 * 24 * 60), len(pairs))
    ratings = [
        (user, item, generator.randint(1, 5), START_SECONDS + 60 * minute)
        for (user, item), minute in zip(pairs, minutes, strict=True)
    ]
    friends = {
        user: generator.sample([other for other in users if other != user], user % 13)
        for user in users
    }
    return ratings, friends


RATINGS, FRIENDS = generate_rows()
LINKS = [(user, friend) for user, friends in FRIENDS.items() for friend in friends]
EXPECTED_RATINGS = sorted((str(user), str(item), rating) for user, item, rating, _ in RATINGS)
EXPECTED_LINKS = sorted((str(user), str(friend)) for user, friend in LINKS)


def format_ratings(template):
    """Format lines from `template`, whose fields are u, i, r, t (seconds), d (a datetime) and n."""
    return [
        template.format(u=u, i=i, r=r, t=t, d=datetime.fromtimestamp(t, UTC), n=n, mean=2 + i / 97)
        for n, (u, i, r, t) in enumerate(RATINGS, 1)
    ]


def format_links(template):
    return [template.format(*link) for link in LINKS]


def format_friends(template, delimiter, empty=""):
    return [
        template.format(user, delimiter.join(map(str, friends)) or empty)
        for user, friends in FRIENDS.items()
    ]


def replace_lines(lines, replacements):
    return [replacements.get(index, "{}").format(line) for index, line in enumerate(lines)]


@pytest.fixture
def write_variants(tmp_path):
    """Write a file as given, shuffled, and with one more column."""

    def write(header, lines):
        variants = [(header, lines), (header, random.Random(1).sample(lines, len(lines)))]
        variants.append((header, lines[::-1]))
        if re.fullmatch(r"[\w-]+(,[\w-]+)+", header):
            extra = [f"{n * 37 % 101},{line}" for n, line in enumerate(lines)]
            variants.append((f"page,{header}", extra))
        for index, (first_line, rows) in enumerate(variants):
            path = tmp_path / f"{index}.txt"
            path.write_text("\n".join([first_line] * bool(first_line) + rows) + "\n")
            yield path

    return write


@pytest.fixture
def ratings_frame():
    return pl.DataFrame(EXPECTED_RATINGS, ["user", "item", "rating"], orient="row")


def read_following_advice(ratings, trust, advice):
    """Read the files. With `advice`, they must first be rejected by a message that gives it."""
    settings = {}
    if advice:
        with pytest.raises(SocialrecError, match=re.escape(f"data.{advice}")) as error_info:
            read_inputs({"all": ratings}, trust, DataConfig())
        assert "\n" not in str(error_info.value)
        settings = dict([advice.split("=")])
    inputs = read_inputs({"all": ratings}, trust, DataConfig(**settings))
    return inputs.ratings.frame, inputs.links.frame


CSV_ROWS = format_ratings("{u},{i},{r}")
RATING_CASES = {
    "movielens-1m": ("", format_ratings("{u}::{i}::{r}::{t}"), None),
    "movielens-100k": ("", format_ratings("{u}\t{i}\t{r}\t{t}"), None),
    "konect": ("% bip posweighted\n% 320 40 30", format_ratings("{u} {i} {r} {t} "), None),
    "amazon": (
        "",
        format_ratings(
            '{{"reviewerID": "{u}", "asin": "{i}", "helpful": [0, 1], "overall": {r}.0, '
            '"style": {{"Size:": "L"}}, "unixReviewTime": {t}, "reviewTime": "{d:%m %-d, %Y}"}}'
        ),
        None,
    ),
    "yelp": (
        "review_id,user_id,business_id,stars,useful,text,date",
        format_ratings('r{n},{u},{i},{r},0,"Good, 1,000 times.\n\nTea, jam",{d:%F %T}'),
        None,
    ),
    "goodreads": (
        "",
        format_ratings(
            '{{"user_id": {u}, "book_id": {i}, "rating": {r}, "read_at": "", "n_votes": -1, '
            '"date_added": "{d:%a %b %d %T %z %Y}"}}'
        ),
        None,
    ),
    "librarything": (
        "",
        format_ratings("{{'work': '{i}', 'flags': [], 'stars': {r}.0, 'user': u'{u}'}}"),
        None,
    ),
    "nested-json": (
        "",
        format_ratings('{{"user": {{"id": {u}}}, "item": {i}, "rating": {r}, "x": NaN}}'),
        None,
    ),
    "matrix-market": (
        "%%MatrixMarket matrix coordinate real general\n% a comment\n40 130 320",
        format_ratings("{u} {i} {r}"),
        None,
    ),
    "r-table": ('"user" "item" "rating"', format_ratings('"{n}" {u} {i} {r}'), None),
    "r-unquoted": ("user\titem\trating", format_ratings("{n}\t{u}\t{i}\t{r}"), None),
    "r-csv": ('"","user","item","rating"', format_ratings('"{n}",{u},{i},{r}'), None),
    "compound-names": ("user-id,game-title,value", CSV_ROWS, None),
    "stray-quotes": (
        "user,item,rating,review",
        replace_lines(
            CSV_ROWS, dict.fromkeys(range(320), "{},ok") | {9: '{},"Best', 300: '{},15"'}
        ),
        None,
    ),
    "prose-with-numbers": (
        "user,item,rating,review",
        format_ratings('{u},{i},{r},"For ages\n3, 4, 5, 6, or 7"'),
        None,
    ),
    "stray-quotes-adjacent": (
        "",
        replace_lines(format_ratings("{u}\t{i}\t{r}\t"), {250: '{}"Best', 251: '{}15"'}),
        None,
    ),
    "average-with-own-name": (
        "user,item,rating,average_rating",
        format_ratings("{u},{i},{r},{mean:.2f}"),
        None,
    ),
    "joined-average": (
        "user,item,user_rating,rating",
        format_ratings("{u},{i},{r},{mean:.2f}"),
        "rating_column=user_rating",
    ),
    "joined-average-unknown-name": (
        "user,item,note,score",
        format_ratings("{u},{i},{r},{mean:.2f}"),
        "rating_column=note",
    ),
    "book-crossing": (
        "User-ID,ISBN,Book-Rating",
        CSV_ROWS + format_ratings("{u},x{i},0"),
        "missing_rating_value=0",
    ),
    "anime": ("", CSV_ROWS + format_ratings("{u},x{i},-1")[:40], "missing_rating_value=-1"),
    "survey": ("user,item,rating", [*CSV_ROWS, "1,x,9"], "missing_rating_value=9"),
    "one-code": ("user,item,rating", [*CSV_ROWS, "1,x,-999"], "missing_rating_value=-999"),
    "stray-rows": (
        "user,item,rating",
        [*CSV_ROWS, ",7,", "1,x,", "1,x,4,5"],
        "on_invalid_row=skip",
    ),
    "truncated-json": (
        "",
        [*format_ratings('{{"user": {u}, "item": {i}, "rating": {r}}}'), '{"user": 1, "ite'],
        "on_invalid_row=skip",
    ),
}


@pytest.mark.parametrize("case", RATING_CASES)
def test_public_rating_layouts_are_read(case, write_variants):
    header, lines, advice = RATING_CASES[case]
    for path in write_variants(header, lines):
        ratings, _ = read_following_advice(path, None, advice)
        rated = ratings.select("user", "item", "rating").drop_nulls()
        assert sorted(rated.rows()) == EXPECTED_RATINGS


DISTRUSTED = [f"{user},{user + 1}" for user in range(13, USER_COUNT, 13)]
LINK_CASES = {
    "snap": ("# Directed graph\n# FromNodeId\tToNodeId", format_links("{}\t{}"), None),
    "konect": ("% asym unweighted", format_links("{} {} 1 1551398400"), None),
    "lastfm": ("userID\tfriendID", format_links("{}\t{}"), None),
    "matrix-market": (
        f"%%MatrixMarket matrix coordinate pattern general\n40 40 {len(LINKS)}",
        format_links("{} {}"),
        None,
    ),
    "adjacency": ("# networkx\n#", format_friends("{} {}", " "), None),
    "adjacency-commas": ("", format_friends("{},{}", ","), None),
    "adjacency-colon": ("", format_friends("{}: {}", ", "), None),
    "adjacency-tab": ("", format_friends("{}\t{}", ","), None),
    "adjacency-header": ("user friends", format_friends("{} {}", " "), None),
    "yelp-csv": ("user_id,friends", format_friends('{},"{}"', ", ", "None"), None),
    "yelp-json": ("", format_friends('{{"user_id": {}, "friends": "{}"}}', ", ", "None"), None),
    "json-lists": ("", format_friends('{{"user_id": {}, "friends": [{}]}}', ", "), None),
    "python-lists": ("user,following", format_friends('{},"[{}]"', ", "), None),
    "semicolons": ("user,friend", format_friends("{},{}", ";"), None),
    "stray-quotes": (
        "user,friend,note",
        replace_lines(format_links("{},{},"), {3: '{}"old', 220: '{}pal"'}),
        None,
    ),
    "float-ids": ("follower,followee", format_links("{},{}.0"), "id_type=integer"),
    "padded-ids": ("follower,followee", format_links("{:03},{}"), "id_type=integer"),
    "repeated-header": (
        "user,friend",
        [*format_links("{},{}"), "user,friend"],
        "on_invalid_row=skip",
    ),
    **{
        f"distrust-{name}-{distrust_value}": (
            f"user,friend,{name}",
            format_links("{},{}," + default_value)
            + [f"{pair},{distrust_value}" for pair in DISTRUSTED],
            f"weight_column={name}",
        )
        for name, default_value, distrust_value in [
            ("type", "1", "-1"),
            ("type", "colleague", "Blocked"),
            ("note", "", "foe"),
            ("blocked", "0", "1"),
            ("is_blocked", "False", "True"),
            ("blocked_at", "", "2024-01-31"),
            ("is_trusted", "yes", "no"),
        ]
    },
}


@pytest.mark.parametrize("case", LINK_CASES)
def test_public_link_layouts_are_read(case, write_variants, ratings_frame):
    header, lines, advice = LINK_CASES[case]
    for path in write_variants(header, lines):
        _, links = read_following_advice(ratings_frame, path, advice)
        assert sorted(links.filter(pl.col("weight") > 0)[:, :2].rows()) == EXPECTED_LINKS


@pytest.mark.parametrize(
    "header",
    [
        "% sym unweighted",
        "# Undirected graph",
        "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2",
    ],
)
def test_declared_symmetry_gives_both_directions(header, write_variants):
    for path in write_variants(header, ["2 1", "3 1"]):
        links = read_links(path, DataConfig())
        assert sorted(map("".join, links[:, :2].rows())) == ["12", "13", "21", "31"]


def test_ids_with_delimiters_are_not_lists(tmp_path):
    (path := tmp_path / "a.csv").write_text('user,friend\nann,"Lee, Bo"\nbob,Cy Twombly\ncy,ann\n')
    assert read_links(path, DataConfig())["trustee"].to_list() == ["Lee, Bo", "Cy Twombly", "ann"]


def test_a_count_of_friends_is_not_an_id():
    with pytest.raises(SocialrecError, match=r"may be a count.*data\.trustee_column=friends"):
        read_links(table := pl.DataFrame({"user": [1, 2], "friends": [2, 1]}), DataConfig())
    assert read_links(table, DataConfig(trustee_column="friends")).height == 2


def test_each_end_of_the_links_must_reach_raters(ratings_frame):
    links = pl.DataFrame([(u, f"star{v}") for u, v in EXPECTED_LINKS], ["from", "to"], orient="row")
    assert read_following_advice(ratings_frame, links, "id_type=text")[1].height == len(LINKS)


TIME_CASES = {
    "iso": ("date", "{d:%Y-%m-%dT%H:%M:%SZ}", None),
    "month-first": ("date", "{d:%-m/%-d/%Y %I:%M %p}", None),
    "day-first": ("date", "{d:%d/%m/%y %H:%M}", None),
    "year-first": ("date", "{d:%y/%m/%d %H:%M}", None),
    "milliseconds": ("timestamp", "{t}000", None),
    "nanoseconds": ("timestamp", "{t}000000000", None),
    "date-and-time": ("date,time", "{d:%Y-%m-%d,%H:%M}", None),
    "time-and-date": ("time,date", "{d:%I:%M:%S %p,%d.%m.%Y}", None),
    "date-and-unix-time": ("date,time", "{d:%Y-%m-%d},{t}", None),
    "date-and-digit-time": ("date,time", "{d:%Y-%m-%d,%H%M}", None),
    "digits": ("date", "{d:%Y%m%d%H%M%S}", None),
    "digits-day-first": ("date,time", "{d:%d%m%Y,%H:%M}", None),
    "digits-with-format": ("date", "{d:%H%M%d%m%y}", "%H%M%d%m%y"),
    "unusual-with-format": ("date", "{d:%Hh%M on %d %b %Y}", "%Hh%M on %d %b %Y"),
}


@pytest.mark.parametrize("case", TIME_CASES)
def test_time_layouts_are_parsed(case, write_variants):
    names, template, time_format = TIME_CASES[case]
    lines = [
        *format_ratings("{u},{i},{r}," + template),
        "1,undated,3" + "," * len(names.split(",")),
    ]
    expected = {(str(user), str(item)): seconds for user, item, _, seconds in RATINGS}
    for path in write_variants(f"user,item,rating,{names}", lines):
        ratings = read_ratings(path, DataConfig(time_format=time_format))
        times = {(user, item): seconds for user, item, _, seconds in ratings.rows()}
        assert times == pytest.approx(expected | {("1", "undated"): None}, abs=1e-3)


def test_times_in_mixed_units_and_formats_are_parsed(write_variants):
    formats = [format_ratings("{u},{i},{r}," + t) for t in ("{t}", "{t}000", "{d:%F %T}")]
    for count in (2, 3):
        lines = [formats[index % count][index] for index in range(len(RATINGS))]
        for path in write_variants("", lines):
            times = read_ratings(path, DataConfig())["time"]
            assert sorted(times) == sorted(row[3] for row in RATINGS)


@pytest.mark.parametrize(
    ("text", "time_format"),
    [
        ("19/11/25", "%y/%m/%d"),
        ("19-11-25", "%d-%m-%y"),
        ("01022019", "%m%d%Y"),
        ("191125", "%y%m%d"),
    ],
)
def test_ambiguous_dates_are_resolved_by_the_advised_format(text, time_format):
    table = pl.DataFrame({"user": ["a"], "item": "b", "rating": 3, "date": text})
    with pytest.raises(SocialrecError, match=f"data.time_format to .*'{time_format}'"):
        read_ratings(table, DataConfig())
    expected = datetime.strptime(text, time_format).replace(tzinfo=UTC).timestamp()
    assert read_ratings(table, DataConfig(time_format=time_format))["time"][0] == expected


@pytest.mark.parametrize(
    "counts",
    [
        {0: 900, 1: 100},
        {-1: 100, 0: 500, 1: 100, 2: 50},
        {-2: 30, -1: 40, 1: 200, 2: 100},
        {0: 25, 1: 18, 2: 20, 3: 20, 4: 19, 5: 18},
        {0: 500, 1: 200, 2: 80, 3: 20, 4: 5, 7: 1},
        {1: 2, 3: 20, 4: 50, 5: 300},
        {1: 1, 7: 10, 8: 20, 9: 10, 10: 5},
        {0: 10, 25: 10, 50: 10, 75: 10, 100: 10},
        {1 + n / 77: 1 for n in range(300)} | {999: 1},
    ],
)
def test_true_scales_are_not_rejected(counts):
    values = [float(value) for value, count in counts.items() for _ in range(count)]
    table = pl.DataFrame({"user": range(len(values)), "item": 1, "rating": values})
    assert inspect_inputs(table).interactions == len(values)


def test_several_sentinels_and_a_valid_extreme_are_distinguished(ratings_frame):
    sentinel_rows = pl.DataFrame({"user": "1", "item": ["x", "y"], "rating": [99, -1]})
    table = pl.concat([ratings_frame, sentinel_rows])
    with pytest.raises(SocialrecError, match=r"=99,-1 to read.*=99,none if"):
        inspect_inputs(table, settings={"data.missing_rating_value": 99})
    for value, unrated_count in {"99,-1": 2, "99,none": 1, "none": 0}.items():
        summary = inspect_inputs(table, settings={"data.missing_rating_value": value})
        assert summary.interactions - summary.rating["n"] == unrated_count


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("line", ["{}\tAmélie\t4", '{{"user": {}, "item": "Amélie", "rating": 4}}'])
def test_other_encodings_require_data_encoding(tmp_path, encoding, line):
    (path := tmp_path / "data").write_text("\n".join(map(line.format, range(9))), encoding)
    with pytest.raises(SocialrecError, match=r"data\.encoding"):
        read_ratings(path, DataConfig())
    assert set(read_ratings(path, DataConfig(encoding=encoding))["item"]) == {"Amélie"}
    with pytest.raises(SocialrecError, match="not a known text encoding"):
        read_ratings(path, DataConfig(encoding="klingon"))


def format_matrix(values):
    generator = random.Random(0)
    return [",".join(map(str, [user, *generator.choices(values, k=12)])) for user in FRIENDS]


@pytest.mark.parametrize(
    ("header", "lines", "cause"),
    [
        ("", format_matrix([99, 99, -4.72, 8.6, 0.5]), "looks like a matrix"),
        ("", format_matrix(["", 1, 2, 3, 4, 5]), "looks like a matrix"),
        (",".join(["user", *"abcdefghijkl"]), format_matrix(range(6)), "looks like a matrix"),
        (
            "user,Up,Her,Jaws",
            [",".join(row.split(",")[:4]) for row in format_matrix(range(6))],
            "looks like a matrix",
        ),
        ("17:", format_ratings("{u},{r},{d:%F}"), "in blocks"),
    ],
)
def test_unreadable_shapes_are_rejected_under_any_settings(header, lines, cause, write_variants):
    columns = {"user_column": "1", "item_column": "2", "rating_column": "3"}
    for path in list(write_variants(header, lines))[:3]:
        for config in (DataConfig(), DataConfig(**columns, on_invalid_row="skip")):
            with pytest.raises(SocialrecError, match=cause) as error_info:
                read_ratings(path, config)
            assert "set data." not in str(error_info.value)


@pytest.mark.parametrize("read", [read_pairs, read_ratings])
def test_an_adjacency_list_gives_pairs(read, write_variants):
    for path in write_variants("", format_friends("{} {}", " ")):
        assert sorted(read(path, DataConfig()).rows()) == EXPECTED_LINKS


def test_a_single_user_export_needs_a_user_column():
    table = pl.DataFrame({"Const": ["tt1", "tt2"], "Your Rating": [7, 9], "Title": ["Up", "Her"]})
    with pytest.raises(SocialrecError, match="add a column named 'user'"):
        read_ratings(table, DataConfig())
    assert read_ratings(table.with_columns(user=1), DataConfig())["rating"].to_list() == [7, 9]


def test_skipping_does_not_hide_a_wrong_column():
    table = pl.DataFrame({"user": [1, 2, 3], "item": 1, "rating": ["good", "bad", "4"]})
    with pytest.raises(SocialrecError, match=r"invalid rows: 2 of 3\)$"):
        read_ratings(table, DataConfig(on_invalid_row="skip"))


def test_the_summary_counts_what_is_dropped_and_is_logged(tmp_path, caplog):
    ratings, trust = tmp_path / "ratings.csv", tmp_path / "trust.csv"
    ratings.write_text("reviewerID,asin,overall\na,x,1\na,x,5\na,y,0\nb,x,3\nb,y,4\nb,z,?\n")
    trust.write_text("a,b,2\na,b,3\na,a,1\nb,a,-1\nb,c,1\nb,,1\n")
    settings = {"missing_rating_value": "0", "on_invalid_row": "skip"}
    summary = inspect_inputs(ratings, trust, settings={f"data.{k}": v for k, v in settings.items()})
    content = json.loads(json.dumps(summary.to_json()))
    assert [content[key] for key in ("interactions", "users", "items", "links")] == [4, 2, 2, 2]
    assert content["rating"] == {"n": 3, "min": 3, "mean": pytest.approx(4), "max": 5, "levels": 3}
    assert content["columns"]["user"] == "reviewerID"
    assert str(summary).splitlines() == [
        "4 interactions by 2 users of 2 items",
        "  user: column 'reviewerID', such as a",
        "  item: column 'asin', such as x",
        "  rating: column 'overall', such as 5",
        "  with a rating: 3",
        "  scale: 3 to 5, mean 4, 3 distinct values",
        "  total for a pair: 1 to 2, mean 1.25, 2 distinct values",
        "  repeats added to a pair's total: 1",
        "  dropped: 1 invalid",
        "2 links",
        "  truster: column 1, such as a",
        "  trustee: column 2, such as b",
        "  weight: column 3, such as 3",
        "  weights: 1 to 3 (data.weight_column=none gives every link weight 1)",
        "  dropped: 1 invalid, 1 self-link, 1 duplicate, 1 distrust",
        "  reach no rater: 1 (dropped if filter.min_ratings is above 0)",
    ]
    with caplog.at_level("INFO", "socialrec"):
        import_tables(ratings, trust, None, DataConfig(**settings))
    assert str(summary) in caplog.messages


def test_the_summary_does_not_depend_on_row_order(write_variants):
    paths = write_variants("user,item,rating,timestamp", format_ratings("{u},{i},{r}.{n},{t}"))
    first, *others = (inspect_inputs(path) for path in paths)
    assert others == [first] * 3


def test_inspection_takes_only_settings_for_reading(ratings_frame):
    with pytest.raises(SocialrecError, match=r"model\.d has no effect"):
        inspect_inputs(ratings_frame, settings={"model.d": 8})


def test_inspection_does_not_import_torch():
    program = "import sys, socialrec.api.inspection; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
