"""An operation is a generator that may touch only its context. It yields effects for a driver."""

import math
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any, Final, Protocol, Self, TypeVar

from solrroute._engine.machine import Call, RoutingMemory
from solrroute._engine.options import Options
from solrroute._engine.task import Task
from solrroute._model.state import Snapshot
from solrroute._net.clock import Clock
from solrroute.errors import ConfigurationError
from solrroute.query import Query

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Sleep:
    """Closing the client ends it with `ClosedError`. The deadline does not."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Emit:
    """Hand a partial result to the caller, and go on when it asks for the next."""

    value: Any


@dataclass(frozen=True, slots=True)
class EmitDuring:
    """Perform a call, and emit each value that its tasks put in `values`.

    While the caller has a value, requests that are out go on but no new one leaves. Afterwards the
    call has `seconds` anew.
    """

    call: Call
    values: deque[Any]
    seconds: float | None


@dataclass(slots=True)
class RunBlocking:
    """Work that may block, such as reading the caller's file. asyncio gives it a thread."""

    work: Callable[[], Any]
    result: Any = None


# A call that fails is thrown back in as its error.
Operation = Generator[Call | Sleep | Emit | EmitDuring | RunBlocking, None, T]


def confined(operation: F) -> F:
    """Marks a verb that keeps within the context's `scope`. A scoped view refuses any other."""
    vars(operation)["is_confined"] = True
    return operation


def just(call: Call) -> Operation[None]:
    yield call


class ClusterView(Protocol):
    state: Snapshot  # replaced as the cluster changes, so read it again after each effect
    memory: RoutingMemory
    clock: Clock

    def follow(self, name: str, *, for_good: bool = False) -> Callable[[], None]:
        """Have a name's collections in the state until the returned function is called."""


@dataclass(slots=True)  # `Final` in place of `frozen`, which would cost each call
class Context:
    cluster: Final[ClusterView]
    options: Final[Options]
    name_or_none: Final[str | None]
    deadline: Final[float]
    scope: Final[Query | None] = None  # the filter of a scoped view

    @property
    def name(self) -> str:
        """The collection or alias."""
        if self.name_or_none is None:
            raise ConfigurationError("This needs a client for a collection, not a whole cluster.")
        return self.name_or_none

    def with_new_deadline(self) -> Self:
        """For after the caller's own code has run, or a long operation has made progress."""
        return replace(self, deadline=deadline_in(self.options.seconds, self.cluster.clock))

    def call(self, *tasks: Task) -> Operation[Call]:
        yield (call := Call(tasks, self.deadline))
        return call


def deadline_in(seconds: float | None, clock: Clock) -> float:
    return math.inf if seconds is None else clock.now() + seconds
