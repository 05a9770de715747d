"""HTTP as proxies and odd servers speak it, however the network cuts it up."""

import gzip
import zlib
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solrroute._engine.request import HandlerRequest
from solrroute._net.http import wire
from solrroute._net.http.messages import Request
from solrroute._net.http.wire import DEFAULT_HEADERS, Response, encode_head

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 5\r\n\r\na\nbc\n"
GZIPPED = OK + b"Content-Encoding: gzip\r\n\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n3\r\na\nb\r\n2\r\nc\n\r\n0\r\n\r\n"


class Arriving:
    """A socket that gives `size` bytes at a time, then is closed."""

    def __init__(self, data, size=1000):
        self.left = [data[at : at + size] for at in range(0, len(data), size)]

    def recv(self, _):
        return self.left.pop(0) if self.left else b""


def read(data, size=1000, has_body=True):
    response = Response(Arriving(data, size), has_body=has_body)
    body = response.read(None)
    return response.status, body, response.leaves_socket_usable


@pytest.mark.parametrize(
    ("reply", "reusable"),
    [
        (SIZED, True),
        (CHUNKED, True),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + SIZED, True),
        (b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + CHUNKED, True),
        (SIZED.replace(OK, OK + b"Connection: close\r\n"), False),
        (SIZED.replace(b"1.1", b"1.0"), False),
        (OK + b"\r\na\nbc\n", False),
        (GZIPPED + gzip.compress(b"a\nbc\n", mtime=0), False),
        (GZIPPED + gzip.compress(b"a\nb", mtime=0) + gzip.compress(b"c\n", mtime=0), False),
    ],
)
@given(size=st.integers(1, 120))
def test_each_way_to_frame_a_body(reply, reusable, size):
    assert read(reply, size) == (200, b"a\nbc\n", reusable)
    assert list(Response(Arriving(reply, size), has_body=True).lines()) == [b"a", b"bc"]


@pytest.mark.parametrize("reply", [SIZED, CHUNKED, b"HTTP/1.1 100 Continue\r\n\r\n" + SIZED])
def test_a_reply_cut_anywhere_is_no_reply(reply):
    for length in range(len(reply)):
        with pytest.raises(ConnectionError, match="before its reply was complete"):
            read(reply[:length])


@pytest.mark.parametrize("reply", [b"nonsense\r\n", b"\x15\x03\x03\x00\x02", SIZED + SIZED])
def test_what_is_not_one_reply_is_refused(reply):
    with pytest.raises(ConnectionError, match="not HTTP"):
        read(reply)


def test_a_reply_without_a_body_is_not_waited_for():
    assert read(OK + b"Content-Length: 5\r\n\r\n", has_body=False) == (200, b"", False)
    assert read(b"HTTP/1.1 204 No Content\r\n\r\n") == (204, b"", True)


def test_a_last_line_needs_no_ending():
    assert list(Response(Arriving(OK + b"\r\na\nb"), has_body=True).lines()) == [b"a", b"b"]


def test_a_compressed_stream_gives_each_line_as_it_comes():
    packer = zlib.compressobj(wbits=31)
    sock = Arriving(GZIPPED)
    lines = Response(sock, has_body=True).lines()
    for line in (b"one", b"two"):
        sock.left.append(packer.compress(line + b"\n") + packer.flush(zlib.Z_SYNC_FLUSH))
        assert next(lines) == line


def test_the_limit_of_a_stream_is_for_each_line(monkeypatch):
    monkeypatch.setattr(wire, "MAX_REPLY_BYTES", 100)
    stream = OK + b"\r\n" + b"short\n" * 100 + b"long" * 100
    lines = Response(Arriving(stream, 20), has_body=True).lines()
    assert [next(lines) for _ in range(100)] == [b"short"] * 100
    with pytest.raises(ConnectionError, match="limit of 100 bytes"):
        next(lines)


def test_each_header_goes_once():
    headers = {"authorization": "old", "Content-length": "99", "Team": b"caf\xe9"}
    request = Request("POST", "/books/update", b"[]", headers)
    assert encode_head("http://[::1]:8983/solr", request, {"Authorization": "new"}) == (
        b"POST /solr/books/update HTTP/1.1\r\nHost: [::1]:8983\r\nAccept-Encoding: gzip\r\n"
        b"User-Agent: " + DEFAULT_HEADERS["User-Agent"].encode() + b"\r\n"
        b"Authorization: new\r\nContent-Length: 2\r\nTeam: caf\xe9\r\n\r\n"
    )


@pytest.mark.parametrize(
    "request_",
    [
        Request("GET /other", "/select"),
        Request("GET", "/select HTTP/1.1\r\nX: y"),
        Request("GET", "/東京"),
        Request("GET", "/select", headers={"X": "hunter2\r\nY: z"}),
        Request("GET", "/select", headers={"X": "hunter2\n"}),
        Request("GET", "/select", headers={"X": "hunter2 東京"}),
        Request("GET", "/select", headers={"X\r\nY": "hunter2"}),
    ],
)
def test_text_cannot_become_part_of_the_protocol(request_):
    with pytest.raises(ValueError, match="HTTP cannot carry") as caught:
        encode_head("http://solr/solr", request_, {})
    assert "hunter2" not in str(caught.value)


VALUES = st.text() | st.binary() | st.integers() | st.none()


@given(st.dictionaries(st.text(), VALUES | st.lists(VALUES, min_size=1), min_size=1))
def test_parameters_are_quoted_as_the_standard_library_quotes_them(params):
    request = HandlerRequest("POST", "select", params).to("books")
    assert request.body.decode() == urlencode(params, doseq=True)
