"""A cache of znodes, each with a watch that says when it is out of date."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from kazoo.exceptions import KazooException, NoAuthError, NoNodeError

from solrroute._net.zookeeper.protocol import remove_watch
from solrroute._net.zookeeper.session import MAX_CALLS_IN_FLIGHT, Session, pipelined
from solrroute.errors import UnavailableError

Kind = Literal["data", "children"]
Key = tuple[Kind, str]


class Tree:
    """Reads znodes through the cache and notes which were used. For one thread only.

    Raises `UnavailableError` if the connection drops and `RejectedError` if a read is refused.
    """

    def __init__(self, session: Session, on_outdated: Callable[[Key], None]) -> None:
        self.used: set[Key] = set()
        self.was_refused = False
        self._session = session
        self._connection = 0
        self._values: dict[Key, Any] = {}
        self._stats: dict[Key, Any] = {}

        def watcher(kind: Kind) -> Callable[[Any], None]:
            return lambda event: on_outdated((kind, event.path)) if event.path else None

        # kazoo keeps a set of callables for each path, so reusing these adds no second watch.
        self._watchers = {"data": watcher("data"), "children": watcher("children")}

    def data(self, path: str) -> bytes | None:
        """None while the node is absent."""
        value: bytes | None = self._get(("data", path))
        return value

    def children(self, path: str) -> frozenset[str] | None:
        value: frozenset[str] | None = self._get(("children", path))
        return value

    def stat(self, kind: Kind, path: str) -> Any:
        """ZooKeeper's `Stat` for what `data` or `children` has just given."""
        return self._stats[kind, path]

    def creation_ids(self, paths: Iterable[str]) -> dict[str, int]:
        """The transaction that made each node. It is neither cached nor watched."""
        found = {}
        for path, pending in pipelined(lambda path: self._client().exists_async(path), paths):
            with self._translating_errors(path):
                if stat := self._await(pending):
                    found[path] = stat.czxid
        return found

    def data_of(self, paths: Iterable[str]) -> dict[str, bytes]:
        """The data of those nodes that exist, without a round trip for each."""
        wanted: list[Key] = [("data", path) for path in paths]
        self.used.update(wanted)
        values = self._values
        for key, pending in pipelined(self._ask, [key for key in wanted if key not in values]):
            values[key] = self._receive(key, pending)
        return {key[1]: data for key in wanted if (data := values[key]) is not None}

    def forget(self, key: Key) -> None:
        self._values.pop(key, None)
        self._stats.pop(key, None)

    def notice_new_connection(self) -> None:
        if self._connection != self._session.connections:
            self._connection = self._session.connections
            self._values.clear()
            self._stats.clear()

    def release(self, keys: Iterable[Key]) -> None:
        """Stop watching these, here and on the server."""
        client = self._session.living
        for count, key in enumerate(keys, 1):
            if key in self._values and client:
                kind, path = key
                on_children = kind == "children" and self._values[key] is not None
                pending = remove_watch(client, path, self._watchers[kind], on_children=on_children)
                if pending and count % MAX_CALLS_IN_FLIGHT == 0:
                    pending.wait(self._session.settings.session_timeout)
            self.forget(key)

    def _get(self, key: Key) -> Any:
        self.used.add(key)
        if key not in self._values:
            self._values[key] = self._receive(key, self._ask(key))
        return self._values[key]

    def _ask(self, key: Key) -> Any:
        kind, path = key
        client = self._client()
        if kind == "data":
            return client.get_async(path, self._watchers[kind])
        return client.get_children_async(path, self._watchers[kind], include_data=True)

    def _receive(self, key: Key, pending: Any) -> bytes | frozenset[str] | None:
        kind, path = key
        with self._translating_errors(path):
            while True:
                try:
                    value, self._stats[key] = self._await(pending)
                    return (value or b"") if kind == "data" else frozenset(value)
                except NoNodeError:
                    # Only `exists` leaves a watch on a node that is not there.
                    if not self._await(self._client().exists_async(path, self._watchers[kind])):
                        return None
                    pending = self._ask(key)

    @contextlib.contextmanager
    def _translating_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except NoAuthError:
            self.was_refused = True
            raise self._session.refusal(f"to let us read {path}") from None
        except KazooException as error:
            raise UnavailableError(f"Could not read {path} from ZooKeeper: {error!r}.") from error

    def _await(self, pending: Any) -> Any:
        if not pending.ready():
            self._client()  # raises if the call was queued behind a drop
        return self._session.result(pending)

    def _client(self) -> Any:
        client = self._session.living
        if client is None or self._connection != self._session.connections:
            raise UnavailableError(self._session.why_unreachable)
        return client
