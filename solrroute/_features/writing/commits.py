"""Commits and optimizes, confirmed by each shard's leader.

Solr's own fan-out skips shards without a leader and only logs a failure. So each leader is told to
commit its shard and no other, in the way that Solr's nodes tell each other.
"""

from collections.abc import Sequence

from solrroute._engine.freshness import (
    BEHIND,
    alias_differs,
    echoed,
    version_differs,
    with_state_check,
)
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._engine.task import Attempt, Group, Plan, PlanInput, Task
from solrroute._engine.tasks.writes import Write, shards_being_made
from solrroute._engine.verdicts import Kind, Verdict, is_read_only
from solrroute._model.collection import Collection, Shard
from solrroute._model.state import ignoring_aliases
from solrroute.errors import CollectionNotFoundError, RejectedError, SolrRouteError, reworded

_THIS_SHARD = {"commit_end_point": "leaders"}
# From an old Solr, or from the processor with which an operator forbids commits. That one lets
# `true` through, which is meant for recovery and not for us.
_REFUSAL_OF_THIS_SHARD = "invalid boolean value: leaders"


class ShardCommit(Write):
    needs_commit = False
    is_confirmed = True

    def __init__(self, name: str, query: HandlerRequest, collection: str, shard: str) -> None:
        super().__init__(name, query)
        self._collection, self._shard = collection, shard

    def plan_for(self, collections: tuple[Collection, ...], inputs: PlanInput) -> Plan:
        collection = inputs.state.collections[self._collection]
        shard = collection.shard(self._shard)
        self.is_confirmed &= not inputs.state.has_fixed_urls
        if not (shard and self.is_confirmed):
            return ()
        query = with_state_check(self.query, self.name, collection.name, inputs.state)
        return self._to_leader(query.with_params(_THIS_SHARD), collection, shard, inputs)

    def reason_to_distrust(self, attempt: Attempt, inputs: PlanInput) -> Verdict | None:
        if verdict := Task.reason_to_distrust(self, attempt, inputs):
            return verdict
        # A core that no longer leads answers 200 and does nothing.
        if not self._still_leads(attempt, inputs):
            return Verdict(Kind.UNANSWERED, message="200 from a core that no longer leads")
        state, is_behind = inputs.state, version_differs(attempt)
        if alias_differs(self.name, attempt) or (is_behind and not state.is_stale):
            return BEHIND
        # Under per-replica states, a new leader does not change the version.
        is_unchecked = state.may_lag and self._collection in state.with_replica_states
        self.is_confirmed = not (is_behind or is_unchecked)
        return None

    def drop_bad_part(self, verdict: Verdict) -> bool:
        self.is_confirmed = _REFUSAL_OF_THIS_SHARD not in verdict.message
        return not self.is_confirmed


def commit_on_each_leader(name: str, query: HandlerRequest) -> Group:
    def tasks_for(collections: Sequence[Collection]) -> dict[object, Task]:
        parts = [(c.name, shard.name) for c in collections for shard in _shards_to_commit(c)]
        return {part: ShardCommit(name, query, *part) for part in parts}

    return Group(name, tasks_for)


def _shards_to_commit(collection: Collection) -> list[Shard]:
    """A split's new shards have every write too, and take over without a commit."""
    new = [each for s in collection.active_shards for each in shards_being_made(s, collection)]
    return [*collection.active_shards, *(shard for shard in new if shard.leader)]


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
