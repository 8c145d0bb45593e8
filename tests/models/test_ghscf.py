"""GHSCF and DSCF, which share the relevant item search and the LSTM, against their equations."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu, normalize

from socialrec.nn.graph import Graph
from socialrec.nn.random_walks import sample_random_walks
from socialrec.nn.step_context import StepContext
from socialrec.testing.synthetic_data import make_biased_ratings, make_random_ratings
from tests.backends import BACKENDS
from tests.models.oracles import (
    AdjacencyLists,
    assert_matches_reference,
    build_model,
    compute_softmax_mean,
)
from tests.specs import create_fast_spec, create_spec, fit_spec

# No user of the random datasets has more trustees than these fanouts, so nothing is sampled.
DETERMINISTIC = {"d": 6, "dropout": 0, "related": 14, "further": 14}


def build_with_item_vectors(name, dataset, train=None, **settings):
    model = build_model(name, dataset, train, **settings)
    if search := model.relevant_items:
        search.vectors.normal_(generator=torch.Generator().manual_seed(0))
        search.vectors.copy_(normalize(search.vectors))
    return model


def find_relevant_rating(model, graphs, user, target):
    """Return (item, row), or None."""
    x = model.relevant_items.vectors
    return max(graphs.by_user[user], key=lambda rating: x[rating[0]] @ x[target], default=None)


def apply_mlp(mlp, row):
    for layer in mlp.layers[:-1]:
        row = layer(row).relu()
    return mlp.layers[-1](row)


def compute_lstm_states(lstm, inputs):
    def run_direction(inputs, suffix):
        w_x, w_h, b_x, b_h = (
            getattr(lstm, f"{name}_l0{suffix}")
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        h = c = torch.zeros(lstm.hidden_size)
        for x in inputs:
            input_gate, forget_gate, update, output_gate = (w_x @ x + b_x + w_h @ h + b_h).chunk(4)
            c = forget_gate.sigmoid() * c + input_gate.sigmoid() * update.tanh()
            h = output_gate.sigmoid() * c.tanh()
            yield h

    backward = list(run_direction(inputs[::-1], "_reverse"))[::-1]
    return [torch.cat(pair) for pair in zip(run_direction(inputs, ""), backward, strict=True)]


def apply_attention(attention, rows):
    scores = [attention.score(row) for row in rows]
    return compute_softmax_mean(scores, rows, attention.score[0].in_features)


def score_ghscf(model, graphs, user, item, p, q):
    config = model.config

    def get_attention_input(a):
        if config.strength != "items":
            return p[a]
        rating = find_relevant_rating(model, graphs, a, item)
        return q[rating[0]] if rating else torch.zeros(config.d)

    @cache
    def score_link(a, b):
        if config.strength == "uniform":
            return torch.zeros(())
        hidden = model.query(get_attention_input(a)) + model.key(get_attention_input(b))
        return model.score_weight @ leaky_relu(hidden, 0.2)

    @cache
    def embed_user(a, layer):
        if layer == 0:
            return p[a]
        scores = [score_link(a, b) for b in graphs.trustees[a]]
        rows = [embed_user(b, layer - 1) for b in graphs.trustees[a]]
        total = embed_user(a, layer - 1) + compute_softmax_mean(scores, rows, config.d)
        return leaky_relu(model.layer_weights[layer - 1] @ total, 0.2)

    inputs = [torch.cat([p[user], embed_user(user, n + 1), q[item]]) for n in range(config.layers)]
    sequence = [apply_mlp(model.interaction_mlp, row).relu() for row in inputs]
    if config.sequence == "mean":
        return apply_mlp(model.head, sum(sequence) / len(sequence))
    states = compute_lstm_states(model.sequence_encoder.lstm, sequence)
    return apply_mlp(model.head, apply_attention(model.sequence_encoder.attention, states))


@pytest.mark.parametrize(
    "settings",
    [{"layers": n} for n in (1, 2, 3, 4)]
    + [{"strength": "users"}, {"strength": "uniform"}, {"sequence": "mean"}],
    ids=str,
)
def test_outputs_and_gradients_equal_the_equations(settings):
    model = build_with_item_vectors("ghscf", make_random_ratings(0), **DETERMINISTIC | settings)
    assert_matches_reference(model, score_ghscf)


@pytest.mark.parametrize("attention", [b.values[0] for b in BACKENDS if b.values[1] == "cpu"])
def test_empty_neighborhoods_equal_the_equations_on_each_back_end(attention):
    dataset, train = (
        make_random_ratings(1, density=0.15, link_density=0.05),
        {"attention": attention},
    )
    model = build_with_item_vectors("ghscf", dataset, train, **DETERMINISTIC, layers=2)
    assert_matches_reference(model, score_ghscf)


def test_the_fanouts_bound_each_tree():
    dataset = make_random_ratings(0, user_count=40, link_density=0.9)
    model = build_with_item_vectors("ghscf", dataset, related=3, further=2)
    assert model.sample_trees(torch.tensor([5]), StepContext(1)).depth_ends == [1, 4, 10, 22, 46]


def test_the_target_rating_is_never_the_relevant_item():
    model = build_with_item_vectors("ghscf", make_random_ratings(2))
    rows = torch.arange(0, len(model.dataset.interactions), 2)
    user, item, _ = model.get_batch(rows)
    assert (model.relevant_items(user, item)[0] == item).all()
    with StepContext(1).mask_target_edges(model, rows):
        assert (model.relevant_items(user, item)[0] != item).all()


def test_the_search_uses_the_vectors_of_the_latest_state():
    source = build_with_item_vectors("ghscf", dataset := make_random_ratings(2))
    model = build_model("ghscf", dataset)
    user, item, _ = model.get_batch(torch.arange(len(dataset.interactions)))
    assert (model.relevant_items(user, item)[0] != item).any()
    model.set_state(source.get_state())
    assert (model.relevant_items(user, item)[0] == item).all()


@pytest.mark.parametrize("name", ["ghscf", "dscf"])
def test_the_item_vectors_are_those_of_a_fitted_neumf(name):
    dataset, validation = make_biased_ratings()
    artifact = fit_spec(create_fast_spec(name, epochs=1), dataset, validation)
    neumf = fit_spec(create_spec("neumf", d=8), dataset, validation)
    expected = normalize(neumf.fitted.model.item_embedding.weight)
    assert torch.equal(artifact.fitted.model.relevant_items.vectors, expected)
    assert artifact.result.selected_hyperparameters == {"neumf_epochs": neumf.result.best_epoch}


def test_dscf_equals_its_equations():
    def score_dscf(model, graphs, user, item, p, q, key=0):
        encoder, level, encodings = model.walk_encoder, model.dataset.level_indices, []
        walks = sample_random_walks(model.graph, torch.tensor([user]), 3, 4, StepContext(key))
        for walk in walks[0].tolist():
            ratings, inputs = [find_relevant_rating(model, graphs, v, item) for v in walk], []
            for v, rating in zip(walk, ratings, strict=True):
                parts = rating and [p[v], model.level_embedding[level[rating[1]]], q[rating[0]]]
                inputs.append(model.rating_mlp(torch.cat(parts)) if parts else torch.zeros(6))
            pairs = zip(compute_lstm_states(encoder.lstm, inputs), ratings, strict=True)
            if states := [state for state, rating in pairs if rating]:
                encodings.append(apply_attention(encoder.attention, states))
        social = apply_attention(model.walk_attention, encodings)
        h = apply_mlp(model.user_mlp, torch.cat([p[user], social]))
        return apply_mlp(model.head, torch.cat([q[item], h]))

    dataset = make_random_ratings(3, density=0.2)
    model = build_with_item_vectors("dscf", dataset, d=6, dropout=0, walks=3)
    assert_matches_reference(model, score_dscf, training_reference=partial(score_dscf, key=7))


def test_walks_follow_links_uniformly_and_stop_at_sink_nodes():
    dataset = make_random_ratings(4)
    trustees, user_count = AdjacencyLists(dataset).trustees, dataset.user_count
    graph = Graph.from_edges(dataset.links.to_edge_list(), user_count, "follows")
    start = max(range(user_count), key=lambda user: len(trustees[user]))
    walks = sample_random_walks(graph, torch.tensor([start]), 4000, 5, StepContext(1))[0].numpy()
    hops = set(zip(walks[:, :-1].ravel(), walks[:, 1:].ravel(), strict=True))
    assert all(b in (trustees[a] or [0]) for a, b in hops)
    assert 0 in walks
    frequencies = np.bincount(walks[:, 0], minlength=user_count)[trustees[start]] / 4000
    np.testing.assert_allclose(frequencies, 1 / len(trustees[start]), atol=0.025)
