"""The operations that write."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast
from xml.etree import ElementTree

import orjson

from solrroute._engine.lookups import resolve
from solrroute._engine.machine import Call
from solrroute._engine.operation import Context, Operation, confined
from solrroute._engine.request import (
    COMMIT_PARAMS,
    JSON_HEADERS,
    READABLE_REPLY,
    HandlerRequest,
    no_macros,
)
from solrroute._engine.task import Attempt
from solrroute._engine.tasks.core_reads import WithCurrentState
from solrroute._engine.tasks.writes import Write, refusal_of_alias
from solrroute._engine.updates import Update, UpdateStatus, attach_ids, mark
from solrroute._features.schema.fetching import unique_key
from solrroute._features.searching.confining import check_queries
from solrroute._features.searching.prepared_queries import check_long_lists
from solrroute._features.searching.reading import check_sources, to_handler
from solrroute._features.writing import confining
from solrroute._features.writing.batches import Batch
from solrroute._features.writing.commits import commit_after_write, commit_written
from solrroute._features.writing.encoding import Encoder, encode_delete
from solrroute._features.writing.receipts import replicas_reached
from solrroute._model.collection import Collection
from solrroute._model.values import AnyDocument, is_many, is_one_document, required_text
from solrroute.errors import ConfigurationError, RejectedError, SolrRouteError, UnavailableError
from solrroute.query import Query, has, raw

_XML_TAGS = {bool: "bool", int: "int", float: "double", str: "str", list: "arr", dict: "lst"}


_log = logging.getLogger("solrroute")


def merge(
    written: Sequence[Attempt], committed: Sequence[Attempt] = (), *, with_receipts: bool = False
) -> dict[str, Any]:
    """The lowest `rf`, the longest `QTime`, and all errors that Solr tolerated."""
    responses = [attempt.response for attempt in (*committed, *written)]
    headers = [response.get("responseHeader", {}) for response in responses]
    header: dict[str, Any] = {"status": 0}
    for each in headers:
        header |= each
    header["QTime"] = max((each.get("QTime", 0) for each in headers), default=0)
    if rfs := [each["rf"] for each in headers[len(committed) :] if "rf" in each]:
        header["rf"] = min(rfs)
    if "errors" in header:
        header["errors"] = [error for each in headers for error in each.get("errors", ())]
    header.pop("params", None)  # the echo was for us, and so were the version and the receipts
    merged = {name: value for response in responses for name, value in response.items()}
    merged.pop("_stateVer_", None)
    for name in ("adds", "deletes"):
        if merged.pop(name, None) and with_receipts:
            merged[name] = [entry for response in responses for entry in response.get(name, ())]
    return merged | {"responseHeader": header}


def as_json(response: dict[str, Any]) -> str:
    return orjson.dumps(response).decode()


def as_xml(response: dict[str, Any]) -> str:
    """Where pysolr sends XML, its callers get Solr's XML back."""
    root = ElementTree.Element("response")
    for name, value in response.items():
        _append(root, value, name=name)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _append(parent: ElementTree.Element, value: Any, **name: str) -> None:
    element = ElementTree.SubElement(parent, _XML_TAGS.get(type(value), "null"), name)
    if isinstance(value, dict):
        for key, item in value.items():
            _append(element, item, name=key)
    elif isinstance(value, list):
        for item in value:
            _append(element, item)
    elif value is not None:
        element.text = str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True, slots=True)
class UpdateRequests:
    """The request for some updates, and the one for the commit that is to follow, if any."""

    update: HandlerRequest
    commit: HandlerRequest | None

    @classmethod
    def of(
        cls,
        context: Context,
        handler: str,
        params: Mapping[str, Any] | None,
        commit: bool | None,
        soft: bool = False,
        wait_searcher: bool | None = None,
        for_commit: Mapping[str, Any] | None = None,
        **for_update: Any,
    ) -> Self:
        def request(**ours: Any) -> HandlerRequest:
            given = {n: v for n, v in [*(params or {}).items(), *ours.items()] if v is not None}
            given |= {name: str(v).lower() for name, v in given.items() if isinstance(v, bool)}
            query = to_handler("POST", handler, {**given, **READABLE_REPLY})
            return replace(query, body=b"[]", headers=JSON_HEADERS)

        hard = bool(context.options.always_commit if commit is None else commit)
        kind = {"commit": hard or None, "softCommit": bool(soft and not hard) or None}
        committing = request(**kind, waitSearcher=_flag(wait_searcher), **for_commit or {})
        update = request(**for_update)
        update.params = {k: v for k, v in update.params.items() if k not in COMMIT_PARAMS}
        if context.scope is not None:
            confining.check_request(update)
        return cls(update, committing if any(map(committing.is_true, COMMIT_PARAMS)) else None)


def encoder_for(context: Context, **how: Any) -> Operation[Encoder]:
    collections = yield from writable(context)
    key = yield from unique_key(context, collections[0])
    return Encoder(key, collections[0].router, custom=context.options.custom_encoder, **how)


