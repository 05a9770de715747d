"""Gives a search the client's `prefer`, and finds out which nodes are in the preferred zone."""

import contextlib
from dataclasses import replace

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.steering import rank
from solrroute._engine.tasks.nodes import AskOnce
from solrroute._model.collection import Replica
from solrroute.errors import RejectedError, UnavailableError

_PROPERTY = "node.sysprop:sysprop."
_KEPT_FOR, _ASK_AGAIN_AFTER, _A_SEARCH_WAITS = 300.0, 2.0, 1.0  # seconds


def with_preference(context: Context, query: HandlerRequest) -> Operation[HandlerRequest]:
    """A search's own `shards.preference` takes the place of the client's."""
    if not context.options.rules or "shards.preference" in query.params:
        return query
    # Solr's rule for a property takes no value.
    parts = [
        r.partition("=") if r.startswith(_PROPERTY) else (r, "", "") for r in context.options.rules
    ]
    query = query.with_params({"shards.preference": ",".join(rule for rule, _, _ in parts)})
    for rule, _, wanted in parts:
        if rule.startswith(_PROPERTY):
            shards = [s for each in (yield from resolve(context)) for s in each.active_shards]
            replicas = [replica for shard in shards for replica in shard.usable_replicas]
            values = yield from _values(context, rule.removeprefix(_PROPERTY), replicas)
            value = wanted or values.get(_first_choice(context, replicas, query))
            nodes = {url for url in values if values[url] == value}
            query = replace(query, zones={**(query.zones or {}), rule: nodes})
    return query


def _first_choice(context: Context, replicas: list[Replica], query: HandlerRequest) -> str:
    """A rule without a value means the zone of a node that the other rules would choose."""
    memory, rules = context.cluster.memory, query.param("shards.preference")
    shuffled = memory.random.sample(replicas, len(replicas))
    order = sorted(
        shuffled, key=lambda r: (r.base_url in memory.health.benched, rank(r, rules, query))
    )
    return order[0].base_url if order else ""


def _values(
    context: Context, name: str, replicas: list[Replica]
) -> Operation[dict[str, str | None]]:
    memory, now = context.cluster.memory, context.cluster.clock.now()
    known, urls = memory.node_properties, {replica.base_url for replica in replicas}
    query = HandlerRequest("GET", "admin/info/properties", {**READABLE_REPLY, "name": name})
    avoided = memory.slow.avoided.union(memory.health.benched)
    due = [url for url in urls - avoided if known.get((url, name), (now, None))[0] <= now]
    for url in due:  # so that other searches do not wait for a known node too
        if (url, name) in known:
            known[url, name] = now + _ASK_AGAIN_AFTER, known[url, name][1]
    if tasks := [AskOnce(url, query, urls) for url in due]:
        with contextlib.suppress(UnavailableError):
            deadline = min(context.deadline, now + _A_SEARCH_WAITS)
            yield from replace(context, deadline=deadline).call(*tasks)
    for task in tasks:
        if task.status in (401, 403):
            known.pop((task.node, name), None)
            raise RejectedError(
                f"For prefer, Solr has to show its property {name!r}: HTTP {task.status}.",
                task.status,
            )
        if task.answer:
            known[task.node, name] = (
                now + _KEPT_FOR,
                task.answer.response.get("system.properties", {}).get(name),
            )
        else:
            known.setdefault((task.node, name), (now + _ASK_AGAIN_AFTER, None))
    return {url: known.get((url, name), (now, None))[1] for url in urls}
