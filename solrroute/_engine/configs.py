"""Reads a collection's configuration, but only once a call depends on it.

That is before a search is hedged or steered, and before a write is sent a second time or has an id
twice. Other calls cost no request for it.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from solrroute._engine.health import Probe
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._model.collection import Replica
from solrroute._model.solrconfig import SolrConfig
from solrroute._net.http.messages import AttemptResult, Reply

_KEPT_FOR, _ASK_AGAIN_AFTER, _A_SEARCH_WAITS = 60.0, 0.25, 0.2  # seconds
_TRY_LATER = (429, 502, 503, 504)
_UNKNOWN = SolrConfig({})
_NODES_ASKED_AT_ONCE = 2  # since one of them may be the sick one

Key = tuple[str, str]  # a collection, and the `useParams` of the request


@dataclass(slots=True)
class _Entry:
    config: SolrConfig | None = None
    read_at: float = -math.inf
    asked_at: float = -math.inf
    first_asked_at: float = math.inf


class Configs:
    """Safe to share between threads."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._entries: dict[Key, _Entry] = {}
        self._on_change, self._lock = on_change, threading.Lock()

    def is_current(self, key: Key, now: float) -> bool:
        return key in self._entries and now - self._entries[key].read_at < _KEPT_FOR

    def for_a_search(self, key: Key, now: float) -> tuple[SolrConfig | None, float]:
        """It makes do with an old one, and soon with none. Also returns when that will be."""
        entry = self._entries.get(key) or _Entry()
        gives_up_at = entry.first_asked_at + _A_SEARCH_WAITS
        return entry.config or (_UNKNOWN if now >= gives_up_at else None), gives_up_at

    def for_a_write(self, key: Key, now: float) -> SolrConfig | None:
        return self._entries[key].config if self.is_current(key, now) else None

    def outdate(self) -> None:
        for entry in list(self._entries.values()):
            entry.read_at = -math.inf

    def due_probes(self, key: Key, replicas: Sequence[Replica], now: float) -> list[Probe]:
        """What to send to the first of the replicas."""
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            if now < entry.asked_at + _ASK_AGAIN_AFTER:
                return []
            entry.asked_at, entry.first_asked_at = now, min(entry.first_asked_at, now)
        params = {**READABLE_REPLY, "expandParams": "true", "useParams": key[1] or ()}
        query, report = HandlerRequest("GET", "config", params), partial(self._answered, entry)
        cores = list({replica.base_url: replica.core for replica in replicas}.items())
        return [Probe(url, query.to(core), report) for url, core in cores[:_NODES_ASKED_AT_ONCE]]

    def _answered(self, entry: _Entry, _: str, result: AttemptResult | None, now: float) -> None:
        if isinstance(result, Reply) and result.status not in _TRY_LATER:
            config = result.json_object().get("config")
            if isinstance(config, dict) or now - entry.read_at >= _KEPT_FOR:
                entry.config = SolrConfig(config) if isinstance(config, dict) else _UNKNOWN
                entry.read_at = now
            self._on_change()
