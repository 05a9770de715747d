"""The failover machine: one call, from its first attempt to its result.

A driver calls `advance` with the snapshot, the time and any new outcomes, carries out the step
that it gets back, and waits for an outcome, a change or `wake_at`. The machine keeps these rules:

- Nothing is sent after the deadline, and the call ends there.
- Work that may have been applied is sent again only if it is repeatable.
- While Solr may still apply a write that it has not answered, that is neither sent again nor
  reported, unless the deadline passes. Then later writes of its ids wait for it.
- A task has one attempt out at a time, and a task that succeeded is never sent again. Only a late
  search may have two: the first whole answer counts, and a failure only once both have failed.
- A call that fails still hears from, or abandons, every attempt it has out.

| Verdict    | The task                                                              |
| ---------- | --------------------------------------------------------------------- |
| succeeded  | is done, unless it distrusts the answer and gives another verdict     |
| rejected   | fails the call, unless it can go on without the part at fault         |
| failed     | is retried; a few that the cluster's health cannot explain end a call |
| not ready  | is retried until the deadline                                         |
| throttled  | the same, with longer pauses                                          |
| unanswered | the same, and the node is benched                                     |
"""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from solrroute._engine.configs import Configs, Key
from solrroute._engine.earlier_copies import EarlierCopy, LeftCopies
from solrroute._engine.failure_log import FailureLog, describe
from solrroute._engine.health import NodeHealth, Probe
from solrroute._engine.hedging import LateSearch, due_trials
from solrroute._engine.pacing import (
    RetryBudget,
    held_until,
    pause_after_failure,
    pause_when_throttled,
    seconds_asked_for,
)
from solrroute._engine.slow_nodes import SlowNodes, Timing
from solrroute._engine.steering import healthiest
from solrroute._engine.task import Attempt, Await, Blocked, History, PlanInput, Task
from solrroute._engine.tasks.writes import Write
from solrroute._engine.update_threads import ThreadDumps
from solrroute._engine.verdicts import Kind, Verdict, is_partial, json_object, judge
from solrroute._model.schema import Schema
from solrroute._model.state import Snapshot
from solrroute._net.http.messages import AttemptResult, Failure, Reply
from solrroute.errors import (
    AttemptRecord,
    E,
    OutcomeUnknownError,
    RejectedError,
    ServerError,
    SolrRouteError,
    UnavailableError,
    is_lasting,
    lasting,
)

MAX_UNEXPLAINED_FAILURES = 4

# All in seconds.
BLOCKED_REFRESH = 0.25  # how often a blocked call nudges a source that has to be polled
NOT_FOUND_GRACE = 0.5  # news of a collection that was just created may be on its way
LEADER_CATCH_UP = 0.1  # lets a leader see the state change that made us abandon a write

_LEFT_ON_A_FROZEN_LEADER = (
    "%s froze during a write. If it wakes, it may apply that over newer writes, so kill it instead."
)

Results = Sequence[tuple[Attempt, AttemptResult]]

_log = logging.getLogger("solrroute")


@dataclass(frozen=True, slots=True)
class RoutingMemory:
    """What outlives a call and is shared between calls."""

    health: NodeHealth = field(default_factory=NodeHealth)
    slow: SlowNodes = field(default_factory=SlowNodes)
    dumps: ThreadDumps = field(default_factory=ThreadDumps)
    configs: Configs = field(default_factory=Configs)
    left_copies: LeftCopies = field(default_factory=LeftCopies)
    # One for each name and search handler, one for writes, and one for the rest.
    timings: defaultdict[object, Timing] = field(default_factory=lambda: defaultdict(Timing))
    budget: RetryBudget = field(default_factory=RetryBudget)
    random: Random = field(default_factory=Random)
    unique_keys: dict[str, str | None] = field(default_factory=dict)
    # For each collection, when its schema was fetched, and that schema unless it was withheld.
    schemas: dict[str, tuple[float, Schema | None]] = field(default_factory=dict)
    # For each collection and search handler, when it was asked, and the parameters that it adds.
    handler_params: dict[object, tuple[float, Any]] = field(default_factory=dict)
    search_forms: dict[object, Any] = field(default_factory=dict)  # they rest on those two
    # For each node's URL and system property, when to ask again, and its value if that is known.
    node_properties: dict[tuple[str, str], tuple[float, str | None]] = field(default_factory=dict)
    # For each name, the collections that it led writes to since its last commit, and when.
    uncommitted: dict[str, dict[str, float]] = field(default_factory=dict)

    def forget_configuration(self) -> None:
        self.schemas.clear()
        self.handler_params.clear()
        self.search_forms.clear()
        self.configs.outdate()


