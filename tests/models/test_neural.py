"""The networks among the comparison models, against their equations."""

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu, normalize

from socialrec.core.dataset import Interactions, Links
from socialrec.core.protocols import FitContext
from socialrec.features import agreement, cooccurrence
from socialrec.features.offsets import get_offsets
from socialrec.models.rating.consisrec.model import get_jaccard_graph
from socialrec.models.rating.consisrec.sampling import sample_candidates
from socialrec.models.rating.gdsrec import get_link_strengths
from socialrec.models.torch_model import TorchModel
from socialrec.nn.sampling.numba_backend import EMPTY
from socialrec.nn.step_context import StepContext
from socialrec.persistence.artifact import load_artifact, save_artifact
from socialrec.recommend.fold_in import add_users
from socialrec.testing.synthetic_data import make_biased_ratings, make_random_ratings
from tests.models.oracles import (
    AdjacencyLists,
    assert_matches_reference,
    build_model,
    compute_softmax_mean,
)
from tests.specs import create_fast_spec, create_spec, fit_spec

D = 6
# No neighborhood of the random datasets exceeds these fanouts, so nothing is sampled.
DETERMINISTIC = {"d": D, "rated": 14, "related": 14}


def compute_mean(rows):
    return sum(rows, torch.zeros(D)) / max(len(rows), 1)


def apply_attention(layer, center, rows):
    scores = [layer.score @ leaky_relu(layer.query(center) + layer.key(row), 0.2) for row in rows]
    return compute_softmax_mean(scores, rows, D)


def compute_messages(encoder, ratings, level, other, activation):
    hidden = (
        encoder.neighbor_layer(other[node])
        + encoder.level_layer(encoder.level_embedding[level[row]])
        for node, row in ratings
    )
    return [encoder.output_layer(activation(row)) for row in hidden]


def test_neumf_equals_its_equations():
    def score_neumf(model, graphs, user, item, p, q):
        hidden = torch.cat([p[user, D:], q[item, D:]])
        for layer in model.mlp.layers:
            hidden = layer(hidden).relu()
        return model.output_layer(torch.cat([p[user, :D] * q[item, :D], hidden]))

    assert_matches_reference(
        build_model("neumf", make_random_ratings(0), d=D, dropout=0), score_neumf
    )


def test_diffnet_equals_its_equations():
    def score_diffnet(model, graphs, user, item, p, q):
        def embed_user(a, depth):
            if depth == 0:
                return p[a]
            mean = compute_mean([embed_user(b, depth - 1) for b in graphs.trustees[a]])
            layer = model.towers.user_encoder.layers[depth - 1]
            return layer(torch.cat([mean, embed_user(a, depth - 1)])).relu()

        h = embed_user(user, 2) + compute_mean([q[j] for j, _ in graphs.by_user[user]])
        return h @ (q[item] + model.towers.item_encoder.bias)

    model = build_model("diffnet", make_random_ratings(0), **DETERMINISTIC)
    assert_matches_reference(model, score_diffnet)


def test_graphrec_encodes_users_and_items_by_its_equations():
    def encode_opinions(encoder, center, ratings, other):
        messages = compute_messages(
            encoder, ratings, model.dataset.level_indices, other, torch.relu
        )
        pooled = apply_attention(encoder.attention, center, [m.relu() for m in messages])
        return encoder.combine(torch.cat([center, pooled])).relu()

    def score_graphrec(model, graphs, user, item, p, q):
        encoder = model.towers.user_encoder
        opinions = encode_opinions(encoder.opinion_encoder, p[user], graphs.by_user[user], q)
        pooled = apply_attention(encoder.attention, p[user], [p[b] for b in graphs.trustees[user]])
        h = encoder.combine(torch.cat([opinions, pooled])).relu()
        return h @ encode_opinions(model.towers.item_encoder, q[item], graphs.by_item[item], p)

    model = build_model("graphrec", make_random_ratings(0), **DETERMINISTIC)
    model.apply_head = lambda h, z, *_: (h * z).sum(1)  # its batch norm has no pairwise form
    assert_matches_reference(model, score_graphrec)


