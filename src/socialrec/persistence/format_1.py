"""The migration from format 1, which socialrec 0.1 to 0.3 wrote, to format 2."""

import hashlib
import math
from typing import Any, BinaryIO

import numpy as np
from safetensors.numpy import load

from socialrec.core.protocols import State
from socialrec.core.state import add_prefix, select_prefix
from socialrec.models.registry import is_import_path

ARRAY_FILES = "weights.safetensors", "computed.safetensors", "data.safetensors"
DATA_KEYS = {
    "ratings.user": "interactions.user",
    "ratings.item": "interactions.item",
    "ratings.value": "interactions.rating",
    "follows.node": "links.truster",
    "follows.neighbour": "links.trustee",
    "follows.strength": "links.weight",
    "scale.levels": "scale.levels",
    "scale.mean": "scale.mean",
    "user_offset": "features.offsets.0",
    "item_offset": "features.offsets.1",
    **{
        f"{graph}.{column}": f"features.{graph}.{index}"
        for graph in ("co_followed", "similar")
        for index, column in enumerate(("node", "neighbour", "strength"))
    },
}
RANKER_FEATURE_COUNT, RANKER_POPULARITY_COLUMN = 58, 24
RANKER_COLUMNS = [*range(6), 10, *range(14, 20), 24, *range(28, 38), 53, 45, 46, 47, 51]
"""For each feature of sr-bs-plus's ranker in format 1, its column in format 2."""

# Its model.json has no checksum, so the values are compared with what those releases could write.
METADATA_KEYS = {"format", "model", "train", "chosen", "history", "sha256"}
PENALTIES = {0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 256}
PENALTY_KEYS = {"user_penalty", "item_penalty"}
BLEND_KEYS = {"factor_share", "factor_share_thin_user", "factor_share_thin_item"}


def migrate_model(
    metadata: dict[str, Any], files: dict[str, BinaryIO]
) -> tuple[dict[str, Any], State, dict[str, Any]]:
    """Verify a model. Return its metadata and arrays in format 2, and the files' contents."""
    _verify_metadata(metadata)
    contents = {
        name: files[name].read() for name in (*ARRAY_FILES, "users.parquet", "items.parquet")
    }
    for name, content in contents.items():
        if hashlib.sha256(content).hexdigest() != metadata["sha256"][name]:
            raise ValueError(f"{name} fails its checksum")
    weights, computed, data = (load(contents.pop(name)) for name in ARRAY_FILES)
    selected = {f"selected.{key}": np.array([value]) for key, value in metadata["chosen"].items()}
    state = weights | computed | selected
    if metadata["model"]["name"] == "sr-bs-plus":
        state = _migrate_ranker(state)
    arrays = add_prefix("state.", state)
    arrays |= {new_key: data[old_key] for old_key, new_key in DATA_KEYS.items()}
    history = metadata["history"]
    best = min(reversed(history), key=lambda row: row["valid_rmse"] or 0, default={"epoch": 0})
    migrated = {key: metadata[key] for key in ("model", "train", "chosen")}
    migrated["history"] = [
        {"epoch": row["epoch"], "loss": row["loss"], "valid_metric": row["valid_rmse"]}
        for row in history
    ]
    return migrated | {"best_epoch": best["epoch"], "layout": {}}, arrays, contents


def _migrate_ranker(state: State) -> State:
    """Give zero weight to the features that the ranker of format 1 lacks."""

    def widen_columns(array: np.ndarray) -> np.ndarray:
        widened = np.zeros((*array.shape[:-1], RANKER_FEATURE_COUNT), np.float32)
        widened[..., RANKER_COLUMNS] = array
        return widened

    old, item_vectors = select_prefix("ranker.", state), state["Affinity.axes"]
    ranker = {
        "network.mean": widen_columns(old["standardise.mean"]),
        "network.scale": widen_columns(1 / old["standardise.spread"]),
        "network.linear": widen_columns(np.eye(len(RANKER_COLUMNS))[RANKER_POPULARITY_COLUMN]),
        "network.weight_1": widen_columns(old["network.0.weight"]),
        "network.bias_1": old["network.0.bias"],
        "network.weight_2": old["network.2.weight"],
        "network.bias_2": old["network.2.bias"],
        "network.weight_3": old["network.4.weight"][0],
        "vectors.item": item_vectors,
        "vectors.followee": item_vectors[:0],
        "vectors.values": state["Affinity.singular"],
        "weighting": np.zeros(3),
    }
    others = {key: array for key, array in state.items() if not key.startswith("ranker.")}
    return others | add_prefix("ranker.", ranker)


def _verify_metadata(metadata: dict[str, Any]) -> None:
    if keys := metadata.keys() ^ METADATA_KEYS:
        raise ValueError(f"model.json does not have the keys of format 1: {min(keys)!r}")
    settings, selected = metadata["model"], metadata["chosen"]
    if is_import_path(settings["name"]):
        raise ValueError(f"model.json has an invalid model.name: {settings['name']!r}")
    required_keys = set()
    if settings["name"] in ("bias", "sr-bs-plus"):
        required_keys |= PENALTY_KEYS
    if settings["name"] == "sr-bs-plus" and "factors" not in settings["without"]:
        required_keys |= BLEND_KEYS
    if missing_keys := required_keys - selected.keys():
        raise ValueError(f"model.json lacks chosen.{min(missing_keys)}")
    for key, value in selected.items():
        if not _is_valid_hyperparameter(key, value):
            raise ValueError(f"model.json has an invalid chosen.{key}: {value!r}")
    for number, epoch in enumerate(metadata["history"], 1):
        is_valid = _is_in_range(epoch["loss"]) and _is_in_range(epoch["valid_rmse"] or 0, 0)
        if epoch["epoch"] != number or not is_valid:
            raise ValueError(f"model.json has an invalid history at epoch {number}")


def _is_valid_hyperparameter(key: str, value: object) -> bool:
    if key in PENALTY_KEYS:
        return _is_in_range(value) and value in PENALTIES
    if key == "network_share":
        return _is_in_range(value, 0, 1)
    if key.endswith("_epochs"):
        return _is_in_range(value, 0)
    return key in BLEND_KEYS and _is_in_range(value)


def _is_in_range(value: Any, low: float = -math.inf, high: float = math.inf) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and low <= value <= high
