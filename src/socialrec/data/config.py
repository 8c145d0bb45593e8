"""The `data`, `demo`, `filter` and `split` sections of `params.yaml`."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from socialrec.core.config import Config

OTHER_EVENTS = "*"
EVENT_WEIGHT = re.compile(
    r"""\s*["']?([^,;]+?)["']?\s*[:=]\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)(?:\s*[,;]|\s+|$)"""
)
DEFAULT_MIN_RATINGS = 5


def _declare_column(role: str) -> str | None:
    return Field(None, description=f"The [column](data.md#columns) of the {role}")


class DataConfig(Config):
    """A column is a header name or a position counted from 1. An optional one can be "none"."""

    section = "data"

    name: str = Field("demo", description="A [built-in data set](data.md), or a name of your own")
    source: str | None = Field(
        None, description="The directory of your own files. By default the built-in catalog"
    )
    user_column: str | None = _declare_column("user")
    item_column: str | None = _declare_column("item")
    rating_column: str | None = _declare_column("rating, or `none`")
    time_column: str | None = _declare_column("interaction's time, or `none`")
    count_column: str | None = _declare_column("count, such as plays, or `none`")
    event_column: str | None = _declare_column("event type, or `none`")
    event_weights: dict[str, float] | None = Field(
        None,
        description="What each [event type](data.md#interactions) counts, as "
        "`view:1,purchase:5,*:0`. By default 1",
    )
    truster_column: str | None = _declare_column("follower")
    trustee_column: str | None = _declare_column("followed user")
    weight_column: str | None = _declare_column("link's weight, or `none`")
    link_time_column: str | None = _declare_column("link's time, or `none`")
    item_id_column: str | None = _declare_column("id in the item table")
    title_column: str | None = _declare_column("title in the item table, or `none`")
    time_format: str | None = Field(
        None, description="A strftime pattern such as `%d/%m/%Y`, for ambiguous or unusual dates"
    )
    header: bool | None = Field(None, description="Whether an ambiguous first row is a header")
    encoding: str | None = Field(
        None, description="The codec of text files, such as `latin-1`. By default UTF-8"
    )
    missing_rating_value: str | None = Field(
        None, description='The values that mean "not rated", separated by commas, or `none`'
    )
    on_invalid_row: Literal["error", "skip"] = Field(
        "error", description="Whether an unreadable row is an error, or is dropped and counted"
    )
    id_type: Literal["text", "integer"] | None = Field(
        None,
        description="With `integer`, 8, 8.0 and 008 are one id. `text` confirms that they differ",
    )

    @field_validator("event_weights", mode="before")
    @classmethod
    def _parse_event_weights(cls, value: Any) -> Any:
        """Accept a mapping, or text such as `view:1,purchase:5`, also with `=` or in braces."""
        if value is None or isinstance(value, Mapping):
            return value or None
        text = str(value).strip("{} \t\n")
        if not text or EVENT_WEIGHT.sub("", text).strip():
            raise ValueError("Input should look like view:1,purchase:5")
        return dict(EVENT_WEIGHT.findall(text))


class DemoConfig(Config):
    section = "demo"

    seed: int = Field(0, ge=0, description="Seed of the generated data")
    users: int = Field(1_000, ge=10, description="Generated users")
    items: int = Field(1_500, ge=10, description="Generated items")
    ratings: int = Field(30_000, ge=100, description="Generated ratings")
    links: int = Field(8_000, ge=0, description="Generated links")
    feedback: Literal["ratings", "clicks"] = Field(
        "ratings", description="With `clicks`, the generated interactions have no ratings"
    )
    catalog: bool = Field(
        False, description="Add an item table, and let each item's popularity fade after a release"
    )


class FilterConfig(Config):
    section = "filter"

    min_ratings: int | None = Field(
        None,
        ge=0,
        description="Users with fewer items are dropped, with their links. By default 5, but for "
        "`fit` and published splits 0, which also keeps users who have only links",
    )
    undirected: bool = Field(
        False, description="Read each link in both directions. Stated distrust takes precedence"
    )


class SplitConfig(Config):
    section = "split"

    by: Literal["random", "time", "user"] = Field(
        "random", description="What decides a row's part: see the [protocol](protocol.md)"
    )
    seed: int = Field(0, ge=0, description="Seed of the split")
    valid: float = Field(0.1, ge=0, le=0.9, description="Share held out for validation")
    test: float = Field(0.1, ge=0, le=0.9, description="Share held out for testing; none in `fit`")
    end: float = Field(
        1.0,
        gt=0,
        le=1,
        description="With `split.by=time`, the share of the rows at which the test rows end. "
        "Later rows are dropped",
    )
    refit: bool | None = Field(
        None,
        description="Train again with the validation rows before testing. By default for "
        "published splits only",
    )

    @model_validator(mode="after")
    def check_shares(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("split.valid and split.test leave nothing to train on")
        if self.end < 1 and self.by != "time":
            raise ValueError("split.end has no effect unless split.by is time; leave it unset")
        if self.valid + self.test >= self.end:
            raise ValueError("split.end leaves nothing to train on before the held-out rows")
        return self
