"""What stops a rebuild, and what moves with the name."""

import asyncio
import shutil

import pytest
import requests

import solrroute
import solrroute.aio
from solrroute import RebuildError
from tests.support import eventually
from tests.support.command import run_cli
from tests.support.relay import NO_REPLY, Relays
from tests.support.set_ups import BOOKS, SKIPPING, TITLE_TO_TEXT, VERSIONED, books_with, declaring
from tests.support.side_by_side import side_by_side
from tests.support.truth import replicas_of, searchable

pytestmark = pytest.mark.one_version

MANAGED = declaring("""
    <fieldType name="managed" class="solr.TextField"><analyzer>
      <tokenizer name="standard"/><filter name="managedStop" managed="en"/>
    </analyzer></fieldType>
""")
DICTIONARIES = """
    <searchComponent name="suggest" class="solr.SuggestComponent"><lst name="suggester">
      <str name="name">titles</str><str name="field">title_t</str>
      <str name="dictionaryImpl">DocumentDictionaryFactory</str>
      <str name="suggestAnalyzerFieldType">text_general</str>
      <str name="lookupImpl">AnalyzingLookupFactory</str><str name="buildOnStartup">false</str>
    </lst></searchComponent>
    <searchComponent name="spelling" class="solr.SpellCheckComponent"><lst name="spellchecker">
      <str name="name">words</str><str name="field">title_t</str>
      <str name="classname">solr.IndexBasedSpellChecker</str>
    </lst></searchComponent>
    <requestHandler name="/words" class="solr.SearchHandler">
      <arr name="components"><str>suggest</str><str>spelling</str></arr>
    </requestHandler>
"""


def filled(cloud, documents=BOOKS, **how):
    (solr := cloud.create(**how)).index(documents, commit=True)
    return solr


def once(action):
    """A `transform` that does something as the copy begins."""
    actions = [action]
    return lambda document: (actions and actions.pop()(), document)[1]


def values(cloud, name):
    return {id_: each.get(name) for id_, each in searchable(cloud.sandbox, cloud.name).items()}


@side_by_side
@pytest.mark.parametrize("how", [{"documents": []}, {"transform": lambda document: None}])
def test_too_few_documents_do_not_go_live(cloud, how):
    admin = filled(cloud).admin
    with pytest.raises(RebuildError, match="has 0 documents, and .* has 20 and goes on serving"):
        admin.rebuild(cloud.name, cloud.into, **how)
    assert len(searchable(cloud.sandbox, cloud.name)) == 20
    assert admin.rebuild(cloud.name, cloud.into, min_ratio=0, **how).verified == 0
    assert searchable(cloud.sandbox, cloud.name) == {}


@side_by_side
def test_a_field_that_the_new_schema_loses_is_named_and_may_be_dropped(cloud):
    admin = filled(cloud, books_with(note_s="kept"), schema=TITLE_TO_TEXT).admin
    admin.upload_configset(
        cloud.into, cloud.config_with(schema=declaring('<field name="note_s" type="ignored"/>'))
    )
    with pytest.raises(RebuildError, match="_text_ is in 0 of 20; note_s is in 0 of 20"):
        admin.rebuild(cloud.name, cloud.into, configset=cloud.into)
    cloud.http("update", [BOOKS[0]])  # the pause has ended
    flags = "--into", cloud.into, "--configset", cloud.into, "--min-ratio", "1"
    done = run_cli(
        "rebuild", cloud.source, cloud.name, *flags, "--drop", "note_s", "--drop", "_text_"
    )
    assert "20 read back and found equal" in done.stdout
    phases = [line.partition(",")[0] for line in done.stderr.splitlines()]
    assert phases[:3] == ["reading the copy", "copying", "checking"]
    assert "pausing" in phases
    assert set(values(cloud, "note_s").values()) == {None}


