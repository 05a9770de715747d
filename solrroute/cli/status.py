"""`solrroute status`, and the tree that `watch` shows too."""

import contextlib
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from typing import Any

import typer
from rich.text import Text
from rich.tree import Tree

from solrroute import (
    Cluster,
    ClusterState,
    Collection,
    CollectionNotFoundError,
    Problem,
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
from solrroute.cli.output import condition, console, print_json, printable, say


class Health(IntEnum):
    """The values are exit statuses. 1 and 2 mean that the command itself failed."""

    healthy = 0
    degraded = 3
    down = 4


Judge = Callable[[Collection, Shard | None], Health]  # of one shard, or of the whole

_MEAN_DOWN = ("no-leader", "no-node", "no-replica", "unreadable")
_COLOURS = {Health.healthy: "green", Health.degraded: "yellow", Health.down: "red"}


def status(
    source: Source,
    collection: AnyCollection = None,
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Show collections, shards and replicas, and what is wrong with them.

    Exits with 0 if all is healthy, 4 if a shard has no leader, and 3 for any other problem.

    Example: solrroute status zk1:2181/solr books
    """
    with open_cluster(source, timeout) as cluster:
        problems, collections = cluster.admin.problems(collection), []
        unreadable = {p.collection: p.message for p in problems if p.kind == "unreadable"}
        for name in _with_old_ones(cluster, collection):
            with contextlib.suppress(CollectionNotFoundError):  # a problem says so, or it has gone
                if name not in unreadable:
                    collections.append(cluster.collection(name, follow_aliases=False))
        state = cluster.state

    def judge(collection: Collection, shard: Shard | None) -> Health:
        own = [each for each in problems if each.collection == collection.name]
        return health_of([each for each in own if not shard or each.shard == shard.name])

    if as_json:
        print_json(
            {
                "health": health_of(problems).name,
                "live_nodes": sorted(state.live_nodes),
                "aliases": dict(state.aliases),
                "collections": {each.name: _collection_json(each, judge) for each in collections},
                "unreadable": unreadable,
                "problems": problems,
            }
        )
    else:
        console.print(tree(state, collections, judge))
        for each in collections:
            if each.replaced_by:
                command = shlex.join(["solrroute", "delete", source, each.name])
                say(f"{_age_of(each)} To delete it: {command}")
        show_problems(problems)
    raise typer.Exit(health_of(problems))


def health_of(problems: Sequence[Problem]) -> Health:
    if any(each.kind in _MEAN_DOWN for each in problems):
        return Health.down
    return Health.degraded if problems else Health.healthy


def show_problems(problems: Sequence[Problem]) -> None:
    for each in problems:
        say(f"{each.kind}: {each.message}", _COLOURS[health_of([each])])


def _with_old_ones(cluster: Cluster, name: str | None) -> Sequence[str]:
    """With a name come the collections that rebuilds have moved it from."""
    names = list(collection_names(cluster, name))
    for other in (
        sorted(cluster.collection_names().difference(names))
        if name in cluster.state.aliases
        else ()
    ):
        with contextlib.suppress(CollectionNotFoundError, UnavailableError):
            if (
                other == name
                or cluster.collection(other, follow_aliases=False).replaced_by in names
            ):
                names.append(other)
    return names


def _age_of(old: Collection) -> str:
    when = ""
    if old.replaced_at:
        minutes = max(datetime.now(UTC) - old.replaced_at, timedelta()) // timedelta(minutes=1)
        when = f" {minutes // 1440} days, {minutes // 60 % 24} hours and {minutes % 60} minutes ago"
    return f"{old.name} is an old collection, which {old.replaced_by} replaced{when}."


def tree(state: ClusterState, collections: Sequence[Collection], judge: Judge) -> Tree:
    root = Tree(Text(f"live nodes: {len(state.live_nodes)}", "bold"), guide_style="dim")
    if state.is_stale:
        root.add(Text(f"stale: the connection is {state.connection}", "red"))
    for collection in collections:
        title = _labelled(collection.name, judge(collection, None))
        if (live := state.members(collection.name)) != (collection.name,):
            title.append(printable(f"  hidden by its alias for {', '.join(live)}"), "dim")
        branch = root.add(title)
        for shard in collection.shards:
            label = f"{shard.name}  {shard.range or ''}".strip()
            if shard.is_active:
                twig = branch.add(_labelled(label, judge(collection, shard)))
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


def _collection_json(collection: Collection, judge: Judge) -> dict[str, Any]:
    shards = {
        shard.name: {
            "health": judge(collection, shard).name if shard.is_active else None,
            "state": shard.state,
            "range": shard.range and str(shard.range),
            "leader": shard.leader and shard.leader.name,
            "replicas": list(map(replica_json, shard.replicas)),
        }
        for shard in collection.shards
    }
    return {
        "health": judge(collection, None).name,
        "replaced_by": collection.replaced_by,
        "replaced_at": collection.replaced_at,
        "shards": shards,
    }
