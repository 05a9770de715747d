"""Bulk loading and searching on a real cluster, beside the peers. Clients take turns."""

import argparse
import asyncio
import collections
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import orjson
import requests
import solrstice

import solrroute
import solrroute.aio
from benchmarks.common import (
    describe_machine,
    print_ratios,
    print_table,
    pysolr_client,
    solrstice_context,
    spread,
    start_solrj,
)
from benchmarks.workload import WORDS, documents, stub
from solrroute import query
from solrroute.sandbox import Sandbox

# The optimising compiler stays on here, as in production.
JAVA_OPTIONS = ("-XX:+UseSerialGC", "-Xms1g", "-Xmx1g")
CONCURRENT_CALLS = 64
# Many short turns, so that a change in the machine's speed falls on every client alike.
SEARCH_ROUNDS, SEARCHES_PER_ROUND = 24, 1000
CPU_ROUNDS, TIMED_FOR_CPU = 120, 50
# For each client. On two cores Solr's rate goes on rising for the first 90,000 searches or so.
WARM_UP_ROUNDS = 60
WARM_UP_DOCUMENTS = 1_200_000


@dataclass
class Book:
    id: str
    title_t: str
    body_t: str
    author_s: str
    tags_ss: list[str]
    year_i: int


def timed(action, clock=time.perf_counter):
    started = clock()
    action()
    return clock() - started


def loaders(sandbox, docs, solrj, variants):
    """For each client, a function that loads a collection and returns the seconds it took."""

    def ours(name, **options):
        with solrroute.connect(sandbox.source, name) as solr:
            return timed(lambda: solr.index(docs, commit=True, **options))

    def with_pysolr(name):
        solr = pysolr_client(sandbox.source, name)
        batches = [docs[at : at + 1000] for at in range(0, len(docs), 1000)]
        seconds = timed(lambda: [*map(solr.add, batches), solr.commit()])
        solr.zookeeper.zk.stop()
        return seconds

    def with_solrj(name):
        print(name, file=solrj.stdin, flush=True)
        return read_seconds(solrj)

    def encoded_beforehand(name, **params):
        """As fast as it can go: no encoding, no checks, and one connection to each leader."""
        with solrroute.Cluster(sandbox.source) as cluster:
            collection, by_leader = cluster.collection(name), collections.defaultdict(list)
        for document in docs:
            by_leader[collection.shard_for(document["id"]).leader.url].append(document)
        bodies = [
            [orjson.dumps(each[at : at + 4000]) for at in range(0, len(each), 4000)]
            for each in by_leader.values()
        ]

        def post(url, bodies):
            with requests.Session() as session:
                session.headers["Content-Type"] = "application/json"
                for body in bodies:
                    session.post(f"{url}/update", body, params=params).raise_for_status()

        with ThreadPoolExecutor(len(bodies)) as pool:
            commit = next(iter(by_leader)), [b'{"commit": {}}']
            return timed(lambda: [*pool.map(post, by_leader, bodies), post(*commit)])

    tried = {
        f"solrroute {options}": lambda name, o=options: ours(name, **o) for options in variants
    }
    peers = {"solrroute": ours, "pysolr": with_pysolr, "SolrJ": with_solrj}
    ceilings = {
        "encoded beforehand": encoded_beforehand,
        "the same with receipts": lambda name: encoded_beforehand(name, versions="true"),
    }
    return peers | tried | ceilings


