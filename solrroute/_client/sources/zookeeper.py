"""The cluster's state from ZooKeeper, watching only the collections that are asked for."""

import math
import time
from typing import Any

from solrroute._client.sources.source import Interests, Publish, Source
from solrroute._model.builder import SnapshotBuilder
from solrroute._model.parsing import Json, has_replica_states
from solrroute._model.state import ALL_NAMES, ConnectionState, Snapshot
from solrroute._net.zookeeper.accessor import is_node_name
from solrroute._net.zookeeper.mirror import Mirror, TreeReader
from solrroute._net.zookeeper.nodes import Nodes
from solrroute._net.zookeeper.settings import Settings
from solrroute._net.zookeeper.tree import Tree
from solrroute.errors import CollectionNotFoundError, RejectedError, SolrRouteError, reworded

_LIVE_NODES = "/live_nodes"
_SHARED_STATE = "/clusterstate.json"
_ALIASES = "/aliases.json"
_PROPERTIES = "/clusterprops.json"

# A collection that moves between the shared file and its own may be in neither for a moment.
_MIGRATION_SECONDS = 1.0


class _Joins:
    """When each live node joined, in ZooKeeper's order of transactions. Read only when needed."""

    def __init__(self) -> None:
        self._joined_at: dict[str, int] = {}
        self._changes = 0

    def since(self, transaction: int, tree: Tree) -> frozenset[str]:
        paths = {f"{_LIVE_NODES}/{name}": name for name in tree.children(_LIVE_NODES) or ()}
        stat = tree.stat("children", _LIVE_NODES)
        if stat.pzxid < transaction:
            return frozenset()
        known = self._joined_at
        if stat.cversion != self._changes + len(paths.keys() ^ known.keys()):
            known = {}  # some node has left and come back unseen
        known = known | tree.creation_ids(paths.keys() - known.keys())
        self._joined_at = {path: at for path, at in known.items() if path in paths}
        self._changes = stat.cversion
        return frozenset(paths[path] for path, at in self._joined_at.items() if at > transaction)


class ZooKeeperSource(Source, TreeReader):
    def __init__(self, settings: Settings, interests: Interests, publish: Publish) -> None:
        super().__init__(interests, publish)
        self._settings = settings
        self._builder: SnapshotBuilder | None = None
        # For collections last seen in the shared file: until when their absence is overlooked.
        self._overlook_until: dict[str, float] = {}
        self._joins = _Joins()
        self._mirror = Mirror(settings)
        self.znodes = Nodes(self._mirror.session)
        self._mirror.follow(self)

    def interests_changed(self) -> None:
        self._mirror.render_again(self)

    def age(self) -> float:
        return super().age() if self._state.is_stale else 0.0

    def close(self) -> None:
        self._mirror.close()

    def interrupted(self, state: ConnectionState, error: SolrRouteError) -> None:
        self._go_stale(state, error)

    def _publish(self, state: Snapshot, *, is_current: bool = True) -> None:
        if not self._state.is_stale:
            self._current_at = time.monotonic()  # the watches kept it current until now
        super()._publish(state)

    def render(self, tree: Tree) -> None:
        live_nodes = tree.children(_LIVE_NODES)
        if live_nodes is None:
            self._go_stale(ConnectionState.CONNECTED, self._no_solr_here(tree))
            return
        names = self._interests.names()
        builder = SnapshotBuilder(self._builder, live_nodes)
        knows_aliases = builder.set_aliases(_ALIASES, tree.data(_ALIASES))
        builder.set_properties(builder.decoded(_PROPERTIES, tree.data(_PROPERTIES) or b"{}") or {})
        for name in builder.members(names - {ALL_NAMES}):
            try:
                if not self._load(name, tree, builder) and knows_aliases:
                    builder.absent.add(name)
            except RejectedError as refusal:
                builder.trouble = reworded(refusal, str(refusal))
                builder.keep_collection(name)
        if builder.absent or ALL_NAMES in names:
            in_own_files = tree.children("/collections") or frozenset()
            builder.all_names = in_own_files.union(_shared_state(tree, builder) or ())
        self._builder = builder
        self._publish(builder.finish())

    def _load(self, name: str, tree: Tree, builder: SnapshotBuilder) -> bool:
        """Add a collection to the snapshot. Returns False if it certainly does not exist."""
        path = f"/collections/{name}/state.json"
        data = tree.data(path) if is_node_name(name) else None
        if data is not None:
            definition: Any = (builder.decoded(path, data) or {}).get(name)
            states = (tree.children(path) or ()) if has_replica_states(definition) else None
            stat = tree.stat("data", path)
            builder.add_collection(name, path, definition, states, stat.version)
            if states is None:  # with per-replica states, nodes need no overseer to tell theirs
                builder.rejoined[name] = self._joins.since(stat.mzxid, tree)
            self._overlook_until.pop(name, None)
            return True
        shared = _shared_state(tree, builder)
        if shared is None:
            builder.keep_collection(name)
        elif name in shared:
            builder.add_collection(name, _SHARED_STATE, shared[name], None)
            self._overlook_until[name] = math.inf
        elif self._may_be_migrating(name):
            builder.keep_collection(name)
        else:
            return False
        return True

    def _may_be_migrating(self, name: str) -> bool:
        now = time.monotonic()
        until = min(self._overlook_until.pop(name, now), now + _MIGRATION_SECONDS)
        if until > now:
            self._overlook_until[name] = until
            self._mirror.render_again(self, until - now)
        return until > now

    def _no_solr_here(self, tree: Tree) -> CollectionNotFoundError:
        hosts, chroot = self._settings.hosts, self._settings.chroot
        top = tree.children("/")
        if top is None:
            remedy = f"the chroot /{chroot} does not exist"
        else:
            folders = [f"/{name}" for name in sorted(top - {"zookeeper"})[:10]]
            remedy = "is the chroot missing or wrong?"
            if folders:
                remedy += f" It has {', '.join(folders)}, so try {hosts.rstrip('/')}{folders[0]}"
        return CollectionNotFoundError(f"ZooKeeper at {hosts} has no SolrCloud state: {remedy}")


def _shared_state(tree: Tree, builder: SnapshotBuilder) -> Json | None:
    data = tree.data(_SHARED_STATE)
    document = builder.decoded(_SHARED_STATE, b"{}" if data is None else data)
    # Solr creates the file empty.
    return {} if document is None and not data else document
