import dataclasses

import numpy as np

from socialrec.features.graph_convolution import Embeddings
from socialrec.features.item_similarity import ItemSimilarityFeatures, compute_incidence_weights
from socialrec.features.out_of_fold import compute_out_of_fold_features
from socialrec.features.rating_features import RatingFeatureExtractor, SharedInputs
from socialrec.features.social_graphs import build_social_graphs
from socialrec.testing.synthetic_data import make_random_ratings

PENALTIES = 3.0, 3.0


def create_inputs(dataset, is_future=False):
    embeddings = Embeddings.from_similarity(
        dataset, ItemSimilarityFeatures.from_dataset(dataset, 0)
    )
    return SharedInputs(build_social_graphs(dataset), embeddings, PENALTIES, is_future)


def create_extractor(dataset):
    similarity = ItemSimilarityFeatures.from_dataset(dataset, seed=0)
    return RatingFeatureExtractor.from_dataset(dataset, similarity, create_inputs(dataset))


def test_out_of_fold_features_do_not_depend_on_the_target_rating():
    dataset = make_random_ratings(0, user_count=30, item_count=25)
    rows, before = compute_out_of_fold_features(dataset, create_inputs(dataset), 4, seed=0)
    for row in range(0, len(dataset.interactions), 17):
        ratings = dataset.ratings.copy()
        ratings[row] = 4.5 - ratings[row]
        interactions = dataclasses.replace(dataset.interactions, rating=ratings)
        modified = dataset.replace(interactions=interactions)
        _, after = compute_out_of_fold_features(modified, create_inputs(modified), 4, seed=0)
        np.testing.assert_equal(after[rows == row], before[rows == row])
        assert (after != before).any()


def test_additive_features_equal_the_sums_of_their_terms():
    extractor = create_extractor(make_random_ratings(1, user_count=60, item_count=50, density=0.4))
    users, items = np.random.default_rng(0).integers(0, 50, (2, 200))
    features, kinds = extractor.extract_features(users, items), set()
    for index, pair in enumerate(zip(users, items, strict=True)):
        for kind, columns, rows, terms in extractor.decompose_features(*pair):
            np.testing.assert_allclose(features[index, columns], terms.sum(0), atol=1e-5)
            kinds |= {kind} if len(rows) else set()
    assert len(kinds) == 7
    assert (features[:, : extractor.columns["graph"].stop].std(0) > 1e-4).all()


def test_friend_and_follower_features_equal_matrix_products():
    dataset = make_random_ratings(3, user_count=30, item_count=20)
    rows, links, extractor = dataset.interactions, dataset.links, create_extractor(dataset)
    ratings, is_rated, follows = np.zeros((30, 20)), np.zeros((30, 20)), np.zeros((30, 30))
    ratings[rows.user, rows.item], is_rated[rows.user, rows.item] = dataset.normalized_ratings, 1
    follows[links.truster, links.trustee] = 1
    degree = follows.sum(0) + follows.sum(1) + 1
    weights = follows / np.sqrt(np.outer(degree, degree))
    weights /= weights[follows > 0].mean()
    features = extractor.extract_features(*np.indices((30, 20)).reshape(2, -1))
    for relation, graph in (("friend", weights), ("follower", weights.T)):
        actual = features[:, extractor.columns[relation].start + 1].reshape(30, 20)
        np.testing.assert_allclose(actual, graph @ ratings / (graph @ is_rated + 2), atol=1e-5)


def test_the_randomized_svd_equals_the_exact_one():
    dataset, matrix = make_random_ratings(2, user_count=30, item_count=40), np.zeros((30, 40))
    rows = dataset.interactions
    matrix[rows.user, rows.item] = compute_incidence_weights(dataset)
    _, values, vectors = np.linalg.svd(matrix)
    actual = ItemSimilarityFeatures.from_dataset(dataset, seed=0)
    np.testing.assert_allclose(actual.singular_values[:10], values[:10], rtol=1e-3)
    cosines = abs(vectors[:5] @ actual.singular_vectors[:, :5])
    np.testing.assert_allclose(cosines, np.eye(5), atol=1e-2)


def test_features_do_not_depend_on_the_thread_count(monkeypatch):
    dataset, results = make_random_ratings(4, user_count=60, item_count=50), []
    monkeypatch.setattr("socialrec.features.rating_features.CHUNK_SIZE", 16)
    for count in (1, 3):
        monkeypatch.setattr("socialrec.core.kernels.get_thread_count", lambda count=count: count)
        results.append(compute_out_of_fold_features(dataset, create_inputs(dataset), 4, seed=0))
    np.testing.assert_equal(*results)
