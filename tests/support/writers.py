"""Other processes that write to a collection, and whose own record is then held against Solr."""

import json
import subprocess
import sys
import textwrap

from tests.support import ROOT
from tests.support.truth import searchable

SEEDS = 3000

# It adds, increments, deletes and searches until its input closes, and then prints its record.
WRITER = """
    import json, random, select, sys, solrroute
    source, name, mine, seeds = sys.argv[1:]
    record, chance = {f"{mine}{n}": 0 for n in range(int(seeds))}, random.Random(1)
    with solrroute.connect(source, name, timeout=120) as solr:
        print(flush=True)
        while not select.select([sys.stdin], [], [], 0.02)[0]:
            ids = [f"{mine}{n}" for n in chance.sample(range(2 * int(seeds)), 6)]
            old, new = [i for i in ids if i in record], [i for i in ids if i not in record]
            solr.add([{"id": id_, "n_i": 0} for id_ in new], softCommit=chance.random() < 0.05)
            record |= dict.fromkeys(new, 0)
            try:
                solr.add([{"id": id_, "n_i": {"inc": 1}} for id_ in old[1:]])
                record |= {id_: record[id_] + 1 for id_ in old[1:]}
            except solrroute.OutcomeUnknownError as error:
                if "read-only" in str(error):
                    raise
                solr.add([{"id": id_, "n_i": record[id_]} for id_ in old[1:]])  # a node was killed
            for id_ in old[:1]:
                solr.delete(id_)
                del record[id_]
            assert solr.search("*:*", rows=0).hits > 1.5 * int(seeds)
        solr.commit()
    print(json.dumps(record))
"""


class Writers:
    """One process on each kind of source."""

    def __init__(self, sandbox, name, solr, count=SEEDS):
        self._sandbox, self._name = sandbox, name
        seeds = ({"id": f"{mine}{n}", "n_i": 0} for mine in "ab" for n in range(count))
        solr.index(seeds, commit=True)
        self._processes = [
            subprocess.Popen(
                [sys.executable, "-c", textwrap.dedent(WRITER), source, name, mine, str(count)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=ROOT,
            )
            for mine, source in zip("ab", [sandbox.source, sandbox.nodes[0].url], strict=True)
        ]
        for process in self._processes:
            process.stdout.readline()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        for process in self._processes if kind else ():
            process.kill()
        records = [process.communicate(timeout=150)[0] for process in self._processes]
        if kind is None:
            assert [process.returncode for process in self._processes] == [0, 0]
            found = searchable(self._sandbox, self._name)
            held = {id_: document["n_i"] for id_, document in found.items()}
            assert held == json.loads(records[0]) | json.loads(records[1])
