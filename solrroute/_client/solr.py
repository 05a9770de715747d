"""The blocking client, and `Cluster`. Each can make the other."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

import pysolr
import requests
from typing_extensions import TypeVar

import solrroute._pysolr_types as pysolr_types  # `from` would load the public names, in a circle
from solrroute._client.base import ClientBase, ConnectKeywords
from solrroute._client.cluster import ClusterBase
from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Operation
from solrroute._engine.options import OptionKeywords
from solrroute._engine.verbs import BlockingVerbs
from solrroute._features.admin.admin import Admin
from solrroute._features.indexing.frames import Table
from solrroute._features.indexing.indexer import Indexer, index_all
from solrroute._features.indexing.report import Delete, IndexKeywords, Report, with_failure_limit
from solrroute._features.scanning.scan import Scan
from solrroute._features.searching import reading
from solrroute._features.searching.finding import FindKeywords, Page
from solrroute._features.searching.reading import Handler, Id
from solrroute._features.writing import raw
from solrroute._model.values import AnyDocument, Document
from solrroute._net.threads import ClosesOnExit, start_thread
from solrroute.query import Query

T = TypeVar("T")
D = TypeVar("D", default=Document)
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


class Solr(ClientBase[Cluster], BlockingVerbs, ClosesOnExit, pysolr_types.Solr, Generic[R]):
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
                self._caller.run("", resolve(self._caller.context()))
        except BaseException:
            start_thread("cleanup", self.close)  # so that the error comes within the time-out
            raise

    def close(self) -> None:
        """Release this client, and its cluster unless it was given one."""
        self._handle.close()

    @property
    def admin(self) -> Admin:
        """Manages the cluster's collections, with this client's credentials and time-out."""
        self._caller.refuse_if_scoped("admin")
        return Admin(self._caller)

    def search(self, q: Any, search_handler: Handler = None, **kwargs: Any) -> R:
        """Run the query `q`. Keywords are Solr's parameters, as in `rows=20, **{"hl.fl": "name"}`.

        Returns pysolr's results, or an instance of the option `results_cls`. With `cursorMark="*"`,
        iterating over the results follows the cursor through every page.
        """
        operation: Operation[R] = reading.search(
            self._caller.context(), q, search_handler, kwargs, self.search
        )
        return self._caller.run("search", operation)

    if TYPE_CHECKING:  # see `Verbs`

        def more_like_this(
            self, q: Any, mltfl: Any, handler: Handler = "mlt", **kwargs: Any
        ) -> R: ...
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
        def get(self, id: Any, **params: Any) -> Any: ...

        @overload
        def find(
            self, query: Query, *, into: None = None, **options: Unpack[FindKeywords]
        ) -> Page[Document]: ...
        @overload
        def find(
            self, query: Query, *, into: type[T], **options: Unpack[FindKeywords]
        ) -> Page[T]: ...
        def find(self, query: Query, **options: Any) -> Any: ...

        def modify(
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
    ) -> Scan[D]:
        """Read every document that matches `q` and the filters `fq`, in no particular order.

        Each one that matches throughout comes exactly once. `resume` is an earlier scan's
        `checkpoint`. With `reindexable`, documents come as they were indexed, with their children.
        `into` is a dataclass or a pydantic model for them.
        Further keywords are Solr's parameters, such as `df`. The `timeout` is for each wait.
        """
        return Scan(self._caller, {"q": q, "fq": fq, **params}, fields, resume, reindexable, into)

    def index(
        self,
        documents: Iterable[AnyDocument | Delete] | Table,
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
        return Indexer(self._caller, options)

    def get_session(self) -> requests.Session:
        """A requests session to customise. From here on the client sends through it."""
        self._caller.refuse_if_scoped("session")
        return super().get_session()

    def _send_request(
        self, method: str, path: str = "", body: Any = None, headers: Any = None, files: Any = None
    ) -> str:
        self._caller.refuse_if_scoped("request")
        operation = raw.send_request(self._caller.context(), method, path, body, headers, files)
        return self._caller.run("request", operation)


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
