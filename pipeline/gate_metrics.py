"""Compare two metrics reports. `dvc metrics diff` prints differences but never fails on them."""

import math
from collections.abc import Iterator
from fnmatch import fnmatch
from typing import Any, NamedTuple

type Report = dict[str, Any]
"""The content of a `test.json`, by dotted key."""


class Tolerance(NamedTuple):
    """How far a metric may move: a fraction of its baseline value, but at least `floor`."""

    higher_is_better: bool
    regression: float
    gain: float
    floor: float = 0.0


# Between processors errors differ by about 0.2%, the median's by 0.5%, NDCG and recall by 0.003.
ERROR = Tolerance(higher_is_better=False, regression=0.01, gain=0.03)
RANKING = Tolerance(higher_is_better=True, regression=0.04, gain=0.1, floor=0.008)
TOLERANCES = {
    "median.*": Tolerance(False, regression=0.025, gain=0.05),
    "*.mae": ERROR,
    "*.rmse": ERROR,
    "*.ndcg*": RANKING,
    "*.recall*": RANKING,
    "*.mrr*": RANKING._replace(floor=0.012),
    "*.precision*": RANKING._replace(floor=0.002),
    "interval.coverage": Tolerance(True, regression=0.02, gain=math.inf),
    "*.coverage": Tolerance(True, regression=0.15, gain=math.inf, floor=0.005),
    "interval.width": Tolerance(False, regression=0.05, gain=math.inf),
}
"""The first pattern that matches a key applies."""
SMALL_SLICE_ROWS, SMALL_SLICE_FACTOR = 100, 15
"""A slice with fewer rows is noisy, so its tolerances are multiplied by the factor."""
ROW_KEYS = ("rows_sha256", "data.*", "*.n")
"""These identify the rows that were scored, and must not change at all."""
RATING_KEYS = [f"{rows}.{metric}" for rows in ("all", "warm") for metric in ("mae", "rmse", "n")]
"""Required unless the model was trained for ranking."""
LIST_KEYS = (
    *(f"ranking.all.{metric}@20" for metric in ("recall", "precision", "ndcg", "mrr")),
    *(f"top10.all.{metric}" for metric in ("ndcg", "recall", "n")),
)


def flatten_report(tree: dict[str, Any], prefix: str = "") -> Report:
    report: Report = {}
    for key, value in tree.items():
        is_nested = isinstance(value, dict)
        report |= flatten_report(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return report


def is_finite_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def find_failures(baseline: Report, current: Report) -> Iterator[str]:
    """Yield one message for each key whose value in `current` is unacceptable."""
    required_keys = [*LIST_KEYS, *([] if current.get("objective") == "ranking" else RATING_KEYS)]
    for key in dict.fromkeys([*required_keys, *baseline, *current]):
        old, new = baseline.get(key), current.get(key)
        must_be_number = key in required_keys or is_finite_number(old) or isinstance(new, float)
        if must_be_number and not is_finite_number(new):
            yield f"{key} is missing or not finite"
        elif old is None or old == new:
            continue
        elif any(fnmatch(key, pattern) for pattern in ROW_KEYS):
            yield f"{key} went from {old} to {new}: the metrics are counted on other rows"
        elif must_be_number and (verdict := classify_change(key, baseline, current)):
            yield f"{key} went from {old} to {new}: {verdict}"


def classify_change(key: str, baseline: Report, current: Report) -> str | None:
    """Return why the change of metric `key` exceeds its tolerance, or None if it does not."""
    tolerance = next((value for name, value in TOLERANCES.items() if fnmatch(key, name)), None)
    if tolerance is None:
        return None
    old, new = baseline[key], current[key]
    row_count = baseline.get(f"{key.rpartition('.')[0]}.n", math.inf)
    scale = old * (SMALL_SLICE_FACTOR if row_count < SMALL_SLICE_ROWS else 1)
    gain = new - old if tolerance.higher_is_better else old - new
    if -gain > max(tolerance.floor, scale * tolerance.regression):
        return "a regression"
    if gain > max(tolerance.floor, scale * tolerance.gain):
        return "an implausible gain, which can be a leak of test rows"
    return None
