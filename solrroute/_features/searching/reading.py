"""The operations that read."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from urllib.parse import parse_qs
from uuid import UUID

import orjson

from solrroute._engine.freshness import echoed
from solrroute._engine.lookups import resolve
from solrroute._engine.machine import Call
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import BUILD_PARAMS, HandlerRequest, no_macros, quote_name
from solrroute._engine.task import Attempt, Task
from solrroute._engine.tasks.reads import Read
from solrroute._features.schema.fetching import unique_key
from solrroute._features.searching import one_core
from solrroute._features.searching.confining import (
    cannot_confine,
    check_params,
    confined_params,
    confined_response,
)
from solrroute._features.searching.gets import get_from_owners
from solrroute._features.searching.parameters import as_parameters
from solrroute._features.searching.preference import with_preference
from solrroute._features.searching.prepared_queries import (
    needs_preparing,
    prepared_params,
    queries_in,
)
from solrroute._features.searching.similar import similar_documents
from solrroute._model.values import as_list, is_many, pairs, required_text
from solrroute.errors import ConfigurationError, RejectedError, ServerError
from solrroute.query import Query, everything, parts_of_kind

# As in pysolr, a longer query goes in the body of a POST.
LONGEST_SEARCH_GET = 1023

CONTENT_PARAMS = ("stream.body", "stream.file", "stream.url")
_NO_SEARCH = re.compile(r"/?(update|stream|sql|graph|export|replication|admin|dataimport|tasks)\b")
_COMMANDS = BUILD_PARAMS.union(
    ("command", "action", "commit", "optimize", "expr", "stmt", "queryUUID"), CONTENT_PARAMS
)
_SPECIAL_PARAMS = _COMMANDS | {"distrib", "qt", "omitHeader", "json"}
_UNSAFE_JSON = re.compile(rb"\.build|\.reload|omitHeader")

# Text. As a checker matches `**{"facet.limit": 3}` against every parameter, it cannot say so.
Handler = Any
Id = str | bytes | int | float | Decimal | UUID | date | Enum


def to_handler(method: str, handler: str, params: Mapping[str, Any]) -> HandlerRequest:
    """A handler may bring parameters of its own, as in `update?processor=stamp`."""
    (path, _, own), params = handler.partition("?"), as_parameters(params)
    if own:
        params = {**parse_qs(own, keep_blank_values=True), **params}
    path = quote_name(path.strip("/"))
    return HandlerRequest(method, path, params, longest_get=LONGEST_SEARCH_GET)


def answer_to(context: Context, task: Task) -> Operation[Attempt]:
    yield (call := Call([task], context.deadline))
    return call.replies[0]


def read(
    context: Context, query: HandlerRequest, *, repeatable: bool = True, is_mlt: bool = False
) -> Operation[Attempt]:
    """The answer of the whole collection, also from handlers that Solr does not distribute."""
    command = None
    if context.options.rules:
        query = yield from with_preference(context, query)
    is_plain = _SPECIAL_PARAMS.isdisjoint(query.params)  # which saves most searches the checks
    is_for_all = is_plain or query.param("distrib").lower() != "false"
    if is_for_all and query.handler in one_core.HANDLERS:
        return (yield from one_core.ask(context, query))
    if is_for_all and (is_mlt or query.handler == "mlt"):
        key = yield from unique_key(context, (yield from resolve(context))[0])
        return (
            yield from similar_documents(context, query, key, search_request(context, {}, None))
        )
    if is_for_all and not is_plain and (builds := one_core.build_params(query)):
        built = yield from one_core.build_everywhere(context, query)
        if not any(map(query.param, ("q", "suggest.q", "spellcheck.q"))):
            return built
        command = built.response.get("command")
        query = query.with_params(dict.fromkeys(builds, "false"))
    task = Read(context.name, query, sticky=context.options.sticky)
    task.repeatable = repeatable
    if repeatable and _is_for_searching(query) and (is_plain or not _has_commands(query)):
        # Without a header, a partial result could not be told from a whole one.
        has_header = query.params.get("wt") in ("json", "xml") and (
            is_plain or not query.is_true("omitHeader")
        )
        task.as_search(context.options.hedge and has_header)
    attempt = yield from answer_to(context, task)
    if command and attempt.response:
        attempt.response["command"] = command
        attempt.reply.body = orjson.dumps(attempt.response)
    return attempt


def _is_for_searching(query: HandlerRequest) -> bool:
    """Only a request that is sure to change nothing may have two copies running at once."""
    if query.any_reply or (query.body and _UNSAFE_JSON.search(query.body)):
        return False
    return query.handler == "select" or not _NO_SEARCH.match(query.handler)


def _has_commands(query: HandlerRequest) -> bool:
    in_json = _UNSAFE_JSON.search(query.param("json").encode(errors="replace"))
    return bool(in_json or _NO_SEARCH.match(query.param("qt")) or _COMMANDS & query.params.keys())


def decoded(context: Context, answer: Attempt) -> Any:
    return context.options.decode(answer.reply.body, answer.response)


def search_request(
    context: Context, params: Mapping[str, Any], handler: str | None
) -> HandlerRequest:
    params = {**params, "wt": params.get("wt") or "json"}
    handler = handler or context.options.search_handler or "select"
    if context.options.use_qt_param:
        params["qt"], handler = handler, "select"
    return to_handler("GET", handler, params)


def select(
    context: Context, params: Mapping[str, Any], handler: str | None, *, is_mlt: bool = False
) -> Operation[Any]:
    """A search handler's decoded response."""
    query = search_request(context, params, handler)
    return decoded(context, (yield from read(context, query, is_mlt=is_mlt)))


