"""The adapter for callers who bring a requests `session` or `auth` object."""

import contextlib
import os
import weakref
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import requests
import urllib3
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3.exceptions import NewConnectionError

from solrroute._net.http import wire
from solrroute._net.http.body import Body, UnusableBody
from solrroute._net.http.credentials import Credentials
from solrroute._net.http.early_reply import listen_while_sending
from solrroute._net.http.exchange import Exchange, failure_from
from solrroute._net.http.idle import IdleConnections
from solrroute._net.http.messages import AttemptResult, Dispatch, Reply
from solrroute._net.http.parts import OpenReply

_used_in_process: "weakref.WeakKeyDictionary[BaseAdapter, int]" = weakref.WeakKeyDictionary()


class RequestsHttp:
    """requests hides its sockets, so an abandoned request waits on until its time-out."""

    def __init__(self) -> None:
        self._own_sessions = IdleConnections[requests.Session]()
        self._callers_connections = IdleConnections[_CallersConnection]()

    def send(self, dispatch: Dispatch, exchange: Exchange) -> AttemptResult:
        base_url, request, credentials = dispatch.address(), dispatch.request, dispatch.credentials
        lend = self._own_session if credentials.session is None else self._callers_session
        with lend(base_url, credentials) as session:
            adapter = session.get_adapter(base_url)
            if wire.has_large_body(request) and isinstance(adapter, HTTPAdapter):
                listen_while_sending(adapter)
            headers = wire.merged_headers(
                _defaults_for(session), request.headers, credentials.headers()
            )
            # As in pysolr, a session's own setting outranks `verify`. Passed on explicitly, because
            # otherwise REQUESTS_CA_BUNDLE would outrank both.
            verify = session.verify if credentials.session else credentials.authorities()
            # A hook may read the body, and may swap the response for another.
            read = partial(_read_body, dispatch, exchange)
            hooks = session.hooks.get("response") or []
            if not exchange.begin_sending():
                return exchange.abort()
            try:
                response = session.request(
                    request.method,
                    base_url + request.path,
                    data=request.body,
                    headers=headers,
                    auth=_keep_header if "Authorization" in headers else credentials.auth,
                    verify=verify if isinstance(verify, bool | None) else os.fspath(verify),
                    cert=credentials.cert,  # type: ignore[arg-type]
                    timeout=dispatch.timeouts,
                    allow_redirects=False,
                    stream=request.in_parts,
                    hooks={"response": [read, *([hooks] if callable(hooks) else hooks), read]},
                )
            except (requests.RequestException, urllib3.exceptions.HTTPError, UnusableBody) as error:
                return failure_from(error, base_url, sent=not _never_connected(error))
        retry_after, kind = map(response.headers.get, ("Retry-After", "Content-Type"))
        if _is_unread(response):
            parts = _parts(response, dispatch.max_reply_bytes)
            return OpenReply(parts, base_url, kind or "").read(exchange)
        return Reply(response.status_code, response.content, retry_after, kind or "")

    def close(self) -> None:
        self._own_sessions.close()
        self._callers_connections.close()

    @contextlib.contextmanager
    def _own_session(self, base_url: str, credentials: Credentials) -> Iterator[requests.Session]:
        """One connection, only ever for one auth object: NTLM and Negotiate log in a connection."""
        session = self._own_sessions.take(base_url, credentials.auth) or requests.Session()
        session.trust_env = False
        try:
            yield session
        finally:
            session.cookies.clear()  # one auth object may speak for many users
            self._own_sessions.keep(base_url, session, credentials.auth)

    @contextlib.contextmanager
    def _callers_session(
        self, base_url: str, credentials: Credentials
    ) -> Iterator[requests.Session]:
        assert credentials.session is not None
        adapter = credentials.session.get_adapter(base_url)
        if _used_in_process.setdefault(adapter, os.getpid()) != os.getpid():
            adapter.close()  # its pooled sockets are the parent's
            _used_in_process[adapter] = os.getpid()
        connection = self._callers_connections.take(base_url, adapter)
        try:
            yield credentials.session
        finally:
            connection = connection or _CallersConnection(adapter)
            self._callers_connections.keep(base_url, connection, adapter)


class _CallersConnection:
    """Stands for a connection in the caller's session, which can only drop all its idle ones."""

    def __init__(self, adapter: BaseAdapter) -> None:
        self._adapter = adapter

    def close(self) -> None:
        if isinstance(self._adapter, HTTPAdapter):
            HTTPAdapter.close(self._adapter)  # a subclass's `close` may be final


def _defaults_for(session: requests.Session) -> dict[str, str]:
    """Our headers, unless the session names its own agent or turns compression off."""
    headers = dict(wire.DEFAULT_HEADERS)
    if session.headers.get("User-Agent") not in (None, requests.utils.default_user_agent()):
        del headers["User-Agent"]
    if session.headers.get("Accept-Encoding") == "identity":
        del headers["Accept-Encoding"]
    return headers


def _is_unread(response: requests.Response) -> bool:
    is_unread = vars(response).get("_content") is False
    return is_unread and isinstance(response.raw, urllib3.HTTPResponse)


def _growing_body(response: requests.Response, limit: int | None) -> Iterator[Body]:
    with response:
        encoding = response.headers.get("Content-Encoding", "")
        yield (body := Body(encoding, str(response.raw.length_remaining), limit))
        for piece in response.raw.stream(wire.RECEIVE_BYTES, decode_content=False):
            body.add(piece)
            yield body


def _parts(response: requests.Response, limit: int | None) -> Generator[bytes, None, None]:
    try:
        yield from map(Body.take, _growing_body(response, limit))
    except urllib3.exceptions.HTTPError as error:
        raise UnusableBody(str(error)) from error


def _read_body(
    dispatch: Dispatch, exchange: Exchange, response: requests.Response, **_: Any
) -> None:
    """A response hook. Left to itself, requests reads without a limit, even for a redirect."""
    if not _is_unread(response) or (dispatch.request.in_parts and response.status_code == 200):
        return
    with response:
        for body in _growing_body(response, dispatch.max_reply_bytes):  # noqa: B007
            if not exchange.use(None):
                raise UnusableBody("we stopped waiting")
        vars(response).update(_content=body.finish(), _content_consumed=True)


def _keep_header(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """Stands in for `auth`, so that neither the session's nor .netrc's replaces our header."""
    return request


def _never_connected(error: Exception) -> bool:
    reason = getattr(error.args[0], "reason", None) if error.args else None
    return isinstance(error, requests.ConnectTimeout) or isinstance(reason, NewConnectionError)
