"""SR-BS's derived graphs, and the control experiments on the trust graph."""

import dataclasses
import logging

import numpy as np

from socialrec.core.dataset import Dataset, Links, cache_feature
from socialrec.core.memory import check_memory
from socialrec.core.sections import GraphsConfig
from socialrec.core.sparse import EdgeList
from socialrec.features.cooccurrence import count_cooccurrences, sample_edges

log = logging.getLogger(__name__)

CO_FOLLOW_KEY, ITEM_SIMILARITY_KEY = "co_followed", "similar"


@cache_feature(CO_FOLLOW_KEY, EdgeList)
def get_co_follow_graph(dataset: Dataset) -> EdgeList:
    """For each user, the users who share the most followers with them, `tau` at least (Eq. 1)."""
    config, user_count = dataset.graphs_config, dataset.user_count
    needs = {"lower graphs.co_followed": 20 * user_count * config.co_followed}
    check_memory("building the co-follow graph", needs)
    links = dataset.links[_sample_hub_edges(dataset.links.truster, "follows", config)]
    return count_cooccurrences(
        links.truster, links.trustee, None, user_count, config.tau - 0.5, config.co_followed
    )


@cache_feature(ITEM_SIMILARITY_KEY, EdgeList)
def get_item_similarity_graph(dataset: Dataset) -> EdgeList:
    """For each item, the items of highest similarity, which must exceed 1 (Eq. 2, 3)."""
    config, item_count = dataset.graphs_config, dataset.item_count
    needs = {
        "lower graphs.similar": 20 * item_count * config.similar,
        "use fewer rows": 70 * len(dataset.interactions),
    }
    check_memory("building the item similarity graph", needs)
    rows = dataset.interactions[_sample_hub_edges(dataset.interactions.user, "ratings", config)]
    values = None
    if dataset.has_ratings:  # an unrated row counts as the mean rating
        scale = dataset.scale
        ratings = np.nan_to_num(rows.get_ratings(), nan=scale.mean)
        values = scale.clip_ratings(ratings) / scale.unit_size
    return count_cooccurrences(rows.user, rows.item, values, item_count, 1.0, config.similar)


def apply_trust_control(links: Links, user_count: int, config: GraphsConfig) -> Links:
    """Return `links` as they are, shuffled or removed, as `graphs.trust` says."""
    if config.trust == "removed":
        return links[:0]
    if config.trust == "shuffled":
        permutation = np.arange(user_count, dtype=np.int32)
        np.random.default_rng(config.seed).shuffle(permutation[1:])
        truster, trustee = permutation[links.truster], permutation[links.trustee]
        return dataclasses.replace(links, truster=truster, trustee=trustee)
    return links


def _sample_hub_edges(user: np.ndarray, noun: str, config: GraphsConfig) -> np.ndarray | slice:
    if hub_count := (np.bincount(user) > config.hub).sum():
        log.warning(
            "users with more than %s %s: %d. The graphs use a sample of each one's (graphs.hub)",
            *(f"{config.hub:,}", noun, hub_count),
        )
    return sample_edges(user, config.hub, config.seed)
