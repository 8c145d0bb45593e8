"""SR-BS's attention over each node's ratings (meta-paths 1 and 6), with signed offsets.

The other six paths are omitted. Those over trust add nothing to the neighbor rating features, and
the item similarity graph is built from rating values, so it leaks a training row's label.

Trainable embeddings would memorize the training ratings within two epochs. These are fixed: they
follow from the incidence matrix, so a new user has one without training.
"""

import numpy as np
import torch

from socialrec.core.sparse import Adjacency
from socialrec.features.graph_convolution import MIN_EMBEDDING_DEGREE
from socialrec.features.node_statistics import LOG_DEGREE_SCALE
from socialrec.features.rating_features import RatingFeatureExtractor
from socialrec.nn.aggregation import RatingAggregator
from socialrec.nn.attention import AttentionFunction
from socialrec.nn.devices import use_torch_defaults
from socialrec.nn.embedding import FrozenEmbedding
from socialrec.nn.graph import RatingGraph
from socialrec.nn.layers import initialize_glorot
from socialrec.nn.meta_paths import MetaPathEncoder
from socialrec.nn.towers import TwoTowers

MAX_OFFSET = 6
"""In half units of the scale, in either direction."""
OFFSET_COUNT = 2 * MAX_OFFSET + 1
MEAN_SHRINKAGE = 3
TASTE_SCALE = 2


class RatingTowers(TwoTowers):
    """The graphs and embeddings are empty until `build_inputs`. Cached encodings need neither."""

    def __init__(self, d: int, fanout: int, dropout: float, attend: AttentionFunction) -> None:
        no_edges = np.empty(0, np.int32)
        empty_graph = RatingGraph(
            Adjacency(np.zeros(1, np.int64), no_edges, no_edges), no_edges, OFFSET_COUNT, ""
        )
        user_encoder, item_encoder = (
            MetaPathEncoder(RatingAggregator(empty_graph, fanout, d, attend), None, [], d, dropout)
            for _ in range(2)
        )
        embeddings = FrozenEmbedding(torch.empty(0, d)), FrozenEmbedding(torch.empty(0, d))
        super().__init__(*embeddings, user_encoder, item_encoder)
        self.apply(initialize_glorot)

    @property
    def needs_inputs(self) -> bool:
        return not self.cached_outputs and len(self.item_embedding) == 0

    @use_torch_defaults()
    def build_inputs(self, extractor: RatingFeatureExtractor) -> None:
        """Label each rating with its offset, and embed each node by its log degree and taste."""
        dataset, device = extractor.dataset, self._device
        rows, ratings = dataset.interactions, dataset.normalized_ratings
        for name, adjacency, peer, taste in (
            ("user", dataset.by_user, rows.item, extractor.user_taste),
            ("item", dataset.by_item, rows.user, extractor.item_taste),
        ):
            # The peer's mean, because the node's own would include the masked target rating.
            mean = np.bincount(peer, ratings)[peer] / (np.bincount(peer)[peer] + MEAN_SHRINKAGE)
            offset = np.rint(2 * (ratings - mean)).clip(-MAX_OFFSET, MAX_OFFSET) + MAX_OFFSET
            graph = RatingGraph(adjacency, offset, OFFSET_COUNT, name).to(device)
            getattr(self, f"{name}_encoder").own_ratings.graph = graph

            embedding, degree = getattr(self, f"{name}_embedding"), adjacency.degree
            weight = np.zeros((len(degree), embedding.weight.shape[1]), np.float32)
            weight[:, 0] = np.log1p(degree) / LOG_DEGREE_SCALE
            weight[:, 1 : 1 + taste.shape[1]] = TASTE_SCALE * taste[:, : weight.shape[1] - 1]
            weight[degree < MIN_EMBEDDING_DEGREE] = 0
            embedding.weight = torch.from_numpy(weight).to(device)
