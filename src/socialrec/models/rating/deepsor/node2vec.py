"""node2vec (Grover and Leskovec, 2016) with p = q = 1: skip-gram on uniform random walks."""

import numpy as np
import torch

from socialrec.models.rating.factorization.terms import LOGISTIC_LOSS, DotProductTerm
from socialrec.nn.graph import Graph
from socialrec.nn.random_walks import sample_random_walks
from socialrec.nn.step_context import StepContext

WALKS_PER_NODE, WALK_LENGTH, WINDOW_SIZE = 10, 40, 5
WALKS_PER_BATCH = 4096
INITIAL_LR = 0.05
NEGATIVE_COUNT, NEGATIVE_SAMPLING_EXPONENT = 5, 0.75
NEGATIVE_TABLE_SCALE = 4
"""How many entries a node of degree 1 has in the table that negatives are sampled from."""


def train_node2vec(graph: Graph, width: int, seed: int) -> np.ndarray:
    """Return an embedding for each node of an undirected graph. An isolated node gets zeros."""
    rng, nodes = np.random.default_rng(seed), np.flatnonzero(graph.degree)
    embeddings, context_embeddings = np.zeros((2, graph.node_count, width), np.float32)
    embeddings[nodes] = (rng.random((len(nodes), width)) - 0.5) / width
    entry_counts = NEGATIVE_TABLE_SCALE * graph.degree[nodes] ** NEGATIVE_SAMPLING_EXPONENT
    negative_table = np.repeat(nodes, np.rint(entry_counts).astype(int))
    for epoch in range(WALKS_PER_NODE if len(nodes) else 0):
        step = StepContext(seed * WALKS_PER_NODE + epoch)
        for starts in torch.from_numpy(rng.permutation(nodes)).split(WALKS_PER_BATCH):
            walks = sample_random_walks(graph, starts, 1, WALK_LENGTH, step)[:, 0].numpy()
            centers, positives = _sample_context_pairs(walks, rng)
            contexts = np.append(
                positives, rng.choice(negative_table, NEGATIVE_COUNT * len(centers))
            )
            rows = np.arange(len(contexts), dtype=np.uint32)
            term = DotProductTerm.from_pairs(
                (embeddings, context_embeddings),
                (np.tile(centers, 1 + NEGATIVE_COUNT), contexts),
                target=rows < len(positives),
                loss_type=LOGISTIC_LOSS,
                seed=epoch,
            )
            term.run_sgd(rows, INITIAL_LR * (1 - epoch / WALKS_PER_NODE))
    return embeddings


def _sample_context_pairs(
    walks: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each node with one of the next `WINDOW_SIZE`. Walks are reversible, so that suffices."""
    centers = walks[:, :-WINDOW_SIZE]
    positions = np.arange(centers.shape[1]) + rng.integers(1, WINDOW_SIZE + 1, centers.shape)
    return centers.ravel(), np.take_along_axis(walks, positions, 1).ravel()