def turns(clients, rounds, count):
    """Round 0 only warms the JVMs up. Then the order alternates."""
    loads = max(WARM_UP_DOCUMENTS // count, 1)
    yield from ((0, client) for client in itertools.islice(itertools.cycle(clients), loads))
    for round_ in range(1, rounds + 1):
        yield from ((round_, client) for client in list(clients)[:: 1 if round_ % 2 else -1])


def read_seconds(process):
    return next(float(line.split()[1]) for line in process.stdout if line.startswith("seconds"))


def bulk_load(sandbox, count, rounds, variants, layouts):
    docs, file = list(documents(count)), sandbox.nodes[0].folder / "documents.jsonl"
    file.write_bytes(b"\n".join(map(orjson.dumps, docs)))
    names, rows = (f"bulk{number}" for number in itertools.count()), []
    with start_solrj(sandbox, "Load", file) as solrj:
        read_seconds(solrj)
        clients = loaders(sandbox, docs, solrj, variants)
        for replicas in layouts:
            rates = {client: [] for client in clients}
            for round_, client in turns(clients, rounds, count):
                sandbox.create_collection(name := next(names), shards=3, replicas=replicas)
                seconds = clients[client](name)
                with solrroute.connect(sandbox.source, name) as solr:
                    assert solr.search("*:*").hits == count
                sandbox.delete_collection(name)
                rates[client] += [count / seconds] if round_ else []
            rows += [[f"3 x {replicas}", client, *spread(each)] for client, each in rates.items()]
    print(f"\n{count:,} documents of {file.stat().st_size // count} bytes")
    print_table(["Layout", "Client", "Documents a second", "Range"], rows)


def indexer_cpu(sandbox, count, rounds):
    """The stub keeps up, as a large cluster would. Real nodes here take the client's cores."""

    def least():
        """No checks, no order, no outcomes and no sending."""
        for at in range(0, count, 1000):
            by_shard = collections.defaultdict(list)
            for document in docs[at : at + 1000]:
                by_shard[collection.shard_for(document["id"]).name].append(document)
            list(map(orjson.dumps, by_shard.values()))

    def load(solr, source):
        assert solr.index(source).indexed == count

    sandbox.create_collection("cpu", shards=3, replicas=1)
    docs = [orjson.loads(orjson.dumps(each)) for each in documents(count)]  # sharing no values
    books = [Book(**each) for each in docs]
    with (
        stub() as url,
        solrroute.connect(sandbox.source, "cpu", rewrite_url=lambda _: url) as stubbed,
        solrroute.connect(sandbox.source, "cpu") as real,
    ):
        collection = real.cluster.collection("cpu")
        unfit = stubbed.index([{"id": "1", "year_i": 0.5}], on_outcome=lambda _: None)
        assert unfit.failed, "the schema's checks are off"
        work = {
            "Hashing, and encoding by the batch": least,
            "A list of dicts, to the stub": lambda: load(stubbed, docs),
            "An iterator of dicts, to the stub": lambda: load(stubbed, iter(docs)),
            "A list of dataclasses, to the stub": lambda: load(stubbed, books),
            "A list of dicts, to real nodes": lambda: load(real, docs),
        }
        costs = {name: [] for name in work}
        for _, (name, action) in itertools.product(range(rounds), work.items()):
            costs[name].append(timed(action, time.process_time) / count * 1e6)
    sandbox.delete_collection("cpu")
    print_ratios(["Work", "CPU for a document, microseconds"], costs)


def searching(sandbox, with_rates):
    sandbox.create_collection("books", shards=3, replicas=2)
    with solrroute.connect(sandbox.source, "books") as solr:
        solr.index(documents(20_000), commit=True)
        queries = [f"body_t:{word}" for word in WORDS[:SEARCHES_PER_ROUND]]
        context = solrstice_context(sandbox.source)
        rust, plain = (
            solrstice.BlockingSolrCloudClient(context),
            pysolr_client(sandbox.source, "books"),
        )
        searches = {
            "solrroute": lambda q: solr.search(q).docs,
            "solrroute's `find`": lambda q: solr.find(query.term(*q.split(":"))).documents,
            "pysolr": lambda q: plain.search(q).docs,
            "solrstice": lambda q: (
                rust.select(solrstice.SelectQuery(q=q), "books").get_docs_response().get_docs()
            ),
        }
        if with_rates:
            asyncio.run(concurrent_searches(sandbox, context, queries))
        costs, queries = {client: [] for client in searches}, queries[:TIMED_FOR_CPU]
        for _, (client, search) in itertools.product(range(CPU_ROUNDS), searches.items()):
            assert len(search(queries[0])) == 10
            seconds = timed(
                lambda search=search: [len(search(q)) for q in queries], time.process_time
            )
            costs[client].append(seconds / len(queries) * 1e6)
        plain.zookeeper.zk.stop()
    print_ratios(["Client", "CPU for a 10-row search, microseconds"], costs)


async def concurrent_searches(sandbox, context, queries):
    async def rate(search):
        async def caller():
            for each in waiting:
                await search(each)

        waiting, started = iter(queries), time.perf_counter()
        await asyncio.gather(*(caller() for _ in range(CONCURRENT_CALLS)))
        return len(queries) / (time.perf_counter() - started)

    async def with_solrstice(text):
        return (
            (await rust.select(solrstice.SelectQuery(q=text), "books"))
            .get_docs_response()
            .get_docs()
        )

    rust = solrstice.AsyncSolrCloudClient(context)
    async with solrroute.aio.connect(sandbox.source, "books") as solr:
        clients = {"solrroute.aio": solr.search, "solrstice": with_solrstice}
        for search in [*clients.values()] * WARM_UP_ROUNDS:
            await rate(search)
        rates = {client: [] for client in clients}
        for round_ in range(SEARCH_ROUNDS):
            # Neither client always goes second.
            for client in sorted(clients, reverse=round_ % 2):
                rates[client].append(await rate(clients[client]))
    header = ["Client", f"Searches a second, {CONCURRENT_CALLS} at a time", "Range"]
    print_table(header, [[client, *spread(each)] for client, each in rates.items()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["bulk", "indexer", "search", "cpu"])
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=4, help="of bulk loading")
    parser.add_argument(
        "--also", type=orjson.loads, default=[], help="a JSON list of other options for index()"
    )
    parser.add_argument("--replicas", type=int, nargs="+", default=[1, 2], help="for bulk loading")
    parser.add_argument("--version", type=int, default=9)
    arguments = parser.parse_args()
    print(describe_machine())
    with Sandbox(
        version=arguments.version, java_options=JAVA_OPTIONS, session_timeout=30
    ) as sandbox:
        if arguments.only in (None, "bulk"):
            bulk_load(
                sandbox, arguments.documents, arguments.rounds, arguments.also, arguments.replicas
            )
        if arguments.only in (None, "indexer"):
            indexer_cpu(sandbox, arguments.documents, arguments.rounds)
        if arguments.only in (None, "search", "cpu"):
            searching(sandbox, with_rates=arguments.only != "cpu")


if __name__ == "__main__":
    main()