def search(
    context: Context,
    q: Any,
    handler: str | None,
    params: Mapping[str, Any],
    search_again: Callable[..., Any],
) -> Operation[Any]:
    params, results_cls = {"q": q, **params}, context.options.results_cls
    settled = params
    if context.scope is not None:
        if handler not in (None, context.options.search_handler):
            cannot_confine(f"the handler {handler!r}")
        settled = yield from confined_params(context, search_request(context, {}, None), params)
        yield from check_sources(context, queries_in(*params.values()))
    if needs_preparing(q, settled.get("fq")):
        settled = yield from prepared_params(context, search_request(context, {}, handler), settled)
    response = yield from select(context, settled, handler)
    if context.scope is not None:
        response = confined_response(response)
    mark = params.get("cursorMark")
    if response.get("nextCursorMark", mark) == mark:
        return results_cls(response)
    next_page = {**params, "cursorMark": response["nextCursorMark"]}
    return results_cls(response, lambda: search_again(search_handler=handler, **next_page))


def more_like_this(
    context: Context, /, q: Any, mltfl: Any, handler: Handler = "mlt", **kwargs: Any
) -> Operation[Any]:
    """Find documents like the first that matches `q`, judging by the fields in `mltfl`.

    The match's own shard judges which of its words are telling, and all shards are searched.
    """
    params = {"q": q, "mlt.fl": mltfl, **kwargs}
    # A search handler, with or without its MoreLikeThis component, is distributed.
    is_mlt = handler.strip("/") not in ("select", "query") and "mlt" not in params
    return context.options.results_cls((yield from select(context, params, handler, is_mlt=is_mlt)))


def suggest_terms(
    context: Context, /, fields: Any, prefix: str, handler: Handler = "terms", **kwargs: Any
) -> Operation[dict[str, list[tuple[str, int]]]]:
    """For each field, its terms that start with `prefix`, and how many documents have each."""
    if ignored := sorted(name for name in ("q", "fq") if kwargs.get(name)):
        raise ConfigurationError(
            f"Solr lists the terms of all documents, and would ignore {ignored[0]}. For those of "
            "some documents, search with facet.field and facet.prefix."
        )
    # Before Solr 9, the stock handler's default was to look in one shard.
    ours = {"terms.fl": fields, "terms.prefix": prefix, "distrib": "true", "json.nl": "flat"}
    yield from resolve(context)
    if context.cluster.state.has_fixed_urls:
        del ours["distrib"]
    response = yield from select(context, {**ours, **no_macros(prefix), **kwargs}, handler)
    return {field: pairs(terms) for field, terms in pairs(response.get("terms", {}))}


