"""A request to a handler, before it is known which node or core will get it."""

from collections.abc import Container, Mapping, Sized
from dataclasses import dataclass, field, fields
from functools import lru_cache
from operator import attrgetter
from string import ascii_letters, digits
from typing import Any, Self
from urllib.parse import quote, unquote, urlencode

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

quote_name = lru_cache(quote)

# `_encode` joins with the bytes 0 and 1 at first, as text hardly ever has them.
_STAND_INS = bytes.maketrans(b"\0\1 ", b"=&+")
_NOT_TO_QUOTE = f"\0\1 %_.-~{ascii_letters}{digits}".encode()
_QUOTED = [(bytes([byte]), b"%%%02X" % byte) for byte in range(256)]
_TEXT = frozenset({str})


def _encode(params: Mapping[str, Any]) -> str:
    """What `urlencode` gives with `doseq`. Quoting the whole at once is several times cheaper."""
    pairs = params.items() if _TEXT.issuperset(map(type, params.values())) else _as_pairs(params)
    try:
        data = "\1".join(map("\0".join, pairs)).encode()
    except (TypeError, UnicodeError):  # there are bytes, or a text that its own error should name
        return urlencode(list(pairs))
    if data.count(0) + data.count(1) >= 2 * len(pairs):
        return urlencode(list(pairs))
    data = data.replace(b"%", b"%25")
    for byte in set(data.translate(None, _NOT_TO_QUOTE)):
        data = data.replace(*_QUOTED[byte])
    return data.translate(_STAND_INS).decode()


def _as_pairs(params: Mapping[str, Any]) -> list[tuple[str, Any]]:
    pairs = []
    for name, value in params.items():
        if isinstance(value, str | bytes):
            pairs.append((name, value))
        else:
            for each in value if isinstance(value, Sized) else (value,):  # type: ignore[attr-defined]
                pairs.append((name, each if isinstance(each, bytes) else str(each)))
    return pairs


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
        if value is None or type(value) is str:
            return value or ""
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
        wants_form = self.method == "POST" or len(encoded) > self.longest_get
        if wants_form and encoded and self.can_be_form:
            headers = {**self.headers, "Content-Type": FORM}
            return Request(
                "POST", path, encoded.encode(), headers, self.in_parts, None, self.max_bytes
            )
        if encoded:
            path = f"{path}{'&' if self.url_params else '?'}{encoded}"
        return Request(
            self.method, path, self.body, self.headers, self.in_parts, None, self.max_bytes
        )


_fields_of = attrgetter(*(each.name for each in fields(HandlerRequest)))
