"""What the blocking and the asyncio indexer share. They differ only in how they wait."""

import contextlib
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, TypeVar

from solrroute._engine.caller import Caller
from solrroute._engine.operation import Operation, just
from solrroute._extras import needs_extra
from solrroute._features.indexing.followed_schema import FollowedSchema
from solrroute._features.indexing.frames import Destination
from solrroute._features.indexing.pipeline import Pipeline, Sending
from solrroute._features.indexing.report import IndexKeywords, IndexOptions, Report
from solrroute._features.writing.commits import commit_written
from solrroute._features.writing.confining import confine
from solrroute._features.writing.encoding import Encoder
from solrroute._features.writing.operations import UpdateRequests, encoder_for
from solrroute._features.writing.plain_documents import DOCUMENTS_BEFORE_A_LAYOUT
from solrroute._model.state import Snapshot
from solrroute._net.clock import Alarm, AsyncAlarm
from solrroute._net.streams import Signal
from solrroute.errors import ClosedError, SolrRouteError

A = TypeVar("A", Alarm, AsyncAlarm)

Run = Callable[[str, Operation[Any]], Any]  # a client's way to carry out an operation
WhenDone = Callable[[BaseException | None], None]  # gets what the work raised, or None

_LONGEST_WAIT = 3600.0
_RUN_LENGTH = 1000

_log = logging.getLogger("solrroute")

# Set for a coordinator, with its thread. The tasks that its callbacks start inherit it.
_coordinating: "ContextVar[tuple[Bulk, int] | None]" = ContextVar("coordinating", default=None)


def is_at_hand(documents: object) -> bool:
    """Whether they can be taken a run at a time, which costs half as much.

    An iterator's cannot: it may reuse a dictionary, or keep the rest of a run waiting.
    """
    return type(documents) in (list, tuple)


