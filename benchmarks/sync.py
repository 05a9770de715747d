"""Mends a collection of which one document in a thousand differs, beside loading it again."""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import solrroute
from benchmarks.common import describe_machine, print_table
from benchmarks.speed import JAVA_OPTIONS
from benchmarks.workload import documents
from solrroute.sandbox import Sandbox

TIMES_OF_DAY = [time.strftime("T%H:%M:%SZ", time.gmtime(second)) for second in range(86_400)]


def rows(count, day):
    """Each has a timestamp of its own, and a thousandth of them has that day in it."""
    for number, document in enumerate(documents(count)):
        date = f"{2000 + number // 86_400}-01-{day if number % 1000 == day else 1:02}"
        document["changed_dt"] = date + TIMES_OF_DAY[number % 86_400]
        yield document


def measure(source, count, day, way, options):
    with solrroute.connect(source, "books", timeout=600) as solr:
        began = time.perf_counter()
        report = getattr(solr, way)(rows(count, day), **options)
        seconds = time.perf_counter() - began
    written = report.indexed if way == "index" else report.added + report.updated
    return seconds, written, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, nargs="+", default=[200_000, 1_000_000])
    parser.add_argument("--version", type=int, default=9)
    arguments = parser.parse_args()
    ways = {
        "`index`": ("index", {"commit": True}),
        "`sync`, by the timestamp": ("sync", {"fields": "changed_dt"}),
        "`sync`, by all fields": ("sync", {}),
    }
    print(describe_machine())
    table, fresh = [], multiprocessing.get_context("spawn")
    with Sandbox(version=arguments.version, java_options=JAVA_OPTIONS) as sandbox:
        for count in arguments.documents:
            sandbox.create_collection("books", shards=3, replicas=1)
            for day, (name, way) in zip((1, 2, 1), ways.items(), strict=True):
                with ProcessPoolExecutor(1, fresh) as pool:
                    work = pool.submit(measure, sandbox.source, count, day, *way)
                    seconds, written, peak = work.result()
                table.append([f"{count:,}", name, f"{seconds:.1f}", f"{written:,}", f"{peak:.0f}"])
            sandbox.delete_collection("books")
    print_table(["Documents", "By", "Seconds", "Written", "Peak memory, MB"], table)


if __name__ == "__main__":
    main()
