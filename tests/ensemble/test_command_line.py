"""The verbs that only look, on planted state."""

import json
import os
import pty

import pytest
from typer.main import get_command

from solrroute.cli.app import app
from solrroute.sandbox.processes import free_port
from tests.support import states
from tests.support.command import run_cli, start_cli
from tests.support.fake_solr import healthy


@pytest.mark.parametrize("verb", get_command(app).commands.values(), ids=lambda verb: verb.name)
def test_each_verb_has_an_example(verb):
    assert f"Example: solrroute {verb.name}" in verb.help


def test_status_tells_a_monitor_how_bad_it_is(books, fakes):
    assert "leader" in run_cli("status", books.source).stdout
    for fake, status, health in ((fakes[1], 3, "degraded"), (fakes[0], 4, "down")):
        books.remove(f"/live_nodes/{states.node_name(fake.url)}")
        report = json.loads(
            run_cli("status", books.source, "books", "--json", status=status).stdout
        )
        assert report["collections"]["books"]["health"] == health


def test_text_from_the_cluster_is_neither_markup_nor_an_escape(plot, fakes):
    plot.collection({"[red]x\x1b[2J:smile:": [fakes[0].url]})
    for verb in (["status"], ["route", "books", "k"], ["doctor"]):
        printed = run_cli(verb[0], plot.source, *verb[1:]).stdout
        assert "[red]x\\x1b[2J:smile:" in printed
        assert "\x1b" not in printed


def test_route(plot, fakes):
    plot.collection({"shard1": [fakes[0].url], "shard2": [fakes[1].url]})
    [row] = json.loads(run_cli("route", plot.source, "books", "a", "--json").stdout)
    assert (row["hash"], row["shard"], row["leader"]) == (
        "3c2569b2",
        "shard2",
        f"{fakes[1].url}/books_shard2",
    )


def test_a_misspelt_collection_lists_the_near_names(books):
    for verb in ("status", "watch", "search"):
        done = run_cli(verb, books.source, "boks", status=1)
        assert (done.stdout, "Did you mean 'books'" in done.stderr) == ("", True)


def test_watch_prints_a_json_line_for_each_event_when_piped(books, fakes):
    with start_cli("watch", books.source) as watcher:
        assert "Watching" in watcher.stderr.readline()
        books.remove(f"/live_nodes/{states.node_name(fakes[0].url)}")
        heard = [json.loads(watcher.stdout.readline()) for _ in range(3)]
        books.collection({"shard1": [fakes[1].url]}, "new")
        assert json.loads(watcher.stdout.readline())["collection"] == "new"
    assert [line["event"] for line in heard] == ["NodeLeft", "ReplicaChanged", "LeaderChanged"]
    assert watcher.returncode == 0


def test_watch_draws_a_live_tree_on_a_terminal(books, fakes):
    def read_until(text, seen=b""):
        while text not in seen:
            seen += os.read(screen, 4096)
        return seen

    screen, terminal = pty.openpty()
    with start_cli(
        "watch", books.source, "books", stdout=terminal, env={**os.environ, "TERM": "xterm"}
    ):
        read_until(b"healthy")
        books.remove(f"/live_nodes/{states.node_name(fakes[0].url)}")
        assert b"has no leader" in read_until(b"down")
    os.close(screen)
    os.close(terminal)


@pytest.mark.long
def test_doctor_names_each_remedy(books, fakes):
    def diagnosis(source, **options):
        return run_cli("doctor", source, "books", "--timeout", 1, status=1, **options).stdout

    assert json.loads(run_cli("doctor", books.source, "--json").stdout)["ok"]
    assert "firewall" in diagnosis(f"127.0.0.1:{free_port()}")
    assert "chroot" in diagnosis(f"{books.source}/wrong").splitlines()[2]
    fakes[0].respond = lambda seen: (200, b"<html>Please sign in</html>")
    assert "proxy" in diagnosis(books.source)
    fakes[0].respond = lambda seen: healthy(seen) if "Authorization" in seen.headers else (401, {})
    assert "SOLRROUTE_PASSWORD" in diagnosis(books.source)
    run_cli("doctor", books.source, env={"SOLRROUTE_USER": "u", "SOLRROUTE_PASSWORD": "p"})
    advertised = f"http://127.0.0.1:{free_port()}/solr"
    books.collection({"shard1": [advertised]})
    assert "SOLRROUTE_REWRITE_URL" in diagnosis(books.source)
    books.remove(f"/live_nodes/{states.node_name(advertised)}")
    assert "election" in diagnosis(books.source)
