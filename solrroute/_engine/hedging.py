"""What to do about one search or get that is late. The first row that fits applies.

| If it                                     | It                                             |
| ----------------------------------------- | ---------------------------------------------- |
| depends on a node that is avoided as slow | is hedged around that node                     |
| has taken much longer than is usual       | has its nodes compared                         |
| is stuck, and each time that doubles      | has them compared by a query that reads a disk |
| has found every node prompt               | is hedged elsewhere, if the budget allows      |

That finds a node which answers a small query from memory while its disk is dead.

Solr goes on with a search that is dropped, and a costly one is when it can least afford copies. So
there is a third copy only in place of one that failed, or that is on a node which has stalled.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

from solrroute._engine.health import Probe
from solrroute._engine.slow_nodes import MIN_LATENESS, Comparison, SlowNodes, Timing
from solrroute._engine.task import Attempt, PlanInput, Task

_STUCK_AFTER = 5.0  # seconds
_COMPARE_AFTER_AT_MOST = 20.0  # whatever the budget says
_MOST_HEDGES = 3  # for one search, each in place of one that failed or met a stalled node

# One comparison takes in this many nodes, or one for so many searches that have been made.
_NODES_COMPARED = 8


@dataclass(slots=True)
class Advice:
    wake_at: float = math.inf
    hedge_around: Collection[str] = ()
    probes: list[Probe] = field(default_factory=list)


class LateSearch:
    def __init__(self, task: Task, first: Attempt, timing: Timing, slow: SlowNodes) -> None:
        self._task, self._sent_at, self._timing, self._slow = task, first.sent_at, timing, slow
        self._has_compared = False
        self._comparison: Comparison | None = None  # the latest, if there were nodes to compare
        self._compared_after = 0.0
        self._has_baseline = timing.count > 0
        self._may_guess = self._has_baseline and task.may_hedge
        self._was_stuck = False

    def advise(self, inputs: PlanInput) -> Advice:
        timing, now, sent_at, out = self._timing, inputs.now, self._sent_at, inputs.history.out
        advice = Advice(self._slow.review(now))
        inputs.slow, inputs.stalled = self._slow.avoided, self._slow.stalled
        stuck_after = max(_STUCK_AFTER, timing.unusual)
        limit = stuck_after if timing.is_within_budget else max(stuck_after, _COMPARE_AFTER_AT_MOST)
        compare_after = min(timing.compare_after, limit)

        def has_lasted(seconds: float) -> bool:
            if now < sent_at + seconds:
                advice.wake_at = min(advice.wake_at, sent_at + seconds)
            return now >= sent_at + seconds

        suspects = inputs.slow if len(out) == 1 else inputs.stalled
        culprits = suspects.intersection(out[-1].depends_on)
        if culprits and self._can_hedge(culprits, inputs):
            advice.hedge_around = culprits if has_lasted(timing.unusual) else ()
        elif not self._has_compared:
            is_due = has_lasted(compare_after) or (
                timing.is_within_budget and inputs.health.take_sign_of_pauses(sent_at, now)
            )
            if is_due and timing.begin_comparing(now, now - sent_at):
                advice.probes = self._compare(out[0], inputs, is_stuck=False)
        elif has_lasted(max(stuck_after, compare_after, 2 * self._compared_after)):
            advice.probes = self._compare(out[0], inputs, is_stuck=True)
        elif len(out) == 1 and self._is_guess_allowed() and has_lasted(timing.unusual):
            self._may_guess = False
            advice.hedge_around = (out[0].node,) if self._can_hedge((out[0].node,), inputs) else ()
        if advice.probes:
            advice.wake_at = min(advice.wake_at, now + MIN_LATENESS)
        return advice

    def ended(self, now: float, *, hedge_helped: bool) -> None:
        if self._has_compared:
            seconds = now - self._sent_at if self._has_baseline else 0
            self._timing.end_comparing(seconds, hedge_helped=hedge_helped)

    def _can_hedge(self, nodes: Collection[str], inputs: PlanInput) -> bool:
        history = inputs.history
        if not self._task.may_hedge or history.partial or history.hedges >= _MOST_HEDGES:
            return False
        return self._task.can_do_without(nodes, replace(inputs, slow=inputs.slow.union(nodes)))

    def _is_guess_allowed(self) -> bool:
        prompt = max(self._timing.usual, MIN_LATENESS)
        last = self._comparison
        has_finding = last is not None and bool(
            last.waiting or last.has_suspects or max(last.times.values(), default=0) > prompt
        )
        return self._may_guess and self._timing.is_within_budget and not has_finding

    def _compare(self, late: Attempt, inputs: PlanInput, *, is_stuck: bool) -> list[Probe]:
        peers = late.probe_if_late
        nodes = [url for url in peers if url not in inputs.health.benched]
        inputs.random.shuffle(nodes)
        nodes.sort(key=lambda url: url != late.node)
        if not is_stuck:
            del nodes[max(_NODES_COMPARED, self._timing.count // _NODES_COMPARED) :]
        self._has_compared, self._compared_after = True, inputs.now - self._sent_at
        self._comparison, probes = None, []
        if len(requests := self._task.trials(set(nodes), is_stuck, inputs)) > 1:
            comparison = Comparison(self._timing, inputs.now, {*requests}, peers, is_stuck)
            self._comparison = comparison
            self._slow.compare(comparison)
            report = partial(self._slow.answered, comparison)
            probes = [Probe(*each, report) for each in requests.items()]
        if not self._was_stuck:  # further ones are so rare that they need no budget
            self._timing.spend(len(probes))
        self._was_stuck |= is_stuck
        return probes


def due_trials(task: Task, attempt: Attempt, slow: SlowNodes, inputs: PlanInput) -> list[Probe]:
    """Queries for the slow nodes that a search is doing without. It does not wait for them."""
    due = slow.due_trials(attempt.probe_if_late, inputs.now, inputs.random)
    return [
        Probe(url, request, partial(slow.answered, None))
        for url, reads_disk in due.items()
        for request in task.trials([url], reads_disk, inputs).values()
    ]
