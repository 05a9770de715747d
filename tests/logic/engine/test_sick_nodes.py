"""Searches beside a node that is alive but unwell, over many calls on the simulated clock."""

import logging

import pytest

import solrroute
from solrroute._engine.health import NodeHealth
from solrroute._net.http.messages import Reply
from tests.support.crowd import Crowd
from tests.support.simulation import World, url_of

ONE_SHARD = {"shard1": ["n1", "n2", "n3"]}
SICK = url_of("n1")


def pauses(world, seconds, every, times):
    for number in range(times):
        start = world.now + number * every
        world.at(start, lambda: world.change({"frozen": ["n1"]}))
        world.at(start + seconds, lambda: world.change({"frozen": []}))


FAULTS = {
    "pausing": lambda world: pauses(world, 0.15, every=0.2, times=100),
    "slow": lambda world: world.change({"slow": {"n1": 0.3}}),
    "stalled": lambda world: world.change({"stalled": ["n1"]}),
}


def warm(world, callers=1, **options):
    clients = [world.client(**options)] * callers
    world.run(*clients, each=40)
    return clients


def percentile(searches, share):
    return sorted(search.seconds for search in searches)[int(share * (len(searches) - 1))]


def mix(number):
    return "cost:0.5" if number % 10 == 0 else "cost:0.006"


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("callers", [1, 16])
@pytest.mark.parametrize("layout", [{}, {"shards": ONE_SHARD}], ids=["3 x 2", "1 x 3"])
def test_searches_stay_fast_from_the_moment_a_node_falls_sick(fault, callers, layout):
    world = Crowd(**layout)
    clients = warm(world, callers)
    FAULTS[fault](world)
    searches = world.run(*clients, seconds=1)
    assert percentile(searches, 0.98) < 0.01
    assert percentile(searches, 1) < 0.15
    assert clients[0].stats().benched.keys() == {SICK}
    assert 0 < clients[0].stats().hedges <= 2 * callers


@pytest.mark.parametrize("cost", [0.03, 0.04])
def test_pauses_are_found_that_are_hardly_longer_than_four_searches(cost):
    world = Crowd()
    clients, query = [world.client()] * 16, lambda n: f"cost:{cost}"
    world.run(*clients, each=10, query=query)
    FAULTS["pausing"](world)
    searches = world.run(*clients, seconds=2, query=query)
    assert sum(search.seconds > 0.16 for search in searches) < 2 * len(clients)


def test_a_pause_is_looked_into_by_a_later_search_and_not_by_one_that_it_held_up():
    health = NodeHealth()
    (quick, paused), _ = health.due_probes([url_of("n2"), SICK], now=0.05)
    quick.report(quick.node, Reply(200), 0.052)
    paused.report(paused.node, Reply(200), 0.15)
    assert not health.take_sign_of_pauses(sent_at=0, now=0.151)
    assert health.take_sign_of_pauses(sent_at=0.19, now=0.24)
    assert not health.take_sign_of_pauses(sent_at=0.19, now=0.25)


def test_separate_clients_each_find_it_and_spread_over_the_other_nodes():
    world = Crowd(ONE_SHARD)
    clients = [world.client() for _ in range(8)]
    world.run(*clients, each=20)
    FAULTS["stalled"](world)
    assert percentile(world.run(*clients, seconds=1), 1) < 0.15
    shares = world.shares(since=world.now - 0.5)
    assert shares == {"n2": pytest.approx(0.5, abs=0.1), "n3": pytest.approx(0.5, abs=0.1)}


@pytest.mark.parametrize("fault", ["slow", "stalled"])
def test_a_node_that_recovers_gets_its_share_back_and_no_caller_pays_for_the_trials(fault, caplog):
    caplog.set_level(logging.INFO, "solrroute")
    world = Crowd()
    [solr] = warm(world)
    FAULTS[fault](world)
    world.run(solr, seconds=1)
    searches = world.run(solr, seconds=20, query=lambda n: "cost:0.03")
    assert solr.stats().benched == {SICK: "slow"}
    assert solr.active_node != SICK
    world.change({"slow": {}, "stalled": []})
    searches += world.run(solr, seconds=12, query=lambda n: "cost:0.03")

    assert percentile(searches, 1) < 0.04
    assert solr.active_node == SICK
    assert world.shares(since=world.now - 3)["n1"] == pytest.approx(1 / 3, abs=0.1)
    assert [record.message.partition(":8983/solr")[2][:15] for record in caplog.records] == [
        ", which is slow",
        " is quick again",
    ]


