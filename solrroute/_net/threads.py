"""Threads, and a process's own resources: rebuilt after a fork, released with their owner."""

import atexit
import contextlib
import contextvars
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar

from solrroute.errors import ClosedError

_IDLE_SECONDS = 30.0

_Job = Callable[[], None]


class Closeable(Protocol):
    def close(self) -> None: ...


class ClosesOnExit:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


R = TypeVar("R", bound=Closeable)


class PerProcess(Generic[R]):
    """Builds its resource on first use in each process.

    A forked child inherits no threads, and its sockets still speak for the parent. So the child
    never touches what it inherited, not even to close it, and builds its own.

    `build` must not refer to `owner`, or the owner can never be collected.
    """

    def __init__(self, owner: object, build: Callable[[], R]) -> None:
        self._owner_name = type(owner).__name__
        self._build = build
        self._built: dict[int, R] = {}
        self._locks: dict[int, threading.Lock] = {}
        self.closed = False
        _everything.add(self)
        when_collected(owner, self.close)

    def get(self) -> R:
        resource = self._built.get(os.getpid())
        if resource is not None:
            return resource
        with self._lock():
            if self.closed:
                raise ClosedError(f"This {self._owner_name} is closed.")
            if os.getpid() not in self._built:
                self._built[os.getpid()] = self._build()
            return self._built[os.getpid()]

    def existing(self) -> R | None:
        return self._built.get(os.getpid())

    def close(self) -> None:
        self.closed = True
        self.release()

    def release(self) -> None:
        """Close this process's resource. Unless closed for good, the next use builds another."""
        with self._lock():
            resource = self._built.pop(os.getpid(), None)
        if resource is not None:
            resource.close()

    def _lock(self) -> threading.Lock:
        # One lock per process: another thread may have held the parent's during the fork.
        return self._locks.setdefault(os.getpid(), threading.Lock())


def when_collected(owner: object, release: Callable[[], None]) -> None:
    """Run `release` on a new thread, since a collection can interrupt code that holds any lock."""
    weakref.finalize(owner, start_thread, "cleanup", release).atexit = False


def start_thread(
    name: str, work: Callable[[], None], *, holds_up_exit: bool = False
) -> threading.Thread:
    """A process that never calls `close()` must still exit, so see `is_exiting`."""
    thread = threading.Thread(target=work, name=f"solrroute-{name}", daemon=not holds_up_exit)
    thread.start()
    return thread


def is_exiting() -> bool:
    """Whether only our own threads keep the process alive.

    An `atexit` hook would be too late to start threads, and `multiprocessing` runs none.
    """
    if threading.main_thread().is_alive():
        return False
    others = (each for each in threading.enumerate() if not each.name.startswith("solrroute-"))
    return not any(not each.daemon and each.is_alive() for each in others)


def run_together(jobs: Iterable[Callable[[], None]]) -> None:
    """Run the jobs side by side, so that their time-outs do not add up, and wait for all."""
    threads = []
    for job in jobs:
        try:
            threads.append(start_thread("cleanup", job))
        except RuntimeError:  # Python 3.12 starts no thread at exit
            job()
    for thread in threads:
        thread.join()


_everything: "weakref.WeakSet[PerProcess[Any]]" = weakref.WeakSet()


@atexit.register
def _release_at_exit() -> None:
    run_together([holder.release for holder in list(_everything) if holder.existing()])


class Workers:
    """A pool that never queues: each job starts at once, on an idle thread or a new one.

    `ThreadPoolExecutor` does not fit. Its cap would let calls stuck on a frozen node starve the
    probe that frees them, and it holds up the interpreter's exit until they end.
    """

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[_Job | None]] = []
        self._closed = False

    def run(self, job: _Job) -> None:
        """The job sees the caller's context variables, and leaves none behind for the next."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            start_thread("worker", lambda: self._serve(inbox))
        inbox.put(partial(contextvars.copy_context().run, job))

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().put(None)

    def _serve(self, inbox: "queue.SimpleQueue[_Job | None]") -> None:
        while True:
            try:
                job = inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:
                    continue  # just picked for a job
                return
            if job is None:
                return
            job()
            del job  # an idle thread must not keep a client alive
            self._idle.append(inbox)
            if self._closed:
                self.close()
