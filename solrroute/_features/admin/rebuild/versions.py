"""The version of every document in the old collection, as last seen. It is kept on disk."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence

from solrroute._features.comparing.comparison import AMONG_IDS, as_json

Member = tuple[str, int, str]  # the id of its root, its version and its shard
Range = tuple[int, int]  # of versions, with both ends

LAST_VERSION = 2**63 - 1
_MODULUS = 2**40  # so that the sum for a tree fits in 64 bits
_64_BITS = 2**64 - 1

_TABLES = """
    CREATE TABLE members (
        id TEXT, version INTEGER, shard TEXT, share INTEGER, count INTEGER,
        PRIMARY KEY (id, version)
    ) WITHOUT ROWID;
    CREATE VIEW listed AS SELECT id, sum(share) AS version FROM members GROUP BY id;
"""
_IN_RANGE = "shard = ? AND version BETWEEN ? AND ?"


def version_of_tree(versions: Iterable[int]) -> int:
    """A number that changes when any member does."""
    return sum(map(_share, versions))


def _share(version: int) -> int:
    """The low bits of MurmurHash3's finaliser. Solr's fingerprint is the sum of the same hashes."""
    version = (version ^ version >> 33) * 0xFF51AFD7ED558CCD & _64_BITS
    version = (version ^ version >> 33) * 0xC4CEB9FE1A85EC53 & _64_BITS
    return (version ^ version >> 33) % _MODULUS


class VersionList:
    """The totals are kept up as it changes, since a pause must not go through all of it.

    Attributes:
        roots: How many documents it has, without their children.
        members: How many each shard has, with them.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self.roots, self.members, self._shares = db, 0, Counter[str](), 0
        db.executescript(_TABLES)

    def replace_all(self, members: Iterable[Member]) -> None:
        self._db.executescript("DROP INDEX IF EXISTS by_version; DELETE FROM members;")
        self.roots, self.members, self._shares = 0, Counter(), 0
        self._insert(members)
        self._db.execute("CREATE INDEX by_version ON members (shard, version, count)")
        self._add_to_totals(+1, "true")

    def replace(self, ids: Sequence[str], members: Iterable[Member]) -> None:
        """`members` are what these trees have now. A child with one of the ids is ignored."""
        wanted, among = set(ids), as_json(ids)
        self._add_to_totals(-1, AMONG_IDS, among)
        self._db.execute(f"DELETE FROM members WHERE {AMONG_IDS}", among)
        self._insert(member for member in members if member[0] in wanted)
        self._add_to_totals(+1, AMONG_IDS, among)

    def has_fingerprint(self, fingerprint: int) -> bool:
        return (fingerprint - self._shares) % _MODULUS == 0

    def latest(self, shard: str) -> int:
        query = "SELECT max(version) FROM members WHERE shard = ?"
        return self._db.execute(query, [shard]).fetchone()[0] or 0

    def count(self, shard: str, versions: Range) -> int:
        query = f"SELECT sum(count) FROM members WHERE {_IN_RANGE}"
        return self._db.execute(query, [shard, *versions]).fetchone()[0] or 0

    def ids(self, shard: str, versions: Range) -> set[str]:
        query = f"SELECT id FROM members WHERE {_IN_RANGE}"
        return {id_ for (id_,) in self._db.execute(query, [shard, *versions])}

    def split(self, shard: str, versions: Range, size: int) -> list[Range]:
        """Into adjoining ranges of about so many documents."""
        query = f"SELECT version FROM members WHERE {_IN_RANGE} ORDER BY version LIMIT 1 OFFSET ?"
        (low, high), ranges = versions, []
        while (end := self._db.execute(query, [shard, low, high, size]).fetchone()) and end[
            0
        ] < high:
            ranges.append((low, end[0]))
            low = end[0] + 1
        return [*ranges, (low, high)]

    def _insert(self, members: Iterable[Member]) -> None:
        self._db.executemany(
            "INSERT INTO members VALUES (?, ?, ?, ?, 1) "
            "ON CONFLICT DO UPDATE SET share = share + excluded.share, count = count + 1",
            ((id_, version, shard, _share(version)) for id_, version, shard in members),
        )

    def _add_to_totals(self, sign: int, condition: str, params: Sequence[str] = ()) -> None:
        chosen = f"FROM members WHERE {condition}"
        self.roots += (
            sign * self._db.execute(f"SELECT count(DISTINCT id) {chosen}", params).fetchone()[0]
        )
        # The shares are added in halves, as one sum could overflow.
        sums = "sum(count), sum(share >> 20), sum(share & 0xFFFFF)"
        query = f"SELECT shard, {sums} {chosen} GROUP BY +shard"  # the plus keeps it off that index
        for shard, count, high, low in self._db.execute(query, params):
            self.members[shard] += sign * count
            self._shares += sign * ((high << 20) + low)
