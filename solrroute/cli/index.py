"""`solrroute index`."""

import contextlib
import itertools
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from rich.progress import Progress

from solrroute import Outcome
from solrroute.cli.arguments import (
    AsJson,
    CollectionName,
    FileFormat,
    Files,
    Params,
    Source,
    Split,
    Timeout,
    open_cluster,
    open_input,
    reader_for,
    solr_params,
)
from solrroute.cli.formats.reading import Reader
from solrroute.cli.formats.records import Record
from solrroute.cli.output import note, print_json, progress_bar, say

_RECORDS_PER_REDRAW = 500
_RECORDS_CHECKED = 1000


def index(
    source: Source,
    collection: CollectionName,
    files: Files,
    commit: Annotated[bool, typer.Option("--commit", help="Commit at the end.")] = False,
    rejects: Annotated[
        Path, typer.Option(dir_okay=False, help="Where rejected records go. Never overwritten.")
    ] = Path("rejected.jsonl"),
    max_failures: Annotated[
        int, typer.Option(min=-1, help="Stop after more than this; -1 for never.")
    ] = 1000,
    file_format: FileFormat = None,
    split: Split = None,
    atomic: Annotated[
        bool, typer.Option("--atomic", help='Take JSON such as {"set": 1} for an atomic update.')
    ] = False,
    param: Params = None,
    as_json: AsJson = False,
    timeout: Timeout = 60,
) -> None:
    """Index files. Records that fail go to a file that can be mended and indexed in turn.

    Example: solrroute index zk1:2181/solr books books.jsonl.gz --commit
    """
    if not rejects.parent.is_dir():
        raise typer.BadParameter(
            f"there is no folder {str(rejects.parent)!r}", param_hint="--rejects"
        )
    with open_cluster(source, timeout) as cluster, contextlib.closing(_Tally(rejects)) as tally:
        solr = cluster.client(collection, timeout=timeout)
        reader = reader_for(solr, file_format, split, has_updates=atomic)
        for file in filter(Path.is_file, files):
            _check_before_sending(file, reader)
        limit = None if max_failures < 0 else max_failures
        options: Any = {"commit": commit, "max_failures": limit, "params": solr_params(param)}
        try:
            with (
                progress_bar() as bar,
                solr.indexer(on_outcome=tally.take, keep_failures=False, **options) as indexer,
            ):
                for file in files:
                    for record in _read(file, reader, bar, tally):
                        # A record with a problem fails in the indexer, and is counted there.
                        document: Any = None if record.problem else record.document
                        indexer.add(document, token=record)
            if reader.has_met_commit and not commit:
                solr.commit(params=options["params"])
        except BaseException:
            if commit:
                note("Indexing stopped early, so --commit was skipped or did not finish.")
            raise
        finally:
            tally.print(as_json)
    if tally.files:
        raise typer.Exit(1)


def _check_before_sending(file: Path, reader: Reader) -> None:
    """Most files show at their start that they cannot be read. A flat export may do so late."""
    with file.open("rb") as stream:
        records = reader.read(str(file), stream)
        start = itertools.islice(records, _RECORDS_CHECKED)
        if any("_root_" in (record.document or ()) for record in start):
            deque(records, maxlen=0)


def _read(file: Path, reader: Reader, bar: Progress, tally: "_Tally") -> Iterator[Record]:
    name, stream = open_input(file)
    size = file.stat().st_size if str(file) != "-" and file.is_file() else None
    task = bar.add_task("", total=size)
    with stream:
        for count, record in enumerate(reader.read(name, stream)):
            if count % _RECORDS_PER_REDRAW == 0:
                bar.update(
                    task,
                    completed=stream.tell() if size and not stream.closed else 0,
                    description=str(tally),
                )
            yield record
    bar.remove_task(task)


class _Tally:
    """Counts outcomes, and keeps each record that did not get in, as it was written."""

    def __init__(self, rejects: Path) -> None:
        self._counts = Counter({"indexed": 0, "failed": 0, "unknown": 0})
        # Apart, because sending an unknown one again may apply it twice.
        self._wanted = {"failed": rejects, "unknown": rejects.with_stem(f"{rejects.stem}-unknown")}
        self.files: dict[str, TextIO] = {}

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {status}" for status, count in self._counts.items())

    def take(self, outcome: Outcome) -> None:
        self._counts[outcome.status] += 1
        if outcome.status == "indexed":
            return
        record: Record = outcome.token
        if not outcome.reason.startswith("Not applied, because"):  # the final error says why
            note(f"{record.file}:{record.line}: {record.problem or outcome.reason}")
        if outcome.status not in self.files:
            self.files[outcome.status] = _new_file(self._wanted[outcome.status])
        if record.text:
            print(record.text, file=self.files[outcome.status], flush=True)

    def print(self, as_json: bool) -> None:
        paths = {status: file.name for status, file in self.files.items()}
        if as_json:
            print_json({**self._counts, "files": paths})
            return
        say(self)
        for status, path in paths.items():
            say(f"The {status} records are in {path}")

    def close(self) -> None:
        for file in self.files.values():
            file.close()


def _new_file(wanted: Path) -> TextIO:
    """That name or the next free one: the file may be the very one that is being fed back."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    path = next(path for path in itertools.chain([wanted], numbered) if not path.exists())
    return path.open("x", encoding="utf-8", errors="surrogateescape")
