import array
import dataclasses
import enum
import io
import ipaddress
import json
from collections import OrderedDict, UserString, deque, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import orjson
import pandas as pd
import pytest
from django.utils.functional import SimpleLazyObject, lazy, lazystr
from django.utils.safestring import mark_safe

from solrroute._engine.updates import body_of
from solrroute._features.writing.encoding import Encoder, encode_delete
from solrroute._features.writing.receipts import Receipts
from solrroute._model.collection import Router


class Colour(enum.Enum):
    RED = "red"


class Credentials(enum.Flag):
    READ = 1
    WRITE = 2


class Iterates:
    def __iter__(self):
        return iter("ab")


class Rows(Iterates):
    def __len__(self):
        return 2


class Phrase(Rows):
    def __str__(self):
        return "ab"


class Filled(list):
    def __iter__(self):
        return iter("ab")


def encode(document, router=None, **how):
    return Encoder("id", router or Router(), **how).add(document)


def sent(document, **how):
    return orjson.loads(encode(document, **how).body)


WRITTEN = [
    (datetime(2020, 1, 2, 3, 4, 5), "2020-01-02T03:04:05Z"),
    (datetime(2020, 1, 2, 3, 4, 5, 6000, UTC), "2020-01-02T03:04:05.006000Z"),
    (datetime(2020, 1, 2, 3, tzinfo=timezone(timedelta(hours=9))), "2020-01-01T18:00:00Z"),
    (date(987, 1, 2), "0987-01-02T00:00:00Z"),
    (Decimal("0.10"), "0.10"),
    (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ({1}, [1]),
    ((1, 2), [1, 2]),
    (namedtuple("Pair", "x y")(1, 2), [1, 2]),
    (Colour.RED, "red"),
    ("null {x} 東京", "null {x} 東京"),
    (lazystr("Fiction"), "Fiction"),
    ([UserString("Fiction"), mark_safe("<b>")], ["Fiction", "<b>"]),
    (SimpleLazyObject(lambda: "Fiction"), "Fiction"),
    ({lazystr("set"): 1}, {"set": 1}),
    ([b"ab", bytearray(b"ab"), memoryview(b"ab"), np.bytes_(b"ab")], ["ab"] * 4),
    *[
        (np.datetime64("2020-01-02", unit), "2020-01-02T00:00:00Z")
        for unit in ("W", "D", "h", "m", "s", "ms", "us", "ns")
    ],
    (np.datetime64("0987", "Y"), "0987-01-01T00:00:00Z"),
    (np.datetime64(10**18, "as"), "1970-01-01T00:00:01Z"),
    (np.array(["1969-12-31T23:59:59.5"], "M8[ns]"), ["1969-12-31T23:59:59.500000Z"]),
    (pd.Series(pd.to_datetime(["2020-01-02"])), ["2020-01-02T00:00:00Z"]),
    (pd.Timestamp("2021-03-28T03:30", tz="Europe/Berlin"), "2021-03-28T01:30:00Z"),
    ([np.float32(0.5), np.int8(1), np.True_, np.str_("ab")], [0.5, 1, True, "ab"]),
    (np.ma.array([1, 2]), [1, 2]),
    (array.array("i", [1, 2]), [1, 2]),
    (Credentials.READ | Credentials.WRITE, 3),
    ({"a": 1}.keys(), ["a"]),
    ({"a": 1}.values(), [1]),
    (deque([1]), [1]),
    (range(2), [0, 1]),
    (Rows(), ["a", "b"]),
    (Filled(), ["a", "b"]),
    (2**63, 2**63),
    (False, False),
    (0, 0),
    ([{"id": "c", "at": date(2020, 1, 2)}], [{"id": "c", "at": "2020-01-02T00:00:00Z"}]),
]


@pytest.mark.parametrize(("value", "expected"), WRITTEN)
@pytest.mark.parametrize("mapping", [dict, OrderedDict])
def test_values_encode_as_people_write_them(value, expected, mapping):
    assert sent(mapping(id="1", f=value)) == {"id": "1", "f": expected}


def test_a_generator_is_read_once():
    assert sent({"id": "1", "f": (n for n in (1, 2)), "g": None}) == {"id": "1", "f": [1, 2]}


@pytest.mark.parametrize(
    ("id_", "key"),
    [
        (0, "0"),
        (1.5, "1.5"),
        (12345678.0, "1.2345678E7"),
        (-1e-4, "-1.0E-4"),
        ("a<b", "a<b"),
        (UUID(int=0), str(UUID(int=0))),
        (lazystr("ab"), "ab"),
        (bytearray(b"ab"), "ab"),
        (np.datetime64(0, "ns"), "1970-01-01T00:00:00Z"),
    ],
)
def test_ids_are_routed_as_solr_spells_them(id_, key):
    assert encode({"id": id_}).key == encode_delete(id_).key == key
    assert encode({"id": "1", "f": id_}, Router(field="f")).route == key
    assert encode_delete("1", route=id_).route == key


def test_empty_values_are_dropped_as_in_pysolr():
    assert sent({"id": "1", "a": None, "b": "", "c": [], "d": lazystr("")}) == {"id": "1", "c": []}


@pytest.mark.parametrize("empty", [None, []])
@pytest.mark.parametrize("boosted", [False, True])
def test_clearing_a_field_stays_an_atomic_update(empty, boosted):
    body = sent({"id": "1", "f": empty}, field_updates={"f": "set"}, boosted=boosted)
    assert body == {"id": "1", "f": {"set": None if boosted else empty}}


def cycle():
    value = []
    value.append(value)
    return value


BAD = [
    float("nan"),
    [float("inf")],
    {"set": float("nan")},
    Decimal("NaN"),
    object(),
    2**70,
    "\ud800",
    b"\xff",
    {1: 2},
    cycle(),
    np.datetime64("NaT", "ns"),
    np.array(["2020", "NaT"], "M8[D]"),
    np.datetime64("12020-01-01"),
    np.timedelta64(1, "ns"),
    np.float32("nan"),
    np.zeros(1, "i4,i4"),
    np.ma.array([1, 2], mask=[0, 1]),
    np.ma.masked,
    pd.NaT,
    pd.NA,
    pd.DataFrame({"a": [1]}),
    datetime.min.replace(tzinfo=timezone(timedelta(hours=1))),
    time(1),
    timedelta(1),
    Path("a"),
    ipaddress.ip_network("10.0.0.0/30"),
    io.StringIO("a"),
    dataclasses.make_dataclass("Point", ["x"])(1),
    lazy(lambda: b"ab", bytes)(),
    Iterates(),
    Phrase(),
    Colour,
]


@pytest.mark.parametrize("value", BAD, ids=lambda value: type(value).__name__)
def test_a_bad_value_is_named_by_id_and_field(value):
    with pytest.raises((TypeError, ValueError), match="field 'price' of document 'doc-7'"):
        encode({"id": "doc-7", "fine": 1, "price": value})


@pytest.mark.parametrize(
    ("fields", "repeatable"),
    [
        ({"f": "inc"}, True),
        ({"f": {"set": 1}, "g": {"add-distinct": ["a", 1, "now on"]}}, True),
        ({"f": {"removeregex": "a.*"}}, True),
        ({"kids": [{"id": "2", "add": 1}], "_childDocuments_": [{"n": 1}]}, True),
        ({"f": {"remove": "a"}}, False),
        ({"f": {"add-distinct": True}}, False),
        ({"f": {"add-distinct": ["NOW/DAY"]}}, False),
        ({"kids": {"add-distinct": {"id": "2"}}}, False),
        ({"f": {"removeregex": "a", "add-distinct": "b"}}, False),
        ({"f": {"INC": 1}}, False),
        ({"kids": {"set": [{"id": "2", "f": {"remove": "a"}}]}}, False),
        ({"kids": [{"id": "2", "_version_": 5}]}, False),
        ({lazystr("_version_"): "5"}, False),
        ({"id": {"set": "1"}}, False),
        ({"_version_": 0}, True),
        ({"f": {"inc": 1}}, False),
        ({"f": [{"remove": 1}, {"add": 1}]}, False),
        ({"_version_": -1}, False),
        ({"id": None}, False),
    ],
)
def test_what_is_safe_to_repeat(fields, repeatable):
    assert encode({"id": "1", **fields}).repeatable is repeatable


def test_the_route_comes_from_the_field_that_the_router_reads():
    document = {"id": "1", "_root_": "r", "_route_": "s", "tenant": 7}
    assert encode(document).route == "r"
    assert encode(document, Router("implicit")).route == "s"
    assert encode(document, Router(field="tenant")).route == "7"


def test_boost_conventions_become_json():
    document = {"id": "1", "boost": 2.0, "_doc": [{"id": "2", "boost": 3}], "t": timedelta(0)}
    assert sent(document, boosted=True) == {
        "id": "1",
        "t": "0:00:00",
        "_childDocuments_": [{"id": "2"}],
    }


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array([1, 2]), ["1", "2"]),
        (np.datetime64(0, "ns"), "1970-01-01T00:00:00Z"),
        (map(str.upper, "ab"), ["A", "B"]),
    ],
)
def test_with_boost_arrays_and_iterators_keep_their_meaning(value, expected):
    assert sent({"id": "1", "f": value}, boosted=True)["f"] == expected


