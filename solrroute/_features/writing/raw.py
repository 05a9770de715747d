"""The operations that send a request of the caller's own making to any handler."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, quote, unquote

import orjson
import requests

from solrroute._engine.lookups import resolve
from solrroute._engine.operation import Context, Operation, RunBlocking
from solrroute._engine.request import (
    COMMIT_PARAMS,
    JSON_HEADERS,
    READABLE_REPLY,
    HandlerRequest,
    no_macros,
)
from solrroute._engine.task import Attempt
from solrroute._engine.tasks.core_reads import WithCurrentState
from solrroute._engine.tasks.writes import Write
from solrroute._features.searching.parameters import as_parameters
from solrroute._features.searching.reading import (
    CONTENT_PARAMS,
    LONGEST_SEARCH_GET,
    Handler,
    answer_to,
    decoded,
    read,
)
from solrroute._features.writing.commits import commit_after_write
from solrroute._features.writing.operations import UpdateRequests, writable
from solrroute._features.writing.receipts import replicas_reached
from solrroute._model.values import pairs, plain

_SEARCH_HANDLERS = frozenset({"select", "query", "get", "mlt", "terms", "export"})
_ROUTING_PARAMS = ("_route_", "shards", "shards.preference", "distrib")
_CHAIN_PARAMS = ("update.chain", "processor", "post-processor")
_BINARY_TYPES = re.compile(r"octet-stream|javabin|cbor|smile")

# What changes something, though it comes as a GET or a form.
_WRITING_EXPRESSION = re.compile(r"\b(update|delete|commit|daemon|executor|topic|train)\s*\(|\$\{")
_WRITING_COMMANDS = ("backup", "restore", "fetchindex", "full-import", "delta-import")


def request(
    context: Context,
    /,
    method: str,
    path: str,
    *,
    params: Mapping[str, Any] | None = None,
    json: Any = None,
    data: Any = None,
    headers: Mapping[str, str] | None = None,
    idempotent: bool | None = None,
) -> Operation[Any]:
    """Call any handler of the collection, with failover. Returns decoded JSON, text or bytes.

    `idempotent` says whether a second copy is harmless. By default that is assumed of a GET, a
    form, and a POST to one of Solr's search handlers, but never of an update handler.
    """
    if hasattr(data, "read"):
        yield (reading := RunBlocking(data.read))
        data, context = reading.result, context.with_new_deadline()
    if json is not None:
        if data is not None:
            raise ValueError("Give json= or data=, not both.")
        data, headers = orjson.dumps(plain(json)), {**JSON_HEADERS, **(headers or {})}
    query = _query(method, path, data, headers, None).with_params(as_parameters(params or {}))
    # What the body says about routing has to be heeded too; in the URL it means the same.
    in_body = json.get("params") if isinstance(json, Mapping) else None
    routing = {name: in_body[name] for name in _ROUTING_PARAMS if in_body and name in in_body}
    query.params = {"wt": "json", **routing, **query.params}
    answer = yield from _send(context, query, idempotent)
    reply = answer.reply
    is_json = answer.response or ("json" in reply.content_type and reply.body.startswith(b"["))
    if query.param("wt") == "json" and is_json and not query.param("json.wrf"):
        return decoded(context, answer)
    try:
        return reply.body if _BINARY_TYPES.search(reply.content_type) else reply.body.decode()
    except UnicodeDecodeError:
        return reply.body


def send_request(
    context: Context, method: str, path: str, body: Any, headers: Any, files: Any
) -> Operation[str]:
    answer = yield from _send(context, _query(method, path, body, headers, files), None)
    return answer.reply.body.decode(errors="replace")


def _upload(
    file: Any, extract_only: bool, handler: str, params: Mapping[str, Any]
) -> HandlerRequest:
    """The file is read here, once, however many attempts follow."""
    if not hasattr(file, "name"):
        raise ValueError("extract() needs a file object that has a name.")
    literals = [value for name, value in params.items() if name.startswith("literal.")]
    fields = {"extractOnly": str(bool(extract_only)).lower(), "lowernames": "true", **params}
    in_url = {key: fields.pop(key) for key in (*COMMIT_PARAMS, *_CHAIN_PARAMS) if key in fields}
    files = {"file": (quote(str(file.name)), file)}
    query = _query("POST", handler, fields, None, files)
    return query.with_params({**in_url, **READABLE_REPLY, **no_macros(*literals)})


def extract(
    context: Context,
    /,
    file_obj: Any,
    extractOnly: bool = True,
    handler: Handler = "update/extract",
    **kwargs: Any,
) -> Operation[dict[str, Any]]:
    """Have Solr read a file, such as a PDF. Returns its response, with `contents` and `metadata`.

    `file_obj` is open and has a `name`. With `extractOnly=False`, Solr indexes what it finds.
    """
    yield (reading := RunBlocking(lambda: _upload(file_obj, extractOnly, handler, kwargs)))
    query, context = replace(reading.result, any_reply=False), context.with_new_deadline()
    answer = yield from (read(context, query) if extractOnly else _send(context, query, False))
    name = quote(str(file_obj.name))
    response: dict[str, Any] = decoded(context, answer)
    # Solr labels the result with the file's name or, in later versions, the form field's.
    label = name if name in response else "file"
    response["contents"] = response.pop(label, None)
    response["metadata"] = dict(pairs(response.pop(f"{label}_metadata", None) or []))
    return response


def _query(method: str, path: str, body: Any, headers: Any, files: Any) -> HandlerRequest:
    """Takes the parameters out of the path and out of a form, and reads any file once."""
    if not method.isalpha():
        raise ValueError(f"{method!r} is no HTTP method.")
    handler, _, query_string = path.partition("?")
    params = parse_qs(query_string, keep_blank_values=True)
    if hasattr(body, "read"):
        body = body.read()
    prepared = requests.PreparedRequest()
    prepared.prepare_headers(headers)
    prepared.prepare_body(body.encode() if isinstance(body, str) else body, files)
    prepared.headers.pop("Content-Length", None)
    content: Any = prepared.body.encode() if isinstance(prepared.body, str) else prepared.body
    if prepared.headers.pop("Transfer-Encoding", None) or not isinstance(content, bytes | None):
        content = b"".join(part.encode() if isinstance(part, str) else part for part in content)
    is_form = "x-www-form-urlencoded" in str(prepared.headers.get("Content-Type"))
    if is_form and content and not content.lstrip().startswith((b"{", b"[", b"<")):
        for name, values in parse_qs(content.decode(), keep_blank_values=True).items():
            params.setdefault(name, []).extend(values)
        content = None
        del prepared.headers["Content-Type"]
    sent_headers: dict[str, Any] = dict(prepared.headers)
    query = HandlerRequest(
        method.upper(), quote(unquote(handler).strip("/")), params, content, sent_headers
    )
    if query.handler in _SEARCH_HANDLERS:
        return replace(query, longest_get=LONGEST_SEARCH_GET)
    return replace(query, any_reply=True)


def _send(context: Context, query: HandlerRequest, idempotent: bool | None) -> Operation[Attempt]:
    is_update = query.handler.startswith("update") or any(map(query.param, CONTENT_PARAMS))
    looks_like_read = query.method in ("GET", "HEAD") or (
        query.method == "POST" and (query.body is None or query.handler in _SEARCH_HANDLERS)
    )
    may_write = not looks_like_read or query.param("command").endswith("-import")
    if may_write:
        yield from resolve(context)
    # A standalone follower would keep a write to itself.
    needs_leader = may_write and context.cluster.state.has_fixed_urls
    if not (is_update or needs_leader) and (idempotent or looks_like_read):
        repeatable = not has_effects(query) if idempotent is None else idempotent
        return (yield from read(context, query, repeatable=repeatable))
    yield from writable(context)
    query = replace(query, params={"omitHeader": "false", **query.params}, any_reply=False)
    write = Write(context.name, query, repeatable=bool(idempotent))
    write.is_known_as_update = is_update
    try:
        attempt = yield from answer_to(context, WithCurrentState(write))
    finally:
        if query.handler.startswith(("schema", "config")):
            context.cluster.memory.forget_configuration()
    # Solr's own 200 does not show that every shard took the commit. The second one goes through
    # the same handler and chain, which may have a rule about commits.
    takes_updates = is_update or replicas_reached(attempt.response)
    handler = unquote(query.handler) if takes_updates else "update"
    params = {name: query.params.get(name) for name in (*_CHAIN_PARAMS, "openSearcher")}
    kinds = query.is_true("commit"), query.is_true("softCommit")
    commit = UpdateRequests.of(context, handler, params, *kinds).commit
    yield from commit_after_write(context, commit and replace(commit, body=None))
    return attempt


def has_effects(query: HandlerRequest) -> bool:
    is_command = query.param("command").lower() in _WRITING_COMMANDS
    return is_command or bool(_WRITING_EXPRESSION.search(query.param("expr")))
