"""`solrroute status`, and the tree that `watch` shows too."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from enum import IntEnum
from typing import Any

import typer
from rich.text import Text
from rich.tree import Tree

from solrroute import (
    ClusterState,
    Collection,
    CollectionNotFoundError,
    Replica,
    Shard,
    UnavailableError,
)
from solrroute.cli.arguments import (
    DEFAULT_TIMEOUT,
    AnyCollection,
    AsJson,
    Source,
    Timeout,
    collection_names,
    open_cluster,
)
from solrroute.cli.output import condition, console, print_json, printable


class Health(IntEnum):
    """The values are exit statuses. 1 and 2 mean that the command itself failed."""

    healthy = 0
    degraded = 3
    down = 4


_COLOURS = {Health.healthy: "green", Health.degraded: "yellow", Health.down: "red"}


def status(
    source: Source,
    collection: AnyCollection = None,
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show collections, shards and replicas.

    Exits with 0 if all is healthy, 3 if a replica is not, and 4 if a shard has no leader.

    Example: solrroute status zk1:2181/solr books
    """
    collections, unreadable = [], {}
    with open_cluster(source, timeout) as cluster:
        for name in collection_names(cluster, collection):
            try:
                collections.append(cluster.collection(name, follow_aliases=False))
            except (CollectionNotFoundError, UnavailableError) as error:
                if collection or cluster.state.is_stale:
                    raise
                unreadable[name] = str(error)
        state = cluster.state
    health = _health(shard for each in collections for shard in each.shards)
    health = Health.down if unreadable or not state.live_nodes else health
    if as_json:
        print_json(
            {
                "health": health.name,
                "live_nodes": sorted(state.live_nodes),
                "aliases": dict(state.aliases),
                "collections": {each.name: _collection_json(each) for each in collections},
                "unreadable": unreadable,
            }
        )
    else:
        shown = tree(state, collections)
        for name, reason in unreadable.items():
            shown.add(Text(printable(f"{name}  {reason}"), "red"))
        console.print(shown)
    raise typer.Exit(health)


def tree(state: ClusterState, collections: Sequence[Collection]) -> Tree:
    root = Tree(Text(f"live nodes: {len(state.live_nodes)}", "bold"), guide_style="dim")
    if state.is_stale:
        root.add(Text(f"stale: the connection is {state.connection}", "red"))
    for collection in collections:
        title = _labelled(collection.name, _health(collection.shards))
        if (live := state.members(collection.name)) != (collection.name,):
            title.append(printable(f"  hidden by its alias for {', '.join(live)}"), "dim")
        branch = root.add(title)
        for shard in collection.shards:
            label = f"{shard.name}  {shard.range or ''}".strip()
            if shard.is_active:
                twig = branch.add(_labelled(label, _health([shard])))
            else:
                twig = branch.add(Text(printable(f"{label}  {shard.state}"), "dim"))
            for replica in shard.replicas:
                twig.add(_replica_line(replica, shard))
    return root


def replica_json(replica: Replica) -> dict[str, Any]:
    return {**asdict(replica), "url": replica.url, "is_usable": replica.is_usable}


def _replica_line(replica: Replica, shard: Shard) -> Text:
    return Text.assemble(
        printable(f"{replica.name:12} {replica.node_name}  {replica.type}  "),
        (printable(condition(replica)), "green" if replica.is_usable else "red"),
        ("  leader" if replica is shard.leader else "", "bold"),
    )


def _labelled(label: str, health: Health) -> Text:
    return Text.assemble((printable(label), "bold"), "  ", (health.name, _COLOURS[health]))


def _collection_json(collection: Collection) -> dict[str, Any]:
    shards = {
        shard.name: {
            "health": _health([shard]).name if shard.is_active else None,
            "state": shard.state,
            "range": shard.range and str(shard.range),
            "leader": shard.leader and shard.leader.name,
            "replicas": list(map(replica_json, shard.replicas)),
        }
        for shard in collection.shards
    }
    return {"health": _health(collection.shards).name, "shards": shards}


def _health(shards: Iterable[Shard]) -> Health:
    """That of the worst among the active ones."""
    active = [shard for shard in shards if shard.is_active]
    if any(shard.leader is None for shard in active):
        return Health.down
    is_whole = all(shard.usable_replicas == shard.replicas for shard in active)
    return Health.healthy if is_whole else Health.degraded
