"""The bodies of requests and responses, and their limits. OpenAPI is generated from them."""

from typing import Annotated, Literal, NotRequired, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, model_validator, with_config

from socialrec.recommend.reasons import ReasonKind

MAX_BODY_BYTES = 2 * 2**20
MAX_LIST_LENGTH = 1000
MAX_BATCH_SIZE = 1000
MAX_RESPONSE_ROWS = 100_000
MAX_EXPLAINED_ROWS = 1000
MAX_PROFILE_ROWS = 10_000
"""Of one user's `history` or `trust`."""
MAX_TEXT_LENGTH = 1000

STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

type Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH)]
type Id = Text | int
type Time = Text | float
type Rows[T] = Annotated[list[T], Field(fail_fast=True)]
type Batch[T] = Annotated[list[T], Field(max_length=MAX_BATCH_SIZE, fail_fast=True)]
type ProfileRows[T] = (
    Annotated[list[T], Field(max_length=MAX_PROFILE_ROWS, fail_fast=True)]
    | Annotated[dict[Text, float], Field(max_length=MAX_PROFILE_ROWS)]
)
type Value = Text | bool | int | float
type Conditions = dict[Text, Value | Rows[Value]]


@with_config(STRICT)
class HistoryRow(TypedDict):
    item: Id
    rating: NotRequired[float | None]
    count: NotRequired[float | None]
    time: NotRequired[Time | None]


@with_config(STRICT)
class InteractionRow(HistoryRow):
    user: Id
    event: NotRequired[Text]


@with_config(STRICT)
class LinkRow(TypedDict):
    truster: Id
    trustee: Id
    weight: NotRequired[float]
    time: NotRequired[Time | None]


@with_config(STRICT | ConfigDict(extra="allow"))
class ItemRow(TypedDict, extra_items=Value | Rows[Text] | None):  # type: ignore[call-arg]
    """Its other fields are columns of the item table."""

    item: Id


class Body(BaseModel):
    model_config = STRICT | ConfigDict(use_attribute_docstrings=True)


class ListRequest(Body):
    n: int = Field(10, ge=1, le=MAX_LIST_LENGTH)
    """The length of each list."""

    def get_row_count(self) -> int:
        batch = vars(self).get("users") or vars(self).get("items") or [None]
        return self.n * len(batch)

    @model_validator(mode="after")
    def check_row_count(self) -> Self:
        is_explained = vars(self).get("explain")
        limit = MAX_EXPLAINED_ROWS if is_explained else MAX_RESPONSE_ROWS
        if self.get_row_count() > limit:
            condition = " with explain" if is_explained else ""
            raise ValueError(f"n times the batch size must be at most {limit:,}{condition}")
        return self


class ItemListRequest(ListRequest):
    candidates: Rows[Id] | None = None
    """The items to choose from. By default all."""
    where: Conditions | None = None
    """For some item attributes, the value or any of the values that an item must have."""


class RecommendOptions(ItemListRequest):
    explain: bool = False
    exhaustive: bool = False
    timestamp: Time | None = None
    """ISO 8601 text, or a number in the data's unit. By default the end of the data."""


class UserRequest(ListRequest):
    user: Id | None = None
    """Null for an anonymous visitor."""
    history: ProfileRows[Id | HistoryRow] | None = None
    """Interactions that the model has not seen: items, records, or ratings by item."""
    trust: ProfileRows[Id] | None = None
    """Links that the model has not seen: followees, or weights by followee."""


class UserBatchRequest(ListRequest):
    users: Batch[Id]
    history: dict[Text, ProfileRows[Id | HistoryRow]] | None = None
    """By user."""
    trust: dict[Text, ProfileRows[Id]] | None = None
    """By user."""


class RecommendRequest(RecommendOptions, UserRequest):
    exclude: Rows[Id] | None = None


class RecommendBatchRequest(RecommendOptions, UserBatchRequest):
    exclude: Rows[Id] | dict[Text, Rows[Id]] | None = None
    """Items for all users, or by user."""


class SimilarItemsRequest(ItemListRequest):
    item: Id


class SimilarItemsBatchRequest(ItemListRequest):
    items: Batch[Id]


class PredictRequest(Body):
    user: Id
    item: Id


class PredictBatchRequest(Body):
    pairs: Batch[PredictRequest]


class UpdateRequest(Body):
    interactions: Rows[InteractionRow] = []
    trust: Rows[LinkRow] = []
    items: Rows[ItemRow] = []
    delete_users: Rows[Id] = []


class Reason(TypedDict):
    kind: ReasonKind
    item: str | None
    followee: str | None
    effect: float | None


class ListedItem(TypedDict):
    item: str
    score: float
    title: NotRequired[str | None]
    reasons: NotRequired[list[Reason]]


class ListedFollowee(TypedDict):
    followee: str
    score: float


class ItemList(TypedDict):
    user: str | None
    items: list[ListedItem]
    trending: bool


class SimilarItemList(TypedDict):
    item: str
    items: list[ListedItem]
    unseen_item: bool


class FolloweeList(TypedDict):
    user: str | None
    followees: list[ListedFollowee]
    most_followed: bool


class Prediction(TypedDict):
    prediction: float
    median: NotRequired[float]
    low: NotRequired[float]
    high: NotRequired[float]
    unseen_user: bool
    unseen_item: bool


class BatchResponse[T](TypedDict):
    results: list[T]


class Health(TypedDict):
    status: Literal["ok", "degraded"]
    model: str
    version: str
    error: str | None


class ErrorDetail(TypedDict):
    loc: list[str | int]
    msg: str


class Error(TypedDict):
    detail: list[ErrorDetail]
