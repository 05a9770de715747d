import contextlib
import copy
import dataclasses
import pickle
import struct
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solrroute._model.parsing import (
    MAX_STATE_BYTES,
    UnreadableError,
    base_url_of,
    decode,
    encode_like,
    parse_aliases,
    parse_collection,
)
from solrroute._model.state import members
from solrroute.routing import hash_key
from tests.support import states

LIVE = frozenset({"a:1_solr", "b:1_solr"})
GOOD = states.definition({"shard1": ["http://a:1/solr", "http://b:1/solr"]})
REPLICAS = {"r1": {"core": "c1", "node_name": "a:1_solr", "state": "active", "leader": "true"}}

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def test_solr_4_0_has_no_shards_level():
    collection = parse_collection("c", {"shard1": {"replicas": REPLICAS}}, LIVE)
    assert collection.leader_node == "http://a:1/solr"
    assert collection.router.name == "compositeId"
    assert collection.shards[0].leader.type == "NRT"
    assert collection.replication_factor is collection.read_only is collection.config_name is None


def test_settings_come_as_text_or_as_themselves():
    settings = {"replicationFactor": "2", "maxShardsPerNode": -1, "autoAddReplicas": "false"}
    collection = parse_collection(
        "c", {**GOOD, **settings, "readOnly": True, "router": "implicit"}, LIVE
    )
    assert (collection.replication_factor, collection.max_shards_per_node) == (2, -1)
    assert (collection.auto_add_replicas, collection.read_only) == (False, True)
    assert collection.shard_for("shard1") is collection.shard("shard1")
    assert collection.shard_for("other") is None


@pytest.mark.parametrize(
    ("node_name", "url"),
    [
        ("my_host:8983_solr", "https://my_host:8983/solr"),
        ("h:80_a%2Fb_c", "https://h:80/a/b_c"),
        ("[::1]:8983_solr", "https://[::1]:8983/solr"),
        ("h:8983_", "https://h:8983"),
    ],
)
def test_base_url_is_derived_from_the_node_name(node_name, url):
    assert base_url_of(node_name, "https") == url


def test_the_latest_per_replica_state_wins_and_none_means_down():
    definition = {"shards": {"s": {"replicas": {**REPLICAS, "r2": REPLICAS["r1"]}}}}
    shard = parse_collection("c", definition, LIVE, ["r1:10:R", "r1:9:A:L", "junk"]).shards[0]
    assert [(r.state, r.is_leader) for r in shard.replicas] == [
        ("recovering", False),
        ("down", False),
    ]
    assert shard.leader is None


def test_values_from_a_later_solr_keep_their_spelling():
    replicas = {"r1": {**REPLICAS["r1"], "state": "hibernating", "type": "ZERO"}}
    collection = parse_collection("c", {"shards": {"s": {"replicas": replicas}}, "new": 1}, LIVE)
    replica = pickle.loads(pickle.dumps(collection)).shards[0].replicas[0]
    assert (replica.state, replica.type, replica.is_usable) == ("hibernating", "ZERO", False)


def test_models_are_frozen_and_hashable():
    collection = parse_collection("c", GOOD, LIVE)
    assert len({collection, parse_collection("c", GOOD, LIVE)}) == 1
    for model in (collection, collection.shards[0], collection.shards[0].leader):
        with pytest.raises(dataclasses.FrozenInstanceError):
            model.name = "other"


def test_aliases_resolve_two_levels_in_order_without_repeats():
    aliases, _ = parse_aliases({"collection": {"a": "b,y", "b": "c,y", "c": "z"}})
    assert members("a", aliases) == ("c", "y")


def test_a_changed_state_is_compressed_only_if_it_was_and_ends_as_solr_expects():
    assert encode_like({"a": 1}, b"{}") == b'{"a":1}'
    data = encode_like({"a": 1}, zlib.compress(b"{}", 1))
    length, check = struct.unpack(">II", data[-8:])
    assert (decode(data), length, length ^ check) == ({"a": 1}, 7, 2018370979)


def test_a_compression_bomb_is_refused_in_bounded_memory():
    packer = zlib.compressobj(1)
    bomb = b"".join(packer.compress(b" " * 2**20) for _ in range(400)) + packer.flush()
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableError, match="64 MiB"):
            decode(bomb)
        assert tracemalloc.get_traced_memory()[1] < 2.5 * MAX_STATE_BYTES
    finally:
        tracemalloc.stop()


@given(st.binary() | st.binary().map(b"\x78\x01".__add__))
def test_any_bytes_are_an_object_or_unreadable(data):
    with contextlib.suppress(UnreadableError):
        assert isinstance(decode(data), dict)


@given(st.data(), json_values)
def test_damage_anywhere_is_unreadable_or_gives_a_working_model(data, junk):
    definition = parent = copy.deepcopy(GOOD)
    key = data.draw(st.sampled_from(sorted(parent)))
    while isinstance(parent[key], dict) and data.draw(st.integers(0, 4)):
        parent = parent[key]
        key = data.draw(st.sampled_from(sorted(parent)))
    parent[key] = junk
    with contextlib.suppress(UnreadableError):
        collection = parse_collection("c", definition, LIVE)
        assert collection.shard_for("key") in (None, *collection.shards)
        assert collection.leader_node in (None, *collection.usable_nodes)
        assert collection in {collection}


@given(st.integers(1, 40), st.text())
def test_every_key_has_exactly_one_shard(count, key):
    shards = {f"s{n}": ["http://a:1/solr"] for n in range(count)}
    collection = parse_collection("c", states.definition(shards), LIVE)
    assert [s for s in collection.shards if hash_key(key) in s.range] == [collection.shard_for(key)]
