"""The asyncio twin of `Solr`."""

import asyncio
import time
import weakref
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, Unpack, overload

from typing_extensions import TypeVar

from solrroute.aio.admin import AsyncAdmin
from solrroute.aio.indexer import AsyncIndexer
from solrroute.aio.scan import AsyncScan
from solrroute.aio.streams import iterate
from solrroute.client.base import ClientBase, ConnectKeywords
from solrroute.client.blocking import Cluster
from solrroute.client.items import AsyncItems, only_once
from solrroute.client.methods import as_method
from solrroute.concurrency.process import start_thread
from solrroute.concurrency.streams import MAX_BACKLOG
from solrroute.drivers import aio
from solrroute.drivers.observing import CallRecorder
from solrroute.drivers.runner import CallSettings
from solrroute.http.aio import AdapterPerLoop
from solrroute.indexing.frames import Table, as_stream, is_table
from solrroute.indexing.options import IndexKeywords, with_failure_limit
from solrroute.indexing.report import Delete, Report
from solrroute.model.collection import Collection
from solrroute.model.events import Event
from solrroute.operations import cluster, finding, raw, reading, streaming, writing
from solrroute.operations.context import Context
from solrroute.operations.effects import Operation
from solrroute.operations.finding import FindKeywords, Page
from solrroute.operations.reading import Document, Handler, Id
from solrroute.pysolr_types import Results
from solrroute.query import Query

_Item = Mapping[str, Any] | Delete


class AsyncResults(Results):
    """pysolr's results. `async for` follows a cursor through all pages; `for` covers this one."""

    def __len__(self) -> int:
        return len(self.docs)

    def __iter__(self) -> Iterator[Document]:
        yield from self.docs

    async def __aiter__(self) -> AsyncIterator[Document]:
        page = self
        while True:
            for document in page.docs:
                yield document
            if not page._next_page_query:
                return
            page = await page._next_page_query()


P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", default=AsyncResults)


