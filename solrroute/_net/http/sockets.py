"""The default blocking adapter: a pool of plain sockets, which another thread can interrupt."""

import socket
import ssl
from collections.abc import Iterator
from urllib.parse import urlsplit

from solrroute._net.http import wire
from solrroute._net.http.credentials import Credentials
from solrroute._net.http.exchange import Exchange, failure_from
from solrroute._net.http.idle import IdleConnections
from solrroute._net.http.messages import PROMPT_SECONDS, AttemptResult, Dispatch, Reply
from solrroute._net.http.parts import OpenReply


class SocketHttp:
    """Keeps connections alive between requests. Safe to share between threads."""

    def __init__(self) -> None:
        self._idle = IdleConnections[socket.socket]()
        self._contexts: dict[object, ssl.SSLContext] = {}

    def send(self, dispatch: Dispatch, exchange: Exchange) -> AttemptResult:
        return next(filter(None, self.steps(dispatch, exchange)))

    def steps(self, dispatch: Dispatch, exchange: Exchange) -> Iterator[AttemptResult | None]:
        """Yields None before anything that may take over `PROMPT_SECONDS`, and last the result."""
        request, credentials, timeouts = dispatch.request, dispatch.credentials, dispatch.timeouts
        is_prompt = dispatch.may_wait and request.body is None and not callable(credentials.token)
        if not is_prompt:
            yield None
        node = (base_url := dispatch.address(), credentials.verify, credentials.cert)
        # An idle connection has something to read only once the server has closed it.
        while (sock := self._idle.take(node)) and wire.has_input(sock):
            sock.close()
        keep = False
        result: AttemptResult
        try:
            if sock is None:
                is_prompt = False
                yield None
                sock = self.connect(base_url, credentials, timeouts[0], exchange)
            timeout = PROMPT_SECONDS if is_prompt else timeouts[1]
            response = wire.ask(sock, base_url, request, credentials, timeout, exchange)
            if is_prompt and (request.in_parts or not response.comes_whole()):
                yield None
                sock.settimeout(timeouts[1])
            limit, header = dispatch.max_reply_bytes, response.header
            if request.in_parts and response.has_status(200):
                rest = OpenReply(response.parts(limit), base_url, header(b"content-type"), sock)
                result = rest.read(exchange)
                sock = None if isinstance(result, Reply) else sock
            else:
                body, keep = response.read(limit), response.leaves_socket_usable
                retry_after = None if response.status == 200 else header(b"retry-after") or None
                result = Reply(response.status, body, retry_after, header(b"content-type"))
        except (OSError, UnicodeError) as error:
            result = failure_from(error, base_url, sent=exchange.sent)
        finally:
            if exchange.use(None) and sock and keep:
                self._idle.keep(node, sock)
            elif sock:
                sock.close()
        yield result

    def connect(
        self, base_url: str, credentials: Credentials, timeout: float, exchange: Exchange
    ) -> socket.socket:
        url = urlsplit(base_url)
        context = self._context(credentials) if url.scheme == "https" else None
        host, port = url.hostname or "", url.port or (443 if context else 80)
        sock = socket.create_connection((host, port), timeout)
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context:
                sock = context.wrap_socket(
                    sock, server_hostname=host, do_handshake_on_connect=False
                )
                # A frozen node accepts the connection, then never answers the handshake.
                if exchange.use(sock):
                    sock.do_handshake()
        except BaseException:
            exchange.use(None)
            sock.close()
            raise
        return sock

    def close(self) -> None:
        self._idle.close()

    def _context(self, credentials: Credentials) -> ssl.SSLContext:
        key = (credentials.verify, credentials.cert)
        return self._contexts.get(key) or self._contexts.setdefault(key, credentials.ssl_context())
