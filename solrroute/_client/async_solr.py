"""The asyncio twin of `Solr`."""

import asyncio
import weakref
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, overload

from typing_extensions import TypeVar

from solrroute._client.base import ClientBase, ClientCaller, ConnectKeywords
from solrroute._client.solr import Cluster
from solrroute._engine import lookups
from solrroute._engine.caller import Caller
from solrroute._engine.drivers.observing import CallRecorder
from solrroute._engine.drivers.runner import CallSettings
from solrroute._engine.operation import Operation
from solrroute._engine.verbs import AwaitableVerbs, Verb
from solrroute._features.admin.admin import AsyncAdmin
from solrroute._features.indexing.async_indexer import AsyncIndexer, index_all
from solrroute._features.indexing.frames import Table
from solrroute._features.indexing.report import Delete, IndexKeywords, Report, with_failure_limit
from solrroute._features.scanning.scan import AsyncScan
from solrroute._features.searching import reading
from solrroute._features.searching.finding import FindKeywords, Page
from solrroute._features.searching.reading import Handler, Id
from solrroute._model.collection import Collection
from solrroute._model.values import AnyDocument, Document
from solrroute._net.async_streams import iterate
from solrroute._net.http.aio import AdapterPerLoop
from solrroute._net.streams import MAX_BACKLOG
from solrroute._net.threads import start_thread
from solrroute._pysolr_types import Results
from solrroute.events import Event
from solrroute.query import Query

_Item = AnyDocument | Delete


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


T = TypeVar("T")
D = TypeVar("D", default=Document)
R = TypeVar("R", default=AsyncResults)


class AsyncSolr(ClientBase[Cluster], AwaitableVerbs, Generic[R]):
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
                await self._caller.run_async("", lookups.resolve(self._caller.context()))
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
        self._caller.refuse_if_scoped("admin")
        return AsyncAdmin(self._caller)

    collection = Verb(lookups.collection)

    async def search(self, q: Any, search_handler: Handler = None, **kwargs: Any) -> R:
        """Run the query `q`. Keywords are Solr's parameters, as in `rows=20, **{"hl.fl": "name"}`.

        Returns `AsyncResults`, or an instance of the option `results_cls`. With `cursorMark="*"`,
        `async for` over the results follows the cursor through every page.
        """
        operation: Operation[R] = reading.search(
            self._caller.context(), q, search_handler, kwargs, self.search
        )
        return await self._caller.run_async("search", operation)

    if TYPE_CHECKING:  # see `Verbs`

        async def more_like_this(
            self, q: Any, mltfl: Any, handler: Handler = "mlt", **kwargs: Any
        ) -> R: ...
        @overload
        async def get(
            self, id: Id, *, route: Any = None, into: None = None, **params: Any
        ) -> Document | None: ...
        @overload
        async def get(
            self, id: Id, *, route: Any = None, into: type[T], **params: Any
        ) -> T | None: ...
        @overload
        async def get(
            self, id: Iterable[Any], *, route: Any = None, into: None = None, **params: Any
        ) -> list[Document]: ...
        @overload
        async def get(
            self, id: Iterable[Any], *, route: Any = None, into: type[T], **params: Any
        ) -> list[T]: ...
        async def get(self, id: Any, **params: Any) -> Any: ...

        @overload
        async def find(
            self, query: Query, *, into: None = None, **options: Unpack[FindKeywords]
        ) -> Page[Document]: ...
        @overload
        async def find(
            self, query: Query, *, into: type[T], **options: Unpack[FindKeywords]
        ) -> Page[T]: ...
        async def find(self, query: Query, **options: Any) -> Any: ...

        async def modify(
            self,
            id: Id,
            change: Callable[[D], D],
            *,
            into: type[D] | None = None,
            route: Any = None,
            commit: bool | None = None,
        ) -> D | None: ...

    def scan(
        self,
        q: Any = "*:*",
        *,
        fq: Any = None,
        fields: str | Iterable[str] | None = None,
        resume: str | None = None,
        reindexable: bool = False,
        into: type[D] | None = None,
        **params: Any,
    ) -> AsyncScan[D]:
        """Read every document that matches `q` and the filters `fq`, in no particular order.

        Each one that matches throughout comes exactly once. `resume` is an earlier scan's
        `checkpoint`. With `reindexable`, documents come as they were indexed, with their children.
        `into` is a dataclass or a pydantic model for them.
        Further keywords are Solr's parameters, such as `df`. The `timeout` is for each wait.
        """
        return AsyncScan(
            self._caller, {"q": q, "fq": fq, **params}, fields, resume, reindexable, into
        )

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
        return await index_all(self.indexer(**with_failure_limit(options)), documents)

    def indexer(self, **options: Unpack[IndexKeywords]) -> AsyncIndexer:
        """An `AsyncIndexer`, with `solrroute.Indexer`'s options, for sources that never end."""
        return AsyncIndexer(self._caller, options)

    @property
    def _caller(self) -> Caller:
        return _AsyncCaller(self)


class _AsyncCaller(ClientCaller):
    client: AsyncSolr[Any]

    def loop_settings(self, recorder: CallRecorder) -> CallSettings:
        settings = self.settings(recorder)
        settings.may_wait = False
        if settings.target.environment.http is None:
            settings.launch = partial(self.client._connections.launch, settings.target.http)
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