def _method(
    operation: Callable[Concatenate[Context, P], Operation[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncSolr", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(operation.__name__, operation(self._context(), *args, **kwargs))

    return as_method("AsyncSolr", method, operation)


class AsyncSolr(ClientBase[Cluster], Generic[R]):
    """A client for asyncio that follows a collection and fails over. `connect` makes one.

    Its options are attributes, which may be set at any time. Awaiting it, or entering it with
    `async with`, waits until the collection's state is loaded.
    """

    results_cls = AsyncResults
    _cluster_type = Cluster

    def __init__(
        self,
        source: str | Sequence[str] | Cluster,
        collection: str | None = None,
        *,
        lazy: bool = False,
        results_cls: Callable[..., R] | None = None,
        **options: Unpack[ConnectKeywords],
    ) -> None:
        super().__init__(source, collection, {**options, "results_cls": results_cls})
        self._lazy = lazy
        self._open_connections()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_connections": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._open_connections()

    def _open_connections(self) -> None:
        self._connections = AdapterPerLoop()  # shared with views, like the handle
        weakref.finalize(self._handle, self._connections.close_soon).atexit = False

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            if not self._lazy:
                await self._run("", cluster.resolve(self._context()))
        except BaseException:
            start_thread("cleanup", self._handle.close)
            await self._connections.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Release this client, and its cluster unless it was given one."""
        await asyncio.to_thread(self._handle.close)
        await self._connections.close()

    def watch(self) -> AsyncIterator[Collection | None]:
        """The collection now, then after each change; None while it does not exist."""
        return iterate(self._handle.watch(), MAX_BACKLOG)

    def events(self) -> AsyncIterator[Event]:
        """Changes to the cluster and to the collections being followed, from now on."""
        return iterate(self.cluster.events)

    @property
    def admin(self) -> AsyncAdmin:
        """Manages the cluster's collections, with this client's credentials and time-out."""
        return AsyncAdmin(self.cluster, self._context, self._run, self._call_settings)

    add = _method(writing.add)
    delete = _method(writing.delete)
    commit = _method(writing.commit)
    optimize = _method(writing.optimize)
    extract = _method(raw.extract)
    request = _method(raw.request)
    ping = _method(reading.ping)
    suggest_terms = _method(reading.suggest_terms)
    collection = _method(cluster.collection)

    async def search(self, q: Any, search_handler: Handler = None, **kwargs: Any) -> R:
        """Run the query `q`. Keywords are Solr's parameters, as in `rows=20, **{"hl.fl": "name"}`.

        Returns `AsyncResults`, or an instance of the option `results_cls`. With `cursorMark="*"`,
        `async for` over the results follows the cursor through every page.
        """
        operation: Operation[R] = reading.search(
            self._context(), q, search_handler, kwargs, self.search
        )
        return await self._run("search", operation)

    async def more_like_this(
        self, q: Any, mltfl: Any, handler: Handler = "mlt", **kwargs: Any
    ) -> R:
        """Find documents like the first that matches `q`, judging by the fields in `mltfl`.

        The match's own shard judges which of its words are telling, and all shards are searched.
        """
        operation: Operation[R] = reading.more_like_this(self._context(), q, mltfl, handler, kwargs)
        return await self._run("more_like_this", operation)

    @overload
    async def get(
        self, id: Id, *, route: Any = None, into: None = None, **params: Any
    ) -> Document | None: ...
    @overload
    async def get(self, id: Id, *, route: Any = None, into: type[T], **params: Any) -> T | None: ...
    @overload
    async def get(
        self, id: Iterable[Any], *, route: Any = None, into: None = None, **params: Any
    ) -> list[Document]: ...
    @overload
    async def get(
        self, id: Iterable[Any], *, route: Any = None, into: type[T], **params: Any
    ) -> list[T]: ...
    async def get(self, id: Any, *, route: Any = None, into: Any = None, **params: Any) -> Any:
        """The latest version of a document, committed or not; None if there is none.

        For several ids, it returns those that it finds, in that order. `route` is the value that
        selects the shard, where the id does not; for a child document, it is its root's id.
        `into` is a class for the documents, as for `find`.
        """
        return await self._run("get", finding.get(self._context(), id, route, into, params))

    @overload
    async def find(
        self, query: Query, *, into: None = None, **options: Unpack[FindKeywords]
    ) -> Page[Document]: ...
    @overload
    async def find(
        self, query: Query, *, into: type[T], **options: Unpack[FindKeywords]
    ) -> Page[T]: ...
    async def find(self, query: Query, *, into: Any = None, **options: Unpack[FindKeywords]) -> Any:
        """Search with a query from `solrroute.query`, and return one page of typed results.

        It has the arguments of `solrroute.Solr.find`.
        """
        operation = finding.find(self._context(), time.time(), query, into, **options)
        return await self._run("find", operation)

    def scan(
        self,
        q: Any = "*:*",
        *,
        fq: Any = None,
        fields: str | Iterable[str] | None = None,
        resume: str | None = None,
        reindexable: bool = False,
        **params: Any,
    ) -> AsyncScan:
        """Read every document that matches `q` and the filters `fq`, in no particular order.

        Each one that matches throughout comes exactly once. `resume` is an earlier scan's
        `checkpoint`. With `reindexable`, documents come as they were indexed, with their children.
        Further keywords are Solr's parameters, such as `df`. The `timeout` is for each wait.
        """
        return AsyncScan(self, {"q": q, "fq": fq, **params}, fields, resume, reindexable)

    def stream(self, expression: str, **params: Any) -> AsyncIterator[Document]:
        """The rows of a streaming expression as they arrive. It raises unless all of them do."""
        return self._rows("stream", streaming.stream(self._context(), expression, params))

    def sql(self, statement: str, **params: Any) -> AsyncIterator[Document]:
        """The rows of an SQL statement as they arrive. It raises unless all of them do."""
        return self._rows("sql", streaming.sql(self._context(), statement, params))

    async def index(
        self,
        documents: Iterable[_Item] | AsyncIterable[_Item] | Table,
        **options: Unpack[IndexKeywords],
    ) -> Report:
        """Add or delete any number of documents, reading them lazily, and report on each.

        `documents` may also be a pandas or Polars frame, or any Arrow stream, with a row for each.
        A bad document costs only itself. It takes the options of `indexer`, and by default stops
        with `FailureLimitError` past 1,000 failures. Whatever it raises has a `report`.
        A plain iterable is read on the event loop, so it should not block.
        """
        async with self.indexer(**with_failure_limit(options)) as indexer:
            if isinstance(documents, AsyncIterable):
                async for document in documents:
                    await indexer.add(document)
            else:
                if is_table(documents):
                    await indexer._prepare()
                for document in as_stream(documents, indexer._bulk.destination):
                    await indexer.add(document)
        return indexer.report

    def indexer(self, **options: Unpack[IndexKeywords]) -> AsyncIndexer:
        """An `AsyncIndexer`, with `solrroute.Indexer`'s options, for sources that never end."""
        return AsyncIndexer(self._handle, self._context, self._run, options)

    async def _run(self, method: str, operation: Operation[T]) -> T:
        with self._handle.record(method) as recorder:
            return await aio.run(operation, self._loop_settings(recorder))

    async def _stream(self, method: str, operation: Operation[None]) -> AsyncGenerator[Any, None]:
        with self._handle.record(method) as recorder:
            async with aclosing(aio.stream(operation, self._loop_settings(recorder))) as values:
                async for value in values:
                    yield value

    def _rows(self, method: str, operation: Operation[None]) -> AsyncIterator[Document]:
        return AsyncItems(only_once(self._stream(method, operation)))

    def _loop_settings(self, recorder: CallRecorder) -> CallSettings:
        settings = self._call_settings(recorder)
        if settings.target.environment.http is None:
            settings.launch = partial(self._connections.launch, settings.target.http)
        return settings


def connect(
    source: str | Sequence[str] | Cluster,
    collection: str | None = None,
    *,
    lazy: bool = False,
    results_cls: Callable[..., R] | None = None,
    **options: Unpack[ConnectKeywords],
) -> AsyncSolr[R]:
    """A client for asyncio. Use it with `async with`, or `await` it.

    `source` is a ZooKeeper connection string, Solr base URLs, a registry's URL or a `Cluster`, and
    `collection` is a collection or an alias. Without `collection`, `source` is a URL as for pysolr,
    such as `http://host:8983/solr/books`, or a list of a standalone leader and its followers.

    With `lazy`, connecting is left to the first call. The other keywords are the client's
    attributes of the same names, and the keywords of `Cluster`.
    """
    return AsyncSolr(source, collection, lazy=lazy, results_cls=results_cls, **options)
