"""Long work that calls the user's code. It is plain blocking code, which asyncio gives a thread."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import AsyncIterable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from solrroute._engine.caller import Caller
from solrroute._engine.drivers import blocking
from solrroute._engine.drivers.runner import CallSettings
from solrroute._engine.operation import Context, Operation
from solrroute._engine.options import OPTION_NAMES, Options
from solrroute._extras import needs_extra
from solrroute._model.batching import is_batch_full, rough_size
from solrroute._net.zookeeper.nodes import Nodes
from solrroute.errors import ClosedError

T = TypeVar("T")
Show = Callable[[str, int, int | None], None]  # the phase, how many are done, and of how many


@dataclass(frozen=True)
class Job:
    """Carries out operations on this thread, each with a deadline of its own.

    It knows the time only through the cluster's clock, so it can be tested on a simulated one.
    """

    caller: Caller
    context: Context
    settings: CallSettings
    _show: Show

    @classmethod
    def of(cls, caller: Caller, is_cancelled: Callable[[], bool] = lambda: False) -> Self:
        return cls(caller, caller.context(), caller.settings(), lambda *_: None).until(is_cancelled)

    @contextlib.contextmanager
    def showing(self, progress: bool) -> Iterator[Self]:
        """With `progress`, its phases are shown on standard error."""
        display: Any = contextlib.nullcontext(lambda *_: None)
        if progress:
            with needs_extra("cli"):
                from solrroute._engine.drivers.progress import phase_display
            display = phase_display()
        with display as show:
            yield replace(self, _show=show)

    @property
    def znodes(self) -> Nodes | None:
        """If the state comes from ZooKeeper."""
        return self.settings.target.znodes

    def now(self) -> float:
        return self.context.cluster.clock.now()

    def sleep(self, seconds: float) -> None:
        self.context.cluster.clock.alarm().wait(seconds)

    def repeat(self, name: str, seconds: float, work: Callable[[], None]) -> Callable[[], None]:
        """Does the work in the background at these intervals. Returns how to stop."""
        return self.context.cluster.clock.repeat(name, seconds, work)

    def show(self, phase: str, done: int = 0, total: int | None = None) -> None:
        """This is also where a job that has been cancelled ends."""
        self.check_not_cancelled()
        self._show(phase, done, total)

    def check_not_cancelled(self) -> None:
        if self.settings.is_closed():
            raise ClosedError("The work was cancelled, or its client closed.")

    def on(self, name: str) -> Context:
        return replace(self.context, name_or_none=name).with_new_deadline()

    def run(self, operation: Callable[..., Operation[T]], name: str, /, *args: Any, **kw: Any) -> T:
        """`name` is the collection or alias that the operation's context is for."""
        return blocking.run(operation(self.on(name), *args, **kw), self.settings)

    def stream(
        self, operation: Callable[..., Operation[None]], name: str, *args: Any
    ) -> Iterator[Any]:
        return blocking.stream(operation(self.on(name), *args), self.settings)

    @contextlib.contextmanager
    def following(self, *names: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name in names:
                stack.callback(self.context.cluster.follow(name))
            yield

    def with_options(self, **changes: Any) -> Self:
        """None stands for an option's default."""
        values = {name: getattr(self.context.options, name) for name in OPTION_NAMES} | changes
        options = Options({n: v for n, v in values.items() if changes.get(n, True) is not None})
        return replace(self, context=replace(self.context, options=options))

    def for_cleaning_up(self) -> Self:
        """One that goes on after the caller has cancelled."""
        return replace(self, settings=replace(self.settings, is_closed=lambda: False))

    def until(self, is_over: Callable[[], bool]) -> Self:
        """One whose operations also end with `ClosedError` once this is true."""
        is_closed = self.settings.is_closed
        settings = replace(self.settings, is_closed=lambda: is_over() or is_closed())
        return replace(self, settings=settings)


class Bridge:
    """Runs a job on a thread for the running event loop, and the user's coroutines on that loop."""

    def __init__(self) -> None:
        self._loop, self._cancelled = asyncio.get_running_loop(), threading.Event()

    async def run(self, work: Callable[[Callable[[], bool]], T]) -> T:
        """`work` gets a function that tells if it has been cancelled, and is then waited for."""
        task = self._loop.create_task(asyncio.to_thread(work, self._cancelled.is_set))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._cancelled.set()
            await asyncio.gather(task, return_exceptions=True)
            raise

    def resolved(self, value: Any) -> Any:
        """For the job's thread: an awaitable's result, or an asynchronous iterable's items."""

        async def awaited() -> Any:
            return await value

        if isinstance(value, AsyncIterable):
            items = aiter(value)
            batches = iter(lambda: self.resolved(_next_batch(items)), [])
            return (item for batch in batches for item in batch)
        if inspect.isawaitable(value):
            return self.resolved(asyncio.run_coroutine_threadsafe(awaited(), self._loop).result())
        return value


async def _next_batch(items: Any) -> list[Any]:
    taken, size = [], 0
    async for item in items:
        taken.append(item)
        if is_batch_full(len(taken), size := size + rough_size(item)):
            break
    return taken
