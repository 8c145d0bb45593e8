"""`socialrec serve` as a real process on loopback."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

import socialrec
from socialrec import SocialrecError
from socialrec.serving.config import TOKEN_VARIABLE, ServerConfig, read_token
from socialrec.serving.schemas import MAX_BODY_BYTES
from tests.processes import PACKAGE, wait_until
from tests.site_data import fit_site_model

TOKEN = "correct-token"
JSON_HEADERS = {"Content-Type": "application/json"}


class Server:
    def __init__(self, process, directory, port, token):
        self.process, self.directory, self.port = process, directory, port
        self.url = f"http://127.0.0.1:{port}"
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def send_request(self, path, body=None, headers=None, **options):
        """Use a new connection, so that any worker may answer."""
        method = "GET" if body is None and not options else "POST"
        with requests.Session() as session:
            session.trust_env = False
            headers = self.headers | (headers or {})
            return session.request(
                method, self.url + path, json=body, headers=headers, timeout=120, **options
            )

    def get_answer(self, path, body=None):
        response = self.send_request(path, body)
        assert response.status_code == 200, response.text
        return response.json()

    @contextmanager
    def expect_loads(self, result):
        """After the block, wait until both workers have tried to load the changed model."""
        read_count = partial(self.read_metric, "socialrec_model_loads_total", result=result)
        expected = read_count() + 2
        yield
        wait_until(lambda: read_count() >= expected)

    def read_metric(self, name, **labels):
        families = text_string_to_metric_families(self.send_request("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_server(parent, *options, token=""):
    directory, log_path = parent / "model", parent / "server.log"
    fit_site_model("item-knn").save(directory)
    (parent / "tmp").mkdir()
    variables = {
        "PYTHONPATH": str(PACKAGE.parent),
        "TMPDIR": str(parent / "tmp"),
        TOKEN_VARIABLE: token,
    }
    command = [sys.executable, "-m", "socialrec", "serve", directory, "--port", "0", *options]
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, env=os.environ | variables, stderr=log) as process,
    ):
        try:
            wait_until(
                lambda: "listening" in log_path.read_text() or process.poll() is not None, 300
            )
            match = re.search(r"listening on http://127\.0\.0\.1:(\d+)", log_path.read_text())
            assert match, log_path.read_text()
            yield Server(process, directory, int(match[1]), token)
        finally:
            process.terminate()
    assert "Traceback" not in log_path.read_text()
    assert (process.returncode, list((parent / "tmp").iterdir())) == (0, [])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One worker without a token. No test changes its model."""
    with start_server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers with a token."""
    with start_server(tmp_path_factory.mktemp("cluster"), "--workers", "2", token=TOKEN) as server:
        yield server


@pytest.mark.parametrize(
    "options",
    [
        {"user": "u1", "n": 5},
        {"user": "nobody"},
        {
            "user": "u1",
            "where": {"genre": ["drama", "western"], "year": 1950},
            "exclude": ["western1"],
        },
        {"user": "u1", "candidates": ["horror1", "horror2"], "exhaustive": True},
        {"history": ["horror1", {"item": "drama2", "rating": 1}], "trust": ["u2"], "explain": True},
        {"user": 7, "history": {"horror1": 5}, "timestamp": "2024-03-01"},
    ],
)
def test_a_list_equals_that_of_the_python_call(server, options):
    arguments = {"users" if name == "user" else name: value for name, value in options.items()}
    lists = fit_site_model("item-knn").recommend(**arguments)
    assert server.get_answer("/recommend", options) == {
        "user": lists["user"][0],
        "items": lists.drop("user", "rank", "trending", strict=False).to_dicts(),
        "trending": "trending" in lists.columns,
    }


def test_a_request_without_a_user_gets_one_trending_list(server):
    assert server.get_answer("/recommend", {}) == server.get_answer("/recommend", {"user": "?"}) | {
        "user": None
    }


def test_a_batch_equals_its_single_requests(server):
    users, history = ["u9", "zoe", "nobody"], {"zoe": ["horror1"]}
    for path, name in (("/recommend", "items"), ("/recommend-followees", "followees")):
        expected = [server.get_answer(path, {"user": u, "history": history.get(u)}) for u in users]
        for row in (row for answer in expected for row in answer[name]):
            row["score"] = pytest.approx(row["score"], abs=1e-5)
        actual = server.get_answer(f"{path}/batch", {"users": users, "history": history})
        assert actual == {"results": expected}
    assert [answer["most_followed"] for answer in expected] == [False, False, True]
    known, unseen = server.get_answer("/find-similar-items/batch", {"items": ["drama1", "?"]})[
        "results"
    ]
    assert known == server.get_answer("/find-similar-items", {"item": "drama1"})
    lists = fit_site_model("item-knn").find_similar_items("drama1")
    assert [row["item"] for row in known["items"]] == lists["similar_item"].to_list()
    assert unseen == {"item": "?", "items": [], "unseen_item": True}


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/recommend", {"n": 1001}, "'n'"),
        ("/recommend", {"n": "5"}, "'n'"),
        ("/recommend", {"usr": "u1"}, "'usr'"),
        ("/recommend", {"\ud800": 1}, "'body'"),
        ("/recommend", {"user": "\ud800"}, "'user'"),
        ("/recommend", {"where": {"gnre": "drama"}}, "'where'"),
        ("/recommend", {"where": {"year": "late"}}, "'where'"),
        ("/recommend", {"history": {"drama1": 9}}, "'history'"),
        ("/recommend", {"history": {"drama1": float("nan")}}, "'history'"),
        ("/recommend", {"history": "ratings.csv"}, "'history'"),
        ("/recommend", {"history": [{"item": "a", "stars": 1}]}, "['body', 'history', 0, 'stars']"),
        ("/recommend", {"history": ["a", {"rating": 1}]}, "['body', 'history', 1, 'item']"),
        ("/recommend", {"timestamp": "tomorrow"}, "'timestamp'"),
        ("/recommend", {"candidates": ["unseen"]}, "'candidates'"),
        ("/recommend/batch", {"users": list(range(1001))}, "'users'"),
        ("/recommend/batch", {"users": list(range(101)), "n": 1000}, "n times"),
        ("/recommend/batch", {"users": list(range(101)), "explain": True}, "with explain"),
        ("/update", {"items": [{"genre": "drama"}]}, "'item'"),
        ("/update", {"items": [{"item": "new", "genre": {}}]}, "'genre'"),
        ("/predict", {"user": "u1"}, "'item'"),
        ("/predict", {"user": "u1", "item": "drama1"}, "rating"),
    ],
)
def test_a_bad_request_names_the_field(server, path, body, field):
    response = server.send_request(path, headers=JSON_HEADERS, data=json.dumps(body))
    assert response.status_code == 422
    assert field in str(response.json()["detail"][0])


def test_a_large_body_is_refused(server):
    for headers, body in [
        ({"Content-Length": str(MAX_BODY_BYTES + 1)}, None),
        ({}, iter([b" " * (MAX_BODY_BYTES + 1)])),
    ]:
        with closing(
            http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        ) as connection:
            connection.request("POST", "/recommend", body, JSON_HEADERS | headers)
            assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_a_web_page_cannot_use_a_server_without_a_token(server, headers, expected):
    assert server.send_request("/recommend", {"user": "u1"}, headers).status_code == expected


def test_updates_need_a_token_or_the_flag(server):
    assert server.send_request("/update", {"delete_users": ["u1"]}).status_code == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "site.example"])
def test_another_address_needs_a_token(host, tmp_path):
    with pytest.raises(SocialrecError, match="needs a token"):
        ServerConfig(tmp_path, host=host)
    assert TOKEN not in repr(ServerConfig(tmp_path, host=host, token=TOKEN.encode()))


def test_a_token_file_takes_precedence_and_must_not_be_blank(tmp_path, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "variable")
    (path := tmp_path / "token").write_text("file\n")
    assert (read_token(None), read_token(path)) == (b"variable", b"file")
    path.write_text("\n")
    with pytest.raises(SocialrecError, match="printable"):
        read_token(path)


def test_every_route_but_health_needs_the_token(cluster):
    for path in [*cluster.get_answer("/openapi.json")["paths"], "/openapi.json"]:
        for authorization in (None, "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}é"):
            response = cluster.send_request(path, headers={"Authorization": authorization})
            assert response.status_code == (200 if path == "/health" else 401)


def test_the_server_conforms_to_its_openapi_schema(server, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--phases=fuzzing", "--max-examples=15", "--seed=0", "--no-shrink"]
    # A well-formed request can still name an attribute or a candidate that the model lacks.
    command += ["--checks=all", "--exclude-checks=positive_data_acceptance"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_health_answers_during_a_slow_request(server):
    body = {"users": list(range(1000)), "n": 1, "explain": True}
    body["history"] = {str(user): [f"drama{user % 40}"] for user in body["users"]}
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        initial_count = server.read_metric("socialrec_requests_total", route="/recommend/batch")
        connection.request("POST", "/recommend/batch", json.dumps(body), JSON_HEADERS)
        assert server.get_answer("/health")["status"] == "ok"
        assert (
            server.read_metric("socialrec_requests_total", route="/recommend/batch")
            == initial_count
        )
        assert connection.getresponse().status == 200


def test_metrics_sum_over_workers_with_bounded_labels(cluster):
    names = "socialrec_requests_total", "socialrec_request_duration_seconds_count"
    before = [cluster.read_metric(name, route="other") for name in names]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cluster.send_request, [f"/missing-{index}" for index in range(40)]))
    assert [cluster.read_metric(name, route="other") - 40 for name in names] == before
    assert "missing" not in cluster.send_request("/metrics").text


def test_a_new_model_is_taken_up_without_dropping_a_request(cluster):
    is_done = threading.Event()

    def collect_scores():
        scores = set()
        while not is_done.wait(0.01):
            scores.add(
                cluster.get_answer("/recommend", {"user": "u2", "n": 1})["items"][0]["score"]
            )
        return scores

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(collect_scores) for _ in range(3)]
        try:
            with cluster.expect_loads("success"):
                fit_site_model("bias").save(cluster.directory)
        finally:
            is_done.set()
    expected = {
        fit_site_model(name).recommend("u2", 1)["score"][0] for name in ("item-knn", "bias")
    }
    assert set().union(*(future.result() for future in futures)) <= expected
    pair = {"user": "u2", "item": "drama1"}
    answer = cluster.get_answer("/predict", pair)
    assert answer["prediction"] == fit_site_model("bias").predict(*pair.values())
    assert cluster.get_answer("/predict/batch", {"pairs": [pair]}) == {"results": [answer]}


def test_a_model_that_is_damaged_in_place_is_not_taken_up(cluster):
    expected = cluster.get_answer("/recommend", {"user": "u2"})
    path = cluster.directory / "arrays.safetensors"
    content = path.read_bytes()
    with cluster.expect_loads("failure"):
        os.truncate(path, 100)
    health = cluster.get_answer("/health")
    assert health["status"] == "degraded"
    assert health["error"] == "the model in MODEL is damaged: arrays.safetensors fails its checksum"
    assert cluster.read_metric("socialrec_degraded") == 1
    assert cluster.get_answer("/recommend", {"user": "u2"}) == expected
    (repaired := path.with_suffix(".repaired")).write_bytes(content)
    with cluster.expect_loads("success"):
        repaired.replace(path)
    assert cluster.get_answer("/health")["status"] == "ok"


def test_concurrent_updates_are_all_saved(cluster):
    row = {"user": "zoe", "item": "new", "rating": 5, "time": "2024-03-01"}
    bodies = [
        {
            "interactions": [row, {"user": 7, "item": "drama1", "time": 1709251200}],
            "items": [{"item": "new", "genre": "opera", "year": 2024}],
        },
        {"trust": [{"truster": "yan", "trustee": "u3"}], "delete_users": ["u1"]},
    ]
    with ThreadPoolExecutor(2) as pool:
        versions = {
            health["version"] for health in pool.map(cluster.get_answer, ["/update"] * 2, bodies)
        }
    model = socialrec.load(cluster.directory)
    assert model.recommend([7, "yan", "u1"], 1)["trending"].to_list() == [False, False, True]
    assert model.recommend(7, where={"genre": "opera", "year": 2024})["item"].to_list() == ["new"]
    wait_until(lambda: cluster.get_answer("/health")["version"] in versions)
    response = cluster.send_request("/update", {"interactions": [row | {"rating": 9}]})
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"] == ["body", "interactions"]


def test_a_killed_worker_is_replaced(cluster):
    supervisor = psutil.Process(cluster.process.pid)
    wait_until(lambda: len(supervisor.children()) == 2)
    worker = supervisor.children()[0]
    worker.kill()
    wait_until(lambda: not worker.is_running() and len(supervisor.children()) == 2)
    assert cluster.get_answer("/health")["status"] == "ok"


@pytest.mark.parametrize("fixture_name", ["server", "cluster"])
def test_sigterm_lets_a_request_finish(fixture_name, request):
    """It stops the shared servers, so it must be the last test."""
    server, body = request.getfixturevalue(fixture_name), b'{"user": "u2"}'
    headers = JSON_HEADERS | {"Content-Length": str(len(body)), "Expect": "100-continue"}
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.request("POST", "/recommend", headers=headers | server.headers)
        assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(server.port))
        connection.send(body)
        assert len(json.load(connection.getresponse())["items"]) == 10
    assert server.process.wait(60) == 0
