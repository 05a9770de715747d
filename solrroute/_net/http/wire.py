"""One HTTP/1.1 exchange on an open socket. httptools does the parsing."""

import contextlib
import functools
import re
import select
import socket
import ssl
from collections.abc import Generator, Iterator, Mapping
from urllib.parse import urlsplit

import httptools

from solrroute._net.http.body import MAX_REPLY_BYTES, Body
from solrroute._net.http.credentials import Credentials
from solrroute._net.http.exchange import Exchange
from solrroute._net.http.messages import Request
from solrroute._version import __version__

DEFAULT_HEADERS = {"Accept-Encoding": "gzip", "User-Agent": f"solrroute/{__version__}"}

RECEIVE_BYTES = 1 << 16
LARGE_BODY_BYTES = 1 << 17  # a server may well answer before more than this has left

# A server that refuses a request early closes on us, but its answer is still there.
UNLESS_SERVER_CLOSES = contextlib.suppress(
    BrokenPipeError, ConnectionResetError, ssl.SSLEOFError, ssl.SSLZeroReturnError
)

_MAX_FRAMING_BYTES = 1 << 20  # in a row, of headers and whatever else is not body
_MAX_EARLY_BYTES = 16 << 20
_DEFAULT_LINES = {name.lower(): f"{name}: {value}" for name, value in DEFAULT_HEADERS.items()}
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

_TOKEN = r"[\w!#$%&'*+.^`|~-]+"
_REQUEST_LINE = re.compile(rf"{_TOKEN} [!-~]+ HTTP/1\.1", re.ASCII)
_HEADER_LINE = re.compile(rf"{_TOKEN}: [\t -~\x80-\xff]*", re.ASCII)


