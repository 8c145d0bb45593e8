"""The generated page on the settings."""

from typing import Literal

import pytest
import yaml
from pydantic import Field

from pipeline.settings_page import PAGE_PATH, format_table, render_page
from socialrec.core.config import ModelConfig
from tests.clones import ROOT


def test_the_page_is_up_to_date():
    assert PAGE_PATH.read_text("utf-8") == render_page(), "run `make docs`"


def test_the_page_names_every_key_of_params_yaml():
    page, params = render_page(), yaml.safe_load((ROOT / "params.yaml").read_text())
    keys = (f"{section}.{name}" for section in params for name in params[section])
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_a_row_has_the_value_the_range_and_the_description():
    class ExampleConfig(ModelConfig):
        rate: float = Field(0.1, gt=0, le=1, description="A")
        size: int | None = Field(None, ge=1000, description="B")
        mode: Literal["x", "y"] | None = Field("y", description="C")
        flag: bool = Field(False, description="D")

    assert format_table("Preset", ExampleConfig(rate=1e-5)).splitlines()[2:] == [
        "| `model.rate` | 0.00001 | > 0, ≤ 1 | A |",
        "| `model.size` |  | ≥ 1,000 | B |",
        "| `model.mode` | `y` | `x`, `y` | C |",
        "| `model.flag` | `false` | `true`, `false` | D |",
    ]


def test_a_field_without_a_description_is_an_error():
    class ExampleConfig(ModelConfig):
        rate: float = 0.1

    with pytest.raises(ValueError, match=r"model\.rate of ExampleConfig has no description"):
        format_table("Preset", ExampleConfig())
