"""Reads the new collection back, and holds it against what was sent and against the old one."""

import contextlib
import itertools
import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import orjson

from solrroute._engine.job import Job, Show
from solrroute._features.admin.rebuild.plan import Fields, Plan
from solrroute._features.comparing.comparison import Comparison, Difference, Digester
from solrroute._features.comparing.reading import ANY_FIELD, Reader
from solrroute._features.indexing.frames import Destination
from solrroute._features.scanning.copied_words import telling_words
from solrroute._features.scanning.fields import is_made_by_solr
from solrroute._features.scanning.position import ScanPage
from solrroute._features.schema.fetching import fetch_schema
from solrroute._features.schema.field_lists import matches
from solrroute._features.writing import operations as writing
from solrroute._features.writing.encoding import Encoder
from solrroute._model.schema import NEST_PATH
from solrroute._model.values import as_list, required_text
from solrroute.errors import RebuildError
from solrroute.query import has_value, has_word

_WORDS_OF_A_SHARD, _MOST_WORDS = 50_000, 20_000


_IDS_AT_ONCE, _MOST_SHOWN = 5000, 5
# A field that Solr has guessed on one core reaches the others through ZooKeeper.
_LOOKS_FOR_A_GUESS, _BETWEEN_LOOKS = 10, 0.1


class UnreadableFields:
    def __init__(self, plan: Plan, old: Reader, new: Reader, sent: Collection[str]) -> None:
        """`sent` has the fields that were sent to the new collection and cannot be read there."""
        self._plan, self._old, self._new, self._sent = plan, old, new, sent
        self._doubtful_words: list[tuple[str, str]] = []  # a field, and a query for some words
        self._edited: set[str] = set()
        self._removed = Counter[str]()

    def note_edits(self, before: Fields, after: Fields) -> None:
        """What the caller does to a source shows in its copies too."""
        for name, value in before.items() if before != after else ():
            if (new := after.get(name)) != value:
                # We do not look into children, so any of their fields may be meant.
                is_tree = isinstance(as_list(value)[0] if value else None, dict)
                self._edited.add("*" if is_tree else name)
                if new in (None, "", []) and not is_tree:
                    self._removed[name] += 1

    def note_doubtful_words(self) -> None:
        """A copy target may have been given words directly, beside those of its sources.

        The old index has those more often than the new, as it has the words of deleted documents.
        """
        for name in filter(self._should_have_same_words, self._names()):
            old, new = (each.words(name, _WORDS_OF_A_SHARD) for each in (self._old, self._new))
            fewer = telling_words(sorted(old - new), name, self._old.layout)
            # Apart, since common words would hide the loss of a rare one.
            for words in ([w for w in fewer if w not in new], [w for w in fewer if w in new]):
                if words:
                    self._doubtful_words.append((name, has_word(name, words[:_MOST_WORDS])))

    def losses(self, count_left_out: Callable[[], int]) -> list[str]:
        """For when neither collection is written. It may ask how many documents have no copy."""
        if not (names := self._names()):
            return []
        words = [each for each in self._doubtful_words if self._should_have_same_words(each[0])]
        queries = [query for _, query in words]
        all_before, *before = _counts(self._old, names, queries)
        all_after, *after = _counts(self._new, names, queries)
        what = [
            (n, sum(map(self._removed.__getitem__, self._feeding(n, self._removed)))) for n in names
        ]
        what += [(f"a word that was given to {name} directly", 0) for name, _ in words]
        counts = [
            (label, old, new, old - new - explained)
            for (label, explained), old, new in zip(what, before, after, strict=True)
            if new < old - explained
        ]
        allowed = max(count_left_out(), all_before - all_after) if counts else 0
        return [f"{n} is in {new:,} of {old:,}" for n, old, new, lost in counts if lost > allowed]

    def _feeding(self, target: str, names: Iterable[str]) -> list[str]:
        """Those of the fields that are the target, or are copied to it."""
        patterns = [target, *self._old.layout.known_schema.sources_of(target)]
        return [name for name in names if name == "*" or matches(name, patterns)]

    def _names(self) -> list[str]:
        schema, in_index = self._old.layout.known_schema, self._old.layout.in_index
        return [
            name
            for name in sorted(in_index)
            if schema.field(name)
            and not (is_made_by_solr(name, schema, in_index) or matches(name, self._plan.drop))
            and (not schema.comes_back(name) or name in self._sent)
        ]

    def _should_have_same_words(self, name: str) -> bool:
        plan, old, new = self._plan, self._old.layout.known_schema, self._new.layout.known_schema
        if plan.documents is not None or plan.fetch or self._feeding(name, self._edited):
            return False
        field, sources = old.field(name), old.sources_of(name)
        is_words = bool(field and field.holds_text and field.has("indexed"))
        return is_words and field == new.field(name) and sources == new.sources_of(name)


def _counts(reader: Reader, names: Sequence[str], others: Collection[str]) -> list[int]:
    """Of all documents, of those with each field, and of those that each other query matches."""
    layout = reader.layout
    queries = {name: has_value(name) for name in names if layout.known_schema.is_searchable(name)}
    total, *counts = reader.counts(["*:*", *queries.values(), *others])
    known = dict(zip(queries, counts, strict=False))
    # Where no query can tell, a field counts as in all documents or in none.
    by_field = [known.get(name, total if name in layout.in_index else 0) for name in names]
    return [total, *by_field, *counts[len(queries) :]]


class Verification:
    def __init__(self, job: Job, plan: Plan, old: Reader, show: Show) -> None:
        self._plan, self._old, self._show = plan, old, show
        self._job = job.with_options(decoder=None)  # the comparison takes JSON's types
        self._new = Reader(self._job, plan.into, ANY_FIELD)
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
        self._job.run(writing.commit, self._plan.into)
        self._compare(self._shown(self._new.everything()))
        self.unreadable.note_doubtful_words()

    def read_back_changes(self) -> None:
        self._job.run(writing.commit, self._plan.into)
        ids = [difference.id for difference in self._comparison.missing()]
        batches = (ids[at : at + _IDS_AT_ONCE] for at in range(0, len(ids), _IDS_AT_ONCE))
        self._compare(page for batch in batches for page in self._new.with_ids(batch))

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
            schema = self._job.run(fetch_schema, self._plan.into)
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

    def _shown(self, pages: Iterable[ScanPage]) -> Iterator[ScanPage]:
        done = 0
        for page in pages:
            self._show("checking", done := done + len(page.ids), self._new.total)
            yield page

    def _compare(self, pages: Iterable[ScanPage]) -> None:
        def differences() -> Iterator[str]:
            for page in pages:
                held = dict(zip(map(required_text, page.ids), page.documents, strict=True))
                yield from (_told(each, held[each.id]) for each in self._comparison.compare(held))
            yield from (_told(each, {}) for each in self._comparison.missing())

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
