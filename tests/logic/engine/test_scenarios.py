"""Runs each failover scenario in fixtures/scenarios, under several random seeds."""

import asyncio
import json
import tomllib
from fnmatch import fnmatch

import pytest

import solrroute
from tests.support import FIXTURES
from tests.support.simulation import World

SCENARIOS = {
    f"{file.stem}: {name}": scenario
    for file in sorted((FIXTURES / "scenarios").glob("*.toml"))
    for name, scenario in tomllib.loads(file.read_text()).items()
}


def call_blocking(world, name, options, method, args, kwargs, inspect):
    with solrroute.connect(world, name, **options) as solr:
        try:
            return getattr(solr, method)(*args, **kwargs)
        finally:
            inspect(solr)


def call_async(world, name, options, method, args, kwargs, inspect):
    async def main():
        async with solrroute.aio.connect(world, name, **options) as solr:
            try:
                return await getattr(solr, method)(*args, **kwargs)
            finally:
                inspect(solr)

    return asyncio.run(main())


@pytest.mark.parametrize("driver", [call_blocking, call_async])
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, driver):
    for seed in range(8):
        run(SCENARIOS[name], driver, seed)


def run(scenario, driver, seed):
    expect, benched, error = dict(scenario["expect"]), [], None
    method, *args = scenario["call"]
    options = {"timeout": 60, "unique_key": "id", **scenario.get("options", {})}

    def inspect(solr):
        benched.extend(sorted(url[7:9] for url in solr.stats().benched))

    world = World(scenario, seed)
    try:
        result = driver(
            world,
            scenario.get("name", "books"),
            options,
            method,
            args,
            scenario.get("with", {}),
            inspect,
        )
    except solrroute.SolrRouteError as raised:
        error = raised

    assert type(error).__name__ == expect.pop("error", "NoneType"), error
    assert expect.pop("says", "") in str(error)
    for status in ("acknowledged", "not_applied", "unknown"):
        assert sorted(getattr(error, status, ())) == expect.pop(status, [])
    if error is None:
        check_result(method, args, result, expect, world)
    else:
        assert stored(world).issuperset(error.acknowledged)
        assert method != "add" or stored(world).isdisjoint(error.not_applied)
    assert all(count == 1 for count in world.increments.values())
    earliest, latest = expect.pop("ends")
    assert earliest <= world.now <= latest
    delivered = list(map(str, world.deliveries))
    if patterns := expect.pop("delivered", None):
        assert len(delivered) == len(patterns), delivered
        assert all(map(fnmatch, delivered, patterns)), delivered
    else:
        assert len(delivered) <= expect.pop("most_delivered")
    for param, pattern in expect.pop("last_params", {}).items():
        assert fnmatch(world.deliveries[-1].params.get(param, [""])[0], pattern)
    assert benched == expect.pop("benched", benched)
    assert len(world.probes) <= expect.pop("most_probes", 10**6)
    assert not expect, "the scenario expects something that is not checked"


def stored(world):
    return {p.get("id") if isinstance(p, dict) else p for _, p in world.applied}


def check_result(method, args, result, expect, world):
    """Every call that returns has to return what the simulated Solr holds."""
    if method == "search":
        assert [document["id"] for document in result] == ["hit"]
        is_partial = "partialResults" in result.raw_response["responseHeader"]
        assert is_partial == expect.pop("is_partial", False)
    elif method == "get":
        collection = expect.pop("from", "books")
        ids, documents = (args[0], result) if isinstance(args[0], list) else (args, [result])
        assert documents == [{"id": id_, "from": collection} for id_ in ids]
    elif method == "add":
        header = json.loads(result)["responseHeader"]
        errors = [error["id"] for error in header.get("errors", ())]
        assert (header["status"], errors) == (0, expect.pop("listed_errors", []))
        assert stored(world) == {document["id"] for document in args[0]}.difference(errors)
    elif method == "request":
        assert result == expect.pop("returns", {"responseHeader": {"status": 0, "QTime": 1}})
    else:
        assert '<int name="status">0</int>' in result
