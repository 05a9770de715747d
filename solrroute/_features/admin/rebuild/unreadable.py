"""Checks by counts that a copy has the fields which cannot be read back."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from solrroute._features.admin.rebuild.plan import Fields, Plan
from solrroute._features.comparing.reading import Reader
from solrroute._features.scanning.copied_words import telling_words
from solrroute._features.scanning.fields import is_made_by_solr
from solrroute._features.schema.field_lists import matches
from solrroute._model.syntax import has_value, has_word
from solrroute._model.values import as_list

_WORDS_OF_A_SHARD, _MOST_WORDS = 50_000, 20_000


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
        if self._plan.undoes:  # what only the later schema derives is meant to go
            return []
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
