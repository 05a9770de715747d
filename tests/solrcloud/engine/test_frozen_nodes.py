"""A node freezes under large writes, and each replica is looked at after it has woken.

A freeze takes long to heal, so each test puts several collections through the same one.
"""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

import solrroute
import solrroute.aio
from tests.support import eventually
from tests.support.relay import FORBIDDEN, NO_REPLY, Relays
from tests.support.solrconfig import SLOW_CHAIN, SLOW_FIELD
from tests.support.truth import held_by_each_replica, is_updating, leader_and_follower, recover

MANY = 2000


def documents(prefix, count, value):
    return [{"id": f"{prefix}{n}", "v_i": value, "text_t": f"word{n} " * 200} for n in range(count)]


def every_tenth(prefix, count):
    return [f"{prefix}{n}" for n in range(9, count, 10)]


def add_twice(solr, prefix, count):
    solr.add(documents(prefix, count, 0))
    solr.add(documents(prefix, count, 1))
    if deleted := every_tenth(prefix, count):
        solr.delete(deleted)
    return expected(prefix, count)


def index_twice(solr, prefix, count):
    solr.index(documents(prefix, count, 0))
    deletes = map(solrroute.Delete, every_tenth(prefix, count))
    report = solr.index([*documents(prefix, count, 1), *deletes], commit=True)
    assert not (report.failed or report.unknown)
    return expected(prefix, count)


def post_twice(solr, prefix, count):
    solr.request("POST", "update", json=documents(prefix, count, 0), idempotent=True)
    return add_once_more(solr, prefix, count)


def post_slowly_and_add(solr, prefix, count):
    """A leader that wakes is still at work on this when it learns of its successor."""
    slow = [each | SLOW_FIELD for each in documents(prefix, count, 0)]
    solr.request("POST", "update", params={"update.chain": "slow"}, json=slow, idempotent=True)
    return add_once_more(solr, prefix, count)


def add_once_more(solr, prefix, count):
    solr.add(documents(prefix, count, 1))
    solr.delete(every_tenth(prefix, count))
    return expected(prefix, count)


def expected(prefix, count):
    ids = {f"{prefix}{n}" for n in range(count)}.difference(every_tenth(prefix, count))
    return {id_: {"v_i": 1} for id_ in ids}


def assert_each_replica_holds(sandbox, name, writers):
    wanted = {id_: each for writer in writers for id_, each in writer.result().items()}
    for replica, held in held_by_each_replica(sandbox, name, "v_i"):
        wrong = [id_ for id_ in held.keys() | wanted.keys() if held.get(id_) != wanted.get(id_)]
        assert not wrong, f"{replica['core']} has {len(wrong)} wrong, such as {sorted(wrong)[::50]}"


def gives_up_after(seconds):
    """Like a load balancer, it drops an update that takes too long. Solr goes on with it."""
    pool = ThreadPoolExecutor(100)

    def interfere(seen, forward):
        if "/update" not in seen.path:
            return forward()
        with contextlib.suppress(TimeoutError):
            return pool.submit(forward).result(seconds)
        return NO_REPLY

    return interfere


@pytest.mark.one_version
@pytest.mark.parametrize("end", ["thaw", pytest.param("kill", marks=pytest.mark.long)])
def test_a_frozen_follower_undoes_no_write(solr_cloud, make_solr_collection, connect, end):
    async def add_with_asyncio():
        async with solrroute.aio.connect(solr_cloud.source, name, timeout=120) as solr:
            await solr.add(documents("aio", MANY, 0))
        return add_once_more(direct, "aio", MANY)

    name = make_solr_collection(1, 2)
    replicas = leader_and_follower(solr_cloud, name)
    leader, follower = (solr_cloud.node(replica["base_url"]) for replica in replicas)
    with Relays(solr_cloud.nodes) as impatient, Relays(solr_cloud.nodes) as secretive:
        impatient.interfere = gives_up_after(4)
        secretive.interfere = lambda seen, go: FORBIDDEN if "/threads" in seen.path else go()
        direct, over_http = connect(name, timeout=120), connect(name, "http", timeout=120)
        balanced = connect(name, timeout=120, rewrite_url=impatient.rewrite)
        restricted = connect(name, timeout=120, rewrite_url=secretive.rewrite)
        for solr in (direct, over_http, balanced, restricted):
            solr.delete("warm")
        follower.freeze()
        with ThreadPoolExecutor(10) as pool:
            writers = [
                pool.submit(index_twice, direct, "index", MANY),
                pool.submit(add_twice, over_http, "add", MANY),
                pool.submit(post_twice, direct, "raw", MANY),
                pool.submit(asyncio.run, add_with_asyncio()),
                pool.submit(index_twice, balanced, "balanced", 1000),
                pool.submit(add_twice, restricted, "restricted", MANY),
                # Solr 10 answers neither of these until the follower wakes.
                pool.submit(add_twice, direct, "few", 20),
                pool.submit(add_twice, restricted, "one", 1),
            ]
        getattr(follower, end)()
        eventually(lambda: not is_updating(leader), timeout=60)
    solr_cloud.heal()
    # What Solr itself had forwarded can outlast the follower's first recovery, and bring deleted
    # documents back there. A copy of ours that lands late is on the leader, where this keeps it.
    recover(solr_cloud, name, replicas[1])
    assert_each_replica_holds(solr_cloud, name, writers)


@pytest.mark.long
def test_a_frozen_leader_undoes_no_write(solr_cloud, make_solr_collection, connect, config_with):
    # The first replica to be made leads, so one node leads both.
    first, *others = [node.node_name for node in solr_cloud.nodes]
    config = config_with(SLOW_CHAIN)
    names = [make_solr_collection(config_dir=config, createNodeSet=first) for _ in range(2)]
    for name, nodes in zip(names, (others[:1], others), strict=True):
        for node in nodes:
            solr_cloud.admin("ADDREPLICA", collection=name, shard="shard1", node=node)
    solr_cloud.heal()
    clients = {name: connect(name) for name in names}
    for solr in clients.values():
        solr.delete("warm")
    solr_cloud.nodes[0].freeze()
    with ThreadPoolExecutor(8) as pool:
        work = [(index_twice, "index", MANY), (add_twice, "add", MANY), (add_twice, "one", 1)]
        work.append((post_slowly_and_add, "slow", 20))
        writers = {
            name: [pool.submit(write, solr, *what) for write, *what in work]
            for name, solr in clients.items()
        }
    solr_cloud.heal()
    eventually(lambda: not is_updating(solr_cloud.nodes[0]))
    for name in names:
        assert_each_replica_holds(solr_cloud, name, writers[name])


@pytest.mark.long
def test_a_costly_search_runs_at_most_twice_and_each_copy_is_counted(
    solr_cloud, make_solr_collection, connect
):
    def count_copies(seen, forward):
        if "sleep" in requests.utils.unquote(seen.path):
            copies.append(seen.path)
        return forward()

    name, copies = make_solr_collection(1, 3), []
    with Relays(solr_cloud.nodes) as relays:
        relays.interfere = count_copies
        solr = connect(name, rewrite_url=relays.rewrite)
        solr.search("*:*")
        before = solr.stats().attempts
        solr.search("{!func}sleep(6000,1)")
    assert len(copies) == solr.stats().attempts - before <= 2
