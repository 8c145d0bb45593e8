import numba
import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu

from socialrec.core.errors import SocialrecError
from socialrec.nn.attention import load_backend
from socialrec.nn.neighborhood import Neighborhood
from tests.backends import BACKENDS

WIDTH = 12


def make_inputs(seed, center_count=9, source_count=14, max_degree=6, device="cpu", scale=1.0):
    rng = np.random.default_rng(seed)
    degree = rng.integers(0, max_degree + 1, center_count)
    degree[:2] = 0, max_degree
    indptr = torch.tensor([0, *degree.cumsum()])
    source = torch.tensor(rng.integers(-1, source_count, degree.sum()))
    shapes = [(center_count, WIDTH), (source_count, WIDTH), (source_count, WIDTH), (WIDTH,)]
    tensors = [
        torch.tensor(rng.normal(size=shape) * scale, dtype=torch.float32, device=device)
        for shape in shapes
    ]
    return [t.requires_grad_() for t in tensors], Neighborhood(indptr, source).to(device)


def attend_by_definition(query, key, value, weight, neighborhood):
    rows = []
    for c in range(len(query)):
        sources = neighborhood.source[neighborhood.indptr[c] : neighborhood.indptr[c + 1]]
        sources = sources[sources >= 0]
        probabilities = (leaky_relu(query[c] + key[sources], 0.2) @ weight).softmax(0)
        rows.append(probabilities @ value[sources])
    return torch.stack(rows)


def compute_output_and_gradients(attend, tensors, neighborhood):
    out = attend(*tensors, neighborhood)
    direction = torch.arange(out.numel(), device=out.device).view_as(out).sin()
    return out, *torch.autograd.grad(out, tensors, direction, materialize_grads=True)


@pytest.mark.parametrize(("name", "device"), BACKENDS)
@pytest.mark.parametrize(
    "shape",
    [{}, {"max_degree": 80}, {"source_count": 1}, {"source_count": 0}, {"max_degree": 0}],
    ids=["small", "long", "one source", "only empty slots", "no slots"],
)
def test_equals_the_definition(name, device, shape):
    for seed in range(1 if (name, device) == ("triton", "cpu") else 3):  # the interpreter is slow
        tensors, neighborhood = make_inputs(seed, device=device, **shape)
        actual = compute_output_and_gradients(
            load_backend(name, torch.device(device)), tensors, neighborhood
        )
        expected = compute_output_and_gradients(attend_by_definition, tensors, neighborhood)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("name", "device"), BACKENDS)
def test_huge_scores_do_not_overflow(name, device):
    tensors, neighborhood = make_inputs(0, device=device, scale=30)
    actual = load_backend(name, torch.device(device))(*tensors, neighborhood)
    torch.testing.assert_close(
        actual, attend_by_definition(*tensors, neighborhood), atol=1e-2, rtol=1e-3
    )


def test_numba_gives_the_same_bits_on_any_number_of_threads():
    tensors, neighborhood = make_inputs(0, center_count=500, source_count=200, max_degree=30)
    attend, thread_count = load_backend("numba", torch.device("cpu")), numba.get_num_threads()
    expected = compute_output_and_gradients(attend, tensors, neighborhood)
    numba.set_num_threads(1)
    try:
        actual = compute_output_and_gradients(attend, tensors, neighborhood)
    finally:
        numba.set_num_threads(thread_count)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_a_back_end_is_refused_on_the_wrong_device():
    with pytest.raises(SocialrecError, match="does not run on cuda"):
        load_backend("numba", torch.device("cuda"))
