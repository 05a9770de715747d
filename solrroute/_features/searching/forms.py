"""The part of a `find` that is the same whatever is searched for.

An application runs a few kinds of search over and over, so each kind's form is kept for a moment.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import HandlerRequest
from solrroute._features.schema.building import Builder, builder_for
from solrroute._features.schema.fetching import recent_schema, unique_key
from solrroute._features.schema.field_lists import FieldList, is_glob, is_name
from solrroute._features.schema.typed_values import Dates, dates_for
from solrroute._features.searching import confining, find_checks
from solrroute._features.searching.collapsing import GROUP, check_can_collapse
from solrroute._features.searching.handlers import HandlerParams, handler_params, refuse
from solrroute._features.searching.highlights import highlighting_params
from solrroute._features.searching.paging import Pager, on_the_same_replicas
from solrroute._features.searching.preference import with_preference
from solrroute._features.searching.reading import search_request
from solrroute._features.searching.sorting import order_for
from solrroute._model.collection import Collection
from solrroute._model.schema import Schema
from solrroute._model.syntax import local

DISTANCE = "solrroute_km"

_KEPT_FOR = 1.0  # seconds, which is little beside the time that a schema is kept
_MOST_KEPT = 256  # a visitor may choose the sort


@dataclass(slots=True)
class Kind:
    """The arguments of `find` that a form depends on.

    Attributes:
        distance: The function that gives it, for a search with `near`.
    """

    into: type | None
    fields: tuple[str, ...]
    sort: str | None
    highlighted: tuple[str, ...]
    distance: str | None
    collapse: str | None
    is_fused: bool


_values_of = attrgetter(*(each.name for each in fields(Kind)))


@dataclass(slots=True)
class Form:
    """
    Attributes:
        basis: What the searches that prepare this one share with it.
        request: The search itself, but for its query, filters, facets and page.
        computed: The names of the values that it asks for beside the caller's fields.
    """

    made_at: float
    collections: tuple[Collection, ...]
    shards: int
    key: str | None
    schema: Schema | None
    dates: Dates
    added: HandlerParams
    order: str
    builder: Builder | None
    field_list: FieldList | None
    computed: list[str]
    basis: HandlerRequest
    request: HandlerRequest
    pager: Pager


def recent_form(context: Context, kind: Kind) -> Form | None:
    cluster = context.cluster
    form: Form | None = cluster.memory.search_forms.get(_key(context, kind))
    # Each snapshot has tuples of its own.
    if form and form.collections is cluster.state.resolve(context.name):
        return form if cluster.clock.now() - form.made_at < _KEPT_FOR else None
    return None


def new_form(context: Context, kind: Kind, params: Mapping[str, Any]) -> Operation[Form]:
    made_at, collections = context.cluster.clock.now(), (yield from resolve(context))
    name, key = collections[0].name, (yield from unique_key(context, collections[0]))
    order, builder = order_for(kind.sort, key), builder_for(kind.into) if kind.into else None
    names = [entry for entry in kind.fields if is_name(entry, None) and not is_glob(entry)]
    schema = yield from recent_schema(context, name, names)
    if kind.collapse and schema:
        check_can_collapse(schema, kind.collapse)
    basis = search_request(context, {"group": "false", "indent": "false", **params}, None)
    if context.scope is not None:
        basis = confining.confined_search(basis)
    basis = yield from with_preference(context, basis)
    added = yield from handler_params(context, name, key, basis)
    shards = sum(len(each.active_shards) for each in collections)
    find_checks.check_handler(added, order if kind.sort else None, shards > 1 and "score " in order)
    if kind.is_fused:  # or else its scale would differ from page to page
        basis = on_the_same_replicas(context, basis, added)

    ours = {"defType": "lucene", "sort": order, "omitHeader": "false", "wt": "json"}
    if shards > 1:
        ours["distrib"] = params.get("distrib", "true")
    if field_list := field_list_for(kind.fields, builder, schema):
        ours |= {"fl": ",".join(field_list.asked), "echoParams": params.get("echoParams", "all")}
    computed = {DISTANCE: kind.distance} if kind.distance else {}
    if kind.collapse:
        computed[GROUP] = f"field({local(kind.collapse)})"
    if computed:
        if "fl" in added.forced or not key:
            refuse("sets fl itself, or has no id to tell documents by")
        listed = [ours.get("fl") or basis.param("fl") or "*", *FieldList([key], schema).asked]
        ours["fl"] = ",".join([*listed, *map(":".join, computed.items())])
    if kind.highlighted:
        ours |= highlighting_params(kind.highlighted, schema)
    request = basis.with_params(ours)
    form = Form(
        made_at,
        collections,
        shards,
        key,
        schema,
        dates_for(schema),
        added,
        order,
        builder,
        field_list,
        list(computed),
        basis,
        request,
        Pager(context, collections, request, added, has_key=bool(key), is_plain=not params),
    )
    # A preference may have picked a zone for this one search.
    if not (params or kind.distance or context.options.rules):
        _keep(context, kind, form)
    return form


@functools.lru_cache(maxsize=256)
def field_list_for(
    entries: tuple[str, ...], builder: Builder | None, schema: Schema | None
) -> FieldList | None:
    listed = builder.entries(entries, schema) if builder else entries
    return FieldList(listed, schema) if listed else None


def _keep(context: Context, kind: Kind, form: Form) -> None:
    kept, key = context.cluster.memory.search_forms, _key(context, kind)
    if key in kept or len(kept) >= _MOST_KEPT:  # if one is out of date, so are most
        kept.clear()
    kept[key] = form


def _key(context: Context, kind: Kind) -> object:
    options = context.options
    settings = options.search_handler, options.use_qt_param, options.unique_key, options.rules
    return context.name_or_none, context.scope is None, settings, _values_of(kind)
