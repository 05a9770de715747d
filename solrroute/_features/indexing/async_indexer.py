"""The asyncio bulk indexer."""

import asyncio
from collections.abc import AsyncIterable, Callable, Coroutine, Sequence
from typing import Any, Self

from solrroute._features.indexing.bulk import Bulk, IndexerBase, Run, WhenDone, is_at_hand, runs_of
from solrroute._features.indexing.frames import as_stream, is_table
from solrroute._features.indexing.report import Delete, Report
from solrroute._model.values import AnyDocument
from solrroute._net.clock import AsyncAlarm
from solrroute._net.threads import when_collected
from solrroute.errors import ClosedError

# A source that never waits must still let the loop run.
_ADDS_PER_TURN = 200

_running: set["asyncio.Task[None]"] = set()  # the loop itself holds tasks only weakly


class AsyncIndexer(IndexerBase[AsyncAlarm]):
    """Batches adds and deletes by shard, and accounts for each. Made by `AsyncSolr.indexer`.

    Its options are those of `solrroute.Indexer`. Callbacks are plain functions, and run on the
    event loop. Tasks may share it. Leaving its `async with` block closes it.
    """

    _alarm_type = AsyncAlarm
    _adds = _preparing = 0

    def _start_coordinator(self, alarm: AsyncAlarm) -> None:
        _start(_coordinate(self._caller.run_async, self._bulk, alarm), self._bulk.finish)
        when_collected(self, self._bulk.close_unasked)
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, _kind: object, error: BaseException | None, _traceback: object
    ) -> None:
        await self._end(error)

    async def add(self, document: AnyDocument | Delete, token: Any = None) -> None:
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
        bulk = self._bulk
        if bulk.must_prepare() or (self._preparing and not bulk.is_callback()):
            await self._prepare()
        self._adds += 1
        if bulk.pipeline.offer(bulk.encoder, document, token):
            await self._wait_until(bulk.has_room)
            bulk.check()
        elif self._adds % _ADDS_PER_TURN == 0:
            await asyncio.sleep(0)

    async def delete(self, id: Any, token: Any = None, *, route: Any = None) -> None:
        """Queue a delete by id. It waits and raises as `add` does.

        Args:
            id: The id of the document to delete.
            token: Any value. It comes back in the outcome and as the checkpoint.
            route: The route value that selects the document's shard, where its id does not.
        """
        await self.add(Delete(id, route), token)

    async def flush(self) -> Report:
        """Send everything given so far, wait for its outcomes and callbacks, and return the report.

        It does not commit. If indexing has stopped, this raises the error that stopped it.
        """
        await self._wait_until(self._bulk.begin_flush())
        self._bulk.check()
        return self.report

    async def close(self) -> None:
        """Send what is left, wait for its outcomes and, with `commit=True`, commit.

        It raises the error that stopped indexing or failed the commit, if there is one. Closing
        again does nothing.
        """
        await self._end(None)

    async def _add_list(self, documents: Sequence[Any]) -> None:
        for run in runs_of(documents):
            if self._bulk.offer_run(run):
                await asyncio.sleep(0)
                await self._wait_until(self._bulk.has_room)
                self._bulk.check()
            else:
                for document in run:
                    await self.add(document)

    async def _prepare(self) -> None:
        """Tasks take turns, so that none overtakes one that called `add` before it."""
        self._preparing += 1
        try:
            async with self._turn:
                if self._bulk.must_flush_first():
                    await self._wait_until(self._bulk.begin_flush())
                if self._bulk.must_prepare():
                    with self._bulk.preparation() as operation:
                        await self._caller.run_async("", operation)
        finally:
            self._preparing -= 1

    async def _end(self, error: BaseException | None) -> None:
        try:
            if has_ended := self._bulk.begin_ending(error):
                await self._wait_until(has_ended)
                self._bulk.end(error)
        except asyncio.CancelledError as cancellation:
            if not isinstance(error, asyncio.CancelledError):
                await self._end(cancellation)
            raise

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        alarm = AsyncAlarm()
        with self._bulk.listening(alarm.ring):
            while not condition():
                await alarm.wait()


async def index_all(indexer: AsyncIndexer, documents: Any) -> Report:
    async with indexer:
        if isinstance(documents, AsyncIterable):
            async for document in documents:
                await indexer.add(document)
        elif is_at_hand(documents):
            await indexer._add_list(documents)
        else:
            if is_table(documents):
                await indexer._prepare()
            for document in as_stream(documents, indexer._bulk.destination):
                await indexer.add(document)
    return indexer.report


def _start(work: Coroutine[Any, Any, None], then: WhenDone) -> None:
    """`then` hears how it ended, even if a loop that shuts down cancels it before it began."""

    def done(task: "asyncio.Task[None]") -> None:
        _running.discard(task)
        then(ClosedError("The indexer was cancelled.") if task.cancelled() else task.exception())

    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(done)


async def _coordinate(run: Run, bulk: Bulk, alarm: AsyncAlarm) -> None:
    bulk.start()
    was_cancelled = False
    while (wait := bulk.step(lambda work, then: _start(run("index", work), then))) is not None:
        try:
            await asyncio.sleep(0)  # a task that a callback made gets to add before the end
            await alarm.wait(wait)
        except asyncio.CancelledError:
            if was_cancelled:
                raise
            was_cancelled = True  # as by `asyncio.run`, which then waits for this task
            bulk.close_unasked()
    if commit := bulk.commit():
        await run("", commit)
