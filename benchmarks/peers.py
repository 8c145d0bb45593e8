"""`implicit` and Surprise, which have no wheels for the project's Python.

They run in a subprocess, in the environment that `make bench` builds. It has no socialrec, so this
module imports none, and its functions take and return only arrays and plain values.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.measure import Measurement, measure_single_call

ROOT = Path(__file__).resolve().parents[1]
PEER_PYTHON = ROOT / ".work" / "peers" / "bin" / "python"


def call_peer(function: Callable[..., Any], *args: Any) -> Any:
    """Call one of this module's functions in the peers' environment."""
    if not PEER_PYTHON.exists():
        raise FileNotFoundError(f"{PEER_PYTHON} is missing; run `make peers`")
    command = [str(PEER_PYTHON), "-m", "benchmarks.peers", function.__name__]
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(args), cwd=ROOT))


def _fit_als(user_items: sparse.csr_matrix, settings: tuple[float, ...]) -> Any:
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # implicit's documentation requires it for training
        model = AlternatingLeastSquares(*settings, iterations=10, random_state=0, use_gpu=False)
        model.fit(user_items, show_progress=False)
    return model


def measure_als_lists(
    user_items: sparse.csr_matrix, settings: tuple[float, ...], n: int
) -> Measurement:
    model, users = _fit_als(user_items, settings), np.arange(user_items.shape[0])
    return measure_single_call(lambda: model.recommend(users, user_items, n))[0]


def fit_surprise(
    algorithm: str,
    settings: dict[str, Any],
    ratings: dict[str, np.ndarray],
    rating_scale: tuple[float, float],
    pairs: list[tuple[int, int]],
) -> tuple[float, np.ndarray]:
    """Return the seconds taken to fit `ratings`, and the predictions for `pairs`."""
    import pandas as pd
    import surprise

    reader = surprise.Reader(rating_scale=rating_scale)
    trainset = surprise.Dataset.load_from_df(pd.DataFrame(ratings), reader).build_full_trainset()
    model = getattr(surprise, algorithm)(**settings)
    seconds = measure_single_call(lambda: model.fit(trainset))[0].seconds
    return seconds, np.array([model.predict(user, item).est for user, item in pairs])


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):  # standard output carries the result
        result = globals()[sys.argv[1]](*pickle.load(sys.stdin.buffer))
    pickle.dump(result, sys.stdout.buffer)
