"""How long `can-stop` takes on many collections, and whether `problems` raises false alarms."""

import argparse
import compileall
import contextlib
import itertools
import random
import subprocess
import sys
import time

import solrroute
from benchmarks.common import describe_machine, print_table, spread
from benchmarks.speed import timed
from benchmarks.workload import documents, stub
from solrroute.sandbox import Sandbox
from solrroute.sandbox.traffic import Traffic
from tests.support.planting import Plot

COLLECTIONS, ROUNDS = 1000, 5
LAYOUTS = {
    "nrt": {"replicas": 3},
    "copied": {"replicas": None, "nrtReplicas": 0, "tlogReplicas": 2, "pullReplicas": 1},
}


def can_stop():
    compileall.compile_dir(solrroute.__path__[0], quiet=1)  # as installing it does
    with Sandbox(nodes=0) as sandbox, contextlib.ExitStack() as stack:
        plot, nodes = Plot(sandbox), [stack.enter_context(stub()) for _ in range(3)]
        shards = {f"shard{n}": [nodes[n], nodes[n - 1]] for n in range(3)}
        for number in range(COLLECTIONS):
            plot.collection(shards, f"books{number}")

        def run(status, *stopped):
            command = [sys.executable, "-m", "solrroute", "can-stop", plot.source, *stopped]
            assert subprocess.run(command, capture_output=True).returncode == status

        rows = [
            [answer, *spread([timed(lambda a=args: run(*a)) for _ in range(ROUNDS)])]
            for answer, args in {"Safe": (0, nodes[0]), "Not safe": (3, *nodes[:2])}.items()
        ]
    print_table([f"`can-stop` on {COLLECTIONS:,} collections", "Seconds", "Range"], rows)


def false_alarms(version, minutes):
    def write(number):
        solr = clients[number % len(clients)]
        ids = [f"doc{chance.randrange(5000)}" for _ in range(22)]
        solr.add([{**template, "id": id_} for id_ in ids[2:]], softCommit=number % 101 == 0)
        solr.add({"id": ids[0], "year_i": {"inc": 1}})
        solr.delete(ids[1])

    template, chance, looks, alarms = next(documents(1)), random.Random(1), 0, []
    with Sandbox(version=version) as sandbox, solrroute.Cluster(sandbox.source) as cluster:
        for name, layout in LAYOUTS.items():
            cluster.admin.create_collection(name, **layout)
        clients, ends_at = list(map(cluster.client, LAYOUTS)), time.monotonic() + 60 * minutes
        with Traffic(write, threads=2) as traffic:
            for looks in itertools.count(1):  # noqa: B007
                alarms += cluster.admin.problems()
                if time.monotonic() > ends_at:
                    break
                time.sleep(0.5)
    print(*{*map(str, alarms)}, *{*map(repr, traffic.errors)}, sep="\n")
    row = [version, minutes, f"{22 * len(traffic.succeeded):,}", looks, len(alarms)]
    print_table(["Solr", "Minutes", "Writes", "Calls of `problems`", "Problems"], [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5, help="of writes; 0 to leave them out")
    parser.add_argument("--version", type=int, default=9)
    arguments = parser.parse_args()
    print(describe_machine())
    can_stop()
    if arguments.minutes:
        false_alarms(arguments.version, arguments.minutes)


if __name__ == "__main__":
    main()
