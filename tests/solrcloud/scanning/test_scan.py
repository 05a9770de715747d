"""Scans and streams of a real cluster, held against what Solr has."""

import asyncio
import gzip
import itertools
import json
import pickle
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime

import duckdb
import polars
import pyarrow
import pyarrow.parquet
import pytest

import solrroute
import solrroute.aio
from tests.support import ROOT, eventually, run_python
from tests.support.command import run_cli
from tests.support.side_by_side import side_by_side
from tests.support.solrconfig import given
from tests.support.truth import searchable

ODD_IDS = ["*", "${x}", "a\\", "it's", '"', " ", "{!x}", "a,b", "é", "\U0001f600", "\uffee", "}"]
COUNT = 9000
EXPORTED = ["id", "n_i", "x_d", "on_b", "at_dt", "name_s"]
SCHEMA = """
    <fieldType name="vector" class="solr.DenseVectorField" vectorDimension="3"/>
    <field name="vector" type="vector" indexed="true" stored="true"/>
    <field name="all" type="strings" stored="true"/>
    <field name="hidden" type="string" stored="false" useDocValuesAsStored="false"/>
    <field name="blob" type="binary" indexed="false" stored="true"/>
    <field name="place" type="point" stored="true"/>
    <field name="lost" type="text_general" stored="false"/>
    <copyField source="name_s" dest="all"/>
    <copyField source="n_i" dest="all"/>
    <copyField source="tags_ss" dest="tags_str" maxChars="2"/>
    <copyField source="numbers_is" dest="tags_str"/>
    <copyField source="name_s" dest="_text_"/>
    </schema>
"""


def documents(count=COUNT):
    for n, id_ in enumerate([*ODD_IDS, *(f"d{n}" for n in range(count - len(ODD_IDS)))]):
        sometimes = {"x_d": n / 3, "on_b": n % 2 == 0, "at_dt": f"2020-01-01T00:00:{n % 60:02}.5Z"}
        always = {"id": id_, "n_i": n, "name_s": f'}},{{"é{n}', "tags_ss": ["b", "a", "b"]}
        yield always | (sometimes if n % 3 else {})


def ids_of(found):
    return Counter(document["id"] for document in found)


class Paths(solrroute.CallObserver):
    def __init__(self, solr):
        self.seen = Counter()
        solr.set_observer(lambda method: self)

    def sending(self, attempt, params):
        self.seen[attempt.path.rpartition("/")[2]] += 1
        return {}


@pytest.fixture(scope="module")
def books(shared_collection, _solr_cloud):
    handlers = f"""
        <requestHandler name="/even" class="solr.SearchHandler"/>
        <requestHandler name="/sorted" class="solr.SearchHandler"/>
        {given("/even", {"fq": "on_b:true"}, "appends")}
        {given("/even", {"df": "tags_ss", "rows": 1, "timeAllowed": 0, "omitHeader": "true"})}
        <requestHandler name="/odd" class="solr.SearchHandler"/>
        {given("/odd", {"fq": "on_b:false", "defType": "dismax"})}
        {given("/sorted", {"sort": "n_i desc"}, "invariants")}
    """
    with shared_collection(2, 2, xml=handlers) as name:
        with solrroute.connect(_solr_cloud.source, name) as solr:
            solr.index(documents(), commit=True)
        yield name


@pytest.fixture(scope="module")
def truth(books, _solr_cloud):
    return searchable(_solr_cloud, books)


def only(fields, found):
    return {id_: {f: each[f] for f in fields if f in each} for id_, each in found.items()}


def test_a_scan_gives_what_a_search_does_by_the_fastest_way(books, truth, connect, source):
    solr = connect(books, source)
    for fields, is_export in [(None, False), (EXPORTED, True), (["id", "tags_ss"], False)]:
        paths, scan = Paths(solr), solr.scan(fields=fields)
        assert scan.total == COUNT
        found = list(scan)
        assert len(found) == COUNT
        assert {each["id"]: each for each in found} == (only(fields, truth) if fields else truth)
        assert ("export" in paths.seen) == is_export  # not how often: a JVM may pause
        assert list(scan) == list(solr.scan(resume=scan.checkpoint)) == []
    assert list(solr.scan("n_i:20", fields="n_i")) == [{"n_i": 20}]
    assert len(list(solr.scan(fq=["n_i:[0 TO 99]", "-on_b:*"], fields=["n_i", "score"]))) == 34
    assert list(solr.scan("id:no")) == list(solr.scan("id:no", fields="id")) == []


