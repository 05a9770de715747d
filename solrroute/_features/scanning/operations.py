"""The operations of a scan."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from solrroute._engine.lookups import resolve
from solrroute._engine.machine import Call
from solrroute._engine.operation import Context, Emit, EmitDuring, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.task import Await
from solrroute._engine.tasks.core_reads import CurrentRead, WithCurrentState
from solrroute._engine.tasks.reads import Read, shards_visited
from solrroute._features.scanning import handlers
from solrroute._features.scanning.fields import as_in_schema, check_names
from solrroute._features.scanning.layout import Layout, Tally
from solrroute._features.scanning.losses import check_no_field_was_missed, check_nothing_is_lost
from solrroute._features.scanning.position import Part, Position
from solrroute._features.scanning.readers import OVERSHOOT, Count, Export, Pages, Trees
from solrroute._features.scanning.selection import Selection
from solrroute._features.scanning.tasks import SHARDS_AT_ONCE, PartQueue
from solrroute._features.schema.fetching import fetch_schema, unique_key
from solrroute._features.schema.field_lists import is_glob
from solrroute._features.searching import confining
from solrroute._features.searching.one_core import ask_each_shard
from solrroute._features.searching.preference import with_preference
from solrroute._features.searching.prepared_queries import refuse_long_lists
from solrroute._features.searching.reading import check_sources, search_request
from solrroute._model.collection import Collection
from solrroute._model.state import ignoring_aliases
from solrroute.errors import ConfigurationError, RejectedError, ServerError
from solrroute.query import has

_BYTES_OF_ALL_PAGES = 12 << 20  # that are asked for at one time
_LIST_FIELDS = HandlerRequest("GET", "admin/luke", {**READABLE_REPLY, "numTerms": 0})

Layouts = dict[str, Layout]  # by collection


def begin(
    context: Context, selection: Selection, position: Position, *, lists_fields: bool = False
) -> Operation[Layouts]:
    """Unless the scan has begun, gives the position its parts and its total."""
    if context.scope is not None:
        selection = yield from _within_scope(context, selection)
    if position.total is None:
        yield from context.call(WithCurrentState(task := Await(context.name)))
        narrowing = HandlerRequest("GET", "", selection.params)
        named = set(filter(None, narrowing.param("shards").split(",")))
        if others := named - {s.name for c in task.collections for s in c.active_shards}:
            raise ConfigurationError(f"{context.name!r} has no active shard {min(others)!r}.")
        shards = ((c, s) for c in task.collections for s in shards_visited(c, narrowing))
        remaining = dict.fromkeys(Part.of(*each) for each in shards)
    else:
        remaining = position.remaining
    if len(remaining) > 1 and any(has(query, "knn") for query in selection.queries):
        raise ConfigurationError("A scan would give each shard's nearest. For knn, use find.")
    layouts = {}
    with _following(context, remaining) as contexts:
        for collection, own in contexts.items():
            layouts[collection] = yield from _layout(own, selection, position.now, lists_fields)
    tallies = yield from _tally(context, layouts, remaining)
    for part, tally in tallies.items():
        layouts[part.collection].tallies[part] = tally
    if position.total is None:
        position.remaining, position.total = remaining, sum(t.found for t in tallies.values())
    return layouts


def _within_scope(context: Context, selection: Selection) -> Operation[Selection]:
    own, search = selection.params.get("fq", []), search_request(context, {}, None)
    filters = yield from confining.scope_filters(
        context, search, bool(own) or selection.ignores_handler
    )
    yield from check_sources(context, selection.queries)
    return replace(selection, params={**selection.params, "fq": [*own, *map(str, filters)]})


def read(
    context: Context, selection: Selection, position: Position, layouts: Layouts | None = None
) -> Operation[None]:
    """Emits pages. The caller moves the position through each."""
    layouts = layouts or (yield from begin(context, selection, position))
    page_bytes = _BYTES_OF_ALL_PAGES // min(len(position.remaining) + 1, SHARDS_AT_ONCE)
    if limit := context.options.max_reply_bytes:
        page_bytes = min(page_bytes, max(limit // OVERSHOOT, 1))

    def reader_for(part: Part, after: Any) -> Pages:
        layout = layouts[part.collection]
        kind = Trees if layout.may_have_children else Export if layout.applied else Pages
        return kind(layout, part, after, context.options, page_bytes)

    started_at = dict(position.remaining)
    with _reading(context, started_at, reader_for) as (call, queue):
        yield EmitDuring(call, queue.pages, context.options.seconds)
    yield from _check_counts(context, layouts, started_at, queue)
    if selection.reindexable and "*" not in selection.may_lose:
        yield from _check_new_fields(context, layouts, started_at)


def _check_counts(
    context: Context, layouts: Layouts, started_at: Mapping[Part, Any], queue: PartQueue
) -> Operation[None]:
    """Only writes, or a change of replica, explain that a part gave more or fewer than it had."""
    before, given = (
        {part: layouts[part.collection].tallies[part] for part in started_at},
        queue.given,
    )
    doubtful = {
        part: after
        for part, after in started_at.items()
        if given.get(part) not in (None, before[part].found)
        and queue.nodes[part] == {before[part].node}
    }
    if not doubtful:
        return
    for part, tally in (yield from _tally(context, layouts, doubtful)).items():
        if tally == before[part]:
            raise ServerError(
                f"The scan gave {given[part]:,} documents of {part.shard} of {part.collection!r}, "
                f"which has {tally.found:,} that match and has not changed. Do not resume it."
            )


def _check_new_fields(context: Context, layouts: Layouts, parts: Iterable[Part]) -> Operation[None]:
    with _following(context, parts) as contexts:
        for name, own in contexts.items():
            in_index = yield from _fields_in_index(own := own.with_new_deadline())
            if not in_index.issubset(layouts[name].in_index):
                [collection] = yield from resolve(own)
                schema = yield from fetch_schema(own, _one_core(own, collection))
                check_no_field_was_missed(layouts[name], schema, as_in_schema(in_index, schema))


def read_as_table(context: Context, selection: Selection, position: Position) -> Operation[None]:
    """Emits the layouts and whether any document has children, and then the pages."""
    has_globs = any(map(is_glob, selection.fields or "*"))
    layouts = yield from begin(context, selection, position, lists_fields=has_globs)
    has_children = False
    if selection.reindexable:
        roots = yield from count_all(context, layouts, position.remaining, only_roots=True)
        members = yield from count_all(context, layouts, position.remaining, only_roots=False)
        has_children = roots != members
    yield Emit((layouts, has_children))
    yield from read(context, selection, position, layouts)


def partition(
    context: Context, selection: Selection, position: Position
) -> Operation[list[Position]]:
    layouts = yield from begin(context, selection, position)
    return [
        replace(
            position, remaining={part: last}, total=layouts[part.collection].tallies[part].found
        )
        for part, last in position.remaining.items()
    ]


def count_all(
    context: Context, layouts: Layouts, parts: Iterable[Part], *, only_roots: bool
) -> Operation[int]:
    """Whatever the scan's query is."""
    whole = {name: layout.for_all(only_roots=only_roots) for name, layout in layouts.items()}
    tallies = yield from _tally(context, whole, dict.fromkeys(parts))
    return sum(tally.found for tally in tallies.values())


