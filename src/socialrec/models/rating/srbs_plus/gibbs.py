"""The kernels of the Bayesian factorization."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from socialrec.core.kernels import compile_kernel, run_in_parallel

ROW_WIDTH = 16
"""A bias and fifteen factors."""
CHUNK_SIZE, NODE_SIZE = 50_000, 10
"""In ratings. Solving a row takes as long as `NODE_SIZE` of them."""
BLOCK_SIZE = 64
"""Edges that are fetched together, so that their cache misses overlap."""
FASTMATH = {"reassoc", "contract", "nsz", "arcp"}


@intrinsic
def _add_row(context: Any, target: Any, i: Any, factor: Any, source: Any, j: Any) -> Any:
    """Compute target[i] += factor * source[j] as one vector. LLVM would not vectorize the loop."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), ROW_WIDTH)

        def get_row_pointer(argument: int) -> Any:
            array_type = signature.args[argument]
            array = context.make_array(array_type)(context, builder, args[argument])
            indices = [args[argument + 1], context.get_constant(types.intp, 0)]
            start = cgutils.get_item_pointer(context, builder, array_type, array, indices)
            return builder.bitcast(start, vector.as_pointer())

        factors = ir.Constant(vector, ir.Undefined)
        for lane in range(ROW_WIDTH):
            factors = builder.insert_element(factors, args[2], ir.IntType(32)(lane))
        pointer, flags = get_row_pointer(0), ("contract",)
        product = builder.fmul(factors, builder.load(get_row_pointer(3), align=4), flags=flags)
        total = builder.fadd(builder.load(pointer, align=4), product, flags=flags)
        builder.store(total, pointer, 4)

    matrix = types.float32[:, ::1]
    return types.void(matrix, types.intp, types.float32, matrix, types.intp), generate_code


