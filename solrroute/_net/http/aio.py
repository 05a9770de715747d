"""The asyncio adapter, and the only home of aiohttp."""

import asyncio
import contextlib
import functools
import ssl
import weakref
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from typing import Any

import aiohttp
from yarl import URL

from solrroute._net.http import idle, wire
from solrroute._net.http.body import Body
from solrroute._net.http.credentials import Credentials
from solrroute._net.http.exchange import discard_unsent, failure_from
from solrroute._net.http.messages import (
    Abortable,
    Arrive,
    AttemptResult,
    Dispatch,
    Failure,
    Http,
    Reply,
)

# aiohttp looks for expired connections once in each keep-alive period, up to a second late. So
# the period has to be under half of the limit.
_KEEP_ALIVE_SHARE = 0.45


class _Exchange:
    task: "asyncio.Task[None]"
    sent = False
    connection: Any = None

    def abort(self) -> Failure:
        # An ordinary close would go on sending what is buffered.
        if self.connection and (transport := self.connection.transport):
            with contextlib.suppress(OSError):
                if sock := transport.get_extra_info("socket"):
                    discard_unsent(sock)
            transport.abort()
        self.task.cancel()
        return Failure(self.sent, "we stopped waiting", timed_out=True)


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


class _Connector(aiohttp.TCPConnector):
    """Notes the moment from which a request counts as sent."""

    async def connect(self, *args: Any, **kwargs: Any) -> Any:
        exchange = _exchange.get()
        if exchange.sent:
            # aiohttp would repeat a GET by itself; that is for the failover machine to decide.
            raise ConnectionResetError("the server closed the connection")
        exchange.connection = await super().connect(*args, **kwargs)
        exchange.sent = True
        return exchange.connection


@functools.lru_cache(maxsize=16)
def _timeout(to_connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=to_connect)


class AioHttp:
    """Belongs to the event loop that it was made on, and closes when that shuts down."""

    def __init__(self, on_closing: Callable[[asyncio.AbstractEventLoop], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._on_closing = on_closing
        self._contexts: dict[object, asyncio.Future[ssl.SSLContext]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._session = aiohttp.ClientSession(
            # No cap, or requests stuck on a frozen node would keep their successors waiting.
            connector=_Connector(
                limit=0, keepalive_timeout=_KEEP_ALIVE_SHARE * idle.MAX_IDLE_SECONDS
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )
        # A loop tells nobody that it is ending, but it does close every suspended generator.
        self._lifetime = self._close_at_shutdown()
        with contextlib.suppress(StopIteration):
            self._lifetime.asend(None).send(None)

    def launch(self, dispatch: Dispatch, arrive: Arrive) -> _Exchange:
        async def work() -> None:
            _exchange.set(exchange)
            try:
                arrive(await self._send(dispatch, exchange))
            except Exception as error:
                arrive(error)

        exchange = _Exchange()
        exchange.task = self.loop.create_task(work())
        self._tasks.add(exchange.task)
        exchange.task.add_done_callback(self._tasks.discard)
        return exchange

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._close_when_quiet()
        if not self._lifetime.ag_running:  # type: ignore[attr-defined]
            await self._lifetime.aclose()

    def close_soon(self) -> None:
        """From any thread."""
        try:
            self.loop.call_soon_threadsafe(self._start_closing)
        except RuntimeError:
            # The loop was closed without a shutdown, so aiohttp has nothing to wait for.
            self._on_closing(self.loop)
            with contextlib.suppress(StopIteration):
                self._session.close().send(None)

    def _start_closing(self) -> None:
        self._closing = self.loop.create_task(self.close())

    async def _close_at_shutdown(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if not self._session.closed:
                await self._close_when_quiet()

    async def _close_when_quiet(self) -> None:
        self._on_closing(self.loop)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._session.close()

    async def _send(self, dispatch: Dispatch, exchange: _Exchange) -> AttemptResult:
        address, request, credentials = dispatch.address(), dispatch.request, dispatch.credentials
        tls = await self._ssl_context(credentials) if address.startswith("https") else True
        try:
            async with self._session.request(
                request.method,
                URL(address + request.path, encoded=True),
                data=request.body,
                headers=wire.merged_headers(
                    wire.DEFAULT_HEADERS, request.headers, credentials.headers()
                ),
                ssl=tls,
                allow_redirects=False,
                timeout=_timeout(dispatch.timeouts[0]),
            ) as response:
                header, content = response.headers.get, response.content
                length = "" if content.at_eof() else header("Content-Length", "")
                body = Body(header("Content-Encoding", ""), length, dispatch.max_reply_bytes)
                while not content.at_eof():
                    body.add(await content.readany())
                kind = header("Content-Type", "")
                return Reply(response.status, body.finish(), header("Retry-After"), kind)
        except aiohttp.ClientResponseError:  # its text could quote our headers
            return Failure(exchange.sent, "the reply is not HTTP")
        except (aiohttp.ClientError, OSError) as error:
            return failure_from(error, address, sent=exchange.sent)

    async def _ssl_context(self, credentials: Credentials) -> ssl.SSLContext:
        key = (credentials.verify, credentials.cert)
        if key not in self._contexts:
            # On a thread, since it reads files.
            self._contexts[key] = self.loop.run_in_executor(None, credentials.ssl_context)
        try:
            return await asyncio.shield(self._contexts[key])
        except Exception:
            self._contexts.pop(key, None)
            raise


class AdapterPerLoop:
    """An adapter for each event loop that asks. It holds on to no loop that has shut down."""

    def __init__(self) -> None:
        self._open: dict[asyncio.AbstractEventLoop, AioHttp] = {}
        self._finished = weakref.WeakSet[asyncio.AbstractEventLoop]()

    def launch(self, threads: Http, dispatch: Dispatch, arrive: Arrive) -> Abortable:
        """Only the blocking adapters read in parts, or cope with a large body being refused."""
        is_special = dispatch.request.in_parts or wire.has_large_body(dispatch.request)
        needs_thread = is_special or dispatch.credentials.needs_requests
        adapter = threads if needs_thread else self._for_this_loop() or threads
        return adapter.launch(dispatch, arrive)

    def _for_this_loop(self) -> AioHttp | None:
        """None once the running loop's adapter has begun to close."""
        loop = asyncio.get_running_loop()
        if loop not in self._open and loop not in self._finished:
            for adapter in self._open.copy().values():
                if adapter.loop.is_closed():
                    adapter.close_soon()
            self._open[loop] = AioHttp(self._forget)
        return self._open.get(loop)

    async def close(self) -> None:
        if adapter := self._open.get(asyncio.get_running_loop()):
            await adapter.close()
        self.close_soon()

    def close_soon(self) -> None:
        for adapter in self._open.copy().values():
            adapter.close_soon()

    def _forget(self, loop: asyncio.AbstractEventLoop) -> None:
        self._finished.add(loop)
        self._open.pop(loop, None)
