"""ConsisRec."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from socialrec.core.dataset import UNKNOWN, Dataset, cache_feature
from socialrec.core.sparse import EdgeList
from socialrec.features.cooccurrence import CooccurrenceIndex
from socialrec.models.network import (
    OPTIMIZER_SEARCH_SPACE,
    NetworkConfig,
    declare_neighbor_fanout,
    declare_rating_fanout,
)
from socialrec.models.rating.consisrec.sampling import sample_candidates, sample_padded_candidates
from socialrec.models.torch_model import TorchModel
from socialrec.nn.aggregation import pool_neighbors
from socialrec.nn.embedding import SparseEmbedding
from socialrec.nn.graph import Graph, RatingGraph
from socialrec.nn.layers import initialize_glorot
from socialrec.nn.neighborhood import Neighborhood
from socialrec.nn.sampling.numba_backend import EMPTY
from socialrec.nn.step_context import StepContext

SEED_BOUND, SEED_SALT = 2**31, 1

Candidates = tuple[Neighborhood, Neighborhood]
"""Those by rating and those by link. A slot holds `node * relation_count + relation`."""


class ConsisRecConfig(NetworkConfig):
    search_space = OPTIMIZER_SEARCH_SPACE | {"model.kept": [0.4, 0.6, 0.8]}

    rated: int = declare_rating_fanout(30, maximum=1000)
    related: int = declare_neighbor_fanout(20, maximum=1000)
    kept: float = Field(
        0.6, ge=0, le=1, description="Share of those neighbors that a pair aggregates"
    )


class ConsisRec(TorchModel):
    """Consistent neighbor aggregation (Yang et al., 2021).

    Users and items are the nodes of one graph, whose relations are the rating levels and the link.
    Each pair forms a query, samples the neighbors whose embeddings are close to it, and aggregates
    them with attention by relation. One table holds the items' embeddings and then the users'.
    """

    config_class = ConsisRecConfig
    rows_per_user = 1
    stored_names = {
        "embedding": "nodes",
        "node_score": "of_node",
        "relation_score": "of_relation",
        "combine": "join",
    }

    def build_layers(self) -> None:
        config, dataset, d = self.config, self.dataset, self.config.d
        user_count, item_count = dataset.user_count, dataset.item_count
        self.relation_count = len(dataset.scale.levels) + 1
        self.embedding = SparseEmbedding(item_count + user_count, d, config.init_scale)
        self.embedding.weight[item_count + UNKNOWN] = 0
        self.by_user = RatingGraph.from_raw_ratings(dataset, "user")
        self.by_item = RatingGraph.from_raw_ratings(dataset, "item")
        user_edges = dataset.links.to_edge_list()
        self.user_graph = Graph.from_undirected_edges(user_edges, user_count, "friends")
        item_edges = get_jaccard_graph(dataset, config.related)
        self.item_graph = Graph.from_edges(item_edges, item_count, "twins")
        # The query only sets the sampling probabilities, so no gradient reaches it.
        self.query = nn.Linear(2 * d, d).requires_grad_(False)
        self.node_score = nn.Linear(d, 1, bias=False)
        self.relation_score = nn.Parameter(torch.zeros(self.relation_count))
        self.combine = nn.Linear(2 * d, d)
        self.apply(initialize_glorot)
        # The initial prediction is then the mean rating.
        nn.init.constant_(self.combine.bias, (dataset.scale.one_based_mean / d) ** 0.5)

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        step, pair_ids = step.force_sampling(), self.compute_pair_ids(user, item)
        offset = self.dataset.item_count
        p, q = self.embedding(user + offset), self.embedding(item)
        of_user = self._sample_candidates(user, self.by_user, self.user_graph, (0, offset), step)
        of_item = self._sample_candidates(item, self.by_item, self.item_graph, (offset, 0), step)
        h = self._aggregate_neighbors(p, q, of_user, pair_ids, step)
        z = self._aggregate_neighbors(q, p, of_item, ~pair_ids, step)
        return (h * z).sum(1) - self.dataset.scale.one_based_mean

    def _sample_candidates(
        self,
        nodes: Tensor,
        rating_graph: RatingGraph,
        link_graph: Graph,
        offsets: tuple[int, int],
        step: StepContext,
    ) -> Candidates:
        """Sample both graphs. `offsets` are where each one's neighbors begin in the table."""
        rated = step.sample_neighbors(rating_graph, nodes, self.config.rated)
        linked = step.sample_neighbors(link_graph, nodes, self.config.related)
        level_count = link_relation = rating_graph.level_count
        rated_node, level = rated.source // level_count + offsets[0], rated.source % level_count
        rating_label = rated_node * self.relation_count + level
        link_label = (linked.source + offsets[1]) * self.relation_count + link_relation
        return (
            Neighborhood(rated.indptr, rating_label.masked_fill(~rated.mask, EMPTY)),
            Neighborhood(linked.indptr, link_label.masked_fill(~linked.mask, EMPTY)),
        )

    def _aggregate_neighbors(
        self, own: Tensor, other: Tensor, candidates: Candidates, ids: Tensor, step: StepContext
    ) -> Tensor:
        query = self.query(torch.cat([own, other], 1).detach())
        seeds = step.sample_integers(SEED_BOUND, ids, SEED_SALT)
        sample = self._sample_consistent_neighbors(*candidates, query, seeds)
        labels, source = step.find_unique(sample.source, len(self.embedding) * self.relation_count)
        rows, relation = self.embedding(labels // self.relation_count), labels % self.relation_count
        scores = self.node_score(rows).squeeze(1) + self.relation_score.index_select(0, relation)
        pooled = pool_neighbors(self.attend, rows, Neighborhood(sample.indptr, source), scores)
        return self.combine(torch.cat([own, pooled], 1)).relu()

    def _sample_consistent_neighbors(
        self, rated: Neighborhood, linked: Neighborhood, query: Tensor, seeds: Tensor
    ) -> Neighborhood:
        config, inputs = self.config, (query, self.embedding.weight, seeds)
        width, options = config.rated + config.related, (self.relation_count, config.kept)
        if not query.is_cpu:
            padded = torch.cat([rated.to_padded(config.rated), linked.to_padded(config.related)], 1)
            source = sample_padded_candidates(padded, *inputs, *options).flatten()
            return Neighborhood(torch.arange(0, len(source) + 1, width, device=self.device), source)
        tensors = rated.indptr, rated.source, linked.indptr, linked.source, *inputs
        labels = sample_candidates(*(tensor.numpy() for tensor in tensors), *options, width)
        mask = labels != EMPTY
        indptr = np.append(0, mask.sum(1).cumsum())
        return Neighborhood(self.to_tensor(indptr), self.to_tensor(labels[mask]))


def get_jaccard_graph(dataset: Dataset, k: int) -> EdgeList:
    """Link items whose raters have a Jaccard index above 1/2, among the `k` nearest by cosine."""

    @cache_feature(f"jaccard_{k}", EdgeList)
    def get_feature(dataset: Dataset) -> EdgeList:
        degree, rows = dataset.by_item.degree.clip(1), dataset.interactions
        weights = np.ones(dataset.user_count), degree**-0.5
        index = CooccurrenceIndex.from_sampled_edges(rows.user, rows.item, *weights)
        item, neighbor, similarity = index.find_top_neighbors(k)
        intersection = np.rint(similarity * degree[neighbor] ** 0.5)
        mask = 2 * intersection > degree[item] + degree[neighbor] - intersection
        return EdgeList(item[mask], neighbor[mask], intersection[mask])

    return get_feature(dataset)
