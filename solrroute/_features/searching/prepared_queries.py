"""Settles the parts of a query whose meaning depends on the collection, before it is sent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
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
from solrroute._model.syntax import LONG_LIST
from solrroute.errors import ConfigurationError, ServerError
from solrroute.query import Query, among, fields_in, has, knn_clauses, raw, with_filters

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
    before = yield from with_handlers_filters(context, search, filters)
    return with_filters((yield from with_overall_nearest(context, search, query, before)), before)


def with_handlers_filters(
    context: Context, search: HandlerRequest, filters: Sequence[Query]
) -> Operation[list[Query]]:
    added = yield from _handler_params(context, search)
    return [*filters, *map(raw, added.further_filters if filters else added.filters)]


def each_with_overall_nearest(
    context: Context, search: HandlerRequest, filters: Sequence[Query]
) -> Operation[list[Query]]:
    narrowed = list(filters)
    for at, each in enumerate(filters):
        if has(each, "knn"):
            narrowed[at] = yield from with_overall_nearest(context, search, each, [])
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


def with_overall_nearest(
    context: Context, search: HandlerRequest, query: Query, filters: Sequence[Query]
) -> Operation[Query]:
    """Solr gives each shard's nearest. This first asks which of those are the nearest of all."""
    collections = yield from resolve(context)
    state = context.cluster.state
    hides_shards = state.has_fixed_urls and context.name in state.routed_aliases
    if sum(len(shards_visited(c, search)) for c in collections) <= 1 and not hides_shards:
        return query
    found = Nearest(context, (yield from helping_request(context, search)), query, filters)
    yield from context.call(*found.tasks)
    return found.query()


def helping_request(context: Context, search: HandlerRequest) -> Operation[HandlerRequest]:
    """For a search whose answer goes into this one. It gives ids and scores, and has no filter."""
    if forced := sorted((yield from _handler_params(context, search)).forced.keys() - {"fq"}):
        refuse(f"sets {forced[0]} itself, so that one search cannot prepare another")
    collection = (yield from resolve(context))[0]
    key = (yield from unique_key(context, collection)) or ""
    fl = ",".join(FieldList([key], (yield from recent_schema(context, collection.name))).asked)
    ours = {
        **READABLE_REPLY,
        "defType": "lucene",
        "fl": f"{fl},score",
        "sort": f"score desc,{key} asc",
    }
    ours |= {
        "start": "0",
        "fq": "*:*",
        **dict.fromkeys(("group", "facet", "hl", "spellcheck"), "false"),
    }
    ours |= {} if context.cluster.state.has_fixed_urls else {"distrib": "true"}
    shared = {n: v for n, v in search.params.items() if n in (*_SHARED_PARAMS, "qt")}
    return replace(search, params={**shared, **ours})


def search_task(context: Context, request: HandlerRequest) -> Read:
    return Read(context.name, request, sticky=context.options.sticky).as_search(
        context.options.hedge
    )


def response_to(task: Read) -> dict[str, Any]:
    """A part of the collection would give a wrong answer to the search that this is for."""
    assert task.answer
    if task.answer.response["responseHeader"].get("partialResults") and not task.query.is_true(
        "shards.tolerant"
    ):
        raise ServerError("Solr gave only partial results for a search that prepares this one.")
    return task.answer.response


class Nearest:
    """Asks for the overall nearest of each `knn` in a query."""

    def __init__(
        self, context: Context, helping: HandlerRequest, query: Query, filters: Sequence[Query]
    ) -> None:
        self._query, self._filters = query, filters
        self.key = helping.param("sort").removeprefix("score desc,").removesuffix(" asc")
        self._asked = {
            text: (search_task(context, helping.with_params({"q": text, "rows": top_k})), top_k)
            for text, top_k in knn_clauses(query, filters)
        }
        self.tasks = [task for task, _ in self._asked.values()]

    def query(self) -> Query:
        """Once the tasks are done: the query, narrowed to those."""
        ids = {text: [each[self.key] for each in self._documents(text)] for text in self._asked}
        return among(self._query, self._filters, self.key, ids)

    def scores(self) -> dict[str, float]:
        """By id."""
        documents = (each for text in self._asked for each in self._documents(text))
        return {str(each[self.key]): each["score"] for each in documents}

    def _documents(self, text: str) -> list[dict[str, Any]]:
        task, top_k = self._asked[text]
        found = response_to(task)["response"]
        if len(documents := list(found["docs"][:top_k])) < min(top_k, found["numFound"]):
            refuse(f"gives fewer rows than top_k={top_k}")
        return documents
