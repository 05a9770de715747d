"""Takes each set-up through each feature. Solr judges the result, or the error names the cause."""

import contextlib
from collections import Counter
from pathlib import Path

import orjson
import pytest
import requests

import solrroute
from solrroute import query as q
from solrroute.cli.formats.export_files import Export
from solrroute.cli.formats.reading import Reader
from tests.support import eventually
from tests.support.set_ups import SET_UPS
from tests.support.side_by_side import side_by_side
from tests.support.truth import collection_behind, replicas_of

pytestmark = pytest.mark.one_version

# The client leaves a handler with components of its own alone.
TRUTH = """<requestHandler name="/truth" class="solr.SearchHandler">
    <arr name="components"><str>query</str></arr></requestHandler>"""


def as_set(documents, fields=None):
    def kept(document):
        is_kept = lambda name: name in fields if fields else name not in ("_version_", "score")  # noqa: E731
        return {name: value for name, value in document.items() if is_kept(name)}

    return Counter(orjson.dumps(kept(each), option=orjson.OPT_SORT_KEYS) for each in documents)


def replies(cloud, handler="truth", query="*:*", **params):
    """Each shard's from each of its replicas, by the replica's place among them."""
    by_shard = {}
    for replica in replicas_of(cloud.sandbox, collection_behind(cloud.sandbox, cloud.name)):
        asked = {"q": query, "distrib": "false", "rows": 1000, **params}
        reply = requests.get(f"{replica['url']}/{handler}", asked, timeout=60).json()
        by_shard.setdefault(replica["shard"], []).append(reply["response"])
    return list(zip(*by_shard.values(), strict=True))


def held(cloud, set_up):
    """The documents, and the hits of each query. None while replicas differ."""
    fl = "*,hidden,_nest_path_"
    copies = [as_set(d for shard in each for d in shard["docs"]) for each in replies(cloud, fl=fl)]
    hits = {
        query: sum(shard["numFound"] for shard in replies(cloud, query=query)[0])
        for query in set_up.finds
    }
    return (copies[0], hits) if all(each == copies[0] for each in copies) else None


def outcome(set_up, step):
    words = set_up.refused.get(step)
    return (
        pytest.raises(solrroute.SolrRouteError, match=words) if words else contextlib.nullcontext()
    )


# Replicas that poll take longest, so the others run while they do.
@side_by_side
@pytest.mark.parametrize("kind", sorted(SET_UPS, key=lambda kind: "PULL" not in kind))
def test_it_is_equal_or_refused_by_name(cloud, kind):
    set_up = SET_UPS[kind]
    if kind == "pre-analysed" and "solr-10" in str(cloud.sandbox.solr_dir):
        pytest.skip("Solr 10 has no PreAnalyzedField")
    edits = {"schema": set_up.schema, "config": set_up.config, "files": set_up.files}
    solr = cloud.create(xml=set_up.xml + TRUTH, **edits, **set_up.layout)
    assert solr.index(set_up.documents, commit=True).indexed == len(set_up.documents)
    set_up.later(cloud)
    documents, hits = before = eventually(lambda: held(cloud, set_up))
    assert documents.total() >= len(set_up.documents)
    assert hits == set_up.finds

    fields = [set_up.key, *set_up.fields]
    visible = list(map(orjson.loads, documents.elements()))
    if "appended filter" in kind:
        visible = [each for each in visible if each["year_i"] >= 1965]
    with outcome(set_up, "scan"):
        scan = solr.scan(fields=fields)
        assert as_set(scan) == as_set(visible, fields)
        assert scan.total == len(visible)
        assert as_set(solr.scan(), [set_up.key]) == as_set(visible, [set_up.key])
    with outcome(set_up, "find"):
        page = solr.find(q.everything(), fields=fields, limit=1000)
        assert page.total == len(visible)
        assert as_set(page.documents) == as_set(visible, fields)
        one = visible[0][set_up.key]
        wanted = [each for each in visible if each[set_up.key] == one]
        assert solr.find(q.term(set_up.key, one) & q.everything()).total == len(wanted)

    if "find" not in set_up.refused:
        check_relevance_and_scopes(solr, set_up, visible)

    files = [cloud.tmp_path / f"export.{suffix}" for suffix in ("jsonl", "csv", "parquet")]
    for file in files:
        step = "parquet" if file.suffix == ".parquet" and "parquet" in set_up.refused else "copy"
        with outcome(set_up, step):
            Export(file, {}).write(
                lambda at: solr.scan(reindexable=True, resume=at), False, lambda *_: None
            )
        assert file.exists() == (step not in set_up.refused)

    with outcome(set_up, "rebuild"):
        looked_at = solr.admin.rebuild(cloud.name, cloud.into, switch=False)
        report = solr.admin.rebuild(cloud.name, cloud.into)
        assert report.verified == looked_at.copied == len(list(solr.scan(reindexable=True)))
        assert report.copied == 0
    assert cloud.aliases() == ({} if "rebuild" in set_up.refused else {cloud.name: cloud.into})
    assert held(cloud, set_up) == before

    for file in filter(Path.exists, files):
        cloud.http("update", {"delete": {"query": "*:*"}}, commit="true")
        eventually(lambda: held(cloud, set_up) and not held(cloud, set_up)[0])
        with file.open("rb") as stream:
            records = list(Reader(lambda: cloud.http("schema")["schema"]).read(file.name, stream))
        assert [record.problem for record in records if record.problem] == []
        solr.index([record.document for record in records], commit=True, params=set_up.load_with)
        assert eventually(lambda: (now := held(cloud, set_up)) and now[0] and now) == before, (
            file.name
        )

    with outcome(set_up, "diff"):
        check_diff_and_sync(cloud, solr, kind)

    if "rebuild" not in set_up.refused:
        latest = eventually(lambda: held(cloud, set_up))
        solr.admin.rollback(cloud.name)
        assert cloud.aliases() == {}
        assert held(cloud, set_up) == latest


