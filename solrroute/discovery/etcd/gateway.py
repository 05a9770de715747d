"""Calls to etcd's JSON gateway: members in turn, a login, and one deadline.

Requests run on worker threads, so that the caller leaves at its deadline whatever hangs. A member
that is slow may still finish while the next is asked; the first good answer counts.
"""

import queue
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any, TypeVar

import orjson

from solrroute._net.clock import backoff
from solrroute._net.http import wire
from solrroute._net.http.credentials import Credentials, Tls
from solrroute._net.http.exchange import Exchange, failure_from
from solrroute._net.http.messages import Dispatch, Failure, Reply, Request
from solrroute._net.http.sockets import SocketHttp
from solrroute._net.streams import Signal
from solrroute._net.threads import Workers
from solrroute.discovery.etcd.replies import Json, Reader, read_token
from solrroute.discovery.store import RETRY_PAUSES, SERVER_TIMEOUT
from solrroute.errors import ClosedError, ConfigurationError, RejectedError, UnavailableError

T = TypeVar("T")

# Without this, a member that has no leader stalls reads and lets watches go quiet.
_HEADERS = {"Content-Type": "application/json", "Grpc-Metadata-hasleader": "true"}
_NEEDS_LOGIN = ("invalid auth token", "user name is empty", "revision of auth store is old")
_GRPC_ERROR_CODES = range(1, 17)
_MOST_DOUBLINGS = 10


class WasSent:
    """Set by a call if an attempt whose answer it did not use may have been applied."""

    value = False


@dataclass(kw_only=True)
class _Refusal(Failure):
    status: int
    by_etcd: bool  # or else by a proxy, which says nothing about the other members


