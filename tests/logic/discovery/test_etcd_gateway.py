"""The registry against members that trickle or talk nonsense. A call with no deadline hangs."""

import pickle
import socket

import pytest

import solrroute
from solrroute.discovery import Instance, Registry
from solrroute.discovery.etcd import watch
from tests.support import Recorder, run_python
from tests.support.fake_etcd import TRICKLE, FakeEtcd
from tests.support.fake_solr import FakeSolr

pytestmark = pytest.mark.timeout(30)

APP = Instance("search", "app1.example", 8983)
SIGN_IN = b"<html>Sign in</html>"


@pytest.fixture
def etcd():
    cluster = FakeEtcd(members=2)
    yield cluster
    cluster.close()


@pytest.fixture
def connect(etcd):
    opened = []

    def connect(**options):
        opened.append(Registry.connect(etcd.url, lazy=True, **options))
        return opened[-1]

    yield connect
    for member in etcd.members:
        member.tamper = lambda path, reply: reply
    for registry in opened:
        registry.close()


def spoil(members, paths, change):
    """Change the replies to these paths: to a fixed answer, or by a function."""

    def tamper(path, reply):
        if not path.startswith(paths):
            return reply
        return change(reply) if callable(change) else change

    for member in members:
        member.tamper = tamper


def with_fields(**fields):
    return lambda reply: reply | fields


def with_pair(**fields):
    return lambda reply: reply | {"kvs": [pair | fields for pair in reply["kvs"]]}


def with_event(change):
    def tamper(reply):
        result = reply["result"]
        if "events" not in result:
            return reply
        return {"result": result | {"events": [change(event) for event in result["events"]]}}

    return tamper


ODD_ANYWHERE = {
    "trickle": TRICKLE,
    "page": (200, SIGN_IN),
    "redirect": (302, SIGN_IN),
    "proxy's refusal": (403, b'{"code": 403, "message": "Forbidden"}'),
    "list": [],
    "result": {"result": 5},
    "header": {"header": "x"},
    "revision": {"header": {"revision": "soon"}},
}
ODD_LISTINGS = {
    "kvs": with_fields(kvs={"a": 1}),
    "pair": with_fields(kvs=[None]),
    "count": with_fields(kvs=[]),
    "base64": with_pair(value="M*Q=="),
    "value": with_pair(value=1),
    "key": with_pair(key="eA=="),
    "mod_revision": with_pair(mod_revision=None),
}
ODD_LEASES = {"ID": with_fields(ID=None), "TTL": with_fields(TTL="9" * 18)}
ODD_EVENTS = {
    "kv": with_event(lambda event: {}),
    "type": with_event(lambda event: event | {"type": 1}),
    "base64": with_event(lambda event: {"kv": event["kv"] | {"value": "M"}}),
    "no events": lambda reply: {"result": reply["result"] | {"events": []}},
}


def each_of(cases):
    return pytest.mark.parametrize("odd", cases.values(), ids=cases)


@each_of(ODD_ANYWHERE | ODD_LISTINGS)
def test_a_read_moves_on_from_an_odd_member_or_raises_one_of_our_errors(etcd, connect, odd):
    connect().set_config("n", 1)
    spoil(etcd.members[:1], "kv/range", odd)
    assert connect(timeout=1).get_config("n") == 1
    spoil(etcd.members, "kv/range", odd)
    with pytest.raises((solrroute.UnavailableError, solrroute.RejectedError), match="etcd"):
        connect(timeout=0.1).get_config("n")


def test_a_refusal_in_front_of_every_member_is_not_waited_out(etcd, connect):
    spoil(etcd.members, "", (404, b"Not Found"))
    with pytest.raises(solrroute.RejectedError, match="v3 gateway"):
        connect(timeout=1000).instances("search")