@pytest.mark.parametrize("tolerance", [0, 0.5])
def test_gdsrec_equals_its_equations(tolerance):
    dataset = make_random_ratings(0, density=0.5)
    offsets, unmasked = get_offsets(dataset), AdjacencyLists(dataset)
    get_link_strengths(dataset, 2.0)  # cached for another tolerance

    def encode_node(encoder, center, ratings, offset, other):
        messages = compute_messages(encoder, ratings, offset, other, torch.tanh)
        return encoder.aggregator.out(apply_attention(encoder.aggregator, center, messages)).tanh()

    def count_agreements(a, b):
        x, y = ({j: dataset.ratings[row] for j, row in unmasked.by_user[u]} for u in (a, b))
        return sum(abs(x[j] - y[j]) <= tolerance for j in x.keys() & y.keys())

    def compute_average(ratings, excluded):
        values = [dataset.normalized_ratings[row] for node, row in ratings if node != excluded]
        return np.mean(values or [0])

    def score_gdsrec(model, graphs, user, item, p, q):
        ego, item_encoder = model.towers.user_encoder, model.towers.item_encoder
        z = encode_node(item_encoder, q[item], graphs.by_item[item], offsets.item_offset, p)

        def predict_residual(encoder, a):
            h = encode_node(encoder, p[a], graphs.by_user[a], offsets.user_offset, q)
            return model.head((model.user_layer(h) + model.item_layer(z)).tanh())

        strengths = {b: 1 + count_agreements(user, b) for b in graphs.trustees[user]}
        social = sum(s * predict_residual(ego.trustee_encoder, b) for b, s in strengths.items())
        social = social / max(sum(strengths.values()), 1)
        is_training = graphs.by_user != unmasked.by_user
        baseline = compute_average(unmasked.by_user[user], item if is_training else None)
        baseline += compute_average(unmasked.by_item[item], user if is_training else None)
        return (baseline + predict_residual(ego.user_encoder, user) + social) / 2

    model = build_model("gdsrec", dataset, **DETERMINISTIC, tolerance=tolerance)
    assert_matches_reference(model, score_gdsrec)


def find_jaccard_neighbors(dataset):
    raters = [{user for user, _ in ratings} for ratings in AdjacencyLists(dataset).by_item]
    return [
        [j for j, b in enumerate(raters) if j != i and 2 * len(a & b) > len(a | b)]
        for i, a in enumerate(raters)
    ]


def test_consisrec_equals_its_equations_when_it_keeps_every_neighbor():
    dataset = make_random_ratings(5, user_count=8, item_count=14, density=0.4)
    similar_items, level = find_jaccard_neighbors(dataset), dataset.level_indices
    edge_counts = [len(get_jaccard_graph(dataset, k).node) for k in (1, 14)]
    assert sum(map(len, similar_items)) == edge_counts[1] > edge_counts[0]

    def score_consisrec(model, graphs, user, item, nodes):
        q, p = nodes[: dataset.item_count], nodes[dataset.item_count :]

        def aggregate_neighbors(own, ratings, other, linked):
            edges = [(other[node], level[row]) for node, row in ratings] + [(x, -1) for x in linked]
            scores = [model.node_score(x) + model.relation_score[relation] for x, relation in edges]
            pooled = compute_softmax_mean(scores, [x for x, _ in edges], D)
            return model.combine(torch.cat([own, pooled])).relu()

        trustees = graphs.trustees
        linked = [b for b in range(len(p)) if b in trustees[user] or user in trustees[b]]
        h = aggregate_neighbors(p[user], graphs.by_user[user], q, p[linked])
        z = aggregate_neighbors(q[item], graphs.by_item[item], p, q[similar_items[item]])
        return h @ z - dataset.scale.one_based_mean

    model = build_model("consisrec", dataset, **DETERMINISTIC, kept=1)
    assert_matches_reference(model, score_consisrec)


def test_consisrec_samples_a_neighbor_by_its_distance_to_the_query():
    count, vectors = 20_000, np.float32([[0, 0], [0.6, 0.8], [0, 2]])
    rated = np.arange(count + 1) * 3, np.tile([0, EMPTY, 1], count)
    linked, query = (np.arange(count + 1), np.full(count, 2)), np.zeros((count, 2), np.float32)
    seeds = StepContext(1).sample_integers(2**31, torch.arange(count), 0).numpy()
    labels = sample_candidates(*rated, *linked, query, vectors, seeds, 1, 0.4, 4)
    frequencies, weights = np.bincount(labels[labels >= 0]) / count, np.exp([0, -1, -2])
    np.testing.assert_allclose(frequencies, weights / weights.sum(), atol=0.01)


def test_consisrec_recomputes_its_item_graph_for_a_new_user():
    dataset = make_random_ratings(5, user_count=8, item_count=14, density=0.4)
    fitted = fit_spec(create_spec("consisrec", {"epochs": 0}), dataset, None).fitted
    rows = Interactions(np.array([8, 8]), np.array([3, 4]), np.array([2.0, 2.0]))
    extended = add_users(fitted, 9, rows, None)
    expected = [len(items) for items in find_jaccard_neighbors(extended.dataset)]
    assert extended.model.item_graph.degree.tolist() == expected
    assert fitted.model.item_graph.degree.tolist() != expected


