"""Makes a kazoo client for an ensemble, from settings that are checked once."""

import logging
import os
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from kazoo.client import KazooClient
from kazoo.handlers.threading import SequentialThreadingHandler
from kazoo.hosts import collect_hosts
from kazoo.retry import KazooRetry

from solrroute._net.http.credentials import Credentials, Tls
from solrroute._net.http.exchange import Exchange
from solrroute._net.zookeeper.protocol import drop_on_garbled_replies, look_up_hosts_side_by_side
from solrroute.errors import ConfigurationError

_MEMORY_SECONDS = 60.0


DEFAULT_SESSION_TIMEOUT = 15.0
_LONGEST_RECONNECT_PAUSE = 1.0


class Handler(SequentialThreadingHandler):  # type: ignore[misc]
    """kazoo gives a silent server most of the session's time-out, and a trickling one for ever.

    Here each has `server_timeout` seconds, doubled for each recent round in which all were slow.
    """

    def __init__(self, servers: int, server_timeout: float) -> None:
        super().__init__()
        self._servers, self._first_timeout = servers, server_timeout
        self._pid = os.getpid()
        self._connection: tuple[Exchange, float] | None = None  # and when it was made
        self._gave_up_at: deque[float] = deque(maxlen=10 * servers)

    def stop(self) -> None:
        # kazoo also runs this at exit, where a forked child would wait for its parent's threads.
        if os.getpid() == self._pid:
            super().stop()

    def create_connection(self, *, timeout: float, **options: Any) -> Any:
        self._connection = None
        if self._servers > 1:
            timeout = min(timeout, self._current_timeout())
        try:
            sock = super().create_connection(timeout=timeout, **options)
        except TimeoutError:
            self._gave_up_at.append(time.monotonic())
            raise
        exchange = Exchange()
        exchange.use(sock)
        self._connection = exchange, time.monotonic()
        return sock

    def leave_if_slow(self, waiting_since: float) -> None:
        now, connection = time.monotonic(), self._connection
        if connection and now - max(waiting_since, connection[1]) >= self._current_timeout():
            self._gave_up_at.append(now)
            self.leave()

    def leave(self) -> None:
        """Drop the connection. kazoo takes the session to the next server."""
        connection, self._connection = self._connection, None
        if connection:
            connection[0].abort()

    def _current_timeout(self) -> float:
        recent = sum(time.monotonic() - at < _MEMORY_SECONDS for at in self._gave_up_at.copy())
        return self._first_timeout * 2.0 ** (recent // self._servers)


@dataclass(frozen=True)
class Settings:
    hosts: str
    session_timeout: float
    auth: tuple[str, str] | None = field(repr=False)
    tls: Tls | None
    server_timeout: float = DEFAULT_SESSION_TIMEOUT  # seconds that a server may keep us waiting

    def __post_init__(self) -> None:
        if "@" in self.hosts or "://" in self.hosts:
            raise ConfigurationError(
                "A ZooKeeper connection string is host:port,host:port/chroot, "
                "with no scheme and no credentials."
            )
        if "," in self.chroot:
            raise ConfigurationError(
                f"The chroot is misplaced in {self.hosts!r}. "
                "It goes once, at the end: zk1:2181,zk2:2181/solr."
            )
        try:
            collect_hosts(self.hosts)
        except ValueError as error:
            raise ConfigurationError(
                f"{self.hosts!r} is no ZooKeeper connection string "
                f"(host:port,host:port/chroot): {error}."
            ) from error
        if not self.session_timeout > 0:
            raise ConfigurationError("session_timeout must be a positive number of seconds.")
        if self.auth is not None and (isinstance(self.auth, str) or len(self.auth) != 2):
            raise ConfigurationError("ZooKeeper credentials are a (user, password) pair.")
        if self.tls:
            Credentials.of(self.tls).ssl_context()  # kazoo would only log a file that is missing

    @property
    def chroot(self) -> str:
        return self.hosts.partition("/")[2].strip("/")

    @property
    def addresses(self) -> list[tuple[str, int]]:
        return list(collect_hosts(self.hosts)[0])

    def new_client(self, log: "KazooLog") -> Any:
        options: dict[str, Any] = {}
        if self.auth:
            options["auth_data"] = [("digest", ":".join(self.auth))]
        if tls := self.tls:
            files = {"ca": tls.ca, "certfile": tls.cert, "keyfile": tls.key or tls.cert}
            options |= {name: os.fspath(path) for name, path in files.items() if path}
            options |= {"use_ssl": True, "check_hostname": True}
        retry = KazooRetry(max_tries=-1, max_delay=_LONGEST_RECONNECT_PAUSE)
        hosts = self.hosts.replace(" ", "").rstrip("/")
        options["handler"] = Handler(len(self.addresses), self.server_timeout)
        client = KazooClient(
            hosts, self.session_timeout, connection_retry=retry, logger=log, **options
        )
        drop_on_garbled_replies(client)
        look_up_hosts_side_by_side(client)
        return client


class KazooLog(logging.LoggerAdapter[logging.Logger]):
    """Keeps two things that kazoo tells only its log: why it cannot connect, and its time-out.

    Drops its debug lines, which print credentials, and demotes the rest, which repeat each second.
    """

    def __init__(self) -> None:
        super().__init__(logging.getLogger("solrroute.zookeeper"))
        self.last_warning = "no answer yet"
        self.granted_timeout: float | None = None

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if level >= logging.WARNING and not str(msg).startswith("Transition"):
            self.last_warning = str(msg) % args
        if str(msg).startswith("Session created"):
            self.granted_timeout = int(str(args[2])) / 1000
        if level >= logging.INFO:
            super().log(logging.DEBUG, msg, *args, **kwargs)
