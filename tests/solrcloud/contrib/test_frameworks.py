import asyncio
import os
import subprocess
import sys

import pytest

import solrroute
import solrroute.aio
from solrroute.discovery import Instance, Registry
from tests.support import FIXTURES, eventually, run_python
from tests.support.solrconfig import declare_haystack_fields
from tests.support.telemetry import Observed
from tests.support.truth import searchable

pytestmark = pytest.mark.one_version


def test_asyncio_from_indexing_to_escaping_a_frozen_node(solr_cloud, solr_collection):
    async def documents():
        for number in range(300):
            yield {"id": number, "n_i": "bad" if number == 7 else 1}

    async def main():
        async with solrroute.aio.connect(solr_cloud.source, solr_collection) as solr:
            observed = Observed(solr)
            report = await solr.index(documents(), commit=True)
            assert (report.indexed, report.failed[0].id) == (299, 7)
            await solr.add({"id": 1, "n_i": {"inc": 1}})
            await solr.delete(id=2, commit=True)
            assert [doc["n_i"] for doc in await solr.get([1, 2])] == [2]
            cursor = await solr.search("*:*", cursorMark="*", sort="id asc", rows=40)
            assert len({doc["id"] async for doc in cursor}) == 298

            victim = solr_cloud.node(solr.active_node)
            victim.freeze()
            results = await asyncio.gather(*(solr.search("*:*") for _ in range(16)))
            assert {result.hits for result in results} == {298}
            assert victim.node_name in solr.cluster.state.live_nodes
            assert solr.stats().benched[victim.url] in ("silent", "slow")
            assert {"solrroute.hedges", "solrroute.retries"} & observed.metrics().keys()

    asyncio.run(main())


@pytest.fixture
def settings(solr_cloud, solr_collection, solr, tmp_path):
    declare_haystack_fields(solr)
    return {
        "DJANGO_SETTINGS_MODULE": "settings",
        "DATABASE": str(tmp_path / "db"),
        "SOLR_SOURCE": solr_cloud.source,
        "SOLR_COLLECTION": solr_collection,
    }


def test_haystack_stores_what_its_stock_engine_does(settings, solr, connect, make_solr_collection):
    stock = connect(make_solr_collection())
    declare_haystack_fields(stock)
    command = [sys.executable, FIXTURES / "django_project/odd_values.py"]
    subprocess.run(command, env=os.environ | settings | {"STOCK_URL": stock.url}, check=True)
    ours, theirs = (
        client.search("*:*", fl="id,text,added,django_*,tags_ss", sort="id asc", rows=50).docs
        for client in (solr, stock)
    )
    assert len(ours) == 30
    assert ours == theirs
    assert ours[0]["tags_ss"] == ["{'name': 'sf'}"]


@pytest.mark.long
def test_haystack_rebuilds_searches_and_loses_a_node(settings, solr_cloud, solr):
    command = [sys.executable, FIXTURES / "django_project/exercise.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes) as django:
        for fault in (lambda: None, solr_cloud.node(solr.active_node).kill):
            fault()
            print(file=django.stdin, flush=True)
            assert django.stdout.readline() == "40 found; 1 watcher\n"
    assert django.returncode == 0


def test_haystack_raises_for_a_write_that_fails(solr_cloud):
    code = """
        import sys, solrroute, django.conf
        django.conf.settings.configure(HAYSTACK_CONNECTIONS={"default": {"ENGINE": "x"}})
        from solrroute.contrib.haystack import SolrRouteBackend
        try:
            SolrRouteBackend("default", SOURCE=sys.argv[1], COLLECTION="absent").remove("a.b.1")
        except solrroute.CollectionNotFoundError:
            print("raised")
    """
    assert run_python(code, solr_cloud.source) == "raised"


@pytest.mark.long
def test_haystacks_command_rebuilds_beside_the_live_index(settings, solr_cloud, solr, solr_admin):
    name, into = solr.collection_name, f"{solr.collection_name}_new"
    solr.add({"id": "library.book.99", "django_ct": "library.book", "django_id": "99"}, commit=True)
    command = [sys.executable, FIXTURES / "django_project/rebuild.py", into]
    subprocess.run(command, env=os.environ | settings, check=True)
    assert solr_cloud.admin("LISTALIASES")["aliases"][name] == into
    texts = {each["text"].strip() for each in searchable(solr_cloud, name).values()}
    assert texts == {"Dune 1", "Dune 2", "Changed meanwhile"}


@pytest.mark.long
def test_solr_is_found_through_the_registry_which_is_followed(
    solr_cloud, solr_collection, etcd_cluster
):
    source = f"{etcd_cluster.url}?service=solr"
    with (
        Registry.connect(etcd_cluster.url) as registry,
        solrroute.connect(source, solr_collection, lazy=True) as solr,
    ):
        with pytest.raises(solrroute.UnavailableError, match="No instance is registered"):
            solr.with_options(timeout=2).search("*:*")
        with registry.register(Instance("solr", "127.0.0.1", solr_cloud.nodes[0].port)):
            solr.add({"id": "1"}, commit=True)
        registry.register(Instance("solr", "127.0.0.1", solr_cloud.nodes[1].port))
        eventually(lambda: solr._handle.runtime().source._urls == [solr_cloud.nodes[1].url])
        assert solr.search("*:*").hits == 1
