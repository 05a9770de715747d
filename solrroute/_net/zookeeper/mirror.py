"""The one thread that reads ZooKeeper on behalf of every watcher.

A reader is a function of the tree: it reads what it needs, and is run again when any of that
changes or the connection is new. What it no longer reads is no longer watched. A watch only marks
a node as outdated, so a storm of changes costs one read of the latest value.
"""

import contextlib
import logging
import math
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from solrroute._model.state import ConnectionState
from solrroute._net.streams import Latest
from solrroute._net.threads import start_thread
from solrroute._net.zookeeper.session import Session
from solrroute._net.zookeeper.settings import Settings
from solrroute._net.zookeeper.tree import Key, Tree
from solrroute.errors import RejectedError, SolrRouteError, UnavailableError

# A change of ACL fires no watch, so a refused read has to be polled.
_RETRY_SECONDS = 0.5

_log = logging.getLogger("solrroute")


class TreeReader:
    """Its methods run on the mirror's thread."""

    def render(self, tree: Tree) -> None:
        raise NotImplementedError

    def interrupted(self, state: ConnectionState, error: SolrRouteError) -> None:
        """The tree cannot be read for now."""

    def closed(self) -> None:
        pass


@dataclass(eq=False)
class _Callbacks(TreeReader):
    on_render: Callable[[Tree], None]
    on_close: Callable[[], None]
    keep_alive: object

    def render(self, tree: Tree) -> None:
        self.on_render(tree)

    def closed(self) -> None:
        self.on_close()


class Mirror:
    def __init__(self, settings: Settings) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._uses: dict[TreeReader, set[Key]] = {}
        self._due: dict[TreeReader, float] = {}
        self._refused: set[TreeReader] = set()
        self.state = Latest[ConnectionState]()
        self._closed = False
        self.session = Session(settings, self._on_state)
        self._tree = Tree(self.session, lambda key: self._jobs.put(partial(self._outdate, key)))
        start_thread("zookeeper-reader", self._work)

    def follow(self, reader: TreeReader) -> None:
        self._jobs.put(partial(self._add, reader))

    def watch(
        self, render: Callable[[Tree], None], closed: Callable[[], None], keep_alive: object = None
    ) -> Callable[[], None]:
        """`follow`, for a reader that is just these two functions. Returns how to stop."""
        reader = _Callbacks(render, closed, keep_alive)
        self.follow(reader)
        return partial(self._jobs.put, partial(self._remove, reader))

    def render_again(self, reader: TreeReader, after: float = 0) -> None:
        self._jobs.put(partial(self._schedule, reader, time.monotonic() + after))

    def close(self, timeout: float = math.inf) -> None:
        self._closed = True
        self._jobs.put(lambda: None)
        self.session.close(timeout)
        self.state.set(ConnectionState.CLOSED, final=True)

    def _on_state(self, state: ConnectionState) -> None:
        self.state.set(state)
        self._jobs.put(partial(self._connection_changed, state))

    def _work(self) -> None:
        while not self._closed:
            wait = min(self._due.values(), default=math.inf) - time.monotonic()
            self._run_jobs(None if wait == math.inf else max(wait, 0))
            self._tree.notice_new_connection()
            self._render_due()
        self._run_jobs(0)
        for reader in self._uses:
            reader.closed()
        self._uses.clear()

    def _run_jobs(self, timeout: float | None) -> None:
        with contextlib.suppress(queue.Empty):
            self._jobs.get(timeout=timeout)()
            for _ in range(self._jobs.qsize()):
                self._jobs.get_nowait()()

    def _render_due(self) -> None:
        now = time.monotonic()
        for reader in [reader for reader, due in self._due.items() if due <= now]:
            del self._due[reader]
            if self.session.living:
                self._render(reader)
            elif not self._closed:
                self._interrupt(reader, self.state.value)

    def _render(self, reader: TreeReader) -> None:
        tree = self._tree
        tree.used, tree.was_refused = set(), False
        try:
            reader.render(tree)
        except Exception as error:
            tree.used |= self._uses[reader]
            self._schedule(reader, time.monotonic() + _RETRY_SECONDS)
            if isinstance(error, RejectedError):
                reader.interrupted(ConnectionState.AUTH_FAILED, error)
            elif isinstance(error, UnavailableError):
                reader.interrupted(ConnectionState.SUSPENDED, error)
            else:
                _log.exception("Could not follow a change in ZooKeeper")
        self._note_refusal(reader, tree.was_refused)
        before, self._uses[reader] = self._uses[reader], tree.used
        self._release(before - tree.used)

    def _note_refusal(self, reader: TreeReader, refused: bool) -> None:
        if refused:
            if not self._refused:
                _log.warning("ZooKeeper at %s refuses our credentials", self.session.settings.hosts)
            self._refused.add(reader)
            self._schedule(reader, time.monotonic() + _RETRY_SECONDS)
            self.state.set(ConnectionState.AUTH_FAILED)
        elif reader in self._refused:
            self._refused.remove(reader)
            if not self._refused and self.session.living:
                self.state.set(ConnectionState.CONNECTED)

    def _interrupt(self, reader: TreeReader, state: ConnectionState | None) -> None:
        if state is None or state is ConnectionState.CONNECTED:
            state = ConnectionState.SUSPENDED
        error: SolrRouteError = UnavailableError(self.session.why_unreachable)
        if state is ConnectionState.AUTH_FAILED:
            error = self.session.refusal()
        reader.interrupted(state, error)
        self._schedule(reader, time.monotonic() + _RETRY_SECONDS)  # the reason may change

    def _connection_changed(self, state: ConnectionState) -> None:
        for reader in self._uses:
            if state is ConnectionState.CONNECTED:
                self._schedule(reader, 0)
            else:
                self._interrupt(reader, state)

    def _outdate(self, key: Key) -> None:
        self._tree.forget(key)
        for reader, keys in self._uses.items():
            if key in keys:
                self._schedule(reader, 0)

    def _schedule(self, reader: TreeReader, when: float) -> None:
        if reader in self._uses:
            self._due[reader] = min(self._due.get(reader, math.inf), when)

    def _add(self, reader: TreeReader) -> None:
        self._uses[reader] = set()
        self._schedule(reader, 0)

    def _remove(self, reader: TreeReader) -> None:
        self._note_refusal(reader, False)
        self._due.pop(reader, None)
        self._release(self._uses.pop(reader, set()))

    def _release(self, keys: set[Key]) -> None:
        if keys:
            self._tree.release(keys.difference(*self._uses.values()))
