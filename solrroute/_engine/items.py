"""Iterators over what comes in batches. Unlike generators, they do not end after an exception.

A generator that has raised, or whose wait was cancelled, looks like one that has given everything.
"""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any, Generic, Self, TypeVar

from solrroute.errors import SolrRouteError

B = TypeVar("B")

_NONE_LEFT: Any = object()


class _ItemsBase(Generic[B]):
    def __init__(
        self, start: Callable[[], B], items_of: Callable[[Any], Iterator[Any]] = iter
    ) -> None:
        """`start` gives the batches. After an exception it is called again, for the rest."""
        self.is_closed = False
        self._start, self._items_of = start, items_of
        self._batches: B | None = None
        self._items: Iterator[Any] = iter(())


class Items(_ItemsBase[Generator[Any, None, None]]):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            while (item := next(self._items, _NONE_LEFT)) is _NONE_LEFT:
                if self.is_closed:
                    raise StopIteration
                self._batches = self._batches or self._start()
                self._items = self._items_of(next(self._batches))
        except StopIteration:
            raise
        except BaseException:
            self._drop_batches()
            raise
        return item

    def close(self) -> None:
        self.is_closed = True
        self._drop_batches()

    def _drop_batches(self) -> None:
        batches, self._batches, self._items = self._batches, None, iter(())
        if batches:
            batches.close()


class AsyncItems(_ItemsBase[AsyncGenerator[Any, None]]):
    """A task waits for each batch, so a reader whose wait times out loses nothing."""

    _task: "asyncio.Task[Any] | None" = None
    _variables: contextvars.Context | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while (item := next(self._items, _NONE_LEFT)) is _NONE_LEFT:
            if self.is_closed or (batch := await self._next_batch()) is _NONE_LEFT:
                raise StopAsyncIteration
            self._items = self._items_of(batch)
        return item

    def __del__(self) -> None:
        if self._task and not self._task.get_loop().is_closed():
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    async def aclose(self) -> None:
        self.is_closed, self._items = True, iter(())
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
        if self._batches:
            await self._batches.aclose()

    async def _next_batch(self) -> Any:
        if not (task := self._task):
            self._batches = self._batches or self._start()
            self._variables = self._variables or contextvars.copy_context()
            task = self._task = asyncio.create_task(_next(self._batches), context=self._variables)
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # no log line
        await asyncio.wait([task])
        if self._task is not task:
            raise RuntimeError("Two tasks cannot read one iterator at the same time.")
        self._task = None
        if task.cancelled() or task.exception():
            self._batches = None
        return task.result()


async def _next(batches: AsyncGenerator[Any, None]) -> Any:
    return await anext(batches, _NONE_LEFT)


def only_once(batches: B) -> Callable[[], B]:
    """A `start` for what Solr cannot resume."""
    unread = [batches]

    def start() -> B:
        if not unread:
            raise SolrRouteError("The stream has broken off, and cannot go on. Run it again.")
        return unread.pop()

    return start