class Step:
    """What the driver must do now. It reports an abandoned attempt's outcome straight back."""

    refresh = done = False

    def __init__(self, wake_at: float) -> None:
        self.wake_at = wake_at
        self.send: list[Attempt] = []
        self.abandon: list[Attempt] = []
        self.probe: list[Probe] = []


class Call:
    """Once a step is `done`, either `error` is set or `replies` holds every accepted reply."""

    def __init__(
        self, tasks: Iterable[Task], deadline: float, *, tolerates_unknown: bool = False
    ) -> None:
        """With `tolerates_unknown`, the caller finds unknown outcomes on the updates themselves."""
        self._tolerates_unknown = tolerates_unknown
        self.deadline = deadline
        self.replies: list[Attempt] = []
        self.error: SolrRouteError | None = None
        self._waiting = list(tasks)
        self._out: dict[Attempt, Task] = {}
        self._histories: defaultdict[Task, History] = defaultdict(History)
        self._late: dict[Task, LateSearch] = {}
        self._copies: dict[Task, EarlierCopy] = {}  # those that Solr may still apply
        self._held_up: dict[Attempt, EarlierCopy | None] = {}  # the same, while they are out
        self._abandoned: set[Attempt] = set()
        self._sent_count = 0
        self._failures = FailureLog()
        self._obstacle: SolrRouteError | None = None
        self._fatal: SolrRouteError | None = None
        self._cancelled: SolrRouteError | None = None
        self._outcome_unknown = False

    @classmethod
    def pause(cls, until: float) -> "Call":
        call = cls([nothing := Await(condition=lambda state: True)], math.inf)
        call._histories[nothing].not_before = until
        return call

    @property
    def failed_attempts(self) -> Sequence[AttemptRecord]:
        return self._failures.attempts

    def cancel(self, error: SolrRouteError) -> None:
        """End the call at its next step. Any thread may ask."""
        self._cancelled = error

    def advance(self, state: Snapshot, now: float, results: Results, memory: RoutingMemory) -> Step:
        self._inputs = PlanInput(state, memory.health, now, memory.random)
        self._memory, self._step = memory, (step := Step(self.deadline))
        if memory.slow.needs_review:
            memory.slow.review(now)
        for attempt, result in results:
            self._settle(attempt, result)
        ended = self._has_ended()
        if self._copies and not ended:
            self._copies = {t: copy for t, copy in self._copies.items() if not self._is_over(copy)}
        if self._waiting and not (ended or self._fatal):
            self._dispatch()
        for attempt, task in tuple(self._out.items()):
            if ended or self._should_abandon(task, attempt):
                self._abandoned.add(attempt)
                step.abandon.append(attempt)
        has_work = self._copies or (self._waiting and not self._fatal)
        if not self._out and (ended or not has_work):
            for copy in self._copies.values():
                memory.left_copies.add(copy, now)
                self._obstacle = copy.why_waiting()
            step.done, self.error = True, self._final_error()
        return step

    def _has_ended(self) -> bool:
        return self._inputs.now >= self.deadline or self._cancelled is not None

    def _inputs_for(self, task: Task) -> PlanInput:
        shared, slow, history = self._inputs, self._memory.slow, self._histories[task]
        avoided = slow.avoided.union(history.hedge_around) if history.hedge_around else slow.avoided
        avoided = avoided if task.avoids_slow_nodes else frozenset()
        return PlanInput(
            shared.state, shared.health, shared.now, shared.random, avoided, slow.stalled, history
        )

    def _dispatch(self) -> None:
        budget = self._memory.budget
        tasks, self._waiting, self._obstacle = deque(self._waiting), [], None
        while tasks:
            inputs = self._inputs_for(task := tasks.popleft())
            history = inputs.history
            if history.is_done:  # its first copy was answered while its hedge was being prepared
                continue
            if task in self._copies:
                self._keep_waiting(task, math.inf)
                continue
            # A new snapshot may be the very thing that a task is waiting for.
            has_news = history.last_state is not None and history.last_state is not inputs.state
            if self._fatal or (inputs.now < history.not_before and not has_news):
                self._keep_waiting(task, history.not_before)
                continue
            if task.needs_config(inputs) and not self._give_config(task):
                continue
            if history.out and not task.may_hedge:  # its handler has turned out to build something
                history.hedge_around = ()
                continue
            others = task.group.in_place_of(task, inputs) if task.group else None
            history.is_done = others is not None and task not in others  # its part has vanished
            plan = task.plan(inputs) if others is None else others
            if isinstance(plan, Blocked):
                self._block(task, plan)
            elif not isinstance(plan, Attempt):
                tasks.extend(plan)
            elif history.out and all(url in plan.depends_on for url in history.hedge_around):
                history.hedge_around = ()  # the other replicas have turned out to be of no use
            elif history.failures and (until := held_until(plan, inputs, budget)) > inputs.now:
                history.not_before = until
                self._keep_waiting(task, until)
            elif task.needs_commit and (copy := self._left_copy_before(plan)):
                self._copies[task] = copy
                self._keep_waiting(task, math.inf)
            else:
                self._send(task, plan)

    def _give_config(self, task: Task) -> bool:
        """Returns False if the task has to wait for it."""
        configs, now, gives_up_at = self._memory.configs, self._inputs.now, math.inf
        if not (key := self._ask_for_config(task)):
            return True  # it has no replica to go to anyway
        if task.is_write:
            config = configs.for_a_write(key, now)
        else:
            config, gives_up_at = configs.for_a_search(key, now)
        if config is None:
            self._keep_waiting(task, min(gives_up_at, now + BLOCKED_REFRESH))
            self._step.refresh |= task.is_write
            return False
        self._outcome_unknown |= task.take_config(config)
        return True

    def _ask_for_config(self, task: Task) -> Key | None:
        inputs, configs = self._inputs_for(task), self._memory.configs
        if not (collections := inputs.state.resolve(task.name)):
            return None
        key = collections[0].name, task.query.param("useParams")
        if not configs.is_current(key, inputs.now):
            replicas = [replica for shard in collections[0].shards for replica in shard.replicas]
            replicas = [replica for replica in replicas if replica.is_usable] or replicas
            inputs.random.shuffle(replicas)
            self._step.probe += configs.due_probes(key, healthiest(replicas, inputs), inputs.now)
        return key

    def _left_copy_before(self, attempt: Attempt) -> EarlierCopy | None:
        copies = self._memory.left_copies.unfinished(self._is_over, self._inputs.now)
        return next((copy for copy in copies if copy.could_undo(attempt)), None)

    def _keep_waiting(self, task: Task, until: float) -> None:
        self._waiting.append(task)
        self._step.wake_at = min(self._step.wake_at, until)

    def _block(self, task: Task, blocked: Blocked) -> None:
        now, history, self._obstacle = self._inputs.now, self._histories[task], blocked.error
        history.blocked_since = min(history.blocked_since, now)
        if is_lasting(blocked.error) and now - history.blocked_since >= NOT_FOUND_GRACE:
            self._fatal = blocked.error
        self._step.wake_at = min(self._step.wake_at, self._probe(blocked.probe_if_late))
        self._keep_waiting(task, now + BLOCKED_REFRESH)
        self._step.refresh |= blocked.wants_refresh

    def _send(self, task: Task, attempt: Attempt) -> None:
        history = self._histories[task]
        last = history.last_attempt or attempt
        if task.is_write and (last.node, last.depends_on) != (attempt.node, attempt.depends_on):
            history.unexplained_failures = 0  # another leader, or other followers, may well succeed
        attempt.sent_at, attempt.state = self._inputs.now, self._inputs.state
        attempt.is_hedge, history.hedge_around = bool(history.out), ()
        if not attempt.is_probe:
            attempt.number = self._sent_count = self._sent_count + 1
        attempt.is_retry = history.failures > 0
        history.out = (*history.out, attempt)
        if attempt.is_hedge:
            history.hedges += 1
            self._timing(task).spend(1)
        history.last_attempt, history.blocked_since = attempt, math.inf
        self._out[attempt] = task
        self._step.send.append(attempt)
        memory = self._memory
        if memory.health.benched or memory.slow.avoided:
            self._probe({*memory.health.benched, *memory.slow.avoided} & {*attempt.probe_if_late})
        if memory.slow.avoided and task.is_search:
            self._step.probe += due_trials(task, attempt, memory.slow, self._inputs_for(task))

    def _timing(self, task: Task) -> Timing:
        kind = (task.name, task.query.handler) if task.is_search else task.is_write
        return self._memory.timings[kind]

    def _should_abandon(self, task: Task, attempt: Attempt) -> bool:
        step, health, history = self._step, self._memory.health, self._histories[task]
        if history.is_done:
            return True
        if self._inputs.now < (late_at := attempt.sent_at + self._timing(task).lateness):
            step.wake_at = min(step.wake_at, late_at)
            return False
        inputs = self._inputs_for(task)
        suspects = [url for url in (*health.benched, *inputs.slow) if url in attempt.depends_on]
        sample = health.sample(attempt.probe_if_late, self._inputs.now)
        step.wake_at = min(step.wake_at, self._probe({*sample, *suspects}))
        step.refresh |= not health.benched.keys().isdisjoint(suspects)
        if task.should_abandon(attempt, inputs):
            if task.needs_commit:
                _log.warning(_LEFT_ON_A_FROZEN_LEADER, attempt.node)
            return True
        if isinstance(task, Write) and task.is_held_up(attempt, inputs):
            if attempt not in self._held_up:
                self._held_up[attempt] = task.earlier_copy(attempt, inputs, is_open=True)
            copy = self._held_up[attempt]
            return copy is None or self._is_over(copy)
        if task.may_hedge:
            self._ask_for_config(task)  # so that a hedge need not wait for it
        is_newest = task.is_search and attempt is history.out[-1]
        return is_newest and not (self._fatal or history.hedge_around) and self._hedge_if_due(task)

    def _is_over(self, copy: EarlierCopy) -> bool:
        """If it is not, this asks the nodes for what will tell."""
        dumps, step = self._memory.dumps, self._step
        if copy.is_over(dumps.latest, self._inputs):
            return True
        probes, again_at = dumps.due_probes(copy.nodes, copy.since, self._inputs.now)
        step.probe += probes
        step.wake_at = min(step.wake_at, again_at, self._probe(copy.probe_if_late))
        step.refresh |= not self._memory.health.benched.keys().isdisjoint(copy.nodes)
        return False

    def _hedge_if_due(self, task: Task) -> bool:
        """Returns whether the hedge that is out has to make way for a better one."""
        history, step = self._histories[task], self._step
        if task not in self._late:
            self._late[task] = LateSearch(
                task, history.out[0], self._timing(task), self._memory.slow
            )
        advice = self._late[task].advise(self._inputs_for(task))
        step.wake_at, step.probe = min(step.wake_at, advice.wake_at), step.probe + advice.probes
        if not advice.hedge_around:
            return False
        if len(history.out) > 1:
            return True
        history.hedge_around = advice.hedge_around
        self._keep_waiting(task, self._inputs.now)
        return False

    def _probe(self, nodes: Collection[str]) -> float:
        """Probes those that are due. Returns when to come back for them."""
        due, again_at = self._memory.health.due_probes(nodes, self._inputs.now)
        self._step.probe += due
        return again_at

    def _settle(self, attempt: Attempt, result: AttemptResult) -> None:
        task, verdict = self._out.pop(attempt), judge(result)
        now, memory, history = self._inputs.now, self._memory, self._histories[task]
        history.out = tuple([other for other in history.out if other is not attempt])
        if history.is_done:
            return
        if task.needs_commit:
            memory.uncommitted.setdefault(task.name, {})[attempt.collection] = now
        if isinstance(result, Reply):
            attempt.reply, attempt.response = result, json_object(result)
        if verdict.kind is Kind.SUCCEEDED:
            verdict = task.reason_to_distrust(attempt, self._inputs_for(task)) or verdict
            if verdict.kind is not Kind.FAILED:
                memory.health.succeeded(attempt.node, now - attempt.sent_at, now)
            if verdict.kind is Kind.SUCCEEDED:
                if history.out and is_partial(attempt.reply, attempt.response):
                    history.partial = attempt
                else:
                    self._accept(task, attempt)
                return
        elif isinstance(result, Failure) and attempt not in self._abandoned:
            memory.health.unreachable(attempt.node)
        self._failures.add(attempt, result, verdict)
        if history.out:  # the other copy may yet succeed
            history.tried = (*history.tried, attempt.node)
        elif history.partial:
            self._accept(task, history.partial)
        elif not history.hedge_around:  # or else it is about to be sent again anyway
            self._fail(task, attempt, result, verdict)

    def _fail(self, task: Task, attempt: Attempt, result: AttemptResult, verdict: Verdict) -> None:
        if late := self._late.pop(task, None):
            now, has_ended = self._inputs.now, self._has_ended()
            late.ended(now, hedge_helped=verdict.kind is Kind.UNANSWERED and not has_ended)
            if has_ended:  # searches that time out have to count, or they would never seem usual
                self._timing(task).record(now - attempt.sent_at)
        in_doubt = task.take_failure(attempt, verdict)
        self._held_up.pop(attempt, None)
        if in_doubt and isinstance(task, Write):
            self._wait_for_copy(task, attempt)
        if verdict.kind is not Kind.REJECTED:
            self._step.refresh = True
            self._probe(attempt.probe_if_late)
            self._outcome_unknown |= in_doubt and not task.repeatable
            if not in_doubt or task.keep_repeatable(f"{attempt.node}: {verdict.message}"):
                self._retry(task, attempt, result, verdict)
        elif self._drop_bad_part(task, verdict):
            self._waiting.append(task)
        else:
            self._fatal = self._fatal or RejectedError(verdict.message, verdict.status)

    def _wait_for_copy(self, task: Write, attempt: Attempt) -> None:
        if copy := task.earlier_copy(attempt, self._inputs_for(task), is_open=False):
            self._copies[task] = copy

    def _drop_bad_part(self, task: Task, verdict: Verdict) -> bool:
        history = self._histories[task]
        history.failures = history.unexplained_failures = 0
        return task.drop_bad_part(verdict)

    def _accept(self, task: Task, attempt: Attempt) -> None:
        history = self._histories[task]
        if late := self._late.pop(task, None):
            late.ended(self._inputs.now, hedge_helped=attempt.is_hedge)
            self._waiting = [other for other in self._waiting if other is not task]
        self._timing(task).record(self._inputs.now - attempt.sent_at)
        self._memory.budget.earn()
        if _log.isEnabledFor(logging.DEBUG):
            milliseconds = 1000 * (self._inputs.now - attempt.sent_at)
            what, status = describe(attempt.record()), attempt.reply.status
            _log.debug("%s answered %d in %.0f ms", what, status, milliseconds)
        task.answer = attempt
        if not task.is_preliminary:
            self.replies.append(attempt)
        if not task.is_write and attempt.node not in history.failed_on:
            for node in history.failed_on:
                self._memory.health.failing(node, self._inputs.now)
        if task.accept(attempt):
            history.failures = history.unexplained_failures = 0
            history.last_verdict = None
            self._waiting.append(task)
        else:
            history.is_done = True

    def _retry(self, task: Task, attempt: Attempt, result: AttemptResult, verdict: Verdict) -> None:
        now, is_not_ready = self._inputs.now, verdict.kind is Kind.NOT_READY
        history = self._histories[task]
        history.failures += 1
        history.tried, history.last_verdict = (*history.tried[-16:], attempt.node), verdict
        if asked := seconds_asked_for(result):
            history.not_on_before = {**history.not_on_before, attempt.node: now + asked}
        if verdict.kind is Kind.THROTTLED:
            history.not_before = now + pause_when_throttled(
                asked, self.deadline, self._inputs_for(task)
            )
        elif attempt in self._abandoned:
            history.not_before = now + LEADER_CATCH_UP if task.is_write else now
        else:
            history.not_before = now + pause_after_failure(
                task, attempt, verdict, self._inputs_for(task)
            )
        is_whole_pause = verdict.kind is Kind.THROTTLED or attempt in self._abandoned
        history.last_state = None if is_whole_pause else attempt.state
        self._waiting.append(task)
        has_failed = verdict.kind is Kind.FAILED or (is_not_ready and not task.waits_out_503)
        if has_failed or (is_not_ready and asked):
            history.failed_on = (*history.failed_on[-MAX_UNEXPLAINED_FAILURES:], attempt.node)
        if has_failed:
            self._count_if_unexplained(task, attempt, verdict)

    def _count_if_unexplained(self, task: Task, attempt: Attempt, verdict: Verdict) -> None:
        if verdict.status and task.cluster_explains_failure(attempt, self._inputs_for(task)):
            return
        history = self._histories[task]
        history.unexplained_failures += 1
        if history.unexplained_failures < MAX_UNEXPLAINED_FAILURES:
            return
        if not verdict.status:
            self._fatal = lasting(UnavailableError("No node accepts these connection settings."))
        elif not self._drop_bad_part(task, verdict):
            self._fatal = ServerError(verdict.message, verdict.status)

    def _final_error(self) -> SolrRouteError | None:
        error = self._fatal
        if error is None and self._waiting:
            error = self._cancelled or self._deadline_error()
        if self._outcome_unknown and not self._tolerates_unknown:
            error = OutcomeUnknownError(
                "A write that is unsafe to repeat may or may not have been applied, "
                f"so it was not sent again. {error or ''}".strip()
            )
        return error and self.explained(error)

    def explained(self, error: E) -> E:
        """A copy of the error that tells what this call has tried."""
        return self._failures.explain(error, self._inputs.state.trouble)

    def _deadline_error(self) -> SolrRouteError:
        if self._obstacle and not isinstance(self._obstacle, UnavailableError):
            return self._obstacle
        causes = filter(None, (self._obstacle, self._inputs.state.trouble))
        return UnavailableError(
            " ".join(["The deadline passed.", *dict.fromkeys(map(str, causes))])
        )
