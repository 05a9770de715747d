"""The asyncio driver."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import closing
from typing import Any, TypeVar, cast

from solrroute._engine.drivers.runner import CallSettings, Finished, Steps, steps
from solrroute._engine.operation import Emit, Operation, RunBlocking
from solrroute._net.clock import AsyncAlarm

T = TypeVar("T")


async def run(operation: Operation[T], settings: CallSettings) -> T:
    """For an operation that emits nothing."""
    alarm = settings.target.clock.async_alarm()
    with closing(steps(operation, settings, alarm.ring)) as each:
        return cast(T, (await _next_value(each, alarm)).value)


async def stream(operation: Operation[None], settings: CallSettings) -> AsyncGenerator[Any, None]:
    alarm = settings.target.clock.async_alarm()
    with closing(steps(operation, settings, alarm.ring)) as each:
        while isinstance(step := await _next_value(each, alarm), Emit):
            yield step.value


async def _next_value(each: Steps, alarm: AsyncAlarm) -> Emit | Finished:
    while not isinstance(step := next(each), (Emit, Finished)):
        if isinstance(step, RunBlocking):
            step.result = await asyncio.to_thread(step.work)
        else:
            await alarm.wait(step)
    return step
