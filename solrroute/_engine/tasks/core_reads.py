"""Reads that we address to a core ourselves, because it matters which one answers."""

from collections.abc import Sequence
from dataclasses import replace

from solrroute._engine.freshness import BEHIND, alias_differs, version_differs, with_state_check
from solrroute._engine.request import JSON_HEADERS, READABLE_REPLY, HandlerRequest
from solrroute._engine.task import Attempt, Blocked, Group, Plan, PlanInput, Task
from solrroute._engine.tasks.nodes import AskOnce
from solrroute._engine.tasks.reads import Read, shards_visited
from solrroute._engine.verdicts import Verdict
from solrroute._model.collection import Collection, Replica, ReplicaType, Shard

_HEALTH_OF_CORES = HandlerRequest("GET", "admin/info/health", {"requireHealthyCores": "true"})
_STATUS_OF_CORES = HandlerRequest(
    "GET", "admin/cores", {**READABLE_REPLY, "action": "STATUS", "indexInfo": "false"}
)


class ShardRead(Read):
    """A request for one replica of a shard; with `core`, for that very one."""

    needs_its_core = True

    def __init__(
        self, name: str, query: HandlerRequest, collection: str, shard: str, core: str = ""
    ) -> None:
        super().__init__(name, query)
        self._collection, self._shard, self._core = collection, shard, core

    def plan_for(self, collections: tuple[Collection, ...], inputs: PlanInput) -> Plan:
        shards = self._shards(collections)
        if not shards:
            return ()
        collection = inputs.state.collections[self._collection]
        if not (replicas := self._replicas(shards[0])):
            return Blocked.because(f"No replica of {self._shard} of {collection.name!r} is ready.")
        return self._to_core(self._query_for(inputs), collection, shards[0], replicas, inputs)

    def _query_for(self, inputs: PlanInput) -> HandlerRequest:
        return self.query

    def _shards(self, collections: Sequence[Collection]) -> Sequence[Shard]:
        found = (c.shard(self._shard) for c in collections if c.name == self._collection)
        return [shard for shard in found if shard]

    def _replicas(self, shard: Shard) -> Sequence[Replica]:
        return [r for r in shard.usable_replicas if self._core in ("", r.core)]


def on_each_shard(
    name: str,
    query: HandlerRequest,
    kind: type[ShardRead] = ShardRead,
    *,
    every_replica: bool = False,
) -> Group:
    """Asks a core of each shard for its own part alone."""

    def tasks_for(collections: Sequence[Collection]) -> dict[object, Task]:
        parts = [
            (collection.name, shard.name, core)
            for collection in collections
            for shard in shards_visited(collection, query)
            for core in [r.core for r in shard.usable_replicas if every_replica] or [""]
        ]
        return {part: kind(name, local, *part) for part in parts}

    params = {key: value for key, value in query.params.items() if key != "shards"}
    local = replace(query, params={**params, "distrib": "false"})
    return Group(name, tasks_for)


class WithCurrentState(Read):
    """Gives way to a task once the snapshot is known to be current.

    For a write, a check in its own reply would come too late. So when the snapshot may lag, a
    request that does nothing goes first.
    """

    is_preliminary = needs_its_core = True

    # Each needs a permission that the caller may lack.
    _EMPTY_REQUESTS = (
        HandlerRequest("GET", "get", {**READABLE_REPLY, "distrib": "false"}),
        HandlerRequest("POST", "update", READABLE_REPLY, b"[]", JSON_HEADERS),
    )

    def __init__(self, task: Task) -> None:
        super().__init__(task.name, self._EMPTY_REQUESTS[0])
        self._task = task
        self._refusals = 0

    def plan(self, inputs: PlanInput) -> Plan:
        is_settled = self.answer or self._refusals == len(self._EMPTY_REQUESTS)
        return super().plan(inputs) if inputs.state.may_lag and not is_settled else [self._task]

    def plan_for(self, collections: tuple[Collection, ...], inputs: PlanInput) -> Plan:
        collection = next((each for each in collections if each.usable_nodes), None)
        if collection is None:
            return [self._task]  # which waits for a newer snapshot anyway
        replicas = [r for shard in collection.active_shards for r in shard.usable_replicas]
        turn = self._refusals + inputs.history.failures
        query = self._EMPTY_REQUESTS[turn % len(self._EMPTY_REQUESTS)]
        query = with_state_check(query, self.name, collection.name, inputs.state)
        return self._to_core(query, collection, None, replicas, inputs)

    def reason_to_distrust(self, attempt: Attempt, inputs: PlanInput) -> Verdict | None:
        if verdict := super().reason_to_distrust(attempt, inputs):
            return verdict
        # With the source out of reach, Solr has to forward what our old state misdirects.
        is_behind = version_differs(attempt) and not inputs.state.is_stale
        return BEHIND if is_behind or alias_differs(self.name, attempt) else None

    def accept(self, attempt: Attempt) -> bool:
        return True

    def drop_bad_part(self, verdict: Verdict) -> bool:
        self._refusals += 1
        return True


