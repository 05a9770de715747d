"""Solr without ZooKeeper: one core, and a leader with a follower."""

import asyncio
import itertools
import json
import os
import pickle
import re
import subprocess
import sys

import pysolr
import pytest
import requests

import solrroute
import solrroute.aio
from solrroute._client.sources import urls as url_source
from solrroute.sandbox import StandaloneSandbox
from tests.support import FIXTURES, eventually
from tests.support.command import run_cli
from tests.support.relay import FORBIDDEN, NO_REPLY, Relays
from tests.support.solrconfig import TOLERANT_BY_DEFAULT, declare_haystack_fields, edited_config

pytestmark = pytest.mark.one_version

_numbers = itertools.count(1)
HANDLER = {"name": "/replication", "class": "solr.ReplicationHandler"}


@pytest.fixture(scope="module", params=[9, 10], ids="solr{}".format)
def running(request):
    with StandaloneSandbox(followers=1, version=request.param) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(running):
    running.revive()
    return running


@pytest.fixture
def create(sandbox, tmp_path_factory):
    def create(xml="", schema=(), config=()):
        folder = edited_config(sandbox, tmp_path_factory.mktemp("core"), xml, schema, config)
        return sandbox.create_core(f"books{next(_numbers)}", folder)

    return create


def set_role(url, **section):
    """With no section, the core has no settings for replication, and calls itself a leader."""
    requests.post(
        f"{url}/config", json={"update-requesthandler": HANDLER | section}
    ).raise_for_status()


def held(url):
    """Asked of one core, without the client."""
    pysolr.Solr(url).commit()
    return {document["id"]: document for document in pysolr.Solr(url).search("*:*", rows=9999)}


def adds_received(url):
    """A follower's next copy would hide a write, but its update log would not."""
    return requests.get(f"{url}/get", {"getVersions": 100}).json().get("versions", [])


CONFIGURATIONS = {
    "stock": {},
    "tolerant": {"xml": TOLERANT_BY_DEFAULT},
    "no update log": {"config": [("updateLog>", "unusedLog>")]},
}


@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_a_core_has_the_same_methods_and_errors(create, configuration):
    url = create(**CONFIGURATIONS[configuration])[0]
    with solrroute.connect(url) as solr:
        documents = [{"id": n, "n_i": "bad" if n % 50 == 49 else n, "a_s": "x"} for n in range(500)]
        report = solr.index(documents, commit=True)
        assert (report.indexed, len(report.failed), report.unknown) == (490, 10, [])
        assert solr.search("*:*").hits == len(held(url)) == 490
        solr.add({"id": "price${usd}"}, min_rf=1)
        solr.delete([0, 1])
        solr.delete(q="n_i:2", commit=True)
        assert [found["id"] for found in solr.get([3, 2, 1, "price${usd}"])] == ["3", "price${usd}"]
        assert solr.suggest_terms("a_s", "x")["a_s"][0][0] == "x"
        exported = solr.request("GET", "export?q=*:*&fl=id&sort=id+asc")["response"]["docs"]
        assert [document["id"] for document in exported] == sorted(held(url))
        assert json.loads(solr.ping())["status"] == "OK"
        assert solr.optimize() and solr.url == url
        with pytest.raises(solrroute.RejectedError, match="nope") as caught:
            solr.search("nope:1")
        assert caught.value.body["error"]["code"] == caught.value.attempts[0].status == 400
        with pytest.raises(solrroute.UnavailableError, match="min_rf=2"):
            solr.add({"id": "one copy"}, min_rf=2)


def test_a_core_with_no_unique_key(create):
    schema = [
        ("<uniqueKey>id</uniqueKey>", ""),
        ('"_root_"', '"root"'),
        ('"_nest_path_"', '"path"'),
    ]
    config = [("updateLog>", "unusedLog>"), ('processor="uuid,', 'processor="')]
    url = create(schema=schema, config=config)[0]
    with solrroute.connect(url) as solr:
        pysolr.Solr(url).add([{"id": "1"}])
        assert solr.index([{"id": "1"}, {"id": "1"}], commit=True).indexed == 2
        assert solr.search("*:*").hits == 3


