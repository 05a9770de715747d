"""Keeps one kazoo client alive, and replaces it when kazoo cannot recover by itself."""

import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from kazoo.exceptions import ConnectionLoss, KazooException
from kazoo.protocol.states import KazooState, KeeperState

from solrroute._model.state import ConnectionState
from solrroute._net.threads import start_thread
from solrroute._net.zookeeper.settings import KazooLog, Settings
from solrroute.errors import RejectedError

T = TypeVar("T")

# kazoo blocks for good once a few hundred calls are queued on a dead connection.
MAX_CALLS_IN_FLIGHT = 128

# In seconds.
_REPLACEMENT_PAUSE = 1.0
_POLL_INTERVAL = 0.05
_CLOSE_WAIT = 1.0  # a client that is cut off takes far longer to stop; that goes on unattended

_log = logging.getLogger("solrroute")


class Session:
    """A client is beyond recovery when its connection thread has ended, as after an authentication
    failure, or when it has been cut off for longer than its session can last. The second covers a
    rebuilt ensemble, which turns away a client that has seen later transactions.

    `on_state` hears each change in order, under a lock, so it must be quick.
    """

    def __init__(self, settings: Settings, on_state: Callable[[ConnectionState], None]) -> None:
        self.settings = settings
        self.living: Any = None  # the kazoo client, while it is connected
        self.connections = 0  # every new connection starts without watches
        self._on_state = on_state
        self._has_other_servers = len(settings.addresses) > 1
        self._kazoo_log = KazooLog()
        self._client: Any = None
        self._refused_client: Any = None
        self._has_session = False
        self._replace_at: float | None = 0.0
        self.closed = False
        self._changed = threading.Condition()
        self._thread = start_thread("zookeeper-session", self._supervise)

    @property
    def why_unreachable(self) -> str:
        return f"Cannot reach ZooKeeper at {self.settings.hosts} ({self._kazoo_log.last_warning})."

    @property
    def granted_timeout(self) -> float:
        """The session's time-out, which the server may have set lower or higher than we asked."""
        return self._kazoo_log.granted_timeout or self.settings.session_timeout

    def refusal(self, what: str = "us") -> RejectedError:
        reason = "the credentials are missing or wrong"
        return RejectedError(f"ZooKeeper at {self.settings.hosts} refused {what}: {reason}.", 401)

    def wait(self, timeout: float | None) -> Any:
        """The living client, or None after `timeout` or a close."""
        with self._changed:
            self._changed.wait_for(lambda: self.living or self.closed, timeout)
            return self.living

    def client_by(self, deadline: float) -> Any:
        """`wait`, leaving a server that is slow to let us in."""
        since = time.monotonic()
        while not self.closed and (left := deadline - time.monotonic()) > 0:
            if client := self.wait(min(left, _POLL_INTERVAL)):
                return client
            if self._has_other_servers and self._client:
                self._client.handler.leave_if_slow(since)
        return None

    def result(self, pending: Any, deadline: float = math.inf, *, repeatable: bool = True) -> Any:
        """The answer to a call. Raises only kazoo's errors: `ConnectionLoss` if there is none.

        A slow server is left as soon as the call can be made on another, or else at the deadline.
        """
        since, connection, handler = time.monotonic(), self.connections, self._client.handler
        while not pending.wait(min(max(deadline - time.monotonic(), 0), _POLL_INTERVAL)):
            # A call made just after a drop is not failed but queued, for the whole outage.
            if not self.living or self.connections != connection:
                raise ConnectionLoss
            is_late = time.monotonic() >= deadline
            if is_late or (repeatable and self._has_other_servers):
                handler.leave_if_slow(since)
            if is_late:
                raise ConnectionLoss
        try:
            return pending.get()
        except KazooException:
            raise
        except Exception as error:  # kazoo could not decode the reply
            handler.leave()
            raise ConnectionLoss from error

    def close(self, timeout: float) -> None:
        with self._changed:
            self.closed, self.living = True, None
            self._changed.notify_all()
        self._thread.join(min(timeout, _CLOSE_WAIT))

    def _supervise(self) -> None:
        with self._changed:
            while not self.closed:
                wait = None if self._replace_at is None else self._replace_at - time.monotonic()
                if wait is None or wait > 0:
                    self._changed.wait(wait)
                else:
                    self._replace()
        _dispose(self._client)

    def _replace(self) -> None:
        old, self._client = self._client, self.settings.new_client(self._kazoo_log)
        if old is not None:
            start_thread("zookeeper-dispose", functools.partial(_dispose, old))
        self._lose_session()
        self._replace_after(self.settings.session_timeout)
        self._client.add_listener(functools.partial(self._heard, self._client))
        self._client.start_async()

    def _heard(self, client: Any, state: str) -> None:
        with self._changed:
            if client is not self._client or client is self._refused_client or self.closed:
                return
            if state == KazooState.CONNECTED:
                self.connections += 1
                self.living, self._has_session, self._replace_at = client, True, None
                self._on_state(ConnectionState.CONNECTED)
            else:
                self.living = None
                self._interrupted(state, client.client_state)
            self._changed.notify_all()

    def _interrupted(self, state: str, cause: str) -> None:
        if state == KazooState.SUSPENDED:
            _log.warning("Lost the connection to ZooKeeper at %s", self.settings.hosts)
            self._on_state(ConnectionState.SUSPENDED)
            self._replace_after(self.granted_timeout)
        elif cause == KeeperState.AUTH_FAILED:
            # kazoo may connect once more, and say so, before it is refused again.
            self._has_session, self._refused_client = False, self._client
            self._on_state(ConnectionState.AUTH_FAILED)
            self._replace_after(0)
        else:
            self._lose_session()
            # After an expiry kazoo opens a new session itself.
            recovering = cause == KeeperState.EXPIRED_SESSION
            self._replace_after(self.settings.session_timeout if recovering else 0)

    def _lose_session(self) -> None:
        if self._has_session:
            self._has_session = False
            _log.warning("The ZooKeeper session at %s has expired", self.settings.hosts)
            self._on_state(ConnectionState.EXPIRED)

    def _replace_after(self, seconds: float) -> None:
        self._replace_at = time.monotonic() + seconds + _REPLACEMENT_PAUSE


def pipelined(ask: Callable[[T], Any], items: Iterable[T]) -> Iterator[tuple[T, Any]]:
    """Each item with its pending answer. A batch is asked for once the one before is used up."""
    remaining = iter(items)
    while batch := list(islice(remaining, MAX_CALLS_IN_FLIGHT)):
        yield from [(item, ask(item)) for item in batch]


def _dispose(client: Any) -> None:
    if client is not None:
        try:
            client.stop()
            client.close()
        except Exception:
            _log.debug("A ZooKeeper client did not stop cleanly", exc_info=True)
