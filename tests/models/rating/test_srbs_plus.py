import dataclasses

import numpy as np
import pytest
import torch

from socialrec.core.dataset import Interactions, Links
from socialrec.core.errors import SocialrecError
from socialrec.core.scale import RatingScale
from socialrec.features import out_of_fold
from socialrec.models.rating.srbs_plus import distribution, rating_model
from socialrec.models.rating.srbs_plus.factorization import BayesianFactorization
from socialrec.models.rating.srbs_plus.gibbs import ROW_WIDTH, sample_rows
from socialrec.nn.step_context import StepContext
from socialrec.persistence.artifact import load_artifact, save_artifact
from socialrec.recommend.explanations import explain_prediction
from socialrec.recommend.fold_in import add_users
from socialrec.recommend.predictions import evaluate_rmse, predict_columns, predict_ratings
from socialrec.testing.contract import DATASET, MAX_RMSE, VALIDATION
from socialrec.testing.synthetic_data import make_dataset
from tests.specs import create_fast_spec, create_spec, fit_spec

PAIR_COUNT, GENRE_SIZE = 200, 60
USER_COUNT, FIRST_DISLIKED_ITEM = 1 + 2 * PAIR_COUNT, 1 + 2 * GENRE_SIZE
ITEM_COUNT = FIRST_DISLIKED_ITEM + 3


def get_unrated_items(dataset, user):
    rated = dataset.interactions.item[dataset.by_user.get_rows(user)]
    return np.setdiff1d(np.arange(1, ITEM_COUNT), rated)


@pytest.fixture(scope="module")
def artifact():
    """Users 2n + 1 and 2n + 2 are friends, who give items of genre n % 2 the same random ratings.

    Most users also give the last three items a 1. Only a friend's rating predicts the others.
    """
    rng, rows, links = np.random.default_rng(0), [], []
    for pair in range(PAIR_COUNT):
        a, b = 2 * pair + 1, 2 * pair + 2
        links += [(a, b), (b, a), (a, 2 * ((pair + 2) % PAIR_COUNT) + 1)]
        for item in 1 + pair % 2 * GENRE_SIZE + rng.choice(GENRE_SIZE, 16, replace=False):
            rating = rng.choice([2, 5, 5])
            rows += [(user, item, rating) for user in (a, b) if rng.random() < 0.85]
        for item in range(FIRST_DISLIKED_ITEM, ITEM_COUNT):
            rows += [(user, item, 1) for user in (a, b) if rng.random() < 0.7]
    users, items, ratings = np.array(sorted(rows), np.int32).T
    rows, is_held_out = Interactions(users, items, ratings * 1.0), rng.random(len(rows)) < 0.05
    links = Links(*np.array(sorted(links), np.int32).T.copy())
    dataset = make_dataset(USER_COUNT, ITEM_COUNT, rows[~is_held_out], links)
    return fit_spec(create_spec("sr-bs-plus", folds=5, sweeps=60), dataset, rows[is_held_out])


@pytest.fixture
def fitted(artifact):
    return artifact.fitted


def test_gibbs_samples_come_from_the_exact_conditional():
    rng, node_count = np.random.default_rng(0), 20_000
    others, ratings = rng.normal(size=(5, ROW_WIDTH)), rng.normal(size=5)
    weights, prior_mean = rng.uniform(1, 2, 5), rng.normal(size=ROW_WIDTH)
    precision = rng.uniform(5, 20, ROW_WIDTH).astype(np.float32)
    inputs = np.column_stack([np.ones(5), others[:, 1:]])
    covariance = np.linalg.inv(np.diag(precision) + inputs.T * weights @ inputs)
    mean = covariance @ (precision * prior_mean + inputs.T * weights @ (ratings - others[:, 0]))

    neighbors = np.tile(np.arange(5, dtype=np.int32), node_count)
    graph = np.arange(node_count + 1) * 5, neighbors, neighbors
    arrays = map(np.float32, (ratings, weights, others, np.tile(prior_mean, (node_count, 1))))
    noise = rng.standard_normal((node_count, ROW_WIDTH), np.float32)
    means, samples = sample_rows(graph, *arrays, precision, noise)
    np.testing.assert_allclose(means[0], mean, atol=1e-4)
    np.testing.assert_allclose(np.cov(samples.T), covariance, atol=0.007)


