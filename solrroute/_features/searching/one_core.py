"""Requests that Solr answers from a single core, without a word about the others."""

import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import BUILD_PARAMS, HandlerRequest
from solrroute._engine.task import Attempt
from solrroute._engine.tasks.core_reads import CurrentRead, WithCurrentState, on_each_shard
from solrroute._engine.tasks.reads import shards_visited
from solrroute.errors import ConfigurationError, RejectedError, ServerError

_ONE_SHARD = "Name one shard with _route_ or shards, and ask each in turn."
HANDLERS = frozenset({"export", "admin/luke", "admin/segments", "tag"})
_DATE = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


def build_params(query: HandlerRequest) -> list[str]:
    return list(filter(query.is_true, BUILD_PARAMS.intersection(query.params)))


def build_everywhere(context: Context, query: HandlerRequest) -> Operation[Attempt]:
    """Returns one core's answer."""
    collections = yield from resolve(context)
    replicas = [r for c in collections for s in shards_visited(c, query) for r in s.replicas]
    if missed := [replica.core for replica in replicas if not replica.is_usable]:
        _warn(f"Nothing is built on {', '.join(missed)}. Build again when every replica is active.")
    return (yield from ask_each(context, query, every_replica=True))[0]


def ask(context: Context, query: HandlerRequest) -> Operation[Attempt]:
    """Joins the answers of several shards where that gives the whole, and otherwise refuses."""
    if query.handler == "export":
        return (yield from _export(context, query))
    shards = [s for each in (yield from resolve(context)) for s in shards_visited(each, query)]
    if len(shards) > 1 and query.param("show") != "schema":
        raise ConfigurationError(
            f"Solr's /{query.handler} answers for only one of {len(shards)} shards. {_ONE_SHARD}"
        )
    return (yield from ask_each(context, query))[0]


def ask_each_shard(context: Context, query: HandlerRequest) -> Operation[list[dict[str, Any]]]:
    """The responses of one replica of each shard, which has every acknowledged write."""
    yield from context.with_new_deadline().call(
        group := on_each_shard(context.name, query, CurrentRead)
    )
    return [answer.response for answer in group.answers]


def ask_each(
    context: Context, query: HandlerRequest, *, every_replica: bool = False
) -> Operation[list[Attempt]]:
    group = on_each_shard(context.name, query, every_replica=every_replica)
    yield from context.call(WithCurrentState(group))
    state = context.cluster.state
    if state.has_fixed_urls and context.name in state.routed_aliases:
        _warn(f"SolrCloud does not give us its state, so /{query.handler} reaches only one core.")
    if not group.answers:
        raise ServerError(f"{context.name!r} has no active shard.")
    return group.answers


def _export(context: Context, query: HandlerRequest) -> Operation[Attempt]:
    order = [clause.split() for clause in query.param("sort").split(",") if clause.strip()]
    listed = re.split(r"[\s,]+", query.param("fl"))
    has_fields = any(listed) and not any("*" in field for field in listed)
    added = [field for field, *_ in order if has_fields and field not in listed]
    if added:
        query = query.with_params({"fl": ",".join([*listed, *added])})
    answers = yield from ask_each(context, query)
    responses = [attempt.response for attempt in answers]
    for response in responses:
        _check_export(response)
    if len(answers) == 1 and not added:
        return answers[0]
    if not all(responses):
        raise RejectedError(f"An export of several shards can be joined only as JSON. {_ONE_SHARD}")
    documents = [document for each in responses for document in each["response"]["docs"]]
    for field, *direction in reversed(order):
        documents.sort(key=_sort_key(field), reverse="desc" in map(str.lower, direction))
    for document in documents if added else ():
        for field in added:
            document.pop(field, None)
    attempt = answers[0]
    attempt.response["response"] = {"numFound": len(documents), "docs": documents}
    attempt.reply.body = orjson.dumps(attempt.response)
    return attempt


def _check_export(response: Mapping[str, Any]) -> None:
    """`/export` reports its errors under a 200."""
    found = response.get("response", {"numFound": 0, "docs": []})
    if found["docs"] and "EXCEPTION" in found["docs"][-1]:
        status = response.get("responseHeader", {}).get("status") or 500
        kind = RejectedError if status < 500 else ServerError
        raise kind(f"Solr could not export: {found['docs'][-1]['EXCEPTION']}", status)
    if len(found["docs"]) != found["numFound"]:
        raise ServerError(f"Solr exported {len(found['docs'])} of {found['numFound']} documents.")


def _sort_key(field: str) -> Callable[[Mapping[str, Any]], tuple[bool, Any]]:
    def key(document: Mapping[str, Any]) -> tuple[bool, Any]:
        value = document.get(field)
        if isinstance(value, str) and _DATE.fullmatch(value):
            value = value[:-1]  # so that a whole second comes before its fractions
        return value is not None, value

    return key


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
