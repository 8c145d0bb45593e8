"""The lists of sr-bs-plus."""

import dataclasses

import numpy as np
import polars as pl
import pytest
import torch

import socialrec
from socialrec.candidates.walk_kernels import KERNEL_PRODUCT
from socialrec.core.attributes import ItemAttribute
from socialrec.core.dataset import Interactions, Links
from socialrec.core.metric_names import Metric
from socialrec.core.profiles import UserProfiles
from socialrec.core.query import Query
from socialrec.features.recency import Recency, Weighting, find_temporal_cuts
from socialrec.models.rating.srbs_plus.ranker import examples, spectral
from socialrec.models.rating.srbs_plus.ranker.features import FeatureExtractor
from socialrec.models.rating.srbs_plus.ranker.network import Network
from socialrec.recommend.lists import recommend_items
from socialrec.recommend.validation import evaluate_lists
from socialrec.testing.synthetic_data import make_dataset, make_random_ratings
from tests.specs import create_spec, fit_spec

USER_COUNT, ITEM_COUNT, GENRE_COUNT = 400, 900, 6
GENRE = np.arange(ITEM_COUNT) % GENRE_COUNT


def make_fashions(seed=0, taste=8.0, lifetime=60.0):
    """Each item is in fashion for a while after its release, and each user prefers one genre.

    Return the dataset of the first 900 days, and the next 100 days' rows of known items.
    """
    rng = np.random.default_rng(seed)
    release, appeal = rng.uniform(-100, 1000, ITEM_COUNT), rng.lognormal(0, 1, ITEM_COUNT)
    user, time = rng.integers(1, USER_COUNT, 9000), rng.uniform(0, 1000, 9000).round()
    age = time[:, None] - release
    weight = appeal * np.exp(-age.clip(0) / lifetime) * (age >= 0)
    weight *= np.where(user[:, None] % GENRE_COUNT == GENRE, taste, 1)
    weight[:, 0] = 0
    item = (weight.cumsum(1) < rng.random((9000, 1)) * weight.sum(1, keepdims=True)).sum(1)
    first = np.unique(user * ITEM_COUNT + item, return_index=True)[1]
    rows = Interactions(user.astype(np.int32), item.astype(np.int32), time=time)[first]
    truster, step = np.arange(1, USER_COUNT).repeat(2), np.tile([6, 12], USER_COUNT - 1)
    links = Links(truster.astype(np.int32), (truster + step).astype(np.int32))
    links = dataclasses.replace(links, time=rng.uniform(0, 900, len(links)).round())
    known, later = rows[rows.time <= 900], rows[rows.time > 900]
    dataset = make_dataset(USER_COUNT, ITEM_COUNT, known, links[links.trustee < USER_COUNT])
    return dataset, later[np.isin(later.item, known.item)]


def add_attributes(dataset, **columns):
    items = np.arange(1, ITEM_COUNT, dtype=np.int32)
    attributes = {
        name: ItemAttribute("category", items, np.int32(values[1:]), tuple(map(str, range(900))))
        for name, values in columns.items()
    }
    return dataset.replace(item_attributes=attributes)


def fit_ranker(dataset, **model):
    spec = create_spec("sr-bs-plus", {"objective": "ranking"}, axes=48, **model)
    return fit_spec(spec, dataset, None).fitted


def evaluate_ndcg(fitted, rows):
    return evaluate_lists(fitted, rows, Metric("ndcg", 10))


DATASET, FUTURE = make_fashions()
ALL_USERS = np.arange(USER_COUNT)


@pytest.fixture(scope="module")
def fitted():
    return fit_ranker(add_attributes(DATASET, genre=GENRE))


def evaluate_trending(dataset, rows):
    spec = create_spec("popular")
    return evaluate_ndcg(fit_spec(spec, dataset, rows).fitted, rows)  # the best half-life


def test_lists_beat_the_best_trending_list_and_the_model_without_time(fitted):
    ndcg = evaluate_ndcg(fitted, FUTURE)
    assert ndcg > 1.3 * evaluate_trending(DATASET, FUTURE)
    assert ndcg > 2 * evaluate_ndcg(fit_ranker(fitted.dataset, without="time"), FUTURE)


