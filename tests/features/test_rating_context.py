"""The rating features from item attributes, times and the graph convolution."""

import dataclasses

import numpy as np
import pytest

from socialrec.core.attributes import ItemAttribute
from socialrec.core.dataset import Dataset, Interactions
from socialrec.features import out_of_fold, rating_times
from socialrec.features.biases import fit_biases
from socialrec.features.graph_convolution import Embeddings, compute_graph_tables
from socialrec.features.item_similarity import find_item_neighbors, get_item_neighbors
from socialrec.features.rating_attributes import (
    TYPICAL_PENALTY,
    compute_attribute_tables,
    extract_attribute_features,
)
from tests.features.test_rating_features import create_extractor, create_inputs

USER_COUNT, ITEM_COUNT, CATEGORY_COUNT = 300, 200, 5
ITEMS = np.arange(1, ITEM_COUNT, dtype=np.int32)
CATEGORY_BIASES, EFFECT_STD = np.linspace(-0.6, 0.6, CATEGORY_COUNT), 0.5


def make_category(values):
    return ItemAttribute("category", ITEMS, np.int32(values))


def make_categorized_ratings(seed=0):
    """Return a dataset with times, and each user's effect for each category. The noise has std 1.

    The last ten items have no ratings.
    """
    rng = np.random.default_rng(seed)
    user, item = 1 + np.int32(np.nonzero(rng.random((USER_COUNT - 1, ITEM_COUNT - 11)) < 0.2))
    effects = rng.normal(0, EFFECT_STD, (USER_COUNT, CATEGORY_COUNT))
    rating = (effects + CATEGORY_BIASES)[user, item % CATEGORY_COUNT] + rng.normal(size=len(user))
    rows = Interactions(user, item, rating, None, rng.integers(0, 300, len(user)) * 1.0)
    attributes = {"category": make_category(ITEMS % CATEGORY_COUNT)}
    return Dataset(USER_COUNT, ITEM_COUNT, rows, item_attributes=attributes), effects


def replace_columns(dataset, **columns):
    return dataset.replace(interactions=dataclasses.replace(dataset.interactions, **columns))


def compute_tables(dataset, **attributes):
    dataset = dataset.replace(item_attributes=attributes)
    return compute_attribute_tables(dataset, fit_biases(dataset, 3, 3), 3)


DATASET, EFFECTS = make_categorized_ratings()
USERS, COLD_ITEMS = np.int64(np.meshgrid(range(1, USER_COUNT), ITEMS[-5:])).reshape(2, -1)


def test_planted_effects_are_recovered_for_items_without_ratings():
    tables = compute_tables(DATASET, **DATASET.item_attributes)
    features, category = extract_attribute_features(tables, USERS, COLD_ITEMS), COLD_ITEMS % 5
    unit_size = DATASET.scale.unit_size
    np.testing.assert_allclose(unit_size * features[:, 1], CATEGORY_BIASES[category], atol=0.12)
    centered = EFFECTS - EFFECTS.mean(1, keepdims=True)
    assert np.corrcoef(features[:, -3], centered[USERS, category])[0, 1] > 0.7
    ratio = tables["attributes.tokens.weight"][0] / TYPICAL_PENALTY
    assert ratio == pytest.approx(EFFECT_STD**2 / (1 + EFFECT_STD**2), rel=0.35)


def test_noise_is_rarely_significant():
    rng = np.random.default_rng(0)
    noise = (make_category(rng.integers(0, n, len(ITEMS))) for n in (2, 10, 80) * 30)
    assert sum(bool(compute_tables(DATASET, noise=attribute)) for attribute in noise) <= 2


