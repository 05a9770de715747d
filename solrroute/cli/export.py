"""`solrroute export`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from solrroute import Scan
from solrroute.cli.arguments import CollectionName, Source, Timeout, open_cluster
from solrroute.cli.formats.export_files import SUFFIXES, Export, line_batches
from solrroute.cli.output import note, progress_bar


def export(
    source: Source,
    collection: CollectionName,
    file: Annotated[
        Path,
        typer.Argument(
            dir_okay=False,
            allow_dash=True,
            help="A .jsonl, .jsonl.gz, .csv or .parquet to make; - for standard output.",
        ),
    ],
    query: Annotated[str, typer.Option(help="Only the documents that match.")] = "*:*",
    fields: Annotated[
        str | None, typer.Option(metavar="A,B", help="Only these, as a search gives them.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an export that was interrupted.")
    ] = False,
    timeout: Timeout = 60,
) -> None:
    """Write documents to a file. Without --fields, indexing that file gives an equal collection.

    Example: solrroute export zk1:2181/solr books books.jsonl.gz
    """
    is_output = str(file) == "-"
    if is_output and resume:
        raise typer.BadParameter("standard output cannot be resumed", param_hint="--resume")
    if not (is_output or file.name.lower().endswith(SUFFIXES)):
        raise typer.BadParameter("its name must end in .jsonl, .jsonl.gz, .csv or .parquet")
    if not file.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {str(file.parent)!r}")
    with open_cluster(source, timeout) as cluster, progress_bar() as bar:
        solr, task = cluster.client(collection, timeout=timeout), bar.add_task("", total=None)

        def new_scan(checkpoint: str | None) -> Scan:
            return solr.scan(query, fields=fields, resume=checkpoint, reindexable=fields is None)

        def show(count: int, total: int) -> None:
            bar.update(task, completed=count, total=total, description=f"{count:,} of {total:,}")

        if is_output:
            count, scan = 0, new_scan(None)
            for lines in line_batches(scan):
                sys.stdout.buffer.writelines(lines)
                show(count := count + len(lines), scan.total)
            sys.stdout.flush()
        else:
            settings = {"collection": collection, "query": query, "fields": fields}
            target = Export(file, {"source": re.sub(r"//[^/@]*@", "//", source), **settings})
            try:
                count = target.write(new_scan, resume, show)
            except BaseException:
                if target.folder.exists():
                    note(f"{file} is not finished. What there is of it is in {target.folder}.")
                raise
    note(f"{count:,} exported")
