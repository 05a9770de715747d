"""The cluster's state from Solr's Collections API, for those who may not reach ZooKeeper."""

import logging
import threading
import time
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

import orjson

from solrroute._client.sources.source import Interests, Publish, Source
from solrroute._engine.drivers import blocking
from solrroute._engine.drivers.runner import CallSettings, Environment, Target
from solrroute._engine.machine import Call
from solrroute._engine.operation import just
from solrroute._engine.request import HandlerRequest
from solrroute._engine.tasks.nodes import AskAnyNode
from solrroute._model.builder import SnapshotBuilder
from solrroute._model.parsing import Json, base_url_of
from solrroute._model.state import ALL_NAMES, ConnectionState, plain_name
from solrroute._net.http.credentials import Credentials
from solrroute._net.threads import start_thread
from solrroute.errors import (
    ClosedError,
    ConfigurationError,
    RejectedError,
    SolrRouteError,
    UnavailableError,
    reworded,
)

# All in seconds.
POLL_INTERVAL = 5.0
_STALE_POLL_INTERVAL = 1.0
_SHORTEST_GAP = 0.25  # between polls, however many calls ask for a refresh
# Doubled after each failure: at first the reason should be known soon, but a slow cluster has to
# get its turn too.
_REQUEST_TIMEOUTS = (0.5, 16.0)
SETTLED_TIMEOUT = 4.0  # the least, once there is a snapshot to go on with
_READING_KEPT_FOR = 2.0

_FEW_COLLECTIONS = 3  # which are read one by one

_log = logging.getLogger("solrroute")


class Reach(Protocol):
    credentials: Credentials  # the user may replace them

    def address(self, base_url: str) -> str: ...


@dataclass
class _Reading:
    """
    Attributes:
        collections: All of them, for a caller who goes through all. Otherwise it is empty.
    """

    overview: Json
    aliases: Json
    taken_at: float
    collections: Json = field(default_factory=dict)

    def has_just_shown(self, names: Set[str]) -> bool:
        is_recent = time.monotonic() - self.taken_at < _READING_KEPT_FOR
        return is_recent and set(map(plain_name, names - {ALL_NAMES})) <= self.collections.keys()


