"""The study's training runs. Each result is cached, so an interrupted stage repeats at most one."""

import logging
import tempfile
import time
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from socialrec.core.errors import DivergenceError
from socialrec.core.sections import GraphsConfig
from socialrec.data.config import DataConfig, DemoConfig, FilterConfig, SplitConfig
from socialrec.data.download import load_tables
from socialrec.data.tables import InputTables
from socialrec.metrics.sums import compute_slice_error_sums
from socialrec.models.spec import ModelSpec
from socialrec.workflow.cache import get_cached_result
from socialrec.workflow.evaluation import Evaluator
from socialrec.workflow.params import Params, parse_assignments
from socialrec.workflow.preparation import prepare_data
from socialrec.workflow.provenance import hash_tables
from socialrec.workflow.training import train_model

from .plan import StudyPlan

log = logging.getLogger(__name__)

SEED_KEYS = ("split.seed", "graphs.seed", "train.seed")
DATA_CONFIG_CLASSES = DataConfig, DemoConfig, FilterConfig, SplitConfig, GraphsConfig


class StudyRunner:
    """Runs parts of `plan`. `fingerprint` covers the code and the data, and keys the cache."""

    def __init__(self, plan: StudyPlan, cache_directory: Path, fingerprint: str) -> None:
        self.plan, self.cache_directory, self.fingerprint = plan, cache_directory, fingerprint
        self._load_inputs = cache(_load_and_hash_tables)

    def run_model(self, dataset: str, model: str) -> dict[str, Any]:
        settings = self.plan.get_settings(dataset, model)
        return {"runs": self._run_seeds(settings, self.plan.get_seeds(dataset, model))}

    def run_variants(self, dataset: str, model: str) -> dict[str, Any]:
        """Return the runs by experiment and override. A variant that diverged has none."""
        results: dict[str, Any] = {}
        for experiment, override, seeds in self.plan.iterate_variants(dataset, model):
            log.info("%s with %s", model, override)
            settings = self.plan.get_settings(dataset, model) | parse_assignments([override])
            try:
                runs = self._run_seeds(settings, seeds)
            except DivergenceError:
                runs = []
            results.setdefault(experiment, {})[override] = {"runs": runs}
        return results

    def _run_seeds(self, settings: dict[str, Any], seeds: Iterable[int]) -> list[dict[str, Any]]:
        return [self._get_run(Params(settings | dict.fromkeys(SEED_KEYS, seed))) for seed in seeds]

    def _get_run(self, params: Params) -> dict[str, Any]:
        params.validate()
        sections = params.resolve_sections(*DATA_CONFIG_CLASSES) | params.get_model_spec().to_json()
        compute = partial(self._train_and_evaluate, params)
        return get_cached_result(self.cache_directory, [self.fingerprint, sections], compute)

    def _train_and_evaluate(self, params: Params) -> dict[str, Any]:
        configs = params.get_config(DataConfig), params.get_config(DemoConfig)
        tables, data_sha256 = self._load_inputs(*configs)
        spec, data = params.get_model_spec(), prepare_data(params, tables)
        start = time.perf_counter()
        # Without checkpoints, because the duration of a resumed run would be too short.
        artifact = train_model(data.training, spec, needs_lists=False)
        seconds = time.perf_counter() - start
        evaluator = Evaluator(artifact, data.training.validation, data.summary)
        predictions = evaluator.predict_test(data.test)
        return {
            "seed": spec.train.seed,
            "inputs": self.fingerprint,
            "data_sha256": data_sha256,
            "settings": params.resolve_sections(GraphsConfig) | spec.to_json(),
            **evaluator.compute_rating_report(predictions),
            "device": _describe_device(spec),
            "seconds": round(seconds, 2),
            "sums": compute_slice_error_sums(predictions),
        }


def _load_and_hash_tables(data: DataConfig, demo: DemoConfig) -> tuple[InputTables, str]:
    tables = load_tables(data, demo)
    with tempfile.TemporaryDirectory(prefix="socialrec-") as parent:
        tables.write(directory := Path(parent, "download"))
        return tables, hash_tables(directory)


def _describe_device(spec: ModelSpec) -> str:
    if spec.select_device_type() == "cuda":
        return torch.cuda.get_device_name()
    return f"CPU x{torch.get_num_threads()}"
