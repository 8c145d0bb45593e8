"""The sections of `params.yaml`, from the file, from `--set` or from Python."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from socialrec.core.config import Config
from socialrec.core.errors import SocialrecError, create_unknown_name_error
from socialrec.core.sections import EvaluateConfig, GraphsConfig, RecommendConfig
from socialrec.data.config import DataConfig, DemoConfig, FilterConfig, SplitConfig

if TYPE_CHECKING:
    from socialrec.models.spec import ModelSpec

CONFIG_CLASSES = (
    DataConfig,
    DemoConfig,
    FilterConfig,
    SplitConfig,
    GraphsConfig,
    RecommendConfig,
    EvaluateConfig,
)
"""The classes of the sections that do not depend on the model."""
SECTIONS = (*(config_class.section for config_class in CONFIG_CLASSES), "model", "train")


class Params:
    """Values by dotted key, such as `model.d`. A section is validated on access."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        self._sections: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
        for key, value in values.items():
            section, _, name = key.partition(".")
            if not name:
                raise SocialrecError(f"{key!r} is not a setting: keys look like model.d")
            if section not in SECTIONS:
                raise create_unknown_name_error("section", section, SECTIONS)
            self._sections[section][name] = value

    @classmethod
    def read(cls, path: Path) -> Self:
        import yaml

        # BaseLoader does not convert scalars, so a column named `no` or `007` stays a string.
        sections = yaml.load(path.read_text(encoding="utf-8"), yaml.BaseLoader)
        return cls({key: _parse_null(value) for key, value in flatten_sections(sections).items()})

    def __or__(self, values: Mapping[str, Any]) -> Self:
        return type(self)(self.values | dict(values))

    def get_config[T: Config](self, config_class: type[T]) -> T:
        return config_class.parse(self._sections[config_class.section])

    def get_model_spec(self) -> "ModelSpec":
        from socialrec.models.spec import ModelSpec  # the data stages need no numba

        return ModelSpec.resolve(self._sections["model"], self._sections["train"])

    def resolve_sections(self, *config_classes: type[Config]) -> dict[str, dict[str, Any]]:
        """Return the sections of `config_classes`, with every default filled in."""
        return {cls.section: self.get_config(cls).model_dump() for cls in config_classes}

    def validate(self) -> None:
        """Raise on any invalid setting, so that no stage runs before the error."""
        self.resolve_sections(*CONFIG_CLASSES)
        self.get_model_spec().select_device_type()

    def validate_data_source(self) -> None:
        """Raise on `data` and `demo` settings that the download stage would ignore."""
        data = self.get_config(DataConfig)
        ignored = []
        if not data.source or Path(data.source).suffix.lower() in (".yaml", ".yml"):
            changed = data.model_dump(exclude_defaults=True, exclude={"name", "source"})
            ignored += [f"data.{key}" for key in changed]
        if data.name != "demo":
            changed = self.get_config(DemoConfig).model_dump(exclude_defaults=True)
            ignored += [f"demo.{key}" for key in changed]
        if ignored:
            raise SocialrecError(
                f"{ignored[0]} has no effect on data.name={data.name}; leave it unset"
            )


def flatten_sections(sections: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the values of `sections` by dotted key."""
    return {
        f"{section}.{name}": value
        for section, values in sections.items()
        for name, value in values.items()
    }


def parse_assignments(assignments: Iterable[str]) -> dict[str, str | None]:
    """Parse `KEY=VALUE` strings. The values stay strings until their section is validated."""
    values: dict[str, str | None] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise SocialrecError(f"{assignment!r} must look like KEY=VALUE, as model.d=64 does")
        values[key] = _parse_null(value)
    return values


def _parse_null[T](value: T) -> T | None:
    return None if value in ("", "null", "~") else value
