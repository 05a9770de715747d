"""The operations that commit."""

from solrroute.errors import CollectionNotFoundError, RejectedError, SolrRouteError, reworded
from solrroute.model.state import ignoring_aliases
from solrroute.operations.context import Context
from solrroute.operations.effects import Operation
from solrroute.routing.commits import ShardCommit, commit_on_each_leader
from solrroute.routing.freshness import echoed
from solrroute.routing.handler_request import HandlerRequest
from solrroute.routing.task import Attempt
from solrroute.routing.verdicts import is_read_only
from solrroute.routing.writes import Write


def commit_written(context: Context, query: HandlerRequest | None) -> Operation[list[Attempt]]:
    """Commits the client's name, and whatever else it has led writes to, as an alias that moved."""
    if query is None:
        return []
    uncommitted = context.cluster.memory.uncommitted.setdefault(context.name, {})
    written = uncommitted.copy()
    replies = yield from _commit(context, context.name, query)
    committed = {attempt.collection for attempt in replies}
    for collection, written_at in written.items():
        try:
            if collection not in committed:
                yield from _commit_former(context, collection, query)
        finally:
            # Also after an error, or a retired collection that is down would fail every commit.
            if uncommitted.get(collection) == written_at:
                uncommitted.pop(collection, None)
    return replies


def commit_after_write(context: Context, query: HandlerRequest | None) -> Operation[list[Attempt]]:
    try:
        return (yield from commit_written(context, query))
    except SolrRouteError as error:
        message = f"The write was applied, but its commit is unconfirmed. {error}"
        raise reworded(error, message) from error.__cause__


def _commit(context: Context, name: str, query: HandlerRequest) -> Operation[list[Attempt]]:
    replies = yield from _commit_once(context, name, query.with_params({"echoParams": "all"}))
    is_hidden = any(echoed(each.response, "openSearcher") == "false" for each in replies)
    if is_hidden and not (query.param("openSearcher") or query.is_true("softCommit")):
        # The handler has it show nothing. A soft commit opens a searcher whatever that says.
        soft = {"softCommit": "true", "commit": (), "optimize": (), "expungeDeletes": ()}
        yield from _commit_once(context, name, query.with_params(soft))
    return replies


def _commit_once(context: Context, name: str, query: HandlerRequest) -> Operation[list[Attempt]]:
    group = commit_on_each_leader(name, query)
    yield from context.call(group)
    if all(isinstance(task, ShardCommit) and task.is_confirmed for task in group.tasks.values()):
        return group.answers
    # A leader's own answer is not to be had, so Solr has to pass one request on.
    plain = Write(name, query)
    plain.needs_commit = False
    return [*group.answers, *(yield from context.call(plain)).replies]


def _commit_former(context: Context, collection: str, query: HandlerRequest) -> Operation[None]:
    name = ignoring_aliases(collection)
    release = context.cluster.follow(name)
    try:
        yield from _commit(context, name, query.with_params({"optimize": "false"}))
    except SolrRouteError as error:
        # Solr commits a collection as it makes it read-only.
        is_refused = isinstance(error, RejectedError) and is_read_only(str(error))
        if not (is_refused or isinstance(error, CollectionNotFoundError)):
            moved = f"{context.name!r} has moved on from {collection!r}, which has writes"
            raise reworded(error, f"{moved} still to be committed. {error}") from error.__cause__
    finally:
        release()
