"""Admin calls, configsets, and writers that meet a read-only collection, without servers."""

import io
import zipfile

import orjson
import pytest

import solrroute
from solrroute._features.admin.configsets import packed
from solrroute._model.rebuild_marker import PROPERTY, RebuildMarker
from tests.support.simulation import World

VERSION_1 = (
    '{"version":1,"name":"books","old":"books","into":"other","phase":"paused","owner":"","beat":2}'
)
PAUSED = {"settings": {"books": {"readOnly": True, PROPERTY: VERSION_1}}}
COPYING = {"settings": {"books": {PROPERTY: VERSION_1.replace("paused", "copying")}}}
MOVED = {"aliases": {"collection": {"books": "other"}}}
REFUSAL = {
    "to": "* shard* *",
    "status": 403,
    "message": "Collection books is read-only.",
    "times": -1,
}
INCREMENTS = [{"id": id_, "n": {"inc": 1}} for id_ in "bc"]
WRITES = {
    "add": lambda solr: solr.add(INCREMENTS, commit=True),
    "delete": lambda solr: solr.delete(q="a:b"),
}


def connect(world):
    return solrroute.connect(world, "books", unique_key="id")


def test_a_marker_of_version_1_is_read_and_a_later_one_is_refused():
    marker = RebuildMarker.parse(VERSION_1)
    assert (marker, str(marker)) == (
        RebuildMarker("books", "books", "other", "paused", "", 2),
        VERSION_1,
    )
    for text in (VERSION_1.replace(":1", ":3"), "[]", "{", '{"version": 1}'):
        with pytest.raises(solrroute.RebuildError, match="damaged, or of a later release"):
            RebuildMarker.parse(text)


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_is_refused_before_the_state_shows_the_pause_follows_the_name(write):
    first = {**REFUSAL, "to": "* shard1 update b,c", "times": 1, "applies": 1}
    world = World(
        {
            "cluster": COPYING,
            "replies": [first, REFUSAL],
            "events": [{"at": 1, **PAUSED}, {"at": 9, **MOVED}],
        }
    )
    with connect(world) as solr:
        WRITES[write](solr)
    assert [each for each in world.deliveries if 1.1 < each.at < 9] == []
    assert world.increments == ({"b": 1, "c": 1} if write == "add" else {})
    assert len(world.applied) == (2 if write == "add" else 1)


def test_a_pause_that_does_not_end_names_the_remedy():
    with connect(world := World({"cluster": PAUSED})) as solr:
        with pytest.raises(solrroute.UnavailableError, match=r"admin.abort_rebuild\('books'\)"):
            solr.add(INCREMENTS)
    assert world.deliveries == []


@pytest.mark.parametrize(
    "setup", [{"settings": {"books": {"readOnly": True}}}, {"source": "stale"}]
)
@pytest.mark.parametrize("write", WRITES)
def test_a_collection_that_an_operator_made_read_only_refuses_at_once(setup, write):
    world = World({"cluster": setup, "replies": [{**REFUSAL, "to": "* shard* update *"}]})
    with (
        connect(world) as solr,
        pytest.raises(solrroute.RejectedError, match="read-only") as caught,
    ):
        WRITES[write](solr)
    assert (caught.value.status, caught.value.unknown) == (403, ())
    assert world.now < 1


def test_a_raw_body_that_the_pause_may_have_cut_is_not_sent_again():
    with connect(world := World({"replies": [REFUSAL]})) as solr:
        with pytest.raises(solrroute.OutcomeUnknownError):
            solr.request("POST", "update", json=INCREMENTS)
    assert len(world.deliveries) == 1


def admin_replies(*bodies):
    """The last one is given for good."""
    rules = [
        {"to": "*", "body": orjson.dumps({"responseHeader": {}, **b}).decode()} for b in bodies
    ]
    return World({"replies": [*rules[:-1], {**rules[-1], "times": -1}]})


@pytest.mark.parametrize(
    ("outcome", "error", "words"),
    [
        ({"status": {"state": "completed"}, "failure": {"n1": "no"}}, solrroute.ServerError, "no"),
        ({"status": {"state": "failed", "msg": "found"}}, solrroute.ServerError, "found"),
        (
            {"exception": {"msg": "bad", "rspCode": 400}, "status": {"state": "failed"}},
            solrroute.RejectedError,
            "bad",
        ),
        ({"status": {"state": "running"}}, solrroute.OutcomeUnknownError, "requestid='solrroute-"),
        ({"status": {"state": "notfound"}}, solrroute.OutcomeUnknownError, "no record"),
    ],
)
def test_an_action_that_fails_under_a_200_or_does_not_end_raises(outcome, error, words):
    with connect(world := admin_replies({"requestid": "x"}, outcome)) as solr:
        with pytest.raises(error, match=words):
            solr.admin.run("BACKUP", collection="books", followAliases=False)
    assert [each.params["action"] for each in world.deliveries].count(["BACKUP"]) == 1


def names_in(archive):
    return zipfile.ZipFile(io.BytesIO(archive)).namelist()


@pytest.mark.parametrize("top", ["", "conf/", "mine/conf/", "mine\\"])
def test_a_configset_is_the_same_however_it_was_saved(tmp_path, top):
    junk = [".DS_Store", f"__MACOSX/{top}solrconfig.xml", f"{top}.git/config"]
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in (f"{top}solrconfig.xml", f"{top}lang/é.txt", *junk):
            archive.writestr(name, "x")
            (file := tmp_path / "a" / name.replace("\\", "/")).parent.mkdir(
                parents=True, exist_ok=True
            )
            file.write_text("x")
    for source in ("a", "a.zip"):
        assert names_in(packed(tmp_path / source)) == ["lang/", "lang/é.txt", "solrconfig.xml"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"schema.xml": 1}, "holds 0 files named solrconfig.xml"),
        ({"a/solrconfig.xml": 1, "b/solrconfig.xml": 1}, "holds 2 files"),
        ({"solrconfig.xml": 65 << 20}, "larger than the limit"),
        (None, "no readable zip"),
    ],
)
def test_what_is_no_configset_is_refused(tmp_path, files, words):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, size in (files or {}).items():
            archive.writestr(name, bytes(size))
    with pytest.raises(solrroute.ConfigurationError, match=words):
        packed(path if files else tmp_path / "absent")


def test_a_slow_change_of_the_schema_is_no_lost_forward():
    world = World({"replies": [{"to": "* schema", "after": 20}]})
    with connect(world) as solr:
        assert solr.request("POST", "schema", json={})["responseHeader"]["status"] == 0
    assert world.now > 20


@pytest.mark.parametrize("timeout", [(-10, 5), (1, 2, 3), 0, "5", float("nan")])
def test_a_time_out_that_cannot_work_is_refused(timeout):
    for make in (
        solrroute.Cluster,
        lambda *_, **how: solrroute.discovery.Registry.connect(
            "zk://127.0.0.1:1", lazy=True, **how
        ),
    ):
        with pytest.raises(solrroute.ConfigurationError, match="timeout"):
            make(World({}), timeout=timeout)
    with pytest.raises(solrroute.ConfigurationError, match="timeout"):
        solrroute.connect(World({}), "books", timeout=timeout)
