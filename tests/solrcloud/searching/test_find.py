"""Queries and `find` on real Solr, held against plain Python."""

import bisect
import functools
import operator
import runpy
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from random import Random
from uuid import UUID

import pysolr
import pytest
from fastapi.testclient import TestClient
from hypothesis import example, given, settings
from hypothesis import strategies as st

import solrroute
from solrroute import facets
from solrroute import query as q
from tests.support import ROOT
from tests.support.solrconfig import chain
from tests.support.solrconfig import given as defaults
from tests.support.truth import searchable

SYNTAX = [
    *r'\+-!():^[]"{}~*?|&/;=$,<>#%' + "' \t\r\n\0\u3000\u2028é\U0001f600",
    *["AND", "OR", "NOT", "TO", "${x}", "{!func}", "\\u0041", "/*", "*:*", "a", "b", "1"],
    *["secret_s:hush", "_query_:", "_val_:", "{!lucene df=secret_s}hush", "hush"],
]
_chance = Random(1)
STRINGS = sorted(
    {"", *SYNTAX, *("".join(_chance.choices(SYNTAX, k=_chance.randint(2, 5))) for _ in range(250))}
)
DAY = datetime(2020, 1, 1, tzinfo=UTC)
BOOKS = [
    {
        "id": f"b{n:02}",
        "n_i": n - 5,
        "genre_s": "abc"[n % 3],
        "at_dt": DAY + timedelta(days=n),
        "note_s": "2020-01-01T00:00:00Z",
        "title_t": ["Dune Messiah", "<b>Messiah</b> of & Dune", "Emma", "Dune"][n % 4],
        "secret_s": "hush",
        "vector": [1.0, float(n)],
        **({"sold_b": n % 2 == 0} if n % 5 else {}),
    }
    for n in range(30)
]
IS_BOOK = q.exists("genre_s")
LEAVES = [
    (q.term("genre_s", "a"), lambda b: b["genre_s"] == "a"),
    (q.term("n_i", -3), lambda b: b["n_i"] == -3),
    (q.term("sold_b", False), lambda b: b.get("sold_b") is False),
    (q.term("title_t", "!!"), lambda b: False),
    (q.any_of("n_i", range(-300, 18)), lambda b: b["n_i"] < 18),
    (q.any_of("genre_s", "a b".split()), lambda b: b["genre_s"] != "c"),  # noqa: SIM905
    (q.any_of("id", []), lambda b: False),
    (q.between("n_i", None, 4), lambda b: b["n_i"] <= 4),
    (q.between("at_dt", date(2020, 1, 9), DAY + timedelta(20)), lambda b: 3 <= b["n_i"] <= 15),
    (q.between("n_i", 3, 9, low_included=False, high_included=False), lambda b: 3 < b["n_i"] < 9),
    (q.between("at_dt", date(2020, 1, 9), low_included=False), lambda b: b["n_i"] > 3),
    (q.between("at_dt", None, date(2020, 1, 9), high_included=False), lambda b: b["n_i"] < 3),
    (q.exists("sold_b"), lambda b: "sold_b" in b),
    (q.prefix("title_t", "Mess"), lambda b: "Mess" in b["title_t"]),
    (q.match("title_t", "messiah - dune"), lambda b: "Mess" in b["title_t"]),
    (q.phrase("title_t", "dune messiah"), lambda b: b["title_t"] == "Dune Messiah"),
    (q.text("emma messiah", ["title_t", "n_i"]), lambda b: b["title_t"] != "Dune"),
    (q.text("dune messiah", "title_t", all_words=True), lambda b: "Mess" in b["title_t"]),
    (q.text("?", "title_t"), lambda b: False),
    (
        q.raw("-genre_s:(a OR b) -n_i:[0 TO 9]"),
        lambda b: b["genre_s"] == "c" and not 0 <= b["n_i"] <= 9,
    ),
    (q.raw("{!frange l=20}n_i"), lambda b: b["n_i"] >= 20),
    (q.everything(), lambda b: True),
]
TREES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        inner.map(lambda x: (~x[0], lambda b: not x[1](b)))
        | inner.map(lambda x: (x[0].boost(2.5), x[1]))
        | inner.map(lambda x: (x[0].boost_by("n_i"), x[1]))
        | st.builds(lambda x, y: (x[0] & y[0], lambda b: x[1](b) and y[1](b)), inner, inner)
        | st.builds(lambda x, y: (x[0] | y[0], lambda b: x[1](b) or y[1](b)), inner, inner)
    ),
    max_leaves=8,
)
TYPED = st.lists(st.sampled_from(SYNTAX) | st.text(max_size=3), max_size=8).map("".join)


