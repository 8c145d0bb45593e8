"""Small seeded datasets with a known structure. Most come with validation rows."""

import numpy as np

from socialrec.core.dataset import Dataset, Interactions, Links
from socialrec.core.sections import GraphsConfig

GRAPHS_CONFIG = GraphsConfig(co_followed=10, similar=10)


def make_dataset(
    user_count: int, item_count: int, interactions: Interactions, links: Links | None = None
) -> Dataset:
    return Dataset(
        user_count, item_count, interactions, links or Links(), graphs_config=GRAPHS_CONFIG
    )


def make_random_ratings(
    seed: int,
    user_count: int = 14,
    item_count: int = 12,
    density: float = 0.3,
    link_density: float = 0.2,
) -> Dataset:
    """Without structure. Index 1, like `UNKNOWN`, has no ratings or links."""
    rng = np.random.default_rng(seed)
    user, item = _sample_pairs(rng, user_count, item_count, density)
    links = _sample_links(rng, user_count, link_density)
    interactions = Interactions(user, item, rng.integers(1, 9, len(user)) / 2)
    return make_dataset(user_count, item_count, interactions, links)


def make_biased_ratings(
    seed: int = 0, user_count: int = 120, item_count: int = 80, link_density: float = 0.04
) -> tuple[Dataset, Interactions]:
    """Strong user and item biases with little noise. The links carry no signal."""
    rng = np.random.default_rng(seed)
    user, item = _sample_pairs(rng, user_count, item_count, 0.3)
    rating = 3 + rng.choice([-1, 1], user_count)[user] + rng.choice([-0.5, 0.5], item_count)[item]
    rows = Interactions(user, item, rating + rng.choice([-0.5, 0, 0, 0, 0, 0.5], len(user)))
    is_held_out = rng.random(len(user)) < 0.15
    links = _sample_links(rng, user_count, link_density)
    return make_dataset(user_count, item_count, rows[~is_held_out], links), rows[is_held_out]


def make_community_ratings(
    seed: int = 0, user_count: int = 400, item_count: int = 60
) -> tuple[Dataset, Interactions]:
    """Four communities that rate alike. Everyone follows some experts of their own community.

    Experts rate much and with little noise. The validation rows belong to the other users.
    """
    rng, users = np.random.default_rng(seed), np.arange(user_count)
    community, is_expert = users % 4, (users >= 4) & (users < 44)
    preference = np.array([-1, -0.4, 0.4, 1])[:, None] + rng.normal(0, 0.4, (4, item_count))
    is_known = (rng.random((4, item_count)) < 0.6)[community]
    probability = np.where(is_expert, 0.6, 0.15)[:, None] * is_known
    probability[0] = probability[:, 0] = 0
    user, item = _find_pairs(rng.random(probability.shape) < probability)
    noise = rng.normal(0, np.where(is_expert, 0.1, 0.7)[user])
    rows = Interactions(
        user, item, np.rint(3 + preference[community[user], item] + noise).clip(1, 5)
    )
    is_held_out = ~is_expert[user] & (rng.random(len(user)) < 0.6)
    follows = (community[:, None] == community) & is_expert
    follows &= rng.random((user_count, user_count)) < 0.5
    follows[0] = follows[np.diag_indices(user_count)] = False
    links = Links(*_find_pairs(follows))
    return make_dataset(user_count, item_count, rows[~is_held_out], links), rows[is_held_out]


def make_expert_ratings(
    seed: int = 0, user_count: int = 120, item_count: int = 200, expert_count: int = 5
) -> tuple[Dataset, Interactions]:
    """A few users, whom everyone follows, rate items accurately. The validation rows are theirs."""
    rng = np.random.default_rng(seed)
    is_expert = np.arange(user_count) <= expert_count
    probability = np.where(is_expert, 0.9, 0.1)[:, None] * (np.arange(item_count) > 0)
    probability[0] = 0
    user, item = _find_pairs(rng.random(probability.shape) < probability)
    quality = rng.integers(1, 6, item_count)[item]
    rating = np.where(is_expert[user], quality, rng.integers(1, 6, len(user)))
    rows = Interactions(user, item, (rating + rng.normal(0, 0.4, len(user))).clip(1, 5))
    is_held_out = is_expert[user] & (rng.random(len(user)) < 0.3)
    follows = rng.random((user_count, user_count)) < np.where(is_expert, 0.9, 0.02)
    follows[is_expert] = follows[:, 0] = follows[np.diag_indices(user_count)] = False
    links = Links(*_find_pairs(follows))
    return make_dataset(user_count, item_count, rows[~is_held_out], links), rows[is_held_out]


def make_community_clicks(
    seed: int = 0, user_count: int = 160, item_count: int = 100, rated_share: float = 0
) -> tuple[Dataset, Interactions]:
    """Four communities, each of which prefers its own items and follows its own members.

    Rows have counts and times without signal, and `rated_share` of them a rating. Some items are
    far more popular than others. Index 1, like `UNKNOWN`, has no interactions or links.
    """
    rng, users, items = np.random.default_rng(seed), np.arange(user_count), np.arange(item_count)
    is_own = users[:, None] % 4 == items % 4
    probability = np.where(is_own, 0.9, 0.02) * np.linspace(0.2, 1, item_count)
    probability[:2] = probability[:, :2] = 0
    user, item = _find_pairs(rng.random(probability.shape) < probability)
    rating = np.where(is_own[user, item], rng.integers(4, 6, len(user)), 1.0)
    rating[rng.random(len(user)) >= rated_share] = np.nan
    count, time = rng.geometric(0.7, len(user)).astype(np.float32), rng.uniform(0, 1e6, len(user))
    rows = Interactions(user, item, rating if rated_share else None, count, time)
    is_held_out = rng.random(len(user)) < 0.2
    links = _sample_links(rng, user_count, 0.12)
    links = links[links.truster % 4 == links.trustee % 4]
    return make_dataset(user_count, item_count, rows[~is_held_out], links), rows[is_held_out]


def _sample_pairs(
    rng: np.random.Generator, row_count: int, column_count: int, density: float
) -> tuple[np.ndarray, np.ndarray]:
    mask = rng.random((row_count, column_count)) < density * rng.uniform(0, 2, (row_count, 1))
    mask[:2] = mask[:, :2] = False
    return _find_pairs(mask)


def _sample_links(rng: np.random.Generator, user_count: int, density: float) -> Links:
    links = Links(*_sample_pairs(rng, user_count, user_count, density))
    return links[links.truster != links.trustee]


def _find_pairs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.nonzero(mask)
    return rows.astype(np.int32), columns.astype(np.int32)
