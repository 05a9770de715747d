"""Frames, CSV, XML, Parquet and wrapped JSON. test_records.py has plain JSON."""

import csv
import datetime
import gzip
import io
import json
import math

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solrroute._features.indexing import frames
from solrroute._model.schema import Schema
from solrroute._model.values import plain
from solrroute.cli.formats.reading import Reader
from solrroute.cli.formats.records import FileError
from tests.support.files import SCHEMA, read

BOOKS = [{"id": "007", "name_s": 'Düne; a "b",\nc', "price_d": "7.5"}, {"id": "2", "price_d": "1"}]
CSV = 'id,name_s,price_d\n007,"Düne; a ""b"",\nc",7.5\n2,,1\n'
SEMICOLONS = 'id;name_s;price_d\n007;"Düne; a ""b"",\nc";7.5\n2;;1\n'
XML = """<add><!-- books --><doc><field name="id">007</field>
<field name="name_s">Düne; a "b",\nc</field><field name="price_d">7.5</field></doc>
<doc><field name="id">2</field><field name="price_d"><![CDATA[1]]></field></doc></add>"""
SAVED = [{**book, "_version_": 17, "_root_": book["id"], "all": ["x"]} for book in BOOKS]


def as_stream(table):
    return frames.as_stream(table, frames.Destination("id", Schema(lambda: SCHEMA)))


