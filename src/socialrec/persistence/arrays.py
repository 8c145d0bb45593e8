"""A fitted model as one flat dict of arrays, under the literal keys of the current format."""

import json
from collections import defaultdict

import numpy as np

from socialrec.core.attributes import ItemAttribute
from socialrec.core.dataset import RATED_PREFIX, Dataset, Features, Interactions, Links
from socialrec.core.protocols import Cacheable, State
from socialrec.core.scale import RatingScale
from socialrec.core.sections import GraphsConfig
from socialrec.core.state import add_prefix, select_prefix
from socialrec.models.spec import ModelSpec
from socialrec.recommend.fitted import FittedModel

INTERACTION_KEYS = "user", "item", "rating", "count", "time"
LINK_KEYS = "truster", "trustee", "weight", "time"
"""In the order of the dataclasses' fields."""


def export_arrays(fitted: FittedModel) -> State:
    model, dataset = fitted.model, fitted.dataset
    arrays = add_prefix("state.", model.get_state())
    if isinstance(model, Cacheable):  # before the features, of which it may use more
        arrays |= add_prefix("cache.", model.get_cache())
    for prefix, keys, table in (
        ("interactions.", INTERACTION_KEYS, dataset.interactions),
        ("links.", LINK_KEYS, dataset.links),
    ):
        columns = zip(keys, vars(table).values(), strict=True)
        arrays |= {prefix + key: column for key, column in columns if column is not None}
    arrays |= add_prefix("item_attributes.", _export_attributes(dataset))
    arrays |= add_prefix("update_log.", fitted.update_log)
    if dataset.has_ratings:
        arrays |= {
            "scale.levels": dataset.scale.levels,
            "scale.mean": np.array([dataset.scale.mean]),
        }
    features = dict(dataset.features)
    if dataset.rated is not dataset:
        features |= {RATED_PREFIX + key: value for key, value in dataset.rated.features.items()}
    for key, feature in features.items():
        arrays |= {f"features.{key}.{index}": array for index, array in enumerate(feature)}
    if fitted.base:
        arrays["updated_users"] = fitted.updated_users
        arrays["base_user_count"] = np.array([fitted.base.dataset.user_count])
        arrays |= add_prefix("base.", export_arrays(fitted.base))
    return arrays


def import_arrays(
    arrays: State, spec: ModelSpec, graphs_config: GraphsConfig, user_count: int, item_count: int
) -> FittedModel:
    has_scale = "scale.levels" in arrays
    dataset = Dataset(
        user_count,
        item_count,
        Interactions(*(arrays.get(f"interactions.{key}") for key in INTERACTION_KEYS)),  # type: ignore[arg-type]
        Links(*(arrays.get(f"links.{key}") for key in LINK_KEYS)),  # type: ignore[arg-type]
        _import_attributes(select_prefix("item_attributes.", arrays)),
        graphs_config,
        RatingScale(arrays["scale.levels"], arrays["scale.mean"].item()) if has_scale else None,
        unlisted_item_count=int(arrays.get("item_attributes.unlisted_count", np.zeros(1)).item()),
    )
    # As used, not only as precomputed, so that the next save and `add_users` keep them.
    for key, feature in _group_features(select_prefix("features.", arrays)).items():
        owner = dataset.rated if key.startswith(RATED_PREFIX) else dataset
        owner.features[key.removeprefix(RATED_PREFIX)] = feature
    model = spec.create_model(dataset)
    model.set_state(select_prefix("state.", arrays))
    if isinstance(model, Cacheable) and (cache := select_prefix("cache.", arrays)):
        model.set_cache(cache)
    update_log = select_prefix("update_log.", arrays)
    if "updated_users" not in arrays:
        return FittedModel(spec, dataset, model, update_log=update_log)
    base_sizes = arrays["base_user_count"].item(), item_count
    base = import_arrays(select_prefix("base.", arrays), spec, graphs_config, *base_sizes)
    return FittedModel(spec, dataset, model, base, arrays["updated_users"], update_log)


def _export_attributes(dataset: Dataset) -> State:
    """Return each attribute's arrays under its position. Names and labels are UTF-8 JSON."""
    attributes = dataset.item_attributes
    if not attributes:
        return {}
    columns = [[name, attribute.kind, attribute.labels] for name, attribute in attributes.items()]
    arrays = {
        "columns": np.frombuffer(json.dumps(columns).encode(), np.uint8),
        "unlisted_count": np.array([dataset.unlisted_item_count]),
    }
    for index, attribute in enumerate(attributes.values()):
        arrays |= {f"{index}.item": attribute.item, f"{index}.value": attribute.value}
    return arrays


def _import_attributes(arrays: State) -> dict[str, ItemAttribute]:
    columns = json.loads(arrays["columns"].tobytes()) if arrays else []
    return {
        name: ItemAttribute(kind, arrays[f"{index}.item"], arrays[f"{index}.value"], tuple(labels))
        for index, (name, kind, labels) in enumerate(columns)
    }


def _group_features(arrays: State) -> Features:
    groups: defaultdict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for name, array in arrays.items():
        key, _, index = name.rpartition(".")
        groups[key][int(index)] = array
    return {
        key: tuple(group[index] for index in range(len(group))) for key, group in groups.items()
    }