@each_of({"trickle": TRICKLE, "none": with_fields(token=None), "line": with_fields(token="a\nb")})
def test_an_odd_login_moves_on(etcd, connect, odd):
    def tamper(path, reply):
        if path == "auth/authenticate":
            return odd(reply) if callable(odd) else odd
        return 400, b'{"code": 3, "message": "etcdserver: user name is empty"}'

    etcd.members[0].tamper = tamper
    assert connect(timeout=1, auth=("u", "p")).get_config("n") is None
    assert etcd.members[1].paths == ["auth/authenticate", "kv/range"]


def test_a_name_that_never_resolves_is_left(etcd, monkeypatch):
    def resolve(host, *args, real=socket.getaddrinfo):
        if host == "stuck":
            etcd.closed.wait()
            raise socket.gaierror
        return real(host, *args)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with Registry.connect(etcd.url.replace("//", "//stuck,"), timeout=1) as registry:
        assert registry.get_config("n") is None


@each_of({"trickle": TRICKLE, "odd": with_fields(succeeded="no")})
def test_a_change_in_doubt_says_so(etcd, connect, odd):
    registry = connect(timeout=0.4)
    spoil(etcd.members, "kv/txn", odd)
    with pytest.raises(solrroute.OutcomeUnknownError):
        registry.set_config("n", 1, expected=None)
    for change in (lambda: registry.set_config("n", 2), lambda: registry.delete_config("n")):
        with pytest.raises(solrroute.OutcomeUnknownError, match="may or may not") as caught:
            change()
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), solrroute.UnavailableError)


def test_a_change_whose_answer_is_garbled_is_confirmed_and_made_once(etcd, connect):
    spoil(etcd.members[:1], "kv/txn", (200, SIGN_IN))
    connect().set_config("n", 1)
    assert len(etcd.history) == 1


def test_a_change_that_always_loses_the_race_ends_at_its_deadline(etcd, connect):
    etcd._txn = lambda body: {}  # as when another writer always comes first
    # The deadline may pass while a change is on its way.
    with pytest.raises((solrroute.UnavailableError, solrroute.OutcomeUnknownError)):
        connect(timeout=0.2).set_config("n", 1)


def test_closing_does_not_wait_for_members_that_trickle(etcd, connect):
    registry = connect(timeout=4)  # which also limits each registration on a busy machine
    # One after another, these would outlast the test's time limit.
    registrations = [registry.register(Instance("s", "h", port)) for port in range(1, 41)]
    spoil(etcd.members, "lease/revoke", TRICKLE)
    registry.close()
    assert {registration.state for registration in registrations} == {"withdrawn"}


def test_an_entry_is_withdrawn_at_exit_though_no_thread_can_start(etcd):
    code = """
        import atexit, sys, threading
        from solrroute.discovery import Instance, Registry

        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        entry = Registry.connect(sys.argv[1]).register(Instance("search", "h", 1))
        entry._renewer.get()._claim._gateway._workers.close()  # as when they have been idle
        atexit.register(setattr, threading.Thread, "start", refuse)
    """
    run_python(code, etcd.url)
    assert [event["type"] for event in etcd.history] == ["PUT", "DELETE"]


@each_of(ODD_ANYWHERE | ODD_LEASES)
def test_a_registration_moves_on_from_an_odd_member(etcd, connect, odd):
    spoil(etcd.members[:1], "lease/", odd)
    registry = connect()
    assert registry.register(APP, ttl=1).state == "registered"
    assert registry.instances("search") == {APP}


@pytest.mark.parametrize("path", ["lease/", "kv/"])
def test_a_registration_is_lost_while_all_replies_are_odd_and_then_returns(etcd, connect, path):
    registry = connect()
    states = Recorder(registry.register(APP, ttl=1).states)
    spoil(etcd.members, path, with_fields(TTL=[], kvs=[5]))
    etcd.end_lease(*etcd.leases)
    states.reaches("lost", timeout=10)
    spoil(etcd.members, (), None)
    states.reaches("registered")
    assert registry.instances("search") == {APP}


@pytest.fixture
def frequent_checks(monkeypatch):
    monkeypatch.setattr(watch, "_CHECK_INTERVAL", 0.05, raising=False)


