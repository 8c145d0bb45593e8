"""The download stage on generated data and on a user's own files."""

import polars as pl
import pytest

from socialrec.core.errors import SocialrecError
from socialrec.core.files import read_json
from socialrec.data.catalog import read_catalog
from socialrec.data.config import DataConfig, DemoConfig, FilterConfig, SplitConfig
from socialrec.data.demo import generate_demo_data
from socialrec.data.download import import_tables, load_tables
from socialrec.data.filter import filter_tables

RATINGS = "ann,tea,0\nbob,tea,5\nbob,jam,3\n"
TRUST = "ann,bob\ncy,ann\n"


@pytest.fixture
def load_directory(tmp_path):
    def load(files, name="mine", **settings):
        source = tmp_path / "source"
        source.mkdir(exist_ok=True)
        for file, text in files.items():
            (source / file).write_text(text)
        tables = load_tables(DataConfig(name=name, source=str(source), **settings), DemoConfig())
        return tables.ratings, tables.links

    return load


def test_the_demo_is_labeled_synthetic_and_is_reproducible(tmp_path):
    for name in "ab":
        load_tables(DataConfig(), DemoConfig()).write(tmp_path / name)
    assert read_json(tmp_path / "a/summary.json") == {
        "name": "demo",
        "synthetic": True,
        "read": {"ratings": 30_000, "links": 8_000},
        "dropped": {"unrated": 0},
    }
    for file in (tmp_path / "a").iterdir():
        assert file.read_bytes() == (tmp_path / "b" / file.name).read_bytes()


def test_the_catalog_lists_the_built_in_names():
    names = {"filmtrust", "ciao", "ciao-timed", "epinions", "douban", "douban-full"}
    names |= {"epinions-timed", "gbsr-douban-book", "gbsr-yelp", "gbsr-epinions"}
    assert set(read_catalog()) == names
    with pytest.raises(SocialrecError, match="did you mean 'epinions'"):
        load_tables(DataConfig(name="epinion"), DemoConfig())


@pytest.mark.parametrize(
    "names", [("Ratings.CSV", "my_follows.txt"), ("social.inter", "social.net")]
)
def test_a_directory_of_ratings_and_links_is_read(load_directory, names):
    unrelated_files = {"README.md": "", "ratings.csv.dvc": "", "movies.csv": ""}
    ratings, links = load_directory(
        dict(zip(names, (RATINGS, TRUST), strict=True)) | unrelated_files
    )
    assert ratings.rows() == [("ann", "tea", 0), ("bob", "tea", 5), ("bob", "jam", 3)]
    assert links.rows() == [("ann", "bob", 1), ("cy", "ann", 1)]


def test_a_supplied_split_is_read(load_directory):
    files = {"ratings_train.csv": RATINGS, "val.csv": "ann,jam,1", "TEST.csv": "cy,jam,2"}
    ratings, links = load_directory(files)
    assert ratings["part"].to_list() == ["train", "train", "train", "valid", "test"]
    assert links.is_empty()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"data.csv": RATINGS}, "no file named like ratings.csv, .* data.csv"),
        ({"ratings.csv": RATINGS, "ratings.tsv": RATINGS}, "more than one ratings file"),
        ({"ratings.csv": RATINGS, "train.csv": RATINGS}, "both ratings .* and a split"),
        ({"ratings.csv": RATINGS, "trust.csv": "1,2\n"}, "trust.csv: only 0 of its 2 ids"),
        ({"ratings.csv": RATINGS, "trust.csv": RATINGS}, "the same rows"),
        ({"ratings.csv": TRUST, "trust.csv": RATINGS}, "swapped"),
        ({"ratings.csv": "ann,bob,1\nbob,ann,1\n", "trust.csv": RATINGS}, "swapped"),
        ({"ratings.csv": "ann,bob,0.3\nbob,ann,8\n", "trust.csv": RATINGS}, "swapped"),
        ({"ratings.csv": "1 2 1\n2 1 -1\n", "trust.csv": "1 1 5\n2 1 3\n2 2 4\n"}, "swapped"),
        ({"ratings.csv": RATINGS, "trust.csv": "user,item,rating\n" + RATINGS}, "swapped"),
    ],
)
def test_invalid_directories_are_rejected(load_directory, files, cause):
    with pytest.raises(SocialrecError, match=cause):
        load_directory(files)


