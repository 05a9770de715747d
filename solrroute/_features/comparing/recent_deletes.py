"""Follows the deletes in a collection's update logs, while the caller's own source is read.

A document that is added and deleted in that time can be in the source, and leaves no other trace.
"""

import base64
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

from solrroute._engine.job import Job
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.task import Attempt
from solrroute._engine.tasks.core_reads import CurrentRead, on_each_shard
from solrroute._features.searching.reading import answer_to
from solrroute._model.schema import Field, Schema
from solrroute.errors import SolrRouteError

_BETWEEN_LOOKS = 0.2  # seconds
_KEPT_BY_DEFAULT = 100  # updates that a log can list
_ADD, _DELETE_BY_ID = 1, 2
ROOM_FOR_OWN_WRITES = 40  # between two looks, so that the log still lists those of others
_LOCAL = {**READABLE_REPLY, "distrib": "false"}
_LATEST = HandlerRequest("GET", "get", {**_LOCAL, "getVersions": 10 * _KEPT_BY_DEFAULT})


class RecentDeletes:
    """
    Attributes:
        has_gaps: Whether there may have been deletes of other ids, as after a delete by query, or
            more writes between two looks than a log keeps.
    """

    def __init__(self, job: Job, collection: str, schema: Schema) -> None:
        self.ids: set[str] = set()
        self.has_gaps = False
        self._job, self._collection = job, collection
        self._key = schema.unique_key or ""
        self._read_id = _id_reader(schema.field(self._key))
        self._seen: dict[str, set[int]] = {}  # by shard
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._stop_looking = self.follow()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._stop_looking()
        if kind is None:
            self._look()

    def follow(self) -> Callable[[], None]:
        """Returns how to stop."""
        self._look()
        return self._job.repeat("deletes", _BETWEEN_LOOKS, self._look)

    def so_far(self) -> set[str]:
        """The ids, after another look."""
        self._look()
        return self.ids

    def latest_versions(self) -> dict[str, int]:
        """By shard, as of the last look."""
        with self._lock:
            return {shard: max(map(abs, seen)) for shard, seen in self._seen.items() if seen}

    def only_adds(self, ids: set[str], since: Mapping[str, int]) -> dict[str, int]:
        """The version of each id that has surely been added just once since those versions."""
        adds = self._job.run(self._read_adds, self._collection, since)
        return {id_: adds[id_][0] for id_ in ids if len(adds.get(id_, ())) == 1}

    def _read_adds(
        self, context: Context, since: Mapping[str, int]
    ) -> Operation[dict[str, list[int]]]:
        adds: dict[str, list[int]] = {}
        yield from context.call(group := on_each_shard(context.name, _LATEST, CurrentRead))
        for answer in group.answers:
            versions, floor = answer.response["versions"], since.get(answer.shard or "", 0)
            new = [version for version in versions if version > floor]
            if new and min(map(abs, versions)) <= floor:  # so the log has all that came since
                updates = yield from _updates(context, answer, new)
                for kind, version, document, *_ in updates if len(updates) == len(new) else ():
                    if kind & _ADD and isinstance(document, dict):
                        adds.setdefault(str(document.get(self._key)), []).append(version)
        return adds

    def take(self) -> set[str]:
        """The ids since the last time, after another look."""
        self._look()
        with self._lock:
            ids, self.ids = self.ids, set()
        return ids

    def _look(self) -> None:
        with self._lock:
            try:
                self._job.run(self._read_logs, self._collection)
            except SolrRouteError:
                self.has_gaps = True

    def _read_logs(self, context: Context) -> Operation[None]:
        yield from context.call(group := on_each_shard(context.name, _LATEST, CurrentRead))
        is_first = not self._seen
        for answer in group.answers:
            shard, versions = answer.shard or "", set(answer.response["versions"])
            before, self._seen[shard] = self._seen.get(shard), versions
            if is_first:
                continue
            new = versions - (before or set())
            has_overflowed = new == versions and (before or len(new) >= _KEPT_BY_DEFAULT)
            if before is None or has_overflowed:
                self.has_gaps = True
            if before is not None and (deletes := [version for version in new if version < 0]):
                updates = yield from _updates(context, answer, deletes)
                ids = [id_ for kind, _, id_, *_ in updates if kind == _DELETE_BY_ID]
                if len(ids) < len(deletes) or not self._read_id:
                    self.has_gaps = True
                if self._read_id:
                    self.ids.update(map(self._read_id, map(base64.b64decode, ids)))


def _id_reader(key: Field | None) -> Callable[[bytes], str] | None:
    """The log has a deleted id as it is in the index."""
    if key and (key.holds_text or key.solr_class == "UUIDField"):
        return bytes.decode
    bits = {"TrieIntField": 32, "TrieLongField": 64}.get(key.solr_class if key else "")
    return partial(_trie_number, bits) if bits else None


def _trie_number(bits: int, term: bytes) -> str:
    """A byte names the type. The others have seven bits each, and count from the lowest number."""
    number = sum(byte << 7 * place for place, byte in enumerate(reversed(term[1:])))
    return str(number - 2 ** (bits - 1))


def _updates(context: Context, listing: Attempt, versions: list[int]) -> Operation[list[Any]]:
    """Each has its kind, its version, and its document or id."""
    query = HandlerRequest("POST", "get", {**_LOCAL, "getUpdates": ",".join(map(str, versions))})
    task = CurrentRead(context.name, query, listing.collection, listing.shard or "")
    return list((yield from answer_to(context, task)).response["updates"])
