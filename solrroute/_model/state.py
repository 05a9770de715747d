"""The cluster at one moment: as users see it, and with what routing needs besides."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from immutabledict import immutabledict

from solrroute._model.collection import Collection
from solrroute._model.parsing import base_url_of
from solrroute.errors import (
    CollectionNotFoundError,
    ConfigurationError,
    SolrRouteError,
    UnavailableError,
)

_NOT_AN_ALIAS = "\0"  # no real name can start with this


# Followed like a name, to get the names of all collections.
ALL_NAMES = "\0"

_MOST_NAMES_SHOWN = 20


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
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=immutabledict)
    collections: Mapping[str, Collection] = field(default_factory=immutabledict)
    connection: ConnectionState = ConnectionState.SUSPENDED
    is_stale: bool = field(default=True, repr=False)
    url_scheme: str = field(default="http", repr=False)

    def members(self, name: str) -> tuple[str, ...]:
        """The names of the collections behind an alias. Any other name stands for itself."""
        return members(name, self.aliases)

    def node_url(self, node_name: str) -> str:
        """The base URL for a node's name: `solr1:8983_solr` is at `http://solr1:8983/solr`."""
        return base_url_of(node_name, self.url_scheme)


@dataclass(frozen=True, repr=False)
class Snapshot(ClusterState):
    is_loaded: bool = False
    trouble: SolrRouteError | None = field(default=None, compare=False)  # why it is stale
    absent: frozenset[str] = frozenset()
    unreadable: Mapping[str, str] = field(default_factory=immutabledict)
    all_names: frozenset[str] | None = None
    routed_aliases: frozenset[str] = frozenset()
    default_preference: str = ""
    is_polled: bool = False
    versions: Mapping[str, int] = field(default_factory=immutabledict)  # of state.json
    # For each collection, the live nodes that have joined since its state was last written.
    rejoined: Mapping[str, frozenset[str]] = field(default_factory=immutabledict)
    rebuild_markers: Mapping[str, str] = field(default_factory=immutabledict)  # by collection
    with_replica_states: frozenset[str] = frozenset()
    # There is no SolrCloud state, only URLs. If they are SolrCloud's, their names count as routed.
    has_fixed_urls: bool = False
    why_no_leader: Mapping[str, SolrRouteError] = field(default_factory=immutabledict)

    @property
    def may_lag(self) -> bool:
        """Whether a change can go unnoticed for longer than it takes a watch to fire."""
        return (self.is_polled or self.trouble is not None) and not self.has_fixed_urls

    @cached_property
    def live_urls(self) -> frozenset[str]:
        replicas = (r for c in self.collections.values() for s in c.shards for r in s.replicas)
        return frozenset(replica.base_url for replica in replicas if replica.is_live)

    def resolve(self, name: str) -> tuple[Collection, ...] | None:
        """The collections behind a name, or None unless all of them are loaded."""
        if found := self._resolved.get(name):
            return found
        try:
            found = tuple([self.collections[member] for member in members(name, self.aliases)])
        except KeyError:
            return None
        return self._resolved.setdefault(name, found)

    @cached_property
    def _resolved(self) -> dict[str, tuple[Collection, ...]]:
        return {}

    def lacks(self, name: str) -> bool:
        """Whether the source has said that this name, or a member of it, does not exist."""
        return not self.absent.isdisjoint(members(name, self.aliases))

    def why_unresolved(self, name: str) -> SolrRouteError:
        wanted = members(name, self.aliases)
        if self.trouble is not None:
            return self.trouble
        if self.lacks(name):
            return self._not_found(name, next(m for m in wanted if m in self.absent))
        reasons = "; ".join(f"{what}: {why}" for what, why in self.unreadable.items())
        detail = f"is unreadable ({reasons})" if reasons else "has not arrived"
        return UnavailableError(f"The state of {name!r} {detail}.")

    def _not_found(self, name: str, missing: str) -> CollectionNotFoundError:
        if name not in self.aliases:
            message = f"No collection or alias is named {missing!r}."
        else:
            message = f"The alias {name!r} points to {missing!r}, which does not exist."
        known = sorted({*(self.all_names or ()), *self.aliases} - {name, missing})
        if near := difflib.get_close_matches(missing, known):
            message += f" Did you mean {' or '.join(map(repr, near))}?"
        if self.has_fixed_urls:
            message = message.replace("collection or alias", "core or collection")
        if not known and self.has_fixed_urls:
            return CollectionNotFoundError(message)
        if not known:
            return CollectionNotFoundError(f"{message} The cluster has none; is the chroot right?")
        hidden = len(known) - _MOST_NAMES_SHOWN
        listed = ", ".join(known[:_MOST_NAMES_SHOWN]) + (
            f" and {hidden} more" if hidden > 0 else ""
        )
        return CollectionNotFoundError(f"{message} The cluster has: {listed}.")


def refuse_several(name: str, collections: Sequence[str]) -> None:
    if len(collections) > 1:
        raise ConfigurationError(
            f"{name!r} is an alias of several collections: {', '.join(collections)}. "
            "Ask for one of them."
        )
