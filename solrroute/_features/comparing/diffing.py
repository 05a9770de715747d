"""Compares a collection with its source. Solr is read first, so that the source is the newer."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import orjson

from solrroute._engine.job import Job
from solrroute._engine.lookups import resolve
from solrroute._engine.operation import confined
from solrroute._engine.updates import Update, destination
from solrroute._features.comparing.as_stored import AsStored, form_of_given
from solrroute._features.comparing.comparison import Comparison, Digester, Expected
from solrroute._features.comparing.findings import Diff, Finding, Findings, Kind
from solrroute._features.comparing.reading import ANY_FIELD, Reader
from solrroute._features.comparing.rows import Row, Rows, Source
from solrroute._features.comparing.update_chain import processors
from solrroute._features.indexing.report import Outcome
from solrroute._features.scanning.fields import is_made_by_solr
from solrroute._features.scanning.position import Part
from solrroute._features.scanning.selection import Selection
from solrroute._features.schema.field_lists import is_glob, matches
from solrroute._features.searching import confining
from solrroute._features.writing.encoding import Encoder
from solrroute._model.collection import Shard
from solrroute._model.schema import INTERNAL_FIELDS, NEST_PATH, VERSION
from solrroute._model.values import Document
from solrroute.errors import ConfigurationError

Fields = str | Iterable[str] | None


@confined
def diff(
    job: Job, /, rows: Source, q: Any = "*:*", fields: Fields = None, *, progress: bool = False
) -> Diff:
    """Compare what Solr has committed with `rows`, and change nothing.

    `rows` are documents in any order, a frame, or another client's scan. `q` is the part of the
    collection that they stand for. With `fields`, only those are compared, such as one timestamp.
    With `progress`, the phases are shown on standard error.
    """

    def refuse(failure: Outcome) -> None:
        raise ConfigurationError(f"Row {failure.token:,} cannot be compared. {failure.reason}")

    with job.showing(progress) as job:
        return Diff(Differ(job, q, fields).compare(rows, refuse))


class Differ:
    """
    Attributes:
        held: How many documents Solr had in the part that was compared.
        parts: The shards, by the numbers that findings have for them.
    """

    def __init__(self, job: Job, q: Any, fields: Fields) -> None:
        self._job, name = job.with_options(decoder=None), job.context.name
        self._selection = replace(
            Selection.of({"q": q}, fields, True), leaders_only=True, may_lose=ANY_FIELD
        )
        self._fields = self._selection.fields
        if job.context.scope is not None:
            confining.check_params({"q": q})
        collection, *others = job.run(resolve, name)
        if others or name in job.context.cluster.state.routed_aliases:
            raise ConfigurationError(f"{name!r} is not known to be one collection. Name just one.")
        self._collection = collection
        self._reader = Reader(self._job, name, ANY_FIELD, leaders_only=True)
        layout = self._layout = self._reader.layout
        self.key = layout.key
        self._check_fields_come_back()
        self._as_stored = AsStored(layout, job.run(processors, name))
        has_paths = NEST_PATH in layout.known_schema.names
        self._digester = Digester(layout.known_schema, (), has_paths=has_paths, form=form_of_given)
        encoder = Encoder(layout.key, collection.router, custom=job.context.options.custom_encoder)
        self._rows, self._findings = Rows(layout, encoder), Findings()
        self._is_compared: dict[str, bool] = {}  # for each name that it has met
        self.held, self.parts = 0, list[Part]()

    def compare(self, source: Source, on_failure: Callable[[Outcome], None]) -> Findings:
        """`on_failure` hears of each row that cannot be encoded, whose document is left alone."""
        with contextlib.closing(Comparison(self._digester)) as comparison:
            names = self._read_solr(comparison)
            done = 0
            for rows in self._rows.in_batches(source, names):
                self._job.show("comparing", done := done + len(rows))
                if id_ := comparison.meet([row.id for row in rows]):
                    raise ConfigurationError(f"The source has the id {id_!r} more than once.")
                for failure in [row.failure for row in rows if row.failure]:
                    on_failure(failure)
                if names:
                    rows = self._without_equal(rows, comparison)
                held = comparison.take(row.id for row in rows)
                if names:
                    held = {id_: self._digested(copies, names) for id_, copies in held.items()}
                self._findings.add([f for r in rows for f in self._judge(r, held.get(r.id, []))])
            self._findings.add(
                Finding("extra", id_, version=each.version, part=each.part)
                for id_, each in comparison.left()
            )
        self._check_fields_were_met()
        if not self._selection.is_everything:
            self._look_outside_the_query()
        self._findings.uncompared |= self._digester.unreadable | self._digester.uncertain
        self._findings.uncompared.update(filter(self._is_unseen, self._layout.in_index))
        return self._findings

    def is_newer(self, finding: Finding) -> bool:
        """Whether Solr's document was written after we began, and so may be ahead of the source."""
        tallies = self._layout.tallies
        own = tallies.get(self.parts[finding.part])  # None if a split has made its shard since
        latest = (t.latest_version if t.found else 0 for t in ([own] if own else tallies.values()))
        return finding.version > min(v if isinstance(v, int) else math.inf for v in latest)

    def was_there_before(self, version: int) -> bool:
        latest = [tally.latest_version for tally in self._layout.tallies.values()]
        return version <= max((each for each in latest if isinstance(each, int)), default=0)

    def read_back(self, findings: list[Finding]) -> dict[str, Document]:
        pages = self._reader.with_ids([each.id for each in findings])
        return {str(i): d for page in pages for i, d in zip(page.ids, page.documents, strict=True)}

    def changed_since(self, finding: Finding, document: Document) -> set[str]:
        """Those of the finding's fields in which the document is not what Solr held before."""
        before, now = self._digester.unlike(finding.digest, document)
        return (before | now).intersection(orjson.loads(finding.fields))

    def holds_row(self, finding: Finding, document: Document) -> bool:
        names = self._differing(self._digester.digest(document), self._stored(finding.body))
        return names <= self._as_stored.altered

    def _is_unseen(self, name: str) -> bool:
        """Whether Solr may hold values in it that no row has, and that we would not see."""
        schema = self._layout.known_schema
        is_derived = schema.sources_of(name) or is_made_by_solr(name, schema, self._layout.in_index)
        return self._selection.includes(name) and not (schema.comes_back(name) or is_derived)

    def _read_solr(self, comparison: Comparison) -> tuple[str, ...]:
        """Returns the names of the fields whose values it has kept in place of digests, if any.

        Most rows then have the same JSON, and need no closer look.
        """
        names = self._single_fields()
        flat = replace(self._selection, fields=(self.key, VERSION, *names), reindexable=False)
        for page in self._reader.pages(flat if names else replace(self._selection, fields=None)):
            ids, part = list(map(str, page.ids)), self._number(page.part)
            if names:
                columns = [[each.get(name) for each in page.documents] for name in names]
                versions = [int(each.get(VERSION, 0)) for each in page.documents]
                comparison.expect_values(ids, zip(*columns, strict=True), versions, part)
            else:
                by_id = dict(zip(ids, map(self._narrowed, page.documents), strict=True))
                comparison.expect_held(by_id, [each[0] for each in page.versions], part)
            self.held += len(ids)
            self._job.show("reading Solr", self.held, self._reader.total)
        self._is_compared |= dict.fromkeys(names, True)
        return names

    def _single_fields(self) -> tuple[str, ...]:
        """Those that are compared, if each has one plain value and no document has children."""
        schema, names = self._layout.known_schema, self._fields or ()
        for name in names:
            field = schema.field(name) if name in self._layout.in_index else None
            if (
                not field
                or field.has("multiValued")
                or field.kind == "vector"
                or schema.sources_of(name)
            ):
                return ()
        return names if names and schema.field(VERSION) and self._reader.has_only_roots() else ()

    def _without_equal(self, rows: list[Row], comparison: Comparison) -> list[Row]:
        values = {row.id: row.values for row in rows if row.values}
        unequal = comparison.unequal(values)
        self._findings.same += len(values) - len(unequal)
        return [row for row in rows if not row.values or row.id in unequal]

    def _digested(self, copies: list[Expected], names: Sequence[str]) -> list[Expected]:
        documents = (dict(zip(names, orjson.loads(each.digest), strict=True)) for each in copies)
        digests = map(self._digester.digest, documents)
        return [Expected(d, *each[1:]) for each, d in zip(copies, digests, strict=True)]

    def _judge(self, row: Row, copies: list[Expected]) -> Iterator[Finding]:
        """Of copies on several shards, those that are not on the row's own are extra."""
        if row.failure:
            return
        if len(copies) > 1:
            own = destination(Update(row.id, row.id, row.body, route=row.route), self._collection)
            if isinstance(own, Shard):
                copies.sort(key=lambda copy: self.parts[copy.part].shard != own.name)
        for copy in copies[1:]:
            yield Finding("extra", row.id, version=copy.version, part=copy.part)
        ours: Any = {"body": row.body, "route": row.route, "place": row.place}
        document = self._narrowed(self._stored(row.body))
        if not copies:
            self._digester.digest(document)  # to learn which fields cannot be compared
            yield Finding("missing", row.id, **ours)
        elif finding := self._finding(row.id, copies[0], document, ours):
            yield finding

    def _finding(self, id_: str, held: Expected, document: Document, ours: Any) -> Finding | None:
        if not (names := self._differing(held.digest, document)):
            self._findings.same += 1
            return None
        self._findings.uncompared |= names & self._as_stored.altered
        sure = names - self._as_stored.altered
        kind: Kind = "stale" if sure else "doubtful"
        return Finding(kind, id_, orjson.dumps(sorted(sure or names)), *held, **ours)

    def _differing(self, digest: bytes, document: Document) -> set[str]:
        in_solr, in_row = self._digester.unlike(digest, document)
        return in_row | (in_solr - self._as_stored.added) if in_solr else in_row

    def _look_outside_the_query(self) -> None:
        """A document whose value has drifted may no longer match. It is stale, and not missing."""
        for findings in self._findings.pages("missing"):
            by_id = {each.id: each for each in findings}
            for page in self._reader.with_ids([*by_id]):
                ids, found = list(map(str, page.ids)), []
                for id_, held, (version, *_) in zip(
                    ids, page.documents, page.versions, strict=True
                ):
                    old = by_id[id_]
                    ours = {"body": old.body, "route": old.route, "place": old.place}
                    there = Expected(self._digester.digest(held), version, self._number(page.part))
                    found.append(self._finding(id_, there, self._stored(old.body), ours))
                self._findings.set_state("found elsewhere", map(by_id.__getitem__, ids))
                self._findings.add(filter(None, found))

    def _stored(self, body: bytes) -> Document:
        return self._as_stored.document(orjson.loads(body), has_children=body.rfind(b"{") > 0)

    def _narrowed(self, document: Document) -> Document:
        if not (fields := self._fields):
            return document
        known = self._is_compared
        if not known.keys() >= document.keys():
            known |= {name: matches(name, fields) for name in document}
        return {name: value for name, value in document.items() if known[name]}

    def _number(self, part: Part) -> int:
        if part not in self.parts:
            self.parts.append(part)
        return self.parts.index(part)

    def _check_fields_come_back(self) -> None:
        for name in self._fields or ():
            is_lost = not (is_glob(name) or self._layout.known_schema.comes_back(name))
            if is_lost or name in INTERNAL_FIELDS:
                why = "Solr does not return it" if is_lost else "it is Solr's own"
                raise ConfigurationError(f"{name!r} cannot be compared, as {why}.")

    def _check_fields_were_met(self) -> None:
        """Or else a misspelt name would make everything equal."""
        for name in self._fields or ():
            if self._is_compared and not any(matches(met, [name]) for met in self._is_compared):
                raise ConfigurationError(f"No row and no document has the field {name!r}.")
