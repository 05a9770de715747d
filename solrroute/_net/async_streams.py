"""`async for` over observables."""

from collections import deque
from typing import Generic, Self, TypeVar

from reactivex import Observable

from solrroute._net.clock import AsyncAlarm
from solrroute._net.threads import when_collected

T = TypeVar("T")

# Enough for the events of one change to a large collection.
_MAX_UNREAD = 10_000


class _Stream(Generic[T]):
    def __init__(self, source: Observable[T], max_unread: int) -> None:
        alarm = self._alarm = AsyncAlarm()
        values = self._values = deque[T](maxlen=max_unread)
        endings = self._endings = list[BaseException]()

        # Not methods, or the subscription would keep the stream from being collected.
        def receive(value: T) -> None:
            values.append(value)
            alarm.ring()

        def end(error: Exception | None = None) -> None:
            endings.append(error or StopAsyncIteration())
            alarm.ring()

        self._end = end
        self._subscription = source.subscribe(receive, end, end)
        when_collected(self, self._subscription.dispose)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not (self._values or self._endings):
            await self._alarm.wait()
        if self._values:
            return self._values.popleft()
        raise self._endings[0]

    async def aclose(self) -> None:
        """End the subscription. The values that have already arrived can still be read."""
        self._subscription.dispose()
        self._end()


def iterate(source: Observable[T], max_unread: int = _MAX_UNREAD) -> _Stream[T]:
    """Subscribe to an observable now, and return an iterator to read it with `async for`.

    Call it on a running event loop. The iterator ends when the observable completes, and raises the
    observable's error if it fails. Awaiting its `aclose()`, or dropping it, ends the subscription.

    Args:
        source: Any `reactivex.Observable`, such as `Cluster.events`. It may emit on any thread.
        max_unread: How many values may wait to be read. Beyond that, the oldest are dropped.
    """
    return _Stream(source, max_unread)
