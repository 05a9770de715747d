"""All of `Cluster` but `client`, which has to stand beside the class that it makes."""

import asyncio
import contextlib
import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import requests
from reactivex import Observable

from solrroute.client.admin import Admin
from solrroute.client.copies import Blueprint
from solrroute.cluster.runtime import Runtime
from solrroute.cluster.settings import ClusterSettings, Rewrite
from solrroute.cluster.source import Interests
from solrroute.concurrency.process import ClosesOnExit, PerProcess
from solrroute.concurrency.streams import observable
from solrroute.drivers import blocking
from solrroute.drivers.runner import CallSettings
from solrroute.errors import ClosedError, SolrRouteError, check_above_zero
from solrroute.http.credentials import Certificate, Credentials, FilePath, Tls
from solrroute.model.collection import Collection
from solrroute.model.events import Event
from solrroute.model.snapshot import refuse_several
from solrroute.model.state import ClusterState
from solrroute.operations import cluster as operations
from solrroute.operations.context import Context, deadline_in
from solrroute.operations.effects import Operation
from solrroute.operations.options import CREDENTIAL_NAMES, DEFAULT_TIMEOUT, Options
from solrroute.zookeeper.settings import DEFAULT_SESSION_TIMEOUT

T = TypeVar("T")

# How long `watch` waits to learn whether its name is an alias of several collections.
_ALIAS_CHECK_SECONDS = 2.0
_NO_OPTIONS = Options({})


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
            self._run(operations.await_state, self._timeout)
        return self._runtime.get().state

    def collection(self, name: str, *, follow_aliases: bool = True) -> Collection:
        """A collection, or the one behind an alias, as it is now. It is followed from here on.

        Raises `CollectionNotFoundError` if there is none of that name. With `follow_aliases=False`
        it gives the collection of that name that an alias shadows.
        """
        if not self._runtime.get().state.resolve(name):
            _warn_on_event_loop("`await solr.collection(name)`")
        find = partial(operations.collection, name=name or "", follow_aliases=follow_aliases)
        return self._run(find, self._timeout)

    def collection_names(self) -> frozenset[str]:
        """The names of all collections. They are followed from here on; their states are not."""
        if self._runtime.get().state.all_names is None:
            _warn_on_event_loop("`await asyncio.to_thread(cluster.collection_names)`")
        return self._run(operations.collection_names, self._timeout)

    def watch(self, name: str) -> Observable[Collection | None]:
        """A collection's present value, then each change; None while it does not exist."""
        runtime = self._runtime.get()
        if not runtime.state.is_loaded:
            _warn_on_event_loop("AsyncSolr's `watch()`")
            with contextlib.suppress(SolrRouteError):
                self._run(operations.await_state, _ALIAS_CHECK_SECONDS)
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

        def context() -> Context:
            credentials = {n: getattr(self._settings.credentials, n) for n in CREDENTIAL_NAMES}
            options = Options({"timeout": self._timeout, **credentials})
            return Context(self._runtime.get(), options, None, 0).with_new_deadline()

        def run(_method: str, operation: Operation[T]) -> T:
            return blocking.run(operation, self._call_settings())

        return Admin(self, context, run, self._call_settings)

    def ask_node(
        self, url: str, path: str, params: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Send one GET to the node with this advertised base URL, and return Solr's decoded reply.

        It has the cluster's credentials and `rewrite_url`, but no failover and no second attempt.
        """
        ask = partial(operations.ask_node, url=url, path=path, params=params or {})
        return self._run(ask, self._timeout)

    def _run(self, operation: Callable[[Context], Operation[T]], timeout: float | None) -> T:
        runtime = self._runtime.get()
        context = Context(runtime, _NO_OPTIONS, None, deadline_in(timeout, runtime.clock))
        return blocking.run(operation(context), self._call_settings())

    def _call_settings(self) -> CallSettings:
        return CallSettings(self._runtime.get(), self._settings.credentials)


def _warn_on_event_loop(instead: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    message = f"This Cluster has to wait for state, which blocks the event loop. Use {instead}."
    warnings.warn(message, RuntimeWarning, stacklevel=3)
