import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import solrroute
from solrroute.sandbox import Sandbox
from solrroute.sandbox.install import find_solr
from tests.support import eventually
from tests.support.command import start_cli

OWNER = """
import signal
from solrroute.sandbox import Sandbox
signal.signal(signal.SIGINT, signal.default_int_handler)
with Sandbox(nodes=0, zookeepers=2) as sandbox:
    sandbox.zookeepers[0].freeze()
    print(sandbox.zookeepers[0].folder.parent, flush=True)
    signal.pause()
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind_by_an_owner_that_ends_abruptly(ending):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True
    ) as owner:
        folder = Path(owner.stdout.readline().strip())
        children = psutil.Process(owner.pid).children()
        owner.send_signal(ending)
    assert len(children) == 3
    eventually(lambda: all(map(is_gone, children)) and not folder.exists())


def test_the_users_own_solr_runs_on_the_users_own_java(monkeypatch, tmp_path):
    installed = find_solr(9)
    monkeypatch.setenv("JAVA_HOME", str(installed.java.parents[1]))
    with Sandbox(nodes=0, solr_dir=installed.folder) as sandbox:
        assert sandbox.zookeepers[0].ask("ruok") == "imok"
    with pytest.raises(solrroute.ConfigurationError, match="no Solr distribution"):
        Sandbox(solr_dir=tmp_path)


@pytest.mark.parametrize("kind", [[], ["--standalone"]], ids=["cloud", "standalone"])
@pytest.mark.long
def test_the_sandbox_verb_serves_until_it_is_told_to_stop(kind):
    with start_cli("sandbox", "books", "--nodes", 1, "--json", *kind) as command:
        started = json.loads(command.stdout.readline())
        with solrroute.connect(started["source"], "books") as solr:
            assert solr.search("*:*").hits == 0
    assert command.returncode == 0
    assert not psutil.pid_exists(started["nodes"][0]["pid"])