def _tally(
    context: Context, layouts: Layouts, remaining: Mapping[Part, Any]
) -> Operation[dict[Part, Tally]]:
    readers: list[Count] = []

    def reader_for(part: Part, after: Any) -> Count:
        readers.append(Count(layouts[part.collection], part, after, context.options, 1))
        return readers[-1]

    with _reading(context, remaining, reader_for) as (call, queue):
        yield call
    tallies = {reader.part: reader.tally for reader in readers}
    for page in reversed(queue.pages):
        if page.successors:
            counts, versions = zip(*map(tallies.pop, page.successors), strict=True)
            tallies[page.part] = Tally(sum(counts), versions)
    return tallies


@contextlib.contextmanager
def _reading(
    context: Context, remaining: Mapping[Part, Any], reader_for: Callable[[Part, Any], Pages]
) -> Iterator[tuple[Call, PartQueue]]:
    with _following(context, remaining) as contexts:
        names = {collection: own.name for collection, own in contexts.items()}
        queue = PartQueue(remaining, reader_for, names, context.options.seconds)
        with contextlib.closing(queue):
            yield Call(queue.next_tasks(), context.with_new_deadline().deadline), queue


@contextlib.contextmanager
def _following(context: Context, parts: Iterable[Part]) -> Iterator[dict[str, Context]]:
    """A context for each collection, which stays with it if an alias moves."""
    with contextlib.ExitStack() as stack:
        contexts = {}
        for collection in dict.fromkeys(part.collection for part in parts):
            is_fixed = context.cluster.state.has_fixed_urls
            name = context.name if is_fixed else ignoring_aliases(collection)
            stack.callback(context.cluster.follow(name))
            contexts[collection] = replace(context, name_or_none=name)
        yield contexts


def _search(context: Context, selection: Selection, now: int) -> HandlerRequest:
    params: dict[str, Any] = {"NOW": now, **selection.params}
    if not context.cluster.state.has_fixed_urls:  # or else only Solr knows of any shards
        params |= {"distrib": "false", "shards": ()}
    return replace(search_request(context, params, None), method="POST")


def _layout(
    context: Context, selection: Selection, now: int, lists_fields: bool
) -> Operation[Layout]:
    context = context.with_new_deadline()
    [collection] = yield from resolve(context)
    state, schema = context.cluster.state, None
    hides_shards = state.has_fixed_urls and context.name in state.routed_aliases
    try:
        schema = yield from fetch_schema(context, _one_core(context, collection))
    except (RejectedError, ServerError):
        if selection.reindexable or lists_fields:
            raise
    key = schema.unique_key if schema else (yield from unique_key(context, collection))
    if not key:
        raise ConfigurationError(f"{collection.name!r} has no uniqueKey, which a scan goes by.")
    search = _search(context, selection, now)
    if not selection.leaders_only:
        search = yield from with_preference(context, search)
    layout = Layout(selection, search, key, schema)
    if schema:
        check_names(selection, schema, key)
        refuse_long_lists(selection.queries, schema)
    if selection.reindexable and hides_shards:
        raise ConfigurationError(
            "A reindexable scan of SolrCloud has to be able to read its state."
        )
    if schema and (selection.reindexable or lists_fields):
        layout.in_index = as_in_schema((yield from _fields_in_index(context)), schema)
    applied = yield from handlers.settle(context, layout, _one_core(context, collection))
    if selection.reindexable:
        yield from check_nothing_is_lost(context, layout, _one_core(context, collection))
    if layout.is_exportable and not (hides_shards or "shards" in applied):
        layout.applied = applied
    return layout


def _fields_in_index(context: Context) -> Operation[set[str]]:
    responses = yield from ask_each_shard(context, _LIST_FIELDS)
    return {name for response in responses for name in response["fields"]}


def _one_core(context: Context, collection: Collection) -> Callable[[HandlerRequest], Read]:
    """By its core, as an alias may shadow the collection's own name."""
    shards = sorted(collection.active_shards, key=lambda shard: not shard.leader)
    if not shards:
        raise ServerError(f"{collection.name!r} has no active shard.")
    return lambda query: CurrentRead(context.name, query, collection.name, shards[0].name)
