"""How soon and how often a failed request may be tried again."""

import threading

from solrroute._engine.task import Attempt, PlanInput, Task
from solrroute._engine.verdicts import Kind, Verdict
from solrroute._net.clock import backoff
from solrroute._net.http.messages import AttemptResult, Reply

# The first and the longest, in seconds.
RETRY_PAUSES = (0.05, 0.5)
THROTTLED_PAUSES = (0.25, 5.0)

_MOVES_WITHOUT_A_PAUSE = 3


class RetryBudget:
    """Limits the retries that a struggling cluster has to answer, across all calls.

    Running out delays a retry; it never fails a call.
    """

    CAPACITY = 20.0
    PER_SECOND = 10.0
    PER_SUCCESS = 0.2

    def __init__(self) -> None:
        self._tokens = self.CAPACITY
        self._refilled_at = float("-inf")
        self._lock = threading.Lock()

    def earn(self) -> None:
        if self._tokens < self.CAPACITY:
            with self._lock:
                self._tokens += self.PER_SUCCESS

    def spend(self, now: float) -> bool:
        with self._lock:
            refill = max(now - self._refilled_at, 0) * self.PER_SECOND
            self._tokens = min(self._tokens + refill, self.CAPACITY)
            self._refilled_at = max(now, self._refilled_at)
            if self._tokens < 1:
                return False
            self._tokens -= 1
            return True


def seconds_asked_for(result: AttemptResult) -> float:
    header = (result.retry_after or "") if isinstance(result, Reply) else ""
    return float(header) if header.isdecimal() else 0


def pause_when_throttled(asked: float, deadline: float, inputs: PlanInput) -> float:
    """Load is usually shared, so a short request to wait is taken to speak for all nodes."""
    is_short = asked <= min(THROTTLED_PAUSES[1], (deadline - inputs.now) / 2)
    pause = backoff(inputs.history.failures, *THROTTLED_PAUSES, inputs.random)
    return max(pause, asked) if is_short else pause


def pause_after_failure(task: Task, attempt: Attempt, verdict: Verdict, inputs: PlanInput) -> float:
    history = inputs.history
    can_move = not (task.is_write or set(attempt.probe_if_late).issubset(history.tried))
    if verdict.kind is Kind.UNANSWERED and can_move and history.failures <= _MOVES_WITHOUT_A_PAUSE:
        return 0
    return backoff(history.failures, *RETRY_PAUSES, inputs.random)


def held_until(retry: Attempt, inputs: PlanInput, budget: RetryBudget) -> float:
    """Once its pause is over, a retry may still have to wait for its node, or for the budget."""
    now, history, last = inputs.now, inputs.history, inputs.history.last_attempt
    pause_ends = now + backoff(history.failures, *RETRY_PAUSES, inputs.random)
    if now < (asked := history.not_on_before.get(retry.node, now)):
        # Another node may be free sooner, or become the leader.
        history.tried = (*history.tried[-16:], retry.node)
        return min(asked, pause_ends)
    # Moving off a dead node or over to a new leader is free; asking again is not.
    was_answered = history.last_verdict and history.last_verdict.status
    costs_retry_budget = was_answered and last and last.depends_on == retry.depends_on
    return pause_ends if costs_retry_budget and not budget.spend(now) else now
