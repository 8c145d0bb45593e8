"""The runs of the study, from its `params.yaml`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import Field

from socialrec.core.config import Config
from socialrec.core.errors import SocialrecError, create_unknown_name_error
from socialrec.workflow.params import parse_assignments

EXPERIMENTS = ("ablations", "control", "sweeps")


class SeedCounts(Config):
    """The number of seeds for each part of the study, on one data set."""

    section = "seeds"

    main: int = Field(0, ge=0, description="For the models listed under `main`")
    rest: int = Field(0, ge=0, description="For the other models")
    ablations: int = Field(0, ge=0, description="For each ablation")
    control: int = Field(0, ge=0, description="For shuffled and for removed trust")
    sweeps: int = Field(0, ge=0, description="For each value of a swept setting")


@dataclass(frozen=True)
class StudyPlan:
    directory: Path
    """The base of a relative `source`."""
    params: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path.parent, yaml.load(path.read_text("utf-8"), yaml.BaseLoader))

    def get_settings(self, dataset: str, model: str) -> dict[str, Any]:
        source = str(self.directory / self.params["source"])
        selection = {"data.source": source, "data.name": dataset, "model.name": model}
        return parse_assignments(self.params["settings"]) | selection

    def get_seeds(self, dataset: str, model: str) -> range:
        return self._get_part_seeds(dataset, "main" if model in self.params["main"] else "rest")

    def iterate_variants(self, dataset: str, model: str) -> Iterator[tuple[str, str, range]]:
        """Yield the experiment, the one overridden setting as KEY=VALUE, and the seeds."""
        for experiment, assignments in self.params["variants"][model].items():
            if experiment not in EXPERIMENTS:
                raise create_unknown_name_error("experiment", experiment, EXPERIMENTS)
            # A variant is paired with the preset seed by seed, so it needs no more seeds.
            seeds = self._get_part_seeds(dataset, experiment)[: len(self.get_seeds(dataset, model))]
            for key, values in parse_assignments(assignments).items() if seeds else ():
                for value in str(values).split(","):
                    yield experiment, f"{key}={value.strip()}", seeds

    def _get_part_seeds(self, dataset: str, part: str) -> range:
        if dataset not in self.params["seeds"]:
            raise SocialrecError(f"the study's params.yaml has no seeds.{dataset}")
        try:
            counts = SeedCounts.parse(self.params["seeds"][dataset])
        except SocialrecError as error:
            raise SocialrecError(f"in seeds.{dataset}: {error}") from None
        if not (minimum := str(self.params["least_seeds"])).isdecimal():
            raise SocialrecError(f"least_seeds must be a non-negative integer, not {minimum!r}")
        return range(max(getattr(counts, part), int(minimum)))
