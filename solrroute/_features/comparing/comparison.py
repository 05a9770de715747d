"""Compares two sets of documents that come in any order. What it remembers is on disk."""

import sqlite3
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple
from zlib import crc32

import orjson

from solrroute._features.schema.field_lists import matches
from solrroute._features.schema.stored_forms import UNKNOWN, Form, form_for
from solrroute._features.writing.repeating import CHILDREN
from solrroute._model.schema import INTERNAL_FIELDS, Field, Schema
from solrroute._model.values import as_list, scalar, text_of

Document = Mapping[str, Any]  # in JSON's types

_ROWS_IN_A_STATEMENT = 100

# Its parameter comes from `as_json`.
AMONG_IDS = "id IN (SELECT value FROM json_each(?))"


class Digester:
    """Each entry of a digest has a number for the field's name, and a checksum of its values.

    Attributes:
        strangers: The names that it has met and the schema lacks.
        unreadable: Those that it has met and cannot compare, as Solr does not return them.
        uncertain: Those in which `unlike` has met a value whose stored form only Solr knows.
    """

    def __init__(
        self,
        schema: Schema,
        ignored: Sequence[str],
        *,
        has_paths: bool,
        form: Callable[[Field | None], Form] = form_for,
    ) -> None:
        """With `has_paths`, it matters under which parent and label a child is, and where."""
        self._ignored, self._has_paths, self._form_for = ignored, has_paths, form
        self.uncertain: set[str] = set()
        self._unknown: set[str] = set()
        self._numbers: dict[str, int] = {}
        self.unreadable: set[str] = set()
        self.use(schema)

    def use(self, schema: Schema) -> None:
        self.strangers: set[str] = set()
        self._schema, self._key = schema, schema.unique_key or ""
        self._forms: dict[str, Form | None] = {}

    def digest(self, document: Document) -> bytes:
        return array("Q", self._entries(document, 0, self._form)).tobytes()

    def lacking(self, digest: bytes, document: Document) -> list[str]:
        """The fields of the digest that the document does not have alike. It may have others."""
        wanted = set(array("Q", digest))
        if lacking := wanted.difference(self._entries(document, 0, self._form)):
            lacking.difference_update(self._entries(document, 0, lambda _: _any_value))
        return self._names_in(lacking)

    def unlike(self, digest: bytes, document: Document) -> tuple[set[str], set[str]]:
        """The fields with a value that only the digest has, and with one that it lacks."""
        self._unknown.clear()
        first, second = set(array("Q", digest)), set(self._entries(document, 0, self._form))
        self.uncertain |= self._unknown
        if first == second:
            return set(), set()
        ours, theirs = set(self._names_in(first - second)), set(self._names_in(second - first))
        undecided = self._unknown & ours
        return ours - undecided, theirs - undecided

    def is_surely_alike(self, digest: bytes, document: Document, added: set[str]) -> bool:
        """The digest may also have the fields that are `added`."""
        in_digest, in_document = self.unlike(digest, document)
        return not (in_document or in_digest - added or self._unknown or self.unreadable)

    def _names_in(self, entries: Iterable[int]) -> list[str]:
        numbers = {entry >> 32 for entry in entries}
        return (
            [name for name, number in self._numbers.items() if number in numbers] if numbers else []
        )

    def _entries(
        self, document: Document, seed: int, form_of: Callable[[str], Form | None]
    ) -> list[int]:
        """`seed` tells the members of a tree apart."""
        entries, numbers = [], self._numbers
        for name, value in document.items():
            number = (numbers.get(name) or numbers.setdefault(name, len(numbers) + 1)) << 32
            first = value[0] if value and type(value) is list else value
            if type(first) is dict:
                for place, (child, own_seed) in enumerate(self._children(name, value)):
                    entries += self._entries(child, own_seed, form_of)
                    if self._has_paths and name != CHILDREN:
                        entries.append(number | crc32(b"%d %d" % (own_seed, place), seed))
            elif (form := form_of(name)) and (stored := form(value)) != []:
                entries.append(number | crc32(orjson.dumps(stored), seed))
                if stored is UNKNOWN:
                    self._unknown.add(name)
        return entries

    def _children(self, label: str, value: Any) -> Iterator[tuple[Document, int]]:
        """One without an id cannot be recognised, as Solr makes that up."""
        for child in () if matches(label, self._ignored) else as_list(value):
            if isinstance(child, dict) and (id_ := text_of(child.get(self._key))):
                yield child, crc32(id_.encode())

    def _form(self, name: str) -> Form | None:
        """None for a field that is not compared."""
        if name not in self._forms:
            is_ignored = name in INTERNAL_FIELDS or matches(name, self._ignored)
            if not ((field := self._schema.field(name)) or is_ignored):
                self.strangers.add(name)
            if not self._schema.comes_back(name):
                self.unreadable.add(name)
            is_compared = not (is_ignored or name in self.unreadable)
            self._forms[name] = self._form_for(field) if is_compared else None
        return self._forms[name]


def _any_value(value: Any) -> list[Any] | None:
    return [] if value == [] else UNKNOWN


