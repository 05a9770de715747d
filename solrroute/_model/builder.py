"""Builds the next snapshot from a source's documents, falling back on what was last good."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from immutabledict import immutabledict

from solrroute._model.collection import Collection
from solrroute._model.parsing import (
    Json,
    UnreadableError,
    decode,
    has_replica_states,
    parse_aliases,
    parse_collection,
)
from solrroute._model.rebuild_marker import PROPERTY
from solrroute._model.state import ConnectionState, Snapshot, members
from solrroute.errors import SolrRouteError

S = TypeVar("S")
T = TypeVar("T")

_log = logging.getLogger("solrroute")


class _Parsed(NamedTuple):
    source: object
    value: Any
    error: str | None


class _Inputs(NamedTuple):
    definition: Any
    replica_states: frozenset[str] | None
    live_nodes: frozenset[str]
    url_scheme: str
    version: int | None


class SnapshotBuilder:
    """One pass over the source. Whatever is unchanged since `previous` is not parsed again."""

    def __init__(self, previous: "SnapshotBuilder | None", live_nodes: Iterable[str]) -> None:
        self.live_nodes = frozenset(live_nodes)
        self.url_scheme = "http"
        self.absent: set[str] = set()
        self.all_names: frozenset[str] | None = None
        self.rejoined: dict[str, frozenset[str]] = {}
        self.trouble: SolrRouteError | None = None
        self._preference = ""
        self._aliases: immutabledict[str, tuple[str, ...]] = immutabledict()
        self._routed: frozenset[str] = frozenset()
        self._unreadable: dict[str, str] = {}
        self._parsed: dict[str, _Parsed] = {}
        self._collections: dict[str, tuple[_Inputs, Collection]] = {}
        self._old_parsed: dict[str, _Parsed] = previous._parsed if previous else {}
        self._old_unreadable: dict[str, str] = previous._unreadable if previous else {}
        self._old_collections: dict[str, tuple[_Inputs, Collection]] = (
            previous._collections if previous else {}
        )

    def decoded(self, path: str, data: bytes) -> Json | None:
        """A znode's JSON: the last good one if it is garbled, None if there never was one."""
        return self._parse(path, data, decode)

    def set_aliases(self, path: str, data: bytes | None) -> bool:
        """Returns whether the aliases are known."""

        def parse(data: bytes | None) -> tuple[immutabledict[str, tuple[str, ...]], frozenset[str]]:
            aliases, routed = parse_aliases(decode(data) if data else {})
            return immutabledict(aliases), routed

        parsed = self._parse(path, data, parse)
        if parsed:
            self._aliases, self._routed = parsed
        return parsed is not None

    def set_properties(self, properties: Json, default_scheme: str = "http") -> None:
        self.url_scheme = str(properties.get("urlScheme") or default_scheme)
        self._preference = str(properties.get("defaultShardPreferences") or "")

    def members(self, names: Iterable[str]) -> list[str]:
        """The collections behind these names."""
        return sorted({member for name in names for member in members(name, self._aliases)})

    def add_collection(
        self,
        name: str,
        path: str,
        definition: Any,
        replica_states: Iterable[str] | None,
        version: int | None = None,
    ) -> None:
        states = None if replica_states is None else frozenset(replica_states)
        try:
            if definition is None:
                raise UnreadableError(f"it does not describe {name!r}")
            self._build(name, definition, states, version)
        except UnreadableError as error:
            self._note(path, str(error))
            self.keep_collection(name, states if has_replica_states(definition) else None)

    def keep_collection(self, name: str, replica_states: frozenset[str] | None = None) -> None:
        """Carry the last good definition over. Its replicas still follow the live nodes."""
        if name in self._old_collections:
            old, _ = self._old_collections[name]
            self._build(name, old.definition, replica_states or old.replica_states, old.version)

    def finish(self, *, is_polled: bool = False) -> Snapshot:
        inputs = [(name, each) for name, (each, _) in self._collections.items()]
        return Snapshot(
            live_nodes=self.live_nodes,
            aliases=self._aliases,
            collections=immutabledict((name, c) for name, (_, c) in self._collections.items()),
            connection=ConnectionState.AUTH_FAILED if self.trouble else ConnectionState.CONNECTED,
            is_loaded=True,
            is_stale=self.trouble is not None,
            trouble=self.trouble,
            absent=frozenset(self.absent),
            unreadable=immutabledict(self._unreadable),
            all_names=self.all_names,
            routed_aliases=self._routed,
            url_scheme=self.url_scheme,
            default_preference=self._preference,
            is_polled=is_polled,
            versions=immutabledict(
                (n, each.version) for n, each in inputs if each.version is not None
            ),
            rejoined=immutabledict((name, nodes) for name, nodes in self.rejoined.items() if nodes),
            rebuild_markers=immutabledict(
                (name, str(marker))
                for name, each in inputs
                if (marker := each.definition.get(PROPERTY))
            ),
            with_replica_states=frozenset(
                name for name, each in inputs if has_replica_states(each.definition)
            ),
        )

    def _build(
        self, name: str, definition: Any, states: frozenset[str] | None, version: int | None
    ) -> None:
        inputs = _Inputs(definition, states, self.live_nodes, self.url_scheme, version)
        old = self._old_collections.get(name)
        if old and old[0] == inputs:
            self._collections[name] = inputs, old[1]
        else:
            collection = parse_collection(
                name, definition, self.live_nodes, states, self.url_scheme
            )
            self._collections[name] = inputs, collection

    def _parse(self, path: str, source: S, parse: Callable[[S], T]) -> T | None:
        parsed = self._parsed.get(path) or self._old_parsed.get(path)
        if parsed is None or parsed.source != source:
            try:
                parsed = _Parsed(source, parse(source), None)
            except UnreadableError as error:
                parsed = _Parsed(source, parsed.value if parsed else None, str(error))
        self._parsed[path] = parsed
        if parsed.error:
            self._note(path, parsed.error)
        value: T | None = parsed.value
        return value

    def _note(self, path: str, reason: str) -> None:
        if path not in self._unreadable:
            self._unreadable[path] = reason
            if self._old_unreadable.get(path) != reason:
                _log.warning("Keeping the last good state, as %r is unreadable: %s", path, reason)
