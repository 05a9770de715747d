import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

import solrroute
from solrroute._net.zookeeper.accessor import is_node_name
from solrroute.discovery import Instance, Registry, RoundRobin
from solrroute.discovery.layout import InstanceDecoder, config_key, encode_instance, instance_key

names = st.text("a_./%@:é\0", min_size=1, max_size=4)
instances = st.builds(Instance, names, names, st.integers(1, 2), names, names)

# What format version 1 stores. Every later release has to go on reading it.
STORED_KEY = "/services/search/eu/my_app_my%5Fhost_8983"
STORED = b'{"version":1,"service":"search","host":"my_host","port":8983,"zone":"eu","name":"my_app","metadata":{"weight":2},"owner":"x"}'  # noqa: E501


def test_the_stored_format():
    instance = Instance("search", "my_host", 8983, zone="eu", name="my_app", metadata={"weight": 2})
    assert instance_key("/services", instance) == STORED_KEY
    assert orjson.loads(encode_instance(instance, "x")) == orjson.loads(STORED)
    assert InstanceDecoder("/services").update({STORED_KEY: STORED}) == {instance}
    assert config_key("/services", "limits") == "/services/@config/limits"


@given(instances, instances)
def test_any_names_make_a_key_of_their_own_inside_the_root(one, other):
    key = instance_key("/r", one)
    assert len(key.split("/")) == 5
    assert all(map(is_node_name, key.split("/")[1:]))
    assert (key == instance_key("/r", other)) == (one == other)
    assert not key.startswith("/r/@config/")
    assert InstanceDecoder("/r").update({key: encode_instance(one, "x")}) == {one}


def test_round_robin_prefers_its_zone():
    near, far = [Instance("s", "h", port, "eu") for port in (1, 2)], Instance("s", "h", 3, "us")
    picker = RoundRobin([*near, far], zone="eu")
    assert sorted(picker.pick().port for _ in range(4)) == [1, 1, 2, 2]
    picker.update([far])
    assert picker.pick() == far
    picker.update([])
    with pytest.raises(solrroute.UnavailableError):
        picker.pick()


@pytest.mark.parametrize(
    "url", ["h:1/x", "http://h/x", "etcd:///x", "etcd://u:hunter2@h:x", "zk://h/a/../b"]
)
def test_a_bad_url_is_explained_without_its_password(url):
    with pytest.raises(solrroute.ConfigurationError, match="registry's URL") as caught:
        Registry.connect(url)
    assert "hunter2" not in str(caught.value)
