"""The two-step walks from a profile, over a user or an item, to an item."""

from typing import NamedTuple

import numpy as np

from socialrec.core.kernels import compile_helper, compile_kernel

# The columns of a pair's scores. Saved rankers depend on their order.
(
    SHARES_ITEMS,
    SHARES_MANY_ITEMS,
    FOLLOWEE,
    FOLLOWER,
    SHARES_FOLLOWEES,
    SHARES_FOLLOWERS,
    SIMILAR_USER,
    NEAREST_USER,
    SIMILAR_FOLLOWEE,
    FOLLOWEE_COUNT,
    SIMILAR_ITEM,
    NEAREST_LIKED_ITEM,
    ALL_SHARING_ITEMS,
    ALL_SIMILAR_USERS,
    KERNEL_PRODUCT,
    NEAREST_DISLIKED_ITEM,
) = range(ROUTE_COUNT := 16)
USER_ROUTE_COUNT = SIMILAR_ITEM
"""These pass over a profile's top neighbors. `ALL_SHARING_ITEMS` and the next two pass over all."""
CANDIDATE_WEIGHTS = 1.0, 0.05, 0.1, 0.02, 0.2, 0.02, 1.0, 0.0, 0.0, 0.0, 0.6, 1.0
"""Of each route up to `NEAREST_LIKED_ITEM`, in selecting candidates. The last is divided by the
length of the history."""
POPULARITY_WEIGHT = 0.1
TRENDING_DIVISOR = 8
"""The top trending items are always candidates, as many as their number divided by this."""
STATIC_SHARE = 0.3
"""Of a row's weight in selecting candidates, where rows also have a weight by count or age."""
LINK_WEIGHT = 0.7
"""Of a followee against an item, in the similarity of two users."""
SIMILARITY_DIVISOR = 10

# Limits on a profile's cost. Past a limit on edges, every k-th edge stands in for the others.
ITEM_NEIGHBOR_COUNT, FOLLOWEE_NEIGHBOR_COUNT, FOLLOWER_NEIGHBOR_COUNT = 150, 150, 30
MAX_LINKED_NEIGHBORS = 300
MAX_NEIGHBORS = 150 + 150 + 30 + 2 * MAX_LINKED_NEIGHBORS
FIRST_STEP_BUDGET, MIN_EDGES_PER_CONTEXT = 400_000, 32
MAX_ITEMS_PER_NEIGHBOR, MAX_USERS_PER_ITEM = 2048, 512
BUCKET_BITS = 13
STATISTIC_COUNT = 2


class WalkTables(NamedTuple):
    user_weight: np.ndarray
    """Users x 5, as float32. The first damps a neighbor's many items. The others normalize the
    shared items, shared followees, shared followers and joint similarity."""
    user_context_weight: np.ndarray
    """Users x 2: of a shared followee and of a shared follower."""
    item_context_weight: np.ndarray
    """Items x 2: of a shared item in `SHARES_ITEMS` and in the joint similarity."""


class Graph(NamedTuple):
    indptr: np.ndarray
    neighbor: np.ndarray
    weight: np.ndarray


class Scratch(NamedTuple):
    """One thread's buffers. `overlap`, `neighbor_slot` and `item_total` are zero between calls."""

    overlap: np.ndarray
    neighbor_slot: np.ndarray
    visited_users: np.ndarray
    neighbors: np.ndarray
    neighbor_weights: np.ndarray
    item_total: np.ndarray
    item_slot: np.ndarray
    """An int32 view of `item_total`, so that both steps use the same cache lines."""
    visited_items: np.ndarray
    values: np.ndarray
    value_bits: np.ndarray
    """An int32 view of `values`."""
    selected: np.ndarray
    histogram: np.ndarray
    route_sums: np.ndarray


