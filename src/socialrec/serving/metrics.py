"""Prometheus metrics. `PROMETHEUS_MULTIPROC_DIR` must be set before this module is imported."""

import functools
import time
from collections.abc import Container

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

DURATION_BUCKETS = 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30
OTHER_ROUTE = "other"

REQUESTS = Counter("socialrec_requests", "Requests that were answered", ["route", "status"])
DURATIONS = Histogram(
    "socialrec_request_duration_seconds", "Time to a response", ["route"], buckets=DURATION_BUCKETS
)
MODEL_LOADS = Counter("socialrec_model_loads", "Attempts to load a changed model", ["result"])
DEGRADED = Gauge(
    "socialrec_degraded",
    "1 if the saved model cannot be loaded, so that an earlier one is served",
    multiprocess_mode="mostrecent",
)


class MetricsMiddleware:
    """Counts and times requests. A path outside `routes` gets one label, which bounds the set."""

    def __init__(self, app: ASGIApp, routes: Container[str]) -> None:
        self._app, self._routes = app, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start = time.perf_counter()
        route = scope["path"] if scope["path"] in self._routes else OTHER_ROUTE

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                counter, histogram = _get_series(route, message["status"])
                counter.inc()
                histogram.observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, record_and_send)


def render_metrics() -> bytes:
    """Return the sums over all workers, in the text format."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return generate_latest(registry)


@functools.cache
def _get_series(route: str, status: int) -> tuple[Counter, Histogram]:
    return REQUESTS.labels(route, status), DURATIONS.labels(route)
