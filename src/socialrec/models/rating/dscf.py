"""DSCF, reconstructed from its abstract and from summaries."""

import torch
from pydantic import Field
from torch import Tensor, nn

from socialrec.core.dataset import UNKNOWN
from socialrec.core.protocols import FitContext, FitResult
from socialrec.models.network import NetworkConfig, declare_dropout, declare_width
from socialrec.models.rating.neumf import pretrain_item_vectors
from socialrec.models.torch_model import TorchModel
from socialrec.nn.aggregation import LEVEL_INIT_SCALE
from socialrec.nn.dropout_mlp import DropoutMLP
from socialrec.nn.embedding import SparseEmbedding
from socialrec.nn.graph import Graph
from socialrec.nn.layers import build_mlp, initialize_glorot
from socialrec.nn.random_walks import sample_random_walks
from socialrec.nn.relevant_items import RelevantItemSearch
from socialrec.nn.sequence import AttentiveLSTM, SequenceAttention
from socialrec.nn.step_context import StepContext


class DSCFConfig(NetworkConfig):
    d: int = declare_width(16)
    dropout: float = declare_dropout(0.2)
    walks: int = Field(4, ge=1, le=100, description="Random walks from each user")
    walk_length: int = Field(4, ge=1, le=100, description="Hops of each random walk")


class DSCF(TorchModel):
    """Deep social collaborative filtering (Fan et al., 2019).

    Each user on a random walk over the trust graph contributes their rating of the item most
    similar to the target. A BiLSTM encodes each walk, and attention pools the walks.
    """

    config_class = DSCFConfig
    stored_names = {
        "user_embedding": "p",
        "item_embedding": "q",
        "relevant_items": "relevant",
        "level_embedding": "level",
        "rating_mlp": "step",
        "walk_encoder": "within_walk",
        "walk_attention": "across_walks",
        "user_mlp": "person",
    }

    def build_layers(self) -> None:
        config, dataset, d = self.config, self.dataset, self.config.d
        self.user_embedding = SparseEmbedding(dataset.user_count, d, config.init_scale)
        self.item_embedding = SparseEmbedding(dataset.item_count, d, config.init_scale)
        self.graph = Graph.from_edges(dataset.links.to_edge_list(), dataset.user_count, "follows")
        self.relevant_items = RelevantItemSearch(dataset)
        level_count = len(dataset.scale.levels)
        self.level_embedding = nn.Parameter(torch.randn(level_count, d) * LEVEL_INIT_SCALE)
        self.rating_mlp = build_mlp(3 * d, d, d)
        self.walk_encoder = AttentiveLSTM(d, self.attend)
        self.walk_attention = SequenceAttention(2 * d, self.attend)
        self.user_mlp = DropoutMLP(3 * d, 2 * d, d, dropout=config.dropout, name="person")
        self.head = DropoutMLP(2 * d, 2 * d, d, 1, dropout=config.dropout, name="head")
        self.apply(initialize_glorot)

    def run_training(self, context: FitContext) -> FitResult:
        pretrain_item_vectors(self.relevant_items.vectors, self, context)
        return super().run_training(context)

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        p, q = self.user_embedding, self.item_embedding
        count, length = self.config.walks, self.config.walk_length
        rater = sample_random_walks(self.graph, user, count, length, step.force_sampling()).ravel()
        rated_item, level = self.relevant_items(rater, item.repeat_interleave(count * length))
        mask = (rated_item != UNKNOWN).view(-1, length)
        inputs = torch.cat(
            [p(rater), self.level_embedding.index_select(0, level), q(rated_item)], 1
        )
        sequences = self.rating_mlp(inputs).unflatten(0, mask.shape) * mask[..., None]
        walks = self.walk_encoder(sequences, mask).unflatten(0, (len(user), count))
        social, ids = self.walk_attention(walks, mask.any(1)), self.compute_pair_ids(user, item)
        h = self.user_mlp(torch.cat([p(user), social], 1), ids, step)
        return self.head(torch.cat([q(item), h], 1), ids, step).squeeze(1)
