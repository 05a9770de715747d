"""Lets requests hear a reply that comes while it is still sending a large body.

urllib3 does not listen until it has sent everything. Under TLS it also drops the reply if the
server closes the connection meanwhile.
"""

import http.client
import io
import socket
from functools import partial
from typing import Any

import urllib3
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection

from solrroute._net.http import wire


def listen_while_sending(adapter: HTTPAdapter) -> None:
    """Connection classes that the caller chose are left alone."""
    manager = adapter.poolmanager
    if manager.pool_classes_by_scheme is urllib3.poolmanager.pool_classes_by_scheme:
        manager.pool_classes_by_scheme = {"http": _Pool, "https": _TlsPool}
        manager.clear()


class _Connection(HTTPConnection):
    def send(self, data: Any) -> None:
        is_large = isinstance(data, bytes) and len(data) > wire.LARGE_BODY_BYTES
        if not (is_large and isinstance(self.sock, socket.socket)):
            with wire.UNLESS_SERVER_CLOSES:
                super().send(data)
        elif heard := wire.send_while_listening(self.sock, data):
            self.response_class = partial(_EarlyResponse, heard)  # type: ignore[assignment]

    def close(self) -> None:
        vars(self).pop("response_class", None)  # this object may connect again
        super().close()


class _TlsConnection(_Connection, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TlsConnection


class _EarlyResponse(http.client.HTTPResponse):
    def __init__(self, heard: bytes, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fp = io.BufferedReader(_Resumed(heard, self.fp))

    def begin(self) -> None:
        super().begin()
        self.will_close = True  # the server may still expect the rest of the body


class _Resumed(io.RawIOBase):
    """What was heard already, then the rest."""

    def __init__(self, heard: bytes, rest: io.BufferedReader) -> None:
        self._heard, self._rest = io.BytesIO(heard), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._heard.readinto(buffer) or self._rest.readinto1(buffer)

    def close(self) -> None:
        self._rest.close()
        super().close()
