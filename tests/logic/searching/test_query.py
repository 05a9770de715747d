"""What the query builder and `find` refuse, before anything is sent."""

import pickle

import pytest

import solrroute
from solrroute import facets
from solrroute import query as q
from tests.support.simulation import World

MAKERS = [
    q.exists,
    facets.terms,
    facets.stats,
    lambda field: q.term(field, 1),
    lambda field: q.any_of(field, [1]),
    lambda field: q.text("a", [field]),
    lambda field: q.knn(field, [1]),
    lambda field: q.within(field, 0, 0, 1),
    lambda field: q.has_child(q.everything(), field),
    lambda field: q.similar_to("1", field),
    q.everything().boost_by,
]


@pytest.mark.parametrize(
    "name", ["", "a b", "a:b", "*", "_query_", "_val_", "-a", "OR", "a\n", "a}"]
)
def test_a_field_name_is_never_syntax(name):
    for make in MAKERS:
        with pytest.raises(ValueError, match="not the name of a field"):
            make(name)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: q.term("a", None), "not None"),
        (lambda: q.term("a", ["x"]), r"not \['x'\]"),
        (lambda: q.term("a", float("nan")), "not a number"),
        (lambda: q.any_of("a", "xy"), "list of values"),
        (lambda: q.exists("a").boost(-1), "not negative"),
        (lambda: q.knn("v", ["1]'"]), "list of numbers"),
        (lambda: q.within("a", "1} x", 0, 1), "no latitude"),
        (lambda: q.within("a", 0, 0, "1} x"), "not negative"),
        (lambda: q.text("a b", "a", phrase_boost="1 x"), "not negative"),
        (lambda: q.fuse(q.exists("a"), q.exists("b"), weights=[1]), "one for each"),
        (lambda: q.fuse(q.exists("a"), q.exists("b")) & q.exists("c"), "stands alone"),
        (lambda: str(q.fuse(q.exists("a"), q.exists("b"))), "Only find"),
        (lambda: q.exists("a") and q.exists("b"), "combine with &"),
        (lambda: q.exists("a") & "b:c", "unsupported operand"),
    ],
)
def test_what_is_no_value_is_refused(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_queries_are_values():
    a, b = q.term("a", 1), q.between("b", "x")
    assert {a & ~b, q.term("a", "1") & ~b, pickle.loads(pickle.dumps(a & ~b))} == {a & ~b}
    assert (str(a), str(b)) == ('a:"1"', 'b:["x" TO *]')


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"filters": ["a:b"]}, "see raw"),
        ({"sort": "query({!v=secret:x}) asc"}, "not the name of a field"),
        ({"sort": "year"}, "sort names fields"),
        ({"cursor": "1.AA.00000000"}, "damaged"),
        ({"cursor": "x", "offset": 1}, "no offset"),
        ({"into": dict}, "dataclass or a pydantic model"),
        ({"params": {"rows": 1}}, "sets rows itself"),
    ],
)
def test_find_refuses(options, words):
    with solrroute.connect(world := World({}), "books", unique_key="id") as solr:
        with pytest.raises((TypeError, ValueError), match=words):
            solr.find(q.everything(), **options)
    assert world.deliveries == []


def test_find_is_hedged_around_a_stalled_node():
    with solrroute.connect(world := World({}), "books", unique_key="id") as solr:
        solr.find(q.everything())
        world.change({"stalled": ["n1"]})
        assert solr.find(q.everything()).total == solr.stats().hedges == 1
