"""A real ZooKeeper behind two proxies, which stand for two of its servers."""

import contextlib
import socket
import struct
import threading
import time

import pytest

import solrroute
from solrroute.discovery import Instance, Registry
from solrroute.sandbox import Sandbox
from tests.support import Recorder
from tests.support.proxy import Proxy

pytestmark = pytest.mark.timeout(60, func_only=True)

APP = Instance("search", "app1.example", 8983)


@pytest.fixture(scope="module")
def servers():
    with Sandbox(nodes=0) as sandbox:
        yield sandbox


class Meddler(Proxy):
    """`fault` maps each piece that the server sends to the pieces that are passed on."""

    fault = None

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            is_reply = source.getpeername()[1] == self.target_port
            while data := source.recv(65536):
                for piece in self.fault(data) if self.fault and is_reply else [data]:
                    sink.sendall(piece)
        source.close()
        sink.close()


def trickle(data):
    for byte in data:
        time.sleep(0.5)
        yield bytes([byte])


def framed(body):
    return [struct.pack("!i", len(body)) + body]


FAULTS = {
    "trickle": trickle,
    "silence": lambda data: [],
    "page": lambda data: [b"HTTP/1.1 200 OK\r\n\r\n<html>Sign in</html>"],
    "short header": lambda data: framed(b"x"),
    "no body": lambda data: framed(data[4:20]),
    "unknown error": lambda data: framed(data[4:16] + struct.pack("!i", -9999)),
}


@pytest.fixture
def proxies(backend):
    port = backend.servers[0].port
    with Meddler(port) as one, Meddler(port) as other:
        backend.url = f"zk://127.0.0.1:{one.port},127.0.0.1:{other.port}{backend.root}"
        yield one, other
        one.fault = other.fault = None


def in_use(proxies, session):
    port = session.living._connection._socket.getpeername()[1]
    return next(proxy for proxy in proxies if proxy.port == port)


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_call_moves_on_from_an_odd_server_with_its_session(backend, proxies, fault):
    registry = backend.connect(timeout=3)
    registry.set_config("n", 1)
    seen = Recorder(registry.watch_config("n"))
    seen.reaches(1)
    session = registry._store.get()._mirror.session
    before = session.living.client_id
    in_use(proxies, session).fault = fault
    assert registry.get_config("n") == 1
    assert session.living.client_id == before
    registry.set_config("n", 2)
    seen.reaches(2)


def test_a_server_that_trickles_from_the_start_is_passed_over(backend, proxies, monkeypatch):
    monkeypatch.setattr("random.shuffle", lambda servers: None)
    proxies[0].fault = trickle
    registry = backend.connect(timeout=3)
    registry.register(APP)
    assert registry.instances("search") == {APP}


def test_a_change_in_doubt_says_so(backend, proxies):
    registry = backend.connect(timeout=1)
    registry.set_config("n", 1)
    for proxy in proxies:
        proxy.fault = FAULTS["silence"]
    with pytest.raises(solrroute.OutcomeUnknownError) as caught:
        registry.set_config("n", 2)
    assert isinstance(caught.value, solrroute.UnavailableError)
    assert backend.read("/@config/n") == b"2"


def test_an_entry_that_cannot_be_made_is_not_called_registered(backend, registry):
    backend.write("/search/default/search_app1.example_8983/child", b"")
    with pytest.raises(solrroute.RejectedError, match="NotEmpty"):
        registry.register(APP)


def test_what_was_stored_with_a_password_cannot_be_changed_without_it(servers):
    url = f"zk://{servers.source}/guarded"
    with Registry.connect(url, auth=("owner", "secret")) as owner, Registry.connect(url) as other:
        owner.set_config("limit", 1)
        owner.register(APP)
        for change in (
            lambda: other.set_config("limit", 2),
            lambda: other.delete_config("limit"),
            lambda: other.register(APP),
        ):
            with pytest.raises(solrroute.RejectedError, match="credentials"):
                change()
        owner.set_config("limit", 3, expected=1)
        assert (other.get_config("limit"), other.instances("search")) == (3, {APP})


def test_a_name_whose_lookup_hangs_is_passed_over(servers, monkeypatch):
    def look_up(host, *args, **options):
        if host == "hanging.invalid":
            is_over.wait()
            raise socket.gaierror
        return real(host, *args, **options)

    real, is_over = socket.getaddrinfo, threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    try:
        with Registry.connect(f"zk://hanging.invalid,{servers.source}") as registry:
            assert registry.get_config("absent") is None
    finally:
        is_over.set()
