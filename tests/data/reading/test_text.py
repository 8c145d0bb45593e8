"""Text files: layouts, ids, comments, and errors that name a line."""

import polars as pl
import pytest

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading import read_ids, read_links, read_pairs, read_ratings

ROWS = [("1", "10", 4.5), ("2", "20", 3.0), ("3", "10", -1.0)]


@pytest.fixture
def write_file(tmp_path):
    def write(content):
        path = tmp_path / "data [1].txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def capture_error_message(read, path, **settings):
    with pytest.raises(SocialrecError) as error_info:
        read(path, DataConfig(**settings))
    message = str(error_info.value)
    assert path.name in message
    assert "\n" not in message
    return message


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating\n1,10,4.5\n2,20,3\n3,10,-1\n",
        "1,10,4.5\n2,20,3\n3,10,-1",
        "1\t10\t4.5\n2\t20\t3\n3\t10\t-1\n",
        "1 10 4.5\n2 20 3\n3 10 -1\n",
        "  1   10  4.5\n  2\t20    3 \n  3   10   -1\n",
        "1\t\t10\t4.5\n2\t\t20\t3\n3\t\t10\t-1\n",
        "1::10::4.5\n2::20::3\n3::10::-1\n",
        "1|10|4,5\n2|20|3,0\n3|10|-1,0\n",
        "1;10;4,5\n2;20;3,0\n3;10;-1,0\n",
        "1, 10, 4.5\n2, 20, 3\n3, 10, -1\n",
        '"1", "10", "4.5"\n"2", "20", "3"\n"3", "10", "-1"\n',
        "1,10,4.5,\n2,20,3,\n3,10,-1,\n,,,\n",
        "1,10,4.5,fine\n2,20,3,\n3,10,-1,not for me\n",
        "\ufeffUser ID,Movie ID,Stars\r\n1,10,4.5\r\n\r\n2,20,3\r\n   \r\n3,10,-1\r\n\r\n",
        "\ufeff1,10,4.5\n2,20,3\n3,10,-1\n",
        "user,item,rating\r1,10,4.5\r2,20,3\r3,10,-1\r",
        "Rating (1-5),title,note,itemId,USER\n4.5,a,x,10,1\n3,b,y,20,2\n-1,a,z,10,3\n",
        "user_id:token\titem_id:token\trating:float\n1\t10\t4.5\n2\t20\t3\n3\t10\t-1\n",
        ",user,item,rating\n0,1,10,4.5\n1,2,20,3\n2,3,10,-1\n",
        'user,item,rating,text\n1,10,4.5,"a,\n""b"""\n2,20,3,5" disk\n3,10,-1,\n',
        "sep=;\nuser;item;rating\n1;10;4,5\n2;20;3\n3;10;-1\n",
        "My export,,\nMade by,Ann,today\n\nuser,item,rating\n1,10,4.5\n2,20,3\n3,10,-1\n",
        "Ratings by user and item\nitem user rating\n10 1 4.5\n20 2 3\n10 3 -1\n",
        "Film ratings\n\n1,10,4.5\n2,20,3\n3,10,-1\n",
        "# made by hand, in May, by Ann\n1,10,4.5\n#later\n2,20,3\n% end\n3,10,-1\n",
        "% bip weighted\n% 3 3\n1 10 4.5\n# 7 7\n2 20 3\n3 10 -1\n",
        "# item user rating\n10 1 4.5\n20 2 3\n10 3 -1\n",
        "#item,user,rating\n10,1,4.5\n20,2,3\n10,3,-1\n",
        "# licence\n" * 300 + "user,item,rating\n1,10,4.5\n2,20,3\n3,10,-1\n",
    ],
)
def test_text_layouts_give_the_same_rows(write_file, text):
    ratings = read_ratings(write_file(text), DataConfig())
    assert ratings.schema == {"user": pl.String, "item": pl.String, "rating": pl.Float64}
    assert ratings.rows() == ROWS


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("separator", [",", "\t", " ", "::"])
@pytest.mark.parametrize("first_id", ["#1", "%x", "NA", "user", "x^"])
def test_ids_are_opaque(write_file, header, separator, first_id):
    ids = [first_id, "007", "7", "7.0", "12345678901234567890", "null", "#tag", "张三", "=1+1"]
    rows = [("user", "item", "rating")] * header + [(name, name, "4") for name in ids]
    path = write_file("\n".join(map(separator.join, rows)))
    assert read_ratings(path, DataConfig()).rows() == [(name, name, 4.0) for name in ids]