def test_a_dead_disk_is_found_once_a_search_hangs_on_it():
    world = Crowd()
    [solr] = warm(world)
    world.change({"dead_disks": ["n1"]})
    searches = world.run(solr, seconds=40, query=lambda n: "cost:0.01")
    assert sum(search.seconds for search in searches if search.seconds > 0.02) < 6
    assert solr.stats().benched == {SICK: "slow"}


@pytest.mark.parametrize("hedge", [True, False])
def test_repeated_freezes_teach_no_patience(hedge):
    world = Crowd()
    [solr] = warm(world, hedge=hedge)
    pauses(world, 4, every=6, times=8)
    assert percentile(world.run(solr, seconds=48, query=lambda n: "cost:0.012"), 1) < 0.3


def test_false_alarms_do_not_hide_a_node_that_starts_to_pause():
    world = Crowd()
    [solr] = warm(world)
    world.run(solr, each=20, query=mix)
    FAULTS["pausing"](world)
    assert percentile(world.run(solr, seconds=3), 0.95) < 0.01


def test_a_node_is_found_even_after_searches_have_been_slow_for_long():
    world = Crowd()
    [solr] = warm(world)
    world.run(solr, each=20, query=mix)
    FAULTS["slow"](world)
    world.run(solr, each=200)
    assert percentile(world.run(solr, seconds=1), 1) < 0.01


