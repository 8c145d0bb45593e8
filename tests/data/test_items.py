"""The item table, from a file to the attributes of a dataset."""

import numpy as np
import polars as pl
import pytest

from socialrec.api.inspection import inspect_inputs
from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.download import import_tables
from socialrec.data.reading.items import read_items
from socialrec.features.item_table import build_item_attributes
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data

MOVIES = [("1", "Up, Up (2009)", ["Action", "Comedy"]), ("2", "Her (2013)", ["Drama"])]
CLICKS = pl.DataFrame(
    [(u, i) for u in range(9) for i in range(1, 6)], ["user", "item"], orient="row"
)


@pytest.fixture
def read_text(tmp_path):
    def read(text, known_ids=None, schema=None, **settings):
        (path := tmp_path / "items.txt").write_text(text)
        return read_items(path, DataConfig(**settings), known_ids and pl.Series(known_ids), schema)

    return read


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,genres\n1,"Up, Up (2009)",Action|Comedy\n2,Her (2013),Drama\n',
        "2::Her (2013)::Drama\n1::Up, Up (2009)::Action|Comedy\n",
        "name;tags;id\nUp, Up (2009);Action, Comedy;1\nHer (2013);Drama;2\n",
        "item\tname\tkind\n1\tUp, Up (2009)\t['Action', 'Comedy']\n2\tHer (2013)\t['Drama']\n",
        "item_id:token\tmovie_title:token_seq\tclass:token_seq\n"
        "1\tUp, Up (2009)\tAction Comedy\n2\tHer (2013)\tDrama\n",
        '{"asin": 1, "title": "Up, Up (2009)", "categories": [["Action", "Comedy"]]}\n'
        '{"asin": 2, "title": "Her (2013)", "categories": [["Drama"]]}\n',
        "```\nitem;title;tags\n1;Up, Up (2009);Action|Comedy\n2;Her (2013);Drama\nTotal;;\n```\n",
        "Key;Details;\nitem_id;title;tags\n1;Up, Up (2009);Action|Comedy\n2;Her (2013);Drama\n",
        "item|title|tag\n1|Up, Up (2009)|Comedy\n2|Her (2013)|Drama\n1|Up, Up (2009)|Action\n",
    ],
)
def test_public_item_layouts_are_read(read_text, text):
    assert read_text(text).frame.rows() == MOVIES


def test_kinds_of_columns_are_inferred_and_reported():
    index = pl.int_range(40)
    items = pl.select(
        item=index,
        name=pl.format("Item {}", index),
        brand=pl.format("Lee, {}", index % 3),
        category_id=index % 4,
        in_stock=index % 2 == 0,
        labels=pl.concat_list(index % 2, 7),
        price=pl.format("${}.50", index),
        year=pl.when(index > 0).then(pl.format("{}", 1990 + index)).otherwise(pl.lit("unknown")),
        released=pl.format("20{}-01-31", index + 10),
        imdbId=index + 900,
        sku=pl.format("S{}", index),
        image=pl.format("https://example.org/{}.png", index % 2),
        description=pl.format("{}" + " very" * 20, index % 2),
        empty=None,
    )
    summary = inspect_inputs(CLICKS, items=items)
    assert summary.item_table.columns == (
        {"title": "title", "labels": "tags"}
        | dict.fromkeys(["brand", "category_id", "in_stock"], "category")
        | dict.fromkeys(["price", "year", "released"], "number")
        | dict.fromkeys(["imdbId", "sku", "image", "description", "empty"], "ignored")
    )
    assert "40 items in the item table, 35 of them without interactions" in str(summary)
    row = read_items(items.to_pandas(), DataConfig()).frame.row(0)
    assert row == ("0", "Item 0", "Lee, 0", "0", "true", ["0", "7"], 0.5, None, 1_264_896_000)


@pytest.mark.parametrize("price", ["1,200.25", "1.200,25 €", "1\xa0200,25", "$1200.25"])
def test_numbers_may_have_a_currency_and_separators(read_text, price):
    frame = read_text(f"item;price\n1;{price}\n2;3\n3;9,5\n4;#DIV/0!\n").frame
    assert frame["price"].to_list() == [1200.25, 3, 9.5, None]


def test_a_category_that_is_a_column_name_is_not_a_header(read_text):
    assert read_text("a,Book\nb,Game\nc,Book\nd,Game\n").frame.height == 4


def test_of_a_few_repeated_ids_the_last_row_is_used(read_text):
    items = read_text("item,color\n" + "".join(f"{n},red\n" for n in range(20)) + "0,blue\n")
    assert (items.frame.row(0), items.frame.height, items.duplicate_count) == (("0", "blue"), 20, 1)