@side_by_side
@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("", "'code' is text in .* guessed"),
        ('<field name="code" type="plongs"/>', "'0' differs in code"),
    ],
)
def test_text_does_not_become_another_number(cloud, field, words):
    solr = filled(cloud, [{"id": "0", "code": "A1"}])
    solr.add({"id": "0", "code": "01234"}, commit=True)
    solr.admin.upload_configset(cloud.into, cloud.config_with(schema=declaring(field)))
    with pytest.raises(RebuildError, match=words):
        solr.admin.rebuild(cloud.name, cloud.into, configset=cloud.into)
    assert values(cloud, "code") == {"0": ["01234"]}


@side_by_side
def test_a_field_that_is_first_used_during_the_copy_is_kept_or_named(cloud):
    hidden = 'type="string" stored="false" useDocValuesAsStored="false"'
    fields = f'<field name="hidden" {hidden}/><dynamicField name="*_hid" {hidden}/>'
    # Most are read after the first has been transformed.
    many = [{"id": f"{n:04}"} for n in range(2000)]
    solr = filled(cloud, many, schema=declaring(fields))
    scan = iter(solr.scan(reindexable=True))
    next(scan)
    solr.add({"id": "1998", "a_hid": "x"}, commit=True)
    with pytest.raises(solrroute.ConfigurationError, match="missed values of a_hid"):
        list(scan)
    transform = once(lambda: solr.add({"id": "1999", "hidden": "x"}, commit=True))
    solr.admin.rebuild(cloud.name, cloud.into, transform=transform)
    assert solr.search("hidden:x OR a_hid:x").hits == 2


@side_by_side
def test_a_copy_target_may_lose_only_what_its_sources_do(cloud):
    rules = '<copyField source="*_t" dest="_text_"/><copyField source="*_s" dest="_text_"/>'
    documents = [{"id": "1", "a_t": "x"}, {"id": "2", "b_s": "y", "_text_": "secret"}]
    others = [{"id": f"z{n}", "b_s": "z"} for n in range(60)]  # so that no scan looks at these two
    solr = filled(cloud, [*others[:30], *documents, *others[30:]], schema=declaring(rules))
    with pytest.raises(RebuildError, match="given to _text_ directly"):
        solr.admin.rebuild(cloud.name, cloud.into, transform=lambda each: each | {"n_i": 1})
    solr.add({"id": "2", "b_s": "y"})
    solr.admin.rebuild(cloud.name, cloud.into, drop="a_t")
    assert [each["id"] for each in solr.search("_text_:(x y)")] == ["2"]


@side_by_side
def test_changes_get_past_a_chain_that_skips_what_exists(cloud):
    solr = filled(cloud, xml=SKIPPING)
    change = [{"id": "b00", "year_i": {"set": 1}}, {"id": "b01", "year_i": {"set": None}}]
    solr.admin.rebuild(cloud.name, cloud.into, transform=once(lambda: solr.add(change)))
    assert values(cloud, "year_i") == {b["id"]: b["year_i"] for b in BOOKS} | {
        "b00": 1,
        "b01": None,
    }


@side_by_side
def test_own_documents_get_past_version_constraints(cloud):
    def documents():
        solr.add(changed)
        yield from [changed, *books[1:]]

    books = books_with(revision_l=1)
    solr, changed = filled(cloud, books, xml=VERSIONED), books[0] | {"revision_l": 2}
    assert solr.admin.rebuild(cloud.name, cloud.into, documents=documents()).caught_up == 1
    assert values(cloud, "revision_l") == {b["id"]: b["revision_l"] for b in (*books, changed)}


@side_by_side
def test_the_values_of_a_stored_field_that_became_a_copy_target_are_kept(cloud):
    solr = filled(cloud, books_with(all_ss=["own"]))
    cloud.http("schema", {"add-copy-field": {"source": "year_i", "dest": "all_ss"}})
    solr.admin.rebuild(cloud.name, cloud.into)
    assert sorted(values(cloud, "all_ss")["b00"]) == ["1960", "own"]


