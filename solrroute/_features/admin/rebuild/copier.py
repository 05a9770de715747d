"""Fills the new collection, and brings it up to date with the old one."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from solrroute._engine.job import Job, Show
from solrroute._engine.options import CREDENTIAL_NAMES
from solrroute._features.admin.rebuild.changes import Changes
from solrroute._features.admin.rebuild.earlier_copy import EarlierCopy
from solrroute._features.admin.rebuild.ledger import Entry, Ledger
from solrroute._features.admin.rebuild.plan import Fields, Plan
from solrroute._features.admin.rebuild.verification import Verification
from solrroute._features.admin.rebuild.versions import version_of_tree
from solrroute._features.comparing.reading import Reader, show_writes
from solrroute._features.comparing.recent_deletes import RecentDeletes
from solrroute._features.indexing.frames import as_stream
from solrroute._features.indexing.indexer import Indexer
from solrroute._features.scanning.copied_values import Spelling
from solrroute._features.scanning.position import ScanPage
from solrroute._features.schema.field_lists import matches
from solrroute._features.searching import reading
from solrroute._features.writing import operations as writing
from solrroute._features.writing.encoding import UnfitRow
from solrroute._model.batching import in_batches
from solrroute._model.schema import ROOT
from solrroute._model.syntax import any_value
from solrroute._model.values import as_document, is_one_document, text_of
from solrroute.errors import RebuildError, RejectedError

_CHANGES_AT_ONCE, _IDS_IN_A_QUERY = 5000, 250

# An id of the old collection, its version if that is known, and the document.
_Found = tuple[str, int | None, Fields]


class Copier:
    def __init__(
        self, job: Job, plan: Plan, old: Reader, show: Show, on_guess: Callable[[], None]
    ) -> None:
        """`show` may raise, to stop the work."""
        self.copied = self.caught_up = self.deleted = self.verified = 0
        self._job, self._plan, self._old, self._show = job, plan, old, show
        self._verification, self.ledger = Verification(job, plan, old, show, on_guess), Ledger()
        self._changes = Changes(job, old, self.ledger, show)
        self._earlier: EarlierCopy | None = None  # while it fills a collection that is not empty
        # These are of the latest page.
        self._spellings: Sequence[Spelling] = ()
        self._untouched: set[str] = set()
        self._key, self._new_key = old.layout.key, self._verification.key

    def close(self) -> None:
        self._changes.close()
        self.ledger.close()
        self._verification.close()

    def fill(self) -> None:
        self._copy()
        self._verification.read_back_everything()
        self._verification.unreadable.note_doubtful_words()

    def fill_in(self) -> None:
        """For a collection that has documents already. It sends only those that differ."""
        with contextlib.closing(self._verification.earlier_copy()) as self._earlier:
            self._copy()
            undoes = self._plan.undoes
            for ids in self._earlier.rest():
                kept = set(filter(undoes.was_left_out, ids)) if undoes else set()
                self.ledger.add_own([(id_, None, id_) for id_ in kept])
                self._delete([id_ for id_ in ids if id_ not in kept])
                self.deleted += len(ids) - len(kept)
        self._earlier = None
        self._show("checking", 0, None)
        self._verification.read_back_changes()
        self._verification.unreadable.note_doubtful_words()

    def find_changes(self, *, commit: bool = True) -> int:
        if commit:
            show_writes(self._job, self._old.name)
        self._changes.find()
        return self.ledger.find_changes()

    def has_listed_every_write(self) -> bool:
        return self._changes.has_every_write()

    def apply_changes(self, phase: str, count: int, seconds: float = math.inf) -> bool:
        """Also reads them back. Returns False if applying them would take more than `seconds`."""
        gives_up_at, done = self._job.now() + seconds, 0
        self._show(phase, 0, count)
        with self._indexer() as indexer:
            for versions in self.ledger.changes(_CHANGES_AT_ONCE):
                # A new copy need not replace the old: it may go to another shard, or meet an
                # update chain that skips what exists.
                indexer.flush()
                self._delete(before := self.ledger.remove([*versions]))
                entries: list[Entry] = []
                for found in self._fetch(versions):
                    entries += self._send(indexer, found, gives_up_at)
                    if self._job.now() > gives_up_at:
                        return False
                self.ledger.add(entries + self._left_out(versions, entries))
                kept = {new_id for _, _, new_id in entries if new_id is not None}
                self.deleted += len({*before} - kept)
                self.caught_up += len(kept)
                self._show(phase, done := done + len(versions), count)
        self._verification.read_back_changes()
        return True

    def check_count(self) -> None:
        """For when the changes that were last found have been applied."""
        self.verified = self.ledger.count_expected()
        self._verification.check_count(self.verified, self.ledger.versions.roots)

    def check_unreadable_fields(self) -> None:
        self._verification.check_unreadable_fields(self.ledger.count_left_out)

    def _copy(self) -> None:
        with self._indexer() as indexer:
            (self._fill_from_old if self._plan.documents is None else self._fill_from_own)(indexer)
        self.copied = indexer.report.indexed

    def _fill_from_old(self, indexer: Indexer) -> None:
        done = 0
        for found in map(self._from_page, self._old.everything()):
            self.ledger.add(self._send(indexer, found))
            self._show("copying", done := done + len(found), self._old.total)

    def _fill_from_own(self, indexer: Indexer) -> None:
        schema, done = self._old.layout.known_schema, 0
        with RecentDeletes(self._job, self._old.name, schema) as deletes:
            self._changes.find()
            self.ledger.start_from_list()
            documents = as_stream(self._plan.documents, self._verification.destination)
            for found in self._own(documents, "documents"):
                # One that the old collection has gained since it was listed may yet be deleted.
                if unlisted := self.ledger.add_own(self._send(indexer, found)):
                    params = {"fl": self._key}
                    gained = self._job.run(reading.get, self._old.name, unlisted, None, params)
                    self.ledger.expect([str(document[self._key]) for document in gained])
                self._show("copying", done := done + len(found), None)
        self.ledger.expect(list(deletes.ids))
        if deletes.has_gaps:
            self._ask_if_deleted()

    def _ask_if_deleted(self) -> None:
        """About the caller's documents that the old collection has not been seen to have."""
        self.find_changes()
        for ids in self.ledger.never_listed(_CHANGES_AT_ONCE):
            if not self._plan.fetch:
                raise RebuildError(
                    f"{ids[0]!r} is among the documents but not in {self._old.name!r}, whose "
                    "writes were too many to tell whether it was deleted meanwhile. Give fetch=."
                )
            batches = self._own(self._plan.fetch(ids), "fetch")
            self.ledger.expect([*{*ids} - {id_ for found in batches for id_, _, _ in found}])

    def _indexer(self) -> Indexer:
        """It need not check values, since each is read back."""
        names, given = ("timeout", "encoder", *CREDENTIAL_NAMES), self._job.context.options
        options = {name: getattr(given, name) for name in names}
        caller = self._job.caller.for_collection(
            self._plan.target, unique_key=self._new_key, **options
        )
        return Indexer(caller, {"max_failures": 0, "commit": False}, checks_values=False)

    def _delete(self, ids: Sequence[str]) -> None:
        if not ids:
            return
        job, into = self._job.with_options(unique_key=self._new_key), self._plan.target
        try:
            job.run(writing.delete, into, ids)
        except RejectedError:  # an update chain may want a version with each id
            keys = [self._new_key, *([ROOT] if self._verification.has_trees else [])]
            for at in range(0, len(ids), _IDS_IN_A_QUERY):
                clauses = (any_value(key, ids[at : at + _IDS_IN_A_QUERY]) for key in keys)
                job.run(writing.delete, into, q=" OR ".join(clauses))
        self._verification.deleted(ids)

    def _fetch(self, versions: dict[str, int | None]) -> Iterator[list[_Found]]:
        if not (ids := [id_ for id_, version in versions.items() if version is not None]):
            return
        if self._plan.fetch is None:
            yield from map(self._from_page, self._old.with_ids(ids))
            return
        awaited = set(ids)
        for found in self._own(self._plan.fetch(ids), "fetch"):
            for id_, _, _ in found:
                if versions.get(id_) is None:
                    raise RebuildError(f"fetch returned {id_!r}, which it was not asked for.")
            first = {id_: document for id_, _, document in found if id_ in awaited}
            awaited.difference_update(first)
            yield [(id_, versions[id_], document) for id_, document in first.items()]

    def _left_out(self, versions: dict[str, int | None], entries: Sequence[Entry]) -> list[Entry]:
        """The caller's `fetch` is not asked again until they change."""
        ids = versions.keys() - {id_ for id_, _, _ in entries} if self._plan.fetch else ()
        return [(id_, versions[id_], None) for id_ in ids if versions[id_] is not None]

    def _from_page(self, page: ScanPage) -> list[_Found]:
        self._spellings = page.spellings
        ids = list(map(str, page.ids))
        if undoes := self._plan.undoes:
            trees = zip(ids, page.versions, strict=True)
            self._untouched = {
                id_ for id_, each in trees if undoes.came_after(page.part.shard, each)
            }
        return list(zip(ids, map(version_of_tree, page.versions), page.documents, strict=True))

    def _own(self, documents: Iterable[Any], origin: str) -> Iterator[list[_Found]]:
        def identified(document: Any) -> _Found:
            document = _as_document(document, origin)
            key = self._key if self._key in document else self._new_key
            return _id_of(document, key), None, document

        return (list(map(identified, batch)) for batch in in_batches(documents))

    def _send(
        self, indexer: Indexer, found: Iterable[_Found], gives_up_at: float = math.inf
    ) -> list[Entry]:
        entries: list[Entry] = []
        documents: list[Fields] = []
        places, transform, drop = {}, self._plan.transform, self._plan.drop
        for id_, version, document in found:
            if transform and self._job.now() > gives_up_at:
                break
            new = transform(dict(document)) if transform else document
            if new is not None:
                new = _as_document(new, "transform")
                places[id(document)] = len(documents)
                documents.append(new := _without(drop, new, document) if drop else new)
                if new is not document:
                    self._verification.unreadable.note_edits(document, new)
            entries.append((id_, version, None if new is None else _id_of(new, self._new_key)))
        written = self._verification.as_written(documents)
        self._respell(documents, places)
        if self._earlier:
            untouched = {new for old, _, new in entries if new and old in self._untouched}
            kept, stale = self._earlier.judge(written, untouched)
            self._delete(sorted(stale))
            documents = [each for each in documents if _id_of(each, self._new_key) not in kept]
            written = {id_: each for id_, each in written.items() if id_ not in kept}
        for document in documents:
            indexer.add(document)
        self._verification.sent(written, indexer.flush)
        return entries

    def _respell(self, documents: list[Fields], places: dict[int, int]) -> None:
        """Only now, so that `transform` gets a number for a number. `places` go by old object."""
        for each in self._spellings:
            if (at := places.get(id(each.document))) is None:  # as for a child
                if each.document.get(each.source) is each.held:
                    each.document[each.source] = each.sent
            elif documents[at].get(each.source) is each.held:
                documents[at] = {**documents[at], each.source: each.sent}
        self._spellings = ()


def _without(dropped: Sequence[str], document: Fields, before: Fields) -> Fields:
    """A value that `transform` gave to such a field stays."""

    def inner(value: Any) -> Any:
        if isinstance(value, list) and any(isinstance(each, Mapping) for each in value):
            return list(map(inner, value))
        return _without(dropped, value, value) if isinstance(value, Mapping) else value

    kept = {
        name: inner(value)
        for name, value in document.items()
        if not (matches(name, dropped) and value is before.get(name))
    }
    return document if kept == document else kept


def _as_document(value: object, origin: str) -> Fields:
    if isinstance(value, UnfitRow):
        raise RebuildError(f"{origin} gave a row that cannot be stored: {value.problem}.")
    if not is_one_document(value):
        raise RebuildError(f"{origin} gave {type(value).__name__} in place of a document.")
    return as_document(value)


def _id_of(document: Fields, key: str) -> str:
    if not (id_ := text_of(document.get(key))):
        raise RebuildError(f"A document for the new collection has no {key!r}.")
    return id_
