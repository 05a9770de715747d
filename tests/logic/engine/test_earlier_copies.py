"""Reading thread dumps, and large batches behind a frozen follower. The scenarios have the rest."""

import pytest

import solrroute
from solrroute._engine.update_threads import Stage, update_threads
from tests.support.simulation import World
from tests.support.thread_dumps import FINISHING, IDLE, INDEXING, READING, STALLED, dump_of, thread


def test_a_dump_tells_how_far_each_update_has_come():
    doing = IDLE, READING, INDEXING, STALLED, FINISHING
    assert update_threads(dump_of(thread(n, each) for n, each in enumerate(doing))) == {
        (2, "qtp"): Stage.APPLYING,
        (3, "qtp"): Stage.PASSING_ON,
        (4, "qtp"): Stage.FINISHING,
    }


@pytest.mark.parametrize("response", [{}, {"system": None}, dump_of([{"id": 1}]), dump_of([])])
def test_another_reply_is_not_taken_for_an_idle_node(response):
    assert update_threads(response) is None


@pytest.mark.parametrize("method", ["add", "index"])
@pytest.mark.parametrize(("count", "second_copy_at"), [(100, 15), (101, 41)])
def test_a_batch_that_overflows_the_queue_to_its_follower_waits(method, count, second_copy_at):
    world = World(
        {
            "cluster": {"shards": {"shard1": ["n1", "n2"]}, "frozen": ["n2"]},
            "replies": [{"to": "*", "busy_for": 41}],
            "events": [{"at": 15, "gone": ["n2"]}],
        }
    )
    with solrroute.connect(world, "books", unique_key="id") as solr:
        getattr(solr, method)([{"id": n} for n in range(count)])
    [_, second] = world.deliveries
    assert second_copy_at <= second.at < second_copy_at + 0.7


@pytest.mark.parametrize(("later_id", "sent_at"), [("a", 30), ("another", 5)])
def test_a_write_waits_for_one_of_its_ids_that_an_earlier_call_left_behind(later_id, sent_at):
    world = World(
        {
            "cluster": {"shards": {"shard1": ["n1", "n2"]}},
            "replies": [{"to": "*", "after": 30, "busy_for": 30}],
        }
    )
    with solrroute.connect(world, "books", unique_key="id") as solr:
        with pytest.raises(solrroute.UnavailableError, match="may still be applying"):
            solr.with_options(timeout=5).add([{"id": id_} for id_ in ["a", *range(200)]])
        solr.add({"id": later_id})
    [_, second] = world.deliveries
    assert sent_at <= second.at < sent_at + 0.7


def test_a_write_that_had_to_be_left_on_a_frozen_leader_is_logged(caplog):
    world = World(
        {
            "replies": [{"to": "n1 *", "after": 1}],
            "events": [
                {"at": 0.5, "frozen": ["n1"]},
                {"at": 15, "gone": ["n1"], "shards": {"shard1": ["n2", "n1"], "shard2": ["n2"]}},
            ],
        }
    )
    with solrroute.connect(world, "books", unique_key="id") as solr:
        solr.add({"id": "b"})
    assert "n1:8983/solr froze during a write" in caplog.text
