"""Synthetic ratings and links with realistic statistics, so that a first run needs no network.

Users and items belong to communities with similar latent factors. A user's community affects which
items they rate, their ratings and their links.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.core.memory import check_memory
from socialrec.data.config import DemoConfig

COMMUNITY_COUNT = 8
FACTOR_COUNT = 4
FIRST_TIME, LAST_TIME = 1_420_070_400, 1_577_836_800  # 2015 to 2020
MEAN_AGE_SECONDS = 200 * 86_400
"""Of an item at an interaction, with `demo.catalog`."""
EXPONENT_DECAY = 0.8
"""Flattens the sampling distribution in each round, because the likely pairs are already taken."""


@dataclass(frozen=True)
class Population:
    """Users or items, sorted by community."""

    community: np.ndarray
    factors: np.ndarray
    activity: np.ndarray

    @classmethod
    def sample(
        cls, rng: np.random.Generator, size: int, centroids: np.ndarray, activity_sigma: float
    ) -> Self:
        community = _assign_communities(size)
        factors = centroids[:, community] + rng.normal(0, 0.4, (FACTOR_COUNT, size))
        return cls(community, factors.astype(np.float32), rng.lognormal(0, activity_sigma, size))

    def __len__(self) -> int:
        return len(self.community)


def generate_demo_data(config: DemoConfig) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Generate unique interactions (user, item, any rating, time) and links."""
    _check_pair_count("ratings", config.ratings, config.users * config.items // 2)
    _check_pair_count("links", config.links, config.users * (config.users - 1) // 2)
    required_bytes = {
        "lower demo.ratings": 100 * config.ratings,
        "lower demo.links": 100 * config.links,
    }
    required_bytes |= {"lower demo.users": 80 * config.users, "lower demo.items": 80 * config.items}
    check_memory("generating the data", required_bytes)
    rng = np.random.default_rng(config.seed)
    centroids = rng.normal(0, 1, (FACTOR_COUNT, COMMUNITY_COUNT))
    centroids -= centroids.mean(axis=1, keepdims=True)
    centroids *= np.sqrt(FACTOR_COUNT) / np.linalg.norm(centroids, axis=0)
    users = Population.sample(rng, config.users, centroids, activity_sigma=0.9)
    items = Population.sample(rng, config.items, centroids, activity_sigma=1.4)

    user, item = _sample_pairs(rng, users, items, config.ratings, homophily=0.5)
    ratings = pl.DataFrame(
        {
            "user": _format_ids("u", user),
            "item": _format_ids("i", item),
            "rating": _sample_ratings(rng, users, items, user, item),
            "time": rng.integers(FIRST_TIME, LAST_TIME, len(user)).astype(np.float64),
        }
    )
    truster, trustee = _sample_pairs(rng, users, users, config.links, homophily=0.8)
    links = pl.DataFrame(
        {
            "truster": _format_ids("u", truster),
            "trustee": _format_ids("u", trustee),
            "weight": np.ones(len(truster)),
        }
    )
    if config.catalog:
        release_time = rng.uniform(FIRST_TIME, LAST_TIME, config.items)
        age = rng.exponential(MEAN_AGE_SECONDS, len(item))
        ratings = ratings.with_columns(time=np.floor(release_time[item] + age))
    return ratings.drop("rating") if config.feedback == "clicks" else ratings, links


def generate_demo_items(config: DemoConfig) -> pl.DataFrame:
    """Generate the item table. An item's category is its community."""
    index = np.arange(config.items)
    columns = {
        "id": _format_ids("i", index),
        "title": _format_ids("Item ", index),
        "category": _format_ids("c", _assign_communities(config.items)),
    }
    return pl.DataFrame(columns).sort("id")


def _assign_communities(size: int) -> np.ndarray:
    return np.arange(size) * COMMUNITY_COUNT // size


def _check_pair_count(name: str, count: int, max_count: int) -> None:
    if count > max_count:
        raise SocialrecError(
            f"demo.{name} must be at most {max_count}, half of all pairs; "
            "lower it or raise demo.users"
        )


def _sample_pairs(
    rng: np.random.Generator, sources: Population, targets: Population, count: int, homophily: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sample `count` distinct pairs, a share of about `homophily` within one community."""
    keys = np.empty(0, np.int64)
    exponent = 1.0
    while missing_count := count - len(keys):
        activity = sources.activity**exponent
        source_counts = rng.multinomial(missing_count * 5 // 4 + 16, activity / activity.sum())
        source = np.repeat(np.arange(len(sources)), source_counts)
        is_within_community = rng.random(len(source)) < homophily * exponent
        target = _sample_targets(
            rng, targets, sources.community[source], is_within_community, exponent
        )
        sampled_keys = source * len(targets) + target
        sampled_keys = np.sort(
            sampled_keys[source != target] if sources is targets else sampled_keys
        )
        new_keys = sampled_keys[np.diff(sampled_keys, prepend=-1) > 0]
        new_keys = new_keys[~np.isin(new_keys, keys, assume_unique=True)]
        surplus = rng.choice(len(new_keys), max(len(new_keys) - missing_count, 0), replace=False)
        keys = np.concatenate([keys, np.delete(new_keys, surplus)])
        exponent *= EXPONENT_DECAY
    return np.divmod(np.sort(keys), len(targets))


def _sample_targets(
    rng: np.random.Generator,
    population: Population,
    community: np.ndarray,
    is_within_community: np.ndarray,
    exponent: float,
) -> np.ndarray:
    """Sample indices by activity: from `community` where flagged, else from all of `population`."""
    cumulative_weights = np.concatenate([[0], np.cumsum(population.activity**exponent)])
    boundaries = cumulative_weights[
        np.searchsorted(population.community, np.arange(COMMUNITY_COUNT + 1))
    ]
    low = np.where(is_within_community, boundaries[community], 0)
    high = np.where(is_within_community, boundaries[community + 1], cumulative_weights[-1])
    return np.searchsorted(cumulative_weights[1:-1], rng.uniform(low, high))


def _sample_ratings(
    rng: np.random.Generator,
    users: Population,
    items: Population,
    user: np.ndarray,
    item: np.ndarray,
) -> np.ndarray:
    user_bias = rng.normal(0, 0.45, len(users))
    item_bias = rng.normal(0, 0.4, len(items)) + 0.08 * np.log(items.activity)
    scores = rng.normal(3.4, 0.55, len(user)) + user_bias[user] + item_bias[item]
    for user_factor, item_factor in zip(users.factors, items.factors, strict=True):
        scores += 0.2 * user_factor[user] * item_factor[item]
    return np.clip(np.rint(scores), 1, 5)


def _format_ids(prefix: str, indices: np.ndarray) -> pl.Series:
    return prefix + pl.Series(indices + 1).cast(pl.String)