def test_the_chain_stays_bounded_when_nearly_every_item_has_one_rating():
    rng, item_count = np.random.default_rng(0), 80_000
    items = np.append(np.arange(1, item_count), np.arange(1, 2000)).astype(np.int32)
    users = rng.integers(1, 4000, len(items), np.int32)
    rows = Interactions(users, items, rng.integers(1, 6, len(items)) * 1.0)
    dataset = make_dataset(4000, item_count, rows)
    assert abs(BayesianFactorization.sample_posterior(dataset, 20, seed=0).item_rows).max() < 3


def test_tilting_moves_the_mean_and_quantiles_are_levels():
    levels, logits = torch.arange(5.0), torch.tensor([[0.05, 0.1, 0.2, 0.3, 0.35]]).log()
    for expected in (0.5, 2.0, 3.8):
        tilted = distribution.tilt_logits(logits, levels, torch.tensor([expected]))
        assert distribution.compute_mean(tilted, levels).item() == pytest.approx(expected, abs=1e-3)
    indices = distribution.find_quantile_indices(logits, [0.1, 0.5, 0.9, 1])
    assert indices.flatten().tolist() == [1, 3, 4, 4]


def test_levels_that_are_equal_in_float32_give_a_finite_loss():
    levels = torch.tensor([-1.0, -1.0, 2.0])
    assert distribution.compute_distribution_loss(torch.zeros(3, 3), levels, levels).isfinite()


def predict_test_rows(transform):
    """Fit on `transform` of additive Gaussian scores. Return the test ratings and predictions."""
    rng = np.random.default_rng(0)
    users, items = 1 + np.array(np.nonzero(rng.random((200, 100)) < 0.3), np.int32)
    scores = rng.normal(size=201)[users] + rng.normal(size=101)[items]
    rows = Interactions(users, items, transform(scores + rng.normal(0, 0.7, len(users))))
    split = rng.choice(3, len(rows), p=[0.75, 0.05, 0.2])
    training, validation, test = (rows[split == index] for index in range(3))
    spec = create_spec("sr-bs-plus", folds=5, sweeps=60)
    artifact = fit_spec(spec, make_dataset(201, 101, training), validation, needs_lists=False)
    return test.rating, predict_columns(artifact.fitted, test.user, test.item)


def is_in_interval(values, columns):
    return (columns["low"] <= values) & (values <= columns["high"])


@pytest.mark.parametrize("decimals", [0, 6])
def test_the_interval_has_the_configured_coverage(decimals):
    ratings, columns = predict_test_rows(lambda x: (3 + x).round(decimals).clip(1, 5))
    assert 0.8 <= is_in_interval(ratings, columns).mean() <= 0.97
    assert is_in_interval(columns["median"], columns).all()
    assert (columns["high"] - columns["low"]).mean() < 2.5


def test_quantiles_are_calibrated_on_a_long_tail():
    ratings, columns = predict_test_rows(lambda x: np.exp(6 + x).round() + 1)
    assert 0.4 < (ratings < columns["median"]).mean() < 0.6
    assert 0.8 < is_in_interval(ratings, columns).mean() < 0.95
    log_error = abs(np.log(columns["median"] / ratings)).mean()
    assert log_error < 0.7 * abs(np.log(np.median(ratings) / ratings)).mean()


