"""NeuMF, and the item vectors that GHSCF and DSCF take from it."""

from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from socialrec.core.protocols import FitContext
from socialrec.core.updates import DatasetChange
from socialrec.models.network import NetworkConfig, declare_dropout, declare_width
from socialrec.models.rating.embedding_updates import train_changed_embeddings
from socialrec.models.submodels import create_submodel, fit_submodel
from socialrec.models.torch_model import TorchModel
from socialrec.nn.dropout_mlp import DropoutMLP
from socialrec.nn.embedding import SparseEmbedding
from socialrec.nn.layers import initialize_glorot
from socialrec.nn.step_context import StepContext

MLP_WIDTHS = 32, 16, 8


class NeuMFConfig(NetworkConfig):
    d: int = declare_width(16)
    dropout: float = declare_dropout(0.2)


class NeuMF(TorchModel):
    """Neural collaborative filtering (He et al., 2017), adapted to ratings. It ignores the links.

    One branch multiplies a user's and an item's embedding elementwise, another feeds two more to an
    MLP, and a linear layer combines them. A row of a table holds both branches' embeddings.
    """

    config_class = NeuMFConfig
    stored_names = {"user_embedding": "p", "item_embedding": "q", "output_layer": "out"}

    def build_layers(self) -> None:
        config, d = self.config, self.config.d
        self.user_embedding = SparseEmbedding(self.dataset.user_count, 2 * d, config.init_scale)
        self.item_embedding = SparseEmbedding(self.dataset.item_count, 2 * d, config.init_scale)
        self.mlp = DropoutMLP(2 * d, *MLP_WIDTHS, dropout=config.dropout, name="mlp")
        self.output_layer = nn.Linear(d + MLP_WIDTHS[-1], 1)
        self.apply(initialize_glorot)

    def forward(self, user: Tensor, item: Tensor, step: StepContext) -> Tensor:
        p, p_mlp = self.user_embedding(user).chunk(2, 1)
        q, q_mlp = self.item_embedding(item).chunk(2, 1)
        hidden = self.mlp(torch.cat([p_mlp, q_mlp], 1), self.compute_pair_ids(user, item), step)
        return self.output_layer(torch.cat([p * q, hidden.relu()], 1)).squeeze(1)

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        super().update_from(previous, change)
        train_changed_embeddings(self, change, self.user_embedding, self.item_embedding)


def pretrain_item_vectors(vectors: Tensor, parent: TorchModel, context: FitContext) -> None:
    """Fit a NeuMF on the data of `parent`, and fill `vectors` with its unit-length item rows."""
    neumf = cast(NeuMF, create_submodel("neumf", parent, d=vectors.shape[1] // 2))
    fit_submodel(neumf, parent, context, "neumf_epochs")
    vectors.copy_(normalize(neumf.item_embedding.weight))
