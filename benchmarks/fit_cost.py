"""What a default `fit` costs: `python -m benchmarks.fit_cost`. Each side runs in a new process."""

import logging
from collections.abc import Iterator
from functools import partial

import polars as pl

import socialrec
from benchmarks.measure import (
    TABLE_HEADER,
    Comparison,
    Measurement,
    call_in_subprocess,
    measure_single_call,
)
from socialrec.data.config import DataConfig, DemoConfig
from socialrec.data.download import load_tables
from socialrec.data.tables import InputTables

FACTOR_COUNT, TRIAL_COUNT = 256, 5


def load_dataset(name: str) -> InputTables:
    return load_tables(DataConfig(name=name), DemoConfig())


def measure_fit(name: str, *columns: str, uses_items: bool = False) -> Measurement:
    """Fit on `columns` of the training rows."""
    logging.disable(logging.WARNING)
    tables = load_dataset(name)
    rows = tables.ratings
    rows = rows.filter(pl.col("part") == "train") if "part" in rows.columns else rows
    links, items = tables.links.select("truster", "trustee"), tables.items if uses_items else None
    fit = partial(socialrec.fit, rows.select("user", "item", *columns), links, items=items)
    return measure_single_call(fit)[0]


def measure_ials_trials(name: str) -> Measurement:
    """Time one fit of irspack's iALS, with its default 16 epochs, and scale it to the trials."""
    from irspack import IALSRecommender, df_to_sparse

    rows = load_dataset(name).ratings.filter(pl.col("part") == "train")
    matrix = df_to_sparse(rows.to_pandas(), "user", "item")[0]
    measurement = measure_single_call(IALSRecommender(matrix, FACTOR_COUNT).learn)[0]
    return measurement._replace(seconds=TRIAL_COUNT * measurement.seconds)


def compare_fits() -> Iterator[Comparison]:
    call_in_subprocess(measure_fit, "demo", "rating")  # compiles the kernels
    for name in ("gbsr-douban-book", "gbsr-yelp", "gbsr-epinions"):
        own, peer = (call_in_subprocess(f, name) for f in (measure_fit, measure_ials_trials))
        yield Comparison(f"`fit`, {name}", f"{TRIAL_COUNT} fits of irspack's iALS", own, peer, 1)
    name = "ciao-timed"
    with_both = call_in_subprocess(measure_fit, name, "rating", "time", uses_items=True)
    plain = call_in_subprocess(measure_fit, name, "rating")
    yield Comparison(
        f"`fit` with times and categories, {name}", "without", with_both, plain, 1 / 1.5
    )


if __name__ == "__main__":
    print(TABLE_HEADER)
    for comparison in compare_fits():
        print(comparison, flush=True)
