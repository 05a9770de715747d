"""A fused search, beside its two parts. They take turns."""

import argparse
import random
from dataclasses import dataclass
from typing import Annotated

import solrroute
from benchmarks.common import describe_machine, print_ratios
from benchmarks.speed import JAVA_OPTIONS, timed
from benchmarks.workload import WORDS, documents
from solrroute import fields, query
from solrroute.sandbox import Sandbox

DOCUMENTS, DIMENSIONS, SEARCHES, ROUNDS, WARM_UP_ROUNDS = 20_000, 384, 25, 16, 24


@dataclass
class Page:
    id: str
    title: Annotated[str, fields.Text()]
    body: Annotated[str, fields.Text()]
    embedding: Annotated[list[float], fields.Vector(DIMENSIONS)]


def measure(solr):
    def vector():
        return [round(chance.gauss(0, 1), 4) for _ in range(DIMENSIONS)]

    def by_words():
        return query.text(" ".join(chance.sample(WORDS, 3)), {"title": 3, "body": 1})

    def by_vector():
        return query.knn("embedding", vector(), top_k=50)

    chance = random.Random(1)
    pages = (Page(d["id"], d["title_t"], d["body_t"], vector()) for d in documents(DOCUMENTS))
    assert solr.index(pages, commit=True).indexed == DOCUMENTS
    kinds = {"`knn`": by_vector, "`text`": by_words}
    kinds["`fuse` of both"] = lambda: query.fuse(by_words(), by_vector())
    times = {name: [] for name in kinds}
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        for name, make in kinds.items():
            asked = [make() for _ in range(SEARCHES)]  # new ones, which Solr has not cached
            seconds = timed(lambda a=asked: [solr.find(each, fields=["id", "title"]) for each in a])
            times[name].append(1000 * seconds / SEARCHES)
    print_ratios(["Query", "Milliseconds"], {n: t[WARM_UP_ROUNDS:] for n, t in times.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", type=int, default=9)
    print(describe_machine())
    with (
        Sandbox(version=parser.parse_args().version, java_options=JAVA_OPTIONS) as sandbox,
        solrroute.connect(sandbox.source, "pages", lazy=True, timeout=300) as solr,
    ):
        solr.admin.migrate("pages", Page, shards=3, replicas=1)
        measure(solr)


if __name__ == "__main__":
    main()
