"""The blocking driver."""

from collections.abc import Generator
from contextlib import closing
from typing import Any, TypeVar

from solrroute._engine.drivers.runner import CallSettings, Finished, Steps, steps
from solrroute._engine.operation import Emit, Operation, RunBlocking
from solrroute._net.clock import Alarm

T = TypeVar("T")


def run(operation: Operation[T], settings: CallSettings) -> T:
    """For an operation that emits nothing."""
    alarm = settings.target.clock.alarm()
    each = steps(operation, settings, alarm.ring)
    try:
        result: T = _next_value(each, alarm).value
        next(each, None)  # letting it end is cheaper than closing it
        return result
    finally:
        each.close()


def stream(operation: Operation[None], settings: CallSettings) -> Generator[Any, None, None]:
    alarm = settings.target.clock.alarm()
    with closing(steps(operation, settings, alarm.ring)) as each:
        while isinstance(step := _next_value(each, alarm), Emit):
            yield step.value


def _next_value(each: Steps, alarm: Alarm) -> Emit | Finished:
    while not isinstance(step := next(each), (Emit, Finished)):
        if isinstance(step, RunBlocking):
            step.result = step.work()
        else:
            alarm.wait(step)
    return step
