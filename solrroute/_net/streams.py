"""Observables whose subscribers cannot harm the publisher or each other."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import Disposable

from solrroute._net.threads import start_thread

T = TypeVar("T")

# A subscriber further behind than this many publications loses the oldest.
MAX_BACKLOG = 256

_log = logging.getLogger("solrroute")


class Mailbox(Generic[T]):
    """Hands values to one subscriber, in order, on a thread that lives while there are any."""

    def __init__(self, observer: abc.ObserverBase[T]) -> None:
        self._observer = observer
        self._backlog: deque[Sequence[T]] = deque(maxlen=MAX_BACKLOG)
        self._latest: tuple[object, ...] = ()
        self._ending: Callable[[], None] | None = None
        self._delivering = False
        self._lock = threading.Lock()

    def put(self, values: Sequence[T]) -> None:
        with self._lock:
            if values and self._ending is None:
                self._backlog.append(values)
                self._wake()

    def put_changed(self, value: T, key: Callable[[T], object] = lambda value: value) -> None:
        """Deliver `value` unless it equals the one before. Callers take turns."""
        if self._latest != (latest := (key(value),)):
            self._latest = latest
            self.put((value,))

    def end(self, error: Exception | None = None) -> None:
        observer = self._observer
        with self._lock:
            if self._ending is None:
                self._ending = partial(observer.on_error, error) if error else observer.on_completed
                self._wake()

    def _wake(self) -> None:
        if not self._delivering:
            self._delivering = True
            start_thread("subscriber", self._deliver)

    def _deliver(self) -> None:
        while True:
            with self._lock:
                if not self._backlog:
                    self._delivering = False
                    ending = self._ending
                    break
                values = self._backlog.popleft()
            for value in values:
                _guarded(self._observer.on_next, value)
        if ending:
            _guarded(ending)


def _guarded(callback: Callable[..., None], *args: object) -> None:
    try:
        callback(*args)
    except Exception:
        _log.exception("A subscriber raised")


def observable(attach: Callable[[Mailbox[T]], Callable[[], None]]) -> Observable[T]:
    """An observable that calls `attach` for each subscriber, and its result on `dispose()`."""

    def subscribe(
        observer: abc.ObserverBase[T], _scheduler: abc.SchedulerBase | None = None
    ) -> abc.DisposableBase:
        pid, detach = os.getpid(), attach(Mailbox(observer))
        # In a forked child, the locks and sockets behind an inherited subscription are not ours.
        return Disposable(lambda: detach() if os.getpid() == pid else None)

    return Observable(subscribe)


class Latest(Generic[T]):
    """A value that subscribers get at once, if there is one yet, and after each change."""

    def __init__(self) -> None:
        self.value: T | None = None
        self._is_final = False
        self._changed = Signal()
        self._lock = threading.Lock()

    def set(self, value: T, *, final: bool = False) -> None:
        with self._lock:
            if not self._is_final:
                self.value, self._is_final = value, final
                self._changed.fire()

    def attach(self, mailbox: Mailbox[T], keep_alive: object = None) -> Callable[[], None]:
        """Returns how to detach."""
        send = partial(self._send, mailbox)
        with self._lock:
            self._changed.listen(send, keep_alive)
            send()
        return partial(self._changed.forget, send)

    def _send(self, mailbox: Mailbox[T]) -> None:
        if self.value is not None:
            mailbox.put_changed(self.value)
        if self._is_final:
            mailbox.end()


class Signal:
    """Tells listeners that something changed, on the thread that changed it. They must be quick."""

    def __init__(self) -> None:
        self._listeners: dict[Callable[[], None], object] = {}

    def listen(self, listener: Callable[[], None], keep_alive: object = None) -> None:
        self._listeners[listener] = keep_alive

    def forget(self, listener: Callable[[], None]) -> None:
        self._listeners.pop(listener, None)

    def fire(self) -> None:
        for listener in self._listeners.copy():
            listener()
