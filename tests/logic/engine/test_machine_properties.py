"""Whatever the cluster does, and in whatever order, the failover machine keeps its rules."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import solrroute
from solrroute._engine.pacing import RetryBudget
from solrroute._net.clock import backoff
from tests.support.simulation import World

TIMEOUT = 6
nodes = st.lists(st.sampled_from(["n1", "n2", "n3"]), unique=True, max_size=2)
layouts = st.fixed_dictionaries(
    {"shard1": st.permutations(["n1", "n2"]), "shard2": st.permutations(["n2", "n3"])}
)
changes = {
    "dead": nodes,
    "frozen": nodes,
    "gone": nodes,
    "shards": layouts,
    "source": st.sampled_from(["watched", "polled", "stale"]),
    "leaderless": st.lists(st.sampled_from(["shard1", "shard2"]), max_size=1),
}
replies = st.one_of(
    st.just({"reset": True}),
    st.just({"body": "<html>Please sign in</html>", "stores": []}),
    st.fixed_dictionaries({"after": st.floats(0, 3)}),
    st.fixed_dictionaries({"status": st.sampled_from([403, 404, 429])}),
    st.fixed_dictionaries(
        {"status": st.sampled_from([400, 500, 503, 510]), "applies": st.integers(0, 3)},
        optional={"header": st.just({"rf": 2}), "message": st.just("Error from server at n2")},
    ),
)
scenarios = st.fixed_dictionaries(
    {
        "cluster": st.fixed_dictionaries({}, optional=changes),
        "events": st.lists(
            st.fixed_dictionaries({"at": st.floats(0, 5)}, optional=changes), max_size=4
        ),
        "replies": st.lists(replies.map(lambda rule: {"to": "*", **rule}), max_size=5),
    }
)
documents = st.dictionaries(
    st.sampled_from("abcdefgh"), st.sampled_from([1, {"inc": 1}]), min_size=1
)


def attempt(scenario, call):
    world = World(scenario)
    with solrroute.connect(world, "books", timeout=TIMEOUT, unique_key="id") as solr:
        try:
            call(solr)
        except solrroute.SolrRouteError as error:
            return world, error
    return world, None


@settings(max_examples=400)
@given(scenarios, documents)
def test_no_write_is_lost_or_doubled(scenario, values):
    docs = [{"id": id_, "n": value} for id_, value in values.items()]
    world, error = attempt(scenario, lambda solr: solr.add(docs))

    applied = {document["id"] for _, document in world.applied}
    assert world.now <= TIMEOUT + 0.001
    assert all(count == 1 for count in world.increments.values())
    if error is None:
        assert applied == set(values)
    else:
        assert sorted(error.acknowledged + error.not_applied + error.unknown) == sorted(values)
        assert applied.issuperset(error.acknowledged)
        assert applied.isdisjoint(error.not_applied)


@settings(max_examples=150)
@given(
    st.sampled_from(["n1", "n2", "n3"]),
    st.sampled_from(["dead", "frozen"]),
    st.floats(0, 0.05),
    layouts,
)
def test_a_search_survives_any_one_node_within_half_a_second(node, fault, at, layout):
    scenario = {
        "cluster": {"shards": layout, "round_trip": 0.02},
        "events": [{"at": at, fault: [node]}],
    }
    world, error = attempt(scenario, lambda solr: solr.search("x"))
    assert error is None
    assert world.now < 0.5


def test_many_failing_calls_share_one_retry_budget():
    calls, seconds_each = 100, 0.16

    def search_often(solr):
        for _ in range(calls):
            with pytest.raises(solrroute.UnavailableError):
                solr.with_options(timeout=seconds_each).search("x")

    # With a budget of its own, each call would fit in two retries at least.
    world, _ = attempt({"replies": [{"to": "*", "status": 503, "times": -1}]}, search_often)
    retries = len(world.deliveries) - calls
    allowed = RetryBudget.CAPACITY + world.now * RetryBudget.PER_SECOND
    assert allowed / 2 < retries <= allowed


@given(st.integers(1, 10**6), st.integers())
def test_backoff_doubles_with_jitter_up_to_its_cap(failures, seed):
    full = min(2 ** min(failures - 1, 20), 128)
    assert full / 2 <= backoff(failures, 1, 128, Random(seed)) <= full
