"""Latency and memory of serving a saved model: `python -m benchmarks.serving [MODEL]`."""

import argparse
import json
import logging
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

import socialrec
from benchmarks.lists import TIMED_ALS_SETTINGS, build_user_item_matrix
from benchmarks.measure import measure_call, print_table
from benchmarks.peers import PEER_PYTHON, call_peer, measure_als_lists
from benchmarks.prepared import run_pipeline
from socialrec.persistence.artifact import ModelArtifact, load_artifact

LIST_LENGTH = 10
FACTOR_COUNT = 64
SAMPLE_SIZE, EXTREME_USER_COUNT = 1000, 20
BLOCK_SIZE = 100
"""Calls alternate in blocks, so that drift affects all alike and each keeps its caches."""
SERVER_SCRIPT = """
import sys
from fastapi import FastAPI, Response
from socialrec.cli import main

async def get_empty_response():
    return Response()

def setup_with_empty_route(app, setup=FastAPI.setup):
    setup(app)
    app.get("/empty")(get_empty_response)

FastAPI.setup = setup_with_empty_route
main(["serve", "--port", "0", *sys.argv[1:]])
"""


class Client:
    """One keep-alive connection. It parses almost nothing, so that it adds little time."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._reader = self._socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._socket.close()

    def send_request(self, target: str, body: str = "") -> bytes:
        headers = (
            f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        )
        self._socket.sendall(f"{target} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
        if b" 200 " not in (status_line := self._reader.readline()):
            raise RuntimeError(f"{target}: {status_line!r}")
        while (line := self._reader.readline()).strip():
            if line.startswith(b"content-length:"):
                length = int(line.split()[1])
        return self._reader.read(length)


@contextmanager
def start_server(model_directory: Path, worker_count: int) -> Iterator[tuple[psutil.Process, int]]:
    """Yield the process and the port of `socialrec serve`, with an empty route added."""
    command = [
        sys.executable,
        "-c",
        SERVER_SCRIPT,
        str(model_directory),
        f"--workers={worker_count}",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or ():
                if match := re.match(r"listening on .*:(\d+)", line):
                    yield psutil.Process(process.pid), int(match[1])
                    return
                sys.stderr.write(line)
            raise RuntimeError("the server did not start")
        finally:
            process.terminate()


def measure_latencies(
    calls: Mapping[str, Callable[[Any], Any]], users: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return the seconds that each call takes for each user."""
    latencies: dict[str, list[float]] = {name: [] for name in calls}
    for first in range(0, len(users), BLOCK_SIZE):
        for name, call in calls.items():
            call(users[first - 1])
            for user in users[first : first + BLOCK_SIZE]:
                start = time.perf_counter()
                call(user)
                latencies[name].append(time.perf_counter() - start)
    return {name: np.array(values) for name, values in latencies.items()}


def build_calls(artifact: ModelArtifact, users: Sequence[str], client: Client) -> dict[str, Any]:
    """The visitor of a user has that user's history and links, as Python values."""
    model, dataset = socialrec.Recommender(artifact), artifact.fitted.dataset
    user_ids, item_ids = (np.array(t["id"].to_pylist()) for t in (artifact.users, artifact.items))
    index_by_user = {user: int(np.argmax(user_ids == user)) for user in users}
    visitors = {}
    for user, index in index_by_user.items():
        rows = dataset.interactions[dataset.by_user.get_rows(index)]
        history = item_ids[rows.item].tolist()
        if rows.rating is not None:
            history = dict(zip(history, rows.rating.tolist(), strict=True))
        trust = user_ids[dataset.links.trustee[dataset.links.truster == index]].tolist()
        visitors[user] = {"history": history, "trust": trust}
    user_factors, item_factors = (
        np.random.default_rng(0).standard_normal((count, FACTOR_COUNT), np.float32)
        for count in (dataset.user_count, dataset.item_count)
    )

    def rank_by_dot_product(user: str) -> np.ndarray:
        scores = item_factors @ user_factors[index_by_user[user]]
        top = np.argpartition(scores, -LIST_LENGTH)[-LIST_LENGTH:]
        return top[np.argsort(-scores[top])]

    return {
        "dot product": rank_by_dot_product,
        "known user": partial(model.recommend, n=LIST_LENGTH),
        "visitor": lambda user: model.recommend(n=LIST_LENGTH, **visitors[user]),
        "explain": partial(model.recommend, n=LIST_LENGTH, explain=True),
        "HTTP": lambda user: client.send_request("POST /recommend", json.dumps({"user": user})),
        "empty route": lambda _: client.send_request("GET /empty"),
    }


