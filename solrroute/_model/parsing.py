"""Reads the state documents of Solr 4 to 10. Anything garbled raises `UnreadableError`."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

import orjson
from immutabledict import immutabledict

from solrroute._model.collection import (
    Collection,
    Replica,
    ReplicaState,
    ReplicaType,
    Router,
    Shard,
    ShardState,
)
from solrroute._model.hashing import HashRange
from solrroute._model.rebuild_marker import PROPERTY, RebuildMarker
from solrroute.errors import RebuildError

# Room for some 200,000 replicas.
MAX_STATE_BYTES = 64 * 2**20

_ZLIB_HEADER = b"\x78\x01"
_LENGTH_CHECK = 0x784DE5A3  # Solr ends compressed data with its length, and that XOR this
_STATE_LETTERS = {"A": "active", "D": "down", "R": "recovering", "F": "recovery_failed"}

Json = dict[str, Any]


class UnreadableError(ValueError):
    """A state document is garbled, half-written or too large."""


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UnreadableError(f"{error} is missing") from error
    except (AttributeError, TypeError, ValueError, zlib.error) as error:
        raise UnreadableError(str(error)) from error


def decode(data: bytes) -> Json:
    """The JSON object in a znode, which Solr may have compressed."""
    with _reading():
        if data.startswith(_ZLIB_HEADER):
            data = zlib.decompressobj().decompress(data, MAX_STATE_BYTES + 1)
        if len(data) > MAX_STATE_BYTES:
            raise ValueError(f"it expands past the limit of {MAX_STATE_BYTES // 2**20} MiB")
        document = orjson.loads(data)
        if not isinstance(document, dict):
            raise TypeError("it is not a JSON object")
        return document


def encode_like(document: Json, original: bytes) -> bytes:
    """The data for a znode, which is compressed if the original was."""
    data = orjson.dumps(document)
    if not original.startswith(_ZLIB_HEADER):
        return data
    return zlib.compress(data, 1) + struct.pack(">II", len(data), len(data) ^ _LENGTH_CHECK)


def parse_aliases(document: Json) -> tuple[dict[str, tuple[str, ...]], frozenset[str]]:
    """Each alias's members, and the names of the routed aliases."""
    with _reading():
        listed = (document.get("collection") or {}).items()
        split = {alias: n.split(",") if isinstance(n, str) else n for alias, n in listed}
        aliases = {alias: tuple(name.strip() for name in names) for alias, names in split.items()}
        if not all(aliases.values()):
            raise ValueError("an alias has no members")
        metadata = document.get("collection_metadata") or {}
        routed = (a for a, keys in metadata.items() if any(k.startswith("router.") for k in keys))
        return aliases, frozenset(routed)


def has_replica_states(definition: object) -> bool:
    """Whether the replicas' states live in child znodes instead of the definition."""
    return isinstance(definition, dict) and bool(_flag(definition.get("perReplicaState")))


def parse_collection(
    name: str,
    definition: Any,
    live_nodes: frozenset[str],
    replica_states: Iterable[str] | None = None,
    url_scheme: str = "http",
) -> Collection:
    """A collection from its definition and, if it keeps them apart, its per-replica states."""
    with _reading():
        overrides = None if replica_states is None else _latest_states(replica_states)
        return Collection(
            name=name,
            shards=tuple(
                _shard(shard_name, shard, live_nodes, overrides, url_scheme)
                for shard_name, shard in _shard_definitions(definition).items()
            ),
            router=_router(definition),
            replication_factor=_number(definition.get("replicationFactor")),
            max_shards_per_node=_number(definition.get("maxShardsPerNode")),
            auto_add_replicas=_flag(definition.get("autoAddReplicas")),
            config_name=_optional_text(definition.get("configName")),
            read_only=_flag(definition.get("readOnly")),
            replica_counts=_replica_counts(definition),
            **_replacement(name, definition),
        )


def base_url_of(node_name: str, url_scheme: str) -> str:
    """`my_host:8983_solr` is at `http://my_host:8983/solr`."""
    host, colon, rest = node_name.partition(":")
    port, _, context = rest.partition("_")
    return f"{url_scheme}://{host}{colon}{port}/{unquote(context)}".rstrip("/")


def _replica_counts(definition: Json) -> Mapping[ReplicaType, int]:
    named = {"nrtReplicas": definition.get("replicationFactor"), **definition}
    counts = {kind: _number(named.get(f"{kind.lower()}Replicas")) for kind in ReplicaType}
    return immutabledict({kind: count for kind, count in counts.items() if count})


def _replacement(name: str, definition: Json) -> dict[str, Any]:
    if PROPERTY in definition and _flag(definition.get("readOnly")):
        with suppress(RebuildError):
            marker = RebuildMarker.parse(definition[PROPERTY])
            if marker.phase == "replaced" and marker.old == name:
                at = marker.replaced_at and datetime.fromtimestamp(marker.replaced_at, UTC)
                return {"replaced_by": marker.into, "replaced_at": at}
    return {}


def _shard_definitions(definition: Json) -> Json:
    # Solr 4.0 has no "shards" level.
    if "shards" not in definition and definition and all(map(_is_shard, definition.values())):
        return definition
    shards: Json = definition["shards"]
    return shards


def _is_shard(value: object) -> bool:
    return isinstance(value, dict) and "replicas" in value


def _shard(
    name: str,
    definition: Json,
    live_nodes: frozenset[str],
    overrides: Mapping[str, tuple[str, bool]] | None,
    url_scheme: str,
) -> Shard:
    replicas = []
    for replica_name, replica in definition.get("replicas", {}).items():
        if overrides is None:
            state, is_leader = replica.get("state", "down"), bool(_flag(replica.get("leader")))
        else:
            state, is_leader = overrides.get(replica_name, ("down", False))
        node_name = _text(replica["node_name"])
        base_url = replica.get("base_url") or base_url_of(node_name, url_scheme)
        replicas.append(
            Replica(
                name=replica_name,
                core=_text(replica["core"]),
                node_name=node_name,
                base_url=base_url.rstrip("/"),
                state=ReplicaState(state),
                type=ReplicaType(replica.get("type", "NRT")),
                is_leader=is_leader,
                is_live=node_name in live_nodes,
            )
        )
    hashes = HashRange.parse(definition["range"]) if definition.get("range") else None
    return Shard(name, hashes, ShardState(definition.get("state", "active")), tuple(replicas))


def _latest_states(entries: Iterable[str]) -> dict[str, tuple[str, bool]]:
    """Each replica's state and leader flag, from names like `core_node2:3:A:L`."""
    parsed = [entry.split(":") for entry in entries]
    parsed = [fields for fields in parsed if len(fields) >= 3 and fields[1].isdecimal()]
    parsed.sort(key=lambda fields: int(fields[1]))
    return {
        replica: (_STATE_LETTERS.get(letter, letter), flags == ["L"])
        for replica, _, letter, *flags in parsed
    }


def _router(definition: Json) -> Router:
    router = definition.get("routerSpec") or definition.get("router") or {}
    if isinstance(router, str):
        return Router(router)
    return Router(_text(router.get("name", "compositeId")), _optional_text(router.get("field")))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text, found {type(value).__name__}")
    return value


def _optional_text(value: object) -> str | None:
    return None if value is None else _text(value)


def _number(value: Any) -> int | None:
    return None if value is None else int(value)


def _flag(value: object) -> bool | None:
    return None if value is None else str(value).lower() == "true"
