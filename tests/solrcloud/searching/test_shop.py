"""Relevance, places, variants, children, fusion and scopes, each against its own reckoning."""

import asyncio
import inspect
import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Annotated

import pytest

import solrroute
import solrroute.aio
from solrroute import ConfigurationError, Delete, RejectedError, facets, fields
from solrroute import query as q
from tests.support.set_ups import declaring
from tests.support.side_by_side import side_by_side
from tests.support.truth import searchable

pytestmark = pytest.mark.one_version

VECTORS = declaring("""
    <fieldType name="pair" class="solr.DenseVectorField" vectorDimension="2"
        similarityFunction="cosine"/>
    <field name="vector" type="pair"/>
""")
_chance, NOW = Random(1), datetime.now(UTC)
ITEMS = [
    {
        "id": f"g{n % 12}!{n:02}",
        "group_s": f"g{n % 12}",
        "loose_s": f"l{n % 5}",
        "tenant_s": "ab"[n % 2],
        "title_t": " ".join(
            _chance.choices(["red", "green", "wool", "scarf"], k=_chance.randint(1, 6))
        ),
        "n_i": n,
        "shop_p": f"{50 + n / 100},{10 - n / 200}",
        "vector": [math.cos(n / 25), math.sin(n / 25)],
    }
    for n in range(60)
]
WORDS = [
    {"id": "exact", "body_txt_en": "a dune of many grains, far from libraries"},
    {"id": "typo", "title_txt_en": "Tune"},
    {"id": "apart", "title_txt_en": "york is new"},
    {"id": "together", "title_txt_en": "it is new york"},
    {"id": "sold", "title_txt_en": "rank", "sold_i": 990, "out_dt": NOW - timedelta(60)},
    {"id": "zero", "title_txt_en": "rank", "sold_i": 0, "out_dt": NOW - timedelta(30)},
    {"id": "bare", "title_txt_en": "rank"},
    {
        "id": "p1",
        "kids": [
            {"id": "k1", "size_s": "S", "hue_s": "red", "parts": [{"id": "x", "size_s": "M"}]},
            {"id": "k2", "size_s": "M", "hue_s": "blue"},
        ],
    },
    {
        "id": "p2",
        "kids": [{"id": "k3", "size_s": "M", "hue_s": "red"}],
        "other": [{"id": "k4", "size_s": "S"}],
    },
]
FIELDS = {"title_txt_en": 10, "body_txt_en": 1}


@pytest.fixture(scope="module")
def solr(shared_collection, _solr_cloud):
    with (
        shared_collection(3, 2, schema=VECTORS) as name,
        solrroute.connect(_solr_cloud.source, name) as solr,
    ):
        solr.add([*WORDS, *ITEMS], commit=True)
        yield solr


def ids(solr, query, **options):
    return [each["id"] for each in solr.find(query, limit=100, **options).documents]


def scores(solr, query, **options):
    return {
        d["id"]: d["score"]
        for d in solr.find(query, fields="id,score", limit=100, **options).documents
    }


def paged(solr, query, **options):
    pages = [solr.find(query, limit=7, **options)]
    while pages[-1].next_cursor:
        pages.append(solr.find(query, limit=7, cursor=pages[-1].next_cursor, **options))
    return pages


def test_typos_prefixes_and_phrases(solr):
    assert ids(solr, q.text("dune", FIELDS, typos=True)) == ["exact", "typo"]
    assert ids(solr, q.text("dnue", FIELDS)) == []
    assert ids(solr, q.text("dnue of grian", FIELDS, all_words=True, typos=True)) == ["exact"]
    assert ids(solr, q.text("dune gra", FIELDS, all_words=True, prefix_last=True)) == ["exact"]
    assert ids(solr, q.text("gra ", FIELDS, prefix_last=True)) == []
    plain, boosted = (
        scores(solr, q.text("new york", FIELDS, phrase_boost=each)) for each in (None, 5)
    )
    assert (
        boosted["apart"] == pytest.approx(plain["apart"])
        and boosted["together"] > 2 * plain["together"]
    )


