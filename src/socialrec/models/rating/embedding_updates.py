"""Updates of the networks that know a user or an item by its embedding alone."""

import logging

import numpy as np

from socialrec.core.protocols import FitContext
from socialrec.core.updates import DatasetChange
from socialrec.models.torch_model import TorchModel
from socialrec.nn.devices import use_torch_defaults
from socialrec.nn.embedding import SparseEmbedding
from socialrec.training.loop import run_training_loop
from socialrec.training.trainer import Objective

MIN_CHANGED_SHARE = 0.25
"""Of a node's rows. Below it, a restarted optimizer adds more noise than the rows add signal."""


@use_torch_defaults()
def train_changed_embeddings(
    model: TorchModel,
    change: DatasetChange,
    user_embedding: SparseEmbedding,
    item_embedding: SparseEmbedding,
) -> None:
    """Repeat the training epochs for the users and items whose rows are largely new.

    All other weights stay as they are.
    """
    dataset, interactions = model.dataset, model.dataset.interactions
    changed_counts = np.bincount(change.interactions.item, minlength=dataset.item_count)
    is_user_selected = change.compute_user_shares(dataset) >= MIN_CHANGED_SHARE
    is_item_selected = changed_counts >= MIN_CHANGED_SHARE * dataset.by_item.degree.clip(1)
    rows = np.flatnonzero(is_user_selected[interactions.user] | is_item_selected[interactions.item])
    state = {key: array.copy() for key, array in model.get_state().items()}
    objective = Objective(model, len(rows), model.compute_loss, model.to_tensor(rows))
    model.train()
    run_training_loop(objective, model.train_config, FitContext(log_level=logging.DEBUG))
    users, items = (
        model.to_tensor(np.flatnonzero(m)) for m in (is_user_selected, is_item_selected)
    )
    user_rows, item_rows = user_embedding.weight[users], item_embedding.weight[items]
    model.set_state(state)
    user_embedding.weight[users], item_embedding.weight[items] = user_rows, item_rows
