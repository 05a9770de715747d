"""Collections, shards and replicas."""

import dataclasses
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Self

from immutabledict import immutabledict

from solrroute._model.hashing import HashRange, hash_key, hash_keys, hash_whole


class _OpenEnum(StrEnum):
    """Keeps a value that a later Solr adds, as a member that equals its spelling."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        member = str.__new__(cls, value)
        member._name_ = member._value_ = value
        return member


class ReplicaState(_OpenEnum):
    """The state that a replica last published. Each member equals Solr's spelling of it.

    A state that a later Solr adds is kept too, and also equals its spelling.

    Attributes:
        ACTIVE: It is ready for requests, provided that its node is live.
        DOWN: It is not running, or is still starting.
        RECOVERING: It is catching up with its shard's leader.
        RECOVERY_FAILED: It tried to catch up with the leader, and gave up.
    """

    ACTIVE = "active"
    DOWN = "down"
    RECOVERING = "recovering"
    RECOVERY_FAILED = "recovery_failed"


class ReplicaType(_OpenEnum):
    """How a replica keeps its index up to date. Each member equals Solr's spelling of it.

    A type that a later Solr adds is kept too, and also equals its spelling.

    Attributes:
        NRT: It indexes every update itself, and can become the leader. This is Solr's default.
        TLOG: It logs every update but copies its index from the leader, and can become the leader.
        PULL: It only copies its index from the leader, and never becomes the leader.
    """

    NRT = "NRT"
    TLOG = "TLOG"
    PULL = "PULL"


class ShardState(_OpenEnum):
    """Whether a shard serves traffic. Each member equals Solr's spelling of it.

    A state that a later Solr adds is kept too, and also equals its spelling.

    Attributes:
        ACTIVE: It serves searches and updates.
        CONSTRUCTION: A split or a restore is still filling it.
        RECOVERY: A split has filled it, and its replicas are catching up.
        RECOVERY_FAILED: Its replicas did not catch up, so the split that made it failed.
        INACTIVE: It was split, and the new shards serve in its place.
    """

    ACTIVE = "active"
    CONSTRUCTION = "construction"
    RECOVERY = "recovery"
    RECOVERY_FAILED = "recovery_failed"
    INACTIVE = "inactive"


@dataclass(frozen=True, slots=True)
class Replica:
    """One copy of a shard, on one node, at one moment.

    Attributes:
        name: Its name within the collection, such as `core_node2`.
        core: The name of its Solr core, such as `books_shard1_replica_n1`.
        node_name: The name of its node, such as `solr1:8983_solr`.
        base_url: The URL that its node advertises, such as `http://solr1:8983/solr`.
        state: The state that it last published. A killed node's replicas stay `active`.
        type: How it keeps its index up to date.
        is_leader: Solr's leader flag, which can outlive the leader. `Shard.leader` allows for that.
        is_live: Whether its node is among the cluster's live nodes.
    """

    name: str
    core: str
    node_name: str
    base_url: str
    state: ReplicaState
    type: ReplicaType
    is_leader: bool
    is_live: bool

    @property
    def url(self) -> str:
        """The URL of its core, which is `base_url` followed by the core's name."""
        return f"{self.base_url}/{self.core}"

    @property
    def is_usable(self) -> bool:
        """Whether it can take requests, which means that it is active and its node is live."""
        return self.is_live and self.state is ReplicaState.ACTIVE


@dataclass(frozen=True)
class Shard:
    """One part of a collection's documents, with the replicas that hold it, at one moment.

    Attributes:
        name: Its name within the collection, such as `shard1`.
        range: The hashes of the documents that it owns, or None under the implicit router.
        state: Whether it serves traffic, or is on one side of a split.
        replicas: All its replicas, usable or not.
    """

    name: str
    range: HashRange | None
    state: ShardState
    replicas: tuple[Replica, ...]

    @property
    def is_active(self) -> bool:
        """Whether its state is `active`. That says nothing of the health of its replicas."""
        return self.state is ShardState.ACTIVE

    @cached_property
    def usable_replicas(self) -> tuple[Replica, ...]:
        """The replicas that are active and on a live node."""
        return tuple(replica for replica in self.replicas if replica.is_usable)

    @cached_property
    def leader(self) -> Replica | None:
        """The replica that is both flagged as leader and usable, or None if there is none."""
        return next((replica for replica in self.usable_replicas if replica.is_leader), None)


