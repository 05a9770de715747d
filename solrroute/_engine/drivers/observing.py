"""Counts what a client's calls do, and tells the user's observer."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Self
from urllib.parse import parse_qs

from solrroute._engine.task import Attempt
from solrroute._net.http.messages import AttemptResult
from solrroute.errors import AttemptRecord


class CallObserver:
    """Hears of one call of a client's method. Subclass it, and see `Solr.set_observer`.

    Its methods run on the caller's thread or event loop, and what they raise ends the call.
    """

    def sending(self, attempt: AttemptRecord, params: Mapping[str, list[str]]) -> Mapping[str, str]:
        """A request with these parameters is about to leave. Return any headers to add to it."""
        return {}

    def answered(self, attempt: AttemptRecord) -> None:
        """The request of the same `number` has its `status`, or will get no reply."""

    def finished(self, error: BaseException | None) -> None:
        """The call has returned, or is about to raise this."""


class Meter:
    """One client's totals in one process."""

    def __init__(self) -> None:
        self.totals: defaultdict[str, int] = defaultdict(int)
        self.lock = threading.Lock()


class CallRecorder:
    def __init__(self, meter: Meter, observer: CallObserver | None) -> None:
        self._meter, self._observer = meter, observer
        self._attempts = self._retries = self._hedges = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        totals = self._meter.totals
        if isinstance(error, GeneratorExit):  # the caller has read enough
            error = None
        with self._meter.lock:
            totals["calls"] += 1
            totals["attempts"] += self._attempts
            if error or self._attempts > 1:
                totals["failed_calls"] += isinstance(error, Exception)
                totals["retries"] += self._retries
                totals["hedges"] += self._hedges
        if self._observer:
            self._observer.finished(error)

    def sending(self, attempt: Attempt) -> None:
        if attempt.request.rest:  # a further part of a reply is no request
            return
        self._attempts += 1
        self._retries += attempt.is_retry
        self._hedges += attempt.is_hedge
        if self._observer:
            request = attempt.request
            is_form = "urlencoded" in request.headers.get("Content-Type", "")
            form = request.body.decode(errors="replace") if is_form and request.body else ""
            params = parse_qs(f"{request.path.partition('?')[2]}&{form}")
            headers = self._observer.sending(attempt.record(), params)
            attempt.request = replace(request, headers={**headers, **request.headers})

    def answered(self, attempt: Attempt, result: AttemptResult) -> None:
        if self._observer and not attempt.request.rest:
            self._observer.answered(attempt.record(result))