@pytest.fixture(scope="module")
def solr(shared_collection, _solr_cloud):
    """Its handler's defaults are as unhelpful as an operator could make them."""
    unhelpful = {"defType": "edismax", "q.op": "AND", "qf": "secret_s", "hl.encoder": "html"}
    xml = '<requestHandler name="/shop" class="solr.SearchHandler"/>' + defaults("/shop", unhelpful)
    xml += chain("keeping-blanks", "LogUpdateProcessor")
    with (
        shared_collection(2, 1, xml=xml) as name,
        solrroute.connect(_solr_cloud.source, name, search_handler="shop") as solr,
    ):
        vector = {"name": "vector", "class": "solr.DenseVectorField", "vectorDimension": 2}
        field = {"name": "vector", "type": "vector"}
        solr.request("POST", "schema", json={"add-field-type": vector, "add-field": field})
        strings = [{"id": f"s{n}", "value_ss": [each]} for n, each in enumerate(STRINGS)]
        solr.add(strings, params={"update.chain": "keeping-blanks"})
        solr.add(BOOKS, commit=True)
        yield solr


def ids(solr, query, **options):
    return {each["id"] for each in solr.find(query, fields="id", limit=1000, **options).documents}


@pytest.mark.one_version
def test_any_string_finds_exactly_itself(solr, solr_cloud):
    held = searchable(solr_cloud, solr.collection_name)
    values = {id_: each["value_ss"][0] for id_, each in held.items() if "value_ss" in each}
    assert sorted(values.values()) == STRINGS
    plain = pysolr.Solr(solr.url)
    for number, (id_, value) in enumerate(values.items()):
        assert ids(solr, q.term("value_ss", value)) == {id_}, value
        others = [
            (q.between("value_ss", value, value), operator.eq),
            (q.prefix("value_ss", value), str.startswith),
            (q.any_of("value_ss", [value, *map(str, range(1000, 1300))]), operator.eq),
        ]
        for query, holds in others if value in ("", *SYNTAX) else [others[number % 3]]:
            found = plain.search("*:*", fq=str(query), fl="id", rows=1000)
            wanted = {id_ for id_, each in values.items() if holds(each, value)}
            assert {each["id"] for each in found} == wanted, query


@settings(max_examples=120)
@given(TREES)
def test_any_tree_means_what_it_says(solr, tree):
    query, holds = tree
    wanted = {book["id"] for book in BOOKS if holds(book)}
    assert ids(solr, query, filters=[IS_BOOK]) == wanted
    assert {each["id"] for each in solr.search(IS_BOOK, fq=query, rows=50)} == wanted


@settings(max_examples=120)
@given(TYPED)
@example("*:*")
@example("secret_s:hush")
@example("\ud800")
def test_no_text_fails_or_reaches_another_field(solr, typed):
    """Only the books have a secret, and no book has these fields."""
    fields = {"other_t": 2, "value_ss": 1, "other_i": 1, "other_dt": 1, "a_t": 1, "b_t": 1}
    query = q.text(typed, fields) | q.text(typed, fields, all_words=True)
    forgiving = q.text(
        typed,
        ["other_t", "other_i"],
        all_words=len(typed) % 2,
        typos=True,
        prefix_last=True,
        phrase_boost=2,
    )
    query |= forgiving.boost_by("n_i") | q.has_child(
        q.term("value_ss", typed.encode(errors="replace")), "kids"
    )
    assert ids(solr, query & IS_BOOK) == set()
    assert solr.search(query, fq=IS_BOOK).hits == 0


