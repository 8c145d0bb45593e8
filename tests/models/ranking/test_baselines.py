"""The ranking baselines against dense oracles."""

import dataclasses

import numpy as np
import pytest
import torch

from socialrec.core.dataset import Interactions
from socialrec.core.errors import SocialrecError
from socialrec.core.memory import LIMIT_VARIABLE
from socialrec.core.query import Query
from socialrec.models.ranking import ials
from socialrec.models.ranking.history import TIE_BREAK_WEIGHT
from socialrec.nn.step_context import StepContext
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.lists import recommend_items
from socialrec.recommend.updates import update_model
from socialrec.testing.ranking_contract import score_all_items
from socialrec.testing.synthetic_data import make_community_clicks, make_dataset
from socialrec.workflow.training import train_model
from socialrec.workflow.training_data import TrainingData
from tests.specs import create_fast_spec, create_spec, fit_spec

PERSONALIZED_MODELS = "item-knn", "ease", "ials", "lightgcn"
DATASET, VALIDATION = make_community_clicks(user_count=50, item_count=40, rated_share=0.7)


def build_dense_preferences(dataset):
    """In these datasets the only low rating is 1."""
    rows, matrix = dataset.interactions, np.zeros((dataset.user_count, dataset.item_count))
    matrix[rows.user, rows.item] = np.log2(1 + rows.count) * (rows.rating != 1)
    return matrix


def assert_scores_equal(fitted, expected, user, interactions=None):
    actual = score_all_items(fitted, Query(np.array([user]), interactions=interactions))
    is_listed = ~np.isnan(actual)
    assert is_listed.sum() > len(actual) / 2
    np.testing.assert_allclose(actual[is_listed], expected[is_listed], atol=30 * TIE_BREAK_WEIGHT)


def test_item_knn_sums_the_cosines_of_the_nearest_items():
    spec = create_spec("item-knn", neighbors=39, shrinkage=2.5)
    fitted, preferences = fit_spec(spec, DATASET, None).fitted, build_dense_preferences(DATASET)
    liked = (preferences > 0) * 1.0
    norms = np.sqrt(liked.sum(0) + 2.5)
    similarities = liked.T @ liked / np.outer(norms, norms) * (1 - np.eye(40))
    for user in (2, 7):
        assert_scores_equal(fitted, preferences[user] @ similarities, user)

    fitted = fit_spec(create_spec("item-knn", neighbors=3, shrinkage=2.5), DATASET, None).fitted
    click = Interactions(np.array([50]), np.array([37]))
    lists = recommend_items(fitted, Query(np.array([50]), 5, interactions=click))
    np.testing.assert_allclose(lists.score, [*np.sort(similarities[37])[:-4:-1], 0, 0], atol=1e-5)


@pytest.mark.parametrize(("user_count", "item_count"), [(50, 40), (30, 300)])
def test_ease_equals_a_ridge_regression_for_each_item(user_count, item_count):
    dataset, _ = make_community_clicks(0, user_count, item_count, rated_share=0.7)
    fitted = fit_spec(create_spec("ease", penalty=7), dataset, None).fitted
    x, weights = build_dense_preferences(dataset), np.zeros((item_count, item_count))
    for item in range(item_count):
        others = np.arange(item_count) != item
        gram = x[:, others] @ x[:, others].T + 7 * np.eye(user_count)
        weights[others, item] = x[:, others].T @ np.linalg.solve(gram, x[:, item])
    assert_scores_equal(fitted, x[5] @ weights, 5)
    x[5, 20] = 2
    added = Interactions(np.array([5]), np.array([20]), count=np.array([3.0]))
    assert_scores_equal(fitted, x[5] @ weights, 5, added)


def test_ease_refuses_a_matrix_that_cannot_fit(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "8")
    dataset = make_dataset(
        10**6, 10**6, Interactions(DATASET.interactions.user, DATASET.interactions.item)
    )
    with pytest.raises(SocialrecError, match=r"training ease needs about 7,45\d"):
        train_model(TrainingData(dataset, VALIDATION, None, None, {}), create_spec("ease"))


def solve_ials_rows(preferences, fixed, unobserved_weight, penalty):
    rows = []
    for weights in preferences:
        ridge = penalty * (weights.sum() + unobserved_weight * (len(fixed) - 1))
        system = fixed.T * (weights + unobserved_weight) @ fixed + ridge * np.eye(fixed.shape[1])
        rows.append(np.linalg.solve(system, weights @ fixed))
    return np.array(rows)


def test_ials_converges_to_a_fixed_point_of_exact_alternating_least_squares(monkeypatch):
    monkeypatch.setattr(ials, "ROWS_PER_CHUNK", 16)
    spec = create_spec("ials", {"epochs": 100}, d=4, penalty=0.7, unobserved_weight=0.2)
    fitted, preferences = fit_spec(spec, DATASET, None).fitted, build_dense_preferences(DATASET)
    state = fitted.model.get_state()
    items, penalty = state["item_factors"], state["penalty"].item()
    users = solve_ials_rows(preferences, items, 0.2, penalty)
    assert np.linalg.svd(items, compute_uv=False).min() > 0.5
    np.testing.assert_allclose(
        solve_ials_rows(preferences.T, users, 0.2, penalty), items, atol=1e-3
    )
    assert_scores_equal(fitted, items @ users[7], 7)
    # A history across all communities takes several steps of conjugate gradient.
    history = Interactions(np.full(9, 50), np.arange(30, 39), count=np.arange(9.0) ** 3 + 1)
    weights = np.bincount(history.item, np.log2(1 + history.count), 40)
    assert_scores_equal(
        fitted, items @ solve_ials_rows([weights], items, 0.2, penalty)[0], 50, history
    )


