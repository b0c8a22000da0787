"""Prometheus metrics, aggregated over the worker processes."""

import os
import time
from collections.abc import Collection, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kinvec.server.model_reloader import ModelReloader

_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class ServerMetrics:
    """A request latency histogram, and gauges for the model of `reloader`."""

    def __init__(self, reloader: ModelReloader) -> None:
        self._reloader, self._registry = reloader, CollectorRegistry()
        is_multiprocess = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        latency_histogram = Histogram(
            "kinvec_request_seconds",
            "Request latency in seconds.",
            ["path", "status"],
            buckets=_LATENCY_BUCKETS,
            registry=None if is_multiprocess else self._registry,
        )
        self._get_latency_series = cache(latency_histogram.labels)
        self._registry.register(self)
        if is_multiprocess:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the model gauges. The registry calls this on each scrape."""
        health = self._reloader.get_health()
        yield GaugeMetricFamily("kinvec_model_keys", "Number of keys in the model.", health["keys"])
        yield GaugeMetricFamily(
            "kinvec_model_loaded_timestamp_seconds",
            "Unix time at which the model was loaded.",
            health["loaded"],
        )
        yield GaugeMetricFamily(
            "kinvec_model_refused",
            "1 if the current file was rejected and the previous model is served, otherwise 0.",
            float(health["refused"]),
        )

    def record_latency(self, path: str, status_code: int, seconds: float) -> None:
        """Add `seconds` to the histogram series of `path` and `status_code`."""
        self._get_latency_series(path, status_code).observe(seconds)

    def render_metrics(self) -> bytes:
        """Return all metrics in the Prometheus text format."""
        return generate_latest(self._registry)


class LatencyMiddleware:
    """ASGI middleware that records the latency of each request in `metrics`.

    Paths outside `route_paths` share one label, so that clients cannot increase the cardinality.
    """

    def __init__(self, app: ASGIApp, metrics: ServerMetrics, route_paths: Collection[str]) -> None:
        self._app, self._metrics, self._route_paths = app, metrics, route_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, status_code = time.perf_counter(), 500

        async def record_status_and_send(message: Message) -> None:
            nonlocal status_code
            status_code = message.get("status", status_code)
            await send(message)

        try:
            return await self._app(scope, receive, record_status_and_send)
        finally:
            path = scope["path"] if scope["path"] in self._route_paths else "other"
            self._metrics.record_latency(path, status_code, time.perf_counter() - start_time)
