"""One add or delete: where it belongs, and what became of it."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from operator import attrgetter
from typing import Any

import msgspec

from solrroute._model.collection import Collection, Shard, places_by_owner
from solrroute._model.hashing import HashRange, hash_whole
from solrroute.errors import SolrRouteError


class UpdateStatus(IntEnum):
    """In order of precedence, for an id that has several."""

    ACKNOWLEDGED = auto()
    SKIPPED = auto()  # Solr took it, and an update processor chose not to store it
    NOT_APPLIED = auto()
    REJECTED = auto()
    UNKNOWN = auto()


_TUPLES = {UpdateStatus.ACKNOWLEDGED: "acknowledged", UpdateStatus.UNKNOWN: "unknown"}

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Unplaced(Enum):
    """Where an update goes when no single shard is known to own it."""

    FORWARDED = auto()  # only Solr can tell
    EVERY_SHARD = auto()


@dataclass(eq=False, slots=True)
class Update:
    """An add or a delete by id. `body` is its JSON."""

    id: Any  # as the caller gave it
    key: str | None  # the id as Solr spells it
    body: bytes
    repeatable: bool = True
    route: str | None = None  # the route value, if that is not the id
    root: str | None = None  # for an update to a child document
    is_delete: bool = False
    unencodable: Any = None  # what the caller gave, if it has no body
    status: UpdateStatus = UpdateStatus.NOT_APPLIED
    reason: str = ""
    token: Any = None  # the indexer's
    is_atomic: bool = False  # whether it may be an atomic update
    copies: "list[Update] | None" = None  # one for each shard, when it goes to all
    params: Mapping[str, str] | None = None  # a delete's own

    def settled(self) -> "Update":
        """This update, or the copy of it that fared worst."""
        if not self.copies:
            return self
        return max((copy.settled() for copy in self.copies), key=lambda copy: copy.status)

    def copy(self) -> "Update":
        copy = replace(self, copies=None)
        self.copies = [*(self.copies or ()), copy]
        return copy


@dataclass(slots=True)
class Share:
    """Those of a run of whole documents that belong to one shard.

    Attributes:
        places: Where they are in `run_ids` and `run_tokens`, which few ever need.
        keys: Their ids as Solr spells them.
        json: Their bodies, or else one item that has them all with commas between.
    """

    places: Sequence[int]
    keys: Sequence[str]
    json: Sequence[bytes]
    run_ids: Sequence[Any]
    run_tokens: Sequence[Any] = ()

    @property
    def size(self) -> int:
        """The bytes of their bodies, without commas."""
        return sum(map(len, self.json)) - (len(self.keys) - len(self.json))

    def bodies(self) -> Sequence[bytes]:
        if len(json := self.json) < len(self.keys):  # read once, as another thread may split it
            self.json = list(map(bytes, _split_array(b"[%b]" % json[0])))
        return self.json

    def part(self, start: int, stop: int) -> "Share":
        if stop - start == len(self.keys):
            return self
        at = slice(start, stop)
        return replace(self, places=self.places[at], keys=self.keys[at], json=self.bodies()[at])

    def updates(self) -> Iterator[Update]:
        for at, key, body in zip(self.places, self.keys, self.bodies(), strict=True):
            yield Update(self.run_ids[at], key, body, token=self.run_tokens[at])


class PlainAdds(Sequence[Update]):
    """Whole documents with distinct ids, which tell their shards. Most updates are such.

    While nothing goes wrong they share their fate, so they are kept as they came, and `alike` gives
    one update that stands for all. They become objects only once somebody looks at one.
    """

    def __init__(self) -> None:
        self.shares: list[Share] = []
        self.as_one = Update(None, "any", b"")
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Update]:
        return iter(self._objects())

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice) and (chosen := len(range(len(self))[at])) in (0, len(self)):
            return self if chosen else []
        return self._objects()[at]

    @property
    def is_taken_apart(self) -> bool:
        return "objects" in vars(self)

    def add(self, share: Share) -> None:
        """Only before they are looked at or sent."""
        self.shares.append(share)
        self._count += len(share.keys)

    def _objects(self) -> list[Update]:
        if not self.is_taken_apart:
            objects = [update for share in self.shares for update in share.updates()]
            fate = self.as_one
            for update in objects:
                update.repeatable = fate.repeatable
                update.status, update.reason = fate.status, fate.reason
            vars(self).setdefault("objects", objects)  # another thread may have been quicker
        found: list[Update] = vars(self)["objects"]
        return found


def alike(updates: Sequence[Update]) -> Sequence[Update]:
    """For reading or changing anything but ids and bodies, at a fraction of the cost."""
    if type(updates) is PlainAdds and not updates.is_taken_apart:
        return [updates.as_one]
    return updates


def destination(update: Update, collection: Collection) -> Shard | Unplaced:
    router, key = collection.router, update.route
    if key is None and router.reads_id:
        key = update.key
    shard = None if key is None else collection.shard_for(key)
    if shard is not None:
        return shard
    if update.is_delete and key is None:
        return Unplaced.EVERY_SHARD
    # Solr leaves an unrouted document of an implicit collection wherever it arrives. Always
    # choosing the same shard keeps a second attempt from making a second copy.
    stays = router.is_implicit and not router.field and key is None
    if collection.active_shards and (stays or len(collection.active_shards) == 1):
        return collection.active_shards[0]
    return Unplaced.FORWARDED


def destinations(updates: Sequence[Update], collection: Collection) -> list[Shard | Unplaced]:
    """Most go by their ids, and those are hashed together."""
    owners: list[Shard | None] = [None] * len(updates)
    for shard, places in places_by_owner(collection, [update.key or "" for update in updates]):
        for at in places:
            owners[at] = shard
    return [
        owner if owner and update.key and update.route is None else destination(update, collection)
        for update, owner in zip(updates, owners, strict=True)
    ]


def route_to(shard: Shard) -> str:
    """A `_route_` value that selects the shard."""
    return _key_within(shard.range) if shard.range else shard.name


@functools.lru_cache(maxsize=4096)
def _key_within(hashes: HashRange) -> str:
    # "a!b" takes its top 16 bits from a and the rest from b, so two short searches hit any hash.
    def first(wanted: int, mask: int) -> str:
        texts = map(str, itertools.count())
        return next(text for text in texts if hash_whole(text) & mask == wanted & mask)

    plain = (text for text in map(str, range(2**16)) if hash_whole(text) in hashes)
    return next(plain, None) or f"{first(hashes.low, 0xFFFF0000)}!{first(hashes.low, 0xFFFF)}"


def body_of(updates: Sequence[Update]) -> bytes:
    """Solr's JSON for the updates. Its keys may repeat, and it runs them in order."""
    if type(updates) is PlainAdds:
        return _as_array([*itertools.chain(*(share.json for share in updates.shares))])
    runs = [
        (is_delete, _as_array([update.body for update in run]))
        for is_delete, run in itertools.groupby(updates, attrgetter("is_delete"))
    ]
    if len(runs) == 1 and not runs[0][0]:
        return runs[0][1]
    commands = (b'"%b":%b' % (b"delete" if is_delete else b"add", run) for is_delete, run in runs)
    return b"{%b}" % b",".join(commands)


def _as_array(bodies: list[bytes]) -> bytes:
    """The brackets go on beforehand, which saves copying megabytes. It changes the list."""
    bodies[0] = b"[" + bodies[0]
    bodies[-1] += b"]"
    return b",".join(bodies)


def mark(updates: Sequence[Update], status: UpdateStatus, reason: str = "") -> None:
    for update in alike(updates):
        update.status, update.reason = status, reason


def attach_ids(error: SolrRouteError, updates: Sequence[Update]) -> None:
    """Sort the ids into the error's tuples. An id whose updates fared differently is unknown."""
    groups: dict[object, tuple[Any, set[str]]] = {}
    for update in updates:
        key = update if update.key is None else update.key
        _, found = groups.setdefault(key, (update.id, set()))
        found.add(_TUPLES.get(update.settled().status, "not_applied"))
    ids: dict[str, list[Any]] = {"acknowledged": [], "not_applied": [], "unknown": []}
    for id_, found in groups.values():
        ids[found.pop() if len(found) == 1 else "unknown"].append(id_)
    vars(error).update({name: tuple(each) for name, each in ids.items()})
