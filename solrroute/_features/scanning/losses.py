"""Finds the fields whose values a copy would lose.

The schema tells only what happens to new documents. So for what it claims to return, Solr is asked
for the one document that would show otherwise.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from solrroute._engine.operation import Context, Operation
from solrroute._features.scanning.copied_words import query_for_own_words
from solrroute._features.scanning.fields import is_made_by_solr
from solrroute._features.scanning.handlers import TaskFor
from solrroute._features.scanning.layout import Layout
from solrroute._features.schema.field_lists import matches
from solrroute._features.searching.one_core import ask_each_shard
from solrroute._model.schema import Schema
from solrroute._model.syntax import has_value
from solrroute.errors import ConfigurationError, RejectedError, ServerError

_QUERIES_AT_ONCE = 10
_MOST_SOURCES = 500  # well within Solr's limit on the clauses of a query


def check_nothing_is_lost(context: Context, layout: Layout, task_for: TaskFor) -> Operation[None]:
    schema, in_index = layout.known_schema, layout.in_index
    names = list(_wanted(layout, in_index, schema))
    sources = {n: _sources(n, schema, in_index) for n in names if not schema.comes_back(n)}
    uncopied = [name for name in sources if not _is_filled_again(name, sources[name], schema)]
    # The index lists a field for as long as a deleted document has it.
    lost = [name for name in uncopied if not schema.is_searchable(name)]
    lost += yield from _shown_by(context, layout, {n: has_value(n) for n in uncopied})
    if lost:
        raise _loss(lost, "which Solr has indexed but cannot return")

    def lacks_sources(name: str, document: Mapping[str, Any]) -> bool:
        return not any(source in document for source in sources[name])

    targets = (n for n in sources if n not in uncopied and layout.key not in sources[n])
    queries = {name: _without(name, sources[name], schema) for name in targets}
    if lost := (yield from _shown_by(context, layout, queries, lacks_sources)):
        raise _loss(lost, "which were given to it directly, and which Solr cannot return")
    if layout.selection.is_recent:
        return
    queries = {}
    for name in sources.keys() - uncopied:
        if query := (
            yield from query_for_own_words(context, layout, name, sources[name], task_for)
        ):
            queries[name] = query
    if lost := (yield from _shown_by(context, layout, queries)):
        raise _loss(
            lost, "which Solr cannot return, and which has words that its sources do not give"
        )
    # If any documents date from before a field was stored, the oldest that has it is one of them.
    queries = {name: has_value(name) for name in names if name not in sources}
    if lost := (yield from _shown_by(context, layout, queries, lambda n, found: n not in found)):
        raise _loss(lost, "which were indexed before the schema had Solr store them")


def check_no_field_was_missed(layout: Layout, schema: Schema, in_index: Collection[str]) -> None:
    """At the end of a scan, with the schema and the fields of that time."""

    def was_missed(name: str) -> bool:
        field = schema.field(name)
        has_come = schema.comes_back(name) and not (field and field.is_hidden)
        return not (has_come or name in layout.fields.asked or _sources(name, schema, in_index))

    new = (name for name in _wanted(layout, in_index, schema) if name not in layout.in_index)
    if lost := list(filter(was_missed, new)):
        raise ConfigurationError(
            f"The scan may have missed values of {', '.join(lost)}, which was first used while it "
            "ran and is not stored. Begin again."
        )


def _wanted(layout: Layout, in_index: Collection[str], schema: Schema) -> Iterator[str]:
    for name in sorted(filter(layout.selection.includes, in_index)):
        is_own = schema.field(name) and not is_made_by_solr(name, schema, in_index)
        if is_own and name != layout.key and not matches(name, layout.selection.may_lose):
            yield name


def _sources(target: str, schema: Schema, in_index: Collection[str]) -> list[str]:
    """The fields in the index that are copied to it."""
    if not schema.sources_of(target):
        return []
    copied = (n for n in in_index if any(to == target for to, _ in schema.copies_of(n)))
    return sorted(name for name in copied if name != target)


def _is_filled_again(target: str, sources: Collection[str], schema: Schema) -> bool:
    # A source that is indexed is named itself. One that Solr only copies leaves no trace.
    fields = [schema.field(source) for source in schema.sources_of(target)]
    return bool(sources) and all(not f or f.is_readable or f.has("indexed") for f in fields)


def _without(name: str, sources: Collection[str], schema: Schema) -> str:
    searchable = [source for source in sources if schema.is_searchable(source)]
    return " -".join([f"+{has_value(name)}", *map(has_value, searchable[:_MOST_SOURCES])])


def _shown_by(
    context: Context,
    layout: Layout,
    queries: Mapping[str, str],
    shows_loss: Callable[[str, Mapping[str, Any]], bool] = lambda *_: True,
) -> Operation[list[str]]:
    """The fields whose query's oldest match in some shard shows a loss, each with that id."""
    schema = layout.known_schema
    names = [name for name in queries if schema.is_searchable(name)]
    batches = [names[at : at + _QUERIES_AT_ONCE] for at in range(0, len(names), _QUERIES_AT_ONCE)]
    lost: dict[str, Any] = {}
    for batch in batches:
        request = layout.oldest([queries[name] for name in batch])
        try:
            responses = yield from ask_each_shard(context, request)
        except (RejectedError, ServerError):
            # Solr cannot search a field that was indexed in another way than the schema now says.
            if len(batch) > 1:
                batches += ([name] for name in batch)
            elif not ((field := schema.field(batch[0])) and field.has("stored")):
                raise _loss(batch, "which Solr cannot search as the schema says") from None
            continue
        for response in responses:
            for name in batch:
                for document in response["grouped"][queries[name]]["doclist"]["docs"]:
                    if shows_loss(name, document):
                        lost[name] = document.get(layout.key)
    return [f"{name} (as in {id_!r})" for name, id_ in sorted(lost.items())]


def _loss(names: Collection[str], why: str) -> ConfigurationError:
    return ConfigurationError(
        f"A copy would lose the values of {', '.join(names)}, {why}. Index from the original "
        "data, or leave the field out: in a scan with fields=, and in a rebuild with drop=."
    )
