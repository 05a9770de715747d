"""What each client process does. A feature joins with a method here, and a line in `WORK`.

Blocks of documents pass between the processes: as soon as one has written a block, the other
writes it anew. After its last turn a block is left alone, so nothing covers up an undone write.
"""

import contextlib
import itertools
import json
import logging
import math
import pickle
import queue
import random
import time
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import solrroute
from benchmarks.soak.history import INCREMENT, Call, Claim, Read, Write
from solrroute.sandbox.traffic import Traffic
from tests.support.relay import NO_REPLY, Relays

FIELDS = "id", "write_s", "count_i"
TIMEOUT = 180
LOST_REPLIES = 0.01
# How many documents a block has, and how many bytes each.
BLOCKS = [(2000, 1500), (2000, 1500), (400, 10_000), (40, 100_000), (300, 100)]
TURNS = 3
CONTENDED_IDS, COUNTERS, SYNCED_IDS = 30, 1000, 100
ROLLBACK_AFTER = 10  # seconds

_CLAIMS = {"indexed": Claim.STORED, "failed": Claim.NOT_STORED, "unknown": Claim.UNKNOWN}


@dataclass(frozen=True)
class Job:
    process: str
    seed: int
    source: str
    name: str
    nodes: list[str]
    folder: object
    inbox: object  # blocks whose next turn is ours
    outbox: object
    rebuild_now: object  # an event, for one of the processes
    stop: object


class Worker:
    def __init__(self, solr, job):
        self.events, self._solr, self._job = [], solr, job
        self._new_blocks, self._rolls_back_at = itertools.count(), math.inf

    def write_block(self, _):
        try:
            block, turn = self._job.inbox.get(timeout=1)
        except queue.Empty:
            block, turn = f"{self._job.process}{next(self._new_blocks)}", 1
        count, size = self._chance(block).choice(BLOCKS)
        chance, ids = self._chance(block, turn), [f"{block}-{n}" for n in range(count)]
        deleted = {*ids[turn::10]} if turn > 1 else set()
        documents = [_document(i, f"{block}.{turn}", size) for i in ids if i not in deleted]
        if chance.random() < 0.5:
            chance.choice(documents)["count_i"] = "bad"
            self._index(documents, deleted)
        else:
            self._add(documents)
            self._delete(deleted)
        if turn < TURNS:
            self._job.outbox.put((block, turn + 1))
        self._get(chance.sample(ids, 20))

    def contend(self, number):
        """Both processes write and read the same few ids at once."""
        chance = self._chance(self._job.process, "contend", number)
        ids = [f"contended{n}" for n in chance.sample(range(CONTENDED_IDS), chance.randint(1, 4))]
        documents = [_document(id_, f"{self._job.process}:{number}", 100) for id_ in ids]
        if (choice := chance.random()) < 0.1:
            chance.choice(documents)["count_i"] = "bad"
        self._add(documents) if choice < 0.8 else self._delete(ids)
        self._get(ids)

    def increment(self, number):
        id_ = f"counter{self._chance(self._job.process, 'increment', number).randrange(COUNTERS)}"
        document = {"id": id_, "count_i": {"inc": 1}}
        unknown = solrroute.OutcomeUnknownError
        self._write("increment", {id_: INCREMENT}, lambda: self._solr.add(document), unknown)
        self._get([id_])

    def search(self, _):
        with self._call("search"):
            self._solr.search("*:*", fl="id")

    def scan(self, _):
        with self._call("scan") as began:
            self._solr.commit()
            found = values_of(self._solr.scan(fields=FIELDS))
            by = f"{self._job.process}'s scan"
            self.events.append(Read(None, found, began, time.monotonic(), by, is_exact=False))

    def rebuild(self, _):
        """A fault may stop it, as when Solr cannot create its collection. Then it is run again."""
        if self._job.rebuild_now and self._job.rebuild_now.is_set():
            with self._call("rebuild", solrroute.SolrRouteError):
                self._solr.admin.rebuild(self._job.name, f"{self._job.name}_new")
                self._job.rebuild_now.clear()
                self._rolls_back_at = time.monotonic() + ROLLBACK_AFTER

    def rollback(self, _):
        if time.monotonic() >= self._rolls_back_at:
            with self._call("rollback", solrroute.SolrRouteError):
                self._solr.admin.rollback(self._job.name)
                self._rolls_back_at = math.inf

    def sync(self, number):
        """Each process keeps some ids of its own equal to a source that changes every time."""
        by, chance = f"{self._job.process}'s sync", self._chance(self._job.process, "sync", number)
        ids = [f"synced{self._job.process}-{n}" for n in range(SYNCED_IDS)]
        values = {id_: chance.choice([None, "same", "same", f"{by} {number}"]) for id_ in ids}
        rows = [_document(id_, value, 100) for id_, value in values.items() if value]
        claim = Claim.UNKNOWN
        with self._call("sync") as began:
            report = self._solr.sync(rows, f"id:synced{self._job.process}-*", max_deletes=1)
            # Nobody else writes them, but a rebuild gives each a new version.
            if not (report.failed or report.unknown or report.skipped):
                claim = Claim.STORED
        ended = time.monotonic()
        self.events += [Write(id_, values[id_], claim, began, ended, by) for id_ in ids]
        self._get(ids)

    def abort_rebuild(self):
        with self._call("abort_rebuild"):
            self._solr.admin.abort_rebuild(self._job.name)

    def _add(self, documents):
        values = {document["id"]: document["write_s"] for document in documents}
        has_bad = any("count_i" in document for document in documents)
        expected = solrroute.RejectedError if has_bad else ()
        self._write("add", values, lambda: self._solr.add(documents), expected)

    def _delete(self, ids):
        def delete():
            self._solr.delete(sorted(ids))

        if ids:
            self._write("delete", dict.fromkeys(ids), delete)

    def _write(self, method, values, send, expected=()):
        claims = dict.fromkeys(values, Claim.UNKNOWN)
        with self._call(method, expected) as began:
            try:
                header = json.loads(response)["responseHeader"] if (response := send()) else {}
            except solrroute.SolrRouteError as error:
                claims |= dict.fromkeys(error.acknowledged, Claim.STORED)
                claims |= dict.fromkeys(error.not_applied, Claim.NOT_STORED)
                raise
            claims = dict.fromkeys(values, Claim.STORED)
            claims |= {error["id"]: Claim.NOT_STORED for error in header.get("errors", ())}
        ended, by = time.monotonic(), f"{self._job.process}'s {method}"
        self.events += [Write(i, values[i], claims[i], began, ended, by) for i in values]

    def _index(self, documents, deleted):
        def note(outcome):
            claim, value = _CLAIMS[outcome.status], values.pop(outcome.id)
            self.events.append(Write(outcome.id, value, claim, began, time.monotonic(), by))

        values = {each["id"]: each["write_s"] for each in documents} | dict.fromkeys(deleted)
        by = f"{self._job.process}'s index"
        with self._call("index") as began:
            items = [*documents, *map(solrroute.Delete, sorted(deleted))]
            report = self._solr.index(items, on_outcome=note)
            assert (len(report.failed), report.unknown) == (1, []), report

    def _get(self, ids):
        with self._call("get") as began:
            found = values_of(self._solr.get(ids, fl=",".join(FIELDS)))
            by = f"{self._job.process}'s get"
            self.events.append(Read(tuple(ids), found, began, time.monotonic(), by))

    @contextlib.contextmanager
    def _call(self, method, expected=()):
        began = time.monotonic()
        try:
            yield began
        except Exception as error:
            what, is_expected = f"{type(error).__name__}: {error}", isinstance(error, expected)
            self.events.append(Call(method, time.monotonic() - began, what, is_expected))
        else:
            self.events.append(Call(method, time.monotonic() - began))

    def _chance(self, *what):
        """Each piece of work has its own, so that it is the same whatever came before it."""
        return random.Random(repr((self._job.seed, *what)))


