"""Searches go on from the last snapshot, and the client catches up without a restart."""

import socket

import pytest
from kazoo.retry import KazooRetry
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

import solrroute
from solrroute import events
from solrroute.sandbox import Sandbox
from solrroute.sandbox.traffic import Traffic
from tests.support import Recorder, eventually
from tests.support.planting import Plot, expire_session
from tests.support.proxy import Proxy


def assert_serves_while_stale(solr):
    eventually(lambda: solr.cluster.state.is_stale)
    assert solr.cluster.state.live_nodes
    assert solr.search("x").hits == 1
    assert '"status":0' in solr.add({"id": "1"})


def assert_catches_up(solr, plot, fakes):
    plot.collection({"shard1": [fakes[1].url, fakes[0].url]})
    eventually(lambda: solr.active_node == fakes[1].url and not solr.cluster.state.is_stale)


def test_an_outage_longer_than_the_session(books, fakes):
    with solrroute.connect(books.source, "books", session_timeout=2) as solr:
        heard = Recorder(solr.cluster.events)
        books.server.kill()
        heard.sees(events.ConnectionChanged, lambda event: event.new == "expired")
        assert_serves_while_stale(solr)
        books.server.restart()
        assert_catches_up(solr, books, fakes)


def test_a_silent_partition(books, fakes):
    with Proxy(books.server.port) as proxy:
        with solrroute.connect(books.through(proxy.port), "books", session_timeout=2) as solr:
            proxy.partition()
            assert_serves_while_stale(solr)
            proxy.heal()
            assert_catches_up(solr, books, fakes)


def test_an_ensemble_rebuilt_empty(ensemble, books, fakes):
    with solrroute.connect(books.source, "books", session_timeout=2) as solr:
        books.server.erase()
        books.accessor.close()
        books.server.restart()
        eventually(
            lambda: solr.cluster.state.is_stale and solr.cluster.state.connection == "connected"
        )
        assert_serves_while_stale(solr)
        with solrroute.ZooKeeperAccessor(books.source) as books.accessor:
            books.zk.ensure_path("/")
            books.collection({"shard1": [fake.url for fake in fakes]})
            assert_catches_up(solr, books, fakes)


def test_a_host_name_that_moves(books, fakes, monkeypatch):
    address, resolve = ["127.0.0.2"], socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *a, **k: resolve(address[0] if host == "zk.test" else host, *a, **k),
    )
    with Proxy(books.server.port, "127.0.0.2") as old:
        solr = solrroute.connect(books.through(old.port, "zk.test"), "books")
    with solr, Proxy(books.server.port, "127.0.0.3", old.port):
        assert_serves_while_stale(solr)
        address[0] = "127.0.0.3"
        assert_catches_up(solr, books, fakes)


@pytest.mark.parametrize("path", ["/live_nodes", "/collections/books/state.json"])
def test_credentials_that_are_refused_and_later_accepted(books, fakes, path):
    books.zk.add_auth("digest", "admin:secret")
    with solrroute.connect(books.source, "books", zk_auth=("reader", "hunter2")) as solr:
        books.zk.set_acls(path, [make_digest_acl("admin", "secret", all=True)])
        with pytest.raises(solrroute.RejectedError, match="credentials") as caught:
            solrroute.connect(books.source, "books", zk_auth=("reader", "hunter2"))
        assert "hunter2" not in str(caught.value)

        expire_session(solr._handle.runtime().source._mirror.session.living, books.source)
        eventually(lambda: solr.cluster.state.connection == "auth_failed")
        assert_serves_while_stale(solr)
        books.zk.set_acls(path, OPEN_ACL_UNSAFE)
        assert_catches_up(solr, books, fakes)


@pytest.mark.long
def test_each_member_of_three_dying_in_turn(fakes):
    with Sandbox(nodes=0, zookeepers=3) as sandbox:
        plot = Plot(sandbox)
        plot.collection({"shard1": [fake.url for fake in fakes]})
        with plot.accessor, solrroute.connect(plot.source, "books") as solr:
            with Traffic(lambda _: solr.search("x")) as searches:
                for member in sandbox.zookeepers:
                    member.kill()
                    fakes = fakes[::-1]
                    KazooRetry(max_tries=-1, max_delay=0.5)(
                        plot.collection, {"shard1": [fake.url for fake in fakes]}
                    )
                    eventually(lambda leader=fakes[0]: solr.active_node == leader.url)
                    member.restart()
            assert searches.succeeded
            assert not searches.errors
