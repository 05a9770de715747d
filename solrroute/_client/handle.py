"""What a client and its `with_options` views share."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from reactivex import Observable

from solrroute._client.cluster import ClusterBase
from solrroute._client.runtime import Runtime
from solrroute._engine.drivers.observing import CallObserver, CallRecorder, Meter
from solrroute._engine.health import BenchReason
from solrroute._model.collection import Collection
from solrroute._net.streams import observable
from solrroute._net.threads import when_collected
from solrroute.errors import ClosedError

_COUNTS = ("calls", "failed_calls", "attempts", "retries", "hedges")


@dataclass(frozen=True)
class Stats:
    """A client's counts in this process, and how things stand now.

    Attributes:
        calls: Calls of the client's methods. Each batch of an indexer is one.
        failed_calls: Those that raised.
        attempts: Requests to Solr, apart from the probes that check on a node.
        retries: Those that followed a failure.
        benched: The nodes that are being avoided, by base URL, each with the reason: `silent`,
            `unreachable`, `failing` or `slow`.
        state_age: Seconds since the cluster's state was last known to be current.
        hedges: The attempts that were second copies of late searches and gets.
    """

    calls: int
    failed_calls: int
    attempts: int
    retries: int
    benched: Mapping[str, str]
    state_age: float
    hedges: int = 0


class CollectionHandle:
    """Keeps a name followed in a cluster. It alone opens up a `Cluster` to the clients."""

    def __init__(
        self, cluster: ClusterBase, name: str, on_close: Callable[[], None] | None
    ) -> None:
        self.cluster, self.name, self._on_close = cluster, name, on_close
        self.settings, self.blueprint = cluster._settings, cluster._blueprint
        self.closed = False
        self.observer_for: Callable[[str], CallObserver] | None = None
        self._runtimes = cluster._runtime
        self._meters: dict[int, Meter] = {}
        self._release = cluster._interests.follow(name)
        when_collected(self, self._release)

    def runtime(self) -> Runtime:
        if self.closed:
            raise ClosedError("This client is closed.")
        return self._runtimes.get()

    def is_closed(self) -> bool:
        return self.closed

    def watch(self) -> Observable[Collection | None]:
        return observable(lambda box: self._runtimes.get().watch(self.name, box, self.cluster))

    def record(self, method: str) -> CallRecorder:
        """Without a method, it is no call of the user's, and counts nowhere."""
        if not method:
            return CallRecorder(Meter(), None)
        return CallRecorder(self._meter(), self.observer_for(method) if self.observer_for else None)

    def stats(self) -> Stats:
        totals = self._meter().totals
        counts = {name: totals[name] for name in _COUNTS}
        if not (self._runtimes.existing() or self._runtimes.closed or self.closed):
            return Stats(**counts, benched={}, state_age=0)  # and it stays unconnected
        runtime = self.runtime()
        runtime.forget_departed_nodes()  # calls may still have been waiting on them as they left
        runtime.memory.slow.review(runtime.clock.now())
        slow = dict.fromkeys(
            runtime.memory.slow.avoided & runtime.state.live_urls, BenchReason.SLOW
        )
        benched = {url: str(why) for url, why in {**slow, **runtime.memory.health.benched}.items()}
        return Stats(**counts, benched=benched, state_age=runtime.source.age())

    def close(self) -> None:
        self.closed = True
        if self._on_close:
            self._on_close()
        self._release()
        if runtime := self._runtimes.existing():
            runtime.changed.fire()  # ends the calls and subscriptions of this client

    def _meter(self) -> Meter:
        return self._meters.get(os.getpid()) or self._meters.setdefault(os.getpid(), Meter())
