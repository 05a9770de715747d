"""`solrroute can-stop`, `wait`, `repair`, `drain`, `backup` and `restore`."""

from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

from solrroute import Problem, UnavailableError
from solrroute.cli.arguments import (
    DEFAULT_TIMEOUT,
    AnyCollection,
    AsJson,
    CollectionName,
    Params,
    Source,
    Timeout,
    Yes,
    key_values,
    open_cluster,
)
from solrroute.cli.output import confirm, print_json, say
from solrroute.cli.status import Health, show_problems

_NODE = "Its name, such as solr1:8983_solr, or its base URL."
Name = Annotated[str, typer.Option(help="The backup's name.")]
Location = Annotated[str, typer.Option(help="A folder that all nodes share.")]


def can_stop(
    source: Source,
    nodes: Annotated[list[str], typer.Argument(help=_NODE)],
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Tell whether nodes can be stopped together. Exits with 0 if so, and with 3 if not.

    Example: solrroute can-stop zk1:2181/solr solr1:8983_solr
    """
    with open_cluster(source, timeout) as cluster:
        _end_with(cluster.admin.problems(without=nodes), "It is safe to stop", as_json)


def wait(
    source: Source,
    collection: AnyCollection = None,
    as_json: AsJson = False,
    timeout: Timeout = 300,
) -> None:
    """Wait until there is no problem. Exits with 3 if the time-out passes first.

    Example: solrroute wait zk1:2181/solr books --timeout 600
    """
    problems: Sequence[Problem] = ()
    with open_cluster(source, timeout) as cluster:
        try:
            cluster.admin.wait_healthy(collection)
        except UnavailableError as error:
            if not (problems := error.problems):
                raise
    _end_with(problems, "Healthy", as_json)


def repair(
    source: Source, collection: CollectionName, as_json: AsJson = False, timeout: Timeout = 180
) -> None:
    """Add missing replicas, and recover diverged ones. Exits with 3 if a problem is left.

    Example: solrroute repair zk1:2181/solr books
    """
    with open_cluster(source, timeout) as cluster:
        _end_with(cluster.admin.repair(collection, progress=True), "Healthy", as_json)


def drain(
    source: Source,
    node: Annotated[str, typer.Argument(help=_NODE)],
    yes: Yes = False,
    timeout: Timeout = 180,
) -> None:
    """Move every replica off a node.

    Example: solrroute drain zk1:2181/solr solr1:8983_solr
    """
    confirm(f"Move every replica off {node}, and delete its copies?", yes)
    with open_cluster(source, timeout) as cluster:
        cluster.admin.drain(node, progress=True)
    say(f"{node} has no replicas")


def backup(
    source: Source,
    collection: CollectionName,
    name: Name,
    location: Location,
    param: Params = None,
    timeout: Timeout = 180,
) -> None:
    """Commit a collection, and save it.

    Example: solrroute backup zk1:2181/solr books --name nightly --location /backups
    """
    with open_cluster(source, timeout) as cluster:
        cluster.admin.backup(collection, name, location, progress=True, **_further(param))
    say(f"Saved {collection} as {name}")


def restore(
    source: Source,
    name: Annotated[str, typer.Argument(help="The backup's name.")],
    location: Location,
    into: Annotated[str, typer.Option(help="The name of the new collection.")],
    param: Params = None,
    timeout: Timeout = 180,
) -> None:
    """Make a new collection of a backup.

    Example: solrroute restore zk1:2181/solr nightly --location /backups --into books_restored
    """
    with open_cluster(source, timeout) as cluster:
        cluster.admin.restore(name, location, into, progress=True, **_further(param))
    say(f"Restored {name} as {into}")


def _further(texts: list[str] | None) -> dict[str, Any]:
    params = dict(key_values(texts or []))
    if taken := sorted(params.keys() & {"collection", "name", "location", "into", "progress"}):
        raise typer.BadParameter(f"{taken[0]} has an argument of its own", param_hint="--param")
    return params


def _end_with(problems: Sequence[Problem], if_none: str, as_json: bool) -> NoReturn:
    if as_json:
        print_json({"ok": not problems, "problems": problems})
    elif problems:
        show_problems(problems)
    else:
        say(if_none)
    raise typer.Exit(Health.degraded if problems else Health.healthy)
