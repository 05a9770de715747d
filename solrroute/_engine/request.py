"""A request to a handler, before it is known which node or core will get it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any, Self
from urllib.parse import quote, quote_plus, unquote, urlencode

from solrroute._net.http.messages import Request

FORM = "application/x-www-form-urlencoded; charset=utf-8"
JSON_HEADERS = {"Content-Type": "application/json; charset=utf-8"}

# Jetty allows 8,192 bytes for the request line and the headers together.
MAX_QUERY_STRING = 6000

# The form of reply that we can read. As parameters, these outrank the defaults of a handler.
READABLE_REPLY = {"wt": "json", "omitHeader": "false", "json.nl": "flat"}

# These build a dictionary, which Solr does on only one replica of each shard.
COMMIT_PARAMS = ("commit", "softCommit", "optimize")
BUILD_PARAMS = frozenset(
    {"spellcheck.build", "spellcheck.reload"}
    | {f"suggest.{verb}{scope}" for verb in ("build", "reload") for scope in ("", "All")}
)

# Quoting text anew each time is a large part of what a search costs the client.
quote_name = lru_cache(quote)
_QUOTED_BYTES = [quote_plus(bytes([byte])) for byte in range(256)]
_SHORT_VALUE = 200  # characters


def _quote_plus(text: str | bytes, *_: object) -> str:
    data = text if isinstance(text, bytes) else text.encode()
    return data.decode("latin-1").translate(_QUOTED_BYTES)


@lru_cache(512)
def _short_pair(name: str, value: str) -> str:
    return f"{_quote_plus(name)}={_quote_plus(value)}"


def _encode(params: Mapping[str, Any]) -> str:
    pairs = [
        _short_pair(name, value)
        if type(value) is type(name) is str and len(value) < _SHORT_VALUE
        else urlencode({name: value}, doseq=True, quote_via=_quote_plus)
        for name, value in params.items()
    ]
    return "&".join(filter(None, pairs))


def no_macros(*values: object) -> dict[str, str]:
    """The parameters that keep Solr from expanding `${...}` in data, such as ids."""
    return {"expandMacros": "false"} if "${" in str(values) else {}


@dataclass(slots=True)
class HandlerRequest:
    """
    Attributes:
        handler: A path below the collection, already escaped.
        url_params: Parameters that Solr heeds only in the URL, so that never go in a form.
        any_reply: The handler is not known to answer with one of Solr's usual responses.
        in_parts: The reply may be too large to wait for, or to hold.
        max_bytes: A larger reply is dropped, and counts as a 413.
        zones: For each `node.sysprop` rule of its `shards.preference`, the nodes that meet it.
    """

    method: str
    handler: str
    params: Mapping[str, Any] = field(default_factory=dict)
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    longest_get: int = MAX_QUERY_STRING
    url_params: Mapping[str, Any] = field(default_factory=dict)
    any_reply: bool = False
    in_parts: bool = False
    max_bytes: int | None = None
    zones: Mapping[str, Container[str]] | None = None

    @property
    def can_be_form(self) -> bool:
        return self.body is None and self.method in ("GET", "POST")

    @property
    def handler_path(self) -> str:
        """The name that solrconfig.xml has for its handler."""
        return f"/{self.param('qt').strip('/') or unquote(self.handler)}"

    def param(self, name: str) -> str:
        """A parameter as text; empty if it is absent."""
        value = self.params.get(name)
        if value is None:
            return ""
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    def is_true(self, name: str) -> bool:
        return self.param(name).lower() in ("true", "on", "yes")

    def with_params(self, params: Mapping[str, Any]) -> Self:
        """A search does this several times, and `dataclasses.replace` is slow."""
        copy = type(self)(*_fields_of(self))
        copy.params = {**self.params, **params}
        return copy

    def to(self, index: str | None) -> Request:
        """The request for a collection, alias or core; with None, for the node itself."""
        path = f"/{quote_name(index, '')}/{self.handler}" if index else f"/{self.handler}"
        if self.url_params:
            path = f"{path}?{urlencode(self.url_params)}"
        encoded = _encode(self.params)
        reply = self.in_parts, None, self.max_bytes
        wants_form = self.method == "POST" or len(encoded) > self.longest_get
        if wants_form and encoded and self.can_be_form:
            headers = {**self.headers, "Content-Type": FORM}
            return Request("POST", path, encoded.encode(), headers, *reply)
        if encoded:
            path = f"{path}{'&' if self.url_params else '?'}{encoded}"
        return Request(self.method, path, self.body, self.headers, *reply)


_fields_of = attrgetter(*(each.name for each in fields(HandlerRequest)))