@pytest.mark.parametrize("name", ["consisrec", "gdsrec"])
def test_loading_does_not_recompute_the_derived_graph(name, tmp_path, monkeypatch):
    artifact = fit_spec(create_spec(name, {"epochs": 0}), make_random_ratings(0), None)
    save_artifact(artifact, tmp_path / "model")
    monkeypatch.delattr(agreement, "_sum_shared")
    monkeypatch.delattr(cooccurrence, "_find_top_neighbors")
    loaded = load_artifact(tmp_path / "model")
    np.testing.assert_equal(loaded.fitted.dataset.features, artifact.fitted.dataset.features)


def test_transh_contrasts_each_rating_with_lower_ones_of_its_user_and_item():
    dataset = make_random_ratings(0, density=0.5)
    model = build_model("s4rec", dataset, **DETERMINISTIC, negatives=3)
    transh, graphs, level = model.transh, AdjacencyLists(dataset), dataset.level_indices
    p, e, q = embeddings = model.get_triple_embeddings()
    rows, step, hinges = torch.arange(len(level)), StepContext(1), []
    items, users = transh.item_sampler(rows, 3, step), transh.user_sampler(rows, 3, step)

    def compute_distance(user, r, item):
        normal = normalize(transh.normal[r], dim=0)
        plane = torch.eye(D) - torch.outer(normal, normal)
        return (plane @ p.weight[user] + e[r] - plane @ q.weight[item]).norm()

    triples = zip(dataset.interactions.user, level, dataset.interactions.item, strict=True)
    for row, (u, r, i) in enumerate(triples):
        for (sample, mask), ratings in ((items, graphs.by_user[u]), (users, graphs.by_item[i])):
            allowed = {node for node, n in ratings if (level[n] < r if r else level[n] > r)}
            assert mask[row].all() == bool(allowed)
            for negative in sample[row, mask[row]].tolist():
                assert negative in allowed
                corrupted = (u, r, negative) if sample is items[0] else (negative, r, i)
                hinges.append((1 + compute_distance(u, r, i) - compute_distance(*corrupted)).relu())
    expected = sum(hinges) / (6 * len(rows))
    torch.testing.assert_close(transh(rows, embeddings, step), expected)
    hinge_term = model.compute_loss(rows, step) - TorchModel.compute_loss(model, rows, step)
    torch.testing.assert_close(hinge_term, model.config.hinge_weight * expected, atol=1e-4, rtol=0)


def test_s4rec_pretraining_lowers_the_transh_loss():
    (dataset, validation), losses = make_biased_ratings(), []
    for epoch_count in (0, 2):
        model = create_fast_spec("s4rec", {"pretraining": epoch_count}, epochs=0).create_model(
            dataset
        )
        model.fit(FitContext(validation))
        rows = torch.arange(len(dataset.interactions))
        losses.append(model.transh(rows, model.get_triple_embeddings(), StepContext(1)))
    assert losses[1] < losses[0] - 0.01


@pytest.fixture(scope="module")
def s4rec():
    dataset, validation = make_biased_ratings()
    return fit_spec(create_fast_spec("s4rec"), dataset, validation).fitted, validation


def test_s4rec_blends_its_network_with_trustsvd_by_the_best_share(s4rec, monkeypatch):
    model, rows = s4rec[0].model, s4rec[1]
    share, rmse = model.network_share, model.evaluate_rmse(rows)
    blend = model.predict_ratings(rows.user, rows.item)
    monkeypatch.setattr(model, "network_share", 1)
    network, factors = (m.predict_ratings(rows.user, rows.item) for m in (model, model.trustsvd))
    assert np.abs(network - factors).max() > 0.1
    assert blend == pytest.approx(share * network + (1 - share) * factors, abs=1e-5)
    for model.network_share in (0.1, 0.5, 0.9):
        assert model.evaluate_rmse(rows) >= rmse - 1e-6


def test_s4rec_folds_a_new_user_into_its_trustsvd(s4rec):
    user, items = s4rec[0].dataset.user_count, np.arange(2, 40)
    users = np.full_like(items, user)
    lenient, harsh = (
        add_users(
            s4rec[0], user + 1, Interactions(users, items, np.full(38, rating)), Links()
        ).model.trustsvd.predict_ratings(users, items + 38)
        for rating in (4.5, 1.5)
    )
    assert lenient.mean() > harsh.mean() + 1
