"""The living part of a `Cluster` in one process: its snapshot, its node health and its threads."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from solrroute._client.settings import ClusterSettings
from solrroute._client.sources.source import Interests
from solrroute._engine.drivers.runner import Target
from solrroute._model.collection import Collection
from solrroute._model.state import ConnectionState, Snapshot, refuse_several
from solrroute._net.streams import Mailbox
from solrroute._net.zookeeper.nodes import Nodes
from solrroute.events import Event, events_between

T = TypeVar("T")


class Runtime(Target):
    """Never refers to its `Cluster`, except on behalf of a subscriber, so that can be collected."""

    def __init__(self, settings: ClusterSettings, interests: Interests) -> None:
        super().__init__(settings.address, settings.environment)
        self._event_mailboxes: dict[Mailbox[Event], object] = {}
        self._lock = threading.Lock()
        self._interests, names = interests, interests.names()
        self.follow = interests.follow
        self.source = settings.open_source(interests, self._publish)
        interests.listeners[os.getpid()] = self.source.interests_changed
        if interests.names() != names:
            self.source.interests_changed()

    @property
    def znodes(self) -> Nodes | None:
        return self.source.znodes

    def refresh(self) -> None:
        self.source.refresh()

    def forget_departed_nodes(self) -> None:
        self.memory.health.forget_all_but(self.state.live_urls, self.clock.now())

    def close(self) -> None:
        self._interests.listeners.pop(os.getpid(), None)
        self._publish(replace(self.state, connection=ConnectionState.CLOSED))
        super().close()
        self.source.close()

    def watch(
        self, name: str, mailbox: Mailbox[Collection | None], keep_alive: object
    ) -> Callable[[], None]:
        """Send a collection now and after each change. Returns how to stop."""

        def values() -> tuple[Collection | None, ...]:
            state = self.state
            refuse_several(name, state.members(name))
            return (None,) if state.lacks(name) else state.resolve(name) or ()

        def detach() -> None:
            stop()
            release()

        release, stop = self.follow(name), self.send_values(mailbox, values, keep_alive)
        return detach

    def send_events(self, mailbox: Mailbox[Event], keep_alive: object) -> Callable[[], None]:
        """Returns how to stop."""

        def stop() -> None:
            self._event_mailboxes.pop(mailbox, None)

        self._event_mailboxes[mailbox] = keep_alive
        return stop

    def send_values(
        self, mailbox: Mailbox[T], values: Callable[[], tuple[T, ...]], keep_alive: object
    ) -> Callable[[], None]:
        """After each change, send what `values` gives: one value, or none while it is unknown."""
        lock = threading.Lock()

        def send() -> None:
            with lock:
                try:
                    for value in () if self.closed else values():
                        mailbox.put_changed(value)
                except Exception as error:
                    mailbox.end(error)
                if self.closed:
                    mailbox.end()

        self.changed.listen(send, keep_alive)
        send()
        return lambda: self.changed.forget(send)

    def _publish(self, state: Snapshot) -> None:
        with self._lock:
            if self.closed:
                return
            old, self.state = self.state, state
            self.closed = state.connection is ConnectionState.CLOSED
            for name in old.collections.keys() - state.collections.keys():
                self.memory.unique_keys.pop(name, None)  # it may come back with another schema
                self.memory.forget_configuration()
            if old.live_nodes != state.live_nodes:
                self.forget_departed_nodes()
            self.changed.fire()
            if mailboxes := self._event_mailboxes.copy():
                events = tuple(events_between(old, state))
                for mailbox in mailboxes:
                    mailbox.put(events)
                    if self.closed:
                        mailbox.end()