@confined
def add(
    context: Context,
    /,
    docs: AnyDocument | Iterable[AnyDocument],
    boost: Mapping[str, Any] | None = None,
    fieldUpdates: Mapping[str, str] | None = None,
    commit: bool | None = None,
    softCommit: bool = False,
    commitWithin: int | str | None = None,
    waitFlush: bool | None = None,
    waitSearcher: bool | None = None,
    overwrite: bool | None = None,
    handler: str = "update",
    min_rf: int | None = None,
    *,
    params: Mapping[str, Any] | None = None,
) -> Operation[str]:
    """Add or update one document or several, and return the text of Solr's response.

    A document is a mapping, a dataclass or a pydantic model.
    `fieldUpdates` maps a field to an atomic operation, such as "set". `commitWithin` is in
    milliseconds. With `min_rf`, it raises unless that many replicas took the write. `params` are
    further parameters for Solr. Boosts and `waitFlush` are ignored, as they are by Solr.

    An error sorts the ids into `acknowledged`, `not_applied` and `unknown`. What an update
    processor tolerates or drops is listed in the response, under `responseHeader.errors`.
    """
    if not (is_one_document(docs) or is_many(docs)):
        raise ValueError(
            f"Documents come as a mapping or an iterable of them, not {type(docs).__name__}."
        )
    listed: list[Any] = [docs] if is_one_document(docs) else list(cast(Any, docs))
    context = context.with_new_deadline()
    within = None if commitWithin is None else int(commitWithin)
    # Before 7.6, Solr reports `rf` only when asked.
    how: Any = {"commitWithin": within, "overwrite": _flag(overwrite), "min_rf": min_rf}
    requests = UpdateRequests.of(context, handler, params, commit, softCommit, waitSearcher, **how)
    if requests.commit and within is not None:
        requests.update.params = {**requests.update.params, "commitWithin": ()}
    try:
        is_boosted = boost is not None
        encoder = yield from encoder_for(context, field_updates=fieldUpdates, boosted=is_boosted)
    except SolrRouteError as error:
        # Solr has not said which field is the id, so this is the best that can be reported.
        known = context.cluster.memory.unique_keys
        key = context.options.unique_key or known.get(context.name) or "id"
        error.not_applied = tuple(d.get(key) for d in listed if isinstance(d, Mapping))
        raise
    response = yield from _send(context, [encoder.add(d) for d in listed], requests)
    return as_xml(response) if is_boosted else as_json(response)


@confined
def delete(
    context: Context,
    /,
    id: Any = None,
    q: str | Query | None = None,
    commit: bool | None = None,
    softCommit: bool = False,
    waitFlush: bool | None = None,
    waitSearcher: bool | None = None,
    handler: str = "update",
    *,
    route: Any = None,
    params: Mapping[str, Any] | None = None,
) -> Operation[str]:
    """Delete one id, several, or whatever matches `q`, and return the text of Solr's response.

    `route` is the value that selects the shard, where the id does not. `params` are further
    parameters for Solr: `{"_version_": v}` deletes only that version of a document.
    """
    # These three messages are pysolr's, which existing code matches.
    if id is None and q is None:
        raise ValueError('You must specify "id" or "q".')
    if id is not None and q is not None:
        raise ValueError('You many only specify "id" OR "q", not both.')
    requests = UpdateRequests.of(context, handler, params, commit, softCommit, waitSearcher)
    route = (requests.update.param("_route_") or None) if route is None else route
    if q is not None and context.scope is not None:
        check_queries([q := q if isinstance(q, Query) else raw(q)])
        yield from check_sources(context, [q])
        q &= context.scope
    if isinstance(q, Query):
        if has(q, "knn"):  # it fails within the index writer, which Solr then closes
            raise ConfigurationError(
                "Solr cannot delete by knn. Find the documents, and delete their ids."
            )
        yield from check_long_lists(context, [q])
        q = str(q) if context.scope is None else (yield from confining.with_children(context, q))
    if q is not None:
        return as_xml((yield from _delete_by_query(context, q, route, requests)))
    listed = [each for each in id if each not in (None, "")] if is_many(id) else [id]
    if not listed:
        raise ValueError("The list of documents to delete was empty.")
    if any(isinstance(each, Mapping) for each in listed):
        raise ValueError(
            "delete() takes ids, not mappings. To delete only one version of a document, "
            "use delete(id, params={'_version_': version})."
        )
    return as_xml((yield from _send(context, [encode_delete(i, route) for i in listed], requests)))


@confined
def commit(
    context: Context,
    /,
    softCommit: bool = False,
    waitFlush: bool | None = None,
    waitSearcher: bool | None = None,
    expungeDeletes: bool | None = None,
    handler: str = "update",
    *,
    params: Mapping[str, Any] | None = None,
) -> Operation[str]:
    """Make what was written searchable. It returns once every shard's leader has confirmed it."""
    how = {"expungeDeletes": _flag(expungeDeletes)}
    requests = UpdateRequests.of(
        context, handler, params, not softCommit, softCommit, waitSearcher, how
    )
    return (yield from _commit(context, requests))