@side_by_side
@pytest.mark.parametrize("delete", [{"id": "brief"}, {"q": "id:brief"}], ids=["by id", "by query"])
def test_what_was_added_and_deleted_while_the_source_was_read_is_gone(cloud, delete):
    def documents():
        solr.add({"id": "brief"})
        solr.delete(**delete)
        yield from [*BOOKS, {"id": "brief"}, {"id": "only here"}]

    solr, how = filled(cloud), {}
    if "q" in delete:
        with pytest.raises(RebuildError, match="whether it was deleted meanwhile. Give fetch="):
            solr.admin.rebuild(cloud.name, cloud.into, documents=documents())
        how = {"fetch": lambda ids: [{"id": id_} for id_ in ids if id_ != "brief"]}
    solr.admin.rebuild(cloud.name, cloud.into, documents=documents(), **how)
    assert values(cloud, "id").keys() == {"only here", *(book["id"] for book in BOOKS)}


@side_by_side
def test_a_none_among_asynchronous_documents_is_an_error(cloud):
    async def documents():
        for document in [None, *BOOKS]:
            yield document

    async def main():
        async with solrroute.aio.connect(cloud.source, cloud.name) as solr:
            await solr.admin.rebuild(cloud.name, cloud.into, documents=documents())

    cloud.create()
    with pytest.raises(RebuildError, match="documents gave NoneType in place of a document"):
        asyncio.run(main())
    assert cloud.aliases() == {}


@side_by_side
@pytest.mark.parametrize("over", ["zookeeper", "http"])
def test_aliases_properties_and_dictionaries_move_and_the_configset_is_copied(cloud, over):
    name, into, sandbox = cloud.name, cloud.into, cloud.sandbox
    filled(cloud, xml=DICTIONARIES, replicas=2)
    sandbox.admin("CREATEALIAS", name=f"{name}_first", collections=name)
    sandbox.admin("CREATEALIAS", name=f"{name}_second", collections=f"{name}_first")
    sandbox.admin("COLLECTIONPROP", name=name, propertyName="owner", propertyValue="library")
    admin = cloud.connect(source=sandbox.nodes[0].url if over == "http" else None).admin
    admin.rebuild(name, into)

    assert cloud.aliases() == {name: into, f"{name}_first": into, f"{name}_second": f"{name}_first"}
    with solrroute.ZooKeeperAccessor(cloud.source) as zookeeper:
        assert (
            b'"library"' in zookeeper.client().get(f"/collections/{into}/collectionprops.json")[0]
        )
    asked = {
        "suggest": "true",
        "suggest.dictionary": "titles",
        "suggest.q": "du",
        "distrib": "false",
    }
    asked |= {"spellcheck": "true", "spellcheck.dictionary": "words", "spellcheck.q": "dunes"}
    for replica in replicas_of(sandbox, into):
        found = requests.get(f"{replica['url']}/words", asked).json()
        assert found["suggest"]["titles"]["du"]["numFound"]
        assert found["spellcheck"]["suggestions"][1]["suggestion"] == ["dune"]
    # The overseer must have made each change itself, or it would now repeat others.
    sandbox.admin("MODIFYCOLLECTION", collection=name, **{"property.any": "change"})
    logs = "".join((node.folder / "logs/solr.log").read_text() for node in sandbox.nodes)
    assert f"BadVersion for /collections/{name}/" not in logs
    cloud.http("schema", {"add-field": {"name": "added", "type": "string"}})
    for replica in replicas_of(sandbox, name):
        assert requests.get(f"{replica['url']}/schema/fields/added").status_code == 404
        assert requests.get(f"{replica['url']}/select?q=*:*").json()["response"]["numFound"] == 20


@side_by_side
def test_managed_words_move_to_a_new_configset_and_may_not_change_meanwhile(cloud):
    path = "schema/analysis/stopwords/en"
    admin = filled(cloud, schema=MANAGED).admin
    admin.upload_configset(cloud.into, cloud.config_with(schema=MANAGED))
    transform = once(lambda: cloud.http(path, ["the"], "PUT"))
    with pytest.raises(RebuildError, match="stopwords/en was changed"):
        admin.rebuild(cloud.name, cloud.into, configset=cloud.into, transform=transform)
    eventually(lambda: cloud.http(path)["wordSet"]["managedList"])
    admin.rebuild(cloud.name, cloud.into, configset=cloud.into)
    assert cloud.http(path)["wordSet"]["managedList"] == ["the"]