def test_each_way_to_name_a_core(create, sandbox):
    url = create()[0]
    base, _, name = url.rpartition("/")

    async def search():
        async with solrroute.aio.connect(url) as solr:
            await solr.add({"id": "1"}, commit=True)
            return (await solr.search("*:*")).hits

    assert asyncio.run(search()) == 1
    for arguments in ([f"{url}/"], [[url]], [url, name], [base, name]):
        with solrroute.connect(*arguments) as solr, pickle.loads(pickle.dumps(solr)) as copy:
            assert (solr.collection_name, copy.search("*:*").hits) == (name, 1)
    with pytest.raises(solrroute.CollectionNotFoundError, match=f"Did you mean.*{name}"):
        solrroute.connect(f"{url}x", timeout=None)
    with pytest.raises(solrroute.ConfigurationError, match="no base URL"):
        solrroute.connect(url, "other", timeout=None)
    assert "1 found" in run_cli("search", base, name).stdout
    assert json.loads(run_cli("doctor", base, name, "--json").stdout)["ok"]


def test_a_lost_reply_doubles_nothing_and_a_closed_admin_path_stops_nothing(create, sandbox):
    url = create()[0]
    with Relays(sandbox.nodes) as relays:
        through = url.replace(sandbox.nodes[0].url, relays.rewrite[sandbox.nodes[0].url])
        relays.interfere = lambda seen, forward: (
            FORBIDDEN if re.search("/admin/|/replication|/schema", seen.path) else forward()
        )
        with solrroute.connect(through) as solr:
            solr.add({"id": "a", "n_i": 1})
            relays.once("/update", NO_REPLY, forwarded=True)
            with pytest.raises(solrroute.OutcomeUnknownError):
                solr.add({"id": "a", "n_i": {"inc": 1}})
    assert held(url)["a"]["n_i"] == 2


@pytest.mark.parametrize("has_leader_section", [True, False])
def test_writes_go_to_the_leader_in_any_order(create, has_leader_section):
    leader, follower = create('<requestHandler name="/ingest" class="solr.UpdateRequestHandler"/>')
    if not has_leader_section:
        set_role(leader)
    with solrroute.connect([follower, leader]) as solr:
        solr.add({"id": "1"})
        assert all(solr.get("1") for _ in range(10))
        solr.index([{"id": "2"}], commit=True)
        for _ in range(10):
            solr.request("POST", "ingest", json=[{"id": "3"}], idempotent=True)
    assert (held(leader).keys(), adds_received(follower)) == ({"1", "2", "3"}, [])


def test_it_says_so_where_there_is_no_leader_to_be_told(create):
    leader, follower = create()
    with solrroute.connect(follower, timeout=None) as solr:
        assert (solr.search("*:*").hits, solr.get("1")) == (0, None)
        for write in (solr.commit, lambda: solr.add({"id": "1"}), lambda: solr.delete(q="*:*")):
            with pytest.raises(solrroute.ConfigurationError, match="follower would be lost"):
                write()
    stranger = create()[0]
    for url in (leader, stranger):
        set_role(url)
    for urls in ([leader, stranger], [stranger, follower], [follower, f"{leader}x"]):
        with solrroute.connect(urls, timeout=None) as solr:
            assert solr.search("*:*").hits == 0
            with pytest.raises(solrroute.ConfigurationError, match="Cannot tell") as caught:
                solr.add({"id": "1"})
            assert caught.value.not_applied == ("1",)
    assert [adds_received(url) for url in (leader, follower, stranger)] == [[], [], []]


