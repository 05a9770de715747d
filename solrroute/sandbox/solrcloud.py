"""A SolrCloud cluster on this machine."""

import contextlib
import math
import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from solrroute import (
    Admin,
    Cluster,
    RejectedError,
    SandboxError,
    SolrRouteError,
    Tls,
    ZooKeeperAccessor,
)
from solrroute.sandbox.install import find_solr
from solrroute.sandbox.processes import (
    HOST,
    START_TIMEOUT,
    ServerGroup,
    start_all,
    wait_until,
)
from solrroute.sandbox.security import SecuredWorkspace
from solrroute.sandbox.servers import QUICK_JVM, SolrNode, ZooKeeperServer

_CHROOT = "/solr"

# A node that rejoins shows its replicas as active for a moment, before they start to recover.
_SETTLING_SECONDS = 2.0


class Sandbox(ServerGroup):
    """Starts real ZooKeeper and Solr processes, and returns once all of them answer.

    Args:
        nodes: How many Solr nodes to run. With 0 there is only ZooKeeper.
        version: 9 or 10, installed into the user's cache folder on first use.
        solr_dir: An unpacked Solr to run instead, with the Java on `JAVA_HOME` or `PATH`.
        zookeepers: How many members the ensemble has.
        secure: Require TLS, client certificates, a password and ZooKeeper ACLs.
        relayed: Put a relay before each node, which its `slow_down` and `stall` need.
        session_timeout: Seconds until ZooKeeper gives up on a dead or frozen Solr node.
        java_options: Flags for each Solr's JVM, in place of ones that favour a quick start.
        zones: A value of the system property `zone` for each node, to try the option `prefer` with.

    Attributes:
        nodes: The Solr servers. Each has `url`, `kill`, `stop`, `freeze`, `slow_down`, `stall`,
            `thaw` and `restart`.
        zookeepers: The ensemble's servers, which can be killed, stopped and frozen in the same way.
    """

    def __init__(
        self,
        nodes: int = 3,
        *,
        version: int = 9,
        solr_dir: str | os.PathLike[str] | None = None,
        zookeepers: int = 1,
        secure: bool = False,
        relayed: bool = False,
        session_timeout: float = 15,
        java_options: Sequence[str] = QUICK_JVM,
        zones: Sequence[str] = (),
    ) -> None:
        def start() -> None:
            self._start_zookeepers(zookeepers)
            own = [[f"-Dzone={zone}"] for zone in zones] or [[]] * nodes
            self._start_nodes([[*java_options, *each] for each in own], session_timeout, relayed)

        if zones and len(zones) != nodes:
            raise SandboxError(f"Give a zone for each of the {nodes} nodes.")
        if secure and relayed:
            raise SandboxError("A relay cannot read requests under TLS. Choose secure or relayed.")
        self._install, self._workspace = find_solr(version, solr_dir), SecuredWorkspace(secure)
        self._secrets, self._http = self._workspace.secrets, self._workspace.http
        self._http.auth = self.credentials.get("auth")
        self.zookeepers: list[ZooKeeperServer] = []
        self.nodes: list[SolrNode] = []
        super().__init__(self._workspace, start)

    @property
    def solr_dir(self) -> Path:
        """The folder of the Solr that is running."""
        return self._install.folder

    @property
    def shared_folder(self) -> Path:
        """A folder that every node may read and write, as backups need."""
        return self._workspace.folder / "shared"

    @property
    def source(self) -> str:
        """The ZooKeeper connection string to give `connect`."""
        ports = (zk.tls_port if self._secrets else zk.port for zk in self.zookeepers)
        return ",".join(f"{HOST}:{port}" for port in ports) + _CHROOT

    @property
    def credentials(self) -> dict[str, Any]:
        """The keywords that `connect` and `Cluster` need here; none unless `secure`."""
        secrets = self._secrets
        if secrets is None:
            return {}
        solr = {"auth": secrets.auth, "verify": secrets.ca, "cert": secrets.cert}
        return {**solr, "zk_auth": secrets.auth, "zk_tls": Tls(secrets.ca, secrets.cert)}

    def node(self, base_url: str | None) -> SolrNode:
        """The node at a base URL, such as a collection's `leader_node`."""
        for node in self.nodes:
            if node.url == base_url:
                return node
        raise SandboxError(f"No node of this sandbox is at {base_url!r}.")

    def create_collection(
        self,
        name: str,
        shards: int | Sequence[str] = 1,
        replicas: int = 1,
        *,
        config_dir: str | os.PathLike[str] | None = None,
        **params: object,
    ) -> None:
        """Create a collection with its own copy of `config_dir`, by default Solr's `_default`.

        That may be a folder or a zip. Shard names in place of a count select the implicit router.
        `params` go to Solr's CREATE.
        """
        folder = Path(config_dir or self.solr_dir / "server/solr/configsets/_default/conf")
        with self._admin() as admin, self._zookeeper() as zk:
            if zk.exists(f"/collections/{name}"):
                raise SandboxError(f"The collection {name!r} already exists.")
            zk.delete(f"/configs/{name}", recursive=True)
            admin.upload_configset(name, folder)
            zk.set(f"/configs/{name}", b"{}")  # Solr 9 distrusts an upload without a password
            create = partial(admin.create_collection, name, shards, replicas, name)
            try:
                create(**self._without_id_if_safe() | params)
            except RejectedError as error:
                if "core creation failed" not in str(error):
                    raise
                create(**params)  # Solr tells why only a request that has an id

    def delete_collection(self, name: str) -> None:
        """Delete a collection and its documents."""
        with self._admin() as admin:
            admin.delete_collection(name, **self._without_id_if_safe())

    def admin(self, action: str, **params: object) -> dict[str, Any]:
        """Call the Collections API on the first node that answers, and return its reply."""
        node = next((node for node in self.nodes if node.pid and node._is_ready()), None)
        if node is None:
            raise SandboxError("No Solr node of this sandbox is up.")
        query = {"action": action, **{key: str(value) for key, value in params.items()}}
        reply = self._http.get(f"{node.url}/admin/collections", params=query, timeout=START_TIMEOUT)
        body: dict[str, Any] = reply.json()
        if not reply.ok or "failure" in body:
            reason = body.get("failure") or body["error"].get("msg")
            raise SandboxError(f"Solr refused {action}: {reason}")
        return body

    def revive(self) -> None:
        """Thaw or restart every server, and wait until each answers."""
        start_all(self.zookeepers)
        start_all(self.nodes)

    def heal(self) -> None:
        """`revive`, then wait until every replica is active.

        In a read-only collection only the leaders count, since Solr cannot recover the others.
        """
        self.revive()
        names = self.admin("LIST")["collections"] if self.nodes else []
        servers = [*self.zookeepers, *self.nodes]
        if names:
            disturbed = any(server._was_disturbed for server in servers)
            self._wait_until_healthy(names, _SETTLING_SECONDS if disturbed else 0)
        for server in servers:
            server._was_disturbed = False

    def _start_zookeepers(self, count: int) -> None:
        for _ in range(count):
            self.zookeepers.append(ZooKeeperServer(self._workspace, self._install, self.zookeepers))
        start_all(self.zookeepers)
        with self._zookeeper() as zk:
            zk.ensure_path("/")
            if self._secrets:
                zk.create("/security.json", self._secrets.solr_security_json())
                zk.create("/clusterprops.json", b'{"urlScheme": "https"}')

    def _start_nodes(
        self, java_options: Sequence[Sequence[str]], session_timeout: float, relayed: bool
    ) -> None:
        hosts = ",".join(f"{HOST}:{zk.port}" for zk in self.zookeepers)
        flags = [f"-DzkHost={hosts}{_CHROOT}", f"-DzkClientTimeout={session_timeout * 1000:.0f}"]
        self.shared_folder.mkdir()
        # Solr 10 has another name for it.
        flags += [
            f"-Dsolr.{name}={self.shared_folder}" for name in ("allowPaths", "security.allow.paths")
        ]
        for number, options in enumerate(java_options, 1):
            how = self._install, [*options, *flags]
            self.nodes.append(SolrNode(self._workspace, f"solr{number}", *how, relayed=relayed))
        start_all(self.nodes)

    def _without_id_if_safe(self) -> dict[str, Any]:
        """An `async` id costs Solr a second or more, but lets a call leave a frozen node."""
        return {} if any(node._was_disturbed for node in self.nodes) else {"async": None}

    @contextlib.contextmanager
    def _admin(self) -> Iterator[Admin]:
        try:
            with Cluster(self.source, timeout=START_TIMEOUT, **self.credentials) as cluster:
                yield cluster.admin
        except SolrRouteError as error:
            raise SandboxError(str(error)) from error

    @contextlib.contextmanager
    def _zookeeper(self) -> Iterator[Any]:
        auth, tls = self.credentials.get("zk_auth"), self.credentials.get("zk_tls")
        with ZooKeeperAccessor(self.source, auth=auth, tls=tls) as accessor:
            yield accessor.client(START_TIMEOUT)

    def _wait_until_healthy(self, names: Sequence[str], for_seconds: float = 0) -> None:
        healthy_since = math.inf

        def has_stayed_healthy() -> bool:
            nonlocal healthy_since
            healthy = all(
                shard.leader and (collection.read_only or shard.usable_replicas == shard.replicas)
                for collection in map(cluster.collection, names)
                for shard in collection.active_shards
            )
            healthy_since = min(healthy_since, time.monotonic()) if healthy else math.inf
            return time.monotonic() - healthy_since >= for_seconds

        with Cluster(self.source, **self.credentials) as cluster:
            wait_until(has_stayed_healthy, f"every replica of {', '.join(names)} to be active")
