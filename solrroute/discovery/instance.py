"""One running copy of a service, and JSON values as the registry stores them."""

import ipaddress
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson
from immutabledict import immutabledict

from solrroute.errors import ConfigurationError

# ZooKeeper drops the connection over about 1 MiB, and etcd refuses 1.5 MiB.
MAX_VALUE_BYTES = 512 * 2**10


def encode_value(value: object) -> bytes:
    try:
        # Not orjson, which would turn NaN into null.
        data = json.dumps(
            value, allow_nan=False, ensure_ascii=False, separators=(",", ":")
        ).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"The value cannot be stored as JSON: {error}") from error
    if len(data) > MAX_VALUE_BYTES:
        raise ConfigurationError(
            f"The value takes {len(data):,} bytes, and the limit is {MAX_VALUE_BYTES:,}."
        )
    return data


def comparable(value: object) -> object:
    """A form of a JSON value in which true is not 1, as it is to Python."""
    if isinstance(value, Mapping):
        return {name: comparable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    return (value,) if isinstance(value, bool) else value


@dataclass(frozen=True)
class Instance:
    """One running copy of a service, as it is registered and listed.

    Instances are immutable and hashable, and are equal if all their fields are. A registry has
    one entry for each combination of `service`, `zone`, `name`, `host` and `port`. A field that
    is empty, out of range or not JSON raises `ConfigurationError`.

    Attributes:
        service: The name that clients look it up by, such as "search".
        host: Its host name or IP address, without a port.
        port: Its port, from 1 to 65535.
        zone: The group that it belongs to, such as a data centre. Clients can select by zone.
        name: A label for this copy. It defaults to the service's name.
        metadata: Anything else that clients should know, as a JSON object of up to 512 KiB. The
            instance keeps a read-only copy in the form that JSON gives back, so a tuple becomes
            a list.
    """

    service: str
    host: str
    port: int
    zone: str = "default"
    name: str = ""
    metadata: Mapping[str, Any] = field(default_factory=immutabledict, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.service)
        for what in ("service", "host", "zone", "name"):
            value = getattr(self, what)
            if not (isinstance(value, str) and value):
                raise ConfigurationError(f"An instance's {what} must be text, not {value!r}.")
        if type(self.port) is not int or not 0 < self.port < 2**16:
            raise ConfigurationError(f"An instance's port must be 1 to 65535, not {self.port!r}.")
        # A copy as JSON would give it back, so that an instance equals itself as listed.
        metadata = orjson.loads(encode_value(dict(self.metadata))) if self.metadata else {}
        object.__setattr__(self, "metadata", immutabledict(metadata))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Instance):
            return NotImplemented
        return self is other or comparable(vars(self)) == comparable(vars(other))

    @property
    def address(self) -> str:
        """The text `host:port` as it goes in a URL, with an IPv6 address in brackets."""
        host = self.host.strip("[]")
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"


def is_plain_host(host: str) -> bool:
    """Whether it is a name or an IP address and no more, so that a URL with it is valid."""
    host = host.strip("[]")
    try:
        if ":" in host:
            ipaddress.IPv6Address(host)
            return bool(re.fullmatch(r"[\w:.%-]+", host, re.ASCII))
        return bool(re.fullmatch(rb"[\w.-]+", host.encode("idna")))
    except ValueError:
        return False