def runs_of(documents: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The first is short, as the encoder takes no run before it has met some documents."""
    at = 0
    while run := documents[at : at + (_RUN_LENGTH if at else DOCUMENTS_BEFORE_A_LAYOUT)]:
        yield run
        at += len(run)


class IndexerBase(Generic[A]):
    _alarm_type: type[A]

    def __init__(
        self,
        caller: Caller,
        options: IndexKeywords,
        *,
        checks_values: bool = True,
    ) -> None:
        alarm = self._alarm_type()
        self._caller, self._bulk = caller, Bulk(caller, options, alarm.ring, checks_values)
        self._start_coordinator(alarm)

    @property
    def report(self) -> Report:
        """The outcomes so far, without waiting for the documents that have none yet."""
        return self._bulk.pipeline.outcomes.tell()

    def _start_coordinator(self, alarm: A) -> None:
        """It must not refer to the indexer, so that one which is dropped can be closed."""
        raise NotImplementedError


class Bulk:
    """One run of an indexer, tied to a client.

    Its coordinator calls `start`, `step` until that gives None, `commit` and `finish`. Callers
    listen for its progress. Whatever takes a lock is left to it, out of reach of Ctrl-C.
    """

    def __init__(
        self,
        caller: Caller,
        keywords: IndexKeywords,
        wake_coordinator: Callable[[], None],
        checks_values: bool,
    ) -> None:
        settings = caller.settings()
        self._name, self._new_context = caller.name, caller.context
        self.target, self._is_closed = settings.target, settings.is_closed
        options, context = IndexOptions(**keywords), caller.context()
        self._is_scoped = caller.is_scoped
        within = None if options.commit_within is None else round(options.commit_within * 1000)
        self._requests = UpdateRequests.of(
            context, options.handler, options.params, options.commit, commitWithin=within
        )
        self.pipeline = Pipeline(
            self._name,
            self._requests.update,
            options,
            context.options.seconds,
            wake_coordinator,
            self.target.changed.fire,
            self.is_callback,
        )
        self._progressed = Signal()
        self.encoder: Encoder
        self._prepared_for: Snapshot | None = None
        self._schema = FollowedSchema(is_wanted=checks_values)
        self._wants_commit = self._is_reported = self._is_finished = self._has_ended = False
        self.was_interrupted = self._has_caller_at_end = self._ends_in_an_error = False
        self._display: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        self._shown = contextlib.ExitStack()
        if options.progress:
            with needs_extra("cli"):
                from solrroute._features.indexing.progress import progress_display
            self._display = progress_display(self.pipeline.outcomes, self.target.clock)

    # For callers.

    def must_prepare(self) -> bool:
        if self.target.state is not self._prepared_for or self._is_closed():
            return True
        return self._schema.is_due(self.target.clock.now()) and not self.is_callback()

    def must_flush_first(self) -> bool:
        """Whether Solr is about to guess a field, against which later values have to be held."""
        return self._schema.awaits_a_guess and not self.is_callback()

    @property
    def destination(self) -> Destination:
        key = self.encoder.unique_key if self._prepared_for else None
        return Destination(key, self._schema.checks.schema)

    @contextlib.contextmanager
    def preparation(self) -> Iterator[Operation[None]]:
        """Follows the name to its present collection, which an alias may have changed."""

        def prepare() -> Operation[None]:
            state = self.target.state
            checks = yield from self._schema.current(self._new_context(), self.is_callback())
            self.encoder = yield from encoder_for(self._new_context(), checks=checks)
            self._prepared_for = state

        try:
            yield prepare()
        except SolrRouteError as error:
            self.reporting(error)
            raise

    def offer_run(self, documents: Sequence[Any]) -> bool:
        """Takes all or none, and returns which. Preparing is left to adding them one by one."""
        if self.must_prepare():
            return False
        return self.pipeline.offer_run(self.encoder, documents, self.target.state)

    def is_callback(self) -> bool:
        return _coordinating.get() == (self, threading.get_ident())

    @contextlib.contextmanager
    def listening(self, wake: Callable[[], None]) -> Iterator[None]:
        self._progressed.listen(wake)
        try:
            yield
        finally:
            self._progressed.forget(wake)

    def has_room(self) -> bool:
        return self._may_go_on(not self.pipeline.must_wait())

    def begin_flush(self) -> Callable[[], bool]:
        """Returns the test for its end."""
        flush = self.pipeline.request_flush()
        return lambda: self._may_go_on(flush.position <= self.pipeline.settled_count)

    def _may_go_on(self, is_met: bool) -> bool:
        """After a stop only the end will do, so that the error's report is whole."""
        if self.pipeline.error:
            self.pipeline.request_end_of_stop()
            return self._is_reported
        return is_met or self._is_reported

    def check(self) -> None:
        if self.pipeline.error and self._is_reported:
            raise self.reporting(self.pipeline.error)

    def begin_ending(self, error: BaseException | None) -> Callable[[], bool] | None:
        """Returns the test for the end, or None if there is nothing left to wait for or to raise.

        After an error in the source, what it gave is still sent. After Ctrl-C it is not.
        """
        if error is None and self._has_ended:
            return None
        self._has_caller_at_end, self._ends_in_an_error = True, error is not None
        if error is None:
            self._wants_commit = True
        elif not isinstance(error, Exception | GeneratorExit):
            # Other callers get an error of ours, since nobody interrupted them.
            closed = ClosedError(f"The indexer was closed by {type(error).__name__}.")
            self.pipeline.stop(closed, abort=True)
            self.was_interrupted = True
        self.pipeline.request_close()
        return lambda: self._is_finished if error is None else self._is_reported

    def end(self, error: BaseException | None) -> None:
        """Give the report to the caller's error, or raise what stopped indexing or its commit."""
        self._has_ended = True
        if error is None:
            self.check()
        else:
            self.reporting(error)

    def reporting(self, error: BaseException) -> BaseException:
        report = vars(error)["report"] = self.pipeline.outcomes.tell()
        if error is self.pipeline.error and isinstance(error, SolrRouteError):
            error.not_applied = tuple(outcome.id for outcome in report.failed)
            error.unknown = tuple(outcome.id for outcome in report.unknown)
        return error

    # For the coordinator.

    def start(self) -> None:
        _coordinating.set((self, threading.get_ident()))
        self._shown.enter_context(self._display)

    def step(self, send: Callable[[Operation[None], WhenDone], None]) -> float | None:
        """One turn. Returns how long to wait to be woken, or None when all is reported."""
        calls, wake_at = self.pipeline.advance(self.target.state, self.target.clock.now())
        for each in calls:
            operation = self._within_scope(each) if self._is_scoped else just(each.call)
            send(operation, partial(self.pipeline.returned, each.call))
        if self.pipeline.is_over:
            self._shown.close()
            self._is_reported = True
        self._progressed.fire()
        if self._is_reported:
            return None
        return min(max(wake_at - self.target.clock.now(), 0), _LONGEST_WAIT)

    def _within_scope(self, sending: Sending) -> Operation[None]:
        sending.batch.keep_only((yield from confine(self._new_context(), list(sending.updates))))
        yield sending.call

    def commit(self) -> Operation[object] | None:
        is_due = self._wants_commit and self._requests.commit and not self.pipeline.error
        return commit_written(self._new_context(), self._requests.commit) if is_due else None

    def finish(self, error: BaseException | None) -> None:
        """However the coordinator ended, no caller may be left waiting or uninformed."""
        try:
            with self._shown:
                if error:
                    self.pipeline.abandon(error)
            self._say_what_nobody_knows()
        finally:
            self._is_reported = self._is_finished = True
            self._progressed.fire()

    def close_unasked(self) -> None:
        """For an indexer that was dropped, or left open by a program that is ending."""
        if not self._has_caller_at_end:
            self._wants_commit = True
            self.pipeline.request_close()

    def _say_what_nobody_knows(self) -> None:
        error, is_unattended = self.pipeline.error, not self._has_caller_at_end
        if not is_unattended and (error or self._ends_in_an_error):
            return  # the caller gets an error, with the report
        message = self.pipeline.outcomes.untold()
        if error and not (message or getattr(error, "report", None)):
            message = f"It stopped with {error!r}."
        if message:
            message = f"Not all was indexed into {self._name!r}. {message}"
            _log.warning("%s", message)
            if is_unattended or not logging.getLogger().handlers:
                print(f"solrroute: {message}", file=sys.stderr)
