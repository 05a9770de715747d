"""All of `Cluster` but `client`, which has to stand beside the class that it makes."""

import asyncio
import contextlib
import copy
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import requests
from reactivex import Observable

from solrroute._client.runtime import Runtime
from solrroute._client.settings import ClusterSettings, Rewrite
from solrroute._client.sources.source import Interests
from solrroute._engine import lookups
from solrroute._engine.caller import Caller
from solrroute._engine.drivers.observing import CallRecorder, Meter
from solrroute._engine.drivers.runner import CallSettings
from solrroute._engine.operation import Context, Operation, deadline_in
from solrroute._engine.options import CREDENTIAL_NAMES, DEFAULT_TIMEOUT, Options
from solrroute._features.admin.admin import Admin
from solrroute._model.collection import Collection
from solrroute._model.state import ClusterState, refuse_several
from solrroute._net.http.credentials import Certificate, Credentials, FilePath, Tls
from solrroute._net.streams import observable
from solrroute._net.threads import ClosesOnExit, PerProcess
from solrroute._net.zookeeper.settings import DEFAULT_SESSION_TIMEOUT
from solrroute.errors import ClosedError, SolrRouteError, check_above_zero
from solrroute.events import Event

T = TypeVar("T")

# How long `watch` waits to learn whether its name is an alias of several collections.
_ALIAS_CHECK_SECONDS = 2.0
_NO_OPTIONS = Options({})


class Blueprint:
    """What a cluster and each of its clients put in a pickle.

    Those that were pickled together get one blueprint back, and so share one new cluster. It closes
    with the last of the clients, unless it was in the pickle itself: then it is the caller's.
    """

    def __init__(self, cluster_type: type, state: object) -> None:
        self._type, self._state = cluster_type, state
        self._cluster: Any = None
        self._clients = weakref.WeakSet[object]()
        self._is_callers = False

    def __reduce__(self) -> tuple[object, ...]:
        return Blueprint, (self._type, self._state)

    def for_caller(self) -> Any:
        self._is_callers = True
        return self._built()

    def for_client(self) -> tuple[Any, Callable[[], None]]:
        """The cluster, and what the client calls when it closes."""

        def release() -> None:
            self._clients.discard(release)
            if not (self._clients or self._is_callers):
                self._cluster.close()

        self._clients.add(release)
        return self._built(), release

    def _built(self) -> Any:
        if self._cluster is None:
            self._cluster = object.__new__(self._type)
            self._cluster.__setstate__(self._state)
        return self._cluster


