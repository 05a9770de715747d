"""`find`: a search that is built from values, and whose results have Python's types."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypedDict, TypeVar

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation, confined
from solrroute._engine.request import HandlerRequest
from solrroute._features.schema.building import Builder, builder_for
from solrroute._features.schema.fetching import recent_schema, unique_key
from solrroute._features.schema.field_lists import FieldList, entries_of, is_glob, is_name, matches
from solrroute._features.schema.typed_values import Dates, dates_for
from solrroute._features.searching import confining, find_checks, reading
from solrroute._features.searching.collapsing import (
    GROUP,
    check_can_collapse,
    collapsing_filter,
    group_sizes,
)
from solrroute._features.searching.fusing import text_of_any_query
from solrroute._features.searching.handlers import handler_params, refuse
from solrroute._features.searching.highlights import highlighting_params, highlights_in
from solrroute._features.searching.paging import Cursor, Pager, is_partial, on_the_same_replicas
from solrroute._features.searching.preference import with_preference
from solrroute._features.searching.prepared_queries import (
    each_with_overall_nearest,
)
from solrroute._features.searching.reading import search_request
from solrroute._features.searching.sorting import order_for
from solrroute._features.searching.suggesting import suggestion
from solrroute._model.schema import Schema
from solrroute._model.syntax import field_name, local, point
from solrroute._model.values import Document, as_list
from solrroute.errors import ConfigurationError
from solrroute.facets import (
    Facet,
    FacetRequest,
    FacetResult,
    facet_queries,
    multi_select_fields,
    results_of,
)
from solrroute.query import Query, fused_parts, has, only_field

D = TypeVar("D")

_SELECT_A_PAGE = frozenset({"start", "rows", "cursorMark"})
_DISTANCE = "solrroute_km"


@dataclass(slots=True)
class Page(Generic[D]):
    """What `find` found.

    Attributes:
        total: How many documents match, on all pages.
        documents: Those of this page.
        facets: The result of each facet, by the name that it was given.
        highlights: For each document's id and each field that was asked for, snippets of HTML. The
            text is escaped, and the words that match are within `<mark>`.
        next_cursor: The `cursor` for the next page. None at the end, and when paging by `offset`.
        is_partial: Whether Solr left out a shard or ran out of time, so that some may be missing.
        raw: Solr's whole response.
        distances: With `near`, the kilometres to each document that has a place, by its id.
        groups: With `collapse`, how many matching documents each one stands for, by its id.
        suggestion: With `suggest`, the visitor's text with corrected words, or None.
    """

    total: int
    documents: list[D]
    facets: dict[str, FacetResult]
    highlights: dict[str, dict[str, list[str]]]
    next_cursor: str | None
    is_partial: bool
    raw: dict[str, Any]
    distances: dict[str, float] = field(default_factory=dict)
    groups: dict[str, int] = field(default_factory=dict)
    suggestion: str | None = None


class FindKeywords(TypedDict, total=False):
    """Those of `find`, apart from `into`, since a checker cannot derive them."""

    filters: Query | Iterable[Query]
    fields: str | Iterable[str] | None
    sort: str | None
    offset: int
    limit: int
    cursor: str | None
    facets: Mapping[str, Facet] | None
    highlight: str | Iterable[str]
    near: tuple[str, float, float] | None
    collapse: str | None
    suggest: bool
    params: Mapping[str, Any] | None


@confined
def find(
    context: Context,
    /,
    query: Query,
    *,
    into: type | None = None,
    filters: Query | Iterable[Query] = (),
    fields: str | Iterable[str] | None = None,
    sort: str | None = None,
    offset: int = 0,
    limit: int = 10,
    cursor: str | None = None,
    facets: Mapping[str, Facet] | None = None,
    highlight: str | Iterable[str] = (),
    near: tuple[str, float, float] | None = None,
    collapse: str | None = None,
    suggest: bool = False,
    params: Mapping[str, Any] | None = None,
) -> Operation[Page[Any]]:
    """Search with a query from `solrroute.query`, and return one page of typed results.

    Args:
        query: What to look for. Its scores give the order, unless there is a `sort`.
        into: A dataclass or a pydantic model for the documents. Without it they are dicts.
        filters: Queries that each document must match too.
        fields: Those to return. By default they are those of `into`, or else all.
        sort: Fields with their directions, such as `"year_i desc"`. Ties go by the id.
        offset: How many documents to skip.
        limit: The most documents to return; 10 by default.
        cursor: The `next_cursor` of the page before, in place of an `offset`.
        facets: A name for each facet from `solrroute.facets`.
        highlight: The fields to give snippets of.
        near: A field of places, a latitude and a longitude. The page then has `distances`, and
            without a `sort` the nearest come first.
        collapse: A field. Of the documents that share a value in it, only the first is given.
        suggest: Whether to offer a correction, if a word of the query's `text` has no hits.
        params: Further parameters for Solr, such as `timeAllowed`.
    """
    filters = [filters] if isinstance(filters, (Query, str)) else [*filters]
    if {type(query), *map(type, filters)} != {Query}:
        raise TypeError("find takes queries from solrroute.query. For Solr's syntax, see raw().")
    if offset < 0 or limit < 0 or (offset and cursor):
        raise ValueError("offset and limit cannot be negative, and a cursor takes no offset.")
    collections, params = (yield from resolve(context)), params or {}
    name, key = collections[0].name, (yield from unique_key(context, collections[0]))
    distance = near and f"geodist({field_name(near[0])},{point(*near[1:])})"
    sort = sort or (distance and f"{distance} asc") or None
    order, builder = order_for(sort, key), into and builder_for(into)
    if cursor and cursor != "*":
        at = Cursor.parse(cursor, order)
    else:
        at = Cursor(int(context.cluster.clock.time_of_day() * 1000), "" if offset else "*", offset)
    highlighted = [*map(field_name, _listed(highlight))] if highlight else []
    ours: dict[str, Any] = {"defType": "lucene", "sort": order, "omitHeader": "false", "wt": "json"}
    if params:
        given = {
            "fq": filters or collapse or context.scope is not None,
            "fl": fields or builder,
            "json.facet": facets,
        }
        own = {"q", *ours, *_SELECT_A_PAGE, *filter(given.get, given)}
        find_checks.check_params(
            params,
            own | (highlighting_params(highlighted, None).keys() if highlighted else set()),
            query,
            filters,
        )
    entries = tuple(entries_of(fields)) if fields else ()
    schema = yield from recent_schema(context, name, _names_in(entries))
    find_checks.check_fields(schema, [query, *filters], facets)
    if collapse and schema:
        check_can_collapse(schema, collapse)
    search = search_request(context, {"group": "false", "NOW": str(at.now), **params}, None)
    if context.scope is not None:
        confining.check_params({**params, "fl": entries})
        confining.check_queries(queries := [query, *filters, *facet_queries(facets)])
        yield from reading.check_sources(context, queries)
        filters += yield from confining.scope_filters(context, search, bool(filters))
        search = confining.confined_search(search)
    if context.options.rules:
        search = yield from with_preference(context, search)
    added = yield from handler_params(context, name, key, search)
    shards = sum([len(each.active_shards) for each in collections])
    find_checks.check_handler(
        added,
        order if sort else None,
        bool(filters or collapse or params.get("fq")),
        shards > 1 and "score " in order,
    )
    if shards > 1:
        ours["distrib"] = params.get("distrib", "true")

    if is_fused := has(query, "fused"):  # or else its scale would differ from page to page
        search = on_the_same_replicas(context, search, added)
    if filters:
        filters = yield from each_with_overall_nearest(context, search, filters)
    if is_fused or has(query, "knn"):
        text = yield from text_of_any_query(context, search, query, filters)
    else:
        text = str(query)
    suggested = (
        (yield from suggestion(context, search, query, filters, schema)) if suggest else None
    )
    if filters:
        ours["fq"] = [
            _tagged(f"t{n}", str(each)) if facets else str(each) for n, each in enumerate(filters)
        ]
    further = (
        [f"{{!lucene}}{builder.without_children}"] if builder and builder.without_children else []
    )
    if further := further + ([collapsing_filter(collapse, order)] if collapse else []):
        # A handler's default filters give way only to the caller's.
        ours["fq"] = [*(ours.get("fq") or as_list(params.get("fq", added.filters))), *further]
    faceting = None
    if facets:
        others = yield from _queries_without_filters(context, search, query, filters, facets)
        text = _tagged("q", text) if others else text
        faceting = FacetRequest(facets, [*map(only_field, filters)], others, shards, collapse)
    # A handler that forces a dismax parser would take our syntax for words.
    if "dismax" in added.forced.get("defType", ""):
        ours |= {"q": "", "q.alt": text, **({} if has(query, "raw") else {"qf": key})}
    else:
        ours["q"] = text
    if field_list := _field_list(entries, builder, schema):
        ours |= {"fl": ",".join(field_list.asked), "echoParams": params.get("echoParams", "all")}
    computed = {_DISTANCE: distance} if distance else {}
    if collapse:
        computed[GROUP] = f"field({local(collapse)})"
    if computed:
        if "fl" in added.forced or not key:
            refuse("sets fl itself, or has no id to tell documents by")
        listed = [ours.get("fl") or search.param("fl") or "*", *FieldList([key], schema).asked]
        ours["fl"] = ",".join(
            [*listed, *(f"{name}:{function}" for name, function in computed.items())]
        )
    if highlighted:
        ours |= highlighting_params(highlighted, schema)
    search = search.with_params(ours)

    while True:
        request = search.with_params(faceting.params()) if faceting else search
        pager = Pager(
            context, collections, request, added, bool(key and limit), is_plain=not params
        )
        response, following = yield from pager.page(at, limit)
        if not (faceting and faceting.widen_if_unsure(response.get("facets", {}))):
            break
    found = response["response"]
    if context.scope is not None:
        response = confining.confined_response(response, "facets")
    if field_list and (fl := response["responseHeader"].get("params", {}).get("fl")):
        field_list.check_against(fl)
    by_id = {str(each[key]): dict(each) for each in found["docs"]} if computed else {}
    groups = (
        (yield from group_sizes(context, collections, search, collapse, by_id)) if collapse else {}
    )
    unasked = [*computed, *([key] if entries and not matches(key or "", entries) else [])]
    for document in found["docs"] if computed else ():
        for each in unasked:
            document.pop(each, None)
    returned = field_list.trimmed(found["docs"]) if field_list else found["docs"]
    if (dates := dates_for(schema)).are_ruled_out(returned):
        documents = list(returned)
    else:
        dates = yield from _dates(context, name, schema, returned)
        documents = dates.in_documents(returned)
    distances = _distances(by_id) if distance else {}
    return Page(
        found["numFound"],
        list(map(builder.build, documents)) if builder else documents,
        results_of(facets, response.get("facets", {}), dates.typed) if facets else {},
        highlights_in(response, highlighted) if highlighted else {},
        following.text(order) if following and limit and not offset else None,
        is_partial(response),
        response,
        distances,
        groups,
        suggested,
    )


@confined
def get(
    context: Context, /, id: Any, *, route: Any = None, into: type | None = None, **params: Any
) -> Operation[Any]:
    """The latest version of a document, committed or not; None if there is none.

    For several ids, it returns those that it finds, in that order. `route` is the value that
    selects the shard, where the id does not; for a child document, it is its root's id.
    `into` is a class for the documents, as for `find`.
    """
    if into is None:
        return (yield from reading.get(context, id, route, params))
    if "fl" in params:
        raise ConfigurationError("With into=, the fields are those of the class. Leave out fl.")
    builder, name = builder_for(into), (yield from resolve(context))[0].name
    schema = yield from recent_schema(context, name)
    field_list = _field_list((), builder, schema)
    assert field_list
    found = yield from reading.get(context, id, route, {**params, "fl": ",".join(field_list.asked)})
    returned = field_list.trimmed(
        found if isinstance(found, list) else [found] if found is not None else []
    )
    built = list(
        map(
            builder.build,
            (yield from _dates(context, name, schema, returned)).in_documents(returned),
        )
    )
    return built if isinstance(found, list) else next(iter(built), None)


def _queries_without_filters(
    context: Context,
    search: HandlerRequest,
    query: Query,
    filters: Sequence[Query],
    facets: Mapping[str, Facet],
) -> Operation[dict[str | None, str]]:
    """Without the filters on a facet's field, other documents are the nearest."""
    texts: dict[str | None, str] = {}
    for name in multi_select_fields(facets) if has(query, "knn") or fused_parts(query) else ():
        if len(others := [each for each in filters if only_field(each) != name]) < len(filters):
            texts[name] = yield from text_of_any_query(context, search, query, others)
    return texts


def _dates(
    context: Context, collection: str, schema: Schema | None, documents: list[Document]
) -> Operation[Dates]:
    """A field may have been added since the schema was fetched."""
    if schema and (names := dates_for(schema).unknown_dates(documents)):
        schema = yield from recent_schema(context, collection, names)
    return dates_for(schema)


def _distances(by_id: Mapping[str, Document]) -> dict[str, float]:
    """One without a place is infinitely far, which Solr writes as text."""
    return {i: d[_DISTANCE] for i, d in by_id.items() if isinstance(d.get(_DISTANCE), int | float)}


def _tagged(tag: str, query: str) -> str:
    return f"{{!query tag={tag} v={local(query)}}}"


@functools.lru_cache(maxsize=256)
def _names_in(entries: tuple[str, ...]) -> list[str]:
    return [entry for entry in entries if is_name(entry, None) and not is_glob(entry)]


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return names.split(",") if isinstance(names, str) else [*(names or ())]


@functools.lru_cache(maxsize=256)
def _field_list(
    entries: tuple[str, ...], builder: Builder | None, schema: Schema | None
) -> FieldList | None:
    listed = builder.entries(entries, schema) if builder else entries
    return FieldList(listed, schema) if listed else None