def test_boosts_by_a_number_and_by_age(solr):
    ranked = q.any_of("id", ["sold", "zero", "bare"])
    plain = scores(solr, ranked)

    def factors(query):
        return {id_: score / plain[id_] for id_, score in scores(solr, query).items()}

    assert factors(ranked.boost_by("sold_i")) == pytest.approx({"sold": 3, "zero": 1, "bare": 1})
    by_age = factors(ranked.boost_by("out_dt", half_life=timedelta(30)))
    assert (by_age["sold"], by_age["zero"]) == pytest.approx((1 / 3, 1 / 2), 0.01)
    assert 0 < by_age["bare"] < 0.01
    with pytest.raises(ConfigurationError, match="a date with half_life"):
        solr.find(ranked.boost_by("out_dt"))


def test_suggestions_are_whole_words_with_hits(solr):
    def suggested(typed, **options):
        return solr.find(q.text(typed, FIELDS, all_words=True), suggest=True, **options).suggestion

    assert suggested("the Dnue of librareis") == "the dune of libraries"
    assert [suggested(each) for each in ("the dune", "qqqqq", "dnue york", "")] == [None] * 4
    assert suggested("zune", filters=q.term("id", "typo")) == "tune"


def test_places(solr):
    def km(item):
        lat, lon = map(math.radians, map(float, item["shop_p"].split(",")))
        there = math.radians(50.3), math.radians(9.8)
        half = (
            math.sin((lat - there[0]) / 2) ** 2
            + math.cos(lat) * math.cos(there[0]) * math.sin((lon - there[1]) / 2) ** 2
        )
        return 2 * 6371.0088 * math.asin(math.sqrt(half))

    wanted = {item["id"]: km(item) for item in sorted(ITEMS, key=km) if km(item) <= 15}
    pages = paged(
        solr, q.within("shop_p", 50.3, 9.8, km=15), near=("shop_p", 50.3, 9.8), fields="n_i"
    )
    found = {id_: distance for page in pages for id_, distance in page.distances.items()}
    assert [*found] == [*wanted] and found == pytest.approx(wanted, abs=0.01)
    assert pages[0].documents[0].keys() == {"n_i"}
    assert solr.find(q.term("id", "bare"), near=("shop_p", 0, 0)).distances == {}


def test_collapsing_gives_each_group_once_or_refuses(solr):
    matching = [item for item in ITEMS if "red" in item["title_t"]]
    sizes = Counter(item["group_s"] for item in matching)
    heads = {item["group_s"]: item for item in matching}  # the last has the highest number
    how = {"collapse": "group_s", "sort": "n_i desc", "facets": {"t": facets.terms("tenant_s")}}
    pages = paged(solr, q.text("red", "title_t") | q.term("id", "bare"), **how)
    found = {id_: size for page in pages for id_, size in page.groups.items()}
    assert found == {item["id"]: sizes[group] for group, item in heads.items()} | {"bare": 1}
    assert pages[0].total == len(found) == sum(len(page.documents) for page in pages)
    assert {b.value: b.count for b in pages[0].facets["t"].buckets} == Counter(
        h["tenant_s"] for h in heads.values()
    )
    sidebar = {"n": facets.terms("loose_s", 3, multi_select=True)}
    chosen = q.term("loose_s", "l1")
    page = solr.find(q.text("red", "title_t"), filters=chosen, collapse="group_s", facets=sidebar)
    groups = Counter(loose for loose, _ in {(i["loose_s"], i["group_s"]) for i in matching})
    counted = {each.value: each.count for each in page.facets["n"].buckets}
    assert counted.items() <= groups.items() and page.total == groups["l1"]
    assert [*counted.values()] == sorted(groups.values(), reverse=True)[:3]
    with pytest.raises(ConfigurationError, match="cannot collapse by 'n_l'. It takes"):
        solr.find(q.everything(), collapse="n_l")
    by_score = paged(solr, q.text("red", "title_t"), collapse="group_s")
    assert Counter(d["group_s"] for page in by_score for d in page.documents) == Counter(
        sizes.keys()
    )
    with pytest.raises(ConfigurationError, match="lies on several shards"):
        solr.find(q.everything(), collapse="loose_s", limit=1)


def test_parents_are_found_by_one_child(solr):
    def parents(child, label="kids"):
        return sorted(ids(solr, q.has_child(child, label)))

    assert parents(q.term("size_s", "M") & q.term("hue_s", "red")) == ["p2"]
    assert parents(q.term("size_s", "S")) == ["p1"]
    assert parents(q.everything()) == parents(~q.term("hue_s", "green")) == ["p1", "p2"]
    assert parents(q.has_child(q.term("size_s", "M"), "parts") & q.term("hue_s", "red")) == ["p1"]
    assert parents(q.has_child(q.term("size_s", "M"), "parts") & q.term("hue_s", "blue")) == []


