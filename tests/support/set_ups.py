"""Configurations of the kinds that real sites run. Each feature is held against every one."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support import eventually
from tests.support.solrconfig import chain, given
from tests.support.truth import replicas_of

BOOKS = [{"id": f"b{n:02}", "title_t": f"Dune {n}", "year_i": 1960 + n} for n in range(20)]


@dataclass(frozen=True)
class SetUp:
    """
    Attributes:
        later: Changes the filled collection, without the client.
        fields: What to ask for by name.
        finds: Queries, each with a number of hits that a copy must have too.
        refused: For each step that cannot be right, what its error must say.
        load_with: Parameters for loading an export, to go around a chain that changes values.
        uncompared: The fields that a diff has to name.
        turned_down: The kinds of difference whose writes the chain does not take.
    """

    schema: list = field(default_factory=list)
    xml: str = ""
    config: list = field(default_factory=list)
    files: dict = field(default_factory=dict)
    layout: dict = field(default_factory=dict)
    key: str = "id"
    documents: list = field(default_factory=lambda: BOOKS)
    later: Callable = lambda cloud: None
    fields: tuple = ("title_t", "year_i")
    finds: dict = field(default_factory=dict)
    refused: dict = field(default_factory=dict)
    load_with: dict | None = None
    uncompared: tuple = ()
    turned_down: tuple = ()


def declaring(xml):
    return [("</schema>", f"{xml}</schema>")]


def books_with(**values):
    return [book | values for book in BOOKS]


def no_copy(words, *other_steps):
    return dict.fromkeys(("copy", "rebuild", *other_steps), words)


def by_default(processor, settings=""):
    chosen = given("/update/**", {"update.chain": "own"})
    return chain("own", processor, settings) + chain("plain", "LogUpdateProcessor") + chosen


def changing_schema(command, *documents):
    def later(cloud):
        cloud.http("schema", command)
        cloud.http("update", list(documents), commit="true")

    return later


def split(cloud):
    cloud.sandbox.admin("SPLITSHARD", collection=cloud.name, shard="shard1")
    eventually(lambda: len({r["shard"] for r in replicas_of(cloud.sandbox, cloud.name)}) == 2, 90)


PLAIN_CHAIN = {"update.chain": "plain"}
NO_GUESSING = [("${update.autoCreateFields:true}", "false")]
NO_UPDATE_LOG = [("<updateLog", "<noUpdateLog"), ("</updateLog>", "</noUpdateLog>")]
ODD_NAMES = {
    "2024": "x",
    "3d_model": "y",
    "245a_s": "z",
    "dc:title": "t",
    "a-b.c_i": 5,
    "a b_s": "w",
}
SYNONYMS = {"synonyms.txt": "usa, united states\n"}
WITH_SYNONYMS = declaring('<field name="land" type="text_general" multiValued="false"/>')
TITLE_TO_TEXT = declaring('<copyField source="title_t" dest="_text_"/>')
CLONING = by_default(
    "CloneFieldUpdateProcessor", '<str name="source">title_t</str><str name="dest">all_ss</str>'
)
SKIPPING = by_default("SkipExistingDocumentsProcessor")
VERSIONED = by_default(
    "DocBasedVersionConstraintsProcessor",
    '<str name="versionField">revision_l</str><str name="deleteVersionParam">del_version</str>',
)
TREES = [
    {"id": "a", "parts": [{"id": "a1", "notes": [{"id": "a11", "year_i": 1}]}, {"id": "a2"}]},
    {"id": "b", "title_t": "Emma", "_childDocuments_": [{"id": "b1"}, {"id": "b2"}]},
    {"id": "c", "cover": {"id": "c1"}},
]
SHELVED = [book | {"shelf_s": "ab"[n % 2]} for n, book in enumerate(BOOKS)]

SET_UPS = {
    "default": SetUp(layout={"shards": 2}),
    # Field names
    "odd names": SetUp(
        config=[("field-name-mutating,", "")],
        documents=books_with(**ODD_NAMES, title="other", model_s="other"),
        fields=tuple(ODD_NAMES),
        finds={r"dc\:title_str:t": 20},
    ),
    "numeric key of another name": SetUp(
        schema=[
            ("<uniqueKey>id<", "<uniqueKey>isbn<"),
            ('name="_root_" type="string"', 'name="_root_" type="key"'),
            ('stored="true" required="true"', 'stored="true"'),
            *declaring(
                '<fieldType name="key" class="solr.TrieLongField" docValues="true"/>'
                '<field name="isbn" type="key"/>'
            ),
        ],
        config=NO_GUESSING,
        key="isbn",
        documents=[book | {"isbn": 7**n} for n, book in enumerate(BOOKS)],
    ),
    # Fields that cannot be read back
    "indexed only": SetUp(
        schema=declaring('<field name="body" type="text_general" stored="false"/>'),
        documents=books_with(body="spice"),
        refused=no_copy("values of body"),
        uncompared=("body",),
    ),
    "rank": SetUp(
        schema=declaring('<field name="fame" type="rank"/>'),
        documents=books_with(fame=2.0),
        refused=no_copy("values of fame"),
        uncompared=("fame",),
    ),
    "pre-analysed": SetUp(
        schema=declaring(
            '<fieldType name="pre" class="solr.PreAnalyzedField"/><field name="pre" type="pre"/>'
        ),
        documents=books_with(pre='{"v": "1", "str": "shown", "tokens": [{"t": "found"}]}'),
        refused=no_copy("values of pre"),
        uncompared=("pre",),
    ),
    "copy target": SetUp(schema=TITLE_TO_TEXT, finds={"_text_:dune": 20}),
    "copy target with only its own values": SetUp(
        schema=TITLE_TO_TEXT,
        documents=[*BOOKS, {"id": "own", "_text_": "spice"}],
        refused=no_copy(r"_text_ \(as in 'own'\)"),
        uncompared=("_text_",),
    ),
    "copy target with its own values too": SetUp(
        schema=TITLE_TO_TEXT,
        documents=[*BOOKS, {"id": "own", "title_t": "Dune", "_text_": "spice"}],
        refused=no_copy(r"_text_ \(as in 'own'\)"),
        uncompared=("_text_",),
    ),
    "the same, with a source of another type": SetUp(
        schema=declaring('<copyField source="id" dest="_text_"/>'),
        documents=[*BOOKS, {"id": "own", "_text_": "spice"}],
        refused=no_copy(r"_text_ \(as in 'own'\)"),
        uncompared=("_text_",),
    ),
    "the same, with a word that another document has": SetUp(
        schema=declaring('<copyField source="id" dest="_text_"/>'),
        documents=[*BOOKS, {"id": "own", "_text_": "b00"}],
        refused=no_copy(r"_text_ \(as in 'own'\)"),
        uncompared=("_text_",),
    ),
    "everything copied to one stemmed target": SetUp(
        schema=declaring(
            '<field name="all" type="text_en" stored="false" multiValued="true"/>'
            '<copyField source="*" dest="all"/>'
        ),
        documents=[
            *books_with(note_s="Happy dogs' <b>", on_b="T", x_f=10, at_dt="2020-01-01T00:00:00Z"),
            *TREES,
        ],
        finds={"all:happiness": 20},
    ),
    "made stored later": SetUp(
        schema=declaring('<field name="body" type="text_general" stored="false"/>'),
        documents=books_with(body="spice"),
        later=changing_schema(
            {"replace-field": {"name": "body", "type": "text_general", "stored": True}},
            {"id": "a", "body": "new"},
        ),
        refused=no_copy("values of body"),
    ),
    "made a copy target later": SetUp(
        schema=declaring('<field name="body" type="text_general" stored="false"/>'),
        documents=books_with(body="spice"),
        later=changing_schema({"add-copy-field": {"source": "title_t", "dest": "body"}}),
        refused=no_copy("values of body"),
        uncompared=("body",),
    ),
    # Fields that read back changed
    "docValues, floats and far years": SetUp(
        schema=declaring(
            '<field name="hidden" type="string" stored="false" useDocValuesAsStored="false"/>'
            '<field name="tags" type="strings" stored="false"/>'
            '<field name="made" type="pdate" default="NOW"/>'
            '<copyField source="price_f" dest="price_s"/>'
        ),
        documents=[
            {"id": "1", "hidden": "h", "tags": ["z", "a"], "title_t_sort": "long " * 400},
            {"id": "2", "price_f": 6.99, "all_fs": [0.1, 1e-30], "at_dt": "-0500-03-01T00:00:00Z"},
            {"id": "3", "all_dts": ["+10000-01-01T00:00:00.001Z", "2020-02-29T00:00:00Z"]},
            {"id": "=4", "note_s": "-1+2", "all_ss": ["a,b", "@c"], "two_s": "x\r\ny;=1"},
        ],
        fields=("title_t_sort", "hidden"),
        finds={"hidden:h": 1, "price_s:6.99": 1},
    ),
    "copies that do not look like their sources": SetUp(
        schema=declaring(
            '<fieldType name="money" class="solr.CurrencyFieldType" currencyConfig="rates.xml"'
            ' amountLongSuffix="_l_ns" codeStrSuffix="_s_ns"/><field name="cost" type="money"/>'
            '<dynamicField name="*_l_ns" type="plong" stored="false"/>'
            '<dynamicField name="*_s_ns" type="string" stored="false"/>'
            '<copyField source="price_f" dest="cost"/><copyField source="day_s" dest="day_dt"/>'
            + "".join(f'<copyField source="{n}" dest="all_ss"/>' for n in ("zip_i", "x_f", "on_b"))
        ),
        config=NO_GUESSING,
        documents=[
            {"id": "1", "price_f": 6.99, "day_s": "2020-01-01T00:00:00.000Z"},
            {"id": "2", "zip_i": "01234"},
            {"id": "3", "x_f": 10},
            {"id": "4", "parts": [{"id": "5", "x_f": "1.50"}, {"id": "6", "on_b": "T"}]},
        ],
        fields=("all_ss",),
        finds={"all_ss:01234": 1},
        refused={"parquet": "copyField has kept a value of"},
    ),
    "guessed": SetUp(
        documents=[{"id": "2", "code": "A1", "price": 5}, {"id": "1", "code": "B2", "price": 8}],
        later=lambda cloud: cloud.http("update", [{"id": "0", "code": "01234"}], commit="true"),
        fields=("code", "price"),
    ),
    # Search handlers
    "edismax as an invariant": SetUp(
        xml=given("/select,/query,/spell", {"defType": "edismax"}, "invariants")
    ),
    "fl as an invariant": SetUp(
        xml=given("/select", {"fl": "id,year_i"}, "invariants"),
        refused=dict.fromkeys(("scan", "find"), "leaves out 'title_t'"),
    ),
    "fl as an invariant everywhere": SetUp(
        xml=given("/select,/query,/spell", {"fl": "id,year_i"}, "invariants"),
        fields=("year_i",),
        refused=no_copy("/select sets fl itself", "diff"),
    ),
    "appended score": SetUp(xml=given("/select,/query,/spell", {"fl": "score"}, "appends")),
    "appended filter and capped rows": SetUp(
        xml=given("/select", {"fq": "year_i:[1965 TO *]"}, "appends")
        + given("/select", {"rows": 3}, "invariants")
    ),
    "many defaults": SetUp(
        xml=given(
            "/select",
            {"defType": "dismax", "qf": "title_t", "mm": "100%", "q.op": "AND", "fl": "id"}
            | {"group": "true", "group.field": "year_i", "facet": "true"}
            | {"shards.preference": "replica.type:PULL"},
        )
    ),
    "reranking": SetUp(xml=given("/select", {"rq": "{!rerank reRankQuery=id:b07}"})),
    "no select": SetUp(
        config=[('<requestHandler name="/select"', '<requestHandler name="/search"')],
        refused=dict.fromkeys(("scan", "find"), "404|405"),
    ),
    # Analysis
    "stop words, stems and a language without spaces": SetUp(
        documents=books_with(a_txt_en="The running dogs", a_txt_cjk="東京都の本"),
        fields=("a_txt_en", "a_txt_cjk"),
        finds={"a_txt_en:run": 20, "a_txt_en:the": 0, "a_txt_cjk:京都": 20},
    ),
    "synonyms of several words": SetUp(
        schema=WITH_SYNONYMS,
        files=SYNONYMS,
        documents=[*books_with(land="the United States"), {"id": "c", "land": "USA"}],
        fields=("land",),
        finds={"land:usa": 21},
    ),
    # Update chains
    "cloning": SetUp(
        xml=CLONING, refused={"rebuild": "'b00' differs in all_ss"}, load_with=PLAIN_CHAIN
    ),
    "stripping HTML": SetUp(
        xml=by_default("HTMLStripFieldUpdateProcessor", '<str name="fieldName">note_s</str>'),
        documents=books_with(note_s="&lt;b&gt; means bold"),
        refused={"rebuild": "differs in note_s"},
        uncompared=("note_s",),
        load_with=PLAIN_CHAIN,
    ),
    "timestamp": SetUp(
        xml=by_default("TimestampUpdateProcessor", '<str name="fieldName">at_dt</str>')
    ),
    "UUID": SetUp(documents=[{"title_t": "no id"}] * 3, refused={"diff": "has no 'id'"}),
    "signature": SetUp(
        xml=by_default(
            "SignatureUpdateProcessor",
            '<str name="signatureField">sum_s</str><str name="fields">title_t</str>'
            '<bool name="overwriteDupes">false</bool>',
        ),
        refused={"rebuild": "multiple values .* sum_s"},
        load_with=PLAIN_CHAIN,
    ),
    "skipping what exists": SetUp(xml=SKIPPING, turned_down=("stale",)),
    "versioned": SetUp(
        xml=VERSIONED, documents=books_with(revision_l=1), turned_down=("stale", "extra")
    ),
    "tolerant": SetUp(xml=by_default("TolerantUpdateProcessor")),
    # Older habits. SolrCloud creates no core without a `_version_`.
    "no update log": SetUp(
        config=NO_UPDATE_LOG, refused=dict.fromkeys(("rebuild", "sync"), "has no update log")
    ),
    "a string version": SetUp(
        schema=[('name="_version_" type="plong"', 'name="_version_" type="string"')],
        refused={"rebuild": "_version_, which is no long", "sync": "_version_ is no long"},
    ),
    "no trees, and a classic schema": SetUp(
        schema=[
            ('name="_root_"', 'name="no_root"'),
            ('name="_nest_path_" type', 'name="no_path" type'),
        ],
        config=[
            (
                "<updateHandler ",
                '<schemaFactory class="ClassicIndexSchemaFactory"/><updateHandler ',
            ),
            *NO_GUESSING,
        ],
    ),
    # Trees
    "trees": SetUp(documents=TREES, layout={"shards": 2}),
    "repeated child ids": SetUp(
        documents=[
            {"id": f"p{n}", "parts": [{"id": "1"}, {"id": "p0"}, {"id": "2"}]} for n in range(1, 30)
        ]
        + [{"id": "p0"}],
    ),
    "orphans": SetUp(
        documents=TREES,
        later=lambda cloud: cloud.http("update", {"delete": {"query": "id:c"}}, commit="true"),
        refused=no_copy("'c1', a child in the tree of 'c'", "diff"),
    ),
    "a tree stored twice": SetUp(
        documents=TREES,
        later=lambda cloud: cloud.http("update", TREES[:1], overwrite="false", commit="true"),
        refused=no_copy("'a' is stored more than once", "diff"),
    ),
    # Layouts
    "PULL and TLOG replicas": SetUp(
        layout={"replicas": 0, "tlogReplicas": 2, "pullReplicas": 1},
        config=[("${solr.autoCommit.maxTime:15000}", "4000")],  # they poll twice as often
    ),
    "router.field": SetUp(layout={"shards": 2, "router.field": "shelf_s"}, documents=SHELVED),
    "implicit router": SetUp(
        layout={"shards": ["a", "b"], "router.field": "shelf_s"}, documents=SHELVED
    ),
    "after a split": SetUp(later=split),
}
