"""Writes what differs between a collection and its source.

Each write names the version that was read, or demands that there is none. So Solr refuses it if
another writer has come between, and sending it twice does no harm.
"""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from solrroute._engine.job import Job
from solrroute._engine.operation import confined
from solrroute._engine.updates import Update, destination, route_to
from solrroute._engine.verdicts import VERSION_CHECKS
from solrroute._features.comparing.diffing import Differ, Fields
from solrroute._features.comparing.findings import Finding, Findings, told_uncompared
from solrroute._features.comparing.reading import has_update_log, show_writes
from solrroute._features.comparing.recent_deletes import ROOM_FOR_OWN_WRITES, RecentDeletes
from solrroute._features.comparing.rows import Source
from solrroute._features.indexing.indexer import Indexer
from solrroute._features.indexing.report import DEFAULT_MAX_FAILURES, Delete, Outcome
from solrroute._features.schema.fetching import fetch_schema
from solrroute._features.searching import reading
from solrroute._features.writing import operations as writing
from solrroute._model.collection import Shard
from solrroute._model.schema import VERSION
from solrroute.errors import ConfigurationError, FailureLimitError

_MUST_BE_ABSENT = -1
_CONFLICT = re.compile("|".join(VERSION_CHECKS))
_VERSION_MET = re.compile(r"expected=-1 actual=(\d+)")
_ID_IS_TAKEN = "Solr has this id already, for a child document or in another spelling."
_MOST_SENDS = 3
_DONE = {"missing": "added", "stale": "updated", "doubtful": "updated", "extra": "deleted"}


@dataclass(frozen=True)
class SyncReport:
    """What `sync` did.

    Attributes:
        unchanged: How many rows Solr already held alike.
        added: How many rows were written that Solr lacked.
        updated: How many rows were written over a document with other values.
        deleted: How many documents were deleted that the source lacks.
        skipped: How many differences were left, because another writer changed them meanwhile.
        failed: The outcomes of the writes that were not applied, as in `Report`.
        unknown: The outcomes of those that may have been applied.
        uncompared: The names of the fields that could not be compared, since Solr does not return
            them or changes their values.
    """

    __module__ = "solrroute"  # for pickles

    unchanged: int = 0
    added: int = 0
    updated: int = 0
    deleted: int = 0
    skipped: int = 0
    failed: list[Outcome] = field(default_factory=list)
    unknown: list[Outcome] = field(default_factory=list)
    uncompared: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return (
            f"<SyncReport: {self.unchanged} unchanged, {self.added} added, {self.updated} updated, "
            f"{self.deleted} deleted, {self.skipped} skipped, {len(self.failed)} failed, "
            f"{len(self.unknown)} unknown{told_uncompared(self.uncompared)}>"
        )


@confined
def sync(
    job: Job,
    /,
    rows: Source,
    q: Any = "*:*",
    fields: Fields = None,
    max_deletes: float = 0.1,
    progress: bool = False,
) -> SyncReport:
    """Make the collection equal to `rows`: add, update and delete only what differs, and commit.

    It takes `rows`, `q`, `fields` and `progress` as `diff` does. What another writer changes
    meanwhile is left alone. It writes nothing if the source raises, or if it would delete a
    larger share of the documents that match `q` than `max_deletes`, which is from 0 to 1.
    """
    if not (isinstance(max_deletes, int | float) and 0 <= max_deletes <= 1):
        raise ConfigurationError(f"max_deletes is a share from 0 to 1, not {max_deletes!r}.")
    with job.showing(progress) as job:
        job = job.with_options(always_commit=None, decoder=None)
        name, failed = job.context.name, _Failures()
        with _watching_deletes(job) as deletes:
            show_writes(job, name)
            differ = Differ(job, q, fields)
            findings = differ.compare(rows, failed.add)
            if (extra := findings.counts()["extra"]) > max_deletes * differ.held:
                raise ConfigurationError(
                    f"It would delete {extra:,} of {differ.held:,} documents, so it has written "
                    "nothing. If the source is whole, raise max_deletes (--max-deletes) to "
                    f"{math.ceil(1000 * extra / differ.held) / 1000}."
                )
            mender = _Mender(job, differ, findings, failed)
            mender.write("updating", ("stale", "doubtful"))
            if (counts := findings.counts())["updated"] and counts["missing"]:
                show_writes(job, name)  # until then, a child that has gone still holds its id
            mender.add_missing(deletes)
        mender.write("deleting", ("extra",))
        job.run(writing.commit, name)
        mender.read_back()
    with contextlib.closing(findings):
        counts = findings.counts()
    return SyncReport(
        findings.same + counts["unchanged"],
        counts["added"],
        counts["updated"],
        counts["deleted"],
        counts["skipped"],
        [each for each in failed if each.status == "failed"],
        [each for each in failed if each.status == "unknown"],
        tuple(sorted(findings.uncompared)),
    )


