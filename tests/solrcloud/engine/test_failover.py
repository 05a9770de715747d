"""Real faults under steady traffic. How long anything takes is the benchmarks' business."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import solrroute
from solrroute import events
from solrroute.sandbox.traffic import Traffic
from tests.support import Recorder, eventually
from tests.support.placement import spread
from tests.support.proxy import Proxy

COUNTERS = [f"counter{number}" for number in range(9)]
SEEDS = 30


def more_of(*traffics, count=15):
    for traffic in traffics:
        goal = len(traffic.samples) + count
        eventually(lambda t=traffic, goal=goal: len(t.samples) >= goal, timeout=120)


def seed(solr):
    solr.add([{"id": f"seed{n}", "kind_s": "seed"} for n in range(SEEDS)], commit=True)


def full_search(solr):
    results = solr.search("kind_s:seed")
    assert results.hits == SEEDS
    assert "partialResults" not in results.raw_response["responseHeader"]


def has_replaced(solr, name, victim):
    leaders = [shard.leader for shard in solr.cluster.collection(name).shards]
    return all(leader and leader.base_url != victim.url for leader in leaders)


@pytest.mark.parametrize(
    "fault",
    [
        "kill",
        pytest.param("freeze", marks=pytest.mark.long),
        pytest.param("stop", marks=pytest.mark.long),
    ],
)
def test_losing_the_leaders_node_fails_no_call_and_loses_no_write(
    solr_cloud, solr_collection, solr, fault
):
    seed(solr)
    solr.add([{"id": id_, "n_i": 0} for id_ in COUNTERS])
    victim = solr_cloud.node(solr.active_node)
    # Solr 10 never answers an increment that it has passed on to a frozen follower.
    counting = solr.with_options(timeout=25 if fault == "freeze" else 60)
    heard = Recorder(solr.cluster.events)
    with (
        # It knows only the node that is about to go, and has to learn of the others.
        solrroute.connect(victim.url, solr_collection) as over_http,
        Traffic(lambda n: full_search(solr), threads=2) as searches,
        Traffic(lambda n: solr.get(f"seed{n % SEEDS}")["id"]) as gets,
        Traffic(lambda n: solr.add({"id": f"doc{n}"}), threads=2) as adds,
        Traffic(lambda n: over_http.add({"id": f"http{n}"})) as http_adds,
        Traffic(
            lambda n: counting.add({"id": COUNTERS[n % 9], "n_i": {"inc": 1}}), threads=2
        ) as incs,
    ):
        more_of(searches, gets, adds, http_adds, incs)
        getattr(victim, fault)()
        eventually(lambda: has_replaced(solr, solr_collection, victim), timeout=120)
        more_of(searches, gets, adds, http_adds, incs)

    assert searches.errors + gets.errors + adds.errors + http_adds.errors == []
    assert solr.active_node not in (victim.url, None)
    assert heard.sees(events.LeaderChanged, lambda event: event.new).new.base_url != victim.url
    acknowledged = [f"doc{n}" for n in adds.succeeded] + [f"http{n}" for n in http_adds.succeeded]
    assert len(solr.get(acknowledged)) == len(acknowledged)

    # At most the one call that each thread had in flight is unknown.
    assert all(isinstance(error, solrroute.OutcomeUnknownError) for error in incs.errors)
    assert len(incs.errors) <= 2
    total = sum(counter["n_i"] for counter in solr.get(COUNTERS))
    assert len(incs.succeeded) <= total <= len(incs.samples)


@pytest.mark.one_version
def test_steering_uses_advertised_names_behind_rewritten_urls(solr_cloud, solr_admin, connect):
    """The node is cut off from this client alone. A frozen one would soon leave the cluster."""
    spread(solr_cloud, "steered", 3, 2)
    seed(connect("steered"))
    avoided = solr_cloud.nodes[1]
    with Proxy(avoided.port) as one, Proxy(solr_cloud.nodes[2].port) as two:
        ports = zip(solr_cloud.nodes[1:], (one.port, two.port), strict=True)
        rewritten = connect(
            "steered", rewrite_url={n.url: f"http://127.0.0.1:{p}/solr" for n, p in ports}
        )
        one.partition()
        eventually(lambda: full_search(rewritten) or avoided.url in rewritten.stats().benched)
        for preference in ("", "replica.leader:true", "replica.leader:false") * 4:
            params = {"shards.info": "true", "shards.preference": preference or None}
            results = rewritten.search("kind_s:seed", **params)
            asked = [each["shardAddress"] for each in results.raw_response["shards.info"].values()]
            assert results.hits == SEEDS
            assert len(asked) == 3
            on_avoided = [each for each in asked if each.startswith(avoided.url)]
            assert on_avoided == [], (preference, rewritten.stats().benched, results.raw_response)
        assert avoided.node_name in rewritten.cluster.state.live_nodes


@pytest.mark.one_version
def test_a_write_abandoned_on_a_frozen_leader_does_not_overwrite_a_newer_one(
    solr_cloud, solr_collection, solr
):
    solr.add({"id": "doc", "value_i": 0})
    leader = solr.cluster.collection(solr_collection).shard_for("doc").leader
    victim = solr_cloud.node(leader.base_url)
    victim.freeze()
    solr.add({"id": "doc", "value_i": 1})
    solr.add({"id": "doc", "value_i": 2})
    solr_cloud.heal()
    assert solr.get("doc")["value_i"] == 2


@pytest.mark.one_version
def test_a_zookeeper_outage_fails_no_search(solr_cloud, solr):
    seed(solr)
    with Traffic(lambda n: full_search(solr)) as searches, ThreadPoolExecutor(1) as pool:
        solr_cloud.zookeepers[0].kill()
        eventually(lambda: solr.cluster.state.is_stale)
        write = pool.submit(solr.with_options(timeout=200).add, {"id": "during"})
        more_of(searches, count=150)
        solr_cloud.zookeepers[0].restart()
        eventually(lambda: not solr.cluster.state.is_stale)
        write.result()
        more_of(searches)
    assert searches.errors == []
    assert solr.get("during")
