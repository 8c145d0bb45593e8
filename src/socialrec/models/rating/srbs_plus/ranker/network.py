"""The ranker's scoring function, without torch."""

from typing import NamedTuple

import numpy as np

from socialrec.core.kernels import compile_helper, compile_kernel

HIDDEN_WIDTHS = 32, 16
MAX_STANDARD_SCORE = 8
PAIRS_PER_BLOCK = 256


class Network(NamedTuple):
    """A linear function of the standardized features, plus a perceptron with two hidden layers."""

    mean: np.ndarray
    scale: np.ndarray
    """The reciprocal of each feature's standard deviation, or 0 to ignore it."""
    linear: np.ndarray
    weight_1: np.ndarray
    bias_1: np.ndarray
    weight_2: np.ndarray
    bias_2: np.ndarray
    weight_3: np.ndarray

    def score_pairs(self, features: np.ndarray) -> np.ndarray:
        """`features` has one contiguous array for each feature, with a value for each pair."""
        widths = len(self.mean), *HIDDEN_WIDTHS  # an update may have added features at the end
        buffers = tuple(np.empty((width, PAIRS_PER_BLOCK), np.float32) for width in widths)
        scores = np.zeros(features.shape[1:], np.float32)
        _apply_network(*self, features.reshape(len(features), -1), buffers, scores.reshape(-1))
        return scores


@compile_helper(fastmath={"contract", "nnan", "nsz"})
def _apply_layer(
    weight: np.ndarray, bias: np.ndarray, x: np.ndarray, count: int, out: np.ndarray
) -> None:
    """Four inputs at a time, so that a pass over `out` does four multiplications."""
    unrolled = len(x) // 4 * 4
    for j in range(len(weight)):
        for n in range(count):
            out[j, n] = bias[j]
        for k in range(0, unrolled, 4):
            row = np.uint64(k)
            second, third, fourth = row + np.uint64(1), row + np.uint64(2), row + np.uint64(3)
            a, b, c, d = weight[j, row], weight[j, second], weight[j, third], weight[j, fourth]
            for n in range(count):
                total = out[j, n] + a * x[row, n] + b * x[second, n]
                out[j, n] = total + c * x[third, n] + d * x[fourth, n]
        for k in range(unrolled, len(x)):
            a = weight[j, k]
            for n in range(count):
                out[j, n] += a * x[k, n]
        for n in range(count):
            out[j, n] = max(out[j, n], np.float32(0))


@compile_kernel(nogil=True, _nrt=False, fastmath={"contract", "nnan", "nsz"})
def _apply_network(
    mean: np.ndarray,
    scale: np.ndarray,
    linear: np.ndarray,
    weight_1: np.ndarray,
    bias_1: np.ndarray,
    weight_2: np.ndarray,
    bias_2: np.ndarray,
    weight_3: np.ndarray,
    features: np.ndarray,
    buffers: tuple[np.ndarray, np.ndarray, np.ndarray],
    scores: np.ndarray,
) -> None:
    (x, hidden_1, hidden_2), limit = buffers, np.float32(MAX_STANDARD_SCORE)
    for start in range(0, len(scores), PAIRS_PER_BLOCK):
        out = scores[start : start + PAIRS_PER_BLOCK]
        for k in range(len(x)):
            values, shift, factor, weight = features[k, start:], mean[k], scale[k], linear[k]
            for n in range(len(out)):
                value = min(max((values[n] - shift) * factor, -limit), limit)
                x[k, n] = value
                out[n] += weight * value
        _apply_layer(weight_1, bias_1, x, len(out), hidden_1)
        _apply_layer(weight_2, bias_2, hidden_1, len(out), hidden_2)
        for k in range(len(hidden_2)):
            weight = weight_3[k]
            for n in range(len(out)):
                out[n] += weight * hidden_2[k, n]
