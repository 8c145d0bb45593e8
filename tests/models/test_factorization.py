"""The SGD kernels of the factor models, against autograd of their objectives."""

import dataclasses

import networkx as nx
import numpy as np
import pytest
import torch

from socialrec.core.dataset import UNKNOWN, Interactions, Links
from socialrec.features.agreement import compute_agreement
from socialrec.models.rating.factorization.base import compute_initial_factors
from socialrec.models.rating.factorization.locabal import compute_reputation
from socialrec.models.rating.factorization.terms import LOGISTIC_LOSS, DotProductTerm
from socialrec.recommend.fold_in import add_users
from socialrec.testing.synthetic_data import make_random_ratings
from tests.specs import create_spec, fit_spec

PENALTY, TRUST_WEIGHT, OWN_SHARE = 0.3, 0.7, 0.6

DATASET = make_random_ratings(0, density=0.4)
LINK_WEIGHTS = np.random.default_rng(0).integers(1, 5, len(DATASET.links)) / 2
DATASET = DATASET.replace(links=dataclasses.replace(DATASET.links, weight=LINK_WEIGHTS))
INTERACTIONS, LINKS = DATASET.interactions, DATASET.links

# The dataset as dense matrices, with ratings from 1 to 4.5 and trust up to 1.
RATINGS = torch.zeros(DATASET.user_count, DATASET.item_count, dtype=torch.float64)
RATINGS[INTERACTIONS.user, INTERACTIONS.item] = torch.tensor(INTERACTIONS.rating + 0.5)
IS_RATED, SIGMOID_TARGETS = (RATINGS > 0).double(), (RATINGS - 1) / 3.5
TRUST = torch.zeros(DATASET.user_count, DATASET.user_count, dtype=torch.float64)
TRUST[LINKS.truster, LINKS.trustee] = torch.tensor(LINK_WEIGHTS / 2)
IS_LINKED, TRANSITIONS = (TRUST > 0).double(), TRUST / TRUST.sum(1, True).clamp(min=1e-9)


def sum_squares(rows):
    return rows.square().sum(1)


def compute_rating_loss(predictions, targets, p, q, weight=1):
    penalty = PENALTY * (sum_squares(p)[:, None] + sum_squares(q))
    return (IS_RATED * (weight * (predictions - targets) ** 2 + penalty)).sum() / 2


def compute_sigmoid_loss(p, q):
    return compute_rating_loss((p @ q.T).sigmoid(), SIGMOID_TARGETS, p, q)


def compute_rste_factors(embeddings):
    ensemble = OWN_SHARE * embeddings + (1 - OWN_SHARE) * TRANSITIONS @ embeddings
    return torch.where(TRUST.sum(1, True) > 0, ensemble, embeddings)


def compute_pmf_loss(p, q, **_):
    return compute_rating_loss(p @ q.T, RATINGS, p, q)


def compute_rste_loss(embeddings, q, **_):
    predictions = (compute_rste_factors(embeddings) @ q.T).sigmoid()
    return compute_rating_loss(predictions, SIGMOID_TARGETS, embeddings, q)


def compute_socialmf_loss(p, q, **_):
    distances = sum_squares(p - TRANSITIONS @ p) * (TRUST.sum(1) > 0)
    return compute_sigmoid_loss(p, q) + TRUST_WEIGHT / 2 * distances.sum()


def compute_soreg_loss(p, q, **_):
    centered = (RATINGS - RATINGS.sum(1, True) / IS_RATED.sum(1, True).clamp(min=1)) * IS_RATED
    shared_squares = centered**2 @ IS_RATED.T
    pearson = (centered @ centered.T / (shared_squares * shared_squares.T).sqrt()).nan_to_num(
        0, 0, 0
    )
    distances = IS_LINKED * (1 + pearson) / 2 * (p[:, None] - p).square().sum(2)
    return compute_pmf_loss(p, q) + TRUST_WEIGHT / 2 * distances.sum()


def compute_sorec_loss(p, q, z, **_):
    out_degree, in_degree = IS_LINKED.sum(1, True), IS_LINKED.sum(0)
    targets = TRUST * (in_degree / (out_degree + in_degree).clamp(min=1)).sqrt()
    link_losses = TRUST_WEIGHT * ((p @ z.T).sigmoid() - targets) ** 2 + PENALTY * sum_squares(z)
    return compute_sigmoid_loss(p, q) + (IS_LINKED * link_losses).sum() / 2


def compute_locabal_loss(p, q, bilinear_matrix, **_):
    unit_vectors = torch.nn.functional.normalize(RATINGS)
    errors = unit_vectors @ unit_vectors.T - p @ bilinear_matrix @ p.T
    link_losses = TRUST_WEIGHT * errors**2 + PENALTY * bilinear_matrix.square().sum()
    weight = torch.tensor(compute_reputation(DATASET))[:, None]
    return compute_rating_loss(p @ q.T, RATINGS, p, q, weight) + (IS_LINKED * link_losses).sum() / 2


def compute_trustsvd_loss(embeddings, q, user_bias, item_bias, **_):
    count = DATASET.item_count
    y, p, z = embeddings[:count], embeddings[count::2], embeddings[count + 1 :: 2]
    user_scale, item_scale, truster_scale, trustee_scale = (
        m.sum(1).clamp(min=1) ** -0.5 for m in (IS_RATED, IS_RATED.T, IS_LINKED, IS_LINKED.T)
    )
    x = p + user_scale[:, None] * (IS_RATED @ y) + truster_scale[:, None] * (IS_LINKED @ z)
    errors = RATINGS[RATINGS > 0].mean() + user_bias[:, None] + item_bias + x @ q.T - RATINGS
    user_norms = user_scale * (user_bias**2 + sum_squares(p))
    user_norms += IS_RATED @ (item_scale * sum_squares(y))
    user_norms += IS_LINKED @ (trustee_scale * sum_squares(z))
    item_norms = item_scale * (item_bias**2 + sum_squares(q))
    rating_losses = IS_RATED * (errors**2 + PENALTY * (user_norms[:, None] + item_norms))
    link_losses = IS_LINKED * ((p @ z.T - TRUST) ** 2 + (truster_scale * sum_squares(p))[:, None])
    return (rating_losses.sum() + TRUST_WEIGHT * link_losses.sum()) / 2


