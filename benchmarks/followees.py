"""Whom to follow, against heuristics: `python -m benchmarks.followees [CASE]...`.

A tenth of the links is hidden. The heuristics and NDCG are computed here, with SciPy alone.
Choose settings with `--validation`, which never reads that tenth. Each Adamic-Adar column shows
the better of its directed and its undirected form.
"""

import argparse
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.measure import Measurement, measure_call, measure_single_call, print_table
from socialrec.core.dataset import UNKNOWN, Dataset, Interactions, Links
from socialrec.core.query import Query
from socialrec.recommend.discovery import prepare_discovery
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.followees import recommend_followees
from socialrec.recommend.similar_items import find_similar_items
from socialrec.workflow.params import Params
from socialrec.workflow.preparation import prepare_data


class Case(NamedTuple):
    settings: dict[str, Any]
    target_ratio: float | None
    split_count: int = 1


CASES = {
    "ciao": Case({"data.name": "ciao"}, 1.4),
    "epinions": Case({"data.name": "epinions"}, 1.2),
    "epinions-unfiltered": Case({"data.name": "epinions", "filter.min_ratings": 0}, 1.2),
    "epinions-timed": Case({"data.name": "epinions-timed"}, None),
    "douban": Case({"data.name": "douban"}, 1.1, 5),
    "filmtrust": Case({"data.name": "filmtrust"}, 1.1, 10),
    "demo": Case({"data.name": "demo"}, 1.1, 5),
}
HEURISTICS = "Most followed", "Adamic-Adar", "Following back, then Adamic-Adar"
CUTOFF = 10
HIDDEN_SHARE = 0.1
MAX_USER_COUNT = 3000
BATCH_SIZE = 250
DISCOUNTS = 1 / np.log2(np.arange(CUTOFF) + 2)


def hide_links(links: Links, seed: int) -> tuple[Links, Links]:
    """Return the visible and the hidden links."""
    is_hidden = np.random.default_rng(seed).random(len(links)) < HIDDEN_SHARE
    return links[~is_hidden], links[is_hidden]


def build_matrix(links: Links, user_count: int) -> sparse.csr_array:
    entries = np.ones(len(links), np.float32), (links.truster, links.trustee)
    return sparse.csr_array(entries, (user_count, user_count))


def load_dataset(name: str) -> Dataset:
    params = Params(CASES[name].settings | {"split.valid": 0.0, "split.test": 0.0})
    return prepare_data(params).training.dataset


