"""The terms in which the failover machine and the work it drives talk to each other."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from solrroute._engine.health import NodeHealth
from solrroute._engine.request import HandlerRequest
from solrroute._engine.updates import Update
from solrroute._engine.verdicts import Applied, Verdict, distrust_origin
from solrroute._model import collection as model
from solrroute._model.solrconfig import SolrConfig
from solrroute._model.state import Snapshot
from solrroute._net.http.messages import AttemptResult, Failure, Reply, Request
from solrroute.errors import AttemptRecord, SolrRouteError, UnavailableError


class History:
    """What has come of one task's attempts. The machine keeps it, and tasks only read it."""

    is_done = False
    out: tuple["Attempt", ...] = ()
    hedges = 0
    hedge_around: Collection[str] = ()  # while its hedge is waiting to be sent
    partial: "Attempt | None" = None  # an answer to fall back on, while the other copy is out
    failures = 0
    unexplained_failures = 0  # by anything in the cluster's health
    not_before = -math.inf
    blocked_since = math.inf
    last_attempt: "Attempt | None" = None
    last_verdict: Verdict | None = None
    last_state: Snapshot | None = None
    tried: tuple[str, ...] = ()
    failed_on: tuple[str, ...] = ()
    not_on_before: Mapping[str, float] = {}  # for each node that sent a `Retry-After`


_NO_HISTORY = History()


@dataclass(slots=True)
class PlanInput:
    """Everything that a decision may rest on."""

    state: Snapshot
    health: NodeHealth
    now: float
    random: Random
    slow: frozenset[str] = frozenset()  # nodes that a read should do without, if it can
    stalled: frozenset[str] = frozenset()  # the worst of those
    history: History = _NO_HISTORY  # of the task that is asked


@dataclass(eq=False, slots=True)
class Attempt:
    """One request to one node."""

    node: str
    request: Request
    depends_on: Collection[str]  # the nodes that could hold it up
    probe_if_late: Collection[str]  # those, and the nodes that could take their place
    collection: str = ""
    shard: str | None = None
    core: str | None = None
    forwards: bool = False  # whether the node has to pass an update on to other leaders
    updates: Sequence[Update] = ()
    is_retry: bool = False
    is_hedge: bool = False
    is_probe: bool = False  # then it is neither counted nor traced
    number: int = 0
    sent_at: float = 0.0
    state: Snapshot = field(init=False, repr=False)  # the snapshot that it was sent by
    reply: Reply = field(init=False, repr=False)  # once there is one
    response: dict[str, Any] = field(default_factory=dict)  # the reply, if that is a JSON object

    @property
    def was_answered(self) -> bool:
        return hasattr(self, "reply")

    def record(self, result: AttemptResult | None = None, problem: str = "") -> AttemptRecord:
        """Without the parameters, which hold the caller's data."""
        what = self.number, self.node, self.request.method, self.request.path.partition("?")[0]
        was_sent = not isinstance(result, Failure) or result.sent
        status = result.status if isinstance(result, Reply) else 0
        return AttemptRecord(
            *what, self.shard, self.is_retry, was_sent, status, problem, self.is_hedge
        )


@dataclass(slots=True)
class Blocked:
    """The snapshot offers no way forward. `error` is for when it stays that way."""

    error: SolrRouteError
    probe_if_late: Collection[str] = ()
    wants_refresh: bool = True

    @classmethod
    def because(cls, reason: str, probe_if_late: Collection[str] = ()) -> "Blocked":
        return cls(UnavailableError(reason), probe_if_late)


# A task's next move: send, wait, or give way to other tasks (to none when it is finished).
Plan = Attempt | Blocked | Sequence["Task"]