@pytest.mark.parametrize(("layers", "loss"), [(1, "bpr"), (3, "bpr"), (2, "softmax")])
def test_lightgcn_equals_dense_propagation_in_scores_and_gradients(layers, loss):
    spec = create_spec(
        "lightgcn", {"weight_decay": 0.1}, d=6, layers=layers, negatives=4, init_scale=1, loss=loss
    )
    model = spec.create_model(DATASET)
    model.popular.set_decay_rate(0)
    preferences = torch.tensor(build_dense_preferences(DATASET)).float()
    adjacency = torch.block_diag(preferences, preferences.T).roll(50, 1)
    degree = adjacency.sum(1)
    adjacency /= degree.clamp(min=1e-9).sqrt().outer(degree.clamp(min=1e-9).sqrt())
    embeddings = torch.cat([model.user_embedding, model.item_embedding])
    powers = [adjacency.matrix_power(layer) for layer in range(layers + 1)]
    h, z = (torch.stack(powers).mean(0) @ embeddings).split([50, 40])
    assert_scores_equal(FittedModel(spec, DATASET, model), (z @ h[7]).detach().numpy(), 7)

    rows, step = model.create_objective().example_rows[::9][:12], StepContext(5)
    user, item = (column[rows] for column in (DATASET.interactions.user, DATASET.interactions.item))
    negatives = (1 + step.sample_integers(39, rows, 1)).view(3, 4).repeat_interleave(4, 0)
    scores = h[user] @ z.T
    margins = scores[range(12), item][:, None] - scores.gather(1, negatives)
    weight = preferences[user, item] / preferences[preferences > 0].mean()
    frequency = degree / preferences.sum() + (torch.arange(90) > 50) / 39
    penalty = 0.05 * frequency @ embeddings.square().sum(1)
    log_likelihood = margins.sigmoid().log().mean(1)
    if loss == "softmax":
        log_likelihood = torch.cat([0 * margins[:, :1], -margins], 1).log_softmax(1)[:, 0]
    losses = model.compute_loss(rows, step), penalty - weight @ log_likelihood / 12
    torch.testing.assert_close(*(torch.autograd.grad(x, list(model.parameters())) for x in losses))


@pytest.mark.parametrize("name", PERSONALIZED_MODELS)
def test_a_low_rating_is_no_preference(name):
    fitted = fit_spec(create_fast_spec(name), DATASET, VALIDATION).fitted

    def list_items(items, ratings):
        rows = Interactions(np.full(len(items), 50), np.array(items), np.array(ratings, float))
        return recommend_items(
            fitted, Query(np.array([50]), 5, np.arange(2, 30), interactions=rows)
        )

    np.testing.assert_equal(list_items([36, 37], [5, 1]), list_items([36], [5]))
    np.testing.assert_equal(list_items([37], [1]), list_items([], []))
    assert np.median(list_items([37], [5]).item % 4) == 1


@pytest.mark.parametrize("name", PERSONALIZED_MODELS)
def test_an_update_lists_a_new_item_for_users_like_its_own(name):
    fitted = fit_spec(create_fast_spec(name), DATASET, VALIDATION).fitted
    clicks = Interactions(np.arange(8, 50, 4), np.full(11, 40))
    dataset = DATASET.replace(item_count=41, interactions=DATASET.interactions.upsert_rows(clicks))
    updated = update_model(fitted, dataset)
    assert 40 in recommend_items(updated, Query(np.array([4]), 5)).item
    assert 40 not in recommend_items(updated, Query(np.array([5]), 3)).item


@pytest.mark.parametrize("name", ["popular", "sr-bs", *PERSONALIZED_MODELS])
def test_fits_a_single_interaction(name):
    rows = Interactions(np.array([1], np.int32), np.array([1], np.int32))
    validation = dataclasses.replace(rows, item=np.array([2], np.int32))
    fitted = fit_spec(create_fast_spec(name), make_dataset(2, 3, rows), validation).fitted
    assert recommend_items(fitted, Query(np.arange(2))).item.tolist() == [1, 2, 2]


def test_ranking_srbs_hides_the_edges_of_positives_and_negatives_alike():
    model = create_fast_spec("sr-bs", objective="ranking").create_model(DATASET)
    rows, graph = torch.arange(0, 200, 7), model.towers.item_encoder.neighbor_ratings.graph
    hidden_edges = []
    model.towers.register_forward_hook(lambda *_: hidden_edges.append(graph.neighbor < 0))
    model.compute_loss(rows, StepContext(1))
    assert hidden_edges[0].nonzero().flatten().tolist() == sorted(graph.edge_by_row[rows].tolist())
