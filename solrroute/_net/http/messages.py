"""Requests, what comes of them, and what an adapter has to offer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import orjson

from solrroute._net.http.credentials import Credentials


class Rest(Protocol):
    """What has not been read yet of a reply that comes in parts."""

    def read(self, exchange: Any) -> "AttemptResult": ...
    def close(self) -> None: ...


@dataclass(slots=True)
class Request:
    """An HTTP request. `path` follows a base URL, and is already escaped."""

    method: str
    path: str
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    in_parts: bool = False  # whether a 200 is to be handed over as soon as its body begins
    rest: Rest | None = None  # with this nothing is sent, and the reply is the next part
    max_bytes: int | None = None  # past this, its sender would rather ask for less


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes = b""
    retry_after: str | None = None
    content_type: str = ""
    rest: Rest | None = None

    def json_object(self) -> dict[str, Any]:
        """The body as a JSON object, or an empty one if it is anything else."""
        try:
            document = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return {}
        return document if isinstance(document, dict) else {}


@dataclass(slots=True)
class Failure:
    """No reply came. Unless `sent` is false, the server may have acted on the request."""

    sent: bool
    reason: str
    timed_out: bool = False
    lasting: bool = False  # a fault in the settings, such as an untrusted certificate
    too_large: bool = False  # a reply came, but past the size limit
    cause: BaseException | None = field(default=None, compare=False)


AttemptResult = Reply | Failure

PROMPT_SECONDS = 0.02

Timeouts = tuple[float, float | None]  # to connect, and for each wait on the socket

# Gets a request's result, or an error in the caller's own code or settings, on any thread.
Arrive = Callable[[AttemptResult | Exception], None]


@dataclass(slots=True)
class Dispatch:
    """A request, with all that is needed to send it."""

    address: Callable[[], str]  # gives the base URL; it may run the caller's own code
    request: Request
    credentials: Credentials
    timeouts: Timeouts
    may_wait: bool = False  # whether `launch` may take `PROMPT_SECONDS`, and call `address` itself

    @property
    def max_reply_bytes(self) -> int | None:
        return self.request.max_bytes or self.credentials.max_reply_bytes


class Abortable(Protocol):
    def abort(self) -> Failure: ...


class Http(Protocol):
    def launch(self, dispatch: Dispatch, arrive: Arrive) -> Abortable:
        """Start the request and return."""
