"""DeepSoR's solver and features, and node2vec."""

import numpy as np
import torch

from socialrec.core.config import DatasetSizes
from socialrec.core.dataset import UNKNOWN, Links
from socialrec.models.rating.deepsor.node2vec import train_node2vec
from socialrec.nn.graph import Graph
from socialrec.testing.synthetic_data import make_random_ratings
from tests.specs import create_spec, fit_spec

USER_COUNT = 21
CLIQUE = np.arange(USER_COUNT) > 10


def make_two_cliques():
    """Return the links within users 1 to 10 and within 11 to 20, and one link between them."""
    truster, trustee = np.nonzero(np.triu(CLIQUE[:, None] == CLIQUE, 1)[1:])
    return Links(np.append(truster + 1, 1), np.append(trustee, 20))


def test_the_solver_converges_to_the_minimum_of_both_ridge_regressions():
    dataset = make_random_ratings(0, density=0.4)
    spec = create_spec("deepsor", d=3, trust_weight=2, penalty=3, init_scale=0.5)
    model, rows = spec.create_model(dataset), dataset.interactions
    prior = model.prior_network(model.social_features)

    def compute_gradients():
        p, q = (factors.double().requires_grad_() for factors in (model.p, model.q))
        errors = (p[rows.user] * q[rows.item]).sum(1) - torch.tensor(rows.rating + 0.5)
        penalties = 2 * (p - prior).square().sum() + 3 * (q - q[1:].mean(0).detach()).square().sum()
        return torch.autograd.grad(errors.square().sum() + penalties, [p, q])

    for _ in range(40):
        model.solve_user_factors(model.p)
    assert compute_gradients()[0].abs().max() < 1e-3 < (model.p - prior).abs().max()
    for _ in range(500):
        model.run_solver_epoch(lr=0)
    assert torch.cat(compute_gradients()).abs().max() < 1e-2


def test_node2vec_separates_two_cliques():
    graph = Graph.from_undirected_edges(make_two_cliques().to_edge_list(), USER_COUNT, "friends")
    embeddings = train_node2vec(graph, 8, seed=0)
    assert not embeddings[UNKNOWN].any()
    nearest = (embeddings[1:] @ embeddings[1:].T).argsort(1)[:, -5:] + 1
    assert (CLIQUE[nearest] == CLIQUE[1:, None]).all()


def test_the_social_features_average_the_nearest_node2vec_embeddings():
    dataset = make_random_ratings(0, USER_COUNT).replace(links=make_two_cliques())
    model = fit_spec(create_spec("deepsor", {"epochs": 1}, related=3), dataset, None).fitted.model
    graph = Graph.from_undirected_edges(dataset.links.to_edge_list(), USER_COUNT, "friends")
    embeddings = train_node2vec(graph, model.social_features.shape[1], model.train_config.seed)[1:]
    nearest = (embeddings @ embeddings.T / np.linalg.norm(embeddings, axis=1)).argsort(1)[:, -3:]
    np.testing.assert_allclose(model.social_features[1:], embeddings[nearest].mean(1), atol=1e-6)
    assert not model.social_features[UNKNOWN].any()


def test_the_default_batch_size_follows_the_user_count():
    sizes = DatasetSizes(user_count=5000, item_count=10, interaction_count=40_000, link_count=0)
    assert create_spec("deepsor").resolve_batch_size(sizes).train.batch_size == 50