def merged_headers(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later layers win, however they spell a name."""
    pairs = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}
    return dict(pairs.values())


def encode_head(base_url: str, request: Request, credentials: Mapping[str, str]) -> bytes:
    """All that precedes the body. Refuses text that a server would read as something else."""
    host, prefix, usual_headers = _parts_for(base_url)
    first = f"{request.method} {prefix}{request.path} HTTP/1.1"
    if not _REQUEST_LINE.fullmatch(first):
        raise ValueError(f"The method or the path has characters that HTTP cannot carry: {first!r}")
    if request.method == "GET" and not (request.headers or credentials) and request.body is None:
        return first.encode() + usual_headers
    lines = {"host": host, **_DEFAULT_LINES}
    for name, value in (*request.headers.items(), *credentials.items()):
        line = f"{name}: {value.decode('latin-1') if isinstance(value, bytes) else value}"
        if not _HEADER_LINE.fullmatch(line):
            raise ValueError(f"The header {name!r} has characters that HTTP cannot carry.")
        lines[name.lower()] = line
    if request.body is not None or request.method in ("POST", "PUT"):
        lines["content-length"] = f"Content-Length: {len(request.body or b'')}"
    return "\r\n".join((first, *lines.values(), "\r\n")).encode("latin-1")


@functools.lru_cache(maxsize=1024)
def _parts_for(base_url: str) -> tuple[str, str, bytes]:
    """The line for its host, its path, and all that follows a plain request's first line."""
    url = urlsplit(base_url)
    host = f"Host: {url.netloc.rpartition('@')[2].encode('idna').decode()}"
    return host, url.path, "\r\n".join(("", host, *_DEFAULT_LINES.values(), "\r\n")).encode()


def has_large_body(request: Request) -> bool:
    return request.body is not None and len(request.body) > LARGE_BODY_BYTES


def ask(
    sock: socket.socket,
    base_url: str,
    request: Request,
    credentials: Credentials,
    timeout: float | None,
    exchange: Exchange,
) -> "Response":
    """Send the request, unless it has been aborted."""
    head = encode_head(base_url, request, credentials.headers())
    if sock.gettimeout() != timeout:
        sock.settimeout(timeout)
    if not exchange.begin_sending(sock):
        raise ConnectionAbortedError
    heard = b""
    with UNLESS_SERVER_CLOSES:
        sock.sendall(head)
        if request.body and len(request.body) > LARGE_BODY_BYTES:
            heard = send_while_listening(sock, request.body)
        elif request.body:
            sock.sendall(request.body)
    return Response(sock, has_body=request.method != "HEAD", heard=heard)


def send_while_listening(sock: socket.socket, body: bytes) -> bytes:
    """Send until done, or until the server has given a whole reply. Returns what it has said.

    A reply that has only begun is no reason to stop: Solr may finish it after reading the rest.
    """
    rest, heard, timeout = memoryview(body), bytearray(), sock.gettimeout()
    reply = Response(sock, has_body=True)
    sock.setblocking(False)
    try:
        with UNLESS_SERVER_CLOSES:
            while rest and not reply.is_complete and len(heard) < _MAX_EARLY_BYTES:
                with contextlib.suppress(*_WOULD_BLOCK):
                    rest = rest[sock.send(rest) :]
                    continue
                if not has_input(sock, timeout, or_has_room=True):
                    raise TimeoutError("timed out")
                with contextlib.suppress(*_WOULD_BLOCK):
                    if not (data := sock.recv(RECEIVE_BYTES)):
                        break
                    heard += data
                    reply.feed(data)
    finally:
        sock.settimeout(timeout)
    return bytes(heard)


def has_input(sock: socket.socket, timeout: float | None = 0, or_has_room: bool = False) -> bool:
    if not hasattr(select, "poll"):  # Windows
        return any(select.select([sock], [sock] if or_has_room else [], [], timeout))
    poller = select.poll()
    poller.register(sock, select.POLLIN | (select.POLLOUT if or_has_room else 0))
    return bool(poller.poll(timeout and timeout * 1000))


class Response:
    """Its attributes fill as its body is read. The `on_` methods are the parser's callbacks."""

    def __init__(self, sock: socket.socket, *, has_body: bool, heard: bytes = b"") -> None:
        """`heard` came while the request was being sent, which may therefore be unfinished."""
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.is_complete = self.leaves_socket_usable = False
        self._socket, self._has_body, self._heard = sock, has_body, heard
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._first: bytes | None = None
        self._parser = httptools.HttpResponseParser(self)

    def header(self, lower_case_name: bytes) -> str:
        return self.headers.get(lower_case_name, b"").decode("latin-1").strip()

    def comes_whole(self) -> bool:
        """Whether all of it comes at once, within the socket's time-out. `read` goes on anyway."""
        try:
            self._receive_first()
        except TimeoutError:
            return False
        return self.is_complete

    def read(self, limit: int | None) -> bytes:
        """Raises an OSError if the reply is cut short, is too large or is not HTTP."""
        first = self._receive_first()
        if self.is_complete and b"content-encoding" not in self.headers:  # the usual small reply
            whole = b"".join(self._pieces)
            if limit is None or len(whole) <= limit:
                del self._parser
                return whole
        *_, body = self._growing_body(first, limit)
        return body.finish()

    def lines(self) -> Iterator[bytes]:
        """The lines as they arrive. The size limit is for each one."""
        for body in self._growing_body(self._receive_first(), MAX_REPLY_BYTES):
            yield from body.take_lines()
        if last := body.finish():
            yield last

    def has_status(self, status: int) -> bool:
        """Waits for the headers."""
        received = len(data := self._receive_first())
        while data and self.status < 200 and received < _MAX_FRAMING_BYTES:
            self.feed(data := self._socket.recv(RECEIVE_BYTES))
            received += len(data)
        return self.status == status

    def parts(self, limit: int | None) -> Generator[bytes, None, None]:
        """The body as it arrives. The socket is closed at the end."""
        with self._socket:
            yield from map(Body.take, self._growing_body(self._receive_first(), limit))

    def feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise ConnectionError(f"the reply is not HTTP ({error})") from None

    def _receive_first(self) -> bytes:
        if self._first is None:
            self._first = self._heard or self._socket.recv(RECEIVE_BYTES)
            self.feed(self._first)
        return self._first

    def _growing_body(self, data: bytes, limit: int | None) -> Iterator[Body]:
        """The body so far, after each arrival from the end of the headers on."""
        body, framing = None, 0
        try:
            while data:
                framing = 0 if self._pieces else framing + len(data)
                if framing > _MAX_FRAMING_BYTES:
                    raise ConnectionError("the reply's headers do not end")
                if self.status >= 200:
                    body = body or self._new_body(limit)
                    if self._pieces:
                        body.add(b"".join(self._pieces))
                        self._pieces.clear()
                    yield body
                data = b"" if self.is_complete else self._socket.recv(RECEIVE_BYTES)
                self.feed(data)
        finally:
            del self._parser  # it refers back to us
        if not (self.is_complete or self._ends_with_connection()):
            raise ConnectionError("the server closed the connection before its reply was complete")

    def _new_body(self, limit: int | None) -> Body:
        length = "" if self.is_complete else self.header(b"content-length")
        return Body(self.header(b"content-encoding"), length, limit)

    def _ends_with_connection(self) -> bool:
        framing = (b"content-length", b"transfer-encoding")
        return self.status >= 200 and self.headers.keys().isdisjoint(framing)

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ConnectionError  # a second reply to one request: neither can be trusted

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self.is_complete = self.status >= 200 and not self._has_body

    def on_message_complete(self) -> None:
        self.is_complete = self.status >= 200  # a lower status only announces the real one
        self.leaves_socket_usable = (
            self.is_complete and not self._heard and self._parser.should_keep_alive()
        )
