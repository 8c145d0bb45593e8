"""The result cache. A result is reused only for the same inputs, code and libraries."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

import socialrec
from socialrec.core.files import compute_sha256, read_json, write_json
from socialrec.models.spec import ModelSpec
from socialrec.workflow.training_data import TrainingData

LIBRARIES = ("numba", "numpy", "polars", "scipy", "torch", "torch-scatter", "triton")
"""The libraries whose version can change a computed value."""


def get_cached_result(directory: Path, inputs: Any, compute: Callable[[], Any]) -> Any:
    """Return `compute()`, from `directory` if it has run before. Both it and `inputs` are JSON."""
    path = directory / f"{compute_fingerprint([inputs, compute_code_fingerprint()])}.json"
    if not path.exists():
        write_json(path, compute())
    return read_json(path)


def compute_training_key(
    data: TrainingData,
    spec: ModelSpec,
    selected_hyperparameters: Mapping[str, float] | None = None,
) -> str:
    """Return a fingerprint of all that determines the weights: data, settings and code."""
    dataset = data.dataset
    tables = dataset.interactions, dataset.links, data.validation
    arrays = [pair for table in tables for pair in table.get_columns().items()]
    for name, attribute in dataset.item_attributes.items():
        arrays += [(name, attribute.item), (name, attribute.value)]
    checksums = [
        (name, xxh3_128_hexdigest(np.ascontiguousarray(array).data)) for name, array in arrays
    ]
    inputs = [
        dataset.sizes,
        checksums,
        dataset.graphs_config.model_dump(),
        selected_hyperparameters,
    ]
    spec = spec.resolve_batch_size(dataset.sizes)
    # Any number of workers takes the same steps.
    settings = spec.replace_train(workers=1, device=spec.select_device_type()).to_json()
    model_code = [] if spec.is_built_in else hash_files([Path(inspect.getfile(spec.model_class))])
    return compute_fingerprint([inputs, settings, model_code, compute_code_fingerprint()])


def compute_fingerprint(value: Any) -> str:
    """Return a short hash of a JSON-serializable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def hash_files(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """Return the name and SHA-256 of each file at or under `paths`, except for compiled code.

    A name starts at the last component of its entry in `paths`. Renaming a file therefore changes
    the result, and moving the whole checkout does not.
    """
    names = (
        (file, file.relative_to(path.parent))
        for path in paths
        for file in (path, *sorted(path.rglob("*")))
    )
    return [
        (name.as_posix(), compute_sha256(file))
        for file, name in names
        if "__pycache__" not in name.parts and file.is_file()
    ]


def get_library_versions() -> dict[str, list[str]]:
    """Return the installed versions of each of `LIBRARIES`: none if it is missing."""
    return {name: [package.version for package in distributions(name=name)] for name in LIBRARIES}


def compute_code_fingerprint() -> str:
    """Return a hash of this package's files and of the versions of `LIBRARIES`."""
    package_files = hash_files([Path(socialrec.__file__).parent])
    return compute_fingerprint([package_files, get_library_versions()])
