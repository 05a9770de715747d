"""Gathers updates into batches by shard, and says which batches may go.

Each shard has one open batch, and a queue of sealed ones. Updates to one id stay in order
because a batch waits for every earlier batch that shares an id with it, in whichever queue.
That one rule covers several requests in flight, retries and splits. A batch waits only for sealed
batches, and a sealed batch takes on no more, so none can wait in a circle.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, repeat, takewhile
from operator import attrgetter
from typing import Any

from solrroute._engine.updates import PlainAdds, Share, Unplaced, Update, destinations
from solrroute._features.indexing.pace import Pace
from solrroute._features.indexing.plain_runs import PlainRun
from solrroute._features.indexing.report import IndexOptions
from solrroute._model.collection import Collection, Shard

# Across all shards. Each costs the blocking client two threads.
MAX_IN_FLIGHT = 32

_BYTES_FOR_A_CHANGE = len(b'"add":[],"delete":[]')

_QueueKey = str | Unplaced

_place_in_stream = attrgetter("starts_after.count")


@dataclass(frozen=True, slots=True)
class Position:
    """A place in the stream: after this many updates, the last of which had this token."""

    count: int = 0
    token: Any = None


@dataclass(eq=False, slots=True)
class PendingBatch:
    """A batch of updates."""

    shard: _QueueKey
    owner: tuple[str, Shard] | None
    starts_after: Position
    seal_at: float
    updates: list[Update] | PlainAdds = field(default_factory=PlainAdds)
    size: int = 0
    sent_at: float = 0.0
    waits_for: set["PendingBatch"] = field(default_factory=set)
    _changes_of_command: int = 0  # from adds to deletes, or back

    def room(self, most_bytes: int, *, for_deletes: bool) -> int:
        """The bytes left in its request, for bodies with a comma each."""
        changes = self._changes_of_command + self._is_change(for_deletes)
        return most_bytes - 1 - self.size - len(self.updates) - changes * _BYTES_FOR_A_CHANGE

    def count_in(self, size: int, *, are_deletes: bool) -> None:
        self.size += size
        self._changes_of_command += self._is_change(are_deletes)

    def _is_change(self, to_deletes: bool) -> int:
        return int(to_deletes != self._changes_of_command % 2)


class ShardQueues:
    def __init__(self, options: IndexOptions, pace: Pace) -> None:
        self._options, self._pace = options, pace
        self._open: dict[_QueueKey, PendingBatch] = {}
        self._sealed: dict[_QueueKey, deque[PendingBatch]] = {}
        self._in_flight: Counter[_QueueKey] = Counter()
        self._unfinished: set[PendingBatch] = set()
        self._latest_with_id: dict[str | None, PendingBatch] = {}
        # While no id repeats, nobody asks which batch has one, and a set of them is much cheaper.
        self._unlisted: dict[PendingBatch, list[Share]] = {}
        self._unlisted_ids: set[str] = set()

    @property
    def oldest(self) -> PendingBatch | None:
        return min(self._unfinished, key=_place_in_stream, default=None)

    @property
    def next_seal_at(self) -> float:
        return next((batch.seal_at for batch in self._open.values()), math.inf)

    def count_in_flight(self, shard: _QueueKey) -> int:
        return self._in_flight[shard]

    def has_waiting(self, shard: _QueueKey) -> bool:
        return shard in self._sealed

    def place(
        self, updates: Sequence[Update], collection: Collection | None, now: float, after: Position
    ) -> None:
        """Add updates that follow one another."""
        self._list_all_ids()
        open_, latest = self._open, self._latest_with_id
        most_bytes, most_updates = self._options.batch_bytes, self._pace.batch_size
        places = destinations(updates, collection) if collection else repeat(Unplaced.FORWARDED)
        for at, (update, place) in enumerate(zip(updates, places, strict=False)):
            shard = place.name if isinstance(place, Shard) else place
            batch, size = open_.get(shard), len(update.body)
            if batch is None or size + 1 > batch.room(most_bytes, for_deletes=update.is_delete):
                before = Position(after.count + at, updates[at - 1].token) if at else after
                batch = self._begin(place, collection, before, now)
            key = update.root or update.key  # a child lives and dies with its root
            if key is not None and (earlier := latest.setdefault(key, batch)) is not batch:
                self._seal(earlier)
                batch.waits_for.add(earlier)
                latest[key] = batch
            if not isinstance(batch.updates, list):
                batch.updates = list(batch.updates)
            batch.updates.append(update)
            batch.count_in(size, are_deletes=update.is_delete)
            if len(batch.updates) >= most_updates:
                self._seal(batch)

    def place_run(self, run: PlainRun, now: float, after: Position) -> bool:
        """Do what `place` does, a share at a time.

        Returns False, and has placed none, if any of them has to wait for an earlier update.
        """
        expected = len(self._unlisted_ids) + len(run.keys)
        self._unlisted_ids.update(run.keys)
        listed = self._latest_with_id.keys()
        if len(self._unlisted_ids) < expected or (listed and not listed.isdisjoint(run.keys)):
            self._list_all_ids()
            return False
        for shard, share in run.shares:
            done = 0
            while done < len(share.keys):
                batch, at = self._open.get(shard.name), share.places[done]
                if not (batch and (count := self._room_in(batch, share, done))):
                    before = Position(after.count + at, share.run_tokens[at - 1]) if at else after
                    batch = self._begin(shard, run.collection, before, now)
                    count = max(self._room_in(batch, share, done), 1)
                self._extend(batch, share.part(done, done + count))
                done += count
        return True

    def seal_due(self, now: float = math.inf) -> None:
        for batch in [batch for batch in self._open.values() if batch.seal_at <= now]:
            self._seal(batch)

    def seal_idle(self) -> None:
        """When no more updates fit in memory, no shard may sit waiting for them."""
        busy = {*self._sealed, *+self._in_flight}
        for batch in [batch for shard, batch in self._open.items() if shard not in busy]:
            self._seal(batch)

    def take_ready(self) -> Iterator[PendingBatch]:
        room = MAX_IN_FLIGHT - self._in_flight.total()
        for shard in list(self._sealed):
            queue = self._sealed[shard]
            while room and queue and self._may_go(queue[0]):
                self._in_flight[shard] += 1
                room -= 1
                queue[0].waits_for.clear()
                yield queue.popleft()
                self._sealed[shard] = self._sealed.pop(shard)  # so that shards take turns
            if not queue:
                del self._sealed[shard]

    def take_unsent(self) -> list[PendingBatch]:
        self.seal_due()
        unsent = [batch for queue in self._sealed.values() for batch in queue]
        self._sealed.clear()
        return sorted(unsent, key=_place_in_stream)

    def finish(self, batch: PendingBatch, *, was_sent: bool = True) -> None:
        if was_sent:
            self._in_flight[batch.shard] -= 1
        self._unfinished.remove(batch)
        for share in self._unlisted.pop(batch, ()):
            self._unlisted_ids.difference_update(share.keys)
        latest = self._latest_with_id
        for key in _ids_in(batch.updates) if latest else ():
            if latest.get(key) is batch:
                del latest[key]
        batch.updates = []

    def _list_all_ids(self) -> None:
        for batch, shares in self._unlisted.items():
            for share in shares:
                self._latest_with_id.update(zip(share.keys, repeat(batch)))
        self._unlisted.clear()
        self._unlisted_ids.clear()

    def _room_in(self, batch: PendingBatch, share: Share, done: int) -> int:
        """For how many of those after the first `done`."""
        count = max(min(len(share.keys) - done, self._pace.batch_size - len(batch.updates)), 0)
        free = batch.room(self._options.batch_bytes, for_deletes=False)
        if not done and share.size + len(share.keys) <= free:
            return count
        ends = accumulate(len(body) + 1 for body in share.bodies()[done : done + count])
        return len(list(takewhile(lambda end: end <= free, ends)))

    def _extend(self, batch: PendingBatch, share: Share) -> None:
        if isinstance(batch.updates, PlainAdds):
            batch.updates.add(share)
        else:
            batch.updates += share.updates()
        batch.count_in(share.size, are_deletes=False)
        self._unlisted.setdefault(batch, []).append(share)
        if len(batch.updates) >= self._pace.batch_size:
            self._seal(batch)

    def _begin(
        self, place: Shard | Unplaced, collection: Collection | None, after: Position, now: float
    ) -> PendingBatch:
        """In place of the shard's open batch, if it has one."""
        shard = place.name if isinstance(place, Shard) else place
        owner = (collection.name, place) if collection and isinstance(place, Shard) else None
        if full := self._open.get(shard):
            self._seal(full)
        batch = PendingBatch(shard, owner, after, now + self._options.linger)
        self._open[shard] = batch
        self._unfinished.add(batch)
        return batch

    def _may_go(self, batch: PendingBatch) -> bool:
        has_room = self._in_flight[batch.shard] < self._pace.in_flight
        return has_room and self._unfinished.isdisjoint(batch.waits_for)

    def _seal(self, batch: PendingBatch) -> None:
        if self._open.get(batch.shard) is batch:
            del self._open[batch.shard]
            self._sealed.setdefault(batch.shard, deque()).append(batch)


def _ids_in(updates: list[Update] | PlainAdds) -> Iterable[str | None]:
    if isinstance(updates, PlainAdds):
        return chain.from_iterable(share.keys for share in updates.shares)
    return [update.root or update.key for update in updates]