def test_where_only_fashion_matters_lists_are_as_good_as_trending():
    dataset, future = make_fashions(seed=1, taste=1)
    assert evaluate_ndcg(fit_ranker(dataset), future) > 0.95 * evaluate_trending(dataset, future)


def test_attributes_help_and_noise_or_unique_ones_do_not_hurt(fitted):
    plain = evaluate_ndcg(fit_ranker(DATASET), FUTURE)
    noise = np.random.default_rng(0).integers(0, 12, ITEM_COUNT)
    noisy = fit_ranker(add_attributes(DATASET, noise=noise, unique=np.arange(ITEM_COUNT)))
    assert evaluate_ndcg(noisy, FUTURE) > 0.97 * plain
    assert evaluate_ndcg(fitted, FUTURE) > 1.03 * plain


def test_an_item_without_interactions_is_listed_to_those_who_prefer_its_genre(fitted):
    new_items = np.flatnonzero(DATASET.by_item.degree == 0)[1:]
    lists = recommend_items(fitted, Query(ALL_USERS[1:], 3, new_items))
    assert len(lists.item) == 3 * (USER_COUNT - 1)
    assert (GENRE[lists.item] == lists.user % GENRE_COUNT).mean() > 0.8


def test_shifting_all_times_changes_nothing(fitted):
    rows, links = fitted.dataset.interactions, fitted.dataset.links
    rows, links = (dataclasses.replace(table, time=table.time + 1.7e9) for table in (rows, links))
    shifted = fit_ranker(fitted.dataset.replace(interactions=rows, links=links))
    actual, expected = (recommend_items(model, Query(ALL_USERS)) for model in (shifted, fitted))
    np.testing.assert_equal(actual, expected)


