"""The operations that wait for the cluster's state, or that ask one node."""

import contextlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from solrroute._engine.machine import Call
from solrroute._engine.operation import Context, Operation, confined
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.task import Await
from solrroute._engine.tasks.nodes import AskOnce
from solrroute._model.collection import Collection
from solrroute._model.state import ALL_NAMES, ignoring_aliases, refuse_several
from solrroute.errors import RejectedError, ServerError, UnavailableError


def await_state(context: Context) -> Operation[Call]:
    return context.call(Await(condition=lambda state: state.is_loaded))


def resolve(context: Context, name: str | None = None) -> Operation[tuple[Collection, ...]]:
    """The collections behind a name that is being followed, by default the context's own."""
    name = context.name if name is None else name
    if collections := context.cluster.state.resolve(name):
        return collections
    yield from context.call(task := Await(name))
    return task.collections


@confined
def collection(
    context: Context, /, name: str | None = None, *, follow_aliases: bool = True
) -> Operation[Collection]:
    """A collection, or the one behind an alias, as it is now. By default it is the client's own.

    It is followed from here on. Raises `CollectionNotFoundError` if there is none of that name.
    With `follow_aliases=False` it gives the collection of that name that an alias shadows.
    """
    name = context.name if name is None else name
    if not follow_aliases:
        yield from await_state(context)
        # Only SolrCloud has aliases, and only its sources know such a name.
        name = ignoring_aliases(name) if name in context.cluster.state.aliases else name
    release = context.cluster.follow(name)
    try:
        collections = yield from resolve(context, name)
        refuse_several(name, [each.name for each in collections])
        context.cluster.follow(name, for_good=True)
        return collections[0]
    finally:
        release()


def collection_names(context: Context) -> Operation[frozenset[str]]:
    context.cluster.follow(ALL_NAMES, for_good=True)
    yield from context.call(Await(condition=lambda state: state.all_names is not None))
    return context.cluster.state.all_names or frozenset()


def ask_node(
    context: Context, url: str, path: str, params: Mapping[str, Any]
) -> Operation[dict[str, Any]]:
    query = HandlerRequest("GET", quote(path.strip("/")), {**params, **READABLE_REPLY})
    task = AskOnce(url.rstrip("/"), query)
    call = Call([task], context.deadline)
    with contextlib.suppress(UnavailableError):  # the deadline, which the attempt's record tells
        yield call
    if task.answer:
        return task.answer.response
    if not call.failed_attempts:
        raise UnavailableError("The deadline passed before anything was sent.")
    last = call.failed_attempts[-1]
    kind = RejectedError if 300 <= last.status < 500 else ServerError
    error = kind(last.problem, last.status) if last.status else UnavailableError(last.problem)
    raise call.explained(error)
