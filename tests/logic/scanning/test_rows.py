"""Replies that come in parts, through every adapter, from servers that misbehave on cue."""

import json
import threading
from collections.abc import AsyncIterable
from urllib.parse import parse_qs

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solrroute
from solrroute._engine.task import Attempt
from solrroute._features.scanning.rows import RowReader
from solrroute._net.http.messages import Reply, Request
from tests.support import eventually
from tests.support.loopback import site_fixture

site = site_fixture()
START, END = b'{"result-set":{"docs":[', b'{"EOF":true}]}}'
IDS = [f"{n:02}" for n in range(20)]
SCHEMA = {
    "responseHeader": {},
    "schema": {"uniqueKey": "id", "fieldTypes": [{"name": "s", "class": "solr.StrField"}]},
    "fields": [{"name": "id", "type": "s", "docValues": True}],
    "dynamicFields": [],
}


def serve(site, *replies, path="/stream"):
    """Each reply is a list of pieces, of functions to call between them, and None to cut it."""
    replies, asked = list(replies), []

    def intercept(handler):
        if not handler.path.endswith(path):
            return False
        asked.append(parse_qs(handler.rfile.read(int(handler.headers["Content-Length"])).decode()))
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in replies.pop(0):
            if piece is None:
                return True
            if callable(piece):
                piece()
            else:
                handler.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        handler.wfile.write(b"0\r\n\r\n")
        return True

    for server in site.servers:
        server.intercept = intercept
    return asked


def each(site, rows):
    if not isinstance(rows, AsyncIterable):
        yield from rows
        return

    async def step(method):
        return await method()

    rows = aiter(rows)
    try:
        while (row := site.loop.call(step, lambda: anext(rows, None))) is not None:
            yield row
    finally:
        site.loop.call(step, rows.aclose)


def test_a_row_is_handed_over_before_the_next_is_sent(site):
    has_first = threading.Event()
    serve(site, [START + b'{"a":1},{"a"', has_first.wait, b":2}," + END])
    rows = each(site, site.client().stream("search(x)"))
    assert next(rows) == {"a": 1}
    has_first.set()
    assert list(rows) == [{"a": 2}]


def test_an_endless_stream_waits_for_its_reader_and_ends_with_the_loop(site):
    sent, was_cut = [], threading.Event()

    def endless():
        try:
            yield START
            while True:
                sent.append(1)
                yield b'{"a":"%b"},' % (b"x" * 100_000)
        finally:
            was_cut.set()

    serve(site, endless())
    solr = site.client(max_reply_bytes=1_000_000)
    rows = each(site, solr.stream("search(x)"))
    for _ in range(100):
        next(rows)
    rows.close()
    eventually(was_cut.is_set)
    assert len(sent) < 400  # what the sockets hold
    assert (solr.stats().attempts, solr.stats().failed_calls) == (1, 0)


@pytest.mark.parametrize(
    ("ending", "error", "words"),
    [
        ([None], solrroute.UnavailableError, "no reply"),
        ([], solrroute.ServerError, "ends before its rows do"),
        ([b"]}}"], solrroute.ServerError, "without Solr's end marker"),
        ([b'{"EXCEPTION":"disk","EOF":true}]}}'], solrroute.ServerError, "Solr says: disk"),
    ],
)
def test_a_stream_fails_over_only_before_its_first_row(site, ending, error, words):
    row, rows = b'{"a":1},', []
    asked = serve(site, [START, *ending], [START, row, END], [START, row, *ending])
    solr = site.client()
    assert list(each(site, solr.stream("search(x)"))) == [{"a": 1}]
    with pytest.raises(error, match=f"after 1 rows: .*{words}"):
        rows.extend(each(site, solr.stream("search(x)")))
    assert (rows, len(asked)) == ([{"a": 1}], 3)


@pytest.mark.parametrize("reply", [[None], [START, b'{"a":1},', None], [b"<html>Sign in</html>"]])
def test_an_expression_that_writes_is_sent_once(site, reply):
    asked = serve(site, reply)
    with pytest.raises(solrroute.OutcomeUnknownError):
        list(each(site, site.client().stream("update(b, search(x))")))
    assert len(asked) == 1


def test_an_expression_that_writes_and_falls_silent_has_an_unknown_outcome(site):
    rest = threading.Event()
    serve(site, [START + b'{"a":1},', rest.wait])
    with pytest.raises(solrroute.OutcomeUnknownError):
        list(each(site, site.client(timeout=1).stream("update(b, search(x))")))
    rest.set()


def test_the_timeout_is_for_each_wait(site):
    rest = threading.Event()
    serve(site, [START, *[b'{"a":1},', lambda: rest.wait(0.3)] * 8, rest.wait])
    rows = []
    with pytest.raises(solrroute.UnavailableError, match="deadline"):
        rows.extend(each(site, site.client(timeout=2).stream("search(x)")))
    rest.set()
    assert len(rows) == 8


def scan_after_exports(site, *replies):
    def respond(seen):
        after = parse_qs(seen.body.decode()).get("fq", ["l=''"])[0].partition("l='")[2][:2]
        documents = [{"id": id_} for id_ in IDS if id_ > after]
        found = {"numFound": len(documents), "docs": documents}
        return 200, {**SCHEMA, "responseHeader": {"params": {"q": "*:*"}}, "response": found}

    for server in site.servers:
        server.respond = respond
    asked = serve(site, *replies, path="/export")
    return [document["id"] for document in each(site, site.client().scan(fields="id"))], asked


def export_of(ids, announced):
    rows = b",".join(orjson.dumps({"id": id_}) for id_ in ids)
    return b'{"response":{"numFound":%d,"docs":[%b' % (announced, rows)


def test_an_export_that_is_cut_goes_on_after_its_last_id(site):
    # The last row that came is asked for again, as the next might have had the same id.
    first, second = export_of(IDS[:7], 20), export_of(IDS[6:], 14)
    found, asked = scan_after_exports(site, [first, None], [second, b"]}}"])
    assert found == IDS
    assert "l='05'" in asked[1]["fq"][0]


@pytest.mark.parametrize("ending", [[b',{"EXCEPTION":"no"}]}}'], []])
def test_pages_take_over_from_an_export_that_fails(site, ending):
    found, asked = scan_after_exports(site, [export_of(IDS[:7], 20), *ending])
    assert (found, len(asked)) == (IDS, 1)


def test_an_export_that_lacks_rows_is_an_error(site):
    with pytest.raises(solrroute.ServerError, match="exported 7 of 20"):
        scan_after_exports(site, [export_of(IDS[:7], 20), b"]}}"])


@given(
    st.lists(
        st.dictionaries(st.text(), st.text('}{,]"\\é\U0001f600') | st.integers(-(2**63), 2**63))
    ),
    st.integers(1, 200),
    st.sampled_from([None, 2]),
)
def test_rows_are_the_same_wherever_the_reply_is_cut(rows, size, indent):
    body = json.dumps({"r": {"docs": rows}}, indent=indent, ensure_ascii=False).encode()
    reader, found = RowReader(None, None), []
    for at in range(0, len(body) + size, size):
        attempt = Attempt("n", Request("GET", "/"), (), ())
        attempt.reply = Reply(200, body[at : at + size], rest=at < len(body) or None)
        assert reader.take(attempt) is None
        found += reader.rows
    assert (found, reader.has_ended) == (rows, True)
