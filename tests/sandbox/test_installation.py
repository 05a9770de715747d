"""The package as a user gets it: outside the checkout, with no extras."""

import shutil
import subprocess
import sys

import pytest

from solrroute.sandbox import Sandbox
from tests.support import ROOT

PROGRAM = """
import importlib.resources, sys, solrroute
assert (importlib.resources.files("solrroute") / "py.typed").is_file()
with solrroute.connect(sys.argv[1], "books") as solr:
    solr.add([{"id": sys.argv[2]}], commit=True)
    print(solr.search("id:" + sys.argv[2]).hits, solrroute.__file__)
"""


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(nodes=1) as sandbox:
        sandbox.create_collection("books")
        yield sandbox


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.long
def test_it_adds_and_searches(sandbox, tmp_path, origin):
    def run(*command, cwd=tmp_path):
        return subprocess.run(
            command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    project = tmp_path / "project"
    shutil.copytree(ROOT / "solrroute", project / "solrroute")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", project)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            run(*git, *command, cwd=project)
        requirement = f"git+{project.as_uri()}"
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/python", "-m", "pip", "install", "--quiet", requirement)

    hits, location = run("env/bin/python", "-c", PROGRAM, sandbox.source, origin).split()
    assert hits == "1"
    assert location.startswith(str(tmp_path / "env"))
    command = subprocess.run([tmp_path / "env/bin/solrroute"], capture_output=True, text=True)
    assert "pip install 'solrroute[cli]'" in command.stderr
