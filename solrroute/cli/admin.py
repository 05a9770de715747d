"""`solrroute create`, `delete`, `alias`, `rebuild`, `rollback` and `configset`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from solrroute import Cluster, RebuildError, RebuildReport, RejectedError
from solrroute.cli.arguments import (
    AsJson,
    CollectionName,
    Params,
    Source,
    Timeout,
    Yes,
    key_values,
    open_cluster,
)
from solrroute.cli.output import confirm, note, print_json, say

Configset = Annotated[str | None, typer.Option(help="The name of a configset in the cluster.")]
Upload = Annotated[
    Path | None,
    typer.Option(
        "--config-dir",
        exists=True,
        help="A folder or zip to upload first, as --configset or else under the collection's name.",
    ),
]
Count = Annotated[int | None, typer.Option(min=1)]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Let the upload replace a configset.")]
Drop = Annotated[list[str] | None, typer.Option(metavar="FIELD", help="A field that may be lost.")]
RulesChecked = Annotated[
    bool,
    typer.Option(
        "--rules-checked", help="Both have the same security rules, which Solr withholds."
    ),
]
MaxPause = Annotated[
    float, typer.Option(help="The most seconds for which writes are held at a time.")
]


def create(
    source: Source,
    collection: Annotated[str, typer.Argument(help="The new collection's name.")],
    shards: Count = None,
    replicas: Count = None,
    configset: Configset = None,
    config_dir: Upload = None,
    overwrite: Overwrite = False,
    param: Params = None,
    timeout: Timeout = 180,
) -> None:
    """Create a collection. Without a configset it gets its own copy of _default.

    Example: solrroute create zk1:2181/solr books_v1 --shards 2 --replicas 2 --config-dir conf
    """
    params = dict(key_values(param or []))
    if taken := sorted(
        params.keys() & {"name", "replicas", "configset", *(["shards"] if shards else [])}
    ):
        raise typer.BadParameter(f"{taken[0]} has an argument of its own", param_hint="--param")
    layout = params.pop("shards").split(",") if "shards" in params else shards or 1
    with open_cluster(source, timeout) as cluster:
        configset = _uploaded(cluster, config_dir, configset or collection, overwrite) or configset
        cluster.admin.create_collection(collection, layout, replicas, configset, **params)
    say(f"Created {collection}")


def delete(
    source: Source,
    collection: Annotated[str, typer.Argument(help="A collection, and not an alias.")],
    yes: Yes = False,
    timeout: Timeout = 180,
) -> None:
    """Delete a collection with all its documents.

    Example: solrroute delete zk1:2181/solr books_v1
    """
    with open_cluster(source, timeout) as cluster:
        if collection not in cluster.collection_names():
            is_alias = collection in cluster.state.aliases
            problem = "is an alias; see `solrroute alias`" if is_alias else "is no collection"
            raise typer.BadParameter(f"{collection!r} {problem}")
        if (live := cluster.state.members(collection)) != (collection,):
            note(
                f"This is the old collection {collection}, which the alias of that name hides. "
                f"The alias stays, and so does {', '.join(live)}."
            )
        confirm(f"Delete {collection} and all its documents?", yes)
        cluster.admin.delete_collection(collection)
    say(f"Deleted {collection}")


def alias(
    source: Source,
    name: Annotated[str, typer.Argument(help="The alias.")],
    collection: Annotated[
        str | None, typer.Argument(help="Where it is to point; several are joined by commas.")
    ] = None,
    remove: Annotated[bool, typer.Option("--delete", help="Delete the alias.")] = False,
    timeout: Timeout = 180,
) -> None:
    """Make, move or delete an alias.

    Example: solrroute alias zk1:2181/solr books books_v1
    """
    if remove == bool(collection):
        raise typer.BadParameter("give either a collection or --delete")
    with open_cluster(source, timeout) as cluster:
        if collection:
            cluster.admin.set_alias(name, collection)
        else:
            cluster.admin.delete_alias(name)
    say(f"{name} points to {collection}" if collection else f"Deleted the alias {name}")


def rebuild(
    source: Source,
    collection: CollectionName,
    into: Annotated[str | None, typer.Option(help="The name of the new collection.")] = None,
    shards: Count = None,
    replicas: Count = None,
    configset: Configset = None,
    config_dir: Upload = None,
    overwrite: Overwrite = False,
    drop: Drop = None,
    min_ratio: Annotated[
        float, typer.Option(min=0, max=1, help="The least share of the old documents to accept.")
    ] = 0.9,
    rules_checked: RulesChecked = False,
    switch: Annotated[
        bool, typer.Option(help="Move the name, or stop before that so that you can look first.")
    ] = True,
    max_pause: MaxPause = 10,
    abort: Annotated[bool, typer.Option("--abort", help="Undo a rebuild that stopped.")] = False,
    timeout: Timeout = 180,
) -> None:
    """Copy a collection to a new one under live traffic, and move its name there.

    Example: solrroute rebuild zk1:2181/solr books --into books_v2 --shards 3
    """
    if abort == bool(into):
        raise typer.BadParameter("give either --into or --abort")
    with open_cluster(source, timeout) as cluster:
        if not into:
            say("Undone" if cluster.admin.abort_rebuild(collection) else "There is nothing to undo")
            return
        if config_dir and cluster.collection(collection).name == into:  # it would change under it
            raise RebuildError(f"{collection!r} is {into!r} already. Name a new collection.")
        try:
            configset = _uploaded(cluster, config_dir, configset or into, overwrite) or configset
        except RejectedError as error:
            if "already exists" not in str(error):
                raise
            again = f"give --configset {configset or into} in place of --config-dir"
            raise RebuildError(f"{error} To go on with an earlier run, {again}.") from error
        done = cluster.admin.rebuild(
            collection,
            into,
            configset=configset,
            shards=shards,
            replicas=replicas,
            drop=_names(drop),
            min_ratio=min_ratio,
            rules_checked=rules_checked,
            switch=switch,
            max_pause=max_pause,
            progress=True,
        )
        _tell(cluster, collection, into, done)


def rollback(
    source: Source,
    collection: CollectionName,
    as_they_are: Annotated[
        bool,
        typer.Option("--as-they-are", help="Take documents back unchanged, despite a transform."),
    ] = False,
    drop: Drop = None,
    rules_checked: RulesChecked = False,
    max_pause: MaxPause = 10,
    timeout: Timeout = 180,
) -> None:
    """Return a name to the collection that it had before its rebuild, with every write since.

    Example: solrroute rollback zk1:2181/solr books
    """
    with open_cluster(source, timeout) as cluster:
        done = cluster.admin.rollback(
            collection,
            dict if as_they_are else None,
            drop=_names(drop),
            rules_checked=rules_checked,
            max_pause=max_pause,
            progress=True,
        )
        _tell(cluster, collection, cluster.collection(collection).name, done)


class ConfigsetAction(StrEnum):
    list = "list"
    download = "download"
    upload = "upload"
    delete = "delete"


def configset(
    source: Source,
    action: Annotated[ConfigsetAction, typer.Argument()] = ConfigsetAction.list,
    name: Annotated[str | None, typer.Argument(help="The configset.")] = None,
    folder: Annotated[Path | None, typer.Argument(help="For download and upload.")] = None,
    overwrite: Overwrite = False,
    yes: Yes = False,
    as_json: AsJson = False,
    timeout: Timeout = 180,
) -> None:
    """List, download, upload or delete configsets.

    Example: solrroute configset zk1:2181/solr download books_v1 conf
    """
    needs = {"list": "no name", "delete": "a name"}.get(action, "a name and a folder")
    if (bool(name), bool(folder)) != (action != "list", "folder" in needs):
        raise typer.BadParameter(f"{action} takes {needs}")
    with open_cluster(source, timeout) as cluster:
        if not name:
            names = cluster.admin.configsets()
            for line in () if as_json else names:
                say(line)
            if as_json:
                print_json(names)
        elif not folder:
            confirm(f"Delete the configset {name}?", yes)
            cluster.admin.delete_configset(name)
            say(f"Deleted the configset {name}")
        elif action == "download":
            cluster.admin.download_configset(name, folder)
            say(f"Saved {name} in {folder}")
        else:
            cluster.admin.upload_configset(name, folder, overwrite=overwrite)
            say(f"Uploaded {name}")


def _tell(cluster: Cluster, name: str, into: str, done: RebuildReport) -> None:
    if cluster.collection(name).name == into:
        say(f"{name} points to {into}. Writes waited for {done.paused:.1f} s.")
    else:
        say(f"{into} can be searched. To move {name} there, run this again without --no-switch.")
    say(f"{done.copied:,} copied, {done.caught_up:,} caught up, {done.deleted:,} deleted")
    say(f"{done.verified:,} read back and found equal")


def _names(given: list[str] | None) -> list[str]:
    return [name for listed in given or () for name in listed.split(",")]


def _uploaded(cluster: Cluster, folder: Path | None, name: str, overwrite: bool) -> str | None:
    if folder:
        cluster.admin.upload_configset(name, folder, overwrite=overwrite)
    return name if folder else None
