"""`find`: a search that is built from values, and whose results have Python's types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypedDict, TypeVar

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation, confined
from solrroute._engine.request import HandlerRequest
from solrroute._features.schema.building import builder_for
from solrroute._features.schema.fetching import recent_schema
from solrroute._features.schema.field_lists import entries_of, matches
from solrroute._features.schema.typed_values import Dates, dates_for
from solrroute._features.searching import confining, find_checks, reading
from solrroute._features.searching.collapsing import collapsing_filter, group_sizes
from solrroute._features.searching.forms import (
    DISTANCE,
    Form,
    Kind,
    field_list_for,
    new_form,
    recent_form,
)
from solrroute._features.searching.fusing import text_of_any_query
from solrroute._features.searching.highlights import highlighting_params, highlights_in
from solrroute._features.searching.paging import Cursor, is_partial
from solrroute._features.searching.prepared_queries import each_with_overall_nearest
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

_ALWAYS_OURS = ("q", "defType", "sort", "omitHeader", "wt", "start", "rows", "cursorMark")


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
    if type(query) is not Query or (filters and set(map(type, filters)) != {Query}):
        raise TypeError("find takes queries from solrroute.query. For Solr's syntax, see raw().")
    if not (sort is None or isinstance(sort, str)):
        raise TypeError(f"sort is one text, as in 'year_i desc, id asc', and not {sort!r}.")
    if isinstance(offset + limit, float):
        raise TypeError(f"offset and limit are whole numbers, not {offset!r} and {limit!r}.")
    if offset < 0 or limit < 0 or (offset and cursor):
        raise ValueError("offset and limit cannot be negative, and a cursor takes no offset.")
    distance = near and f"geodist({field_name(near[0])},{point(*near[1:])})"
    kind = Kind(
        into,
        tuple(entries_of(fields)) if fields else (),
        sort or (distance and f"{distance} asc") or None,
        tuple(map(field_name, _listed(highlight))) if highlight else (),
        distance,
        collapse,
        has(query, "fused"),
    )
    params = params or {}
    if params:
        _check_params(context, params, kind, query, filters, facets)
    if context.scope is not None:
        confining.check_params({**params, "fl": kind.fields})
        confining.check_queries([query, *filters, *facet_queries(facets)])
    form = (not params and recent_form(context, kind)) or (
        yield from new_form(context, kind, params)
    )
    if cursor and cursor != "*":
        at = Cursor.parse(cursor, form.order)
    else:
        at = Cursor(int(context.cluster.clock.time_of_day() * 1000), "" if offset else "*", offset)
    find_checks.check_fields(form.schema, [query, *filters], facets)

    ours: dict[str, Any] = {} if "NOW" in form.basis.params else {"NOW": str(at.now)}
    if context.scope is not None:
        yield from reading.check_sources(context, [query, *filters, *facet_queries(facets)])
        filters += yield from confining.scope_filters(context, form.basis, bool(filters))
    if filters or collapse or params.get("fq"):
        find_checks.check_takes_filters(form.added)
    suggested = faceting = None
    if filters or facets or suggest or kind.is_fused or has(query, "knn"):
        basis = form.basis.with_params(ours)
        filters = yield from each_with_overall_nearest(context, basis, filters)
        text = yield from text_of_any_query(context, basis, query, filters)
        if suggest:
            suggested = yield from suggestion(context, basis, query, filters, form.schema)
        if facets:
            others = yield from _queries_without_filters(context, basis, query, filters, facets)
            text = _tagged("q", text) if others else text
            filtered = [*map(only_field, filters)]
            faceting = FacetRequest(facets, filtered, others, form.shards, collapse)
    else:
        text = str(query)
    # A handler that forces a dismax parser would take our syntax for words.
    if "dismax" in form.added.forced.get("defType", ""):
        ours |= {"q": "", "q.alt": text, **({} if has(query, "raw") else {"qf": form.key})}
    else:
        ours["q"] = text
    if filters or into or collapse:
        ours |= _filter_params(form, filters, bool(facets), collapse, params)

    while True:
        asked = ours | faceting.params() if faceting else ours
        response, following = yield from form.pager.page(context, asked, at, limit)
        if not (faceting and faceting.widen_if_unsure(response.get("facets", {}))):
            break
    if context.scope is not None:
        response = confining.confined_response(response, "facets")
    documents = response["response"]["docs"]
    if form.field_list and (fl := response["responseHeader"].get("params", {}).get("fl")):
        form.field_list.check_against(fl)
    by_id = _take_computed(form, kind, documents) if form.computed else {}
    groups = {}
    if collapse:
        search = form.request.with_params(ours)
        groups = yield from group_sizes(context, form.collections, search, collapse, by_id)
    documents = form.field_list.trimmed(documents) if form.field_list else documents
    if (dates := form.dates).are_ruled_out(documents):
        documents = list(documents)
    else:
        dates = yield from _dates(context, form.collections[0].name, form.schema, documents)
        documents = dates.in_documents(documents)
    return Page(
        response["response"]["numFound"],
        list(map(form.builder.build, documents)) if form.builder else documents,
        results_of(facets, response.get("facets", {}), dates.typed) if facets else {},
        highlights_in(response, kind.highlighted) if kind.highlighted else {},
        following.text(form.order) if following and limit and not offset else None,
        is_partial(response),
        response,
        _distances(by_id) if distance else {},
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
    field_list = field_list_for((), builder, schema)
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


def _check_params(
    context: Context,
    params: Mapping[str, Any],
    kind: Kind,
    query: Query,
    filters: Sequence[Query],
    facets: Mapping[str, Facet] | None,
) -> None:
    given = {
        "fq": filters or kind.collapse or context.scope is not None,
        "fl": kind.fields or kind.into,
        "json.facet": facets,
    }
    own = {*_ALWAYS_OURS, *filter(given.get, given)}
    own.update(highlighting_params(kind.highlighted, None) if kind.highlighted else ())
    find_checks.check_params(params, own, query, filters)


def _filter_params(
    form: Form,
    filters: Sequence[Query],
    are_tagged: bool,
    collapse: str | None,
    params: Mapping[str, Any],
) -> dict[str, list[str]]:
    texts = [_tagged(f"t{n}", str(f)) if are_tagged else str(f) for n, f in enumerate(filters)]
    further = []
    if form.builder and form.builder.without_children:
        further.append(f"{{!lucene}}{form.builder.without_children}")
    if collapse:
        further.append(collapsing_filter(collapse, form.order))
    if further and not texts:  # a handler's default filters give way only to the caller's
        texts = as_list(params.get("fq", form.added.filters))
    return {"fq": texts + further} if texts or further else {}


def _take_computed(form: Form, kind: Kind, documents: list[Document]) -> dict[str, Document]:
    """Removes what the caller did not ask for. Returns the documents as they were, by id."""
    key = form.key or ""
    by_id = {str(each[key]): dict(each) for each in documents}
    unasked = [*form.computed, *([key] if kind.fields and not matches(key, kind.fields) else [])]
    for document in documents:
        for name in unasked:
            document.pop(name, None)
    return by_id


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
    return {i: d[DISTANCE] for i, d in by_id.items() if isinstance(d.get(DISTANCE), int | float)}


def _tagged(tag: str, query: str) -> str:
    return f"{{!query tag={tag} v={local(query)}}}"


def _listed(names: str | Iterable[str]) -> Iterable[str]:
    return names.split(",") if isinstance(names, str) else names