@pytest.mark.parametrize("all_words", [False, True])
@pytest.mark.parametrize("piece", ["w{} ", "w{}-", "{} 東", "("])
def test_the_longest_text_that_is_taken_is_within_solrs_limit(solr, piece, all_words):
    def is_refused(count):
        try:
            made[count] = q.text(
                "".join(map(piece.format, range(count))), fields, all_words=all_words
            )
        except solrroute.ConfigurationError as error:
            return "too long" in str(error) or "longer than" in str(error)
        return False

    made, fields = {}, ["title_t", "a_t", "n_i"]
    longest = bisect.bisect(range(20_000), False, key=is_refused) - 1
    assert 10 < longest < 19_999
    solr.find(made[longest] & IS_BOOK)


def test_long_lists_and_deletes(solr, solr_cloud):
    key = UUID(int=7)
    doomed = [{"id": n, "key_s": key, "odd_s": "${x}\\"} for n in range(3)]
    solr.add(doomed, commit=True)
    many = q.any_of("id", [0, *(f"no-{n}" for n in range(50_000))])
    assert ids(solr, many) == {"0"}
    assert ids(solr, functools.reduce(operator.or_, (q.term("id", n) for n in range(900)))) == {
        *"012"
    }
    solr.delete(q=many)
    solr.delete(q=q.any_of("id", []))
    solr.delete(q=IS_BOOK & q.match("title_t", "!!"), commit=True)
    assert ids(solr, q.term("key_s", key)) == {"1", "2"}
    pysolr.Solr(solr.url).delete(q=str(q.term("odd_s", "${x}\\")), commit=True)
    assert len(searchable(solr_cloud, solr.collection_name)) == len(BOOKS) + len(STRINGS)


def test_filters_apply_before_the_nearest_are_chosen(solr):
    near, late = q.knn("vector", [1, 0], top_k=1), q.between("n_i", 15)
    [first] = {frozenset(ids(solr, near & late)), frozenset(ids(solr, near, filters=[late]))}
    assert first == {"b20"}
    assert "b00" in ids(solr, near)
    assert ids(solr, near.boost(2) | q.term("id", "b29"), filters=late) == first | {"b29"}
    assert {each["id"] for each in solr.search(near & IS_BOOK, fq=[late, None])} == first


def test_search_leaves_out_none_and_encodes_dates_and_mappings(solr):
    how = {"json.facet": {"a": {"type": "query", "q": q.term("genre_s", "a"), "limit": None}}}
    results = solr.search(IS_BOOK, fq=None, **how)
    assert (results.hits, results.raw_response["facets"]["a"]["count"]) == (30, 10)
    assert solr.search(IS_BOOK, fq="{!field f=at_dt v=$day}", day=DAY).hits == 1


def test_documents_have_real_dates_or_the_callers_class(solr):
    @dataclass
    class Book:
        id: str
        at_dt: datetime
        sold_b: bool | None

    page = solr.find(q.term("id", "b00"))
    assert page.documents[0].items() >= BOOKS[0].items()
    assert page.raw["response"]["docs"][0]["at_dt"] == BOOKS[0]["note_s"]
    page = solr.find(IS_BOOK, into=Book, sort="n_i asc", limit=2)
    assert page.documents == [Book("b00", DAY, None), Book("b01", DAY + timedelta(1), False)]


def test_facets_are_typed_and_keep_their_shape(solr):
    def counts(facet):
        return [(bucket.value, bucket.count) for bucket in facet.buckets]

    inner = {"count": facets.stats("at_dt"), "sold": facets.terms("sold_b", order="value")}
    wanted = {
        "genre": facets.terms("genre_s", multi_select=True, facets=inner),
        "chosen": facets.terms("genre_s"),
        "when": facets.ranges("at_dt", DAY, DAY + timedelta(25), timedelta(15), facets=inner),
        "n": facets.ranges("n_i", -5, 25, 20),
        "kinds": facets.queries({1: q.term("genre_s", "a"), 2: ~IS_BOOK}, multi_select=True),
        "stats": facets.stats("n_i"),
    }
    only_b = [q.term("genre_s", "b") | q.term("genre_s", "it's"), q.between("n_i", None, 100)]
    found = solr.find(IS_BOOK, filters=only_b, facets=wanted).facets
    assert counts(found["genre"]) == [("a", 10), ("b", 10), ("c", 10)]
    assert counts(found["genre"].buckets[0].facets["sold"]) == [(False, 4), (True, 4)]
    assert found["genre"].buckets[2].facets["count"].stats["min"] == DAY + timedelta(2)
    assert counts(found["chosen"]) == [("b", 10)]
    assert counts(found["when"]) == [(DAY, 5), (DAY + timedelta(15), 3)]
    assert counts(found["n"]) == [(-5, 7), (15, 3)]
    assert counts(found["kinds"]) == [(1, 10), (2, 0)]
    assert found["stats"].stats == {"count": 10, "min": -4, "max": 23, "sum": 95, "mean": 9.5}

    empty = solr.find(q.any_of("id", []), facets=wanted).facets
    assert counts(empty["genre"]) == []
    assert counts(empty["when"]) == [(DAY, 0), (DAY + timedelta(15), 0)]
    assert counts(empty["kinds"]) == [(1, 0), (2, 0)]
    nothing = {"count": 0, "min": None, "max": None, "sum": 0, "mean": None}
    assert empty["stats"].stats == empty["when"].buckets[0].facets["count"].stats == nothing