@side_by_side
def test_pull_replicas_have_the_last_change_when_the_name_moves(cloud):
    config = [("${solr.autoCommit.maxTime:15000}", "8000")]
    solr = filled(cloud, config=config, replicas=0, tlogReplicas=1, pullReplicas=1)
    transform = once(lambda: solr.add(BOOKS[0] | {"year_i": 1}))
    solr.admin.rebuild(cloud.name, cloud.into, transform=transform)
    for replica in replicas_of(cloud.sandbox, cloud.into):
        found = requests.get(f"{replica['url']}/select?q=year_i:1&distrib=false").json()
        assert found["response"]["numFound"] == 1


@side_by_side
def test_a_shadowed_name_means_the_live_collection_and_is_not_rebuilt_twice(cloud):
    name, into, solr = cloud.name, cloud.into, filled(cloud)
    solr.admin.rebuild(name, into)
    solr.add({"id": "new"}, commit=True)

    [replica] = replicas_of(cloud.sandbox, into)
    (location := cloud.sandbox.node(replica["base_url"]).folder / "home" / f"{name}_backup").mkdir()
    reply = solr.admin.run("BACKUP", collection=name, name="nightly", location=str(location))
    assert [path.name for path in (location / "nightly").iterdir()] == [into], reply
    shutil.rmtree(location)
    with pytest.raises(solrroute.ConfigurationError, match=f"is an alias of '{into}'"):
        solr.admin.run("DELETEREPLICA", collection=name, shard="shard1", count=1)

    lines = run_cli("status", cloud.source, status=None).stdout.splitlines()
    assert sum(f" {into}  healthy" in line for line in lines) == 1
    assert sum(f" {name}  healthy  hidden by its alias for {into}" in line for line in lines) == 1
    asked = run_cli("delete", cloud.source, name, input="n\n", status=1).stderr
    assert f"the old collection {name}" in asked

    for other in ({"configset": "_default"}, {"shards": 2}, {"documents": BOOKS}):
        with pytest.raises(RebuildError, match="An earlier run has rebuilt"):
            solr.admin.rebuild(name, into, **other)
    refused = run_cli(
        "rebuild", cloud.source, name, "--into", into, "--config-dir", cloud.config_with(), status=1
    )
    assert "Name a new collection" in refused.stderr


@side_by_side
def test_a_member_of_a_routed_alias_is_refused(cloud):
    routing = {
        "router.name": "category",
        "router.maxCardinality": 9,
        "router.field": "kind_s",
        "create-collection.numShards": 1,
    }
    routing["create-collection.collection.configName"] = cloud.name
    with solrroute.Cluster(cloud.source) as cluster:
        cluster.admin.upload_configset(cloud.name, cloud.config_with())
        cloud.sandbox.admin("CREATEALIAS", name=cloud.name, **routing)
        [member] = eventually(cloud.collections)
        eventually(lambda: cluster.collection(cloud.name))
        with pytest.raises(RebuildError, match="belongs to the routed alias"):
            cluster.admin.rebuild(member, cloud.into)
    assert cloud.collections() == [member]


@side_by_side
def test_a_clients_own_key_and_handler_do_not_apply_to_another_name(cloud):
    filled(cloud, shards=2)
    other = cloud.connect("elsewhere", lazy=True, unique_key="title_t", search_handler="absent")
    assert other.admin.rebuild(cloud.name, cloud.into).verified == len(BOOKS)
    assert len(cloud.connect().get([book["id"] for book in BOOKS])) == len(BOOKS)


@side_by_side
def test_a_lost_reply_to_the_copy_of_the_configset_stops_nothing(cloud):
    filled(cloud)
    with Relays(cloud.sandbox.nodes) as relays:
        relays.once("baseConfigSet", NO_REPLY, forwarded=True)
        cloud.connect(rewrite_url=relays.rewrite).admin.rebuild(cloud.name, cloud.into)
    assert cloud.aliases() == {cloud.name: cloud.into}
