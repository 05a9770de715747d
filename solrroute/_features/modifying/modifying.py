"""`modify`.

It writes an atomic update of the fields that changed, which names the version that was read. So
what the caller's class lacks stays as it is, and Solr applies at most one copy of the update.
"""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from solrroute._engine.operation import Context, Operation, Sleep, confined
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.verdicts import VERSION_CHECKS
from solrroute._features.scanning.fields import is_made_by_solr
from solrroute._features.schema.building import builder_for, without_orphans
from solrroute._features.schema.fetching import KEPT_FOR, recent_schema, unique_key
from solrroute._features.schema.field_checks import FieldChecks
from solrroute._features.schema.typed_values import dates_for
from solrroute._features.searching import reading
from solrroute._features.searching.one_core import ask_each_shard
from solrroute._features.writing import operations as writing
from solrroute._features.writing.encoding import Encoder
from solrroute._model.collection import Collection
from solrroute._model.schema import INTERNAL_FIELDS, NEST_PATH, ROOT, VERSION, Schema
from solrroute._model.values import Document, as_document, as_list, is_many, text_of
from solrroute._net.clock import backoff
from solrroute.errors import (
    ConfigurationError,
    OutcomeUnknownError,
    RejectedError,
    ServerError,
    SolrRouteError,
    UnavailableError,
)

_CONFLICT = re.compile("|".join([*VERSION_CHECKS, "Document not found for update"]))
_PAUSES = (0.005, 0.25)  # seconds, the first and the longest
_LIST_FIELDS = HandlerRequest("GET", "admin/luke", {**READABLE_REPLY, "numTerms": 0})


@confined
def modify(
    context: Context,
    /,
    id: Any,
    change: Callable[[Any], Any],
    *,
    into: type | None = None,
    route: Any = None,
    commit: bool | None = None,
) -> Operation[Any]:
    """Read a document, give it to `change`, and write what that returns, unless it has changed.

    If another writer came between, it begins again, until the time-out. So `change` may be called
    several times. It returns what it wrote, or None if there is no such document. With `into`,
    `change` gets an instance of that class, and the fields that the class lacks are kept.

    If a reply is lost and the document has changed since, it raises `OutcomeUnknownError`.
    """
    if is_many(id):
        raise TypeError("modify takes one id.")
    collection = (yield from writing.writable(context))[0]
    key = (yield from unique_key(context, collection)) or ""
    schema = yield from recent_schema(context, collection.name)
    yield from _check_nothing_is_erased(context, collection, schema)
    encoder = yield from writing.encoder_for(context, checks=FieldChecks(schema))
    has_trees = bool(schema and NEST_PATH in schema.names)
    fields = f"*,{VERSION}" + (f",{NEST_PATH},[child limit=-1 fl=*]" if has_trees else "")
    conflicts, clock = 0, context.cluster.clock
    while (held := (yield from reading.get(context, id, route, {"fl": fields}))) is not None:
        if not (type(version := held.get(VERSION)) is int and version > 1):
            raise ConfigurationError(f"modify needs an update log, and a {VERSION} that is a long.")
        [held] = dates_for(schema).in_documents([without_orphans(held)])
        given = builder_for(into).build(held) if into else _without_solrs_own(held, schema)
        before, result = _as_written(encoder, given), change(copy.deepcopy(given))
        if result is None or (into and not isinstance(result, into)):
            raise TypeError(f"The function has to return the changed document, not {result!r}.")
        changes = _changes(before, _as_written(encoder, result), held, key, schema)
        if fixed := changes.keys() & {key, collection.router.field}:
            raise ConfigurationError(
                f"modify cannot change {min(fixed)!r}, which says where it is."
            )
        update = {name: {"set": value} for name, value in changes.items()}
        place = {name: held[name] for name in (key, collection.router.field) if name in held}
        if NEST_PATH in held or text_of(held.get(ROOT, held[key])) != text_of(held[key]):
            place[ROOT] = held.get(ROOT, route)
        params = {"_route_": text_of(route)} if route is not None else {}
        if not update or (
            yield from _write(context, update | place | {VERSION: version}, commit, params)
        ):
            return result
        conflicts += 1
        pause = backoff(conflicts, *_PAUSES, context.cluster.memory.random)
        if clock.now() + pause >= context.deadline:
            raise UnavailableError(
                f"Others changed {id!r} first, {conflicts} times. It was not written."
            )
        yield Sleep(pause)
    return None