def test_the_callers_encoder_is_used():
    custom = json.JSONEncoder(default=lambda value: "custom")
    assert sent({"id": "1", "f": object()}, custom=custom)["f"] == "custom"


def test_mixed_updates_keep_their_order_in_one_body():
    updates = [encode({"id": "1"}), encode_delete("1"), encode_delete(2, "r"), encode({"id": "3"})]
    expected = b'{"add":[{"id":"1"}],"delete":["1",{"id":"2","_route_":"r"}],"add":[{"id":"3"}]}'
    assert body_of(updates) == expected


@pytest.mark.parametrize(
    ("receipts", "count"),
    [
        ({}, 0),
        ({"adds": ["1", 5], "deletes": ["1", -6]}, 2),
        ({"adds": ["2", 5]}, 3),  # a processor dropped the first two
        ({"adds": ["1", 0]}, None),  # forwarded
        ({"adds": ["rewritten", 5]}, None),
        ({"adds": ["1", 5, "2", 6, "3", 7]}, 4),
    ],
)
def test_receipts_tell_how_far_a_leader_got(receipts, count):
    updates = [encode({"id": "1"}), encode_delete("1"), encode({"id": "2"}), encode({"id": "3"})]
    assert Receipts(updates, {"responseHeader": {"status": 400}, **receipts}).count_read() == count
