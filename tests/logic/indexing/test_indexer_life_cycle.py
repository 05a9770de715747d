"""Closing, stopping and interrupting an indexer while it is in use."""

import asyncio
import contextlib
import gc
import itertools
import sys
import threading
from concurrent.futures import Future
from contextvars import ContextVar
from unittest import mock

import pytest

import solrroute
import solrroute.aio
from solrroute._net.http.messages import Reply
from solrroute._net.threads import start_thread
from tests.logic.indexing.test_indexer import MemorySolr, documents
from tests.support import eventually

COMMIT = b"[]"
PATIENCE = 30  # seconds before a call counts as hanging


@pytest.fixture
def solr(monkeypatch):
    def withheld(*_, **__):  # some tests strike at each line, and a request has thousands
        yield from ()

    monkeypatch.setattr("solrroute._features.indexing.followed_schema.recent_schema", withheld)
    with MemorySolr() as solr:
        yield solr


def in_thread(work, *args):
    future = Future()

    def run():
        try:
            future.set_result(work(*args))
        except BaseException as error:
            future.set_exception(error)

    start_thread("test", run)
    return future


def on_loop(solr, work):
    async def main():
        async with solrroute.aio.connect(solr.client.cluster, "books", unique_key="id") as client:
            return await work(client)

    return in_thread(asyncio.run, main()).result(PATIENCE)


async def until(condition):
    await asyncio.to_thread(eventually, condition)


class AtLine:
    """Does something just before the nth line that this thread runs, in whichever file."""

    def __init__(self, number, action):
        self.was_reached = False
        self._left, self._action = number, action

    def __enter__(self):
        gc.disable()  # Python 3.11 can crash if a trace function raises inside a collection
        sys.settrace(self._trace)

    def __exit__(self, *_):
        sys.settrace(None)
        gc.enable()

    def _trace(self, frame, event, _):
        if event == "line" and frame.f_code.co_filename != __file__:
            self._left -= 1
            if self._left == 0:
                self.was_reached = True
                self._action()
        return self._trace


def at_each_line(action):
    for number in itertools.count(1):
        yield (line := AtLine(number, action))
        if not line.was_reached:
            assert number > 10
            return


def test_an_add_that_meets_a_close_is_sent_and_committed_or_refused(solr):
    def close():
        in_thread(indexer.close).result(PATIENCE)

    endings = set()
    for line in at_each_line(close):
        solr.bodies.clear()
        outcomes = []
        indexer = solr.client.indexer(commit=True, on_outcome=outcomes.append)
        try:
            with line:
                indexer.add({"id": "1"})
        except solrroute.ClosedError:
            assert (outcomes, set(solr.bodies)) == ([], {COMMIT})
        else:
            indexer.close()
            assert [outcome.status for outcome in outcomes] == ["indexed"]
            assert (solr.bodies[0], solr.bodies[-1]) == (b'[{"id":"1"}]', COMMIT)
        endings.add(len(outcomes))
    assert endings == {0, 1}


def test_a_flush_that_meets_a_close_reports_everything(solr):
    for line in at_each_line(lambda: in_thread(indexer.close).result(PATIENCE)):
        with solr.client.indexer() as indexer:
            indexer.add({"id": "1"})
            with line:
                assert indexer.flush().indexed == 1


def test_ctrl_c_at_any_line_neither_hangs_nor_loses_count(solr):
    def interrupt():
        raise KeyboardInterrupt

    def run(line):
        indexer = solr.client.indexer(batch_size=1, in_flight=1, commit=True)
        with contextlib.suppress(KeyboardInterrupt), line, indexer:
            for document in documents(7):  # more than it holds, so that it has to wait
                indexer.add(document)
            indexer.flush()
        with contextlib.suppress(solrroute.ClosedError):
            indexer.close()
        return indexer.report

    for line in at_each_line(interrupt):
        solr.applied.clear()
        report = in_thread(run, line).result(PATIENCE)
        assert report.indexed <= len(solr.applied) <= report.indexed + len(report.unknown)


def test_the_callers_thread_runs_none_of_the_locking_code_in_threading(solr):
    files = set()
    gc.collect()  # or an earlier test's indexer could start its cleanup from here
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        report = solr.client.index(documents(20), batch_size=1, commit=True)
    finally:
        sys.setprofile(None)
    assert report.indexed == 20
    assert threading.__file__ not in files


def test_a_race_between_adding_threads_does_not_jam_the_source(solr):
    with solr.client.indexer(batch_size=1, in_flight=1) as indexer:
        added = 0
        for line in at_each_line(lambda: in_thread(indexer.add, {"id": "a"}).result(PATIENCE)):
            with line:
                indexer.add({"id": "b"})
            added += 1 + line.was_reached
            assert indexer.flush().indexed == added
            assert (indexer._bulk.pipeline._held, indexer._bulk.pipeline._held_bytes) == (0, 0)


def test_closes_that_overlap_all_wait_for_the_one_commit(solr):
    solr.client.commit()
    requests = len(solr.bodies)
    solr.bodies.clear()
    solr.awake.clear()
    indexer = solr.client.indexer(commit=True)
    first = in_thread(indexer.close)
    eventually(lambda: solr.bodies)
    second = in_thread(indexer.close)
    eventually(lambda: second.done() or len(indexer._bulk._progressed._listeners) == 2)
    assert not (first.done() or second.done())
    solr.awake.set()
    assert first.result(PATIENCE) is second.result(PATIENCE) is None
    assert solr.bodies == [COMMIT] * requests


