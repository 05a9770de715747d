"""Keeps the writes of a scoped view within its filter.

Each id is first looked up, with the filter and without. A new one is then written on condition that
it is still absent, so that two scopes cannot both take it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import orjson

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.updates import Update, UpdateStatus, mark
from solrroute._features.schema.fetching import recent_schema, unique_key
from solrroute._features.searching import reading
from solrroute._features.searching.confining import cannot_confine
from solrroute._features.writing.repeating import is_operation
from solrroute._model.schema import NEST_PATH, ROOT, VERSION
from solrroute._model.syntax import local
from solrroute._model.values import Document, as_list, text_of
from solrroute.query import Query, allowed_values, everything, prefix

_HARMLESS = {*READABLE_REPLY, "commitWithin", "min_rf", "versions", "_route_", VERSION}
_MUST_BE_ABSENT, _MUST_EXIST = -1, 1
_IDS_AT_ONCE = 1000

_TAKEN = "belongs to a document outside the scope."
_OUTSIDE = "It would not be within the scope."

_Ways = list[dict[str, set[str]]]


def check_request(query: HandlerRequest) -> None:
    if query.handler != "update":
        cannot_confine(f"the handler {query.handler!r}")
    if others := sorted(query.params.keys() - _HARMLESS):
        cannot_confine(f"a write with {others[0]}=")


def confine(context: Context, updates: Sequence[Update]) -> Operation[list[Update]]:
    """Returns those to send. Of the others, a delete counts as done, and the rest are rejected."""
    assert context.scope is not None
    key = (yield from unique_key(context, (yield from resolve(context))[0])) or ""
    if odd := [name for each in updates for name in each.params or () if name != VERSION]:
        cannot_confine(f"a delete with {odd[0]}=")
    documents = {each: orjson.loads(each.body) for each in updates if not each.is_delete}
    if (ways := allowed_values(context.scope)) is None and documents:
        cannot_confine("a write, unless the filter is made of term and any_of,")
    children = {u: [text_of(c.get(key)) for c in _children(d, key)] for u, d in documents.items()}
    ids = [*(each.key for each in updates), *(id_ for own in children.values() for id_ in own)]
    everyones = yield from _held(replace(context, scope=None), key, [*filter(None, ids)])
    ours = set((yield from _held(context, key, [*everyones])))
    allowed = []
    for update in updates:
        is_there = update.key in ours
        is_foreign = update.key in everyones and not is_there
        if update.is_delete and not is_there:
            mark([update], UpdateStatus.ACKNOWLEDGED)
        elif update.is_delete:
            allowed.append(update)
            ours.remove(update.key or "")
            everyones.pop(update.key or "", None)
        elif is_foreign:
            mark([update], UpdateStatus.REJECTED, f"Its id {_TAKEN}")
        elif taken := [i for i in children[update] if everyones.get(i or "") and i not in ours]:
            mark([update], UpdateStatus.REJECTED, f"The id of its child {taken[0]!r} {_TAKEN}")
        elif not _lands_within(documents[update], ways or [], key, is_there):
            mark([update], UpdateStatus.REJECTED, _OUTSIDE)
        else:
            _add_condition(update, documents[update], is_there)
            allowed.append(update)
            ours.add(update.key or "")
    return allowed


def with_children(context: Context, query: Query) -> Operation[str]:
    """For a delete. Solr would take a child that is left for one of the next document's."""
    schema = yield from recent_schema(context, (yield from resolve(context))[0].name)
    if not schema:
        cannot_confine("a delete by query, if it may not read the schema,")
    if NEST_PATH not in schema.names:
        return str(query)
    roots = ~prefix(NEST_PATH, "/")
    children = f"{{!child of={local(str(roots))} v={local(str(query & roots))}}}"
    return f"({query & everything()}) OR ({children})"


def _held(context: Context, key: str, ids: list[str]) -> Operation[dict[str, bool]]:
    """Those that exist, and whether each is a root."""
    held: dict[str, bool] = {}
    for at in range(0, len(ids), _IDS_AT_ONCE):
        params = {"fl": f"{key},{ROOT}"}
        for each in (yield from reading.get(context, ids[at : at + _IDS_AT_ONCE], None, params)):
            held[str(each[key])] = text_of(each.get(ROOT, each[key])) == text_of(each[key])
    return held


def _lands_within(document: Document, ways: _Ways, key: str, is_there: bool) -> bool:
    """Every value has to be allowed, or the document would also show in another scope."""

    def fits(member: Document, way: dict[str, set[str]], *, must_have: bool) -> bool:
        values = {name: {text_of(each) for each in as_list(member.get(name, []))} for name in way}
        return all((own or not must_have) and own <= way[name] for name, own in values.items())

    names = {name for way in ways for name in way}
    operations = {name: value for name, value in document.items() if is_operation(value, key)}
    if any(operations[name].keys() != {"set"} for name in names & operations.keys()):
        return False
    stored = document | {name: operations[name]["set"] for name in names & operations.keys()}
    members = [stored, *_children(document, key)]
    if any(ROOT in each for each in members):
        return False
    is_kept = is_there and bool(operations) and names.isdisjoint(document)
    return any(
        all(fits(each, way, must_have=each is stored and not is_kept) for each in members)
        for way in ways
    )


def _children(document: Document, key: str) -> Iterator[Document]:
    """At any depth, also within the operations of an atomic update."""
    for value in (each for values in document.values() for each in as_list(values)):
        if isinstance(value, dict):
            yield from () if is_operation(value, key) else [value]
            yield from _children(value, key)


def _add_condition(update: Update, document: dict[str, Any], is_there: bool) -> None:
    """A second copy meets a conflict, so the update is as safe to repeat as it was."""
    if VERSION not in document and update.key and (update.is_atomic or not is_there):
        update.body = orjson.dumps(
            {**document, VERSION: _MUST_EXIST if is_there else _MUST_BE_ABSENT}
        )
