"""Why an item is listed, by counterfactual: a reason is data whose removal lowers the score."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from socialrec.candidates.top_k import Recommendations
from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.profiles import UserProfiles
from socialrec.core.protocols import ItemScorer, Model, ProfileScorer
from socialrec.core.query import Query
from socialrec.core.sparse import select_ranges
from socialrec.features.attributes import get_attribute_tokens
from socialrec.features.feedback import compute_preference_weights
from socialrec.recommend.fitted import FittedModel

MAX_REASONS_PER_KIND = 3
"""For each listed item, this many history rows and this many links are tested."""
MAX_EXHAUSTIVE_HISTORY = 20
"""Of a history with at most this many liked items, every one is tested."""
MAX_SAMPLED_ROWS = 50_000
"""Of the histories of a listed item's users, from which co-occurrences are counted."""
ITEMS_PER_BATCH = 10
MIN_RELATIVE_EFFECT = 1e-5
"""Of the largest score. A smaller effect may be a rounding error."""

ReasonKind = Literal["history", "followee", "profile", "trending", "popular", "model"]


class Reason(NamedTuple):
    kind: ReasonKind
    item: int | None = None
    followee: int | None = None
    effect: float | None = None
    """How much lower the score is without it."""


def lists_trending_items(model: Model, query: Query) -> bool:
    """Return whether a user without data gets the trending list, and not predicted ratings."""
    if isinstance(model, ProfileScorer) or not query.exhaustive:
        return True
    return isinstance(model, ItemScorer) and not getattr(model, "lists_by_rating", False)


def find_reasons(fitted: FittedModel, query: Query, lists: Recommendations) -> list[list[Reason]]:
    """Return at least one reason for each row of `lists`, which answers `query`, largest first."""
    reasons: list[list[Reason]] = [[Reason("model")] for _ in lists.item]
    for model, users in fitted.partition_users(query.users):
        part = dataclasses.replace(query, users=query.users[users])
        dataset = (fitted.base if fitted.base and model is not fitted.model else fitted).dataset
        profiles = UserProfiles.from_query(dataset, part)
        for index, user in enumerate(part.users):
            profile = profiles.slice_profiles(index, index + 1)
            start, stop = np.searchsorted(lists.user, [user, user + 1])
            if profile.is_empty[0] and lists_trending_items(model, query):
                reasons[start:stop] = [[_get_default_reason(dataset)]] * (stop - start)
            elif isinstance(model, ProfileScorer):
                for first in range(start, stop, ITEMS_PER_BATCH):
                    rows = slice(first, min(first + ITEMS_PER_BATCH, stop))
                    reasons[rows] = _explain_items(model, dataset, profile, query, lists.item[rows])
    return reasons


def _explain_items(
    model: ProfileScorer, dataset: Dataset, profile: UserProfiles, query: Query, items: np.ndarray
) -> list[list[Reason]]:
    history_rows = _select_history_rows(dataset, profile.history, items)
    links_by_item = [_select_link_rows(dataset, profile, item) for item in items]
    link_rows = np.unique(np.concatenate(links_by_item))
    profiles = _build_counterfactuals(profile, history_rows, link_rows)
    scores = _score_items(model, profiles, query, items)
    effects = scores[0] - scores[1:]
    threshold = MIN_RELATIVE_EFFECT * np.abs(scores[0]).max()
    explanations = []
    for effect, own_link_rows in zip(effects.T, links_by_item, strict=True):
        history_effect, link_effect = effect[: len(history_rows)], effect[len(history_rows) : -1]
        reasons = [
            Reason("history", int(profile.history.item[history_rows[i]]), None, history_effect[i])
            for i in np.argsort(-history_effect, kind="stable")[:MAX_REASONS_PER_KIND]
        ]
        reasons += [
            Reason("followee", None, int(profile.links.trustee[link_rows[i]]), link_effect[i])
            for i in np.searchsorted(link_rows, own_link_rows)
        ]
        reasons = [
            reason._replace(effect=drop)
            for reason in sorted(reasons, key=lambda reason: reason.effect or 0, reverse=True)
            if (drop := float(reason.effect or 0)) > threshold
        ]
        if not reasons and effect[-1] > threshold:
            reasons = [Reason("profile", effect=float(effect[-1]))]
        explanations.append(reasons or [_get_default_reason(dataset)])
    return explanations


