"""What a feature holds in place of a client."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from typing import Any, TypeVar

from solrroute._engine.drivers import aio, blocking
from solrroute._engine.drivers.observing import CallRecorder
from solrroute._engine.drivers.runner import CallSettings
from solrroute._engine.operation import Context, Operation
from solrroute.errors import ConfigurationError

T = TypeVar("T")


class Caller(ABC):
    """Carries out operations for a client or a `Cluster`, with its options and credentials.

    In each method, `method` is the name under which the work is counted and traced. Without one it
    is no call of the user's.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """The collection or alias. Unlike the context, this does not connect."""

    @abstractmethod
    def context(self) -> Context:
        """A new one, whose deadline counts from now."""

    @abstractmethod
    def settings(self, recorder: CallRecorder | None = None) -> CallSettings:
        """For work on a thread."""

    @abstractmethod
    def record(self, method: str) -> CallRecorder: ...

    @abstractmethod
    def for_collection(self, name: str, **options: Any) -> "Caller":
        """One for another name in the same cluster, with these options."""

    @property
    def is_scoped(self) -> bool:
        return False

    def refuse_if_scoped(self, what: str) -> None:
        if self.is_scoped:
            raise ConfigurationError(
                f"A scoped view has no {what}, which its filter could not confine."
            )

    def loop_settings(self, recorder: CallRecorder) -> CallSettings:
        """For work on the running event loop."""
        return self.settings(recorder)

    def run(self, method: str, operation: Operation[T]) -> T:
        with self.record(method) as recorder:
            return blocking.run(operation, self.settings(recorder))

    def stream(self, method: str, operation: Operation[None]) -> Generator[Any, None, None]:
        with self.record(method) as recorder:
            yield from blocking.stream(operation, self.settings(recorder))

    async def run_async(self, method: str, operation: Operation[T]) -> T:
        with self.record(method) as recorder:
            return await aio.run(operation, self.loop_settings(recorder))

    async def stream_async(
        self, method: str, operation: Operation[None]
    ) -> AsyncGenerator[Any, None]:
        with self.record(method) as recorder:
            async with aclosing(aio.stream(operation, self.loop_settings(recorder))) as values:
                async for value in values:
                    yield value
