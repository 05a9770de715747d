"""Where a scan has got to. Each shard is read in the order of its ids, so one id says it all."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import orjson

from solrroute._features.scanning.copied_values import Spelling
from solrroute._model.collection import Collection, Shard
from solrroute.errors import ConfigurationError

_FORMAT_VERSION = "1"
_LARGEST_CHECKPOINT = 16 << 20  # once expanded
_SMALL_WINDOW_BITS = 10  # setting up the usual window would cost more than the compressing


class Part(NamedTuple):
    """A shard, with the hashes by which its successors are found after a split."""

    collection: str
    shard: str
    low: int | None
    high: int | None

    @classmethod
    def of(cls, collection: Collection, shard: Shard) -> Self:
        hashes = (shard.range.low, shard.range.high) if shard.range else (None, None)
        return cls(collection.name, shard.name, *hashes)

    def successors(self, collection: Collection) -> "list[Part] | None":
        """The active shards that hold its documents now. None unless they hold exactly those."""
        parts = [Part.of(collection, shard) for shard in collection.active_shards]
        if self.low is None or self.high is None:
            return [part for part in parts if part.shard == self.shard]
        ranges = {
            p: s.range for p, s in zip(parts, collection.active_shards, strict=True) if s.range
        }
        within = {p: r for p, r in ranges.items() if self.low <= r.low and r.high <= self.high}
        size = sum(each.high - each.low + 1 for each in within.values())
        return list(within) if size == self.high - self.low + 1 else None


@dataclass(slots=True)
class ScanPage:
    """
    Attributes:
        versions: In a reindexable scan, the `_version_` of each document and then of its children.
        places: If an id is repeated, the position after each document. Otherwise that is its id.
        spellings: What to put in the documents before they are indexed.
        successors: The parts to go on with in place of this one; none once it is finished.
    """

    part: Part
    ids: Sequence[Any] = ()
    documents: Sequence[dict[str, Any]] = ()
    versions: Sequence[Sequence[int]] = ()
    successors: Sequence[Part] | None = None
    places: Sequence[Any] = ()
    spellings: Sequence[Spelling] = ()


@dataclass(slots=True)
class Position:
    """
    Attributes:
        now: What `NOW` means throughout, in milliseconds.
        remaining: The last id of each unfinished part, or None for one that has yielded nothing.
            It is in a list while more documents with that same id are to come.
        total: None until the scan has begun.
    """

    fingerprint: str
    now: int
    remaining: dict[Part, Any]
    total: int | None = None

    @classmethod
    def from_checkpoint(cls, checkpoint: str, fingerprint: str) -> Self:
        version, _, text = str(checkpoint).strip().partition(".")
        if version.isdecimal() and version != _FORMAT_VERSION:
            raise ConfigurationError("This checkpoint was made by a later release of solrroute.")
        try:
            theirs, now, total, parts = _unpacked(text)
            remaining = {Part(*part): last_id for *part, last_id in parts}
        except (ValueError, TypeError, zlib.error):
            raise ConfigurationError("This is not a scan's checkpoint, or is damaged.") from None
        if theirs != fingerprint:
            raise ConfigurationError(
                "This checkpoint is of a scan of another name, query, filter or reindexable=."
            )
        return cls(fingerprint, now, remaining, total)

    @property
    def checkpoint(self) -> str:
        """The format's version, a dot, and the packed list that `from_checkpoint` takes apart."""
        parts = [[*part, last_id] for part, last_id in self.remaining.items()]
        return f"{_FORMAT_VERSION}.{_packed([self.fingerprint, self.now, self.total, parts])}"

    def copy(self) -> Self:
        return replace(self, remaining=dict(self.remaining))

    def move_through(self, page: ScanPage) -> Iterator[dict[str, Any]]:
        """Yields its documents, and is past each one by then."""
        part, remaining = page.part, self.remaining
        for each in page.spellings:
            each.document[each.source] = each.sent
        for place, document in zip(page.places or page.ids, page.documents, strict=True):
            remaining[part] = place
            yield document
        if page.successors is not None:
            last = remaining.pop(part)
            remaining.update(dict.fromkeys(page.successors, last))


def _packed(value: Any) -> str:
    """JSON, compressed and in base64. It may be asked for after each document, so it is quick."""
    compressed = zlib.compress(orjson.dumps(value), level=1, wbits=_SMALL_WINDOW_BITS)
    return base64.urlsafe_b64encode(compressed).decode()


def _unpacked(text: str) -> Any:
    inflater = zlib.decompressobj()
    data = inflater.decompress(base64.urlsafe_b64decode(text), _LARGEST_CHECKPOINT)
    if not inflater.eof:
        raise ValueError("It is cut short, or too large.")
    return orjson.loads(data)
