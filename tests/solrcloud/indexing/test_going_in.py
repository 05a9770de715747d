"""Each value that is indexed is read back equal, or its document fails and says why."""

import asyncio
import base64
import io
import itertools
import math
import sqlite3
import struct
import subprocess
import sys
import textwrap
from collections import namedtuple
from datetime import UTC, datetime
from decimal import Decimal
from random import Random

import pandas as pd
import pyarrow as pa
import pytest
import requests

import solrroute
import solrroute.aio
from tests.support import ROOT
from tests.support.command import run_cli
from tests.support.relay import FORBIDDEN, NO_REPLY, Relays
from tests.support.set_ups import declaring
from tests.support.solrconfig import chain, given
from tests.support.truth import searchable

pytestmark = pytest.mark.one_version

VERSIONED = '<str name="versionField">revision_l</str><bool name="ignoreOldUpdates">true</bool>'
VERSIONED += '<str name="deleteVersionParam">del_version</str>'
XML = chain("versioned", "DocBasedVersionConstraintsProcessor", VERSIONED)
for path, params, kind in [
    ("counting", {"processor": "atomic", "atomic.n_i": "inc"}, "defaults"),
    ("hiding", {"openSearcher": "false"}, "defaults"),
    ("always_hiding", {"openSearcher": "false"}, "invariants"),
]:
    XML += f'<requestHandler name="/update/{path}" class="solr.UpdateRequestHandler"/>'
    XML += given(f"/update/{path}", params, kind)
VECTORS = {"floats": "FLOAT32", "bytes": "BYTE"}
SCHEMA = declaring(
    '<field name="blob" type="binary"/>'
    + "".join(
        f'<fieldType name="{name}" class="solr.DenseVectorField" vectorDimension="2"'
        f' vectorEncoding="{encoding}"/><field name="{name}" type="{name}"/>'
        for name, encoding in VECTORS.items()
    )
)
_numbers = itertools.count()


@pytest.fixture(scope="module")
def name(shared_collection):
    with shared_collection(2, 1, xml=XML, schema=SCHEMA) as name:
        yield name


@pytest.fixture
def solr(name, connect):
    solr = connect(name)
    solr.delete(q="*:*", commit=True)
    return solr


@pytest.fixture
def held(solr_cloud, name, solr):
    def held():
        requests.get(f"{solr_cloud.nodes[0].url}/{name}/update?commit=true", timeout=60)
        return {
            id_: {n: v for n, v in each.items() if n not in ("id", "_version_", "_root_")}
            for id_, each in searchable(solr_cloud, name).items()
        }

    return held


@pytest.fixture
def index_file(solr_cloud, name, tmp_path):
    def index_file(file_name, data, *options, status=0):
        (file := tmp_path / file_name).write_bytes(data.encode() if type(data) is str else data)
        rejects = "--rejects", tmp_path / "rejected.jsonl"
        return run_cli("index", solr_cloud.source, name, file, *rejects, *options, status=status)

    return index_file


