"""The base classes of all settings, and their validation."""

import os
import typing
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from socialrec.core.errors import SocialrecError, create_unknown_name_error

MAX_INTEGER = 2**31 - 1


class Config(BaseModel):
    """One section of `params.yaml`. Each field declares its default, range and description."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        defer_build=True,  # a stage builds the validators of its own sections only
    )
    section: ClassVar[str]

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate values from YAML, the command line or Python. None selects the default."""
        for name in values.keys() - cls.model_fields.keys():
            known_keys = (f"{cls.section}.{field}" for field in cls.model_fields)
            raise create_unknown_name_error("setting", f"{cls.section}.{name}", known_keys)
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise SocialrecError(cls._format_error(error)) from None

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    @classmethod
    def _format_error(cls, error: ValidationError) -> str:
        details = error.errors()[0]
        message = details["msg"].removeprefix("Value error, ")
        if not details["loc"]:
            return message
        key = f"{cls.section}.{details['loc'][0]}"
        requirement = message.partition("should ")[2].partition(", unable to ")[0]
        return f"{key} must {requirement}, not {details['input']!r}" if requirement else message

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_input(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept paths, choices in any letter case, and integers in exponent notation."""
        annotation = cls.model_fields[typing.cast(str, info.field_name)].annotation
        types = annotation, *typing.get_args(annotation)
        if any(typing.get_origin(option) is Literal for option in types):
            return value if value is None else str(value).strip().lower()
        if int in types and isinstance(value, str) and "e" in value.lower():
            try:
                return float(value)
            except ValueError:
                return value
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("*")
    @classmethod
    def _check_integer_size(cls, value: Any) -> Any:
        if isinstance(value, int) and abs(value) > MAX_INTEGER:
            raise ValueError(f"Input should be at most {MAX_INTEGER}")
        return value


class LogUniformRange(NamedTuple):
    """Values for `tune` to try, uniform on a log scale."""

    low: float
    high: float


SearchSpace = dict[str, LogUniformRange | list[Any]]


class DatasetSizes(NamedTuple):
    user_count: int
    item_count: int
    interaction_count: int
    link_count: int


class MemoryEstimate(NamedTuple):
    """The approximate peak memory of training, in bytes."""

    data: float
    embeddings: float = 0
    activations: float = 0


class ModelConfig(Config):
    """The `model` section. A model's subclass adds its fields and may override the rest."""

    section = "model"
    train_defaults: ClassVar[dict[str, Any]] = {}
    """The `train` settings that suit the model. `presets.json` overrides them."""
    search_space: ClassVar[SearchSpace] = {}
    """What `tune` tries, by dotted key."""
    ranking_search_space: ClassVar[SearchSpace] = {}
    """It replaces `search_space` under `train.objective=ranking`, unless it is empty."""
    objectives: ClassVar[tuple[str, ...]] = ("rating",)
    """The values of `train.objective` that it can train for. With `ranking` among them the model
    gets all interactions, and otherwise `Dataset.rated`."""
    ranks_without_validation: ClassVar[bool] = False
    """True if it selects nothing on validation rows for ranking, so that `fit` trains only once."""
    uses_item_attributes: ClassVar[bool] = False
    """Whether its predicted ratings read `Dataset.item_attributes`."""

    def get_default_batch_size(self, sizes: DatasetSizes) -> int:
        return compute_batch_size(sizes.interaction_count)

    def estimate_memory(self, sizes: DatasetSizes, batch_size: float) -> MemoryEstimate:
        return MemoryEstimate(3e8 + 90 * sizes.interaction_count + 60 * sizes.link_count)


def compute_batch_size(example_count: int, max_batch_size: int = 8192) -> int:
    """Return about a hundredth of `example_count`: at least 16, and a multiple of 256 above it."""
    hundredth = example_count // 100
    return min(hundredth // 256 * 256, max_batch_size) or max(hundredth, 16)
