"""Settles the parts of a query whose meaning depends on the collection, before it is sent."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.tasks.reads import Read, shards_visited
from solrroute._features.schema.fetching import recent_schema, unique_key
from solrroute._features.schema.field_lists import FieldList
from solrroute._features.searching.handlers import HandlerParams, handler_params, refuse
from solrroute._features.searching.parameters import refuse_overridden
from solrroute._model.schema import Schema
from solrroute.errors import ConfigurationError
from solrroute.query import LONG_LIST, Query, among, fields_in, has, knn_clauses, raw, with_filters

# Those that a search for the nearest has to share with the search that it is for.
_SHARED_PARAMS = ("_route_", "shards", "shards.preference", "shards.tolerant", "df", "q.op", "NOW")


def queries_in(*values: Any) -> list[Query]:
    """Each is the value of a parameter, such as `fq`."""
    listed = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [each for members in listed for each in members if isinstance(each, Query)]


def needs_preparing(q: Any, fq: Any) -> bool:
    if type(q) is str and (fq is None or type(fq) is str):
        return False
    return any(has(each, "knn") or has(each, "long list") for each in queries_in(q, fq))


def prepared_params(
    context: Context, search: HandlerRequest, params: Mapping[str, Any]
) -> Operation[dict[str, Any]]:
    """For `search`, whose `q` and `fq` may be queries or text."""
    q, fq = params["q"], params.get("fq")
    yield from check_long_lists(context, queries_in(q, fq))
    listed = [
        each for each in (fq if isinstance(fq, list | tuple) else [fq]) if each not in (None, "")
    ]
    search = search.with_params({n: params[n] for n in _SHARED_PARAMS if params.get(n)})
    queries = [each if isinstance(each, Query) else raw(each) for each in listed]
    filters = yield from each_with_overall_nearest(context, search, queries)
    if not (isinstance(q, Query) and has(q, "knn")):
        return {**params, "fq": filters}
    refuse_overridden(q, params)
    text = yield from query_text(context, search, q, filters)
    return {**params, "fq": filters, "q": text, "defType": "lucene"}


def query_text(
    context: Context, search: HandlerRequest, query: Query, filters: Sequence[Query]
) -> Operation[str]:
    """For a search with these filters. Those of its handler apply before any `knn` too."""
    if not has(query, "knn"):
        return str(query)
    added = yield from _handler_params(context, search)
    before = [*filters, *map(raw, added.further_filters if filters else added.filters)]
    return with_filters((yield from _with_overall_nearest(context, search, query, before)), before)


def each_with_overall_nearest(
    context: Context, search: HandlerRequest, filters: Sequence[Query]
) -> Operation[list[Query]]:
    narrowed = list(filters)
    for at, each in enumerate(filters):
        if has(each, "knn"):
            narrowed[at] = yield from _with_overall_nearest(context, search, each, [])
    return narrowed


def check_long_lists(context: Context, queries: Iterable[Query]) -> Operation[None]:
    if having := [each for each in queries if has(each, "long list")]:
        collection = (yield from resolve(context))[0]
        refuse_long_lists(having, (yield from recent_schema(context, collection.name)))


def refuse_long_lists(queries: Iterable[Query], schema: Schema | None) -> None:
    """Solr would look for the words of each value one by one, and not for the whole value."""
    for name in (name for query in queries for name in fields_in(query, "long list")):
        if schema and (field := schema.field(name)) and field.is_analysed:
            raise ConfigurationError(
                f"{name!r} is analysed text, for which any_of takes at most {LONG_LIST} "
                "values. Use a string field, or join shorter lists with |."
            )


def _handler_params(context: Context, search: HandlerRequest) -> Operation[HandlerParams]:
    collection = (yield from resolve(context))[0]
    key = yield from unique_key(context, collection)
    return (yield from handler_params(context, collection.name, key, search))


def _with_overall_nearest(
    context: Context, search: HandlerRequest, query: Query, filters: Sequence[Query]
) -> Operation[Query]:
    """Solr gives each shard's nearest. This first asks which of those are the nearest of all."""
    collections = yield from resolve(context)
    state = context.cluster.state
    hides_shards = state.has_fixed_urls and context.name in state.routed_aliases
    if sum(len(shards_visited(c, search)) for c in collections) <= 1 and not hides_shards:
        return query
    if forced := sorted((yield from _handler_params(context, search)).forced.keys() - {"fq"}):
        refuse(f"sets {forced[0]} itself, so it cannot tell the nearest of several shards")
    key = (yield from unique_key(context, collections[0])) or ""
    fl = ",".join(FieldList([key], (yield from recent_schema(context, collections[0].name))).asked)
    ours = {**READABLE_REPLY, "defType": "lucene", "fl": fl, "sort": f"score desc,{key} asc"}
    ours |= {
        "start": "0",
        "distrib": "true",
        "fq": "*:*",
        **dict.fromkeys(("group", "facet", "hl", "spellcheck"), "false"),
    }
    shared = {n: v for n, v in search.params.items() if n in (*_SHARED_PARAMS, "qt")}
    tasks = {}
    for text, top_k in knn_clauses(query, filters):
        request = HandlerRequest(
            "GET", search.handler, {**shared, **ours, "q": text, "rows": top_k}
        )
        task = Read(context.name, request, sticky=context.options.sticky)
        tasks[text] = task.as_search(context.options.hedge), top_k
    yield from context.call(*(task for task, _ in tasks.values()))
    ids = {}
    for text, (task, top_k) in tasks.items():
        assert task.answer
        found = task.answer.response["response"]
        ids[text] = [document[key] for document in found["docs"][:top_k]]
        if len(ids[text]) < min(top_k, found["numFound"]):
            refuse(f"gives fewer rows than top_k={top_k}")
    return among(query, filters, key, ids)
