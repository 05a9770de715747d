"""The loop that the blocking and the asyncio driver share. They differ only in how they wait."""

from collections.abc import Callable, Generator, Sized
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from random import Random
from typing import Any, Self

from solrroute._engine.configs import Configs
from solrroute._engine.drivers.observing import CallRecorder
from solrroute._engine.health import PROBE_TIMEOUT, NodeHealth, Probe
from solrroute._engine.machine import Call, RoutingMemory
from solrroute._engine.operation import Emit, EmitDuring, Operation, RunBlocking, Sleep, deadline_in
from solrroute._engine.slow_nodes import SlowNodes
from solrroute._engine.task import Attempt
from solrroute._engine.update_threads import ThreadDumps
from solrroute._model.state import Snapshot
from solrroute._net.clock import Clock
from solrroute._net.http.credentials import Credentials
from solrroute._net.http.messages import (
    PROMPT_SECONDS,
    Abortable,
    Arrive,
    AttemptResult,
    Dispatch,
    Failure,
    Http,
    Reply,
)
from solrroute._net.http.threads import ThreadedHttp
from solrroute._net.streams import Signal
from solrroute._net.zookeeper.nodes import Nodes
from solrroute.errors import ClosedError, ConfigurationError

_CONNECT_TIMEOUT = 5.0
_LONGEST_WAIT = 3600.0


class Environment:
    """The real clock, network and chance. A simulation has others."""

    clock = Clock()
    http: Http | None = None  # in place of the adapters
    random: Random | None = None


class Target:
    def __init__(self, address: Callable[[str], str], environment: Environment) -> None:
        """`address` tells where this process reaches the node with an advertised URL."""
        self.address, self.environment, self.clock = address, environment, environment.clock
        self.state = Snapshot()
        self.closed = False
        self.changed = Signal()  # the state, or a node's health
        health, slow = NodeHealth(self.changed.fire), SlowNodes(self.changed.fire)
        dumps = ThreadDumps(self.changed.fire)
        configs, random = Configs(self.changed.fire), environment.random or Random()
        self.memory = RoutingMemory(health, slow, dumps, configs, random=random)
        self.threads = ThreadedHttp()
        self.http = environment.http or self.threads

    @property
    def znodes(self) -> Nodes | None:
        """If the state comes from ZooKeeper."""
        return None

    def refresh(self) -> None:
        """Hint that the state may be out of date."""

    def close(self) -> None:
        self.closed = True
        self.changed.fire()
        self.threads.close()


@dataclass(slots=True)
class CallSettings:
    """What one operation runs under."""

    target: Target
    credentials: Credentials
    connect_timeout: float | None = None
    recorder: CallRecorder | None = None
    is_closed: Callable[[], bool] = lambda: False
    launch: Callable[[Dispatch, Arrive], Abortable] | None = None  # in place of the target's
    may_wait: bool = False  # whether the adapter may wait briefly for a reply on this thread


@dataclass(slots=True)
class Finished:
    value: Any


# Seconds to wait unless woken, or what only the driver can do.
Steps = Generator[float | RunBlocking | Emit | Finished, None, None]


def steps(operation: Operation[Any], settings: CallSettings, wake: Callable[[], None]) -> Steps:
    """Performs the operation's calls. Closing this aborts what is in flight."""
    error = None
    try:
        while True:
            try:
                effect, error = operation.throw(error) if error else next(operation), None
            except StopIteration as stop:
                yield Finished(stop.value)
                return
            if isinstance(effect, Sleep):
                effect = Call.pause(until=settings.target.clock.now() + effect.seconds)
            if isinstance(effect, Call):
                with CallRunner(effect, settings, wake) as runner:
                    while (seconds := runner.advance()) is not None:
                        yield seconds
                error = effect.error
            elif isinstance(effect, EmitDuring):
                yield from _emitting(effect, settings, wake)
                error = effect.call.error
            else:
                yield effect
    finally:
        operation.close()


def _emitting(effect: EmitDuring, settings: CallSettings, wake: Callable[[], None]) -> Steps:
    seconds: float | None = 0
    with CallRunner(effect.call, settings, wake) as runner:
        while seconds is not None:
            if (seconds := runner.advance(effect.values)) is not None and not effect.values:
                yield seconds
            while effect.values:
                yield Emit(effect.values.popleft())
                effect.call.deadline = deadline_in(effect.seconds, settings.target.clock)


