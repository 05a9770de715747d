"""Keys, transactions and leases in etcd."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from solrroute._net.http.credentials import Tls
from solrroute.discovery.etcd.gateway import Gateway, WasSent
from solrroute.discovery.etcd.replies import (
    Json,
    Keys,
    Reader,
    b64,
    read_grant,
    read_succeeded,
    read_ttl,
)
from solrroute.discovery.etcd.watch import Watch
from solrroute.discovery.store import Claim, Listener, renewal_timeout, unknown_put, unknown_swap
from solrroute.errors import ClosedError, SolrRouteError, UnavailableError

T = TypeVar("T")


class EtcdStore:
    def __init__(
        self, hosts: Sequence[str], auth: tuple[str, str] | None, tls: Tls | None, timeout: float
    ) -> None:
        self._new_gateway = partial(Gateway, hosts, auth, tls)
        self._gateway, self._timeout = self._new_gateway(), timeout
        self._watches: set[Watch] = set()

    def read_below(self, key: str, depth: int, deadline: float) -> Mapping[str, bytes]:
        keys = Keys(key, depth)
        listing = self._gateway.call("kv/range", keys.range, keys.read_listing, deadline)
        return {pair.key: pair.value for pair in listing.pairs}

    def watch(self, key: str, depth: int, listener: Listener) -> Callable[[], None]:
        def stop() -> None:
            watch.stop()
            self._watches.discard(watch)

        watch = Watch(self._gateway, Keys(key, depth), listener)
        self._watches.add(watch)
        return stop

    def get(self, key: str, deadline: float) -> tuple[bytes, int] | None:
        keys = Keys(key)
        pairs = self._gateway.call("kv/range", keys.range, keys.read_listing, deadline).pairs
        return (pairs[0].value, pairs[0].revision) if pairs else None

    def put(self, key: str, value: bytes | None, deadline: float) -> None:
        # Each attempt is tied to a revision. Otherwise one that was left on a frozen member
        # could overwrite a later value when that member wakes.
        sent = WasSent()
        try:
            while True:
                present, version = self.get(key, deadline) or (None, None)
                if sent.value and present == value:
                    return
                if self._swap(key, version, value, deadline, sent):
                    return
        except SolrRouteError as error:
            if sent.value:
                raise unknown_put(key, error) from error
            raise

    def swap(self, key: str, version: int | None, value: bytes | None, deadline: float) -> bool:
        sent = WasSent()
        try:
            swapped = self._swap(key, version, value, deadline, sent)
        except SolrRouteError as error:
            if sent.value:
                raise unknown_swap(key) from error
            raise
        if sent.value and not swapped:
            raise unknown_swap(key)  # the change in the way may be our own
        return swapped

    def claim(self, key: str, value: bytes, ttl: float, on_change: Callable[[], None]) -> Claim:
        gateway = self._new_gateway()
        gateway.current = self._gateway.current
        return _Lease(gateway, key, value, ttl, on_change, self._timeout)

    def close(self) -> None:
        for watch in self._watches.copy():
            watch.stop()
        self._gateway.close()

    def _swap(
        self, key: str, version: int | None, value: bytes | None, deadline: float, sent: WasSent
    ) -> bool:
        change = _put_if(key, version, value)
        return self._gateway.call("kv/txn", change, read_succeeded, deadline, sent=sent)


class _Lease:
    """Has a gateway of its own, so that it can be withdrawn whatever else has closed."""

    def __init__(
        self,
        gateway: Gateway,
        key: str,
        value: bytes,
        ttl: float,
        on_change: Callable[[], None],
        timeout: float,
    ) -> None:
        self._gateway, self._keys, self._value, self._ttl = gateway, Keys(key), value, ttl
        self._id: int | None = None
        self._entry_lease_id: int | None = None  # differs from `_id` until the entry has moved
        self._granted_in_term: int | None = None
        self._closing = False
        self._granting = threading.Lock()
        self._server_timeout = renewal_timeout(ttl)
        # One round of the members, after which the caller decides when to try again.
        self._call_timeout = min(timeout, self._server_timeout * (len(gateway.endpoints) + 0.5))
        self._watch = Watch(gateway, self._keys, lambda _: on_change())

    def renew(self) -> float:
        ttl = self._call("lease/keepalive", {"ID": str(self._id)}, read_ttl) if self._id else 0
        return ttl if ttl > 0 else self._grant()

    def hold(self, *, take_over: bool) -> bool | None:
        listing = self._call("kv/range", self._keys.range, self._keys.read_listing)
        if listing.header.term != self._granted_in_term:
            # A frozen leader of etcd 3.4 wakes and revokes the leases that it saw go
            # unrenewed. So after an election the entry moves to one that it never saw.
            self._grant()
        found = listing.pairs[0] if listing.pairs else None
        if found and found.lease == self._id:
            self._entry_lease_id = self._id
            return True
        is_ours = found is not None and found.value == self._value
        if found and not (take_over or is_ours):
            return False
        version = found.revision if found else None
        change = _put_if(self._keys.key, version, self._value, lease=str(self._id))
        if not self._call("kv/txn", change, read_succeeded):
            raise UnavailableError(f"Another client keeps changing {self._keys.key}.")
        self._entry_lease_id = self._id
        return is_ours or None

    def close(self) -> None:
        with self._granting:
            self._closing = True
        self._watch.stop()
        deadline = time.monotonic() + self._call_timeout
        for lease_id in dict.fromkeys(filter(None, (self._entry_lease_id, self._id))):
            with contextlib.suppress(SolrRouteError):  # then the entry goes when the lease runs out
                lease = {"ID": str(lease_id)}
                self._gateway.call("lease/revoke", lease, dict, deadline, self._server_timeout)
        self._gateway.close()

    def _grant(self) -> int:
        lease = self._call("lease/grant", {"TTL": math.ceil(self._ttl)}, read_grant)
        with self._granting:
            if self._closing:
                raise ClosedError("This registration is closed.")
            self._id, self._granted_in_term = lease.id, lease.term
        return lease.ttl

    def _call(self, path: str, body: Json, read: Reader[T]) -> T:
        deadline = time.monotonic() + self._call_timeout
        return self._gateway.call(path, body, read, deadline, self._server_timeout)


def _put_if(key: str, version: int | None, value: bytes | None, **more: object) -> Json:
    if value is None:
        change: Json = {"request_delete_range": {"key": b64(key)}}
    else:
        change = {"request_put": {"key": b64(key), "value": b64(value), **more}}
    unchanged = {"key": b64(key), "target": "MOD", "result": "EQUAL", "mod_revision": version or 0}
    return {"compare": [unchanged], "success": [change]}
