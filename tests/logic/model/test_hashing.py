import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from solrroute._engine.updates import route_to
from solrroute._model.collection import Shard, ShardState
from solrroute._model.hashing import HashRange
from solrroute.routing import hash_key, key_range
from tests.support import FIXTURES


def test_every_vector_agrees_with_solr():
    lines = (FIXTURES / "routing-vectors.jsonl").read_bytes().splitlines()
    assert len(lines) == 502
    for vector in map(orjson.loads, lines):
        assert hash_key(vector["key"]) % 2**32 == int(vector["hash"], 16), vector
        assert key_range(vector["key"]) == HashRange.parse(vector["search_range"]), vector


@given(st.text("ab!/0123-", max_size=12))
def test_any_key_has_a_signed_hash(key):
    assert -(2**31) <= hash_key(key) < 2**31


@pytest.mark.parametrize("hashes", ["80000000-bfffffff", "d5550000-2aa9ffff", "12345678-12345679"])
def test_a_route_is_found_for_any_range(hashes):
    shard = Shard("s", HashRange.parse(hashes), ShardState.ACTIVE, ())
    assert hash_key(route_to(shard)) in shard.range