@pytest.mark.parametrize(
    "irregular_line", ["2 ,20, 3", ' "2",20,3', "\n# note\n2,20,3", "2,20,3,", "2\t,20,3"]
)
def test_irregular_rows_after_the_sample_are_read(write_file, irregular_line):
    path = write_file("user,item,rating\n" + "1,10,4\n" * 500 + irregular_line + "\n")
    assert read_ratings(path, DataConfig()).rows() == [("1", "10", 4)] * 500 + [("2", "20", 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item,rating\n1,2,3\n\n1,3,good\n", "line 4: the rating 'good' is not"),
        ("Title\n\nuser,item,rating\n1,,2\n", "line 4: the item is missing"),
        ('user,item,rating,text\n1,2,3,"a\nb"\n1,3,-inf,c\n', "line 4: the rating '-inf'"),
        ("1,2,3\n" * 999 + "1,2,inf\n", "line 1000: the rating 'inf'"),
        ("1,2,3\n" * 999 + "1,2,3,5\n", "line 1000: there are 4 fields where 3"),
        ("1,2,3\n" * 999 + '1,"",3\n', "line 1000: the item is missing"),
        ('"1","2","3"\n' * 999 + '"1","2","', "line 1000: the rating '\"'"),
        ("1,2,x\n1,3,4\n2,3,5\n", "line 1: the rating 'x'"),
        ("ann,tea,n/a\nbob,jam,4\ncy,jam,5\n", "line 1: cannot tell .* rating 'n/a'"),
        ('user,item,rating\n1,2,"1,234"\n1,3,20\n', "line 2: .* decimal or thousands"),
        (b"1,2,3\n" * 999 + b"Jos\xe9,2,3\n", "line 1000: this is not UTF-8"),
        ("1,2,3\n".encode("utf-16"), "not UTF-8"),
        ('{"ann": {"tea": 4}, "bob": {"tea": 3}}\n', "is JSON, but"),
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("user,item,rating\n", "is empty"),
        ("user,item\n1,2\nuser,item\n3,4\n", "line 3: it repeats the header"),
        ("user,item,note\n1,2,3\n", "no column is named as the rating; set data.rating_column"),
        ("user,item,stars,score\n1,2,3,4\n", "more than one column could be the rating"),
        ("1,2,3,4,5\n6,7,8,9,1\n", r"data.user_column.*\[1, 2, 3, 4, 5\] \[6, 7"),
        ("1,2,3,4\n6,7,8,9\n", "4 columns have no names"),
        ("1,2,view\n6,7,cart\n", "set data.event_column"),
        ("Film,Kunde,Note\n1,2,3\n", "data.user_column"),
        ("follower,followee,weight\n1,2,1\n", "swapped"),
    ],
)
def test_invalid_ratings_are_rejected(write_file, text, cause):
    assert (
        pl.Series([capture_error_message(read_ratings, write_file(text))]).str.contains(cause).all()
    )


def test_columns_by_position_or_name(write_file):
    path = write_file("9,1,10,7,4.5\n9,2,20,7,3\n9,3,10,7,-1\n")
    config = DataConfig(user_column="2", item_column="3", rating_column="5")
    assert read_ratings(path, config).rows() == ROWS
    assert "has no column '6'" in capture_error_message(read_ratings, path, rating_column="6")
    assert "different" in capture_error_message(
        read_ratings, path, user_column="2", item_column="2"
    )

    path = write_file("Film,Kunde,Note\n10,1,4.5\n20,2,3\n10,3,-1\n")
    config = DataConfig(user_column="kunde", item_column="Film", rating_column="Note")
    assert read_ratings(path, config).rows() == ROWS
    config = DataConfig(user_column="2", item_column="1", header=True)
    assert read_ratings(path, config).rows() == ROWS
    assert read_pairs(write_file("user,item\na,b\n"), config).rows() == [("a", "b")]


