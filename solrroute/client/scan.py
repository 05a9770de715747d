"""`Scan`, and what it shares with its asyncio twin."""

import copy
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar, cast

from solrroute.client.base import ClientBase
from solrroute.client.items import Items
from solrroute.extras import needs_extra
from solrroute.operations.effects import Operation
from solrroute.operations.reading import Document
from solrroute.scanning import operations
from solrroute.scanning.position import Position
from solrroute.scanning.selection import Selection

R = TypeVar("R")


class ScanBase:
    _yields_documents = True  # which `index` prefers to its rows as a table
    _reading: "Callable[[], Any] | None" = None  # a weak reference, so that a `break` ends it

    def __init__(
        self,
        client: ClientBase[Any],
        params: Mapping[str, Any],
        fields: str | Iterable[str] | None,
        resume: str | None,
        reindexable: bool,
    ) -> None:
        self._client: Any = client
        self._selection = Selection.of(params, fields, reindexable)
        fingerprint = self._selection.fingerprint(client._handle.name)
        if resume is None:
            self._position = Position(fingerprint, round(time.time() * 1000), {})
        else:
            self._position = Position.from_checkpoint(resume, fingerprint)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reading": None, "_position": self._position.copy()}

    @property
    def checkpoint(self) -> str:
        """Text with which `resume=` gives exactly the documents that have not been yielded yet."""
        return self._position.checkpoint

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        """The documents that have not been yielded. Each call reads them anew, and blocks."""
        with needs_extra("arrow"):
            from solrroute.scanning.arrow import record_batches
        client, position = self._client, self._position.copy()
        operation = operations.read_as_table(client._context(), self._selection, position)
        emitted = client._stream_blocking("scan", operation)
        layouts, has_children = next(emitted)
        if self._position.total is None:
            self._position = position.copy()
        reader = record_batches(layouts.values(), has_children, emitted)
        return reader.__arrow_c_stream__(requested_schema)

    def _run(self, operation: Callable[..., Operation[Any]]) -> Any:
        client = self._client
        return client._run("scan", operation(client._context(), self._selection, self._position))

    def _pages(self) -> Any:
        operation = operations.read(self._client._context(), self._selection, self._position)
        return self._client._stream("scan", operation)

    def _one_reader(self, kind: Callable[..., R]) -> R:
        """Two at once would each yield what the other had read ahead."""
        reader: Any = self._reading and self._reading()
        if reader is None or reader.is_closed:
            reader = kind(self._pages, lambda page: self._position.move_through(page))
            self._reading = weakref.ref(reader)
        return cast(R, reader)

    def _at(self, position: Position) -> Self:
        scan = copy.copy(self)
        scan._position = position
        return scan


class Scan(ScanBase):
    """The documents that match a query, read from all shards at once. `Solr.scan` makes one.

    Like a file, it goes on from where an earlier loop left it. It is also an Arrow stream, which
    pyarrow, pandas, Polars and DuckDB take as a table.
    """

    def __iter__(self) -> Iterator[Document]:
        return self._one_reader(Items)

    @property
    def total(self) -> int:
        """How many documents matched when the scan began, or when the one that it resumes did."""
        if self._position.total is None:
            self._run(operations.begin)
        return self._position.total or 0

    def partitions(self) -> "list[Scan]":
        """One scan for each shard. They pickle, and together give what this one has left."""
        return list(map(self._at, self._run(operations.partition)))