def optimize(
    context: Context,
    /,
    commit: bool = True,
    waitFlush: bool | None = None,
    waitSearcher: bool | None = None,
    maxSegments: int | None = None,
    handler: str = "update",
    *,
    params: Mapping[str, Any] | None = None,
) -> Operation[str]:
    """Merge each shard down to `maxSegments`. Solr commits too, whatever `commit` says."""
    how = {"optimize": True, "maxSegments": maxSegments or None}
    requests = UpdateRequests.of(context, handler, params, True, False, waitSearcher, how)
    return (yield from _commit(context, requests))


def _commit(context: Context, requests: UpdateRequests) -> Operation[str]:
    yield from writable(context)
    return as_xml(merge((yield from commit_written(context, requests.commit))))


def _send(
    context: Context, updates: Sequence[Update], requests: UpdateRequests
) -> Operation[dict[str, Any]]:
    query = requests.update
    try:
        yield from writable(context)
        sent = updates if context.scope is None else (yield from _within_scope(context, updates))
        call = Call([WithCurrentState(Batch(context.name, query, sent))], context.deadline)
        try:
            yield call
        finally:
            shortfall = _check_replicas(call.replies, int(query.param("min_rf") or 0), updates)
        if shortfall:
            raise shortfall
        committed = yield from commit_after_write(context, requests.commit)
    except SolrRouteError as error:
        attach_ids(error, updates)
        raise
    response = merge(call.replies, committed, with_receipts=query.is_true("versions"))
    # Solr's own lists lack what it skipped, and include what got through at a later attempt.
    errors = _errors(updates)
    if errors:
        _log.warning("Solr did not store %d updates; responseHeader.errors has them", len(errors))
    if errors or "errors" in response["responseHeader"]:
        response["responseHeader"]["errors"] = errors
    return response


def _within_scope(context: Context, updates: Sequence[Update]) -> Operation[list[Update]]:
    allowed = yield from confining.confine(context, updates)
    for update in updates:
        if update.status is UpdateStatus.REJECTED:
            raise RejectedError(
                f"Nothing was written, because of {update.id!r}. {update.reason}", 403
            )
    return allowed


def _errors(updates: Sequence[Update]) -> list[dict[str, str | None]]:
    """Those that are not stored, in the form that Solr's tolerant processor uses."""
    return [
        {"type": "DELID" if update.is_delete else "ADD", "id": update.key, "message": update.reason}
        for update in map(Update.settled, updates)
        if update.status is not UpdateStatus.ACKNOWLEDGED
    ]


def _delete_by_query(
    context: Context, q: str, route: Any, requests: UpdateRequests
) -> Operation[dict[str, Any]]:
    yield from writable(context)
    query = requests.update
    query.body = orjson.dumps({"delete": {"query": required_text(q, "A query")}})
    if route is not None:
        route = required_text(route, "A route")
        if "," in route:  # here Solr would take it for several
            route = route.replace("\\", "\\\\").replace(",", "\\,")
        query = query.with_params({"_route_": route, **no_macros(route)})
    # A second copy would also hit the documents that were added in between.
    write = Write(context.name, query, repeatable=False)
    write.is_one_command = True
    call = yield from context.call(WithCurrentState(write))
    if errors := merge(call.replies)["responseHeader"].get("errors"):
        raise RejectedError(f"Solr could not delete by query: {errors[0].get('message')}", 400)
    committed = yield from commit_after_write(context, requests.commit)
    return merge(call.replies, committed)


def writable(context: Context) -> Operation[tuple[Collection, ...]]:
    collections = yield from resolve(context)
    if refusal := refusal_of_alias(context.name, context.cluster.state):
        raise refusal
    return collections


def _check_replicas(
    replies: list[Attempt], min_rf: int, updates: Sequence[Update]
) -> UnavailableError | None:
    """Withdraw the acknowledgements that are not known to have reached enough replicas."""
    if not min_rf:
        return None
    shortfalls, replicated = [], set[Update]()
    for attempt in replies:
        rf = replicas_reached(attempt.response) or int(attempt.state.has_fixed_urls)
        if rf < min_rf:
            reached = f"reached {rf}" if rf else "does not say how many it reached"
            shortfalls.append(f"{attempt.shard} on {attempt.node} {reached}")
        else:
            replicated.update(attempt.updates)
    mark(
        [u for u in updates if u.status is UpdateStatus.ACKNOWLEDGED and u not in replicated],
        UpdateStatus.UNKNOWN,
    )
    if not shortfalls:
        return None
    return UnavailableError(
        f"The write reached fewer replicas than min_rf={min_rf}: {'; '.join(shortfalls)}. "
        "It is applied on those, and may be lost with them."
    )


def _flag(value: object) -> bool | None:
    return None if value is None else bool(value)
