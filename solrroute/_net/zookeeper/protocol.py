"""What we need of ZooKeeper's protocol and kazoo has no call for, through its private parts."""

import random
import socket
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from kazoo.exceptions import EXCEPTIONS, ConnectionDropped, KazooException, NoNodeError
from kazoo.protocol.paths import _prefix_root
from kazoo.protocol.serialization import (
    GetData,
    MultiHeader,
    int_struct,
    read_buffer,
    stat_struct,
    write_string,
)

from solrroute._net.threads import start_thread

_WAIT_FOR_LOOKUPS = 0.5  # seconds


def remove_watch(client: Any, path: str, watcher: object, *, on_children: bool) -> Any:
    """The pending answer, or None if the application watches this path too."""
    table = client._child_watchers if on_children else client._data_watchers
    full_path = _prefix_root(client.chroot, path)
    watchers = table.get(full_path, set())
    watchers.discard(watcher)
    if watchers:
        return None
    table.pop(full_path, None)
    return _send(client, _RemoveWatches(full_path, 1 if on_children else 2))


def get_many(client: Any, paths: Sequence[str]) -> Any:
    """The pending data of each node, None where it is absent. Needs ZooKeeper 3.6."""
    return _send(client, _MultiRead([_prefix_root(client.chroot, path) for path in paths]))


def drop_on_garbled_replies(client: Any) -> None:
    """Have kazoo go to the next server, where its connection thread would die of the error."""
    read = client._connection._read_socket

    def read_or_drop(timeout: float) -> Any:
        try:
            return read(timeout)
        except (KazooException, client.handler.timeout_exception):
            raise
        except Exception as error:
            raise ConnectionDropped(f"the reply is garbled: {error!r}") from error

    client._connection._read_socket = read_or_drop


def look_up_hosts_side_by_side(client: Any) -> None:
    """kazoo looks up every name before it tries any, so one lookup that hangs would stop all."""
    lookups: dict[tuple[str, int], Future[list[Any]]] = {}

    def look_up(address: tuple[str, int], result: Future[list[Any]]) -> None:
        try:
            result.set_result(socket.getaddrinfo(*address, proto=socket.IPPROTO_TCP))
        except (OSError, UnicodeError) as error:
            client.logger.warning("Cannot resolve %s: %s", address[0], error)
            result.set_result([])

    def expand() -> list[tuple[str, str, int]]:
        for address in set(client.hosts) - lookups.keys():
            lookups[address] = Future()
            start_thread("lookup", partial(look_up, address, lookups[address]))
        wait(lookups.values(), _WAIT_FOR_LOOKUPS)
        # One that is still out is kept for the next round.
        done = {at: lookups.pop(at).result() for at in list(lookups) if lookups[at].done()}
        for host, _ in lookups:
            client.logger.warning("The lookup of %s has not ended", host)
        found = [
            (host, each[4][0], port) for (host, port), results in done.items() for each in results
        ]
        return random.sample(found, len(found))

    client._connection._expand_client_hosts = expand


def _send(client: Any, request: object) -> Any:
    pending = client.handler.async_result()
    client._call(request, pending)
    return pending


@dataclass
class _RemoveWatches:
    path: str
    watcher_type: int
    type = 18

    def serialize(self) -> bytes:
        return bytes(write_string(self.path) + int_struct.pack(self.watcher_type))

    def deserialize(self, buffer: bytes, offset: int) -> bool:
        return True


@dataclass
class _MultiRead:
    paths: Sequence[str]
    type = 22

    def serialize(self) -> bytes:
        header, end = MultiHeader(GetData.type, False, -1), MultiHeader(-1, True, -1)
        reads = (header.serialize() + GetData(path, None).serialize() for path in self.paths)
        return b"".join([*reads, end.serialize()])

    def deserialize(self, buffer: bytes, offset: int) -> list[bytes | None]:
        values: list[bytes | None] = []
        for _ in self.paths:
            header, offset = MultiHeader.deserialize(buffer, offset)
            if header.type == GetData.type:
                data, offset = read_buffer(buffer, offset)
                values.append(data or b"")
                offset += stat_struct.size
            elif header.err == NoNodeError.code:
                values.append(None)
                offset += int_struct.size
            else:
                raise EXCEPTIONS[header.err]()
        return values
