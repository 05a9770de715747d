"""Streaming expressions and SQL, whose rows are handed over as they arrive."""

from collections import deque
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

from solrroute._engine.machine import Call
from solrroute._engine.operation import Context, EmitDuring, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._engine.task import Attempt, Plan, PlanInput
from solrroute._engine.tasks.reads import Read
from solrroute._engine.verdicts import Kind, Verdict
from solrroute._features.scanning.rows import RowReader
from solrroute._features.searching.parameters import as_parameters
from solrroute._features.writing.raw import has_effects
from solrroute.errors import ServerError, SolrRouteError, UnavailableError


def stream(context: Context, /, expression: str, **params: Any) -> Operation[None]:
    """The rows of a streaming expression as they arrive. It raises unless all of them do."""
    return _rows(context, "stream", {**params, "expr": expression})


def sql(context: Context, /, statement: str, **params: Any) -> Operation[None]:
    """The rows of an SQL statement as they arrive. It raises unless all of them do."""
    # A statement's `${...}` can only be within a value.
    return _rows(context, "sql", {"expandMacros": "false", **params, "stmt": statement})


def _rows(context: Context, handler: str, params: Mapping[str, Any]) -> Operation[None]:
    """Emits lists of rows."""
    query = HandlerRequest(
        "POST", handler, {**as_parameters(params), "wt": "json", "json.wrf": ()}, in_parts=True
    )
    with closing(_Rows(context, query)) as task:
        call = Call([task], context.with_new_deadline().deadline)
        yield EmitDuring(call, task.batches, context.options.seconds)
    if task.error:
        raise call.explained(task.error)


class _Rows(Read):
    """Fails over only until the first row, since Solr cannot resume a stream."""

    is_preliminary = True
    error: SolrRouteError | None = None

    def __init__(self, context: Context, query: HandlerRequest) -> None:
        super().__init__(context.name, query, sticky=context.options.sticky)
        self.repeatable = not has_effects(query)
        self.batches: deque[list[Any]] = deque()
        options = context.options
        self._new_reader = partial(RowReader, options.custom_decoder, options.max_reply_bytes)
        self._reader, self._count, self._is_whole = self._new_reader(), 0, False

    def close(self) -> None:
        self._reader.close()

    def plan(self, inputs: PlanInput) -> Plan:
        return () if self.error else self._reader.next_part() or super().plan(inputs)

    def can_do_without(self, nodes: Any, inputs: PlanInput) -> bool:
        anew = Read(self.name, self.query)
        return not self._count and anew.can_do_without(nodes, inputs)

    def reason_to_distrust(self, attempt: Attempt, inputs: PlanInput) -> Verdict | None:
        verdict, rows = self._reader.take(attempt), self._reader.rows
        last = rows.pop() if rows and (rows[-1].get("EOF") or "EXCEPTION" in rows[-1]) else {}
        if rows:
            self._count += len(rows)
            self.batches.append(rows)
        if "EXCEPTION" in last:
            return Verdict(Kind.FAILED, status=200, message=f"Solr says: {last['EXCEPTION']}")
        self._is_whole = bool(last)
        if self._reader.has_ended and not last:
            return Verdict(Kind.FAILED, status=200, message="a 200 without Solr's end marker")
        return None if last else verdict

    def accept(self, attempt: Attempt) -> bool:
        return not self._is_whole

    def take_failure(self, attempt: Attempt, verdict: Verdict) -> bool:
        self.close()
        self._reader = self._new_reader()
        if not self._count:
            return super().take_failure(attempt, verdict)
        message = f"The stream broke off after {self._count:,} rows: {verdict.message}"
        self.error = ServerError(message, 200) if verdict.status else UnavailableError(message)
        return not self.repeatable
