"""The blocking bulk indexer."""

import _thread
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Self

from solrroute._engine.operation import Operation
from solrroute._features.indexing.bulk import Bulk, IndexerBase, Run, WhenDone, is_at_hand, runs_of
from solrroute._features.indexing.frames import as_stream, is_table
from solrroute._features.indexing.report import Delete, Report
from solrroute._model.values import AnyDocument
from solrroute._net.clock import Alarm
from solrroute._net.threads import is_exiting, start_thread
from solrroute.errors import ClosedError

_LOOK_FOR_EXIT = 0.2  # seconds
_FORKED = "This indexer belongs to the parent process. Open another after a fork."


class Indexer(IndexerBase[Alarm]):
    """Batches adds and deletes by shard, and accounts for each. Made by `Solr.indexer`.

    Callbacks run on the indexer's own thread, one at a time. They and the requests see the
    context variables of whoever made the indexer. Threads may share it. Leaving its `with` block
    closes it.

    Args:
        batch_size: The most documents in one request. By default the indexer finds the best.
        batch_bytes: The most bytes in one request; 2 MiB by default.
        in_flight: Requests at a time for each shard. By default it finds that too. If you give
            only one of these two, the other is fixed at 1,000 documents or 2 requests.
        linger: Seconds before a batch that is not full is sent; 1 by default.
        max_failures: It stops with `FailureLimitError` past this many failed or unknown documents.
        keep_failures: False keeps them out of the report, so that an endless run stays small.
        on_outcome: Gets each document's `Outcome`.
        on_checkpoint: Gets the last token up to which all outcomes are known, as that moves.
        commit: Whether to commit at the end; by default the client's `always_commit`.
        commit_within: Solr's `commitWithin`, in seconds.
        handler: The update handler; `update` by default.
        params: Further parameters for the handler, such as `update.chain`.
        progress: Whether to show counts on standard error. It needs the `cli` extra.
    """

    _alarm_type = Alarm

    def _start_coordinator(self, alarm: Alarm) -> None:
        run, variables, self._pid = self._caller.run, copy_context(), os.getpid()
        self._run: Run = lambda method, operation: variables.copy().run(run, method, operation)
        weakref.finalize(self, self._bulk.close_unasked).atexit = False
        work = partial(_coordinate, self._run, self._bulk, alarm)
        # Starting a `Thread` waits on an `Event`, so even that is kept off the caller's thread.
        started = Alarm()
        _thread.start_new_thread(_start, (variables.copy(), work, self._bulk, started))
        started.wait()  # until then, nothing would keep the program from ending

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._end(error)

    def add(self, document: AnyDocument | Delete, token: Any = None) -> None:
        """Queue a document or a `Delete`, waiting while Solr is behind.

        A bad document raises nothing, and gets a `failed` outcome instead. If indexing has stopped,
        this raises the error that stopped it, which has the report as its `report`.

        Args:
            document: A mapping, a dataclass or a pydantic model; or a `Delete`.
            token: Any value, such as an offset in the source. It comes back in the outcome and as
                the checkpoint. By default it is the item's place in the stream, counted from 1.

        Raises:
            ClosedError: The indexer or its client is closed.
        """
        self._add_each((document,), token)

    def delete(self, id: Any, token: Any = None, *, route: Any = None) -> None:
        """Queue a delete by id. It waits and raises as `add` does.

        Args:
            id: The id of the document to delete.
            token: Any value. It comes back in the outcome and as the checkpoint.
            route: The route value that selects the document's shard, where its id does not.
        """
        self.add(Delete(id, route), token)

    def flush(self) -> Report:
        """Send everything given so far, wait for its outcomes and callbacks, and return the report.

        It does not commit. If indexing has stopped, this raises the error that stopped it.
        A callback must not call it.
        """
        self._check_may_wait()
        self._wait_until(self._bulk.begin_flush())
        self._bulk.check()
        return self.report

    def close(self) -> None:
        """Send what is left, wait for its outcomes and, with `commit=True`, commit.

        It raises the error that stopped indexing or failed the commit, if there is one. Closing
        again does nothing. A callback must not call it.
        """
        self._end(None)

    def _add_each(self, documents: Iterable[Any], token: Any = None) -> None:
        if os.getpid() != self._pid:
            raise ClosedError(_FORKED)
        bulk, offer = self._bulk, self._bulk.pipeline.offer
        for document in documents:
            if bulk.must_prepare():
                self._prepare()
            if offer(bulk.encoder, document, token) and not bulk.is_callback():
                self._wait_until(bulk.has_room)
                bulk.check()

    def _add_list(self, documents: Sequence[Any]) -> None:
        bulk = self._bulk
        for run in runs_of(documents):
            if bulk.offer_run(run):
                self._wait_until(bulk.has_room)
                bulk.check()
            else:
                self._add_each(run)

    def _prepare(self) -> None:
        if self._bulk.must_flush_first():
            self._wait_until(self._bulk.begin_flush())
        with self._bulk.preparation() as operation:
            self._run("", operation)

    def _end(self, error: BaseException | None) -> None:
        try:
            self._check_may_wait()
            if has_ended := self._bulk.begin_ending(error):
                self._wait_until(has_ended)
                self._bulk.end(error)
        except KeyboardInterrupt as interrupt:
            if not isinstance(error, KeyboardInterrupt):  # a second one leaves at once
                self._end(interrupt)
            raise

    def _check_may_wait(self) -> None:
        if os.getpid() != self._pid:
            raise ClosedError(_FORKED)
        if self._bulk.is_callback():
            raise RuntimeError("A callback cannot wait for the indexer that is running it.")

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        alarm = Alarm()
        with self._bulk.listening(alarm.ring):
            while not condition():
                alarm.wait()


def index_all(indexer: Indexer, documents: Any) -> Report:
    with indexer:
        if is_table(documents):
            indexer._prepare()
        if is_at_hand(documents):
            indexer._add_list(documents)
        else:
            indexer._add_each(as_stream(documents, indexer._bulk.destination))
    return indexer.report


def _start(variables: Context, work: Callable[[], None], bulk: Bulk, started: Alarm) -> None:
    try:
        coordinator = start_thread("indexer", partial(variables.run, _do, work, bulk.finish))
    except RuntimeError as error:  # the process may have no more threads
        bulk.finish(error)
    else:
        with contextlib.suppress(RuntimeError):
            start_thread("exit", partial(_close_at_exit, coordinator, bulk), holds_up_exit=True)
    finally:
        started.ring()


def _close_at_exit(coordinator: threading.Thread, bulk: Bulk) -> None:
    while coordinator.is_alive() and not bulk.was_interrupted:
        if is_exiting():
            bulk.close_unasked()
        coordinator.join(_LOOK_FOR_EXIT)


def _do(work: Callable[[], None], then: WhenDone) -> None:
    raised = None
    try:
        work()
    except BaseException as error:
        raised = error
    then(raised)


def _coordinate(run: Run, bulk: Bulk, alarm: Alarm) -> None:
    def send(operation: Operation[None], then: WhenDone) -> None:
        bulk.target.threads.workers.run(partial(_do, partial(run, "index", operation), then))

    bulk.start()
    while (wait := bulk.step(send)) is not None:
        alarm.wait(wait)
    if commit := bulk.commit():
        run("", commit)
