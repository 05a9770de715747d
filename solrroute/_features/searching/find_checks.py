"""Refuses a `find` that Solr would answer wrongly, and with no error."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from solrroute._features.schema.stored_forms import as_boolean
from solrroute._features.searching.handlers import HandlerParams, refuse
from solrroute._features.searching.parameters import refuse_overridden
from solrroute._features.searching.prepared_queries import refuse_long_lists
from solrroute._model.schema import Schema
from solrroute.errors import ConfigurationError
from solrroute.facets import Facet, counted_fields
from solrroute.query import Query, field_of_term, fields_in, has, parts_of_kind, values_in

_NUMBERS = ("int", "long", "float", "double")
_FOR_SOLRS_SYNTAX = frozenset({"df", "q.op"})


def check_params(
    params: Mapping[str, Any], own: set[str], query: Query, filters: Sequence[Query]
) -> None:
    if taken := sorted(params.keys() & own):
        raise ValueError(f"find sets {', '.join(taken)} itself.")
    if not has(query, "raw"):
        refuse_overridden(query, params)
    has_syntax = any(has(each, "raw") for each in (query, *filters))
    if not has_syntax and params.keys() <= _FOR_SOLRS_SYNTAX:
        raise ConfigurationError(f"{', '.join(params)} would have no effect without a raw() query.")


def check_handler(added: HandlerParams, sort: str | None, merges_scores: bool) -> None:
    if sort and added.forced.get("sort", sort) != sort:
        refuse("sets sort itself")
    if merges_scores and "score" not in added.forced.get("fl", "score"):
        refuse("sets fl itself, so that its shards give no scores")


def check_takes_filters(added: HandlerParams) -> None:
    if "fq" in added.forced:
        refuse("sets fq itself, and would ignore the filters")


def check_fields(
    schema: Schema | None, queries: Sequence[Query], facets: Mapping[str, Facet] | None
) -> None:
    """Solr answers these with nothing, and with no error."""
    if not schema:
        return
    for query in queries:
        if not _takes_any_term(schema, field_of_term(query)):  # as most filters are such
            _check_query(schema, query)
    for name in counted_fields(facets) if facets else ():
        if (field := schema.field(name)) and not field.can_be_counted:
            raise ConfigurationError(
                f"Solr cannot count the values of {name!r}, which has no docValues. "
                "Copy it to a string field, and count that."
            )


@lru_cache(64)  # each entry keeps a schema alive, and a new one is fetched every minute
def _takes_any_term(schema: Schema, name: str | None) -> bool:
    field = schema.field(name) if name else None
    return field is not None and field.can_be_searched and field.kind != "bool"


def _check_query(schema: Schema, query: Query) -> None:
    if has(query, "long list"):
        refuse_long_lists([query], schema)
    for name in fields_in(query):
        if (field := schema.field(name)) and not field.can_be_searched:
            raise ConfigurationError(
                f"{name!r} cannot be searched: it is not indexed, and has no docValues."
            )
    for name, value in values_in(query):
        if (field := schema.field(name)) and field.kind == "bool" and as_boolean(value) is None:
            raise ConfigurationError(f"{name!r} holds booleans, and Solr would misread {value!r}.")
    for name, by_age in parts_of_kind(query, "boosted"):
        if (field := schema.field(name)) and field.kind not in (("date",) if by_age else _NUMBERS):
            raise ConfigurationError(
                f"boost_by takes a number, or a date with half_life=. {name!r} is "
                f"{field.properties['type']}."
            )
