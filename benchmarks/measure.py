"""Time and memory measurements, and the table that compares them. It imports no socialrec."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

TABLE_HEADER = "| Work | Ours | Against | Theirs | Speed-up | Target |\n|---|---|---|---|---|---|"
TIME_UNITS = (1, "s"), (1e-3, "ms"), (1e-6, "µs")


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float = 0.0
    """Of resident memory. 0 if it was not measured."""
    note: str = ""

    def __str__(self) -> str:
        factor, unit = next((u for u in TIME_UNITS if self.seconds >= u[0]), TIME_UNITS[-1])
        memory = f"{self.peak_megabytes:,.0f} MB" if self.peak_megabytes else ""
        return ", ".join(filter(None, [f"{self.seconds / factor:.3g} {unit}", memory, self.note]))


class Comparison(NamedTuple):
    """One row of the table. The speedup is `baseline.seconds / measurement.seconds`."""

    workload: str
    baseline_name: str
    measurement: Measurement
    baseline: Measurement
    target_speedup: float | None = None

    def __str__(self) -> str:
        speedup, target = self.baseline.seconds / self.measurement.seconds, ""
        if self.target_speedup:
            target = f"{self.target_speedup:.3g}x{', missed' * (speedup < self.target_speedup)}"
        cells = self.workload, self.measurement, self.baseline_name, self.baseline
        return format_row([*cells, f"{speedup:.3g}x", target])


def format_row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def print_table(header: Sequence[str], *rows: Sequence[str]) -> None:
    """Print a Markdown table and a blank line."""
    print(*map(format_row, (header, ["---"] * len(header), *rows)), "", sep="\n", flush=True)


def call_in_subprocess[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Call `function` in a new process, which inherits neither memory nor threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args, **kwargs).result()


def measure_call(
    function: Callable[[], Any], repeat_count: int = 5, warmup_count: int = 1, unit_count: float = 1
) -> Measurement:
    """Return the median time of `function` over `unit_count`, and the process's peak memory."""
    durations = []
    for _ in range(warmup_count + repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return Measurement(statistics.median(durations[warmup_count:]) / unit_count, read_megabytes())


def measure_single_call[T](function: Callable[[], T]) -> tuple[Measurement, T]:
    """Call `function` once, without a warm-up, and return its measurement and its result."""
    start = time.perf_counter()
    result = function()
    return Measurement(time.perf_counter() - start, read_megabytes()), result


def measure_memory_increase(function: Callable[[], Any], repeat_count: int) -> Measurement:
    """Return the median time of `function`, and its peak memory above that before the call."""
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    initial_megabytes = read_megabytes("VmRSS")
    seconds, peak_megabytes, _ = measure_call(function, repeat_count, warmup_count=0)
    return Measurement(seconds, peak_megabytes - initial_megabytes)


def read_megabytes(field: str = "VmHWM") -> float:
    """Return a memory field of /proc/self/status: by default the peak resident set size."""
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) / 1024 if match else 0.0
