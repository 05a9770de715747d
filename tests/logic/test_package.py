import inspect
import pickle
import subprocess
import sys

import pysolr
import pytest

import solrroute
from solrroute._net.http.wire import DEFAULT_HEADERS
from tests.support import run_python

ERRORS = [getattr(solrroute, name) for name in solrroute.__all__ if name.endswith("Error")]


def test_the_core_loads_no_extra():
    loaded = run_python("from solrroute import *; import sys; print(*sys.modules)").split()
    assert "kazoo" in loaded
    extras = {"aiohttp", "rich", "typer", "rattler", "opentelemetry", "django", "pytest"}
    assert extras.isdisjoint(loaded)


@pytest.mark.parametrize("kind", ERRORS)
def test_errors_are_pysolr_errors_and_pickle_whole(kind):
    error = kind("what happened")
    error.status, error.unknown = 409, ("1",)
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, pysolr.SolrError)
    assert (type(copy), str(copy), copy.status, copy.unknown) == (
        kind,
        "what happened",
        409,
        ("1",),
    )


@pytest.mark.parametrize("name", [n for n, _ in inspect.getmembers(pysolr.Solr) if n[0] != "_"])
def test_pysolr_arguments_are_kept(name):
    def arguments(cls):
        parameters = inspect.signature(getattr(cls, name)).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is not p.KEYWORD_ONLY]

    assert arguments(solrroute.Solr) == arguments(pysolr.Solr)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("a:2181/solr,b:2181/solr", "chroot is misplaced"),
        ("", "no ZooKeeper connection string"),
        ("a:port", "no ZooKeeper connection string"),
        ("user:hunter2@a:2181", "no credentials"),
        ("http://user:hunter2@a:port/solr", "must have the form"),
        ("http://user:hun/ter2@a:1/solr", "must have the form"),
    ],
)
def test_a_bad_source_is_explained_without_its_password(source, complaint):
    with pytest.raises(solrroute.ConfigurationError, match=complaint) as caught:
        solrroute.connect(source, "books")
    assert "ter2" not in str(caught.value)


@pytest.mark.parametrize(("blocking", "twin"), [("Solr", "AsyncSolr"), ("Indexer", "AsyncIndexer")])
def test_the_asyncio_twins_have_the_same_methods(blocking, twin):
    for name, method in inspect.getmembers(getattr(solrroute, blocking), inspect.isfunction):
        if name[0] != "_" and name != "get_session":
            theirs = inspect.signature(getattr(getattr(solrroute.aio, twin), name)).parameters
            ours = inspect.signature(method).parameters
            assert [(n, p.default) for n, p in theirs.items()] == [
                (n, p.default) for n, p in ours.items()
            ]


def test_the_pytest_plugin_loads_nothing_until_it_is_used():
    loaded = run_python("import solrroute.sandbox.plugin, sys; print(*sys.modules)").split()
    assert {"kazoo", "requests", "rattler", "solrroute.errors"}.isdisjoint(loaded)


def test_the_user_agent_names_this_version():
    assert DEFAULT_HEADERS["User-Agent"] == f"solrroute/{solrroute.__version__}"


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="'timout' is no option"):
        solrroute.connect("a:2181", "books", timout=1)


def test_any_module_can_be_the_first_that_is_imported():
    """As when a worker process loads a pickle."""
    run_python("""
        import importlib, pathlib, sys, solrroute

        root = pathlib.Path(solrroute.__file__).parent
        for path in sorted(root.rglob("[a-z]*.py")):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            if name.split(".")[1] not in ("contrib", "cli"):  # no pickle names these
                for loaded in [each for each in sys.modules if each.startswith("solrroute")]:
                    del sys.modules[loaded]
                importlib.import_module(name)
    """)


def test_the_errors_module_and_the_command_are_where_people_look():
    assert (
        run_python("import solrroute; print(solrroute.errors.ClosedError.__name__)")
        == "ClosedError"
    )
    command = [sys.executable, "-m", "solrroute", "--version"]
    assert subprocess.check_output(command, text=True) == f"solrroute {solrroute.__version__}\n"
