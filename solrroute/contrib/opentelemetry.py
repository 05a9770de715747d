"""OpenTelemetry spans and metrics, named after its conventions for database clients."""

import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from solrroute import AttemptRecord, CallObserver, ClosedError, Solr, Stats
from solrroute._extras import needs_extra

if TYPE_CHECKING:
    from solrroute.aio import AsyncSolr

    _Client = Solr[Any] | AsyncSolr[Any]

with needs_extra("otel"):
    from opentelemetry import metrics, propagate, trace

__all__ = ["instrument"]

_DURATION_BUCKETS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10)


def instrument(
    solr: "_Client",
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
    capture_query: bool = False,
) -> None:
    """Trace and measure a client, blocking or async, and its views.

    No document is ever recorded, and a search's `q` only with `capture_query`.
    """
    instruments = _instruments(meter_provider or metrics.get_meter_provider())
    instruments.clients.add(solr)
    tracer = trace.get_tracer("solrroute", tracer_provider=tracer_provider)
    solr.set_observer(functools.partial(_TracedCall, tracer, instruments, solr, capture_query))


def _attributes(solr: "_Client") -> dict[str, Any]:
    return {"db.system.name": "solr", "db.collection.name": solr.collection_name}


def _server(url: str) -> dict[str, Any]:
    node = urlsplit(url)
    return {"server.address": node.hostname, "server.port": node.port or 0}


class _Instruments:
    """A provider takes each instrument once, so its clients share them."""

    def __init__(self, provider: metrics.MeterProvider) -> None:
        meter = provider.get_meter("solrroute")
        self.clients: weakref.WeakSet[_Client] = weakref.WeakSet()
        self.duration = meter.create_histogram(
            "db.client.operation.duration",
            "s",
            explicit_bucket_boundaries_advisory=_DURATION_BUCKETS,
        )
        self.retries = meter.create_counter("solrroute.retries", "{attempt}")
        self.hedges = meter.create_counter("solrroute.hedges", "{attempt}")
        meter.create_observable_gauge("solrroute.node.avoided", [self._observe_nodes], "{node}")
        benched = functools.partial(self._observe, lambda stats: len(stats.benched))
        meter.create_observable_gauge("solrroute.nodes.benched", [benched], "{node}")
        ages = functools.partial(self._observe, lambda stats: stats.state_age)
        meter.create_observable_gauge("solrroute.state.age", [ages], "s")

    def _observe(self, read: Callable[[Stats], float], _: object) -> Iterator[metrics.Observation]:
        return (metrics.Observation(read(stats), labels) for stats, labels in self._stats())

    def _observe_nodes(self, _: object) -> Iterator[metrics.Observation]:
        for stats, labels in self._stats():
            for url, reason in stats.benched.items():
                yield metrics.Observation(1, {**labels, **_server(url), "solrroute.reason": reason})

    def _stats(self) -> Iterator[tuple[Stats, dict[str, Any]]]:
        for solr in list(self.clients):
            with contextlib.suppress(ClosedError):
                yield solr.stats(), _attributes(solr)


_instruments = functools.cache(_Instruments)


class _TracedCall(CallObserver):
    """Errors are recorded by type alone, since Solr's messages quote queries and documents."""

    def __init__(
        self,
        tracer: trace.Tracer,
        instruments: _Instruments,
        solr: "_Client",
        capture_query: bool,
        method: str,
    ) -> None:
        self._tracer, self._instruments, self._capture_query = tracer, instruments, capture_query
        self._labels = {**_attributes(solr), "db.operation.name": method}
        self._attempt_spans: dict[int, trace.Span] = {}
        self._started, name = time.monotonic(), f"{method} {solr.collection_name}"
        self._span = tracer.start_span(name, kind=trace.SpanKind.CLIENT, attributes=self._labels)

    def finished(self, error: BaseException | None) -> None:
        if error is not None:
            self._labels["error.type"] = type(error).__name__
            if status := getattr(error, "status", None):
                self._labels["db.response.status_code"] = str(status)
            self._span.set_attributes(self._labels)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()
        self._instruments.duration.record(time.monotonic() - self._started, self._labels)

    def sending(self, attempt: AttemptRecord, params: Mapping[str, list[str]]) -> Mapping[str, str]:
        server, path = _server(attempt.node), urlsplit(attempt.node).path + attempt.path
        request = {"http.request.method": attempt.method, "url.path": path}
        attributes = server | request | ({"solr.shard": attempt.shard} if attempt.shard else {})
        if attempt.is_hedge:
            self._instruments.hedges.add(1, {**self._labels, **server})
        elif attempt.is_retry:
            self._instruments.retries.add(1, {**self._labels, **server})
        if self._capture_query and "q" in params:
            self._span.set_attribute("db.query.text", params["q"][0])
        parent = trace.set_span_in_context(self._span)
        span = self._tracer.start_span(attempt.method, parent, trace.SpanKind.CLIENT, attributes)
        self._attempt_spans[attempt.number] = span
        headers: dict[str, str] = {}
        propagate.inject(headers, trace.set_span_in_context(span))
        return headers

    def answered(self, attempt: AttemptRecord) -> None:
        span = self._attempt_spans.pop(attempt.number)
        if attempt.status:
            span.set_attribute("http.response.status_code", attempt.status)
        if not 0 < attempt.status < 300:
            problem = attempt.status or ("no_reply" if attempt.was_sent else "not_sent")
            span.set_attribute("error.type", str(problem))
            span.set_status(trace.StatusCode.ERROR)
        span.end()
