"""Matrix factorization for implicit feedback, by alternating least squares."""

import dataclasses
from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from socialrec.core.config import DatasetSizes, LogUniformRange, MemoryEstimate, ModelConfig
from socialrec.core.kernels import compile_kernel, run_in_parallel
from socialrec.core.protocols import FitContext, FitResult, State
from socialrec.models.ranking.history import LinearModel
from socialrec.models.ranking.popular import RankingConfig

INITIAL_NORM = 0.1
TRAINING_STEP_COUNT, MAX_STEP_COUNT = 2, 30
"""Of conjugate gradient: from the last epoch's solution, and from zero."""
TOLERANCE = 1e-10
"""Of a squared residual, relative to the first."""
MIN_NORM = 1e-24
"""A smaller squared residual could underflow in float32."""
ROWS_PER_CHUNK = 256
FASTMATH_FLAGS = {"contract", "reassoc", "nsz"}


class IALSConfig(RankingConfig):
    train_defaults = {"epochs": 10}
    search_space = {
        "model.d": [32, 64, 128, 256, 512],
        "model.penalty": LogUniformRange(0.3, 5),
        "model.unobserved_weight": LogUniformRange(0.005, 0.5),
    }

    d: int = Field(128, ge=1, le=2048, description="Number of factors")
    penalty: float = Field(
        1.25,
        ge=1e-4,
        le=1e3,
        description="L2 penalty, relative to the singular values of random data as dense",
    )
    unobserved_weight: float = Field(
        0.05,
        ge=1e-6,
        le=1e3,
        description="Weight of every pair's target of 0; an interaction has 1",
    )

    def estimate_memory(self, sizes: DatasetSizes, batch_size: float) -> MemoryEstimate:
        # A rotation holds a table twice.
        factors = 2 * 4 * self.d * (sizes.user_count + sizes.item_count)
        return MemoryEstimate(super().estimate_memory(sizes, batch_size).data, factors)


class IALS(LinearModel):
    """iALS (Hu, Koren and Volinsky, 2008), with the loss of Rendle et al. (2022).

    The loss is the sum of w (x.y - 1)^2 over the interactions, of `unobserved_weight` (x.y)^2 over
    all pairs, and of a multiple of |x|^2 times the total weight of each vector's pairs. A user's
    vector is not stored: it is solved from the history of each query.

    Scores do not change when both tables are rotated. Each half-epoch rotates them so that the
    fixed table's Gram matrix is diagonal, which makes a step of conjugate gradient linear in `d`.
    """

    config_class: ClassVar[type[ModelConfig]] = IALSConfig

    def fit(self, context: FitContext) -> FitResult:
        return dataclasses.replace(super().fit(context), best_epoch=self.train_config.epochs)

    def compute_weights(self, preferences: csr_array) -> State:
        d, rng = self.config.d, np.random.default_rng(self.train_config.seed)
        items = rng.standard_normal((self.dataset.item_count, d), np.float32)
        items *= INITIAL_NORM * d**-0.5
        return self.train_item_factors(preferences, items, self.train_config.epochs)

    def update_weights(self, preferences: csr_array, previous: Self) -> State:
        items = previous.weights["item_factors"]
        items = np.pad(items, [(0, self.dataset.item_count - len(items)), (0, 0)])
        return self.train_item_factors(preferences, items, 1)

    def score_histories(self, users: np.ndarray, histories: csr_array) -> np.ndarray:
        items, spectrum = self.weights["item_factors"], self.weights["spectrum"]
        vectors = np.zeros((len(users), items.shape[1]), np.float32)
        penalty = self.weights["penalty"].item()
        self._solve(histories, vectors, items, spectrum, penalty, MAX_STEP_COUNT)
        return vectors @ items.T

    def train_item_factors(self, by_user: csr_array, items: np.ndarray, epoch_count: int) -> State:
        """Return the weights after `epoch_count` epochs from the factors `items`."""
        users, by_item = np.zeros((by_user.shape[0], self.config.d), np.float32), by_user.T.tocsr()
        penalty = self._scale_penalty(by_user)
        for _ in range(epoch_count):
            spectrum, items, users = _diagonalize(items, users)
            self._solve(by_user, users, items, spectrum, penalty, TRAINING_STEP_COUNT)
            spectrum, users, items = _diagonalize(users, items)
            self._solve(by_item, items, users, spectrum, penalty, TRAINING_STEP_COUNT)
        spectrum, items = _diagonalize(items)
        return {"item_factors": items, "spectrum": spectrum, "penalty": np.array([penalty])}

    def _scale_penalty(self, preferences: csr_array) -> float:
        """Return the penalty for each unit of weight, so that one setting suits data of any size.

        A typical vector's penalty is a threshold on the singular values that the factors keep, and
        those of a random matrix grow with the root of the mean degree.
        """
        counts = np.maximum(np.array(preferences.shape) - 1, 1)
        degrees = max(float(preferences.sum()), 1) / counts
        total_weights = degrees + self.config.unobserved_weight * counts[::-1]
        return float(self.config.penalty * degrees.prod() ** 0.25 / total_weights.prod() ** 0.5)

    def _solve(
        self,
        preferences: csr_array,
        vectors: np.ndarray,
        fixed: np.ndarray,
        spectrum: np.ndarray,
        penalty: float,
        step_count: int,
    ) -> None:
        """Improve `vectors` in place. `spectrum` is the diagonal Gram matrix of `fixed`."""
        fixed_count = max(len(fixed) - 1, 1)
        diagonal = self.config.unobserved_weight * (spectrum + penalty * fixed_count)
        system = fixed, diagonal, spectrum / fixed_count, np.float32(penalty), step_count

        def solve_chunk(start: int, stop: int) -> None:
            rows = preferences.indptr[start : stop + 1], preferences.indices, preferences.data
            buffers = np.zeros((5, fixed.shape[1]), np.float32)
            _solve_rows(*rows, vectors[start:stop], *system, *buffers)

        run_in_parallel(solve_chunk, len(vectors), ROWS_PER_CHUNK)


