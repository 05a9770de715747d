"""Makes a blocking or an awaitable method of an operation, so that each is listed only once.

The method has the operation's name, docstring and arguments, with `self` in place of the context.
"""

import functools
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from solrroute._engine.caller import Caller
from solrroute._engine.items import AsyncItems, Items, only_once
from solrroute._engine.job import Bridge, Job
from solrroute._engine.operation import Context, Operation

P = ParamSpec("P")
T = TypeVar("T")


class HasCaller:
    @property
    def _caller(self) -> Caller:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        """A client gets plain methods of its own, which can be patched and pickled like any."""
        super().__init_subclass__()
        if any(base.__bases__ == (HasCaller,) for base in cls.__bases__):
            for name, verb in inspect.getmembers_static(cls, lambda each: isinstance(each, _Verb)):
                setattr(cls, name, verb.method_of(cls))


class BlockingVerbs(HasCaller):
    """Its verbs block."""


class AwaitableVerbs(HasCaller):
    """Its verbs are awaited."""


def _caller_for(owner: HasCaller, operation: Callable[..., Any]) -> Caller:
    caller = owner._caller
    if not hasattr(operation, "is_confined"):
        caller.refuse_if_scoped(operation.__name__)
    return caller


class _Verb:
    def __init__(self, operation: Callable[..., Any]) -> None:
        self._operation = operation

    def method_of(self, owner: type) -> Any:
        method = self._awaitable() if issubclass(owner, AwaitableVerbs) else self._blocking()
        functools.update_wrapper(method, self._operation, ("__name__", "__doc__"))
        method.__module__, method.__qualname__ = (
            owner.__module__,
            f"{owner.__name__}.{method.__name__}",
        )
        _, *arguments = inspect.signature(self._operation).parameters.values()
        this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        vars(method)["__signature__"] = inspect.Signature([this, *arguments])
        return method

    def _blocking(self) -> Callable[..., Any]:
        raise NotImplementedError

    def _awaitable(self) -> Callable[..., Any]:
        raise NotImplementedError


class _WithResult(_Verb, Generic[P, T]):
    @overload
    def __get__(self, instance: BlockingVerbs, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(
        self, instance: AwaitableVerbs, owner: type
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self.method_of(owner).__get__(instance, owner)


class Verb(_WithResult[P, T]):
    """For an operation that returns a result."""

    def __init__(self, operation: Callable[Concatenate[Context, P], Operation[T]]) -> None:
        super().__init__(operation)

    def _blocking(self) -> Callable[..., Any]:
        operation = self._operation

        def method(self: HasCaller, /, *args: Any, **kwargs: Any) -> Any:
            caller = _caller_for(self, operation)
            return caller.run(operation.__name__, operation(caller.context(), *args, **kwargs))

        return method

    def _awaitable(self) -> Callable[..., Any]:
        operation = self._operation

        async def method(self: HasCaller, /, *args: Any, **kwargs: Any) -> Any:
            caller = _caller_for(self, operation)
            work = operation(caller.context(), *args, **kwargs)
            return await caller.run_async(operation.__name__, work)

        return method


class JobVerb(_WithResult[P, T]):
    """For a job. Under asyncio it gets asynchronous iterables and functions as plain ones."""

    def __init__(self, work: Callable[Concatenate[Job, P], T]) -> None:
        super().__init__(work)

    def _blocking(self) -> Callable[..., Any]:
        work = self._operation

        def method(self: HasCaller, /, *args: Any, **kwargs: Any) -> Any:
            return work(Job.of(_caller_for(self, work)), *args, **kwargs)

        return method

    def _awaitable(self) -> Callable[..., Any]:
        work = self._operation

        async def method(self: HasCaller, /, *args: Any, **kwargs: Any) -> Any:
            def plain(value: Any) -> Any:
                if isinstance(value, AsyncIterable):
                    return bridge.resolved(value)
                if callable(value) and not isinstance(value, type | Iterable):
                    return lambda *given: bridge.resolved(value(*given))
                return value

            caller, bridge = _caller_for(self, work), Bridge()
            args, kwargs = tuple(map(plain, args)), {n: plain(v) for n, v in kwargs.items()}
            return await bridge.run(lambda is_over: work(Job.of(caller, is_over), *args, **kwargs))

        return method


class RowsVerb(_Verb, Generic[P]):
    """For an operation that emits lists of rows, and cannot be resumed."""

    def __init__(self, operation: Callable[Concatenate[Context, P], Operation[None]]) -> None:
        super().__init__(operation)

    @overload
    def __get__(
        self, instance: BlockingVerbs, owner: type
    ) -> Callable[P, Iterator[dict[str, Any]]]: ...
    @overload
    def __get__(
        self, instance: AwaitableVerbs, owner: type
    ) -> Callable[P, AsyncIterator[dict[str, Any]]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self.method_of(owner).__get__(instance, owner)

    def _blocking(self) -> Callable[..., Any]:
        return self._reading(Items, Caller.stream)

    def _awaitable(self) -> Callable[..., Any]:
        return self._reading(AsyncItems, Caller.stream_async)

    def _reading(self, items: Callable[..., Any], stream: Callable[..., Any]) -> Callable[..., Any]:
        operation = self._operation

        def method(self: HasCaller, /, *args: Any, **kwargs: Any) -> Any:
            work = operation((caller := _caller_for(self, operation)).context(), *args, **kwargs)
            return items(only_once(stream(caller, operation.__name__, work)))

        return method