@pytest.mark.parametrize(
    ("callers", "query", "change"),
    [
        (1, lambda n: "cost:0.006", {}),
        (1, lambda n: "cost:0.5", {}),
        (16, lambda n: "cost:0.5", {}),
        (1, mix, {}),
        (16, mix, {}),
        (1, lambda n: f"cost:{0.006 * 1.7 ** (n % 13)}", {}),
        (1, lambda n: "cost:0.006", {"slow": dict.fromkeys(["n1", "n2", "n3"], 0.3)}),
        (64, lambda n: "cost:0.006", {"queueing": True}),
        (64, mix, {"queueing": True}),
    ],
)
def test_with_no_sick_node_few_requests_are_added_and_none_is_avoided(callers, query, change):
    world = Crowd()
    clients = warm(world, min(callers, 4))[:1] * callers
    world.change(change)
    before, began = world.requests, world.now
    searches = world.run(*clients, each=max(400 // callers, 20), query=query)
    assert world.requests - before <= 1.05 * len(searches)
    assert min(world.shares(began).values()) > 0.28
    assert clients[0].stats().benched == {}


def test_the_last_quick_node_does_not_get_all_the_traffic():
    world = Crowd(ONE_SHARD)
    clients = warm(world, 8)
    world.change({"slow": {"n1": 0.1, "n2": 0.1}})
    world.run(*clients, seconds=10)
    assert world.shares(since=world.now - 5)["n3"] < 0.8


def test_two_stalled_nodes_of_three_fail_no_search():
    world = Crowd(ONE_SHARD)
    [solr] = warm(world)
    world.change({"stalled": ["n1", "n2"]})
    assert percentile(world.run(solr, seconds=12, query=lambda n: "cost:0.02"), 1) < 0.3


def test_without_hedging_no_search_is_copied_but_later_ones_avoid_the_node():
    world = Crowd()
    [solr] = warm(world, hedge=False)
    before = len(world.deliveries)
    FAULTS["slow"](world)
    searches = world.run(solr, seconds=2)
    assert len(world.deliveries) - before == len(searches)
    assert sum(search.seconds > 0.01 for search in searches) == 1


def test_the_callers_preference_ranks_the_nodes_that_are_left():
    world = Crowd(ONE_SHARD)
    [solr] = warm(world)
    FAULTS["slow"](world)
    rules = {"shards.preference": f"replica.location:{SICK},replica.location:{url_of('n3')}"}
    world.run(solr, seconds=2, **rules)
    assert world.shares(since=world.now - 1) == {"n3": 1}


def test_probes_do_not_grow_with_the_cluster():
    def probes(nodes):
        world = Crowd({f"shard{n}": [f"n{n}", f"n{(n + 1) % nodes}"] for n in range(nodes)})
        world.run(*[world.client()] * 32, each=3, query=lambda n: "cost:1")
        return len(world.probes) + world.requests - 96

    assert probes(100) <= 2 * probes(3)


@pytest.mark.parametrize("fault", ["frozen", "stalled"])
def test_one_sick_node_among_a_hundred_is_found_at_once(fault):
    world = Crowd({f"shard{n}": [f"n{n}", f"n{(n + 1) % 100}"] for n in range(100)})
    solr = world.client()
    world.run(solr, each=800)
    world.change({fault: ["n1"]})
    assert percentile(world.run(solr, seconds=0.5), 1) < 0.15


def test_slow_writes_do_not_make_searches_patient():
    world = Crowd(replies=[{"to": "* update *", "after": 2, "times": -1}])
    [solr] = warm(world)
    blocking = solr.cluster.client("books", unique_key="id")
    for _ in range(20):
        blocking.add({"id": "b"})
    FAULTS["stalled"](world)
    assert percentile(world.run(solr, seconds=1), 1) < 0.1


def test_a_search_that_is_stuck_for_no_visible_reason_is_hedged_within_a_budget():
    stuck_once = [{"to": "*", "after": 0.2}, {"to": "*"}]
    world = Crowd(ONE_SHARD, replies=[rule.copy() for rule in stuck_once * 40])
    [solr] = warm(world)
    searches = world.run(solr, each=40, query=lambda n: "x")
    assert searches[0].seconds < 0.06
    assert world.deliveries[40].node != world.deliveries[41].node
    assert 0 < solr.stats().hedges <= 4


def test_one_very_costly_query_does_not_leave_later_searches_stuck():
    world = Crowd()
    [solr] = warm(world)
    world.run(solr, each=1, query=lambda n: "cost:45")
    FAULTS["stalled"](world)
    assert percentile(world.run(solr, each=20), 1) < 5.2


def test_no_node_is_blamed_for_a_shard_that_is_costly():
    world = Crowd()
    [solr] = warm(world)
    world.change({"cost_factors": {"shard1": 40}})
    for _ in range(40):
        world.run(solr, each=10)
        assert solr.stats().benched == {}


@pytest.mark.parametrize(
    "layout", [{}, {"shards": {"shard1": ["n1", "n2"]}}], ids=["3 x 2", "1 x 2"]
)
def test_a_node_that_has_just_recovered_stands_in_for_the_next_that_stalls(layout):
    world = Crowd(**layout)
    [solr] = warm(world)
    FAULTS["slow"](world)
    world.run(solr, seconds=1)
    world.change({"slow": {}, "stalled": ["n2"]})
    assert percentile(world.run(solr, seconds=1), 1) < 0.15
    assert solr.stats().benched == {url_of("n2"): "slow"}


def test_a_search_that_is_stuck_on_two_nodes_goes_on_once_one_recovers():
    world = Crowd({"shard1": ["n1", "n2"]})
    [solr] = warm(world, sticky=True)
    world.change({"stalled": ["n1", "n2"]})
    world.at(world.now + 12, lambda: world.change({"stalled": ["n1"]}))
    assert percentile(world.run(solr, each=1), 1) < 21


def test_searches_that_time_out_are_held_to_the_budget():
    world = Crowd()
    [solr] = warm(world, timeout=1)
    before = world.requests
    for _ in range(200):
        with pytest.raises(solrroute.UnavailableError):
            world.run(solr, each=1, query=lambda n: "cost:2")
    assert world.requests - before <= 210


@pytest.mark.parametrize("earlier_searches", [0, 1, 40])
@pytest.mark.parametrize("seconds", [6, 50])
def test_a_costly_search_runs_at_most_twice_and_each_copy_is_counted(earlier_searches, seconds):
    world = Crowd(ONE_SHARD)
    world.run(solr := world.client(), each=earlier_searches)
    world.run(solr, each=1, query=lambda n: f"cost:{seconds}")
    assert len(world.deliveries) == solr.stats().attempts <= earlier_searches + 2


def test_very_costly_queries_are_held_to_the_budget():
    world = Crowd()
    [solr] = warm(world)
    before = world.requests
    world.run(solr, each=1000, query=lambda n: "cost:0.006" if n % 10 else "cost:7")
    assert world.requests - before <= 1050


@pytest.mark.parametrize(("earlier", "cost"), [(0.006, 1.5), (45, 0.01)])
def test_a_dead_disk_is_found_among_costly_queries(earlier, cost):
    for seed in range(4):
        world = Crowd(seed=seed)
        [solr] = warm(world)
        world.run(solr, each=1, query=lambda n: f"cost:{earlier}")
        world.change({"dead_disks": ["n1"]})
        assert percentile(world.run(solr, each=6, query=lambda n: f"cost:{cost}"), 1) < 30


def test_costly_queries_do_not_keep_a_node_with_a_new_disk_benched():
    world = Crowd()
    [solr] = warm(world)
    world.change({"dead_disks": ["n1"]})
    world.run(solr, seconds=7)
    world.change({"dead_disks": []})
    world.run(solr, seconds=15, query=lambda n: "cost:0.3" if n % 5 < 2 else "cost:0.006")
    assert solr.stats().benched == {}


@pytest.mark.parametrize("shard", ["shard1", "shard2", "shard3"])
def test_one_long_search_of_a_costly_shard_blames_no_node(shard, caplog):
    world = Crowd()
    [solr] = warm(world)
    world.change({"cost_factors": {shard: 1500}})
    world.run(solr, each=1)
    assert "slow" not in caplog.text


def test_a_refused_trial_does_not_pass():
    world = Crowd()
    [solr] = warm(world)
    FAULTS["stalled"](world)
    world.run(solr, seconds=1)
    world.change({"small_query_status": 401})
    assert percentile(world.run(solr, seconds=13, query=lambda n: "cost:0.02"), 1) < 0.03


def test_small_queries_never_go_to_a_handler_that_may_build():
    world = Crowd(replies=[{"to": "*", "after": 2}])
    with solrroute.connect(world, "books", hedge=False) as solr:
        solr.search("x", "suggest")
    assert world.small_queries and all("/select?" in path for path in world.small_queries)


def test_a_slow_replica_is_better_than_a_stalled_one():
    world = Crowd()
    clients = warm(world, 8)
    world.change({"slow": {"n1": 0.1}})
    world.run(*clients, seconds=1)
    world.change({"stalled": ["n2"]})
    assert percentile(world.run(*clients, seconds=12), 1) < 1.5


def test_chance_delays_on_every_node_add_few_requests():
    world = Crowd()
    [solr] = warm(world)
    world.change({"chance_of_delay": 0.05})
    before = world.requests
    world.run(solr, each=1500, query=lambda n: "cost:0.006" if n % 3 else "cost:0.3")
    assert world.requests - before <= 1.05 * 1500


@pytest.mark.parametrize("builds", [False, True])
def test_a_handler_that_builds_by_default_is_not_hedged(builds):
    shared = {"path": "/suggest/**", "defaults": {"suggest.build": builds}}
    config = {"requestHandler": {"/suggest": {"class": "x"}}, "initParams": [shared]}
    world = World({"cluster": {"shards": ONE_SHARD, "config": config}})
    with solrroute.connect(world, "books", unique_key="id", sticky=True) as solr:
        solr.search("a", "suggest")
        assert world.config_reads == []
        world.change({"slow": {"n1": 3}})
        solr.search("a", "suggest")
        assert solr.stats().hedges == (not builds)
