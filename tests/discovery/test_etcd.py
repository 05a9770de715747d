"""Faults that are particular to etcd, on three real members."""

import pytest

import solrroute
from solrroute.discovery import Instance, Registry
from solrroute.discovery.etcd.replies import b64
from solrroute.sandbox import EtcdSandbox
from tests.support import Recorder, eventually
from tests.support.proxy import Proxy

APP = Instance("search", "app1.example", 8983)


@pytest.fixture(scope="module")
def servers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "500ms")  # not 10 minutes
        with EtcdSandbox() as sandbox:
            yield sandbox


@pytest.mark.parametrize(
    "leader", [True, pytest.param(False, marks=pytest.mark.long)], ids=["leader", "follower"]
)
@pytest.mark.parametrize("fault", ["kill", pytest.param("freeze", marks=pytest.mark.long)])
def test_losing_any_member_drops_no_entry_and_loses_no_change(backend, fault, leader):
    victim = next(member for member in backend.servers if member.is_leader == leader)
    others = [member for member in backend.servers if member is not victim]
    # The victim comes first, so it is the member in use.
    backend.url = (
        f"etcd://{','.join(f'127.0.0.1:{m.port}' for m in [victim, *others])}{backend.root}"
    )
    registry = backend.connect()
    states = Recorder(registry.register(APP, ttl=6).states)
    instances, values = Recorder(registry.watch("search")), Recorder(registry.watch_config("n"))
    instances.reaches({APP})
    values.reaches(None)

    getattr(victim, fault)()
    for number in range(20):
        registry.set_config("n", number)
    values.reaches(19)
    # A lease that nobody renews, to show that more than the entry's TTL has passed.
    others[0].call("kv/put", key=b64("timer"), lease=others[0].call("lease/grant", TTL=7)["ID"])
    local = {"key": b64("timer"), "serializable": True}  # needs no round with the other member
    eventually(lambda: "kvs" not in others[0].call("kv/range", **local))
    backend.heal()

    assert (registry.instances("search"), registry.get_config("n")) == ({APP}, 19)
    assert values.values == [None, *range(20)]
    assert (instances.values, states.values) == ([{APP}], ["registered"])


def record_calls(registry, monkeypatch):
    """Each call's path, with "check" for the small read that a watch makes."""
    gateway, calls = registry._store.get()._gateway, []

    def call(path, body, *args, real=gateway.call):
        answer = real(path, body, *args)
        calls.append("check" if "min_mod_revision" in body else path)
        return answer

    monkeypatch.setattr(gateway, "call", call)
    return calls


def test_an_idle_watch_stays_open_and_resumes_past_a_compaction(backend, registry, monkeypatch):
    monkeypatch.setattr("solrroute.discovery.etcd.watch._CHECK_INTERVAL", 0.05)
    for port in (1, 2, 3):
        registry.register(Instance("search", "h", port))
    with Proxy(backend.servers[0].port) as proxy:
        with Registry.connect(f"etcd://127.0.0.1:{proxy.port}{backend.root}") as distant:
            calls, seen = record_calls(distant, monkeypatch), Recorder(distant.watch("search"))
            seen.reaches(registry.instances("search"))
            (watch,) = distant._store.get()._watches
            eventually(lambda: "check" in calls)
            stream = watch._replies
            for _ in range(3):
                revision = backend.call("kv/put", key=b64("other"))["header"]["revision"]
            backend.call("kv/compaction", revision=revision, physical=True)
            eventually(lambda: calls.count("check") > 20 and watch._quiet_until >= int(revision))
            assert watch._replies is stream

            proxy.cut()
            registry.register(APP)
            seen.reaches(registry.instances("search"))
            assert calls.count("kv/range") == 1


def test_an_idle_watch_leaves_a_frozen_member(backend):
    victim = next(member for member in backend.servers if not member.is_leader)
    other = next(member for member in backend.servers if member is not victim)
    backend.url = f"etcd://127.0.0.1:{victim.port},127.0.0.1:{other.port}{backend.root}"
    seen = Recorder(backend.connect().watch_config("n"))
    backend.connect().set_config("n", 0)
    seen.reaches(0)
    victim.freeze()
    key = b64(f"{backend.root}/@config/n")
    other.call("kv/put", key=key, value=b64("1"))
    other.call("kv/put", key=key, value=b64("0"))
    eventually(lambda: seen.values[-3:] == [0, 1, 0])


def test_a_watch_survives_compaction_and_otherwise_never_lists_again(
    backend, registry, monkeypatch
):
    with Proxy(backend.servers[0].port) as proxy:
        with Registry.connect(f"etcd://127.0.0.1:{proxy.port}{backend.root}") as distant:
            calls = record_calls(distant, monkeypatch)
            seen = Recorder(distant.watch_config("n"))
            for number in range(3):
                registry.set_config("n", number)
                seen.reaches(number)
                proxy.cut()
            assert calls.count("kv/range") == 1

            proxy.partition()
            proxy.cut()
            for number in (3, 4, 5):
                registry.set_config("n", number)
            revision = backend.call("kv/put", key=b64("later"))["header"]["revision"]
            backend.call("kv/compaction", revision=revision, physical=True)
            proxy.heal()
            seen.reaches(5)
            assert calls.count("kv/range") > 1


@pytest.mark.long
def test_a_member_without_a_leader_is_waited_out(backend, registry):
    registry.register(APP, ttl=30)
    seen, impatient = Recorder(registry.watch("search")), backend.connect(timeout=8)
    seen.reaches({APP})
    for member in backend.servers[1:]:
        member.kill()
    with pytest.raises(solrroute.UnavailableError, match="no leader"):
        impatient.instances("search")
    backend.heal()
    other = Instance("search", "app2.example", 1)
    registry.register(other)
    seen.reaches({APP, other})
    assert frozenset() not in seen.values


def test_a_cluster_rebuilt_empty_is_listed_again(backend, registry):
    registry.set_config("n", 1)
    registry.register(APP, ttl=3)
    seen = Recorder(registry.watch_config("n"))
    seen.reaches(1)
    for member in backend.servers:
        member.erase()
    backend.heal()
    registry.set_config("n", 2)
    seen.reaches(2)
    eventually(lambda: registry.instances("search") == {APP})
