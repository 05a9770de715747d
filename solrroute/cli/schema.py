"""`solrroute schema`."""

import os
import pkgutil
import sys
from typing import Annotated

import typer

from solrroute.cli.arguments import AsJson, CollectionName, Source, Timeout, open_cluster
from solrroute.cli.output import print_json, say

_HAS_CHANGES = 3


def schema(
    source: Source,
    collection: CollectionName,
    cls: Annotated[
        str, typer.Argument(metavar="MODULE:CLASS", help="A dataclass or pydantic model.")
    ],
    apply: Annotated[bool, typer.Option("--apply", help="Make the changes.")] = False,
    into: Annotated[
        str | None, typer.Option(help="A new collection, if they need a rebuild.")
    ] = None,
    as_json: AsJson = False,
    timeout: Timeout = 180,
) -> None:
    """Show how a collection's schema differs from a class. Exits with 3 if it has to change.

    Example: solrroute schema zk1:2181/solr books shop.models:Book --apply
    """
    if into and not apply:
        raise typer.BadParameter("it goes with --apply", param_hint="--into")
    sys.path.insert(0, os.getcwd())
    with open_cluster(source, timeout) as cluster:
        try:
            kind = pkgutil.resolve_name(cls)
            changes = cluster.admin.plan(collection, kind)
        except (ImportError, AttributeError, TypeError) as error:
            raise typer.BadParameter(str(error), param_hint="MODULE:CLASS") from error
        if apply:
            changes = cluster.admin.migrate(collection, kind, into, progress=True)
    if as_json:
        print_json(
            [
                {"field": c.field, "needs_rebuild": c.needs_rebuild, "reason": c.reason}
                for c in changes
            ]
        )
    else:
        for line in [*map(str, changes)] or ["No changes."]:
            say(line)
    raise typer.Exit(_HAS_CHANGES if changes and not apply else 0)
