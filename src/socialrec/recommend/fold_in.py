"""Adding users, interactions and links to a copy of a model, without changing other answers."""

import numpy as np

from socialrec.core.dataset import RATED_PREFIX, Dataset, Features, Interactions, Links
from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import Model, Updatable
from socialrec.core.updates import IncrementalModel
from socialrec.features.graphs import CO_FOLLOW_KEY, ITEM_SIMILARITY_KEY
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.merging import compare_datasets, merge_interactions, merge_links
from socialrec.recommend.updates import create_updated_model, derive_dataset


def add_users(
    fitted: FittedModel, user_count: int, interactions: Interactions | None, links: Links | None
) -> FittedModel:
    """Return a model in which only new users, and those whose rows changed, get new answers.

    The last row of a pair wins, and a link whose weight is not positive removes that link. The
    derived graphs stay as they are.
    """
    old = fitted.dataset
    links = merge_links(old.links, links or old.links[:0])
    interactions = merge_interactions(old, interactions or old.interactions[:0])
    user_count = max(user_count, old.user_count)
    return fold_in_dataset(fitted, user_count, interactions, links[links.get_weights() > 0])


def fold_in_dataset(
    fitted: FittedModel, user_count: int, interactions: Interactions, links: Links
) -> FittedModel:
    """Do what `add_users` does, given the whole tables with the new rows merged in."""
    old = fitted.dataset
    dataset = derive_dataset(
        old,
        user_count=user_count,
        interactions=interactions,
        links=links,
        precomputed_features=_get_derived_graphs(old),
    )
    change = compare_datasets(old, dataset)
    users = np.union1d(change.users, np.arange(old.user_count, dataset.user_count))
    if len(users) == 0:
        return fitted
    if isinstance(fitted.model, Updatable):
        model = _fold_in_users(fitted, dataset, users)
        if len(known_users := users[users < old.user_count]):
            _subtract_fold_in_error(model, fitted.model, _fold_in_users(fitted, old, known_users))
    elif isinstance(fitted.model, IncrementalModel):
        model = create_updated_model(fitted.spec, fitted.model, dataset, change)
    else:
        raise SocialrecError(
            f"{fitted.spec.name} cannot take new users: it has no fold_in_users or update_from"
        )
    base, updated_users = fitted.base or fitted, np.union1d(fitted.updated_users, users)
    return FittedModel(fitted.spec, dataset, model, base, updated_users, fitted.update_log)


def _get_derived_graphs(dataset: Dataset) -> Features:
    """Return them under the keys of both a dataset and its rated subset."""
    features = dataset.features | dataset.rated.precomputed_features | dataset.rated.features
    keys = features.keys() & {CO_FOLLOW_KEY, ITEM_SIMILARITY_KEY}
    return {prefix + key: features[key] for key in keys for prefix in ("", RATED_PREFIX)}


def _fold_in_users(fitted: FittedModel, dataset: Dataset, users: np.ndarray) -> Model:
    model = fitted.spec.create_model(dataset)
    assert isinstance(model, Updatable)
    model.set_state(fitted.model.get_state())
    model.fold_in_users(users)
    return model


def _subtract_fold_in_error(model: Model, trained: Model, control: Model) -> None:
    """Folding in a known user does not reproduce their trained parameters, even on the same data.

    `control` did just that, so `model` keeps only the change that the new rows caused.
    """
    state, control_state = model.get_state(), control.get_state()
    for key, expected in trained.get_state().items():
        if (index := np.nonzero(expected != control_state[key]))[0].size:
            state[key] = state[key].copy()
            state[key][index] += expected[index] - control_state[key][index]
    model.set_state(state)
