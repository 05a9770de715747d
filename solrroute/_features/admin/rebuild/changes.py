"""Finds what has changed in the old collection, without listing what has not.

What was written has a version above those that are known. What was deleted leaves no trace in the
index, but a document can only leave a past range of versions. So a count shows whether a range is
as it was, and only those that differ are looked into. The update log names most deletes, which
saves that. All of this only finds: the proof that nothing was missed is Solr's fingerprint.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from solrroute._engine.job import Job, Show
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._engine.tasks.core_reads import CurrentRead
from solrroute._features.admin.rebuild.ledger import Ledger
from solrroute._features.admin.rebuild.readiness import fingerprint
from solrroute._features.admin.rebuild.versions import LAST_VERSION, Member, Range
from solrroute._features.comparing.reading import Reader
from solrroute._features.comparing.recent_deletes import RecentDeletes
from solrroute._features.scanning.layout import counts_in
from solrroute._model.schema import ROOT

_PARTS_OF_A_RANGE, _SMALL_RANGE = 64, 1000
_IDS_AT_ONCE, _REQUESTS_AT_ONCE = 5000, 32
_MISSES_BEFORE_LISTING_ALL = 2

_Span = tuple[str, Range]  # a shard, and some of its versions


class Changes:
    """Keeps the ledger's list of versions equal to what the old collection's leaders show."""

    def __init__(self, job: Job, old: Reader, ledger: Ledger, show: Show) -> None:
        self._job, self._old, self._ledger, self._show = job, old, ledger, show
        self._list, self._misses = ledger.versions, 0
        self._known_up_to: dict[str, int] = {}  # by shard
        self._deletes = RecentDeletes(job, old.name, old.layout.known_schema)
        self._following = contextlib.ExitStack()

    def close(self) -> None:
        self._following.close()

    def find(self) -> None:
        shards = self._job.context.cluster.state.collections[self._old.name].active_shards
        names = {shard.name for shard in shards}
        if names != self._known_up_to.keys() or self._misses >= _MISSES_BEFORE_LISTING_ALL:
            self._list_all(names)
            return
        # One round behind, since writes that overlap do not end in the order of their versions.
        new = [(shard, (version + 1, LAST_VERSION)) for shard, version in self._known_up_to.items()]
        self._known_up_to = {shard: self._list.latest(shard) for shard in names}
        self._list_spans(new, also=self._deletes.take())
        self._narrow_down([(s, (0, self._list.latest(s)), self._list.members[s]) for s in names])

    def has_every_write(self) -> bool:
        """A search can lag behind what a leader holds."""
        is_whole = self._list.has_fingerprint(self._job.run(fingerprint, self._old.name))
        self._misses += 0 if is_whole else 1
        return is_whole

    def _list_all(self, shards: set[str]) -> None:
        def members() -> Iterator[Member]:
            done = 0
            for page in self._old.versions():
                self._show("comparing", done := done + len(page), self._old.total)
                yield from page

        self._following.close()
        self._following.callback(self._deletes.follow())
        self._ledger.list_all(members())
        self._known_up_to, self._misses = {s: self._list.latest(s) for s in shards}, 0

    def _list_anew(self, ids: Iterable[str]) -> None:
        listed = sorted(ids)
        for at in range(0, len(listed), _IDS_AT_ONCE):
            self._show("comparing", at, len(listed))
            some = listed[at : at + _IDS_AT_ONCE]
            self._ledger.list_anew(some, [m for page in self._old.versions(some) for m in page])

    def _list_spans(self, spans: Sequence[_Span], also: Iterable[str] = ()) -> None:
        layout, after = self._old.layout, dict.fromkeys(spans)
        roots = set(also)
        while after:
            asked = [(s, layout.ids(v, last, _IDS_AT_ONCE)) for (s, v), last in after.items()]
            for span, response in zip([*after], self._ask(asked), strict=True):
                documents = response["response"]["docs"]
                roots.update(str(each.get(ROOT, each[layout.key])) for each in documents)
                if len(documents) < _IDS_AT_ONCE:
                    del after[span]
                else:
                    after[span] = documents[-1][layout.key]
            self._list_anew(roots)
            roots.clear()

    def _narrow_down(self, spans: list[tuple[str, Range, int]]) -> None:
        """Each comes with the count that it should have."""
        groups = [(shard, [versions], [count]) for shard, versions, count in spans]
        shrunk, grown = list[_Span](), list[_Span]()
        while groups:
            asked = [(s, self._old.layout.counts_of_versions(ranges)) for s, ranges, _ in groups]
            answered, groups = zip(groups, self._ask(asked), strict=True), []
            for (shard, ranges, counts), response in answered:
                found = counts_in(response, ranges)
                for versions, had, has in zip(ranges, counts, found, strict=True):
                    if has != had and len(parts := self._parts(shard, versions, had)) > 1:
                        groups.append((shard, parts, [self._list.count(shard, p) for p in parts]))
                    elif has != had:
                        (shrunk if has < had else grown).append((shard, versions))
        at_once = _IDS_AT_ONCE // _SMALL_RANGE
        for at in range(0, len(shrunk), at_once):
            self._list_anew(
                {id_ for span in shrunk[at : at + at_once] for id_ in self._list.ids(*span)}
            )
        self._list_spans(grown)

    def _parts(self, shard: str, versions: Range, count: int) -> list[Range]:
        if count <= _SMALL_RANGE:
            return [versions]
        return self._list.split(shard, versions, math.ceil(count / _PARTS_OF_A_RANGE))

    def _ask(self, asked: Sequence[tuple[str, HandlerRequest]]) -> Iterator[dict[str, Any]]:
        for at in range(0, len(asked), _REQUESTS_AT_ONCE):
            yield from self._job.run(
                _ask_shards, self._old.name, asked[at : at + _REQUESTS_AT_ONCE]
            )


def _ask_shards(
    context: Context, asked: Sequence[tuple[str, HandlerRequest]]
) -> Operation[list[dict[str, Any]]]:
    tasks = [CurrentRead(context.name, query, context.name, shard) for shard, query in asked]
    yield from context.call(*tasks)
    return [task.answer.response for task in tasks if task.answer]
