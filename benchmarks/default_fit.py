"""The default `fit` against an earlier release's.

    python -m benchmarks.default_fit CHECKOUT [epinions] [first] [copies] [generated]

`CHECKOUT` holds the earlier release. Both versions run in new processes, in this environment.
`copies` and `generated` need up to 17 GB of memory, and run only when they are named.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks.measure import TABLE_HEADER, Comparison, Measurement, measure_single_call
from socialrec.core.files import create_temporary_directory
from socialrec.data.config import DataConfig, DemoConfig
from socialrec.data.download import load_tables
from socialrec.workflow.params import Params

ROOT = Path(__file__).resolve().parents[1]
TEST_SHARE = 0.1
GENERATED_SETTINGS = {"data.name": "demo"} | {
    f"demo.{name}": 1000 * getattr(DemoConfig(), name)
    for name in ("users", "items", "ratings", "links")
}
FIT_SCRIPT = """
import json, resource, sys
import polars as pl, socialrec
ratings, trust, test = sys.argv[1:]
model = socialrec.fit(ratings, trust, settings={"train.device": "cpu"})
peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
test = pl.read_parquet(test)
errors = model.predict(test.select("user", "item"))["prediction"] - test["rating"]
print(json.dumps([peak_megabytes, errors.pow(2).mean() ** 0.5]))
"""


class Case(NamedTuple):
    label: str
    settings: Mapping[str, object]
    target_speedup: float | None = None
    copy_count: int = 1


CASES = {
    "first": Case("The first fit, with compilation, on FilmTrust", {"data.name": "filmtrust"}, 2),
    "epinions": Case("Epinions, at an RMSE within 0.1%", {"data.name": "epinions"}, 2.5),
    "copies": Case("Ten copies of Epinions, in 6 GB", {"data.name": "epinions"}, copy_count=10),
    "generated": Case("30 million generated ratings, in 12 GB", GENERATED_SETTINGS),
}


def write_inputs(case: Case, directory: Path) -> list[Path]:
    """Return the paths of the training ratings, the links and the test ratings."""
    params = Params(case.settings)
    tables = load_tables(params.get_config(DataConfig), params.get_config(DemoConfig))

    def copy_rows(table: pl.DataFrame, *id_columns: str) -> pl.DataFrame:
        ids = pl.col(id_columns).cast(pl.String).cast(pl.Int64) * case.copy_count
        return pl.concat(table.with_columns(ids + index) for index in range(case.copy_count))

    ratings = copy_rows(tables.ratings.select("user", "item", "rating"), "user", "item")
    ratings = ratings.sample(fraction=1, shuffle=True, seed=0)
    links = copy_rows(tables.links.select("truster", "trustee"), "truster", "trustee")
    test_count = int(TEST_SHARE * len(ratings)) // case.copy_count
    parts = {"ratings": ratings[test_count:], "trust": links, "test": ratings[:test_count]}
    for name, table in parts.items():
        table.write_parquet(directory / f"{name}.parquet")
    return [directory / f"{name}.parquet" for name in parts]


def measure_fit(checkout: Path, inputs: list[Path], kernel_cache: Path) -> Measurement:
    """Return the time of the whole process, the peak memory of `fit`, and the test RMSE."""
    variables = {"PYTHONPATH": str(checkout / "src"), "NUMBA_CACHE_DIR": str(kernel_cache)}
    command = [sys.executable, "-P", "-c", FIT_SCRIPT, *map(str, inputs)]
    measurement, output = measure_single_call(
        lambda: subprocess.check_output(command, env=os.environ | variables)
    )
    peak_megabytes, rmse = json.loads(output)
    return Measurement(measurement.seconds, peak_megabytes, f"RMSE {rmse:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("cases", nargs="*", choices=CASES)
    arguments = parser.parse_args()
    checkouts = ROOT, arguments.checkout.resolve()
    print(TABLE_HEADER)
    with create_temporary_directory() as directory:
        # The first case always runs, and compiles the kernels for the others.
        for name in dict.fromkeys(["first", *(arguments.cases or ["epinions"])]):
            case = CASES[name]
            inputs = write_inputs(case, directory)
            current, earlier = (
                measure_fit(checkout, inputs, directory / f"kernels-{index}")
                for index, checkout in enumerate(checkouts)
            )
            labels = case.label, "The earlier release"
            print(Comparison(*labels, current, earlier, case.target_speedup), flush=True)


if __name__ == "__main__":
    main()
