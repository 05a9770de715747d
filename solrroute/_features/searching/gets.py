"""Real-time gets, which only a replica that has every acknowledged write may answer."""

from collections.abc import Sequence
from dataclasses import replace

from solrroute._engine.freshness import BEHIND, alias_differs, version_differs, with_state_check
from solrroute._engine.request import HandlerRequest, no_macros
from solrroute._engine.task import Attempt, Group, PlanInput, Task
from solrroute._engine.tasks.core_reads import CurrentRead
from solrroute._engine.verdicts import Verdict
from solrroute._model.collection import Collection, Replica, ReplicaType, Shard
from solrroute._model.state import Snapshot


class Get(CurrentRead):
    """A real-time get from one shard.

    A core that is recovering knows it, even while the state calls it active. Given `shards`, it
    asks the replica that `shards.preference` ranks first, so that names the others.
    """

    _outdated: Snapshot | None = None

    def reason_to_distrust(self, attempt: Attempt, inputs: PlanInput) -> Verdict | None:
        if verdict := super().reason_to_distrust(attempt, inputs):
            return verdict
        if alias_differs(self.name, attempt):
            return BEHIND
        if version_differs(attempt) and not self._is_left_to_solr(attempt.state):
            self._outdated = attempt.state
            return BEHIND
        return None

    def _query_for(self, inputs: PlanInput) -> HandlerRequest:
        if inputs.state.has_fixed_urls:
            is_cloud = self.name in inputs.state.routed_aliases
            return self.query if is_cloud else self.query.with_params({"distrib": ()})
        query = with_state_check(self.query, self.name, self._collection, inputs.state)
        # A named shard is asked for every id, wherever the id's own hash points.
        shards = () if self._is_left_to_solr(inputs.state) else self._shard
        return query.with_params({"shards": shards})

    def _is_left_to_solr(self, state: Snapshot) -> bool:
        """Until a snapshot that is behind is replaced, Solr finds the shard, where it can."""
        if state is not self._outdated:
            return False
        route = self.query.param("_route_")
        return "," not in route if route else state.collections[self._collection].router.reads_id

    def _fallbacks(
        self,
        chosen: Replica,
        healthy: Sequence[Replica],
        replicas: Sequence[Replica],
        leader: Replica | None,
    ) -> Sequence[Replica]:
        if chosen.type is not ReplicaType.NRT:
            return healthy  # a TLOG leader always hands a get on, if only to itself
        # A follower must never ask itself: its node passes for ready while the core is loading.
        return [replica for replica in healthy if replica is not chosen] or [leader or chosen]


def get_from_owners(
    name: str, query: HandlerRequest, ids: Sequence[str], route: str | None, *, may_hedge: bool
) -> Group:
    """Splits by shard, so that an unrelated shard's trouble does not fail the get."""

    def tasks_for(collections: Sequence[Collection]) -> dict[object, Task]:
        wanted: dict[tuple[str, str, object], list[str]] = {}
        for collection in collections:  # Solr itself would look only in an alias's first
            for id_ in ids:
                for shard in _possible_owners(collection, id_, route):
                    wanted.setdefault((collection.name, shard.name, shard.range), []).append(id_)
        return {
            part: Get(name, query.with_params({"id": each}), *part[:2]).as_search(may_hedge)
            for part, each in wanted.items()
        }

    # A handler's defaults could turn off the core's check of itself, or hide a failed shard.
    strict = {"distrib": "true", "shortCircuit": "true", "shards.tolerant": "false"}
    query = replace(query, params={**strict, **query.params, **no_macros(ids, route)})
    # Solr sees a child's latest version only if it is given the root as `_route_`.
    query = query if route is None else query.with_params({"_route_": route})
    return Group(name, tasks_for)


def _possible_owners(collection: Collection, id_: str, route: str | None) -> Sequence[Shard]:
    key = id_ if route is None and collection.router.reads_id else route
    owner = None if key is None else collection.shard_for(key)
    return [owner] if owner else collection.active_shards
