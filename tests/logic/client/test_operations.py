"""What an operation may yield and touch, under both drivers; and options and errors as data."""

import asyncio
import pickle
import threading
from unittest import mock

import pytest

import solrroute
from solrroute._engine.drivers import aio, blocking
from solrroute._engine.drivers.runner import CallSettings, Target
from solrroute._engine.operation import Context, Emit, RunBlocking, Sleep
from solrroute._engine.options import Options
from solrroute._features.searching import reading
from solrroute._net.http.credentials import Credentials
from solrroute.sandbox.processes import free_port
from tests.support.simulation import SimulatedState, World, url_of


def take_blocking(operation, settings, count):
    values = blocking.stream(operation, settings)
    taken = [value for _, value in zip(range(count), values, strict=False)]
    values.close()
    return taken


def take_async(operation, settings, count):
    async def main():
        values, taken = aio.stream(operation, settings), []
        while len(taken) < count and (value := await anext(values, None)):
            taken.append(value)
        await values.aclose()
        return taken

    return asyncio.run(main())


@pytest.fixture(params=[take_blocking, take_async])
def take(request):
    def take(operation, count=99):
        context = Context(target, Options({"timeout": 1}), "books", 1)
        return request.param(operation(context), CallSettings(target, Credentials()), count)

    world = take.world = World({})
    target = take.target = Target(lambda url: url, world)
    target.state = world.snapshot()
    return take


def test_an_operation_calls_sleeps_and_emits_as_it_is_read(take):
    def pages(context):
        try:
            while True:
                yield Emit((yield from reading.select(context.with_new_deadline(), {}, None)))
                yield Sleep(5)
        finally:
            ended_at.append(take.world.now)

    ended_at = []
    assert [page["response"]["numFound"] for page in take(pages, 3)] == [1, 1, 1]
    assert (len(take.world.deliveries), ended_at) == (3, [pytest.approx(10, abs=0.1)])


def test_closing_ends_a_sleep_with_an_error_that_the_operation_sees(take):
    def sleeper(context):
        with pytest.raises(solrroute.ClosedError):
            yield Sleep(100)
        yield Emit(take.world.now)

    take.world.at(2, take.target.close)
    assert take(sleeper) == [2]


def test_blocking_work_stays_off_the_event_loop():
    def operation():
        yield (work := RunBlocking(threading.get_ident))
        return work.result

    settings = CallSettings(Target(lambda url: url, World({})), Credentials())
    assert blocking.run(operation(), settings) == threading.get_ident()
    assert asyncio.run(aio.run(operation(), settings)) != threading.get_ident()


def test_a_context_has_frozen_options_and_may_lack_a_name():
    context = Context(None, Options({}), None, 1)
    with pytest.raises(AttributeError):
        context.options.timeout = 2
    with pytest.raises(solrroute.ConfigurationError, match="for a collection"):
        next(reading.ping(context))


@pytest.mark.parametrize("name", ["timeout", "max_reply_bytes"])
@pytest.mark.parametrize("value", [0, -1, "5", float("nan"), (1, 0)])
def test_an_option_is_checked_however_it_is_set(name, value):
    with solrroute.connect(World({}), "books", **{name: 7}) as solr:
        for attempt in (
            lambda: setattr(solr, name, value),
            lambda: solr.with_options(**{name: value}),
            lambda: solr.cluster.client("books", **{name: value}),
        ):
            with pytest.raises(solrroute.ConfigurationError, match=name):
                attempt()
        assert getattr(solr, name) == 7


def test_options_can_come_from_a_subclass_or_a_patch():
    class Plain(solrroute.Solr):
        results_cls = dict
        search_handler = property(lambda self: handlers[0])

    handlers, world = ["select"], World({})
    with Plain(world, "books") as solr:
        solr.collection_name = "a subclass's own"
        handlers[0] = "mine"
        with mock.patch.object(solrroute.Solr, "use_qt_param", True):
            solr.search("x")
        assert world.deliveries[-1].params["qt"] == ["mine"]
        assert pickle.loads(pickle.dumps(solrroute.Solr.add)) is solrroute.Solr.add
        with mock.patch.object(solr, "results_cls", len):
            assert solr.search("x", context="a parameter for Solr") == 2
        assert solr.search("x")["response"]["numFound"] == 1


def test_an_error_has_its_attempts_and_solrs_body_as_data():
    replies = [{"to": "*", "status": 503}, {"to": "*", "status": 400, "message": "bad"}]
    with solrroute.connect(World({"replies": replies}), "books", unique_key="id") as solr:
        with pytest.raises(solrroute.RejectedError) as caught:
            solr.add({"id": "b"})
    error = pickle.loads(pickle.dumps(caught.value))
    assert [(a.node, a.path, a.shard, a.status, a.is_retry) for a in error.attempts] == [
        (url_of("n1"), "/books_shard1/update", "shard1", 503, False),
        (url_of("n1"), "/books_shard1/update", "shard1", 400, True),
    ]
    assert error.body["error"] == {"msg": "bad"}


def test_an_error_keeps_the_networks_error_as_its_cause():
    nowhere = f"http://127.0.0.1:{free_port()}/solr"
    with solrroute.connect(SimulatedState(), "books", rewrite_url=lambda url: nowhere) as solr:
        hasty = solr.with_options(timeout=1)
        for call in (
            lambda: hasty.search("x"),
            lambda: hasty.add({"id": "1"}),
            lambda: hasty.index([{"id": "1"}]),
            lambda: solr.cluster.ask_node(url_of("n1"), "admin/info/system"),
            lambda: solrroute.connect(f"{nowhere}/books", timeout=1.5),
        ):
            with pytest.raises(solrroute.UnavailableError) as caught:
                call()
            assert isinstance(caught.value.__cause__, ConnectionRefusedError)
            assert not any(attempt.was_sent for attempt in caught.value.attempts)
            assert caught.value.attempts


@pytest.mark.parametrize("source", ["zk:2181/solr", "http://host:8983/solr/", "http://host"])
def test_a_source_with_no_collection_in_it_needs_one(source):
    with pytest.raises(solrroute.ConfigurationError, match="Name a collection"):
        solrroute.connect(source)


def test_one_hosts_password_does_not_go_to_another():
    with pytest.raises(solrroute.ConfigurationError, match="different credentials"):
        solrroute.connect(["http://a:x@one/solr/books", "http://b:y@two/solr/books"], lazy=True)
