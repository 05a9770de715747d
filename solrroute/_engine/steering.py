"""Chooses a read's coordinator, and steers its fan-out around benched and slow nodes.

Solr has no rule for avoiding a node, so `shards.preference` has to name the healthy ones. Those
rules would outrank the caller's own, so we order the replicas by the caller's rules ourselves.
"""

import re
from collections.abc import Container, Iterable, Sequence

from solrroute._engine.health import NodeHealth
from solrroute._engine.request import HandlerRequest
from solrroute._engine.task import PlanInput
from solrroute._model.collection import Collection, Replica
from solrroute._model.hashing import hash_whole

_STABLE = re.compile(r"replica\.base:stable(?::\w+:([^,:]+))?")


def active_node(
    collections: Sequence[Collection], health: NodeHealth, slow: Container[str]
) -> str | None:
    """The first leader's node while that is healthy, else another usable node."""
    nodes = [url for c in collections for url in (c.leader_node, *c.usable_nodes) if url]
    return min(nodes, key=lambda url: (url in health.benched, url in slow), default=None)


def healthiest(replicas: Sequence[Replica], inputs: PlanInput) -> Sequence[Replica]:
    """Those that are not avoided; when all are, the least unwell are worth a try anyway."""
    for avoided in (inputs.health.benched, inputs.stalled, inputs.slow):
        replicas = [r for r in replicas if r.base_url not in avoided] or replicas
    return replicas


def pick_node(nodes: Sequence[str], favourite: str | None, inputs: PlanInput) -> str:
    """The healthiest node, then the least tried, then `favourite`, then any."""
    benched, is_silent, tried = inputs.health.benched, inputs.health.is_silent, inputs.history.tried
    if not (benched or inputs.slow or tried or favourite):
        return nodes[int(inputs.random.random() * len(nodes))]
    shuffled = inputs.random.sample(nodes, len(nodes))

    def order(url: str) -> tuple[int, ...]:
        trouble = is_silent(url), url in benched, url in inputs.stalled, url in inputs.slow
        return *trouble, tried.count(url), url != favourite

    return min(shuffled, key=order)


def rank(replica: Replica, preference: str, query: HandlerRequest) -> list[bool]:
    """Lower is better. Rules that only the coordinator can evaluate rank all replicas alike."""
    return [not _matches(replica, rule.strip(), query) for rule in preference.split(",")]


def preferred(
    replicas: Sequence[Replica], preference: str, query: HandlerRequest, inputs: PlanInput
) -> list[Replica]:
    """The best by the rules, among those that are healthy and have not failed the task."""
    healthy = healthiest(replicas, inputs)
    choices = [r for r in healthy if r.base_url not in inputs.history.tried] or list(healthy)
    if not preference:
        return choices
    best = min(rank(replica, preference, query) for replica in choices)
    return [replica for replica in choices if rank(replica, preference, query) == best]


def in_stable_order(
    replicas: Sequence[Replica], preference: str, query: HandlerRequest
) -> list[Replica]:
    """Empty unless a `replica.base:stable` rule asks for the same order in each like request."""
    if not (rule := _STABLE.search(preference)):
        return []
    seed = query.param(rule[1] or "q")
    return sorted(replicas, key=lambda replica: hash_whole(f"{seed} {replica.core}"))


def steering_rules(
    choices: Iterable[Replica], preference: str, query: HandlerRequest, inputs: PlanInput
) -> list[str]:
    """Rules that put the given replicas of each shard ahead of that shard's others."""
    replicas = list(choices)
    inputs.random.shuffle(replicas)  # the order is a ranking, so ties must not always fall one way
    replicas = in_stable_order(replicas, preference, query) or replicas
    replicas.sort(key=lambda replica: rank(replica, preference, query))
    # A rule for a core leaves every other shard to the caller's rules. In one for a node, the slash
    # keeps "node1" from matching "node10".
    urls = dict.fromkeys(r.url if preference else f"{r.base_url}/" for r in replicas)
    return [f"replica.location:{url}" for url in urls]


def _matches(replica: Replica, rule: str, query: HandlerRequest) -> bool:
    if query.zones and rule in query.zones:
        return replica.base_url in query.zones[rule]
    name, _, value = rule.partition(":")
    if name == "replica.type":
        return replica.type.upper() == value.upper()
    if name == "replica.leader":
        return replica.is_leader == (value.lower() == "true")
    return name == "replica.location" and f"{replica.url}/".startswith(value)