def _diagonalize(*tables: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the eigenvalues of the first table's Gram matrix, and the tables in its eigenbasis."""
    import torch  # its products obey the thread limit and survive a fork, unlike NumPy's

    tensors = [torch.from_numpy(table) for table in tables]
    with torch.autocast("cpu", enabled=False):
        spectrum, basis = torch.linalg.eigh((tensors[0].T @ tensors[0]).double())
        rotated = [(tensor @ basis.float()).numpy() for tensor in tensors]
    return spectrum.clamp(min=0).float().numpy(), *rotated


@compile_kernel(nogil=True, fastmath=FASTMATH_FLAGS, error_model="numpy")
def _solve_rows(
    indptr: np.ndarray,
    neighbor: np.ndarray,
    weight: np.ndarray,
    vectors: np.ndarray,
    fixed: np.ndarray,
    diagonal: np.ndarray,
    mean_square: np.ndarray,
    penalty: float,
    step_count: int,
    residual: np.ndarray,
    direction: np.ndarray,
    product: np.ndarray,
    ridge: np.ndarray,
    preconditioner: np.ndarray,
) -> None:
    """Solve (diag(diagonal + penalty sum w) + sum w yy') x = sum w y for each row's vector x.

    The method is conjugate gradient. Its diagonal preconditioner takes `mean_square` for each y^2.
    The last five arguments are buffers.
    """
    d = fixed.shape[1]
    for row in range(len(vectors)):
        x, edges = vectors[row], slice(indptr[row], indptr[row + 1])
        total = np.float32(0)
        for w in weight[edges]:
            total += w
        for j in range(d):
            ridge[j] = diagonal[j] + penalty * total
            preconditioner[j] = np.float32(1) / (ridge[j] + total * mean_square[j])
            direction[j] = 0
            x[j] *= total > 0
        _apply_system(neighbor[edges], weight[edges], fixed, ridge, x, np.float32(1), residual)
        previous_norm, minimum_norm = np.float32(1), np.float32(0)
        for step in range(step_count):
            norm = np.float32(0)
            for j in range(d):
                norm += residual[j] * residual[j] * preconditioner[j]
            if step == 0:
                minimum_norm = np.float32(norm * TOLERANCE + MIN_NORM)
            if norm <= minimum_norm:
                break
            momentum, previous_norm = norm / previous_norm, norm
            for j in range(d):
                direction[j] = momentum * direction[j] - residual[j] * preconditioner[j]
            curvature = _apply_system(
                neighbor[edges], weight[edges], fixed, ridge, direction, np.float32(0), product
            )
            step_size = norm / curvature
            for j in range(d):
                x[j] += step_size * direction[j]
                residual[j] += step_size * product[j]


@compile_kernel(fastmath=FASTMATH_FLAGS)
def _apply_system(
    neighbor: np.ndarray,
    weight: np.ndarray,
    fixed: np.ndarray,
    ridge: np.ndarray,
    x: np.ndarray,
    target: float,
    out: np.ndarray,
) -> np.float32:
    """Set `out` to ridge x + sum w (y.x - target) y, and return its dot product with `x`."""
    for j in range(len(x)):
        out[j] = ridge[j] * x[j]
    for edge in range(len(neighbor)):
        y, error = fixed[neighbor[edge]], -target
        for j in range(len(x)):
            error += y[j] * x[j]
        error *= weight[edge]
        for j in range(len(x)):
            out[j] += error * y[j]
    total = np.float32(0)
    for j in range(len(x)):
        total += out[j] * x[j]
    return total
