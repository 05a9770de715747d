"""Which version of each document has been copied. It is on disk, as it grows with the collection.

Versions are compared one by one, because they are ordered only within a shard and under one leader,
and because a delete leaves no trace.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from solrroute._features.comparing.comparison import AMONG_IDS, as_json
from solrroute.errors import RebuildError

# An id of the old collection, its version if that is known, and its id in the new one if any.
Entry = tuple[str, int | None, str | None]

_TABLES = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -65536;
    CREATE TABLE copied (id TEXT PRIMARY KEY, version INTEGER, new_id TEXT) WITHOUT ROWID;
    CREATE TABLE listed (id TEXT PRIMARY KEY, version INTEGER) WITHOUT ROWID;
    CREATE TABLE changed (id TEXT, version INTEGER);
"""


class Ledger:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # a temporary file, which goes with the process
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def list_versions(self, members: Iterable[tuple[str, int]]) -> None:
        """Take what a collection holds now: each document's root, and its share of the version."""
        self._db.execute("DELETE FROM listed")
        self._db.executemany(
            "INSERT INTO listed VALUES (?, ?) "
            "ON CONFLICT (id) DO UPDATE SET version = version + excluded.version",
            members,
        )

    def sum_of_listed(self, modulus: int) -> int:
        halves = "SELECT sum(version % :m >> 20), sum(version & 0xFFFFF) FROM listed"
        high, low = self._db.execute(halves, {"m": modulus}).fetchone()  # one sum could overflow
        return (((high or 0) << 20) + (low or 0)) % modulus

    def start_from_list(self) -> None:
        """The caller's own documents are taken to be at least as new as the listed versions."""
        self._db.execute("INSERT INTO copied SELECT id, version, NULL FROM listed")

    def add_own(self, entries: Sequence[Entry]) -> list[str]:
        """Returns the ids that were not listed."""
        self._db.executemany(
            "INSERT INTO copied VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET new_id = coalesce(excluded.new_id, new_id)",
            entries,
        )
        unlisted = f"SELECT id FROM copied WHERE version IS NULL AND {AMONG_IDS}"
        return [id_ for (id_,) in self._db.execute(unlisted, as_json([e[0] for e in entries]))]

    def expect(self, ids: Sequence[str]) -> None:
        """The old collection has or had these, at versions that are not known."""
        unknown = f"UPDATE copied SET version = -1 WHERE version IS NULL AND {AMONG_IDS}"
        self._db.execute(unknown, as_json(ids))

    def add(self, entries: Iterable[Entry]) -> None:
        try:
            self._db.executemany("INSERT INTO copied VALUES (?, ?, ?)", entries)
        except sqlite3.IntegrityError:
            raise RebuildError(
                "An id is on two shards, so its changes cannot be followed."
            ) from None

    def remove(self, ids: Sequence[str]) -> list[str]:
        """Returns the ids that they have in the new collection."""
        listed = as_json(ids)
        found = self._db.execute(f"SELECT new_id FROM copied WHERE {AMONG_IDS}", listed).fetchall()
        self._db.execute(f"DELETE FROM copied WHERE {AMONG_IDS}", listed)
        return [id_ for (id_,) in found if id_ is not None]

    def find_changes(self) -> int:
        """Compare the list with what has been copied. Returns how many ids differ."""
        self._db.execute("DELETE FROM changed")
        return self._db.execute(
            "INSERT INTO changed SELECT id, NULL FROM copied "
            "WHERE version IS NOT NULL AND id NOT IN (SELECT id FROM listed) "
            "UNION ALL SELECT id, listed.version FROM listed LEFT JOIN copied USING (id) "
            "WHERE copied.version IS NOT listed.version"
        ).rowcount

    def changes(self, at_once: int) -> Iterator[dict[str, int | None]]:
        """Their listed versions. First come those that were deleted, which have none."""
        rows = self._db.execute("SELECT id, version FROM changed")
        return iter(lambda: dict(rows.fetchmany(at_once)), {})

    def count_expected(self) -> int:
        """How many documents the new collection should have."""
        return int(self._db.execute("SELECT count(new_id) FROM copied").fetchone()[0])

    def count_listed(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM listed").fetchone()[0])

    def count_left_out(self) -> int:
        """How many of the old collection's documents have no copy."""
        left_out = "SELECT count(*) FROM copied WHERE new_id IS NULL AND version IS NOT NULL"
        return int(self._db.execute(left_out).fetchone()[0])

    def never_listed(self, at_once: int) -> Iterator[list[str]]:
        """The ids of the caller's own documents that the old collection is not known to have."""
        query = (
            "SELECT id FROM copied WHERE id > ? AND version IS NULL AND new_id IS NOT NULL "
            "AND id NOT IN (SELECT id FROM listed) ORDER BY id LIMIT ?"
        )
        ids = [""]
        while ids := [id_ for (id_,) in self._db.execute(query, (ids[-1], at_once))]:
            yield ids
