"""The state of a cluster, as its users see it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from solrroute.model.collection import Collection
from solrroute.model.parsing import base_url_of

V = TypeVar("V")

_NOT_AN_ALIAS = "\0"  # no real name can start with this


class ConnectionState(StrEnum):
    """The state of the connection to ZooKeeper, or to another source of the cluster's state.

    Each member equals its name in lower case.

    Attributes:
        CONNECTED: The source is within reach.
        SUSPENDED: The source is cut off or not yet reached. A ZooKeeper session may still be alive.
        EXPIRED: The ZooKeeper session is over, and its ephemeral nodes are gone or about to go.
        AUTH_FAILED: The source refused the credentials. The client keeps trying.
        CLOSED: The connection was closed for good.
    """

    CONNECTED = "connected"
    SUSPENDED = "suspended"
    EXPIRED = "expired"
    AUTH_FAILED = "auth_failed"
    CLOSED = "closed"


class FrozenMap(Mapping[str, V]):
    """A read-only mapping that, unlike a mapping proxy, can be hashed and pickled."""

    def __init__(self, items: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items))

    def __repr__(self) -> str:
        return repr(self._items)


def members(name: str, aliases: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """The collections behind a name. As in Solr, an alias shadows a collection, two levels deep."""
    if name not in aliases:
        return (name.removeprefix(_NOT_AN_ALIAS),)
    inner = (member for outer in aliases[name] for member in aliases.get(outer, (outer,)))
    return tuple(dict.fromkeys(inner))


def ignoring_aliases(collection: str) -> str:
    """A name that stands for this very collection, even if an alias shadows it."""
    return _NOT_AN_ALIAS + collection


def plain_name(name: str) -> str:
    """The reverse of `ignoring_aliases`."""
    return name.removeprefix(_NOT_AN_ALIAS)


@dataclass(frozen=True)
class ClusterState:
    """The cluster at one moment. It never changes; a newer state is another object.

    Attributes:
        live_nodes: The names of the nodes that are up, such as `solr1:8983_solr`.
        aliases: Each alias, with the names that it points to.
        collections: By name, only the collections that someone has asked for.
        connection: How the link to the state's source stands.
        is_stale: Whether the source is out of reach, so that this is only the last known state.
        url_scheme: `http` or `https`, as the nodes speak it.
    """

    live_nodes: frozenset[str] = frozenset()
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=FrozenMap)
    collections: Mapping[str, Collection] = field(default_factory=FrozenMap)
    connection: ConnectionState = ConnectionState.SUSPENDED
    is_stale: bool = field(default=True, repr=False)
    url_scheme: str = field(default="http", repr=False)

    def members(self, name: str) -> tuple[str, ...]:
        """The names of the collections behind an alias. Any other name stands for itself."""
        return members(name, self.aliases)

    def node_url(self, node_name: str) -> str:
        """The base URL for a node's name: `solr1:8983_solr` is at `http://solr1:8983/solr`."""
        return base_url_of(node_name, self.url_scheme)
