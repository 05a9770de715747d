"""What the benchmarks share: the peers' clients, and how results are printed."""

import contextlib
import os
import platform
import statistics
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from solrroute.sandbox.traffic import Traffic

HERE = Path(__file__).parent


def describe_machine():
    packages = ", ".join(f"{name} {version(name)}" for name in ("pysolr", "solrstice"))
    memory = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}"
    python = f"Python {platform.python_version()}"
    return f"{os.cpu_count()} cores, {memory:.0f} GiB, {system}, {python}, {packages}"


def print_ratios(header, figures):
    """A ratio within each round is hardly touched by swings in the machine's speed."""
    first = next(iter(figures.values()))
    rows = [
        [name, *spread(each), f"{statistics.median(map(float.__truediv__, each, first)):.3f}"]
        for name, each in figures.items()
    ]
    print_table([*header, "Range", "Median ratio to the first, round by round"], rows)


def spread(values):
    form = ",.0f" if min(values) >= 100 else ".1f"
    return f"{statistics.median(values):{form}}", f"{min(values):{form}} to {max(values):{form}}"


def print_table(header, rows):
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


@contextlib.contextmanager
def package_at(commit):
    """Gives a folder from which that commit's `solrroute` can be imported."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "solrroute"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder


def pausing(node):
    """Stops the node for 150 ms of every 200, until the `with` block ends."""

    def pause(_):
        node.freeze()
        time.sleep(0.15)
        node.thaw()

    return Traffic(pause, pause=0.05)


def start_solrj(sandbox, program, *args):
    """Run one of the Java programs here, on the SolrJ that comes with the sandbox's Solr."""
    install = sandbox._install
    sources = [HERE / "solrj" / f"{name}.java" for name in ("Connect", program)]
    classes = sandbox.zookeepers[0].folder / "solrj"
    if not (classes / f"{program}.class").exists():
        javac = [install.java.with_name("javac"), "-proc:none", "-nowarn", "-cp", install.classpath]
        subprocess.run([*javac, "-d", classes, *sources], check=True)
    java = [
        install.java,
        "-cp",
        f"{classes}{os.pathsep}{install.classpath}",
        program,
        sandbox.source,
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([*java, *map(str, args)], text=True, **pipes)


def pysolr_client(source, collection):
    import pysolr

    return pysolr.SolrCloud(pysolr.ZooKeeper(source), collection)


def solrstice_context(source):
    import solrstice

    return solrstice.SolrServerContext(
        solrstice.ZookeeperEnsembleHostConnector([source], 15).connect_blocking()
    )