def test_an_ambiguous_first_row_is_resolved_by_data_header(write_file):
    path = write_file("who,whom\n1,2\n2,3\n")
    assert "data.header" in capture_error_message(read_links, path)
    assert read_links(path, DataConfig(header=True))["truster"].to_list() == ["1", "2"]
    assert read_links(path, DataConfig(header=False))["truster"].to_list() == ["who", "1", "2"]
    assert "line 2: cannot tell" in capture_error_message(
        read_pairs, write_file("ann,tea\nreader,book\nbob,jam\n")
    )


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("", []),
        ("\n", []),
        ("# nobody yet\n", []),
        ("truster,trustee\n", []),
        ("ann,bob\n", [("ann", "bob", 1)]),
        ("ann,bob\ncy,di\n", [("ann", "bob", 1), ("cy", "di", 1)]),
        ("#ann,bob\ncy,di\n", [("#ann", "bob", 1), ("cy", "di", 1)]),
        ("user1,user2\nuser3,user4\n", [("user1", "user2", 1), ("user3", "user4", 1)]),
        ("user1,user2\n3,4\n", [("3", "4", 1)]),
        ("a|1,a|2\na|2,a|3\n", [("a|1", "a|2", 1), ("a|2", "a|3", 1)]),
        (" 1 1 -1\n 1 2 0.5\n 1 2 0\n", [("1", "1", -1), ("1", "2", 0.5), ("1", "2", 0)]),
        ("1,2,trust\n2,3,distrust\n", [("1", "2", 1), ("2", "3", -1)]),
        ("1 2 {}\n2 3 {}\n", [("1", "2", 1), ("2", "3", 1)]),
        ("user_id,friend_id\n1,2\n", [("1", "2", 1)]),
        ("user_id,follower_id\n1,2\n", [("2", "1", 1)]),
        ("Exported by,Ann\n\nsource,target\n1,2\n", [("1", "2", 1)]),
        ("# Nodes: 2 Edges: 1\n# FromNodeId\tToNodeId\n1\t2\n", [("1", "2", 1)]),
        ("# my links\n1 2\n# more\n2 3\n", [("1", "2", 1), ("2", "3", 1)]),
    ],
)
def test_links_are_read(write_file, text, rows):
    links = read_links(write_file(text), DataConfig())
    assert links.schema == {"truster": pl.String, "trustee": pl.String, "weight": pl.Float64}
    assert links.rows() == rows


def test_distrust_is_never_read_as_trust(write_file):
    assert "data.weight_column" in capture_error_message(
        read_links, write_file("1,2,Freund\n2,3,Feind\n")
    )
    assert "may mark distrust" in capture_error_message(
        read_links, write_file("src,dst,kind\n1,2,block\n1,3,trust\n")
    )
    path = write_file("src,dst,mood\n1,2,-1\n")
    assert "may mark distrust" in capture_error_message(read_links, path)
    assert read_links(path, DataConfig(weight_column="mood")).rows() == [("1", "2", -1)]
    assert read_links(path, DataConfig(weight_column="none")).rows() == [("1", "2", 1)]


@pytest.mark.parametrize(
    "text",
    [
        "1,10\n2,20\n",
        "item,user\n10,1\n20,2\n",
        "1::10::5::978300760\n2::20::3::978300761\n",
        "1 10 4,5\n2 20 3,5\n",
        "user,item,rating\n1,10,\n2,20,?\n",
    ],
)
def test_pairs_are_read(write_file, text):
    assert read_pairs(write_file(text), DataConfig()).rows() == [("1", "10"), ("2", "20")]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("007\n\n7\n#7\n", ["007", "7", "#7"]),
        ("Item ID\n1\n2\n", ["1", "2"]),
        ("Toy Story\nThe Wall\n", ["Toy Story", "The Wall"]),
        ('item\n"Good, Bad"\nUgly, The\n', ["Good, Bad", "Ugly, The"]),
        ("pen\nbook\nink\n", ["pen", "book", "ink"]),
        ("price,item_id\n3,a\n4,b\n", ["a", "b"]),
    ],
)
def test_lists_of_ids_are_read(write_file, text, ids):
    assert read_ids(write_file(text), "item").to_list() == ids