def test_a_role_that_is_not_told_at_first_is_not_guessed(create, sandbox, monkeypatch):
    monkeypatch.setattr(url_source, "POLL_INTERVAL", 3600)
    old, new = create()
    busy = b"HTTP/1.1 503 Busy\r\nConnection: close\r\n\r\n"
    with Relays(sandbox.nodes) as relays:
        urls = [f"{base}/{old.rpartition('/')[2]}" for base in relays.rewrite.values()]
        relays.once("/replication", busy)
        with solrroute.connect(urls[1]) as solr, pytest.raises(solrroute.ConfigurationError):
            solr.add({"id": "0"})
        with solrroute.connect(urls, unique_key="id") as solr:
            set_role(new, leader={"replicateAfter": "commit"})
            set_role(old, follower={"leaderUrl": new})
            relays.once("/replication", busy)
            solr.add({"id": "1"})
    assert (held(new).keys(), adds_received(old)) == ({"1"}, [])


def test_an_exchange_of_roles_is_followed_before_the_next_poll(create, monkeypatch):
    monkeypatch.setattr(url_source, "POLL_INTERVAL", 3600)
    old, new = create()
    with (
        solrroute.connect([old, new], unique_key="id") as solr,
        solrroute.connect([old, new]) as other,
    ):
        set_role(new, leader={"replicateAfter": "commit"})
        set_role(old, follower={"leaderUrl": new})
        solr.add({"id": "1"})
        other.commit()
        assert pysolr.Solr(new).search("*:*").hits == 1
    assert (held(new).keys(), adds_received(old)) == ({"1"}, [])


@pytest.mark.parametrize("fault", ["kill", pytest.param("freeze", marks=pytest.mark.long)])
@pytest.mark.parametrize(
    "victim", [0, pytest.param(1, marks=pytest.mark.long)], ids=["leader", "follower"]
)
def test_reads_fail_over_and_writes_wait_for_the_leader(create, sandbox, victim, fault):
    urls = leader, follower = create()
    stranger = create()[1 - victim]  # it stays up, and is not to be read
    set_role(stranger)
    urls = [*urls, stranger]
    with solrroute.connect(urls) as solr:
        solr.add({"id": "1"}, commit=True)
        eventually(lambda: pysolr.Solr(follower).search("*:*").hits)
        getattr(sandbox.nodes[victim], fault)()
        with solrroute.connect(urls) as latecomer:
            for client in (solr, latecomer):
                assert [client.search("*:*").hits for _ in range(20)] == [1] * 20
                if victim:
                    client.add({"id": "2"})
                    continue
                for call in (lambda each: each.add({"id": "2"}), lambda each: each.get("1")):
                    with pytest.raises(solrroute.UnavailableError):
                        call(client.with_options(timeout=1))
            sandbox.revive()
            latecomer.add({"id": "2"})
        solr.add({"id": "3"})
    eventually(lambda: requests.get(f"{follower}/get").ok)
    assert (held(leader).keys(), adds_received(follower)) == ({"1", "2", "3"}, [])


def test_haystack_takes_the_stock_engines_url(create, tmp_path):
    ours, stock = create()[0], create()[0]
    for url in (ours, stock):
        with solrroute.connect(url) as solr:
            declare_haystack_fields(solr)
    settings = {"DJANGO_SETTINGS_MODULE": "settings", "DATABASE": str(tmp_path / "db")}
    command = [sys.executable, FIXTURES / "django_project/odd_values.py"]
    env = os.environ | settings | {"SOLR_URL": ours, "STOCK_URL": stock}
    subprocess.run(command, env=env, check=True)
    assert len(held(ours)) == 30
    assert held(ours).keys() == held(stock).keys()


def test_a_sync_through_a_leader_with_a_follower(create):
    urls = create()
    with solrroute.connect(urls) as solr:
        solr.index([{"id": n, "n_i": n} for n in range(20)], commit=True)
        rows = [{"id": n, "n_i": max(n, 2)} for n in range(1, 21)]
        assert sorted(each[:2] for each in solr.diff(rows, fields="n_i")) == [
            ("extra", "0"),
            ("missing", "20"),
            ("stale", "1"),
        ]
        assert solr.sync(rows) == solrroute.SyncReport(18, 1, 1, 1)
    assert {int(id_): each["n_i"] for id_, each in held(urls[0]).items()} == {
        row["id"]: row["n_i"] for row in rows
    }
