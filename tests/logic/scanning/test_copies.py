"""How fields are named, values are compared, and files hold them."""

import csv
import io
import re

import pandas
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solrroute import ConfigurationError, SolrRouteError
from solrroute._engine.items import Items, only_once
from solrroute._features.comparing.comparison import Comparison, Difference, Digester
from solrroute._features.indexing.frames import Destination, rows_of
from solrroute._features.schema.field_lists import FieldList
from solrroute._model.batching import in_batches
from solrroute._model.dates import date_text, milliseconds
from solrroute._model.schema import Schema
from solrroute.cli.formats.csv_cells import write_csv
from tests.support.files import read

CLASSES = {"s": "Str", "i": "IntPoint", "f": "FloatPoint", "b": "Bool", "dt": "DatePoint"}
CLASSES |= {"sort": "SortableText", "dv": "Str", "hid": "Str"}
UNSTORED = {"dv": {"useDocValuesAsStored": True}, "hid": {}}
SCHEMA = Schema(
    lambda: {
        "uniqueKey": "id",
        "fields": [{"name": "id", "type": "s"}],
        "dynamicFields": [{"name": f"*_{kind}", "type": kind} for kind in CLASSES],
        "fieldTypes": [
            {"name": kind, "class": f"solr.{name}Field", "docValues": True}
            | UNSTORED.get(kind, {"stored": True})
            for kind, name in CLASSES.items()
        ],
    }
)


@pytest.mark.parametrize(
    ("entries", "asked", "kept"),
    [
        (["id", "a-b.c_s", "score"], ["id", "a-b.c_s", "score"], None),
        (["2024_s", "dc:a_s"], ["?024_s", "dc?a_s"], ["2024_s", "dc:a_s"]),
        (["a_sort", "x:sum(a_i,1)"], ["a_sort", "x:sum(a_i,1)", "*"], ["a_sort", "x"]),
        (["*_s"], ["*_s"], None),
        (["a*"], ["a*", "*"], ["a_sort"]),
    ],
)
def test_fields_are_asked_for_so_that_their_stored_values_come(entries, asked, kept):
    document = dict.fromkeys(["2024_s", "3024_s", "dc:a_s", "dc", "a_sort", "x"])
    fields = FieldList(entries, SCHEMA)
    assert fields.asked == asked
    assert list(fields.trimmed([document])[0]) == (kept or list(document))


def test_a_field_that_cannot_be_asked_for_is_refused():
    with pytest.raises(ConfigurationError, match="cannot return '2024_hid'"):
        FieldList(["2024_hid"], SCHEMA)


def differences(sent, held):
    comparison = Comparison(Digester(SCHEMA, ["gone_*"], has_paths=True))
    comparison.expect({"1": sent})
    found = [*comparison.compare({"1": held}), *comparison.missing()]
    comparison.close()
    return found


@pytest.mark.parametrize(
    ("name", "sent", "held", "is_equal"),
    [
        ("a_i", "5", 5, True),
        ("a_i", 5.0, [5], True),
        ("a_i", 7.99, 7, False),
        ("a_i", "01234", 1234, False),
        ("a_i", 3_000_000_000, -1294967296, False),
        ("a_f", 6.989999771118164, 6.99, True),
        ("a_f", 16777217, 16777216.0, False),
        ("a_s", 5, "5", True),
        ("a_s", ["a", "b"], ["b", "a"], False),
        ("a_s", "a", ["a", "a"], False),
        ("a_dv", ["b", "a", "b"], ["a", "b"], True),
        ("a_b", "TRUE", True, True),
        ("a_b", "yes", False, False),
        ("a_dt", "2020-01-01T01:00:00.0004+01:00", "2020-01-01T00:00:00Z", True),
        ("a_dt", "2020-01-02T00:00:00Z", "2020-01-01T00:00:00Z", False),
        ("a_dt", "NOW", "2020-01-01T00:00:00Z", True),
        ("a_dt", "NOW", [], False),
        ("gone_s", "a", [], True),
    ],
)
def test_values_are_equal_if_the_field_holds_what_was_meant(name, sent, held, is_equal):
    expected = [] if is_equal else [Difference("stale", "1", (name,))]
    assert differences({name: sent}, {name: held, "by_default_s": "x"}) == expected


def test_trees_are_compared_whole():
    sent = {"parts": [{"id": "a", "n_i": 1}, {"id": "b", "n_i": 2}]}
    swapped = {"parts": [{"id": "a", "n_i": 2}, {"id": "b", "n_i": 1}]}
    assert differences(sent, sent) == []
    assert differences(sent, swapped) == [Difference("stale", "1", ("n_i",))]
    assert differences(sent, {"other": sent["parts"]}) == [Difference("stale", "1", ("parts",))]


@given(st.integers(-(2**55), 2**55))
def test_any_date_is_read_back(moment):
    assert milliseconds(date_text(moment)) == moment


def test_a_frame_gives_floats_and_dates_as_they_were_written():
    texts = ["-0500-03-01T00:00:00.000Z", "+10000-01-01T00:00:00.001Z", None]
    moments = [text and milliseconds(text) for text in texts]
    assert moments[1] == 253402300800001
    table = pyarrow.table(
        {
            "at": pyarrow.array(moments, pyarrow.timestamp("ms", "UTC")),
            "all": pyarrow.array([[0.1], None, [6.99, 1.5]], pyarrow.list_(pyarrow.float32())),
        }
    )
    rows = [{"at": texts[0], "all": [0.1]}, {"at": texts[1]}, {"all": [6.99, 1.5]}]
    assert list(rows_of(table, Destination())) == rows
    assert list(rows_of(table.slice(1), Destination())) == rows[1:]
    frame = pandas.DataFrame({"price": [6.99, None]}, dtype="float32")
    assert list(rows_of(frame, Destination())) == [{"price": 6.99}, {}]


TEXTS = st.text("=+-@\"'[{;,|\t\r\n\ufeff aé", min_size=1) | st.sampled_from(
    ["id", "Total", "x [json]"]
)
VALUES = (
    TEXTS | st.lists(TEXTS | st.integers(0, 9), min_size=1) | st.fixed_dictionaries({"id": TEXTS})
)


@given(st.lists(st.tuples(TEXTS, st.dictionaries(TEXTS, VALUES, max_size=4)), max_size=4))
def test_a_csv_export_is_read_back_equal_and_has_no_formula(rows):
    documents = [fields | {"id": id_} for id_, fields in rows]
    write_csv(file := io.StringIO(newline=""), lambda: documents)
    records = read(file.getvalue().encode("utf-8-sig"), "a.csv")
    assert [(each.problem, each.document) for each in records] == [("", d) for d in documents]
    for delimiter in ",;":
        rows = csv.reader(io.StringIO(file.getvalue(), newline=""), delimiter=delimiter)
        assert not [cell for row in rows for cell in row if re.match(r"\s*[-=+@]", cell)]


def test_batches_are_bounded_by_bytes():
    assert [len(each) for each in in_batches([{"a": ["x" * 2**20]}] * 9)] == [4, 4, 1]


def test_a_stream_that_has_raised_never_looks_finished():
    def batches():
        yield [1]
        raise KeyboardInterrupt

    rows = Items(only_once(batches()))
    assert next(rows) == 1
    with pytest.raises(KeyboardInterrupt):
        next(rows)
    with pytest.raises(SolrRouteError, match="has broken off"):
        next(rows)
