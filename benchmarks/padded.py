"""SR-BS straight from the paper's equations, on padded tensors.

It is the oracle of the tests and the baseline of the benchmarks. As in public code, every example
is padded to a full neighborhood and the MLPs run on every slot. It uses a model's weights and
derived graphs, and none of its code.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, leaky_relu, linear

from socialrec.features.graphs import get_co_follow_graph, get_item_similarity_graph
from socialrec.models.rating.srbs import SRBS


class PaddedGraph(NamedTuple):
    """Nodes x slots. `row` is -1 in padding."""

    neighbor: Tensor
    row: Tensor


class PaddedSRBS(nn.Module):
    def __init__(self, model: SRBS) -> None:
        super().__init__()
        self.model, self.config = model, model.config
        dataset, rows, towers = model.dataset, model.dataset.interactions, model.towers
        self.p = nn.Parameter(towers.user_embedding.weight.clone())
        self.q = nn.Parameter(towers.item_embedding.weight.clone())
        self.graphs = {
            "user": self._pad_edges(rows.user, rows.item, dataset.user_count, self.config.rated),
            "item": self._pad_edges(rows.item, rows.user, dataset.item_count, self.config.rated),
        }
        for name, edges, node_count in (
            ("follows", dataset.links.to_edge_list(), dataset.user_count),
            ("co_followed", get_co_follow_graph(dataset), dataset.user_count),
            ("similar", get_item_similarity_graph(dataset), dataset.item_count),
        ):
            loops = np.arange(node_count if self.config.self_loops else 0)
            node, neighbor = np.append(loops, edges.node), np.append(loops, edges.neighbor)
            self.graphs[name] = self._pad_edges(node, neighbor, node_count, self.config.related)
        levels = {
            "user": self._compute_offsets(rows.item),
            "item": self._compute_offsets(rows.user),
            "raw": np.unique(dataset.ratings, return_inverse=True)[1],
            "none": np.zeros(len(rows), int),
        }
        self.levels = {name: model.to_tensor(level) for name, level in levels.items()}

    def forward(self, user: Tensor, item: Tensor, masked_rows: Tensor | None = None) -> Tensor:
        self.masked_rows = user[:0] if masked_rows is None else masked_rows
        towers, head = self.model.towers, self.model.head
        h = self._encode("user", towers.user_encoder, user, {"follows": "24", "co_followed": "35"})
        z = self._encode("item", towers.item_encoder, item, {"similar": "78"})
        hidden = head[0](torch.cat([h, z, h * z], -1)).relu()  # Eq. 13
        return head[4](head[2](hidden).relu()).squeeze(-1)  # Eq. 14, 15

    def _encode(self, side: str, encoder: Any, nodes: Tensor, graphs: dict[str, str]) -> Tensor:
        table, enabled = self.p if side == "user" else self.q, self.config.paths
        center, outputs = embedding(nodes, table), []
        if {"user": "1", "item": "6"}[side] in enabled:
            weights = encoder.own_ratings or encoder.neighbor_ratings
            is_raw = self.config.ablation in ("uid", "nd")
            outputs.append(self._aggregate_ratings(side, weights, nodes, is_raw))
        used = {graph: paths for graph, paths in graphs.items() if set(paths) & set(enabled)}
        for (graph, paths), relation in zip(used.items(), encoder.relations, strict=True):
            neighbor, mask = self.graphs[graph].neighbor[nodes], self.graphs[graph].row[nodes] >= 0
            if paths[0] in enabled:
                messages = embedding(neighbor, table)
                outputs.append(self._apply_attention(relation.node_path, center, messages, mask))
            if paths[1] in enabled:
                is_raw = self.config.ablation == "nd"
                messages = self._aggregate_ratings(side, encoder.neighbor_ratings, neighbor, is_raw)
                outputs.append(self._apply_attention(relation.rating_path, center, messages, mask))
        return encoder.combine(torch.cat(outputs, -1))  # Eq. 9, 12

    def _aggregate_ratings(self, side: str, weights: Any, nodes: Tensor, is_raw: bool) -> Tensor:
        """Apply Eq. 8 or 11."""
        own, other = (self.p, self.q) if side == "user" else (self.q, self.p)
        is_ablated = self.config.ablation == {"user": "ud", "item": "id"}[side]
        neighbor, row = (column[nodes] for column in self.graphs[side])
        level = self.levels["raw" if is_raw else "none" if is_ablated else side][row]
        slots = torch.cat(
            [embedding(neighbor, other), embedding(level, weights.level_embedding)], -1
        )
        w1 = torch.cat([weights.neighbor_layer.weight, weights.level_layer.weight], 1)
        messages = weights.output_layer(
            leaky_relu(linear(slots, w1, weights.level_layer.bias), 0.2)
        )
        mask = (row >= 0) & ~torch.isin(row, self.masked_rows)
        return self._apply_attention(weights.aggregator, embedding(nodes, own), messages, mask)

    def _apply_attention(
        self, weights: Any, center: Tensor, messages: Tensor, mask: Tensor
    ) -> Tensor:
        pairs = torch.cat([center.unsqueeze(-2).expand_as(messages), messages], -1)
        w1 = torch.cat([weights.query.weight, weights.key.weight], 1)
        scores = leaky_relu(linear(pairs, w1, weights.query.bias), 0.2) @ weights.score  # Eq. 6
        beta = scores.masked_fill(~mask, -1e30).softmax(-1)  # Eq. 5
        if self.config.pooling == "mean":
            beta = 1 / mask.sum(-1, keepdim=True).clamp(min=1)  # Eq. 19
        if self.config.pooling == "max":
            beta = beta.amax(-1, keepdim=True)  # Eq. 20
        return weights.out(((beta * mask).unsqueeze(-1) * messages).sum(-2)).relu()  # Eq. 4

    def _compute_offsets(self, group: np.ndarray) -> np.ndarray:
        """Apply Eq. 7 or 10, with the averages over `group`."""
        ratings = self.model.dataset.ratings
        average = np.bincount(group, ratings)[group] / np.bincount(group)[group]
        return np.array([math.ceil(round(x, 6)) for x in abs(ratings - average).tolist()])

    def _pad_edges(
        self, node: np.ndarray, neighbor: np.ndarray, node_count: int, slot_count: int
    ) -> PaddedGraph:
        rows, degree = np.full((node_count, slot_count), -1), [0] * node_count
        for row, owner in enumerate(node.tolist()):
            if degree[owner] < slot_count:
                rows[owner, degree[owner]] = row
                degree[owner] += 1
        return PaddedGraph(*map(self.model.to_tensor, (np.append(neighbor, 0)[rows], rows)))
