"""`Admin.rolling_restart`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from solrroute._engine.job import Job
from solrroute._engine.lookups import ask_node
from solrroute._features.admin import admin_calls, replicas
from solrroute._features.admin.asking import NODE_ANSWERS_WITHIN
from solrroute._features.admin.on_call.problems import Problem, because_of, can_lead, problems
from solrroute._features.admin.on_call.survey import following, names_in
from solrroute._features.admin.operations import await_collection
from solrroute._model.state import Snapshot
from solrroute.errors import RejectedError, ServerError, UnavailableError

_BETWEEN_LOOKS = 0.5  # seconds
# Writes that reached the old leader during the election wait there, and are passed on after it.
_FOR_WRITES_TO_MOVE = 3.0

# These a restart neither causes nor makes worse. What it would break is asked for each node.
_HARMLESS = ("broken-alias", "missing-replica", "on-one-node", "shadowed", "stopped-rebuild")


def rolling_restart(job: Job, /, restart: Callable[[str], Any], *, progress: bool = False) -> None:
    """Call `restart` with the name of each live node in turn, whenever it is safe to stop that one.

    The function may return before the node has stopped. Within the time-out the node has to run
    anew, and the next follows once all replicas serve. It raises at the first problem, and before
    any restart if some shard could not do without one of the nodes.
    """
    with job.showing(progress) as job:
        job.run(admin_calls.node_urls, "")
        overseer = job.run(admin_calls.run, "", "OVERSEERSTATUS").get("leader")
        # Last, so that the cluster changes its overseer only once.
        nodes = sorted(job.context.cluster.state.live_nodes, key=lambda n: (n == overseer, n))
        with following(job.context, job.run(names_in, "", None)):
            if found := _obstacles(job) or [p for node in nodes for p in _without(job, node)]:
                raise because_of(found, "No node has been restarted.")
            for done, node in enumerate(nodes):
                job.show("restarting", done, len(nodes))
                so_far = f"{done} of {len(nodes)} nodes have been restarted, and {node} has not."
                if found := _without(job, node):
                    raise because_of(found, so_far)
                _hand_over_leadership(job, node)
                started_at = _start_time(job, node)
                restart(node)
                _await_new_start(job, node, started_at)
                _await_health(
                    job, f"{node} has been restarted, as node {done + 1} of {len(nodes)}."
                )


def _hand_over_leadership(job: Job, node: str) -> None:
    """A leader that stops cuts off the write that it is at, which its followers may then lack."""

    def is_led_from_elsewhere(state: Snapshot, name: str, shard: str) -> bool:
        found = state.collections[name].shard(shard) if name in state.collections else None
        return not found or bool(found.leader and found.leader.node_name != node)

    state, led = job.context.cluster.state, []
    for collection in state.collections.values():
        for shard in collection.active_shards:
            heirs = [r for r in shard.usable_replicas if r.node_name != node and can_lead(r)]
            if heirs and (leader := shard.leader) and leader.node_name == node:
                # It is what REBALANCELEADERS sends, which would need the user's preferredLeader.
                params = {
                    "action": "REJOINLEADERELECTION",
                    "collection": collection.name,
                    "shard": shard.name,
                    "node_name": node,
                    "core": leader.core,
                    "core_node_name": leader.name,
                    "election_node": "none",
                }
                job.run(ask_node, "", leader.base_url, "admin/cores", params)
                led.append((collection.name, shard.name))
    for name, shard_name in led:
        job.run(
            await_collection,
            name,
            name,
            partial(is_led_from_elsewhere, name=name, shard=shard_name),
        )
    if led:
        job.sleep(_FOR_WRITES_TO_MOVE)


def _without(job: Job, node: str) -> list[Problem]:
    return job.run(problems, "", None, [node])


def _obstacles(job: Job) -> list[Problem]:
    return [each for each in job.run(problems, "") if each.kind not in _HARMLESS]


def _start_time(job: Job, node: str) -> Any:
    url = job.context.cluster.state.node_url(node)
    quick = job.with_options(timeout=2 * NODE_ANSWERS_WITHIN)
    return quick.run(ask_node, "", url, "admin/info/system", {})["jvm"]["jmx"]["startTime"]


def _await_new_start(job: Job, node: str, started_at: Any) -> None:
    gives_up_at, why = job.on("").deadline, "it is still the same process"
    while job.now() < gives_up_at:
        try:
            if (
                _start_time(job, node) != started_at
                and node in job.context.cluster.state.live_nodes
            ):
                return
        except (UnavailableError, ServerError, RejectedError) as error:  # as it starts or stops
            why = str(error).partition("\n")[0]
        job.check_not_cancelled()
        job.sleep(_BETWEEN_LOOKS)
    raise UnavailableError(f"{node} has not come back within the time-out: {why}")


def _await_health(job: Job, so_far: str) -> None:
    """A recovery is waited for while it advances. Then the time-out counts anew.

    So is a follower that has diverged. It may be active for ten seconds between two recoveries.
    """
    gives_up_at = job.on("").deadline
    while found := _obstacles(job):
        try:
            if _await_recoveries(job, found):
                gives_up_at = job.on("").deadline
        except UnavailableError as error:
            raise because_of(found, f"{so_far} {error}") from error
        if job.now() >= gives_up_at:
            raise because_of(found, so_far)
        job.check_not_cancelled()
        job.sleep(_BETWEEN_LOOKS)


def _await_recoveries(job: Job, found: Sequence[Problem]) -> bool:
    """Returns whether there were any."""
    names = {each.collection for each in found if each.collection and each.kind == "recovering"}
    waited = False
    for name in sorted(names):
        shards = replicas.now_of(job, name).active_shards
        if cores := [r.core for s in shards for r in s.replicas if r.state == "recovering"]:
            replicas.await_serving(job, name, cores)
            waited = True
    return waited
