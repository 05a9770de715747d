"""The arguments that verbs share, and credentials from the environment."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from solrroute import Cluster, Solr, Tls
from solrroute.cli.formats.reading import Format, Reader

Source = Annotated[
    str, typer.Argument(help="A ZooKeeper connection string, or Solr URLs joined by commas.")
]
CollectionName = Annotated[str, typer.Argument(help="A collection or an alias.")]
AnyCollection = Annotated[
    str | None, typer.Argument(help="A collection or an alias; by default all.")
]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=VALUE", help="Any other parameter for Solr."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
Timeout = Annotated[float, typer.Option(min=0.001, help="Seconds to wait for an answer.")]
Files = Annotated[
    list[Path],
    typer.Argument(
        exists=True,
        dir_okay=False,
        allow_dash=True,
        help="JSON, CSV, TSV or Solr's XML, perhaps gzipped, or Parquet; - for standard input.",
    ),
]
FileFormat = Annotated[
    Format | None, typer.Option("--format", help="For a table that is not named .csv or .tsv.")
]
Split = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=SEPARATOR", help="A column with several values in a cell."),
]

DEFAULT_TIMEOUT = 10.0
_AS_JSON = {"distrib": "false", "omitHeader": "false"}


def open_cluster(source: str, timeout: float) -> Cluster:
    key, cert = _variable("KEY"), _variable("CERT")
    options: dict[str, Any] = {
        "auth": login(""),
        "token": _variable("TOKEN"),
        "verify": _variable("CA") or True,
        "cert": (cert, key) if cert and key else cert,
        "rewrite_url": dict(key_values((_variable("REWRITE_URL") or "").replace(",", " ").split())),
        "zk_auth": login("ZK_"),
        "zk_tls": tls("ZK_"),
        "registry_auth": login("REGISTRY_"),
        "registry_tls": tls("REGISTRY_"),
    }
    return Cluster(source, timeout=timeout, **options)


def open_input(file: Path) -> tuple[str, Any]:
    """Its name for messages, and its bytes."""
    return ("<stdin>", sys.stdin.buffer) if str(file) == "-" else (str(file), file.open("rb"))


def reader_for(
    solr: Solr, file_format: Format | None, split: list[str] | None, *, has_updates: bool = False
) -> Reader:
    def fetch_schema() -> Any:
        return solr.request("GET", "schema", params=_AS_JSON)["schema"]

    separators = dict(key_values(split or []))
    if not all(separators.values()):
        raise typer.BadParameter("name the separator, as in 'genre=|'", param_hint="--split")
    return Reader(fetch_schema, file_format, separators, has_updates=has_updates)


def collection_names(cluster: Cluster, name: str | None) -> Sequence[str]:
    if name is None:
        return sorted(cluster.collection_names())
    return cluster.state.members(name)


def key_values(texts: Sequence[str]) -> list[tuple[str, str]]:
    pairs = [text.partition("=") for text in texts]
    for key, equals, _ in pairs:
        if not (key and equals):
            raise typer.BadParameter(f"expected NAME=VALUE, found {key!r}")
    return [(key, value) for key, _, value in pairs]


def solr_params(texts: Sequence[str] | None) -> dict[str, list[str]]:
    params: dict[str, list[str]] = {}
    for name, value in key_values(texts or []):
        params.setdefault(name, []).append(value)
    return params


def login(prefix: str) -> tuple[str, str] | None:
    user = _variable(f"{prefix}USER")
    return (user, _variable(f"{prefix}PASSWORD") or "") if user else None


def tls(prefix: str) -> Tls | None:
    files = [_variable(prefix + name) for name in ("CA", "CERT", "KEY")]
    return Tls(*files) if any(files) else None


def _variable(name: str) -> str | None:
    return os.environ.get(f"SOLRROUTE_{name}") or None