def score_factor_pairs(
    user_rows: np.ndarray, item_rows: np.ndarray, users: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """Return both biases plus the factors' dot product, averaged over the segments (axis 1)."""
    scores = np.empty(len(users), np.float32)
    pairs = (np.require(indices, np.int32, ["C", "W"]) for indices in (users, items))
    run_in_parallel(_score_pairs, len(scores), CHUNK_SIZE, user_rows, item_rows, *pairs, scores)
    return scores


def sample_rows(
    graph: tuple[np.ndarray, ...],
    ratings: np.ndarray,
    weights: np.ndarray,
    other_rows: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Return the mean and a sample of each row's Gaussian, conditional on `other_rows`."""
    out, node_count = np.empty((2, *prior_mean.shape), np.float32), len(prior_mean)
    chunk_size = CHUNK_SIZE * node_count // (len(graph[1]) + NODE_SIZE * node_count + 1) + 1
    arrays = graph, ratings, weights, other_rows, prior_mean, prior_precision, noise, *out
    run_in_parallel(_sample_rows, node_count, chunk_size, *arrays)
    return out


@compile_kernel(nogil=True, fastmath=FASTMATH)
def _score_pairs(
    start: int,
    stop: int,
    user_rows: np.ndarray,
    item_rows: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    for pair in range(start, stop):
        user, item, total = users[pair], items[pair], np.float32(0)
        for segment in range(user_rows.shape[1]):
            total += user_rows[user, segment, 0] + item_rows[item, segment, 0]
            for j in range(1, ROW_WIDTH):
                total += user_rows[user, segment, j] * item_rows[item, segment, j]
        scores[pair] = total / user_rows.shape[1]


@compile_kernel(nogil=True, fastmath=FASTMATH, error_model="numpy")
def _sample_rows(
    first_node: int,
    end_node: int,
    graph: tuple[np.ndarray, ...],
    ratings: np.ndarray,
    weights: np.ndarray,
    other_rows: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    noise: np.ndarray,
    means: np.ndarray,
    samples: np.ndarray,
) -> None:
    indptr, neighbor, row = graph
    # The precision matrix, and in the last row its product with the mean.
    system = np.empty((ROW_WIDTH + 1, ROW_WIDTH), np.float32)
    x = np.empty((BLOCK_SIZE, ROW_WIDTH), np.float32)
    observations = np.empty((BLOCK_SIZE, 2), np.float32)  # target and weight
    for node in range(first_node, end_node):
        system[:] = 0
        for i in range(ROW_WIDTH):
            system[i, i] = prior_precision[i]
            system[ROW_WIDTH, i] = prior_precision[i] * prior_mean[node, i]
        for start in range(indptr[node], indptr[node + 1], BLOCK_SIZE):
            count = min(BLOCK_SIZE, indptr[node + 1] - start)
            x[:count] = 0
            for k in range(count):
                _add_row(x, k, 1, other_rows, neighbor[start + k])
                index = np.uint32(row[start + k])
                observations[k, 0], observations[k, 1] = ratings[index], weights[index]
            for k in range(count):
                observations[k, 0] -= x[k, 0]
                x[k, 0] = 1
            for k in range(count):
                weight = observations[k, 1]
                _add_row(system, ROW_WIDTH, weight * observations[k, 0], x, k)
                for i in range(ROW_WIDTH):
                    _add_row(system, i, weight * x[k, i], x, k)
        _solve_cholesky(system, system[ROW_WIDTH], noise[node], means[node], samples[node])


@compile_kernel(fastmath=FASTMATH, error_model="numpy")
def _solve_cholesky(
    precision: np.ndarray,
    target: np.ndarray,
    noise: np.ndarray,
    mean: np.ndarray,
    sample: np.ndarray,
) -> None:
    """Write `mean` and `sample`. The upper triangle becomes U, where U'U is `precision`."""
    for i in range(ROW_WIDTH):
        inverse = 1 / np.sqrt(precision[i, i])
        for j in range(ROW_WIDTH):
            precision[i, j] *= inverse
        target[i] *= inverse
        for k in range(i + 1, ROW_WIDTH):
            factor = precision[i, k]
            target[k] -= factor * target[i]
            _add_row(precision, k, -factor, precision, i)  # faster than the triangle alone
    for i in range(ROW_WIDTH - 1, -1, -1):
        mean_sum, sample_sum = target[i], target[i] + noise[i]
        for j in range(i + 1, ROW_WIDTH):
            mean_sum -= precision[i, j] * mean[j]
            sample_sum -= precision[i, j] * sample[j]
        mean[i], sample[i] = mean_sum / precision[i, i], sample_sum / precision[i, i]


@compile_kernel(nogil=True, fastmath=FASTMATH, error_model="numpy")
def sample_implicit_factors(
    graph: tuple[np.ndarray, ...],
    scale: np.ndarray,
    residuals: np.ndarray,
    factors: np.ndarray,
    factor_precision: np.ndarray,
    row_precision: np.ndarray,
    noise: np.ndarray,
) -> None:
    """Sample each node's implicit `factors` in place, and update its neighbors' `residuals`."""
    indptr, neighbor, _ = graph
    delta = np.empty((1, ROW_WIDTH), np.float32)
    for node in range(len(factors)):
        squares = np.float32(0)
        delta[:] = 0
        for other in neighbor[indptr[node] : indptr[node + 1]]:
            squares += scale[other] * scale[other]
            _add_row(delta, 0, scale[other], residuals, other)
        for j in range(ROW_WIDTH):
            precision = squares * row_precision[j] + factor_precision[j]
            mean = (delta[0, j] + squares * factors[node, j]) * row_precision[j] / precision
            delta[0, j] = mean + noise[node, j] / np.sqrt(precision) - factors[node, j]
            factors[node, j] += delta[0, j]
        for other in neighbor[indptr[node] : indptr[node + 1]]:
            _add_row(residuals, other, -scale[other], delta, 0)
