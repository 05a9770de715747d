"""The registry on ZooKeeper: ephemeral nodes, and watches through the mirror."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from solrroute._net.zookeeper.mirror import Mirror, TreeReader
from solrroute._net.zookeeper.nodes import AnswerLostError, Nodes
from solrroute._net.zookeeper.settings import Settings
from solrroute._net.zookeeper.tree import Tree
from solrroute.discovery.store import (
    SERVER_TIMEOUT,
    Claim,
    Listener,
    renewal_timeout,
    unknown_put,
    unknown_swap,
)
from solrroute.errors import UnavailableError


class ZooKeeperStore(Nodes):
    def __init__(self, settings: Settings, timeout: float) -> None:
        # kazoo shuffles the servers for each round, so a slow one can come up twice in a row.
        server_timeout = min(SERVER_TIMEOUT, timeout / (len(settings.addresses) + 1))
        self._settings, self._timeout = replace(settings, server_timeout=server_timeout), timeout
        self._mirror = Mirror(self._settings)
        super().__init__(self._mirror.session)

    def watch(self, key: str, depth: int, listener: Listener) -> Callable[[], None]:
        def render(tree: Tree) -> None:
            paths = [key]
            for _ in range(depth):
                paths = [f"{path}/{name}" for path in paths for name in tree.children(path) or ()]
            listener(tree.data_of(paths))

        return self._mirror.watch(render, partial(listener, None))

    def put(self, key: str, value: bytes | None, deadline: float) -> None:
        try:
            super().put(key, value, deadline)
        except AnswerLostError as error:
            raise unknown_put(key, error) from error
        if value is not None:
            self._protect(key, deadline)

    def swap(self, key: str, version: int | None, value: bytes | None, deadline: float) -> bool:
        try:
            is_changed = super().swap(key, version, value, deadline)
        except AnswerLostError as error:
            raise unknown_swap(key) from error
        if is_changed and value is not None:
            self._protect(key, deadline)
        return is_changed

    def _protect(self, key: str, deadline: float) -> None:
        try:
            if self._settings.auth:
                self.protect(key, deadline)
        except UnavailableError as error:
            raise unknown_put(key, error) from error

    def claim(self, key: str, value: bytes, ttl: float, on_change: Callable[[], None]) -> Claim:
        server_timeout = min(self._settings.server_timeout, renewal_timeout(ttl))
        settings = replace(self._settings, session_timeout=ttl, server_timeout=server_timeout)
        return _EphemeralNode(settings, key, value, on_change, self._timeout)

    def close(self) -> None:
        self._mirror.close(self._timeout)


class _EphemeralNode(TreeReader):
    """Each has a session of its own, whose time-out is the TTL. kazoo's pings renew it."""

    def __init__(
        self,
        settings: Settings,
        key: str,
        value: bytes,
        on_change: Callable[[], None],
        timeout: float,
    ) -> None:
        self._key, self._value, self._on_change = key, value, on_change
        self._close_timeout, self._call_timeout = timeout, min(settings.session_timeout / 3, 2)
        self._mirror = Mirror(settings)
        self._nodes = Nodes(self._mirror.session)
        self._mirror.follow(self)

    def render(self, tree: Tree) -> None:
        tree.data(self._key)
        self._on_change()

    def renew(self) -> float:
        self._nodes.get(self._key, time.monotonic() + self._call_timeout)
        return self._mirror.session.granted_timeout

    def hold(self, *, take_over: bool) -> bool | None:
        deadline = time.monotonic() + self._call_timeout
        held = self._nodes.hold_ephemeral(self._key, self._value, deadline, take_over=take_over)
        if held is not False and self._mirror.session.settings.auth:
            self._nodes.protect(self._key, deadline)
        return held

    def close(self) -> None:
        self._mirror.close(self._close_timeout)
