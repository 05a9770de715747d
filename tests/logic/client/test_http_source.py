"""The state over HTTP, from a server that counts what it is asked."""

import json
from urllib.parse import parse_qsl

import pytest

import solrroute
from tests.support import states
from tests.support.command import run_cli
from tests.support.fake_solr import FakeSolr
from tests.support.loopback import server_tls

NAMES = [f"books{number}" for number in range(40)]


@pytest.fixture
def serve():
    def serve(tls=None):
        server = FakeSolr(tls)
        server.respond = lambda seen: (200, collections_api(server.url, seen))
        servers.append(server)
        return server

    servers = []
    yield serve
    for server in servers:
        server.close()


def collections_api(url, seen):
    params = dict(parse_qsl(seen.path.partition("?")[2]))
    names = [params["collection"]] if "collection" in params else NAMES
    described = {name: states.definition({"shard1": [url]}, name) for name in names}
    cluster = {"live_nodes": [states.node_name(url)], "collections": described}
    return {"cluster": cluster, "aliases": {}, "collections": NAMES}


def test_status_reads_all_collections_at_once(serve):
    server = serve()
    report = json.loads(run_cli("status", server.url, "--json").stdout)
    assert report["collections"].keys() == set(NAMES)
    assert len(server.seen) < len(NAMES)


@pytest.mark.timeout(30)
def test_an_untrusted_certificate_is_reported_without_a_deadline(serve):
    with pytest.raises(solrroute.UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        solrroute.connect(serve(server_tls()).url, "books0", timeout=None)


def test_a_sign_in_page_is_no_state(serve):
    server = serve()
    server.respond = lambda seen: (200, b"<html>Sign in</html>", {"Content-Type": "text/html"})
    with pytest.raises(solrroute.UnavailableError, match="proxy"):
        solrroute.connect(server.url, "books0", timeout=2)
