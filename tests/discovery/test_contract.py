"""What a registry promises, on both back ends."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import solrroute
from solrroute.discovery import ConflictError, Instance, Registry
from solrroute.sandbox.processes import free_port
from tests.support import Recorder, eventually, run_python
from tests.support.command import run_cli, start_cli

APP = Instance("search", "app1.example", 8983, zone="eu")
OWNER = """
import os, sys
from solrroute.discovery import Instance, Registry
registry = Registry.connect(sys.argv[1])
registry.register(Instance("search", "app1.example", 8983, zone="eu"), ttl=int(sys.argv[2]))
"""


def test_an_entry_lasts_as_long_as_its_block(backend, registry):
    seen = Recorder(registry.watch("search"))
    seen.reaches(frozenset())
    with backend.connect().register(APP) as registration:
        assert registry.instances("search") == registry.instances("search", zone="eu") == {APP}
        assert registry.instances("search", zone="us") == frozenset()
        stored = json.loads(backend.read("/search/eu/search_app1.example_8983"))
        assert (stored["version"], stored["host"], stored["port"]) == (1, "app1.example", 8983)
        seen.reaches({APP})
    assert registry.instances("search") == frozenset()
    assert registration.state == "withdrawn"
    seen.reaches(frozenset())


def test_awkward_names_stay_in_their_folders(registry):
    instances = [
        Instance("room", "::1", 1, name="a_b", metadata={"tags": ("x",)}),
        Instance("room", "b_c", 1, name="a"),
        Instance("room", "c", 1, name="a_b"),
        Instance("room", "h", 1, zone="..", name="../../rooms/x"),
        Instance("rooms", "h", 1),
        Instance("room/default", "h", 1),
        Instance("@config", "東京", 1),
    ]
    for instance in instances:
        registry.register(instance)
    registry.set_config("default", 1)
    for service in {instance.service for instance in instances}:
        assert registry.instances(service) == {
            each for each in instances if each.service == service
        }


def test_foreign_entries_are_skipped_with_a_warning(backend, registry, caplog):
    registry.register(APP)
    own = backend.read("/search/eu/search_app1.example_8983")
    for number, junk in enumerate([b"", b"\xff", b"[]", b'{"version": 2}', own]):
        backend.write(f"/search/eu/junk{number}", junk)
    assert registry.instances("search") == {APP}
    assert caplog.text.count("Skipping") == 5
    Recorder(registry.watch("search")).reaches({APP})


def test_a_successor_takes_over_and_the_two_do_not_fight(backend, registry):
    old, new = (Instance("search", "h", 1, metadata={"build": build}) for build in (1, 2))
    first = backend.connect().register(old, ttl=2)
    seen, states = Recorder(registry.watch("search")), Recorder(first.states)
    seen.reaches({old})
    second = backend.connect().register(new, ttl=2)
    states.reaches("superseded")
    second.close()
    states.reaches("registered")
    third = Recorder(backend.connect().register(new, ttl=2).states)
    states.reaches("superseded")
    first.close()
    assert registry.instances("search") == {new}
    assert third.values == ["registered"]
    assert states.values[:4] == ["registered", "superseded"] * 2


def test_a_lost_lease_is_told_and_the_entry_comes_back(backend, registry):
    registration = registry.register(APP, ttl=100)
    states = Recorder(registration.states)
    backend.end_lease(registration)
    eventually(lambda: states.values == ["registered", "lost", "registered"], timeout=15)
    assert registry.instances("search") == {APP}


def test_an_outage_of_twice_the_ttl_never_looks_empty_and_ends_with_the_entry_back(
    backend, registry
):
    states, seen = (
        Recorder(registry.register(APP, ttl=2).states),
        Recorder(registry.watch("search")),
    )
    seen.reaches({APP})
    impatient = backend.connect(timeout=4)
    for server in backend.servers:
        server.kill()
    with pytest.raises(solrroute.UnavailableError):
        impatient.instances("search")
    states.reaches("lost")
    assert seen.values == [{APP}]
    backend.heal()
    states.reaches("registered")
    other = Instance("search", "app2.example", 1)
    registry.register(other)
    seen.reaches({APP, other})


def test_a_normal_exit_withdraws_at_once_and_a_forked_child_does_not(backend, registry):
    code = OWNER + "if os.fork() == 0: registry.close(); sys.exit()\n"
    code += "os.wait(); print(len(registry.instances('search')))"
    assert run_python(code, backend.url, 100) == "1"
    assert registry.instances("search") == frozenset()


def test_after_a_crash_the_entry_expires_though_a_forked_child_lives(backend, registry):
    code = (
        OWNER + "if os.fork() == 0: print(len(registry.instances('search')), flush=True)\ninput()"
    )
    command = [sys.executable, "-c", code, backend.url, "2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"1\n"
        owner.kill()
        eventually(lambda: not registry.instances("search"))
        owner.stdin.write(b"\n")


def test_a_setting_through_its_life(backend, registry):
    seen = Recorder(registry.watch_config("limits"))
    seen.reaches(None)
    assert registry.get_config("limits") is None
    for value in ({"rows": 50}, 0, False, 2**70, "東京"):
        registry.set_config("limits", value)
        assert registry.get_config("limits") == value
    seen.reaches("東京")
    backend.write("/@config/limits", b"{garbled")
    with pytest.raises(solrroute.ConfigurationError, match="not JSON"):
        registry.get_config("limits")
    registry.delete_config("limits")
    registry.delete_config("limits")
    seen.reaches(None)
    registry.close()
    eventually(lambda: seen.completed)
    with pytest.raises(solrroute.ClosedError):
        registry.get_config("limits")


def test_compare_and_set_loses_no_update(registry):
    def increment(_):
        while True:
            count = registry.get_config("count")
            try:
                return registry.set_config("count", (count or 0) + 1, expected=count)
            except ConflictError:
                pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(40)))
    with pytest.raises(ConflictError):
        registry.delete_config("count", expected=39)
    registry.delete_config("count", expected=40)
    assert registry.get_config("count") is None


@pytest.mark.parametrize(
    "value", ["x" * 2**20, float("nan"), object(), None], ids=lambda v: type(v).__name__
)
def test_a_value_that_cannot_be_stored_is_refused(registry, value):
    with pytest.raises(solrroute.ConfigurationError):
        registry.set_config("limits", value)
    assert registry.get_config("limits") is None


def test_an_unreachable_registry_is_named(backend):
    port = free_port()
    with pytest.raises(solrroute.UnavailableError, match=str(port)):
        Registry.connect(f"{backend.url.partition(':')[0]}://127.0.0.1:{port}/x", timeout=0.5)


def test_the_command_line(backend):
    with start_cli("services", backend.url, "search", "--follow", "--json") as follower:
        assert json.loads(follower.stdout.readline()) == []
        with start_cli(
            "register", backend.url, "search", "::1", 80, "--meta", "a=\x1b[1m"
        ) as sidecar:
            assert sidecar.stdout.readline() == "registered\n"
            assert json.loads(follower.stdout.readline())[0]["metadata"] == {"a": "\x1b[1m"}
            assert (
                run_cli("services", backend.url, "search").stdout
                == 'default  search  [::1]:80  {"a": "\\u001b[1m"}\n'
            )
            sidecar.send_signal(signal.SIGTERM)
            assert sidecar.wait() == 0
        assert json.loads(follower.stdout.readline()) == []
    with start_cli("config", backend.url, "limits", "--follow") as follower:
        assert follower.stdout.readline() == "null\n"
        run_cli("config", backend.url, "limits", '{"rows": 50}', "--expect", "null")
        assert (
            follower.stdout.readline()
            == run_cli("config", backend.url, "limits").stdout
            == '{"rows": 50}\n'
        )
    assert (
        "expected value"
        in run_cli("config", backend.url, "limits", "1", "--expect", "2", status=1).stderr
    )


def test_true_is_not_one(registry):
    registry.set_config("flag", {"on": 1})
    settings, instances = Recorder(registry.watch_config("flag")), Recorder(registry.watch("app"))
    eventually(lambda: settings.values)
    with pytest.raises(ConflictError):
        registry.set_config("flag", 0, expected={"on": True})
    registry.set_config("flag", {"on": True}, expected={"on": 1.0})
    eventually(lambda: settings.values[-1]["on"] is True)
    for value in (1, True):
        registry.register(Instance("app", "host", 80, metadata={"on": value}))
        eventually(
            lambda v=value: (
                instances.values
                and [each.metadata["on"] is v for each in instances.values[-1]] == [True]
            )
        )
