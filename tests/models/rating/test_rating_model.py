"""The rating half of sr-bs-plus with attributes, times, unusual users and updates."""

import numpy as np
import pytest

from socialrec.core.dataset import Dataset, Interactions
from socialrec.core.protocols import FitContext
from socialrec.core.updates import DatasetChange
from socialrec.models.rating.srbs_plus import rating_model
from socialrec.testing.synthetic_data import make_biased_ratings
from tests.features.test_rating_context import (
    CATEGORY_BIASES,
    COLD_ITEMS,
    DATASET,
    EFFECTS,
    USERS,
)
from tests.specs import create_fast_spec

HORROR, COMEDY = np.arange(1, 41), np.arange(41, 81)


def create_model(dataset, **settings):
    spec = create_fast_spec("sr-bs-plus", settings, epochs=5, batch_size=128)
    return rating_model.RatingModel(spec.config, dataset, spec.train)


def fit_model(dataset, is_held_out, **settings):
    model = create_model(dataset.select_interactions(~is_held_out), **settings)
    model.fit(FitContext(dataset.interactions[is_held_out]))
    return model


def predict_mean(model, user, items):
    return model.predict_ratings(np.full(len(items), user), items).mean()


@pytest.fixture(scope="module")
def genre_model():
    """Fans rate their own genre 4 or 5, and a few films of the other 1 or 2."""
    rng, rows = np.random.default_rng(0), []
    for user in range(1, 201):
        own, other = (HORROR, COMEDY) if user % 2 else (COMEDY, HORROR)
        rows += [(user, item, rng.integers(4, 6)) for item in rng.choice(own, 12, replace=False)]
        rows += [(user, item, rng.integers(1, 3)) for item in rng.choice(other, 2, replace=False)]
    users, items, ratings = np.array(sorted(rows), np.int32).T.copy()
    dataset = Dataset(201, 81, Interactions(users, items, ratings * 1.0))
    return fit_model(dataset, rng.random(len(rows)) < 0.1, sweeps=100)


def add_rows(model, rows, user_count, item_count):
    old = model.dataset
    interactions = old.interactions.upsert_rows(rows)
    return old.replace(user_count=user_count, item_count=item_count, interactions=interactions)


def test_low_ratings_of_a_genre_lower_that_genre_and_not_the_other(genre_model):
    rows = Interactions(np.full(10, 201), HORROR[:10], np.ones(10))
    model = create_model(add_rows(genre_model, rows, 202, 81))
    model.set_state(genre_model.get_state())
    model.fold_in_users(np.array([201]))
    assert predict_mean(model, 201, HORROR[10:]) < 2
    assert predict_mean(model, 201, COMEDY) > 4


def test_an_update_learns_a_new_item_and_leaves_other_pairs(genre_model):
    users = np.arange(1, 41)
    rows = Interactions(users, np.full(40, 81), np.where(users % 2, 5.0, 1.0))
    model, state = create_model(add_rows(genre_model, rows, 201, 82)), genre_model.get_state()
    item_rows = state["Factors.item"].copy()
    change = DatasetChange(np.arange(201), np.append(range(81), 0), rows, model.dataset.links)
    model.update_from(genre_model, change)
    np.testing.assert_equal(state["Factors.item"], item_rows)
    assert model.similarity.singular_vectors[81].any()
    fans, others = np.arange(41, 200, 2), np.arange(42, 201, 2)
    for predictor in (model.predict_ratings, model.factorization.score_pairs):
        scores = [predictor(group, np.full(80, 81)).mean() for group in (fans, others)]
        assert scores[0] > scores[1] + 0.7
    assert predict_mean(model, 100, COMEDY) == pytest.approx(
        predict_mean(genre_model, 100, COMEDY), abs=0.1
    )


def test_deleting_a_user_removes_their_factors(genre_model):
    old = genre_model.dataset
    rows = old.interactions[old.interactions.user != 1]
    rows = Interactions(rows.user - 1, rows.item, rows.rating)
    model = create_model(old.replace(user_count=200, interactions=rows))
    previous_user = np.delete(np.arange(201), 1)
    model.update_from(genre_model, DatasetChange(previous_user, np.arange(81), rows[:0], old.links))
    expected = genre_model.get_state()["Factors.user"][previous_user]
    np.testing.assert_equal(model.get_state()["Factors.user"], expected)
    assert predict_mean(model, 1, HORROR) == pytest.approx(
        predict_mean(genre_model, 2, HORROR), abs=0.1
    )


def test_an_item_with_only_a_category_is_predicted_from_it():
    model = fit_model(DATASET, DATASET.interactions.time > 270, without="factors")
    assert model.selected_hyperparameters["predicts_future"] == 1
    expected = (EFFECTS + CATEGORY_BIASES)[USERS, COLD_ITEMS % len(CATEGORY_BIASES)]
    actual = model.predict_ratings(USERS, COLD_ITEMS).reshape(5, -1)
    expected = expected.reshape(5, -1)
    np.testing.assert_allclose(actual.mean(1), expected.mean(1), atol=0.3)
    assert np.corrcoef(actual[2], expected[2])[0, 1] > 0.4


def test_recent_ratings_weigh_more_after_a_temporal_split():
    rng, rows = np.random.default_rng(0), DATASET.interactions
    drift = rng.normal(0, 1, DATASET.user_count)[rows.user] * (rows.time / 150 - 1)
    rows = Interactions(
        rows.user, rows.item, drift + rng.normal(0, 0.3, len(rows)), None, rows.time
    )
    dataset, is_held_out = Dataset(DATASET.user_count, DATASET.item_count, rows), rows.time > 270
    model = fit_model(dataset, is_held_out, without="factors")
    assert model.evaluate_rmse(rows[is_held_out]) < 0.7 * rows.rating[is_held_out].std()


def test_a_setting_of_the_attention_enables_it():
    assert not create_fast_spec("sr-bs-plus").config.has_towers
    assert create_fast_spec("sr-bs-plus", {"d": 8}).config.has_towers
    assert not create_fast_spec("sr-bs-plus", {"d": 8, "graph_attention": False}).config.has_towers


def test_a_factorization_without_a_gain_is_dropped_also_from_the_refit(monkeypatch):
    monkeypatch.setattr(rating_model, "MIN_ROWS_TO_DROP_FACTORIZATION", 1)
    monkeypatch.setattr(rating_model, "MIN_FACTORIZATION_GAIN", 0.9)
    dataset, validation = make_biased_ratings()
    selected = create_model(dataset).fit(FitContext(validation)).selected_hyperparameters
    monkeypatch.delattr(rating_model.BayesianFactorization, "sample_posterior")
    refit, loaded = create_model(dataset), create_model(dataset)
    refit.fit(FitContext(None, selected))
    loaded.set_state(refit.get_state())
    assert loaded.evaluate_rmse(validation) == pytest.approx(refit.evaluate_rmse(validation))
    assert loaded.evaluate_rmse(validation) < 0.5