@pytest.mark.parametrize("fields", [None, ["id"]])
def test_a_scan_resumes_after_any_id(books, connect, fields):
    solr, checkpoint, found = connect(books), None, []
    for _ in range(len(ODD_IDS) + 1):
        scan = solr.scan("n_i:[0 TO 11]", fields=fields, resume=checkpoint)
        found += itertools.islice(scan, 1)
        checkpoint = scan.checkpoint
    assert ids_of(found) == Counter(ODD_IDS)
    assert scan.total == len(ODD_IDS)
    with pytest.raises(solrroute.ConfigurationError, match="another name, query"):
        solr.scan("*:*", resume=checkpoint)


def test_a_handlers_defaults_count_as_in_a_search_or_give_an_error(books, truth, connect):
    even = connect(books, search_handler="even")
    wanted = Counter(id_ for id_, each in truth.items() if each.get("on_b"))
    assert ids_of(even.scan("a")) == ids_of(even.scan("a", fields="id")) == wanted
    assert ids_of(even.scan(reindexable=True)) == Counter(truth.keys())
    odd = connect(books, search_handler="odd")
    wanted = Counter(id_ for id_, each in truth.items() if each.get("on_b") is False)
    assert ids_of(odd.scan(fields="id,x:sum(n_i, 1)")) == ids_of(odd.scan(fields="id")) == wanted
    assert ids_of(odd.scan(reindexable=True)) == Counter(truth.keys())
    with pytest.raises(solrroute.ConfigurationError, match="no active shard 'typo'"):
        list(odd.scan(shards="typo"))
    with pytest.raises(solrroute.ServerError, match="in order"):
        list(connect(books, search_handler="sorted").scan())
    with pytest.raises(solrroute.ConfigurationError, match="no field 'idd'. Is it 'id'"):
        list(even.scan(fields="idd"))
    with pytest.raises(solrroute.ConfigurationError, match="'_text_' cannot be read"):
        list(even.scan(fields="_text_"))
    with pytest.raises(solrroute.RejectedError, match="undefined field"):
        list(even.scan("nonsense:1"))


def test_asyncio_scans_streams_and_partitions(books, truth, solr_cloud):
    async def main():
        async with solrroute.aio.connect(solr_cloud.source, books) as solr:
            scan = solr.scan(fields=EXPORTED)
            assert (await scan).total == COUNT
            found = []
            async for document in scan:
                found.append(document)
                if len(found) == 1000:
                    break
            for part in await solr.scan(resume=scan.checkpoint).partitions():
                found += [document async for document in part]
            rows = [row async for row in solr.stream("tuple(a=add(1,2))")]
            return found, rows, await asyncio.to_thread(pyarrow.table, solr.scan())

    found, rows, table = asyncio.run(main())
    assert ids_of(found) == ids_of(table.to_pylist()) == Counter(truth.keys())
    assert rows == [{"a": 3}]


def test_a_scan_is_a_typed_table_and_its_partitions_pickle(books, truth, connect):
    scan = connect(books).scan()
    table = pyarrow.table(scan)
    assert {field.name: str(field.type) for field in table.schema} == {
        **dict.fromkeys(["id", "_root_", "name_s"], "string"),
        "_version_": "int64",
        "n_i": "int32",
        "x_d": "double",
        "on_b": "bool",
        "at_dt": "timestamp[ms, tz=UTC]",
        "tags_ss": "list<item: string>",
    }
    [row] = [row for row in table.to_pylist() if row["n_i"] == 1]
    assert row["at_dt"] == datetime(2020, 1, 1, 0, 0, 1, 500_000, UTC)
    assert polars.DataFrame(scan).height == COUNT
    assert duckdb.sql("select sum(n_i) from scan").fetchall() == [(sum(range(COUNT)),)]
    parts = [pickle.loads(pickle.dumps(part)) for part in scan.partitions()]
    assert [part.total for part in parts] == [len(pyarrow.table(part)) for part in parts]
    assert ids_of(itertools.chain(*parts)) == Counter(truth.keys())