def test_highlights_are_escaped_but_for_our_marks(solr):
    query = q.text("messiah", "title_t") & q.term("id", "b01") | q.knn("vector", [1, 0], 1)
    page = solr.find(query, highlight=["title_t", "note_s"], fields=["n_i"])
    snippet = "&lt;b&gt;<mark>Messiah</mark>&lt;/b&gt; of &amp; Dune"
    assert page.highlights["b01"] == {"title_t": [snippet], "note_s": []}


@pytest.mark.parametrize("sort", [None, "genre_s desc"])
def test_pages_by_cursor_and_by_offset_are_the_same(solr, sort):
    by_cursor, find = [], functools.partial(solr.find, IS_BOOK, sort=sort, limit=7)
    while not by_cursor or by_cursor[-1].next_cursor:
        by_cursor.append(find(cursor=by_cursor[-1].next_cursor if by_cursor else None))
    assert [page.documents for page in by_cursor] == [
        find(offset=n).documents for n in range(0, 30, 7)
    ]
    assert len({each["id"] for page in by_cursor for each in page.documents}) == 30
    with pytest.raises(ValueError, match="another sort"):
        solr.find(IS_BOOK, sort="n_i asc", cursor=by_cursor[0].next_cursor)


def test_a_partial_result_says_so(solr):
    slow = q.raw("{!func}sleep(20,1)") & IS_BOOK
    assert solr.find(slow, params={"timeAllowed": 1}).is_partial
    assert not solr.find(IS_BOOK).is_partial


@pytest.mark.one_version
def test_the_fastapi_example(solr_cloud, make_solr_collection, monkeypatch):
    monkeypatch.setenv("SOLR_SOURCE", solr_cloud.source)
    monkeypatch.setenv("SOLR_COLLECTION", make_solr_collection(2))
    example = runpy.run_path(ROOT / "docs/examples/fastapi_search.py")
    example["load"]()
    with TestClient(example["app"]) as client:

        def search(shop="acme", **params):
            return client.get(f"/{shop}/search", params=params)

        def names(shop="acme", **params):
            return [each["name"] for each in search(shop, **params).json()["products"]]

        found = search(q="runing shoe").json()
        assert [(each["name"], each["variants"]) for each in found["products"]] == [
            ("Running shoe", 3),
            ("Hiking boot", 2),
        ]
        assert (found["did_you_mean"], found["total"]) == ("running shoe", 2)
        assert (
            search(q="shoe", brand="Crag").json()["brands"]
            == found["brands"]
            == {"Crag": 1, "Stride": 1}
        )
        assert names("bolt", q="shoe") == ["Canvas sneaker"]
        assert names(q="ten") == ["Dome tent"]
        assert (names(q="footwear"), names("bolt", q="footwear", by_meaning=True)[0]) == (
            [],
            "Canvas sneaker",
        )
        [close] = search(q="shoe", lat=48.87, lon=2.35).json()["products"]
        assert (close["name"], round(close["km"], 1)) == ("Hiking boot", 1.1)
        assert search(q="a " * 3000).status_code == 400
        for typed in (*SYNTAX, *STRINGS[::10], "foo AND"):
            assert search(q=typed, brand=typed, by_meaning=len(typed) % 2).status_code == 200, typed
            assert search(cursor=typed).status_code == (200 if typed in ("", "*") else 400)