def create_scratch(user_count: int, item_count: int) -> Scratch:
    item_total = np.zeros(item_count, np.float32)
    values = np.empty(max(user_count, item_count, MAX_ITEMS_PER_NEIGHBOR) + 1, np.float32)
    return Scratch(
        np.zeros((user_count, 4), np.float32),
        np.zeros(user_count, np.int32),
        np.empty(user_count + 1, np.uint32),
        np.empty(MAX_NEIGHBORS, np.uint32),
        np.empty((MAX_NEIGHBORS, USER_ROUTE_COUNT), np.float32),
        item_total,
        item_total.view(np.int32),
        np.empty(item_count + 1, np.uint32),
        values,
        values.view(np.int32),
        np.empty(len(values), np.uint32),
        np.empty(1 << BUCKET_BITS, np.int32),
        np.empty(ROUTE_COUNT, np.float32),
    )


@compile_kernel(nogil=True, _nrt=False, error_model="numpy")
def walk_profiles(
    users: np.ndarray,
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    followees: Graph,
    exclusions: tuple[np.ndarray, np.ndarray],
    seeds: tuple[np.ndarray, np.ndarray],
    graphs: tuple[Graph, Graph, Graph, Graph, Graph],
    row_weights: np.ndarray,
    tables: WalkTables,
    pool: tuple[np.ndarray, np.ndarray],
    selects_candidates: bool,
    scratch: Scratch,
    candidates: np.ndarray,
    scores: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Fill `candidates` if `selects_candidates`, and their `scores` unless those are empty.

    Args:
        history: Its weights are rows x (1 + weightings), and negative for a dislike.
        seeds: For each profile, further items to consider and their weights.
        graphs: By user, by item, followees, followers and item neighbors.
        pool: The items to select from, best first, and each item's prior: -inf outside the pool.
        scores: Zeros, profiles x candidates x (1 + weightings) x routes.
        statistics: Profiles x 2: the highest and the total similarity of the neighbors.
    """
    by_user, by_item, _, _, item_neighbors = graphs
    for p in range(len(users)):
        visited_count, neighbor_count = _find_neighbors(
            p, users[p], history, followees, graphs, tables, scratch, statistics[p]
        )
        if selects_candidates:
            count = _push_to_items(neighbor_count, by_user, row_weights, scratch)
            count = _add_item_routes(p, count, history, item_neighbors, seeds, tables, scratch)
            _select_candidates(p, count, exclusions, pool, len(by_user.indptr), scratch, candidates)
        if scores.size:
            for index in range(candidates.shape[1]):
                scratch.item_slot[candidates[p, index]] = index + 1
            _score_user_routes(neighbor_count, by_user, row_weights, scratch, scores[p])
            _score_item_routes(p, history, item_neighbors, tables, scratch.item_slot, scores[p])
            _score_all_users(candidates[p], by_item, scratch.overlap, scores[p])
            for index in range(candidates.shape[1]):
                scratch.item_slot[candidates[p, index]] = 0
        for index in range(visited_count):
            for column in range(4):
                scratch.overlap[scratch.visited_users[index], column] = 0


@compile_helper(error_model="numpy")
def _find_neighbors(
    p: int,
    user: int,
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    followees: Graph,
    graphs: tuple[Graph, Graph, Graph, Graph, Graph],
    tables: WalkTables,
    scratch: Scratch,
    statistics: np.ndarray,
) -> tuple[np.int64, np.int64]:
    """Take the first step. Return how many users it visits, and how many are top neighbors.

    It leaves the top neighbors' weights in `scratch.neighbor_weights`, and in `scratch.overlap`
    every visited user's weight on the last three routes over users.
    """
    _, by_item, by_truster, by_trustee, _ = graphs
    history_indptr, history_item, history_weight = history
    user_weight, user_context_weight, item_context_weight = tables
    overlap, visited, values = scratch.overlap, scratch.visited_users, scratch.values
    weights, sums = scratch.neighbor_weights, scratch.route_sums
    user = user if user < len(overlap) else 0
    zero, count, square_norm = np.float32(0), np.int64(0), np.float32(1)

    # The columns of `overlap`: shared items in two weightings, followees and followers.
    start, stop = history_indptr[p], history_indptr[p + 1]
    limit = max(FIRST_STEP_BUDGET // max(stop - start, 1), MIN_EDGES_PER_CONTEXT)
    for row in range(start, stop):
        item, weight = history_item[row], history_weight[row, 0]
        if weight > 0:
            first, second = item_context_weight[item, 0], item_context_weight[item, 1]
            square_norm += weight * weight * second
            count = _add_overlap(
                by_item, item, limit, 0, weight * first, weight * second, overlap, visited, count
            )
    follower_range = by_trustee.indptr[user], by_trustee.indptr[user + 1]
    followee_range = followees.indptr[p], followees.indptr[p + 1]
    for direction in range(2):
        links, graph = (by_trustee, by_truster) if direction else (followees, by_trustee)
        start, stop = follower_range if direction else followee_range
        limit = max(FIRST_STEP_BUDGET // max(stop - start, 1), MIN_EDGES_PER_CONTEXT)
        stride = _get_stride(stop - start, FIRST_STEP_BUDGET // MIN_EDGES_PER_CONTEXT)
        # With self-loops, a direct link counts as a shared one.
        for edge in range(start - stride * (user > 0), stop, stride):
            context = links.neighbor[edge] if edge >= start else user
            weight = user_context_weight[context, direction]
            first, second = (zero, weight) if direction else (weight, zero)
            square_norm += np.float32(LINK_WEIGHT**2) * first
            count = _add_overlap(graph, context, limit, 2, first, second, overlap, visited, count)
            visited[count] = context
            count += _is_unvisited(overlap, context)
            overlap[context, 2 + direction] += weight
    for column in range(4):
        overlap[user, column] = 0

    neighbor_count = np.int64(0)
    for route, column, scale, top_count in (
        (SHARES_ITEMS, 0, 1, ITEM_NEIGHBOR_COUNT),
        (SHARES_FOLLOWEES, 2, 2, FOLLOWEE_NEIGHBOR_COUNT),
        (SHARES_FOLLOWERS, 3, 3, FOLLOWER_NEIGHBOR_COUNT),
    ):
        for index in range(count):
            values[index] = overlap[visited[index], column] * user_weight[visited[index], scale]
        for rank in range(_select_highest(count, top_count, scratch)):
            index = scratch.selected[rank]
            other, value = visited[index], values[index]
            slot, neighbor_count = _get_slot(other, neighbor_count, scratch)
            damping = user_weight[other, 0]
            weights[slot, route] = value * (damping if column else np.sqrt(damping))
            if route == SHARES_ITEMS:
                weights[slot, SHARES_MANY_ITEMS] = value**3 * damping
    for direction in range(2):
        links = by_trustee if direction else followees
        start, stop = follower_range if direction else followee_range
        stride = _get_stride(stop - start, MAX_LINKED_NEIGHBORS)
        for edge in range(start, stop, stride):
            other = np.uint32(links.neighbor[edge])
            slot, neighbor_count = _get_slot(other, neighbor_count, scratch)
            weights[slot, FOLLOWEE + direction] = links.weight[edge] * user_weight[other, 0]
            weights[slot, FOLLOWEE_COUNT] += stride * (1 - direction)

    norm, link_factor = np.sqrt(square_norm), np.float32(LINK_WEIGHT**2)
    for route in range(ROUTE_COUNT):
        sums[route] = 1e-30
    statistics[0] = statistics[1] = 0
    for slot in range(neighbor_count):
        other = scratch.neighbors[slot]
        scratch.neighbor_slot[other] = 0
        product = overlap[other, 1] + link_factor * overlap[other, 2]
        cosine, damping = product * user_weight[other, 4] / norm, user_weight[other, 0]
        weights[slot, SIMILAR_USER] = cosine**2 * damping
        weights[slot, NEAREST_USER] = cosine**4 * damping
        weights[slot, SIMILAR_FOLLOWEE] = cosine * weights[slot, FOLLOWEE]
        statistics[0], statistics[1] = max(statistics[0], cosine), statistics[1] + cosine
        for route in range(USER_ROUTE_COUNT):
            sums[route] += weights[slot, route]
    for slot in range(neighbor_count):
        for route in range(FOLLOWEE_COUNT):
            weights[slot, route] /= sums[route]

    item_sum = joint_sum = np.float32(1e-30)
    for index in range(count):
        other = visited[index]
        scaled = (overlap[other, 1] + link_factor * overlap[other, 2]) * user_weight[other, 4]
        overlap[other, 1], overlap[other, 2] = scaled * scaled, scaled * user_weight[other, 4]
        item_sum, joint_sum = item_sum + overlap[other, 0], joint_sum + scaled * scaled
    for index in range(count):
        overlap[visited[index], 0] *= 1 / item_sum
        overlap[visited[index], 1] *= 1 / joint_sum
    return count, neighbor_count


@compile_helper()
def _get_stride(degree: int, limit: int) -> int:
    return 1 if degree <= limit else (degree + limit - 1) // limit


@compile_helper()
def _is_unvisited(overlap: np.ndarray, user: int) -> bool:
    return overlap[user, 0] + overlap[user, 2] + overlap[user, 3] == 0


@compile_helper()
def _add_overlap(
    graph: Graph,
    context: int,
    limit: int,
    column: int,
    first: np.float32,
    second: np.float32,
    overlap: np.ndarray,
    visited: np.ndarray,
    count: int,
) -> int:
    """Add `first` and `second` to two columns of each neighbor of `context`."""
    start, stop = graph.indptr[context], graph.indptr[context + 1]
    stride = _get_stride(stop - start, limit)
    first, second = first * np.float32(stride), second * np.float32(stride)
    for edge in range(start + context % stride, stop, stride):
        other = np.uint32(graph.neighbor[np.uint64(edge)])
        visited[np.uint64(count)] = other  # kept only if new: a branch here would be mispredicted
        count += _is_unvisited(overlap, other)
        overlap[other, np.uint64(column)] += first
        overlap[other, np.uint64(column + 1)] += second
    return count


@compile_helper()
def _get_slot(user: int, neighbor_count: int, scratch: Scratch) -> tuple[int, int]:
    """Return the row of `user` among the top neighbors, and their new number."""
    if scratch.neighbor_slot[user] == 0:
        scratch.neighbors[neighbor_count] = user
        for route in range(USER_ROUTE_COUNT):
            scratch.neighbor_weights[neighbor_count, route] = 0
        neighbor_count += 1
        scratch.neighbor_slot[user] = neighbor_count
    return scratch.neighbor_slot[user] - 1, neighbor_count


@compile_helper()
def _select_highest(value_count: int, count: int, scratch: Scratch) -> int:
    """Put the indices of the `count` highest positive `scratch.values` in `scratch.selected`.

    A float's leading bits are monotonic in it, so a histogram of them finds the cutoff. Values
    within 3% of the cutoff count as tied, and the earlier of them win. Return the number selected.
    """
    bits, histogram, selected = scratch.value_bits, scratch.histogram, scratch.selected
    for bucket in range(len(histogram)):
        histogram[bucket] = 0
    highest = 0
    for index in range(value_count):
        bucket = max(bits[index] >> (31 - BUCKET_BITS), 0)
        histogram[np.uint32(bucket)] += 1
        highest = max(highest, bucket)
    cutoff, tie_count = highest, count
    while cutoff > 1 and histogram[cutoff] < tie_count:
        tie_count -= histogram[cutoff]
        cutoff -= 1
    selected_count, cutoff = 0, max(cutoff, 1)
    for index in range(value_count):
        bucket = bits[index] >> (31 - BUCKET_BITS)
        if bucket > cutoff or (bucket == cutoff and tie_count > 0):
            tie_count -= bucket == cutoff
            selected[selected_count] = index
            selected_count += 1
    return selected_count


@compile_helper()
def _add_to_item(item: int, weight: float, total: np.ndarray, visited: np.ndarray, n: int) -> int:
    visited[np.uint64(n)] = item
    n += total[np.uint32(item)] == 0
    total[np.uint32(item)] += weight + np.float32(1e-20)
    return n


@compile_helper()
def _push_to_items(
    neighbor_count: int, by_user: Graph, row_weights: np.ndarray, scratch: Scratch
) -> np.int64:
    """Add the top neighbors' items to `scratch.item_total`. Return how many are visited."""
    total, visited, count = scratch.item_total, scratch.visited_items, np.int64(0)
    for slot in range(neighbor_count):
        weight, other = np.float32(0), scratch.neighbors[slot]
        for route in range(USER_ROUTE_COUNT):
            weight += np.float32(CANDIDATE_WEIGHTS[route]) * scratch.neighbor_weights[slot, route]
        start, stop = by_user.indptr[other], by_user.indptr[other + 1]
        for edge in range(start, stop, _get_stride(stop - start, MAX_ITEMS_PER_NEIGHBOR)):
            row, increment = np.uint64(edge), weight
            if row_weights.shape[1]:
                increment *= np.float32(STATIC_SHARE) + row_weights[row, 0]
            count = _add_to_item(by_user.neighbor[row], increment, total, visited, count)
    return count


@compile_helper(fastmath={"nnan", "nsz"})
def _find_highest(values: np.ndarray, start: int, stop: int) -> np.float32:
    highest = np.float32(0)
    for index in range(np.uint64(start), np.uint64(stop)):
        highest = max(highest, values[index])
    return highest


@compile_helper(error_model="numpy")
def _sum_history_weights(
    p: int, history: tuple[np.ndarray, np.ndarray, np.ndarray], block: int, tables: WalkTables
) -> np.float32:
    indptr, item, weight = history
    total = np.float32(1e-30)
    for row in range(indptr[p], indptr[p + 1]):
        total += max(weight[row, block], np.float32(0)) * tables.item_context_weight[item[row], 0]
    return total * np.float32(SIMILARITY_DIVISOR)


@compile_helper(error_model="numpy")
def _add_item_routes(
    p: int,
    count: int,
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    item_neighbors: Graph,
    seeds: tuple[np.ndarray, np.ndarray],
    tables: WalkTables,
    scratch: Scratch,
) -> int:
    """Add the neighbors of the history's items, and the seeds, to `scratch.item_total`."""
    indptr, history_item, history_weight = history
    total, visited = scratch.item_total, scratch.visited_items
    divisor = _sum_history_weights(p, history, np.int64(0), tables)
    nearest_weight = np.float32(
        CANDIDATE_WEIGHTS[NEAREST_LIKED_ITEM] / (indptr[p + 1] - indptr[p] + 1)
    )
    for row in range(indptr[p], indptr[p + 1]):
        item, weight = history_item[row], history_weight[row, 0]
        start, stop = item_neighbors.indptr[item], item_neighbors.indptr[item + 1]
        if weight > 0 and stop > start:
            linear = weight * tables.item_context_weight[item, 0] / divisor
            linear *= np.float32(CANDIDATE_WEIGHTS[SIMILAR_ITEM])
            square = (
                weight * nearest_weight / _find_highest(item_neighbors.weight, start, stop) ** 2
            )
            for edge in range(np.uint64(start), np.uint64(stop)):
                similarity = item_neighbors.weight[edge]
                increment = (linear + square * similarity) * similarity
                count = _add_to_item(
                    item_neighbors.neighbor[edge], increment, total, visited, count
                )
    for index in range(seeds[0].shape[1]):
        count = _add_to_item(seeds[0][p, index], seeds[1][p, index], total, visited, count)
    return count


@compile_helper(error_model="numpy")
def _select_candidates(
    p: int,
    count: int,
    exclusions: tuple[np.ndarray, np.ndarray],
    pool: tuple[np.ndarray, np.ndarray],
    user_count: int,
    scratch: Scratch,
    candidates: np.ndarray,
) -> None:
    """Select from the visited items and the best of the pool, and clear `scratch.item_total`."""
    total, visited, values = scratch.item_total, scratch.visited_items, scratch.values
    (excluded_indptr, excluded_item), (pool_items, prior) = exclusions, pool
    for index in range(excluded_indptr[p], excluded_indptr[p + 1]):
        item = excluded_item[index]
        count = _add_to_item(item, np.float32(-np.inf), total, visited, count)
    length, rank = candidates.shape[1], 0
    for item in pool_items:
        if total[item] >= 0:
            bonus = np.float32(1e6 if rank <= length // TRENDING_DIVISOR else 0)
            count = _add_to_item(item, bonus, total, visited, count)
            rank += 1
            if rank == length:
                break
    factor = np.float32(POPULARITY_WEIGHT / user_count)
    for index in range(count):
        values[index] = total[visited[index]] + factor * prior[visited[index]]
        total[visited[index]] = 0
    for rank in range(_select_highest(count, length, scratch)):
        candidates[p, rank] = visited[scratch.selected[rank]]


@compile_helper(fastmath={"contract"})
def _score_user_routes(
    neighbor_count: int, by_user: Graph, row_weights: np.ndarray, scratch: Scratch, out: np.ndarray
) -> None:
    item_slot, hits, weights = scratch.item_slot, scratch.selected, scratch.neighbor_weights
    for slot in range(neighbor_count):
        other, hit_count = scratch.neighbors[slot], np.uint64(0)
        start, stop = by_user.indptr[other], by_user.indptr[other + 1]
        for row in range(start, stop, _get_stride(stop - start, MAX_ITEMS_PER_NEIGHBOR)):
            hits[hit_count] = row
            hit_count += np.uint64(item_slot[np.uint32(by_user.neighbor[np.uint64(row)])] != 0)
        for hit in range(hit_count):
            index = np.uint32(item_slot[np.uint32(by_user.neighbor[hits[hit]])] - 1)
            for route in range(USER_ROUTE_COUNT):
                out[index, 0, route] += weights[slot, route]
            for block in range(row_weights.shape[1]):
                factor = row_weights[hits[hit], block]
                for route in range(USER_ROUTE_COUNT):
                    out[index, block + 1, route] += factor * weights[slot, route]


@compile_helper(error_model="numpy")
def _score_item_routes(
    p: int,
    history: tuple[np.ndarray, np.ndarray, np.ndarray],
    item_neighbors: Graph,
    tables: WalkTables,
    item_slot: np.ndarray,
    out: np.ndarray,
) -> None:
    indptr, history_item, history_weight = history
    for block in range(history_weight.shape[1]):
        divisor = _sum_history_weights(p, history, np.int64(block), tables)
        for row in range(indptr[p], indptr[p + 1]):
            item, weight = history_item[row], history_weight[row, block]
            share = max(weight, np.float32(0)) * tables.item_context_weight[item, 0] / divisor
            route = NEAREST_DISLIKED_ITEM if weight < 0 else NEAREST_LIKED_ITEM
            start, stop = item_neighbors.indptr[item], item_neighbors.indptr[item + 1]
            highest = _find_highest(item_neighbors.weight, start, stop)
            for edge in range(start, stop):
                index = item_slot[np.uint32(item_neighbors.neighbor[np.uint64(edge)])] - 1
                if index >= 0:
                    similarity = item_neighbors.weight[edge]
                    out[index, block, SIMILAR_ITEM] += share * similarity
                    out[index, block, route] += abs(weight) * (similarity / highest) ** 2


@compile_helper()
def _score_all_users(
    candidates: np.ndarray, by_item: Graph, user_weights: np.ndarray, out: np.ndarray
) -> None:
    """Sum three columns of `user_weights` over each candidate's users."""
    for index, item in enumerate(candidates):
        start, stop = by_item.indptr[item], by_item.indptr[item + 1]
        stride = _get_stride(stop - start, MAX_USERS_PER_ITEM)
        first = second = third = np.float32(0)
        for edge in range(start, stop, stride):
            other = np.uint32(by_item.neighbor[np.uint64(edge)])
            first += user_weights[other, 0]
            second += user_weights[other, 1]
            third += user_weights[other, 2]
        out[index, 0, ALL_SHARING_ITEMS] = first * stride
        out[index, 0, ALL_SIMILAR_USERS] = second * stride
        out[index, 0, KERNEL_PRODUCT] = third * stride