def test_the_id_column_must_match_the_interactions(read_text):
    assert read_text("id,title\n1,Up\n2,Her\n", ["Her"]).frame["id"].to_list() == ["Her", "Up"]
    text = "row,ref,color\n1,a,red\n2,b,red\n"
    with pytest.raises(SocialrecError, match=r"data\.item_id_column"):
        read_text(text, ["a", "b"])
    assert read_text(text, ["a"], item_id_column="ref").frame["id"].to_list() == ["a", "b"]
    with pytest.raises(SocialrecError, match=r"data\.id_type=integer"):
        read_text("item,color\n1.0,red\n", ["1"])
    assert read_text("item,color\n1.0,red\n", ["1"], id_type="integer").frame["id"][0] == "1"


def test_a_later_table_keeps_the_kinds_of_the_first(read_text):
    schema = read_text("item,size,style,price\n1,S,a|b,3\n").frame.schema
    later = read_text("item,Size,style,price,other\n2,42,c,,x\n", schema=schema).frame
    assert (later.schema, later.rows()) == (schema, [("2", "42", ["c"], None)])
    with pytest.raises(SocialrecError, match="line 2: the price 'free'"):
        read_text("item,price\n2,free\n", schema=schema)


def test_a_table_for_an_update_may_be_empty_or_hold_only_new_items():
    table, known_ids = pl.DataFrame({"item": ["new"], "color": "red"}), pl.Series(["old"])
    for rows in (table, table.clear()):
        assert len(read_items(rows, DataConfig(), known_ids, allow_empty=True).frame) == len(rows)
        with pytest.raises(SocialrecError, match=r"hardly any|is empty"):
            read_items(rows, DataConfig(), known_ids)


def test_a_directory_supplies_its_item_table(tmp_path, caplog):
    CLICKS.write_csv(tmp_path / "events.csv")
    (tmp_path / "movies.csv").write_text("movieId,genres\n1,a|b\n77,b\n")
    params = Params({"data.name": "mine", "data.source": tmp_path})
    assert list(prepare_data(params).training.dataset.item_attributes) == ["genres"]
    (tmp_path / "movies.csv").write_bytes(b"movieId,title\n1,Am\xe9lie\n")
    assert not prepare_data(params).training.dataset.item_attributes
    assert "not reading the item table" in caplog.text
    (tmp_path / "movies.csv").rename(tmp_path / "items.csv")
    with pytest.raises(SocialrecError, match=r"data\.encoding"):
        prepare_data(params)


def test_items_without_interactions_get_the_last_indices():
    items = pl.DataFrame({"item": [0, 2], "title": ["New", "Old"], "color": ["red", "blue"]})
    with_table, without_table = (
        prepare_data(Params({}), import_tables(CLICKS, None, None, DataConfig(), table)).training
        for table in (items, None)
    )
    assert with_table.items["id"].to_pylist() == [*without_table.items["id"].to_pylist(), "0"]
    assert with_table.items["title"].to_pylist() == [None, None, "Old", None, None, None, "New"]
    dataset = with_table.dataset
    assert dataset.listed_item_count == dataset.item_count == 7
    assert dataset.item_attributes["color"].find_items(["red"]).tolist() == [6]


@pytest.mark.parametrize("seed", range(5))
def test_find_items_matches_a_brute_force_reference(seed):
    rng = np.random.default_rng(seed)
    numbers = [None, *(None if n < 0 else float(n) for n in rng.integers(-2, 9, 50))]
    tags = [None, *([f"{n}" for n in rng.integers(0, 9, rng.integers(4))] for _ in range(50))]
    table = pl.DataFrame({"price": numbers, "tags": tags}).to_arrow()
    attributes = build_item_attributes(table)
    for values in ([3], ["3", 5.0], [], ["99"]):
        labels = {str(int(value)) for value in values}
        expected = [item for item, row in enumerate(tags) if labels.intersection(row or [])]
        assert attributes["tags"].find_items(values).tolist() == expected
    for values, accepted in [([3], {3}), (["2..4", 8], {2, 3, 4, 8}), (["..1", "8.."], {0, 1, 8})]:
        expected = [item for item, number in enumerate(numbers) if number in accepted]
        assert attributes["price"].find_items(values).tolist() == expected
    for value in ("cheap", "", None, "nan", "5..2"):
        with pytest.raises(SocialrecError, match="must be a number or a range"):
            attributes["price"].find_items([value])
