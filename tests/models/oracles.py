"""Comparing a model with a reference implementation of its equations, one pair at a time."""

import torch

from socialrec.nn.embedding import EMBEDDING_LEAF, SparseEmbedding
from socialrec.nn.step_context import StepContext
from tests.specs import create_spec

TOLERANCES = {"atol": 2e-5, "rtol": 1e-3}


def build_model(name, dataset, train=None, **settings):
    """Return the untrained model, with noise on its parameters: a zero bias would hide its loss."""
    model = create_spec(name, train, **{"init_scale": 1} | settings).create_model(dataset)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator).to(model.device)
    return model


def get_embeddings(model):
    return [module for module in model.modules() if isinstance(module, SparseEmbedding)]


def get_parameters(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def compute_loss_and_gradients(model, rows, step):
    """Return the loss, each parameter's gradient, and each embedding's as a dense matrix."""
    loss = model.compute_loss(rows, step)
    inputs = [*get_parameters(model), EMBEDDING_LEAF]
    *gradients, _ = torch.autograd.grad(loss, inputs, materialize_grads=True)
    for embedding in get_embeddings(model):
        gradients.append(
            torch.zeros_like(embedding.weight).index_add(0, *embedding.pop_gradients())
        )
    return [loss, *gradients]


class AdjacencyLists:
    """The graphs as Python lists, without `masked_rows`. A rating is (neighbor, row)."""

    def __init__(self, dataset, masked_rows=()):
        self.by_user, self.trustees = ([[] for _ in range(dataset.user_count)] for _ in range(2))
        self.by_item = [[] for _ in range(dataset.item_count)]
        pairs = zip(dataset.interactions.user, dataset.interactions.item, strict=True)
        for row, (user, item) in enumerate(pairs):
            if row not in masked_rows:
                self.by_user[user].append((item, row))
                self.by_item[item].append((user, row))
        for truster, trustee in zip(dataset.links.truster, dataset.links.trustee, strict=True):
            self.trustees[truster].append(trustee)


def compute_softmax_mean(scores, rows, width):
    """Return the mean of `rows` weighted by the softmax of `scores`, or zeros without rows."""
    if not rows:
        return torch.zeros(width)
    return torch.stack(scores).flatten().softmax(0) @ torch.stack(rows)


def assert_matches_reference(model, reference, training_reference=None):
    """Check the loss and the gradients, and then the scores.

    `reference(model, graphs, user, item, *embedding_weights)` returns a normalized rating.
    """
    dataset = model.dataset
    rows = torch.arange(0, len(dataset.interactions), 4)
    weights = [embedding.weight.clone().requires_grad_() for embedding in get_embeddings(model)]

    def score_pairs(score, graphs, user, item):
        pairs = zip(user.tolist(), item.tolist(), strict=True)
        return torch.stack([score(model, graphs, *pair, *weights).reshape(()) for pair in pairs])

    user, item, _ = model.get_batch(rows)
    graphs = AdjacencyLists(dataset, rows.tolist())
    scores = score_pairs(training_reference or reference, graphs, user, item)
    loss = (scores - model.to_tensor(dataset.normalized_ratings)[rows]).square().mean() / 2
    inputs = get_parameters(model) + weights
    expected = [loss, *torch.autograd.grad(loss, inputs, materialize_grads=True)]
    assert expected[-1].abs().max() > 1e-4
    actual = compute_loss_and_gradients(model, rows, StepContext(7))
    torch.testing.assert_close(actual, expected, **TOLERANCES)

    user = torch.arange(dataset.user_count)
    item = user * 5 % dataset.item_count
    with torch.no_grad():
        expected = score_pairs(reference, AdjacencyLists(dataset), user, item)
        torch.testing.assert_close(model.score_pairs(user, item), expected, **TOLERANCES)