@dataclass(frozen=True)
class Router:
    """How a collection assigns documents to its shards.

    Attributes:
        name: Solr's name for the router. `compositeId` and `plain` hash a document's route key.
            Under `implicit`, the key is the name of a shard.
        field: The field that holds the route key (Solr's `router.field`), or None if none is set.
    """

    name: str = "compositeId"
    field: str | None = None

    @property
    def is_implicit(self) -> bool:
        """Whether documents name their shard, instead of being placed by a hash."""
        return self.name == "implicit"

    @cached_property
    def reads_id(self) -> bool:
        """Whether a document's id alone tells its shard."""
        return not (self.field or self.is_implicit)


@dataclass(frozen=True)
class Collection:
    """A collection at one moment. A setting that the cluster's state lacks is None.

    Attributes:
        name: The collection's own name, never that of an alias.
        shards: All its shards, including those that a split has retired or is still filling.
        router: How it assigns documents to shards.
        replication_factor: How many replicas each shard was asked to have. It may have others now.
        max_shards_per_node: Solr's `maxShardsPerNode`, a setting of versions before 9.
        auto_add_replicas: Solr's `autoAddReplicas`, a setting of versions before 9.
        config_name: The name of its configset.
        read_only: Whether it has been set to refuse updates.
        replica_counts: How many replicas of each type a shard was asked to have.
        replaced_by: If a rebuild or a rollback has put it out of service, the collection that took
            its place.
        replaced_at: When that was.
    """

    name: str
    shards: tuple[Shard, ...]
    router: Router = Router()
    replication_factor: int | None = None
    max_shards_per_node: int | None = None
    auto_add_replicas: bool | None = None
    config_name: str | None = None
    read_only: bool | None = None
    replica_counts: Mapping[ReplicaType, int] = dataclasses.field(default_factory=immutabledict)
    replaced_by: str | None = None
    replaced_at: datetime | None = None

    @cached_property
    def active_shards(self) -> tuple[Shard, ...]:
        """The shards that serve traffic; a split leaves its parent listed but inactive."""
        return tuple(shard for shard in self.shards if shard.is_active)

    @cached_property
    def usable_nodes(self) -> tuple[str, ...]:
        """The base URLs of the nodes that have a usable replica of an active shard."""
        urls = {r.base_url: None for shard in self.active_shards for r in shard.usable_replicas}
        return tuple(urls)

    @cached_property
    def leader_node(self) -> str | None:
        """The base URL of the leader of the first active shard that has one, or else None."""
        return next((s.leader.base_url for s in self.active_shards if s.leader), None)

    def shard(self, name: str) -> Shard | None:
        """The shard with this name, active or not, or None if there is none."""
        return self._shards_by_name.get(name)

    def shard_for(self, key: str) -> Shard | None:
        """The active shard that owns a route key, or None if none does or the router is unknown.

        Args:
            key: A document's id, or the value of the router's field if it has one. Under the
                implicit router it is the name of a shard.
        """
        if self.router.name == "compositeId":
            value = hash_key(f"{key}")
        elif self.router.name == "plain":
            value = hash_whole(str(key))
        else:
            shard = self.shard(key) if self.router.is_implicit else None
            return shard if shard and shard.is_active else None
        lows, highs, shards = self._ring
        index = bisect_right(lows, value) - 1
        return shards[index] if index >= 0 and value <= highs[index] else None

    @cached_property
    def _shards_by_name(self) -> dict[str, Shard]:
        return {shard.name: shard for shard in self.shards}

    @cached_property
    def _ring(self) -> tuple[list[int], list[int], list[Shard]]:
        ranged = sorted(
            ((shard.range, shard) for shard in self.active_shards if shard.range),
            key=lambda pair: pair[0].low,
        )
        return [r.low for r, _ in ranged], [r.high for r, _ in ranged], [s for _, s in ranged]


def places_by_owner(collection: Collection, ids: Sequence[str]) -> list[tuple[Shard, list[int]]]:
    """For each shard, the places in the list of the ids that it owns. It is quick for many ids.

    Empty unless the router is compositeId, reads ids, and has a shard for every hash.
    """
    lows, highs, shards = collection._ring
    is_covered = [*lows, 2**31] == [-(2**31), *(high + 1 for high in highs)]
    if not (is_covered and collection.router.name == "compositeId" and collection.router.reads_id):
        return []
    places: list[list[int]] = [[] for _ in shards]
    for at, value in enumerate(hash_keys(ids)):
        places[bisect_left(highs, value)].append(at)
    return [(shard, own) for shard, own in zip(shards, places, strict=True) if own]