def compute_heuristic_lists(
    follows: sparse.csr_array,
    paths: sparse.csr_array,
    excluded: sparse.csr_array,
    users: np.ndarray,
) -> np.ndarray:
    """Return the top users, as `HEURISTICS` x `users` x ranks. Ties go to the more followed.

    Adamic-Adar counts two steps in the graph `paths`.
    """
    weighted = sparse.diags_array(1 / np.log(2 + paths.sum(axis=1))) @ paths
    popularity, followers, batches = follows.sum(axis=0).astype(np.float64), follows.T.tocsr(), []
    for batch in np.array_split(users, 1 + len(users) // BATCH_SIZE):
        most_followed = 1e-9 * popularity - 1e9 * excluded[batch].toarray()
        most_followed[:, UNKNOWN] = most_followed[np.arange(len(batch)), batch] = -1e9
        adamic_adar = most_followed + (paths[batch] @ weighted).toarray()
        following_back = adamic_adar + 1e4 * followers[batch].toarray()
        costs = -np.stack([most_followed, adamic_adar, following_back])
        top = np.argpartition(costs, CUTOFF)[..., :CUTOFF]
        batches.append(np.take_along_axis(top, np.take_along_axis(costs, top, 2).argsort(), 2))
    return np.concatenate(batches, axis=1)


def compute_ndcg(lists: np.ndarray, relevant: sparse.csr_array) -> float:
    hits = relevant[np.arange(len(lists)).repeat(CUTOFF), lists.ravel()].reshape(lists.shape)
    ideal = DISCOUNTS.cumsum()[np.diff(relevant.indptr).clip(max=CUTOFF) - 1]
    return float(np.mean(hits @ DISCOUNTS / ideal))


def wrap_dataset(dataset: Dataset) -> FittedModel:
    """Followees and similar items need neither a spec nor a model."""
    return FittedModel(None, dataset, None)  # type: ignore[arg-type]


def evaluate_split(dataset: Dataset, hidden: Links, allows_followers: bool) -> list[float]:
    """Return the NDCG of each heuristic on the directed graph and on the undirected, then ours."""
    follows, relevant = (build_matrix(part, dataset.user_count) for part in (dataset.links, hidden))
    undirected = follows.maximum(follows.T)
    excluded = follows if allows_followers else undirected
    relevant = relevant > excluded
    users = np.flatnonzero(np.diff(relevant.indptr))
    users = np.sort(np.random.default_rng(0).permutation(users)[:MAX_USER_COUNT])
    query = Query(users, CUTOFF, exclusions=Interactions(*excluded.nonzero()))
    ours = recommend_followees(wrap_dataset(dataset), query).item.reshape(len(users), CUTOFF)
    all_lists = [
        *compute_heuristic_lists(follows, follows, excluded, users),
        *compute_heuristic_lists(follows, undirected, excluded, users),
        ours,
    ]
    return [compute_ndcg(lists, relevant[users]) for lists in all_lists]


def measure_accuracy(name: str, uses_validation: bool) -> list[str]:
    dataset, case, results = load_dataset(name), CASES[name], []
    for seed in range(case.split_count):
        links, hidden = hide_links(dataset.links, seed)
        if uses_validation:
            links, hidden = hide_links(links, seed + case.split_count)
        visible = dataset.replace(links=links)
        results.append([evaluate_split(visible, hidden, allows) for allows in (True, False)])
    (*heuristics, ours), (*other_heuristics, other_ours) = np.mean(results, axis=0)
    ratio, target = ours / max(heuristics), case.target_ratio
    return [
        name,
        *(f"{ndcg:.3f}" for ndcg in (*np.reshape(heuristics, (2, -1)).max(axis=0), ours)),
        f"{ratio:.2f}x",
        f"{target}x{', missed' * bool(ratio < target)}" if target else "",
        f"{other_ours:.3f} / {max(other_heuristics):.3f}",
    ]


def measure_speed(name: str) -> list[str]:
    dataset = load_dataset(name)
    prepare_discovery(dataset.replace(links=dataset.links[:100]))  # loads the kernels
    preparation, _ = measure_single_call(partial(prepare_discovery, dataset))
    fitted, cells = wrap_dataset(dataset), [preparation]
    degrees = np.bincount(np.concatenate([dataset.links.truster, dataset.links.trustee]))
    for request, degree in (
        (lambda users: recommend_followees(fitted, Query(users)), degrees),
        (partial(find_similar_items, fitted), dataset.by_item.degree),
    ):
        nodes = np.flatnonzero(degree)
        by_degree = nodes[degree[nodes].argsort()]
        for indices in by_degree[[len(nodes) // 2]], by_degree[-1:]:
            cells.append(measure_call(partial(request, indices), repeat_count=50))
        cells.append(measure_single_call(partial(request, nodes))[0])
    return [name, *(str(Measurement(cell.seconds)) for cell in cells)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--validation", action="store_true", help="hide a second tenth, and use it")
    parser.add_argument("--speed", action="store_true", help="time followees and similar items")
    arguments = parser.parse_args()
    if arguments.speed:
        header = ["Data", "Preparation", "Median user", "Largest user", "All users"]
        header += ["Median item", "Largest item", "All items"]
        print_table(header, *map(measure_speed, arguments.names or ["epinions"]))
    else:
        header = ["Data", *HEURISTICS, "Ours", "To the best", "Target"]
        header += ["Without following back: ours / best"]
        rows = (measure_accuracy(name, arguments.validation) for name in arguments.names or CASES)
        print_table(header, *rows)
