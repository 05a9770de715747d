"""Which version of each document has been copied. It is kept on disk."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from solrroute._features.admin.rebuild.versions import Member, VersionList
from solrroute._features.comparing.comparison import AMONG_IDS, as_json, on_disk
from solrroute.errors import RebuildError

# An id of the old collection, its version if that is known, and its id in the new one if any.
Entry = tuple[str, int | None, str | None]

_LEFT_OUT = "new_id IS NULL AND version IS NOT NULL"
_TABLES = f"""
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -65536;
    CREATE TABLE copied (id TEXT PRIMARY KEY, version INTEGER, new_id TEXT) WITHOUT ROWID;
    CREATE INDEX left_out ON copied (id) WHERE {_LEFT_OUT};
    CREATE TABLE listed_anew (id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE changed (id TEXT, version INTEGER);
"""
_ALL_CHANGES = """
    INSERT INTO changed SELECT id, NULL FROM copied
    WHERE version IS NOT NULL AND id NOT IN (SELECT id FROM members)
    UNION ALL SELECT id, listed.version FROM listed LEFT JOIN copied USING (id)
    WHERE copied.version IS NOT listed.version
"""
_NEW_CHANGES = """
    INSERT INTO changed SELECT id, now FROM (
        SELECT id, copied.version AS before,
            (SELECT sum(share) FROM members WHERE members.id = listed_anew.id) AS now
        FROM listed_anew LEFT JOIN copied USING (id)
    ) WHERE before IS NOT now ORDER BY now IS NOT NULL
"""


class Ledger:
    def __init__(self) -> None:
        self._db = on_disk(_TABLES)
        self.versions = VersionList(self._db)
        self._must_compare_all = True
        self._expected: int | None = None  # once it has been counted, it is kept up

    def close(self) -> None:
        self._db.close()

    def list_all(self, members: Iterable[Member]) -> None:
        self.versions.replace_all(members)
        self._must_compare_all = True

    def list_anew(self, ids: Sequence[str], members: Iterable[Member]) -> None:
        self.versions.replace(ids, members)
        self._db.execute(
            "INSERT OR IGNORE INTO listed_anew SELECT value FROM json_each(?)", as_json(ids)
        )

    def start_from_list(self) -> None:
        """The caller's own documents are taken to be at least as new as the listed versions."""
        self._db.execute("INSERT INTO copied SELECT id, version, NULL FROM listed")

    def add_own(self, entries: Sequence[Entry]) -> list[str]:
        """Returns the ids that were not listed."""
        self._expected = None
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
        self._must_compare_all = True

    def add(self, entries: Sequence[Entry]) -> None:
        try:
            self._db.executemany("INSERT INTO copied VALUES (?, ?, ?)", entries)
        except sqlite3.IntegrityError:
            raise RebuildError(
                "An id is on two shards, so its changes cannot be followed."
            ) from None
        if self._expected is not None:
            self._expected += sum(new_id is not None for _, _, new_id in entries)

    def remove(self, ids: Sequence[str]) -> list[str]:
        """Returns the ids that they have in the new collection."""
        listed = as_json(ids)
        found = self._db.execute(f"SELECT new_id FROM copied WHERE {AMONG_IDS}", listed).fetchall()
        self._db.execute(f"DELETE FROM copied WHERE {AMONG_IDS}", listed)
        new_ids = [id_ for (id_,) in found if id_ is not None]
        if self._expected is not None:
            self._expected -= len(new_ids)
        return new_ids

    def find_changes(self) -> int:
        """Compare the list with what has been copied. Returns how many ids differ."""
        # What was fetched for the last changes may have been other than what was listed.
        self._db.execute("INSERT OR IGNORE INTO listed_anew SELECT id FROM changed")
        self._db.execute("DELETE FROM changed")
        count = self._db.execute(_ALL_CHANGES if self._must_compare_all else _NEW_CHANGES).rowcount
        self._db.execute("DELETE FROM listed_anew")
        self._must_compare_all = False
        return count

    def changes(self, at_once: int) -> Iterator[dict[str, int | None]]:
        """Their listed versions. First come those that were deleted, which have none."""
        rows = self._db.execute("SELECT id, version FROM changed")
        return iter(lambda: dict(rows.fetchmany(at_once)), {})

    def count_expected(self) -> int:
        """How many documents the new collection should have."""
        if self._expected is None:
            self._expected = int(self._db.execute("SELECT count(new_id) FROM copied").fetchone()[0])
        return self._expected

    def count_left_out(self) -> int:
        """How many of the old collection's documents have no copy."""
        return int(self._db.execute(f"SELECT count(*) FROM copied WHERE {_LEFT_OUT}").fetchone()[0])

    def left_out(self) -> Iterator[str]:
        return (id_ for (id_,) in self._db.execute(f"SELECT id FROM copied WHERE {_LEFT_OUT}"))

    def never_listed(self, at_once: int) -> Iterator[list[str]]:
        """The ids of the caller's own documents that the old collection is not known to have."""
        query = (
            "SELECT id FROM copied WHERE id > ? AND version IS NULL AND new_id IS NOT NULL "
            "AND id NOT IN (SELECT id FROM members) ORDER BY id LIMIT ?"
        )
        ids = [""]
        while ids := [id_ for (id_,) in self._db.execute(query, (ids[-1], at_once))]:
            yield ids