class HttpSource(Source):
    """Keeps to one node while it answers, as nodes hear of a change at different times."""

    def __init__(
        self,
        seeds: Callable[[], Sequence[str]],
        reach: Reach,
        interests: Interests,
        publish: Publish,
    ) -> None:
        super().__init__(interests, publish)
        self._seed_urls, self._reach = seeds, reach
        # The poller's own requests fail over like any others.
        self._nodes = Target(
            lambda url: url if url in seeds() else reach.address(url), Environment()
        )
        self._builder: SnapshotBuilder | None = None
        self._last_used: list[str] = []
        self._learned: list[str] = []
        self._definitions: dict[str, Any] = {}
        self._whole: _Reading | None = None
        self._all_due_at = 0.0
        self._timeout = _REQUEST_TIMEOUTS[0]
        self._wanted, self._urgent = threading.Event(), threading.Event()
        start_thread("poller", self._poll_until_closed)

    def interests_changed(self) -> None:
        self._urgent.set()
        self._wanted.set()

    def refresh(self) -> None:
        self._all_due_at = 0.0
        self._wanted.set()

    def close(self) -> None:
        self._nodes.close()
        self.interests_changed()

    def _poll_until_closed(self) -> None:
        while not self._nodes.closed:
            self._wanted.clear()
            self._urgent.clear()
            try:
                self._poll()
            except ClosedError:
                return
            except Exception as error:
                self._fail(error)
            if not self._nodes.closed and not self._urgent.wait(_SHORTEST_GAP):
                self._wanted.wait(self._all_due_at - time.monotonic())

    def _fail(self, error: Exception) -> None:
        self._timeout = min(2 * self._timeout, _REQUEST_TIMEOUTS[1])
        self._definitions.clear()
        self._all_due_at = time.monotonic() + _STALE_POLL_INTERVAL
        reason = str(error) if isinstance(error, SolrRouteError) else repr(error)
        message = f"Cannot read the cluster's state over HTTP. {reason}"
        if self._state.is_loaded and not self._state.is_stale:
            _log.warning("%s", message)
        trouble = reworded(error, message) if isinstance(error, SolrRouteError) else None
        if not isinstance(trouble, RejectedError | UnavailableError | ConfigurationError):
            trouble = UnavailableError(message)
            trouble.attempts, trouble.__cause__ = getattr(error, "attempts", ()), error.__cause__
        refused = isinstance(error, RejectedError) and error.status in (401, 403)
        connection = ConnectionState.AUTH_FAILED if refused else ConnectionState.SUSPENDED
        self._go_stale(connection, trouble)

    def _poll(self) -> None:
        # A poll for the sake of a new name does not read the other collections again.
        if time.monotonic() >= self._all_due_at:
            self._all_due_at, self._definitions = time.monotonic() + POLL_INTERVAL, {}
            self._whole = None
        known, self._definitions = self._definitions, {}
        names, whole = self._interests.names(), self._whole
        if not (whole and whole.has_just_shown(names)):
            overview = self._status(includeAll="false", liveNodes="true", clusterProperties="true")
            whole = _Reading(overview, self._ask("LISTALIASES"), time.monotonic())
            if ALL_NAMES in names and len(names) > _FEW_COLLECTIONS:
                whole.collections, self._whole = self._status(prs="true")["collections"], whole
        builder = SnapshotBuilder(self._builder, whole.overview["live_nodes"])
        scheme = self._last_used[0].partition(":")[0]
        builder.set_properties(whole.overview.get("properties") or {}, scheme)
        self._learned = sorted(base_url_of(name, builder.url_scheme) for name in builder.live_nodes)
        aliases = {
            "collection": whole.aliases.get("aliases"),
            "collection_metadata": whole.aliases.get("properties"),
        }
        builder.set_aliases("LISTALIASES", orjson.dumps(aliases))
        for name in builder.members(names - {ALL_NAMES}):
            definition = whole.collections.get(name) or known.get(name) or self._definition(name)
            self._add(name, definition, builder)
        if builder.absent or ALL_NAMES in names:
            builder.all_names = frozenset(whole.collections or self._ask("LIST")["collections"])
        self._builder, self._timeout = builder, max(self._timeout, SETTLED_TIMEOUT)
        self._nodes.memory.health.forget_all_but(self._known_nodes(), time.monotonic())
        self._publish(builder.finish(is_polled=True), is_current=not known)

    def _definition(self, name: str) -> Any:
        try:
            # Without `prs`, Solr 10 leaves out the states of a per-replica-state collection.
            return self._status(collection=name, prs="true")["collections"].get(name)
        except RejectedError as error:
            if error.status != 400:
                raise
            return None

    def _add(self, name: str, definition: Any, builder: SnapshotBuilder) -> None:
        if definition is None:
            builder.absent.add(name)
            return
        self._definitions[name] = definition
        states, path = (definition.get("PRS") or {}).get("states"), f"CLUSTERSTATUS of {name}"
        builder.add_collection(name, path, definition, states, definition.get("znodeVersion"))

    def _known_nodes(self) -> list[str]:
        return list(dict.fromkeys([*self._seed_urls(), *self._learned]))

    def _status(self, **params: str) -> Any:
        reply = self._ask("CLUSTERSTATUS", **params)
        if "cluster" not in reply:
            raise UnavailableError(f"{self._last_used[0]} does not answer like SolrCloud.")
        return reply["cluster"]

    def _ask(self, action: str, **params: str) -> Json:
        nodes = self._known_nodes()
        if not nodes:
            raise UnavailableError("No Solr node is known.")
        nodes.sort(key=lambda node: node not in self._last_used)
        params |= {"action": action, "wt": "json"}
        query = HandlerRequest("GET", "admin/collections", params)
        call = Call([AskAnyNode(nodes, query)], time.monotonic() + self._timeout)
        self._perform(call)
        attempt = call.replies[0]
        self._last_used = [attempt.node]
        return attempt.response

    def _perform(self, call: Call) -> None:
        blocking.run(just(call), CallSettings(self._nodes, self._reach.credentials))
