"""The options and the state that the blocking and the asyncio client have in common."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar, Unpack, cast, overload
from urllib.parse import quote

from reactivex import Observable

from solrroute._client.cluster import ClusterBase
from solrroute._client.handle import CollectionHandle, Stats
from solrroute._client.option_attributes import OptionAttributes
from solrroute._client.runtime import Runtime
from solrroute._client.settings import SourceKeywords, with_name
from solrroute._client.verbs import Verbs
from solrroute._engine.caller import Caller
from solrroute._engine.drivers.observing import CallObserver, CallRecorder
from solrroute._engine.drivers.runner import CallSettings
from solrroute._engine.operation import Context, deadline_in
from solrroute._engine.options import (
    CREDENTIAL_NAMES,
    OptionKeywords,
)
from solrroute._engine.steering import active_node
from solrroute._net.http.credentials import Credentials
from solrroute._net.streams import Mailbox, observable
from solrroute.errors import ConfigurationError
from solrroute.query import Query, has

C = TypeVar("C", bound=ClusterBase)


class ConnectKeywords(OptionKeywords, SourceKeywords, total=False):
    pass


class ClientBase(OptionAttributes, Verbs, Generic[C]):
    _cluster_type: type[C]
    _scope: Query | None = None
    _speaks_for_cluster = False  # whether the cluster is its own, and takes its credentials

    def __init__(
        self, source: str | Sequence[str] | C, collection: str | None, options: Mapping[str, Any]
    ) -> None:
        options, (source, collection) = dict(options), with_name(source, collection)
        of_cluster = {n: options.pop(n) for n in SourceKeywords.__annotations__ if n in options}
        self._set_options(options)
        if not isinstance(source, ClusterBase):
            of_cluster |= {name: options[name] for name in CREDENTIAL_NAMES if name in options}
            cluster = self._cluster_type(source, timeout=self._options.seconds, **of_cluster)
            self._handle = CollectionHandle(cluster, collection, cluster.close)
        elif of_cluster:
            raise ConfigurationError(f"Give {', '.join(of_cluster)} to the Cluster, not a client.")
        else:
            self._handle = CollectionHandle(source, collection, None)
        inherited = self._handle.settings.credentials
        self._set_options({name: getattr(inherited, name) for name in CREDENTIAL_NAMES})
        self._speaks_for_cluster = self._handle.cluster is not source
        if not self._speaks_for_cluster:
            self._shares_session = True
            self._set_options(options)

    def __getstate__(self) -> dict[str, Any]:
        # Each copy gets a handle of its own, even a view's, so that closing it closes no other.
        handle = self._handle
        return {**vars(self), "_checked": None, "_handle": (handle.blueprint, handle.name)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        blueprint, name = state["_handle"]
        cluster, release = blueprint.for_client()
        vars(self).update(state, _handle=CollectionHandle(cluster, name, release))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self._handle.name!r} in {self.cluster!r}>"

    @overload
    def with_options(self, **options: Unpack[OptionKeywords]) -> Self: ...
    @overload
    def with_options(self, *, results_cls: Any, **options: Unpack[OptionKeywords]) -> Any: ...
    def with_options(self, **options: Any) -> Any:
        """A cheap view of this client with other options. If one is closed, so is the other."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), _speaks_for_cluster=False, _shares_session=True)
        view._set_options(options)
        return view

    __copy__ = with_options

    def scoped(self, filter: Query) -> Self:
        """A view that can read, count, change and delete only the documents that match a filter.

        What the filter cannot confine raises `ConfigurationError`, as `request` and `admin` do. To
        write through it, make the filter of `term` and `any_of`, joined by `&` and `|`.
        """
        if not isinstance(filter, Query) or has(filter, "knn") or has(filter, "fused"):
            raise TypeError("scoped takes a query from solrroute.query, without knn or fuse.")
        view: Self = self.with_options()
        view._scope = filter if self._scope is None else self._scope & filter
        return view

    @property
    def cluster(self) -> C:
        """The `Cluster` that this client gets its state from."""
        return cast(C, self._handle.cluster)

    @functools.cached_property  # which leaves a subclass free to set it
    def collection_name(self) -> str:
        """The collection, alias or core that this client is for."""
        return self._handle.name

    @property
    def active_node(self) -> str | None:
        """The advertised base URL of the leader's node while that is healthy, else another's."""
        return self._active_node(self._handle.runtime())

    @property
    def url(self) -> str:
        """The collection's URL on the active node; empty while there is none."""
        node, name = self.active_node, quote(self._handle.name, safe="")
        return "" if node is None else f"{self._handle.settings.address(node)}/{name}"

    def stats(self) -> Stats:
        """Counts of calls and retries, the nodes being avoided, and the age of the state."""
        return self._handle.stats()

    def set_observer(self, observer_for: Callable[[str], CallObserver] | None) -> None:
        """Have each call of this client and its views observed, as for tracing.

        `observer_for` gets the method's name, and returns a `CallObserver` for that one call. It
        replaces any earlier one, and is no part of a pickle.
        """
        self._handle.observer_for = observer_for

    def watch_active_node(self) -> Observable[str | None]:
        """`active_node` now, then each change."""
        handle = self._handle

        def attach(mailbox: Mailbox[str | None]) -> Callable[[], None]:
            runtime = handle.runtime()

            def value() -> tuple[str | None, ...]:
                if handle.closed:
                    mailbox.end()
                is_known = runtime.state.resolve(handle.name) or runtime.state.lacks(handle.name)
                return (self._active_node(runtime),) if is_known else ()

            return runtime.send_values(mailbox, value, keep_alive=handle)

        handle.runtime()
        return observable(attach)

    def _active_node(self, runtime: Runtime) -> str | None:
        collections, memory = runtime.state.resolve(self._handle.name) or (), runtime.memory
        return active_node(collections, memory.health, memory.slow.avoided)

    def _set_options(self, given: Mapping[str, Any]) -> None:
        super()._set_options(given)
        if self._speaks_for_cluster:  # state over HTTP needs what pysolr code sets afterwards
            credentials = {name: getattr(self, name) for name in CREDENTIAL_NAMES}
            self._handle.settings.credentials = Credentials(**credentials)

    @property
    def _caller(self) -> Caller:
        return ClientCaller(self)


class ClientCaller(Caller):
    """It keeps its client alive, and can be pickled with it."""

    __slots__ = ("client",)

    def __init__(self, client: ClientBase[Any]) -> None:
        self.client = client

    def __repr__(self) -> str:
        return repr(self.client.cluster)

    @property
    def name(self) -> str:
        return self.client._handle.name

    def context(self) -> Context:
        handle, options = self.client._handle, self.client._options
        runtime = handle.runtime()
        deadline = deadline_in(options.seconds, runtime.clock)
        return Context(runtime, options, handle.name, deadline, self.client._scope)

    @property
    def is_scoped(self) -> bool:
        return self.client._scope is not None

    def settings(self, recorder: CallRecorder | None = None) -> CallSettings:
        handle, options = self.client._handle, self.client._options
        how = options.credentials, options.connect_timeout, recorder, handle.is_closed
        # A function of the user's could hang the thread that waits for a reply.
        return CallSettings(
            handle.runtime(),
            *how,
            may_wait=bool(recorder) and not handle.settings.rewrites_by_function,
        )

    def record(self, method: str) -> CallRecorder:
        return self.client._handle.record(method)

    def for_collection(self, name: str, **options: Any) -> Caller:
        return self.client.cluster._caller.for_collection(name, **options)  # type: ignore[no-any-return]
