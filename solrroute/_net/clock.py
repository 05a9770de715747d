"""Telling the time, and waiting until it passes or another thread has news."""

import asyncio
import contextlib
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from solrroute._net.threads import start_thread


class Alarm:
    """Wakes one waiting thread. Ctrl-C can leave the lock in a `threading.Event` held for good."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float | None = None) -> None:
        try:
            self._rings.get(timeout=seconds)
        except queue.Empty:
            return


class AsyncAlarm:
    """Wakes one waiting task, from any thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._has_rung = False
        self._sleeper: asyncio.Future[None] | None = None

    def ring(self) -> None:
        if threading.get_ident() != self._thread:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.ring)
            return
        self._has_rung = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def wait(self, seconds: float | None = None) -> None:
        if not self._has_rung:
            self._sleeper = self._loop.create_future()
            timer = None if seconds is None else self._loop.call_later(seconds, self.ring)
            try:
                await self._sleeper
            finally:
                if timer:
                    timer.cancel()
        self._has_rung = False


def _repeat_on_a_thread(name: str, seconds: float, work: Callable[[], None]) -> Callable[[], None]:
    def keep_on() -> None:
        while not stopped.wait(seconds):
            work()

    stopped = threading.Event()
    start_thread(name, keep_on)
    return stopped.set


@dataclass(frozen=True, slots=True)
class Clock:
    """Drivers, operations and jobs know time only through this, so it can be simulated."""

    now: Callable[[], float] = time.monotonic
    alarm: Callable[[], Alarm] = Alarm
    async_alarm: Callable[[], AsyncAlarm] = AsyncAlarm
    # Does some work in the background at intervals, until the function that it returns is called.
    repeat: Callable[[str, float, Callable[[], None]], Callable[[], None]] = _repeat_on_a_thread
    time_of_day: Callable[[], float] = time.time


def backoff(failures: int, first: float, longest: float, random: Random) -> float:
    """A pause that doubles with each failure. Jitter keeps many clients out of step."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.5, 1)