def test_closes_that_overlap_all_hear_that_the_commit_failed(solr):
    async def work(client):
        indexer = client.indexer(commit=True)
        errors = await asyncio.gather(indexer.close(), indexer.close(), return_exceptions=True)
        await indexer.close()  # a later one has nothing to add
        return errors

    solr._apply = lambda commands: Reply(400, b'{"error": {"msg": "no"}}')
    assert [type(error) for error in on_loop(solr, work)] == [solrroute.RejectedError] * 2


def test_a_callback_may_add_while_the_indexer_closes(solr):
    def mend(outcome):
        if outcome.status == "failed":
            indexer.add({"id": outcome.id})

    with solr.client.indexer(on_outcome=mend, linger=3600, commit=True) as indexer:
        indexer.add({"id": "1", "bad": 400})
    assert (indexer.report.indexed, solr.applied, solr.bodies[-1]) == (1, [{"id": "1"}], COMMIT)


def test_a_callbacks_task_may_add_while_the_indexer_closes(solr):
    async def work(client):
        def mend(outcome):
            if outcome.status == "failed":
                tasks.append(asyncio.create_task(indexer.add({"id": outcome.id})))

        async with client.indexer(on_outcome=mend, linger=3600) as indexer:
            await indexer.add({"id": "1", "bad": 400})
        return indexer.report

    tasks = []
    assert (on_loop(solr, work).indexed, solr.applied) == (1, [{"id": "1"}])


def test_a_callback_that_adds_every_failure_again_ends_with_the_stop(solr):
    indexer = solr.client.indexer(max_failures=3, on_outcome=lambda o: indexer.add(o.document))
    indexer.add({"id": "1", "x": object()})
    eventually(lambda: indexer._bulk.pipeline.error)
    assert type(in_thread(indexer.close).exception(PATIENCE)) is solrroute.FailureLimitError


def test_an_add_after_a_stop_raises_it_and_callbacks_keep_their_thread(solr):
    threads = set()
    indexer = solr.client.indexer(
        max_failures=0, on_outcome=lambda _: threads.add(threading.current_thread().name)
    )
    indexer.add({"id": "1", "x": object()})
    eventually(lambda: indexer._bulk.pipeline.error)
    for use in (lambda: indexer.add({"id": "2"}), lambda: indexer.add({"id": "3"}), indexer.close):
        with pytest.raises(solrroute.FailureLimitError) as caught:
            use()
        assert caught.value.not_applied == ("1", "2")
    assert threads == {"solrroute-indexer"}


def test_closing_the_client_fails_what_its_indexer_holds(solr):
    client = solrroute.connect(solr.client.cluster, "books", unique_key="id")
    indexer = client.indexer(linger=3600)
    indexer.add({"id": "1"})
    client.close()
    with pytest.raises(solrroute.ClosedError):
        indexer.add({"id": "2"})
    with pytest.raises(solrroute.ClosedError) as caught:
        indexer.close()
    assert caught.value.not_applied == ("1",)


def test_an_indexer_whose_task_is_cancelled_says_so(solr):
    async def work(client):
        others = asyncio.all_tasks()
        indexer = client.indexer(batch_size=1, in_flight=1)
        await indexer.add({"id": "1"})
        await indexer.add({"id": "1"})
        await until(lambda: solr.bodies)
        for task in asyncio.all_tasks() - others:
            task.cancel()
        with pytest.raises(solrroute.ClosedError) as caught:
            await indexer.close()
        return caught.value.report

    solr.awake.clear()
    report = on_loop(solr, work)
    assert (len(report.unknown), len(report.failed), report.checkpoint) == (1, 1, None)


@pytest.fixture
def throttled(solr):
    """Becomes true once a call has begun to wait for much longer than the test does."""
    solr._apply = lambda commands: Reply(429, b"", retry_after="55")
    pause = solrroute._engine.pacing.pause_when_throttled
    with (
        mock.patch("solrroute._features.indexing.pipeline._ABORT_GRACE", 0.1),
        mock.patch("solrroute._engine.machine.pause_when_throttled", side_effect=pause) as spy,
    ):
        yield lambda: spy.called


def test_ctrl_c_does_not_wait_for_retry_after(solr, throttled):
    def source():
        yield {"id": "1"}
        eventually(throttled)
        raise KeyboardInterrupt

    error = in_thread(lambda: solr.client.index(source(), batch_size=1)).exception(PATIENCE)
    assert [outcome.id for outcome in error.report.failed] == ["1"]


def test_cancellation_does_not_wait_for_retry_after(solr, throttled):
    async def work(client):
        task = asyncio.create_task(client.index([{"id": "1"}]))
        await until(throttled)
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as caught:
            await task
        return caught.value.report

    assert [outcome.id for outcome in on_loop(solr, work).failed] == ["1"]


def test_requests_and_callbacks_see_the_context_of_whoever_made_the_indexer(solr):
    tenant, seen = ContextVar("tenant", default="nobody"), []

    def launch(dispatch, arrive, real=solr.launch):
        seen.append(tenant.get())
        return real(dispatch, arrive)

    solr.launch = launch
    tenant.set("maker")
    with solr.client.indexer(
        commit=True, on_outcome=lambda _: seen.append(tenant.get())
    ) as indexer:
        tenant.set("user")
        indexer.add({"id": "1"})
    assert len(seen) >= 3
    assert set(seen) == {"maker"}
