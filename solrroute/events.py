"""Typed events, and which of them lead from one snapshot to the next."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from solrroute._model.collection import Collection, Replica, Shard
from solrroute._model.state import ClusterState, ConnectionState, Snapshot

__all__ = [
    "AliasChanged",
    "CollectionAdded",
    "CollectionRemoved",
    "ConnectionChanged",
    "Event",
    "LeaderChanged",
    "NodeJoined",
    "NodeLeft",
    "ReplicaChanged",
    "ShardsChanged",
    "StateUnreadable",
]


@dataclass(frozen=True)
class Event:
    """A change in the cluster, as `Cluster.events` delivers it. Every event is of a subclass.

    Changes to a collection are reported only if someone has asked for that collection.

    Attributes:
        state: The state of the cluster after the change. It is ignored when events are compared.
    """

    state: ClusterState = field(kw_only=True, repr=False, compare=False)


@dataclass(frozen=True)
class LeaderChanged(Event):
    """A shard gained, lost or changed its usable leader.

    Attributes:
        collection: The name of the collection.
        shard: The name of the shard.
        old: The leader before, or None if there was none.
        new: The leader now, or None if there is none.
    """

    collection: str
    shard: str
    old: Replica | None
    new: Replica | None


@dataclass(frozen=True)
class ReplicaChanged(Event):
    """A replica was added, removed or changed in any way, as when its node left.

    Attributes:
        collection: The name of the collection.
        shard: The name of the shard.
        old: The replica before, or None if it was added.
        new: The replica now, or None if it was removed.
    """

    collection: str
    shard: str
    old: Replica | None
    new: Replica | None


@dataclass(frozen=True)
class ShardsChanged(Event):
    """Shards were added or removed, or changed state or range, as in a split.

    Attributes:
        collection: The name of the collection.
        old: All its shards before.
        new: All its shards now.
    """

    collection: str
    old: tuple[Shard, ...]
    new: tuple[Shard, ...]


@dataclass(frozen=True)
class CollectionAdded(Event):
    """A collection that someone had asked for, and that did not exist, was created.

    Attributes:
        collection: The name of the collection.
    """

    collection: str


@dataclass(frozen=True)
class CollectionRemoved(Event):
    """A collection that someone had asked for was deleted.

    Attributes:
        collection: The name of the collection.
    """

    collection: str


@dataclass(frozen=True)
class NodeJoined(Event):
    """A node joined the live nodes. Its replicas may not be active yet.

    Attributes:
        node: The name of the node, such as `solr1:8983_solr`.
    """

    node: str


@dataclass(frozen=True)
class NodeLeft(Event):
    """A node left the live nodes, because it stopped or lost its ZooKeeper session.

    Attributes:
        node: The name of the node, such as `solr1:8983_solr`.
    """

    node: str


@dataclass(frozen=True)
class AliasChanged(Event):
    """An alias was created, deleted or pointed elsewhere.

    Attributes:
        alias: The name of the alias.
        old: The names that it pointed to before, or None if it was created.
        new: The names that it points to now, or None if it was deleted.
    """

    alias: str
    old: tuple[str, ...] | None
    new: tuple[str, ...] | None


@dataclass(frozen=True)
class ConnectionChanged(Event):
    """The connection to the source of the cluster's state, such as ZooKeeper, changed.

    Attributes:
        old: The state of the connection before.
        new: The state of the connection now.
    """

    old: ConnectionState
    new: ConnectionState


@dataclass(frozen=True)
class StateUnreadable(Event):
    """A piece of the cluster's state is garbled, so its last good value stays in use.

    Attributes:
        path: The ZooKeeper path of that piece or, over HTTP, the request that gave it.
        reason: What is wrong with it.
    """

    path: str
    reason: str


def events_between(old: Snapshot, new: Snapshot) -> Iterator[Event]:
    """What happened. Starting or ceasing to watch something is no event."""
    if old.connection is not new.connection:
        yield ConnectionChanged(old.connection, new.connection, state=new)
    for path, reason in new.unreadable.items():
        if old.unreadable.get(path) != reason:
            yield StateUnreadable(path, reason, state=new)
    if not old.is_loaded:
        return
    for node in sorted(old.live_nodes - new.live_nodes):
        yield NodeLeft(node, state=new)
    for node in sorted(new.live_nodes - old.live_nodes):
        yield NodeJoined(node, state=new)
    if old.aliases is not new.aliases:
        for alias in sorted({*old.aliases, *new.aliases}):
            before, after = old.aliases.get(alias), new.aliases.get(alias)
            if before != after:
                yield AliasChanged(alias, before, after, state=new)
    for name in sorted(new.absent.intersection(old.collections)):
        yield CollectionRemoved(name, state=new)
    for name, collection in new.collections.items():
        if name in old.absent:
            yield CollectionAdded(name, state=new)
        elif old.collections.get(name, collection) is not collection:
            yield from _collection_events(old.collections[name], collection, new)


def _collection_events(old: Collection, new: Collection, state: ClusterState) -> Iterator[Event]:
    if _layout(old) != _layout(new):
        yield ShardsChanged(new.name, old.shards, new.shards, state=state)
    for name in dict.fromkeys(shard.name for shard in old.shards + new.shards):
        before, after = old.shard(name), new.shard(name)
        if before == after:
            continue
        was, now = _replicas(before), _replicas(after)
        for replica in was | now:
            if was.get(replica) != now.get(replica):
                yield ReplicaChanged(
                    new.name, name, was.get(replica), now.get(replica), state=state
                )
        old_leader = before.leader if before else None
        new_leader = after.leader if after else None
        if old_leader != new_leader:
            yield LeaderChanged(new.name, name, old_leader, new_leader, state=state)


def _layout(collection: Collection) -> set[object]:
    return {(shard.name, shard.range, shard.state) for shard in collection.shards}


def _replicas(shard: Shard | None) -> dict[str, Replica]:
    return {replica.name: replica for replica in shard.replicas} if shard else {}