def documents(*args, **options):
    records = read(*args, **options)
    assert [record.problem for record in records if record.problem] == []
    return [record.document for record in records]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("f.csv", CSV.encode()),
        ("f.csv", pd.DataFrame(BOOKS).to_csv().encode()),
        ("F.CSV", SEMICOLONS.replace("\n", "\r\n").encode("utf-8-sig")),
        ("f.csv", f"sep=;\nBooks, 2026;;\n;;\n{SEMICOLONS};;\n\n".encode()),
        ("f.csv", CSV.replace("_d\n", "_d ,,\n").replace(".5\n", ".5,,\n").encode()),
        (
            "f.tsv.gz",
            gzip.compress(SEMICOLONS.replace(";", "\t").replace("e\t a", "e; a").encode()),
        ),
        ("f.csv", SEMICOLONS.replace("; ", "~").replace(";", "; ").replace("~", "; ").encode()),
        ("f", XML.encode("utf-8-sig")),
        ("f", f'<?xml version="1.0" encoding="GB18030"?>{XML}'.encode("gb18030")),
        ("f.xml", f"<update>{XML}</update>".encode("utf-16")),
        ("f", json.dumps({"count": 2, "books": BOOKS}).encode()),
        ("f", json.dumps({"responseHeader": {}, "response": {"docs": SAVED}}, indent=1).encode()),
        ("f", ("{%s}" % ",".join(f'"add":{json.dumps({"doc": b})}' for b in BOOKS)).encode()),  # noqa: UP031
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_format_gives_the_same_documents_and_so_do_its_rejects(name, data):
    assert documents(data, name) == BOOKS
    assert documents("\n".join(record.text for record in read(data, name)).encode()) == BOOKS


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("f.csv", "ID,a\n1,2", "'ID' must be named 'id'"),
        ("f.csv", "1,2\n3,4", "no header row with the column 'id'"),
        ("f.csv", "1,2\nid,a", "rows above the header"),
        ("f.tsv", 'id\ta\tb\n1\t"x\n2\ty\tz\n3\tw"\tv', "f.tsv:2: its quotes.*whole row"),
        ("f.csv", 'id,a\n1,x\n2,"y\n3,z', "f.csv:3: its quotes"),
        ("f.csv", "PK\x03\x04", "workbook"),
        ("f.xml", "<add><doc></add>", "not well-formed"),
        ("f.xml", "<delete><id>1</id></delete>", "<delete>"),
        ("f.xml", "<add><doc><id>1</id></doc></add>", "<id>"),
        ("f.xml", '<!DOCTYPE add [<!ENTITY e SYSTEM "secret">]><add>&e;</add>', "DOCTYPE"),
        ("f", "PAR1 and no more", "as Parquet"),
        ("f", pd.DataFrame(BOOKS).to_json(), "From pandas"),
        ("f", pd.DataFrame(BOOKS).to_json(orient="split"), "From pandas"),
        ("f", '{"name_s": "order", "items": [{"id": 1}]}', "'name_s' and children, but no 'id'"),
        ("f", '{"a": [{"id": 1}], "b": [{"id": 2}]}', "not one list"),
        ("f", '{"add": {"doc": {"id": 1}}, "delete": {"id": 2}}', "a delete command"),
        ("f", '{"responseHeader": {"status": 0}, "grouped": {}}', "no list of documents"),
        ("f", '{"id": "p", "_root_": "p"}\n{"id": "c", "_root_": "p"}', "f:2: 'c' is a child"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(name, text, complaint):
    with pytest.raises(FileError, match=complaint):
        read(text.encode(), name)


@pytest.mark.parametrize(
    "document",
    [
        {"id": "p", "kids": [{"id": "c"}]},
        {"id": "c", "_root_": "p", "n": {"inc": 1}},
        {"title": "no id", "add": "x"},
    ],
)
def test_a_document_that_looks_like_a_wrapper_is_left_alone(document):
    assert documents(json.dumps(document).encode(), has_updates=True) == [document]


@pytest.mark.parametrize(
    "cells",
    [
        ['"Weird Al', "x"],
        ["x", '"Weird Al'],
        ['"Heroes"', '"Hello" world'],
        ['12" single', 'b"'],
    ],
)
def test_a_quote_in_a_tsv_file_that_quotes_nothing_is_text(cells):
    rows = [["1", *cells], ["2", "a", 'b"'], ["3", *cells]]
    text = "\n".join(map("\t".join, [["id", "a_s", "b_s"], *rows]))
    assert [list(each.values()) for each in documents(text.encode(), "f.tsv")] == rows


@given(st.lists(st.lists(st.text('a"\n,', min_size=1).map("a{}".format), min_size=2, max_size=2)))
def test_a_tsv_file_from_a_spreadsheet_keeps_its_quoted_cells(rows):
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    csv.writer(file := io.StringIO(), "excel-tab").writerows([["id", "a_s", "b_s"], *rows])
    assert [list(each.values()) for each in documents(file.getvalue().encode(), "f.tsv")] == rows


@pytest.mark.parametrize(
    ("last", "is_totals"),
    [("Total,Recall,1", False), ("Total,1,5", False), ("Total,,9", True), ("Total,7,3", True)],
)
def test_a_row_of_totals_is_told_from_an_id(last, is_totals):
    *_, record = read(f"id,a_s,a_d\n1,x,1\n2,y,2\n{last}".encode(), "f.csv")
    assert ("totals" in record.problem) == is_totals


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("a_s;b_s\nx,y;1\nz;2", [{"a_s": "x,y", "b_s": "1"}, {"a_s": "z", "b_s": "2"}]),
        ("Books\n\na_s,b_s\nx,1", [{"a_s": "x", "b_s": "1"}]),
        ("a_s\nx\ny; z\nw", [{"a_s": "x"}, {"a_s": "y; z"}, {"a_s": "w"}]),
    ],
)
def test_a_table_needs_no_ids(text, wanted):
    assert documents(text.encode(), "f.csv") == wanted


def test_a_commit_in_a_file_is_noted():
    for data in (f"<update>{XML}<commit/></update>", json.dumps({"add": BOOKS, "commit": {}})):
        reader = Reader(lambda: SCHEMA)
        records = reader.read("f", io.BufferedReader(io.BytesIO(data.encode())))
        assert ([record.document for record in records], reader.has_met_commit) == (BOOKS, True)


