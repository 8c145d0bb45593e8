"""The overhead of the reader's format detection and validation over `polars.read_csv`."""

import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from socialrec.data.config import DataConfig
from socialrec.data.reading import read_ratings

REPEAT_COUNT = 5
TARGET_RATIO = 1.5
LAYOUTS = {
    # The strftime pattern of the time column, and whether there is a header.
    "Unix times": (None, True),
    "Unix times, no header": (None, False),
    "ISO dates": ("%Y-%m-%d", True),
    "ISO dates with times": ("%Y-%m-%d %H:%M:%S", True),
    "month-first dates": ("%m/%d/%Y", True),
}


def measure_reading(
    row_count: int = 10_000_000,
    layout: str = "Unix times",
    timer: Callable[[], float] = time.perf_counter,
) -> tuple[float, float]:
    """Return the minimum seconds of `read_ratings` and of polars, on a MovieLens-like CSV file.

    polars is given the format of any dates, which is its fastest way to parse them.
    """
    time_format, has_header = LAYOUTS[layout]
    ratings = _generate_ratings(row_count)
    if time_format:
        ratings = ratings.with_columns(pl.from_epoch("timestamp").dt.strftime(time_format))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "ratings.csv")
        ratings.write_csv(path, include_header=has_header)
        readers = (
            partial(read_ratings, path, DataConfig()),
            partial(_read_with_polars, path, time_format, has_header),
        )
        durations = [  # interleaved, so that background load affects both readers
            [timeit.timeit(reader, timer=timer, number=1) for reader in readers]
            for _ in range(REPEAT_COUNT)
        ]
    seconds, baseline_seconds = np.min(durations, axis=0).tolist()
    return seconds, baseline_seconds


def _read_with_polars(path: Path, time_format: str | None, has_header: bool) -> pl.DataFrame:
    frame = pl.read_csv(path, has_header=has_header)
    if time_format is None:
        return frame
    return frame.with_columns(pl.last().str.to_datetime(time_format, cache=False))


def _generate_ratings(row_count: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "userId": rng.integers(1, 200_000, row_count),
            "movieId": rng.integers(1, 100_000, row_count),
            "rating": rng.integers(1, 11, row_count) / 2,
            "timestamp": rng.integers(800_000_000, 1_700_000_000, row_count),
        }
    )


if __name__ == "__main__":
    timer = time.process_time if "--cpu-time" in sys.argv else time.perf_counter
    for name in LAYOUTS:
        seconds, baseline_seconds = measure_reading(layout=name, timer=timer)
        ratio = seconds / baseline_seconds
        print(
            f"{name}: socialrec {seconds:.2f} s, polars.read_csv {baseline_seconds:.2f} s, "
            f"{ratio:.2f}x{', missed' * (ratio > TARGET_RATIO)}"
        )