class CurrentRead(ShardRead):
    """A request for a shard's leader, or else an NRT replica.

    The state can call a replica active that is not, as while Solr's overseer is stalled. A core
    that has restarted, or whose node has lost its ZooKeeper session, answers from what it has. So a
    node to which that may have happened unseen is first asked if it is ready.

    While no replica is active it waits, as only Solr's election tells which has every write.
    """

    _unready: frozenset[str] = frozenset()
    _rejoined: frozenset[str] = frozenset()

    def plan_for(self, collections: tuple[Collection, ...], inputs: PlanInput) -> Plan:
        state, shards = inputs.state, self._shards(collections)
        replicas = [replica for shard in shards for replica in shard.replicas]
        why_no_leader = state.why_no_leader.get(self.name)
        if why_no_leader and any(replica.type is not ReplicaType.PULL for replica in replicas):
            return Blocked(why_no_leader)  # whoever names only followers knows that they lag
        self._rejoined = state.rejoined.get(self._collection, frozenset())
        # After ZooKeeper has been away, a node is live again before the state has it as down.
        is_electing = not state.has_fixed_urls and any(not shard.leader for shard in shards)
        doubtful = {
            replica.base_url: inputs.health.is_unready(replica.base_url, inputs.now)
            for replica in replicas
            if state.may_lag or is_electing or replica.node_name in self._rejoined
        }
        # Another collection's core must not cost a leader its turn, as a follower can lag.
        self._unready = frozenset(
            r.base_url
            for r in replicas
            if doubtful.get(r.base_url)
            and not (r.is_leader and r.core in inputs.health.active_cores(r.base_url))
        )
        plan = super().plan_for(collections, inputs)
        if isinstance(plan, Attempt) and doubtful.get(plan.node, False) is None:
            return [CheckCores(plan, then=self)]
        return plan

    def _replicas(self, shard: Shard) -> Sequence[Replica]:
        if all(replica.type is ReplicaType.PULL for replica in shard.replicas):
            return shard.replicas
        current = [r for r in shard.usable_replicas if r.is_leader or r.type is ReplicaType.NRT]
        ready = [replica for replica in current if replica.base_url not in self._unready]
        # A node that has restarted passes for ready until it has loaded the core.
        stayed = [replica for replica in current if replica.node_name not in self._rejoined]
        surely_ready = [replica for replica in ready if replica in stayed]
        # A leader lacks nothing, unless its whole node is new.
        return surely_ready or ready or [replica for replica in stayed if replica.is_leader]

    def _preference(self, inputs: PlanInput) -> str:
        # A follower that has just rejoined still calls itself active while it lacks writes.
        return super()._preference(inputs) or "replica.leader:true"


class CheckCores(AskOnce):
    """Asks a node whether it has ZooKeeper and all its cores, then gives way to a task.

    If it lacks only some cores, it is also asked which are active.
    """

    _lacking = 0  # cores

    def __init__(self, before: Attempt, then: Task) -> None:
        super().__init__(before.node, _HEALTH_OF_CORES, before.probe_if_late)
        self._task = then

    def should_abandon(self, attempt: Attempt, inputs: PlanInput) -> bool:
        return self._task.answer is not None or super().should_abandon(attempt, inputs)

    def take_failure(self, attempt: Attempt, verdict: Verdict) -> bool:
        self._lacking = self._lacking or attempt.response.get("num_cores_unhealthy", 0)
        return super().take_failure(attempt, verdict)

    def _afterwards(self, inputs: PlanInput) -> Plan:
        if self._task.answer:  # the check was called off
            return [self._task]
        if self._lacking and self.query is _HEALTH_OF_CORES:
            self.query, self.verdict = _STATUS_OF_CORES, None
            return self._attempt()
        is_unready = bool(self._lacking) or self.status in (0, 503)
        inputs.health.cores_checked(self.node, is_unready, inputs.now, self._active_cores())
        return [self._task]

    def _active_cores(self) -> frozenset[str]:
        """One that has not registered yet can call itself active, and then none is sure."""
        cores = self.answer.response.get("status", {}) if self._lacking and self.answer else {}
        active = frozenset(name for name in cores if cores[name].get("lastPublished") == "active")
        return active if len(cores) - len(active) >= self._lacking else frozenset()
