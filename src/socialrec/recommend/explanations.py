"""A prediction decomposed into effects that add up to it."""

import numpy as np

from socialrec.core.dataset import UNKNOWN, Dataset
from socialrec.core.protocols import Contribution, Explainer
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.predictions import check_predicts_ratings, require_predictor

MAX_LISTED = 5
"""Of each kind of contribution. The rest of a kind is summed."""
MIN_POOLED_RATINGS = 3
"""The summed effect of fewer strangers would disclose their ratings."""


def explain_prediction(
    fitted: FittedModel, user: int, item: int, *, name_strangers: bool = False
) -> tuple[list[Contribution], Dataset]:
    """Return the contributions, and the dataset whose rows they refer to.

    The main effects come from predicting again with one side unknown. Only the ratings of `user`
    and of those whom they follow are listed, unless `name_strangers`.
    """
    check_predicts_ratings(fitted)
    if fitted.base and user not in fitted.updated_users:
        fitted = fitted.base
    model, dataset = fitted.model, fitted.dataset.rated
    users, items = (
        np.array([UNKNOWN, user, UNKNOWN, user]),
        np.array([UNKNOWN, UNKNOWN, item, item]),
    )
    baseline, user_only, item_only, unclipped = require_predictor(model).predict_ratings(
        users, items
    )
    evidence = model.explain_prediction(user, item) if isinstance(model, Explainer) else []
    contributions = [
        Contribution("baseline", baseline),
        Contribution("leniency", user_only - baseline),
        Contribution("standing", item_only - baseline),
        *_select_largest(evidence if name_strangers else _pool_strangers(evidence, dataset, user)),
    ]
    contributions.append(
        Contribution("interaction", unclipped - sum(c.effect for c in contributions))
    )
    if clipping := float(dataset.scale.clip_ratings(unclipped) - unclipped):
        contributions.append(Contribution("end of the scale", clipping))
    return contributions, dataset


def _pool_strangers(
    evidence: list[Contribution], dataset: Dataset, user: int
) -> list[Contribution]:
    """Replace the ratings of users whom `user` does not follow with one sum.

    It has no kind and no count, since "follower (1 more)" can identify a user. The effect of fewer
    than `MIN_POOLED_RATINGS` is left to the interaction.
    """
    visible_users = {user, *dataset.links.trustee[dataset.links.truster == user].tolist()}
    visible, stranger_effects = [], []
    for contribution in evidence:
        if contribution.row is None or dataset.interactions.user[contribution.row] in visible_users:
            visible.append(contribution)
        else:
            stranger_effects.append(contribution.effect)
    if len(stranger_effects) < MIN_POOLED_RATINGS:
        return visible
    return [*visible, Contribution("other users", sum(stranger_effects))]


def _select_largest(evidence: list[Contribution]) -> list[Contribution]:
    listed = []
    for kind in dict.fromkeys(contribution.kind for contribution in evidence):
        ranked = sorted((c for c in evidence if c.kind == kind), key=lambda c: -abs(c.effect))
        listed += ranked[:MAX_LISTED]
        if rest := ranked[MAX_LISTED:]:
            listed.append(Contribution(f"{kind} ({len(rest)} more)", sum(c.effect for c in rest)))
    return listed
