"""A node freezes around a rebuild's pause."""

import contextlib
import http.client
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

import solrroute
from solrroute.sandbox.traffic import Traffic
from tests.support import ROOT, eventually
from tests.support.truth import held_by_each_replica, leader_and_follower, replicas_of, searchable

_numbers = itertools.count()
SIGNS = {"marker": rb"\"paused\"", "flag": b'"readOnly":"true"'}
REBUILD = """
import sys, solrroute
source, name = sys.argv[1:]
solrroute.Cluster(source).admin.rebuild(name, f"{name}_2")
"""


@pytest.fixture
def name(solr_cloud, solr_admin, monkeypatch):
    monkeypatch.setattr("solrroute._features.admin.rebuild.lease._DEAD_AFTER", 4)
    solr_cloud.create_collection(name := f"paused{next(_numbers)}", 1, 2)
    return name


def node_of(sandbox, name, role):
    leader, follower = leader_and_follower(sandbox, name)
    return sandbox.node((leader if role == "leader" else follower)["base_url"])


@contextlib.contextmanager
def when_the_state_shows(sandbox, name, sign, action):
    """Gives an event, which is set once the action has been taken."""

    def look(data):
        if SIGNS[sign] in data.replace(b" ", b"") and not done.is_set():
            action()
            done.set()

    done = threading.Event()
    with solrroute.ZooKeeperAccessor(sandbox.source) as zookeeper:
        zookeeper.watch_data(f"/collections/{name}/state.json").subscribe(look)
        yield done


def aliases(sandbox):
    return sandbox.admin("LISTALIASES")["aliases"]


def assert_every_replica_takes_writes_and_holds(sandbox, name, ids):
    for number, replica in enumerate(replicas := replicas_of(sandbox, name)):
        assert replica["state"] == "active"
        reply = requests.post(f"{replica['url']}/update", json=[{"id": f"own{number}"}], timeout=30)
        assert reply.json()["responseHeader"]["rf"] == len(replicas), reply.text
        ids = {*ids, f"own{number}"}
    assert [{*held} for _, held in held_by_each_replica(sandbox, name, "id")] == [ids, ids]


@pytest.mark.long
@pytest.mark.parametrize(
    ("role", "sign", "source"),
    [
        ("leader", "flag", "zookeeper"),
        ("follower", "marker", "zookeeper"),
        ("follower", "marker", "http"),
    ],
)
def test_the_pause_gives_way_to_a_freeze_and_an_abort_waits_for_every_replica(
    solr_cloud, connect, name, role, sign, source
):
    victim, solr = node_of(solr_cloud, name, role), connect(name, timeout=40)
    admin = connect(name, source, timeout=15).admin
    with (
        when_the_state_shows(solr_cloud, name, sign, victim.freeze) as frozen,
        Traffic(lambda n: solr.add({"id": f"doc{n}"}), pause=0.05) as adds,
        ThreadPoolExecutor(1) as pool,
    ):
        rebuilding = pool.submit(admin.rebuild, name, f"{name}_2")
        assert frozen.wait(120)
        goal = len(adds.samples) + 10
        eventually(lambda: adds.errors or len(adds.samples) >= goal, timeout=60)
        assert adds.errors == []
        with pytest.raises(solrroute.UnavailableError, match="does not answer"):
            rebuilding.result()
        with pytest.raises(solrroute.UnavailableError, match="does not answer"):
            connect(name, timeout=5).admin.abort_rebuild(name)
        victim.thaw()
        assert connect(name, timeout=120).admin.abort_rebuild(name) is True
        assert victim.node_name in solr_cloud.admin("CLUSTERSTATUS")["cluster"]["live_nodes"]
    assert adds.errors == []
    assert name not in aliases(solr_cloud)
    ids = {f"doc{n}" for n in adds.succeeded}
    assert_every_replica_takes_writes_and_holds(solr_cloud, name, ids)


@pytest.mark.long
def test_a_follower_that_was_frozen_through_an_abort_recovers(solr_cloud, connect, name):
    victim, solr = node_of(solr_cloud, name, "follower"), connect(name)
    rebuilding = subprocess.Popen(
        [sys.executable, "-c", REBUILD, solr_cloud.source, name], cwd=ROOT
    )
    with when_the_state_shows(solr_cloud, name, "flag", rebuilding.kill):
        assert rebuilding.wait(120) == -9
    eventually(lambda: requests.get(f"{victim.url}/{name}/update?commit=true").status_code == 403)
    victim.freeze()
    with contextlib.suppress(solrroute.UnavailableError):
        connect(name, timeout=10).admin.abort_rebuild(name)
    solr.add({"id": "meanwhile"})
    solr_cloud.heal()
    assert_every_replica_takes_writes_and_holds(solr_cloud, name, {"meanwhile"})


@pytest.mark.long
def test_the_name_does_not_move_behind_the_back_of_a_frozen_leader(solr_cloud, connect, name):
    def freeze(document):
        victim.freeze()
        # The node finds this waiting when it wakes, before it has any news.
        headers = {"Content-Type": "application/json"}
        late.request("POST", f"/solr/{name}/update", b'[{"id": "late"}]', headers)
        return document

    victim, solr = node_of(solr_cloud, name, "leader"), connect(name, timeout=20)
    solr.add({"id": "first"})
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", victim.port, 60)) as late:
        with contextlib.suppress(solrroute.UnavailableError):
            solr.admin.rebuild(name, f"{name}_2", transform=freeze)
        has_moved = name in aliases(solr_cloud)
        victim.thaw()
        is_acknowledged = late.getresponse().status == 200
    solr_cloud.heal()
    if not has_moved:
        connect(name, timeout=120).admin.rebuild(name, f"{name}_2")
    solr.commit()
    assert aliases(solr_cloud)[name] == f"{name}_2"
    assert {"first", "late"} - searchable(solr_cloud, name).keys() <= (
        set() if is_acknowledged else {"late"}
    )


@pytest.mark.long
def test_the_old_collection_takes_writes_again_as_the_manual_says(
    solr_cloud, connect, name, source
):
    admin = connect(name, source, timeout=120).admin
    admin.rebuild(name, f"{name}_2")
    assert admin.abort_rebuild(name) is False
    admin.delete_alias(name)
    admin.run("MODIFYCOLLECTION", collection=name, readOnly=False)
    admin.run("ADDREPLICA", collection=name, shard="shard1")
    assert_every_replica_takes_writes_and_holds(solr_cloud, name, set())