def ping(context: Context, /, handler: Handler = "admin/ping", **kwargs: Any) -> Operation[str]:
    """Call Solr's ping handler, and return the text of its response."""
    query = to_handler("GET", handler, kwargs)
    task = Read(context.name, query, sticky=context.options.sticky)
    task.waits_out_503 = False  # a 503 is the answer of a core that an operator has disabled
    return (yield from answer_to(context, task)).reply.body.decode(errors="replace")


def check_sources(context: Context, queries: Iterable[Query]) -> Operation[None]:
    """Under a scope, `similar_to` may only start from a document within it."""
    for id_ in (each for query in queries for each in parts_of_kind(query, "similar")):
        if (yield from get(context, id_, None, {})) is None:
            raise RejectedError(f"There is no document {id_!r} to find similar ones to.", 400)


def get(context: Context, ids: Any, route: Any, params: Mapping[str, Any]) -> Operation[Any]:
    many = is_many(ids)
    keys = [required_text(id_) for id_ in (ids if many else [ids])]
    route = params.get("_route_") if route is None else route
    route = None if route is None else required_text(route, "A route")
    collections = yield from resolve(context)
    if not keys:
        return []
    query = to_handler("GET", "get", {**params, "wt": "json"})
    if scope := None if context.scope is None else str(context.scope & everything()):
        check_params(params)
        filters = [*as_list(query.params.get("fq", [])), scope]
        query = query.with_params({"fq": filters, "echoParams": "all", "omitHeader": "false"})
    id_field = (yield from unique_key(context, collections[0])) if many else None
    if id_field and query.param("fl"):
        query = query.with_params({"fl": f"{query.param('fl')},{id_field}"})

    def fetch(query: HandlerRequest, wanted: list[str]) -> Operation[list[Any]]:
        group = get_from_owners(context.name, query, wanted, route, may_hedge=context.options.hedge)
        yield from context.call(group)
        if scope and not all(scope in echoed(each.response, "fq") for each in group.answers):
            cannot_confine("a handler /get that sets fq or echoParams itself")
        documents = [doc for each in group.answers for doc in _documents(decoded(context, each))]
        if not many or all(id_field in document for document in documents):
            return documents
        if not id_field:
            raise ServerError("Solr does not name the id field. Give the option unique_key=.")
        if query.param("fl"):
            raise ServerError(f"Solr's /get leaves out the id field, {id_field!r}. Get one by one.")
        default = echoed(group.answers[0].response, "fl") or "*"
        return (yield from fetch(query.with_params({"fl": f"{default},{id_field}"}), wanted))

    if not many:
        return next(iter((yield from fetch(query, keys))), None)

    def by_id(wanted: list[str]) -> Operation[dict[str, Any]]:
        documents = yield from fetch(query, wanted)
        return {str(document[id_field]): document for document in reversed(documents)}

    found = yield from by_id(distinct := list(dict.fromkeys(keys)))
    # Solr serves a list of ids from one searcher. If a commit moves a document out of its log
    # meanwhile, it gives the version before, or none. That can happen to an id only once.
    again = (yield from by_id(distinct)) if len(distinct) > 1 else found
    for key in [key for key in found | again if found.get(key) != again.get(key)]:
        found.pop(key, None)
        found |= yield from by_id([key])
    # Solr can spell an id in its own way, such as a UUID in lower case.
    respelt = [found[key] for key in found.keys() - set(keys)]
    return [found[key] for key in keys if key in found] + respelt


def _documents(response: Mapping[str, Any]) -> list[Any]:
    if "response" in response:
        return list(response["response"]["docs"])
    return [] if response.get("doc") is None else [response["doc"]]
