"""Reads the new collection back, and holds it against what was sent and against the old one."""

import contextlib
import itertools
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import orjson

from solrroute._engine.job import Job, Show
from solrroute._features.admin.rebuild.earlier_copy import EarlierCopy
from solrroute._features.admin.rebuild.plan import Fields, Plan
from solrroute._features.admin.rebuild.unreadable import UnreadableFields
from solrroute._features.comparing.comparison import Comparison, Difference, Digester
from solrroute._features.comparing.reading import ANY_FIELD, Reader
from solrroute._features.indexing.frames import Destination
from solrroute._features.scanning.position import ScanPage
from solrroute._features.schema.fetching import fetch_schema
from solrroute._features.writing import operations as writing
from solrroute._features.writing.encoding import Encoder
from solrroute._model.schema import NEST_PATH
from solrroute._model.values import required_text
from solrroute.errors import RebuildError

_IDS_AT_ONCE, _MOST_SHOWN = 5000, 5
# A field that Solr has guessed on one core reaches the others through ZooKeeper.
_LOOKS_FOR_A_GUESS, _BETWEEN_LOOKS = 10, 0.1


class Verification:
    def __init__(
        self, job: Job, plan: Plan, old: Reader, show: Show, on_guess: Callable[[], None]
    ) -> None:
        """`on_guess` hears when Solr has added a field to the new schema, and guessed well."""
        self._plan, self._old, self._show, self._on_guess = plan, old, show, on_guess
        self._job = job.with_options(decoder=None)  # the comparison takes JSON's types
        self._new = Reader(self._job, plan.target, ANY_FIELD)
        self.key, self.has_trees = self._new.layout.key, self._new.layout.may_have_children
        schema = self._new.layout.known_schema
        self.destination = Destination(self.key, schema)
        has_paths = NEST_PATH in (*schema.names, *old.layout.known_schema.names)
        self._digester = Digester(schema, plan.drop, has_paths=has_paths)
        self._comparison = Comparison(self._digester)
        self.unreadable = UnreadableFields(plan, old, self._new, self._digester.unreadable)
        self._never_guessed: set[str] = set()
        router = job.context.cluster.state.collections[plan.into].router
        self._encoder = Encoder(self.key, router, custom=job.context.options.custom_encoder)

    def close(self) -> None:
        self._comparison.close()

    def earlier_copy(self) -> EarlierCopy:
        self._job.run(writing.commit, self._plan.target)
        return EarlierCopy(self._job, Reader(self._job, self._plan.target, ANY_FIELD), self._show)

    def as_written(self, documents: Iterable[Fields]) -> dict[str, Fields]:
        """By id, in JSON's types."""
        written = {}
        for document in documents:
            with contextlib.suppress(TypeError, ValueError):  # the indexer fails that one
                update = self._encoder.add(document)
                written[update.key or ""] = orjson.loads(update.body)
        return written

    def sent(self, written: dict[str, Fields], flush: Callable[[], Any]) -> None:
        """Call it once the indexer has them. `flush` returns when Solr does."""
        self._comparison.expect(written)
        if strangers := self._digester.strangers - self._never_guessed:
            flush()
            self._learn_guesses(strangers)
            self._comparison.expect(written)

    def deleted(self, ids: Iterable[str]) -> None:
        self._comparison.forget(ids)

    def read_back_everything(self) -> None:
        self._job.run(writing.commit, self._plan.target)
        self._compare(self._shown(self._new.everything()), self._comparison.missing)

    def read_back_changes(self) -> None:
        def missing() -> Iterable[Difference]:
            return (Difference("missing", id_) for id_ in self._comparison.take(ids))

        self._job.run(writing.commit, self._plan.target)
        while ids := [d.id for d in itertools.islice(self._comparison.missing(), _IDS_AT_ONCE)]:
            self._compare(self._new.with_ids(ids), missing)

    def check_count(self, expected: int, in_old: int) -> None:
        """The numbers are of whole documents, without their children."""
        into, ratio = self._plan.into, self._plan.min_ratio
        if (held := self._new.count_roots()) != expected:
            raise RebuildError(
                f"{into!r} has {held:,} documents, and not the {expected:,} that were copied. "
                "Did two get the same id, or does something else write to it?"
            )
        if held < ratio * in_old:
            raise RebuildError(
                f"{into!r} has {held:,} documents, and {self._old.name!r} has {in_old:,} and goes "
                f"on serving. If that is right, give a min_ratio below {ratio}."
            )

    def check_unreadable_fields(self, count_left_out: Callable[[], int]) -> None:
        if lost := "; ".join(self.unreadable.losses(count_left_out)):
            raise self._refusal(f"lacks values that cannot be read back: {lost} documents")

    def _learn_guesses(self, names: set[str]) -> None:
        for _ in range(_LOOKS_FOR_A_GUESS):
            schema = self._job.run(fetch_schema, self._plan.target)
            if all(map(schema.field, names)):
                break
            self._job.sleep(_BETWEEN_LOOKS)
        self._digester.use(schema)
        for name in sorted(names):
            before, guessed = self._old.layout.known_schema.field(name), schema.field(name)
            if not guessed:
                self._never_guessed.add(name)
            elif before and before.holds_text and not guessed.holds_text:
                raise RebuildError(
                    f"{name!r} is text in {self._old.name!r}, and Solr has guessed that it is a "
                    f"{guessed.solr_class} in {self._plan.into!r}. Declare it in the new schema."
                )
        self._on_guess()

    def _shown(self, pages: Iterable[ScanPage]) -> Iterator[ScanPage]:
        done = 0
        for page in pages:
            self._show("checking", done := done + len(page.ids), self._new.total)
            yield page

    def _compare(
        self, pages: Iterable[ScanPage], missing: Callable[[], Iterable[Difference]]
    ) -> None:
        def differences() -> Iterator[str]:
            for page in pages:
                held = dict(zip(map(required_text, page.ids), page.documents, strict=True))
                yield from (_told(each, held[each.id]) for each in self._comparison.compare(held))
            yield from (_told(each, {}) for each in missing())

        if found := list(itertools.islice(differences(), _MOST_SHOWN)):
            raise self._refusal(f"does not hold what it was sent: {'; '.join(found)}")

    def _refusal(self, problem: str) -> RebuildError:
        return RebuildError(
            f"{self._plan.into!r} {problem}. {self._old.name!r} goes on serving. Mend the new "
            "schema or update chain, change the values with transform=, or name fields that may "
            "go in drop=. A copyField still fills a field that is dropped."
        )


def _told(difference: Difference, held: Fields) -> str:
    if difference.kind == "stale":
        fields = (
            f"{n} (now {reprlib.repr(held[n])})" if n in held else n for n in difference.fields
        )
        return f"{difference.id!r} differs in {', '.join(fields)}"
    return f"{difference.id!r} {'is not there' if difference.kind == 'missing' else 'was not sent'}"
