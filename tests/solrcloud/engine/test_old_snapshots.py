"""A snapshot that is behind may cost a hop or a retry, but never gives a wrong result."""

import contextlib

import pytest
import requests

import solrroute
from solrroute._client.sources import http as http_source
from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.truth import searchable

pytestmark = pytest.mark.one_version

IDS = [f"doc{number}" for number in range(20)]


@pytest.fixture(params=["http", "zookeeper cut off"])
def lagging(request, solr_cloud, monkeypatch):
    """Connects clients that hear of no change unless they ask."""
    monkeypatch.setattr(http_source, "POLL_INTERVAL", 3600)
    with contextlib.ExitStack() as stack:

        def connect(name):
            if request.param == "http":
                return stack.enter_context(solrroute.connect(solr_cloud.nodes[0].url, name))
            with Proxy(solr_cloud.zookeepers[0].port) as proxy:
                solr = stack.enter_context(solrroute.connect(f"127.0.0.1:{proxy.port}/solr", name))
            eventually(lambda: solr.cluster.state.is_stale)
            return solr

        yield connect


@pytest.fixture
def alias(solr_cloud, shared_collection):
    """Two collections, and how to point the alias `now` at either."""
    with shared_collection(2) as old, shared_collection(3) as new:
        solr_cloud.admin("CREATEALIAS", name="now", collections=old)
        yield old, new, lambda: solr_cloud.admin("CREATEALIAS", name="now", collections=new)
        solr_cloud.admin("DELETEALIAS", name="now")


def test_calls_follow_an_alias_before_the_next_poll(solr_cloud, alias, connect, monkeypatch):
    monkeypatch.setattr(http_source, "POLL_INTERVAL", 3600)
    old, new, move = alias
    writer, indexer, getter, searcher, deleter = (connect("now", "http") for _ in range(5))
    writer.add({"id": "in-old"}, commit=True)
    move()
    writer.add([{"id": id_} for id_ in IDS[:10]])
    indexer.index([{"id": id_} for id_ in IDS[10:]], commit=True)
    assert [document["id"] for document in getter.get(["in-old", *IDS])] == IDS
    assert searcher.search("*:*").hits == 20
    assert searcher.search("id:in-old", _route_="in-old").hits == 0
    deleter.delete(q="id:in-old", commit=True)
    assert searchable(solr_cloud, old).keys() == {"in-old"}
    assert searchable(solr_cloud, new).keys() == set(IDS)


def test_whatever_an_indexer_wrote_to_is_committed(solr_cloud, alias, connect, source):
    old, new, move = alias
    with connect("now", source).indexer(commit=True) as indexer:
        for number in range(200):
            indexer.add({"id": number})
            if number == 99:
                indexer.flush()
                move()
    assert len(searchable(solr_cloud, old)) == len(searchable(solr_cloud, new)) == 100


def write_and_read_back(solr_cloud, name, clients, mark):
    writer, committer, getter = clients
    writer.add([{"id": id_, "mark_s": mark} for id_ in IDS])
    assert [document["mark_s"] for document in getter.get(IDS)] == [mark] * len(IDS)
    committer.commit()
    assert [each["mark_s"] for each in searchable(solr_cloud, name).values()] == [mark] * len(IDS)


def test_a_split(solr_cloud, shared_collection, lagging):
    with shared_collection(1) as name:
        clients = [lagging(name) for _ in range(3)]
        write_and_read_back(solr_cloud, name, clients, "before")
        solr_cloud.admin("SPLITSHARD", collection=name, shard="shard1")
        write_and_read_back(solr_cloud, name, clients, "after")


@pytest.mark.parametrize(
    "per_replica_state", ["false", pytest.param("true", marks=pytest.mark.long)]
)
@pytest.mark.long
def test_a_new_leader(solr_cloud, shared_collection, connect, lagging, per_replica_state):
    with shared_collection(1, 2, perReplicaState=per_replica_state) as name:
        clients, cluster = [lagging(name) for _ in range(3)], connect(name).cluster
        shard = cluster.collection(name).shards[0]
        follower = next(replica for replica in shard.replicas if not replica.is_leader)
        # With per-replica states, REBALANCELEADERS takes a minute, and may change nothing.
        rejoin = {"action": "REJOINLEADERELECTION", "collection": name, "shard": "shard1"}
        rejoin |= {"core": shard.leader.core, "core_node_name": shard.leader.name}
        requests.get(f"{shard.leader.base_url}/admin/cores", rejoin, timeout=60).raise_for_status()
        eventually(lambda: cluster.collection(name).leader_node == follower.base_url)
        write_and_read_back(solr_cloud, name, clients, "after")
