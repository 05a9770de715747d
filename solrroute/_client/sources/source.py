"""What a state source is, and what it is asked to follow."""

import os
import time
from collections.abc import Callable
from dataclasses import replace

from solrroute._engine.drivers.runner import Environment
from solrroute._model.state import ConnectionState, Snapshot
from solrroute._net.zookeeper.nodes import Nodes
from solrroute.errors import ConfigurationError, SolrRouteError, lasting, reworded


class Interests:
    """The names that someone is following. Takes no lock, so it survives a fork."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self.listeners: dict[int, Callable[[], None]] = {}  # by process

    def names(self) -> set[str]:
        return set(self._names.copy().values())

    def follow(self, name: str, *, for_good: bool = False) -> Callable[[], None]:
        """Follow a name until the returned function is called."""
        if not (isinstance(name, str) and name):
            raise ConfigurationError(f"A collection's name must be text, not {name!r}.")

        def release() -> None:
            self._names.pop(holder, None)
            if not self._has(name):
                self._tell_source()

        holder, is_new = name if for_good else object(), not self._has(name)
        self._names[holder] = name
        if is_new:
            self._tell_source()
        return release

    def _has(self, name: str) -> bool:
        return name in self._names.copy().values()

    def _tell_source(self) -> None:
        if listener := self.listeners.get(os.getpid()):
            listener()


Publish = Callable[[Snapshot], None]


class Source:
    """Publishes snapshots from one thread of its own."""

    znodes: Nodes | None = None  # if the state comes from ZooKeeper

    def __init__(self, interests: Interests, publish: Publish) -> None:
        self._interests = interests
        self._on_change = publish
        self._state = Snapshot()
        self._current_at = time.monotonic()

    def interests_changed(self) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        """Hint that the state may be out of date. A source that is told of changes ignores it."""

    def age(self) -> float:
        """Seconds since the snapshot was last known to be current."""
        return time.monotonic() - self._current_at

    def close(self) -> None:
        raise NotImplementedError

    def _publish(self, state: Snapshot, *, is_current: bool = True) -> None:
        if is_current and not state.is_stale:
            self._current_at = time.monotonic()
        if state != self._state or str(state.trouble) != str(self._state.trouble):
            self._state = state
            self._on_change(state)

    def _go_stale(self, connection: ConnectionState, trouble: SolrRouteError) -> None:
        """Keep the last snapshot, so that trouble never looks like an empty cluster."""
        trouble = reworded(trouble, str(trouble))  # without a traceback, which would hold frames
        # kazoo and the registry give the cause only in words.
        trouble = lasting(trouble) if "CERTIFICATE_VERIFY_FAILED" in str(trouble) else trouble
        self._publish(replace(self._state, connection=connection, trouble=trouble, is_stale=True))


class Simulation(Environment):
    """Takes the place of a source string, and brings a cluster's state of its own making."""

    def open_source(self, interests: Interests, publish: Publish) -> Source:
        raise NotImplementedError
