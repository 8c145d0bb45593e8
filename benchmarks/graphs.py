"""The two derived graphs, against a SciPy product and a polars self-join with the same result."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from benchmarks.measure import Comparison, Measurement, call_in_subprocess, measure_memory_increase
from benchmarks.prepared import prepare_dataset
from socialrec.core.dataset import Dataset, Interactions
from socialrec.features.graphs import get_co_follow_graph, get_item_similarity_graph
from socialrec.workflow.training_data import read_training_data

GRAPH_BUILDERS = {"co-follow": get_co_follow_graph, "similar items": get_item_similarity_graph}
MAX_JOIN_ROWS = 150_000_000
"""A larger self-join does not fit in memory. SciPy is much faster well below this size."""
TOLERANCE = 1e-5
WARMUP_ROW_COUNT = 2000


class CooccurrenceProblem(NamedTuple):
    """Find each node's top `k` neighbors with a similarity above `threshold`."""

    rows: Interactions
    """`user` is the context that two nodes share, and `item` is the node."""
    node_count: int
    threshold: float
    k: int


def count_edges_with_scipy(problem: CooccurrenceProblem) -> int:
    context, node, value = problem.rows.user, problem.rows.item, problem.rows.get_ratings()
    shape, levels = (context.max() + 1, problem.node_count), np.unique(value)
    indicators = [
        sparse.csr_array((np.ones(mask.sum(), np.float32), (context[mask], node[mask])), shape)
        for mask in (value == level for level in levels)
    ]
    similarities = [
        sparse.csr_array((np.float32(1 / (1 + abs(value - level))), (context, node)), shape)
        for level in levels
    ]
    product = sparse.vstack(indicators).T.tocsr() @ sparse.vstack(similarities, "csr")
    product.data[product.data <= problem.threshold + TOLERANCE] = 0
    product.eliminate_zeros()
    top_neighbors = []
    for row in np.flatnonzero(np.diff(product.indptr)):
        edges = slice(*product.indptr[row : row + 2])
        is_other = product.indices[edges] != row
        neighbors, weights = product.indices[edges][is_other], product.data[edges][is_other]
        if len(neighbors) > problem.k:
            neighbors = neighbors[np.argpartition(-weights, problem.k)[: problem.k]]
        top_neighbors.append(neighbors)
    return sum(map(len, top_neighbors))


def count_edges_with_polars(problem: CooccurrenceProblem) -> int:
    rows = pl.DataFrame(problem.rows.get_columns()).lazy()
    weight = (1 / (1 + (pl.col("rating") - pl.col("rating_right")).abs())).sum()
    pairs = rows.join(rows, "user").filter(pl.col("item") != pl.col("item_right"))
    edges = pairs.group_by("item", "item_right").agg(weight=weight)
    edges = edges.filter(pl.col("weight") > problem.threshold + TOLERANCE)
    top_neighbors = edges.group_by("item").agg(pl.col("item_right").top_k_by("weight", problem.k))
    return int(top_neighbors.collect()["item_right"].list.len().sum())


def count_edges(dataset: Dataset, graph_name: str) -> int:
    """Build the graph with socialrec. `replace` discards any cached copy of it."""
    return len(GRAPH_BUILDERS[graph_name](dataset.replace()).node)


def measure_graph(directory: Path, graph_name: str) -> Measurement:
    dataset = read_training_data(directory).dataset
    rows = slice(WARMUP_ROW_COUNT)
    subset = dataset.replace(interactions=dataset.interactions[rows], links=dataset.links[rows])
    count_edges(subset, graph_name)
    return measure_memory_increase(lambda: count_edges(dataset, graph_name), repeat_count=3)


def measure_baseline(
    directory: Path, graph_name: str, baseline: Callable[[CooccurrenceProblem], int]
) -> Measurement | None:
    """Return None if `baseline` would run out of memory."""
    dataset = read_training_data(directory).dataset
    problem, edge_counts = _create_problem(dataset, graph_name), []
    join_row_count = np.square(np.bincount(problem.rows.user)).sum()
    if baseline is count_edges_with_polars and join_row_count > MAX_JOIN_ROWS:
        return None
    baseline(problem._replace(rows=problem.rows[:WARMUP_ROW_COUNT]))
    measurement = measure_memory_increase(lambda: edge_counts.append(baseline(problem)), 1)
    if edge_counts[0] != (expected := count_edges(dataset, graph_name)):
        raise RuntimeError(f"{baseline.__name__} returned {edge_counts[0]}, expected {expected}")
    return measurement


def compare_graphs(
    dataset_names: Sequence[str] = ("epinions", "douban-full"),
) -> Iterator[Comparison]:
    """Compare with the faster of the two baselines."""
    libraries = {"SciPy": count_edges_with_scipy, "polars": count_edges_with_polars}
    for dataset_name, graph_name in itertools.product(dataset_names, GRAPH_BUILDERS):
        directory = prepare_dataset(dataset_name)
        measurement = call_in_subprocess(measure_graph, directory, graph_name)
        baseline, library = min(
            (result, name)
            for name, function in libraries.items()
            if (result := call_in_subprocess(measure_baseline, directory, graph_name, function))
        )
        yield Comparison(f"Build {graph_name}, {dataset_name}", library, measurement, baseline, 5)


def _create_problem(dataset: Dataset, graph_name: str) -> CooccurrenceProblem:
    config, links = dataset.graphs_config, dataset.links
    if graph_name == "similar items":
        return CooccurrenceProblem(dataset.interactions, dataset.item_count, 1, config.similar)
    rows = Interactions(links.truster, links.trustee, np.zeros(len(links)))
    return CooccurrenceProblem(rows, dataset.user_count, config.tau - 0.5, config.co_followed)
