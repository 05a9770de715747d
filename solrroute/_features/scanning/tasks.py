"""Reads the parts of a scan side by side, and follows each through failover and splits."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Collection as Several
from dataclasses import replace
from typing import Any

from solrroute._engine.request import HandlerRequest
from solrroute._engine.task import Attempt, Blocked, Plan, PlanInput, Task
from solrroute._engine.tasks.core_reads import CurrentRead
from solrroute._engine.verdicts import Verdict
from solrroute._features.scanning.position import Part, ScanPage
from solrroute._features.scanning.readers import Pages
from solrroute._model.collection import Collection, Replica, Shard
from solrroute.errors import ConfigurationError

SHARDS_AT_ONCE = 8


class PartQueue:
    """
    Attributes:
        pages: What has been read, for the driver to emit.
        given: How many documents each part gave. One that was split is left out.
        nodes: Those that each part was read from.
        patience: Seconds after which a live node is left for another, as it may be stalled.
    """

    def __init__(
        self,
        remaining: Mapping[Part, Any],
        reader_for: Callable[[Part, Any], Pages],
        names: Mapping[str, str],
        timeout: float | None,
    ) -> None:
        """`names` has the name by which each collection is followed."""
        self.pages: deque[ScanPage] = deque()
        self.given = Counter(dict.fromkeys(remaining, 0))
        self.nodes: defaultdict[Part, set[str]] = defaultdict(set)
        self.patience = min((timeout or math.inf) / 3, 20)
        self._waiting, self._reader_for, self._names = deque(remaining.items()), reader_for, names
        self._active: set[ShardScan] = set()

    def next_tasks(self) -> list[Task]:
        tasks: list[Task] = []
        while self._waiting and len(self._active) < SHARDS_AT_ONCE:
            part, after = self._waiting.popleft()
            task = ShardScan(self._names[part.collection], self._reader_for(part, after), self)
            self._active.add(task)
            tasks.append(task)
        return tasks

    def add(self, page: ScanPage, node: str) -> None:
        self.nodes[page.part].add(node)
        self.pages.append(page)
        self.given[page.part] += len(page.ids)

    def replace(self, task: "ShardScan", successors: Sequence[Part]) -> list[Task]:
        self._active.remove(task)
        task.reader.close()
        if successors:
            del self.given[task.reader.part]
        self.pages.append(ScanPage(task.reader.part, successors=successors))
        self._waiting.extendleft((part, task.reader.after) for part in successors)
        return self.next_tasks()

    def close(self) -> None:
        for task in self._active:
            task.reader.close()


class ShardScan(CurrentRead):
    is_preliminary = True
    _can_go_on = False

    def __init__(self, name: str, reader: Pages, queue: PartQueue) -> None:
        super().__init__(name, reader.request(), reader.part.collection, reader.part.shard)
        self.reader, self._queue, self._patience = reader, queue, queue.patience

    def plan(self, inputs: PlanInput) -> Plan:
        if self.reader.has_ended:
            return self._queue.replace(self, ())
        return self.reader.next_part() or super().plan(inputs)

    def plan_for(self, collections: tuple[Collection, ...], inputs: PlanInput) -> Plan:
        part, collection = self.reader.part, collections[0]
        shard = collection.shard(part.shard)
        # A shard that has been split keeps all it had, and its successors can be empty to a search
        # until Solr's last commit. So we stay with it while we can.
        can_stay = shard and (shard.is_active or self._replicas(shard))
        if shard and can_stay and Part.of(collection, shard) == part:
            return super().plan_for(collections, inputs)
        if (successors := part.successors(collection)) is None:
            gone = f"No shards of {part.collection!r} hold just what {part.shard} held."
            return Blocked(ConfigurationError(f"{gone} Was the collection made anew?"))
        return self._queue.replace(self, successors)

    def should_abandon(self, attempt: Attempt, inputs: PlanInput) -> bool:
        if inputs.now - attempt.sent_at < self._patience:
            return super().should_abandon(attempt, inputs)
        if is_left := self.can_do_without([attempt.node], inputs):
            self._patience *= 2  # the query may be that costly anywhere
        return is_left

    def can_do_without(self, nodes: Several[str], inputs: PlanInput) -> bool:
        shards = self._shards(inputs.state.resolve(self.name) or ())
        others = {replica.base_url for shard in shards for replica in self._replicas(shard)}
        return bool(others.difference(nodes, inputs.health.benched))

    def reason_to_distrust(self, attempt: Attempt, inputs: PlanInput) -> Verdict | None:
        self._now = inputs.now
        return self.reader.reason_to_distrust(attempt)

    def accept(self, attempt: Attempt) -> bool:
        self.answer = None  # an answer would say that it is finished
        self._queue.add(self.reader.take(attempt, self._now), attempt.node)
        return True

    def take_failure(self, attempt: Attempt, verdict: Verdict) -> bool:
        self._can_go_on = self.reader.can_ask_for_less(attempt, verdict)
        self.reader = self.reader.after_failure(verdict)
        return False

    def drop_bad_part(self, verdict: Verdict) -> bool:
        return self._can_go_on

    def _query_for(self, inputs: PlanInput) -> HandlerRequest:
        return replace(self.reader.request(), zones=self.reader.layout.search.zones)

    def _preference(self, inputs: PlanInput) -> str:
        return self.reader.layout.search.param("shards.preference") or super()._preference(inputs)

    def _replicas(self, shard: Shard) -> Sequence[Replica]:
        leaders_only = self.reader.layout.selection.leaders_only
        return [r for r in super()._replicas(shard) if r.is_leader or not leaders_only]
