import logging

import pytest

import solrroute
from tests.support.simulation import World, url_of
from tests.support.telemetry import Observed


def test_a_failover_shows_in_spans_metrics_and_stats():
    world = World({"cluster": {"dead": ["n1"]}})
    with solrroute.connect(world, "books", sticky=True) as solr:
        observed = Observed(solr)
        solr.search("secret")
        metrics, stats = observed.metrics(), solr.stats()

    failed, served, call = observed.spans.get_finished_spans()
    assert (call.name, call.attributes["db.system.name"]) == ("search books", "solr")
    assert failed.parent.span_id == served.parent.span_id == call.context.span_id
    assert (failed.attributes["server.address"], failed.attributes["error.type"]) == (
        "n1",
        "not_sent",
    )
    assert metrics["db.client.operation.duration"].count == 1
    assert metrics["solrroute.retries"].value == metrics["solrroute.nodes.benched"].value == 1
    assert "solrroute.state.age" in metrics
    assert (stats.calls, stats.attempts, stats.retries, stats.failed_calls) == (1, 2, 1, 0)
    assert stats.benched == {"http://n1:8983/solr": "unreachable"}


def test_a_hedge_and_the_node_behind_it_show_in_the_metrics():
    world = World({"cluster": {"stalled": ["n1"]}})
    with solrroute.connect(world, "books") as solr:
        observed = Observed(solr)
        solr.search("x")
        metrics, stats = observed.metrics(), solr.stats()

    avoided = metrics["solrroute.node.avoided"].attributes
    assert (avoided["server.address"], avoided["solrroute.reason"]) == ("n1", "slow")
    assert metrics["solrroute.hedges"].value == stats.hedges == 1
    assert (stats.attempts, stats.retries) == (2, 0)


@pytest.mark.parametrize("capture", [False, True])
def test_query_text_is_recorded_only_on_request(capture, caplog):
    caplog.set_level(logging.DEBUG)
    world = World({"replies": [{"to": "*", "status": 400, "message": "bad secret"}]})
    with (
        solrroute.connect(world, "books") as solr,
        pytest.raises(solrroute.RejectedError),
    ):
        observed = Observed(solr, capture_query=capture)
        solr.search("secret")
    recorded = "".join(span.to_json() for span in observed.spans.get_finished_spans())
    assert "RejectedError" in recorded
    assert ("secret" in recorded) is capture
    assert "secret" not in caplog.text


def test_the_log_is_quiet_when_all_is_well(caplog):
    caplog.set_level(logging.INFO)
    with (
        solrroute.connect(World({}), "books", unique_key="id") as solr,
    ):
        solr.add({"id": "1"}, commit=True)
        solr.search("x")
    assert caplog.text == ""


def test_a_successful_call_is_logged_without_the_callers_data(caplog):
    with solrroute.connect(World({}), "books") as solr:
        with caplog.at_level("DEBUG", "solrroute"):
            solr.search("secret")
    assert "/solr/books/select answered 200 in 2 ms" in caplog.text
    assert "secret" not in caplog.text


def test_a_node_that_has_left_is_no_longer_benched():
    world = World({"cluster": {"dead": ["n1"]}})
    with solrroute.connect(world, "books") as solr:
        solr.get("b")
        assert list(solr.stats().benched) == [url_of("n1")]
        world.pass_time(2)
        world.change({"gone": ["n1"]})
        assert solr.stats().benched == {}
