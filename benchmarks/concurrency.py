"""Two simultaneous runs against one, and the cost of short OpenMP spinning for a single run.

`python -m benchmarks.concurrency [SPIN_COUNT]...` compares other values of GOMP_SPINCOUNT.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

from benchmarks.measure import TABLE_HEADER, Comparison, Measurement
from socialrec.core.console import OPENMP_SPIN_COUNT
from socialrec.core.files import create_temporary_directory

GNU_DEFAULT_SPIN_COUNT = 300_000
REPEAT_COUNT = 3
SETTINGS = "data.name=filmtrust", "train.device=cpu"
THREAD_SUFFIXES = "_NUM_THREADS", "_MAX_THREADS", "OMP_WAIT_POLICY"


def time_runs(model_name: str, run_count: int, spin_count: int) -> float:
    """Return the seconds until `run_count` simultaneous `socialrec run` commands have finished."""
    environment = {k: v for k, v in os.environ.items() if not k.endswith(THREAD_SUFFIXES)}
    environment["GOMP_SPINCOUNT"] = str(spin_count)
    command = [
        sys.executable,
        "-m",
        "socialrec",
        "run",
        "--quiet",
        f"--set=model.name={model_name}",
    ]
    command += [f"--set={setting}" for setting in SETTINGS]
    with create_temporary_directory() as directory:
        start = time.perf_counter()
        processes = [
            subprocess.Popen(
                [*command, f"--out={directory / str(index)}"],
                env=environment,
                stdout=subprocess.DEVNULL,
            )
            for index in range(run_count)
        ]
        exit_codes = [process.wait() for process in processes]
        if any(exit_codes):
            raise RuntimeError(f"socialrec run exited with {exit_codes}")
        return time.perf_counter() - start


def measure_runs(model_name: str, run_count: int, spin_count: int) -> Measurement:
    seconds = [time_runs(model_name, run_count, spin_count) for _ in range(REPEAT_COUNT)]
    return Measurement(statistics.median(seconds))


def compare_concurrent_runs(
    spin_counts: Sequence[int] = (OPENMP_SPIN_COUNT,),
) -> Iterator[Comparison]:
    for model_name in ("sr-bs", "sr-bs-plus"):
        time_runs(
            model_name, 1, GNU_DEFAULT_SPIN_COUNT
        )  # downloads the data and compiles the kernels
        baseline = measure_runs(model_name, 1, GNU_DEFAULT_SPIN_COUNT)
        for spin_count in spin_counts:
            single, concurrent = (
                measure_runs(model_name, run_count, spin_count) for run_count in (1, 2)
            )
            workload = f"`{model_name}`, filmtrust, spin count {spin_count:,}"
            yield Comparison(
                f"One run of {workload}", "OpenMP's default spin count", single, baseline, 0.97
            )
            yield Comparison(
                f"Two runs at once of {workload}", "one run", concurrent, single, 1 / 2.2
            )


if __name__ == "__main__":
    print(TABLE_HEADER)
    counts = [int(argument) for argument in sys.argv[1:]] or [OPENMP_SPIN_COUNT]
    for comparison in compare_concurrent_runs(counts):
        print(comparison, flush=True)
