"""Keeps a call's failed attempts, so that its error can tell what was tried."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from solrroute._engine.task import Attempt
from solrroute._engine.verdicts import Verdict
from solrroute._net.http.messages import AttemptResult, Failure
from solrroute.errors import AttemptRecord, E, SolrRouteError, reworded

_ATTEMPTS_KEPT, _ATTEMPTS_SHOWN = 100, 6

_log = logging.getLogger("solrroute")


class FailureLog:
    attempts: Sequence[AttemptRecord] = ()
    _body: dict[str, Any] | None = None
    _cause: BaseException | None = None

    def add(self, attempt: Attempt, result: AttemptResult, verdict: Verdict) -> None:
        record = attempt.record(result, verdict.message)
        self.attempts = (*self.attempts, record)[-_ATTEMPTS_KEPT:]
        self._body = attempt.response or self._body
        self._cause = (result.cause if isinstance(result, Failure) else None) or self._cause
        # Solr's message can quote a query or a document, so the log gets only the status.
        _log.debug("%s failed: %s", describe(record), verdict.status or verdict.message)

    def explain(self, error: E, trouble: SolrRouteError | None) -> E:
        """A copy of the error with the attempts. Without any, the state's `trouble` is to blame."""
        newest = Counter(f"{describe(a)}: {a.problem}" for a in reversed(self.attempts))
        tried = "".join(
            f"\n  {entry}{(f' ({times} times)' if times > 1 else '')}"
            for entry, times in reversed(list(newest.items())[:_ATTEMPTS_SHOWN])
        )
        error = reworded(error, f"{error}\nTried:{tried}" if tried else str(error))
        source = error if self.attempts else trouble or error
        error.attempts = tuple(self.attempts) or source.attempts
        error.body, error.__cause__ = self._body or source.body, self._cause or source.__cause__
        return error


def describe(record: AttemptRecord) -> str:
    return f"{record.method} {record.node}{record.path}"
