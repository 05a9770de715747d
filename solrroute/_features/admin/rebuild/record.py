"""What a rebuild notes on its new collection, so that any process can go on with it or go back."""

import base64
import hashlib
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import orjson

from solrroute._engine.job import Job
from solrroute._features.admin import admin_calls
from solrroute._features.admin.rebuild import properties
from solrroute.errors import RebuildError

RECORD = "property.solrroute.record"
# A collection property, since every client would have to read it in the state. After the format's
# version and a dot, it has a hash of each id in base64.
LEFT_OUT = "solrroute.left_out"
MOST_LEFT_OUT = 50_000  # ZooKeeper holds a megabyte in a node

_FORMAT_VERSION = 1
_HASH_BYTES = 6


@dataclass
class Record:
    """
    Attributes:
        layout: The configset, shards, replicas and changes to the schema that were asked for.
        filling: Which of `transform`, `documents` and `drop` it was given.
        words: A digest of the old collection's managed synonyms and stop words.
        copied_files: A digest of the old collection's configset, if the new one has a copy of that.
        files: A digest of the new collection's configset, as its documents were indexed with.
        old_replicas: How many replicas of each type the old collection's shards had.
        latest: The latest version in each of the new collection's shards, as the name moved.
        left_out: How many of the old collection's documents had no copy then.
    """

    old: str
    into: str
    layout: list[Any]
    words: str
    copied_files: str
    files: str = ""
    had_transform: bool = False
    filling: list[str] = field(default_factory=list)
    old_replicas: dict[str, int] = field(default_factory=dict)
    latest: dict[str, int] = field(default_factory=dict)
    left_out: int = 0

    @classmethod
    def of(cls, collection: str, definition: dict[str, Any]) -> Self | None:
        """None if an earlier release made the collection. That may have copied another's record."""
        if not (text := definition.get(RECORD)):
            return None
        try:
            fields = orjson.loads(text)
            if fields.pop("version") == _FORMAT_VERSION:
                return cls(**fields) if fields["into"] == collection else None
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise RebuildError(f"The {RECORD} of {collection!r} is damaged, or of a later release.")

    def save(self, job: Job) -> None:
        text = orjson.dumps({"version": _FORMAT_VERSION, **asdict(self)}).decode()
        params = {"collection": self.into, RECORD: text}
        job.run(admin_calls.set_at_once, self.into, "MODIFYCOLLECTION", params)

    def note_left_out(self, job: Job, count: int, ids: Iterable[str]) -> None:
        """Without them, a rollback could not tell those documents from deleted ones."""
        self.left_out = count
        if 0 < count <= MOST_LEFT_OUT:
            hashes = base64.urlsafe_b64encode(b"".join(map(_hash, ids))).decode()
            properties.write(job, self.into, LEFT_OUT, f"{_FORMAT_VERSION}.{hashes}")

    def left_out_test(self, job: Job) -> Callable[[str], bool]:
        stored = properties.read(job, self.into).get(LEFT_OUT, "") if self.left_out else ""
        data = base64.urlsafe_b64decode(stored.partition(".")[2])
        if len(data) != self.left_out * _HASH_BYTES:
            raise RebuildError(
                f"The rebuild left out {self.left_out:,} documents, and there is no list of them. "
                f"A rollback would delete them from {self.old!r}. Make it writable by hand, or "
                "rebuild into a new collection with its configset."
            )
        hashes = {data[at : at + _HASH_BYTES] for at in range(0, len(data), _HASH_BYTES)}
        return lambda id_: _hash(id_) in hashes


def _hash(id_: str) -> bytes:
    return hashlib.blake2b(id_.encode(), digest_size=_HASH_BYTES).digest()
