"""Downloads, against a loopback server whose response depends on the URL's path."""

import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import polars as pl
import pytest
import urllib3
import yaml

from socialrec.core.errors import SocialrecError
from socialrec.core.files import read_json
from socialrec.data import fetching
from socialrec.data.config import DataConfig, DemoConfig
from socialrec.data.download import load_tables

BODY = b"1 2 9 4\n2 1 9 0\n2 3 9 5\n3 3 9 1\n"


REDIRECTS = {
    "moved": "/valid",
    "loop": "/loop",
    "ftp": "ftp://127.0.0.1/a",
    "malformed": "http://[",
}
RETRY_AFTER = {"limited": "7", "overloaded": "86400"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(route := self.path[1:])
        if route == "disconnected":
            return
        status = {"not-found": 404, "server-error": 500}.get(
            route, 302 if route in REDIRECTS else 200
        )
        if len(self.server.requests) < 3:
            status = {"busy": 502, "limited": 429, "overloaded": 503}.get(route, status)
        body = {"corrupt": BODY[::-1], "gzipped": gzip.compress(BODY)}.get(route, BODY)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        for header, values in {"Location": REDIRECTS, "Retry-After": RETRY_AFTER}.items():
            if route in values:
                self.send_header(header, values[route])
        self.end_headers()
        self.wfile.write(body[:5] if route in ("truncated", "stalled") else body)
        if route == "stalled":
            self.server.finished.wait(5)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.finished = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def delays(monkeypatch):
    """The seconds for which urllib3 would have slept before each retry."""
    delays = []
    monkeypatch.setattr(urllib3.util.retry, "time", SimpleNamespace(sleep=delays.append))
    return delays


@pytest.fixture
def download_dataset(server, delays, tmp_path, monkeypatch):
    monkeypatch.delenv("SOCIALREC_MIRROR", raising=False)
    monkeypatch.setenv("SOCIALREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def download_dataset(*routes, scheme="http"):
        urls = [f"{scheme}://127.0.0.1:{server.server_port}/{route}" for route in routes]
        spec = {
            "ratings": {"file": "toy/data.txt", "columns": {"user": 1, "item": 2, "rating": 4}},
            "links": {"file": "toy/data.txt", "columns": {"weight": 3}},
            "unrated": 0,
            "rows": 3,
        }
        files = {"toy/data.txt": {"sha256": hashlib.sha256(BODY).hexdigest(), "urls": urls}}
        catalog_path = tmp_path / "catalog.yaml"
        catalog_path.write_text(yaml.safe_dump({"files": files, "sets": {"toy": spec}}))
        load_tables(DataConfig(name="toy", source=str(catalog_path)), DemoConfig()).write(
            tmp_path / "out"
        )
        ratings = pl.read_parquet(tmp_path / "out/ratings.parquet")
        assert ratings.rows() == [("1", "2", 4), ("2", "3", 5)]

    return download_dataset


def test_a_download_is_cached_and_the_cache_is_checked(download_dataset, server, tmp_path):
    download_dataset("valid")
    download_dataset("valid")
    assert server.requests == ["valid"]
    summary = read_json(tmp_path / "out/summary.json")
    assert (summary["read"], summary["dropped"]) == ({"ratings": 3, "links": 4}, {"unrated": 1})
    (tmp_path / "cache/toy/data.txt").write_bytes(BODY[:8])
    download_dataset("valid")
    assert server.requests == ["valid", "valid"]


@pytest.mark.parametrize(
    "expected",
    [
        ["busy"] * 3,
        ["not-found", "valid"],
        ["corrupt", "valid"],
        ["truncated", "gzipped"],
        ["moved", "valid"],
    ],
)
def test_transient_errors_are_retried_and_other_urls_are_tried(download_dataset, server, expected):
    download_dataset(*dict.fromkeys(expected))
    assert server.requests == expected


@pytest.mark.parametrize(("route", "expected"), [("limited", [7, 7]), ("overloaded", [60, 60])])
def test_retry_after_is_honored_up_to_a_minute(download_dataset, delays, route, expected):
    download_dataset(route)
    assert delays == expected


def test_a_tls_error_is_named_and_not_retried(download_dataset, delays):
    with pytest.raises(SocialrecError, match=r"/valid \(SSL\w*Error: "):
        download_dataset("valid", scheme="https")
    assert not delays


@pytest.mark.parametrize(
    ("route", "cause", "attempt_count"),
    [
        ("truncated", "IncompleteRead", 1),
        ("corrupt", "wrong checksum", 1),
        ("stalled", "timed out", 1),
        ("not-found", "HTTP 404 Not Found", 1),
        ("server-error", "HTTP 500", 3),
        ("disconnected", "closed connection without response", 3),
        ("loop", "Exceeded 30 redirects", 31),
        ("ftp", "InvalidSchema: .*ftp://", 1),
        ("malformed", "Invalid IPv6 URL", 1),
    ],
)
def test_a_failed_download_leaves_no_file(
    download_dataset, server, tmp_path, monkeypatch, route, cause, attempt_count
):
    if route == "stalled":
        monkeypatch.setattr(fetching, "TIMEOUT_SECONDS", 0.2)
    with pytest.raises(SocialrecError, match=cause):
        download_dataset(route)
    assert len(server.requests) == attempt_count
    assert not list((tmp_path / "cache/toy").iterdir())
    assert not (tmp_path / "out").exists()


def test_a_connection_error_names_the_url_and_the_cache_path(download_dataset, server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(SocialrecError, match=r"/valid \(ConnectionRefusedError") as error_info:
        download_dataset("valid")
    cache_path = tmp_path / "cache/toy/data.txt"
    assert str(cache_path) in str(error_info.value)
    cache_path.write_bytes(BODY)
    download_dataset("valid")


def test_a_mirror_replaces_the_network(download_dataset, server, tmp_path, monkeypatch):
    monkeypatch.setenv("SOCIALREC_MIRROR", str(tmp_path))
    with pytest.raises(SocialrecError, match="does not exist"):
        download_dataset("valid")
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/data.txt").write_bytes(BODY[:8])
    with pytest.raises(SocialrecError, match="wrong checksum"):
        download_dataset("valid")
    (tmp_path / "toy/data.txt").write_bytes(BODY)
    download_dataset("valid")
    assert not server.requests
