"""`solrroute diff` and `solrroute sync`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from solrroute import Solr
from solrroute.cli.arguments import (
    AsJson,
    CollectionName,
    FileFormat,
    Files,
    Source,
    Split,
    Timeout,
    open_cluster,
    open_input,
    reader_for,
)
from solrroute.cli.formats.reading import Reader
from solrroute.cli.formats.records import FileError
from solrroute.cli.output import note, print_json, say

_DIFFERENT = 3  # an exit code

Part = Annotated[str, typer.Option(help="The part of the collection that the files stand for.")]
Fields = Annotated[str | None, typer.Option(metavar="A,B", help="Compare only these.")]


def diff(
    source: Source,
    collection: CollectionName,
    files: Files,
    query: Part = "*:*",
    fields: Fields = None,
    file_format: FileFormat = None,
    split: Split = None,
    as_json: AsJson = False,
    timeout: Timeout = 60,
) -> None:
    """List how a collection differs from files. It exits with 3 if it does.

    Example: solrroute diff zk1:2181/solr books books.jsonl.gz
    """
    with open_cluster(source, timeout) as cluster:
        solr: Solr = cluster.client(collection, timeout=timeout)
        rows = _documents(files, reader_for(solr, file_format, split))
        found = solr.diff(rows, query, fields, progress=not as_json)
    for each in found:
        if as_json:
            print_json(each._asdict())
        else:
            say(f"{each.kind} {each.id}{': ' if each.fields else ''}{', '.join(each.fields)}")
    counts = {name: getattr(found, name) for name in ("same", "missing", "stale", "extra")}
    _sum_up(counts, found.uncompared, as_json)
    if found:
        raise typer.Exit(_DIFFERENT)


def sync(
    source: Source,
    collection: CollectionName,
    files: Files,
    max_deletes: Annotated[
        float, typer.Option(min=0, max=1, help="The largest share of documents that may go.")
    ] = 0.1,
    query: Part = "*:*",
    fields: Fields = None,
    file_format: FileFormat = None,
    split: Split = None,
    as_json: AsJson = False,
    timeout: Timeout = 60,
) -> None:
    """Make a collection equal to files, by writing only what differs.

    Example: solrroute sync zk1:2181/solr books books.jsonl.gz
    """
    with open_cluster(source, timeout) as cluster:
        solr: Solr = cluster.client(collection, timeout=timeout)
        rows = _documents(files, reader_for(solr, file_format, split))
        report = solr.sync(rows, query, fields, max_deletes, progress=not as_json)
    for each in (*report.failed, *report.unknown):
        note(f"{each.status} {each.id}: {each.reason}")
    counts = {
        n: getattr(report, n) for n in ("unchanged", "added", "updated", "deleted", "skipped")
    }
    counts |= {"failed": len(report.failed), "unknown": len(report.unknown)}
    _sum_up(counts, report.uncompared, as_json)
    if report.failed or report.unknown:
        raise typer.Exit(1)


def _documents(files: list[Path], reader: Reader) -> Iterator[dict[str, Any]]:
    """A record that cannot be read stops it all, or its document would pass for an extra one."""
    for file in files:
        name, stream = open_input(file)
        with stream:
            for record in reader.read(name, stream):
                if record.problem or record.document is None:
                    raise FileError(f"{record.file}:{record.line}: {record.problem}")
                yield record.document


def _sum_up(counts: dict[str, int], uncompared: tuple[str, ...], as_json: bool) -> None:
    if as_json:
        print_json({**counts, "uncompared": uncompared})
        return
    say(", ".join(f"{count:,} {name}" for name, count in counts.items()))
    if uncompared:
        say(f"Not compared: {', '.join(uncompared)}")
