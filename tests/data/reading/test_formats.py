"""Typed formats, tables in memory, archives and size limits."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.io
import xlsxwriter

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.reading import format_id, limits, read_ids, read_links, read_ratings

CONFIG = DataConfig()
TEXT = b"7,10,4.5\n8,20,3\n"
ROWS = [("7", "10", 4.5), ("8", "20", 3.0)]
COLUMNS = {"Rating": [4.5, 3], "user_id": [7.0, 8.0], "item": [10, 20]}


def create_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def create_tar(content):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        entry = tarfile.TarInfo("../data.txt")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        for title, rows in sheets.items():
            sheet = workbook.add_worksheet(title)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return path


COMPRESSORS = [
    gzip.compress,
    bz2.compress,
    lzma.compress,
    create_tar,
    lambda content: pa.compress(content, "zstd", asbytes=True),
    lambda content: create_zip({"a/x.csv": content, "README": "", "__MACOSX/._x.csv": ""}),
]


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).astype({"item": "category"}).set_index(["user_id", "item"]),
        pd.DataFrame(COLUMNS | {"item": [10, "20"], "extra": [object(), {}]}),
        pd.DataFrame([[7, 10, 4.5], [8, 20, 3]]),
    ],
)
def test_in_memory_tables_are_read(table):
    assert read_ratings(table, CONFIG).rows() == ROWS


@pytest.mark.parametrize("value", [7, 7.0, np.float32(7), np.uint8(7), -0.0, 2.5, 10**20, " a"])
def test_a_single_id_matches_its_column(value):
    assert read_ids(pd.DataFrame({"user": [value]}), "user").to_list() == [format_id(value)]
    assert not format_id(value).endswith(".0")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"user_id": [7.0, np.nan]}, "row 2: the user is missing"),
        ({"user_id": [7.0, 1e19]}, "row 2: .* too large to be an exact id"),
        ({"Rating": [np.inf, 3]}, "row 1: the rating 'inf'"),
        ({"Rating": ["4", "good"]}, "row 2: the rating 'good'"),
        ({"item": [[1], [2]]}, "holds lists"),
    ],
)
def test_invalid_tables_are_rejected(change, cause):
    with pytest.raises(SocialrecError, match=cause):
        read_ratings(pd.DataFrame(COLUMNS | change), CONFIG)


def test_parquet_is_read(tmp_path):
    datetimes = [datetime(1970, 1, 2, tzinfo=UTC), datetime(1970, 1, 3, tzinfo=UTC)]
    pl.DataFrame(COLUMNS | {"date": datetimes}).write_parquet(path := tmp_path / "r.parquet")
    assert read_ratings(path, CONFIG).rows() == [(*ROWS[0], 86_400), (*ROWS[1], 172_800)]


def test_matlab_files_are_read(tmp_path):
    arrays = {"rating": [[7, 10, 4.5], [8, 20, 3]], "trustnetwork": [[7, 8]]}
    scipy.io.savemat(path := tmp_path / "data.mat", arrays)
    assert read_ratings(path, CONFIG).rows() == ROWS
    assert read_links(path, CONFIG).rows() == [("7", "8", 1)]


def test_workbooks_are_read(tmp_path):
    day = datetime(1970, 1, 2)
    header = ["User", "Item", "Rating", "Date"]
    rows = [[], ["Survey"], header, [7, "007", 4.5, day], [], ["NA", 123456789012345, 3, day]]
    path = write_workbook(tmp_path / "a.xlsx", Trust=[[7, 8]], Ratings=rows, Blank=[])
    expected = [("7", "007", 4.5, 86_400), ("NA", "123456789012345", 3, 86_400)]
    assert read_ratings(path, CONFIG).rows() == expected
    assert read_links(path, CONFIG).rows() == [("7", "8", 1)]
    write_workbook(path, Cover=[["Survey"]], Notes=[["a", "b", "c"]], Sheet=rows)
    assert read_ratings(path, CONFIG).rows() == expected
    with pytest.raises(SocialrecError, match="line 7: the rating 'good'"):
        read_ratings(write_workbook(path, Sheet=[*rows, [1, 2, "good", day]]), CONFIG)
    with pytest.raises(SocialrecError, match=r"line 1: .* too large to be an exact id"):
        read_ratings(write_workbook(path, Sheet=[[1e19, 2, 3]]), CONFIG)
    assert (
        read_ratings(write_workbook(path, Sheet=[["9" * 20, 2, 3]]), CONFIG)["user"][0] == "9" * 20
    )


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_archives_are_extracted_and_validated(tmp_path, monkeypatch, compress):
    path = tmp_path / "data"
    path.write_bytes(compress(TEXT))
    assert read_ratings(path, CONFIG).rows() == ROWS

    path.write_bytes(compress(TEXT)[:-12])
    with pytest.raises(SocialrecError, match="cannot be read"):
        read_ratings(path, CONFIG)

    monkeypatch.setattr(limits, "RATIO_EXEMPT_BYTES", 20_000)
    path.write_bytes(compress(TEXT * 50_000))
    with pytest.raises(SocialrecError, match="expands past the limit"):
        read_ratings(path, CONFIG)


def test_an_archive_member_is_selected_by_name(tmp_path):
    path = tmp_path / "data.zip"
    path.write_bytes(
        create_zip({"ratings.csv": TEXT, "trust.csv": "7,8\n", "movies.csv": "1,Up\n"})
    )
    assert read_ratings(path, CONFIG).rows() == ROWS
    assert read_links(path, CONFIG).rows() == [("7", "8", 1)]
    path.write_bytes(create_zip({"a.csv": TEXT, "b.csv": TEXT}))
    with pytest.raises(SocialrecError, match=r"several tables \(a.csv, b.csv\)"):
        read_ratings(path, CONFIG)


@pytest.mark.parametrize(
    "content", [b"PAR1\x15\x04 cut", b"MATLAB 5.0 MAT-file", create_zip({"xl/workbook.xml": "<"})]
)
def test_corrupt_files_are_rejected(tmp_path, content):
    (path := tmp_path / "data").write_bytes(content)
    with pytest.raises(SocialrecError, match="is damaged"):
        read_ratings(path, CONFIG)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS"])
def test_size_limits_are_enforced(tmp_path, monkeypatch, limit):
    (path := tmp_path / "data").write_bytes(TEXT)
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(SocialrecError, match="the limit of 1 "):
        read_ratings(path, CONFIG)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("line", [b"7,10,4\n", b'{"user": 7, "item": 10, "rating": 4}\n'])
def test_size_limits_apply_before_parsing(tmp_path, monkeypatch, compress, line):
    (path := tmp_path / "data").write_bytes(compress(line * 1000))
    for parser in ("read_csv", "read_ndjson"):
        monkeypatch.setattr(pl, parser, lambda *_, **__: pytest.fail("parsed"))
    monkeypatch.setenv("SOCIALREC_MEMORY_GB", "0.00001")
    with pytest.raises(SocialrecError, match=r"reading .*data needs about"):
        read_ratings(path, CONFIG)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    with pytest.raises(SocialrecError, match="the limit of 1,000 rows"):
        read_ratings(path, CONFIG)


def test_an_invalid_source_is_rejected(tmp_path):
    for source, cause in [(tmp_path, "not a file"), (tmp_path / "x", "not exist"), (3, "not int")]:
        with pytest.raises(SocialrecError, match=cause):
            read_ratings(source, CONFIG)
