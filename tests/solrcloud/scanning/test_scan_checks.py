"""A scan gives every document, or says that it has not."""

import asyncio
import itertools

import pytest
import requests

import solrroute
import solrroute.aio
from tests.support.relay import NO_REPLY, Relays
from tests.support.set_ups import BOOKS
from tests.support.side_by_side import side_by_side
from tests.support.solrconfig import given
from tests.support.truth import leader_and_follower

pytestmark = pytest.mark.one_version


@side_by_side
def test_a_scan_that_gives_fewer_than_a_shard_has_raises(cloud):
    solr = cloud.create(xml=given("/export", {"fq": "year_i:[1965 TO *]"}, "appends"))
    solr.index(BOOKS, commit=True)
    with pytest.raises(solrroute.ServerError, match="gave 15 documents of shard1 .* has 20"):
        list(solr.scan(fields="id"))
    scan = iter(solr.scan())
    found = [next(scan)]
    solr.delete("b19", commit=True)  # which explains a difference
    assert len([*found, *scan]) in (19, 20)


@side_by_side
@pytest.mark.parametrize("fields", [None, "id"])
def test_a_scan_that_stopped_within_a_repeated_id_is_not_resumed(cloud, fields):
    solr = cloud.create()
    solr.add([{"id": parent, "parts": [{"id": "1"}]} for parent in "ab"], commit=True)
    scan = solr.scan(fields=fields)
    reader = iter(scan)
    next(reader)
    with pytest.raises(solrroute.ConfigurationError, match="several documents with the id '1'"):
        list(solr.scan(fields=fields, resume=scan.checkpoint))
    next(reader)
    assert [each["id"] for each in solr.scan(fields=fields, resume=scan.checkpoint)] == ["a", "b"]


@side_by_side
def test_pages_shrink_when_large_documents_follow_small_ones(cloud):
    solr = cloud.create()
    small = ({"id": f"a{n:04}"} for n in range(1000))
    large = ({"id": f"b{n:02}", "text_t": "x " * 50_000} for n in range(30))
    solr.index(itertools.chain(small, large), commit=True)
    limited = solr.with_options(max_reply_bytes=150_000)
    for how in ({}, {"reindexable": True}):
        assert len({each["id"] for each in limited.scan(**how)}) == 1030
    with pytest.raises(solrroute.ConfigurationError, match="larger than the limit of 90,000"):
        list(solr.with_options(max_reply_bytes=90_000).scan())


@side_by_side
def test_an_asynchronous_scan_goes_on_after_a_wait_has_timed_out(cloud):
    async def main():
        async with solrroute.aio.connect(cloud.source, cloud.name) as solr:
            reader, ids, time_outs = aiter(solr.scan()), [], 0
            while True:
                try:
                    ids.append((await asyncio.wait_for(anext(reader), 0.001))["id"])
                except TimeoutError:
                    time_outs += 1
                except StopAsyncIteration:
                    return ids, time_outs

    cloud.create().index(({"id": f"{n:04}"} for n in range(2000)), commit=True)
    ids, time_outs = asyncio.run(main())
    assert time_outs
    assert ids == [f"{n:04}" for n in range(2000)]


@side_by_side
def test_a_follower_that_has_committed_sooner_is_no_miscount(cloud):
    cloud.create(replicas=2).index(BOOKS, commit=True)
    cloud.http("update", {"delete": "b00"})
    _, follower = leader_and_follower(cloud.sandbox, cloud.name)
    requests.get(f"{follower['url']}/update?commit=true&distrib=false&commit_end_point=replicas")
    with Relays(cloud.sandbox.nodes) as relays:
        relays.once("/export", NO_REPLY)
        scan = cloud.connect(rewrite_url=relays.rewrite).scan(fields="id")
        assert (len(list(scan)), scan.total) == (19, 20)
