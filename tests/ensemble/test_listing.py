"""Reading a folder of nodes in few requests."""

import math

import pytest
from kazoo.security import make_digest_acl

import solrroute
from solrroute._net.zookeeper import protocol
from solrroute._net.zookeeper.mirror import Mirror
from solrroute._net.zookeeper.nodes import Nodes
from solrroute._net.zookeeper.settings import Settings


@pytest.fixture(params=["new server", "old server"])
def nodes(request, plot, monkeypatch):
    if request.param == "old server":
        # A server answers a code that it lacks as one before 3.6 answers the real code.
        monkeypatch.setattr(protocol._MultiRead, "type", 99)
    mirror = Mirror(Settings(plot.source, 10, None, None))
    yield Nodes(mirror.session)
    mirror.close()


def test_every_node_is_read(plot, nodes):
    planted = {f"/folder/東京{number}": b"x" * number for number in range(260)}
    for path, data in planted.items():
        plot.zk.create(path, data or None, makepath=True)
    assert nodes.read_below("/folder", 1, math.inf) == planted
    assert nodes.read_below("/absent", 1, math.inf) == {}


def test_a_node_that_may_not_be_read_is_an_error(plot, nodes):
    plot.put("/folder/open")
    plot.zk.create("/folder/closed", acl=[make_digest_acl("admin", "secret", all=True)])
    with pytest.raises(solrroute.RejectedError, match="credentials"):
        nodes.read_below("/folder", 1, math.inf)


def test_a_node_that_has_vanished_spoils_no_other(plot):
    plot.put("/a", b"first")
    plot.put("/c", b"last")
    assert protocol.get_many(plot.zk, ["/a", "/b", "/c"]).get(10) == [b"first", None, b"last"]
