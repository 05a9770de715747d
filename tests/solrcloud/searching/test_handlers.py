"""Values that look like syntax, update chains, and handlers that Solr does not distribute."""

import json

import pytest
import requests
from hypothesis import given as given_any
from hypothesis import settings
from hypothesis import strategies as st

import solrroute
from tests.support.command import run_cli
from tests.support.solrconfig import chain
from tests.support.truth import searchable

pytestmark = pytest.mark.one_version

XML = (
    chain(
        "stamp",
        "DefaultValueUpdateProcessor",
        '<str name="fieldName">stamp_s</str><str name="value">yes</str>',
    )
    + chain("skip", "SkipExistingDocumentsProcessor")
    + chain("forbid", "IgnoreCommitOptimizeUpdateProcessor")
    + chain("ignore", "IgnoreCommitOptimizeUpdateProcessor", '<int name="statusCode">200</int>')
    + """
    <requestHandler name="/mlt" class="solr.MoreLikeThisHandler"/>
    <requestHandler name="/update/headless" class="solr.UpdateRequestHandler">
      <lst name="invariants"><str name="omitHeader">true</str></lst>
    </requestHandler>
    <requestHandler name="/update/ignoring" class="solr.UpdateRequestHandler">
      <lst name="defaults"><str name="update.chain">ignore</str></lst>
    </requestHandler>
    <searchComponent name="suggest" class="solr.SuggestComponent">
      <lst name="suggester">
        <str name="name">names</str><str name="field">name_s</str>
        <str name="lookupImpl">FSTLookupFactory</str>
        <str name="dictionaryImpl">DocumentDictionaryFactory</str>
        <str name="buildOnStartup">false</str>
      </lst>
    </searchComponent>
    <requestHandler name="/suggest" class="solr.SearchHandler">
      <lst name="defaults">
        <str name="suggest">true</str><str name="suggest.dictionary">names</str>
      </lst>
      <arr name="components"><str>suggest</str></arr>
    </requestHandler>
    """
)
SYNTAX = [
    "price${usd}",
    "${",
    "${q:x}",
    "a,b",
    "a\\,b",
    "tail\\",
    " a ",
    "{!term}x",
    "a&b=c",
    "%41",
]


@pytest.fixture(scope="module")
def name(shared_collection):
    with shared_collection(2, 2, xml=XML) as name:
        yield name


@pytest.fixture
def solr(name, connect):
    solr = connect(name)
    solr.delete(q="*:*", commit=True)
    return solr


def test_any_id_finds_and_deletes_exactly_itself(solr_cloud, name, solr):
    pieces = st.sampled_from([*SYNTAX, "$", "{", "}", "\\", ",", "!", "\n", "\\n", "é", "'", "+"])

    @settings(max_examples=25)
    @given_any(
        st.lists(st.lists(pieces, min_size=1, max_size=4).map("".join), unique=True, min_size=1)
    )
    def check(ids):
        solr.add([{"id": id_} for id_ in ids])
        assert [document["id"] for document in solr.get(ids)] == ids
        assert solr.get(ids[0])["id"] == ids[0]
        solr.delete(ids)

    check()
    solr.add([{"id": id_, "name_s": id_} for id_ in SYNTAX], commit=True)
    assert [solr.get(id_)["id"] for id_ in SYNTAX] == SYNTAX
    assert searchable(solr_cloud, name).keys() == set(SYNTAX)
    assert solr.suggest_terms("name_s", "${q") == {"name_s": [("${q:x}", 1)]}


def test_a_route_is_a_value(solr_cloud, name, solr):
    solr.add([{"id": root, "kids": [{"id": f"kid of {root}"}]} for root in SYNTAX])
    for root in SYNTAX:
        assert solr.get(f"kid of {root}", route=root) is not None
        solr.delete(q=f"_root_:{json.dumps(root)}".replace("${", "$\\{"), route=root)
    solr.commit()
    assert searchable(solr_cloud, name) == {}


def test_a_child_is_read_as_it_is_now(solr):
    solr.add({"id": "root", "kids": [{"id": "kid", "n_i": 1}]})
    assert solr.get("kid", route="root")["n_i"] == 1
    solr.commit()
    solr.add({"id": "kid", "_root_": "root", "n_i": {"set": 2}})
    assert [kid["n_i"] for kid in solr.get(["kid", "absent"], route="root")] == [2]


def test_a_delete_can_be_conditional(solr):
    solr.add({"id": "u1"})
    version = solr.get("u1")["_version_"]
    for ids in ({"id": "u1", "_version_": version}, [{"id": "u1"}]):
        with pytest.raises(ValueError, match="params="):
            solr.delete(ids)
    with pytest.raises(solrroute.RejectedError, match="version conflict"):
        solr.delete("u1", params={"_version_": version + 1})
    assert solr.get("u1")
    solr.delete("u1", params={"_version_": version})
    assert solr.get("u1") is None


def test_parameters_reach_the_update_chain(solr_cloud, name, solr):
    solr.add({"id": "add"}, params={"update.chain": "stamp"})
    solr.add({"id": "handler"}, handler="update?update.chain=stamp")
    solr.index([{"id": "index"}], params={"update.chain": "stamp"})
    solr.index([{"id": "index handler"}], handler="update?update.chain=stamp")
    run_cli("index", solr_cloud.source, name, "-", "-p", "update.chain=stamp", input='{"id": "p"}')
    response = json.loads(solr.add({"id": "plain"}, params={"commit": True, "versions": True}))
    stored = searchable(solr_cloud, name)
    assert [id_ for id_, document in stored.items() if "stamp_s" not in document] == ["plain"]
    assert (len(stored), response["adds"]) == (6, ["plain", stored["plain"]["_version_"]])


