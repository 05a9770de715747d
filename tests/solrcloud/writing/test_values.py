"""What Solr stores of the values that we send, and of the updates that we would send twice."""

import enum
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pysolr
import pytest
from django.utils.functional import lazystr

from solrroute._features.writing.encoding import Encoder
from solrroute._model.collection import Router

pytestmark = pytest.mark.one_version


@pytest.fixture
def solr(connect, make_solr_collection):
    return connect(make_solr_collection())


def stored(solr):
    """Each committed document, children included, by its id."""
    found = solr.search("*:*", rows=1000)
    return {doc.pop("id"): doc | {"_version_": None} for doc in found}


def test_values_and_ids_come_back_as_they_were_meant(solr):
    moment = np.datetime64("2020-01-02T03:04:05.678", "ns")
    solr.add({"id": lazystr("ab"), "genre_ss": lazystr("Fiction"), "at_dts": np.array([moment])})
    document = solr.get("ab")
    assert (document["genre_ss"], document["at_dts"]) == (["Fiction"], ["2020-01-02T03:04:05.678Z"])
    for id_ in (12345678.0, 1e20, 0.00012, 2**63, moment):
        solr.add({"id": id_, "n_i": 1})
        assert solr.get(id_)["n_i"] == 1


def test_with_boost_the_same_is_stored_as_by_pysolr(solr):
    values = [
        *["a\x00\x0b\ufffeb", "a\r\nb\rc\td", " <a> & ", "half \ud83d", "\x00", "", lazystr("ab")],
        *[None, [], [None, "", "a"], ("a", ["b", 1]), {"a"}, frozenset("a"), range(2)],
        *[b"a\xff", b"", bytearray(b"a"), {"name": "sf"}, {"set": 1}, [{"id": "x"}], Path("a")],
        *[True, 0, 2**70, 1e20, float("nan"), Decimal("1E+2"), np.float32(0.1), np.True_],
        *[date(987, 1, 2), time(1), timedelta(1), enum.Enum("Colour", "RED").RED],
        datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=9))),
    ]
    documents = [{"id": number, "v_ss": value} for number, value in enumerate(values)]
    documents += [
        {"id": "typed", "n_i": 1, "x_d": 0.1, "is_b": False, "at_dt": date(2020, 1, 2), "boost": 2},
        {"id": "family", "_doc": {"id": "k1", "v_ss": [{}]}, "_childDocuments_": [{"id": "k2"}]},
        *({"id": f"u{number}", "v_ss": ["old"], "n_i": 1} for number in range(5)),
    ]
    updates = [
        {"id": f"u{number}", "v_ss": value, "n_i": 2, "other_s": None}
        for number, value in enumerate([None, "", [], ["a", "b"], {"a": 1}])
    ]
    results = []
    for client in (pysolr.Solr(solr.url), solr):
        client.delete(q="*:*")
        client.add(documents, boost={})
        client.add(updates, boost={}, fieldUpdates={"v_ss": "set", "n_i": "inc"}, commit=True)
        results.append(stored(solr))
    assert len(results[0]) == len(documents) + 2
    assert results[1] == results[0]


START = {
    "v_ss": ["a", "a", "b"],
    "n_is": [1, 1, 2],
    "x_fs": [0.1],
    "is_bs": [True],
    "at_dts": ["2020-01-02T00:00:00Z"],
    "n_i": 1,
}
SAFE = [
    {"v_ss": ["whole"]},
    {"kids": [{"id": "@new", "kids": {"id": "@grandchild"}}]},
    {"_childDocuments_": [{"id": "@new"}]},
    {"v_ss": {"set": ["c", "c"]}, "n_i": 5, "_version_": 0},
    {"v_ss": {"set": None}, "n_is": {"set": []}},
    {"kids": {"set": [{"id": "@new"}]}},
    {"n_i": {"set": 2}, "kids": [{"id": "@new"}, {"id": "@other"}]},
    {"n_i": {"set": 2}, "_childDocuments_": [{"id": "@new"}]},
    {"id": "@kid", "_root_": "@", "n_i": 2},
    {"id": "@kid", "_root_": "@", "n_i": {"set": 2}},
    {"id": "@absent", "v_ss": {"add-distinct": ["c", "c"]}},
    {"v_ss": {"removeregex": "a"}, "n_is": {"removeregex": ["1", "3"]}},
    {"v_ss": {"add-distinct": ["a", "c", "c"]}, "w_txt": {"add-distinct": "Two Words"}},
    {"n_is": {"add-distinct": ["03", "1"]}, "x_fs": {"add-distinct": ["0.10", "0.30"]}},
    {"v_ss": {"add-distinct": [7, 7, 0.5, 1e20, 2**63]}, "w_txt": {"add-distinct": 7}},
    {"n_is": {"add-distinct": [1, 3, 3]}, "x_fs": {"add-distinct": [0.1, 0.3, 16777217]}},
    {"is_bs": {"add-distinct": "false"}},
    {"at_dts": {"add-distinct": ["2021-01-02T00:00:00.123456Z", "2020-01-02T00:00:00Z+1DAY"]}},
]
UNSAFE = [
    {"v_ss": [{"add": "a"}]},
    {"v_ss": {"remove": "a"}},
    {"n_is": {"remove": [1]}},
    {"v_ss": {"add": "a"}},
    {"n_i": {"inc": 1}},
    {"v_ss": {"add-distinct": True}},
    {"at_dts": {"add-distinct": "NOW"}},
    {"kids": {"add": {"id": "@kid", "n_i": {"inc": 1}}}},
]


def test_an_update_is_called_safe_only_if_a_second_copy_changes_nothing(solr):
    def named(value, root):
        """Gives each case a family of its own."""
        if isinstance(value, dict):
            return {name: named(inner, root) for name, inner in value.items()}
        if isinstance(value, list):
            return [named(member, root) for member in value]
        return value.replace("@", root) if isinstance(value, str) else value

    def apply(update, *commits):
        """Solr merges into its log or its index, depending on the commits in between."""
        root = f"{len(roots)}."
        roots.append(root)
        family = {"id": "@", **START, "kids": [{"id": "@kid", "n_i": 1}]}
        for document, commit in zip([family, update, update], commits, strict=False):
            solr.add(named({"id": "@", **document}, root), softCommit=commit)
        found = solr.search("{!prefix f=id}" + root, fl="id,*_ss,*_is,*_fs,*_bs,*_dts,*_i,*_txt")
        return sorted(repr(sorted((doc | {"id": doc["id"][len(root) :]}).items())) for doc in found)

    roots, encoder = [], Encoder("id", Router())
    orders = [(False, False, True), (False, True, True), (True, False, True), (True, True, True)]
    verdicts = []
    for update in SAFE + UNSAFE:
        twice = [apply(update, *commits) for commits in orders]
        once = [apply(update, commits[0], True) for commits in orders[::2]]
        is_harmless = twice == [once[0], once[0], once[1], once[1]]
        verdicts.append((update, is_harmless, encoder.add({"id": "1", **update}).repeatable))
    assert verdicts == [(update, update in SAFE, update in SAFE) for update in SAFE + UNSAFE]
