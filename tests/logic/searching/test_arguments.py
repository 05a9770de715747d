"""What a search makes of its arguments before it sends anything."""

import enum

import pytest

import solrroute
from solrroute import query as q
from solrroute._features.searching.parameters import as_parameters
from tests.support.simulation import World

Order = enum.Enum("Order", {"NEWEST": "year_i desc"})
Word = enum.Enum("Word", {"A": "a"}, type=str)


def test_a_member_of_an_enum_stands_for_its_value():
    written = as_parameters({"sort": Order.NEWEST, "fq": [Word.A]})
    assert (written["sort"], str(written["fq"][0])) == ("year_i desc", "a")


@pytest.mark.parametrize(
    ("name", "value"), [("sort", ["a_s asc"]), ("limit", 1.0), ("offset", 0.5)]
)
def test_find_names_an_argument_of_the_wrong_type(name, value):
    with solrroute.connect(World({}), "books") as solr, pytest.raises(TypeError, match=name):
        solr.find(q.everything(), **{name: value})


def test_text_that_cannot_be_sent_is_named_without_the_other_parameters():
    with solrroute.connect(World({}), "books") as solr, pytest.raises(UnicodeError) as caught:
        solr.search("\ud800", fq="secret")
    assert caught.value.object == "\ud800"