def test_what_a_processor_drops_is_not_counted(solr_cloud, name, solr):
    solr.add([{"id": n, "n_i": 0} for n in range(10)])
    options = {"params": {"update.chain": "skip"}, "commit": True, "max_failures": 1}
    for ids, indexed in ((range(10), 0), (range(5, 15), 5)):
        report = solr.index([{"id": n, "n_i": 1} for n in ids], **options)
        assert (report.indexed, len(report.failed)) == (indexed, 10 - indexed)
        assert sum(each["n_i"] for each in searchable(solr_cloud, name).values()) == indexed


def test_an_operators_rule_about_commits_holds(solr_cloud, name, solr):
    with pytest.raises(solrroute.RejectedError, match="forbidden") as caught:
        solr.add({"id": "1"}, commit=True, params={"update.chain": "forbid"})
    assert (caught.value.status, caught.value.acknowledged) == (403, ("1",))
    solr.add({"id": "2"}, commit=True, handler="update/ignoring")
    solr.optimize(handler="update/ignoring")
    solr.request("POST", "update/ignoring?commit=true", json=[{"id": "3"}])
    assert searchable(solr_cloud, name) == {}
    solr.commit()
    assert len(searchable(solr_cloud, name)) == 3


def test_a_handler_that_never_sends_a_header(solr_cloud, name, solr):
    solr.add({"id": "1"}, handler="update/headless", commit=True)
    assert searchable(solr_cloud, name).keys() == {"1"}
    with pytest.raises(solrroute.UnavailableError, match="does not say"):
        solr.add({"id": "2"}, handler="update/headless", min_rf=2)


def test_export_covers_every_shard_in_order(solr):
    times = [f"2020-01-01T00:00:{n // 2:02}{'.5' * (n % 2)}Z" for n in range(40)]
    documents = [{"id": n, "n_i": n % 3, "at_dt": at, "title_t": "x"} for n, at in enumerate(times)]
    solr.add(documents, commit=True)
    params = {"q": "*:*", "fl": "id", "sort": "n_i desc, at_dt asc"}
    expected = solr.search(**params, rows=99).docs
    assert solr.request("GET", "export", params=params)["response"] == {
        "numFound": 40,
        "docs": expected,
    }
    assert solr.search(**params, search_handler="export").docs == expected
    with pytest.raises(solrroute.RejectedError, match="DocValues"):
        solr.request("GET", "export", params=params | {"fl": "title_t"})


def test_more_like_this_looks_in_every_shard(solr):
    solr.add([{"id": n, "title_t": "dune messiah", "n_i": n} for n in range(20)])
    solr.add({"id": "unlike", "title_t": "emma"}, commit=True)
    for id_ in range(4):
        found = solr.more_like_this(f"id:{id_}", "title_t", rows=30, **{"mlt.mintf": 1})
        assert {each["id"] for each in found} == {str(n) for n in range(20) if n != id_}
        assert found.raw_response["match"]["docs"][0]["id"] == str(id_)
    assert solr.more_like_this("id:0", "title_t", fq="n_i:[0 TO 9]", **{"mlt.mintf": 1}).hits == 9
    assert solr.more_like_this("id:absent", "title_t").hits == 0


def test_a_handler_that_answers_for_one_shard_has_to_be_told_which(solr):
    solr.add([{"id": n} for n in range(20)], commit=True)
    with pytest.raises(solrroute.ConfigurationError, match="Name one shard"):
        solr.request("GET", "admin/luke")
    halves = [
        solr.request("GET", f"admin/luke?shards=shard{n}")["index"]["numDocs"] for n in (1, 2)
    ]
    assert sum(halves) == 20


def test_a_suggester_is_built_on_every_replica(name, solr):
    solr.add([{"id": n, "name_s": f"dune{n}"} for n in range(10)], commit=True)
    assert solr.request("GET", "suggest", params={"suggest.build": "true"})["command"] == "build"
    params = {"suggest.q": "dune", "suggest.count": 99, "distrib": "false"}
    counts = [
        requests.get(f"{replica.url}/suggest", params).json()["suggest"]["names"]["dune"][
            "numFound"
        ]
        for shard in solr.cluster.collection(name).shards
        for replica in shard.replicas
    ]
    assert sum(counts) == 2 * 10
    solr.add({"id": "new", "name_s": "dune new"}, commit=True)
    both = solr.request("GET", "suggest?suggest.build=true&suggest.q=dune&suggest.count=99")
    assert (both["command"], both["suggest"]["names"]["dune"]["numFound"]) == ("build", 11)


def test_a_binary_reply_and_a_long_query_beside_a_long_token(name, solr):
    solr.add({"id": "é"}, commit=True)
    binary = solr.request("GET", "select", params={"q": "*:*", "wt": "javabin"})
    assert binary.startswith(b"\x02") and "é".encode() in binary
    assert solr.request("GET", "admin/file?file=stopwords.txt").startswith("#")
    with_token, long = solr.with_options(token="t" * 3000), {"q": "*:*", "pad": "x" * 5500}
    assert with_token.request("GET", "select", params=long)["response"]["numFound"] == 1
    assert "suggest" in with_token.request("GET", "suggest", params=long)
