"""Mixes faults with work, and holds each replica against what the client acknowledged.

A seed decides the set-up, the faults and the work, but not their exact timing. The history and
the logs of a seed with findings are kept.
"""

import argparse
import contextlib
import functools
import multiprocessing
import pickle
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.common import package_at, print_table
from benchmarks.soak import faults, work
from benchmarks.soak.history import Call, Claim, Finding, Read, Write, check
from solrroute import SandboxError
from solrroute.sandbox import Sandbox
from solrroute.sandbox.processes import wait_until
from tests.support.solrconfig import TOLERANT_BY_DEFAULT, edited_config
from tests.support.truth import collection_behind, held_by_each_replica, is_updating

FILLER = '<field name="filler" type="string" indexed="false" docValues="false"/></schema>'
HEADER = [
    "Seed",
    "Set-up",
    "Minutes",
    "Writes acknowledged",
    "Unknown",
    "Reads checked",
    "Moved by",
    "Worst wait, s",
    "Findings",
]


def say(text):
    print(f"{time.monotonic():.2f} {text}", flush=True)


def create(sandbox, name, chance, replicas, folder):
    """Returns the set-up in words."""
    shards, is_tolerant, is_alias = (chance.choice(each) for each in ((1, 2), (0, 1), (0, 1)))
    xml = TOLERANT_BY_DEFAULT * is_tolerant
    config = edited_config(sandbox, folder, xml, schema=[("</schema>", FILLER)])
    sandbox.create_collection(name + "_old" * is_alias, shards, replicas, config_dir=config)
    if is_alias:
        sandbox.admin("CREATEALIAS", name=name, collections=f"{name}_old")
        wait_until(lambda: collection_behind(sandbox, name) != name, "the alias")
    return f"{shards} x {replicas}" + ", tolerant" * is_tolerant + ", alias" * is_alias


@contextlib.contextmanager
def working(sandbox, name, seed, folder):
    """One process reads the state from ZooKeeper, and one over HTTP. Gives the rebuild's signal."""
    processes = multiprocessing.get_context("spawn")
    stop, rebuild_now = processes.Event(), processes.Event()
    boxes, nodes = (processes.Queue(), processes.Queue()), [n.url for n in sandbox.nodes]
    job = functools.partial(work.Job, seed=seed, name=name, folder=folder, stop=stop, nodes=nodes)
    # Without ZooKeeper, a rebuild has to pause writes in another way.
    signals = (None, rebuild_now) if seed % 4 == 0 else (rebuild_now, None)
    jobs = [
        job("A", source=sandbox.source, inbox=boxes[0], outbox=boxes[1], rebuild_now=signals[0]),
        job("B", source=nodes[0], inbox=boxes[1], outbox=boxes[0], rebuild_now=signals[1]),
    ]
    workers = [processes.Process(target=work.run, args=[each], daemon=True) for each in jobs]
    for worker in workers:
        worker.start()
    try:
        yield rebuild_now
    finally:
        stop.set()
        for worker in workers:
            worker.join()


def read_each_replica(sandbox, name):
    began = time.monotonic()
    wait_until(lambda: not any(map(is_updating, sandbox.nodes)), "Solr to end its updates")
    faults.heal(sandbox, name, say)
    fields = ",".join(work.FIELDS)
    for replica, held in held_by_each_replica(sandbox, collection_behind(sandbox, name), fields):
        found = work.values_of({"id": id_, **document} for id_, document in held.items())
        yield replica["shard"], Read(None, found, began, time.monotonic(), replica["core"])


def as_whole_collections(reads):
    """Each replica comes in one of them, beside one of every other shard."""
    shards = {}
    for shard, read in reads:
        shards.setdefault(shard, []).append(read)
    for number in range(max(map(len, shards.values()))):
        parts = [each[number % len(each)] for each in shards.values()]
        found = tuple(pair for part in parts for pair in part.found)
        by = " with ".join(part.by for part in parts)
        yield Read(None, found, parts[0].began, parts[-1].ended, by)


def run(sandbox, seed, arguments, folder):
    """Returns the seed's row of the table, and its findings."""
    chance, name, began = random.Random(seed), f"soak{seed}", time.monotonic()
    set_up = create(sandbox, name, chance, arguments.replicas, folder)
    say(f"Seed {seed}: {set_up}")
    rebuild_at, events, findings = chance.randrange(3), [], []
    try:
        with working(sandbox, name, seed, folder) as rebuild_now:
            for number, fault in enumerate(faults.schedule(chance)):
                if number == rebuild_at:
                    say("rebuild")
                    rebuild_now.set()
                fault.inflict(sandbox, name, say)
                faults.heal(sandbox, name, say)
                if time.monotonic() - began > 60 * arguments.minutes:
                    break
        events += as_whole_collections(read_each_replica(sandbox, name))
    except SandboxError as error:
        findings.append(Finding("not healed", str(error)))
    for process in "AB":
        events += pickle.loads((folder / f"{process}.pickle").read_bytes())
    (folder / "history.pickle").write_bytes(pickle.dumps(events))
    findings += check(events)
    return [seed, set_up, f"{(time.monotonic() - began) / 60:.1f}", *figures(events)], findings


def figures(events):
    claims = Counter(event.claim for event in events if isinstance(event, Write))
    reads = sum(len(event.ids or event.found) for event in events if isinstance(event, Read))
    calls = [event for event in events if isinstance(event, Call)]
    rebuilds = [call for call in calls if call.method in ("rebuild", "rollback")]
    for call in rebuilds:
        say(f"  A {call.method} took {call.seconds:.0f} s. {call.error}")
    is_rebuilt = " and ".join(dict.fromkeys(c.method for c in rebuilds if not c.error)) or "no"
    worst = max(
        call.seconds for call in calls if call not in rebuilds and "abort" not in call.method
    )
    counts = (f"{count:,}" for count in (claims[Claim.STORED], claims[Claim.UNKNOWN], reads))
    return [*counts, is_rebuilt, f"{worst:.0f}"]


def report(findings):
    kinds = Counter(finding.kind for finding in findings)
    for kind, count in kinds.items():
        details = [finding.detail for finding in findings if finding.kind == kind]
        print(f"{count} {kind}, such as:", *dict.fromkeys([details[0], details[-1]]), sep="\n  ")
    return ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--minutes", type=float, default=3, help="no fault begins after that")
    parser.add_argument("--version", type=int, default=9)
    parser.add_argument("--replicas", type=int, default=2, choices=[2, 3])
    parser.add_argument("--commit", help="check the client of this commit")
    arguments = parser.parse_args()

    rows = []
    with contextlib.ExitStack() as stack:
        if arguments.commit:  # only new processes import from there
            sys.path.insert(0, stack.enter_context(package_at(arguments.commit)))
        for seed in arguments.seeds:
            folder = Path(tempfile.mkdtemp(prefix=f"soak{seed}-"))
            with Sandbox(version=arguments.version, session_timeout=faults.SESSION_TIMEOUT) as box:
                row, findings = run(box, seed, arguments, folder)
                for node in box.nodes if findings else ():
                    shutil.copytree(node.folder / "logs", folder / node.name)
            rows.append([*row, report(findings)])
            say(f"{rows[-1]}" + f" The history and the logs are in {folder}" * bool(findings))
            if not findings:
                shutil.rmtree(folder)
    print_table(HEADER, rows)
    sys.exit(any(row[-1] != "none" for row in rows))


if __name__ == "__main__":
    main()
