"""Keeps the schema that an indexer checks values against up to date."""

import contextlib
import math
from dataclasses import replace

from solrroute._engine.operation import Context, Operation, Sleep
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.tasks.core_reads import CurrentRead, on_each_shard
from solrroute._features.schema.fetching import KEPT_FOR, recent_schema
from solrroute._features.schema.field_checks import FieldChecks
from solrroute._features.writing.operations import writable
from solrroute.errors import RejectedError, ServerError, UnavailableError

# Solr may refuse or drop a field that it does not know, and never guess it.
_MOST_WAITS_IN_VAIN = 10
_LIST_FIELDS = HandlerRequest("GET", "schema/fields", READABLE_REPLY)
_WAIT_FOR_ALL_SHARDS, _BETWEEN_LOOKS = 10.0, 0.05  # seconds


class FollowedSchema:
    def __init__(self, *, is_wanted: bool) -> None:
        self.checks, self._is_wanted = FieldChecks(None), is_wanted
        self._collection, self._waits_in_vain = "", 0
        self._due_at = -math.inf if is_wanted else math.inf

    @property
    def awaits_a_guess(self) -> bool:
        return self.checks.has_met_new_field and self._waits_in_vain < _MOST_WAITS_IN_VAIN

    def is_due(self, now: float) -> bool:
        return now >= self._due_at or (self.checks.has_met_new_field and self.awaits_a_guess)

    def current(self, context: Context, is_in_a_hurry: bool) -> Operation[FieldChecks | None]:
        """In a hurry, it fetches the schema only if the name has moved to another collection."""
        if not self._is_wanted:
            return None
        name, now = (yield from writable(context))[0].name, context.cluster.clock.now()
        if name != self._collection or (self.is_due(now) and not is_in_a_hurry):
            if self.awaits_a_guess and context.name not in context.cluster.state.routed_aliases:
                yield from _await_same_fields(context)
            before, schema = (
                self.checks.schema,
                (yield from recent_schema(context, name, anew=True)),
            )
            is_same = before and schema and before.names == schema.names
            self._waits_in_vain = self._waits_in_vain + 1 if is_same and self.awaits_a_guess else 0
            self.checks, self._collection, self._due_at = FieldChecks(schema), name, now + KEPT_FOR
        return self.checks


def _await_same_fields(context: Context) -> Operation[None]:
    """A leader that has not heard of a guess yet would make its own, and read "007" as 7."""
    now = context.cluster.clock.now
    context = replace(context, deadline=min(context.deadline, now() + _WAIT_FOR_ALL_SHARDS))
    with contextlib.suppress(RejectedError, ServerError, UnavailableError):
        while now() < context.deadline:
            yield from context.call(group := on_each_shard(context.name, _LIST_FIELDS, CurrentRead))
            if len({len(each.response.get("fields", ())) for each in group.answers}) <= 1:
                return
            yield Sleep(_BETWEEN_LOOKS)
