"""Tells when a write that Solr has not answered can no longer be applied.

Solr goes on with a request after its sender has left, and a leader stops in mid-request for 20 s
or more when a follower freezes. A second copy could overtake the first, be acknowledged, and be
followed by newer writes, which the first would then undo. So the call waits until the first copy
is over on each node that may hold it. The first row that fits applies.

| The node                                 | The copy is over there                                |
| ---------------------------------------- | ----------------------------------------------------- |
| has left the cluster and does not answer | at once, since such a node cannot be waited for       |
| shows its threads                        | when each that might be applying it has moved on      |
| does not, and the copy cannot stall      | when the node has answered something else             |
| does not, and we still wait for the copy | when the reply comes                                  |
| does not, and the connection is gone     | when no node that could stall it is silent            |
"""

import threading
from collections.abc import Callable, Mapping

from solrroute._engine.health import BenchReason
from solrroute._engine.task import Attempt, PlanInput
from solrroute._engine.update_threads import Dump, Stage, ThreadKey
from solrroute.errors import UnavailableError

# Seconds. By default Solr has then given up on any other node that held a request up.
_LONGEST_STALL = 600.0

_NOT_ANSWERING = (BenchReason.SILENT, BenchReason.UNREACHABLE)


def is_lost(url: str, inputs: PlanInput) -> bool:
    """Whether both the cluster and we have given up on a node."""
    return url not in inputs.state.live_urls and inputs.health.benched.get(url) in _NOT_ANSWERING


class EarlierCopy:
    # Whose dumps are needed, and from when on.
    nodes: frozenset[str]
    since: float

    def __init__(
        self,
        attempt: Attempt,
        now: float,
        *,
        is_open: bool,
        can_stall: bool,
        forwarded_to: frozenset[str] = frozenset(),
    ) -> None:
        """
        Args:
            is_open: Whether its reply may still come.
            can_stall: Whether another node can hold it up before its last command is applied.
            forwarded_to: The leaders to which its node may have passed it on.
        """
        self._node, self._is_open, self._leaders = attempt.node, is_open, forwarded_to
        self._depends_on, self.probe_if_late = attempt.depends_on, attempt.probe_if_late
        self._collection, self._ids = attempt.collection, _ids(attempt)
        self._lock = threading.Lock()  # it may outlive its call
        self._can_stall = can_stall or bool(forwarded_to)
        # The leaders come second, as they get more for as long as the first node is at work.
        self._next_nodes = forwarded_to
        self._begin_with(frozenset([attempt.node]), now)

    def is_over(self, dumps: Mapping[str, Dump], inputs: PlanInput) -> bool:
        with self._lock:
            self.nodes = frozenset(
                url for url in self.nodes if not self._is_over_on(url, dumps.get(url), inputs)
            )
            if not self.nodes and self._next_nodes:
                self._begin_with(self._next_nodes, inputs.now)
                self._next_nodes = frozenset()
            return not self.nodes

    def could_undo(self, attempt: Attempt) -> bool:
        if attempt.collection != self._collection:
            return False
        return not (self._ids and (ids := _ids(attempt)) and ids.isdisjoint(self._ids))

    def why_waiting(self) -> UnavailableError:
        nodes = ", ".join(sorted(self.nodes))
        return UnavailableError(f"{nodes} may still be applying an unanswered write of these ids.")

    def _begin_with(self, nodes: frozenset[str], now: float) -> None:
        self.nodes, self.since = nodes, now
        self._suspects: dict[str, set[ThreadKey]] = {}

    def _is_over_on(self, url: str, dump: Dump | None, inputs: PlanInput) -> bool:
        if is_lost(url, inputs):
            return url != self._node or not self._is_open  # the task decides when to leave
        if dump is None or dump.asked_at < self.since:
            return False
        if dump.threads is None:
            return self._is_over_by_reasoning(url, inputs)
        if self._is_open and url == self._node and not self._has_arrived(dump.threads):
            self._suspects.pop(url, None)
            return False
        stages = self._stages_that_may_apply_it(inputs)
        busy = {thread for thread, stage in dump.threads.items() if stage in stages}
        self._suspects[url] = busy & self._suspects.get(url, busy)
        return not self._suspects[url]

    def _has_arrived(self, threads: Mapping[ThreadKey, Stage]) -> bool:
        """If no thread is waiting for another node, something else holds it, such as a proxy."""
        return any(stage is not Stage.APPLYING for stage in threads.values())

    def _stages_that_may_apply_it(self, inputs: PlanInput) -> tuple[Stage, ...]:
        if not self._can_stall:
            return (Stage.APPLYING,)
        # As it finishes, a node sends a forward that failed to the shard's next leader.
        has_lost_leader = not self._leaders <= inputs.state.live_urls - inputs.health.benched.keys()
        if has_lost_leader and self._next_nodes:
            return tuple(Stage)
        return Stage.APPLYING, Stage.PASSING_ON

    def _is_over_by_reasoning(self, url: str, inputs: PlanInput) -> bool:
        health = inputs.health

        def holds_nothing_up(node: str) -> bool:
            is_dead = health.benched.get(node) is BenchReason.UNREACHABLE
            return is_dead or health.heard_since(node, self.since)

        if not self._can_stall:
            return holds_nothing_up(url)
        return not self._is_open and all(map(holds_nothing_up, self._depends_on))


class LeftCopies:
    """Those whose calls have ended, as at a deadline. Safe to share between threads.

    A caller is likely to try again, and that write must not overtake them either.
    """

    def __init__(self) -> None:
        self._left_at: dict[EarlierCopy, float] = {}

    def add(self, copy: EarlierCopy, now: float) -> None:
        self._left_at.setdefault(copy, now)

    def unfinished(self, is_over: Callable[[EarlierCopy], bool], now: float) -> list[EarlierCopy]:
        for copy, left_at in self._left_at.copy().items():
            if now - left_at > _LONGEST_STALL or is_over(copy):
                self._left_at.pop(copy, None)
        return list(self._left_at)


def _ids(attempt: Attempt) -> set[str]:
    """Empty for a body that we do not take apart."""
    return {id_ for update in attempt.updates for id_ in (update.key, update.root) if id_}