def _watching_deletes(job: Job) -> RecentDeletes:
    """A source that was read before the call may have what a writer has deleted since."""
    name = job.context.name
    job.run(writing.writable, name)
    schema = job.run(fetch_schema, name)
    version = schema.field(VERSION)
    if not (version and version.kind == "long" and job.run(has_update_log, name)):
        raise ConfigurationError(
            f"{name!r} has no update log, or its {VERSION} is no long, so a sync could overwrite "
            "another writer. Find the differences with diff, and write them with index."
        )
    return RecentDeletes(job, name, schema)


class _Failures(list[Outcome]):
    def add(self, outcome: Outcome) -> None:
        self.append(outcome)
        if len(self) > DEFAULT_MAX_FAILURES:
            raise FailureLimitError(
                f"More than {DEFAULT_MAX_FAILURES} documents failed, so the sync has stopped. "
                f"The last was {outcome.id!r}: {outcome.reason}"
            )


class _Mender:
    """Gives each finding its state.

    It is `unsure` after a conflict that an earlier copy of our own write may have caused.
    """

    def __init__(self, job: Job, differ: Differ, findings: Findings, failed: _Failures) -> None:
        self._job, self._differ, self._findings, self._failed = job, differ, findings, failed
        [self._collection] = job.run(writing.writable, job.context.name)
        self._outcomes: list[Outcome] = []

    def write(self, phase: str, kinds: Collection[str]) -> None:
        with self._indexer() as indexer:
            for page in self._pages(phase, kinds):
                self._write_page(indexer, self._without(page, filter(self._differ.is_newer, page)))

    def add_missing(self, deletes: RecentDeletes) -> None:
        """Solr takes an add that follows a writer's delete, so such a one is taken back."""
        with self._indexer() as indexer:
            for page in self._pages("adding", ("missing",)):
                while page:
                    size = ROOM_FOR_OWN_WRITES if deletes.so_far() else len(page)
                    some, page, before = page[:size], page[size:], deletes.latest_versions()
                    some = self._without(some, self._written_meanwhile(some, deletes))
                    states, gone = self._write_page(indexer, some), deletes.so_far()
                    if late := {f.id: f for f in some if f.id in gone and states[f] == "added"}:
                        versions = deletes.only_adds(set(late), before)
                        undoing = {
                            late[id_]: Delete(id_, late[id_].route, {VERSION: version})
                            for id_, version in versions.items()
                        }
                        self._findings.set_state("skipped", self._send(indexer, undoing))

    def _indexer(self) -> Indexer:
        options: Any = {"commit": False, "keep_failures": False}
        return Indexer(self._job.caller, options | {"on_outcome": self._outcomes.append})

    def _without(self, page: list[Finding], skipped: Iterable[Finding]) -> list[Finding]:
        self._findings.set_state("skipped", left_out := set(skipped))
        return [each for each in page if each not in left_out]

    def read_back(self) -> None:
        """Solr may have made of a row what it held before, and then nothing was updated."""
        for page in self._pages("checking", ("updated",)):
            held, unchanged = self._differ.read_back(page), []
            for each in (each for each in page if each.id in held):
                changed = self._differ.changed_since(each, held[each.id])
                self._findings.uncompared |= set(orjson.loads(each.fields)) - changed
                if not changed:
                    unchanged.append(each)
            self._findings.set_state("unchanged", unchanged)
        for page in self._pages("checking", ("unsure",)):
            held = self._differ.read_back(page)
            for each in page:
                if each.kind == "extra":
                    is_done = each.id not in held
                else:
                    is_done = each.id in held and self._differ.holds_row(each, held[each.id])
                self._findings.set_state(_DONE[each.kind] if is_done else "skipped", [each])

    def _pages(self, phase: str, states: Collection[str]) -> Iterator[list[Finding]]:
        done, total = 0, sum(map(self._findings.counts().__getitem__, states))
        for page in self._findings.pages(*states):
            self._job.show(phase, done, total)
            yield page
            self._job.show(phase, done := done + len(page), total)

    def _written_meanwhile(self, missing: list[Finding], deletes: RecentDeletes) -> list[Finding]:
        """Those for which Solr would see no conflict: deleted, or added on another shard."""
        held, key = set(), self._differ.key
        if not self._is_placed_by_id:
            ids, name = [each.id for each in missing], self._job.context.name
            held = {str(d[key]) for d in self._job.run(reading.get, name, ids, None, {"fl": key})}
        return [each for each in missing if each.id in deletes.ids or each.id in held]

    def _write_page(self, indexer: Indexer, page: list[Finding]) -> dict[Finding, str]:
        """A row that belongs on another shard now is added first, so a bad one loses nothing."""
        writes, moves = dict[Finding, Any](), dict[Finding, Any]()
        for each in page:
            if each.kind == "extra":
                writes[each] = self._delete(each)
            elif each.kind == "missing":
                writes[each] = _document(each, _MUST_BE_ABSENT)
            elif (shard := self._shard_for(each)) is self._shard_of(each):
                writes[each] = _document(each, each.version)
            elif shard and each.route:
                writes[each], moves[each] = _document(each, _MUST_BE_ABSENT), self._delete(each)
            else:
                self._fail(each, Outcome("failed", each.id, None, "It names no shard.", None))
        states = self._send(indexer, writes)
        added = (each for each in moves if states[each] in ("updated", "unsure"))
        states |= self._send(indexer, {each: moves[each] for each in added})
        for state in set(states.values()):
            self._findings.set_state(state, [each for each in states if states[each] == state])
        return states

    def _send(self, indexer: Indexer, writes: dict[Finding, Any]) -> dict[Finding, str]:
        states: dict[Finding, str] = {}
        for count in range(1, _MOST_SENDS + 1):
            self._outcomes.clear()
            for finding in (each for each in writes if each not in states):
                indexer.add(writes[finding], token=finding)
            indexer.flush()
            for outcome in self._outcomes:
                finding = outcome.token
                if outcome.status == "indexed":
                    states[finding] = _DONE[finding.kind]
                elif finding.kind == "missing" and self._has_met_an_older(outcome):
                    states[finding] = "failed"
                    self._fail(finding, replace(outcome, reason=_ID_IS_TAKEN))
                elif outcome.status == "failed" and _CONFLICT.search(outcome.reason):
                    states[finding] = "skipped" if count == 1 else "unsure"
                elif outcome.status == "failed" or count == _MOST_SENDS:
                    states[finding] = outcome.status
                    self._fail(finding, outcome)
        return states

    def _has_met_an_older(self, outcome: Outcome) -> bool:
        found = _VERSION_MET.search(outcome.reason)
        return bool(found and self._differ.was_there_before(int(found[1])))

    def _fail(self, finding: Finding, outcome: Outcome) -> None:
        document = orjson.loads(finding.body) if finding.body else Delete(finding.id)
        self._failed.add(replace(outcome, document=document, token=finding.place or None))

    def _delete(self, finding: Finding) -> Delete:
        shard = self._shard_of(finding)
        return Delete(finding.id, shard and route_to(shard), {VERSION: finding.version})

    def _shard_of(self, finding: Finding) -> Shard | None:
        """Where Solr holds it. None if its id says so, or there is only one shard."""
        if self._is_placed_by_id:
            return None
        return self._collection.shard(self._differ.parts[finding.part].shard)

    def _shard_for(self, finding: Finding) -> Shard | None:
        """Where the indexer would send the row."""
        if self._is_placed_by_id:
            return None
        update = Update(finding.id, finding.id, finding.body, route=finding.route)
        place = destination(update, self._collection)
        return place if isinstance(place, Shard) else None

    @property
    def _is_placed_by_id(self) -> bool:
        return self._collection.router.reads_id or len(self._collection.active_shards) == 1


def _document(finding: Finding, version: int) -> dict[str, Any]:
    return {**orjson.loads(finding.body), VERSION: version}