class Task:
    """A piece of a call that one request can settle."""

    query: HandlerRequest
    repeatable = True  # whether a second copy of the request would do no harm
    is_write = False
    needs_commit = False
    waits_out_503 = True
    is_search = False  # whether its lateness is a reason to look for a slow node
    may_hedge = False
    avoids_slow_nodes = True
    is_preliminary = False  # whether its reply is kept out of the call's replies
    group: "Group | None" = None
    answer: Attempt | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    def plan(self, inputs: PlanInput) -> Plan:
        collections = inputs.state.resolve(self.name)
        if collections is None:
            # A source needs no reminder of a name that it is still loading.
            is_loading = not (inputs.state.is_stale or inputs.state.lacks(self.name))
            return Blocked(inputs.state.why_unresolved(self.name), wants_refresh=not is_loading)
        return self.plan_for(collections, inputs)

    def plan_for(self, collections: tuple[model.Collection, ...], inputs: PlanInput) -> Plan:
        raise NotImplementedError

    def needs_config(self, inputs: PlanInput) -> bool:
        """Whether its next plan depends on what solrconfig.xml adds to its request."""
        return False

    def take_config(self, config: SolrConfig) -> bool:
        """Returns whether it has given up work in doubt, which is unsafe to repeat after all."""
        return False

    def should_abandon(self, attempt: Attempt, inputs: PlanInput) -> bool:
        """Whether to stop waiting for a late attempt."""
        return False

    def can_do_without(self, nodes: Collection[str], inputs: PlanInput) -> bool:
        """Whether an attempt that left now would not depend on at least one of these."""
        plan = self.plan(inputs)
        if isinstance(plan, Attempt):
            return any(url not in plan.depends_on for url in nodes)
        return not isinstance(plan, Blocked)

    def trials(
        self, nodes: Collection[str], reads_disk: bool, inputs: PlanInput
    ) -> dict[str, Request]:
        """For a search: the same cheap query for one core on each of these nodes."""
        raise NotImplementedError

    def cluster_explains_failure(self, attempt: Attempt, inputs: PlanInput) -> bool:
        """Whether visible trouble in the cluster explains this attempt's failure."""
        return False

    def reason_to_distrust(self, attempt: Attempt, inputs: PlanInput) -> Verdict | None:
        """What a 200 amounts to, if it does not show that the work is done."""
        return distrust_origin(self.query, attempt.reply, attempt.response, is_write=self.is_write)

    def accept(self, attempt: Attempt) -> bool:
        """Take a success. Returns whether work remains."""
        return False

    def take_failure(self, attempt: Attempt, verdict: Verdict) -> bool:
        """Take a failed attempt. Returns whether its effect is in doubt."""
        return verdict.applied is not Applied.NOTHING

    def keep_repeatable(self, reason: str) -> bool:
        """After an unknown outcome, give up what is unsafe to repeat. Returns if work remains."""
        return self.repeatable

    def drop_bad_part(self, verdict: Verdict) -> bool:
        """Take a rejection. Returns whether the call can go on without the part at fault."""
        return False


class Group(Task):
    """Gives way to one task for each part of a name's collections, such as each shard.

    A part can appear or vanish while the others are retried, as in a split or when an alias moves.
    So the machine asks the group before it plans any member.
    """

    def __init__(
        self, name: str, tasks_for: Callable[[tuple[model.Collection, ...]], Mapping[Any, Task]]
    ) -> None:
        super().__init__(name)
        self._tasks_for = tasks_for
        self.tasks: dict[Hashable, Task] = {}  # together they cover the collections once
        self._members: set[Task] = set()
        self._collections: tuple[model.Collection, ...] = ()

    @property
    def answers(self) -> list[Attempt]:
        return [task.answer for task in self.tasks.values() if task.answer]

    def plan_for(self, collections: tuple[model.Collection, ...], inputs: PlanInput) -> Plan:
        return self._new_tasks(collections)

    def in_place_of(self, member: Task, inputs: PlanInput) -> Sequence[Task] | None:
        """The tasks to go on with, unless that is just this one."""
        new = self._new_tasks(inputs.state.resolve(self.name) or self._collections)
        if member not in self._members:
            return new
        return [member, *new] if new else None

    def _new_tasks(self, collections: tuple[model.Collection, ...]) -> list[Task]:
        is_unchanged, self._collections = collections == self._collections, collections
        if is_unchanged:
            return []
        wanted, had = self._tasks_for(collections), self.tasks
        self.tasks = {part: had.get(part, task) for part, task in wanted.items()}
        self._members = set(self.tasks.values())
        for task in self._members:
            task.group = self
        return [task for part, task in wanted.items() if part not in had]


class Await(Task):
    """Finished as soon as the name's state is loaded, or the snapshot meets the condition."""

    collections: tuple[model.Collection, ...] = ()

    def __init__(self, name: str = "", condition: Callable[[Snapshot], bool] | None = None) -> None:
        super().__init__(name)
        self._condition = condition

    def plan(self, inputs: PlanInput) -> Plan:
        if self._condition is None:
            return super().plan(inputs)
        trouble = inputs.state.trouble or UnavailableError("The state has not arrived.")
        return () if self._condition(inputs.state) else Blocked(trouble)

    def plan_for(self, collections: tuple[model.Collection, ...], inputs: PlanInput) -> Plan:
        self.collections = collections
        return ()
