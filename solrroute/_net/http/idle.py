"""Connections between two requests."""

import contextlib
import threading
import time
from typing import Generic, TypeVar

from solrroute._net.threads import Closeable, start_thread

# Solr closes a connection after 120 idle seconds and many proxies sooner. Reusing one at that
# moment looks like a crash after the request was sent.
MAX_IDLE_SECONDS = 15.0
MAX_IDLE_PER_NODE = 64

C = TypeVar("C", bound=Closeable)


class IdleConnections(Generic[C]):
    """While it holds any, a thread closes each one as its time runs out."""

    def __init__(self) -> None:
        # Each with its owner and its expiry, the oldest first.
        self._by_node: dict[object, list[tuple[C, object, float]]] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._is_watched = False

    def take(self, node: object, owner: object = None) -> C | None:
        """The newest connection that this very owner left."""
        with self._lock:
            idle = self._by_node.get(node, [])
            place = len(idle)
            while (place := place - 1) >= 0:
                if idle[place][1] is owner and time.monotonic() < idle[place][2]:
                    return idle.pop(place)[0]
        return None

    def keep(self, node: object, connection: C, owner: object = None) -> None:
        with self._lock:
            idle = self._by_node.setdefault(node, [])
            idle.append((connection, owner, time.monotonic() + MAX_IDLE_SECONDS))
            if len(idle) > MAX_IDLE_PER_NODE or self._closed.is_set():
                idle.pop(0)[0].close()
            elif not self._is_watched:
                with contextlib.suppress(RuntimeError):  # the interpreter is exiting
                    start_thread("idle", self._close_as_they_expire)
                    self._is_watched = True

    def close(self) -> None:
        self._closed.set()
        self._close_expired()

    def _close_as_they_expire(self) -> None:
        while (next_expiry := self._close_expired()) is not None:
            self._closed.wait(next_expiry - time.monotonic())

    def _close_expired(self) -> float | None:
        """Returns when the next one expires, if any is left."""
        with self._lock:
            for idle in self._by_node.values():
                while idle and (idle[0][2] <= time.monotonic() or self._closed.is_set()):
                    idle.pop(0)[0].close()
            self._by_node = {node: idle for node, idle in self._by_node.items() if idle}
            self._is_watched = bool(self._by_node)
            return min((idle[0][2] for idle in self._by_node.values()), default=None)
