"""A reply that is read a part at a time. Each further part is asked for like a request."""

import socket
import threading
from collections.abc import Generator
from dataclasses import dataclass, field

from solrroute._net.http.exchange import Exchange, failure_from
from solrroute._net.http.messages import AttemptResult, Reply


@dataclass(eq=False, slots=True)
class OpenReply:
    """A 200 whose body goes on. Its connection is never reused, as an abort may come late."""

    parts: Generator[bytes, None, None]  # its end closes the connection
    base_url: str
    content_type: str
    sock: socket.socket | None = None  # for an abort to interrupt
    _is_closed: bool = False
    _in_use: threading.Lock = field(default_factory=threading.Lock)

    def read(self, exchange: Exchange) -> AttemptResult:
        try:
            with self._in_use:
                if not exchange.begin_sending(self.sock):
                    self.parts.close()
                    raise ConnectionAbortedError
                part = next(filter(None, self.parts), b"")
        except OSError as error:
            return failure_from(error, self.base_url, sent=True)
        if self._is_closed:
            self.close()
        return Reply(200, part, None, self.content_type, self if part else None)

    def close(self) -> None:
        """If a thread is reading, that is left to it."""
        self._is_closed = True
        if self._in_use.acquire(blocking=False):
            self.parts.close()
            self._in_use.release()
