"""The registry, whichever back end it is on."""

import json
import logging
import time
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, TypeVar

from reactivex import Observable

from solrroute._net.http.credentials import Tls
from solrroute._net.streams import Mailbox, observable
from solrroute._net.threads import ClosesOnExit, PerProcess, run_together, start_thread
from solrroute.discovery import layout
from solrroute.discovery.address import Address
from solrroute.discovery.instance import Instance, comparable, encode_value, is_plain_host
from solrroute.discovery.registration import Registration, open_registrations
from solrroute.discovery.store import MAX_TTL
from solrroute.errors import ConfigurationError, ConflictError, check_above_zero

T = TypeVar("T")

DEFAULT_TTL = 60.0
DEFAULT_TIMEOUT = 10.0

# What a setting can hold. None is left out, since it stands for a setting that is absent.
SettingValue = str | int | float | bool | list[Any] | tuple[object, ...] | Mapping[str, object]

_ANYTHING: Any = object()

_log = logging.getLogger("solrroute")


class Registry(ClosesOnExit):
    """Registers and finds the instances of services, and stores settings, on etcd or ZooKeeper.

    Make one with `Registry.connect`, and end it with `close()` or a `with` block. It is safe to
    share between threads and to use after a fork. It can be pickled, with its credentials.

    A call raises `UnavailableError` if no server answers within the registry's `timeout`,
    `RejectedError` if the server refuses it, and `ClosedError` after `close()`. The name of a
    service, zone or setting is any text of 1 to 255 characters; others raise `ConfigurationError`.
    """

    def __init__(self, address: Address, timeout: float) -> None:
        self._address, self._timeout = address, timeout
        self._store = PerProcess(self, partial(address.open, timeout))

    @classmethod
    def connect(
        cls,
        url: str,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        auth: tuple[str, str] | None = None,
        tls: Tls | None = None,
        lazy: bool = False,
    ) -> Self:
        """Connect to a registry, and return once it has answered.

        Args:
            url: `etcd://host:port,host:port/root` or `zk://host:port,host:port/root`. The port
                defaults to 2379 or 2181. All keys are kept below the root, by default `/services`.
            timeout: The seconds that each call may take, including this one.
            auth: A (user, password) pair. It outranks a `user:password@` in the URL.
            tls: Turns TLS on, and names the certificate files.
            lazy: Return at once, without checking that the registry can be reached.

        Raises:
            ConfigurationError: The URL is malformed, or a TLS file cannot be loaded.
            RejectedError: The server refused the credentials.
            UnavailableError: No server answered in time.
        """
        check_above_zero("timeout", timeout)
        registry = cls(Address.parse(url, auth, tls), timeout)
        if not lazy:
            try:
                registry._store.get().get(f"{registry._address.root}/@", registry._deadline())
            except BaseException:
                start_thread("cleanup", registry.close)
                raise
        return registry

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._address, self._timeout)

    def __repr__(self) -> str:
        return f"Registry({str(self._address)!r})"

    def close(self) -> None:
        """Withdraw the entries registered through this object, and disconnect.

        Its observables complete, and settings stay stored. It is safe to call more than once.
        """
        ours = [each for each, registry in open_registrations.copy().items() if registry is self]
        run_together([self._store.close, *(registration.close for registration in ours)])

    def register(self, instance: Instance, ttl: float = DEFAULT_TTL) -> Registration:
        """Add an instance to the registry, and keep it there until the result is closed.

        This returns once the entry is stored. It takes the entry over from any earlier
        registration with the same service, zone, name, host and port.

        Args:
            instance: What to register.
            ttl: The seconds for which the entry outlives a crash of this process, from 1 to
                86,400. ZooKeeper holds it to its own limits, by default 4 to 40 seconds.
        """
        if not 1 <= ttl <= MAX_TTL:
            raise ConfigurationError(f"ttl must be from 1 second to a day, not {ttl!r}.")
        key = layout.instance_key(self._address.root, instance)
        value = layout.encode_instance(instance, owner=uuid.uuid4().hex)
        if not is_plain_host(instance.host):
            _log.warning(
                "The host %r is no host name or IP address, so Solr clients will skip this entry",
                instance.host,
            )
        open_claim = partial(self._store.get().claim, key, value, ttl)
        registration = Registration(instance, open_claim, self._timeout)
        open_registrations[registration] = self
        return registration

    def instances(self, service: str, zone: str | None = None) -> frozenset[Instance]:
        """Read a service's instances in `zone`, or in all zones if that is None.

        An unknown service has none. An entry that cannot be understood is skipped with a warning.
        """
        root = self._address.root
        return layout.InstanceDecoder(root).update(
            self._store.get().read_below(*layout.folder_of(root, service, zone), self._deadline())
        )

    def watch(self, service: str, zone: str | None = None) -> Observable[frozenset[Instance]]:
        """Return an observable of a service's instances in `zone`, or in all zones.

        A subscriber is called on a background thread with the present set, then with the whole
        set after each change. Changes in quick succession may arrive as one. Nothing is sent
        while the registry is unreachable, and the watch catches up afterwards. It lasts until
        the subscription is disposed of or the registry is closed.
        """
        root = self._address.root
        folder, depth = layout.folder_of(root, service, zone)
        return self._watch(folder, depth, lambda: layout.InstanceDecoder(root).update)

    def get_config(self, name: str) -> Any:
        """Read a setting, and return its decoded JSON value, or None if it is absent.

        Raises:
            ConfigurationError: What is stored under this name is not JSON.
        """
        found = self._store.get().get(layout.config_key(self._address.root, name), self._deadline())
        return _decoded(name, found[0] if found else None)

    def set_config(
        self, name: str, value: SettingValue, *, expected: SettingValue | None = _ANYTHING
    ) -> None:
        """Create or replace a setting.

        Args:
            name: The setting's name.
            value: Any JSON value but None, of up to 512 KiB.
            expected: If given, make the change only if this is the present value. None means
                that the setting must be absent.

        Raises:
            ConfigurationError: The value is None, too large or not JSON.
            ConflictError: The present value is not `expected`, so nothing was changed.
            OutcomeUnknownError: The change was sent but not confirmed, so it may take effect.
                Without `expected` it is safe to repeat, and this is also an `UnavailableError`.
        """
        if value is None:
            raise ConfigurationError("None stands for a setting that is absent; use delete_config.")
        self._change(name, encode_value(value), expected)

    def delete_config(self, name: str, *, expected: SettingValue | None = _ANYTHING) -> None:
        """Delete a setting. It is no error if the setting is absent, unless a value is expected.

        Args:
            name: The setting's name.
            expected: If given, delete the setting only if this is its present value.

        Raises:
            ConflictError: The present value is not `expected`, so nothing was deleted.
            OutcomeUnknownError: The deletion was sent but not confirmed, so it may take effect.
                Without `expected` it is safe to repeat, and this is also an `UnavailableError`.
        """
        self._change(name, None, expected)

    def watch_config(self, name: str) -> Observable[Any]:
        """Return an observable of a setting's decoded JSON value, which is None while it is absent.

        A subscriber is called on a background thread with the present value, then after each
        change. Changes in quick succession may arrive as one. A stored value that is not JSON is
        skipped with a warning, and nothing is sent while the registry is unreachable. The watch
        lasts until the subscription is disposed of or the registry is closed.
        """
        key = layout.config_key(self._address.root, name)
        return self._watch(key, 0, lambda: lambda entries: _decoded(name, entries.get(key)))

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout

    def _change(self, name: str, data: bytes | None, expected: object) -> None:
        deadline = self._deadline()
        store, key = self._store.get(), layout.config_key(self._address.root, name)
        if expected is _ANYTHING:
            store.put(key, data, deadline)
            return
        present, version = store.get(key, deadline) or (None, None)
        matches = comparable(_decoded(name, present)) == comparable(
            json.loads(encode_value(expected))
        )
        if not (matches and store.swap(key, version, data, deadline)):
            raise ConflictError(f"The setting {name!r} does not have the expected value.")

    def _watch(
        self, key: str, depth: int, new_reader: Callable[[], Callable[[Mapping[str, bytes]], T]]
    ) -> Observable[T]:
        def attach(mailbox: Mailbox[T]) -> Callable[[], None]:
            read = new_reader()

            def hear(entries: Mapping[str, bytes] | None) -> None:
                try:
                    mailbox.end() if entries is None else mailbox.put_changed(
                        read(entries), comparable
                    )
                except ConfigurationError as error:
                    _log.warning("%r keeps its last good value. %s", self, error)

            return self._store.get().watch(key, depth, hear)

        self._store.get()
        return observable(attach)


def _decoded(name: str, data: bytes | None) -> Any:
    try:
        return None if data is None else json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"The setting {name!r} is not JSON: {error}") from error
