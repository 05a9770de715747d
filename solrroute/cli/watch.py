"""`solrroute watch`."""

import contextlib
import queue
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import fields
from datetime import UTC, datetime

from rich.console import Group
from rich.live import Live
from rich.text import Text

from solrroute import Cluster, ClusterState, Collection, Shard, SolrRouteError, events
from solrroute.cli.arguments import (
    DEFAULT_TIMEOUT,
    AnyCollection,
    AsJson,
    Source,
    Timeout,
    collection_names,
    open_cluster,
)
from solrroute.cli.output import console, describe, note, print_json, printable
from solrroute.cli.status import Health, tree

_LOG_LINES = 10
_POLL_INTERVAL = 0.5  # seconds between checks for new collections


def watch(
    source: Source,
    collection: AnyCollection = None,
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show the cluster live, with a log of events. When piped, print one JSON line per event.

    Example: solrroute watch zk1:2181/solr books
    """
    with open_cluster(source, timeout) as cluster, contextlib.suppress(KeyboardInterrupt):
        if collection:
            cluster.client(collection, timeout=timeout).close()  # a misspelt name fails here
        changes = follow(cluster, collection)
        next(changes)
        if as_json or not console.is_terminal:
            note("Watching; press Ctrl-C to stop.")
            for event in filter(None, changes):
                details = {
                    f.name: getattr(event, f.name) for f in fields(event) if f.name != "state"
                }
                print_json({"time": datetime.now(UTC), "event": type(event).__name__, **details})
        else:
            screen = Screen()
            with Live(screen.render(cluster.state), console=console, auto_refresh=False) as live:
                for change in changes:
                    if change:
                        screen.log(change)
                    else:
                        live.update(screen.render(cluster.state), refresh=True)


def follow(cluster: Cluster, name: str | None) -> Iterator[events.Event | None]:
    """Each event, and None whenever there is no more for now."""
    names = [name] if name else collection_names(cluster, None)
    # A client keeps its name followed, even while there is no such collection.
    followed = {each: cluster.client(each, lazy=True) for each in names}
    for each in followed:
        with contextlib.suppress(SolrRouteError):  # it is followed all the same
            cluster.collection(each)
    heard: queue.SimpleQueue[events.Event] = queue.SimpleQueue()
    with cluster.events.subscribe(heard.put):
        while True:
            if heard.empty():
                yield None
            with contextlib.suppress(queue.Empty):
                yield heard.get(timeout=_POLL_INTERVAL)
            for new in () if name else cluster.collection_names() - followed.keys():
                followed[new] = cluster.client(new, lazy=True)
                yield events.CollectionAdded(new, state=cluster.state)


class Screen:
    """The latest events, above the tree so that a tall tree does not hide them."""

    def __init__(self) -> None:
        self._log: deque[Text] = deque(maxlen=_LOG_LINES)

    def log(self, event: events.Event) -> None:
        style = "dim" if isinstance(event, events.ReplicaChanged) else ""
        when = time.strftime("%H:%M:%S  ")
        self._log.append(Text.assemble((when, "cyan"), (printable(describe(event)), style)))

    def render(self, state: ClusterState) -> Group:
        log = self._log or [Text("No events yet. Press Ctrl-C to stop.", "dim")]
        return Group(
            *log, Text(), tree(state, list(state.collections.values()), _as_the_state_shows)
        )


def _as_the_state_shows(collection: Collection, shard: Shard | None) -> Health:
    """The screen follows each change at once, so it asks no node."""
    shards = [shard] if shard else collection.active_shards
    if any(each.leader is None for each in shards):
        return Health.down
    is_whole = all(each.usable_replicas == each.replicas for each in shards)
    return Health.healthy if is_whole else Health.degraded
