"""Keeps the reads of a scoped view within its filter.

Solr has many ways past a filter, such as joins, spell checkers and facets with a count of 0. So
only parameters and syntax that are known to heed it are let through.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._features.schema.fetching import unique_key
from solrroute._features.schema.field_lists import entries_of
from solrroute._features.searching.handlers import handler_params, refuse
from solrroute._features.searching.sorting import order_for
from solrroute._model.values import is_many
from solrroute.errors import ConfigurationError
from solrroute.query import Query, everything, parts_of_kind, raw

# What would reach another parser or a function, also by way of a macro or an escape.
_BEYOND_PLAIN_SYNTAX = re.compile(r"\{!|\$\{|\\u|_\\?q\\?u\\?e\\?r\\?y\\?_|_\\?v\\?a\\?l\\?_")
_HARMLESS = re.compile(
    r"q|fq|rows|start|cursorMark|df|q\.op|qf|pf[23]?|ps[23]?|qs|mm|tie|sow|bq|timeAllowed|NOW|TZ|"
    r"_route_|shards\.preference|hl|hl\.(fl|snippets|fragsize|tag\.pre|tag\.post|encoder)|"
    r"facet|facet\.(field|query|limit|offset|sort|prefix|missing)"
)
_FIELD_OR_GLOB = re.compile(r"[\w.*?:-]+|\[child limit=-1 fl=\*\]")
_PARSERS = ("lucene", "dismax", "edismax")
# These outrank a handler's defaults.
_NOTHING_ELSE = {
    **dict.fromkeys(
        ("spellcheck", "suggest", "terms", "mlt", "expand", "stats", "debugQuery"), "false"
    ),
    "facet.mincount": "1",
}
_SAFE_PARTS = ("responseHeader", "response", "nextCursorMark", "highlighting", "facet_counts")


def cannot_confine(what: str) -> NoReturn:
    raise ConfigurationError(f"A scoped view cannot keep {what} within its filter.")


def check_params(params: Mapping[str, Any]) -> None:
    for name, given in params.items():
        for value in given if is_many(given) else [] if given is None else [given]:
            if isinstance(value, Query) and name in ("q", "fq", "facet.query"):
                check_queries([value])
            elif not _is_harmless(name, str(value)):
                cannot_confine(f"{name}={value!r}")


def check_queries(queries: Iterable[Query]) -> None:
    for syntax in (each for query in queries for each in parts_of_kind(query, "raw")):
        if _BEYOND_PLAIN_SYNTAX.search(syntax):
            cannot_confine(repr(syntax))


def scope_filters(
    context: Context, search: HandlerRequest, has_own: bool
) -> Operation[list[Query]]:
    """The filters to add to a search. They would take the place of its handler's defaults."""
    assert context.scope is not None
    collection = (yield from resolve(context))[0]
    key = yield from unique_key(context, collection)
    added = yield from handler_params(context, collection.name, key, search)
    if "fq" in added.forced:
        refuse("sets fq itself, and would ignore the scope")
    defaults = [] if has_own else [f for f in added.filters if f not in added.further_filters]
    # As it is about no single field, no facet leaves it out.
    return [context.scope & everything(), *map(raw, defaults)]


def confined_params(
    context: Context, search: HandlerRequest, params: Mapping[str, Any]
) -> Operation[dict[str, Any]]:
    """For a search with the caller's own parameters."""
    check_params(params)
    own = [
        each
        for each in (params["fq"] if is_many(params.get("fq")) else [params.get("fq")])
        if each not in (None, "")
    ]
    filters = yield from scope_filters(context, search, bool(own))
    return {"facet": "false", **params, **_NOTHING_ELSE, "fq": [*own, *filters]}


def confined_search(search: HandlerRequest) -> HandlerRequest:
    return search.with_params({"facet": "false", **search.params, **_NOTHING_ELSE})


def confined_response(response: Mapping[str, Any], *also: str) -> dict[str, Any]:
    """Without whatever else a handler's components have added."""
    return {name: response[name] for name in (*_SAFE_PARTS, *also) if name in response}


def _is_harmless(name: str, value: str) -> bool:
    if _BEYOND_PLAIN_SYNTAX.search(value):
        return False
    if name == "fl":
        return all(map(_FIELD_OR_GLOB.fullmatch, entries_of(value)))
    if name == "sort":
        return bool(order_for(value, None))
    if name == "facet.mincount":
        return value == "1"
    return value in _PARSERS if name == "defType" else bool(_HARMLESS.fullmatch(name))
