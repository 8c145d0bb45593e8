"""Applying the layout of the training file to a later file."""

import pytest

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig
from socialrec.data.download import import_tables
from socialrec.data.reading import parse_source
from socialrec.data.reading.names import RATINGS

TEXT = "film,kunde,note\nAmélie,José,4\nUp,ann,2\n"


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_a_later_file_inherits_the_columns_but_not_the_encoding(tmp_path, encoding):
    (path := tmp_path / "ratings.csv").write_text(TEXT, encoding)
    columns = {"user_column": "kunde", "item_column": "film", "rating_column": "note"}
    layouts = import_tables(path, None, None, DataConfig(encoding=encoding, **columns)).origin[
        "layout"
    ]

    def read_first_row(**settings):
        config = DataConfig(**settings)
        return parse_source(path, RATINGS, config, layout=layouts["ratings"]).frame.row(0)

    with pytest.raises(SocialrecError, match=r"data\.encoding"):
        read_first_row()
    assert read_first_row(encoding=encoding) == ("José", "Amélie", 4)
    path.write_text(TEXT, "utf-8")
    assert read_first_row() == ("José", "Amélie", 4)