class Gateway:
    """Keeps to one endpoint while it answers. Safe to share between threads."""

    def __init__(self, hosts: Sequence[str], auth: tuple[str, str] | None, tls: Tls | None) -> None:
        scheme = "https" if tls else "http"
        self.endpoints = [f"{scheme}://{host}" for host in dict.fromkeys(hosts)]
        self.current = self.endpoints[0]
        self._credentials = Credentials.of(tls)
        self._auth, self._token = auth, ""
        self._http, self._workers = SocketHttp(), Workers()
        self._random = Random()
        self._closed, self._closing = False, Signal()

    def close(self) -> None:
        self._closed = True
        self._closing.fire()
        self._workers.close()
        self._http.close()

    def call(
        self,
        path: str,
        body: Json,
        read: Reader[T],
        deadline: float,
        server_timeout: float = SERVER_TIMEOUT,
        sent: WasSent | None = None,
    ) -> T:
        """What `read` makes of the first reply that it accepts."""
        ask = partial(self._ask_in_turn, deadline=deadline, server_timeout=server_timeout)
        try:
            return ask(_request(path, body, self._token), read, sent or WasSent())
        except RejectedError as error:
            if not (self._auth and _needs_login(str(error))):
                raise
        login = {"name": self._auth[0], "password": self._auth[1]}
        self._token = ask(_request("auth/authenticate", login), read_token, WasSent())
        return ask(_request(path, body, self._token), read, sent or WasSent())

    def watch(
        self, endpoint: str, body: Json, read: Reader[T], deliver: Callable[[T | Failure], None]
    ) -> Exchange:
        """Deliver the replies of a watch from another thread, and last why it ended."""
        exchange, request = Exchange(), _request("watch", body, self._token)

        def listen() -> None:
            credentials = self._credentials
            try:
                with self._http.connect(endpoint, credentials, SERVER_TIMEOUT, exchange) as sock:
                    response = wire.ask(sock, endpoint, request, credentials, None, exchange)
                    for line in response.lines():
                        answer = _understand(Reply(response.status, line), read)
                        if isinstance(answer, Failure):
                            raise ConnectionError(answer.reason)
                        deliver(answer)
                raise ConnectionError("the stream ended")
            except Exception as error:
                deliver(failure_from(error, endpoint, sent=True))

        self._workers.run(listen)
        return exchange

    def pause(self, failures: int) -> float:
        """How long to wait after this many failures in a row: only between rounds."""
        rounds, rest = divmod(failures, len(self.endpoints))
        return 0 if rest else backoff(rounds, *RETRY_PAUSES, self._random)

    def move_on_from(self, endpoint: str) -> None:
        if self.current == endpoint:
            self.current = self._after(endpoint)

    def _after(self, endpoint: str) -> str:
        return self.endpoints[(self.endpoints.index(endpoint) + 1) % len(self.endpoints)]

    def _ask_in_turn(
        self,
        request: Request,
        read: Reader[T],
        sent: WasSent,
        deadline: float,
        server_timeout: float,
    ) -> T:
        members = len(self.endpoints)
        longest_turn = (deadline - time.monotonic()) / members  # so that each member gets one
        answers: queue.SimpleQueue[tuple[str, Any] | None] = queue.SimpleQueue()
        waiting_for: dict[str, Exchange] = {}
        reasons: dict[str, str] = {}
        refusing: set[str] = set()
        endpoint, turns, turn_ends_at = self.current, 0, 0.0
        self._closing.listen(wake := partial(answers.put, None))
        try:
            while not self._closed and (now := time.monotonic()) < deadline:
                if now >= turn_ends_at:
                    if turns:
                        self.move_on_from(endpoint)
                        endpoint = self._after(endpoint)
                    wait = server_timeout * 2 ** min(turns // members, _MOST_DOUBLINGS)
                    turns, turn_ends_at = turns + 1, now + min(wait, longest_turn)
                    if endpoint not in waiting_for:
                        reasons.setdefault(endpoint, "no whole answer came in time")
                        waiting_for[endpoint] = exchange = Exchange()
                        self._start(endpoint, request, read, wait, exchange, answers.put)
                try:
                    arrived = answers.get(timeout=min(turn_ends_at, deadline) - now)
                except queue.Empty:
                    continue
                if arrived is None:
                    continue
                sender, answer = arrived
                del waiting_for[sender]
                if isinstance(answer, ConfigurationError):
                    raise answer
                if isinstance(answer, _Refusal):
                    refusing.add(sender)
                    if answer.by_etcd or len(refusing) == members:
                        message = f"etcd at {sender} refused the request: {answer.reason}"
                        raise RejectedError(message, answer.status)
                if not isinstance(answer, Failure):
                    self.current = sender
                    result: T = answer
                    return result
                sent.value |= answer.sent
                reasons[sender] = answer.reason
                if sender == endpoint:
                    turn_ends_at = time.monotonic() + self.pause(turns)
        finally:
            self._closing.forget(wake)
            for exchange in waiting_for.values():
                sent.value |= exchange.abort().sent
        if self._closed:
            raise ClosedError("This Registry is closed.")
        details = "; ".join(f"{endpoint}: {why}" for endpoint, why in reasons.items())
        raise UnavailableError(f"Cannot reach etcd ({details or 'the time ran out'}).")

    def _start(
        self,
        endpoint: str,
        request: Request,
        read: Reader[object],
        timeout: float,
        exchange: Exchange,
        arrive: Callable[[tuple[str, object]], None],
    ) -> None:
        dispatch = Dispatch(lambda: endpoint, request, self._credentials, (timeout, timeout))

        def ask() -> None:
            answer: object
            try:
                reply = self._http.send(dispatch, exchange)
                answer = reply if isinstance(reply, Failure) else _understand(reply, read)
            except Exception as error:
                is_our_fault = isinstance(error, ConfigurationError) and not exchange.sent
                answer = error if is_our_fault else Failure(exchange.sent, repr(error))
            arrive((endpoint, answer))

        try:
            self._workers.run(ask)
        except RuntimeError:  # Python 3.12 starts no thread at exit, when entries are withdrawn
            ask()


def _request(path: str, body: Json, token: str = "") -> Request:
    headers = {**_HEADERS, "Authorization": token} if token else _HEADERS
    return Request("POST", f"/v3/{path}", orjson.dumps(body), headers)


def _understand(reply: Reply, read: Reader[T]) -> T | Failure:
    status, document = reply.status, reply.json_object()
    if status == 200 and "error" not in document:
        result = document.get("result", document)
        if not (isinstance(result, dict) and "header" in result):
            return Failure(True, "this is not etcd's v3 gateway")
        try:
            return read(result)
        except ValueError as error:
            return Failure(True, f"the reply is not like etcd's: {error}")
    # A streaming call wraps its error.
    details = document["error"] if isinstance(document.get("error"), dict) else document
    message = str(
        details.get("message") or f"HTTP {status}; is this etcd's v3 gateway, and is TLS set?"
    )
    if _needs_login(message):
        return _Refusal(False, message, status=status, by_etcd=True)
    if not 300 <= status < 500 or status in (408, 429, 499):
        return Failure("no leader" not in message, message)
    return _Refusal(False, message, status=status, by_etcd=details.get("code") in _GRPC_ERROR_CODES)


def _needs_login(message: str) -> bool:
    return any(words in message for words in _NEEDS_LOGIN)
