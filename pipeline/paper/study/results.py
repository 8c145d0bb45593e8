"""The study's results, as read from `metrics/paper`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple, Self

import numpy as np

from socialrec.core.errors import SocialrecError
from socialrec.core.files import read_json
from socialrec.metrics.significance import Estimate, Metric, estimate_metric
from socialrec.models.registry import MODELS


@dataclass(frozen=True)
class RunGroup:
    """The runs of one model, or one variant of it, on one data set. Run n has seed n."""

    runs: list[dict[str, Any]]

    @property
    def device(self) -> str:
        return ", ".join(dict.fromkeys(run["device"] for run in self.runs))

    @property
    def median_seconds(self) -> float:
        """Not the mean, because the first run of a process also loads or compiles its kernels."""
        return float(np.median([run["seconds"] for run in self.runs]))

    @property
    def rmse_ratio(self) -> float:
        """The mean ratio of the RMSE to that of `bias`, on warm rows."""
        return mean(run["warm"]["rmse"] / (run["bias"]["warm"]["rmse"] or 1) for run in self.runs)

    def get_errors(self, metric: Metric, slice_name: str = "warm") -> list[float]:
        return [run[slice_name][metric] for run in self.runs]

    def get_error_sums(self, slice_name: str) -> np.ndarray:
        """Stack the sums of the runs that have rows in that slice."""
        return np.array([run["sums"][slice_name] for run in self.runs if slice_name in run["sums"]])

    def limit_seeds(self, seed_count: int) -> RunGroup:
        return RunGroup(self.runs[:seed_count])

    def estimate_difference(
        self, other: RunGroup, metric: Metric, slice_name: str = "warm"
    ) -> Estimate | None:
        """Subtract the error of `other`, on the shared seeds. Return None for an empty slice."""
        seed_count = min(len(self.runs), len(other.runs))
        sums, other_sums = (
            group.limit_seeds(seed_count).get_error_sums(slice_name) for group in (self, other)
        )
        if not len(sums):
            return None
        if not np.array_equal(sums[:, 0], other_sums[:, 0]):
            raise SocialrecError("two results were tested on different rows; run `make paper`")
        return estimate_metric(sums, metric).subtract(estimate_metric(other_sums, metric))


class Variant(NamedTuple):
    experiment: str
    model: str
    key: str
    value: str

    @property
    def name(self) -> str:
        return f"{self.model} {self.key}={self.value}"


@dataclass(frozen=True)
class DatasetResults:
    """Any model or variant may be missing, because the study can run in parts."""

    dataset: str
    groups: dict[str, RunGroup]
    """By the name of the model or variant. A variant that diverged has none."""
    variants: list[Variant]

    @classmethod
    def read(cls, directory: Path) -> Self:
        runs_by_name, variants = {}, []
        for model in MODELS:
            if (path := directory / f"{model}.json").exists():
                runs_by_name[model] = read_json(path)["runs"]
            path = directory / "variants" / f"{model}.json"
            if runs_by_name.get(model) and path.exists():
                for experiment, overrides in read_json(path).items():
                    for override, result in overrides.items():
                        variants.append(Variant(experiment, model, *override.split("=", 1)))
                        runs_by_name[variants[-1].name] = result["runs"]
        if any(not run["warm"]["n"] for runs in runs_by_name.values() for run in runs):
            raise SocialrecError(f"the study compares warm test rows, and {directory} has none")
        _validate_same_data(directory, runs_by_name, variants)
        groups = {name: RunGroup(runs) for name, runs in runs_by_name.items() if runs}
        return cls(directory.name, groups, variants)

    @property
    def ranked_models(self) -> list[str]:
        """In order of `rmse_ratio`, which is comparable between different numbers of seeds."""
        models = (model for model in MODELS if model in self.groups)
        return sorted(models, key=lambda model: self.groups[model].rmse_ratio)

    @property
    def data_summary(self) -> dict[str, Any]:
        """The `data` of `test.json`."""
        return self.groups[self.ranked_models[0]].runs[0]["data"]

    @property
    def title(self) -> str:
        name = self.dataset
        title = "FilmTrust" if name == "filmtrust" else name[:1].upper() + name[1:]
        return f"{title} (synthetic)" if self.data_summary["synthetic"] else title


def _validate_same_data(
    directory: Path, runs_by_name: dict[str, list[dict[str, Any]]], variants: list[Variant]
) -> None:
    """Raise if results come from different input data, or from different splits of it.

    Runs with one seed must agree in their counts and in the errors of `bias`, which follow from the
    split alone. A variant that changes the filter or the split is exempt from that.
    """
    exempt = {variant.name for variant in variants if variant.key.startswith(("filter.", "split."))}
    first_seen: dict[str, tuple[str, Any]] = {}
    for name, runs in runs_by_name.items():
        for run in runs:
            shared = {"input data": run["data_sha256"]} if "data_sha256" in run else {}
            if name not in exempt:
                shared[f"split for seed {run['seed']}"] = run["data"], run["bias"]
            for subject, value in shared.items():
                first_name, expected = first_seen.setdefault(subject, (name, value))
                if value != expected:
                    raise SocialrecError(
                        f"the results of {first_name} and {name} in {directory} are from different "
                        f"data: their {subject} differs; run `make paper`"
                    )


def read_study(directory: Path, datasets: Iterable[str]) -> list[DatasetResults]:
    study = [DatasetResults.read(directory / dataset) for dataset in datasets]
    if not any(results.groups for results in study):
        raise SocialrecError(f"there are no results in {directory}; run `make paper`")
    return [results for results in study if results.groups]