@pytest.mark.one_version
def test_the_dask_example_reads_each_partition_on_a_worker(books, solr_cloud):
    example = [sys.executable, ROOT / "docs/examples/dask_scan.py", solr_cloud.source, books, "n_i"]
    printed = subprocess.run(example, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert printed == f"{COUNT} documents in 2 partitions; the largest n_i is {COUNT - 1}\n"


def test_streams_and_sql_give_every_row_or_raise(books, truth, connect):
    solr = connect(books)
    every = f'search({books}, q="*:*", fl="id,name_s", sort="id asc", qt="/export")'
    assert {row["id"]: row for row in solr.stream(every)} == only(["id", "name_s"], truth)
    assert list(solr.sql(f"select n_i from {books} where n_i = 7 limit 5")) == [{"n_i": 7}]
    with pytest.raises(solrroute.ServerError, match="nonsense"):
        list(solr.stream("nonsense(1)"))
    with pytest.raises(solrroute.ServerError, match="nowhere"):
        list(solr.sql("select id from nowhere"))
    rows = []
    with pytest.raises(solrroute.ServerError, match=f"broke off after {COUNT:,} rows"):
        rows.extend(solr.stream(f'list({every}, search({books}, q="no:1", fl=id, sort="id asc"))'))
    assert len(rows) == COUNT


@pytest.mark.one_version
def test_an_export_resumes_after_a_kill_and_needs_no_pyarrow(books, truth, solr_cloud, tmp_path):
    file, folder = tmp_path / "b.jsonl.gz", tmp_path / "b.jsonl.gz.partial"
    command = "export", solr_cloud.source, books, file
    killed = f"""if True:
        import os, rich.progress, solrroute.cli.app
        rich.progress.Progress.update = lambda *_, completed, **__: (
            completed > 3000 and os.kill(os.getpid(), 9)
        )
        solrroute.cli.app.app({list(map(str, command))})
    """
    assert subprocess.run([sys.executable, "-c", killed]).returncode == -9
    assert not file.exists()
    assert 0 < json.loads((folder / "state").read_text())["count"] < COUNT
    assert "Use --resume" in run_cli(*command, status=1).stderr
    with (folder / "data").open("ab") as data:
        data.write(b"half a line")
    run_python(
        "import sys; sys.modules['pyarrow'] = None; from solrroute.cli.app import app; "
        f"app({[*map(str, command), '--resume']})"
    )
    assert ids_of(map(json.loads, gzip.decompress(file.read_bytes()).splitlines())) == Counter(
        truth.keys()
    )
    assert not folder.exists()
    assert "never overwritten" in run_cli(*command, "--resume", status=1).stderr


@pytest.mark.long
def test_each_id_comes_once_through_a_split_a_restart_and_a_killed_node(
    solr_cloud, make_solr_collection, connect
):
    name = make_solr_collection(2, 2)
    solr = connect(name, max_reply_bytes=200_000)  # which keeps the pages small
    solr.index(documents(), commit=True)
    kinds = [{}, {"fields": ["id"]}, {"reindexable": True}]
    running = [iter(solr.scan(**kind)) for kind in kinds]
    stopped = [solr.scan(**kind) for kind in kinds]
    found = [list(itertools.islice(scan, 1000)) for scan in (*running, *stopped)]

    solr_cloud.admin("SPLITSHARD", collection=name, shard="shard1")
    eventually(lambda: len(solr.cluster.collection(name).active_shards) == 3, 90)
    other = connect(name, "http", max_reply_bytes=200_000)
    running += [iter(other.scan(resume=s.checkpoint, **k)) for s, k in zip(stopped, kinds)]  # noqa: B905
    for step in ("DELETESHARD", "kill", "finish"):
        for scan, so_far in zip(running, found, strict=True):
            so_far += itertools.islice(scan, None if step == "finish" else 1000)
        if step == "DELETESHARD":
            solr_cloud.admin(step, collection=name, shard="shard1")
        elif step == "kill":
            shards = solr.cluster.collection(name).active_shards
            spare = [s.leader.base_url for s in shards]
            victim = next(
                url
                for url in spare
                if all({r.base_url for r in s.replicas} - {url} for s in shards)
            )
            solr_cloud.node(victim).kill()
    assert [ids_of(each) for each in found] == [ids_of(documents())] * 6
    # Each met the dead node: with a page, or over HTTP perhaps when it asked if the node is ready.
    assert solr.stats().retries
    assert other.stats().retries or victim in other.stats().benched


@pytest.mark.long
def test_a_scan_goes_around_a_frozen_node(books, truth, solr_cloud, connect):
    solr = connect(books, max_reply_bytes=200_000, timeout=5)
    scan, node = iter(solr.scan()), solr_cloud.node(solr.active_node)
    found = list(itertools.islice(scan, 500))
    node.freeze()
    try:
        found += scan
    finally:
        node.thaw()
    assert ids_of(found) == Counter(truth.keys())
    assert solr.stats().retries


@side_by_side
def test_a_copy_is_equal_by_every_way(
    solr_cloud, make_solr_collection, connect, config_with, tmp_path
):
    config = config_with(schema=[("</schema>", SCHEMA)], config=[("uuid,remove-blank,", "uuid,")])
    old, new = (connect(make_solr_collection(n, config_dir=config)) for n in (2, 1))
    reply = {"id": "r", "name_s": "reply", "by": {"id": "u", "hidden": "h"}}
    written = [
        {"id": "1", "name_s": "a", "n_i": 1, "all": ["a", "own"], "tags_ss": ["zed", "abc"]},
        {"id": "2", "vector": [0.1, 2.0, 3.0], "at_dt": "1960-01-02T03:04:05.678Z", "x_f": 0.1},
        {
            "id": "3",
            "comments": [{"id": "c2", "replies": [reply, {"id": "q"}]}, {"id": "c1", "n_i": 5}],
        },
        {"id": "4", "_childDocuments_": [{"id": "k2"}, {"id": "k1", "name_s": "kid"}]},
        {"id": "5,!", "blob": "AP8B", "place": "1.0,2.0", "x_d": "NaN", "all": ["only"]},
        {"id": "55", "name_s": [""], "numbers_is": [1, 1], "tags_str": ["x"]},
        {"id": "6", "many": [{"id": f"m{n}"} for n in range(2500)]},
    ]
    old.add(written, commit=True)
    scan = old.scan(reindexable=True)
    assert sorted(scan, key=lambda document: document["id"]) == written
    assert scan.total == len(written)
    assert list(old.scan("id:3 id:c1", reindexable=True)) == [written[2]]

    def held(solr):
        found = searchable(solr_cloud, solr.collection_name, fl="*,hidden,tags_str,_nest_path_")
        for document in found.values():
            del document["_version_"]
            document.get("all", []).sort()  # copies go in the order of the fields
        return found

    def by_file(name):
        run_cli("export", solr_cloud.source, old.collection_name, tmp_path / name)
        run_cli("index", solr_cloud.source, new.collection_name, tmp_path / name, cwd=tmp_path)

    ways = [lambda: new.index(old.scan(reindexable=True))]
    for copy in (*ways, lambda: by_file("a.jsonl"), lambda: by_file("a.parquet")):
        new.delete(q="*:*")
        copy()
        new.commit()
        assert held(new) == held(old)
    vector = pyarrow.parquet.read_schema(tmp_path / "a.parquet").field("vector").type
    assert (vector.list_size, vector.value_type) == (3, pyarrow.float32())

    old.add({"id": "7", "lost": "words"}, commit=True)
    with pytest.raises(solrroute.ConfigurationError, match="lose the values of lost "):
        new.index(old.scan(reindexable=True))
    assert len(list(old.scan(fields=["*_s"], reindexable=True))) == len(written) + 1


@side_by_side
@pytest.mark.one_version
@pytest.mark.parametrize("uninvertible", ["true", "false"])
def test_trees_of_a_schema_whose_root_field_has_no_doc_values(
    make_solr_collection, connect, config_with, uninvertible
):
    edit = 'name="_root_"', f'name="_root_" docValues="false" uninvertible="{uninvertible}"'
    solr = connect(make_solr_collection(config_dir=config_with(schema=[edit])))
    trees = [{"id": "a", "kids": [{"id": "z"}, {"id": "x"}]}, {"id": "b"}]
    solr.add(trees, commit=True)
    assert list(solr.scan(reindexable=True)) == trees
    trees.append({"id": "c", "_childDocuments_": [{"id": "y"}]})
    solr.add(trees, commit=True)
    if uninvertible == "true":
        assert list(solr.scan(reindexable=True)) == trees
    else:
        with pytest.raises(solrroute.ConfigurationError, match="child without a _nest_path_"):
            list(solr.scan(reindexable=True))