def test_the_head_trains_on_a_subset_of_folds_if_they_hold_enough_rows(monkeypatch):
    monkeypatch.setattr(out_of_fold, "MAX_TRAINING_ROWS", 500)
    spec = create_fast_spec("sr-bs-plus", {"without": "factors"}, epochs=30)
    fitted = fit_spec(spec, DATASET, VALIDATION, needs_lists=False).fitted
    assert evaluate_rmse(fitted, VALIDATION) < MAX_RMSE
    assert (
        500
        <= fitted.model.rating_model.create_objective().example_count
        < len(DATASET.interactions) / 2
    )


def test_the_towers_do_not_see_the_target_rating():
    model = (
        create_fast_spec("sr-bs-plus", {"rated": 10_000, "graph_attention": True})
        .create_model(DATASET)
        .rating_model
    )
    model.selected_hyperparameters = {"user_penalty": 3.0, "item_penalty": 3.0}
    objective, rows = model.create_objective(), torch.tensor([5])
    target = out_of_fold.create_folds(DATASET, model.config.folds, 0, predicts_future=False)[
        0
    ].rows[5]
    graph = model.towers.user_encoder.own_ratings.graph

    def compute_loss_with_other_offset(row):
        graph.neighbor[graph.edge_by_row[row]] += 1
        return objective.compute_loss(rows, StepContext(1, rows)).item()

    expected = objective.compute_loss(rows, StepContext(1, rows)).item()
    assert compute_loss_with_other_offset(target) == expected
    assert compute_loss_with_other_offset(target + 1) != expected


def test_the_largest_effect_in_an_explanation_is_the_rating_of_the_friend(fitted):
    rows = fitted.dataset.interactions
    friend_rows = [
        row
        for row in np.flatnonzero((rows.user % 2 == 1) & (rows.rating == 2))[:200]
        if rows.item[row] in get_unrated_items(fitted.dataset, rows.user[row] + 1)
    ]
    assert len(friend_rows) >= 10
    for row in friend_rows[:10]:
        contributions, _ = explain_prediction(fitted, rows.user[row] + 1, rows.item[row])
        largest = min((c for c in contributions if c.row is not None), key=lambda c: c.effect)
        assert (largest.kind, largest.row) == ("friend", row)
        assert largest.effect < -0.3


def test_effects_are_in_rating_units(fitted):
    dataset, scale = fitted.dataset, fitted.dataset.scale
    rescaled = fitted.spec.create_model(
        dataset.replace(
            interactions=dataclasses.replace(dataset.interactions, rating=20 * dataset.ratings),
            fixed_scale=RatingScale(20 * scale.levels, 20 * scale.mean),
        )
    )
    rescaled.set_state(fitted.model.get_state())
    actual, expected = (
        np.array([c.effect for c in model.explain_prediction(1, 7)])
        for model in (rescaled, fitted.model)
    )
    np.testing.assert_allclose(actual, 20 * expected, rtol=1e-3, atol=1e-5)


def test_a_prediction_blends_the_head_with_the_factorization(fitted):
    users, items = np.arange(1, 100), np.arange(1, 100)

    def predict_with_weight(weight):
        model, state = fitted.spec.create_model(fitted.dataset), fitted.model.get_state()
        state |= {key: np.zeros(1) for key in state if key.startswith("selected.factor_share")}
        model.set_state(state | {"selected.factor_share": np.array([weight])})
        return model.predict_ratings(users, items)

    head, blend, factorization = map(predict_with_weight, (0, 0.25, 1))
    expected = fitted.dataset.scale.mean + fitted.model.rating_model.factorization.score_pairs(
        users, items
    )
    np.testing.assert_allclose(factorization, expected, atol=1e-5)
    np.testing.assert_allclose(blend, 0.75 * head + 0.25 * factorization, atol=1e-5)


def test_a_rating_equal_to_its_prediction_changes_a_known_user_little(fitted):
    for user in (1, 16, 41):
        items = get_unrated_items(fitted.dataset, user)
        users = np.full_like(items, user)
        before = predict_ratings(fitted, users, items)
        extended = add_users(fitted, USER_COUNT, Interactions(users, items, before)[:1], None)
        assert abs(predict_ratings(extended, users, items) - before).mean() < 0.05


