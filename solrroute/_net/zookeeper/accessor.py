"""The public face of a ZooKeeper session."""

import re
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from kazoo.client import KazooClient
from reactivex import Observable
from reactivex.abc import DisposableBase

from solrroute._model.state import ConnectionState
from solrroute._net.http.credentials import Tls
from solrroute._net.streams import Mailbox, observable
from solrroute._net.threads import ClosesOnExit, PerProcess
from solrroute._net.zookeeper.mirror import Mirror
from solrroute._net.zookeeper.settings import DEFAULT_SESSION_TIMEOUT, Settings
from solrroute._net.zookeeper.tree import Tree
from solrroute.errors import ConfigurationError, UnavailableError

T = TypeVar("T")

_FORBIDDEN_IN_NAME = re.compile(r"[/\x00-\x1f\x7f-\x9f\ud800-\uf8ff\ufff0-\U0010ffff]")


def is_node_name(name: str) -> bool:
    """Whether ZooKeeper allows this as one part of a path."""
    return name not in ("", ".", "..") and not _FORBIDDEN_IN_NAME.search(name)


class ZooKeeperAccessor(ClosesOnExit):
    """A ZooKeeper connection that repairs itself, with watches that outlive any one session.

    It connects in the background and never gives up. A kazoo client that has stopped, or has been
    cut off for longer than its session can last, is replaced. It is safe to share between threads,
    and a forked child gets a session of its own.

    End it with `close()` or a `with` block. After that, asking for a client, waiting or watching
    raises `ClosedError`.

    Args:
        hosts: The connection string, `host:port,host:port/chroot`. The chroot is optional.
        session_timeout: The seconds for which ZooKeeper is asked to keep a session that is cut off.
        auth: A (user, password) pair for ZooKeeper's digest scheme.
        tls: Turns TLS on, and names the certificate files.

    Raises:
        ConfigurationError: An argument is malformed, or a TLS file cannot be loaded.
    """

    def __init__(
        self,
        hosts: str,
        session_timeout: float = DEFAULT_SESSION_TIMEOUT,
        *,
        auth: tuple[str, str] | None = None,
        tls: Tls | None = None,
    ) -> None:
        self._settings = Settings(hosts, session_timeout, auth, tls)
        self._mirror = PerProcess(self, partial(Mirror, self._settings))
        self._watchers: dict[Callable[[ConnectionState], object], DisposableBase] = {}
        self._mirror.get()

    def __repr__(self) -> str:
        return f"ZooKeeperAccessor({self.hosts!r})"

    @property
    def hosts(self) -> str:
        """The connection string, as it was given."""
        return self._settings.hosts

    @property
    def session_timeout(self) -> float:
        """The session's time-out in seconds, as asked for. The server may grant another."""
        return self._settings.session_timeout

    @property
    def is_open(self) -> bool:
        """True until `close()`, whether or not ZooKeeper can be reached."""
        return not self._mirror.closed

    def close(self) -> None:
        """End the session and complete every observable. It is safe to call more than once."""
        self._mirror.close()

    def client(self, timeout: float | None = None) -> KazooClient:
        """Return a connected kazoo client. Ask for it at each use, since it may be replaced.

        Args:
            timeout: The seconds to wait for a connection, by default `session_timeout`.

        Raises:
            UnavailableError: There was no connection in that time.
        """
        session = self._mirror.get().session
        client = session.wait(self.session_timeout if timeout is None else timeout)
        if client is None:
            self._mirror.get()  # raises if a close ended the wait
            raise UnavailableError(session.why_unreachable)
        return client

    def wait_connected(self, timeout: float | None = None) -> bool:
        """Wait until there is a connection, and return whether there is one.

        Args:
            timeout: The seconds to wait. With None, only a connection or `close()` ends the wait.
        """
        return self._mirror.get().session.wait(timeout) is not None

    @property
    def states(self) -> Observable[ConnectionState]:
        """An observable of the connection's present state, once it has one, then of each change.

        Subscribers are called on a background thread. It completes after `CLOSED`.
        """
        self._mirror.get()
        return observable(lambda mailbox: self._mirror.get().state.attach(mailbox, keep_alive=self))

    def add_watcher(self, watcher: Callable[[ConnectionState], object]) -> None:
        """Call `watcher` with the connection's present state, then with each change.

        It is called on a background thread until `remove_watcher` or `close()`. Adding the same
        watcher again has no effect.
        """
        if watcher not in self._watchers:
            self._watchers[watcher] = self.states.subscribe(watcher)  # type: ignore[arg-type]

    def remove_watcher(self, watcher: Callable[[ConnectionState], object]) -> None:
        """Stop calling a watcher that `add_watcher` added. Any other is ignored."""
        if subscription := self._watchers.pop(watcher, None):
            subscription.dispose()

    def watch_data(self, path: str) -> Observable[bytes | None]:
        """Return an observable of a node's data: None while it is absent, `b""` if it is empty.

        A subscriber is called on a background thread with the present data, then after each
        change. Changes in quick succession may arrive as one. Nothing is sent while ZooKeeper is
        unreachable, and the watch catches up afterwards, even on a new session.

        Raises:
            ConfigurationError: ZooKeeper does not allow this path.
        """
        return self._watch(partial(Tree.data, path=_checked(path)))

    def watch_children(self, path: str) -> Observable[frozenset[str] | None]:
        """Return an observable of the names of a node's children, or None while it is absent.

        A subscriber is called on a background thread with the present names, then with all of them
        after each change. Changes in quick succession may arrive as one. Nothing is sent while
        ZooKeeper is unreachable, and the watch catches up afterwards, even on a new session.

        Raises:
            ConfigurationError: ZooKeeper does not allow this path.
        """
        return self._watch(partial(Tree.children, path=_checked(path)))

    def _watch(self, read: Callable[[Tree], T]) -> Observable[T]:
        def attach(mailbox: Mailbox[T]) -> Callable[[], None]:
            mirror = self._mirror.get()
            return mirror.watch(lambda tree: mailbox.put_changed(read(tree)), mailbox.end, self)

        self._mirror.get()
        return observable(attach)


def _checked(path: str) -> str:
    """The path as watch events will spell it."""
    names = [name for name in path.split("/") if name]
    if not all(map(is_node_name, names)):
        raise ConfigurationError(f"{path!r} is not a valid ZooKeeper path.")
    return "/" + "/".join(names)