def _get_default_reason(dataset: Dataset) -> Reason:
    return Reason("popular" if dataset.interactions.time is None else "trending")


def _find_liked(dataset: Dataset, rows: Interactions) -> np.ndarray:
    """Return the positions of the rows without a low rating."""
    return np.flatnonzero(compute_preference_weights(dataset, rows))


def _select_history_rows(dataset: Dataset, history: Interactions, items: np.ndarray) -> np.ndarray:
    """Return the liked rows of `history` that are most closely related to one of `items`."""
    rows = _find_liked(dataset, history)
    if len(rows) <= MAX_EXHAUSTIVE_HISTORY:
        return rows
    liked_items, selected = history.item[rows], []
    by_user, by_item, tokens = dataset.by_user, dataset.by_item, get_attribute_tokens(dataset)
    degrees = by_item.indptr[liked_items + 1] - by_item.indptr[liked_items]
    token_indptr, token_rows = select_ranges(tokens.indptr, liked_items)
    token_owners = np.arange(len(rows)).repeat(np.diff(token_indptr))
    for item in items:
        users = by_item.neighbor[by_item.indptr[item] : by_item.indptr[item + 1]]
        row_count = (by_user.indptr[users + 1] - by_user.indptr[users]).sum()
        users = users[:: row_count // MAX_SAMPLED_ROWS + 1]
        their_items = np.sort(by_user.neighbor[select_ranges(by_user.indptr, users)[1]])
        counts = their_items.searchsorted(liked_items, "right") - their_items.searchsorted(
            liked_items
        )
        own_tokens = tokens.token[tokens.indptr[item] : tokens.indptr[item + 1]]
        is_shared = np.isin(tokens.token[token_rows], own_tokens)
        counts += np.bincount(token_owners[is_shared], minlength=len(rows))
        similarity = counts / np.sqrt(degrees + 1)
        selected.append(rows[np.argsort(-similarity, kind="stable")[:MAX_REASONS_PER_KIND]])
    return np.unique(np.concatenate(selected))


def _select_link_rows(dataset: Dataset, profile: UserProfiles, item: int) -> np.ndarray:
    """Return the strongest links of `profile` to users who liked `item`."""
    item_rows = dataset.interactions[dataset.by_item.get_rows(item)]
    users = item_rows.user[_find_liked(dataset, item_rows)]
    rows = np.flatnonzero(np.isin(profile.links.trustee, users))
    weights = profile.links.get_weights()[rows]
    return rows[np.argsort(-weights, kind="stable")[:MAX_REASONS_PER_KIND]]


def _build_counterfactuals(
    profile: UserProfiles, history_rows: np.ndarray, link_rows: np.ndarray
) -> UserProfiles:
    """Return `profile`, a copy without each of `history_rows` and `link_rows`, and an empty one."""
    count = len(history_rows) + len(link_rows) + 2

    def remove_rows(row_count: int, rows: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
        is_kept = np.ones((count, row_count), bool)
        is_kept[first + np.arange(len(rows)), rows] = is_kept[-1] = False
        return np.r_[0, is_kept.sum(1).cumsum()], np.nonzero(is_kept)[1]

    history_indptr, kept_rows = remove_rows(len(profile.history), history_rows, 1)
    link_indptr, kept_links = remove_rows(len(profile.links), link_rows, 1 + len(history_rows))
    history, links = profile.history[kept_rows], profile.links[kept_links]
    users = profile.user.repeat(count)
    return UserProfiles(
        users, history_indptr, history, link_indptr, links, history_indptr, history.item
    )


def _score_items(
    model: ProfileScorer, profiles: UserProfiles, query: Query, items: np.ndarray
) -> np.ndarray:
    """Return the scores of `items`, with one row for each profile."""
    candidates = np.sort(items).astype(np.int64)
    query = Query(profiles.user, len(items), candidates, timestamp=query.timestamp, exhaustive=True)
    rows = []
    for scored in model.score_profiles(profiles, query):
        scores = scored.scores
        scores = scores if isinstance(scores, np.ndarray) else scores.cpu().numpy()
        is_match = np.broadcast_to(scored.items, scores.shape)[:, None, :] == items[:, None]
        rows.append(np.take_along_axis(scores, is_match.argmax(2), 1))
    return np.concatenate(rows, dtype=np.float64)
