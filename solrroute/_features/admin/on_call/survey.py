"""The cluster at one moment: its state, and what each node says of its own cores."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from solrroute._engine.lookups import await_state, collection_names, resolve
from solrroute._engine.operation import Context, Operation
from solrroute._engine.request import READABLE_REPLY, HandlerRequest
from solrroute._engine.task import Await
from solrroute._engine.tasks.nodes import AskOnce
from solrroute._features.admin.asking import ask_within
from solrroute._model.collection import Collection, Replica
from solrroute._model.state import Snapshot, ignoring_aliases
from solrroute.errors import ConfigurationError, UnavailableError

_STATUS_OF_CORES = HandlerRequest(
    "GET", "admin/cores", {**READABLE_REPLY, "action": "STATUS", "indexInfo": "false"}
)
_NO_NODE_BEHIND_IT = (0, 502, 504)  # no reply, or a proxy's


@dataclass(frozen=True)
class Survey:
    """
    Attributes:
        names: Those of the collections that were asked for, also if one is absent or unreadable.
        silent: The names of the live nodes that gave no answer.
        cores: For each node that listed its cores, what it says of each.
    """

    state: Snapshot
    names: Sequence[str]
    silent: frozenset[str]
    cores: Mapping[str, Mapping[str, Any]]

    @property
    def collections(self) -> list[Collection]:
        return [self.state.collections[n] for n in self.names if n in self.state.collections]

    def condition(self, replica: Replica) -> str:
        """`active` if it serves. The state can be behind what its node knows."""
        if not replica.is_live or replica.node_name in self.silent:
            return "silent" if replica.is_live else "lost"
        if not replica.is_usable or (cores := self.cores.get(replica.node_name)) is None:
            return str(replica.state)
        return str(
            cores[replica.core].get("lastPublished", "active") if replica.core in cores else "down"
        )

    def serving(self, replicas: Sequence[Replica]) -> list[Replica]:
        return [replica for replica in replicas if self.condition(replica) == "active"]

    def node_named(self, node: str) -> str:
        """By its name or its base URL. A misspelt one must not pass for a node without replicas."""
        replicas = (r for c in self.collections for s in c.shards for r in s.replicas)
        known = {self.state.node_url(name): name for name in self.state.live_nodes}
        known |= {replica.base_url: replica.node_name for replica in replicas}
        if name := known.get(node.rstrip("/")) or (node in known.values() and node):
            return name
        raise ConfigurationError(
            f"No node is named {node!r}. There are: {', '.join(sorted({*known.values()}))}."
        )


@contextlib.contextmanager
def following(context: Context, names: Sequence[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in names:
            is_fixed = context.cluster.state.has_fixed_urls
            stack.callback(context.cluster.follow(name if is_fixed else ignoring_aliases(name)))
        yield


def names_in(context: Context, name: str | None) -> Operation[list[str]]:
    """Those of all collections, or of the ones that a name stands for or shadows."""
    yield from await_state(context)
    if name is None:
        return sorted((yield from collection_names(context)))
    if name not in context.cluster.state.aliases:
        release = context.cluster.follow(name)
        try:
            yield from resolve(context, name)  # which says what is wrong with a misspelt one
        finally:
            release()
        return [name]
    shadowed = [name] if name in (yield from collection_names(context)) else []
    return list(dict.fromkeys([*context.cluster.state.members(name), *shadowed]))


def survey(context: Context, names: Sequence[str], seconds: float) -> Operation[Survey]:
    """The collections have to be followed. A node that takes more `seconds` counts as silent."""

    def has_arrived(state: Snapshot) -> bool:
        waiting = set(names).difference(state.collections, state.absent)
        unreadable = (any(is_about(path, name) for path in state.unreadable) for name in waiting)
        return not state.is_stale and all(unreadable)

    yield from context.call(Await(condition=has_arrived))
    if (state := context.cluster.state).trouble:
        raise UnavailableError(f"The cluster's state cannot be read. {state.trouble}")
    shards = (
        s for name in names if name in state.collections for s in state.collections[name].shards
    )
    urls = {name: state.node_url(name) for name in state.live_nodes if not state.has_fixed_urls}
    urls |= {r.node_name: r.base_url for shard in shards for r in shard.replicas if r.is_live}
    tasks = {name: AskOnce(url, _STATUS_OF_CORES) for name, url in urls.items()}
    yield from ask_within(context, seconds, tasks.values())
    silent = frozenset(name for name, task in tasks.items() if task.status in _NO_NODE_BEHIND_IT)
    listed = {
        name: task.answer.response.get("status") for name, task in tasks.items() if task.answer
    }
    cores = {
        n: each for n, each in listed.items() if isinstance(each, dict) and not state.has_fixed_urls
    }
    return Survey(state, names, silent, cores)


def is_about(path: str, collection: str) -> bool:
    """For the path of a state that is unreadable."""
    return f"/{collection}/" in path or path.endswith((f" {collection}", "clusterstate.json"))