# Each runs on a thread of its own, with a pause of that many seconds between calls.
WORK = {
    Worker.write_block: 0.5,
    Worker.contend: 0.1,
    Worker.increment: 0.1,
    Worker.search: 0.2,
    Worker.scan: 20,
    Worker.rebuild: 1,
    Worker.rollback: 1,
    Worker.sync: 5,
}


def values_of(documents):
    return tuple((each["id"], each.get("write_s", each.get("count_i"))) for each in documents)


def _document(id_, value, size):
    return {"id": id_, "write_s": value, "filler": "x" * size}


def run(job):
    """A process's whole life. It leaves its events and its log in the job's folder."""

    def rewrite_url(url):
        return relays.rewrite[url] if losses.random() < LOST_REPLIES else url

    def with_time(record):
        record.monotonic = time.monotonic()
        return True

    (log := logging.FileHandler(job.folder / f"{job.process}.log")).addFilter(with_time)
    logging.basicConfig(level=logging.INFO, format="%(monotonic).2f %(message)s", handlers=[log])
    losses = random.Random(f"{job.seed}{job.process}")
    with contextlib.ExitStack() as stack:
        relays = stack.enter_context(Relays([SimpleNamespace(url=url) for url in job.nodes]))
        relays.interfere = lambda seen, forward: forward() and NO_REPLY
        solr = solrroute.connect(job.source, job.name, timeout=TIMEOUT, rewrite_url=rewrite_url)
        worker = Worker(stack.enter_context(solr), job)
        threads = [Traffic(partial(work, worker), pause) for work, pause in WORK.items()]
        with contextlib.ExitStack() as working:
            for each in threads:
                working.enter_context(each)
            job.stop.wait()
        assert not (errors := [error for each in threads for error in each.errors]), errors
        if job.rebuild_now:
            worker.abort_rebuild()
    (job.folder / f"{job.process}.pickle").write_bytes(pickle.dumps(worker.events))
