"""The blocking client, and `Cluster`. Each can make the other."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Unpack, overload

import pysolr
import requests
from typing_extensions import TypeVar

import solrroute.pysolr_types as pysolr_types  # `from` would load the public names, in a circle
from solrroute.client.admin import Admin
from solrroute.client.base import ClientBase, ConnectKeywords
from solrroute.client.cluster import ClusterBase
from solrroute.client.indexer import Indexer, index_all
from solrroute.client.items import Items, only_once
from solrroute.client.methods import as_method
from solrroute.client.scan import Scan
from solrroute.concurrency.process import ClosesOnExit, start_thread
from solrroute.drivers import blocking
from solrroute.indexing.frames import Table
from solrroute.indexing.options import IndexKeywords, with_failure_limit
from solrroute.indexing.report import Delete, Report
from solrroute.operations import finding, raw, reading, streaming, writing
from solrroute.operations.cluster import resolve
from solrroute.operations.context import Context
from solrroute.operations.effects import Operation
from solrroute.operations.finding import FindKeywords, Page
from solrroute.operations.options import OptionKeywords
from solrroute.operations.reading import Document, Handler, Id
from solrroute.query import Query

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", default=pysolr_types.Results)


class Cluster(ClusterBase):
    """Follows a cluster's state. It connects on first use, and is safe to share between threads.

    Args:
        source: A ZooKeeper connection string such as `zk1:2181,zk2:2181/solr`, one or more Solr
            base URLs, or a registry such as `etcd://e1:2379/services?service=solr`.
        timeout: Seconds to wait for state; None for no limit.
        auth: As for `Solr`, like `token`, `verify`, `cert` and `session`. Its clients inherit them.
        rewrite_url: A mapping or function from an advertised base URL to one that you can reach.
        session_timeout: For ZooKeeper, in seconds.
        zk_auth: `(user, password)` for ZooKeeper. `registry_auth` is the same for a registry.
        zk_tls: Turns TLS on for ZooKeeper. `registry_tls` does for a registry.
    """

    def client(
        self,
        collection: str,
        *,
        lazy: bool = False,
        results_cls: Callable[..., R] | None = None,
        **options: Unpack[OptionKeywords],
    ) -> "Solr[R]":
        """A client that shares this cluster, as from `connect`. Closing it leaves this open."""
        return Solr(self, collection, lazy=lazy, results_cls=results_cls, **options)


def _method(
    operation: Callable[Concatenate[Context, P], Operation[T]],
) -> Callable[Concatenate[Any, P], T]:
    def method(self: "Solr", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(operation.__name__, operation(self._context(), *args, **kwargs))

    return as_method("Solr", method, operation)


class Solr(ClientBase[Cluster], ClosesOnExit, pysolr_types.Solr, Generic[R]):
    """A `pysolr.Solr` that follows a collection and fails over. `connect` makes one.

    It is safe to share between threads. The methods that pysolr has keep its arguments. Its options
    are attributes, which may be set at any time.
    """

    log = pysolr.LOG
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
        try:
            if not lazy:
                self._run("", resolve(self._context()))
        except BaseException:
            start_thread("cleanup", self.close)  # so that the error comes within the time-out
            raise

    def close(self) -> None:
        """Release this client, and its cluster unless it was given one."""
        self._handle.close()

    @property
    def admin(self) -> Admin:
        """Manages the cluster's collections, with this client's credentials and time-out."""
        return Admin(self.cluster, self._context, self._run, self._call_settings)

    add = _method(writing.add)
    delete = _method(writing.delete)
    commit = _method(writing.commit)
    optimize = _method(writing.optimize)
    extract = _method(raw.extract)
    request = _method(raw.request)
    ping = _method(reading.ping)
    suggest_terms = _method(reading.suggest_terms)

    def search(self, q: Any, search_handler: Handler = None, **kwargs: Any) -> R:
        """Run the query `q`. Keywords are Solr's parameters, as in `rows=20, **{"hl.fl": "name"}`.

        Returns pysolr's results, or an instance of the option `results_cls`. With `cursorMark="*"`,
        iterating over the results follows the cursor through every page.
        """
        operation: Operation[R] = reading.search(
            self._context(), q, search_handler, kwargs, self.search
        )
        return self._run("search", operation)

    def more_like_this(self, q: Any, mltfl: Any, handler: Handler = "mlt", **kwargs: Any) -> R:
        """Find documents like the first that matches `q`, judging by the fields in `mltfl`.

        The match's own shard judges which of its words are telling, and all shards are searched.
        """
        operation: Operation[R] = reading.more_like_this(self._context(), q, mltfl, handler, kwargs)
        return self._run("more_like_this", operation)

    @overload
    def get(
        self, id: Id, *, route: Any = None, into: None = None, **params: Any
    ) -> Document | None: ...
    @overload
    def get(self, id: Id, *, route: Any = None, into: type[T], **params: Any) -> T | None: ...
    @overload
    def get(
        self, id: Iterable[Any], *, route: Any = None, into: None = None, **params: Any
    ) -> list[Document]: ...
    @overload
    def get(
        self, id: Iterable[Any], *, route: Any = None, into: type[T], **params: Any
    ) -> list[T]: ...
    def get(self, id: Any, *, route: Any = None, into: Any = None, **params: Any) -> Any:
        """The latest version of a document, committed or not; None if there is none.

        For several ids, it returns those that it finds, in that order. `route` is the value that
        selects the shard, where the id does not; for a child document, it is its root's id.
        `into` is a class for the documents, as for `find`.
        """
        return self._run("get", finding.get(self._context(), id, route, into, params))

    @overload
    def find(
        self, query: Query, *, into: None = None, **options: Unpack[FindKeywords]
    ) -> Page[Document]: ...
    @overload
    def find(self, query: Query, *, into: type[T], **options: Unpack[FindKeywords]) -> Page[T]: ...
    def find(self, query: Query, *, into: Any = None, **options: Unpack[FindKeywords]) -> Any:
        """Search with a query from `solrroute.query`, and return one page of typed results.

        Args:
            query: What to look for. Its scores give the order, unless there is a `sort`.
            into: A dataclass or a pydantic model for the documents. Without it they are dicts.
            filters: Queries that each document must match too.
            fields: Those to return. By default they are those of `into`, or else all.
            sort: Fields with their directions, such as `"year_i desc"`. Ties go by the id.
            offset: How many documents to skip.
            limit: The most documents to return; 10 by default.
            cursor: The `next_cursor` of the page before, in place of an `offset`.
            facets: A name for each facet from `solrroute.facets`.
            highlight: The fields to give snippets of.
            params: Further parameters for Solr, such as `timeAllowed`.
        """
        operation = finding.find(self._context(), time.time(), query, into, **options)
        return self._run("find", operation)

    def scan(
        self,
        q: Any = "*:*",
        *,
        fq: Any = None,
        fields: str | Iterable[str] | None = None,
        resume: str | None = None,
        reindexable: bool = False,
        **params: Any,
    ) -> Scan:
        """Read every document that matches `q` and the filters `fq`, in no particular order.

        Each one that matches throughout comes exactly once. `resume` is an earlier scan's
        `checkpoint`. With `reindexable`, documents come as they were indexed, with their children.
        Further keywords are Solr's parameters, such as `df`. The `timeout` is for each wait.
        """
        return Scan(self, {"q": q, "fq": fq, **params}, fields, resume, reindexable)

    def stream(self, expression: str, **params: Any) -> Iterator[Document]:
        """The rows of a streaming expression as they arrive. It raises unless all of them do."""
        return self._rows("stream", streaming.stream(self._context(), expression, params))

    def sql(self, statement: str, **params: Any) -> Iterator[Document]:
        """The rows of an SQL statement as they arrive. It raises unless all of them do."""
        return self._rows("sql", streaming.sql(self._context(), statement, params))

    def index(
        self,
        documents: Iterable[Mapping[str, Any] | Delete] | Table,
        **options: Unpack[IndexKeywords],
    ) -> Report:
        """Add or delete any number of documents, reading them lazily, and report on each.

        `documents` may also be a pandas or Polars frame, or any Arrow stream, with a row for each.
        A bad document costs only itself. It takes the options of `indexer`, and by default stops
        with `FailureLimitError` past 1,000 failures. Whatever it raises has a `report`.
        """
        return index_all(self.indexer(**with_failure_limit(options)), documents)

    def indexer(self, **options: Unpack[IndexKeywords]) -> Indexer:
        """An `Indexer`, for sources that never end. That class describes the options."""
        return Indexer(self._handle, self._context, self._run, options)

    def _indexer_of_a_copy(self) -> Indexer:
        """A rebuild reads every value back, which also shows what an update chain does."""
        options: IndexKeywords = {"max_failures": 0, "commit": False}
        return Indexer(self._handle, self._context, self._run, options, checks_values=False)

    def get_session(self) -> requests.Session:
        """A requests session to customise. From here on the client sends through it."""
        return super().get_session()

    def _send_request(
        self, method: str, path: str = "", body: Any = None, headers: Any = None, files: Any = None
    ) -> str:
        operation = raw.send_request(self._context(), method, path, body, headers, files)
        return self._run("request", operation)

    _stream = ClientBase._stream_blocking

    def _rows(self, method: str, operation: Operation[None]) -> Iterator[Document]:
        return Items(only_once(self._stream(method, operation)))

    def _run(self, method: str, operation: Operation[T]) -> T:
        with self._handle.record(method) as recorder:
            settings = self._call_settings(recorder)
            settings.may_wait = not self._handle.settings.rewrites_by_function  # which could hang
            return blocking.run(operation, settings)


def connect(
    source: str | Sequence[str] | Cluster,
    collection: str | None = None,
    *,
    lazy: bool = False,
    results_cls: Callable[..., R] | None = None,
    **options: Unpack[ConnectKeywords],
) -> Solr[R]:
    """A client, once its collection's state is loaded.

    `source` is a ZooKeeper connection string, Solr base URLs, a registry's URL or a `Cluster`, and
    `collection` is a collection or an alias. Without `collection`, `source` is a URL as for pysolr,
    such as `http://host:8983/solr/books`, or a list of a standalone leader and its followers.

    With `lazy`, connecting is left to the first call. The other keywords are the client's
    attributes of the same names, and the keywords of `Cluster`.
    """
    return Solr(source, collection, lazy=lazy, results_cls=results_cls, **options)
