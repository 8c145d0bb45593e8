"""Weighted user graphs that follow from the trust graph alone."""

import numpy as np

from socialrec.core.dataset import Dataset
from socialrec.core.sparse import CSRMatrix
from socialrec.features.cooccurrence import CooccurrenceIndex
from socialrec.features.graphs import get_co_follow_graph
from socialrec.features.item_similarity import scale_weights

SOCIAL_RELATIONS = ("friend", "follower", "co-followed user", "user in the same circle")
"""As explanations name them. They are keys in saved models, in the input order of the head."""
CIRCLE_SIZE = 100
"""A user's circle is the users who share the most undirected neighbors with them."""
LINK_SHRINKAGE = 2.0

SocialGraphs = dict[str, CSRMatrix]


def build_social_graphs(dataset: Dataset) -> SocialGraphs:
    truster, trustee, trust = dataset.links.to_edge_list()
    users = np.arange(dataset.user_count, dtype=np.int32)
    source = np.concatenate([truster, trustee, users])
    target = np.concatenate([trustee, truster, users])
    degree = np.bincount(source)
    # A link between users of low degree is more informative than one between hubs.
    link_weight = trust * (degree[truster] * degree[trustee]) ** -0.5
    co_followed = get_co_follow_graph(dataset)
    edge_lists = (
        (truster, trustee, link_weight),
        (trustee, truster, link_weight),
        (co_followed.node, co_followed.neighbor, np.ones(len(co_followed.node))),
    )
    ones = np.ones(len(users))
    graphs = [
        scale_weights(CSRMatrix.from_edges(node, other, weight, len(users)).sort_neighbors(), ones)
        for node, other, weight in edge_lists
    ]
    user_weight = (degree + LINK_SHRINKAGE) ** -0.5
    index = CooccurrenceIndex.from_sampled_edges(source, target, degree**-0.5, user_weight)
    graphs.append(scale_weights(index.build_neighbor_matrix(CIRCLE_SIZE), user_weight))
    return dict(zip(SOCIAL_RELATIONS, graphs, strict=True))