def check_relevance_and_scopes(solr, set_up, visible):
    """Each gives the right answer, or says that the handler is in its way."""

    def found(client, query, **options):
        page = client.find(query, fields=[key], limit=1000, **options)
        assert page.total == len(page.documents)
        return Counter(each[key] for each in page.documents)

    key, one = set_up.key, visible[0][set_up.key]
    own, titled = Counter(d[key] for d in visible if d[key] == one), Counter()
    titled.update(d[key] for d in visible if "Dune" in str(d.get("title_t")))
    forgiving, view = q.text("dnue", ["title_t"], typos=True), solr.scoped(q.term(key, one))
    checks = [
        lambda: found(solr, forgiving.boost_by("absent_i")) == titled,
        lambda: found(solr, q.fuse(forgiving, q.term(key, one))) == titled | own,
        lambda: (
            solr.find(forgiving, fields=[key], suggest=True).suggestion
            == ("dune" if titled else None)
        ),
        lambda: (
            found(solr, q.everything(), near=("absent_p", 0, 0), collapse="absent_s").total()
            == len(visible)
        ),
        lambda: (
            found(view, q.everything()) == own == Counter(d[key] for d in view.scan(fields=[key]))
        ),
    ]
    for number, check in enumerate(checks):
        try:
            assert check(), number
        except solrroute.ConfigurationError as error:
            assert "another search_handler" in str(error)
            assert set_up.xml or set_up.config


def check_diff_and_sync(cloud, solr, kind):
    """The source has one row changed, one more, and one fewer than what was indexed."""

    def by_id():
        [shards, *_] = replies(cloud, fl="*")
        return {str(each[key]): each for shard in shards for each in shard["docs"]}

    set_up = SET_UPS[kind]
    key, (first, *others, last) = set_up.key, set_up.documents
    found = solr.diff(set_up.documents)
    added_later = {"made stored later": "a", "guessed": "0"}.get(kind, ())
    never_stored = set_up.documents if kind == "made stored later" else []
    known = [("extra", id_, ()) for id_ in added_later]
    known += [("stale", each["id"], ("body",)) for each in never_stored]
    assert (sorted(found), found.uncompared) == (known, set_up.uncompared)
    if never_stored:
        return

    new = {name: value for name, value in first.items() if name != "parts"} | {key: 99}
    rows = [first | {"planted_s": "x"}, *others, new]
    planted = {"extra": str(last[key]), "missing": "99", "stale": str(first[key])}
    expected = [(k, id_, ("planted_s",) if k == "stale" else ()) for k, id_ in planted.items()]
    assert sorted(solr.diff(rows)) == sorted(known + expected)
    if others and "year_i" in (second := others[0]):  # named fields have a way of their own
        by_year = solr.diff([rows[0], second | {"year_i": 1}, *rows[2:]], fields="year_i")
        stale = "stale", str(second[key]), ("year_i",)
        assert sorted(by_year) == sorted([*known, *expected[:2], stale])

    with outcome(set_up, "sync"):
        report = solr.sync(rows, max_deletes=1)
        assert {each.id for each in report.failed} == {planted[k] for k in set_up.turned_down}
        assert (report.added, report.skipped, report.unknown) == (1, 0, [])
        eventually(lambda: held(cloud, set_up))
        now = by_id()
        assert "99" in now
        assert ("planted_s" in now[planted["stale"]]) == ("stale" not in set_up.turned_down)
        assert (planted["extra"] in now) == ("extra" in set_up.turned_down or "repeated" in kind)
        again = solr.sync(rows, max_deletes=1)
        assert (again.added, again.updated, again.deleted) == (0, 0, 0)
        eventually(lambda: held(cloud, set_up))
        assert by_id() == now or again.uncompared == ("note_s",)
