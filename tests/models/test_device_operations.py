"""The torch forms of the CPU's kernels, which a GPU runs."""

import numpy as np
import pytest
import torch

from socialrec.models.rating.consisrec.sampling import sample_candidates, sample_padded_candidates
from socialrec.nn.sampling import numba_backend, torch_backend
from socialrec.nn.sequence import run_lstm_cells
from tests.backends import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize("fanout", [1, 5, 1000])
def test_the_sampler_equals_numbas(device, fanout):
    rng = np.random.default_rng(fanout)
    indptr = np.append(0, rng.integers(0, 20, 30).cumsum())
    arrays = indptr, rng.integers(-1, 99, indptr[-1], np.int32), rng.integers(0, 30, 50)
    tensors = (torch.from_numpy(array).to(device) for array in arrays)
    actual = [t.cpu().numpy() for t in torch_backend.sample_neighbors(*tensors, fanout, -7)]
    np.testing.assert_equal(actual, list(numba_backend.sample_neighbors(*arrays, fanout, -7)))


@pytest.mark.parametrize("ids", [[], [-1], [3, 0, 3], [7, -1, 3, 7, 49]])
def test_find_unique_indices_equals_numbas(device, ids):
    actual = torch_backend.find_unique_indices(torch.tensor(ids, dtype=torch.int64, device=device))
    expected = numba_backend.find_unique_indices(np.array(ids, np.int64), 50)
    np.testing.assert_equal([tensor.cpu().numpy() for tensor in actual], list(expected))


@pytest.mark.parametrize("keep_ratio", [0, 0.6, 1])
def test_the_consistency_sampler_equals_numbas(device, keep_ratio):
    rng = np.random.default_rng(0)
    labels = np.where(rng.random((200, 9)) < 0.4, -1, rng.integers(0, 60, (200, 9)))
    query, vectors = rng.random((200, 4), np.float32), rng.random((20, 4), np.float32)
    inputs = query, vectors, rng.integers(0, 2**31, 200)
    ragged = np.arange(201) * 9, labels.ravel(), np.zeros(201, np.int64), labels.ravel()[:0]
    expected = sample_candidates(*ragged, *inputs, 3, keep_ratio, 9)
    tensors = (torch.from_numpy(array).to(device) for array in (labels, *inputs))
    actual = sample_padded_candidates(*tensors, 3, keep_ratio).cpu().numpy()
    np.testing.assert_equal(np.sort(actual), np.sort(expected))


def test_lstm_cells_equal_torchs_lstm(device):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        lstm = torch.nn.LSTM(6, 6, batch_first=True, bidirectional=True)
        sequences = torch.randn(5, 4, 6)
    expected = lstm(sequences)[0]
    actual = run_lstm_cells(lstm.to(device), sequences.to(device))
    torch.testing.assert_close(actual.cpu(), expected)