def select_users(artifact: ModelArtifact) -> dict[str, list[str]]:
    dataset = artifact.fitted.dataset
    link_counts = np.bincount(dataset.links.truster, minlength=dataset.user_count)
    groups = {
        "Random users": 1
        + np.random.default_rng(0).permutation(dataset.user_count - 1)[:SAMPLE_SIZE],
        "Most links": 1 + np.argsort(-link_counts[1:])[:EXTREME_USER_COUNT],
        "Longest histories": 1 + np.argsort(-dataset.by_user.degree[1:])[:EXTREME_USER_COUNT],
    }
    return {name: artifact.users["id"].take(rows).to_pylist() for name, rows in groups.items()}


def measure_server_megabytes(model_directory: Path, worker_count: int, users: list[str]) -> float:
    """Return the first process's resident memory plus the workers' own, after some traffic."""

    def send_requests(connection_users: Sequence[str]) -> None:
        with Client(port) as client:
            for user in connection_users:
                client.send_request("POST /recommend", json.dumps({"user": user}))

    with start_server(model_directory, worker_count) as (process, port):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send_requests, [users[first::100] for first in range(100)]))
        sizes = [p.memory_full_info() for p in (process, *process.children())]
    return (sizes[0].rss + sum(size.uss for size in sizes[1:])) / 2**20


def format_ratio(name: str, ratio: float, target: float) -> list[str]:
    return [name, f"{ratio:.3g}", f"{target:g}{', missed' * bool(ratio > target)}"]


def report_serving(model_directory: Path) -> None:
    artifact = load_artifact(model_directory)
    groups = select_users(artifact)
    with start_server(model_directory, 1) as (_, port), Client(port) as client:
        latencies = {
            group: measure_latencies(build_calls(artifact, users, client), users)
            for group, users in groups.items()
        }
    rows = [
        [group, name, *(f"{1000 * value:.3g}" for value in np.percentile(seconds, [50, 99]))]
        for group, calls in latencies.items()
        for name, seconds in calls.items()
    ]
    print_table(["Users", "Call", "Median, ms", "99th percentile, ms"], *rows)

    median = {name: np.median(seconds) for name, seconds in latencies["Random users"].items()}
    one, two = (
        measure_server_megabytes(model_directory, n, groups["Random users"]) for n in (1, 2)
    )
    ratios = [
        ("One list, over a dot product", median["known user"] / median["dot product"], 0.5),
        ("A visitor, over a known user", median["visitor"] / median["known user"], 2),
        (
            "HTTP, over the Python call plus an empty route",
            median["HTTP"] / (median["known user"] + median["empty route"]),
            1.2,
        ),
        (
            f"A second worker's {two - one:.0f} MB, over the first's {one:.0f} MB",
            two / one - 1,
            0.3,
        ),
    ]
    if PEER_PYTHON.exists():
        ours = measure_call(socialrec.Recommender(artifact).recommend, 1, 0)
        user_items = build_user_item_matrix(artifact.fitted.dataset)
        theirs = call_peer(measure_als_lists, user_items, TIMED_ALS_SETTINGS, LIST_LENGTH)
        name = (
            f"All users' lists ({ours.seconds:.3g} s), over `implicit`'s ({theirs.seconds:.3g} s)"
        )
        ratios.append((name, ours.seconds / theirs.seconds, 0.5))
    else:
        print("All users' lists are not compared with `implicit`: run `make peers`.\n")
    print_table(["Measure", "Ratio", "Target, at most"], *(format_ratio(*row) for row in ratios))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="default: sr-bs-plus on Epinions")
    logging.getLogger("socialrec").setLevel(logging.ERROR)
    report_serving(parser.parse_args().model or run_pipeline("epinions", "sr-bs-plus") / "train")
