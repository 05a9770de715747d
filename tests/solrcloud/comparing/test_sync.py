"""`diff` and `sync`, judged by plain HTTP. `test_set_ups.py` takes them through each set-up."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import orjson
import pandas
import pytest

import solrroute
import solrroute.aio
from solrroute import ConfigurationError, Delete, Difference
from solrroute import query as q
from solrroute._engine.job import Job
from solrroute._features.comparing.syncing import sync
from solrroute.sandbox.traffic import Traffic
from tests.support import eventually
from tests.support.command import run_cli
from tests.support.relay import Relays
from tests.support.set_ups import TREES, VERSIONED, by_default, declaring
from tests.support.side_by_side import side_by_side

pytestmark = pytest.mark.one_version


def books(count, **values):
    return [{"id": f"b{n}", "n_i": n, **values} for n in range(count)]


def in_solr(cloud, fl="id,n_i"):
    cloud.http("update", {"commit": {}})
    documents = cloud.http("select", q="*:*", fl=fl, rows=10_000)["response"]["docs"]
    return sorted(documents, key=lambda each: each["id"])


def by_id(documents):
    return sorted(documents, key=lambda each: each["id"])


def counts(report):
    assert report.failed == report.unknown == []
    return report.unchanged, report.added, report.updated, report.deleted, report.skipped


@side_by_side
def test_values_are_compared_as_solr_stores_them(cloud):
    fields = '<field name="body" type="text_general" stored="false"/>'
    fields += '<field name="state" type="string" default="new"/>'
    solr = cloud.create(schema=declaring(fields))
    pairs = {
        "n_i": (5, "5", 6),
        "zip_l": (7, "007", 70),
        "x_f": (6.99, Decimal("6.990"), 6.991),
        "at_dt": (datetime(2020, 1, 2, tzinfo=UTC), "2020-01-02T00:00:00.000Z", date(2020, 1, 3)),
        "on_b": (True, "true", False),
        "code_s": ("5", 5, "05"),
        "tags_ss": (["a"], "a", ["a", "a"]),
        "order_ss": (["a", "b"], ("a", "b"), ["b", "a"]),
        "shop_p": ("45.1,-93.8", "45.1,-93.8", "45.1,-93.9"),
        "a b_s": ("x", "x", "y"),
        "gone_s": (None, "", "x"),
        "kept_s": ("x", "x", None),
        "state": (None, "new", "old"),
        "parts": ([{"n_i": 1}], [{"n_i": "1"}], [{"n_i": 1}, {"n_i": 2}]),
    }
    stored, alike, other = (
        [{"id": f"d{n}", name: values[which]} for n, (name, values) in enumerate(pairs.items())]
        for which in range(3)
    )
    vague = {"id": "vague", "body": "text", "seen_dt": "NOW"}
    assert solr.index([*stored, vague], commit=True).indexed == len(pairs) + 1
    for rows in (stored, alike):
        found = solr.diff([*rows, vague])
        assert (list(found), found.same) == ([], len(pairs) + 1)
        assert found.uncompared == ("body", "seen_dt")
    found = solr.diff([*other, vague])
    assert {each.id for each in found} == {row["id"] for row in other}
    assert found.stale == len(pairs)
    assert all(n.replace(" ", "_") in d.fields for n, d in zip(pairs, found, strict=True))
    assert counts(solr.sync([*other, vague])) == (1, 0, len(pairs), 0, 0)
    assert not solr.diff([*other, vague])


@side_by_side
def test_trees_are_compared_and_written_whole(cloud):
    (solr := cloud.create(2)).index(TREES, commit=True)
    a, b, c = orjson.loads(orjson.dumps(TREES))
    a["parts"].reverse()
    b["_childDocuments_"].pop()
    c["cover"]["n_i"] = 1
    assert sorted(solr.diff([a, b, c]))[::2] == [
        Difference("stale", "a", ("parts",)),
        Difference("stale", "c", ("n_i",)),
    ]
    assert solr.diff([a, b, c], fields="title_t").same == 3
    assert counts(solr.sync([b, c], max_deletes=0.5)) == (0, 0, 2, 1, 0)
    assert in_solr(cloud) == [{"id": "b"}, {"id": "b1"}, {"id": "c"}, {"id": "c1", "n_i": 1}]


@side_by_side
def test_nothing_is_written_for_a_source_that_cannot_be_trusted(cloud):
    def breaks_off():
        yield from books(600, new_s="x")
        raise ConnectionError("the database has gone")

    (solr := cloud.create(2)).index(books(700), commit=True)
    before, changed = in_solr(cloud, "*"), books(700, new_s="x")
    with pytest.raises(ConnectionError):
        solr.sync(breaks_off(), max_deletes=1)
    for rows, options, words in [
        (changed[:629], {}, "delete 71 of 700"),
        ([], {}, "delete 700 of 700"),
        ([*changed, {"id": "b3"}], {}, "'b3' more than once"),
        ([*changed, changed[3]], {"fields": "n_i"}, "'b3' more than once"),
        ([{"id": 7}, {"id": "7"}], {}, "'7' more than once"),
        ([*changed, {"n_i": 1}], {}, "Row 701 has no 'id'"),
        ([{"id": "c", "_root_": "b1"}], {}, "is a child document"),
        (changed, {"fields": ["m_i"]}, "no document has the field 'm_i'"),
        (changed, {"fields": "_text_"}, "'_text_' cannot be compared"),
        (changed, {"max_deletes": 10}, "from 0 to 1"),
        (changed, {"max_deletes": None}, "from 0 to 1"),
    ]:
        with pytest.raises(ConfigurationError, match=words):
            solr.sync(rows, **options)
    assert in_solr(cloud, "*") == before


@side_by_side
def test_a_bad_row_costs_only_itself_and_its_document_stays(cloud):
    (solr := cloud.create()).index(books(5), commit=True)
    values = [object(), "many", 3_000_000_000, {"inc": 1}, 40]
    rows = [book | {"n_i": value} for book, value in zip(books(5), values, strict=True)]
    report = solr.sync(rows)
    assert sorted((each.token, each.id) for each in report.failed) == [
        (n + 1, f"b{n}") for n in range(4)
    ]
    assert (report.updated, report.deleted, report.skipped) == (1, 0, 0)
    assert in_solr(cloud) == [*books(4), {"id": "b4", "n_i": 40}]
    with pytest.raises(ConfigurationError, match="Row 1 cannot be compared"):
        solr.diff(rows)


@side_by_side
@pytest.mark.parametrize("fields", [None, "n_i"])
@pytest.mark.parametrize("when", ["reading Solr", "reading the source"])
def test_what_a_writer_changes_meanwhile_is_left_alone(cloud, fields, when):
    def write():
        written.append(True)
        cloud.http("update", [{"id": f"b{n}", "n_i": -1} for n in (0, 1, 8, 20, 30)])
        cloud.http("update", {"delete": ["b2", "b3", "b9"]}, commit="true")

    def rows():
        if when == "reading the source":
            write()
        yield from source

    class WritingJob(Job):
        """The first stream is the scan of Solr."""

        def stream(self, *args):
            if when == "reading Solr" and not written:
                write()
            return super().stream(*args)

    written = []
    (solr := cloud.create(2)).index(books(11), commit=True)
    source = [book | {"n_i": 100} if book["n_i"] in (1, 3, 4) else book for book in books(8)]
    source += [{"id": "b20", "n_i": 20}, {"id": "b21", "n_i": 21}]
    report = sync(WritingJob.of(solr._caller), rows(), "*:*", fields, 1)
    expected = {"b4": 100, "b5": 5, "b6": 6, "b7": 7, "b21": 21}
    expected |= {f"b{n}": -1 for n in (0, 1, 8, 20, 30)}
    assert {each["id"]: each["n_i"] for each in in_solr(cloud)} == expected
    assert counts(report)[1:] == (1, 1, 1, 5 if when == "reading the source" else 7)


@side_by_side
def test_a_query_names_the_part_that_the_rows_stand_for(cloud):
    solr, ours = cloud.create(2), books(4, shop_s="a")
    solr.index([*ours[:3], ours[3] | {"shop_s": "z"}, {"id": "x", "shop_s": "b"}], commit=True)
    for fields in (None, ["n_i"]):
        assert sorted(solr.diff(ours[1:], q.term("shop_s", "a"), fields)) == [
            Difference("extra", "b0"),
            Difference("stale", "b3", ("shop_s",)),
        ]
    assert counts(solr.sync(ours[1:], "shop_s:a", ["n_i"], 0.5)) == (2, 0, 1, 1, 0)
    assert in_solr(cloud, "id,n_i,shop_s") == [*ours[1:], {"id": "x", "shop_s": "b"}]


@side_by_side
@pytest.mark.parametrize("shards", [2, ["a", "b"]], ids=["hashed", "implicit"])
def test_a_row_whose_route_has_changed_moves(cloud, shards):
    solr = cloud.create(shards=shards, **{"router.field": "shelf_s"})
    solr.index(books(3, shelf_s="a"), commit=True)
    assert solr.cluster.collection(cloud.name).shard_for("a") != (
        solr.cluster.collection(cloud.name).shard_for("b")
    )
    bad = [{"id": "b2", "shelf_s": "b", "n_i": "many"}]
    assert [each.id for each in solr.sync(books(2, shelf_s="a") + bad).failed] == ["b2"]
    assert in_solr(cloud) == books(3)
    report = solr.sync([*books(1, shelf_s="b"), {"id": "b1", "n_i": 9}], max_deletes=0.5)
    assert (report.updated, report.deleted, [each.id for each in report.failed]) == (1, 1, ["b1"])
    assert [each["shelf_s"] for each in in_solr(cloud, "id,shelf_s")] == ["b", "a"]


@side_by_side
@pytest.mark.parametrize("fields", [None, "n_i"])
def test_an_id_on_two_shards_is_mended_and_not_made(cloud, fields):
    def rows():
        cloud.http("update", [{"id": "new", "shelf_s": "a"}])
        yield from [*books(1, shelf_s="b"), {"id": "new", "shelf_s": "b"}]

    solr = cloud.create(shards=["a", "b"], **{"router.field": "shelf_s"})
    solr.index(books(2, shelf_s="a"), commit=True)
    solr.index(books(2, shelf_s="b"), commit=True)
    assert counts(solr.sync(rows(), fields=fields, max_deletes=1)) == (1, 0, 0, 3, 1)
    held = cloud.http("select", q="*:*", fl="id,shelf_s", sort="id asc")["response"]
    assert held["docs"] == [{"id": "b0", "shelf_s": "b"}, {"id": "new", "shelf_s": "a"}]
    assert held["numFound"] == 2


@side_by_side
def test_a_row_with_the_id_of_a_child(cloud):
    trees = [{"id": id_, "parts": [{"id": f"{id_}1"}]} for id_ in "ab"]
    (solr := cloud.create()).index(trees, commit=True)
    report = solr.sync([{"id": "a"}, {"id": "a1"}, trees[1], {"id": "b1"}])
    assert (report.added, report.updated, report.skipped) == (1, 1, 0)
    assert [(each.id, "child" in each.reason) for each in report.failed] == [("b1", True)]


@side_by_side
def test_a_chains_default_and_a_date_that_is_none_hide_no_difference(cloud):
    settings = '<str name="fieldName">n_i</str><int name="value">7</int>'
    solr = cloud.create(xml=by_default("DefaultValueUpdateProcessor", settings))
    solr.index([{"id": "a", "n_i": 1}, {"id": "b"}, {"id": "c", "at_dt": "NOW"}], commit=True)
    assert list(solr.diff([{"id": "a"}, {"id": "b"}, {"id": "c", "at_dt": "05/16/2022"}])) == [
        Difference("stale", "a", ("n_i",)),
        Difference("stale", "c", ("at_dt",)),
    ]


@side_by_side
def test_a_change_by_the_chain_that_no_setting_shows_is_found_by_reading_back(cloud):
    solr, rows = cloud.create(xml=by_default("TrimFieldUpdateProcessor")), books(2, a_s=" x ")
    assert counts(solr.sync(rows)) == (0, 2, 0, 0, 0)
    report = solr.sync(rows)
    assert (counts(report), report.uncompared) == ((2, 0, 0, 0, 0), ("a_s",))


@side_by_side
def test_a_frame_a_scan_and_an_asynchronous_source(cloud):
    async def mirror():
        async with (
            solrroute.aio.connect(cloud.source, cloud.name) as first,
            solrroute.aio.connect(cloud.source, cloud.into) as second,
        ):
            return await second.sync(first.scan()), await second.diff(rows=first.scan())

    def reusing_one_dictionary():
        row = {}
        for book in books(30):
            row.update(book)
            yield row

    solr, copy = cloud.create(2), cloud.create(name=cloud.into)
    assert counts(solr.sync(pandas.DataFrame(books(30)))) == (0, 30, 0, 0, 0)
    assert in_solr(cloud) == by_id(books(30))
    report, found = asyncio.run(mirror())
    assert (counts(report), found.same, list(found)) == ((0, 30, 0, 0, 0), 30, [])
    assert copy.diff(reusing_one_dictionary()).same == 30


@side_by_side
def test_the_commands(cloud):
    cloud.create().index([*books(3), {"id": "\x1b[2J"}], commit=True)
    (file := cloud.tmp_path / "books.csv").write_text("id,n_i\nb0,0\nb1,7\nb2,2\nb3,3\n")
    where = cloud.source, cloud.name, file
    listed = run_cli("diff", *where, status=3).stdout.splitlines()
    assert listed == [
        "stale b1: n_i",
        "missing b3",
        r"extra \x1b[2J",
        "2 same, 1 missing, 1 stale, 1 extra",
    ]
    assert "delete 1 of 4" in run_cli("sync", *where, status=1).stderr
    (broken := cloud.tmp_path / "broken.jsonl").write_text('{"id": "b0"}\n{"id": "b1",}\n')
    assert ":2:" in run_cli("sync", *where[:2], broken, "--max-deletes", "1", status=1).stderr
    done = orjson.loads(run_cli("sync", *where, "--max-deletes", "0.25", "--json").stdout)
    assert (done["unchanged"], done["added"], done["updated"], done["deleted"]) == (2, 1, 1, 1)
    assert run_cli("diff", *where).stdout == "4 same, 0 missing, 0 stale, 0 extra\n"


@side_by_side
def test_versioned_changes_end_alike_in_any_order(cloud):
    solr, changes = cloud.create(2, xml=VERSIONED), []
    for n in range(12):
        kept = [{"id": f"b{n}", "revision_l": version, "n_i": version} for version in (1, 5)]
        changes += [*kept, Delete(f"b{n}", params={"del_version": 3 if n % 2 else 7 + n})]
    random.Random(1).shuffle(changes)
    report = solr.index(changes)
    assert report.unknown == []
    assert all("not high enough" in each.reason for each in report.failed)
    assert all(each.document in changes or each.document.params for each in report.failed)
    assert in_solr(cloud, "id,n_i,revision_l") == by_id(
        {"id": f"b{n}", "revision_l": 5, "n_i": 5}
        if n % 2
        else {"id": f"b{n}", "revision_l": 7 + n}
        for n in range(12)
    )


@pytest.mark.long
def test_a_node_dies_in_mid_sync_beside_a_live_writer(solr_cloud, solr_collection, solr):
    """The writer writes to its database first, and has every tenth id."""

    def write(number):
        id_ = f"b{number * 10 % 6000}"
        database[id_] = {"id": id_, "n_i": -number}
        solr.add(database[id_])

    def kill_once_it_writes():
        eventually(lambda: solr.get("b1"), timeout=120)
        solr_cloud.node(solr.active_node).kill()

    solr.index([book | {"n_i": 0} for book in books(6500)[2::2]], commit=True)
    database = {book["id"]: book for book in books(6000)}
    with Traffic(write) as writer, ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_once_it_writes)
        report = solr.sync(database[f"b{n}"] for n in range(6000))
        killing.result()
    assert writer.errors == report.failed == report.unknown == []
    assert (report.added >= 3000, report.deleted) == (True, 250)
    solr.commit()
    assert by_id(solr.search("*:*", fl="id,n_i", rows=10_000)) == by_id(database.values())


@side_by_side
@pytest.mark.parametrize("is_added_again", [False, True])
def test_a_delete_just_before_the_add_of_a_missing_row_holds(cloud, is_added_again):
    def write_first(seen, forward):
        if "/update" not in seen.path:
            return forward()
        relays.interfere = lambda _, forward: forward()
        cloud.http("update", {"delete": "b5"})
        answer = forward()
        if is_added_again:
            cloud.http("update", [{"id": "b5", "n_i": 5}])
        return answer

    def rows():
        yield from books(8)
        relays.interfere = write_first

    cloud.create().index(books(4), commit=True)
    with Relays(cloud.sandbox.nodes) as relays:
        report = cloud.connect(rewrite_url=relays.rewrite).sync(rows())
    assert in_solr(cloud) == [b for b in books(8) if is_added_again or b["id"] != "b5"]
    assert (report.added, report.skipped) == ((4, 0) if is_added_again else (3, 1))


@side_by_side
@pytest.mark.parametrize("kind", ["TrieIntField", "TrieLongField", "UUIDField"])
def test_a_delete_holds_whatever_the_type_of_the_ids(cloud, kind):
    def rows():
        cloud.http("update", [{"id": id_} for id_ in deleted])
        cloud.http("update", {"delete": deleted})
        yield from ({"id": id_} for id_ in (kept, *deleted))

    numbers = (7, -300, 2**31 - 1)
    kept, *deleted = (str(UUID(int=abs(n)) if kind == "UUIDField" else n) for n in numbers)
    schema = [(f'name="{n}" type="string"', f'name="{n}" type="key"') for n in ("id", "_root_")]
    schema += declaring(f'<fieldType name="key" class="solr.{kind}" docValues="true"/>')
    report = cloud.create(schema=schema).sync(rows())
    assert [str(each["id"]) for each in in_solr(cloud)] == [kept]
    assert (report.added, report.skipped) == (1, 2)


@side_by_side
def test_repeats_in_doc_values_differ_and_what_only_solr_has_unseen_is_named(cloud):
    xml = '<field name="many" type="pints" stored="false"/>'
    xml += '<field name="unseen" type="text_ws" stored="false"/>'
    solr = cloud.create(schema=declaring(xml))
    solr.add({"id": "1", "many": [2, 1, 1], "unseen": "x"}, commit=True)
    assert not solr.diff([{"id": "1", "many": [1, 2, 1]}])
    diff = solr.diff([{"id": "1", "many": [1, 2]}])
    assert (diff.stale, diff.uncompared) == (1, ("unseen",))
