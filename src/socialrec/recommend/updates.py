"""Moving a trained model to a changed dataset, at a fraction of the cost of a fit."""

from typing import Any

import numpy as np

from socialrec.core.dataset import Dataset
from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import Model
from socialrec.core.updates import DatasetChange, IncrementalModel
from socialrec.models.spec import ModelSpec
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.merging import compare_datasets, renumber_users

FOLLOWEE_SCORER_KEY = "followee_scorer"
"""The one dataset feature that holds weights shared by all users, and so outlasts a change."""


def derive_dataset(old: Dataset, **changes: Any) -> Dataset:
    """Return a changed copy. Its features, except the followee scorer, are computed again."""
    dataset = old.replace(**changes)
    if FOLLOWEE_SCORER_KEY in old.features:
        dataset.features[FOLLOWEE_SCORER_KEY] = old.features[FOLLOWEE_SCORER_KEY]
    return dataset


def update_model(fitted: FittedModel, dataset: Dataset) -> FittedModel:
    """Return one model on `dataset`, which extends `fitted.dataset`. All its answers may change."""
    trained = fitted.base or fitted
    change = compare_datasets(*map(fitted.spec.select_dataset, (trained.dataset, dataset)))
    model = create_updated_model(fitted.spec, trained.model, dataset, change)
    return FittedModel(fitted.spec, dataset, model)


def delete_users(fitted: FittedModel, new_index: np.ndarray) -> FittedModel:
    """Return one model without some users' rows, links and weights.

    Args:
        new_index: For each user, their index afterwards, or `UNKNOWN` to delete them. The order of
            the remaining users must not change.
    """
    old = fitted.dataset
    previous_user = np.unique(new_index[: old.user_count], return_index=True)[1]
    dataset = derive_dataset(
        old,
        user_count=len(previous_user),
        interactions=renumber_users(old.interactions, new_index),
        links=renumber_users(old.links, new_index),
    )
    if len(dataset.rated.interactions) == 0:
        kind = "ratings" if old.has_ratings else "interactions"
        raise SocialrecError(f"delete_users would remove all {kind} that the model was trained on")
    if fitted.base:  # deleted from it first, so that no weight learns from their folded-in rows
        return update_model(delete_users(fitted.base, new_index), dataset)
    change = DatasetChange(
        previous_user, np.arange(old.item_count), old.interactions[:0], old.links[:0]
    )
    model = create_updated_model(fitted.spec, fitted.model, dataset, change)
    return FittedModel(fitted.spec, dataset, model)


def create_updated_model(
    spec: ModelSpec, previous: Model, dataset: Dataset, change: DatasetChange
) -> Model:
    model = spec.create_model(dataset)
    assert isinstance(model, IncrementalModel) and isinstance(previous, IncrementalModel)
    model.update_from(previous, change)
    return model
