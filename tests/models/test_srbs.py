import itertools

import numpy as np
import pytest
import torch

from benchmarks.padded import PaddedSRBS
from socialrec.core.errors import SocialrecError
from socialrec.core.sections import TrainConfig
from socialrec.features.graphs import CO_FOLLOW_KEY, ITEM_SIMILARITY_KEY
from socialrec.features.offsets import OFFSETS_KEY, get_offsets
from socialrec.nn import towers
from socialrec.nn.step_context import StepContext
from socialrec.testing.synthetic_data import make_random_ratings
from socialrec.training.trainer import Trainer
from tests.backends import BACKENDS, TRITON_DEVICE, TRITON_MARKS, create_fixed_shape_step
from tests.models.oracles import TOLERANCES, build_model, compute_loss_and_gradients
from tests.specs import create_spec

# No neighborhood of the random datasets exceeds these fanouts, so nothing is sampled.
DETERMINISTIC = {"d": 12, "dropout": 0, "rated": 14, "related": 14}


def build_srbs(dataset, attention="numba", device="cpu", **settings):
    train = {"attention": attention, "device": device}
    return build_model("sr-bs", dataset, train, **DETERMINISTIC | settings)


def assert_matches_padded_equations(model, create_step=StepContext):
    dataset = model.dataset
    rows = torch.arange(0, len(dataset.interactions), 4, device=model.device)
    batch, oracle = model.get_batch(rows), PaddedSRBS(model)
    loss = (oracle(batch.user, batch.item, rows) - batch.rating).square().mean() / 2
    weights = [*model.parameters(), oracle.p, oracle.q]
    expected = [loss, *torch.autograd.grad(loss, weights, materialize_grads=True)]
    assert expected[-1].abs().max() > 1e-3
    actual = compute_loss_and_gradients(model, rows, create_step(7))
    torch.testing.assert_close(actual, expected, **TOLERANCES)

    ids = (torch.arange(n, device=model.device) for n in (dataset.user_count, dataset.item_count))
    user, item = torch.cartesian_prod(*ids).T.contiguous()
    with torch.no_grad():
        torch.testing.assert_close(model.score_pairs(user, item), oracle(user, item), **TOLERANCES)


@pytest.mark.parametrize(("attention", "device"), BACKENDS)
def test_outputs_and_gradients_equal_the_padded_equations(attention, device):
    create_step = create_fixed_shape_step if attention == "triton" else StepContext
    model = build_srbs(make_random_ratings(0), attention, device)
    assert_matches_padded_equations(model, create_step)


@pytest.mark.parametrize(("attention", "device"), BACKENDS)
def test_empty_neighborhoods_equal_the_padded_equations(attention, device):
    dataset = make_random_ratings(1, density=0.15, link_density=0)
    assert_matches_padded_equations(build_srbs(dataset, attention, device, self_loops=False))


@pytest.mark.parametrize(
    "settings",
    [{"ablation": name} for name in ("ud", "id", "uid", "nd")]
    + [{"pooling": "mean"}, {"pooling": "max"}, {"pooling": "max", "self_loops": False}]
    + [{"paths": "12345678".replace(path, "")} for path in "12345678"]
    + [{"paths": paths} for paths in ("16", "27", "58")],
    ids=str,
)
@pytest.mark.parametrize(
    ("device", "create_step"),
    [
        ("cpu", StepContext),
        pytest.param(TRITON_DEVICE, create_fixed_shape_step, marks=TRITON_MARKS),
    ],
)
def test_each_ablation_equals_its_equations(settings, device, create_step):
    model = build_srbs(make_random_ratings(2), "auto", device, **settings)
    assert_matches_padded_equations(model, create_step)


@pytest.mark.parametrize("ablation", ["none", "uid"])
def test_a_training_row_is_in_none_of_its_neighborhoods(ablation):
    """With a row masked, the model computes what it would on a dataset without that row."""
    dataset = make_random_ratings(4)
    model, row_count = build_srbs(dataset, ablation=ablation), len(dataset.interactions)
    graphs = {key: dataset.features[key] for key in (CO_FOLLOW_KEY, ITEM_SIMILARITY_KEY)}
    for row in range(0, row_count, 5):
        mask = np.arange(row_count) != row
        features = graphs | {OFFSETS_KEY: tuple(offset[mask] for offset in get_offsets(dataset))}
        subset = dataset.replace(
            interactions=dataset.interactions[mask], precomputed_features=features
        )
        user, item, rating = model.get_batch(rows := torch.tensor([row]))
        expected, unmasked = (
            (m(user, item, StepContext(1)) - rating).square().mean() / 2
            for m in (build_srbs(subset, ablation=ablation), model)
        )
        torch.testing.assert_close(model.compute_loss(rows, StepContext(1)), expected)
        assert unmasked != expected


def test_activation_checkpointing_does_not_change_a_step(monkeypatch):
    def take_two_steps():
        dataset, calls = make_random_ratings(3, user_count=40, item_count=60), []
        model = build_srbs(dataset, rated=3, related=2, dropout=0.5)
        model.towers.item_encoder.register_forward_pre_hook(lambda *_: calls.append(1))
        trainer = Trainer(model.create_objective(), TrainConfig(batch_size=50))
        list(itertools.islice(trainer.iterate_steps(1), 2))
        return model.state_dict(), len(calls)

    expected, call_count = take_two_steps()
    monkeypatch.setattr(towers, "CPU_CHECKPOINT_THRESHOLD", 0)
    actual, checkpointed_call_count = take_two_steps()
    assert (call_count, checkpointed_call_count) == (2, 4)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("paths", ["", "123", "678", "169", "1,6"])
def test_paths_must_cover_both_sides(paths):
    with pytest.raises(SocialrecError, match=r"model\.paths"):
        create_spec("sr-bs", paths=paths)
