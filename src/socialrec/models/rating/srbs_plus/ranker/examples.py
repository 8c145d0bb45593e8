"""The ranker's training lists: candidates from one part of the rows, and targets from another."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from socialrec.core.dataset import UNKNOWN, Dataset, Interactions
from socialrec.core.kernels import run_in_parallel
from socialrec.core.profiles import UserProfiles
from socialrec.core.query import Query
from socialrec.features.feedback import compute_preference_weights
from socialrec.features.recency import Recency, Weighting, find_temporal_cuts
from socialrec.models.rating.srbs_plus.ranker.features import FeatureExtractor
from socialrec.models.rating.srbs_plus.ranker.spectral import SingularVectors

CANDIDATES_PER_ROW, CANDIDATE_COUNT_RANGE = 2.5, (200, 600)
SPLIT_COST_BUDGET, SPLIT_COUNT_RANGE = 4_200_000, (2, 8)
"""A split costs about one unit for each row, and `COST_PER_NODE` for each user and item."""
COST_PER_NODE = 5
CUTS_PER_SPLIT = 2
"""A cut by time has fewer rows and far fewer users with a target than a random split."""
USERS_PER_SPLIT, SUFFICIENT_LIST_COUNT = 10_000, 30_000
HELD_OUT_ROW_SHARE = 0.15
HELD_OUT_USER_DIVISOR, HELD_OUT_USER_SHARE_RANGE = 200_000, (0.03, 0.1)
"""The share of users held out whole grows with the user count: a small dataset would change."""
SAMPLE_SIZE, MAX_TARGETS = 80, 32
"""Of a list's candidates, those that are stored for training, and the targets among them."""
PROFILES_PER_CHUNK = 64


def get_candidate_count(dataset: Dataset) -> int:
    """Return how many items the ranker scores for each user. It grows with the mean user degree."""
    count = CANDIDATES_PER_ROW * len(dataset.interactions) / dataset.user_count
    return int(np.clip(count, *CANDIDATE_COUNT_RANGE))


class Examples(NamedTuple):
    """One row for each list with a target among its candidates. Targets come first."""

    features: np.ndarray
    """Lists x `SAMPLE_SIZE` x features, as float16."""
    multiplicity: np.ndarray
    """How many candidates each sampled one stands for. It is 0 for padding."""
    target_weights: np.ndarray

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def iterate_splits(
    dataset: Dataset, weighting: Weighting, seed: int
) -> Iterator[tuple[Dataset, Interactions]]:
    """Yield what is known and the targets: before and after a cut, latest first, or at random."""
    rows, links = dataset.interactions, dataset.links
    cost = len(rows) + COST_PER_NODE * (dataset.user_count + dataset.item_count)
    split_count = int(np.clip(SPLIT_COST_BUDGET // cost, *SPLIT_COUNT_RANGE))
    if weighting.reference_rate:
        assert rows.time is not None
        for cut, end in find_temporal_cuts(rows)[: CUTS_PER_SPLIT * split_count]:
            earlier_links = links if links.time is None else links[~(links.time > cut)]
            known = dataset.replace(interactions=rows[~(rows.time > cut)], links=earlier_links)
            yield known, rows[(rows.time > cut) & (rows.time <= end)]
        return
    rng = np.random.default_rng(seed)
    user_share = np.clip(dataset.user_count / HELD_OUT_USER_DIVISOR, *HELD_OUT_USER_SHARE_RANGE)
    for _ in range(split_count):
        is_held_out = rng.random(len(rows)) < HELD_OUT_ROW_SHARE
        is_held_out |= (rng.random(dataset.user_count) < user_share)[rows.user]
        is_held_out[0] = False
        yield dataset.select_interactions(~is_held_out), rows[is_held_out]


def build_examples(
    known: Dataset, targets: Interactions, weighting: Weighting, rank: int, seed: int
) -> Examples:
    """Compute every feature from `known`."""
    recency = Recency.from_dataset(known, weighting)
    vectors = SingularVectors.from_dataset(known, rank, seed)
    extractor = FeatureExtractor.from_dataset(known, recency, vectors)
    # An item without known rows may be in the catalog only because it is a target.
    pool = extractor.generator.create_pool(np.flatnonzero(known.by_item.degree))
    count = min(get_candidate_count(known), known.item_count)
    targets = targets[compute_preference_weights(known, targets) > 0]
    users = np.unique(targets.user)
    is_linked = np.isin(users, np.append(known.links.truster, known.links.trustee))
    users = users[is_linked | (known.by_user.degree[users] > 0)]
    users = np.sort(np.random.default_rng([seed, len(users)]).permutation(users)[:USERS_PER_SPLIT])
    target_keys = np.append(targets.user * np.int64(known.item_count) + targets.item, 2**62)
    target_counts = np.bincount(targets.user)

    def build_chunk(start: int, stop: int) -> Examples:
        profiles = UserProfiles.from_query(known, Query(users[start:stop]))
        items = extractor.select_candidates(profiles, count, pool)
        keys = profiles.user[:, None] * np.int64(known.item_count) + items
        is_target = target_keys[np.searchsorted(target_keys, keys)] == keys
        lists = np.flatnonzero(is_target.any(1))
        rng = np.random.default_rng([seed, start])
        items, is_target, multiplicity = _sample_candidates(items[lists], is_target[lists], rng)
        profiles = profiles.select_profiles(lists)
        features = extractor.extract_features(profiles, items).values.transpose(1, 2, 0)
        norms = np.sqrt(target_counts[profiles.user] * is_target.sum(1))
        weights = (is_target / norms[:, None]).astype(np.float32)
        return Examples(features.astype(np.float16, order="C"), multiplicity, weights)

    return Examples.concatenate(run_in_parallel(build_chunk, len(users), PROFILES_PER_CHUNK))


def _sample_candidates(
    items: np.ndarray, is_target: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's targets and then random others, with `is_target` and the multiplicities."""
    priority = rng.random(items.shape) + is_target - (items == UNKNOWN)
    order = np.argsort(-priority, 1)
    is_sorted_target = np.take_along_axis(is_target, order, 1)
    is_sorted_target[:, :MAX_TARGETS] = False  # those past the limit move to the end
    order = np.take_along_axis(order, np.argsort(is_sorted_target, 1, kind="stable"), 1)
    sample, is_sampled_target = (
        np.take_along_axis(a, order[:, :SAMPLE_SIZE], 1) for a in (items, is_target)
    )
    other_counts = ((items != UNKNOWN) & ~is_target).sum(1, keepdims=True)
    is_other = (sample != UNKNOWN) & ~is_sampled_target
    multiplicity = is_sampled_target + is_other * other_counts / is_other.sum(1)[:, None].clip(1)
    return sample, is_sampled_target, multiplicity.astype(np.float32)