LOSSES = {
    "pmf": compute_pmf_loss,
    "rste": compute_rste_loss,
    "socialmf": compute_socialmf_loss,
    "soreg": compute_soreg_loss,
    "sorec": compute_sorec_loss,
    "locabal": compute_locabal_loss,
    "trustsvd": compute_trustsvd_loss,
}


def create_factor_spec(name, **train):
    settings = {"pmf": {}, "rste": {"own_share": OWN_SHARE}}.get(
        name, {"trust_weight": TRUST_WEIGHT}
    )
    return create_spec(name, train, d=3, penalty=PENALTY, **settings)


@pytest.mark.parametrize("name", LOSSES)
def test_an_epoch_with_a_small_lr_follows_the_gradient_of_the_objective(name):
    model, lr = create_factor_spec(name).create_model(DATASET), 5e-5
    state, generator = model.state_dict(), torch.Generator().manual_seed(0)
    for tensor in state.values():
        tensor.normal_(0, 0.5, generator=generator)
    initial_state = {key: tensor.double().requires_grad_() for key, tensor in state.items()}
    LOSSES[name](**initial_state).backward()
    for term in model.build_terms():
        term.run_sgd(np.arange(len(term.user), dtype=np.uint32), lr)
    for key, initial in initial_state.items():
        gradient = (initial.detach() - state[key]) / lr
        if initial.grad is None:
            assert not gradient.any(), key
        else:
            assert initial.grad.abs().max() > 0.3
            torch.testing.assert_close(gradient, initial.grad, atol=0.03, rtol=0.01)


def test_an_epoch_updates_the_unknown_rows_and_the_derived_user_factors():
    model = create_factor_spec("rste").create_model(DATASET)
    model.run_solver_epoch(0.1)
    for factors in (model.embeddings, model.q):
        torch.testing.assert_close(factors[UNKNOWN], factors[1:].mean(0))
    torch.testing.assert_close(model.p, compute_rste_factors(model.embeddings.double()).float())


@pytest.mark.parametrize("name", ["rste", "socialmf", "soreg", "sorec", "trustsvd"])
def test_the_factors_of_a_new_user_depend_on_their_links(name):
    fitted, user = (
        fit_spec(create_factor_spec(name, epochs=5), DATASET, None).fitted,
        DATASET.user_count,
    )
    rows = Interactions(np.array([user]), np.array([3]), np.array([4.0]))
    first, second = (
        add_users(fitted, user + 1, rows, Links(np.array([user]), np.array([trustee]))).model.p[
            user
        ]
        for trustee in (4, 5)
    )
    assert (first - second).abs().max() > 1e-5


def test_the_logistic_loss_follows_the_gradient_of_cross_entropy():
    tables = np.float32([[0.3, -1.2]]), np.float32([[0.8, 0.1], [-0.5, 0.4]])
    a, b = (torch.tensor(table, requires_grad=True) for table in tables)
    torch.nn.BCEWithLogitsLoss(reduction="sum")(b @ a[0], torch.tensor([1.0, 0])).backward()
    indices, lr = (np.zeros(2), np.arange(2)), 1e-3
    term = DotProductTerm.from_pairs(tables, indices, np.array([1, 0]), loss_type=LOGISTIC_LOSS)
    term.run_sgd(np.arange(2, dtype=np.uint32), lr)
    for initial, updated in zip((a, b), tables, strict=True):
        gradient = (initial.detach().numpy() - updated) / lr
        np.testing.assert_allclose(gradient, initial.grad, atol=2e-3)


def test_reputation_follows_the_pagerank_of_networkx():
    graph = nx.DiGraph()
    graph.add_nodes_from(range(DATASET.user_count))
    graph.add_weighted_edges_from(zip(*LINKS.to_edge_list(), strict=True))
    score = np.round(list(nx.pagerank(graph, tol=1e-13, max_iter=500).values()), 9)
    rank = 1 + (score > score[:, None]).sum(1)
    assert len(set(rank)) < DATASET.user_count  # some are tied
    np.testing.assert_allclose(compute_reputation(DATASET), 1 / (1 + np.log(rank)))


@pytest.mark.parametrize("tolerance", [0, 0.5])
def test_agreement_counts_the_shared_items_rated_within_the_tolerance(tolerance):
    is_match = ((RATINGS[:, None] - RATINGS).abs() <= tolerance) * IS_RATED[:, None] * IS_RATED
    expected = is_match.sum(2)[LINKS.truster, LINKS.trustee]
    assert expected.max() > 0
    agreement = compute_agreement(DATASET, DATASET.normalized_ratings, tolerance)
    np.testing.assert_equal(agreement.match_count, expected.numpy())


@pytest.mark.parametrize("score", [-2, 0, 0.4, 1, 4.2])
def test_the_dot_product_of_the_initial_factors_is_the_score(score):
    user, item = compute_initial_factors(score, 5)
    assert user @ item == pytest.approx(score, abs=1e-6)
    assert min(user.norm(), item.norm()) >= 1
