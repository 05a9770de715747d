"""The differences between a collection and its source, kept on disk, and `Diff`."""

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import orjson

from solrroute._features.comparing.comparison import Difference, as_json, on_disk
from solrroute._model.batching import is_batch_full

# One is doubtful if it differs only in fields that the update chain changes.
Kind = Literal["missing", "stale", "doubtful", "extra"]

_BATCHES_IN_A_PAGE = 8


class Finding(NamedTuple):
    """A difference, with what it takes to mend it.

    Attributes:
        fields: The names that differ, as JSON.
        digest: Of Solr's document. `version` and `part` are that one's too.
        body: The row's JSON. `route` and `place` are the row's too.
        number: Its own, once it has been added. Copies on several shards share an id.
    """

    kind: Kind
    id: str
    fields: bytes = b"[]"
    digest: bytes = b""
    version: int = 0
    part: int = 0
    body: bytes = b""
    route: str | None = None
    place: int = 0
    number: int | None = None


class Findings:
    """Each has a state, which is its kind until a sync has dealt with it.

    Attributes:
        uncompared: The fields that could not be compared.
    """

    def __init__(self) -> None:
        self.same, self.uncompared = 0, set[str]()
        columns = ", ".join(Finding._fields)  # the last is the number
        self._db = on_disk(f"CREATE TABLE findings ({columns} INTEGER PRIMARY KEY, state);")
        self.close = weakref.finalize(self, self._db.close)

    def add(self, findings: Iterable[Finding]) -> None:
        marks = ", ".join("?" * len(Finding._fields))
        self._db.executemany(f"INSERT INTO findings VALUES ({marks}, ?1)", findings)

    def set_state(self, state: str, findings: Iterable[Finding]) -> None:
        rows = ((state, each.number) for each in findings)
        self._db.executemany("UPDATE findings SET state = ? WHERE number = ?", rows)

    def counts(self) -> Counter[str]:
        """By state."""
        query = "SELECT state, count(*) FROM findings GROUP BY state"
        return Counter(dict(self._db.execute(query)))

    def pages(self, *states: str) -> Iterator[list[Finding]]:
        """Findings may be added or changed between two pages."""
        query = (
            "SELECT * FROM findings "
            "WHERE number > ? AND state IN (SELECT value FROM json_each(?)) ORDER BY number"
        )
        last: int | None = 0
        while True:
            page, size, cursor = [], 0, self._db.execute(query, [last, *as_json(states)])
            for *columns, _ in cursor:
                page.append(finding := Finding(*columns))
                size += len(finding.body)
                if is_batch_full(len(page) // _BATCHES_IN_A_PAGE, size):
                    break
            cursor.close()
            if not page:
                return
            yield page
            last = page[-1].number


class Diff:
    """How a collection differs from its source. `Solr.diff` makes one.

    A loop over it gives each `Difference`, from a temporary file. It is false if there is none.

    Attributes:
        same: How many rows Solr holds alike.
        missing: How many rows Solr lacks.
        stale: How many rows Solr holds with other values.
        extra: How many documents are in Solr only.
        uncompared: The names of the fields that could not be compared, such as unstored ones.
    """

    same: int
    missing: int
    stale: int
    extra: int
    uncompared: tuple[str, ...]

    def __init__(self, findings: Findings) -> None:
        self._findings, counts = findings, findings.counts()
        self.same = findings.same + counts["doubtful"]
        self.missing, self.stale, self.extra = counts["missing"], counts["stale"], counts["extra"]
        self.uncompared = tuple(sorted(findings.uncompared))

    def __len__(self) -> int:
        return self.missing + self.stale + self.extra

    def __iter__(self) -> Iterator[Difference]:
        for page in self._findings.pages("missing", "stale", "extra"):
            for each in page:
                assert each.kind != "doubtful"
                yield Difference(each.kind, each.id, tuple(orjson.loads(each.fields)))

    def __repr__(self) -> str:
        counts = f"{self.same} same, {self.missing} missing, {self.stale} stale, {self.extra} extra"
        return f"<Diff: {counts}{told_uncompared(self.uncompared)}>"


def told_uncompared(names: Sequence[str]) -> str:
    return f"; not compared: {', '.join(names)}" if names else ""