def test_similar_documents_come_from_all_shards(solr):
    words = set(ITEMS[0]["title_t"].split())
    alike = {item["id"] for item in ITEMS[1:] if words & set(item["title_t"].split())}
    assert set(ids(solr, q.similar_to(ITEMS[0]["id"], ["title_t"]))) == alike


def test_fusion_scales_each_list_over_the_whole_collection(solr):
    def scaled(found):
        low, high = min(found.values()), max(found.values())
        return {id_: (score - low) / (high - low) for id_, score in found.items()}

    text, vector, own = q.text("red wool", "title_t"), [0.3, 1], q.term("tenant_s", "a")
    cosines = {
        i["id"]: sum(map(float.__mul__, i["vector"], map(float, vector)))
        for i in ITEMS
        if i["tenant_s"] == "a"
    }
    nearest = scaled(dict(Counter(cosines).most_common(8)))
    by_text = scaled(scores(solr, text, filters=own))
    wanted = {i: 0.25 * by_text.get(i, 0) + 0.75 * nearest.get(i, 0) for i in by_text | nearest}
    fused = q.fuse(text, q.knn("vector", vector, top_k=8), weights=[1, 3])
    pages = paged(
        solr,
        fused,
        filters=own,
        fields="id,score",
        highlight="title_t",
        facets={"t": facets.terms("tenant_s")},
    )
    found = [(each["id"], each["score"]) for page in pages for each in page.documents]
    assert len(found) == len(wanted) == pages[0].total == pages[0].facets["t"].buckets[0].count
    assert dict(found) == pytest.approx(wanted, abs=0.001)
    assert [score for _, score in found] == sorted(dict(found).values(), reverse=True)
    assert "<mark>" in str(pages[0].highlights)


OURS = {"id": "ours", "tenant_s": "a", "title_t": "shared alpha", "vector": [1, 0]}
THEIRS = {"id": "theirs", "tenant_s": "b", "title_t": "shared secret", "vector": [0, 1]}
MULTI = {"t": facets.terms("tenant_s", multi_select=True)}
# Each must give nothing of the other tenant's, and change nothing of it.
CONFINED = {
    "search": lambda view: (
        view.search("*:*", facet="true", **{"facet.field": "tenant_s"}).raw_response
    ),
    "find": lambda view: [
        view.find(q.everything(), filters=q.term("tenant_s", "a"), facets=MULTI).facets,
        view.find(q.text("secrte", "title_t"), suggest=True).suggestion,
        view.find(q.fuse(q.text("shared", "title_t"), q.knn("vector", [0, 1], 1))).documents,
        view.find(q.similar_to("ours", "title_t")).documents,
    ],
    "get": lambda view: [view.get("theirs"), view.get(["ours", "theirs"])],
    "scan": lambda view: [*view.scan(), *view.scan(fields="id"), *view.scan(reindexable=True)],
    "diff": lambda view: list(view.diff([])),
    "sync": lambda view: view.sync([OURS | {"n_i": 1}], max_deletes=1),
    "add": lambda view: view.add([OURS, {"id": "ours", "n_i": {"inc": 1}}]),
    "modify": lambda view: view.modify("theirs", lambda each: each | {"n_i": 1}),
    "index": lambda view: view.index([OURS, Delete("theirs")]),
    "indexer": lambda view: view.indexer().close(),
    "delete": lambda view: [view.delete("theirs"), view.delete(q="title_t:secret")],
    "commit": lambda view: view.commit(),
    "scoped": lambda view: view.scoped(q.term("tenant_s", "b")).search("*:*").docs,
    "with_options": lambda view: view.with_options(timeout=100).search("*:*").docs,
}
WITHOUT_DOCUMENTS = {
    "close",
    "set_observer",
    "stats",
    "watch_active_node",
    "collection",
    "events",
    "watch",
}