class Difference(NamedTuple):
    """One document in which a collection differs from its source.

    Attributes:
        kind: `missing` if Solr lacks it, `stale` if Solr has other values, and `extra` if it is in
            Solr only.
        id: Its id, as text.
        fields: For a stale one, the names of the fields that differ, also in its children.
    """

    kind: Literal["missing", "stale", "extra"]
    id: str
    fields: tuple[str, ...] = ()


class Expected(NamedTuple):
    """If the document came from Solr, it has its version there and a number for its shard."""

    digest: bytes
    version: int
    part: int


class Comparison:
    """A document is expected until it has been compared with the one that is held."""

    def __init__(self, digester: Digester) -> None:
        self._digester = digester
        self._db = on_disk(
            "CREATE TABLE expected (id TEXT, digest, version, part, PRIMARY KEY (id, part)) "
            "WITHOUT ROWID; CREATE TABLE met (id TEXT PRIMARY KEY) WITHOUT ROWID;"
        )

    def close(self) -> None:
        self._db.close()

    def expect(self, documents: Mapping[str, Document]) -> None:
        """Each takes the place of any earlier one with its id."""
        self.expect_held(documents, [0] * len(documents), 0)

    def expect_held(
        self, documents: Mapping[str, Document], versions: Sequence[int], part: int
    ) -> None:
        """For those of one shard. Another shard may have the same ids."""
        self._insert(documents, map(self._digester.digest, documents.values()), versions, part)

    def expect_values(
        self,
        ids: Iterable[str],
        values: Iterable[Sequence[Any]],
        versions: Sequence[int],
        part: int,
    ) -> None:
        """The JSON of the values of a few fields stands for the digest."""
        self._insert(ids, map(orjson.dumps, values), versions, part)

    def meet(self, ids: Sequence[str]) -> str | None:
        """These are no longer `left`. Returns one that it has been given before, if any."""
        try:
            self._db.execute("INSERT INTO met SELECT value FROM json_each(?)", as_json(ids))
        except sqlite3.IntegrityError:
            known = self._db.execute(f"SELECT id FROM met WHERE {AMONG_IDS}", as_json(ids))
            return (Counter(ids) + Counter(id_ for (id_,) in known)).most_common(1)[0][0]
        return None

    def unequal(self, values: Mapping[str, list[Any]]) -> set[str]:
        """The ids that are not expected just once, and with the very same JSON."""
        if self._has_copies:
            return set(values)
        query = (
            "SELECT json_group_array(key) FROM json_each(?) AS given "
            "LEFT JOIN expected ON expected.id = key WHERE digest IS NOT CAST(value AS BLOB)"
        )
        given = orjson.dumps(values, scalar, orjson.OPT_PASSTHROUGH_DATETIME).decode()
        [ids] = self._db.execute(query, [given]).fetchone()
        return set(orjson.loads(ids))

    def take(self, ids: Iterable[str]) -> dict[str, list[Expected]]:
        """Those of them that are expected. From now on they are not."""
        rows = self._db.execute(f"SELECT * FROM expected WHERE {AMONG_IDS}", as_json(ids))
        taken: dict[str, list[Expected]] = {}
        for id_, digest, version, part in rows:
            taken.setdefault(id_, []).append(Expected(digest, version, part))
        self.forget(taken)
        return taken

    def left(self) -> Iterator[tuple[str, Expected]]:
        rows = self._db.execute("SELECT * FROM expected WHERE id NOT IN met")
        return ((row[0], Expected(*row[1:])) for row in rows)

    def forget(self, ids: Iterable[str]) -> None:
        self._db.execute(f"DELETE FROM expected WHERE {AMONG_IDS}", as_json(ids))

    def compare(self, held: Mapping[str, Document]) -> list[Difference]:
        expected, differences = self.take(held), []
        for id_, document in held.items():
            if id_ not in expected:
                differences.append(Difference("extra", id_))
            elif fields := self._digester.lacking(expected[id_][0].digest, document):
                differences.append(Difference("stale", id_, tuple(fields)))
        return differences

    def missing(self) -> Iterator[Difference]:
        """Those that are still expected."""
        return (Difference("missing", id_) for id_, _ in self.left())

    def _insert(
        self, ids: Iterable[str], digests: Iterable[bytes], versions: Sequence[int], part: int
    ) -> None:
        """Many rows in one statement take half the time. sqlite3 binds `bytes` more slowly."""
        cells = [*chain(*zip(ids, map(bytearray, digests), versions, strict=True))]
        for at in range(0, len(cells), 3 * _ROWS_IN_A_STATEMENT):
            some = cells[at : at + 3 * _ROWS_IN_A_STATEMENT]
            marks = ", ".join([f"(?, ?, ?, {part:d})"] * (len(some) // 3))
            self._db.execute(f"INSERT OR REPLACE INTO expected VALUES {marks}", some)

    @cached_property
    def _has_copies(self) -> bool:
        """Whether several shards have one id. For when all have been read."""
        query = "SELECT id FROM expected GROUP BY id HAVING count(*) > 1 LIMIT 1"
        return bool(self._db.execute(query).fetchall())


def on_disk(tables: str) -> sqlite3.Connection:
    """A temporary file, which goes with the process. One thread at a time may use it."""
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(f"PRAGMA journal_mode = MEMORY; PRAGMA cache_size = -16384; {tables}")
    return db


def as_json(ids: Iterable[str]) -> list[str]:
    return [orjson.dumps(list(ids)).decode()]