class ClusterBase(ClosesOnExit):
    def __init__(
        self,
        source: str | Sequence[str],
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        auth: Any = None,
        token: str | Callable[[], str] | None = None,
        verify: bool | FilePath = True,
        cert: Certificate | None = None,
        session: requests.Session | None = None,
        rewrite_url: Rewrite = None,
        session_timeout: float = DEFAULT_SESSION_TIMEOUT,
        zk_auth: tuple[str, str] | None = None,
        zk_tls: Tls | None = None,
        registry_auth: tuple[str, str] | None = None,
        registry_tls: Tls | None = None,
    ) -> None:
        if timeout is not None:
            check_above_zero("timeout", timeout)
        credentials = Credentials(auth, token, verify, cert, session)
        zookeeper, registry = (session_timeout, zk_auth, zk_tls), (registry_auth, registry_tls)
        settings = ClusterSettings(source, credentials, rewrite_url, zookeeper, registry)
        self.__setstate__((settings, timeout))

    def __reduce__(self) -> tuple[object, ...]:
        return Blueprint.for_caller, (self._blueprint,)

    def __copy__(self) -> Self:
        return copy.copy(self._blueprint).for_caller()  # type: ignore[no-any-return]

    def __setstate__(self, state: tuple[ClusterSettings, float | None]) -> None:
        self._settings, self._timeout = state
        self._blueprint = Blueprint(type(self), state)
        self._interests = Interests()
        self._runtime = PerProcess(self, partial(Runtime, self._settings, self._interests))

    def __repr__(self) -> str:
        return f"Cluster({self._settings.source!r})"

    def close(self) -> None:
        """Release threads, sockets and the session, and complete every observable."""
        self._runtime.close()

    @property
    def state(self) -> ClusterState:
        """The cluster's state as it is now. The first use waits for it."""
        if not self._runtime.get().state.is_loaded:
            _warn_on_event_loop("`await solr` first, or `asyncio.to_thread`")
            self._run(lookups.await_state, self._timeout)
        return self._runtime.get().state

    def collection(self, name: str, *, follow_aliases: bool = True) -> Collection:
        """A collection, or the one behind an alias, as it is now. It is followed from here on.

        Raises `CollectionNotFoundError` if there is none of that name. With `follow_aliases=False`
        it gives the collection of that name that an alias shadows.
        """
        if not self._runtime.get().state.resolve(name):
            _warn_on_event_loop("`await solr.collection(name)`")
        find = partial(lookups.collection, name=name or "", follow_aliases=follow_aliases)
        return self._run(find, self._timeout)

    def collection_names(self) -> frozenset[str]:
        """The names of all collections. They are followed from here on; their states are not."""
        if self._runtime.get().state.all_names is None:
            _warn_on_event_loop("`await asyncio.to_thread(cluster.collection_names)`")
        return self._run(lookups.collection_names, self._timeout)

    def watch(self, name: str) -> Observable[Collection | None]:
        """A collection's present value, then each change; None while it does not exist."""
        runtime = self._runtime.get()
        if not runtime.state.is_loaded:
            _warn_on_event_loop("AsyncSolr's `watch()`")
            with contextlib.suppress(SolrRouteError):
                self._run(lookups.await_state, _ALIAS_CHECK_SECONDS)
        refuse_several(name, runtime.state.members(name))
        return observable(lambda mailbox: self._runtime.get().watch(name, mailbox, self))

    @property
    def events(self) -> Observable[Event]:
        """Changes to the cluster and to the collections being followed, from now on."""
        if self._runtime.closed:
            raise ClosedError("This Cluster is closed.")
        return observable(lambda mailbox: self._runtime.get().send_events(mailbox, self))

    @property
    def admin(self) -> Admin:
        """Manages configsets, collections and aliases, and rebuilds collections."""
        return Admin(self._caller)

    def ask_node(
        self, url: str, path: str, params: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Send one GET to the node with this advertised base URL, and return Solr's decoded reply.

        It has the cluster's credentials and `rewrite_url`, but no failover and no second attempt.
        """
        ask = partial(lookups.ask_node, url=url, path=path, params=params or {})
        return self._run(ask, self._timeout)

    def _run(self, operation: Callable[[Context], Operation[T]], timeout: float | None) -> T:
        runtime = self._runtime.get()
        context = Context(runtime, _NO_OPTIONS, None, deadline_in(timeout, runtime.clock))
        return self._caller.run("", operation(context))

    @property
    def _caller(self) -> Caller:
        return _ClusterCaller(self)


class _ClusterCaller(Caller):
    def __init__(self, cluster: ClusterBase) -> None:
        self._cluster = cluster

    def __repr__(self) -> str:
        return repr(self._cluster)

    @property
    def name(self) -> str:
        return self.context().name  # which says why there is none

    def context(self) -> Context:
        cluster = self._cluster
        credentials = {n: getattr(cluster._settings.credentials, n) for n in CREDENTIAL_NAMES}
        options = Options({"timeout": cluster._timeout, **credentials})
        return Context(cluster._runtime.get(), options, None, 0).with_new_deadline()

    def settings(self, recorder: CallRecorder | None = None) -> CallSettings:
        return CallSettings(self._cluster._runtime.get(), self._cluster._settings.credentials)

    def record(self, method: str) -> CallRecorder:
        return CallRecorder(Meter(), None)

    def for_collection(self, name: str, **options: Any) -> Caller:
        client = self._cluster.client(name, **options)  # type: ignore[attr-defined]
        return client._caller  # type: ignore[no-any-return]


def _warn_on_event_loop(instead: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    message = f"This Cluster has to wait for state, which blocks the event loop. Use {instead}."
    warnings.warn(message, RuntimeWarning, stacklevel=3)