def test_noise_and_unique_attributes_change_no_feature():
    rng = np.random.default_rng(0)
    useless = {f"noise {n}": make_category(rng.integers(0, n, len(ITEMS))) for n in (1, 2, 8, 80)}
    useless["id"] = make_category(ITEMS)
    useless["number"] = ItemAttribute("number", ITEMS, rng.random(len(ITEMS)))
    assert compute_tables(DATASET, **useless) == {}
    actual, expected = (
        extract_attribute_features(
            compute_tables(DATASET, **others, **DATASET.item_attributes), USERS, COLD_ITEMS
        )
        for others in (useless, {})
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_shifting_and_scaling_the_times_changes_no_feature():
    shifted = replace_columns(DATASET, time=DATASET.interactions.time * 86_400 + 1.7e9)
    actual, expected = (
        create_extractor(dataset).extract_features(USERS, USERS % ITEM_COUNT)
        for dataset in (shifted, DATASET)
    )
    np.testing.assert_equal(actual, expected)


def test_recent_residuals_equal_a_loop_with_ties_and_missing_times():
    times = np.where(DATASET.interactions.item % 7, DATASET.interactions.time // 20, np.nan)
    dataset = replace_columns(DATASET, time=times)
    table = rating_times.compute_time_tables(dataset, dataset.ratings, is_future=True)["time.user"]
    times = np.nan_to_num(times, nan=-1)
    for user in (0, 1, 17, USER_COUNT - 1):
        rows = dataset.by_user.get_rows(user)
        weights = np.array([0.5 ** ((times[rows] > times[row]).sum() / 8) for row in rows])
        expected = weights @ dataset.ratings[rows] / (weights.sum() + rating_times.PRIOR_COUNT)
        mean_age = sum((times > times[row]).mean() for row in rows) / max(len(rows), 1)
        np.testing.assert_allclose(table[user, [0, 3]], [mean_age, expected], atol=1e-6)


def test_a_temporal_fold_sees_no_rating_at_or_after_its_cut():
    rows = DATASET.interactions
    folds = out_of_fold.create_folds(DATASET, 2, 0, predicts_future=True)
    assert sum(fold.is_future for fold in folds) == len(out_of_fold.TEMPORAL_FOLD_AGES) - 1
    cut = rows.time[folds[1].rows].min()
    modified = replace_columns(DATASET, rating=np.where(rows.time >= cut, 0, rows.rating))
    before, after = (
        out_of_fold.compute_out_of_fold_features(d, create_inputs(d, is_future=True), 2, 0)[1]
        for d in (DATASET, modified)
    )
    first, second = np.cumsum([len(fold.rows) for fold in folds[:2]])
    np.testing.assert_equal(after[first:second], before[first:second])
    assert (after[:first] != before[:first]).any()


def test_only_a_temporal_split_counts_as_later():
    rows = DATASET.interactions
    assert rating_times.is_later(rows[rows.time > 250], rows[rows.time <= 250])
    assert not rating_times.is_later(rows[::2], rows[1::2])


def test_the_convolution_equals_a_matrix_product():
    rng, rows, is_rated = np.random.default_rng(0), DATASET.interactions, np.zeros((300, 200))
    is_rated[rows.user, rows.item] = 1
    embeddings = Embeddings(*(rng.random((count, 3), np.float32) for count in is_rated.shape))
    table = compute_graph_tables(DATASET, embeddings)["graph.user"]
    expected = is_rated @ embeddings.item / (is_rated.sum(1, keepdims=True) + 1)
    np.testing.assert_allclose(table[1:], np.hstack([embeddings.user, expected])[1:], atol=1e-5)
    assert not table[0].any()


def test_the_neighbors_of_some_items_equal_their_rows_among_all(monkeypatch):
    monkeypatch.setattr("socialrec.features.item_similarity.SCALE_SAMPLE_SIZE", 40)
    items = np.array([5, 6, 100])
    some, expected = find_item_neighbors(DATASET, items), get_item_neighbors(DATASET)
    assert len(some.neighbor) < len(expected.neighbor) / 3
    some, expected = some.select_rows(items), expected.select_rows(items)
    np.testing.assert_equal(some.neighbor, expected.neighbor)
    np.testing.assert_allclose(some.weight, expected.weight, rtol=0.05)
