"""What the client claims, held against what Solr has, under ordinary configurations."""

import json

import pytest

import solrroute
from tests.support.relay import FORBIDDEN, NO_REPLY, SIGN_IN_PAGE, Relays
from tests.support.solrconfig import TOLERANT_BY_DEFAULT, given
from tests.support.truth import searchable

pytestmark = pytest.mark.one_version

ODD_REPLIES = {"omitHeader": "true", "json.nl": "map", "wt": "xml", "echoParams": "none"}
CONFIGURATIONS = {
    "stock": "",
    "tolerant": TOLERANT_BY_DEFAULT,
    "odd defaults": given("/update/**,/select,/get,/schema", ODD_REPLIES | {"json.wrf": "wrap"})
    + given("/update/**", {"versions": "false", "failOnVersionConflicts": "false"})
    + given("/get", {"fl": "n_i,tags_ss", "distrib": "false", "shards.tolerant": "true"}),
}


@pytest.fixture(scope="module", params=CONFIGURATIONS)
def name(request, shared_collection):
    with shared_collection(2, 2, xml=CONFIGURATIONS[request.param]) as name:
        yield name


@pytest.fixture
def relays(solr_cloud):
    with Relays(solr_cloud.nodes) as relays:
        yield relays


@pytest.fixture
def solr(name, source, connect, relays):
    solr = connect(name, source, rewrite_url=relays.rewrite)
    solr.delete(q="*:*", commit=True)
    return solr


def with_every_50th_bad(count):
    return [{"id": str(n), "n_i": "bad" if n % 50 == 49 else n} for n in range(count)]


def not_stored(write, *args, **kwargs):
    """The ids that a write says it did not store, whether it raises or lists them."""
    try:
        errors = json.loads(write(*args, **kwargs))["responseHeader"].get("errors", ())
    except solrroute.RejectedError as error:
        assert error.unknown == ()
        return set(error.not_applied)
    return {error["id"] for error in errors}


def test_index_reports_what_is_stored(solr_cloud, name, solr):
    documents = [{**each, "id": f"one!{each['id']}"} for each in with_every_50th_bad(1000)]
    report = solr.index(documents, commit=True)
    stored = searchable(solr_cloud, name)
    assert (report.indexed, len(report.failed), report.unknown) == (980, 20, [])
    assert {each.id for each in report.failed} == {d["id"] for d in documents} - stored.keys()
    assert all("n_i" in each.reason for each in report.failed)
    assert solr.search("*:*").hits == 980


@pytest.mark.parametrize("count", [100, 2000])
def test_add_reports_what_is_stored(solr_cloud, name, solr, count):
    documents = with_every_50th_bad(count)
    missing = not_stored(solr.add, documents)
    ids = [document["id"] for document in documents]
    assert [document["n_i"] for document in solr.get(ids)] == [
        int(id_) for id_ in ids if id_ not in missing
    ]
    solr.commit()
    assert searchable(solr_cloud, name).keys() == set(ids) - missing


def test_a_conflict_and_too_few_replicas_are_told(solr_cloud, name, solr):
    solr.add({"id": "a", "n_i": 1}, min_rf=2)
    assert not_stored(solr.add, {"id": "a", "n_i": 2, "_version_": 5}) == {"a"}
    with pytest.raises(solrroute.UnavailableError, match="min_rf=3.*reached 2"):
        solr.add({"id": "b"}, min_rf=3)
    with pytest.raises(solrroute.RejectedError, match="nope"):
        solr.delete(q="nope:1")
    assert solr.get("a")["n_i"] == 1


def test_a_lost_reply_doubles_nothing(solr_cloud, name, solr, relays):
    relays.once("/update", NO_REPLY, forwarded=True)
    solr.add({"id": "a", "n_i": 1, "tags_ss": ["x", "x", "y"]})
    for change in ({"n_i": {"inc": 1}}, {"tags_ss": {"remove": "x"}}):
        relays.once("/update", NO_REPLY, forwarded=True)
        with pytest.raises(solrroute.OutcomeUnknownError):
            solr.add({"id": "a", **change})
    solr.commit()
    stored = searchable(solr_cloud, name)["a"]
    assert (stored["n_i"], stored["tags_ss"]) == (2, ["x", "y"])


@pytest.mark.long
def test_a_sign_in_page_is_never_taken_for_an_answer(solr_cloud, name, solr, relays):
    for path, call in [
        ("uniquekey", lambda: solr.add({"id": "a"})),
        ("/update", lambda: solr.add({"id": "b"})),
        ("/update", lambda: solr.index([{"id": "c"}])),
        ("/update", lambda: solr.delete("a")),
        ("/update", solr.commit),
    ]:
        relays.once(path, SIGN_IN_PAGE)
        call()
    assert searchable(solr_cloud, name).keys() == {"b", "c"}
    relays.once("/select", SIGN_IN_PAGE)
    assert solr.search("*:*").hits == 2
    relays.once("/get", SIGN_IN_PAGE)
    assert len(solr.get(["a", "b"])) == 1

    relays.interfere = lambda seen, forward: forward() if "action=" in seen.path else SIGN_IN_PAGE
    for call in (solr.commit, solr.ping, lambda: solr.index([{"id": n} for n in range(50)])):
        with pytest.raises(solrroute.ServerError, match="proxy") as caught:
            call()
    assert (caught.value.report.indexed, len(caught.value.report.unknown)) == (0, 50)


@pytest.mark.parametrize("has_state", [True, False], ids=["open", "no Collections API"])
def test_a_pysolr_url_of_a_collection(solr_cloud, name, relays, has_state):
    relays.interfere = lambda seen, forward: (
        forward() if has_state or "/admin/collections" not in seen.path else FORBIDDEN
    )
    with solrroute.connect([f"{url}/{name}" for url in relays.rewrite.values()]) as solr:
        solr.delete(q="*:*")
        report = solr.index(with_every_50th_bad(100), commit=True)
        assert (report.indexed, len(report.failed)) == (len(searchable(solr_cloud, name)), 2)
        assert solr.search("*:*").hits == report.indexed == 98
        assert len(solr.cluster.collection(name).shards) == (2 if has_state else 1)
        solr.add({"id": "new", "n_i": 1})
        assert len(solr.get([*range(100), "new"])) == 99