def test_a_new_link_does_not_change_the_factors_of_a_known_user(fitted):
    extended = add_users(fitted, USER_COUNT, None, Links(np.array([1]), np.array([102])))
    before, after = (f.model.get_state()["Factors.user"] for f in (fitted, extended))
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_a_new_user_gets_the_ratings_of_those_whom_they_follow(fitted):
    extended = add_users(
        fitted, USER_COUNT + 1, None, Links(np.full(2, USER_COUNT), np.array([1, 2]))
    )
    expected = fitted.dataset.interactions[fitted.dataset.by_user.get_rows(1)]
    actual = predict_ratings(extended, np.full(len(expected), USER_COUNT), expected.item)
    assert np.corrcoef(actual, expected.rating)[0, 1] > 0.8


def test_a_new_user_gets_the_posterior_mean_of_their_factors(fitted):
    rows = Interactions(np.full(5, USER_COUNT), np.arange(1, 6), np.array([5.0, 2, 5, 5, 2]))
    factorization = add_users(fitted, USER_COUNT + 1, rows, None).model.rating_model.factorization
    item_rows, noise_precision = (
        factorization.item_rows[rows.item, 0],
        factorization.noise_precision,
    )
    inputs = np.column_stack([np.ones(5), item_rows[:, 1:]])
    targets = rows.rating - fitted.dataset.scale.mean - item_rows[:, 0]
    mean, precision = factorization.user_prior_mean[0], factorization.user_prior_precision[0]
    expected = np.linalg.solve(
        np.diag(precision) + noise_precision * inputs.T @ inputs,
        precision * mean + noise_precision * inputs.T @ targets,
    )
    np.testing.assert_allclose(factorization.user_rows[USER_COUNT, 0], expected, atol=1e-4)


def test_a_loaded_model_answers_without_computing_features(artifact, tmp_path, monkeypatch):
    def compute_answers(fitted):
        return [
            predict_columns(fitted, np.arange(50), np.arange(50)),
            explain_prediction(fitted, 1, 7)[0],
        ]

    expected = compute_answers(artifact.fitted)
    save_artifact(artifact, tmp_path / "model")
    monkeypatch.delattr(rating_model.RatingFeatureExtractor, "from_dataset")
    monkeypatch.delattr(rating_model, "build_social_graphs")
    loaded = load_artifact(tmp_path / "model").fitted
    np.testing.assert_equal(compute_answers(loaded), expected)
    assert not any(array.flags.owndata for f in loaded.dataset.features.values() for array in f)


@pytest.mark.parametrize(
    "key", ["Factors.user", "Affinity.axes", "selected.item_penalty", "selected.factor_share"]
)
def test_a_missing_array_raises(fitted, key):
    state = fitted.model.get_state()
    del state[key]
    model = fitted.spec.create_model(fitted.dataset)
    model.set_state(state)
    with pytest.raises(KeyError, match=key):
        model.predict_ratings(np.array([2]), np.array([2]))


def test_disabled_components_are_not_used_or_saved(tmp_path):
    spec = create_fast_spec("sr-bs-plus", {"without": "graph+factors+trust"})
    with_links, without_links = (
        fit_spec(spec, dataset, VALIDATION) for dataset in (DATASET, DATASET.replace(links=Links()))
    )
    save_artifact(with_links, tmp_path / "model")
    loaded = load_artifact(tmp_path / "model").fitted
    assert not any(key.startswith(("Factors.", "graph.")) for key in loaded.model.get_state())
    assert evaluate_rmse(loaded, VALIDATION) == evaluate_rmse(without_links.fitted, VALIDATION)
    with pytest.raises(SocialrecError, match=r"model\.without 'trusts'; did you mean 'trust'"):
        create_spec("sr-bs-plus", without="graph+trusts")