def test_no_feature_sees_a_row_or_link_after_its_cut():
    dataset, weighting = add_attributes(DATASET, genre=GENRE), Weighting.select(DATASET)
    cut = find_temporal_cuts(dataset.interactions)[0][0]
    rows, links = dataset.interactions, dataset.links
    other_item = np.where(rows.time > cut, rows.item // 2 + 1, rows.item)
    other_trustee = np.where(links.time > cut, 1, links.trustee)
    altered = dataset.replace(
        interactions=dataclasses.replace(rows, item=other_item),
        links=dataclasses.replace(links, trustee=other_trustee),
    )
    (known, targets), (other_known, _) = (
        next(examples.iterate_splits(data, weighting, 0)) for data in (dataset, altered)
    )
    assert max(known.interactions.time.max(), known.links.time.max()) <= cut < targets.time.min()
    expected = examples.build_examples(known, targets, weighting, 24, 0)
    assert len(expected.features) > 100
    np.testing.assert_equal(
        examples.build_examples(other_known, targets, weighting, 24, 0), expected
    )


def test_equal_times_stay_on_one_side_of_a_cut():
    time = np.repeat([1.0, 2, 3, np.nan], [60, 30, 10, 5])
    rows = Interactions(np.arange(105), np.arange(105), time=time)
    assert find_temporal_cuts(rows) == [(2, 3), (1, 2)]
    assert find_temporal_cuts(rows[:60]) == []


def test_a_user_without_data_gets_the_trending_list_of_the_timestamp(fitted):
    rows, rate = DATASET.interactions, fitted.model.ranker.weighting.decay_rate
    for timestamp in (None, 400.0, 5000.0):
        is_visible = rows.time <= (timestamp or np.inf)
        weights = is_visible * 2 ** (rate * (rows.time - 900))
        expected = np.argsort(-np.bincount(rows.item, weights))[:10]
        lists = recommend_items(fitted, Query(np.array([0]), timestamp=timestamp))
        np.testing.assert_equal(lists.item, expected)


def test_a_timestamp_before_all_rows_gives_the_earliest_items(fitted):
    rows = DATASET.interactions
    lists = recommend_items(fitted, Query(np.array([0]), 1, timestamp=-1e9))
    assert lists.item[0] in rows.item[rows.time == rows.time.min()]


def test_too_few_rows_give_the_trending_list():
    dataset = DATASET.replace(interactions=DATASET.interactions[DATASET.interactions.user < 8])
    fitted = fit_ranker(dataset)
    lists = recommend_items(fitted, Query(np.array([3]), 5))
    trend = fitted.model.ranker.extractor.recency.trend.copy()
    trend[dataset.interactions.item[dataset.interactions.user == 3]] = 0
    np.testing.assert_allclose(trend[lists.item], np.sort(trend)[::-1][:5])


def test_retrieval_finds_the_exhaustive_lists(fitted):
    retrieved, exhaustive = (
        recommend_items(fitted, Query(ALL_USERS, exhaustive=value)) for value in (False, True)
    )
    is_same = retrieved.item == exhaustive.item
    assert is_same.mean() > 0.95
    np.testing.assert_allclose(retrieved.score[is_same], exhaustive.score[is_same], atol=1e-5)


def test_at_full_rank_the_ridge_feature_is_the_ridge_regression():
    rated = make_random_ratings(1, user_count=20, item_count=40)
    rows = Interactions(rated.interactions.user, rated.interactions.item)
    dataset = make_dataset(20, 40, rows)
    vectors = spectral.SingularVectors.from_dataset(dataset, 24, 0)
    recency = Recency.from_dataset(dataset, Weighting.select(dataset))
    extractor = FeatureExtractor.from_dataset(dataset, recency, vectors)
    extractor.tables["penalties"][:] = penalty = 0.5
    extractor.tables["filters"][-2:] = vectors.values**4 / (vectors.values**2 + penalty)
    history, items = np.array([3, 7, 11]), np.arange(1, 40)[None]
    query = Query(np.array([20]), interactions=Interactions(np.full(3, 20), history))
    features = extractor.extract_features(UserProfiles.from_query(dataset, query), items).values

    matrix, item_weight = np.zeros((20, 40)), (dataset.by_item.degree + 5) ** -0.25
    matrix[rows.user, rows.item] = item_weight[rows.item]
    matrix /= np.sqrt(np.square(matrix).sum(1, keepdims=True) + 1 + 0.7**2)
    profile, gram = np.isin(np.arange(40), history) * item_weight, matrix.T @ matrix
    ridge = profile @ gram @ np.linalg.inv(gram + penalty * np.eye(40))
    ridge *= 40**0.5 / 4 / item_weight / np.linalg.norm(profile @ np.linalg.pinv(matrix) @ matrix)
    actual = features[2 * KERNEL_PRODUCT + spectral.PRODUCT_COUNT - 1, 0]
    np.testing.assert_allclose(actual, (np.sign(ridge) * np.log1p(abs(ridge)))[1:], atol=1e-3)


def test_the_network_equals_its_torch_counterpart():
    rng = np.random.default_rng(0)
    shapes = [13, 13, 13, (32, 13), 32, (16, 32), 16, 16]
    network = Network(*(rng.standard_normal(shape, np.float32) for shape in shapes))
    features = 5 * rng.standard_normal((13, 3, 200), np.float32)
    mean, scale, linear, *layers, output = map(torch.from_numpy, network)
    x = hidden = ((torch.from_numpy(features).permute(1, 2, 0) - mean) * scale).clamp(-8, 8)
    for weight, bias in (layers[:2], layers[2:]):
        hidden = torch.nn.functional.linear(hidden, weight, bias).relu()
    expected = x @ linear + hidden @ output
    np.testing.assert_allclose(network.score_pairs(features), expected, atol=2e-3)


@pytest.fixture(scope="module")
def genre_model():
    """Fans rate their own genre 4 or 5, and a few films of the other 1 or 2."""
    rng, rows = np.random.default_rng(1), []
    for user in range(200):
        own, other = ("horror", "comedy")[:: 1 if user % 2 else -1]
        rows += [(f"u{user}", f"{own}{i}", rng.integers(4, 6)) for i in rng.choice(40, 12, False)]
        rows += [(f"u{user}", f"{other}{i}", rng.integers(1, 3)) for i in rng.choice(40, 2, False)]
    ratings = pl.DataFrame(rows, ["user", "item", "rating"], orient="row")
    return socialrec.fit(ratings, settings={"train.objective": "ranking"})


@pytest.mark.parametrize("count", [1, 3, 10])
def test_a_low_rating_counts_against_similar_items(genre_model, count):
    def count_horror_films(rating):
        history = {f"horror{index}": rating for index in range(count)}
        items = genre_model.recommend("zoe", history=history)["item"]
        assert len(items) == 10
        return items.str.starts_with("horror").sum()

    assert count_horror_films(5) >= 9
    assert count_horror_films(1) <= (2 if count == 1 else 0)
