"""Cores that are known only by their URLs, as a collection of one shard.

Standalone Solr has no election and no list of followers, and a core with no settings for
replication calls itself a leader. So among several, a leader needs more than its own word.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from solrroute._model.collection import (
    Collection,
    Replica,
    ReplicaState,
    ReplicaType,
    Shard,
    ShardState,
)
from solrroute._model.hashing import HashRange
from solrroute.errors import ConfigurationError, SolrRouteError, UnavailableError

# With any other failure, the replication handler may tell the role when it is asked again.
ROLE_REFUSALS = (400, 401, 403, 404)

_EVERY_HASH = HashRange.parse("80000000-7fffffff")


@dataclass(eq=False)
class Core:
    """What was last learned of one URL."""

    base_url: str
    name: str
    is_up: bool = False
    status: int = 0  # of the last reply, if it is not up
    is_follower: bool | None = None
    hides_role: bool = False
    was_leader: bool = False
    index: tuple[Any, ...] = ()

    def __str__(self) -> str:
        role = {True: "a follower", False: "not a follower", None: "does not tell its role"}
        trouble = f"answers {self.status}" if self.status else "down"
        return f"{self.base_url}/{self.name} ({role[self.is_follower] if self.is_up else trouble})"

    @property
    def is_missing(self) -> bool:
        return self.status == 404

    @property
    def node_name(self) -> str:
        url = urlsplit(self.base_url)
        port = "" if url.port else ":443" if url.scheme == "https" else ":80"
        return f"{url.netloc}{port}_{quote(url.path.strip('/'), safe='')}"


def says_it_follows(response: Mapping[str, Any]) -> bool | None:
    """From a reply to `replication?command=details`. Solr had other words before version 9."""
    details = response.get("details", {})
    word = details.get("isFollower", details.get("isSlave"))
    return None if word is None else word == "true"


def index_of(details: Any) -> tuple[Any, ...]:
    """What tells one core from another. Hosts and containers can have the same paths."""
    keys = ("indexPath", "indexVersion", "generation")
    return tuple(details.get(key) for key in keys) if isinstance(details, dict) else ()


def as_collection(name: str, cores: Sequence[Core], leader: Core | None) -> Collection:
    def replica(number: int, core: Core) -> Replica:
        # Beside a leader or a follower, a core that is neither may hold anything.
        is_stray = has_roles and core.is_follower is False and not core.was_leader
        state = ReplicaState.ACTIVE if core.is_up and not is_stray else ReplicaState.DOWN
        type_ = ReplicaType.PULL if core.is_follower else ReplicaType.NRT
        where = core.name, core.node_name, core.base_url
        return Replica(f"core_node{number}", *where, state, type_, core is leader, core.is_up)

    has_roles = any(core.was_leader or core.is_follower for core in cores)
    replicas = tuple(replica(number, core) for number, core in enumerate(cores, 1))
    return Collection(name, (Shard("shard1", _EVERY_HASH, ShardState.ACTIVE, replicas),))


def why_no_leader(cores: Sequence[Core]) -> SolrRouteError:
    found = ", ".join(map(str, cores))
    if all(core.is_follower for core in cores):
        return ConfigurationError(
            f"A write to a follower would be lost, and no leader's URL was given: {found}."
        )
    if any(core.was_leader and not core.is_up for core in cores):
        return UnavailableError(f"The leader does not answer: {found}.")
    is_final = all(
        core.is_follower is not None or core.hides_role
        if core.is_up
        else core.status in ROLE_REFUSALS
        for core in cores
    )
    kind = ConfigurationError if is_final else UnavailableError
    return kind(
        f"Cannot tell which is the leader: {found}. Exactly one must have a `leader` section in "
        "its replication handler, or be followed by another. Or connect to its URL alone."
    )
