"""The terms of the factor models' objectives, each with its SGD kernel.

A term holds views of the model's parameters and updates them in place. It visits its rows in the
given order on one thread, so a run is deterministic.
"""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from socialrec.core.kernels import compile_kernel
from socialrec.core.sparse import CSRMatrix

SQUARED_LOSS, SIGMOID_SQUARED_LOSS, LOGISTIC_LOSS = range(3)
"""Half the squared error of a score; the same of its sigmoid; the cross-entropy of its sigmoid."""
ONE = np.float32(1)
"""In a kernel, the literal 1 would promote float32 arithmetic to float64."""

sgd_kernel = compile_kernel(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")


class Term(Protocol):
    @property
    def user(self) -> np.ndarray:
        """The user that each row belongs to."""

    def run_sgd(self, rows: np.ndarray, lr: float) -> float:
        """Take one step for each of `rows`, and return half the sum of their squared errors."""


class DotProductTerm(NamedTuple):
    """For each row: weight * loss(a . b, target) + (a_penalty |a|^2 + b_penalty |b|^2) / 2."""

    user: np.ndarray
    tables: tuple[np.ndarray, np.ndarray]
    indices: np.ndarray
    """Rows x 2: the indices of a and b in their tables."""
    constants: np.ndarray
    """Rows x 4: target, weight, a_penalty, b_penalty."""
    loss_type: int

    @classmethod
    def from_pairs(
        cls,
        tables: tuple[np.ndarray, np.ndarray],
        indices: tuple[np.ndarray, np.ndarray],
        target: np.ndarray,
        *,
        weight: np.ndarray | float = 1,
        penalties: tuple[np.ndarray | float, np.ndarray | float] = (0, 0),
        loss_type: int = SQUARED_LOSS,
        user: np.ndarray | None = None,
        seed: int = 0,
    ) -> Self:
        """Shuffle the rows once, so that each epoch reads them sequentially.

        Args:
            user: By default the index of a.
        """
        order = np.random.default_rng(seed).permutation(len(target))
        pairs = _stack_columns(order, np.uint32, *indices)
        constants = _stack_columns(order, np.float32, target, weight, *penalties)
        user = pairs[:, 0] if user is None else user[order]
        return cls(user, tables, pairs, constants, loss_type)

    def run_sgd(self, rows: np.ndarray, lr: float) -> float:
        arrays = *self.tables, self.indices, self.constants
        return _run_dot_product_sgd(*arrays, self.loss_type, rows, np.float32(lr))


class WeightedSumTerm(NamedTuple):
    """Ratings whose user factors are x = `coefficients @ embeddings`. A row is one user's ratings.

    For each rating: loss(b_u + b_i + x_u . q_i, target), plus half of each penalty times the
    squared norm of its parameter.
    """

    user: np.ndarray
    targets: CSRMatrix
    """Users x items."""
    embeddings: np.ndarray
    coefficients: CSRMatrix
    embedding_penalty: np.ndarray
    """For each entry of `coefficients`, on the embedding that it multiplies."""
    q: np.ndarray
    penalties: tuple[np.ndarray, np.ndarray]
    """By user, on the bias. By item, on the bias and the factors."""
    biases: tuple[np.ndarray, np.ndarray] | None
    loss_type: int

    def run_sgd(self, rows: np.ndarray, lr: float) -> float:
        return _run_weighted_sum_sgd(
            tuple(self.targets), self.embeddings, tuple(self.coefficients), self.embedding_penalty,
            self.q, self.penalties, self.biases, self.loss_type, self.user[rows], np.float32(lr),
        )  # fmt: skip


class SocialRegularizationTerm(NamedTuple):
    """For each row: weight / 2 * |coefficients[row] @ p|^2, a user's distance from followees."""

    user: np.ndarray
    p: np.ndarray
    coefficients: CSRMatrix
    weight: np.ndarray

    def run_sgd(self, rows: np.ndarray, lr: float) -> float:
        rates = np.float32(self.weight * lr)
        return _run_regularization_sgd(self.p, tuple(self.coefficients), rates, rows) / (lr or 1)


class BilinearTerm(NamedTuple):
    """For each row: weight / 2 * (p_user' H p_trustee - target)^2 + penalty / 2 * |H|^2."""

    user: np.ndarray
    trustee: np.ndarray
    target: np.ndarray
    p: np.ndarray
    matrix: np.ndarray
    """H."""
    weight: float
    penalty: float

    def run_sgd(self, rows: np.ndarray, lr: float) -> float:
        arrays = self.user, self.trustee, self.target, self.p, self.matrix
        rate, decay = np.float32(lr * self.weight), np.float32(lr * self.penalty)
        return self.weight * _run_bilinear_sgd(*arrays, rate, decay, rows)


def _stack_columns(order: np.ndarray, dtype: type, *columns: Any) -> np.ndarray:
    """Return a matrix with its rows in `order`. A scalar fills its whole column."""
    matrix: np.ndarray = np.empty((len(order), len(columns)), dtype)
    for index, column in enumerate(columns):
        matrix[:, index] = column[order] if np.ndim(column) else column
    return matrix


@compile_kernel(inline="always")
def _compute_error_and_gradient(score: Any, target: Any, loss_type: int) -> tuple[Any, Any]:
    if loss_type == SQUARED_LOSS:
        return score - target, score - target
    sigmoid = ONE / (ONE + np.exp(-score))
    error = sigmoid - target
    return error, error * sigmoid * (ONE - sigmoid) if loss_type == SIGMOID_SQUARED_LOSS else error


@compile_kernel(inline="always")
def _multiply_row(
    coefficients: tuple[np.ndarray, ...], row: int, table: np.ndarray, out: np.ndarray
) -> Any:
    """Write `coefficients[row] @ table` to `out`, and return the row's squared norm."""
    indptr, column, weight = coefficients
    out[:] = 0
    squared_norm = np.float32(0)
    for entry in range(indptr[row], indptr[row + 1]):
        index, coefficient = np.uint32(column[entry]), weight[entry]
        squared_norm += coefficient * coefficient
        for j in range(len(out)):
            out[j] += coefficient * table[index, j]
    return squared_norm


@sgd_kernel
def _run_dot_product_sgd(
    left: np.ndarray, right: np.ndarray, indices: np.ndarray, constants: np.ndarray,
    loss_type: int, rows: np.ndarray, lr: np.float32,
) -> float:  # fmt: skip
    total = 0.0
    for row in rows:
        a, b, score = indices[row, 0], indices[row, 1], np.float32(0)
        for j in range(left.shape[1]):
            score += left[a, j] * right[b, j]
        error, gradient = _compute_error_and_gradient(score, constants[row, 0], loss_type)
        total += constants[row, 1] * error * error
        step = lr * constants[row, 1] * gradient
        shrink_a, shrink_b = ONE - lr * constants[row, 2], ONE - lr * constants[row, 3]
        for j in range(left.shape[1]):
            x, y = left[a, j], right[b, j]
            left[a, j], right[b, j] = shrink_a * x - step * y, shrink_b * y - step * x
    return total / 2


@sgd_kernel
def _run_weighted_sum_sgd(
    targets: tuple[np.ndarray, ...], embeddings: np.ndarray, coefficients: tuple[np.ndarray, ...],
    embedding_penalty: np.ndarray, q: np.ndarray, penalties: tuple[np.ndarray, ...], biases: Any,
    loss_type: int, users: np.ndarray, lr: np.float32,
) -> float:  # fmt: skip
    """Update the embeddings once for each user, and x after each of the user's ratings.

    A step on the embeddings would change x by that step times the coefficients' squared norm.
    """
    indptr, item, target = targets
    entry_indptr, column, weight = coefficients
    total, x, update_sum = 0.0, np.empty(q.shape[1], np.float32), np.empty(q.shape[1], np.float32)
    for u in users:
        squared_norm = _multiply_row(coefficients, u, embeddings, x)
        update_sum[:] = 0
        for edge in range(indptr[u], indptr[u + 1]):
            i, score = np.uint32(item[edge]), np.float32(0)
            for j in range(len(x)):
                score += x[j] * q[i, j]
            if biases is not None:
                score += biases[0][u] + biases[1][i]
            error, gradient = _compute_error_and_gradient(score, target[edge], loss_type)
            total += error * error
            step, shrink = lr * gradient, ONE - lr * penalties[1][i]
            if biases is not None:
                biases[0][u] = (ONE - lr * penalties[0][u]) * biases[0][u] - step
                biases[1][i] = shrink * biases[1][i] - step
            for j in range(len(x)):
                update = step * q[i, j]
                q[i, j] = shrink * q[i, j] - step * x[j]
                x[j] -= squared_norm * update
                update_sum[j] += update
        decay = lr * np.float32(indptr[u + 1] - indptr[u])
        for entry in range(entry_indptr[u], entry_indptr[u + 1]):
            row, shrink = np.uint32(column[entry]), ONE / (ONE + decay * embedding_penalty[entry])
            for j in range(len(x)):
                embeddings[row, j] = shrink * (embeddings[row, j] - weight[entry] * update_sum[j])
    return total / 2


@sgd_kernel
def _run_regularization_sgd(
    p: np.ndarray, coefficients: tuple[np.ndarray, ...], rates: np.ndarray, rows: np.ndarray
) -> float:
    indptr, column, weight = coefficients
    total, difference = 0.0, np.empty(p.shape[1], np.float32)
    for row in rows:
        # An implicit (proximal) step, which is stable for any weight.
        step = rates[row] / (ONE + rates[row] * _multiply_row(coefficients, row, p, difference))
        for j in range(len(difference)):
            total += rates[row] * difference[j] * difference[j]
        for entry in range(indptr[row], indptr[row + 1]):
            user, user_step = np.uint32(column[entry]), step * weight[entry]
            for j in range(len(difference)):
                p[user, j] -= user_step * difference[j]
    return total / 2


@sgd_kernel
def _run_bilinear_sgd(
    truster: np.ndarray, trustee: np.ndarray, target: np.ndarray, p: np.ndarray,
    matrix: np.ndarray, rate: np.float32, decay: np.float32, rows: np.ndarray,
) -> float:  # fmt: skip
    d, total = len(matrix), 0.0
    truster_gradient, trustee_gradient = np.empty(d, np.float32), np.empty(d, np.float32)
    for row in rows:
        u, v, error = truster[row], trustee[row], -target[row]
        trustee_gradient[:] = 0
        for i in range(d):
            component = np.float32(0)
            for j in range(d):
                component += matrix[i, j] * p[v, j]
                trustee_gradient[j] += matrix[i, j] * p[u, i]
            truster_gradient[i] = component
            error += p[u, i] * component
        total += error * error
        step = rate * error
        for i in range(d):
            for j in range(d):
                matrix[i, j] -= step * p[u, i] * p[v, j] + decay * matrix[i, j]
        for j in range(d):
            p[u, j] -= step * truster_gradient[j]
            p[v, j] -= step * trustee_gradient[j]
    return total / 2
