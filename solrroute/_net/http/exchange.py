"""What every HTTP adapter shares: a handle to walk away by, and the wording of failures."""

import contextlib
import socket
import ssl
import struct
import threading

from solrroute._net.http.body import BodyTooLarge
from solrroute._net.http.messages import Failure

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Exchange:
    """One request on its way. `abort` and `begin_sending` agree on whether it was sent."""

    __slots__ = ("_aborted", "_lock", "_socket", "sent")

    def __init__(self) -> None:
        self.sent = False
        self._aborted = False
        self._socket: socket.socket | None = None
        self._lock = threading.Lock()

    def use(self, sock: socket.socket | None) -> bool:
        """Name the socket that an abort must interrupt. Returns False if already aborted."""
        with self._lock:
            self._socket = sock
            return not self._aborted

    def begin_sending(self, sock: socket.socket | None = None) -> bool:
        """Returns False if nothing may be sent any more."""
        with self._lock:
            self._socket = sock
            self.sent = self.sent or not self._aborted
            return not self._aborted

    def abort(self) -> Failure:
        with self._lock:
            self._aborted = True
            if self._socket is not None:
                with contextlib.suppress(OSError):
                    discard_unsent(self._socket)
                    # Below TLS, whose own shutdown is not safe beside a thread that is reading.
                    socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
            return Failure(self.sent, "we stopped waiting", timed_out=True)


def discard_unsent(sock: socket.socket) -> None:
    """Make closing the socket drop what it still holds, so a frozen node never gets that part."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


def failure_from(error: BaseException, url: str, *, sent: bool) -> Failure:
    """Describe the network error behind whatever an HTTP library raised."""
    if isinstance(error, BodyTooLarge):
        return Failure(True, str(error), too_large=True)
    while not isinstance(error, socket.gaierror | ssl.SSLError | TimeoutError) and (
        cause := error.__cause__ or error.__context__
    ):
        error = cause
    if isinstance(error, socket.gaierror):
        remedy = "if Solr advertises names that only its own network knows, pass rewrite_url="
        return Failure(sent, f"the host of {url} does not resolve; {remedy}", cause=error)
    reason = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ssl.SSLCertVerificationError):
        return Failure(False, reason, lasting=True, cause=error)
    # Under TLS 1.3 a server refuses a client's certificate only after the request has left.
    refused = isinstance(error, ssl.SSLError) and "CERTIFICATE" in str(error.reason)
    return Failure(sent, reason, isinstance(error, TimeoutError), lasting=refused, cause=error)
