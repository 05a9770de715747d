"""`Scan` and `AsyncScan`."""

import copy
import weakref
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, Generic, Self, cast

from typing_extensions import TypeVar

from solrroute._engine.caller import Caller
from solrroute._engine.items import AsyncItems, Items
from solrroute._engine.operation import Operation
from solrroute._extras import needs_extra
from solrroute._features.scanning import operations
from solrroute._features.scanning.position import Position, ScanPage
from solrroute._features.scanning.selection import Selection
from solrroute._features.schema.building import builder_for
from solrroute._features.searching import confining
from solrroute._model.values import Document
from solrroute._net.clock import Clock

R = TypeVar("R")
D = TypeVar("D", default=Document)


class ScanBase:
    _yields_documents = True  # which `index` prefers to its rows as a table
    _into: type | None = None
    _reading: "Callable[[], Any] | None" = None  # a weak reference, so that a `break` ends it

    def __init__(
        self,
        caller: Caller,
        params: Mapping[str, Any],
        fields: str | Iterable[str] | None,
        resume: str | None,
        reindexable: bool,
        into: type | None,
    ) -> None:
        self._caller, self._into = caller, into
        if into and (builder := builder_for(into)).labels:
            reindexable = True  # which puts children within their parents
        if into and fields is None and "*" not in (own := builder.fields_of_trees):
            fields = own
        self._selection = Selection.of(params, fields, reindexable)
        if caller.is_scoped:
            confining.check_params({**params, "fl": self._selection.fields})
        fingerprint = self._selection.fingerprint(caller.name)
        if resume is None:
            self._position = Position(fingerprint, round(Clock().time_of_day() * 1000), {})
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
            from solrroute._features.scanning.arrow import record_batches
        caller, position = self._caller, self._position.copy()
        operation = operations.read_as_table(caller.context(), self._selection, position)
        emitted = caller.stream("scan", operation)
        layouts, has_children = next(emitted)
        if self._position.total is None:
            self._position = position.copy()
        reader = record_batches(layouts.values(), has_children, emitted)
        return reader.__arrow_c_stream__(requested_schema)

    def _work(self, operation: Callable[..., Operation[R]]) -> Operation[R]:
        return operation(self._caller.context(), self._selection, self._position)

    def _one_reader(self, kind: Callable[..., R], stream: Callable[..., Any]) -> R:
        """Two at once would each yield what the other had read ahead."""
        reader: Any = self._reading and self._reading()
        if reader is None or reader.is_closed:
            reader = kind(
                lambda: stream("scan", self._work(operations.read)),
                self._through,
            )
            self._reading = weakref.ref(reader)
        return cast(R, reader)

    def _through(self, page: ScanPage) -> Iterator[Any]:
        documents = self._position.move_through(page)
        return map(builder_for(self._into).build, documents) if self._into else documents

    def _at(self, position: Position) -> Self:
        scan = copy.copy(self)
        scan._position = position
        return scan


class Scan(ScanBase, Generic[D]):
    """The documents that match a query, read from all shards at once. `Solr.scan` makes one.

    Like a file, it goes on from where an earlier loop left it. It is also an Arrow stream, which
    pyarrow, pandas, Polars and DuckDB take as a table.
    """

    def __iter__(self) -> Iterator[D]:
        return self._one_reader(Items, self._caller.stream)

    @property
    def total(self) -> int:
        """How many documents matched when the scan began, or when the one that it resumes did."""
        if self._position.total is None:
            self._caller.run("scan", self._work(operations.begin))
        return self._position.total or 0

    def partitions(self) -> list[Self]:
        """One scan for each shard. They pickle, and together give what this one has left."""
        return list(map(self._at, self._caller.run("scan", self._work(operations.partition))))


class AsyncScan(ScanBase, Generic[D]):
    """The documents that match a query, for `async for`. `AsyncSolr.scan` makes one.

    It goes on from where an earlier loop left it. Awaiting it begins the scan, which sets `total`.
    Reading it as an Arrow stream blocks, so give that a thread.
    """

    def __aiter__(self) -> AsyncIterator[D]:
        return self._one_reader(AsyncItems, self._caller.stream_async)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._caller.run_async("scan", self._work(operations.begin)).__await__()
        return self

    @property
    def total(self) -> int:
        """How many documents matched when the scan began, or when the one that it resumes did."""
        if self._position.total is None:
            raise RuntimeError("The scan has not begun. Await it, or read from it, first.")
        return self._position.total

    async def partitions(self) -> list[Self]:
        """One scan for each shard. They pickle, and together give what this one has left."""
        return list(
            map(self._at, await self._caller.run_async("scan", self._work(operations.partition)))
        )
