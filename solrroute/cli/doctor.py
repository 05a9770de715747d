"""`solrroute doctor`."""

import contextlib
import socket
import ssl
import statistics
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlsplit

import typer

from solrroute import Cluster, CollectionNotFoundError, RejectedError, Shard, SolrRouteError
from solrroute.cli.arguments import (
    AnyCollection,
    AsJson,
    Source,
    Timeout,
    collection_names,
    open_cluster,
)
from solrroute.cli.output import print_json, say

_REWRITE = (
    "If Solr runs in another network, set SOLRROUTE_REWRITE_URL=advertised=reachable "
    "(rewrite_url= in code)."
)

_SMALL_QUERY = {"q": "{!bool}", "rows": 0, "distrib": "false"}
_TIMED_QUERIES, _GAP = 8, 0.07  # spread out, to meet a node's pauses
_SLOW_SECONDS, _SLOWDOWN = 0.06, 4


@dataclass
class Check:
    what: str
    ok: bool = field(init=False)
    problem: str = ""
    remedy: str = ""

    def __post_init__(self) -> None:
        self.ok = not self.remedy


def doctor(
    source: Source, collection: AnyCollection = None, as_json: AsJson = False, timeout: Timeout = 5
) -> None:
    """Find out why a client cannot connect or avoids a node, and what to do about it.

    Example: solrroute doctor zk1:2181,zk2:2181/solr books
    """
    checks = []
    with open_cluster(source, timeout) as cluster:
        for check in _checks(cluster, source, collection, timeout):
            checks.append(check)
            if not as_json:
                verdict, colour = ("ok  ", "green") if check.ok else ("FAIL", "red")
                say(f"{verdict}  {check.what}", colour)
                for line in [*check.problem.splitlines(), *check.remedy.splitlines()]:
                    say(f"      {line}")
    healthy = all(check.ok for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": checks})
    raise typer.Exit(not healthy)


def _checks(
    cluster: Cluster, source: str, collection: str | None, timeout: float
) -> Iterator[Check]:
    hosts = source.strip().removeprefix("zk://")
    is_zookeeper = "://" not in hosts and "?" not in hosts
    with ThreadPoolExecutor(16) as pool:
        if is_zookeeper:
            members = hosts.partition("/")[0].split(",")
            ensemble = list(pool.map(partial(_check_port, timeout), members))
            yield from ensemble
            if not any(check.ok for check in ensemble):
                return
        yield (state := _check_state(cluster, "SOLRROUTE_ZK_" if is_zookeeper else "SOLRROUTE_"))
        if not state.ok:
            return
        nodes = sorted(map(cluster.state.node_url, cluster.state.live_nodes))
        yield from pool.map(lambda url: _check_solr(cluster, f"node {url}", url), nodes)
        cores: dict[str, str] = {}
        for name in collection_names(cluster, collection):
            try:
                shards = cluster.collection(name, follow_aliases=False).active_shards
            except SolrRouteError as error:
                yield Check(f"collection {name}", str(error), "Check the name, or create it.")
                continue
            yield from pool.map(
                partial(_check_leader, cluster, name), [s for s in shards if s.leader]
            )
            cores |= {r.base_url: r.core for shard in shards for r in shard.usable_replicas}
        if len(cores) > 1:
            times = pool.map(partial(_time_query, cluster), cores, cores.values())
            yield from _check_speeds(dict(zip(cores, times, strict=True)))
    with contextlib.suppress(CollectionNotFoundError):  # which has been said above
        problems = cluster.admin.problems(collection)
        yield from (Check(each.kind, remedy=each.message) for each in problems)
        if not problems:
            yield Check("shards, replicas and names")


def _check_port(timeout: float, member: str) -> Check:
    url = urlsplit(f"//{member.strip()}")
    address = url.hostname, url.port or 2181
    what = "ZooKeeper at {}:{}".format(*address)
    try:
        socket.create_connection(address, timeout).close()
    except OSError as error:
        return Check(what, str(error), "Check the host and port, the server and any firewall.")
    return Check(what)


def _check_state(cluster: Cluster, prefix: str) -> Check:
    what = "the cluster's state (chroot and credentials)"
    try:
        if cluster.state.live_nodes:
            return Check(what)
        return Check(what, "No node is live.", "Start Solr, with this connection string.")
    except CollectionNotFoundError as error:
        return Check(what, str(error), "End the connection string as Solr's ZK_HOST ends.")
    except RejectedError as error:
        return Check(what, str(error), f"Check {prefix}USER and {prefix}PASSWORD.")
    except SolrRouteError as error:
        return Check(
            what, str(error), f"Check the address. For TLS, set {prefix}CA and {prefix}CERT."
        )


def _check_leader(cluster: Cluster, collection: str, shard: Shard) -> Check:
    what = f"leader of {collection}/{shard.name}"
    assert shard.leader
    return _check_solr(cluster, what, shard.leader.base_url, shard.leader.core)


def _check_solr(cluster: Cluster, what: str, node: str, core: str | None = None) -> Check:
    """One attempt and no failover, which would hide what is wrong."""
    path = f"{core}/select" if core else "admin/info/system"
    try:
        cluster.ask_node(node, path, {"q": "*:*", "rows": 0, "distrib": "false"} if core else {})
    except SolrRouteError as error:
        if not error.attempts:
            raise
        return Check(what, error.attempts[-1].problem, _remedy(error))
    return Check(what)


def _time_query(cluster: Cluster, node: str, core: str) -> float | SolrRouteError:
    """The second longest time, as the first request also has to connect."""
    times = []
    for _ in range(_TIMED_QUERIES):
        time.sleep(_GAP)
        started = time.monotonic()
        try:
            cluster.ask_node(node, f"{core}/select", _SMALL_QUERY)
        except SolrRouteError as error:
            if not (error.attempts and error.attempts[-1].status):  # a refusal is an answer too
                return error
        times.append(time.monotonic() - started)
    return sorted(times)[-2]


def _check_speeds(times: Mapping[str, float | SolrRouteError]) -> Iterator[Check]:
    usual = statistics.median_low([t for t in times.values() if isinstance(t, float)] or [0])
    remedy = "Clients avoid this node for searches. Check its garbage collection, disk and host."
    for node, seconds in sorted(times.items()):
        what = f"search speed of {node}"
        if isinstance(seconds, SolrRouteError):
            yield Check(what, "It does not answer a query that matches nothing.", remedy)
        elif seconds >= max(_SLOW_SECONDS, _SLOWDOWN * usual):
            ms = f"{1000 * seconds:.0f} ms here, and {1000 * usual:.0f} ms on other nodes"
            yield Check(what, f"It is slow. A query that matches nothing takes {ms}.", remedy)
        else:
            yield Check(what)


def _remedy(error: SolrRouteError) -> str:
    attempt, cause = error.attempts[-1], error.__cause__
    if attempt.status in (401, 403):
        return "Check SOLRROUTE_USER and SOLRROUTE_PASSWORD, or SOLRROUTE_TOKEN, and its roles."
    if attempt.status:
        is_proxy = attempt.status < 300
        return "Sign in to the proxy, or go around it." if is_proxy else "Look in that node's log."
    if isinstance(cause, ssl.SSLError) and "CERTIFICATE" in str(cause):
        return "Check SOLRROUTE_CA and SOLRROUTE_CERT, and that the certificate names this host."
    if attempt.was_sent:
        return "It takes connections but does not answer. Check its log, memory and TLS."
    return f"Check that the node is running. {_REWRITE}"