def test_a_row_that_solr_would_misread_costs_only_itself():
    rows = ["id;a_d;zip", '1;1.5;"x\ny"', "2;NaN;", "4;1", "5;1;2;3", ";1;2", "6;007;1"]
    records = read("\n".join(rows).encode() + b"\n7;1;\xe9\nTotal:;9;", "f.csv")
    causes = ["", "no number", "2 cells", "column 4", "empty", "", "UTF-8"]
    causes.append("totals")
    assert [record.line for record in records] == [2, *range(4, 11)]
    for record, cause in zip(records, causes, strict=True):
        assert cause in record.problem and bool(cause) == bool(record.problem)
    assert json.loads(records[1].text) == {"id": "2", "a_d": "NaN"}


def test_a_cell_can_hold_several_values():
    found = documents(b"id,a_s,b_s\n1,x| y|,x|y", "f.csv", separators={"a_s": "|"})
    assert found == [{"id": "1", "a_s": ["x", "y"], "b_s": "x|y"}]
    with pytest.raises(FileError, match="no column 'c_s'"):
        read(b"id\n1", "f.csv", separators={"c_s": "|"})


def test_xml_keeps_lists_children_and_atomic_updates():
    fields = """<field name="a">1</field><field name="a">2</field>
    <doc><field name="id">c</field></doc>
    <field name="kids"><doc><field name="id">d</field></doc></field>
    <field name="n" update="inc">1</field><field name="m" update="set" null="true"/>"""
    assert documents(f"<add><doc>{fields}</doc></add>".encode()) == [
        {
            "a": ["1", "2"],
            "_childDocuments_": [{"id": "c"}],
            "kids": [{"id": "d"}],
            "n": {"inc": "1"},
            "m": {"set": None},
        }
    ]


def test_a_number_keeps_what_tells_it_from_another():
    found = documents(
        b'{"id": 1.1}\n{"id": 1.10}\n{"id": 0.000000010}\n{"id": 1.0000000000000000001}'
    )
    assert [plain(each["id"]) for each in found] == [
        1.1,
        "1.10",
        "0.000000010",
        "1.0000000000000000001",
    ]
    pd.DataFrame({"id": ["1", "2"], "zip_s": [10115, None]}).to_parquet(file := io.BytesIO())
    assert json.dumps(documents(file.getvalue())[0]["zip_s"]) == "10115"


def test_a_nan_in_json_is_named():
    [_, record] = read(json.dumps([{"id": 1}, {"id": 2, "x": math.nan}], indent=2).encode())
    assert "holds NaN" in record.problem


NOON = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
COLUMNS = {
    "id": ["007", "2"],
    "year": [1965, None],
    "price": [math.nan, 1.5],
    "at": [NOON, None],
    "day": [None, datetime.date(2020, 1, 2)],
    "tags": [["a", "b"], None],
    "sold": [None, False],
}
ROWS = [
    {"id": "007", "year": 1965, "at": "2020-01-02T10:00:00Z", "tags": ["a", "b"]},
    {"id": "2", "price": 1.5, "day": "2020-01-02T00:00:00Z", "sold": False},
]


def from_parquet(columns):
    pl.DataFrame(columns).write_parquet(file := io.BytesIO())
    return documents(file.getvalue())


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).set_index("id"),
        lambda columns: pd.DataFrame(columns, index=[7, 7]),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        pl.DataFrame,
        pa.table,
        lambda columns: pa.table(columns).to_reader(1),
        from_parquet,
    ],
)
def test_a_table_gives_its_rows_without_the_gaps(make):
    assert json.dumps(plain(list(as_stream(make(COLUMNS))))) == json.dumps(ROWS)


def test_a_long_table_is_read_whole_and_a_series_as_what_it_holds():
    ids = [{"id": number} for number in range(4500)]
    for table in (pd.DataFrame(ids), pa.Table.from_pylist(ids), pd.Series(ids), pl.Series(ids)):
        assert list(as_stream(table)) == ids


@pytest.mark.parametrize("columns", [[0, 1], ["a", "a"]])
def test_columns_need_names_of_their_own(columns):
    with pytest.raises(ValueError, match="named"):
        as_stream(pd.DataFrame([[1, 2]], columns=columns))
