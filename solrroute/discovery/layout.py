"""Where entries are stored and what they hold. Other programs rely on this: docs/discovery.md."""

import logging
from collections.abc import Mapping
from urllib.parse import quote

import orjson

from solrroute.discovery.instance import Instance, encode_value
from solrroute.errors import ConfigurationError

FORMAT_VERSION = 1

# No service can have this folder, since "@" is escaped in names.
_CONFIG_FOLDER = "@config"
_MAX_NAME_CHARS = 255
_FIELDS = ("service", "host", "port", "zone", "name")

_log = logging.getLogger("solrroute")


def escaped(name: str) -> str:
    """A name as one part of a key, which cannot reach outside its folder."""
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_CHARS):
        raise ConfigurationError(f"A name must be text of 1 to {_MAX_NAME_CHARS} characters.")
    return name.replace(".", "%2E") if name in (".", "..") else quote(name, safe=":")


def config_key(root: str, name: str) -> str:
    return f"{root}/{_CONFIG_FOLDER}/{escaped(name)}"


def folder_of(root: str, service: str, zone: str | None) -> tuple[str, int]:
    """The folder with these instances, and how many levels below it they are."""
    folder = f"{root}/{escaped(service)}"
    return (folder, 2) if zone is None else (f"{folder}/{escaped(zone)}", 1)


def instance_key(root: str, instance: Instance) -> str:
    # Otherwise the name "a_b" on host "c" would share a key with "a" on "b_c".
    host = escaped(instance.host).replace("_", "%5F")
    folder, _ = folder_of(root, instance.service, instance.zone)
    return f"{folder}/{escaped(instance.name)}_{host}_{instance.port}"


def encode_instance(instance: Instance, owner: str) -> bytes:
    fields = {name: getattr(instance, name) for name in _FIELDS}
    return encode_value(
        {"version": FORMAT_VERSION, **fields, "metadata": dict(instance.metadata), "owner": owner}
    )


class InstanceDecoder:
    """Turns successive listings of a folder into instances, reading only what changed."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._entries: dict[str, bytes] = {}
        self._by_key: dict[str, Instance] = {}
        self._instances: set[Instance] = set()

    def update(self, entries: Mapping[str, bytes]) -> frozenset[Instance]:
        before, self._entries = self._entries, dict(entries)
        for key in {key for key, _ in before.items() ^ self._entries.items()}:
            if key in self._by_key:
                self._instances.remove(self._by_key.pop(key))
            if key in entries and (instance := self._decode(key, entries[key])):
                self._by_key[key] = instance
                self._instances.add(instance)
        return frozenset(self._instances)

    def _decode(self, key: str, data: bytes) -> Instance | None:
        try:
            entry = orjson.loads(data)
            if entry["version"] != FORMAT_VERSION:
                raise ValueError(f"its format version is {entry['version']!r}")
            instance = Instance(
                **{name: entry[name] for name in _FIELDS}, metadata=entry.get("metadata") or {}
            )
            if instance_key(self._root, instance) != key:
                raise ValueError("it does not belong under this key")
        except (KeyError, TypeError, ValueError) as error:
            _log.warning("Skipping the registry entry %r: %r", key, error)
            return None
        return instance