def test_a_table_of_item_links_is_not_trust(load_directory, caplog):
    files = {"ratings.csv": RATINGS, "links.csv": "movieId,imdbId,tmdbId\n1,0114709,862\n"}
    assert load_directory(files)[1].is_empty()
    assert "links.csv has the columns movieId" in caplog.text
    assert load_directory(files | {"trust.csv": TRUST})[1].height == 2


def test_json_is_a_table_unless_it_accompanies_one(load_directory):
    assert (
        load_directory({"reviews.json": '{"user": "ann", "item": "tea", "stars": 4}'})[0].height
        == 1
    )
    assert load_directory({"ratings.csv": RATINGS})[0].height == 3


def test_held_out_ids_must_be_formatted_like_the_training_ids(load_directory):
    files = {"train.csv": "1,7,3\n2,8,4\n", "test.csv": "1.0,8,3\n"}
    with pytest.raises(SocialrecError, match=r"'1\.0' and '1'; set data\.id_type=integer"):
        load_directory(files)
    assert load_directory(files, id_type="integer")[0]["user"].to_list() == ["1", "2", "1"]


def test_links_have_times_only_in_the_unit_of_the_ratings(load_directory):
    ratings = "user,item,rating,timestamp\nann,tea,3,1706659200000\nbob,tea,4,1706659201000\n"
    files = {"ratings.csv": ratings, "trust.csv": "from,to,date\nann,bob,2024-01-31\nbob,ann,\n"}
    ratings, links = load_directory(files)
    assert links["time"].dtype == ratings["time"].dtype
    assert links["time"].to_list() == [ratings["time"][0], None]
    assert "time" not in load_directory(files, link_time_column="none")[1]
    files["trust.csv"] = "from,to,time\nann,bob,3\n"
    assert "time" not in load_directory(files)[1]
    with pytest.raises(SocialrecError, match="different units"):
        load_directory(files, link_time_column="time")


def test_a_source_directory_rejects_a_built_in_name(load_directory):
    with pytest.raises(SocialrecError, match=r"data\.name=mine"):
        load_directory({"ratings.csv": RATINGS}, name="demo")


def test_weighted_links_among_non_raters_are_accepted(load_directory):
    trust = "".join(f"{user} {user + 1} {user % 5}\n" for user in range(1, 100))
    assert load_directory({"ratings.txt": "1 1 5\n2 2 3\n", "trust.txt": trust})[1].height == 99


def test_import_tables_accepts_frames():
    ratings, links = generate_demo_data(DemoConfig())
    tables = import_tables(ratings[:100], links, ratings[100:110], DataConfig())
    assert tables.ratings.drop("part").equals(ratings[:110])
    assert tables.ratings["part"].to_list() == ["train"] * 100 + ["valid"] * 10
    assert tables.summary["synthetic"] is False

    tables = import_tables(ratings, None, None, DataConfig())
    assert tables.ratings.equals(ratings)
    assert tables.links.equals(links.clear())


def test_a_test_file_without_times_keeps_the_training_times(tmp_path):
    rows = [f"ann,i{index},{index % 5 + 1},{2_000_000_000 - index}" for index in range(10)]
    (tmp_path / "train.csv").write_text("\n".join([*rows, "ann,i9,3,1500000000"]))
    (tmp_path / "test.csv").write_text("ann,tea,4")
    tables = load_tables(DataConfig(name="mine", source=str(tmp_path)), DemoConfig())
    assert tables.ratings["time"].is_null().to_list() == [False] * 11 + [True]

    ratings = filter_tables(tables, FilterConfig(), SplitConfig(by="time")).ratings
    assert ratings.filter(item="i9")["rating"].to_list() == [5]  # the latest row, not the last
    held_out = ratings.filter(pl.col("part") != "train").select("item", "part")
    assert held_out.rows() == [("i0", "valid"), ("tea", "test")]
