"""Search CPU and the bulk rate, side by side with earlier commits. They take turns."""

import argparse
import contextlib
import functools
import itertools
import os
import subprocess
import sys
import time

import solrroute
from benchmarks.common import package_at, print_ratios
from benchmarks.workload import WORDS, documents
from solrroute import query
from solrroute.sandbox import Sandbox

DOCUMENTS, WARM_UP_LOADS = 100_000, 8
# Many short turns, so that a change in the machine's speed falls on every client alike.
SEARCHES, SEARCH_ROUNDS, WARM_UP_ROUNDS = 100, 150, 40


def serve(source):
    """Runs in a process of its own, on one commit's client. Answers each line with a figure."""
    docs = list(documents(DOCUMENTS))
    ways = {
        "search": lambda word: solr.search(f"body_t:{word}").hits,
        "find": lambda word: solr.find(query.term("body_t", word)).total,
    }
    connect = functools.cache(solrroute.connect)
    for line in sys.stdin:
        job, name = line.split()
        if job in ways:
            solr = connect(source, name)
            ways[job](WORDS[0])
            cpu = time.process_time()
            assert all(map(ways[job], WORDS[:SEARCHES]))
            print((time.process_time() - cpu) / SEARCHES * 1e6, flush=True)
            continue
        with solrroute.connect(source, name) as solr:
            solr.search("*:*")
            started = time.perf_counter()
            assert solr.index(docs, commit=True).indexed == DOCUMENTS
            print(DOCUMENTS / (time.perf_counter() - started), flush=True)


@contextlib.contextmanager
def client_at(commit, source):
    def ask(job, name):
        print(job, name, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with package_at(commit) as folder:
        command = [sys.executable, "-P", "-m", "benchmarks.compare", "--serve", source]
        env = {**os.environ, "PYTHONPATH": f"{folder}{os.pathsep}."}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=env, text=True, **pipes) as process:
            yield ask


def take_turns(what, clients, rounds, measure):
    figures = {commit: [] for commit in clients}
    for round_ in range(rounds):
        for commit in list(clients)[:: 1 if round_ % 2 else -1]:
            figures[commit].append(measure(clients[commit]))
    print_ratios(["Commit", what], figures)


def compare(commits, rounds):
    def load(ask):
        sandbox.create_collection(name := next(names), shards=3, replicas=1)
        rate = ask("load", name)
        sandbox.delete_collection(name)
        return rate

    names = (f"bulk{number}" for number in itertools.count())
    with contextlib.ExitStack() as stack:
        java_options = ("-XX:+UseSerialGC", "-Xms1g", "-Xmx1g")
        sandbox = stack.enter_context(Sandbox(java_options=java_options, session_timeout=30))
        clients = {each: stack.enter_context(client_at(each, sandbox.source)) for each in commits}
        if rounds:
            for ask in itertools.islice(itertools.cycle(clients.values()), WARM_UP_LOADS):
                load(ask)
            take_turns("Documents a second", clients, rounds, load)
        sandbox.create_collection("books", shards=3, replicas=2)
        with solrroute.connect(sandbox.source, "books") as solr:
            solr.index(documents(20_000), commit=True)
        for job in ("search", "find"):
            for ask in [*clients.values()] * WARM_UP_ROUNDS:
                ask(job, "books")
            what = f"CPU for a `{job}`, microseconds"
            take_turns(what, clients, SEARCH_ROUNDS, lambda ask, job=job: ask(job, "books"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="*", help="to compare with HEAD")
    parser.add_argument("--rounds", type=int, default=10, help="of bulk loading; 0 for none")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve)
    else:
        compare([*arguments.commits, "HEAD"], arguments.rounds)
