"""The quick ways to encode a document must agree with the thorough one."""

import enum
from collections import OrderedDict

import orjson
import pytest

from solrroute._features.schema.field_checks import FieldChecks
from solrroute._features.writing.encoding import Encoder
from solrroute._features.writing.plain_documents import DOCUMENTS_BEFORE_A_LAYOUT, array_of
from solrroute._model.collection import Router
from solrroute._model.schema import Schema
from tests.logic.writing.test_encoding import BAD, WRITTEN

CLASSES = ["Str", "IntPoint", "LongPoint", "FloatPoint", "DoublePoint", "DatePoint", "Bool"]
SCHEMA = Schema(
    lambda: {
        "uniqueKey": "id",
        "fieldTypes": [{"name": name, "class": f"solr.{name}Field"} for name in CLASSES],
        "fields": [{"name": "id", "type": "Str"}, *({"name": n, "type": n} for n in CLASSES)],
        "dynamicFields": [],
        "copyFields": [],
    }
)
USUAL = {"id": "1", "Str": "a", "DatePoint": "2020-01-02T00:00:00Z", "Bool": True}
USUAL |= {"IntPoint": 1, "LongPoint": 1, "FloatPoint": 0.5, "DoublePoint": 0.5}

Level = enum.IntEnum("Level", {"LOW": 1, "HUGE": 2**40})
Word = enum.StrEnum("Word", {"SOME": "some", "NONE": ""})
EDGES = [sign * 2**bits + by for sign in (1, -1) for bits in (24, 31, 53, 63) for by in (-1, 0, 1)]
SINGLES = [None, "", "7", "7.5", "yes", "2020-02-30T00:00:00Z", True, 1e-50, 1e50, *Level, *Word]
VALUES = [*EDGES, *SINGLES, *BAD, *(value for value, _ in WRITTEN), [], {}, {"inc": 1}]


def warm_encoder(schema=SCHEMA, router=None, usual=USUAL):
    encoder = Encoder("id", router or Router(), checks=FieldChecks(schema))
    for _ in range(DOCUMENTS_BEFORE_A_LAYOUT):
        encoder.add(usual)
    return encoder


def outcome(encoder, document):
    try:
        update = encoder.add(document)
    except (TypeError, ValueError):
        return None
    return update.key, update.body, update.repeatable


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("schema", [SCHEMA, None], ids=["with a schema", "without"])
def test_a_layout_changes_no_outcome(schema, name):
    usual = USUAL if schema else dict.fromkeys(USUAL, "1")  # a fraction would be sent as text
    encoder, in_runs = warm_encoder(schema, usual=usual), 0
    for value in [*VALUES, *([each] for each in VALUES)]:
        document = {**usual, name: value}
        thorough = outcome(encoder, OrderedDict(document))  # no subclass is plain
        assert outcome(encoder, document) == thorough, value
        if ids := encoder.ids_if_plain([document]):
            try:
                array = array_of([document])
            except TypeError:
                continue
            assert (f"{ids[0]}", array[1:-1], True) == thorough, value
            in_runs += 1
    assert in_runs


def test_a_field_that_solr_is_yet_to_guess_is_never_taken_in_a_run():
    encoder = warm_encoder(usual={**USUAL, "new": "a"})
    assert encoder.ids_if_plain([USUAL]) == ["1"]
    assert encoder.ids_if_plain([{**USUAL, "new": "a"}]) is None


def test_nor_is_a_document_that_its_id_does_not_route():
    assert warm_encoder(router=Router(field="Str")).ids_if_plain([USUAL]) is None


def test_any_name_of_a_field_will_do():
    document = {"id": "1", 'a "b" \\': "c", "class": "d", "field0": 5}
    assert orjson.loads(warm_encoder(None, usual=document).add(document).body) == document