@each_of(ODD_ANYWHERE | ODD_EVENTS)
def test_a_watch_leaves_an_odd_stream_and_skips_no_event(etcd, connect, frequent_checks, odd):
    spoil(etcd.members[:1], "watch", odd)
    seen, writer = Recorder(connect().watch_config("n")), connect()
    seen.reaches(None)
    for number in range(3):
        writer.set_config("n", number)
    seen.reaches(2, timeout=10)
    assert seen.values == [None, 0, 1, 2]


def test_a_watch_that_no_stream_serves_falls_back_on_listing(etcd, connect, frequent_checks):
    spoil(etcd.members, "watch", TRICKLE)
    seen = Recorder(connect().watch_config("n"))
    seen.reaches(None)
    connect().set_config("n", 1)
    seen.reaches(1, timeout=10)


def test_a_forked_child_that_drops_a_subscription_leaves_its_parents_stream_open(etcd):
    code = """
        import os, sys
        from solrroute.discovery import Registry
        from tests.support import Recorder

        registry = Registry.connect(sys.argv[1])
        seen = Recorder(registry.watch_config("n"))
        for number in (1, 2):
            seen.reaches(number - 1 or None)
            registry.set_config("n", number)
        seen.reaches(2)
        if os.fork() == 0:
            seen.subscription.dispose()
            os._exit(0)
        assert os.wait()[1] == 0
        registry.set_config("n", 3)
        seen.reaches(3)
    """
    run_python(code, etcd.url)
    assert len(etcd.streams) == 1


ODD_HOSTS = [
    "127.0.0.1:8983",
    "http://127.0.0.1",
    "127.0.0.1/a b",
    " 127.0.0.1",
    "127.0.0.1\n",
    "u:p@127.0.0.1",
    "127.0.0.1#",
    "1[27.0.0.1",
    "::1::",
    "::1%a]b",
    "[]",
    "1..1",
    "1" * 64,
    "127.0.0.1\u2100",
]


@pytest.fixture
def solrs(etcd, monkeypatch):
    """Two nodes of a cluster with one collection. No other address can be reached."""
    nodes = [FakeSolr(), FakeSolr()]
    status = {"cluster": {"live_nodes": [], "collections": {}}, "collections": ["books"]}
    for node in nodes:
        node.respond = lambda seen: (200, {"responseHeader": {"status": 0}, **status})
    ports = {server.server_port for server in [*nodes, *etcd.members]}

    def resolve(host, port, *args, real=socket.getaddrinfo):
        if host not in ("localhost", "127.0.0.1") or port not in ports:
            raise socket.gaierror
        return real("127.0.0.1", port, *args)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    yield nodes
    for node in nodes:
        node.close()


@pytest.mark.parametrize("host", ODD_HOSTS)
def test_an_entry_with_an_odd_host_is_listed_and_stops_no_client(
    etcd, connect, solrs, caplog, host
):
    registry = connect()
    instances = {
        Instance("solr", host, 1),
        Instance("solr", "localhost", solrs[0].server_port, metadata={"scheme": []}),
    }
    for instance in instances:
        registry.register(instance)
    assert registry.instances("solr") == instances
    with solrroute.Cluster(f"{etcd.url}?service=solr", timeout=3) as cluster:
        assert cluster.collection_names() == {"books"}
    assert f"Skipping {host!r}" in caplog.text


@pytest.mark.parametrize(
    "answer", [(200, {}), (404, {}), (401, {}), (403, {}), (500, {}), b"SSH-2.0\r\n"]
)
def test_an_entry_for_a_server_that_is_not_solr_stops_no_client(etcd, connect, solrs, answer):
    solrs[0].respond = lambda seen: answer
    for host, node in zip(("127.0.0.1", "localhost"), solrs, strict=True):
        connect().register(Instance("solr", host, node.server_port))
    with solrroute.Cluster(f"{etcd.url}?service=solr", timeout=5) as cluster:
        assert cluster.collection_names() == {"books"}