def any_values(chance):
    whole = [
        sign * 2**bits + step
        for bits in (7, 24, 31, 53, 63, 70)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    whole += [
        0,
        1,
        2,
        10**11,
        *(chance.randrange(10 ** chance.randrange(1, 22)) for _ in range(12)),
    ]
    fractions = [0.5, 7.99, 5.0, 1e-50, 1e39, 3e9, 1e300, 5e-324]
    fractions += [chance.uniform(-1, 1) * 10.0 ** chance.randrange(-45, 45) for _ in range(12)]
    texts = [
        "yes",
        "Y",
        "tbd",
        "no",
        "T",
        "true",
        "FALSE",
        "10",
        "007",
        "+5",
        "5.0",
        "12E3",
        "1E-3",
    ]
    texts += ["1e5", "7,99", "1,000", "3d", "2f", "0x1p3", "∞", "٣"]
    texts += [" 5", " true", "1.", "2020-02-30", "2020-02-29", "2020-01-01T25:00:00Z", "1234-56-78"]
    texts += [
        "".join(chance.choices("0123456789.,-+Ee", k=chance.randint(1, 5))) for _ in range(25)
    ]
    others = [True, False, Decimal("7.99"), Decimal("1E+3"), datetime(2020, 1, 2, tzinfo=UTC)]
    return [*whole, *map(str, whole), *fractions, *map(repr, fractions), *texts, *others]


def means_the_same(field, sent, stored):
    """By Python's own reading of what was sent."""
    if isinstance(sent, datetime) or field == "a_dt":
        return datetime.fromisoformat(str(sent)).replace(tzinfo=UTC) == datetime.fromisoformat(
            stored
        )
    if field == "a_b":
        return str(sent).lower() in (("true", "t", "1") if stored else ("false", "no", "0"))
    if isinstance(sent, bool):
        return stored == str(sent).lower()
    if field in ("a_s", "a_t"):
        return stored == str(sent) or (type(sent) is float and float(stored) == sent)
    number = sent if type(sent) in (int, float) else Decimal(sent)
    if field in ("a_i", "a_l", "bytes"):
        return stored == number
    if type(sent) is int or str(sent).lstrip("-").isdigit():
        as_held = struct.unpack("f", struct.pack("f", stored))[0] if field != "a_d" else stored
        return number in (Decimal(repr(stored)), Decimal(as_held))
    return math.isclose(stored, number, rel_tol=1e-15 if field == "a_d" else 1e-6)


@pytest.mark.parametrize(
    "field", ["a_i", "a_l", "a_f", "a_d", "a_b", "a_dt", "a_s", "a_t", *VECTORS]
)
def test_any_value_in_any_type_of_field_is_read_back_equal_or_refused(solr, held, field):
    values = dict(enumerate(any_values(Random(1))))
    if field in VECTORS:
        values = {n: v for n, v in values.items() if type(v) in (int, float)}
    if field == "a_dt":  # Solr itself refuses most, and each costs a request
        values = {n: v for n, v in values.items() if n % 4 == 0 or "-" in str(v)[4:5]}
    documents = [{"id": n, field: [v, 1] if field in VECTORS else v} for n, v in values.items()]
    report = solr.index(documents, max_failures=None)
    stored = {int(id_): each[field] for id_, each in held().items()}
    assert stored and len(stored) == report.indexed == len(values) - len(report.failed)
    assert [
        each.reason for each in report.failed if field not in each.reason
    ] == [] or field in VECTORS
    one = lambda value: value[0] if field in VECTORS else value  # noqa: E731
    changed = [
        (values[n], v) for n, v in stored.items() if not means_the_same(field, values[n], one(v))
    ]
    assert changed == []


def test_children_lists_and_atomic_updates_are_checked_too(solr, held):
    solr.add({"id": "1", "n_i": 1})
    documents = [
        {"id": "1", "n_i": {"inc": 0.5}},
        {"id": "2", "kids": [{"id": "k", "n_i": 3_000_000_000}]},
        {"id": "3", "all_is": [1, 7.99]},
        {"id": "4", "all_ss": [["a", "b"], "c"]},
        {"id": "5", "empty": {}},
    ]
    assert [each.id for each in solr.index(documents).failed] == list("12345")
    with pytest.raises(ValueError, match="'empty'.*empty mapping"):
        solr.add(documents[-1])
    assert held() == {"1": {"n_i": 1}}


@pytest.mark.parametrize("use_asyncio", [False, True])
def test_a_guess_never_changes_a_value(solr_cloud, name, solr, held, use_asyncio):
    async def index():
        async with solrroute.aio.connect(solr_cloud.source, name) as client:
            return await client.index(documents)

    new = f"new{next(_numbers)}"
    first = {f"{new} n": 5, f"{new}b": "true", f"{new}t": "A1", f"{new}f": 0.5}
    later = {"cut": {f"{new} n": 7.99}, "flag": {f"{new}b": "tbd"}, "code": {f"{new}t": "007"}}
    misread = {each: {f"{new}x": each} for each in ("12E3", "007", "1234-56-78", "9" * 20, "NaN")}
    documents = [{"id": id_, **each} for id_, each in {"1": first, **later, **misread}.items()]
    report = asyncio.run(index()) if use_asyncio else solr.index(documents)
    assert {each.id for each in report.failed} == {"cut", "flag", *misread}
    assert held() == {
        "1": {f"{new}_n": [5], f"{new}b": [True], f"{new}t": ["A1"], f"{new}f": [0.5]},
        "code": {f"{new}t": ["007"]},
    }


def test_a_user_who_may_not_read_the_schema_can_index(solr_cloud, name, connect, held):
    with Relays(solr_cloud.nodes) as relays:
        relays.interfere = lambda seen, go: FORBIDDEN if "/schema" in seen.path else go()
        solr = connect(name, rewrite_url=relays.rewrite, unique_key="id")
        fine = {"a_f": 7.5, "a_l": 3_000_000_000, "floats": [0.5, 1.0], "a_i": 5}
        bad = [{"id": 2, "a_i": 3_000_000_000}, {"id": 3, "a_i": 7.99}]
        assert [each.id for each in solr.index([{"id": 1, **fine}, *bad]).failed] == [2, 3]
    assert held() == {"1": fine}


def test_frames_keep_their_ids_fractions_and_bytes(solr, held):
    price = f"price{next(_numbers)}"
    solr.index(pd.DataFrame({"id": [1.0, 2.0], price: [5.0, None], "zip_s": [None, 1234]}))
    solr.index(pd.DataFrame({"id": [3], price: [7.99], "blob": [b"abcd"]}))
    solr.index(pa.Table.from_pandas(pd.DataFrame({"n_i": [4]}, pd.RangeIndex(4, 5, name="id"))))
    odd = pd.DataFrame({"id": [5.0, 2.0**60], "card_s": [{"set": "A"}, "B"]})
    [update, rounded] = solr.index(odd).failed
    assert "atomic update" in update.reason and "lost digits" in rounded.reason
    assert held() == {
        "1": {price: [5.0]},
        "2": {"zip_s": "1234"},
        "3": {price: [7.99], "blob": base64.b64encode(b"abcd").decode()},
        "4": {"n_i": 4},
    }


def test_rows_of_other_libraries(solr, held):
    class Source:
        checkpoint = 0

        def __arrow_c_stream__(self, schema=None):
            return pa.table({"id": ["arrow"]}).__arrow_c_stream__(schema)

    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    rows = [*database.execute("select 'sqlite' as id"), namedtuple("Row", "id")("named"), object()]
    [failure] = solr.index(rows).failed
    assert "must be a mapping, a dataclass or" in failure.reason
    solr.index(Source())
    assert held().keys() == {"sqlite", "named", "arrow"}


def test_files_give_what_they_hold(index_file, held, solr_cloud, name):
    long_ids = [123456789012345678901, 123456789012345678902]
    lines = [f'{{"id": {id_}}}' for id_ in long_ids]
    lines += ['{"id": "r", "a_ss": "x", "a_ss": ["y"]}', '{"id": "u", "card_s": {"set": "A"}}']
    assert "give --atomic" in index_file("f.jsonl", "\n".join(lines), status=1).stderr
    index_file("u.jsonl", '{"id": "r", "n_i": {"inc": 2}}', "--atomic")
    table = 'id,a_b,a_f,a_ss,a_ss\nTotal,true,1,"x\\,y,z",w\nyes,yes,,,\nnan,,NaN,,\n'
    errors = index_file("f.csv", table, "--split", "a_ss=,", status=1).stderr
    assert "f.csv:3" in errors and "'a_b'" in errors and "f.csv:4" in errors and "'a_f'" in errors
    frame = pd.DataFrame({"blob": [b"\xff\x00"]}, pd.RangeIndex(7, 8, name="id"))
    frame.to_parquet(parquet := io.BytesIO())
    index_file("f.parquet", parquet.getvalue())
    assert held() == {
        **{str(id_): {} for id_ in long_ids},
        "r": {"a_ss": ["x", "y"], "n_i": 2},
        "Total": {"a_b": True, "a_f": 1.0, "a_ss": ["x,y", "z", "w"]},
        "7": {"blob": "/wA="},
    }
    index_file("no_ids.csv", "title_s,n_i\nDune,1\n")
    index_file("f.json", '{"add": {"doc": {"id": "committed"}}, "commit": {}}')
    found = searchable(solr_cloud, name)
    assert "committed" in found and "Dune" in [each.get("title_s") for each in found.values()]


def test_a_conflict_names_the_version(solr):
    [failure] = solr.index([{"id": "1", "_version_": 12345}]).failed
    assert "carried a _version_" in failure.reason


def test_what_a_version_constraint_turns_down_has_failed(solr, held):
    params = {"update.chain": "versioned", "del_version": 3}
    revisions = [("a", 2), ("a", 1), ("a", 5), ("b", 5), ("c", 1), ("d", 1)]
    report = solr.index([{"id": f"x!{n}", "revision_l": r} for n, r in revisions], params=params)
    assert ([each.token for each in report.failed], report.unknown) == ([2], [])
    report = solr.index([solrroute.Delete(f"x!{n}") for n in "abcd"], params=params)
    assert ([each.id for each in report.failed], report.unknown) == (["x!a", "x!b"], [])
    assert [each["revision_l"] for _, each in sorted(held().items())] == [5, 5, 3, 3]


def test_a_handler_that_makes_increments_of_plain_values_gets_no_second_copy(
    solr_cloud, name, connect, held
):
    with Relays(solr_cloud.nodes) as relays:
        solr = connect(name, rewrite_url=relays.rewrite)
        solr.add({"id": "1", "n_i": 0})
        relays.once("/update/counting", NO_REPLY, forwarded=True)
        with pytest.raises(solrroute.OutcomeUnknownError) as caught:
            solr.add({"id": "1", "n_i": 1}, handler="update/counting")
        relays.once("/update/counting", NO_REPLY, forwarded=True)
        assert solr.index([{"id": "1", "n_i": 1}], handler="update/counting").unknown
    assert (caught.value.unknown, held()) == (("1",), {"1": {"n_i": 2}})


@pytest.mark.parametrize("handler", ["update/hiding", "update/always_hiding"])
def test_a_commit_shows_what_was_written(solr_cloud, name, solr, handler):
    solr.add({"id": "1"}, handler=handler, commit=True)
    assert searchable(solr_cloud, name).keys() == {"1"}
    solr.add({"id": "2"}, handler=handler, commit=True, params={"openSearcher": False})
    assert searchable(solr_cloud, name).keys() == {"1"}


LEFT_OPEN = """
    import _thread, asyncio, sys, time, solrroute, solrroute.aio
    documents = lambda mine: [*({"id": f"{mine}{n}"} for n in range(100)), {"id": mine, "n_i": 0.5}]

    async def main():
        global kept
        kept = (await solrroute.aio.connect(*sys.argv[1:])).indexer(linger=600)
        for document in documents("async"):
            await kept.add(document)

    asyncio.run(main())
    solr = solrroute.connect(*sys.argv[1:])
    with solr.indexer() as closed:
        closed.add({"id": "unread", "n_i": 0.5})
    # As on a busy machine, where the program can end before a new thread has had a turn.
    start = _thread.start_new_thread
    late = lambda work, args: (time.sleep(0.5), work(*args))
    _thread.start_new_thread = lambda *work: start(late, work)
    indexer = solr.indexer(linger=600)
    for document in documents("plain"):
        indexer.add(document)
"""


def test_what_an_open_indexer_holds_is_sent_at_exit_and_failures_are_told(solr_cloud, name, held):
    command = sys.executable, "-c", textwrap.dedent(LEFT_OPEN), solr_cloud.source, name
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)
    assert len(held()) == 200
    lines = done.stderr.splitlines()
    assert len(lines) == 3, done.stderr
    for line, id_ in zip(lines, ("async", "unread", "plain"), strict=True):
        assert f"The last was {id_!r}" in line
