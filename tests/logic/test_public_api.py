"""The public names: typed, documented, recorded, and all that the extras use."""

import ast
import dataclasses
import inspect
import pickle
import re
import subprocess
import sys

import solrroute
from solrroute._client.settings import SourceKeywords
from solrroute._engine.options import OPTION_NAMES, OptionKeywords
from solrroute._features.indexing.report import IndexKeywords, IndexOptions
from tests.support import FIXTURES, ROOT, public_api, run_python

# Private names of kazoo and pysolr, whose versions are bounded for that reason.
FOREIGN = {"_net/zookeeper/protocol.py", "_features/writing/boosted.py"}


def in_a_new_process(expression):
    """Django's settings, which the walk needs, can be made only once."""
    return run_python(f"from tests.support.public_api import *; print({expression})")


def test_nothing_recorded_is_broken_and_everything_is_recorded():
    recorded = set(public_api.RECORD.read_text().splitlines())
    present = set(in_a_new_process("*facts(), sep='\\n'").splitlines())
    assert public_api.breaks(recorded, present) == []
    assert present == recorded, "run `make reference`"


def test_a_removal_and_a_new_requirement_are_breaks_and_a_new_default_is_not():
    recorded = {"f", "f takes a at 1", "f requires a", "g"}
    present = {"f", "f takes a at 1", "f defaults a to 1", "f requires b", "h", "h requires c"}
    assert public_api.breaks(recorded, present) == ["f requires b", "g"]


def test_the_reference_page_is_current():
    page = public_api.REFERENCE.read_text().strip()
    assert in_a_new_process("reference()") == page, "run `make reference`"


def test_every_public_name_has_a_docstring_of_its_own():
    lacking = """
        [n for n, v in public_objects() if not documentation(v) or "docs/" in documentation(v)]
        + [
            f"{n}.{a}" for n, v in public_objects() if inspect.isclass(v)
            for a in attributes(v) if not re.search(rf"\\b{a}\\b[:`,]", documentation(v))
        ]
    """
    assert in_a_new_process(re.sub(r"\s+", " ", lacking)) == "[]"


def test_a_checker_accepts_valid_programs_and_finds_each_mistake(tmp_path):
    """`--strict` also complains of a `type: ignore` that has nothing to ignore."""
    command = [sys.executable, "-m", "mypy", "--strict", FIXTURES / "typed_program.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout


def test_the_keywords_for_the_checker_are_the_options():
    assert {*OptionKeywords.__annotations__, "results_cls"} == set(OPTION_NAMES)
    assert IndexKeywords.__annotations__ == {
        f.name: f.type for f in dataclasses.fields(IndexOptions)
    }
    of_cluster = inspect.signature(solrroute.Cluster).parameters.keys() - {"source", *OPTION_NAMES}
    assert SourceKeywords.__annotations__.keys() == of_cluster


def test_no_package_uses_the_private_names_of_another():
    defined, used = set(), set()
    for file in (ROOT / "solrroute").rglob("*.py"):
        path = file.relative_to(ROOT / "solrroute")
        package = path.parts[1 if path.parts[0] == "_features" else 0]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                defined.add((package, node.name))
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.add((package, node.id))
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("solrroute."):
                used.update((package, alias.name) for alias in node.names)
            elif isinstance(node, ast.Attribute) and path.as_posix() not in FOREIGN:
                is_own = ast.unparse(node.value) in ("self", "cls", "super()")
                (defined if is_own else used).add((package, node.attr))
    private = {each for each in used - defined if re.fullmatch("_[^_].*[^_]", each[1])}
    # One is pysolr's, in a subclass of its results, and the other a named tuple's.
    assert private <= {("_client", "_next_page_query"), ("_model", "_asdict"), ("cli", "_asdict")}


def test_reports_and_errors_pickled_by_the_first_release():
    report, *errors = pickle.loads((FIXTURES / "reports-and-errors-0.1.0.pickle").read_bytes())
    failed = solrroute.Outcome("failed", "2", {"id": "2"}, "bad", 7)
    unknown = solrroute.Outcome("unknown", "3", solrroute.Delete("3", "route"), "lost", 8)
    assert report == solrroute.Report(1, [failed], [unknown], 6)
    assert len({type(error) for error in errors}) == 11
    for error in errors:
        assert (str(error), error.unknown, error.report) == ("what happened", ("3",), report)
        assert (error.attempts, error.body, getattr(error, "status", 409)) == ((), None, 409)


def test_released_pickles_load_in_a_new_process_and_new_ones_name_public_paths():
    code = """
        import pickle, pickletools
        names = "indexing.report Report", "rebuilding.plan RebuildReport"
        names += ("discovery.store _UnconfirmedPutError",)
        for name in names:
            kind = pickle.loads(f"csolrroute.{name}\\n.".replace(" ", "\\n").encode())
            texts = (str(text) for _, text, _ in pickletools.genops(pickle.dumps(kind())))
            print(*{text for text in texts if "solrroute" in text})
    """
    assert run_python(code).split() == ["solrroute", "solrroute", "solrroute.errors"]