class CallRunner:
    """One call in progress. `wake` may be called from any thread."""

    def __init__(self, call: Call, settings: CallSettings, wake: Callable[[], None]) -> None:
        self._call, self._settings, self._target, self._wake = call, settings, settings.target, wake
        self._out: dict[Attempt, Callable[[], Failure]] = {}
        self._arrived: list[tuple[Attempt, AttemptResult]] = []
        self._raised: list[Exception] = []  # by the caller's own code, on another thread

    def __enter__(self) -> Self:
        self._target.changed.listen(self._wake)
        return self

    def __exit__(self, *_: object) -> None:
        self._target.changed.forget(self._wake)
        if self._out:  # interrupted; the call still has to account for what it had sent
            self._call.cancel(ClosedError("The call was interrupted."))
            self._raised = []
            self.advance()

    def advance(self, output: Sized = ()) -> float | None:
        """Do what can be done now, until there is output. Returns the wait, or None at the end."""
        call, target = self._call, self._target
        if self._raised:
            raise self._raised[0]
        if target.closed or self._settings.is_closed():
            call.cancel(ClosedError("The client was closed during the call."))
        outcomes = self._take_arrived()
        while True:
            if recorder := self._settings.recorder:
                for attempt, outcome in outcomes:
                    if not attempt.is_probe:
                        recorder.answered(attempt, outcome)
            step = call.advance(target.state, target.clock.now(), outcomes, target.memory)
            for probe in step.probe:
                self._probe(probe)
            for attempt in step.send:
                is_alone = len(step.send) == 1 and not (self._out or step.refresh)
                self._send(attempt, is_alone and step.wake_at - attempt.sent_at >= PROMPT_SECONDS)
            if step.refresh:
                target.refresh()
            if step.done:
                return None
            if step.abandon:
                outcomes = [(attempt, self._abort(attempt)) for attempt in step.abandon]
            elif output or not (outcomes := self._take_arrived()):
                return min(max(step.wake_at - target.clock.now(), 0), _LONGEST_WAIT)

    def _abort(self, attempt: Attempt) -> Failure:
        abort = self._out.pop(attempt, None)  # Ctrl-C may have come between two of our steps
        return abort() if abort else Failure(True, "interrupted")

    def _take_arrived(self) -> list[tuple[Attempt, AttemptResult]]:
        outcomes = []
        while self._arrived:
            attempt, outcome = self._arrived.pop()
            if attempt not in self._out:  # abandoned
                continue
            if isinstance(outcome, Failure) and outcome.too_large and attempt.request.max_bytes:
                outcome = Reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"the client's own limit")
            if isinstance(outcome, Failure) and outcome.too_large:
                # Any other node would send as much. The call ends and abandons the attempt, which
                # leaves its effect in doubt and its node in good standing.
                self._call.cancel(ConfigurationError(outcome.reason))
                self._out[attempt] = partial(replace, outcome)
            else:
                del self._out[attempt]
                outcomes.append((attempt, outcome))
        return outcomes

    def _send(self, attempt: Attempt, has_time: bool) -> None:
        def arrive(outcome: AttemptResult | Exception) -> None:
            if isinstance(outcome, Exception):
                self._raised.append(outcome)
            else:
                self._arrived.append((attempt, outcome))
            self._wake()

        settings = self._settings
        if settings.recorder and not attempt.is_probe:
            settings.recorder.sending(attempt)
        left = self._call.deadline - attempt.sent_at
        # The machine ends the attempt at the deadline; the socket's time-out is only a backstop.
        # In whole seconds it seldom changes, which saves a system call on a reused socket.
        backstop = int(left) + 2 if left < _LONGEST_WAIT else None
        timeouts = settings.connect_timeout or _CONNECT_TIMEOUT, backstop
        address = partial(self._target.address, attempt.node)
        may_wait = has_time and settings.may_wait
        dispatch = Dispatch(address, attempt.request, settings.credentials, timeouts, may_wait)
        self._out[attempt] = (settings.launch or self._target.http.launch)(dispatch, arrive).abort

    def _probe(self, probe: Probe) -> None:
        """It serves every client of the cluster, so it must not depend on one event loop."""
        target, credentials = self._target, self._settings.credentials

        def arrive(result: AttemptResult | Exception) -> None:
            outcome = None if isinstance(result, Exception) else result
            probe.report(probe.node, outcome, target.clock.now())

        address, timeouts = partial(target.address, probe.node), (PROBE_TIMEOUT, PROBE_TIMEOUT)
        target.http.launch(Dispatch(address, probe.request, credentials, timeouts), arrive)