@pytest.mark.parametrize("text", ["1,2\n3,4\n", "1 2\n3 4\n", "user\n1\n2\n"])
def test_an_ambiguous_list_of_ids_is_rejected(write_file, text):
    with pytest.raises(SocialrecError, match="a header with 'item'"):
        read_ids(write_file(text), "item")


def write_timed_ratings(write_file, *times):
    return write_file(
        "user\titem\trating\tdate\n" + "".join(f"1\t2\t3\t{time}\n" for time in times)
    )


DATE_SECONDS = 1_706_659_200  # 31 January 2024


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1706659200", DATE_SECONDS),
        ("1,706,659,200", DATE_SECONDS),
        ("45322", 45322),
        ("2024-01-31", DATE_SECONDS),
        ("2024/1/31", DATE_SECONDS),
        ("31.01.2024", DATE_SECONDS),
        ("31/01/2024", DATE_SECONDS),
        ("1/31/24", DATE_SECONDS),
        ("31 Jan 2024", DATE_SECONDS),
        ("January 31, 2024", DATE_SECONDS),
        ("2024-01-31 00:01", DATE_SECONDS + 60),
        ("2024-01-31T00:00:01.5Z", DATE_SECONDS + 1.5),
        ("2024-01-31T02:00:00+02:00", DATE_SECONDS),
        ("1/31/2024 1:00 PM", DATE_SECONDS + 13 * 3600),
        ("Wed Jan 31 00:00:00 -0100 2024", DATE_SECONDS + 3600),
    ],
)
def test_times_are_parsed(write_file, text, seconds):
    time = read_ratings(write_timed_ratings(write_file, text), DataConfig())["time"]
    assert (time.dtype, time[0]) == (pl.Float64, seconds)


def test_mixed_time_formats_are_parsed_without_a_header(write_file):
    path = write_file("1,2,3,2024-01-31\n1,3,3,2024-01-31 00:00:05\n1,4,3,31 Jan 2024\n")
    assert read_ratings(path, DataConfig())["time"].to_list() == [
        DATE_SECONDS,
        DATE_SECONDS + 5,
        DATE_SECONDS,
    ]


def test_ambiguous_dates_need_a_setting(write_file):
    path = write_timed_ratings(write_file, "01/01/2024", "01/02/2024")
    message = capture_error_message(read_ratings, path)
    assert "line 3" in message
    assert "data.time_format to '%d/%m/%Y' or '%m/%d/%Y'" in message
    assert (
        read_ratings(path, DataConfig(time_format="%d/%m/%Y"))["time"][1] == DATE_SECONDS + 86_400
    )
    assert "time" not in read_ratings(path, DataConfig(time_column="none")).columns
    unambiguous_path = write_timed_ratings(write_file, "01/02/2024", "31/01/2024")
    assert read_ratings(unambiguous_path, DataConfig())["time"].to_list() == [
        DATE_SECONDS + 86_400,
        DATE_SECONDS,
    ]


@pytest.mark.parametrize("invalid_time", ["soon", "7", "01/31/2024"])
def test_invalid_times_are_rejected(write_file, invalid_time):
    path = write_timed_ratings(write_file, "31/01/2024", invalid_time, "30/01/2024")
    assert "line 3: the time" in capture_error_message(read_ratings, path)


@pytest.mark.parametrize(
    ("cell", "expected"), [("a:b", "a:b"), ('"a::b"', "a::b"), ("a\x1fb", "a\x1fb"), (" a ", "a")]
)
def test_a_two_byte_separator_does_not_change_ids(write_file, cell, expected):
    path = write_file("1::10::4\n" * 500 + f"2::{cell}::3\n")
    assert read_ratings(path, DataConfig()).rows() == [("1", "10", 4)] * 500 + [("2", expected, 3)]
