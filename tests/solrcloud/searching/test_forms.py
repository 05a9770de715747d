"""What `find` keeps from one search for the next must never give that a wrong answer."""

import pytest

import solrroute
from solrroute import query as q
from tests.support.side_by_side import side_by_side
from tests.support.solrconfig import given

pytestmark = pytest.mark.one_version

XML = '<requestHandler name="/even" class="solr.SearchHandler"/>' + given(
    "/even", {"fq": "odd_i:0"}
)
DOCUMENTS = [{"id": str(n), "odd_i": n % 2, "tenant_s": "ab"[n // 2]} for n in range(4)]


def ids(solr, **options):
    return "".join(each["id"] for each in solr.find(q.everything(), **options).documents)


@side_by_side
def test_searches_of_different_kinds_and_views_keep_their_own_forms(cloud):
    solr = cloud.create(2, 1, xml=XML)
    solr.add(DOCUMENTS, commit=True)
    even, tenants = solr.with_options(search_handler="even"), [q.term("tenant_s", t) for t in "ab"]
    for _ in range(2):
        assert ids(solr) == "0123"
        assert ids(solr, sort="id desc") == "3210"
        assert ids(solr, params={"fq": "odd_i:1"}) == "13"
        assert ids(solr, filters=tenants[1]) == "23"
        assert ids(even) == "02"
        assert [ids(solr.scoped(each)) for each in tenants] == ["01", "23"]
        assert solr.scoped(tenants[0]).find(q.everything()).raw["responseHeader"]["params"]["facet"]
        assert solr.find(q.everything(), fields="odd_i", limit=1).documents == [{"odd_i": 0}]


@side_by_side
def test_a_form_ends_when_the_schema_is_changed_or_the_name_moves(cloud):
    unsearchable = {"name": "kept", "type": "string", "indexed": False, "docValues": False}
    solr = cloud.create(1, 1)
    solr.request("POST", "schema", json={"add-field": unsearchable})
    with pytest.raises(solrroute.ConfigurationError, match="cannot be searched"):
        solr.find(q.term("kept", "a"))
    solr.request("POST", "schema", json={"replace-field": {**unsearchable, "indexed": True}})
    assert solr.find(q.term("kept", "a")).total == 0

    cloud.create(1, 1, name=cloud.into, xml=XML).request(
        "POST", "schema", json={"add-field": unsearchable}
    )
    solr.cluster.admin.set_alias(alias := f"{cloud.name}alias", cloud.name)
    aliased = solr.cluster.client(alias)
    assert aliased.find(q.term("kept", "a")).total == 0
    solr.cluster.admin.set_alias(alias, cloud.into)
    assert aliased.cluster.collection(alias).name == cloud.into
    with pytest.raises(solrroute.ConfigurationError, match="cannot be searched"):
        aliased.find(q.term("kept", "a"))