@side_by_side
def test_no_method_of_a_scoped_view_reaches_past_its_filter(cloud):
    solr = cloud.create(3, 2, schema=VECTORS)
    solr.add([OURS, THEIRS], commit=True)
    before, view = (
        searchable(cloud.sandbox, cloud.name)["theirs"],
        solr.scoped(q.term("tenant_s", "a")),
    )
    for name, use in CONFINED.items():
        shown = repr(use(view))
        assert not any(word in shown for word in ("theirs", "secret", "'b'")), (name, shown)
    assert (
        view.find(q.knn("vector", [0, 1], 1)).documents[0]["id"] == view.get("ours")["id"] == "ours"
    )

    async def refuse_the_others():
        async with solrroute.aio.connect(cloud.source, cloud.name) as twin:
            for client in (view, twin.scoped(q.term("tenant_s", "a"))):
                methods = dict(inspect.getmembers(type(client), inspect.isfunction))
                for name in (
                    {n for n in methods if n[0] != "_"} - CONFINED.keys() - WITHOUT_DOCUMENTS
                ):
                    with pytest.raises(ConfigurationError, match="A scoped view has no"):
                        await getattr(client, name)()
                with pytest.raises(ConfigurationError, match="A scoped view has no admin"):
                    _ = client.admin

    asyncio.run(refuse_the_others())
    for params in (
        {"q": "{!join from=id to=id}*:*"},
        {"fl": "x:[subquery]"},
        {"shards": "x"},
        {"facet.mincount": 0},
        {"facet.field": "{!ex=a}id"},
        {"json.facet": "{}"},
        {"q": '_query_:"x"'},
    ):
        with pytest.raises(ConfigurationError, match="cannot keep"):
            view.search(**{"q": "*:*", **params})
    with pytest.raises(RejectedError, match="no document 'theirs'"):
        view.find(q.similar_to("theirs", "title_t"))
    bad = [
        THEIRS | {"tenant_s": "a"},
        {"id": "theirs", "n_i": {"set": 1}},
        {"id": "new"},
        {"id": "new", "n_i": {"inc": 1}},
        {"id": "new", "tenant_s": ["a", "b"]},
        {"id": "ours", "tenant_s": {"set": "b"}},
        {"id": "new", "tenant_s": "a", "kids": [{"id": "kid", "tenant_s": "b"}]},
        {"id": "new", "tenant_s": "a", "kids": [{"id": "theirs"}]},
    ]
    for document in bad:
        with pytest.raises(RejectedError, match="the scope"):
            view.add(document)
    report = view.index([*bad, {"id": "good", "tenant_s": "a"}], commit=True)
    assert (report.indexed, len(report.failed)) == (1, len(bad))
    assert [each.id for each in view.sync([THEIRS | {"tenant_s": "a"}], max_deletes=1).failed] == [
        "theirs"
    ]
    assert searchable(cloud.sandbox, cloud.name) == {"theirs": before}


@dataclass
class Line:
    id: str
    note: str


@dataclass
class Order:
    id: str
    tenant: str
    title: Annotated[str, fields.Text("text_en")] = ""
    lines: list[Line] = field(default_factory=list)


@side_by_side
def test_a_tenants_children_stay_with_their_parent(cloud):
    solr = cloud.create()
    solr.admin.migrate(cloud.name, Order)
    one, other = (solr.scoped(q.term("tenant", each)) for each in "ab")
    secret, plain = Order("a1", "a", lines=[Line("a1x", "secret")]), Order("b1", "b")
    one.add(secret, commit=True)
    assert solr.modify("a1x", lambda line: Line(line.id, "kept"), into=Line, route="a1")
    assert one.get("a1", into=Order).lines == [Line("a1x", "kept")]
    one.add(secret)
    other.add(plain, commit=True)
    one.delete(q=q.everything(), commit=True)
    assert searchable(cloud.sandbox, cloud.name).keys() == {"b1"}

    solr.add([secret, plain], commit=True)  # into one segment
    solr.delete(q="id:a1", commit=True)
    assert other.get("b1", into=Order) == plain
    assert other.find(q.everything(), into=Order, fields="id,tenant,lines").documents == [plain]


@side_by_side
def test_typos_and_prefixes_find_stemmed_words_in_a_migrated_collection(cloud):
    def hits(typed, name="title", **how):
        return solr.find(q.text(typed, name, **how)).total

    solr = cloud.create()
    solr.admin.migrate(cloud.name, Order)
    solr.add(Order("1", "AB-123", "Running at the university of İstanbul"), commit=True)
    assert [hits(each, typos=True) for each in ("runnimg", "univresity", "İstanbol")] == [1] * 3
    assert [hits(each, prefix_last=True) for each in ("runni", "universit", "İst")] == [1] * 3
    assert hits("AB-1", "tenant", prefix_last=True) == hits("runs") == 1
