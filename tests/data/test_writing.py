import csv

import polars as pl
import pytest

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading import read_ids, read_pairs, read_ratings
from socialrec.data.writing import validate_output_path, write_table

IDS = [
    "# a",
    "007",
    "7",
    "NA",
    "=1+1",
    "a,b",
    "a\tb",
    'say "x"',
    '"',
    "a\r\nb",
    "a\r",
    "张三",
    "a;b",
]


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.parquet"])
@pytest.mark.parametrize("ids", [IDS, [*IDS, " a ", " ", "\t"], ["user", "item"]])
def test_output_reads_back_exactly(tmp_path, name, ids):
    table = pl.DataFrame({"user": ids, "item": ids[::-1], "rating": 1 / 3})
    write_table(table, output_path := tmp_path / name, exact_ids=True)
    assert read_ratings(output_path, DataConfig()).equals(table)
    assert read_pairs(output_path, DataConfig()).equals(table.drop("rating"))
    write_table(table.select("user"), output_path, exact_ids=True)
    assert read_ids(output_path, "user").to_list() == ids


FORMULAS = [
    "=1+1",
    "=A1",
    "@SUM(A1)",
    "+1+1",
    "-2+3",
    "-1-1",
    "-2*3",
    "+SUM(A1:A9)",
    "-cmd|' /C calc'!A0",
    "+cmd|x!A0",
    '=HYPERLINK("a","b")',
    "\t=1",
    "\ta",
    "\r=1",
    "\n-5",
    "  =1",
    "-a\n=1",
    "\uff1d1+1",
]
ORDINARY_IDS = ["@ann", "@ann@a.b", "@李", "-x_1", "--2vR-0D", "-5", "-1e-5", "+4915", "-", "a=b"]


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.TSV", "\t")])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_only_formulas_are_escaped_by_default(tmp_path, caplog, name, separator, dtype):
    ids = pl.Series([*FORMULAS, *ORDINARY_IDS, None], dtype=dtype)
    write_table(
        pl.DataFrame({"user": ids, "item": ids, "score": -1.5}), output_path := tmp_path / name
    )
    with output_path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter=separator))[1:]
    expected = [*(f"'{formula}" for formula in FORMULAS), *ORDINARY_IDS, ""]
    assert rows == [[text, text, "-1.5"] for text in expected]
    assert f"column item with an apostrophe: {len(FORMULAS)}," in caplog.text


def test_parquet_is_never_escaped(tmp_path):
    write_table(table := pl.DataFrame({"user": FORMULAS}), output_path := tmp_path / "out.parquet")
    assert pl.read_parquet(output_path).equals(table)


def test_a_formula_after_another_separator_is_quoted(tmp_path):
    write_table(pl.DataFrame({"user": ["a;=1+1"]}), output_path := tmp_path / "out.csv")
    assert output_path.read_text().splitlines()[1] == '"a;=1+1"'


def test_no_text_becomes_a_formula_in_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "+1", "-1", "@a", "\t=1", " =1"]
    table = pl.DataFrame({"user": [*formulas, "a;=b"], "score": -1.5})
    write_table(table, output_path := tmp_path / "out.csv", spreadsheet=True)
    with output_path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert rows == [*([f"'{text}", "-1.5"] for text in formulas), ["a;=b", "-1.5"]]


def test_terminal_output_is_aligned_and_escaped(capsys):
    write_table(pl.DataFrame({"user": ["张三", "\x1b[2J\n"], "score": [4.5, 10.0]}), None)
    assert capsys.readouterr().out.splitlines() == [
        "user         score",
        "张三        4.5000",
        r"\x1b[2J\n  10.0000",
    ]


def test_invalid_output_paths_are_rejected(tmp_path):
    for name, cause in [
        ("a.xlsx", "must end in"),
        ("", "is a directory"),
    ]:
        with pytest.raises(SocialrecError, match=cause):
            validate_output_path(tmp_path / name)
    with pytest.raises(SocialrecError, match="for a spreadsheet"):
        validate_output_path(tmp_path / "a.parquet", spreadsheet=True)


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    (output_path := tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(pl.exceptions.PolarsError):
        write_table(pl.DataFrame({"nested": [[1]]}), output_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