def _write(
    context: Context, update: Document, commit: bool | None, params: Document
) -> Operation[bool]:
    """Returns False if it is certain that another writer came first."""
    in_doubt: SolrRouteError | None = None
    while True:
        try:
            reply = yield from writing.add(context, update, commit=commit, params=params)
            if not (errors := orjson.loads(reply)["responseHeader"].get("errors")):
                return True
            raise RejectedError(errors[0]["message"], 400)
        except OutcomeUnknownError as error:
            if context.cluster.clock.now() >= context.deadline:
                raise
            in_doubt = error  # if the same version is still there, the first copy was not applied
        except SolrRouteError as error:
            if in_doubt and not error.acknowledged:
                raise in_doubt from error
            if isinstance(error, RejectedError) and _CONFLICT.search(str(error)):
                return False
            raise


def _as_written(encoder: Encoder, document: Any) -> Document:
    written: Document = orjson.loads(encoder.add(as_document(document)).body)
    return written


def _changes(
    before: Document, after: Document, held: Document, key: str, schema: Schema | None
) -> Document:
    """A child that stays keeps the fields which the caller was not given."""

    def same_child(child: Document, others: Any) -> Document:
        listed = (each for each in as_list(others) if isinstance(each, dict))
        return next(
            (each for each in listed if text_of(each.get(key)) == text_of(child.get(key))), {}
        )

    def whole(child: Any, label: str) -> Any:
        if not isinstance(child, dict):
            return child
        had, has = (same_child(child, each.get(label)) for each in (before, held))
        merged = _without_solrs_own(has, schema) | _changes(had, child, has, key, schema)
        return {name: value for name, value in merged.items() if value is not None}

    changed = {n: after.get(n) for n in (*before, *after) if before.get(n) != after.get(n)}
    return {
        name: [whole(each, name) for each in value] if type(value) is list else whole(value, name)
        for name, value in changed.items()
    }


def _without_solrs_own(document: Mapping[str, Any], schema: Schema | None) -> Document:
    def inner(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(inner, value))
        return _without_solrs_own(value, schema) if isinstance(value, dict) else value

    copies = {to for name in document for to, _ in schema.copies_of(name)} if schema else set()
    return {
        n: inner(v) for n, v in document.items() if n not in INTERNAL_FIELDS and n not in copies
    }


def _check_nothing_is_erased(
    context: Context, collection: Collection, schema: Schema | None
) -> Operation[None]:
    """Solr makes an atomic update of what it can read back, and loses the rest without a word."""
    known, now = context.cluster.memory.handler_params, context.cluster.clock.now()
    asked_at, names = known.get(place := (collection.name, _LIST_FIELDS.handler), (None, ()))
    if schema and (asked_at is None or now - asked_at >= KEPT_FOR):
        try:
            names = {
                n
                for each in (yield from ask_each_shard(context, _LIST_FIELDS))
                for n in each["fields"]
            }
        except (RejectedError, ServerError):
            names = ()
        known[place] = now, names
    for name in sorted(names) if schema else ():
        assert schema
        if not (
            schema.comes_back(name)
            or schema.sources_of(name)
            or is_made_by_solr(name, schema, names)
        ):
            raise ConfigurationError(
                f"A change would erase {name!r}, which Solr cannot read back. Store that field, or "
                "write the whole document with add."
            )
